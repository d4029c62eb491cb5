"""From a problem to its root: the order in which strategies are tried."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from ..errors import NoMinimiser, NotConverged, TooLarge
from ..symbolic import symbols as s
from ..symbolic.problem import Stage
from ..symbolic.system import System
from .accuracy import refined, with_moment_error, with_test_error
from .compiled import compiled
from .existence import always_separable, follow_branch
from .faint import Boosted, may_be_faint
from .fixed_point import FixedPoint
from .newton import State
from .replicates import settled
from .root import Root
from .search import at_level, by_continuation, first_guess, relaxed_root, rough_root, starting_state
from .secants import Secants, has_many, settle

WORST = 1e-3  # the error above which a solve raises, unless it was given a tolerance


def find_root(equations: FixedPoint, tolerance: float | None = None, start: State | None = None) -> Root:
    """Where quadrature fails, sampling whole blocks may still reach its looser aim."""
    try:
        return _root(equations, tolerance, start)
    except NotConverged:
        if equations.exact and not equations.unpenalised and (tolerance or WORST) >= WORST:
            with contextlib.suppress(NotConverged, TooLarge):
                if sampled := _before_reduction(equations):
                    return _root(sampled, tolerance, None)
        raise


def _before_reduction(equations: FixedPoint) -> FixedPoint | None:
    """The stationarity equations, whose expectations are over whole blocks; None if a block is infinite."""
    binding = equations.binding
    stages = [step.stage for step in binding.steps]
    if Stage.STATIONARY not in stages or equations.model.k == math.inf:
        return None
    *_, system = steps = binding.steps[: stages.index(Stage.STATIONARY) + 1]
    assert isinstance(system, System)
    return FixedPoint(replace(binding, steps=steps, system=system, compiled=compiled(system)))


def _root(equations: FixedPoint, tolerance: float | None, start: State | None) -> Root:
    aim, worst = (equations.integrator.aim, WORST) if tolerance is None else (tolerance, tolerance)
    root = _without_jacobian(equations, aim, start) if has_many(equations) else _any_root(equations, aim, worst, start)
    bent = equations.compiled.intercept and not equations.integrator.loss.smooth
    if bent and equations.along_intercept(root.equations.free(root.state.x)).flat:
        raise NoMinimiser(
            "no minimiser exists that is unique: no score reaches a kink or a bend of the loss, so the objective "
            "is flat in the intercept; take a smaller lam, a smooth loss, or intercept=False"
        )
    if (root := with_test_error(root)).rel_error > worst:
        remedy = f"pass tolerance={min(root.rel_error * 2, 0.1):.0e} to solve, curve or tune to accept that"
        raise NotConverged(
            f"the solve reached a relative error of {root.rel_error:.1e}, not {worst:.1e}; "
            + (remedy if root.rel_error <= 0.1 else "take a larger lam, or use simulate")
        )
    return with_moment_error(root)


def _any_root(equations: FixedPoint, aim: float, worst: float, start: State | None) -> Root:
    if equations.unpenalised and always_separable(equations):
        _below_threshold(equations)  # raises, with the reason
    if start is not None:
        with contextlib.suppress(NotConverged):
            if (root := refined(equations, start, aim)).rel_error <= worst or _only_noisy(root):
                return root
    with contextlib.suppress(NotConverged):
        root = refined(equations, rough_root(equations), aim)
        if root.rel_error <= worst or _only_noisy(root):
            return root
    if equations.unpenalised:
        if may_be_faint(equations):
            with contextlib.suppress(NotConverged):
                return refined(boosted := Boosted(equations.binding), boosted.start(), aim)
        try:
            return refined(equations, _below_threshold(equations), aim)
        except NotConverged as error:
            tiny = "; with k = inf the loss at the minimiser can be too small for a float"
            cause = f"{error}{tiny * (equations.model.k == math.inf)}"
            raise NotConverged(f"no solution was found at lam = 0: {cause}; take lam > 0") from None
    lam = equations.parameters[s.lam]
    try:
        with contextlib.suppress(NotConverged):
            return refined(equations, relaxed_root(equations, first_guess(equations).x), aim)
        with contextlib.suppress(NotConverged):
            return refined(equations, by_continuation(equations, 0), aim)
        return refined(equations, by_continuation(equations, 1), aim)
    except NotConverged as error:
        remedy = (
            "Most scores may rest on the loss's kink, as when β̂ vanishes. Take a smooth loss, or use simulate"
            if equations.integrator.loss.kinked
            else f"If some directions have no penalty, the data may be separable along them. Take lam above {lam:g}"
        )
        raise NotConverged(f"no solution was found, even by continuation in the ridge: {error}. {remedy}") from None


def _only_noisy(root: Root) -> bool:
    """Whether its error is that of sampling, which no other start would lessen."""
    return not root.equations.exact and (root.rel_error < 0.02 or not root.equations.unpenalised)


def _without_jacobian(equations: FixedPoint, aim: float, start: State | None) -> Root:
    if isinstance(start, Secants):
        with contextlib.suppress(NotConverged):
            return settled(equations, start, aim)
    with contextlib.suppress(NotConverged):
        return settled(equations, Secants.at(first_guess(equations).x), aim)
    lam = equations.parameters[s.lam]
    state = Secants.at(first_guess(equations.with_parameter(s.lam, lam + 1)).x)
    try:
        for excess in np.geomspace(1, 1e-8, 13):
            if excess > lam:
                settle(at_level(equations.with_parameter(s.lam, lam + excess), 0), state, 3e-2, budget=25)
        return settled(equations, state, aim)
    except NotConverged as error:
        raise NotConverged(
            f"no solution was found, even by continuation from a strong ridge: {error}. The data may be separable, "
            f"which cannot be decided with {len(state.x)} unknowns. Take lam above {lam:g}"
        ) from None


def _below_threshold(equations: FixedPoint) -> State:
    ratio, threshold = equations.model.kappa, follow_branch(equations, decide=True)
    if abs(ratio - threshold.ratio) <= threshold.ratio * threshold.rel_error:
        threshold = follow_branch(equations, decide=False)
    if ratio > threshold.ratio * (1 + threshold.rel_error):
        shown = f"{threshold.ratio:.{max(2, round(-math.log10(threshold.rel_error + 1e-6)))}g}"
        if equations.integrator.loss.g[equations.integrator.loss.u < 50][-1] > 0 and not equations.layout.mixed:
            cause = "no minimiser exists: the training data are separable"
        else:
            cause = "no minimiser exists that is unique: the training data can be fitted exactly"
        raise NoMinimiser(f"{cause}, since lam = 0 and p/m = {ratio:g} is past the threshold {shown}; take lam > 0")
    if ratio > threshold.ratio * (1 - threshold.rel_error) or threshold.nearest is None:
        raise NotConverged(
            f"p/m = {ratio:g} is too close to the existence threshold {threshold.ratio:g} to tell "
            "whether a minimiser exists"
        )
    return starting_state(threshold.nearest)
