"""The proximal map of a convex loss, in float64."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..basics.functions import Pieces
from ..basics.inputs import Array
from ..errors import NotConverged
from ..model.losses import convex_loss, margins
from .quadrature import DEPTH, LOG_WIDTH, steps


class Proximal(NamedTuple):
    """u = prox(x), with g = −ℓ′(u) = (u − x)/step and h = −dg/dx: the envelope's slope and curvature."""

    u: Array
    g: Array
    h: Array


class LossKernel:
    """Holds the graph (u, g) of −∂ℓ as a table. It brackets every prox, and shows where g varies."""

    def __init__(self, function: Pieces, origin: float = 0.0) -> None:
        self.function, self.origin = function, origin
        breaks = np.array(self.function.breaks)
        just_left = breaks - 4e-16 * np.maximum(np.abs(breaks), 1e-100)
        u = np.unique(np.concatenate([margins(self.function), breaks, just_left]))
        with np.errstate(all="ignore"):
            slope, curvature = self.function.derivatives(u)
        usable = (np.abs(slope) < 1e100) & (np.abs(curvature) < 1e100)
        self.u, self.h = u[usable], np.maximum(curvature[usable], 0)
        self.g = np.minimum.accumulate(-slope[usable])
        self._across_break = np.isin(self.u[:-1], just_left)
        typical = np.abs(self.g[np.abs(self.u) < 3]).max()
        self._across_kink = self._across_break & (steps(self.g) < -1e-12 * typical)
        at_breaks = np.flatnonzero(self._across_break)
        self._corners = np.unique(np.concatenate([at_breaks + 1, np.flatnonzero(self._across_kink)]))
        self.smooth = not len(at_breaks)
        self.steep = bool(self.g[self.u > -30][0] > 1e4 * typical)
        self.curved_at_zero = self.smooth and bool(np.interp(0.0, self.u, self.h) > 0.05 * typical)
        self.unbounded = self.steep or bool(self.g[-1] < -1e4 * typical)  # g is steep, or has both signs
        self.kinked = bool(self._across_kink.any())

    def for_scores(self, laws: Iterable[tuple[float, float]]) -> "LossKernel":
        """Measured from the last kink, if a score of such a mean and variance reaches it, so that floats resolve it."""
        if self.smooth or all(variance < 1e-4 * (self.function.breaks[-1] - mean) ** 2 for mean, variance in laws):
            return self
        return self._recentred

    @cached_property
    def _recentred(self) -> "LossKernel":
        origin = self.function.breaks[-1]
        return LossKernel(self.function.shifted(origin), origin)

    def prox(self, x: Array, step: float, rough: bool = False) -> Proximal:
        """Newton's method, started and confined by the table. If `rough`, one step serves, for about 1e-6."""
        table = self.u - step * self.g
        u = np.interp(x, table, self.u)
        if rough and self.smooth:
            slope, curvature = self.function.derivatives(u)
            u -= (u + step * slope - x) / (1 + step * curvature)
            slope, curvature = self.function.derivatives(u)
            return Proximal(u, -slope, curvature / (1 + step * curvature))
        cell = table[1:-1].searchsorted(x)
        low, high = self.u[cell], self.u[1:][cell]
        flat = self._across_kink[cell] if self.kinked else None
        tolerance = None
        for iteration in range(80):
            slope, curvature = self.function.derivatives(u)
            stiffness = 1 + step * curvature
            excess = u + step * slope - x
            if flat is not None:
                excess[flat] = 0
            if iteration > self.smooth:  # no sooner can it have converged
                tolerance = 2e-15 * (np.abs(x) + stiffness * (1 + np.abs(u))) if tolerance is None else tolerance
                if (np.abs(excess) <= tolerance).all():
                    break
            u = np.minimum(np.maximum(u - excess / stiffness, low), high)
        else:
            raise NotConverged("the proximal map did not converge: its argument is out of range for this loss")
        g, h = -slope, curvature / stiffness
        if flat is not None and flat.any():  # u rests on a kink while g crosses the subdifferential
            cell = cell[flat]
            h[flat] = (self.g[cell] - self.g[cell + 1]) / (table[cell + 1] - table[cell])
            g[flat] = self.g[cell + 1] + h[flat] * (table[cell + 1] - x[flat])
        return Proximal(u, g, h)

    def prox_each(self, x: Array, step: Array) -> Proximal:
        """With a step for each x. A loss that is linear between its kinks, as the hinge is, needs no iteration."""
        if self.h.any():
            return self._by_stretches(x, np.broadcast_to(step, x.shape))
        g, h, rates = np.full(x.shape, self.g[-1]), np.zeros(x.shape), 1 / np.maximum(step, 1e-100)
        for kink in np.flatnonzero(steps(self.g)):
            jump, wanted = self.g[kink] - self.g[kink + 1], (self.u[kink + 1] - x) * rates - self.g[kink + 1]
            taken = np.clip(wanted, 0, jump)
            g, h = g + taken, h + (taken == wanted) * rates
        return Proximal(x + step * g, g, h)

    def _by_stretches(self, x: Array, step: Array) -> Proximal:
        """Kinks are found by comparison, and smooth stretches by Newton's method."""
        kinks = np.flatnonzero(self._across_kink)
        ends = np.concatenate([[0], np.stack([kinks, kinks + 1], axis=1).ravel(), [len(self.u) - 1]])
        stretch = sum((x > self.u[end] - step * self.g[end] for end in ends[1:-1]), np.zeros(x.shape, int))
        low, high, flat = self.u[ends[stretch]], self.u[ends[stretch + 1]], stretch % 2 == 1
        u = np.clip(x, low, high)
        for _ in range(200):
            slope, curvature = self.function.derivatives(u)
            stiffness, excess = 1 + step * curvature, np.where(flat, 0, u + step * slope - x)
            done = np.abs(excess) <= 1e-12 * (np.abs(x) + stiffness * (1 + np.abs(u)))
            if done.all():
                width = np.where(flat, step, 1)
                return Proximal(
                    u, np.where(flat, (u - x) / width, -slope), np.where(flat, 1 / width, curvature / stiffness)
                )
            low, high = np.where(excess < 0, u, low), np.where(excess > 0, u, high)
            newton = u - excess / stiffness
            u = np.where(done | ((low < newton) & (newton < high)), newton, (low + high) / 2)
        raise NotConverged("the proximal map did not converge: its argument is out of range for this loss")

    def corners(self, step: float) -> list[float]:
        """The x at which g(x) is not smooth."""
        return [] if self.smooth else (self.u[self._corners] - step * self.g[self._corners]).tolist()

    def variation(self, low: float, high: float, step: float, reach: float) -> tuple[Array, Array, Array]:
        """Points x that span [low, high], the panels that g needs between them, and g there.

        Curvature matters down to 1/reach, where `reach` is the largest step that multiplies it.
        """
        table = self.u - step * self.g
        start, stop = table.searchsorted((low, high))
        kept = slice(min(max(start - 1, 0), len(table) - 2), max(min(stop + 1, len(table)), 2))
        h = self.h[kept]
        largest = h.max() + 1e-290
        needed = np.hypot(steps(np.log1p(step * h)) / LOG_WIDTH, decay_steps(h, largest, reach))
        if not self.smooth:
            needed[self._across_break[kept.start : kept.stop - 1]] = 0
        return table[kept], needed, self.g[kept]


def decay_steps(curvature: Array, largest: float, reach: float) -> Array:
    """Panels needed as the curvature falls away from its peak, and from the level 1/reach."""
    floor = min(largest, 1 / reach) if reach else largest
    logs = np.log(np.maximum(curvature, floor * np.exp(-DEPTH)))
    needed = np.abs(steps(np.arcsinh((logs - np.log(largest)) / 2)))
    if floor < largest / 10:
        needed = np.maximum(needed, np.abs(steps(np.arcsinh(np.minimum(logs - np.log(floor), 0) / 2))))
    return 0.62 * needed


@lru_cache(maxsize=128)
def loss_kernel(expression: sp.Expr) -> LossKernel:
    return LossKernel(convex_loss(expression))
