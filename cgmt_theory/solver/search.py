"""Finds the root with no starting point, to the accuracy of the coarsest rule."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from ..kernels.features import Value
from ..structure.layout import Meaning
from ..symbolic import symbols as s
from ..symbolic.symbols import Role
from .coordinates import Packing
from .fixed_point import FixedPoint
from .newton import Residual, State, iterate, relax
from .secants import Secants, has_too_many


def at_level(equations: FixedPoint, level: int) -> Residual:
    return lambda x: equations(x, level).values


def spacing(equations: FixedPoint, level: int) -> float:
    """Of finite differences: wide enough to rise above the noise of the rule."""
    if equations.integrator.loss.smooth:
        return 1e-6 if level and equations.exact else 1e-4
    return 2e-2 if not equations.exact else 1e-5 if level else 1e-3


def starting_state(x: Array) -> State:
    """With the Jacobian of plain fixed-point iteration."""
    return State(x, -np.eye(len(x) + 1, len(x)), np.zeros(len(x) + 1))


def first_guess(equations: FixedPoint) -> State:
    """The multipliers of a mild fit, damped by the steps V that they imply, with the Jacobian of that damping."""
    compiled, encode = equations.compiled, equations.encode
    try:
        free = undamped = _mild_fit(equations)
        for _ in range(4):
            free = _damped(equations, undamped, free)
        if not equations.integrator.loss.smooth:  # scores that fall short of the kinks may meet no curvature at all
            orders = zip(compiled.orders, equations.orders(free), strict=True)
            variance = sum(np.max(value) for x, value in orders if x.role is Role.VARIANCE)
            shares = {Role.CURVATURE: min(math.sqrt(max(variance, 1e-30) / 0.3), 1)}
            free = [value * shares.get(x.role, 1) for x, value in zip(compiled.free, free, strict=True)]
        if compiled.intercept and (breaks := equations.integrator.loss.function.breaks):
            free[-1] = min(max(free[-1], -abs(breaks[-1])), abs(breaks[-1]))  # or a class might meet no loss at all
        state = (Secants.at if has_too_many(equations) else starting_state)(np.array(encode(free)))
        cheap = all(isinstance(x, np.ndarray) and x.ndim == 1 for x in equations.geometry.block.matrices.values())
        if equations.integrator.loss.smooth and cheap and len(compiled.orders) > 3:  # beside an integral
            nearby = [state.x, *(state.x + 1e-4 * np.eye(len(state.x)))]
            mapped = np.array([encode(_damped(equations, undamped, equations.free(x))) for x in nearby])
            state.jacobian[:-1] += 0.7 * (mapped[1:] - mapped[0]).T / 1e-4  # other losses saturate, and respond less
        return state
    except (ArithmeticError, ValueError):
        raise NotConverged("the loss is flat at small margins, which leaves nothing to start from") from None


def _rows(equations: FixedPoint) -> float:
    return 1.0 if equations.model.k == math.inf else equations.model.rows


def _mild_fit(equations: FixedPoint) -> list[Value]:
    compiled, weight = equations.compiled, _rows(equations) * float(equations.model.row_weights.mean())
    mild = {Role.VARIANCE: 1.0, Role.STEP: 0.3 / weight, Role.OVERLAP: 0.0}
    # Where the loss has curvature at a margin of 0, the rows may as well share nothing, which is far quicker.
    apart = equations.integrator.loss.curved_at_zero and not equations.layout.own_labels
    axes = {population.axis for population in equations.layout.populations if apart}
    shapes = Packing(compiled.orders, equations.options).shapes
    orders = [
        mild[x.role] * (x.term not in axes) * (np.eye(n[0]) if len(n) == 2 else np.ones(n) if n else 1)
        for x, n in zip(compiled.orders, shapes, strict=True)
    ]
    scalars = equations.block_scalars([0.0] * compiled.intercept, orders)
    averages = equations.integrator(scalars, 0)
    return equations.mapped(scalars, averages if equations.exact else averages.mean(0))[0]


def _damped(equations: FixedPoint, undamped: Sequence[Value], free: Sequence[Value]) -> list[Value]:
    """As the squared loss would damp the multipliers, under the steps that `free` gives."""
    compiled, load = equations.compiled, 0.0
    steps = {x.owner: y for x, y in zip(compiled.orders, equations.orders(free), strict=True) if x.role is Role.STEP}
    for x, value in zip(compiled.free, undamped, strict=True):
        if x.role is Role.CURVATURE and x.term and x.owner in steps:
            load += (np.vdot(steps[x.owner], value) if x.term.is_family else steps[x.owner] * value) / (
                _rows(equations) if x.term.meaning is Meaning.FRESH else 1
            )
    factor = 1 / (1 + max(float(load), 0) * equations.parameters[s.kappa])
    return [value * factor**x.role.degree for x, value in zip(compiled.free, undamped, strict=True)]


def rough_root(equations: FixedPoint, state: State | None = None) -> State:
    """By Newton's method, from `state` or a first guess. From a guess it soon gives up, since relaxation is surer."""
    budget, state = 45 if state or not equations.exact else 22, state or first_guess(equations)
    iterate(at_level(equations, 0), state, 5e-3, spacing(equations, 0), budget)
    if state.drift() > 0.1:  # differences taken on the way are too far off to serve the finer rules
        state.origin = None
    return state


def relaxed_root(equations: FixedPoint, x: Array) -> State:
    relax(at_level(equations, 0), state := starting_state(x), spacing(equations, 0))
    return rough_root(equations, state)


def by_continuation(equations: FixedPoint, level: int) -> State:
    """From a ridge at which the problem is easy, to the model's own."""
    target, guess = (
        equations.parameters[s.lam],
        zip(equations.compiled.free, equations.free(first_guess(equations).x), strict=True),
    )
    curvature = sum(
        np.abs(value).max() * equations.sizes[x.term] for x, value in guess if x.term and x.role is Role.CURVATURE
    )
    easy = 10 * (curvature + 1 / equations.model.kappa + equations.parameters.get(s.l1, 0) ** 2)
    base, start, end = target, math.log(easy), math.log(min(1e-2 * target or 1e-14 * easy, easy))
    if equations.compiled.intercept and target > easy / 100:  # a strong one presses the scores onto a kink
        base, start, end = 0.0, math.log(easy / 300), math.log(target)

    def at(log_excess: float) -> Residual:
        return at_level(equations.with_parameter(s.lam, base + math.exp(log_excess)), level)

    state, width = first_guess(equations.with_parameter(s.lam, base + math.exp(start))), spacing(equations, level)
    iterate(at(start), state, 1e-2, width)
    for _ in follow(at, state, start, end, 1e-2, width):
        pass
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
