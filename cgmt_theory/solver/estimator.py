"""The law of the estimator's coordinates, at a root of the equations."""

from typing import Any

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array
from ..kernels.features import SOFT, scalar_function
from ..symbolic import symbols as s
from ..symbolic.nodes import SoftSquare, summands
from .fixed_point import FixedPoint


def coordinate_moments(equations: FixedPoint, hats: list[float], spread: bool = True) -> tuple[Array, Any]:
    """The mean of β̂ = G(b + Q̂^½ξ), soft-thresholded under a lasso, and the variance of each coordinate.

    Both are in the basis of the equations' geometry.
    """
    system, features = equations.compiled.system, equations.features
    scalars = equations.compiled.hats + equations.compiled.parameters

    def weighted(combination: Any) -> tuple[Any, Any]:
        terms = list(summands(combination))
        weights = scalar_function(tuple(weight for weight, _ in terms), scalars)
        return weights(*hats, *equations.parameters.values()), [word for _, word in terms]

    inverse = features.resolvent(tuple(weighted(system.definitions[s.G].args[0])[0])).matrices[s.G]
    pulls = zip(*weighted(system.definitions[s.b]), strict=True)
    pull = sum((weight * features.vectors[word[0]] for weight, word in pulls), np.zeros(len(inverse)))
    if not (spread or equations.lasso):
        return op.apply(inverse, pull), None
    noise = features.combination(*weighted(system.definitions[s.noise_covariance]))
    if not equations.lasso:
        return op.apply(inverse, pull), op.diagonal(op.sandwich(inverse, noise))
    (soft,) = system.objective.expression.atoms(SoftSquare)
    (threshold,) = scalar_function((soft.args[2],), scalars)(*hats, *equations.parameters.values())
    mean = inverse * SOFT["SoftMean"](pull, noise, threshold)
    return mean, np.maximum(inverse**2 * SOFT["SoftSquare"](pull, noise, threshold) - mean**2, 0)
