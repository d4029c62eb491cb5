"""Expectations over a block whose rows are not exchangeable, by scrambled Sobol rules."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import bdtr, ndtri

from ..errors import NotConverged, TooLarge
from ..model.inputs import Array
from ..model.layout import Layout, Rows
from ..symbolic import symbols as s
from ..symbolic.nodes import BlockLoss, Curvature, Gradient, Score
from .block_prox import BlockProx
from .integrands import Means
from .labels import label_kernel
from .loss import loss_kernel

REPLICATES = 8  # independent scramblings, whose spread gives the error
SCRAMBLING = 7  # the seed of those
MAX_ROWS = 128
_FIRST_LEVEL = 7  # 2^7 points a replicate; each level has four times as many
_MAX_WORK = 6e7  # rows × (rank + 1) × points in one evaluation
_BATCH = 60_000  # rows at a time, to stay in cache
_MAX_ENUMERATED_LABELS = 4


@dataclass(eq=False)
class _Sample:
    """A batch of blocks from one or more replicates: all that does not depend on the unknowns."""

    replicate: Array
    mass: Array  # of each block in its replicate's mean
    types: Array
    factors: Array
    latents: Array
    labels: Array
    weights: Array
    score: Array | None  # ∇ log P(y | s), if the link has a derivative
    shared_noise: Array
    fresh_noise: Array
    start: Array | None = None


class RowsKernel:
    """`means` for each replicate, given the coefficients of each term and signal."""

    def __init__(
        self, means: Means, loss: sp.Expr, link: sp.Expr, layout: Layout, rows: Rows, k: int, kept: bool, weights: Array
    ) -> None:
        self.size, self.k, self.kept = k + kept, k, kept
        if self.size > MAX_ROWS:
            raise TooLarge(f"blocks whose rows are not exchangeable stop at {MAX_ROWS} rows, not {self.size}")
        self.loss, self.link = loss_kernel(loss), label_kernel(link)
        self.rows, self.weights = rows, weights
        types, rank = rows.factors.shape
        names = [term.name for term in layout.terms]
        self.patterns = np.array([rows.patterns.get(n, np.zeros((rank, rank))) for n in names]).reshape(len(names), rank, rank)
        self.diagonals = np.array([rows.diagonals.get(n, np.zeros(types)) for n in names]).reshape(-1, types)
        crosses = [rows.cross[signal.name] for signal in layout.signals]
        self.crosses = np.array(crosses).reshape(len(crosses), rank, len(rows.latent))
        values, vectors = np.linalg.eigh(rows.latent)
        kept_axes = np.flatnonzero(values > 1e-12 * max(values[-1], 1e-290))[::-1]
        self.latent_root = vectors[:, kept_axes] * np.sqrt(values[kept_axes])
        self.latent_inverse = (vectors[:, kept_axes] / values[kept_axes]) @ vectors[:, kept_axes].T
        position = {s.row_matrix(term): i for i, term in enumerate(layout.terms)}
        position |= {s.cross_pattern(signal): i for i, signal in enumerate(layout.signals)}
        self._asked = [(type(mean), position[mean.args[0]] if mean.args else 0) for mean in means]
        first = REPLICATES * 2**_FIRST_LEVEL * self.size * (rank + 1) * len(self._label_patterns() or "y")
        self.levels = max(1 + int(math.log(_MAX_WORK / first, 4)), 2)
        self._samples: dict[int, list[_Sample]] = {}
        self._axes: Array | None = None

    def __call__(self, q: Array, step: Array, overlap: Array, level: int) -> Array:
        cross = np.tensordot(overlap, self.crosses, 1)
        loading = cross @ self.latent_inverse
        root = self._root(np.tensordot(q, self.patterns, 1) - loading @ cross.T, np.abs(q).max(initial=0))
        step_root = _symmetric_root(np.tensordot(step, self.patterns, 1), np.abs(step).max(initial=0))
        deviations, fresh_steps = np.sqrt(q @ self.diagonals), step @ self.diagonals
        if level not in self._samples:
            self._samples = {**{n: old for n, old in self._samples.items() if n < 2}, level: self._draw(level)}
        totals = np.zeros((REPLICATES, len(self._asked)))
        for sample in self._samples[level]:
            shared = sample.latents @ loading.T + sample.shared_noise @ root.T
            w = (sample.factors @ shared[..., None])[..., 0] + deviations[sample.types] * sample.fresh_noise
            factors = sample.factors * sample.labels[..., None]
            prox = BlockProx(self.loss, sample.weights, fresh_steps[sample.types], factors @ step_root, step_root)
            sample.start, value, g, h = prox.solve(w * sample.labels, sample.start)
            per_block = self._integrands(sample, prox, factors, loading, value, g, h)
            for column, values in enumerate(per_block):
                totals[:, column] += np.bincount(sample.replicate, sample.mass * values, REPLICATES)
        return totals

    def _integrands(
        self, sample: _Sample, prox: BlockProx, factors: Array, loading: Array, *rows: Array
    ) -> list[Array]:
        value, g, h = rows
        pulled = (g[:, None] @ factors)[:, 0]
        projected, diagonal = prox.curvature(h, factors)
        if sample.score is not None:
            scored = pulled[:, :, None] * sample.score[:, None]
        else:  # move the derivative from the link onto the Gaussian density
            scored = pulled[:, :, None] * (sample.latents @ self.latent_inverse)[:, None] + projected @ loading

        def paired(matrices: Array, pattern: Array) -> Array:
            return matrices.reshape(len(matrices), -1) @ pattern.ravel()

        def fresh(values: Array, index: int) -> Any:
            on = self.diagonals[index]
            return (values * on[sample.types]).sum(1) if on.any() else 0

        rules: dict[type, Callable[[int], Array]] = {
            Gradient: lambda i: ((pulled @ self.patterns[i]) * pulled).sum(1) + fresh(g * g, i),
            Curvature: lambda i: paired(projected, self.patterns[i]) + fresh(diagonal, i),
            Score: lambda i: paired(scored, self.crosses[i]),
            BlockLoss: lambda i: value.sum(1),
        }
        return [rules[kind](index) for kind, index in self._asked]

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

    def _draw(self, level: int) -> list[_Sample]:
        from scipy.stats.qmc import Sobol  # slow to import, and most solves never need it

        draws, labels = self.rows.draws, len(self.rows.latent)
        by_row = self.weights.shape[1] > 1
        choosing = (np.count_nonzero(draws, axis=1) - 1) * (self.k // len(draws) if by_row else 1)
        widths = [
            self.latent_root.shape[1], int(choosing.sum()), self.rows.factors.shape[1], int(len(self.weights) > 1),
            0 if self._label_patterns() else labels, self.size * bool(self.diagonals.any()),
        ]  # fmt: skip
        exponent = _FIRST_LEVEL + 2 * level
        engines = (Sobol(max(sum(widths), 1), rng=np.random.default_rng([SCRAMBLING, i])) for i in range(REPLICATES))
        points = np.concatenate([engine.random_base2(exponent) for engine in engines]) + 2.0**-31
        replicate = np.repeat(np.arange(REPLICATES), 2**exponent)
        batch = max(_BATCH // (self.size * len(self._label_patterns() or "y")), 1)
        cuts = np.cumsum(widths)
        return [
            self._sample(replicate[i : i + batch], 2.0**-exponent, np.split(points[i : i + batch], cuts, axis=1))
            for i in range(0, len(points), batch)
        ]

    def _sample(self, replicate: Array, mass: float, uniforms: Sequence[Array]) -> _Sample:
        for_latents, for_types, for_shared, for_weights, for_labels, for_fresh = uniforms[:6]
        latents = ndtri(for_latents) @ self.latent_root.T
        origin, labels, chance, score = self._labelled(latents, for_labels)
        latents = latents[origin]
        types = self._types(for_types)[origin] if for_types.size else self._types(for_types[:1])
        weights = self.weights
        if for_weights.size:
            ordered = weights[np.argsort(weights.sum(1))]
            weights = ordered[(for_weights[origin, 0] * len(weights)).astype(int)]
        return _Sample(
            replicate[origin], mass * chance, types, self.rows.factors[types], latents,
            labels, weights, score, ndtri(for_shared)[origin],
            ndtri(for_fresh)[origin] if for_fresh.size else np.zeros((1, 1)),
        )  # fmt: skip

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


def _symmetric_root(matrix: Array, scale: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    if values.min(initial=0) < -0.05 * scale:
        raise NotConverged("a block covariance lost definiteness")
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
