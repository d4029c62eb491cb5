"""The step that evaluates every expectation, for a quadratic loss."""

import sympy as sp

from ..basics.functions import ARGUMENT
from ..errors import DerivationError
from . import symbols as s
from .expectations import Average, Expectation
from .laws import CopiesLaw, Record, RowSum
from .nodes import distribute
from .problem import Stage, require
from .system import System


def has_closed_form(system: System) -> bool:
    """Whether the loss is quadratic, and a block is k unweighted copies alike, with no intercept."""
    return system.stage is Stage.REDUCED and all(_is_plain(average.law) for average in system.averages)


def _is_plain(law: Record) -> bool:
    if not isinstance(law, CopiesLaw):
        return False
    (row, *others), group = law.rows, law.groups[0]
    weights = (law.positive_weight, law.negative_weight, law.block_weight, group.weight)
    alike = not (others or row.values or row.draws or law.label or law.own_labels) and row.mean == 0
    quadratic = law.loss.is_polynomial(ARGUMENT) and sp.degree(law.loss, ARGUMENT) == 2
    return bool(alike and quadratic and set(weights) == {1} and group.positive_count == group.negative_count)


def closed_form(system: System) -> System:
    """For a quadratic loss g is linear in w, so each expectation is a Gaussian moment.

    >>> import cgmt_theory as ct
    >>> reduced = ct.derive(ct.Model(m=100, p=50, loss="squared")).steps[7]
    >>> ct.symbolic.closed_form(reduced).equations[5]
    Eq(Vhat, k/(kappa*(V*k + 1)))
    """
    require(system, "closed_form takes the result of reduce_copies", Stage.REDUCED)
    if not has_closed_form(system):
        raise DerivationError("closed_form needs a quadratic loss and unweighted copies alike")

    def evaluated(term: sp.Expr) -> sp.Expr:
        weight, average = term.as_independent(Average, as_Add=False)
        return sp.Add(*(weight * part for part in sp.Add.make_args(_moment(average)))) if average != 1 else term

    return system.mapped(
        lambda expression: sp.Add(*map(evaluated, sp.Add.make_args(distribute(expression)))),
        Stage.CLOSED_FORM,
        "The loss is quadratic, so its gradient is linear in the Gaussian scores, and every expectation "
        "is a Gaussian moment.",
    )


def _moment(average: Expectation) -> sp.Expr:
    """With each sum over the copies split into their mean and the deviations from it."""
    law = average.law
    (row,), count = law.rows, law.groups[0].positive_count
    curvature = law.loss.diff(ARGUMENT, 2)
    target = sp.cancel(-law.loss.diff(ARGUMENT).subs(ARGUMENT, 0) / curvature)
    mean_gap = sp.Dummy()  # target − y·(mean of w over the copies)
    slope = curvature / (1 + curvature * row.step)
    mean_slope = curvature / (1 + curvature * row.step + curvature * count * law.step)
    # Deviations from the mean over the copies are independent of it, with k − 1 degrees of freedom.
    squares = count * (mean_slope * mean_gap) ** 2 + (count - 1) * slope**2 * row.variance
    integrand = average.integrand.xreplace({
        RowSum(s.g): count * mean_slope * mean_gap,
        RowSum(s.g**2): squares,
        RowSum(s.h): count * slope,
        RowSum(s.h**2): count * slope**2,
        RowSum(s.row_loss): count * law.loss.subs(ARGUMENT, target) + squares / (2 * curvature),
    })  # fmt: skip
    if integrand.has(s.score):  # the score is even in s, so uncorrelated with y·w
        return integrand.xreplace({s.score: s.label_slope, mean_gap: target})
    if not integrand.has(mean_gap):
        return sp.factor(integrand)
    second_moment = target**2 - 2 * target * law.cross * s.label_slope + law.variance + row.variance / count
    return integrand.xreplace({mean_gap: sp.sqrt(second_moment)})
