"""Finds the root with no starting point, to the accuracy of the coarsest rule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from ..symbolic import symbols as s
from ..symbolic.nodes import Curvature, Gradient, Score
from .fixed_point import FixedPoint
from .newton import Residual, State, iterate

_FRESH_GRADIENT = Gradient()


def at_level(equations: FixedPoint, level: int) -> Residual:
    return lambda x: equations(x, level).values


def spacing(equations: FixedPoint, level: int) -> float:
    """Of finite differences: wide enough to rise above the noise of the rule."""
    if equations.kernel.loss.smooth:
        return 1e-6 if level and equations.exact else 1e-4
    return 1e-5 if level and equations.exact else 2e-2


def starting_state(x: Array) -> State:
    """With the Jacobian of plain fixed-point iteration."""
    return State(x, -np.eye(len(x) + 1, len(x)), np.zeros(len(x) + 1))


def first_guess(equations: FixedPoint) -> Array:
    """The multipliers of a mild fit, damped by the steps V that they imply."""
    compiled, model = equations.compiled, equations.model
    rows = 1.0 if model.k == math.inf else model.rows
    if equations.exact:  # each row has a gradient of about 0.4 and a curvature of about 0.16
        total = 0.4 * rows * (1 if model.weights is None else float(model.row_weights.mean()))
        typical = {Gradient: total**2, Curvature: 0.4 * total, Score: 0.4 * total / math.sqrt(1 + equations.signal / 3)}
        means = [typical.get(type(x), total) / (rows if x == _FRESH_GRADIENT else 1) for x in compiled.means]
    else:
        layout = compiled.system.layout
        definite = np.array([not term.between for term in layout.terms], dtype=float)
        coefficients = np.concatenate([definite, 0.3 * definite / rows, np.zeros(len(layout.signals))])
        means = equations.block_means(coefficients, 0).mean(0).tolist()
    undamped = compiled.hats_from_means(*means, *equations.parameters.values())
    degrees = [2 if hat.name.startswith("qhat") else 1 for hat in compiled.hats]

    def damped(factor: float) -> Array:
        try:
            return np.array(equations.encode([hat * factor**n for hat, n in zip(undamped, degrees, strict=True)]))
        except (ArithmeticError, ValueError):
            raise NotConverged("the loss is flat at small margins, which leaves nothing to start from") from None

    x = damped(1.0)
    for _ in range(4):
        bars = equations.bars(x)
        load = sum(
            bars[index] * undamped[compiled.curvatures[term]] / (rows if term.pattern == "identity" else 1)
            for term, index in compiled.steps.items()
        )
        x = damped(1 / (1 + max(load, 0) * equations.parameters[s.kappa]))
    if not equations.kernel.loss.smooth:  # scores that fall short of the kinks may meet no curvature at all
        variance = sum(value for bar, value in zip(compiled.bars, bars, strict=True) if bar.name[0] == "q")
        hats = equations.decode(x)
        for index in compiled.curvatures.values():
            hats[index] *= min(math.sqrt(max(variance, 1e-30) / 0.3), 1)
        x = np.array(equations.encode(hats))
    return x


def rough_root(equations: FixedPoint, relaxations: int = 0) -> State:
    """`relaxations` are steps of damped fixed-point iteration, which cross plateaus that stop Newton's method."""
    x = first_guess(equations)
    for _ in range(relaxations):
        x = x + np.clip(equations(x, 0).values[:-1] / 3, -1, 1)
    state = starting_state(x)
    iterate(at_level(equations, 0), state, 5e-3, spacing(equations, 0), budget=45)
    return state


def by_continuation(equations: FixedPoint, level: int) -> State:
    """From a ridge so strong that the problem is easy, down to the model's own."""
    target = equations.parameters[s.lam]
    guess = equations.decode(first_guess(equations))
    curvature = sum(abs(guess[equations.compiled.curvatures[term]]) * size for term, size in equations.sizes.items())
    easy = 10 * (curvature + 1 / equations.model.kappa + equations.parameters.get(s.l1, 0) ** 2)
    lowest = 1e-2 * target or 1e-14 * easy

    def at(log_excess: float) -> Residual:
        equations.parameters[s.lam] = target + math.exp(log_excess)
        return at_level(equations, level)

    try:
        function = at(math.log(easy))
        state = starting_state(first_guess(equations))
        iterate(function, state, 1e-2, spacing(equations, level))
        for _ in follow(
            at, state, math.log(easy), min(math.log(lowest), math.log(easy)), 1e-2, spacing(equations, level)
        ):
            pass
    finally:
        equations.parameters[s.lam] = target
    return state


def follow(
    at: Callable[[float], Residual], state: State, start: float, end: float, tolerance: float, spacing: float
) -> Iterator[float]:
    """Carry a root along a parameter, with steps that adapt, yielding each value reached."""
    stride, slope, position = 1.5, np.zeros(len(state.x)), start
    while position != end:
        reached = end if abs(end - position) <= stride else position + math.copysign(stride, end - position)
        trial = replace(state, x=state.x + slope * (reached - position))
        try:
            iterate(at(reached), trial, tolerance, spacing, budget=16)
        except NotConverged:
            stride /= 3
            if stride < 0.02:
                raise
            continue
        slope = (trial.x - state.x) / (reached - position)
        vars(state).update(vars(trial))
        position, stride = reached, min(1.5 * stride, 3.5)
        yield position
