"""Unpenalised fits to infinitely many copies with weak noise, whose loss is too small for a float.

Without a penalty, a factor e^c on the loss changes no minimiser. So c takes the place of one curvature among the
unknowns, and is whatever makes that curvature 1.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..basics.inputs import Array
from ..kernels.features import Value
from ..model.outputs import ALL_OUTPUTS
from ..structure.layout import Meaning
from ..symbolic.symbols import Role
from .existence import never_separable
from .fixed_point import Evaluation, FixedPoint
from .newton import State, iterate
from .search import first_guess, starting_state


class Boosted(FixedPoint):
    """x holds log c in the place of the first curvature. `free` gives the multipliers of the boosted loss."""

    @cached_property
    def _place(self) -> int:
        return [x.role for x in self.compiled.free].index(Role.CURVATURE)

    def _boost(self, x: Array) -> float:
        return math.exp(x[self._place])

    def free(self, x: Array) -> Sequence[Value]:
        return super().free(np.where(np.arange(len(x)) == self._place, 0.0, x))

    def __call__(self, x: Array, level: int, orders: Sequence[Value] | None = None) -> Evaluation:
        """Each point has a plan of its own, whose error on the coarsest rule would spoil a difference."""
        self.integrator.boost = self._boost(x)
        return super().__call__(x, max(level, 1), orders)

    def _next(self, x: Array, free: Sequence[Value]) -> list[float]:
        found = super()._next(x, self._rescaled(free, 1 / free[self._place]))
        found[self._place] = x[self._place] - math.log(free[self._place])
        return found

    def _rescaled(self, free: Sequence[Value], factor: float) -> list[Value]:
        """Under this factor on the loss."""
        return [value * factor**x.role.degree for x, value in zip(self.compiled.free, free, strict=True)]

    def outputs(self, x: Array, log_loss: float) -> Array:
        outputs = super().outputs(x, log_loss)
        outputs[[ALL_OUTPUTS.index("train_loss"), ALL_OUTPUTS.index("train_risk")]] *= math.exp(-self._boost(x))
        return outputs

    def unknowns(self, x: Array) -> dict[str, Value]:
        """Of the loss as it was given: a multiplier may round to 0, and a step to infinity."""
        degrees = [unknown.role.degree for unknown in self.compiled.orders + self.compiled.free]
        with np.errstate(over="ignore"):
            factors = np.exp(-self._boost(x) * np.array(degrees)).tolist()
        return {
            name: value * factor for (name, value), factor in zip(super().unknowns(x).items(), factors, strict=True)
        }

    def _variances(self, free: Sequence[Value]) -> tuple[float, float]:
        """Of a copy's score, and of its own noise."""
        orders = zip(self.compiled.orders, self.orders(free), strict=True)
        variances = [(x.term, value) for x, value in orders if x.role is Role.VARIANCE and x.term]
        return max(x for _, x in variances), max(x for term, x in variances if term.meaning is Meaning.FRESH)

    def start(self) -> State:
        """The equations hardly see the length of β̂, so they are first solved with that of the logistic loss.

        There the margins are √(2c) deviations of the noise, whose variance is 8c.
        """

        def with_length(x: Array) -> Array:
            values = self(x, 1).values
            values[self._place] = math.log(8 * self._boost(x) / self._variances(self.free(x))[1])
            return values

        free = (plain := FixedPoint(self.binding)).free(first_guess(plain).x)
        whole, noise = self._variances(free)
        boost, length = whole / noise / 2, 2 * math.sqrt(whole) / noise
        growth = {Role.PULL: length, Role.GRADIENT: length**2, Role.CURVATURE: 1.0, Role.INTERCEPT: 0.0}
        free = [
            value * growth[x.role] * (whole / noise if x.term and x.term.meaning is Meaning.FRESH else 1)
            for x, value in zip(self.compiled.free, self._rescaled(free, 1 / free[self._place]), strict=True)
        ]
        state = starting_state(np.array(self.encode(free)))
        state.x[self._place] = math.log(boost)
        state.refresh(with_length, with_length(state.x), 1e-5)
        iterate(with_length, state, 1e-8, 1e-5)
        return starting_state(state.x)


def may_be_faint(equations: FixedPoint) -> bool:
    """Whether the loss comes from rare noise that reaches its bend, in copies that are all alike."""
    groups = [group for population in equations.layout.populations for group in population.groups]
    alike = all(len(group.types) == 1 and not group.types[0].variables for group in groups)
    alike = alike and len(groups) == len(equations.layout.populations)
    return equations.unpenalised and alike and not equations.integrator.loss.unbounded and never_separable(equations)
