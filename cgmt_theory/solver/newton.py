"""A damped quasi-Newton iteration for small systems."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgesv

from ..basics.inputs import Array
from ..errors import NotConverged

# Gives the residual, followed by any extra values whose derivatives the Jacobian should track too.
Residual = Callable[[Array], Array]


_NOISE = 1e-5


@dataclass
class State:
    x: Array
    jacobian: Array
    values: Array  # at the last evaluation, carried to x by the Jacobian
    # The last finite differences: where they were taken, their spacing, and the norm of their inverse.
    origin: Array | None = None
    spacing: float = math.inf
    conditioning: float = math.inf

    def refresh(self, function: Residual, values: Array, spacing: float) -> None:
        """Take the Jacobian by differences, which are central if it has been close to singular."""
        moves = spacing * np.eye(len(self.x))
        if 1e3 < self.conditioning < math.inf and spacing < 1e-4:
            columns = [(function(self.x + 30 * d) - function(self.x - 30 * d)) / (60 * spacing) for d in moves]
        else:
            columns = [(function(self.x + d) - values) / spacing for d in moves]
        self.jacobian = np.array(columns).reshape(len(self.x), len(values)).T
        self.origin, self.spacing = self.x, spacing
        try:
            self.conditioning = self.inverse_norm()
        except NotConverged:
            self.conditioning = math.inf

    def update(self, move: Array, surprise: Array) -> None:
        """Broyden's update, for a move that changed the values by `surprise` more than the Jacobian foretold."""
        self.jacobian = self.jacobian + surprise[:, None] * (move / (move @ move))

    def inverse_norm(self) -> float:
        return max((sum(map(abs, row)) for row in self.step(np.eye(len(self.x))).tolist()), default=0.0)

    def drift(self) -> float:
        """How far x is from the last finite differences."""
        return math.inf if self.origin is None else largest(self.x - self.origin)

    def step(self, values: Array) -> Array:
        count = len(self.x)
        return -solved(self.jacobian[:count], values[:count]) if count else values[:0]

    def advance(self, values: Array, step: Array) -> None:
        self.x, self.values = self.x + step, values + self.jacobian @ step


def solved(jacobian: Array, values: Array) -> Array:
    *_, solution, singular = dgesv(jacobian, values)  # a fifth of np.linalg's overhead
    if singular:
        raise NotConverged("the Jacobian of the equations is singular")
    return solution


def largest(vector: Array) -> float:
    return max(map(abs, vector.ravel().tolist()), default=0.0)


def iterate(function: Residual, state: State, tolerance: float, spacing: float, budget: int = 60) -> None:
    """Move `state` until Newton's step, which is then taken unchecked, should leave less than `tolerance`.

    Broyden's update serves while it makes progress, and finite differences replace it when it does not.
    """
    values = function(state.x)
    radius, fresh, slow, rate = 3.0, False, 0, min(0.01 + 0.1 * state.drift(), 0.3)
    for _ in range(budget):
        step = state.step(values)
        length = largest(step)
        if length * max(rate, 3 * length) <= tolerance:
            state.advance(values, step)
            return
        share = min(1.0, radius / length)
        move, trial, contraction = _attempt(function, state, values, share * step, share)
        if trial is not None:
            state.update(move, trial - values - state.jacobian @ move)
            state.x, values, fresh = state.x + move, trial, False
            radius, rate = min(max(radius, 2 * share * length), 5.0), min(max(contraction, 1e-3), 1.0)
            slow = slow + 1 if contraction > 0.6 else 0
            if slow < 3:
                continue
        elif length < _NOISE and state.drift() < 1e-3 and state.spacing <= spacing:
            state.values = values  # only rounding can defeat so short a step; the caller's check will measure it
            return
        elif fresh or contraction == math.inf:
            radius = share * length / 3
            if radius < min(1e-3, length / 100):
                break
            if fresh:
                continue
        if trial is None:  # it may have changed the rule, which the differences must share with their base
            values = function(state.x)
        state.refresh(function, values, spacing)
        fresh, slow = True, 0
    raise NotConverged("Newton's method did not converge")


def relax(function: Residual, state: State, spacing: float, budget: int = 150) -> None:
    """Follow dx/dt = residual by implicit steps of growing length, until Newton's method can take over.

    This crosses plateaus, where the Jacobian is singular and yet the residual points the way.
    """
    count, values, duration = len(state.x), function(state.x), 0.5
    state.refresh(function, values, spacing)
    for _ in range(budget):
        move = solved(np.eye(count) / duration - state.jacobian[:count], values[:count])
        if duration > 100 and largest(move) < 0.02:
            return
        move *= min(1.0, 2 / largest(move))
        try:
            trial = function(state.x + move)
            surprise = trial - values - state.jacobian @ move
            misfit = _norm(surprise, move) / max(_norm(values, move), _norm(move, move) / 20)
        except NotConverged:
            misfit = math.inf
        if misfit < 1:
            state.update(move, surprise)
            state.x, values, duration = state.x + move, trial, min(duration * (2.5 if misfit < 0.4 else 1), 1e4)
        elif state.drift():
            state.refresh(function, values := function(state.x), spacing)
        else:
            duration = min(duration, largest(move) / largest(values[:count])) / 3
    raise NotConverged("relaxation did not converge")


def _attempt(
    function: Residual, state: State, values: Array, move: Array, share: float
) -> tuple[Array, Array | None, float]:
    """The move made, the values there (None if it made no progress), and how far Newton's step shrank."""
    length, before, needed = largest(move) / share, _norm(values, move), 1 - share / 8
    contraction = math.inf
    for _ in range(2):
        try:
            trial = function(state.x + move)
        except NotConverged:
            break
        following = state.step(trial)
        contraction, after = largest(following) / length, _norm(trial, move)
        # In a flat valley the residual may rise a little while Newton's own steps shrink.
        if after < needed * before or (contraction < needed and after < max(1.5 * before, 0.03)):
            return move, trial, contraction
        if after > 0.5 or length < 0.01:
            break
        # A valley that curves throws the step up its side. Come back down, without going further along it.
        square = state.jacobian[: len(move)]
        move = move - np.linalg.solve(square.T @ square + 0.01 * np.eye(len(move)), square.T @ trial[: len(move)])
    return move, None, contraction


def _norm(values: Array, like: Array) -> float:
    return math.hypot(*values[: len(like)].tolist())
