"""The ratio p/m past which the unpenalised estimator does not exist."""

import math
from dataclasses import dataclass

import numpy as np

from ..errors import NotConverged
from ..model.inputs import Array
from ..symbolic import symbols as s
from .fixed_point import FixedPoint
from .newton import Residual, State, differences, iterate
from .search import at_level, first_guess, follow, spacing, starting_state

_SMALLEST_RATIO = 1e-6


@dataclass(frozen=True)
class Threshold:
    ratio: float
    rel_error: float
    nearest: Array | None  # the unknowns at the last point of the branch below the model's own ratio


def follow_branch(equations: FixedPoint, decide: bool) -> Threshold:
    """Follow the unpenalised solution as its steps V grow without bound, with p/m as an unknown.

    With `decide`, stop once it is clear on which side of the threshold the model lies.
    """
    own = equations.parameters[s.kappa]
    level = 1
    noise = 1e-7 if equations.exact else 2e-3
    try:
        state = _easy_start(equations, level)
        if state is None:
            return Threshold(0.0, 0.0, None)
        steps = [index for term, index in equations.compiled.steps.items() if not term.between]

        def log_step(x: Array) -> float:
            values = equations.bars(x)
            return math.log(sum(values[i] for i in steps))

        def at(target: float) -> Residual:
            def residual(y: Array) -> Array:
                equations.parameters[s.kappa] = math.exp(y[-1])
                return np.append(equations(y[:-1], level).values[:-1], log_step(y[:-1]) - target)

            return residual

        start, y = log_step(state.x), np.append(state.x, math.log(equations.parameters[s.kappa]))
        values = at(start)(y)
        branch = State(y, differences(at(start), y, values, spacing(equations, level)), values, True)
        path, nearest, estimates = [(start, math.exp(y[-1]))], state.x, [math.inf]
        tolerance = max(noise, 1e-5 if decide else 0)
        for position in follow(at, branch, start, start + 200, tolerance, spacing(equations, level)):
            ratio = math.exp(branch.x[-1])
            if decide and ratio > own * (1 + 10 * tolerance):
                return Threshold(math.inf, 0.0, nearest)
            nearest = branch.x[:-1] if ratio <= own else nearest
            path.append((position, ratio))
            estimates.append(_extrapolated(path))
            error = abs(estimates[-1] - ratio) + abs(estimates[-1] - estimates[-2]) + tolerance * ratio
            if error < 2 * tolerance * ratio or (decide and error < 0.03 * ratio and estimates[-1] + 3 * error < own):
                return Threshold(estimates[-1], error / ratio, nearest)
    finally:
        equations.parameters[s.kappa] = own
    raise NotConverged("the existence threshold did not settle")


def _extrapolated(path: list[tuple[float, float]]) -> float:
    """The limit of the ratio, if its rise per e-fold of V goes on falling geometrically."""
    if len(path) < 3:
        return math.inf
    (a, first), (b, second), (c, third) = path[-3:]
    earlier, later = (second - first) / (b - a), (third - second) / (c - b)
    if abs(later) < 1e-9 * third or later < 0:
        return third
    if later >= earlier:
        return math.inf
    rate = math.log(earlier / later) / ((c - a) / 2)
    return third + (third - second) / math.expm1(rate * (c - b))


def _easy_start(equations: FixedPoint, level: int) -> State | None:
    """A solution at a small ratio, which is left in the parameters; None if the data are always separable."""
    for ratio in (1e-2, 3e-4, 1e-5, _SMALLEST_RATIO):
        equations.parameters[s.kappa] = ratio
        try:
            state = starting_state(first_guess(equations))
            iterate(at_level(equations, 0), state, 1e-2, spacing(equations, 0), budget=25)
            iterate(at_level(equations, level), state, 1e-4 if equations.exact else 1e-2, spacing(equations, level), 15)
        except NotConverged:
            continue
        return state
    if not equations.labels.continuous:
        return None
    raise NotConverged(f"no unpenalised solution was found even at p/m = {_SMALLEST_RATIO:g}")
