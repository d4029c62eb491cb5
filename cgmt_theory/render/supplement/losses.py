"""A loss and its proximal map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .quadrature import Array, Function, line_edges, subdivided


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


def hazard(x: Array) -> Array:
    """The normal density over its distribution function."""
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


class Loss(NamedTuple):
    """A convex function of the margin, with two derivatives. It is smooth between `breaks`."""

    value: Function
    slope: Function
    curvature: Function
    breaks: Sequence[float] = ()


class Prox:
    """Solves u + step * slope(u) = x. A table of that graph starts and confines Newton's method."""

    def __init__(self, loss: Loss, step: float, fineness: float) -> None:
        self.loss, self.step = loss, step
        edges = line_edges([*loss.breaks, *np.nextafter(loss.breaks, -np.inf)], fineness)
        u = np.unique(subdivided(edges, np.full(len(edges) - 1, 16)))
        self.u = u[np.abs(loss.slope(u)) < 1e100]
        self.slopes = np.maximum.accumulate(loss.slope(self.u))
        self.x = self.u + step * self.slopes
        self.edges = self.x[np.isin(self.u, edges)]
        self.corners = self.x[np.isin(self.u, [*loss.breaks, *np.nextafter(loss.breaks, -np.inf), 0])]

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """The loss at u, g = -slope(u), and h = -dg/dx."""
        loss, step, cell = self.loss, self.step, self.x[1:-1].searchsorted(x)
        low, high, u = self.u[cell], self.u[cell + 1], np.interp(x, self.x, self.u)
        for _ in range(30):
            g, curvature = -loss.slope(u), loss.curvature(u)
            last, u = u, np.clip(u - (u - step * g - x) / (1 + step * curvature), low, high)
            if np.all(np.abs(u - last) <= 1e-12 * (1 + np.abs(u))):
                break
        else:
            raise ArithmeticError("the proximal map did not converge")
        h, kink = curvature / (1 + step * curvature), high == np.nextafter(low, np.inf)
        if kink.any():  # u rests there while g passes from one slope to the other
            g[kink], h[kink] = (u - x)[kink] / step, 1 / step
        return loss.value(u), g, h
