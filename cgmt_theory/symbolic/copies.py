"""Steps for k exchangeable copies, whose block expectation reduces to scalar functions."""

import math
from collections.abc import Mapping
from dataclasses import replace

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from ..basics.frozen import Frozen
from ..basics.functions import ARGUMENT
from ..errors import DerivationError
from . import symbols as s
from .equations import System
from .nodes import BlockLoss, BlockMean, Curvature, Expectation, Gradient, Mass, Node, RowMean, RowSum, coefficients


def shared_and_fresh(combination: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """a and b of a·11ᵀ + b·I."""
    found = coefficients(combination)
    return found.get((s.ones,), sp.S.Zero), found.get((), sp.S.Zero)


def row_sums(mean: BlockMean) -> sp.Expr:
    """The integrand of a block expectation, when V = V_shared·11ᵀ + V_fresh·I.

    With h = −g′ for one copy's prox, Sherman–Morrison gives J = diag h − V_shared·hhᵀ/(1 + V_shared·Σh).
    """

    def quadratic(x: sp.Expr) -> sp.Expr:
        return RowSum(x) ** 2 if mean.args == (s.ones,) else RowSum(x**2)

    if isinstance(mean, Mass):
        return sp.S.One
    if isinstance(mean, Gradient):
        return quadratic(s.g)
    if isinstance(mean, Curvature):
        return RowSum(s.h) - s.shared_step * quadratic(s.h) / jacobian(RowSum)
    return RowSum(s.row_loss) if isinstance(mean, BlockLoss) else s.score * RowSum(s.g)


def jacobian(total: type[Node]) -> sp.Expr:
    """dw₀/dt for w₀ = t − V_shared·Σg."""
    return 1 + s.shared_step * total(s.h)


def reduce_copies(system: System) -> System:
    """Write each block expectation in sums over the copies."""
    if not system.layout.exchangeable:
        raise DerivationError("reduce_copies needs exchangeable copies of one original")
    shared_step, _ = shared_and_fresh(system.envelope.args[2])
    expressions = (*system.unknowns.values(), *system.outputs.values())
    means = {}
    for mean in set().union(*(expression.atoms(BlockMean) for expression in expressions)):
        integrand = row_sums(mean)
        if mean.args == (s.ones,) and isinstance(mean, Curvature):
            integrand = sp.cancel(integrand * jacobian(RowSum)) / jacobian(RowSum)
        means[mean] = Expectation(integrand.xreplace({s.shared_step: shared_step}))
    return replace(
        system,
        means=Frozen(means),
        title="Exchangeable copies",
        reason=(
            "$V$ is a multiple of the identity plus a matrix of rank one, so the minimisation over a block "
            "reduces to scalar proximal maps, and the Sherman--Morrison formula gives $J$."
        ),
    )


def is_quadratic(loss: sp.Expr) -> bool:
    return bool(loss.is_polynomial(ARGUMENT)) and sp.degree(loss, ARGUMENT) == 2


def closed_form(system: System) -> System:
    """For a quadratic loss g is linear in w, so each expectation is a Gaussian moment."""
    loss, covariance, step, cross = system.envelope.args
    if not is_quadratic(loss) or not system.means:
        raise DerivationError("closed_form needs a quadratic loss, after reduce_copies")
    point = (*shared_and_fresh(covariance), *shared_and_fresh(step), sp.Add(*coefficients(cross).values()))
    return replace(
        system,
        means=Frozen({mean: quadratic_mean(mean, loss, *point) for mean in system.means}),
        title="Closed form",
        reason="The loss is quadratic, so $g$ is linear in $w$ and every expectation is a Gaussian moment.",
    )


def quadratic_mean(mean: BlockMean, loss: sp.Expr, *point: sp.Expr) -> sp.Expr:
    q_shared, q_fresh, shared_step, fresh_step, mu = point
    curvature = loss.diff(ARGUMENT, 2)
    target = sp.cancel(-loss.diff(ARGUMENT).subs(ARGUMENT, 0) / curvature)
    mean_gap = sp.Dummy()  # target − y·(mean of w over the copies)
    slope = curvature / (1 + curvature * fresh_step)
    mean_slope = curvature / (1 + curvature * fresh_step + curvature * s.k * shared_step)
    # Deviations from the mean over the copies are independent of it, with k − 1 degrees of freedom.
    squares = s.k * (mean_slope * mean_gap) ** 2 + (s.k - 1) * slope**2 * q_fresh
    sums = {
        RowSum(s.g): s.k * mean_slope * mean_gap,
        RowSum(s.g**2): squares,
        RowSum(s.h): s.k * slope,
        RowSum(s.h**2): s.k * slope**2,
        RowSum(s.row_loss): s.k * loss.subs(ARGUMENT, target) + squares / (2 * curvature),
    }
    integrand = row_sums(mean).xreplace(sums).xreplace({s.shared_step: shared_step})
    if integrand.has(s.score):  # the score is even in s, so uncorrelated with y·w
        return integrand.xreplace({s.score: s.label_slope, mean_gap: target})
    if not integrand.has(mean_gap):
        return sp.factor(integrand)
    second_moment = target**2 - 2 * target * mu * s.label_slope + q_shared + q_fresh / s.k
    return integrand.xreplace({mean_gap: sp.sqrt(second_moment)})


def infinite_copies(system: System) -> System:
    """k → ∞ with the loss divided by k: sums over copies become means over η, and q̂_D vanishes."""
    if not system.means or (s.k * system.envelope.args[0]).expand().has(s.k):
        raise DerivationError("the limit k → ∞ needs exchangeable copies, and every loss term divided by k")
    means = {mean: without_k(value) for mean, value in system.means.items()}
    vanishing = {x: sp.S.Zero for x, value in system.unknowns.items() if value.xreplace(means) == 0}
    # Only the product of a fresh step with the loss/k enters, so that step drops out too.
    dropped = set(vanishing) | shared_and_fresh(system.envelope.args[2])[1].free_symbols
    return replace(
        system,
        means=Frozen(means),
        unknowns=Frozen({x: value for x, value in system.unknowns.items() if x not in dropped}),
        definitions=Frozen({x: value.xreplace(vanishing) for x, value in system.definitions.items()}),
        title="Infinitely many copies",
        reason=(
            r"Each copy carries the loss $\ell/k$, so as $k \to \infty$ the law of large numbers turns sums of "
            r"degree one into means over $\eta$, and those of higher degree vanish."
        ),
    )


def without_k(value: sp.Expr) -> sp.Expr:
    if isinstance(value, Expectation):
        inside = without_k(value.args[0])
        return Expectation(inside) if inside != 0 else inside
    scaled = {
        total: RowMean(total.args[0]) * s.k ** (1 - sp.total_degree(total.args[0])) for total in value.atoms(RowSum)
    }
    small = sp.Dummy()
    return sp.factor(sp.cancel(value.xreplace(scaled).xreplace({s.k: 1 / small})).xreplace({small: 0}))


def factorised(integrand: sp.Expr) -> dict[tuple[sp.Expr, ...], sp.Expr]:
    """E[integrand·Πⱼeⱼ] for independent copies, as {(f₁, …, fᵣ): c} for Σ c·[f₁]⋯[fᵣ]·[1]^(k−r).

    Here [f] = E[f·e] over one copy. A product of sums over the copies expands by which of its indices
    coincide, that is over set partitions, and r distinct indices can be chosen in k(k−1)⋯(k−r+1) ways.
    """
    found: dict[tuple[sp.Expr, ...], sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(integrand)):
        powers = term.as_powers_dict()
        sums = [base.args[0] for base, power in powers.items() if isinstance(base, RowSum) for _ in range(power)]
        weight = term / sp.Mul(*map(RowSum, sums))
        for partition in multiset_partitions(list(range(len(sums)))) if sums else [[]]:
            brackets = tuple(sorted((sp.Mul(*(sums[i] for i in part)) for part in partition), key=str))
            ways = math.prod((s.k - i for i in range(len(partition))), start=sp.S.One)
            found[brackets] = found.get(brackets, 0) + weight * ways
    return {brackets: weight for brackets, weight in found.items() if weight != 0}


def over_t(means: Mapping[BlockMean, sp.Expr] | list[BlockMean], infinite: bool) -> list[sp.Expr]:
    """The integrands over t = w₀ + V_shared·Σg, which are polynomials: the Jacobian clears the fractions."""
    integrands = [sp.cancel(row_sums(mean) * jacobian(RowSum)) for mean in means]
    return [without_k(integrand) for integrand in integrands] if infinite else integrands
