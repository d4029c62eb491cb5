"""A solved fixed point."""

from dataclasses import dataclass

from ..basics.inputs import Array
from .fixed_point import FixedPoint
from .newton import State


@dataclass(frozen=True, eq=False)
class Root:
    """`outputs` is in the order of `ALL_OUTPUTS`, and `level` is the integrator's finest that was used."""

    equations: FixedPoint
    state: State
    outputs: Array
    rel_error: float
    level: int
    statistic: float | None = None  # of the test of Gaussianity, if one was run


def moved(equations: FixedPoint, state: State, values: Array) -> Array:
    """The outputs after the Newton step that answers `values`."""
    step = state.step(values)
    return equations.outputs(state.x + step, values[-1] + state.jacobian[-1] @ step)
