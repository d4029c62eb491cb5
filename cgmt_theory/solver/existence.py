"""The ratio p/m past which the unpenalised estimator does not exist."""

import math
from dataclasses import dataclass

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged
from ..symbolic import symbols as s
from .accuracy import refined
from .fixed_point import FixedPoint
from .newton import Residual, State
from .search import follow, rough_root, spacing

_SMALLEST_RATIO = 1e-6


@dataclass(frozen=True)
class Threshold:
    ratio: float
    rel_error: float
    nearest: Array | None  # the unknowns at the last point of the branch below the model's own ratio


def always_separable(equations: FixedPoint) -> bool:
    """Whether the labels are the sign of the latent, and some β gives every copy the latent as its score."""
    layout, signal = equations.compiled.system.layout, equations.signal
    if not (equations.exact and layout.signals) or equations.kernel.loss.g[-1] < 0:
        return False
    if equations.labels.continuous or equations.labels.error_rate(signal, signal, signal) > 1e-12:
        return False
    # With a huge multiplier on the fresh term, μ is the variance of the latent that the copies share exactly.
    hats = [1e13 if hat.name == "Vhat_D" else 1.0 for hat in equations.compiled.hats]
    return bool(equations.unknowns(np.array(equations.encode(hats)))["mu"] > (1 - 1e-10) * signal)


def follow_branch(equations: FixedPoint, decide: bool) -> Threshold:
    """Follow the unpenalised solution as its steps V grow without bound, with p/m as an unknown.

    With `decide`, stop once it is clear on which side of the threshold the model lies.
    """
    if always_separable(equations):
        return Threshold(0.0, 0.0, None)
    own = equations.parameters[s.kappa]
    level = 1
    noise = 1e-7 if equations.exact else 2e-3
    try:
        state = _easy_start(equations)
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
        branch = State(y, np.empty(0), at(start)(y))
        branch.refresh(at(start), branch.values, spacing(equations, level))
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


def _easy_start(equations: FixedPoint) -> State | None:
    """A solution at a small ratio, which is left in the parameters; None if the data are always separable."""
    for ratio in (1e-2, 3e-4, 1e-5, _SMALLEST_RATIO):
        equations.parameters[s.kappa] = ratio
        try:
            # Only a confirmed root will do: where the data are separable, the residual is small far away too.
            if (
                root := refined(equations, rough_root(equations), 1e-6 if equations.exact else 1.0)
            ).rel_error < 1e-3 or not equations.exact:
                return root.state
        except NotConverged:
            continue
    if not equations.labels.continuous:
        return None
    raise NotConverged(f"no unpenalised solution was found even at p/m = {_SMALLEST_RATIO:g}")
