"""Moments of a Gaussian variable after soft thresholding, which a lasso needs."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx

from ..basics.inputs import Array


def _tail_moments(mean: Array, variance: Array, threshold: float) -> list[tuple[Array, ...]]:
    """E (±x − threshold)₊ⁿ for n = 0, 1, 2, on each side."""
    deviation = np.sqrt(np.maximum(variance, 1e-200))
    sides: list[tuple[Array, ...]] = []
    for gap in (threshold - mean, threshold + mean):
        z = np.minimum(np.abs(gap) / deviation, 18.0)  # far enough that nothing is left, yet no underflow
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        ratio = math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))
        mass, first = density * ratio, deviation * density * (1 - z * ratio)
        second = variance * density * ((1 + z * z) * ratio - z)
        past = gap < 0
        sides.append((
            np.where(past, 1 - mass, mass),
            np.where(past, first - gap, first),
            np.where(past, gap * gap + variance - second, second),
        ))  # fmt: skip
    return sides


def _soft(order: int, sign: int) -> Callable[[Array, Array, float], Array]:
    """One side's tail moment plus `sign` times the other's."""

    def moment(mean: Array, variance: Array, threshold: float) -> Array:
        upper, lower = _tail_moments(mean, variance, threshold)
        return upper[order] + sign * lower[order]

    return moment


SOFT = {"SoftMass": _soft(0, 1), "SoftMean": _soft(1, -1), "SoftAbs": _soft(1, 1), "SoftSquare": _soft(2, 1)}
