"""The types of row that a derived one stands for, once its strengths are drawn."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..basics.functions import to_numpy
from ..basics.variables import Variable
from ..symbolic import laws as derived
from ..symbolic import symbols as s
from .case import Row
from .loss import LossKernel
from .rescaling import LOG_DENSITIES, Rescaling, panels_of

_STRENGTH_NODES = (5, 11, 14, 19, 28, 40, 56)  # by level


class RowType(NamedTuple):
    """A row before its label is known, with what ties it to the latent and to other rows."""

    row: Row
    cross: float
    signal: float
    tied: bool


class CompiledRow:
    """Functions from the scalars to the types of row that one derived type stands for."""

    def __init__(self, row: derived.Row, scalars: tuple[sp.Symbol, ...]) -> None:
        self.variables = variables = [Variable(x.symbol, x.family.name, tuple(x.parameters)) for x in row.draws]
        self.parameters = to_numpy(list(scalars), [list(x.parameters) for x in variables])
        numbers = [row.chance, row.mean, row.gain, row.variance, row.step, row.cross, row.signal]
        self.numbers = to_numpy([*scalars, *(x.symbol for x in variables)], [*numbers, *(x for _, x in row.values)])
        self.noisy, self.tied, self.names = row.variance != 0, bool(row.tied), [name for name, _ in row.values]
        one = variables[0] if len(variables) == 1 and variables[0].family in LOG_DENSITIES else None
        slope = row.gain.diff(one.symbol) if one else sp.S.Zero
        self.rescaled = one is not None and not self.noisy and slope != 0 and not slope.has(one.symbol)

    def _at(self, values: Sequence[float], draws: Sequence[float], share: float) -> RowType:
        chance, mean, gain, variance, step, cross, signal, *rest = self.numbers(*values, *draws)
        return RowType(
            Row(chance * share, 1, mean, gain, variance, step, 1.0, self.noisy, rest), cross, signal, self.tied
        )

    def types(self, values: Sequence[float], level: int, loss: LossKernel | None) -> list[RowType]:
        """A drawn strength becomes one type for each node of its Gauss rule, or given the `loss`, what suits it."""
        if not self.variables:
            found = [self._at(values, (), 1.0)]
        elif not (found := self._rescaled(values) if loss and not loss.steep and self.rescaled else []):
            given = zip(self.variables, self.parameters(*values), strict=True)
            sharp = loss is not None and not loss.smooth
            rules = (zip(*x.rule(numbers, _STRENGTH_NODES[level], sharp), strict=True) for x, numbers in given)
            draws = (zip(*nodes, strict=True) for nodes in itertools.product(*rules))
            found = [
                self._at(values, points, share) for points, weights in draws if (share := math.prod(weights)) > 1e-18
            ]
        return [x for x in found if x.row.chance]

    def _rescaled(self, values: Sequence[float]) -> list[RowType]:
        """Nothing if the gain hardly varies, or its density is unbounded."""
        (family,), (numbers,) = (x.family for x in self.variables), self.parameters(*values)
        if (edges := panels_of(family, numbers)) is None:
            return []
        middle = float(np.median(edges) + (edges[-1] - edges[0]) / 100)  # off centre, where the gain may be 0
        kind, beside = (self._at(values, [x], 1.0) for x in (middle, middle + 1))
        gain, slope = kind.row.gain, beside.row.gain - kind.row.gain
        if abs(slope) * (edges[-1] - edges[0]) <= 1e-9 * abs(gain):
            return []
        law = Rescaling(
            np.sort(gain + slope * (edges - middle)),
            lambda gains: LOG_DENSITIES[family](
                np.clip(middle + (gains - gain) / slope, edges[0], edges[-1]), *numbers
            ),
            (beside.row.mean - kind.row.mean) / slope,
            self.names.index(s.gain),
        )
        return [kind._replace(row=kind.row._replace(rescaling=law))]


def with_label(kind: RowType, label: int, weight: float) -> RowType:
    if label == weight == 1:
        return kind
    row, law = kind.row, kind.row.rescaling and kind.row.rescaling._replace(pull=label * kind.row.rescaling.pull)
    return kind._replace(row=row._replace(label=label, mean=label * row.mean, weight=weight, rescaling=law))
