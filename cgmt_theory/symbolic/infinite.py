"""The step k → ∞, with the whole objective divided by k."""

from dataclasses import replace

import sympy as sp

from ..basics.functions import ARGUMENT
from ..errors import DerivationError
from . import symbols as s
from .expectations import Expectation
from .laws import CopiesLaw, Group, Row, RowMean, RowSum
from .nodes import Inner, Mean, SoftAbs, SoftMass, SoftMean, SoftSquare, Trace, Word, coefficients, spread_out
from .pairs import PairsLaw
from .problem import Stage, require
from .symbols import Role
from .system import Estimator, Statistics, System


def infinite_copies(system: System) -> System:
    """Each unknown is rescaled by its power of k, and sums over the copies become means.

    >>> import math, cgmt_theory as ct
    >>> model = ct.Model(m=100, p=50, k=math.inf, average_copies=True, lam=1, augmentation=ct.Noise(1))
    >>> ct.symbolic.infinite_copies(ct.derive(model).steps[7]).equations[5]
    Eq(qhat_C, Expectation(RowMean(g_a)**2)/kappa)
    """
    require(
        system, "infinite_copies takes the result of reduce_copies or closed_form", Stage.REDUCED, Stage.CLOSED_FORM
    )
    scaling = _Scaling({x.symbol: x.symbol * s.k**x.role.degree for x in system.unknowns})
    degrees = {Role.INTERCEPT: 1}  # its equation is a sum over the rows
    unknowns = [
        replace(x, value=scaling.of(x.value, degrees.get(x.role, x.role.degree * x.role.is_multiplier)))
        for x in system.unknowns
    ]
    vanishing = {x.symbol: sp.S.Zero for x in unknowns if x.value == 0 and x.role is Role.GRADIENT}
    precision, pull, noise, threshold = system.estimator
    words = (scaling.of_words(x, degree).xreplace(vanishing) for x, degree in ((precision, 1), (pull, 1), (noise, 2)))
    estimator = Estimator._make([*words, scaling.limit(threshold, 1)])
    statistics = Statistics(*(scaling.of(x, 0) for x in system.statistics))
    # A copy's own step multiplies a gradient that has become small, so nothing may hold it any longer.
    used = sp.Tuple(*(x.value for x in unknowns), *statistics).free_symbols
    kept = (x for x in unknowns if x.symbol not in vanishing and (x.role is not Role.STEP or x.symbol in used))
    reason = (
        "The objective is divided by the number of copies, and each unknown by its power of that number. As it grows, "
        "the law of large numbers turns sums of degree one into means, and those of higher degree vanish."
    )
    return System(system.problem, Stage.INFINITE, reason, tuple(kept), statistics, estimator)


class _Scaling:
    """Limits of expressions whose unknowns are replaced by `scaled`."""

    def __init__(self, scaled: dict[sp.Symbol, sp.Expr]) -> None:
        self.scaled = scaled

    def limit(self, expression: sp.Expr, degree: int) -> sp.Expr:
        """Of a rational expression over k to the `degree`."""
        small = sp.Dummy()
        ratio = (expression.xreplace(self.scaled) / s.k**degree).xreplace({s.k: 1 / small})
        found = sp.cancel(ratio).xreplace({small: 0}) if ratio.has(small) else ratio
        if found.has(sp.zoo, sp.nan):
            raise DerivationError(f"the term {expression} has no limit as k → ∞, even when divided by k")
        return sp.factor(found) if ratio.has(small) else found

    def of_words(self, combination: sp.Expr, degree: int) -> sp.Expr:
        weights = coefficients(combination).items()
        return sp.Add(*(spread_out(self.limit(weight, degree), Word(*word)) for word, weight in weights))

    def of(self, expression: sp.Expr, degree: int) -> sp.Expr:
        """Statistics of β̂ do not change with the scale of the objective, so only their weights are rescaled."""
        total, rational = [], []
        for term in sp.Add.make_args(expression):
            weight, node = term.as_independent(Expectation, Inner, Trace, Mean, as_Add=False)
            if isinstance(node, Expectation):
                constant, scale = weight.as_independent(s.k, as_Add=False)
                inside = self.limit(scale * _averaged(node.integrand, node.law), degree)
                total.append(constant * Expectation(inside, self._law(node.law)) if inside != 0 else inside)
            elif node == 1:
                rational.append(term)
            else:
                softs = node.atoms(SoftMass, SoftMean, SoftAbs, SoftSquare)
                thresholds = {x: x.func(*x.args[:2], self.limit(x.args[2], 1)) for x in softs}
                total.append(self.limit(weight, degree) * node.xreplace(thresholds))
        return sp.Add(*total, self.limit(sp.Add(*rational), degree))

    def _law(self, law: CopiesLaw | PairsLaw) -> CopiesLaw | PairsLaw:
        """Free copies become an averaged group with no step, and tied ones a single row with their whole share."""
        if law.loss.has(s.k):
            raise DerivationError(f"the loss {law.loss.subs(ARGUMENT, sp.Symbol('t'))} holds k, so it has no limit")
        if isinstance(law, PairsLaw):
            return law.changed(originals=[x.changed(step=self.limit(x.step, 0)) for x in law.originals])
        groups, tied = [], dict[Row, sp.Expr]()
        for group in law.groups:
            share = self.limit(group.positive_count, 1)
            for row in (row.changed(chance=1) for row in group.types if row.tied):
                tied[row] = tied.get(row, 0) + share * sp.Add(*(x.chance for x in group.types if x.tied))
            if free := [row.changed(step=0) for row in group.types if not row.tied]:
                groups.append(Group(share, share, group.weight, True, free))
        return law.changed(groups=[*groups, *(Group(1, 1, share, False, [row]) for row, share in tied.items())])


def _averaged(integrand: sp.Expr, law: CopiesLaw) -> sp.Expr:
    """Each sum is k times a mean, but for the tied rows: they stay one row, whose weight grows as k."""

    def split(summand: sp.Expr) -> sp.Expr:
        holders = {bool(row.tied) for row in law.rows if summand.xreplace(dict(row.values)) != 0}
        degree = sp.total_degree(summand, s.g, s.h, s.row_loss)
        return int(False in holders) * s.k * RowMean(summand) + int(True in holders) * s.k**degree * RowSum(summand)

    return integrand.xreplace({total: split(total.args[0]) for total in integrand.atoms(RowSum)})
