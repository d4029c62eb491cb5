"""A derived law as numbers: the cases to average over, in each of which the rows are independent given one score."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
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
from .loss import LossKernel
from .quadrature import NODES, gauss_hermite
from .rescaling import LOG_DENSITIES, Rescaling, panels_of

# By level: the nodes for a drawn strength and for the number of tied rows, and the e-folds sought over a latent.
_STRENGTH_NODES = (5, 11, 14, 19, 28, 40, 56)
_COUNT_NODES = (4, 10, 13, 17, 24, 32, 40)
_LATENT_DEPTH = (5, 15, 21, 28, 36, 48, 64)
_FEW_WAYS, _MANY_WAYS = 16, 100
_LONG_STEP = 10.0  # deviations of the shared score

RowVariables = tuple[Array | float, ...]


class Row(NamedTuple):
    """A type of row, with the margin mean + gain·t + √variance·η + step·weight·g, where g = −ℓ′(margin).

    `label` is the sign that took its score to its margin, and `values` are the variables of its type. If it has
    its own label, `labelled` weights its noise by that label's probability. With a `rescaling`, `gain` is one that it may draw.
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
        self.groups = [[_CompiledRow(row, scalars) for row in group.types] for group in law.groups]
        self.averaged = [bool(group.averaged) for group in law.groups]
        self.label, self.own_labels = int(law.label), bool(law.own_labels)
        self.weighted = law.block_weight == s.block_weight
        alike = law.positive_weight == law.negative_weight and all(a == b for a, b, _ in counts)
        self.mirrored = alike and all(row.mean == 0 for row in law.rows)


class _CompiledRow:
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

    def _at(self, values: Sequence[float], draws: Sequence[float], share: float) -> _Type:
        chance, mean, gain, variance, step, cross, signal, *rest = self.numbers(*values, *draws)
        return _Type(
            Row(chance * share, 1, mean, gain, variance, step, 1.0, self.noisy, rest), cross, signal, self.tied
        )

    def types(self, values: Sequence[float], level: int, kinks: bool) -> list[_Type]:
        """A drawn strength becomes one type for each node of its Gauss rule, unless it rescales a row at a kink."""
        if not self.variables:
            found = [self._at(values, (), 1.0)]
        elif not (found := self._rescaled(values) if kinks and self.rescaled else []):
            given = zip(self.variables, self.parameters(*values), strict=True)
            rules = (zip(*x.rule(numbers, _STRENGTH_NODES[level], kinks), strict=True) for x, numbers in given)
            draws = (zip(*nodes, strict=True) for nodes in itertools.product(*rules))
            found = [
                self._at(values, points, share) for points, weights in draws if (share := math.prod(weights)) > 1e-18
            ]
        return [x for x in found if x.row.chance]

    def _rescaled(self, values: Sequence[float]) -> list[_Type]:
        """Nothing if the gain hardly varies."""
        (family,), (numbers,) = (x.family for x in self.variables), self.parameters(*values)
        edges = panels_of(family, numbers)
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
        # The shared score smooths the kink of a lone row.
        kinks = (
            self.loss is not None
            and not self.loss.smooth
            and (len(counts) > 1 or law.averaged[0] or max(counts[0][:2]) > 1)
        )
        types = [[x for row in group for x in row.types(values, level, kinks)] for group in law.groups]
        for weight, chance in self._block_weights(level):
            if law.own_labels:
                yield from self._own_labels(numbers, counts, types, weight, chance, level)
                continue
            for label in (law.label,) if law.label else (0,) if law.mirrored else (1, -1):
                scale = weight * (numbers.negative_weight if label < 0 else numbers.positive_weight)
                groups = [
                    (count[label < 0], averaged, [_with_label(x, label or 1, scale * count[2]) for x in listed])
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
        self, numbers: _Numbers, groups: list[tuple[float, bool, list[_Type]]], label: int, chance: float, level: int
    ) -> Iterator[Case]:
        tied = next((x for _, _, types in groups for x in types if x.tied), None)
        if tied is None:
            score = LabelledScore(self.labels, label, numbers.variance, numbers.cross, numbers.signal)
            plain = [Group(count, averaged, [x.row for x in types]) for count, averaged, types in groups]
            # A long step sets the ways apart, unless the rows' pushes are bounded and all of one sign.
            unbounded = self.loss and (self.loss.unbounded or any(x.gain < 0 for group in plain for x in group.rows))
            spiky = bool(unbounded) and numbers.step > _LONG_STEP * math.sqrt(numbers.variance)
            for ways in itertools.product(*_counted(plain, spiky)):
                parts = [group for way in ways for group in way.groups]
                yield Case(chance * math.prod(way.chance for way in ways), label or 1, numbers.step, score, parts)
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


class _Way(NamedTuple):
    """With this chance, a group's rows turn out to be these groups."""

    chance: float
    groups: list[Group]


def _counted(groups: list[Group], spiky: bool) -> list[list[_Way]]:
    """For each group, the ways in which its rows draw their types, if listing them pays.

    It does for a lone row, and for a few rows without noise, which leave nothing random but the shared score.
    It does for more if the density of t is `spiky`, with a narrow peak for each way.
    """
    whole = [[_Way(1.0, [group])] for group in groups]
    drawing = [x for x in groups if len(x.rows) > 1 and not x.averaged]
    if not drawing:
        return whole
    lone = len(groups) == 1 and groups[0].size == 1
    plain = not any(row.noisy or row.rescaling for group in groups for row in group.rows)
    count = math.prod(math.comb(round(x.size) + len(x.rows) - 1, len(x.rows) - 1) for x in drawing)
    if not (lone or count <= (_MANY_WAYS if plain and spiky else _FEW_WAYS if plain or spiky else 0)):
        return whole
    return [list(_ways(group)) if group in drawing else kept for group, kept in zip(groups, whole, strict=True)]


def _ways(group: Group) -> Iterator[_Way]:
    size, rows = round(group.size), group.rows
    for drawn in map(Counter, itertools.combinations_with_replacement(range(len(rows)), size)):
        logs = (count * math.log(rows[i].chance) - math.lgamma(count + 1) for i, count in drawn.items())
        parts = [Group(count, False, [rows[i]._replace(chance=1.0)]) for i, count in drawn.items()]
        yield _Way(math.exp(math.lgamma(size + 1) + sum(logs)), parts)


def _with_label(kind: _Type, label: int, weight: float) -> _Type:
    if label == weight == 1:
        return kind
    row, law = kind.row, kind.row.rescaling and kind.row.rescaling._replace(pull=label * kind.row.rescaling.pull)
    return kind._replace(row=row._replace(label=label, mean=label * row.mean, weight=weight, rescaling=law))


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
