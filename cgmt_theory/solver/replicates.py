"""Refines a root whose expectations are sampled, and measures its error by their replicates."""

import math
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from .fixed_point import FixedPoint
from .newton import State, iterate, largest
from .root import Root, moved
from .search import at_level, spacing
from .secants import Secants, settle

_STANDARD_ERRORS = 4.5  # of the Sobol replicates: 99.7% for Student's t with 7 degrees of freedom
_MOST_REPEATS = 6  # of passes that add no points
_TABLES = 1e-5  # what the tables of the latent's law, and the floors under the multipliers, leave


class _Answer(NamedTuple):
    """The step that answers a rule's residual, the outputs after it and their doubt, and those of each replicate."""

    step: Array
    outputs: Array
    doubt: Array
    left_out: list[Array]


def by_replicates(equations: FixedPoint, state: State, tolerance: float) -> Root:
    """The best root that the rules allow, stopping at `tolerance`."""
    integrator, repeats, least = equations.integrator, 0, 0.0
    level = 1
    if isinstance(state, Secants) and tolerance < 5e-3:  # the error is dear to measure, so the first pass only steps
        coarse, values = at_level(equations, 0), equations(state.x, min(2, integrator.levels - 1)).values
        state.advance(values, state.answers(coarse, coarse(state.x), values, 1e-3)[-1][0])
        level = min(4 if tolerance < 2e-3 else 2, integrator.levels - 1)
    while True:
        values, replicates = equations(state.x, level)
        assert replicates is not None
        if not isinstance(state, Secants) and largest(state.step(values)) > 0.1:
            iterate(at_level(equations, min(level, 4)), state, 1e-2, spacing(equations, level), budget=15)
            if (repeats := repeats + 1) > _MOST_REPEATS:
                raise NotConverged("Newton's method did not settle on the Sobol rule")
            continue
        if not isinstance(state, Secants) and state.drift() > 0.15:
            coarse = at_level(equations, 0)
            state.refresh(coarse, coarse(state.x), spacing(equations, 0))
        step, outputs, doubt, left_out = _answer(equations, state, values, replicates)
        scales = equations.scales(outputs)
        sampling = _STANDARD_ERRORS * largest(np.std(left_out, axis=0) * math.sqrt(len(left_out) - 1) / scales)
        # A jumping curvature gives heavier tails, and a spread that falls faster than points are added is luck.
        sampling = max(sampling * (1.5 if integrator.loss.kinked else 1), least)
        unsettled = largest(doubt / scales) + _TABLES
        last = level == integrator.levels - 1
        finished = sampling + unsettled <= tolerance or (last and unsettled < sampling / 3) or repeats >= _MOST_REPEATS
        more_points = not last and sampling > max(tolerance - unsettled, 0.8 * tolerance)
        if finished or not more_points or unsettled > 0.3 * tolerance:  # staying put reuses the points so far
            state.advance(values, step)
        if finished:
            return Root(equations, state, outputs, sampling + unsettled, level)
        if more_points:
            # Each level doubles the points, and the error falls at best in proportion. With many unknowns it is
            # dear to measure, so that it pays to overshoot.
            rate = 0.65 if isinstance(state, Secants) else 1
            added = min(int(math.log2(max(sampling / tolerance, 1)) / rate + 1), integrator.levels - 1 - level)
            level, least = level + added, 0.7 * sampling / 2**added
        else:
            repeats += 1 + 2 * last


def _answer(equations: FixedPoint, state: State, values: Array, replicates: Array) -> _Answer:
    # The Jacobian comes from a coarser rule, so a share of the step may be wrong.
    before, share = equations.outputs(state.x, values[-1]), 0.1 if equations.integrator.loss.smooth else 0.3
    if not isinstance(state, Secants):
        flatness = max(state.conditioning, state.inverse_norm())
        share = max(share, min(state.spacing * flatness, 2))  # wide differences mislead in a flat valley
        found, left_out = moved(equations, state, values), [moved(equations, state, row) for row in replicates]
        return _Answer(state.step(values), found, share * np.abs(found - before), left_out)
    coarse = at_level(equations, 0)
    base = coarse(state.x)

    def outputs(answer: tuple[Array, float]) -> Array:
        return equations.outputs(state.x + answer[0], answer[1])

    *_, earlier, best = state.answers(coarse, base, values, 1e-4)
    # The deviations are magnified, to rise above the jumps of the coarse rule.
    deviations = replicates - values
    factor, left_out = 0.05 / (largest(deviations) + 1e-100), []
    for deviation in deviations:
        step, loss = state.answers(coarse, base, factor * deviation, 3e-3)[-1]
        left_out.append(outputs((step / factor, values[-1] + loss / factor)))
    found = outputs(best)
    return _Answer(best[0], found, share * np.abs(found - before) + 2 * np.abs(found - outputs(earlier)), left_out)


def settled(equations: FixedPoint, state: Secants, tolerance: float) -> Root:
    """A root by Anderson's method: on the coarsest rule first, and then refined."""
    settle(at_level(equations, 0), state, 2e-3 if equations.integrator.loss.smooth else 2e-2)
    return by_replicates(equations, state, tolerance)
