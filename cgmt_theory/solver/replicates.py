"""Refines a root whose expectations are sampled, and measures its error by their replicates."""

import math

import numpy as np

from ..errors import NotConverged
from .fixed_point import FixedPoint
from .newton import State, iterate, largest
from .root import Root, moved
from .search import at_level, spacing

_STANDARD_ERRORS = 4.0  # of the Sobol replicates: 99.5% for Student's t with 7 degrees of freedom


def by_replicates(equations: FixedPoint, state: State, tolerance: float) -> Root:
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
        left_out, outputs = [moved(equations, state, row) for row in replicates], moved(equations, state, values)
        scales = equations.scales(outputs)
        sampling = _STANDARD_ERRORS * largest(np.std(left_out, axis=0) * math.sqrt(len(left_out) - 1) / scales)
        sampling *= 1.5 if equations.integrator.loss.kinked else 1  # a jumping curvature gives heavier tails
        # The Jacobian comes from a coarser rule, so a share of the last step may be wrong.
        unsettled = (0.1 if equations.integrator.loss.smooth else 0.3) * largest((outputs - before) / scales)
        last = level == equations.integrator.levels - 1
        finished = sampling + unsettled <= tolerance or (last and unsettled < sampling / 3) or repeats > 8
        more_points = not last and sampling > max(tolerance - unsettled, 0.8 * tolerance)
        if finished or not more_points or unsettled > 0.15 * tolerance:  # staying put reuses the points so far
            state.advance(values, step)
        if finished:
            return Root(equations, state, outputs, sampling + unsettled + 1e-9, level)
        if more_points:
            # Each level doubles the points, and the error falls at best in proportion.
            level = min(level + max(int(math.log2(sampling / tolerance) + 1), 1), equations.integrator.levels - 1)
        else:
            repeats += 1
