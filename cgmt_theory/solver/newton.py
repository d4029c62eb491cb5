"""A damped quasi-Newton iteration for small systems."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgesv

from ..errors import NotConverged
from ..model.inputs import Array

# Gives the residual, followed by any extra values whose derivatives the Jacobian should track too.
Residual = Callable[[Array], Array]


@dataclass
class State:
    x: Array
    jacobian: Array
    values: Array  # at the last evaluation, carried to x by the Jacobian
    differenced: bool = False  # whether the Jacobian came from finite differences at some time

    def step(self, values: Array) -> Array:
        count = len(self.x)
        if not count:
            return values[:0]
        *_, step, singular = dgesv(self.jacobian[:count], values[:count])  # a fifth of np.linalg's overhead
        if singular:
            raise NotConverged("the Jacobian of the equations is singular")
        return -step

    def advance(self, values: Array, step: Array) -> None:
        self.x, self.values = self.x + step, values + self.jacobian @ step


def differences(function: Residual, x: Array, values: Array, spacing: float) -> Array:
    columns = [(function(x + spacing * unit) - values) / spacing for unit in np.eye(len(x))]
    return np.array(columns).reshape(len(x), len(values)).T


def largest(vector: Array) -> float:
    return max(map(abs, vector.ravel().tolist()), default=0.0)


def iterate(function: Residual, state: State, tolerance: float, spacing: float, budget: int = 60) -> None:
    """Move `state` until Newton's step, which is then taken unchecked, should leave less than `tolerance`.

    Broyden's update serves while it makes progress, and finite differences replace it when it does not.
    """
    values = function(state.x)
    radius, fresh, slow, rate = 3.0, False, 0, 0.3
    for _ in range(budget):
        step = state.step(values)
        length = largest(step)
        if length * rate <= tolerance:
            state.advance(values, step)
            return
        share = min(1.0, radius / length)
        try:
            trial = function(state.x + share * step)
            contraction = largest(state.step(trial)) / length
        except NotConverged:
            trial, contraction = None, np.inf
        count = len(step)
        # Newton's own measure of progress is the better one in a flat valley, where the residual barely falls.
        if trial is not None and (
            contraction < 1 - share / 8 or np.linalg.norm(trial[:count]) < (1 - share / 8) * np.linalg.norm(values[:count])
        ):
            step *= share
            state.jacobian = state.jacobian + (trial - values - state.jacobian @ step)[:, None] * (step / (step @ step))
            state.x, values, fresh = state.x + step, trial, False
            radius = min(max(radius, 2 * share * length), 5.0)
            rate = min(max(contraction, 1e-3), 1.0)
            slow = slow + 1 if contraction > 0.6 else 0
            if slow < 3:
                continue
        elif fresh or trial is None:
            radius = share * length / 3
            if radius < min(1e-3, length / 100):
                break
            if fresh:
                continue
        state.jacobian, state.differenced = differences(function, state.x, values, spacing), True
        fresh, slow = True, 0
    raise NotConverged("Newton's method did not converge")
