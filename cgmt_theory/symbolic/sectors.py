"""Symbolic moments on a few sectors, for isotropic data: what specialises the equations."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.channel import Channel, Frame, NotInFrame, Split
from ..augmentations.standard import CONTRAST_SHARE
from ..basics import inputs
from ..errors import NotCovered
from ..model.model import Model
from ..structure.blocks import Block
from ..structure.geometry import block_of, geometry, options_of
from ..structure.layout import Kind, Layout, Signal, Term
from . import symbols as s
from .nodes import named, positive

ANY_SIZE = 1  # as p, it says that the equations are wanted for every p


@dataclass(frozen=True, eq=False)
class Sectors:
    split: Split
    block: Block
    test_covariance: Any
    penalty: Any
    augmentation: Augmentation  # with symbols in place of a built-in's numbers
    numbers: dict[sp.Symbol, Any]  # what those symbols stand for
    signals: dict[sp.Symbol, sp.Expr]  # each sector's part of ρ, and its value for a constant β*


def as_model(source: Model | Augmentation | None) -> Model:
    """An augmentation alone stands for isotropic data of any size."""
    if isinstance(source, Model):
        return source
    return Model(m=1, p=ANY_SIZE, augmentation=None if isinstance(source, Identity) else source)


def sectors(source: Model | Augmentation) -> Sectors | None:
    """None unless every matrix is constant on a few sectors that are known symbolically."""
    model = as_model(source)
    p = None if model.p == ANY_SIZE else model.p
    numbers: dict[sp.Symbol, Any] = {}
    augmentation = _with_symbols(model.augmentation or Identity(), p, numbers, {x.name for x in model.free_symbols})
    split = augmentation.split(s.p)
    if split is None or (model.feature_law != "gaussian" and not augmentation.linear):
        return None
    if model.l1 != 0 and model.beta is not None:
        return None
    if p and CONTRAST_SHARE in split.shares and not model.free_symbols:
        numbers[CONTRAST_SHARE] = model.augmentation.split(p).shares[0]
    frame, rho = Frame(s.p, split), positive("rho")
    parts = [rho * part for part in split.signal]
    signals = {}
    if len(parts) > 1 and model.l1 == 0:
        signals = {positive(named("varrho", str(j + 1))): part for j, part in enumerate(parts)}
        parts = list(signals)
    try:
        origin = Channel.identity(frame, model.feature_covariance)
        shares = [share if share != 0 else 1 for share in split.shares]
        beta = frame.by_sector([sp.sqrt(x / y / z) for x, y, z in zip(parts, shares, origin.covariance, strict=True)])
        symbolic = model.replace(augmentation=model.augmentation and augmentation)
        options, draws = options_of(symbolic, s.p)
        block = block_of(symbolic, [option.after(origin) for option in options], draws, beta)
        test = origin.covariance if model.test_covariance is None else frame.operator(model.test_covariance)
        penalty = None if model.penalty is None else frame.operator(model.penalty)
    except NotInFrame:
        return None
    return Sectors(split, block, test, penalty, augmentation, numbers, signals)


def layout_for_display(source: Model | Augmentation) -> Layout:
    """The terms that are not identically zero, even if some symbols have no values."""
    if found := sectors(source):
        return found.block.layout
    model = as_model(source)
    if model.p != ANY_SIZE and all(symbol.name in model.values for symbol in model.free_symbols):
        return geometry(model.bound).block.layout
    if len(options_of(model, s.p)[0]) > 1 or model.own_labels:
        raise NotCovered(
            "the terms of this block depend on its arrays; derive a Model, with p and with values for its symbols"
        )
    signal = Signal("")
    kind: Kind = "weighted_copies" if model.weights_differ_within_blocks else "copies"
    if model.augmentation is None:
        return Layout(kind, (Term("", "ones", (signal, signal)),), (signal,))
    return Layout(kind, (Term("C", "ones", (signal, signal)), Term("D", "identity")), (signal,))


def _with_symbols(
    augmentation: Augmentation, p: int | None, numbers: dict[sp.Symbol, Any], taken: set[str]
) -> Augmentation:
    """`taken` holds the names of the user's symbols, which ours must not look like."""
    changes = {}
    for name, letter in augmentation.notation.items():
        value = getattr(augmentation, name)
        if not inputs.is_symbolic(value) and value != 0 and (name, value) != ("fraction", 1):
            if total := p and augmentation.rounding_total(p):
                value = inputs.count(value, total) / total
            same = (x for x, known in numbers.items() if known == value and x.name.split("_")[0] == letter)
            symbol = next(same, None) or next(x for x in _spellings(letter) if x not in numbers and x.name not in taken)
            numbers[symbol], changes[name] = value, symbol
    if changes:
        return augmentation.rebuilt(**changes)
    if any(part is not augmentation for part in augmentation.parts()):
        return augmentation.map_fields(lambda inner: _with_symbols(inner, p, numbers, taken))
    return augmentation


def _spellings(letter: str) -> Iterator[sp.Symbol]:
    yield positive(letter)
    yield from (positive(named(letter, str(index))) for index in itertools.count(2))
