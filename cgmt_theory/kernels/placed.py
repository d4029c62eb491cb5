"""A row on the line of t: where its margin lies, and the rules over what it draws."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..basics.inputs import Array
from .case import Row
from .loss import LossKernel
from .quadrature import TAIL
from .smoothing import Rule, Smoothing


class Placed(NamedTuple):
    """A row whose margin, from the loss's origin, is the prox with this `step` of offset + gain·t + its noise."""

    row: Row
    offset: float
    step: float
    origin: float  # of t

    @classmethod
    def of(cls, row: Row, loss: LossKernel, origin: float) -> "Placed":
        """At a kink the curvature lives on an interval as long as the step, which floats must resolve."""
        offset, step = row.mean + row.gain * origin - loss.origin, row.weight * row.step
        offset = offset if abs(offset) > 1e-15 * abs(loss.origin) else 0.0
        least = 1e-11 + 1e-8 * abs(offset) * (not row.noisy)
        return cls(row, offset, max(step, least) if loss.kinked else step, origin)

    def with_gains(self, shares: ArrayLike = (0, 1)) -> list["Placed"]:
        """If it draws its gain, plain rows at these shares of the way through the gain's range; else itself."""
        if (law := self.row.rescaling) is None:
            return [self]
        gains, lever = law.edges[0] + np.multiply(shares, law.edges[-1] - law.edges[0]), self.origin + law.pull
        return [
            self._replace(
                row=self.row._replace(gain=x, rescaling=None), offset=self.offset + (x - self.row.gain) * lever
            )
            for x in gains.tolist()
        ]

    def gains(self, rule: Rule) -> Array | float:
        return self.row.gain if rule.gains is None else rule.gains

    def rules(self, smoothing: Smoothing, t: Array, nodes: int) -> list[Rule]:
        margins = self.offset + self.row.gain * t
        if law := self.row.rescaling:
            return list(law.rules(smoothing, self.row.gain, margins, t + (self.origin + law.pull), nodes))
        return smoothing.rules(margins, math.sqrt(self.row.variance), nodes)

    def weighted(self, rule: Rule, t: Array, level: int) -> tuple[Rule, Array | None]:
        """The rule weighted by the probability of the row's own label, and the weights under that label's score."""
        if (labelled := self.row.labelled) is None:
            return rule, None
        from scipy.ndimage import map_coordinates  # slow to import

        spacing = labelled.sharpest / (3 + 7 * level)
        count = math.ceil((TAIL + 4) * math.sqrt(labelled.variance) / spacing)
        noise = rule.nodes - (self.offset + self.row.gain * t[rule.rows, None])
        at, tables = (noise / spacing + count)[None], labelled.given(spacing * np.arange(-count, count + 1), level)
        plain, scored = (map_coordinates(table, at, order=3 if level else 1, mode="nearest") for table in tables)
        return rule._replace(weights=rule.weights * np.maximum(plain, 0)), rule.weights * scored
