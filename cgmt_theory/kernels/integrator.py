"""What evaluates the expectations of a system. Each kind says which it accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from ..basics.functions import ARGUMENT
from ..basics.inputs import Array
from ..errors import NotConverged
from ..model.model import Model
from ..structure.blocks import Block
from ..symbolic.expectations import Average
from .labels import LabelLaw
from .loss import loss_kernel

_MOST_WORK = 2e9


@dataclass(frozen=True, eq=False)
class Sampling:
    """What the laws of a system refer to, but do not hold: the numbers of a model."""

    model: Model
    block: Block
    labels: LabelLaw
    parameters: Mapping[sp.Symbol, float]

    @property
    def weights(self) -> Array:
        return self.model.row_weights


class Budget:
    """Counts work, in units of about 10 ns, so that no solve runs without end and none depends on the clock."""

    def __init__(self) -> None:
        self.spent = 0.0

    def spend(self, work: float) -> None:
        self.spent += work
        if self.spent > _MOST_WORK:
            raise NotConverged("the integrals took all the work that a solve may do")


class Integrator:
    """Gives the averages at values of the scalars, more accurately at each of its `levels`.

    If it is `exact`, it returns one array, whose error shows on refining. Otherwise it returns one row for each
    independent replicate. A family's average is flattened in its place.
    """

    exact: bool
    levels: int
    aim: float  # the relative error of a solve by default
    floor = 0.0  # an error that no level shows
    rounding = 2e-12  # one in the equations, from cut tails and rounding, which the conditioning magnifies
    bias = 0.0  # one in the outputs, at the last point
    boost = 0.0  # the logarithm of a factor on the loss, for infinitely many noisy copies
    defect = 0.0  # how far the last rule was from giving a total probability of 1

    @classmethod
    def accepts(cls, averages: Sequence[Average]) -> bool:
        raise NotImplementedError

    def __init__(self, averages: Sequence[Average], scalars: tuple[sp.Symbol, ...], sampling: Sampling) -> None:
        loss: sp.Expr = averages[0].law.loss if averages else (1 - ARGUMENT) ** 2
        values = {x: sp.sympify(sampling.parameters[x]) for x in loss.free_symbols - {ARGUMENT}}
        self.loss, self.budget = loss_kernel(loss.xreplace(values) if values else loss), Budget()

    def __call__(self, scalars: Sequence[float], level: int) -> Array:
        raise NotImplementedError
