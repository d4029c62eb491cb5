"""Where the integrals over a block need their nodes."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from .case import Case, Group, Row
from .loss import LossKernel, decay_steps
from .placed import Placed
from .quadrature import DEPTH, GAUSSIAN_WIDTH, LOG_WIDTH, TAIL, Panels, accumulated, panel_edges, steps
from .smoothing import Smoothing, reach_of

_SEEDS = np.linspace(0, 1, 65)[1:-1]
_TILTS = np.outer([1, -1], TAIL * 1.6 ** -np.array([0, 0.5, 1, 2, 3, 4.5, 6, 8, 11])).ravel()
_SIDES = np.array([1.0, -1.0])
_GAINS = (0, 0.003, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 1)  # of a drawn gain's range; a middling one can push t farthest
_PROBE_NODES = 7
_MAX_PANELS = 200
WINDOW_EDGE = 16.0  # tapers, from where a window is 1 to where it is 0


class Window(NamedTuple):
    """Panels in t, and the Fourier series that serves them. A finite `taper` cuts the density off outside.

    Where the rows share nothing, t is 0, and so is the period.
    """

    panels: Panels
    period: float
    centre: float = 0.0
    damping: float = 0.0
    taper: float = math.inf


class Plan(NamedTuple):
    """t is measured from `origin`. Each row has its smoothing, and a limit to which its gradient may be cut down."""

    windows: list[Window]
    smoothings: Sequence[Smoothing]
    limits: Sequence[float]
    loss: LossKernel
    origin: float


class Planner:
    """Probes t, refining until the probes follow the integrand, and then places panels by what they saw."""

    def __init__(self, loss: LossKernel, case: Case) -> None:
        self.case, self.score, self.spread = case, case.score, math.sqrt(case.score.variance)
        rows = [row for group in case.groups for row in group.rows]
        self.groups = [group for group in case.groups for _ in group.rows]
        self.loss = loss = loss.for_scores((x.mean, x.gain**2 * self.spread**2 + x.variance) for x in rows)
        sharpest = min(rows, key=lambda row: (not row.gain, row.variance, -row.chance))
        self.origin = (loss.origin - sharpest.mean) / sharpest.gain if loss.origin and sharpest.gain else 0.0
        self.rows = [Placed.of(row, loss, self.origin) for row in rows]
        # Damping keeps the digits of one far tail, which a steep loss magnifies, at the cost of the other.
        self.damps = loss.steep and all(x.row.gain >= 0 for placed in self.rows for x in placed.with_gains())
        self.count = sum(group.size for group in case.groups)
        self.total_step, self.random = case.step * self.count, any(group.is_random for group in case.groups)
        self.longest_step = self.total_step * math.exp(min(case.boost, 100))  # enough to bound what a boost does
        reaches = list(map(self._reach, rows, self.groups))
        each = ((x, reach) for row, reach in zip(self.rows, reaches, strict=True) for x in row.with_gains(_GAINS))
        ends = [self._ends(*pair) for pair in each] if self.spread else [(0.0, 0.0)]
        self.low, self.high = min(low for low, _ in ends), max(high for _, high in ends)
        self.smoothings = list(map(self._smoothing, self.rows, reaches))

    def _reach(self, row: Row, group: Group) -> float:
        copies = math.inf if group.averaged else group.size
        return reach_of(math.sqrt(row.variance), copies, self.total_step * row.weight, self.case.boost)

    def _ends(self, placed: Placed, reach: float) -> tuple[float, float]:
        """The t at which w₀ reaches each end of its range, if all rows are like this one, and extreme."""
        row, ends = placed.row, np.array([-TAIL, TAIL]) * self.spread - self.origin
        pull, shift = self.longest_step * row.gain * row.weight, placed.offset + math.copysign(reach, row.gain) * _SIDES
        u, g, _ = self.loss.prox(shift + row.gain * ends, placed.step + pull * row.gain, rough=self.spread > 0.1)
        slight = abs(pull) * np.abs(g).max() < self.spread
        low, high = ends + pull * g if slight else (u - placed.step * g - shift) / row.gain
        return low, high

    def _smoothing(self, placed: Placed, reach: float) -> Smoothing:
        row = placed.row
        margins = [x.offset + x.row.gain * t for x in placed.with_gains() for t in (self.low, self.high)]
        sharpness = row.labelled.sharpest / math.sqrt(row.variance) if row.labelled else 1.0
        largest_step = placed.step + self.longest_step * row.weight * row.gain**2
        return Smoothing(
            self.loss, (min(margins), max(margins)), placed.step, reach, largest_step, sharpness, self.case.boost
        )

    def plan(self) -> Plan:
        if not self.spread:  # the rows are independent
            return Plan(
                [Window(Panels(np.zeros(1)), 0.0)], self.smoothings, [math.inf] * len(self.rows), self.loss, 0.0
            )
        t = self._seeds()
        seen = self._probe(t)
        for _ in range(30):
            # The first two rows are how far w₀ can be from each end of its range: positive where t matters.
            alive = np.flatnonzero((seen[0, :-1] >= 0) & (seen[1, 1:] >= 0))
            if not len(alive) or len(t) > 20 * _MAX_PANELS:
                break
            t, seen = t[alive[0] : alive[-1] + 2], seen[:, alive[0] : alive[-1] + 2]
            self.low, self.high, lengths = t[0], t[-1], steps(t)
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

    @cached_property
    def _moving(self) -> list[tuple[Placed, Smoothing]]:
        """The rows whose margins depend on t."""
        pairs = zip(self.rows, self.smoothings, strict=True)
        return [(x, smoothing) for placed, smoothing in pairs for x in placed.with_gains() if x.row.gain]

    def _corners(self, sides: Sequence[int], sharper_than: float = math.inf) -> list[float]:
        """The t at which a row meets a kink, with its noise at each of `sides`."""
        return [
            (corner + side * smoothing.reach - placed.offset) / placed.row.gain
            for placed, smoothing in self._moving
            for corner in smoothing.corners
            for side in (sides if smoothing.reach else [0])
            if smoothing.reach < sharper_than * abs(placed.row.gain)
        ]

    def _drawn_corners(self) -> set[float]:
        """The t at which a kink passes from one panel of a drawn gain's law to the next."""
        return {
            (round(corner, 6) - x.offset) / x.row.gain
            for placed, smoothing in zip(self.rows, self.smoothings, strict=True)
            if (law := placed.row.rescaling)
            for x in placed.with_gains((law.edges[1:-1] - law.edges[0]) / (law.edges[-1] - law.edges[0]))
            for corner in smoothing.corners
            if x.row.gain
        }

    def _seeds(self) -> Array:
        low, high = self.low, self.high
        seeds = [np.array([low, high, *self._corners((-1, 0, 1)), *self._drawn_corners()]), low + (high - low) * _SEEDS]
        for placed, smoothing in self._moving[:: 1 + len(self._moving) // 4]:
            x, needed = smoothing.loss_panels
            features, deviation = np.interp(np.arange(0, needed[-1], 0.4), needed, x), math.sqrt(placed.row.variance)
            features = np.round(features / deviation) * deviation if deviation else features
            seeds.append((features - placed.offset) / placed.row.gain)
        return np.array(sorted({t for t in np.concatenate(seeds).tolist() if low <= t <= high}))

    @cached_property
    def _lowest_score(self) -> float:
        """Below this w₀ has no density; noiseless labels bring it close to 0."""
        w = -(TAIL + 1) * self.spread * 0.6 ** np.arange(14)
        if self.spread < 10 * self.score.sharpest:
            return w[0]
        empty = self.score.density(w)[0] * self.spread < math.exp(-2 * DEPTH)
        return w[max(int(np.argmin(empty)) - 1, 0)]

    @cached_property
    def _rooms(self) -> dict[bool, float]:
        """By whether a row pushes t up: how far the others let t be from the end of w₀ that it pushes to."""
        pulls = [x.row.gain * x.row.weight * g for x, smoothing in self._moving for g in smoothing.g[[0, -1]].tolist()]
        return {
            True: self.total_step * max(-min(pulls, default=0), 0) + self.origin - self._lowest_score,
            False: self.total_step * max(*pulls, 0, 0) - self.origin + (TAIL + 1) * self.spread,
        }

    @cached_property
    def _limits_at_any_t(self) -> list[float]:
        """For each row, the gradient at which it puts w₀ out of range whatever t is; infinite if it saturates first."""
        limits = []
        for placed, smoothing in zip(self.rows, self.smoothings, strict=True):
            row = placed.row
            x = np.array([placed.offset - abs(row.gain) * self._rooms[row.gain > 0] - smoothing.reach])
            (g,) = self.loss.prox(x, placed.step + self.case.step * row.weight * row.gain**2, rough=True).g.tolist()
            limits.append(g if 0 < g < self.loss.g[0] / 2 and not row.rescaling else math.inf)
        return limits

    def _limits(self) -> list[float]:
        """One row with such a gradient puts w₀ out of range, so a larger one may be cut down to it."""
        limits = []
        for placed, group, at_any_t in zip(self.rows, self.groups, self._limits_at_any_t, strict=True):
            gains = [x.row.gain for x in placed.with_gains()]
            if not (group.is_random and self.case.step * placed.row.weight and any(gains)):
                limits.append(math.inf)
            elif min(gains) <= 0 <= max(gains):  # some of its gains push too little
                limits.append(1e100)
            else:
                push, up = self.case.step * min(map(abs, gains)) * placed.row.weight, gains[0] > 0
                farthest = max(self.high, -self.origin) if up else max(-self.low, self.origin)
                limits.append(1.4 * min(at_any_t, (farthest + self._rooms[up]) / push))
        return limits

    def _averages(self, t: Array, tilts: Array) -> tuple[Array, Array]:
        """At each t: the mean and variance of S = Σ gain·g, the mean of −dS/dt, and each log E exp(tilt·V·S)."""
        limits = self._limits() if len(tilts) else [math.inf] * len(self.rows)
        parts, tilts = iter(zip(self.rows, self.smoothings, limits, strict=True)), self.case.step * tilts
        moments, cumulants = np.zeros((3, len(t))), np.zeros((len(t), len(tilts)))
        for group in self.case.groups:
            means = np.zeros((len(t), 3 + len(tilts) * group.is_random))
            for _, (placed, smoothing, limit) in zip(group.rows, parts, strict=False):
                row = placed.row
                for rule in placed.rules(smoothing, t, _PROBE_NODES):
                    _, g, h = self.loss.prox(rule.nodes, placed.step, rough=True)
                    gain = placed.gains(rule)
                    g = (np.minimum(g, limit) * (gain * row.weight))[..., None]
                    columns = [g, g * g, (h * (gain**2 * row.weight))[..., None]]
                    columns += [np.expm1(np.minimum(np.maximum(g * tilts, -40), 600))] if group.is_random else []
                    rule = placed.weighted(rule, t, 0)[0]
                    means[rule.rows] += row.chance * rule.average(np.concatenate(columns, axis=-1))
            mean, square, curvature = means[:, :3].T
            moments += group.size * np.array([mean, np.maximum(square - mean**2, 0) * group.is_random, curvature])
            if group.is_random:
                logs = np.log1p(np.maximum(means[:, 3:], -1 + 1e-15))
                cumulants += group.size * np.where(
                    logs > 414, np.inf, logs
                )  # an exponent was cut off: it bounds nothing
            else:
                cumulants += group.size * np.outer(mean, tilts)
        return moments, cumulants

    def _probe(self, t: Array) -> Array:
        """At each t: Chernoff bounds on w₀ = t − V·S against its range, its centre and width, and E h."""
        spread, step = self.spread, self.case.step
        (mean, variance, curvature), cumulants = self._averages(t, _TILTS / spread if self.random else _TILTS[:0])
        t, curvature = t + self.origin, curvature / self.count
        centre = t - step * mean
        if not self.random:
            return np.array([TAIL * spread - centre, TAIL * spread + centre, centre, 0 * t + spread, curvature])
        upper, lower = _chernoff(cumulants + _TILTS**2 / 2, _TILTS / spread)
        return np.array([upper - t, lower + t, centre, np.sqrt(spread**2 + step**2 * variance / 2), curvature])

    def _needed(self, t: Array, centre: Array, width: Array, curvature: Array) -> Array:
        lengths = steps(t)
        gaussian = np.maximum(steps(centre) / np.minimum(width[1:], width[:-1]), lengths / self.spread)
        loss, corners, finest = np.zeros((3, len(lengths)))
        for placed, smoothing in self._moving:
            x, noise = placed.offset + placed.row.gain * t, 5 * math.sqrt(placed.row.variance)
            smoothed = lengths * (abs(placed.row.gain) / noise) if noise else math.inf
            loss = np.maximum(loss, np.minimum(np.abs(steps(np.interp(x, *smoothing.loss_panels))), smoothed))
            finest = np.maximum(finest, smoothed)
            near = (
                steps(np.clip(x - at, -smoothing.reach, smoothing.reach)) / noise for at in smoothing.corners if noise
            )
            corners = np.maximum(corners, np.sqrt(sum(part * part for part in near)))
        decay = decay_steps(curvature, curvature.max() + 1e-290, self.total_step + max(x.step for x in self.rows))
        decay = np.minimum(
            decay, (100 + 8 * math.sqrt(self.case.boost)) * finest
        )  # anything sharper is only where a tail was cut
        jacobian = steps(np.log1p(self.total_step * curvature)) / (1.3 * LOG_WIDTH)
        if (
            not self.loss.smooth and not np.isfinite(finest).all()
        ):  # a row without noise jumps at a kink, where panels end
            jumps = np.sort(self._corners([0], 1e-300))
            across = jumps.searchsorted(t[1:], "right") > jumps.searchsorted(t[:-1])
            decay[across] = jacobian[across] = 0
        gaussian = reduce(np.maximum, self._lone_pushes(t), gaussian)
        return accumulated(
            gaussian / GAUSSIAN_WIDTH, self.score.variation(centre), np.maximum(loss, decay), jacobian, corners
        )

    def _lone_pushes(self, t: Array) -> Iterator[Array]:
        """How far w₀ moves by a row without noise that a block may or may not draw, which the mean of S hides."""
        for index, (drawn, group) in enumerate(zip(self.rows, self.groups, strict=True)):
            jumps = drawn.row.rescaling and self.loss.kinked  # a drawn gain averages the jump away
            if not group.is_random or drawn.row.noisy or jumps:
                continue
            for placed in (
                drawn.with_gains() if drawn.row.rescaling or abs(1 - drawn.row.chance) ** group.size > 1e-6 else ()
            ):
                row, limit = placed.row, self._limits()[index]
                g = self.loss.prox(placed.offset + row.gain * t, placed.step, rough=True).g
                push = np.clip(g, -limit, limit) * (self.case.step * row.gain * row.weight / self.spread)
                yield np.maximum(np.abs(steps(push)), 2.5 * np.abs(steps(np.arcsinh(group.size * push))))

    def _finished(self, t: Array, needed: Array, above: Array, below: Array) -> Plan:
        points = np.concatenate([[_crossing(t, below)], t[1:-1], [-_crossing(-t[::-1], above[::-1])]])
        forced = set(self._corners((-1, 1), math.inf if len(self.rows) == 1 else self.spread))
        edges = panel_edges(points, np.interp(points, t, needed), [*forced, *self._drawn_corners()])
        period, damping = _period(np.interp(points, t, above).max(), np.interp(points, t, below).max(), self.spread)
        windows, limits = [Window(Panels(edges), period, damping=damping)], [math.inf] * len(self.rows)
        if self.random:
            sharpest, limits = self.score.sharpest, self._limits()
            for placed, smoothing, limit in zip(self.rows, self.smoothings, limits, strict=True):
                if limit < math.inf:
                    gain = max(abs(x.row.gain) for x in placed.with_gains())
                    smoothing.resolve(sharpest / (self.case.step * placed.row.weight), limit, gain)
            if period > (60 if self.damps else 250) * sharpest:
                windows = self._local_windows(windows[0], sharpest)
        return Plan(windows, self.smoothings, limits, self.loss, self.origin)

    def _local_windows(self, whole: Window, sharpest: float) -> list[Window]:
        """Where β̂ is close to β*, the density has a step; a series for each panel then needs few terms."""
        edges = whole.panels.edges
        tilts = np.outer([1, -1], np.geomspace(0.3 / self.spread, 10 / sharpest, 14)).ravel()
        upper, lower = _chernoff(self._averages(edges, tilts)[1], tilts)
        windows, saved = [], 0.0
        for i in range(len(edges) - 1):
            low, high = edges[i] - upper[i] + self.origin, edges[i + 1] + lower[i + 1] + self.origin
            slack = 0.05 * (abs(upper[i]) + abs(lower[i + 1]))  # for a plan that is used at nearby points
            taper = max(sharpest, min((max(low, -high) - slack) / (WINDOW_EDGE + 4), (high - low) / 8))
            period = high - low + 2 * (slack + WINDOW_EDGE * taper)
            # Damping at the density's own rate, at the top of the window, keeps its digits far out in a tail.
            ends = np.array([low, high, high + taper])
            start, end, beyond = np.log(self.score.density(ends)[0] + 1e-200)
            if max(start, end) < -2 * DEPTH - 40:  # behind the step, nothing is left
                continue
            damping = min(max(beyond - end, 0) / taper, 100 / period) * self.damps
            saving = whole.period / sharpest - period / taper  # in terms of the series
            local = Window(Panels(edges[i : i + 2]), period, (low + high) / 2, damping, taper)
            windows.append(local if saving > -100 else whole._replace(panels=local.panels))
            saved += max(saving, 0) - 100  # each window has a cost of its own
        return windows if windows and (saved > 0 or self.damps) else [whole]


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
