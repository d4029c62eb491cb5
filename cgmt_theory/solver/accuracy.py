"""Refines a root until finer rules confirm it, and measures what error is left."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from ..kernels.copies import KINK_NOISE
from .fixed_point import FixedPoint
from .newton import State, iterate, largest
from .search import at_level, spacing

_SAFETY = 3.0  # times the change that a finer rule makes
_STANDARD_ERRORS = 4.0  # of the Sobol replicates: 99.5% for Student's t with 7 degrees of freedom


@dataclass(frozen=True, eq=False)
class Root:
    equations: FixedPoint
    state: State
    outputs: Array
    rel_error: float
    level: int


def refined(equations: FixedPoint, state: State, tolerance: float) -> Root:
    """The best root that the rules allow, stopping at `tolerance`."""
    if state.drift() > 1:  # the error estimate relies on the Jacobian in every direction
        _renew_jacobian(equations, state, int(equations.exact and not equations.kernel.loss.smooth))
    return (_by_quadrature if equations.exact else _by_replicates)(equations, state, tolerance)


def _renew_jacobian(equations: FixedPoint, state: State, level: int) -> None:
    function = at_level(equations, level)
    state.refresh(function, values := function(state.x), spacing(equations, level))
    if largest(step := state.step(values)) < 0.1:
        state.advance(values, step)


def _converge(equations: FixedPoint, state: State, level: int, aim: float) -> None:
    """In a flat valley a rough Jacobian makes Newton's step look small, so there only a fine, near one counts."""
    for _ in range(8):
        iterate(at_level(equations, level), state, aim, spacing(equations, level))
        flat = max(state.conditioning, state.inverse_norm()) > 30
        if state.drift() < 1 and not flat or (state.drift() < 0.1 and state.spacing < 1e-4):
            return
        _renew_jacobian(equations, state, level)
    raise NotConverged("Newton's method keeps drifting")


def _by_quadrature(equations: FixedPoint, state: State, tolerance: float) -> Root:
    tolerance = min(tolerance, 1e-6)  # a looser one saves little, and could stop short in a flat valley
    best, floor = None, 10 * KINK_NOISE * equations.kernel.loss.kinked
    for level in range(1, equations.kernel.levels - 1):
        try:
            _converge(equations, state, level, max(tolerance / (8 if level == 1 else 30), _rounding(state) / 30))
            before = equations.outputs(state.x, state.values[-1])
            values = equations(state.x, level + 1).values
        except NotConverged:
            if best is None and level > 1:
                raise
            if best is None:
                continue
            break
        state.advance(values, step := state.step(values))
        outputs = equations.outputs(state.x, state.values[-1])
        change = max(largest((outputs - before) / equations.scales(outputs)), largest(step), equations.kernel.defect)
        change *= 1 if level == 1 else 3  # by now it may be noise, of which this is a single sample
        rounding = _rounding(state)
        root = Root(equations, replace(state), outputs, _SAFETY * change + rounding + floor, level + 1)
        if best is not None and best.rel_error / 3 < root.rel_error < 1e-5:
            # Rounding noise, which finer rules do not lessen. Either sample of it may be small by luck.
            return replace(root, rel_error=2 * max(root.rel_error, best.rel_error))
        best = root
        if _SAFETY * change <= max(tolerance - rounding, rounding):
            break
    assert best is not None
    return best


def _rounding(state: State) -> float:
    """What cut tails and rounding, which every level shares, do through the conditioning."""
    return 2e-12 * (10 + state.inverse_norm())


def _by_replicates(equations: FixedPoint, state: State, tolerance: float) -> Root:
    level, repeats = 1, 0
    while True:
        values, replicates = equations(state.x, level)
        assert replicates is not None
        step = state.step(values)
        if largest(step) > 0.1:
            iterate(at_level(equations, level), state, 1e-2, spacing(equations, level), budget=15)
            repeats += 1
            if repeats > 8:
                raise NotConverged("Newton's method did not settle on the Sobol rule")
            continue
        before = equations.outputs(state.x, values[-1])
        left_out, outputs = [_moved(equations, state, row) for row in replicates], _moved(equations, state, values)
        scales = equations.scales(outputs)
        sampling = _STANDARD_ERRORS * largest(np.std(left_out, axis=0) * math.sqrt(len(left_out) - 1) / scales)
        sampling *= 1.5 if equations.kernel.loss.kinked else 1  # a jumping curvature gives heavier tails
        # The Jacobian comes from a coarser rule, so a share of the last step may be wrong.
        unsettled = (0.1 if equations.kernel.loss.smooth else 0.3) * largest((outputs - before) / scales)
        last = level == equations.kernel.levels - 1
        finished = sampling + unsettled <= tolerance or (last and unsettled < sampling / 3) or repeats > 8
        more_points = not last and sampling > max(tolerance - unsettled, 0.8 * tolerance)
        if finished or not more_points or unsettled > 0.15 * tolerance:  # staying put reuses the points so far
            state.advance(values, step)
        if finished:
            return Root(equations, state, outputs, sampling + unsettled + 1e-9, level)
        if more_points:
            # Each level doubles the points, and the error falls at best in proportion.
            level = min(level + max(int(math.log2(sampling / tolerance) + 1), 1), equations.kernel.levels - 1)
        else:
            repeats += 1


def _moved(equations: FixedPoint, state: State, values: Array) -> Array:
    """The outputs after the Newton step that answers `values`."""
    step = state.step(values)
    return equations.outputs(state.x + step, values[-1] + state.jacobian[-1] @ step)


def with_moment_error(root: Root) -> Root:
    """Adds how far the outputs move under other estimates of moments that are not known exactly."""
    equations, state = root.equations, root.state
    if not equations.geometry.variants:
        return root
    level = int(equations.exact)
    base, shifts = equations(state.x, level).values - state.values, []
    for variant in equations.geometry.variants:
        if equations.lasso and variant.amplification != 1:  # dense, and off the diagonal has no first-order effect
            continue
        equations.use_geometry(variant)
        moved = _moved(equations, state, equations(state.x, level).values - base)
        shifts.append(variant.amplification * (moved - root.outputs))
    equations.use_geometry(equations.geometry)
    error = largest(np.array(shifts) / equations.scales(root.outputs))
    return replace(root, rel_error=root.rel_error + error)
