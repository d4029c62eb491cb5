"""Expectations over a block of k exchangeable copies, at a cost that does not grow with k."""

import math
from typing import Any

import numpy as np
import sympy as sp

from ..errors import NotConverged
from ..model.inputs import Array
from ..symbolic.copies import is_quadratic
from ..symbolic.nodes import Score
from . import integrands
from .grids import Plan, Point, plan_copies, score_edges
from .integrands import Means
from .labels import label_kernel
from .loss import loss_kernel
from .quadrature import NODES, TAIL, gauss_rule, on_panels

_TINY = 1e-100
_BATCH = 40_000  # complex numbers in one array, to stay in cache
_MAX_WORK = 3e7  # pairs of a t and a frequency
_SMALLEST_TERM = (1e-6, 1e-12, 1e-14)  # of the Fourier series, by level


class CopiesKernel:
    """`means` at a `Point`, to an accuracy that rises with `level`."""

    levels = len(NODES)

    def __init__(
        self, means: Means, loss: sp.Expr, link: sp.Expr, signal: float, k: float, weights: Array | None = None
    ) -> None:
        self.means, self.signal, self.k = means, signal, k
        self.loss, self.labels = loss_kernel(loss), label_kernel(link)
        self.closed_form = integrands.closed_forms(means, loss, k == math.inf) if _quadratic(loss) else None
        self._scored = np.array([isinstance(mean, Score) for mean in means])
        self._degrees = np.array([mean.degree for mean in means])
        self._weights = None if weights is None or (weights == 1).all() else weights
        self._plans: dict[Any, tuple[Point, Any]] = {}

    def __call__(self, point: Point, level: int) -> Array:
        if self._weights is None:
            return self._unweighted(point, level, None)
        # A weight ω on a block's loss multiplies V by ω, and each mean by a power of ω.
        values, counts = np.unique(self._weights[self._weights > 0], return_counts=True)
        logs, chances = gauss_rule(np.log(values), counts / self._weights.size, NODES[level] // 2)
        total = np.zeros(len(self.means))
        for weight, chance in zip(np.exp(logs), chances, strict=True):
            scaled = point._replace(step_shared=weight * point.step_shared, step_fresh=weight * point.step_fresh)
            total += chance * weight**self._degrees * self._unweighted(scaled, level, weight)
        return total

    def _unweighted(self, point: Point, level: int, key: Any) -> Array:
        q_shared, q_fresh, step_shared, step_fresh, overlap = point
        k = self.k
        if self.closed_form:
            return np.array(self.closed_form(k, self.labels.slope(self.signal), *point), dtype=float)
        rows = 1.0 if k == math.inf else k
        if k == 1 or q_fresh <= 1e-24 * q_shared:  # the copies coincide: one row with k times the loss
            row = Point(q_shared + q_fresh, 0, rows * step_shared + step_fresh, 0, overlap)
            return self._single_row(row, level, key) * np.where(self._shared_sums(), rows**self._degrees, rows)
        if q_shared <= 1e-24 * q_fresh:  # the copies are independent
            return rows * self._single_row(Point(q_fresh, 0, step_fresh, 0, 0), level, key)
        point = point._replace(step_fresh=self._usable(step_fresh, q_fresh))
        plan = self._planned(point, level, key, lambda: plan_copies(self.loss, self.labels, self.signal, point, k))
        return (self._infinite if k == math.inf else self._finite)(point, plan, level)

    def _shared_sums(self) -> Array:
        return np.array([bool(mean.args) for mean in self.means])

    def _usable(self, step: float, variance: float) -> float:
        """At a kink, the curvature lives on an interval as long as the step, which floats must resolve."""
        return max(step, 1e-11 * max(1.0, math.sqrt(variance))) if self.loss.kinked else step

    def _planned(self, point: Point, level: int, key: Any, make: Any) -> Any:
        """A recent plan serves nearby points, which also keeps finite differences smooth."""
        if self.loss.smooth and key in self._plans:
            old, plan = self._plans[key]
            slack = 2e-3 if level else 0.04
            if all(abs(a - b) <= slack * abs(b) for a, b in zip(point, old, strict=True)):
                return plan
        self._plans[key] = point, make()
        return self._plans[key][1]

    def _single_row(self, point: Point, level: int, key: Any) -> Array:
        variance = max(point.q_shared, _TINY)
        point = Point(variance, 0, self._usable(point.step_shared, variance), 0, point.overlap)
        edges = self._planned(point, level, key, lambda: score_edges(self.loss, self.labels, self.signal, point))
        w, lengths = on_panels(edges, NODES[level])
        u, g, h = self.loss.prox(w, point.step_shared)
        values = np.array(integrands.single_row(self.means)(g, h, self.loss.function.value(u)))
        return self._against_density(values, w, lengths, point)

    def _against_density(self, values: Array, w: Array, lengths: Array, point: Point) -> Array:
        plain, scored = self.labels.density(w, point.overlap, point.q_shared, self.signal)
        return np.where(self._scored, values @ (scored * lengths), values @ (plain * lengths))

    def _infinite(self, point: Point, plan: Plan, level: int) -> Array:
        compiled = integrands.infinite_copies(self.means)
        t, lengths = on_panels(plan.edges, NODES[level])
        total = np.zeros(len(self.means))
        for rule in plan.smoothing.rules(t, math.sqrt(point.q_fresh), NODES[level]):
            u, g, h = self.loss.prox(rule.nodes, point.step_fresh)
            averages = rule.average(np.stack([g, *compiled.of_row(g, h, self.loss.function.value(u))], axis=-1)).T
            values = np.array(np.broadcast_arrays(*compiled.combine(point.step_shared, *averages[1:])))
            w = t[rule.rows] - point.step_shared * averages[0]
            total += self._against_density(values, w, lengths[rule.rows], point)
        return total

    def _finite(self, point: Point, plan: Plan, level: int) -> Array:
        """With the density of w₀ = t − V·Σg as a Fourier series, each term factorises over the copies."""
        t, lengths = on_panels(plan.edges, NODES[level])
        spacing = 2 * math.pi / plan.period
        series = self._fourier_series(point, plan.period, level)
        if series.shape[1] * len(t) > _MAX_WORK:
            raise NotConverged("the block expectation needs too many nodes: the classifier is very close to β*")
        compiled = integrands.many_copies(self.means)
        total = np.zeros(len(self.means))
        for rule in plan.smoothing.rules(t, math.sqrt(point.q_fresh), NODES[level]):
            u, g, h = self.loss.prox(rule.nodes, point.step_fresh)
            functions = np.array(compiled.of_row(g, h, self.loss.function.value(u)))
            if g.ndim == 1:
                weighted = rule.weights * functions[:, None]
            else:
                weighted = (rule.weights * functions).transpose(1, 0, 2)
            count = min(max(_BATCH // len(rule.weights), 16), series.shape[1])
            phases = _Phases(-spacing * point.step_shared * g, count), _Phases(spacing * t[rule.rows], count)
            for start in range(0, series.shape[1], count):
                terms = series[:, start : start + count]
                shifts, waves = (phase.minus_one(start, terms.shape[1]) for phase in phases)
                one = rule.average(shifts.view(float)).view(complex)
                shifts += 1
                brackets = (weighted @ shifts.view(float)).view(complex)
                if g.ndim == 2:
                    brackets = brackets.transpose(1, 0, 2)
                powers = _powers(one, self.k, compiled.order, waves + 1)
                values = compiled.combine(float(self.k), point.step_shared, *brackets, *powers)
                total += (np.array([lengths[rule.rows] @ value for value in values]) * terms).real.sum(1)
        return total

    def _fourier_series(self, point: Point, period: float, level: int) -> Array:
        """For each mean, the coefficients cⱼ of its density Re Σⱼ cⱼ·exp(2πi·j·w/period)."""
        sharpest = self.labels.sharpest(point.overlap, point.q_shared, self.signal)
        half = math.ceil((TAIL if level else 5.0) * period / (2 * math.pi * sharpest)) + 1
        if half > _MAX_WORK / 100:
            raise NotConverged("the block expectation needs too many nodes: the classifier is very close to β*")
        w = np.arange(-half, half) * (period / (2 * half))
        densities = self.labels.density(w, point.overlap, point.q_shared, self.signal)
        series = np.fft.rfft(densities)[:, :-1] / half
        series[:, 0] /= 2
        series[:, 1::2] *= -1
        sizes = np.abs(series)
        kept = np.flatnonzero((sizes > _SMALLEST_TERM[min(level, 2)] * sizes[:, :1]).any(0))[-1] + 1
        return series[self._scored.astype(int), :kept]


class _Phases:
    """exp(i·j·angle) − 1 for runs of j, accurate for small angles, from about 2√count exponentials."""

    def __init__(self, angles: Array, count: int) -> None:
        self.angles, self.stride = 1j * angles[..., None], math.isqrt(count - 1) + 1
        self.fine = np.expm1(self.angles * np.arange(self.stride))[..., None, :]

    def minus_one(self, start: int, count: int) -> Array:
        coarse = np.expm1(self.angles * np.arange(start, start + count, self.stride))[..., None]
        table = (coarse + 1) * self.fine
        table += coarse
        return np.ascontiguousarray(table.reshape(*table.shape[:-2], -1)[..., :count])


def _powers(minus_one: Array, k: Any, order: int, factor: Array) -> list[Any]:
    """factor·(1 + minus_one)^(k − r) for r = 1, …, order; zero for r > k, where no term needs it."""
    one, lowest = minus_one + 1, max(k - order, 0)
    if lowest < 100:
        factor = factor * one**lowest
    else:  # NumPy's complex log1p loses the digits that a large k brings back
        real, imaginary = minus_one.real, minus_one.imag
        logarithm = np.empty_like(one)
        logarithm.real = np.log1p(np.maximum(real * (2 + real) + imaginary * imaginary, -1 + 1e-16)) * (lowest / 2)
        logarithm.imag = np.arctan2(imaginary, one.real) * lowest
        factor = factor * np.exp(logarithm)
    powers = [factor]
    while len(powers) < min(order, k):
        powers.append(powers[-1] * one)
    return powers[::-1] + [0.0] * (order - len(powers))


_quadratic = sp.cacheit(is_quadratic)
