"""What the equations over the features need."""

import base64
import zlib

import numpy as np
from scipy import special

from .quadrature import Array


def reciprocal(x: Array) -> Array:
    """1/x, and 0 where there is no variance at all."""
    return (x > 0) / (x + (x == 0))


def tail_moment(order: int, mean: Array, variance: Array, threshold: float) -> Array:
    """E[(x - threshold)^order; x > threshold] for x ~ N(mean, variance)."""
    gap, deviation = mean - threshold, np.sqrt(variance + 1e-300)
    mass, edge = special.ndtr(gap / deviation), deviation * np.exp(-((gap / deviation) ** 2) / 2) / np.sqrt(2 * np.pi)
    return (mass, gap * mass + edge, (gap**2 + variance) * mass + gap * edge)[order]


def SoftMass(mean: Array, variance: Array, threshold: float) -> Array:
    """P(soft(x) is not 0), where soft shrinks x ~ N(mean, variance) towards 0 by the threshold."""
    return tail_moment(0, mean, variance, threshold) + tail_moment(0, -mean, variance, threshold)


def SoftMean(mean: Array, variance: Array, threshold: float) -> Array:
    """E soft(x)."""
    return tail_moment(1, mean, variance, threshold) - tail_moment(1, -mean, variance, threshold)


def SoftAbs(mean: Array, variance: Array, threshold: float) -> Array:
    """E |soft(x)|."""
    return tail_moment(1, mean, variance, threshold) + tail_moment(1, -mean, variance, threshold)


def SoftSquare(mean: Array, variance: Array, threshold: float) -> Array:
    """E soft(x)^2."""
    return tail_moment(2, mean, variance, threshold) + tail_moment(2, -mean, variance, threshold)


def unpacked(text: str) -> Array:
    """Numbers that were compressed and written in base 64."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f8")


def symmetric(lower: Array) -> Array:
    """The symmetric matrix with this lower triangle, row by row."""
    size = int(np.sqrt(2 * len(lower)))
    matrix = np.zeros((size, size))
    matrix[np.tril_indices(size)] = lower
    return matrix + np.tril(matrix, -1).T
