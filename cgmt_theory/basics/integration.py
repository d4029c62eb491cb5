"""Adaptive integration of many one-dimensional integrals at once, across jumps and kinks."""

import math
from collections.abc import Callable

import numpy as np

from ..errors import NotConverged
from .inputs import Array

_PARTS = 4
_MAX_PANELS = 300_000


def _clenshaw_curtis(intervals: int) -> tuple[Array, Array]:
    angles = np.pi * np.arange(intervals + 1) / intervals
    orders = np.arange(intervals + 1)
    integrals = np.where(orders % 2, 0, 1 / (1 - (orders - orders % 2) ** 2.0))
    return (1 - np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(orders, angles)), integrals)


# These rules include the ends of a panel, so no jump can hide between two panels.
_NODES, _FINE = _clenshaw_curtis(16)
_WEIGHTS = np.stack([_FINE, np.insert(_clenshaw_curtis(8)[1], np.arange(1, 9), 0)])


def normal_means(
    function: Callable[[Array, Array], Array], count: int, tolerance: float, edges: Array, judged: int | None = None
) -> Array:
    """E function(i, z) over a standard normal z within `edges`, for each i below `count`.

    `function` gets a column of i and a matrix of z, and returns several values for each, stacked first;
    the first `judged` of them drive the refinement. The result has the shape (2, values, count): an
    estimate, and a coarser one.
    """
    index = np.repeat(np.arange(count), len(edges) - 1)
    left, width = np.tile(edges[:-1], count), np.tile(np.diff(edges), count)
    total, scale = None, None
    for _ in range(24):
        z = left[:, None] + width[:, None] * _NODES
        values = function(index[:, None], z) * (np.exp(-z * z / 2) * (width[:, None] / math.sqrt(2 * math.pi)))
        if not np.isfinite(values).all():
            raise NotConverged("the integrand is not finite everywhere")
        estimates = np.moveaxis(values @ _WEIGHTS.T, -1, 0)
        if total is None or scale is None:
            total = np.zeros((2, len(values), count))
            scale = (np.abs(values[:judged]) @ _FINE).reshape(-1, count, len(edges) - 1).sum(2)
        # The difference of two rules can vanish by accident; with the roughness of the values it cannot.
        rough = (np.abs(values[:judged] @ _TOP_MODES) > tolerance * scale[:, index, None] + 1e-300).any((0, 2))
        np.add.at(total.transpose(2, 0, 1), index[~rough], estimates[:, :, ~rough].transpose(2, 0, 1))
        if not rough.any():
            return total
        if rough.sum() * _PARTS > _MAX_PANELS:
            break
        index, width = np.repeat(index[rough], _PARTS), np.repeat(width[rough] / _PARTS, _PARTS)
        left = np.repeat(left[rough], _PARTS) + width * np.tile(np.arange(_PARTS), rough.sum())
    raise NotConverged("the integrand has too many jumps, or a singularity, to integrate")


# Takes values at the nodes to their last three Chebyshev coefficients.
_TOP_MODES = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * _NODES - 1, 16))[-3:].T
