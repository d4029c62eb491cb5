"""The expectation of a user's function of a Gaussian variable."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..basics import inputs
from ..basics.inputs import Array
from ..errors import NotConverged
from .quadrature import gauss_hermite


def gaussian_expectation(
    function: Callable[[Array], Any], mean: float = 0.0, variance: float = 1.0, tolerance: float = 1e-12
) -> float:
    """E function(x) for x ~ N(mean, variance), by Gauss–Hermite rules that double until they agree."""
    mean, deviation = inputs.real("mean", mean), math.sqrt(inputs.real("variance", variance, 0))
    estimates = []
    for nodes in (24, 49, 100, 201, 402, 805, 1610):  # odd and even, so that a step at the mean is noticed
        points, weights = gauss_hermite(nodes)
        kept = weights > 1e-200
        values = np.broadcast_to(function(mean + deviation * points[kept]), kept.sum())
        estimates.append(float(weights[kept] @ values))
        if len(estimates) > 2 and np.ptp(estimates[-3:]) <= tolerance * (weights[kept] @ np.abs(values)):
            return estimates[-1]
    raise NotConverged(
        "Gauss–Hermite rules do not converge for this function at this scale; it has a kink or varies "
        "much faster than the Gaussian, so split the integral there"
    )
