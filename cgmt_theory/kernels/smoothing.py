"""Rules for the average over one copy's fresh noise: E f(t + deviation·η), at many t."""

import math
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from .loss import LossKernel
from .quadrature import (
    DEPTH,
    GAUSSIAN_WIDTH,
    accumulated,
    gauss_hermite,
    on_panels,
    panel_edges,
    require_affordable,
    steps,
)

_SHARED_PANELS = 28  # up to here one grid for all t costs less than Gauss–Hermite nodes for each
_MOST_WEIGHTS = 1e7  # in one rule; each takes about a hundred bytes
_LARGEST_LOG_WEIGHT = 250.0


class Rule(NamedTuple):
    """For the t at `rows`: nodes that they share, or one row of nodes each, and one row of weights each."""

    rows: slice | Array
    nodes: Array
    weights: Array
    gains: Array | None = None  # at each node, for a row that draws its gain

    def average(self, values: Array) -> Array:
        """`values` has a last axis of columns, after the shape of `nodes`."""
        return self.weights @ values if self.nodes.ndim == 1 else (self.weights[:, None] @ values)[:, 0]

    def averages(self, weights: Array, values: Array) -> Array:
        """Under each of several tables of `weights`. `values` has a line for each node, and columns."""
        if self.nodes.ndim == 1:
            return weights.reshape(-1, len(values)).dot(values).reshape(*weights.shape[:2], -1)
        found = np.empty((*weights.shape[:2], values.shape[1]))
        np.matmul(weights.swapaxes(0, 1), values.reshape(*self.nodes.shape, -1), out=found.swapaxes(0, 1))
        return found


class _Line(NamedTuple):
    """Nodes x that were laid for the t from `first` to `last`, under noise of this deviation."""

    first: float
    last: float
    deviation: float
    x: Array
    lengths: Array

    def serves(self, first: float, last: float, deviation: float) -> bool:
        covers = max(self.first - first, last - self.last) < 0.03 * deviation
        spare = (self.last - self.first) - (last - first)
        return covers and spare < 10 * deviation and abs(deviation / self.deviation - 1) < 0.1


def reach_of(deviation: float, copies: float, step: float, boost: float) -> float:
    """How far the most extreme copy gets; among infinitely many, those as rare as 1/step still matter."""
    if copies == math.inf:
        return deviation * (math.sqrt(2 * DEPTH) + math.sqrt(2 * (math.log1p(step) + boost)))
    return deviation * math.sqrt(2 * (DEPTH + math.log(copies)))


class Smoothing:
    """Gauss–Hermite where g is smooth on the scale of the noise, and elsewhere panels that all t share."""

    def __init__(
        self,
        loss: LossKernel,
        span: tuple[float, float],
        step: float,
        reach: float,
        largest_step: float,
        sharpness: float,
        boost: float,
    ) -> None:
        """`sharpness` is the share of the noise's deviation over which its weight changes, if a label weights it."""
        self.reach, self.corners, self.sharpness = reach, loss.corners(step), sharpness
        self.boost = boost
        self.x, self.loss_needs, self.g = loss.variation(span[0] - reach, span[1] + reach, step, largest_step)
        self.needs = self.loss_needs
        self.loss_panels = self.x, accumulated(self.loss_needs)  # up to each x
        self._lines: dict[int, _Line] = {}  # the last, for each number of nodes
        self.phase = 0.0  # how many widths of the density a row's push moves, for each unit of its gain

    def resolve(self, scale: float, limit: float, gain: float) -> None:
        """Also follow gain·g to within `scale`, while |g| is below `limit`."""
        if self.g[0] > limit > self.g[-1]:  # the table may be too sparse to show where g passes the limit
            needed, at = accumulated(self.loss_needs), np.interp(-limit, -self.g, self.x)
            x = np.insert(self.x, place := self.x.searchsorted(at), at)
            self.loss_needs, self.x, self.g = steps(np.interp(x, self.x, needed)), x, np.insert(self.g, place, limit)
        size = np.minimum(np.maximum(self.g, -limit), limit) * (gain / scale)
        self.phase = np.abs(size).max() / gain
        growth = np.maximum(np.abs(steps(size)) / GAUSSIAN_WIDTH, np.abs(steps(np.arcsinh(size))) / 4)
        self.needs, self._lines = np.hypot(self.loss_needs, growth), {}

    def rules(self, t: Array, deviation: float, nodes: int) -> list[Rule]:
        """For t in rising or falling order."""
        if not deviation:
            return [Rule(slice(None), t[:, None], np.ones((len(t), 1)))]
        reach = self.reach
        if abs(t[-1] - t[0]) + 2 * reach < _SHARED_PANELS * GAUSSIAN_WIDTH * deviation:
            return [self._shared(slice(None), t, deviation, nodes)]
        needed = accumulated(self.needs)
        rough = np.interp(t + reach, self.x, needed) - np.interp(t - reach, self.x, needed) > 1.0
        for corner in self.corners:
            rough |= np.abs(t - corner) < reach
        rules = []
        if not rough.all():
            points, weights = gauss_hermite(min(round(nodes / self.sharpness**2), 400))
            rows, weights = np.flatnonzero(~rough), weights * math.exp(min(self.boost, _LARGEST_LOG_WEIGHT))
            rules.append(Rule(rows, t[rows, None] + deviation * points, np.tile(weights, (len(rows), 1))))
        if rough.any():
            rows = np.flatnonzero(rough)
            stretch = np.abs(t[rows] - t[rows[0]]) // (6 * reach)  # keeps each matrix of weights narrow
            for part in np.split(rows, np.flatnonzero(steps(stretch)) + 1):
                rules.append(self._shared(part, t[part], deviation, nodes))
        return rules

    def _shared(self, rows: slice | Array, t: Array, deviation: float, nodes: int) -> Rule:
        first, last = sorted((float(t[0]), float(t[-1])))
        line = self._lines.get(nodes)
        if not (line and line.serves(first, last, deviation)):
            line = self._lines[nodes] = self._line(first, last, deviation, nodes)
        require_affordable(len(t) * len(line.x), _MOST_WEIGHTS)
        least = -0.5 * (self.reach / deviation) ** 2 - 12 + self.boost
        weights = t[:, None] - line.x
        weights *= weights
        weights *= -0.5 / deviation**2
        if self.boost:  # the weights that are cut down meet no loss, or belong to a t that is out of range
            np.minimum(weights + self.boost, _LARGEST_LOG_WEIGHT, out=weights)
        np.exp(np.maximum(weights, least, out=weights), out=weights)
        weights -= np.exp(least)  # exactly zero far away, where tilted integrands are huge
        weights *= line.lengths
        # By their own sum, or the error would grow with the number of copies.
        weights *= 1 / (
            math.sqrt(2 * math.pi) * deviation if self.boost else weights.dot(np.ones(len(line.x)))[:, None]
        )
        return Rule(rows, line.x, weights)

    def _line(self, first: float, last: float, deviation: float, nodes: int) -> _Line:
        low, high = first - self.reach, last + self.reach
        points = np.concatenate([[low], self.x[slice(*self.x.searchsorted((low, high)))], [high]])
        gaussian = steps(points) / (GAUSSIAN_WIDTH * deviation * self.sharpness)
        needed = accumulated(steps(np.interp(points, self.x, accumulated(self.needs))), gaussian)
        # Far out in the noise's tail, the weights fall by a factor e over this distance from a corner.
        fold = deviation / math.sqrt(2 * self.boost) if self.boost else 0.0
        beside = {corner + count * fold for corner in self.corners for count in (-50, -28, -10, 0, 10, 28, 50)}
        edges = panel_edges(points, needed, list(beside))
        return _Line(first, last, deviation, *on_panels(edges, nodes))
