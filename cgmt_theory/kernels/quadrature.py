"""Gauss rules, and panels placed by how fast an integrand varies."""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import scipy.special

from ..basics import inputs
from ..basics.inputs import Array, frozen
from ..errors import NotConverged

# Nodes a panel at each level of accuracy. Panels are sized so that 6 give about 1e-4, and 13 about 1e-10.
NODES = (6, 13, 17, 24, 34, 48, 64)
DEPTH = 30.0  # tails are cut where a density has fallen by e^−DEPTH
TAIL = math.sqrt(2 * DEPTH)
GAUSSIAN_WIDTH = 6.5  # standard deviations of a Gaussian that one panel resolves
_GROWTH = 8.0
_MOST_PANELS = 20_000
LOG_WIDTH = 1.7  # e-folds of distance from a singularity that one panel resolves


class Fineness(NamedTuple):
    """The `nodes` of each panel. The `level` sets every other rule."""

    level: int
    nodes: int


@cache
def gauss_hermite(nodes: int) -> tuple[Array, Array]:
    """The Gauss–Hermite rule for a standard normal, which is exact for polynomials of degree below 2·nodes.

    Parameters
    ----------
    nodes : how many points it has.

    Returns
    -------
    The points, and their weights, whose sum is 1. Both are read-only.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> points, weights = ct.kernels.gauss_hermite(5)
    >>> round(float(weights @ points**4), 6)
    3.0
    """
    # SciPy's rule holds past 371 nodes, where NumPy's is NaN.
    points, weights = scipy.special.roots_hermitenorm(inputs.whole("nodes", nodes))
    return frozen(points), frozen(weights / weights.sum())


@cache
def _unit_legendre(nodes: int) -> tuple[Array, Array]:
    points, weights = scipy.special.roots_legendre(nodes)
    return (points + 1) / 2, weights / 2


def on_panels(edges: Array, nodes: int) -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights on each interval between consecutive edges."""
    return on_each(edges[:-1], edges[1:], nodes)


def on_each(lows: Array, highs: Array, nodes: int) -> tuple[Array, Array]:
    (points, weights), widths = _unit_legendre(nodes), (highs - lows)[:, None]
    return (lows[:, None] + widths * points).ravel(), (widths * weights).ravel()


class Panels:
    """Intervals between `edges`, which keep the rules that have been put on them."""

    def __init__(self, edges: Array) -> None:
        self.edges, self._rules = edges, dict[int, tuple[Array, Array]]()

    def rule(self, nodes: int) -> tuple[Array, Array]:
        if nodes not in self._rules:
            self._rules[nodes] = on_panels(self.edges, nodes)
        return self._rules[nodes]


def require_affordable(count: float, most: float) -> None:
    if count > most:
        raise NotConverged("the block expectation needs too many nodes at these parameters")


def steps(values: Array) -> Array:
    return values[1:] - values[:-1]


def accumulated(*increments: Array) -> Array:
    """The number of panels needed up to each point, given each cause's need on each interval."""
    total = np.zeros(len(increments[0]) + 1)
    np.add.accumulate(reduce(np.hypot, increments), out=total[1:])
    return total


def panel_edges(points: Array, needed: Array, forced: Sequence[float] = ()) -> Array:
    """Edges that span `points`, include `forced`, and put at most one unit of `needed` in each panel."""
    first, last = float(points[0]), float(points[-1])
    ends = [first, *sorted(x for x in forced if first < x < last), last]
    marks = np.interp(ends, points, needed).tolist()
    if not marks[-1] - marks[0] < _MOST_PANELS:
        raise NotConverged("an integrand varies too sharply to integrate at these parameters")
    edges = [ends[0]]
    for end, low, high in zip(ends[1:], marks, marks[1:], strict=False):
        count = max(math.ceil(high - low), 1)
        inner = np.interp([low + i * (high - low) / count for i in range(1, count)], needed, points).tolist()
        edges += _graded(_graded([edges[-1], *inner, end])[::-1])[-2::-1]
    return np.array(edges)


def _graded(edges: list[float]) -> list[float]:
    """No panel far wider than the one before it, or every node could miss a tail that reaches into it."""
    graded = edges[:2]
    for edge in edges[2:]:
        while 0 < _GROWTH * abs(last := graded[-1] - graded[-2]) < abs(edge - graded[-1]) / 1.5:
            graded.append(graded[-1] + _GROWTH * last)
        graded.append(edge)
    return graded
