"""The integrals of a block that is one row, or copies that coincide."""

import math
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from .case import Case, Group
from .integrands import Polynomials
from .labels import LabelledScore
from .loss import LossKernel
from .placed import Placed
from .quadrature import GAUSSIAN_WIDTH, TAIL, Fineness, accumulated, on_panels, panel_edges, steps

TINY = 1e-100
_SPREAD_OUT = np.concatenate([np.linspace(-1, 1, 33), np.sinh(np.linspace(-9, 9, 48)[1:-1]) / math.sinh(9)])


def as_one_row(case: Case) -> Case | None:
    """If it is one, with the shared step and noise as the row's own."""
    (group, *others), score = case.groups, case.score
    row = group.rows[0]
    if others or len(group.rows) > 1 or row.rescaling or row.noisy and (group.averaged or group.size > 1):
        return None
    variance = max(row.gain**2 * score.variance + row.variance, (1e-9 * row.mean) ** 2, TINY)
    score = LabelledScore(score.law, score.label, variance, row.gain * score.overlap, score.signal, score.shift)
    row = row._replace(gain=1.0, variance=0.0, noisy=False, step=row.step + group.size * row.gain**2 * case.step)
    return Case(case.chance, case.label, 0.0, score, [Group(group.size, group.averaged, [row])])


def score_edges(loss: LossKernel, score: LabelledScore, mean: float, step: float, tail: float = TAIL + 0.5) -> Array:
    """Panels for the margin mean + w of a single row, out to `tail` deviations, measured from `loss.origin`."""
    deviation, middle = math.sqrt(score.variance), mean - loss.origin
    end = tail * deviation
    x, needs, _ = loss.variation(middle - end, middle + end, step, step)
    margins = np.concatenate([x[1:-1], end * _SPREAD_OUT + middle])
    margins.sort()
    needed = accumulated(
        steps(np.interp(margins, x, accumulated(needs))),
        steps(margins) / (GAUSSIAN_WIDTH * deviation),
        score.variation(margins - middle),
    )
    return panel_edges(margins, needed, loss.corners(step))


class _Nodes(NamedTuple):
    """Values of the score w and their lengths, with g, h and the loss at the prox of each margin."""

    w: Array
    lengths: Array
    g: Array
    h: Array
    loss: Array


class OneRow:
    """Nodes on the graph of the loss's subgradient. Under another step or mean they keep their prox, and w moves."""

    def __init__(self, loss: LossKernel, case: Case) -> None:
        (self.row,) = case.groups[0].rows
        self.loss = loss.for_scores([(self.row.mean, case.score.variance)])
        self.step = Placed.of(self.row, self.loss, self.loss.origin - self.row.mean).step
        self.edges = score_edges(self.loss, case.score, self.row.mean, self.step)
        self._nodes: dict[int, _Nodes] = {}

    def _laid(self, fine: Fineness) -> _Nodes:
        x, lengths = on_panels(self.edges, fine.nodes)
        # From the edges, or a narrow score would lose its digits beside a large mean.
        w = on_panels(self.edges - middle, fine.nodes)[0] if (middle := self.row.mean - self.loss.origin) else x
        u, g, h = self.loss.prox(x, self.step, rough=not fine.level)
        return _Nodes(w, lengths, g, h, self.loss.function.value(u))

    def moments(self, case: Case, polynomials: Polynomials, fine: Fineness) -> Array:
        """Each monomial's integral, under the density and under its score."""
        if fine.nodes not in self._nodes:
            self._nodes[fine.nodes] = self._laid(fine)
        (group,), (w, lengths, g, h, loss) = case.groups, self._nodes[fine.nodes]
        (row,) = group.rows
        if longer := Placed.of(row, self.loss, self.loss.origin - row.mean).step - self.step:
            stretch = 1 + longer * h
            w, lengths, h = w - longer * g, lengths * stretch, h / stretch
        if shift := row.mean - self.row.mean:
            w = w - shift
        sums = np.array([*polynomials.summands(*row.variables(g, h, loss)), w])
        sums *= group.size
        sums[-1] = 1
        return polynomials.of_sums(sums).dot((case.score.density(w, fine.level) * lengths).T)
