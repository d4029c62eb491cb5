"""Where the integrals over an exchangeable block need their nodes."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import NotConverged
from ..model.inputs import Array
from .labels import LabelKernel
from .loss import LossKernel, decay_steps
from .quadrature import DEPTH, GAUSSIAN_WIDTH, LOG_WIDTH, NODES, TAIL, accumulated, panel_edges, steps
from .smoothing import Smoothing, reach_of

_UNIFORM = np.linspace(-1, 1, 33)
_GRADED = np.sinh(np.linspace(-1, 1, 49) * 9) / math.sinh(9)
_TILTS = np.outer([1, -1], TAIL * 1.6 ** -np.array([0, 0.5, 1, 2, 3, 4.5, 6, 8, 11])).ravel()
_MAX_PANELS = 400


class Point(NamedTuple):
    """Cov w = q_shared·11ᵀ + q_fresh·I, V = step_shared·11ᵀ + step_fresh·I, and Cov[w, s] = overlap·1."""

    q_shared: float
    q_fresh: float
    step_shared: float
    step_fresh: float
    overlap: float


def score_edges(loss: LossKernel, labels: LabelKernel, signal: float, point: Point, tail: float = TAIL + 0.5) -> Array:
    """Panels for the score w of a single row, out to `tail` standard deviations."""
    variance, _, step, _, overlap = point
    deviation = math.sqrt(variance)
    end = tail * deviation
    x, needs, _ = loss.variation(-end, end, step, step)
    w = np.concatenate([x[1:-1], end * _UNIFORM, end * _GRADED])
    w.sort()
    needed = accumulated(
        steps(np.interp(w, x, accumulated(needs))),
        steps(w) / (GAUSSIAN_WIDTH * deviation),
        labels.variation(w, overlap, variance, signal),
    )
    return panel_edges(w, needed, loss.corners(step))


class Plan(NamedTuple):
    edges: Array  # of the panels in t
    smoothing: Smoothing
    period: float  # of the Fourier series of the density of w₀


def plan_copies(loss: LossKernel, labels: LabelKernel, signal: float, point: Point, k: float) -> Plan:
    """Probe t, refining until the probes follow the integrand, and then place panels by what they saw."""
    variance, fresh_variance, shared_step, step, overlap = point
    spread, deviation = math.sqrt(variance), math.sqrt(fresh_variance)
    total_step = shared_step * (1 if k == math.inf else k)
    reach = reach_of(deviation, k)
    # t − total_step·g(t ± reach) = ∓(the end of w₀), which is one prox with the sum of both steps.
    shift = np.array([reach, -reach])
    u, g, _ = loss.prox(shift + np.array([-TAIL, TAIL]) * spread, step + total_step)
    low, high = u - step * g - shift
    smoothing = Smoothing(loss, (low, high), step, reach, step + total_step)
    own_needs = accumulated(smoothing.needs)
    seeds = np.interp(np.arange(0, own_needs[-1], 0.4), own_needs, smoothing.x)
    seeds = np.concatenate([np.round(seeds / deviation) * deviation, *(c + shift for c in smoothing.corners)])
    t = np.unique(np.concatenate([(low + high + (high - low) * _UNIFORM) / 2, smoothing.corners, seeds]))
    t = t[(low <= t) & (t <= high)]
    seen = _probe(loss, smoothing, point, k, t)
    for _ in range(30):
        # Above and below are how far w₀ can still be from its range: both positive where t matters.
        alive = np.flatnonzero((seen[0, :-1] >= 0) & (seen[1, 1:] >= 0))
        if not len(alive):
            break
        t, seen = t[alive[0] : alive[-1] + 2], seen[:, alive[0] : alive[-1] + 2]
        above, below, centre, width, curvature = seen
        lengths = steps(t)
        causes = [
            steps(centre) / (GAUSSIAN_WIDTH * np.minimum(width[1:], width[:-1])),
            labels.variation(centre, overlap, variance, signal),
            np.maximum(
                np.minimum(steps(np.interp(t, smoothing.x, own_needs)), lengths / (5 * deviation)),
                decay_steps(curvature, curvature.max() + 1e-290, total_step + step),
            ),
            steps(np.log1p(total_step * curvature)) / (1.3 * LOG_WIDTH),
        ]
        causes[0] = np.maximum(causes[0], lengths / (GAUSSIAN_WIDTH * spread))
        for corner in smoothing.corners:
            causes.append(steps(np.clip(t - corner, -reach, reach)) / (5 * deviation))
        needed = accumulated(*causes)
        pieces = np.minimum(steps(needed) / 0.4, 12).astype(int)
        coarse = np.flatnonzero((steps(needed) > 0.8) & (lengths > 1e-13 * np.abs(t[1:])))
        if needed[-1] > _MAX_PANELS and not len(coarse) or len(t) > 20 * _MAX_PANELS:
            break
        if not len(coarse):
            return _finished(labels, signal, point, k, smoothing, t, needed, above, below)
        added = np.concatenate([t[i] + lengths[i] * np.arange(1, pieces[i]) / pieces[i] for i in coarse])
        order = np.argsort(t := np.concatenate([t, added]))
        t, seen = t[order], np.hstack([seen, _probe(loss, smoothing, point, k, added)])[:, order]
    raise NotConverged("the block expectation is too sharply varying to integrate at these parameters")


def _probe(loss: LossKernel, smoothing: Smoothing, point: Point, k: float, t: Array) -> Array:
    """At each t: Chernoff bounds on w₀ = t − V·Σg against its range, its centre and width, and E h."""
    variance, fresh_variance, shared_step, step, _ = point
    spread = math.sqrt(variance)
    tilts = _TILTS / spread
    means = np.empty((len(t), 3 + len(tilts) * (k < math.inf)))
    for rule in smoothing.rules(t, math.sqrt(fresh_variance), NODES[0]):
        _, g, h = loss.prox(rule.nodes, step)
        columns = [np.stack([g, g * g, h], axis=-1)]
        if k < math.inf:
            exponents = np.minimum(np.maximum(g[..., None] * (shared_step * tilts), -40), 100)
            columns.append(np.expm1(exponents))
        means[rule.rows] = rule.average(np.concatenate(columns, axis=-1))
    if k == math.inf:
        centre = t - shared_step * means[:, 0]
        return np.array([TAIL * spread - centre, TAIL * spread + centre, centre, 0 * t + spread, means[:, 2]])
    cumulants = k * np.log1p(np.maximum(means[:, 3:], -1 + 1e-15)) + (_TILTS**2 / 2 + DEPTH)
    bounds = (cumulants / np.abs(tilts)).reshape(len(t), 2, -1).min(2)
    scatter = k * shared_step**2 * np.maximum(means[:, 1] - means[:, 0] ** 2, 0)
    centre = t - k * shared_step * means[:, 0]
    return np.array([bounds[:, 0] - t, bounds[:, 1] + t, centre, np.sqrt(variance + scatter / 2), means[:, 2]])


def _finished(
    labels: LabelKernel, signal: float, point: Point, k: float, smoothing: Smoothing, *probes: Array
) -> Plan:
    t, needed, above, below = probes
    ends = t[[0, -1]]
    if below[0] < 0:
        ends[0] = np.interp(0, below[:2], t[:2])
    if above[-1] < 0:
        ends[1] = np.interp(0, above[:-3:-1], t[:-3:-1])
    points = np.concatenate([ends[:1], t[1:-1], ends[1:]])
    forced = [corner + side * smoothing.reach for corner in smoothing.corners for side in (-1, 1)]
    edges = panel_edges(points, np.interp(points, t, needed), forced)
    spread = math.sqrt(point.q_shared)
    period = max(np.interp(points, t, above).max(), np.interp(points, t, below).max(), 2 * TAIL * spread)
    if k < math.inf:
        scale = labels.sharpest(point.overlap, point.q_shared, signal)
        smoothing.resolve(scale / point.step_shared, (np.abs(ends).max() + period) / point.step_shared)
    return Plan(edges, smoothing, period)
