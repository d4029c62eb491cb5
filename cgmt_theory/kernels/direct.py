"""Any integrand under a `CopiesLaw` with a smooth loss, by plain quadrature over t and over what each row draws."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.special import eval_hermitenorm, gammaln, ndtr

from ..basics.functions import ARGUMENT, to_numpy
from ..basics.inputs import Array
from ..errors import InvalidInput, NotConverged, NotCovered, TooLarge
from ..structure.layout import Bound
from ..symbolic import symbols as s
from ..symbolic import variation as v
from ..symbolic.laws import CopiesLaw, RowMean, RowSum
from .case import Case, Group, Row
from .cases import Cases
from .integrator import Budget, Sampling
from .labels import LabelLaw, LabelledScore
from .loss import LossKernel
from .quadrature import gauss_hermite

_AIM, _WORST = 1e-7, 5e-3  # differences between two rules, relative to the mean size of the integrand
TILT = sp.Dummy("tilt")  # always 0
_NOISE_NODES = (10, 18, 32)  # by level, for each row's own noise
_DRAWS = (2**10, 2**12, 2**14)  # the most ways in which a block's rows draw; past that they are sampled
_RESOLUTION = (0.7, 0.5, 0.3)  # the step in t, in the width of the narrowest thing
_MAX_POINTS, _BATCH, _TAIL, _FEW_ROWS = 4e7, 100_000, 7.5, 8


def explicit(law: CopiesLaw) -> CopiesLaw:
    """With each drawn strength as a variable of the rows, and no symmetry between the labels for `Cases` to use."""
    drawn = list(dict.fromkeys(x.symbol for row in law.rows for x in row.draws))
    groups = []
    for group in law.groups:
        own = [{x.symbol for x in row.draws} for row in group.types]
        values = [[sp.Tuple(x, x if x in held else sp.S.Half) for x in drawn] for held in own]
        rows = (
            x.changed(values=[*x.values, *more], mean=x.mean + TILT)
            for x, more in zip(group.types, values, strict=True)
        )
        groups.append(group.changed(types=list(rows)))
    return law.changed(groups=groups)


def means(integrands: Sequence[sp.Expr], law: CopiesLaw, loss: LossKernel, sampling: Sampling, budget: Budget) -> Array:
    """Under an `explicit` law, by ever finer rules until two agree."""
    if not loss.smooth:
        raise NotCovered("for a loss with a kink, only the expectations of the equations themselves have numbers")
    rule = _Rule(integrands, law, loss, sampling, budget)
    values, gap = rule(0)[0], math.inf
    for level in range(1, len(_DRAWS)):
        rough, (values, sizes) = values, rule(level)
        if (gap := float(np.max(np.abs(values - rough) / (sizes + 1e-13)))) < _AIM:
            break
    if not gap < _WORST:
        raise NotConverged(f"plain quadrature of this expectation reaches only {gap:.0e}; see ct.derivative")
    return values


class _Atoms(NamedTuple):
    """What a row of one group may be: a type, with a node of the rule over its noise."""

    group: Group
    rows: list[Row]
    noises: Array
    chances: Array


class _Rule:
    """The means of some integrands, and of their sizes, at numbers for the symbols of an `explicit` law."""

    def __init__(
        self, integrands: Sequence[sp.Expr], law: CopiesLaw, loss: LossKernel, sampling: Sampling, budget: Budget
    ) -> None:
        numbers = sampling.parameters
        whole = sp.Tuple(*integrands)
        self.sums = sorted(whole.atoms(RowSum, RowMean), key=sp.default_sort_key)
        inside, names = sp.Tuple(*(x.args[0] for x in self.sums)), {x: sp.Dummy() for x in self.sums}
        self.curvatures, self.row_scores, self.scores = (
            max((n + 1 for n, x in enumerate(listed) if whole.has(x)), default=1)
            for listed in (v.CURVATURES, v.ROW_SCORES, v.SCORES)
        )
        row = [s.g, s.row_loss, v.u, v.y, v.weight, *v.CURVATURES[: self.curvatures], *v.ROW_SCORES[: self.row_scores]]
        row += [x for x, _ in law.rows[0].values]
        block, outside = v.SCORES[: self.scores], whole.xreplace(names)
        if stray := (inside.atoms(Bound) - set(row)) | (outside.atoms(Bound) - set(block)):
            raise InvalidInput(f"{stray.pop()} has no meaning where it stands in this expectation")
        constants = {x: sp.Float(value) for x, value in numbers.items()}
        constants |= {x: x.xreplace(constants).evalf() for x in whole.atoms(sp.polygamma)}
        self.summands = to_numpy(row, list(inside.xreplace(constants)))
        self.integrands = to_numpy([*names.values(), *block], list(outside.xreplace(constants)))
        self.values, self.cases = list(numbers.values()), Cases(law, tuple(numbers), sampling.labels, sampling.weights)
        self.count, self.loss, self.budget = len(integrands), loss, budget

    def __call__(self, level: int) -> Array:
        cases = list(self.cases(self.values, 1 + level))
        return sum((x.chance * self._of_case(x, level, _MAX_POINTS / len(cases)) for x in cases), np.zeros(1))

    def _of_case(self, case: Case, level: int, most: float) -> Array:
        from scipy.interpolate import CubicSpline  # slow to import

        groups = [_atoms(group, _NOISE_NODES[level]) for group in case.groups]
        counts, chances = _counts(groups, _DRAWS[level])
        rows, noises = [row for x in groups for row in x.rows], np.concatenate([x.noises for x in groups])
        averaged = np.array([x.group.averaged for x in groups for _ in x.rows])
        gains = np.array([row.gain for row in rows])[:, None]
        t, length = self._grid(case, rows, noises, counts, level, most)
        self.budget.spend(len(t) * (len(counts) + 20 * len(rows)))
        g, h, summands = self._of_rows(rows, noises, t)
        summands = summands * (averaged == np.array([isinstance(x, RowMean) for x in self.sums])[:, None])[..., None]
        score, total = case.score, np.zeros((2, self.count))
        reach = _TAIL * math.sqrt(score.variance)
        table = (
            np.linspace(-reach, reach, min(max(400, int(400 * reach / score.sharpest / _TAIL)), 10**5)) if length else t
        )
        given = _label_chances(score, table, self.scores)
        spline = CubicSpline(table, given, axis=1) if length else None
        for part in np.array_split(np.arange(len(counts)), math.ceil(len(counts) * len(t) / _BATCH)):
            w = t - case.step * counts[part] @ (gains * g)
            near = np.abs(w) <= reach if length else np.ones(w.shape, dtype=bool)
            mass = np.broadcast_to(chances[part, None], w.shape)[near]
            if spline:
                jacobian = 1 + case.step * (counts[part] @ (gains**2 * h))[near]
                mass = (
                    mass * jacobian * length * _normal(w[near] / math.sqrt(score.variance)) / math.sqrt(score.variance)
                )
                given = spline(w[near])
            chance = np.maximum(given[0], 1e-100)
            scores = [case.label**n * x / chance for n, x in enumerate(given[1:], 1)]
            found = np.array(
                np.broadcast_arrays(mass, *self.integrands(*((counts[part] @ x)[near] for x in summands), *scores))
            )
            total += np.array([found[1:], np.abs(found[1:])]) @ (mass * chance)
        return total

    def _grid(
        self, case: Case, rows: list[Row], noises: Array, counts: Array, level: int, most: float
    ) -> tuple[Array, float]:
        """Even points t that cover every w₀ that counts, and their spacing; or just 0, if t moves no row."""
        gains, deviation = np.array([row.gain for row in rows])[:, None], math.sqrt(case.score.variance)
        if not gains.any() or not (deviation or case.step):
            return np.zeros(1), 0.0
        if not deviation:
            raise TooLarge("this expectation cannot be integrated where the shared score has no variance")
        few = counts[:: 1 + len(counts) // 512]

        def end(side: int) -> float:
            far = _TAIL * deviation
            while (
                far - side * case.step * few @ (gains * self._prox(rows, noises, np.array([side * far]))[1])
            ).min() < _TAIL * deviation:
                far *= 1.2
            return side * far

        low, high = end(-1), end(1)
        for _ in range(2):  # narrowed to where some w₀ counts, which may be a small part of it
            coarse = np.linspace(low, high, 200)
            _, g, h = self._prox(rows, noises, coarse)
            w = (coarse - case.step * few @ (gains * g)) / deviation
            cells = np.flatnonzero(((w[:, 1:] > -_TAIL) & (w[:, :-1] < _TAIL)).any(0))
            low, high = coarse[cells[0]], coarse[cells[-1] + 1]
        stiffness = 1 + case.step * (few @ (gains**2 * h))[np.abs(w) < _TAIL / 2].max(initial=0)
        narrowest = min(case.score.sharpest / stiffness, 1 / np.abs(gains).max())
        points = (high - low) / (_RESOLUTION[level] * narrowest)
        if points * (len(counts) + len(rows) * len(self.sums)) > most:
            raise TooLarge("this expectation needs too many points for plain quadrature; see ct.derivative")
        t, length = np.linspace(low, high, math.ceil(points), retstep=True)
        return t, float(length)

    def _prox(self, rows: list[Row], noises: Array, t: Array) -> Array:
        """The margin, g and h, for each row and each t."""
        mean, gain, step, weight = np.array([(x.mean, x.gain, x.step, x.weight) for x in rows]).T[..., None]
        x = mean + gain * t + noises[:, None]
        margin, g, h = self.loss.prox_each(x, step * weight)
        return np.array([margin, weight * g, weight * h])

    def _of_rows(self, rows: list[Row], noises: Array, t: Array) -> tuple[Array, Array, Array]:
        """g and h for the margin, and each summand."""
        margin, g, h = self._prox(rows, noises, t)
        label, step, weight, *values = np.array([(x.label, x.step, x.weight, *x.values) for x in rows]).T[..., None]
        smooth = self.loss.function.expressions[0]
        higher = _higher_curvatures(smooth, self.curvatures)(margin, step * weight) if self.curvatures > 1 else ()
        scores = np.ones((self.row_scores + 1, len(rows), 1))
        for place, row in enumerate(rows):
            if row.labelled:
                scores[:, place] = _label_chances(row.labelled, noises[place : place + 1], self.row_scores)
        summands = self.summands(
            *(label * g, weight * self.loss.function.value(margin), label * margin, label, weight, h),
            *(label**n * weight * x for n, x in enumerate(higher, 1)),
            *(label**n * x / np.maximum(scores[0], 1e-100) for n, x in enumerate(scores[1:], 1)),
            *values,
        )
        return g, h, np.array(np.broadcast_arrays(g, *summands))[1:]


@lru_cache(maxsize=128)
def _higher_curvatures(loss: sp.Expr, count: int) -> Callable[[Array, Array], Array]:
    """M‴, M⁗, … of a smooth loss, as functions of the margin at the prox, and the step."""
    step, slopes = sp.Dummy(), [sp.Dummy() for _ in range(count + 1)]  # ℓ″, ℓ‴, …
    found = [slopes[0] / (1 + step * slopes[0])]
    for _ in range(count - 1):
        rate = sum(found[-1].diff(x) * following for x, following in itertools.pairwise(slopes))
        found.append(sp.factor(rate / (1 + step * slopes[0])))
    of_margin = to_numpy([ARGUMENT], [loss.diff(ARGUMENT, n + 2) for n in range(count)])
    of_slopes = to_numpy([step, *slopes[:count]], found[1:])
    return lambda margin, steps: of_slopes(steps, *of_margin(margin))


def _normal(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _label_chances(score: LabelledScore, w: Array, order: int) -> Array:
    """The mean given w of the label's chance, and of its derivatives up to `order`."""
    if score.law.link is None:
        return np.array([np.ones(len(w)), *np.zeros((order, len(w)))])
    base, weights, centres, variances = score._steps(3, score.residual)
    scales = (variances + score.residual) ** -0.5
    z = np.clip((score.slope * w[:, None] - centres) * scales, -40, 40)
    slopes = ((eval_hermitenorm(n, -z) * _normal(z)) @ (weights * scales ** (n + 1)) for n in range(order))
    return np.array([base + ndtr(z) @ weights, *slopes])


def label_moments(labels: LabelLaw, signal: float) -> dict[sp.Symbol, float]:
    """A number for each of `LABEL_MOMENTS`."""
    with np.errstate(all="ignore"):
        found = 2 * _label_chances(LabelledScore(labels, 1, 0, 0, signal or 1e-30), np.zeros(1), v.MAX_ORDER - 1)[:, 0]
    return dict(zip(v.LABEL_MOMENTS, (found - np.eye(len(found))[0]).tolist(), strict=True))


def _atoms(group: Group, nodes: int) -> _Atoms:
    rows, noises, chances = [], [], []
    for row in group.rows:
        alone = group.averaged or group.size == 1  # then many nodes cost little
        points, weights = gauss_hermite((nodes * (1 + 2 * alone)) if row.variance > 0 else 1)
        points, weights = math.sqrt(max(row.variance, 0)) * points[weights > 1e-16], weights[weights > 1e-16]
        rows += [row] * len(points)
        noises.append(points)
        chances.append(row.chance * weights * (row.labelled.given(points)[0] if row.labelled else 1))
    return _Atoms(group, rows, np.concatenate(noises), np.concatenate(chances))


def _counts(groups: list[_Atoms], most: int) -> tuple[Array, Array]:
    """How many rows are each atom: in every way with its chance, or else at scrambled Sobol points."""
    sizes = [0 if x.group.averaged or len(x.rows) == 1 else round(x.group.size) for x in groups]
    if math.prod(math.comb(len(x.rows) + size - 1, size) for x, size in zip(groups, sizes, strict=True)) > 2 * most:
        return _sampled_counts(groups, sizes, most), np.full(most, 1 / most)
    counts, chances = np.zeros((1, 0)), np.ones(1)
    for atoms, size in zip(groups, sizes, strict=True):
        own, logs = atoms.group.size * atoms.chances[None], np.zeros(1)
        if size:
            choices = np.array(list(itertools.combinations_with_replacement(range(len(atoms.rows)), size)))
            own = (choices[..., None] == np.arange(len(atoms.rows))).sum(1)
            logs = gammaln(size + 1) - gammaln(own + 1).sum(1) + own @ np.log(atoms.chances + 1e-300)
        counts = np.hstack([counts.repeat(len(own), 0), np.tile(own, (len(counts), 1))])
        chances = np.outer(chances, np.exp(logs)).ravel()
    return counts[chances > 1e-15], chances[chances > 1e-15]


def _sampled_counts(groups: list[_Atoms], sizes: list[int], points: int) -> Array:
    """A multinomial by one binomial at a time, with the atoms halved by their noise, so that early axes say most."""
    from scipy.stats import binom, qmc  # slow to import

    engine = qmc.Sobol(sum(len(x.rows) + _FEW_ROWS for x in groups), rng=np.random.default_rng(points))
    uniforms, found = iter(engine.random(points).T + 2.0**-31), []
    for atoms, size in zip(groups, sizes, strict=True):
        counts = np.tile(atoms.group.size * atoms.chances, (points, 1))
        order = np.argsort(atoms.noises, kind="stable")
        pending = [(order, np.full(points, size))] if size > _FEW_ROWS else []
        if 0 < size <= _FEW_ROWS:  # an axis for each row
            edges = np.cumsum(atoms.chances[order])[:-1] / atoms.chances.sum()
            drawn = order[edges.searchsorted([next(uniforms) for _ in range(size)])]
            counts = (drawn[..., None] == np.arange(len(order))).sum(0)
        while pending:
            held, total = pending.pop(0)
            if len(held) == 1:
                counts[:, held[0]] = total
                continue
            left, right = np.array_split(held, 2)
            share = atoms.chances[left].sum() / (atoms.chances[held].sum() + 1e-300)
            taken = np.zeros(points)
            taken[total > 0] = binom.ppf(next(uniforms)[total > 0], total[total > 0], min(share, 1))
            pending += [(left, taken), (right, total - taken)]
        found.append(counts)
    return np.hstack(found)
