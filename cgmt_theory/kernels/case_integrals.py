"""The integrals of derived polynomials over one case, on a plan that nearby cases share."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from .case import Case, Group, Row, RowVariables
from .fourier import Series, falling_powers
from .grids import Plan, Planner, Window
from .integrands import Polynomials
from .integrator import Budget
from .labels import LabelledScore
from .loss import LossKernel
from .one_row import TINY, OneRow, as_one_row
from .placed import Placed
from .quadrature import Fineness
from .smoothing import Rule, Smoothing

KINK_NOISE = 1e-8
_REUSE = ((0.5, 1e-3), (0.25, 1e-10), (0.03, 1e-12))  # by level: how far a plan stretches, and what it may lose


class _Nodes(NamedTuple):
    """One rule over a row's noise, with −V·αg and the weighted functions of the row at its nodes."""

    rule: Rule
    shifts: Array
    weighted: Array


class _Kept(NamedTuple):
    """A plan, with the numbers of the case that it was made for."""

    plan: Plan | OneRow
    sizes: list[float]
    means: list[float]


class CaseIntegrals:
    """The integrals of some polynomials over one case, with the work that they take charged to `budget`."""

    def __init__(self, polynomials: Polynomials, loss: LossKernel, budget: Budget) -> None:
        self.polynomials, self.loss, self.budget = polynomials, loss, budget
        self._plans: dict[Hashable, _Kept] = {}

    def __call__(self, case: Case, scalars: Sequence[float], fine: Fineness, key: Hashable = None) -> Array:
        """A recent plan serves nearby cases, for as long as it still holds all the probability."""
        case = as_one_row(case) or self._regular(case)
        score, rows = case.score, [row for group in case.groups for row in group.rows]
        sizes = [case.step, score.variance, score.overlap, score.shift, *[x.size for x in case.groups]]
        for row in rows:
            sizes += row.gain, row.variance, row.step, row.weight
        kept = self._plans.get((key, len(rows)))
        if kept and len(kept.sizes) == len(sizes):
            slack, defect = _REUSE[min(fine.level, 2)]
            slack = 1e-3 if self.loss.steep and fine.level else slack  # it magnifies what a stale plan cuts off
            moves = [abs(a / b - 1) if b else math.inf for a, b in zip(sizes, kept.sizes, strict=True) if a != b]
            if (moved := max([self._drift(case, rows, kept), *moves])) <= slack:
                values = self._integrals(case, kept.plan, scalars, fine)
                if moved <= 1e-3 or abs(values[-1] - score.mass) < defect:
                    return values
        kept = self._plans[key, len(rows)] = _Kept(self._plan(case), sizes, [row.mean for row in rows])
        return self._integrals(case, kept.plan, scalars, fine)

    def _drift(self, case: Case, rows: list[Row], kept: _Kept) -> float:
        """How far the rows' means have moved, beside the narrowest thing that the plan's nodes do not follow."""
        if isinstance(kept.plan, OneRow):
            return abs(rows[0].mean - kept.means[0]) / math.sqrt(case.score.variance)
        if case.boost or not self.loss.smooth:
            return math.inf
        return max([abs(x.mean - mean) / (2 + x.variance**0.5) for x, mean in zip(rows, kept.means, strict=True)])

    def _regular(self, case: Case) -> Case:
        """A kink can pin β̂ to 0 where the copies differ. A trace of noise keeps that multiplier finite."""
        score, groups = case.score, case.groups
        trace = (KINK_NOISE**2 if self.loss.kinked else 1e-24 * score.variance) + TINY

        def traced(row: Row) -> Row:
            variance = row.variance + (trace + (1e-10 * row.mean) ** 2) * row.noisy
            return row if variance == row.variance else row._replace(variance=variance)

        groups = [Group(x.size, x.averaged, list(map(traced, x.rows))) for x in groups]
        rows, step = [row for group in groups for row in group.rows], max(case.step, TINY)
        if not (score.variance or case.step) or not any(row.gain for row in rows):  # the rows share nothing
            score, step = LabelledScore(score.law, score.label, 0, 0, score.signal, score.shift), case.step
        elif score.variance < (least := 1e-20 * max([row.variance for row in rows]) + TINY):
            score = LabelledScore(score.law, score.label, least, score.overlap, score.signal, score.shift)
        return Case(case.chance, case.label, step, score, groups, case.boost)

    def _plan(self, case: Case) -> Plan | OneRow:
        if case.score.variance and not case.step:
            return OneRow(self.loss, case)
        self.budget.spend(6e4 * sum(len(group.rows) for group in case.groups))
        return Planner(self.loss, case).plan()

    def _integrals(self, case: Case, plan: Plan | OneRow, scalars: Sequence[float], fine: Fineness) -> Array:
        self.budget.spend(3e4 * sum(len(group.rows) for group in case.groups))
        if isinstance(plan, Plan):
            moments = reduce(np.add, (self._moments(case, plan, window, fine) for window in plan.windows))
        else:
            moments = plan.moments(case, self.polynomials, fine)
        if case.label < 0:
            moments[:, 1] *= -1
        return self.polynomials.combined(moments, case.step, scalars)

    def _moments(self, case: Case, plan: Plan, window: Window, fine: Fineness) -> Array:
        """Each monomial's integral over one window of t, under the density and under its score."""
        t, lengths = window.panels.rule(fine.nodes) if window.period else (np.zeros(1), np.ones(1))
        planned = iter(zip(plan.smoothings, plan.limits, strict=True))
        w, sums, random = t + plan.origin, np.zeros((len(self.polynomials.sums) + 1, len(t))), []
        for group in case.groups:
            rows = [(Placed.of(row, plan.loss, plan.origin), *next(planned)) for row in group.rows]
            if group.is_random:
                random.append((group, [x for row in rows for x in self._nodes(*row, plan.loss, t, case.step, fine)]))
            else:
                means = group.size * reduce(np.add, (self._means(*row[:2], plan.loss, t, fine) for row in rows))
                w = w - case.step * means[0]
                sums[:-1] += means[1:] * (self.polynomials.averaged == group.averaged)[:, None]
        sums[-1] = 1
        if not random:
            densities = case.score.density(w, fine.level) if window.period else case.score.totals[:, None]
            return self.polynomials.of_sums(sums).dot((densities * lengths).T)
        moments = reduce(
            np.add, (self._of_random(random, *x) for x in self._runs(case.score, window, random, w, fine.level))
        )
        if len(random) < len(case.groups):
            moments = self.polynomials.merged(self.polynomials.of_sums(sums)[..., None], moments)
        return lengths @ moments

    def _means(self, placed: Placed, smoothing: Smoothing, loss: LossKernel, t: Array, fine: Fineness) -> Array:
        """The means of αg and of each summand over a row's noise, times the chance of its type."""
        means = np.empty((len(t), 1 + len(self.polynomials.sums)))
        for rule in placed.rules(smoothing, t, fine.nodes):
            self.budget.spend(1e4 + 20 * rule.nodes.size + rule.weights.size)
            push, variables = _variables(placed, loss, rule, fine.level)
            means[rule.rows] = rule.average(np.stack([push, *self.polynomials.summands(*variables)], axis=-1))
        return placed.row.chance * means.T

    def _nodes(
        self,
        placed: Placed,
        smoothing: Smoothing,
        limit: float,
        loss: LossKernel,
        t: Array,
        step: float,
        fine: Fineness,
    ) -> Iterator[_Nodes]:
        for rule in placed.rules(smoothing, t, fine.nodes):
            push, variables = _variables(placed, loss, rule, fine.level, limit)
            rule, scored = placed.weighted(rule, t, fine.level)
            functions = np.array(self.polynomials.functions(*variables))
            functions = functions[:, None] if push.ndim == 1 else functions
            if placed.row.chance != 1:
                rule = rule._replace(weights=placed.row.chance * rule.weights)
            weighted = rule.weights * functions
            if scored is not None:
                weighted[self.polynomials.scored] = scored * functions[self.polynomials.scored]
            yield _Nodes(rule, -step * push, weighted)

    @staticmethod
    def _runs(
        score: LabelledScore, window: Window, random: list[tuple[Group, list[_Nodes]]], w: Array, level: int
    ) -> Iterator[tuple[Array, Array]]:
        """Runs of the series' coefficients, with exp(z·x) − 1 for each x among w and the shifts."""
        shifts = [nodes.shifts.ravel() for _, listed in random for nodes in listed]
        if not window.period:
            return iter([(score.totals[:, None] + 0j, np.zeros((1 + sum(map(len, shifts)), 1), dtype=complex))])
        return Series(score, window, level, len(w)).runs(np.concatenate([w - window.centre, *shifts]))

    def _of_random(self, random: list[tuple[Group, list[_Nodes]]], coefficients: Array, table: Array) -> Array:
        """The monomials' moments at each t, summed over one run of the series."""
        polynomials, moments, plus_one = self.polynomials, None, table + 1
        start = len(table) - sum(nodes.shifts.size for _, listed in random for nodes in listed)
        waves: Array | float = plus_one[:start]
        shape, conjugates = (start, table.shape[1]), coefficients.conj().view(float).T
        for group, listed in random:
            ones, found = [], []
            for rule, shifts, weighted in listed:
                place, start = slice(start, start + shifts.size), start + shifts.size
                self.budget.spend(1e4 + 2 * shifts.size * shape[1] + weighted.size * (0.3 + shape[1] / 60))
                ones.append((rule.rows, rule.average(table[place].view(float).reshape(*shifts.shape, -1))))
                found.append((rule.rows, rule.averages(weighted, plus_one[place].view(float))))
            one, brackets = _gathered(ones, shape[0]), _gathered(found, shape[0])
            powers, waves = falling_powers(one, round(group.size), polynomials.order, waves), 1.0
            terms, ways = polynomials.of_brackets(brackets, powers).view(float), polynomials.ways(group.size)
            self.budget.spend(terms.size * len(random) / 2)
            if len(random) == 1:  # the series can be summed first, which leaves far fewer numbers
                summed = terms.reshape(-1, len(conjugates)).dot(conjugates).reshape(len(terms), -1)
                return ways.dot(summed).reshape(len(ways), -1, 2)
            own = (ways @ terms.reshape(len(terms), -1)).view(complex).reshape(-1, *shape)
            moments = own if moments is None else polynomials.merged(moments, own)
        assert moments is not None
        return moments.view(float) @ conjugates


def _gathered(parts: list[tuple[slice | Array, Array]], count: int) -> Array:
    """The complex sum, at `count` values of t, of real pairs that each belong to some of them."""
    rows, total = parts[0]
    if not isinstance(rows, slice):
        total = np.zeros((*total.shape[:-2], count, total.shape[-1]))
    for rows, part in parts[isinstance(parts[0][0], slice) :]:
        total[..., rows, :] += part
    return total.view(complex)


def _variables(
    placed: Placed, loss: LossKernel, rule: Rule, level: int, limit: float = math.inf
) -> tuple[Array, RowVariables]:
    """At the prox of each node: how hard the row pushes t, and the arguments of the functions of one row."""
    row, (u, g, h) = placed.row, loss.prox(rule.nodes, placed.step, rough=not level)
    g = g if limit == math.inf else np.minimum(g, limit)
    return placed.gains(rule) * row.weight * g, row.variables(g, h, loss.function.value(u), rule.gains)
