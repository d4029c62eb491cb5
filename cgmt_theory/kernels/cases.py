"""A derived law as numbers: the cases to average over, in each of which the rows are independent given one score."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..basics.functions import to_numpy
from ..basics.gauss import gauss_rule
from ..basics.inputs import Array
from ..symbolic import laws as derived
from ..symbolic import symbols as s
from .case import Case, Group
from .counts import tied_counts, ways_to_draw
from .labels import LabelLaw, LabelledScore
from .loss import LossKernel
from .quadrature import NODES, gauss_hermite
from .row_types import CompiledRow, RowType, with_label

_LATENT_DEPTH = (5, 15, 21, 28, 36, 48, 64)  # by level, the e-folds sought over a latent
_LONG_STEP = 10.0  # deviations of the shared score


class _Numbers(NamedTuple):
    variance: float
    step: float
    cross: float
    signal: float
    positive_weight: float
    negative_weight: float


@lru_cache(maxsize=512)
def _compiled(law: derived.CopiesLaw, scalars: tuple[sp.Symbol, ...]) -> "_CompiledLaw":
    return _CompiledLaw(law, scalars)


class _CompiledLaw:
    """Functions from the scalars to each number of a law."""

    def __init__(self, law: derived.CopiesLaw, scalars: tuple[sp.Symbol, ...]) -> None:
        counts = [[group.positive_count, group.negative_count, group.weight] for group in law.groups]
        self.block = to_numpy(list(scalars), [[getattr(law, name) for name in _Numbers._fields], counts])
        self.groups = [[CompiledRow(row, scalars) for row in group.types] for group in law.groups]
        self.averaged = [bool(group.averaged) for group in law.groups]
        self.label, self.own_labels = int(law.label), bool(law.own_labels)
        self.weighted = law.block_weight == s.block_weight
        alike = law.positive_weight == law.negative_weight and all(a == b for a, b, _ in counts)
        self.mirrored = alike and all(row.mean == 0 for row in law.rows)


class Cases:
    """Lists the cases of one law, for the label law and the blocks' weights of a model."""

    def __init__(
        self,
        law: derived.CopiesLaw,
        scalars: tuple[sp.Symbol, ...],
        labels: LabelLaw,
        weights: Array,
        loss: LossKernel | None = None,
    ) -> None:
        """Given the `loss`, the rows' draws take the form that suits it best."""
        self.loss = loss
        self.law, self.weights = _compiled(law, scalars), weights
        self.labels = LabelLaw(None) if self.law.label else labels

    def __call__(self, values: Sequence[float], level: int) -> Iterator[Case]:
        law = self.law
        given, counts = law.block(*values)
        numbers = _Numbers(*given)
        lone = len(counts) == 1 and not law.averaged[0] and max(counts[0][:2]) == 1  # the shared score smooths it
        types = [
            [x for row in group for x in row.types(values, level, None if lone else self.loss)] for group in law.groups
        ]
        for weight, chance in self._block_weights(level):
            if law.own_labels:
                yield from self._own_labels(numbers, counts, types, weight, chance, level)
                continue
            for label in (law.label,) if law.label else (0,) if law.mirrored else (1, -1):
                scale = weight * (numbers.negative_weight if label < 0 else numbers.positive_weight)
                groups = [
                    (count[label < 0], averaged, [with_label(x, label or 1, scale * count[2]) for x in listed])
                    for count, averaged, listed in zip(counts, law.averaged, types, strict=True)
                    if count[label < 0]
                ]
                yield from self._copies(numbers, groups, label, chance, level)

    def _block_weights(self, level: int) -> list[tuple[float, float]]:
        """Each weight with its probability; a Gauss rule in their logarithms, if there are many."""
        if not self.law.weighted:
            return [(1.0, 1.0)]
        values, counts = np.unique(self.weights[self.weights > 0], return_counts=True)
        logs, chances = gauss_rule(np.log(values), counts / self.weights.size, NODES[level] // 2)
        return list(zip(np.exp(logs).tolist(), chances.tolist(), strict=True))

    def _copies(
        self, numbers: _Numbers, groups: list[tuple[float, bool, list[RowType]]], label: int, chance: float, level: int
    ) -> Iterator[Case]:
        tied = next((x for _, _, types in groups for x in types if x.tied), None)
        if tied is None:
            score = LabelledScore(self.labels, label, numbers.variance, numbers.cross, numbers.signal)
            plain = [Group(count, averaged, [x.row for x in types]) for count, averaged, types in groups]
            # A long step sets the ways apart, unless the rows' pushes are bounded and all of one sign.
            unbounded = self.loss and (self.loss.unbounded or any(x.gain < 0 for group in plain for x in group.rows))
            spiky = bool(unbounded) and numbers.step > _LONG_STEP * math.sqrt(numbers.variance)
            for ways in itertools.product(*ways_to_draw(plain, spiky)):
                parts = [group for way in ways for group in way.groups]
                yield Case(chance * math.prod(way.chance for way in ways), label or 1, numbers.step, score, parts)
            return
        # The tied row's noise and the latent are independent given a variable halfway between them.
        row, link = tied.row, self.labels.link
        correlation = min(abs(tied.cross) / math.sqrt(row.variance * tied.signal), 1 - 1e-9) if tied.cross else 0.0
        explained, signal = correlation * row.variance, numbers.signal - correlation * tied.signal
        others = row.variance - explained + row.gain**2 * numbers.variance
        sharpness = max(explained / (others + 0.5), correlation * tied.signal / (signal + link.typical) if link else 0)
        splits = list(itertools.product(*(tied_counts(*group, level) for group in groups)))
        for point, weight in zip(*_latent_rule(sharpness, level), strict=True):
            shift = math.sqrt(correlation * tied.signal) * point
            score = LabelledScore(self.labels, label, numbers.variance, numbers.cross, signal, shift)
            mean = row.mean + math.copysign(math.sqrt(explained), tied.cross) * point
            for split in splits:
                one = row._replace(
                    chance=1.0, mean=mean, variance=row.variance - explained, weight=sum(x.weight for x in split)
                )
                rest = [x.rest for x in split if x.rest.size and x.rest.rows]
                probability = chance * weight * math.prod(x.chance for x in split)
                yield Case(probability, label or 1, numbers.step, score, [*rest, Group(1, False, [one])])

    def _own_labels(
        self,
        numbers: _Numbers,
        counts: list[list[float]],
        types: list[list[RowType]],
        weight: float,
        chance: float,
        level: int,
    ) -> Iterator[Case]:
        """Given the shared part of their latents, the rows draw their labels independently."""
        (kind,), link, deviation = types[0], self.labels.link, math.sqrt(numbers.signal)
        assert link is not None
        points, weights = _latent_rule(2 * kind.row.gain**2 * numbers.signal / (kind.signal + link.typical or 1), level)
        if self.law.mirrored and self.labels.symmetric:
            points, weights = points[points >= 0], (weights * (1 + (points > 0)))[points >= 0]
        loading = numbers.cross / deviation if deviation else 0.0
        score = LabelledScore(LabelLaw(None), 1, max(numbers.variance - loading**2, 1e-12 * numbers.variance))
        for point, share in zip(points, weights, strict=True):
            law = LabelLaw(link, self.labels.offset + kind.row.gain * deviation * point)
            mean = kind.row.mean + kind.row.gain * loading * point
            rows = [
                kind.row._replace(
                    label=label, mean=label * mean, gain=label * kind.row.gain, weight=weight * scale,
                    labelled=LabelledScore(law, label, kind.row.variance, kind.cross, kind.signal),
                )
                for label, scale in ((1, numbers.positive_weight), (-1, numbers.negative_weight))
            ]  # fmt: skip
            groups = [
                Group(count, False, [x._replace(weight=x.weight * scale) for x in rows]) for count, _, scale in counts
            ]
            yield Case(chance * share, 1, numbers.step, score, groups)


def _latent_rule(sharpness: float, level: int) -> tuple[Array, Array]:
    """Gauss–Hermite nodes enough for a step whose variance is 1/sharpness, with those that do not count left out."""
    if not sharpness:
        return np.zeros(1), np.ones(1)
    nodes = 1 + level + math.ceil(0.6 * _LATENT_DEPTH[level] / math.log1p(1 / sharpness))
    points, weights = gauss_hermite(min(nodes, 60 * (1 + level)))
    kept = weights > math.exp(-_LATENT_DEPTH[level] - 4)
    return points[kept].round(14), weights[kept] / weights[kept].sum()
