"""Derivatives of the outputs, by the implicit function theorem on the derived equations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InvalidInput, NotConverged
from ..model import inputs
from ..model.inputs import Array
from ..model.outputs import Outputs
from ..solver.solution import as_problem, equations_of, root_of
from ..symbolic.problem import Problem
from .continuous import continuous


def derivative(subject: Any, parameter: Any) -> Outputs:
    """d(output)/d(parameter) for each output, to about 1e-6 for exchangeable copies and 1e-2 otherwise.

    Shares, m and p count as continuous, and at the end of a range the derivative is one-sided.
    For k it is the change to k + 1 copies, and for a share of unlike coordinates the slope over one more
    and one fewer.
    """
    problem = as_problem(subject)
    model: Any = problem.source
    if isinstance(parameter, str) and parameter == "k":
        if model.k == math.inf:
            raise InvalidInput("k is infinite, so it has no neighbour")
        following = problem.with_model(model.replace(k=model.k + 1))
        return Outputs(*(root_of(following).outputs - root_of(problem).outputs).tolist())
    if isinstance(parameter, str) and parameter == "p":  # only p/m enters
        return Outputs(*(-x * model.m / model.p for x in derivative(problem, "m").to_dict().values()))
    found = continuous(problem, parameter)
    if found.value is None:
        raise InvalidInput(f"no value for {found.name}; pass values={{{found.name}: ...}} to Model")
    value, at = found.value, found.at(problem)
    if found.totals:  # a share counts as the model uses it, after rounding up
        value = inputs.count(value, found.totals[-1]) / found.totals[-1]
    if found.stepped:
        low, high = max(value - 1 / found.totals[-1], 0), min(value + 1 / found.totals[-1], 1)
        return Outputs(*((root_of(at(high)).outputs - root_of(at(low)).outputs) / (high - low)).tolist())
    if value in (0, found.high):  # terms vanish here, so approach it from inside
        inward = -1e-4 if value else 1e-4
        slopes = [_implicit(at, value + j * inward, abs(inward) / 4) for j in (1, 2, 3)]
        return Outputs(*(3 * slopes[0] - 3 * slopes[1] + slopes[2]).tolist())
    return Outputs(*_implicit(at, value, 2e-3 * min(abs(value), found.high - value)).tolist())


def _implicit(at: Callable[[float], Problem], value: float, spacing: float) -> Array:
    """dx/dθ = −J⁻¹·∂F/∂θ, with each partial derivative by central differences of the equations F."""
    root = root_of(at(value))
    equations, x = root.equations, root.state.x
    level, step = min(root.level + 2, equations.kernel.levels - 1), 1e-4
    if not equations.exact:
        level, step, spacing = min(root.level, 2), 2e-2, min(10 * spacing, abs(value) / 2)

    def both(system: Any, point: Array) -> Array:
        if system.compiled is not equations.compiled:
            raise NotConverged("the equations change form at this value; differentiate beside it")
        system.scale_like(equations)
        values = system(point, level).values
        return np.concatenate([values[:-1], system.outputs(point, values[-1])])

    by_x = np.array([both(equations, x + d) - both(equations, x - d) for d in step * np.eye(len(x))])
    by_x = by_x.reshape(len(x), len(x) + len(root.outputs)).T / (2 * step)
    near, far = (
        (both(equations_of(at(value + d)), x) - both(equations_of(at(value - d)), x)) / (2 * d)
        for d in (spacing / 2, spacing)
    )
    by_value = (4 * near - far) / 3
    return by_value[len(x) :] - by_x[len(x) :] @ np.linalg.solve(by_x[: len(x)], by_value[: len(x)])
