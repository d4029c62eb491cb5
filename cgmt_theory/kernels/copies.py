"""Expectations over a block of k exchangeable copies, at a cost that does not grow with k."""

import math
from typing import Any

import numpy as np
import sympy as sp

from ..basics.gauss import gauss_rule
from ..basics.inputs import Array
from ..symbolic.copies import is_quadratic
from ..symbolic.nodes import Curvature, Mass, Score
from . import integrands
from .fourier import Series, falling_powers
from .grids import Plan, Planner, Point, score_edges
from .integrands import Means
from .labels import label_kernel
from .loss import loss_kernel
from .quadrature import NODES, on_panels

KINK_NOISE = 1e-8
_TINY = 1e-100
_REUSE = ((0.3, 1e-3), (0.03, 1e-9), (0.03, 1e-11))  # by level: how far a plan stretches, and what it may lose


class CopiesKernel:
    """`means` at a `Point`, to an accuracy that rises with `level`."""

    levels = len(NODES)

    def __init__(
        self, means: Means, loss: sp.Expr, link: sp.Expr, signal: float, k: float, weights: Array | None = None
    ) -> None:
        self.signal, self.k = signal, k
        self.defect = 0.0  # how far the last rule was from giving a total probability of 1
        self.loss, self.labels = loss_kernel(loss), label_kernel(link)
        self.closed_form = integrands.closed_forms(means, loss, k == math.inf) if _quadratic(loss) else None
        self.means = means = (*means, Mass())
        self._scored = np.array([isinstance(mean, Score) for mean in means])
        patterns = [mean.args for mean in means if isinstance(mean, Curvature)]
        self._shared, self._fresh = any(patterns), () in patterns
        self._degrees = np.array([mean.degree for mean in means])
        self._weights = None if weights is None or (weights == 1).all() else weights
        self._plans: dict[Any, tuple[Point, Any]] = {}

    def __call__(self, point: Point, level: int) -> Array:
        level = max(level, self.loss.steep)  # the coarsest rule neglects tails that such a loss magnifies
        if self._weights is None:
            return self._checked(self._unweighted(point, level, None))
        # A weight ω on a block's loss multiplies V by ω, and each mean by a power of ω.
        values, counts = np.unique(self._weights[self._weights > 0], return_counts=True)
        logs, chances = gauss_rule(np.log(values), counts / self._weights.size, NODES[level] // 2)
        total = np.zeros(len(self.means))
        total[-1] = 1 - chances.sum()  # the blocks of weight zero
        for weight, chance in zip(np.exp(logs), chances, strict=True):
            scaled = point._replace(step_shared=weight * point.step_shared, step_fresh=weight * point.step_fresh)
            total += chance * weight**self._degrees * self._unweighted(scaled, level, weight)
        return self._checked(total)

    def _checked(self, values: Array) -> Array:
        self.defect = abs(values[-1] - 1)
        return values[:-1]

    def _unweighted(self, point: Point, level: int, key: Any) -> Array:
        q_shared, q_fresh, step_shared, step_fresh, overlap = point
        k = self.k
        if self.closed_form:
            return np.array([*self.closed_form(k, self.labels.slope(self.signal), *point), 1.0])
        rows = 1.0 if k == math.inf else k
        if k == 1 or not self._fresh:  # the copies coincide: one row with k times the loss
            step = rows * step_shared + step_fresh
            return self._single_row(q_shared + q_fresh, step, overlap, level, key) * rows**self._degrees
        if not self._shared:  # the copies are independent
            return self._single_row(q_fresh, step_fresh, 0, level, key) * rows ** np.sign(self._degrees)
        # A kink can pin β̂ to zero wherever the copies differ, with an infinite multiplier. A trace of
        # noise keeps that finite.
        q_fresh += (KINK_NOISE**2 if self.loss.kinked else 1e-24 * q_shared) + _TINY
        q_shared += 1e-20 * q_fresh
        point = Point(q_shared, q_fresh, max(step_shared, _TINY), self._usable(step_fresh), overlap)
        return self._planned(self._infinite if k == math.inf else self._finite, self._plan_copies, point, level, key)

    def _plan_copies(self, point: Point) -> Plan:
        return Planner(self.loss, self.labels, self.signal, point, self.k).plan()

    def _usable(self, step: float) -> float:
        """At a kink, the curvature lives on an interval as long as the step, which floats must resolve."""
        return max(step, 1e-11) if self.loss.kinked else step

    def _planned(self, integrate: Any, make_plan: Any, point: Point, level: int, key: Any) -> Array:
        """A recent plan serves nearby points, for as long as it still holds all the probability."""
        if self.loss.smooth and key in self._plans:
            old, plan = self._plans[key]
            slack, defect = _REUSE[min(level, 2)]
            if all(abs(a - b) <= slack * abs(b) for a, b in zip(point, old, strict=True)):
                values = integrate(point, plan, level)
                close = all(abs(a - b) <= 1e-3 * abs(b) for a, b in zip(point, old, strict=True))
                if close or abs(values[-1] - 1) < defect:
                    return values
        self._plans[key] = point, make_plan(point)
        return integrate(point, self._plans[key][1], level)

    def _single_row(self, variance: float, step: float, overlap: float, level: int, key: Any) -> Array:
        point = Point(max(variance, _TINY), 0, self._usable(step), 0, overlap)
        return self._planned(self._row, self._plan_row, point, level, key)

    def _plan_row(self, point: Point) -> Array:
        return score_edges(self.loss.for_variance(point.q_shared), self.labels, self.signal, point)

    def _row(self, point: Point, edges: Array, level: int) -> Array:
        loss = self.loss.for_variance(point.q_shared)
        x, lengths = on_panels(edges, NODES[level])
        u, g, h = loss.prox(x, point.step_shared, rough=not level)
        values = np.ones((len(self.means), len(x)))
        values[:-1] = integrands.single_row(self.means[:-1])(g, h, loss.function.value(u))
        return self._against_density(values, x + loss.origin, lengths, point, level)

    def _against_density(self, values: Array, w: Array, lengths: Array, point: Point, level: int) -> Array:
        plain, scored = self.labels.density(w, point.overlap, point.q_shared, self.signal, level)
        return np.where(self._scored, values @ (scored * lengths), values @ (plain * lengths))

    def _infinite(self, point: Point, plan: Plan, level: int) -> Array:
        compiled = integrands.infinite_copies(self.means)
        t, lengths = on_panels(plan.windows[0].edges, NODES[level])
        total = np.zeros(len(self.means))
        for rule in plan.smoothing.rules(t, math.sqrt(point.q_fresh), NODES[level]):
            u, g, h = plan.loss.prox(rule.nodes, point.step_fresh, rough=not level)
            averages = rule.average(np.stack([g, *compiled.of_row(g, h, plan.loss.function.value(u))], axis=-1)).T
            values = np.array(np.broadcast_arrays(*compiled.combine(point.step_shared, *averages[1:])))
            w = t[rule.rows] - point.step_shared * averages[0] + plan.loss.origin
            total += self._against_density(values, w, lengths[rule.rows], point, level)
        return total

    def _finite(self, point: Point, plan: Plan, level: int) -> Array:
        """With the density of w₀ = t − V·Σg as a Fourier series, each term factorises over the copies."""
        compiled, total = integrands.many_copies(self.means), np.zeros(len(self.means))
        for window in plan.windows:
            t, lengths = on_panels(window.edges, NODES[level])
            series = Series(self.labels, self.signal, point, window, level, len(t))
            coefficients = series.coefficients[self._scored.astype(int)]
            for rule in plan.smoothing.rules(t, math.sqrt(point.q_fresh), NODES[level]):
                u, g, h = plan.loss.prox(rule.nodes, point.step_fresh, rough=not level)
                g = np.minimum(g, plan.largest_gradient)
                functions = np.array(compiled.of_row(g, h, plan.loss.function.value(u)))
                weighted = (
                    rule.weights * functions[:, None] if g.ndim == 1 else (rule.weights * functions).swapaxes(0, 1)
                )
                for terms, shifts, waves in series.runs(-point.step_shared * g, t[rule.rows] + plan.loss.origin):
                    one = rule.average(shifts.view(float)).view(complex)
                    shifts += 1
                    brackets = (weighted @ shifts.view(float)).view(complex)
                    powers = falling_powers(one, self.k, compiled.order, waves)
                    brackets = brackets if g.ndim == 1 else brackets.swapaxes(0, 1)
                    values = compiled.combine(float(self.k), point.step_shared, *brackets, *powers)
                    summed = np.array([lengths[rule.rows] @ value for value in values])
                    total += (summed * coefficients[:, terms]).real.sum(1)
        return total


_quadratic = sp.cacheit(is_quadratic)
