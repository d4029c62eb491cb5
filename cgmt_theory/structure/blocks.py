"""Each kind of block, written as Kronecker terms."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from ..augmentations.channel import Channel
from ..augmentations.combine import require_one_nonlinear
from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import NotCovered, TooLarge
from .layout import Kind, Layout, Rows, Signal, Term

MAX_SECTORS = 17  # Cutout of one of 4×4 patches, and the rest of the image
MAX_PAIRED_CHOICES = 6


@dataclass(eq=False)
class Block:
    """Collects the terms and cross vectors, leaving out those that vanish."""

    kind: Kind
    beta: Array
    shares: Array
    terms: list[Term] = field(default_factory=list)
    signals: dict[str, Signal] = field(default_factory=dict)
    matrices: dict[str, Array] = field(default_factory=dict)
    vectors: dict[str, Array] = field(default_factory=dict)
    variances: dict[str, Any] = field(default_factory=dict)
    rows: Rows | None = None

    @property
    def layout(self) -> Layout:
        return Layout(self.kind, tuple(self.terms), tuple(self.signals.values()))

    def vanishes(self, value: Array, reference: Array | None = None) -> bool:
        present = self.shares != 0
        value = value[present]
        if value.dtype == object:
            return all(sp.expand(entry).is_zero for entry in value)
        return op.size(value) <= (0 if reference is None else op.NEGLIGIBLE * op.size(reference))

    def signal_of(self, covariance: Array) -> Any:
        return self.shares @ (self.beta * op.apply(covariance, self.beta))

    def add_signal(self, name: str, cross: Array, latent_covariance: Array, latent: str = "") -> None:
        vector = op.apply(cross, self.beta)
        if not self.vanishes(vector, None if vector.dtype == object else self.beta * op.size(cross)):
            self.signals[name] = Signal(name, latent)
            self.vectors[name] = vector
            self.variances[latent] = self.signal_of(latent_covariance)

    def add_term(self, name: str, matrix: Array, pattern: Any, signals: Sequence[str] = (), **more: Any) -> bool:
        if not more and self.vanishes(matrix):
            return False
        carried: Any = tuple(self.signals.get(signal) for signal in signals)
        self.terms.append(Term(name, pattern, carried if carried and all(carried) else None, **more))
        self.matrices[name] = matrix
        return True


def copies(channel: Channel, beta: Array, augmented: bool, weighted: bool) -> Block:
    """k copies of an original, with its label. They are exchangeable unless their weights differ."""
    block = Block("weighted_copies" if weighted else "copies", beta, channel.frame.shares)
    block.add_signal("", channel.cross, channel.covariance)
    block.add_term(shared := "C" if augmented else "", channel.shared, "ones", ("", ""))
    block.add_term("D", channel.fresh, "identity")
    if channel.frame.symbolic:
        return block
    one = np.ones((1, 1))
    block.rows = Rows(one, one, {shared: one}, {"D": one[0]}, {"": one}, one * block.signal_of(channel.covariance))
    return block


def own_labels(terms: Sequence[tuple[Array, Array]], mix: Array | None, beta: Array, shares: Array) -> Block:
    block = Block("own_labels", beta, shares)
    k = len(terms[0][0])
    mix = np.eye(k) if mix is None else mix
    patterns, cross, latent = {}, {}, np.zeros((len(mix), len(mix)))
    for index, (rows, features) in enumerate(terms):
        name = str(index + 1) if len(terms) > 1 else ""
        if rows.any():
            block.add_signal(name, features, features, latent=name)
            block.add_term(name, features, "given", (name, name))
            patterns[name], cross[name] = rows, rows @ mix.T
            latent = latent + block.signal_of(features) * (mix @ rows @ mix.T)
    block.rows = Rows(np.eye(k), np.eye(k), patterns, {}, cross, latent)
    return block


def choices(options: Sequence[Channel], draws: Array, beta: Array, names: Sequence[str] | None) -> Block:
    """Rows that each pass through one of `options`, conditioned on which.

    `names` is given for an original kept beside plain copies, whose terms have conventional letters.
    """
    require_one_nonlinear(options)
    symbolic = options[0].frame.symbolic
    gains = [option.gain for option in options]
    if not symbolic and not all(op.commute(a, b) for a, b in itertools.combinations(gains, 2)):
        raise NotCovered(
            "the maps to choose among have no common eigenspaces (they do not commute), so conditioning on "
            "the draws does not split the data into Kronecker terms; use simulate"
        )
    block = (None if names else _by_sector(options, draws, beta)) or _by_pair(options, draws, beta, names)
    assert block.rows is not None
    noisy = [index for index, option in enumerate(options) if not block.vanishes(option.fresh)]
    for index in noisy:
        name = "D" if len(noisy) == 1 else f"D{index + 1}"
        block.add_term(name, options[index].fresh, "given")
        block.rows.diagonals[name] = np.eye(len(options))[index]
    return block


def _by_sector(options: Sequence[Channel], draws: Array, beta: Array) -> Block | None:
    """One positive semi-definite term for each common eigenspace; None if they are not few."""
    covariance, gains, basis = options[0].covariance, [option.gain for option in options], None
    if any(option.common.any() for option in options):
        return None
    if any(gain.ndim == 2 for gain in gains):
        if not (found := op.common_basis(gains)):
            return None
        basis, gains = found
    table = np.stack(gains, axis=1)
    if table.dtype == object:
        distinct = list(dict.fromkeys(map(tuple, table)))
        factors, sector_of = np.array(distinct), np.array([distinct.index(tuple(row)) for row in table])
    else:
        _, first, sector_of = np.unique(table.round(10) + 0.0, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(first)
        factors, sector_of = table[first[order]], np.argsort(order)[sector_of.ravel()]
    if len(factors) > MAX_SECTORS:
        return None
    block = Block("sectors", beta, options[0].frame.shares)
    used: list[int] = []
    for index in range(len(factors)):
        inside = (sector_of == index).astype(int)
        projector = inside if basis is None else (basis * inside) @ basis.T
        if table.dtype != object and not op.commute(projector, covariance):
            return None
        matrix, name = op.symmetric(op.product(projector, covariance)), str(len(used) + 1)
        if factors[index].any() and not block.vanishes(matrix):
            block.add_signal(name, matrix, matrix, latent=name)
            block.add_term(name, matrix, "given", (name, name))
            used.append(index)
    unit = np.eye(len(used))
    patterns = {str(j + 1): np.outer(unit[j], unit[j]) for j in range(len(used))}
    cross = {str(j + 1): unit[:, [j]] for j in range(len(used))}
    block.rows = Rows(draws, factors[used].T, patterns, {}, cross, np.array([[block.signal_of(covariance)]]))
    return block


def _by_pair(options: Sequence[Channel], draws: Array, beta: Array, names: Sequence[str] | None) -> Block:
    """One term for each pair of options. Those between different options are indefinite."""
    if len(options) > MAX_PAIRED_CHOICES:
        raise TooLarge(
            f"these {len(options)} choices do not split the covariance into at most {MAX_SECTORS} common "
            f"eigenspaces, and without that at most {MAX_PAIRED_CHOICES} are solved; use simulate"
        )
    covariance = options[0].covariance
    block = Block("pairs", beta, options[0].frame.shares)
    own = names or [str(index + 1) for index in range(len(options))]
    present = []
    for index, option in enumerate(options):
        block.add_signal(own[index], option.cross, covariance)
        if block.add_term(own[index], option.shared, "given", (own[index], own[index])):
            present.append(index)
    unit = np.eye(len(options))[:, present]
    patterns = {own[i]: np.outer(unit[i], unit[i]) for i in present}
    for i, j in itertools.combinations(present, 2):
        name, pair = "A" if names else own[i] + own[j], (own[i], own[j])
        matrix = op.symmetric(op.product(options[j].cross, options[i].gain.T))
        block.add_term(name, matrix, "given", pair, between=pair)
        patterns[name] = np.outer(unit[i], unit[j]) + np.outer(unit[j], unit[i])
    cross = {own[i]: unit[i][:, None] for i in present}
    block.rows = Rows(draws, unit, patterns, {}, cross, np.array([[block.signal_of(covariance)]]))
    return block
