"""Derivatives of the outputs, by the implicit function theorem on the derived equations."""

import math
from typing import Any

from ..basics import inputs
from ..errors import InvalidInput
from ..model.outputs import Outputs
from ..solver.sensitivity import implicit_slope
from ..solver.solution import as_problem, root_of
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
        return Outputs(*(-x * model.m / model.p for x in list(derivative(problem, "m").to_dict().values())[:6]))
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
        slopes = [implicit_slope(at, value + j * inward, abs(inward) / 4) for j in (1, 2, 3)]
        return Outputs(*(3 * slopes[0] - 3 * slopes[1] + slopes[2]).tolist())
    return Outputs(*implicit_slope(at, value, 2e-3 * min(abs(value), found.high - value)).tolist())
