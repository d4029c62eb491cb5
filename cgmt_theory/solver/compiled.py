"""What a solve needs of the equations alone. Every model with the same equations shares it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from ..kernels.features import scalar_function
from ..structure.layout import Term
from ..symbolic import symbols as s
from ..symbolic.equations import System
from ..symbolic.nodes import BlockLoss, BlockMean, Constant, Word, coefficients


@dataclass(frozen=True, eq=False)
class Compiled:
    system: System
    hats: tuple[sp.Symbol, ...]  # the multipliers: block expectations give them
    bars: tuple[sp.Symbol, ...]  # the order parameters: traces over the features give them
    parameters: tuple[sp.Symbol, ...]
    constants: tuple[Constant, ...]
    means: tuple[BlockMean, ...]  # the block's loss comes last
    loss: sp.Expr
    coefficients: Any  # (bars, parameters) → the weight of each term in Cov w and in V, and of each signal
    hats_from_means: Any
    # Multipliers that may have either sign, each with the two positive ones that set its scale.
    signed: tuple[tuple[int, int, int], ...]
    curvatures: dict[Term, int]  # where each term's V̂ is among the hats
    steps: dict[Term, int]  # and its V among the bars, if it is there


@lru_cache(maxsize=256)
def compiled(system: System) -> Compiled:
    layout, unknowns = system.layout, system.unknowns
    hats = tuple(x for x, value in unknowns.items() if value.has(BlockMean))
    bars = tuple(x for x in unknowns if x not in hats)
    means = (*sorted(sp.Tuple(*unknowns.values()).atoms(BlockMean), key=str), BlockLoss())
    loss, covariance, step, cross = system.envelope.args
    patterns = [Word(s.row_matrix(term)).args for term in layout.terms]
    weights = [coefficients(combination)[pattern] for combination in (covariance, step) for pattern in patterns]
    weights += [coefficients(cross)[(s.cross_pattern(signal),)] for signal in layout.signals]
    dropped = {x: sp.S.Zero for x, _ in s.conjugates(layout) if x not in unknowns}
    weights = [weight.xreplace(dropped) for weight in weights]
    everything = sp.Tuple(*unknowns.values(), *system.outputs.values(), *system.definitions.values(), *weights)
    parameters = tuple(sorted((_scalars(everything) | {s.kappa, s.lam}) - set(unknowns), key=str))
    terms = {term.name: term for term in layout.terms}
    signed = []
    for signal in layout.signals:
        owner = s.unknown("qhat", next(term for term in layout.terms if term.signals == (signal, signal)))
        signed.append((hats.index(s.unknown("muhat", signal)), hats.index(owner), -1))
    for term in layout.terms:
        for letter in ("qhat", "Vhat") if term.between else ():
            first, second = (hats.index(s.unknown(letter, terms[name])) for name in term.between or ())
            signed.append((hats.index(s.unknown(letter, term)), first, second))
    return Compiled(
        system, hats, bars, parameters, tuple(sorted(everything.atoms(Constant), key=str)), means, loss,
        scalar_function(tuple(weights), bars + parameters),
        scalar_function(tuple(unknowns[x] for x in hats), means + parameters),
        tuple(signed),
        {term: hats.index(s.unknown("Vhat", term)) for term in layout.terms},
        {term: bars.index(x) for term in layout.terms if (x := s.unknown("V", term)) in bars},
    )  # fmt: skip


def _scalars(expression: sp.Basic) -> set[sp.Symbol]:
    """The symbols, other than those that only give a matrix its shape."""
    if isinstance(expression, sp.MatrixExpr):
        return set()
    return {expression} if expression.is_Symbol else set().union(*map(_scalars, expression.args))
