"""Finds the root with no starting point, to the accuracy of the coarsest rule."""

import math
from collections.abc import Callable

import numpy as np

from ..errors import NotConverged
from ..model.inputs import Array
from ..symbolic import symbols as s
from .fixed_point import FixedPoint
from .newton import Residual, State, iterate


def at_level(equations: FixedPoint, level: int) -> Residual:
    return lambda x: equations(x, level).values


def spacing(equations: FixedPoint, level: int) -> float:
    """Of finite differences: wide enough to rise above the noise of the rule."""
    if equations.kernel.loss.smooth:
        return 1e-6 if level and equations.exact else 1e-4
    return 1e-5 if level and equations.exact else 2e-2


def starting_state(x: Array, extra: int = 1) -> State:
    """With the Jacobian of plain fixed-point iteration."""
    return State(x, -np.eye(len(x) + extra, len(x)), np.zeros(len(x) + extra))


def first_guess(equations: FixedPoint) -> Array:
    """The multipliers of a mild, undamped fit, damped by the steps V that they imply."""
    layout, hats = equations.compiled.system.layout, equations.compiled.hats
    definite = np.array([not term.between for term in layout.terms], dtype=float)
    rows = 1.0 if equations.model.k == math.inf else equations.model.rows
    if equations.exact:
        weight = float(equations.model.row_weights.mean())
        sizes = [0.4 * weight * rows if mean.args or mean.degree == 1 else 0.4 * weight * rows**0.5 for mean in equations.compiled.means]
        kinds = {"Curvature": 0.4, "Score": 0.4 / math.sqrt(1 + equations.signal / 3)}
        means = np.array([
            size**mean.degree * kinds.get(type(mean).__name__, 1.0)
            for size, mean in zip(sizes, equations.compiled.means, strict=True)
        ])  # fmt: skip
    else:
        coefficients = np.concatenate([definite, 0.3 * definite / rows, np.zeros(len(layout.signals))])
        means = equations.block_means(coefficients, 0).mean(0)
    undamped = np.array(equations.compiled.hats_from_means(*means, *equations.parameters.values()), dtype=float)
    degrees = np.array([2 if hat.name.startswith("qhat") else 1 for hat in hats])
    steps = [equations.compiled.bars.index(x) if (x := s.unknown("V", t)) in equations.compiled.bars else None for t in layout.terms]
    curvatures = [undamped[hats.index(s.unknown("Vhat", term))] for term in layout.terms]
    coherence = [1 / rows if term.pattern == "identity" else 1.0 for term in layout.terms]
    damping = 1.0
    for _ in range(4):
        bars = equations.bars(equations.encode(undamped * damping**degrees))
        load = sum(bars[i] * c * w for i, c, w in zip(steps, curvatures, coherence, strict=True) if i is not None)
        damping = 1 / (1 + max(load, 0) * equations.parameters[s.kappa])
    return equations.encode(undamped * damping**degrees)


def rough_root(equations: FixedPoint, start: State | None = None) -> State:
    state = start or starting_state(first_guess(equations))
    iterate(at_level(equations, 0), state, rough_tolerance(equations), spacing(equations, 0), budget=45)
    return state


def rough_tolerance(equations: FixedPoint) -> float:
    return 2e-3 if equations.kernel.loss.smooth else 2e-2


def by_continuation(equations: FixedPoint, level: int) -> State:
    """From a ridge so strong that the problem is easy, down to the model's own."""
    target = equations.parameters[s.lam]
    guess = equations.decode(first_guess(equations))
    hats = equations.compiled.hats
    curvature = sum(abs(guess[hats.index(s.unknown("Vhat", term))]) * size for term, size in equations.sizes.items())
    easy = 10 * (curvature + 1 / equations.model.kappa + equations.parameters.get(s.l1, 0) ** 2)
    lowest = 1e-2 * target or 1e-14 * easy

    def at(log_excess: float) -> Residual:
        equations.parameters[s.lam] = target + math.exp(log_excess)
        return at_level(equations, level)

    try:
        function = at(math.log(easy))
        state = starting_state(first_guess(equations))
        iterate(function, state, 1e-2, spacing(equations, level))
        for _ in follow(at, state, math.log(easy), min(math.log(lowest), math.log(easy)), 1e-2, spacing(equations, level)):
            pass
    finally:
        equations.parameters[s.lam] = target
    return state


def follow(at: Callable[[float], Residual], state: State, start: float, end: float, tolerance: float, spacing: float):  # type: ignore[no-untyped-def]
    """Carry a root along a parameter, with steps that adapt, yielding each value reached."""
    stride, slope, position = 1.5, np.zeros(len(state.x)), start
    while position != end:
        reached = end if abs(end - position) <= stride else position + math.copysign(stride, end - position)
        trial = State(state.x + slope * (reached - position), state.jacobian, state.values, state.differenced)
        try:
            iterate(at(reached), trial, tolerance, spacing, budget=16)
        except NotConverged:
            stride /= 3
            if stride < 0.02:
                raise
            continue
        slope = (trial.x - state.x) / (reached - position)
        state.x, state.jacobian, state.values, state.differenced = trial.x, trial.jacobian, trial.values, trial.differenced
        position, stride = reached, min(1.5 * stride, 3.5)
        yield position
