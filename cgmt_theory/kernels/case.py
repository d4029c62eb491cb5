"""One case of a block as numbers: groups of rows that are independent given one score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from .labels import LabelledScore
from .rescaling import Rescaling

RowVariables = tuple[Array | float, ...]


class Row(NamedTuple):
    """A type of row, with the margin mean + gain·t + √variance·η + step·weight·g, where g = −ℓ′(margin).

    `label` is the sign that took its score to its margin, and `values` are the variables of its type. If it has
    its own label, `labelled` weights its noise by that label's probability. With a `rescaling`, `gain` is only one
    of those that it may draw.
    """

    chance: float
    label: int
    mean: float
    gain: float
    variance: float
    step: float
    weight: float
    noisy: bool
    values: Sequence[float]
    labelled: LabelledScore | None = None
    rescaling: Rescaling | None = None

    def variables(self, g: Array, h: Array, loss: Array, gains: Array | None = None) -> RowVariables:
        """The arguments of the derived functions of one row, from those of its margin at unit weight."""
        if self.weight != 1:
            g, h, loss = self.weight * g, self.weight * h, self.weight * loss
        sign = (
            np.full(g.shape, self.label) if self.labelled else self.label
        )  # the score's size is in the rule's weights
        values: list[Array | float] = [*self.values]
        if self.rescaling and gains is not None:
            values[self.rescaling.place] = gains
        return g if self.label > 0 else -g, h, loss, sign, *values


class Group(NamedTuple):
    """`size` rows that draw their types alike; if `averaged`, infinitely many, with that total weight."""

    size: float
    averaged: bool
    rows: Sequence[Row]

    @property
    def is_random(self) -> bool:
        """Whether its sums vary, given t."""
        return not self.averaged and (len(self.rows) > 1 or self.rows[0].noisy or bool(self.rows[0].rescaling))


class Case(NamedTuple):
    """t = w₀ + step·Σ gain·weight·g, where w₀ has the law `score`. `label` is the sign by which t was multiplied."""

    chance: float
    label: int
    step: float
    score: LabelledScore
    groups: Sequence[Group]
    boost: float = 0.0  # the logarithm of a factor on every weight, which may be too large for a float
