"""Refines a root until finer rules confirm it, and measures what error is left."""

import math
from dataclasses import replace

import numpy as np

from ..errors import NotConverged
from ..model.outputs import Outputs, by_name
from .fixed_point import FixedPoint
from .newton import State, iterate, largest
from .replicates import by_replicates
from .root import Root, moved
from .scores import Scores
from .search import at_level, spacing

_SAFETY = 3.0  # times the change that a finer rule makes


def refined(equations: FixedPoint, state: State, tolerance: float) -> Root:
    """The best root that the rules allow, stopping at `tolerance`."""
    if state.drift() > 1:  # the error estimate relies on the Jacobian in every direction
        _renew_jacobian(equations, state, level=0)
    return (_by_quadrature if equations.exact else by_replicates)(equations, state, tolerance)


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
    best, floor = None, equations.integrator.floor
    for level in range(1, equations.integrator.levels - 1):
        try:
            _converge(
                equations, state, level, max(tolerance / (8 if level == 1 else 30), _rounding(equations, state) / 30)
            )
            before = equations.outputs(state.x, state.values[-1])
            values = equations(state.x, level + 1).values
            outputs = moved(equations, state, values)
        except NotConverged:
            if best is None and level > 1:
                raise
            if best is None:
                continue
            break
        state.advance(values, step := state.step(values))
        change = max(
            largest((outputs - before) / equations.scales(outputs)), largest(step), equations.integrator.defect
        )
        found = Outputs(**by_name(np.abs(outputs)))
        change *= 1 if level == 1 else 3  # by now it may be noise, of which this is a single sample
        # The error rates see an intercept against the spread of the scores, however small that is.
        spread = max(math.sqrt(found.variance), 0.1 * found.intercept) if found.intercept else math.inf
        rounding = _rounding(equations, state) * (1 + 0.3 / spread)
        root = Root(
            equations,
            replace(state),
            outputs,
            _SAFETY * change + rounding + floor + equations.integrator.bias,
            level + 1,
        )
        if best is not None and best.rel_error / 3 < root.rel_error < 1e-5:
            # Rounding noise, which finer rules do not lessen. Either sample of it may be small by luck.
            return replace(root, rel_error=2 * max(root.rel_error, best.rel_error))
        best = root
        if _SAFETY * change <= max(tolerance - rounding, rounding):
            break
    assert best is not None
    return best


def _rounding(equations: FixedPoint, state: State) -> float:
    """What the errors that every level shares do through the conditioning."""
    return equations.integrator.rounding * (10 + state.inverse_norm())


def with_moment_error(root: Root) -> Root:
    """Adds the error of moments that are not known exactly, which no solve can lessen."""
    equations, state, shifts = root.equations, root.state, [np.zeros(len(root.outputs))]
    if variants := equations.geometry.variants:
        base = equations(state.x, level := int(equations.exact)).values - state.values
        for variant in variants:
            if equations.lasso and variant.amplification != 1:  # dense, and off the diagonal has no first-order effect
                continue
            varied = equations.with_arrays(variant.arrays)
            shifts.append(
                variant.amplification * (moved(varied, state, varied(state.x, level).values - base) - root.outputs)
            )
        return replace(root, rel_error=root.rel_error + largest(np.array(shifts) / equations.scales(root.outputs)))
    return root


def with_test_error(root: Root) -> Root:
    """Adds the error of the average over what the test copies draw."""
    equations = root.equations
    if equations.model.test_augmentation is None:
        return root
    outputs, scales = (Outputs(**by_name(x)) for x in (root.outputs, equations.scales(root.outputs)))
    fitted = equations.fitted(root.state.x)

    def scores(nodes: int) -> list[Scores]:
        return equations.test_errors.scores(outputs.overlap, outputs.variance, lambda: fitted, nodes)

    sizes = [scales.test_error, scales.excess_error, scales.positive_error, scales.negative_error]
    error = largest(equations.test_errors.uncertainty(scores, outputs.intercept) / sizes)
    return replace(root, rel_error=root.rel_error + error)
