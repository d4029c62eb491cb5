"""Anderson's method, for systems with too many unknowns for a Jacobian."""

from dataclasses import dataclass, field

import numpy as np

from ..basics.inputs import Array
from ..errors import NotConverged, TooLarge
from .fixed_point import FixedPoint
from .newton import Residual, State, largest

MANY = 64  # unknowns of a family, beyond which a solve takes no Jacobian
TOO_MANY = 256  # beyond which nothing does
_MEMORY, _SEARCH_MEMORY = 40, 6
_MOST_ANSWERS = 12


def has_many(equations: FixedPoint) -> bool:
    return bool(equations.options) and equations.coordinates.packing.starts[-1] > MANY


def has_too_many(equations: FixedPoint) -> bool:
    return has_many(equations) and equations.coordinates.packing.starts[-1] > TOO_MANY


def require_jacobian(equations: FixedPoint, question: str) -> None:
    if has_too_many(equations):
        raise TooLarge(
            f"{question} needs a Jacobian, which stops at {TOO_MANY} unknowns, and this list of maps has "
            f"{equations.coordinates.packing.starts[-1]}; take fewer maps, or use simulate"
        )


@dataclass
class Secants(State):
    """The Jacobian maps each of `moves` to its change of the values, and is −I across them.

    `jacobian` holds only its line for the last value, which is no residual.
    """

    moves: tuple[tuple[Array, Array], ...] = field(default=(), repr=False)

    @classmethod
    def at(cls, x: Array) -> "Secants":
        return cls(x, np.zeros((1, len(x))), np.zeros(len(x) + 1))

    def learn(self, move: Array, change: Array, memory: int = _MEMORY) -> None:
        if size := float(np.linalg.norm(change[:-1])):
            self.moves = (*self.moves[1 - memory :], (move / size, change / size))
            moves, changes = map(np.array, zip(*self.moves, strict=True))
            self.jacobian = np.linalg.lstsq(moves, changes[:, -1], 1e-6)[0][None]

    def predicted(self, values: Array) -> tuple[Array, float]:
        """The step that answers `values`, and the last value after it."""
        if not self.moves:
            return values[:-1], values[-1]
        moves, changes = map(np.array, zip(*self.moves, strict=True))
        residuals = changes[:, :-1]
        shares = np.linalg.solve(residuals @ residuals.T + 1e-5 * np.eye(len(moves)), residuals @ values[:-1])
        left = values[:-1] - shares @ residuals
        return left - shares @ moves, values[-1] - shares @ changes[:, -1] + self.jacobian[0] @ left

    def step(self, values: Array) -> Array:
        return self.predicted(values)[0]

    def advance(self, values: Array, step: Array) -> None:
        self.x, self.values = self.x + step, np.append(0 * step, self.predicted(values)[1])

    def response(self, function: Residual, change: Array) -> Array:
        """How far x moves for each unit of this `change` in the residuals, to first order."""
        base, size = function(self.x), largest(change) / 1e-3 + 1e-100
        up, down = (self.answers(function, base, np.append(sign * change / size, 0), 1e-6)[-1][0] for sign in (1, -1))
        return size * (up - down) / 2

    def answers(self, function: Residual, base: Array, values: Array, tolerance: float) -> list[tuple[Array, float]]:
        """Ever better steps from x, with the last value after each, that zero `function` − `base` + `values`.

        The first is plain: noise has chance parts along the moves, which the secants would magnify.
        """
        found, last, current = [(values[:-1], values[-1])], np.zeros(len(self.x)), values
        for _ in range(_MOST_ANSWERS):
            step = found[-1][0]
            following = function(self.x + step) - base + values
            self.learn(step - last, following - current)
            last, current, (further, loss) = step, following, self.predicted(following)
            found.append((step + further, loss))
            if largest(further) < tolerance:
                break
        return found


def settle(function: Residual, state: Secants, tolerance: float, budget: int = 60) -> None:
    """Move `state` until the step, which is then taken unchecked, is below `tolerance`."""
    values, radius, state.moves = function(state.x), 1.5, state.moves[-_SEARCH_MEMORY:]
    for _ in range(budget):
        step, size = state.step(values), np.linalg.norm(values[:-1])
        if largest(step) < tolerance and len(state.moves) > 2 or not size:
            state.advance(values, step)
            return
        move = step * min(1.0, radius / largest(step))
        try:
            trial = function(state.x + move)
        except NotConverged:  # an extrapolated matrix lost definiteness, which a plain step keeps
            radius, state.moves = largest(move) / 2, ()
            continue
        state.learn(move, trial - values, _SEARCH_MEMORY)
        if np.linalg.norm(trial[:-1]) < 2 * size:
            state.x, values, radius = state.x + move, trial, min(max(radius, 2 * largest(move)), 1.5)
        else:
            radius = largest(move) / 2
    raise NotConverged("Anderson's iteration did not converge")
