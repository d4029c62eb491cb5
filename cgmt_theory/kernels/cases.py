"""A derived law as numbers: the cases to average over, in each of which the rows are independent given one score."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg import qr
from scipy.special import factorial, gammaln, xlog1py, xlogy

from ..basics.functions import to_numpy
from ..basics.gauss import gauss_rule
from ..basics.inputs import Array
from ..basics.variables import Variable
from ..symbolic import laws as derived
from ..symbolic import symbols as s
from .labels import LabelLaw, LabelledScore
from .quadrature import NODES, gauss_hermite

# By level: the nodes for a drawn strength and for the number of tied rows, and the e-folds sought over a latent.
_STRENGTH_NODES = (5, 11, 14, 19, 28, 40, 56)
_COUNT_NODES = (4, 10, 13, 17, 24, 32, 40)
_LATENT_DEPTH = (5, 15, 21, 28, 36, 48, 64)

RowVariables = tuple[Array | float, ...]


class Row(NamedTuple):
    """A type of row, with the margin mean + gain·t + √variance·η + step·weight·g, where g = −ℓ′(margin).

    `label` is the sign that took its score to its margin, and `values` are the variables of its type. If it has
    its own label, `labelled` weights its noise by that label's probability.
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

    def variables(self, g: Array, h: Array, loss: Array) -> RowVariables:
        """The arguments of the derived functions of one row, from those of its margin at unit weight."""
        if self.weight != 1:
            g, h, loss = self.weight * g, self.weight * h, self.weight * loss
        sign = (
            np.full(g.shape, self.label) if self.labelled else self.label
        )  # the score's size is in the rule's weights
        return g if self.label > 0 else -g, h, loss, sign, *self.values


class Group(NamedTuple):
    """`size` rows that draw their types alike; if `averaged`, infinitely many, with that total weight."""

    size: float
    averaged: bool
    rows: Sequence[Row]

    @property
    def is_random(self) -> bool:
        """Whether its sums vary, given t."""
        return not self.averaged and (len(self.rows) > 1 or self.rows[0].noisy)


class Case(NamedTuple):
    """t = w₀ + step·Σ gain·weight·g, where w₀ has the law `score`. `label` is the sign by which t was multiplied."""

    chance: float
    label: int
    step: float
    score: LabelledScore
    groups: Sequence[Group]


class _Type(NamedTuple):
    """A row before its label is known, with what ties it to the latent and to other rows."""

    row: Row
    cross: float
    signal: float
    tied: bool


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
        self.groups = [[self._types(row, scalars) for row in group.types] for group in law.groups]
        self.averaged = [bool(group.averaged) for group in law.groups]
        self.label, self.own_labels = int(law.label), bool(law.own_labels)
        self.weighted = law.block_weight == s.block_weight
        alike = law.positive_weight == law.negative_weight and all(a == b for a, b, _ in counts)
        self.mirrored = alike and all(row.mean == 0 for row in law.rows)

    @staticmethod
    def _types(row: derived.Row, scalars: tuple[sp.Symbol, ...]) -> Callable[[Sequence[float], int], list[_Type]]:
        """A drawn strength becomes one type for each node of its Gauss rule."""
        variables = [Variable(x.symbol, x.family.name, tuple(x.parameters)) for x in row.draws]
        parameters = variables and to_numpy(list(scalars), [list(x.parameters) for x in variables])
        numbers = [row.chance, row.mean, row.gain, row.variance, row.step, row.cross, row.signal]
        function = to_numpy([*scalars, *(x.symbol for x in variables)], [*numbers, *(value for _, value in row.values)])
        noisy, tied = row.variance != 0, bool(row.tied)

        def types(values: Sequence[float], level: int) -> list[_Type]:
            given = zip(variables, parameters(*values), strict=True) if parameters else ()
            rules = (zip(*x.rule(numbers, _STRENGTH_NODES[level]), strict=True) for x, numbers in given)
            found = []
            for nodes in itertools.product(*rules):
                chance, mean, gain, variance, step, cross, signal, *rest = function(*values, *(x for x, _ in nodes))
                chance *= math.prod(weight for _, weight in nodes)
                found.append(_Type(Row(chance, 1, mean, gain, variance, step, 1.0, noisy, rest), cross, signal, tied))
            return [x for x in found if x.row.chance > 1e-18]

        return types


class Cases:
    """Lists the cases of one law, for the label law and the blocks' weights of a model."""

    def __init__(
        self, law: derived.CopiesLaw, scalars: tuple[sp.Symbol, ...], labels: LabelLaw, weights: Array
    ) -> None:
        self.law, self.weights = _compiled(law, scalars), weights
        self.labels = LabelLaw(None) if self.law.label else labels

    def __call__(self, values: Sequence[float], level: int) -> Iterator[Case]:
        law = self.law
        given, counts = law.block(*values)
        numbers = _Numbers(*given)
        types = [[x for listed in group for x in listed(values, level)] for group in law.groups]
        for weight, chance in self._block_weights(level):
            if law.own_labels:
                yield from self._own_labels(numbers, counts, types, weight, chance, level)
                continue
            for label in (law.label,) if law.label else (0,) if law.mirrored else (1, -1):
                scale = weight * (numbers.negative_weight if label < 0 else numbers.positive_weight)
                groups = [
                    (count[label < 0], averaged, [_with_label(x, label or 1, scale * count[2]) for x in listed])
                    for count, averaged, listed in zip(counts, law.averaged, types, strict=True)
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
        self, numbers: _Numbers, groups: list[tuple[float, bool, list[_Type]]], label: int, chance: float, level: int
    ) -> Iterator[Case]:
        tied = next((x for _, _, types in groups for x in types if x.tied), None)
        if tied is None:
            score = LabelledScore(self.labels, label, numbers.variance, numbers.cross, numbers.signal)
            plain = [Group(count, averaged, [x.row for x in types]) for count, averaged, types in groups]
            if (
                len(plain) == 1 and plain[0].size == 1 < len(plain[0].rows) and not plain[0].averaged
            ):  # one row is quicker type by type
                for row in plain[0].rows:
                    alone = Group(1, False, [row._replace(chance=1.0)])
                    yield Case(chance * row.chance, label or 1, numbers.step, score, [alone])
            else:
                yield Case(chance, label or 1, numbers.step, score, plain)
            return
        # The tied row's noise and the latent are independent given a variable halfway between them.
        row, link = tied.row, self.labels.link
        correlation = min(abs(tied.cross) / math.sqrt(row.variance * tied.signal), 1 - 1e-9) if tied.cross else 0.0
        explained, signal = correlation * row.variance, numbers.signal - correlation * tied.signal
        others = row.variance - explained + row.gain**2 * numbers.variance
        sharpness = max(explained / (others + 0.5), correlation * tied.signal / (signal + link.typical) if link else 0)
        splits = list(itertools.product(*(_tied_counts(*group, level) for group in groups)))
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
        types: list[list[_Type]],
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


def _with_label(kind: _Type, label: int, weight: float) -> _Type:
    if label == weight == 1:
        return kind
    return kind._replace(row=kind.row._replace(label=label, mean=label * kind.row.mean, weight=weight))


def _latent_rule(sharpness: float, level: int) -> tuple[Array, Array]:
    """Gauss–Hermite nodes enough for a step whose variance is 1/sharpness, with those that do not count left out."""
    if not sharpness:
        return np.zeros(1), np.ones(1)
    nodes = 1 + level + math.ceil(0.6 * _LATENT_DEPTH[level] / math.log1p(1 / sharpness))
    points, weights = gauss_hermite(min(nodes, 60 * (1 + level)))
    kept = weights > math.exp(-_LATENT_DEPTH[level] - 4)
    return points[kept].round(14), weights[kept] / weights[kept].sum()


class _Split(NamedTuple):
    """With this chance, a group's tied rows have this total weight, and the `rest` of it is left."""

    chance: float
    weight: float
    rest: Group


def _tied_counts(count: float, averaged: bool, types: list[_Type], level: int) -> list[_Split]:
    share = sum(x.row.chance for x in types if x.tied)
    rows = [x.row._replace(chance=x.row.chance / (1 - share)) for x in types if not x.tied]
    if not share or not rows:
        return [_Split(1.0, share * count * types[0].row.weight, Group(count, averaged, rows))]
    rule = _binomial_rule(round(count), share, _COUNT_NODES[level])
    return [_Split(chance, tied * types[0].row.weight, Group(count - tied, False, rows)) for tied, chance in rule]


@lru_cache(maxsize=256)
def _binomial_rule(trials: int, share: float, nodes: int) -> list[tuple[int, float]]:
    """Whole numbers, with weights that sum the smooth functions of a count as the binomial law does."""
    mean, deviation = trials * share, math.sqrt(trials * share * (1 - share))
    low, high = max(math.floor(mean - 9 * deviation - 12), 0), min(math.ceil(mean + 9 * deviation + 12), trials)
    counts = np.arange(low, high + 1, 1 + int(deviation / 20), dtype=float)
    logs = xlogy(counts, share) + xlog1py(trials - counts, -share) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    chances = np.exp(logs - logs.max())
    counts, chances = counts[chances > 1e-14], chances[chances > 1e-14] / chances.sum()
    if len(counts) > nodes + 1:
        # Empirical interpolation of polynomials, and of functions that are singular beyond either end.
        distances, degrees = np.geomspace(0.3, 3 * trials, 24)[:, None], np.arange(nodes)[:, None]
        poles = 1 / np.vstack([counts + distances, trials - counts + 2 + distances])
        powers = ((counts - mean) / (10 * deviation + 30)) ** degrees / factorial(degrees)
        scales = chances**0.8
        family = np.vstack([poles / (poles @ chances)[:, None], powers]) * scales
        basis = np.linalg.svd(family, full_matrices=False)[2][:nodes]
        chosen = np.sort(qr(basis, pivoting=True, mode="r")[1][:nodes])
        weights = np.linalg.solve(basis[:, chosen], basis @ (chances / scales)) * scales[chosen]
        counts, chances = counts[chosen], weights / weights.sum()
    return list(zip(counts.astype(int).tolist(), chances.tolist(), strict=True))
