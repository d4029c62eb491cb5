"""The derived integrands of an exchangeable block, compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy as sp

from ..basics.functions import to_numpy
from ..symbolic import symbols as s
from ..symbolic.copies import factorised, over_t, quadratic_mean, row_sums, without_k
from ..symbolic.nodes import BlockMean, RowMean, RowSum

Means = tuple[BlockMean, ...]
_ROW = [s.g, s.h, s.row_loss]


@dataclass(frozen=True)
class Integrands:
    """`of_row` gives functions of one copy's (g, h, loss), and `combine` the integrands from their averages."""

    of_row: Callable[..., Any]
    combine: Callable[..., Any]
    order: int = 0  # the most copies that one term singles out


def single_row_expressions(means: Means) -> list[sp.Expr]:
    """In (g, h, loss) and the score, for a block of one row."""
    integrands = (row_sums(mean).xreplace({s.shared_step: 0}) for mean in means)
    return [integrand.replace(RowSum, lambda summand: summand) for integrand in integrands]


@cache
def single_row(means: Means) -> Callable[..., Any]:
    return to_numpy(_ROW, [integrand.xreplace({s.score: 1}) for integrand in single_row_expressions(means)])


@cache
def many_copies(means: Means) -> Integrands:
    """`combine` takes (k, V_shared, the brackets [f], and [1]^(k−r) for r = 0, 1, …)."""
    expansions = [factorised(integrand.xreplace({s.score: 1})) for integrand in over_t(list(means), False)]
    order = max(len(product) for expansion in expansions for product in expansion)
    functions = sorted({f for expansion in expansions for product in expansion for f in product}, key=str)
    bracket = {f: sp.Dummy() for f in functions}
    powers = [sp.Dummy() for _ in range(order + 1)]
    # Scalar coefficients are named first, so that each costs one array operation.
    weights = {weight: sp.Dummy() for expansion in expansions for weight in expansion.values()}
    sums = [
        sp.Add(*(
            power * sp.Add(*(weights[c] * sp.Mul(*map(bracket.get, fs)) for fs, c in terms.items() if len(fs) == r))
            for r, power in enumerate(powers)
        ))
        for terms in expansions
    ]  # fmt: skip
    scalars = to_numpy([s.k, s.shared_step], list(weights))
    arrays = to_numpy([*weights.values(), *bracket.values(), *powers], sums)
    return Integrands(to_numpy(_ROW, functions), lambda k, step, *rest: arrays(*scalars(k, step), *rest), order)


@cache
def infinite_copies(means: Means) -> Integrands:
    """`combine` takes (V_shared, the means over η)."""
    integrands = sp.Tuple(*over_t(list(means), True)).xreplace({s.score: 1})
    averages = {mean: sp.Dummy() for mean in sorted(integrands.atoms(RowMean), key=str)}
    combine = to_numpy([s.shared_step, *averages.values()], list(integrands.xreplace(averages)))
    return Integrands(to_numpy(_ROW, [mean.args[0] for mean in averages]), combine)


@cache
def closed_forms(means: Means, loss: sp.Expr, infinite: bool) -> Callable[..., Any]:
    """Takes (k, ν, q_shared, q_fresh, V_shared, V_fresh, μ)."""
    point = [sp.Dummy(positive=True) for _ in range(4)] + [sp.Dummy(real=True)]
    values = [quadratic_mean(mean, loss / s.k if infinite else loss, *point) for mean in means]
    return to_numpy([s.k, s.label_slope, *point], [without_k(v) for v in values] if infinite else values)
