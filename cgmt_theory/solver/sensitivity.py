"""Derivatives of the outputs, by the implicit function theorem on the derived equations."""

from collections.abc import Callable

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from ..symbolic.problem import Problem
from .fixed_point import FixedPoint
from .newton import largest, solved
from .search import at_level
from .secants import Secants
from .solve import equations_of, root_of


def implicit_slope(at: Callable[[float], Problem], value: float, spacing: float) -> Array:
    """dx/dθ = −J⁻¹·∂F/∂θ, with each partial derivative by central differences of the equations F."""
    root = root_of(at(value))
    equations, x = root.equations, root.state.x
    level, step = min(root.level + 2, equations.integrator.levels - 1), 1e-4
    if not equations.exact:
        level, step, spacing = min(root.level, 2), 2e-2, min(10 * spacing, abs(value) / 2)

    def both(system: FixedPoint, point: Array) -> Array:
        if system.layout != equations.layout:
            raise NotConverged("the equations change form at this value; differentiate beside it")
        system = system.in_coordinates_of(equations)
        values = system(point, level).values
        return np.concatenate([values[:-1], system.outputs(point, values[-1])])

    near, far = (
        (both(equations_of(at(value + d)), x) - both(equations_of(at(value - d)), x)) / (2 * d)
        for d in (spacing / 2, spacing)
    )
    by_value = (4 * near - far) / 3
    if isinstance(root.state, Secants):  # only the one direction that is needed
        move = root.state.response(at_level(equations, min(level, 1)), by_value[: len(x)])
        size = largest(move) / step + 1e-100
        along = (both(equations, x + move / size) - both(equations, x - move / size)) * size / 2
        return (by_value + along)[len(x) :]
    by_x = np.array([both(equations, x + d) - both(equations, x - d) for d in step * np.eye(len(x))])
    by_x = by_x.reshape(len(x), len(x) + len(root.outputs)).T / (2 * step)
    return by_value[len(x) :] - by_x[len(x) :] @ solved(by_x[: len(x)], by_value[: len(x)])
