"""Expectations over a block whose rows are not exchangeable, by scrambled Sobol rules."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import bdtr, ndtri

from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..errors import NotConverged, NotCovered, TooLarge
from ..structure.layout import Signal, Term, latent_variance
from ..symbolic import symbols as s
from ..symbolic.expectations import Average, BlockLoss, BlockMean, Curvature, Gradient, Score
from ..symbolic.nodes import Word, coefficients
from .block_prox import Blocks
from .integrator import Integrator, Sampling

REPLICATES = 8  # independent scramblings, whose spread gives the error
SCRAMBLING = 7  # the seed of those
MAX_ROWS = 128
MAX_RANK = 48
_MAX_WORK = 6e7  # numbers computed in one pass over all the blocks
_BATCH = 30_000  # numbers in one array, to stay in cache
_MAX_ENUMERATED_LABELS = 4


@dataclass(eq=False)
class _Sample:
    """A batch of blocks, along the last axis: all that does not depend on the unknowns."""

    replicate: Array
    mass: Array  # the probability of its labels, where each point carries every labelling
    types: Array
    latents: Array
    labels: Array
    weights: Array
    shared_noise: Array
    fresh_noise: Array
    score: Array | None  # ∇ log P(y | s), if the link has a derivative
    start: Array | None = None


@dataclass(frozen=True, eq=False)
class _Form:
    """R_l = U·patterns[l]·Uᵀ + diag(diagonals[l]) and T_r = U·cross[r], where U = factors[row types]."""

    draws: Array
    factors: Array
    patterns: dict[Term, Array]
    diagonals: dict[Term, Array]
    cross: dict[Signal, Array]
    latent: Array


def _form(sampling: Sampling) -> _Form:
    (rows, *others), model, numbers = sampling.block.rows, sampling.model, sampling.block.numbers
    if others or model.asymmetric or any(x.variables for x in rows.expansions):
        raise NotCovered("classes and drawn strengths need copies whose means are multiples of one another")
    count = rows.draws.shape[1]
    if rows.given:
        mix = np.eye(count) if model.label_mix is None else model.label_mix
        cross = {x: (rows.given[x.term] @ mix.T)[None] for x in rows.signals}
        latent = sum((numbers[x.latent] * mix @ cross[x][0] for x in rows.signals), np.zeros((len(mix), len(mix))))
        return _Form(rows.draws, np.eye(count), {x: r[None] for x, r in rows.given.items()}, {}, cross, latent)
    factors = np.eye(count) if rows.families else np.array(list(rows.shared.values()), float).reshape(-1, count).T
    unit = np.eye(factors.shape[1])
    axes = {x: np.array([d if rows.families else unit[i]], float) for i, (x, d) in enumerate(rows.shared.items())}
    axes |= dict.fromkeys(rows.families, unit)
    patterns = {x: np.einsum("ai,bj->abij", d, d).reshape(-1, *unit.shape) for x, d in axes.items()}
    diagonals = {x: np.array(d, float) for x, d in rows.fresh.items()}
    latent = np.array([[numbers[latent_variance()]]])
    return _Form(rows.draws, factors, patterns, diagonals, {x: axes[x.term][..., None] for x in rows.signals}, latent)


class Sobol(Integrator):
    """Samples whole blocks, and solves each one's prox."""

    exact, aim = False, 1e-3

    @classmethod
    def accepts(cls, averages: Sequence[Average]) -> bool:
        return all(isinstance(x, BlockMean) for x in averages)

    def __init__(self, averages: Sequence[Average], scalars: tuple[sp.Symbol, ...], sampling: Sampling) -> None:
        super().__init__(averages, scalars, sampling)
        layout, weights, law = sampling.block.layout, sampling.weights, averages[0].law
        self.rows = rows = _form(sampling)
        assert sampling.labels.link is not None
        self.k, self.kept, self.link = sampling.model.k, layout.sizes.kept, sampling.labels.link
        self.size = self.k + self.kept
        if self.size > MAX_ROWS:
            raise TooLarge(f"blocks whose rows are not exchangeable stop at {MAX_ROWS} rows, not {self.size}")
        self.weights = np.maximum(weights, 1e-10 * weights.max())  # so that no multiplier is exactly zero
        types, rank = rows.factors.shape
        if rank > MAX_RANK:
            raise TooLarge(f"blocks whose rows have their own labels stop at {MAX_RANK} rows, not {rank}")
        patterns = [rows.patterns.get(term, np.zeros((1, rank, rank))) for term in layout.terms]
        self.patterns = np.concatenate(patterns)
        self.diagonals = np.array(
            [rows.diagonals.get(t, np.zeros(types)) for t, x in zip(layout.terms, patterns, strict=True) for _ in x]
        )
        crosses = [rows.cross[signal] for signal in layout.signals]
        self.crosses = np.concatenate([np.zeros((0, rank, len(rows.latent))), *crosses])
        words = [
            [Word(s.row_matrix(term)) for term in layout.terms],
            [Word(s.cross_pattern(x)) for x in layout.signals],
        ]
        given = zip((law.covariance, law.step, law.cross), (words[0], *words), strict=True)
        self._coefficients = to_numpy(list(scalars), [[coefficients(x)[w.args] for w in listed] for x, listed in given])
        position: dict[Word, range] = {}
        for listed, parts in zip(words, (patterns, crosses), strict=True):
            ends = np.cumsum([0, *map(len, parts)])
            position |= {word: range(*ends[i : i + 2]) for i, word in enumerate(listed)}
        self._asked = [(type(x), i) for x in averages for i in ([0] if isinstance(x, BlockLoss) else position[x.word])]
        definite = np.einsum("lii->l", self.patterns) + self.diagonals.sum(1) > 0
        self._definite = np.array([kind is Gradient and definite[i] for kind, i in self._asked])
        values, vectors = np.linalg.eigh(rows.latent)
        kept_axes = np.flatnonzero(values > 1e-12 * max(values[-1], 1e-290))[::-1]
        self.latent_root = vectors[:, kept_axes] * np.sqrt(values[kept_axes])
        self.latent_inverse = (vectors[:, kept_axes] / values[kept_axes]) @ vectors[:, kept_axes].T
        self._first = 9 if self.loss.kinked else 7  # the curvature jumps at a kink, which takes more points
        each = REPLICATES * (self.size + rank**2 + rank**3 / 10) * (len(self._label_patterns()) or 1)
        self.levels = max(int(math.log2(_MAX_WORK / (each * (1 + 7 * self.loss.kinked)))) - self._first - 1, 2)
        self._last: tuple[list[float], int, Array] = [math.nan], 0, np.empty(0)
        self._engines: list[Any] = []
        self._drawn: list[list[_Sample]] = []
        self._axes: Array | None = None

    def __call__(self, scalars: Sequence[float], level: int) -> Array:
        q, step, overlap = (np.concatenate([[], *map(np.ravel, x)]) for x in self._coefficients(*scalars))
        basis, cross = self.rows.factors, np.tensordot(overlap, self.crosses, 1)
        loading = cross @ self.latent_inverse
        root = self._root(np.tensordot(q, self.patterns, 1) - loading @ cross.T, np.abs(q).max(initial=0))
        step_root = _symmetric_root(np.tensordot(step, self.patterns, 1), np.abs(step).max(initial=0))
        deviations, fresh_steps = np.sqrt(q @ self.diagonals), step @ self.diagonals
        point, samples = np.concatenate([q, step, overlap]).tolist(), self._samples(level)
        known_point, known, totals = self._last
        if point != known_point or known > len(samples):  # otherwise only the new points need evaluating
            known, totals = 0, np.zeros((REPLICATES, len(self._asked)))
        totals = totals.copy()
        for sample in samples[known:]:
            shared = basis @ (loading @ sample.latents + root @ sample.shared_noise)
            types = sample.types.astype(int)
            w = np.take_along_axis(shared, types, 0) + deviations[types] * sample.fresh_noise
            blocks = Blocks(
                self.loss,
                2e-4 if level > 2 else 1e-8,
                basis @ step_root,
                w,
                sample.labels,
                sample.weights,
                types,
                fresh_steps[types],
            )
            margins, g, damped = blocks.solve(sample.start)
            sample.start = g
            projected, diagonal = blocks.curvature(damped, basis, step_root)
            pulled = basis.T @ blocks.by_type(g)
            if sample.score is not None:
                scored = pulled[:, None] * sample.score
            else:  # move the derivative from the link onto the Gaussian density
                scored = pulled[:, None] * (self.latent_inverse @ sample.latents) + np.einsum(
                    "ijn,jl->iln", projected, loading
                )
            integrands = {
                Gradient: _paired(self.patterns, pulled[:, None] * pulled) + self.diagonals @ blocks.by_type(g * g),
                Curvature: _paired(self.patterns, projected) + self.diagonals @ diagonal,
                Score: _paired(self.crosses, scored),
                BlockLoss: [(sample.weights * self.loss.function.value(margins)).sum(0)],
            }
            for column, (kind, index) in enumerate(self._asked):
                totals[:, column] += np.bincount(sample.replicate, sample.mass * integrands[kind][index], REPLICATES)
        self._last = point, len(samples), totals
        # Symmetry can make a gradient vanish, as for an image beside its mirror; its logarithm needs a floor.
        floor = 1e-7 * totals[:, self._definite].sum(1, keepdims=True)
        return (totals + floor * self._definite) / self._points(level)

    def _points(self, level: int) -> int:
        return 2 ** (self._first + level + 2 * bool(level))

    def _root(self, covariance: Array, scale: float) -> Array:
        """A root that is smooth in the unknowns, with the first Sobol axes on the widest directions."""
        if self._axes is None:
            self._axes = np.linalg.eigh(covariance)[1][:, ::-1]
        return _symmetric_root(covariance, scale) @ self._axes

    def _label_patterns(self) -> list[tuple[float, ...]]:
        """Every labelling up to a global sign, if there are few; each point then carries them all."""
        count = len(self.rows.latent)
        if count > _MAX_ENUMERATED_LABELS:
            return []
        return [(1.0, *rest) for rest in itertools.product((1.0, -1.0), repeat=count - 1)]

    def _samples(self, level: int) -> list[_Sample]:
        """Each level continues the sequences of the one before."""
        from scipy.stats.qmc import Sobol  # slow to import, and most solves never need it

        draws, labellings = self.rows.draws, len(self._label_patterns())
        choosing = (np.count_nonzero(draws, axis=1) - 1) * (self.k // len(draws) if self.weights.shape[1] > 1 else 1)
        widths = [
            self.latent_root.shape[1], int(choosing.sum()), self.rows.factors.shape[1], int(len(self.weights) > 1),
            0 if labellings else len(self.rows.latent), self.size * bool(self.diagonals.any()),
        ]  # fmt: skip
        if not self._engines:
            seeds = (np.random.default_rng([SCRAMBLING, i]) for i in range(REPLICATES))
            self._engines = [Sobol(max(sum(widths), 1), rng=seed) for seed in seeds]
        batch = max(_BATCH // ((self.size + widths[2] ** 2 // 4) * (labellings or 1)), 64)
        while len(self._drawn) <= level:
            count = self._points(len(self._drawn)) - self._engines[0].num_generated
            points = np.concatenate([engine.random(count) for engine in self._engines]) + 2.0**-31
            replicate = np.repeat(np.arange(REPLICATES), count)
            self._drawn.append([
                self._sample(replicate[i : i + batch], np.split(points[i : i + batch], np.cumsum(widths), axis=1))
                for i in range(0, len(points), batch)
            ])  # fmt: skip
        return [sample for drawn in self._drawn[: level + 1] for sample in drawn]

    def _sample(self, replicate: Array, uniforms: Sequence[Array]) -> _Sample:
        for_latents, for_types, for_shared, for_weights, for_labels, for_fresh = uniforms[:6]
        latents = ndtri(for_latents) @ self.latent_root.T
        origin, labels, chance, score = self._labelled(latents, for_labels)
        types = self._types(for_types)[origin] if for_types.size else self._types(for_types[:1])
        weights = self.weights
        if for_weights.size:
            ordered = weights[np.argsort(weights.sum(1))]
            weights = ordered[(for_weights[origin, 0] * len(weights)).astype(int)]
        fresh = ndtri(for_fresh)[origin] if for_fresh.size else np.zeros((1, 1))
        by_block: Any = (
            types.astype(np.int16),
            latents[origin],
            labels,
            weights,
            ndtri(for_shared)[origin],
            fresh,
            score,
        )
        transposed: Any = [x if x is None else x.T.copy() for x in by_block]
        return _Sample(replicate[origin], chance, *transposed)

    def _labelled(self, latents: Array, uniforms: Array) -> tuple[Array, Array, Array, Array | None]:
        """For each block: its point, its labels, their probability as a weight, and the score."""
        link = self.link.link
        origin = np.arange(len(latents))
        if patterns := self._label_patterns():
            labels, origin = np.tile(patterns, (len(latents), 1)), np.repeat(origin, len(patterns))
        else:
            labels = np.where(uniforms < link.value(latents), 1.0, -1.0)
        chance, gradient = np.zeros(len(origin)), np.zeros(labels.shape)
        for sign in (1, -1) if patterns else (1,):  # (−y, −s) gives the same block, mirrored
            at = sign * latents[origin]
            each = np.maximum(np.where(sign * labels > 0, link.value(at), 1 - link.value(at)), 1e-70)
            joint = each.prod(1) if patterns else np.ones(len(origin))
            chance += joint
            gradient += joint[:, None] * labels * link.derivatives(at)[0] / each
        kept = chance > 1e-14
        score = gradient[kept] / chance[kept, None] if self.link.continuous else None
        return origin[kept], labels[kept], chance[kept], score

    def _types(self, uniforms: Array) -> Array:
        """Each row's type. Rows that are alike need only the count of each type, one binomial at a time."""
        draws, count = self.rows.draws, len(uniforms)
        types = np.zeros((count, self.k), dtype=int)
        groups = self.k if self.weights.shape[1] > 1 else len(draws)
        columns = iter(uniforms.T)
        for group in range(groups):
            chances, size = draws[group % len(draws)], self.k // groups
            options, taken = np.flatnonzero(chances), np.zeros(count, dtype=int)
            types[:, group::groups] = options[0]
            for option, following in itertools.pairwise(options):
                upto, trials = np.arange(size), np.arange(size + 1)[:, None]
                table = bdtr(np.minimum(upto, trials), trials, chances[option] / chances[option:].sum())
                taken += (table[size - taken] < next(columns)[:, None]).sum(1)
                types[:, group::groups][upto >= taken[:, None]] = following
        return np.pad(types, ((0, 0), (int(self.kept), 0)))


def _paired(patterns: Array, matrices: Array) -> Array:
    """The sum of the entrywise products of each pattern with each block's matrix."""
    return np.tensordot(patterns, matrices, 2)


def _symmetric_root(matrix: Array, scale: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    if values.min(initial=0) < -0.05 * scale:
        raise NotConverged("a block covariance lost definiteness")
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
