"""Where the integrals over an exchangeable block need their nodes."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from .labels import LabelKernel
from .loss import LossKernel, decay_steps
from .quadrature import DEPTH, GAUSSIAN_WIDTH, LOG_WIDTH, TAIL, accumulated, panel_edges, steps
from .smoothing import Smoothing, reach_of

_UNIFORM = np.linspace(-1, 1, 33)
_SPREAD_OUT = np.concatenate([_UNIFORM, np.sinh(np.linspace(-9, 9, 48)[1:-1]) / math.sinh(9)])
_TILTS = np.outer([1, -1], TAIL * 1.6 ** -np.array([0, 0.5, 1, 2, 3, 4.5, 6, 8, 11])).ravel()
_PROBE_NODES = 7
_MAX_PANELS = 200
WINDOW_EDGE = 16.0  # tapers, from where a window is 1 to where it is 0


class Point(NamedTuple):
    """Cov w = q_shared·11ᵀ + q_fresh·I, V = step_shared·11ᵀ + step_fresh·I, and Cov[w, s] = overlap·1."""

    q_shared: float
    q_fresh: float
    step_shared: float
    step_fresh: float
    overlap: float


def score_edges(loss: LossKernel, labels: LabelKernel, signal: float, point: Point, tail: float = TAIL + 0.5) -> Array:
    """Panels for the score w of a single row, out to `tail` deviations, measured from `loss.origin`."""
    variance, _, step, _, overlap = point
    deviation = math.sqrt(variance)
    end = tail * deviation
    x, needs, _ = loss.variation(-end - loss.origin, end - loss.origin, step, step)
    w = np.concatenate([x[1:-1], end * _SPREAD_OUT - loss.origin])
    w.sort()
    needed = accumulated(
        steps(np.interp(w, x, accumulated(needs))),
        steps(w) / (GAUSSIAN_WIDTH * deviation),
        labels.variation(w + loss.origin, overlap, variance, signal),
    )
    return panel_edges(w, needed, loss.corners(step))


class Window(NamedTuple):
    """Panels in t, and the Fourier series that serves them. A finite `taper` cuts the density off outside."""

    edges: Array
    period: float
    centre: float = 0.0
    damping: float = 0.0
    taper: float = math.inf


class Plan(NamedTuple):
    windows: list[Window]
    smoothing: Smoothing
    largest_gradient: float
    loss: LossKernel


class Planner:
    """Probes t, refining until the probes follow the integrand, and then places panels by what they saw."""

    def __init__(self, loss: LossKernel, labels: LabelKernel, signal: float, point: Point, k: float) -> None:
        # From here on t is measured from `loss.origin`, and w₀ from 0.
        self.loss = loss = loss.for_variance(point.q_shared + point.q_fresh)
        self.labels, self.point, self.k = labels, point, k
        self.law = point.overlap, point.q_shared, signal
        self.spread, self.deviation = math.sqrt(point.q_shared), math.sqrt(point.q_fresh)
        self.total_step = point.step_shared * (1 if k == math.inf else k)
        reach, step = reach_of(self.deviation, k, self.total_step), point.step_fresh
        # t − total_step·g(t ± reach) = ∓(the end of w₀), which is one prox with the sum of both steps.
        shift, ends = np.array([reach, -reach]), np.array([-TAIL, TAIL]) * self.spread - loss.origin
        u, g, _ = loss.prox(shift + ends, step + self.total_step)
        slight = self.total_step * abs(g[0]) < self.spread
        self.low, self.high = ends + self.total_step * g if slight else u - step * g - shift
        self.smoothing = Smoothing(loss, (self.low, self.high), step, reach, step + self.total_step)
        self.loss_needs = accumulated(self.smoothing.needs)

    def plan(self) -> Plan:
        t = self._seeds()
        seen = self._probe(t)
        for _ in range(30):
            # The first two rows are how far w₀ can be from each end of its range: positive where t matters.
            alive = np.flatnonzero((seen[0, :-1] >= 0) & (seen[1, 1:] >= 0))
            if not len(alive) or len(t) > 20 * _MAX_PANELS:
                break
            t, seen = t[alive[0] : alive[-1] + 2], seen[:, alive[0] : alive[-1] + 2]
            self.high, lengths = t[-1], steps(t)
            needed = self._needed(t, *seen[2:])
            coarse = np.flatnonzero((steps(needed) > 0.8) & (lengths > 1e-15 * np.abs(t[1:])))
            if not len(coarse):
                if needed[-1] > _MAX_PANELS:
                    break
                return self._finished(t, needed, *seen[:2])
            pieces = np.minimum(steps(needed) / 0.4, 12).astype(int)
            added = np.concatenate([t[i] + lengths[i] * np.arange(1, pieces[i]) / pieces[i] for i in coarse])
            order = np.argsort(t := np.concatenate([t, added]))
            t, seen = t[order], np.hstack([seen, self._probe(added)])[:, order]
        raise NotConverged("the block expectation is too sharply varying to integrate at these parameters")

    def _seeds(self) -> Array:
        low, high, smoothing = self.low, self.high, self.smoothing
        features = np.interp(np.arange(0, self.loss_needs[-1], 0.4), self.loss_needs, smoothing.x)
        seeds = np.concatenate([
            np.round(features / self.deviation) * self.deviation,
            [corner + side * smoothing.reach for corner in smoothing.corners for side in (-1, 0, 1)],
            (low + high + (high - low) * _UNIFORM[1:-1]) / 2,
        ])  # fmt: skip
        return np.unique(np.concatenate([seeds[(low < seeds) & (seeds < high)], [low, high]]))

    @cached_property
    def _lowest_score(self) -> float:
        """Below this w₀ has no density; noiseless labels bring it close to 0."""
        w = -(TAIL + 1) * self.spread * 0.6 ** np.arange(14)
        if self.spread < 10 * self.labels.sharpest(*self.law):
            return w[0]
        empty = self.labels.density(w, *self.law)[0] * self.spread < math.exp(-2 * DEPTH)
        return w[max(int(np.argmin(empty)) - 1, 0)]

    @cached_property
    def _gradient_limits(self) -> tuple[float, float]:
        """How far above `_lowest_score` the other copies let t be, and the limit that follows from x ≥ t − reach."""
        point = self.point
        room = self.total_step * max(-self.smoothing.g[-1], 0) + self.loss.origin - self._lowest_score
        x = np.array([-room - self.smoothing.reach])
        return room, float(self.loss.prox(x, point.step_fresh + point.step_shared).g[0])

    @property
    def largest_gradient(self) -> float:
        """One copy with this gradient puts w₀ out of range, so a larger one may be cut down to it."""
        room, at_any_t = self._gradient_limits
        at_highest_t = max(self.high + room, room - self.loss.origin) / self.point.step_shared
        # A saturating gradient never gets there, and must not be cut.
        reached = 0 < at_any_t < self.loss.g[0] / 2
        return 1.4 * (min(at_any_t, at_highest_t) if reached else at_highest_t)

    def _averages(self, t: Array, tilts: Array) -> tuple[Array, Array]:
        """At each t: the means of g, g² and h over one copy, and log E exp(tilt·V·Σg) for each tilt."""
        means = np.empty((len(t), 3 + len(tilts)))
        for rule in self.smoothing.rules(t, self.deviation, _PROBE_NODES):
            _, g, h = self.loss.prox(rule.nodes, self.point.step_fresh, rough=True)
            g = (np.minimum(g, self.largest_gradient) if len(tilts) else g)[..., None]
            exponents = np.minimum(np.maximum(g * (self.point.step_shared * tilts), -40), 600)
            means[rule.rows] = rule.average(np.concatenate([g, g * g, h[..., None], np.expm1(exponents)], axis=-1))
        tilted = means[:, 3:]
        cumulants = self.k * np.log1p(np.maximum(tilted, -1 + 1e-15))
        cumulants[tilted > 1e180] = np.inf  # an exponent was cut off, so this tilt bounds nothing
        return means[:, :3].T, cumulants

    def _probe(self, t: Array) -> Array:
        """At each t: Chernoff bounds on w₀ = t − V·Σg against its range, its centre and width, and E h."""
        finite, spread = self.k < math.inf, self.spread
        (mean, square, curvature), cumulants = self._averages(t, _TILTS / spread if finite else _TILTS[:0])
        t = t + self.loss.origin
        centre = t - self.total_step * mean
        if not finite:
            return np.array([TAIL * spread - centre, TAIL * spread + centre, centre, 0 * t + spread, curvature])
        upper, lower = _chernoff(cumulants + _TILTS**2 / 2, _TILTS / spread)
        scatter = self.total_step * self.point.step_shared * np.maximum(square - mean**2, 0)
        return np.array([upper - t, lower + t, centre, np.sqrt(spread**2 + scatter / 2), curvature])

    def _needed(self, t: Array, centre: Array, width: Array, curvature: Array) -> Array:
        smoothing, lengths, noise = self.smoothing, steps(t), 5 * self.deviation
        gaussian = np.maximum(steps(centre) / np.minimum(width[1:], width[:-1]), lengths / self.spread)
        loss = np.minimum(steps(np.interp(t, smoothing.x, self.loss_needs)), lengths / noise)
        decay = decay_steps(curvature, curvature.max() + 1e-290, self.total_step + self.point.step_fresh)
        decay = np.minimum(decay, 100 * lengths / noise)  # anything sharper is only where a tail was cut
        return accumulated(
            gaussian / GAUSSIAN_WIDTH,
            self.labels.variation(centre, *self.law),
            np.maximum(loss, decay),
            steps(np.log1p(self.total_step * curvature)) / (1.3 * LOG_WIDTH),
            *(steps(np.clip(t - corner, -smoothing.reach, smoothing.reach)) / noise for corner in smoothing.corners),
        )

    def _finished(self, t: Array, needed: Array, above: Array, below: Array) -> Plan:
        smoothing = self.smoothing
        points = np.concatenate([[_crossing(t, below)], t[1:-1], [-_crossing(-t[::-1], above[::-1])]])
        forced = [corner + side * smoothing.reach for corner in smoothing.corners for side in (-1, 1)]
        edges = panel_edges(points, np.interp(points, t, needed), forced)
        period, damping = _period(np.interp(points, t, above).max(), np.interp(points, t, below).max(), self.spread)
        windows = [Window(edges, period, damping=damping)]
        if self.k < math.inf:
            sharpest = self.labels.sharpest(*self.law)
            smoothing.resolve(sharpest / self.point.step_shared, self.largest_gradient)
            if period > (60 if self.loss.steep else 250) * sharpest:
                windows = self._local_windows(windows[0], sharpest)
        return Plan(windows, smoothing, self.largest_gradient, self.loss)

    def _local_windows(self, whole: Window, sharpest: float) -> list[Window]:
        """Where β̂ is close to β*, the density has a step; a series for each panel then needs few terms."""
        edges = whole.edges
        tilts = np.outer([1, -1], np.geomspace(0.3 / self.spread, 10 / sharpest, 14)).ravel()
        upper, lower = _chernoff(self._averages(edges, tilts)[1], tilts)
        windows, saved = [], 0.0
        for i in range(len(edges) - 1):
            low, high = edges[i] - upper[i] + self.loss.origin, edges[i + 1] + lower[i + 1] + self.loss.origin
            slack = 0.05 * (abs(upper[i]) + abs(lower[i + 1]))  # for a plan that is used at nearby points
            taper = max(sharpest, min((max(low, -high) - slack) / (WINDOW_EDGE + 4), (high - low) / 8))
            period = high - low + 2 * (slack + WINDOW_EDGE * taper)
            # Damping at the density's own rate, at the top of the window, keeps its digits far out in a tail.
            ends = np.array([low, high, high + taper])
            start, end, beyond = np.log(self.labels.density(ends, *self.law)[0] + 1e-200)
            if max(start, end) < -2 * DEPTH - 40:  # behind the step, nothing is left
                continue
            damping = min(max(beyond - end, 0) / taper, 100 / period) * self.loss.steep
            saving = whole.period / sharpest - period / taper  # in terms of the series
            local = Window(edges[i : i + 2], period, (low + high) / 2, damping, taper)
            windows.append(local if saving > -100 else whole._replace(edges=local.edges))
            saved += max(saving, 0) - 100  # each window has a cost of its own
        return windows if saved > 0 or self.loss.steep else [whole]


def _chernoff(cumulants: Array, tilts: Array) -> Array:
    """Upper bounds on a variable and on minus it, from its cumulants at positive and then negative tilts."""
    return ((cumulants + DEPTH) / np.abs(tilts)).reshape(len(cumulants), 2, -1).min(2).T


def _period(above: float, below: float, spread: float) -> tuple[float, float]:
    """A period that keeps every w₀ clear of the density's other copies, and the damping that it needs.

    Where w₀ has a long lower tail, damping (a Laplace transform) silences the copy that it would meet.
    The period is then long enough that undoing the damping costs under three digits.
    """
    below = max(below, 2 * TAIL * spread)
    damped = max(1.5 * below, 5 * (below - TAIL * spread))
    return (max(above, below), 0.0) if above <= damped else (damped, (DEPTH + 4) / damped)


def _crossing(t: Array, margin: Array) -> float:
    """A t at or before the one where `margin` turns positive, whether it bends up or down there."""
    if margin[0] >= 0 or len(t) < 3 or not margin[0] < margin[1] < margin[2] < math.inf:
        return t[0]
    slope = min((margin[1] - margin[0]) / (t[1] - t[0]), (margin[2] - margin[1]) / (t[2] - t[1]))
    return max(t[0], t[1] - margin[1] / slope)
