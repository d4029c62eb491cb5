"""The law of a test point's score, and the error rates that follow from it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.special import gammaln, ndtr

from ..augmentations.strength import Expansion
from ..basics import operators as op
from ..basics.functions import to_numpy
from ..basics.gauss import gauss_rule
from ..basics.inputs import Array, frozen
from ..basics.variables import FROM_NORMAL, Variable
from ..kernels.features import Fitted, trace_of
from ..kernels.labels import LabelledScore
from ..kernels.quadrature import on_panels
from ..structure.family import family_of
from ..structure.testing import TestPoints
from .binding import Binding

_MOST_ENUMERATED = 4_000_000  # ways in which the copies of a test point can draw their types, times the types
_REPLICATES = 8
_REACH = 7.5  # of a strength's normal quantiles


class Scores(NamedTuple):
    """With each of `chances`, a score is Gaussian with that variance, and that covariance with its latent.

    For a cluster, which has a `label`, `overlaps` holds its means. If the list is a sample, it is that many
    independent `replicates` of equal length.
    """

    label: int
    chances: Array
    overlaps: Array
    variances: Array
    replicates: int = 1


class Errors(NamedTuple):
    overall: float
    excess: float
    positive: float
    negative: float

    @property
    def balanced(self) -> float:
        return (self.positive + self.negative) / 2


class TestErrors:
    """The error rates of a classifier on the test points of one model."""

    def __init__(self, binding: Binding) -> None:
        self.model, self.geometry, self.labels = binding.model, binding.geometry, binding.labels
        self.signal = self.geometry.test_signal
        self.sides = {label: LabelledScore(self.labels, label, 0, 0, self.signal) for label in (1, -1)}

    def scores(self, overlap: float, variance: float, fitted: Callable[[], Fitted], nodes: int = 10) -> list[Scores]:
        """One Gaussian if two numbers decide it; otherwise given the cluster, and the types that test copies draw."""
        tests, basis = self.geometry.tests, self.geometry.arrays.basis
        if not tests[0].label and tests[0].gaussian:
            return [_gaussian(0, 1, overlap, variance)]
        law = fitted()
        mean, spread = (law.mean, law.spread) if basis is None else (basis @ law.mean, op.sandwich(basis, law.spread))
        estimator = _Estimator(mean, spread, law.shares)
        return [
            _gaussian(x.label, x.chance, estimator.overlap(x.vector), estimator.square(x.matrix))
            if x.gaussian
            else _given_types(x, estimator, self.model.test_copies, nodes)
            for x in tests
        ]

    def __call__(self, scores: Sequence[Scores], intercept: float) -> Errors:
        positive, negative = self._wrong(scores, intercept)
        shares = self._shares
        return Errors(positive + negative, positive + negative - self._best, positive / shares[0], negative / shares[1])

    def uncertainty(self, scores: Callable[[int], Sequence[Scores]], intercept: float) -> Array:
        """How far the errors may be off, where the copies' draws were sampled or their strengths discretised."""
        if all(x.gaussian for x in self.geometry.tests):
            return np.zeros(len(Errors._fields))
        used = scores(10)
        found = np.abs(np.subtract(self(used, intercept), self(scores(7), intercept)))
        if (count := max(x.replicates for x in used)) > 1:
            parts = ([_replicate(x, index) for x in used] for index in range(count))
            found = found + 4 * np.std([self(part, intercept) for part in parts], axis=0, ddof=1) / math.sqrt(count)
        return found

    def _wrong(self, scores: Sequence[Scores], intercept: float) -> tuple[float, float]:
        """The probability of each label together with a wrong prediction."""
        wrong = {1: 0.0, -1: 0.0}
        for label, chances, overlaps, variances, _ in scores:
            if label:
                wrong[label] += float(chances @ ndtr(-label * (intercept + overlaps) / np.sqrt(variances + 1e-290)))
                continue
            wrong[1] += float(chances @ self.sides[1].errors(intercept, overlaps, variances))
            alike = self.labels.symmetric and not intercept
            wrong[-1] = wrong[1] if alike else float(chances @ self.sides[-1].errors(-intercept, overlaps, variances))
        return wrong[1], wrong[-1]

    @cached_property
    def _shares(self) -> list[float]:
        """The probability of each label on a test point."""
        if self.labels.link is None:
            return [sum(x.chance for x in self.geometry.tests if x.label == label) or math.nan for label in (1, -1)]
        return [0.5, 0.5] if self.labels.symmetric else [max(self.sides[label].mass, 1e-290) for label in (1, -1)]

    @cached_property
    def _best(self) -> float:
        """What `excess_error` is measured from."""
        if self.labels.link is None:
            return self.model.reference_error
        return sum(self._wrong([_gaussian(0, 1, self.signal, self.signal)], self.labels.offset))


class _Estimator(NamedTuple):
    """The mean and the covariance of β̂, in the frame of the test points."""

    mean: Array
    spread: Array
    shares: Array

    def overlap(self, vector: Array) -> float:
        return float(self.shares @ (self.mean * vector))

    def square(self, matrix: Array) -> float:
        """E⟨β̂, matrix·β̂⟩."""
        return self.overlap(op.apply(matrix, self.mean)) + trace_of(matrix, self.spread, self.shares)


def _gaussian(label: int, chance: float, overlap: float, variance: float) -> Scores:
    return Scores(label, *np.array([[chance], [overlap], [variance]], dtype=float))


def _given_types(points: TestPoints, estimator: _Estimator, copies: int, nodes: int) -> Scores:
    """The average of the copies is Gaussian given the option and the strength that each of them drew."""
    channels = [expansion.channel for expansion in points.expansions]
    family = family_of([x.gain for x in channels], points.covariance, estimator.shares)
    squares = family.forms(estimator.mean) + family.traces(estimator.spread)
    squares += np.diag([estimator.square(x.common) for x in channels])
    overlaps = np.array([estimator.overlap(op.apply(x.gain, points.along)) for x in channels])
    tables = [_strengths(expansion, estimator, nodes, copies) for expansion in points.expansions]
    option = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    chance, gain, noise = np.hstack(tables)
    counts, chances, replicates = _counts(points.draws[:, option] * chance, copies // len(points.draws))
    shares = (counts * gain / copies) @ (option[:, None] == np.arange(len(tables)))
    variances = ((shares @ squares) * shares).sum(1) + counts @ noise / copies**2
    found = Scores(points.label, points.chance * chances, shares @ overlaps, variances, replicates)
    if replicates == 1:
        return found
    # Giving each replicate the exact means removes the first order of its error.
    lines = points.draws[:, option] * chance / len(points.draws)
    means = (lines * gain) @ (option[:, None] == np.arange(len(tables)))
    own = lines.sum(0) @ (gain**2 * squares.diagonal()[option] + noise) - len(means) * np.vdot(means @ squares, means)
    overlap, variance = means.sum(0) @ overlaps, means.sum(0) @ squares @ means.sum(0) + own / copies
    overlaps, variances = (x.reshape(replicates, -1) for x in (found.overlaps, found.variances))
    deviations = np.sqrt(np.maximum(variances, 1e-290))
    shifts = (overlap - overlaps.mean(1, keepdims=True)) * deviations / deviations.mean(1, keepdims=True)
    return found._replace(
        overlaps=(overlaps + shifts).ravel(),
        variances=(variances * variance / (variances.mean(1, keepdims=True) + 1e-290)).ravel(),
    )


def _strengths(expansion: Expansion, estimator: _Estimator, nodes: int, copies: int) -> Array:
    """For each node of the rule over an option's strengths: its chance, the gain, and the score's fresh variance."""
    rules = [_rule(x, expansion, nodes, copies) for x in expansion.variables]
    noise = sp.Add(*(part.factor * estimator.square(part.matrix) for part in expansion.fresh))
    if not rules:
        return np.array([[1.0], [1.0], [float(noise)]])
    values = to_numpy([x.symbol for x in expansion.variables], [expansion.gain, noise])(*np.ix_(*(x for x, _ in rules)))
    return np.array(np.broadcast_arrays(math.prod(np.ix_(*(weights for _, weights in rules))), *values)).reshape(3, -1)


def _rule(variable: Variable, expansion: Expansion, nodes: int, copies: int) -> tuple[Array, Array]:
    """The prediction flips with the sign of the gain, so each range of one sign has a rule of its own."""
    numbers = [float(x) for x in variable.parameters]
    whole = variable.rule(numbers, nodes)
    if variable.family == "Finite" or not expansion.gain.has(variable.symbol):
        return whole
    from scipy.optimize import brentq  # slow to import

    others = {
        x.symbol: x.rule([float(y) for y in x.parameters], 2)[0][-1] for x in expansion.variables if x != variable
    }
    gain, quantile = to_numpy([variable.symbol], [expansion.gain.xreplace(others)]), FROM_NORMAL[variable.family]

    def gain_at(z: Array) -> Array:
        """Shifted, so that a gain which only touches 0 has no zero."""
        return gain(quantile(np.asarray(z), *numbers))[0] + op.NEGLIGIBLE

    z = np.linspace(-_REACH, _REACH, 300)
    zeros = [brentq(gain_at, z[i], z[i + 1]) for i in np.flatnonzero(np.diff(gain_at(z) < 0))]
    zeros = [x for x in zeros if ndtr(-abs(x)) ** copies > 1e-11]  # about the chance that their mean passes it
    if not zeros:
        return whole
    sides = (on_panels(np.linspace(*ends, 9), 16) for ends in itertools.pairwise([-_REACH, *zeros, _REACH]))
    rules = [gauss_rule(quantile(z, *numbers), lengths * np.exp(-z * z / 2), nodes) for z, lengths in sides]
    points, weights = np.hstack(rules)
    return points, weights / weights.sum()


def _counts(draws: Array, copies: int) -> tuple[Array, Array, int]:
    """How many copies draw each type, when `copies` draw by each line of `draws`: every way, or else a sample."""
    types = draws.shape[1]
    ways = math.prod(math.comb(copies + np.count_nonzero(line) - 1, copies) for line in draws)
    if ways * (types + copies) > _MOST_ENUMERATED or ways > 20_000:
        counts = _sampled_counts(tuple(map(tuple, draws.tolist())), copies)
        return counts, np.full(len(counts), 1 / len(counts)), _REPLICATES
    counts, chances = np.zeros((1, types)), np.ones(1)
    for line in draws:
        choices = itertools.combinations_with_replacement(np.flatnonzero(line), copies)
        own = np.array([np.bincount(choice, minlength=types) for choice in choices])
        logs = gammaln(copies + 1) - gammaln(own + 1).sum(1) + own @ np.log(line + (line == 0))
        counts, chances = (counts[:, None] + own).reshape(-1, types), np.outer(chances, np.exp(logs)).ravel()
    return counts, chances, 1


@lru_cache(maxsize=4)
def _sampled_counts(lines: tuple[tuple[float, ...], ...], copies: int) -> Array:
    """A multinomial by one binomial at a time, on scrambled Sobol points."""
    from scipy.stats import binom, qmc  # slow to import

    draws = np.array(lines)
    points = 2 ** int(np.clip(16 - math.log2(draws.size), 10, 13))  # as many as are quick
    engines = (qmc.Sobol(draws.size, rng=np.random.default_rng([3, index])) for index in range(_REPLICATES))
    uniforms: Iterator[Array] = iter(np.concatenate([engine.random(points) for engine in engines]).T + 2.0**-31)
    counts = np.zeros((_REPLICATES * points, draws.shape[1]))
    for line in draws:
        left = np.full(len(counts), copies)
        for index in np.flatnonzero(line):
            taken = binom.ppf(next(uniforms), left, min(line[index] / line[index:].sum(), 1))
            counts[:, index], left = counts[:, index] + taken, left - taken
    return frozen(counts)


def _replicate(scores: Scores, index: int) -> Scores:
    """One of the independent parts of a sample."""
    if scores.replicates == 1:
        return scores
    chances, overlaps, variances = (np.split(x, scores.replicates)[index] for x in scores[1:4])
    return Scores(scores.label, chances * scores.replicates, overlaps, variances)
