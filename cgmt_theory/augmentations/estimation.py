"""Estimates p×p moments from pairs of copies, without the bias that their noise would cause.

Noise of size 1/√samples in each of p² entries moves the solution by about p/samples, or k times that.
So entries that are plainly noise are set to zero, and what is set to zero is put back in one variant.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array, compact
from .channel import Channel

BATCHES = 8
_SIGNIFICANT = 5.5  # standard errors
_NUDGE = 0.02  # of the discarded part: small, so that only its first-order effect is measured


class Sums:
    """Cross products of x, of the mean of two copies, and of half their difference."""

    def __init__(self, p: int) -> None:
        self.count, self.products, self.totals = 0, np.zeros((4, p, p)), np.zeros((2, p))

    def add(self, rows: Array, first: Array, second: Array) -> None:
        """Count in some originals, and two copies of each."""
        mean, half_gap = (first + second) / 2, (first - second) / 2
        for total, (left, right) in zip(
            self.products, ((rows, rows), (mean, rows), (mean, mean), (half_gap, half_gap)), strict=True
        ):
            total += left.T @ right
        self.totals += rows.sum(0), mean.sum(0)
        self.count += len(rows)


class _Estimate(NamedTuple):
    """A matrix for each moment of a `Channel`."""

    gain: Array
    common: Array
    fresh: Array


def _estimate(batches: Sequence[Sums]) -> tuple[_Estimate, _Estimate]:
    """Unbiased estimates, and the variance of each entry."""
    count = sum(batch.count for batch in batches)
    inputs, cross, outputs, gaps = sum(batch.products for batch in batches)  # type: ignore[misc]
    input_total, output_total = sum(batch.totals for batch in batches)  # type: ignore[misc]
    inverse = op.power(inputs - np.outer(input_total, input_total) / count, -1)
    cross = cross - np.outer(output_total, input_total) / count
    gain = cross @ inverse
    freedom = count - 1 - round(np.vdot(inverse, inputs))
    residual = op.symmetric(outputs - np.outer(output_total, output_total) / count - gain @ cross.T) / freedom
    fresh = 2 * gaps / count
    spread, fresh_spread = np.maximum(residual.diagonal(), 0), fresh.diagonal()
    fresh_variance = np.outer(fresh_spread, fresh_spread) / count
    variances = np.outer(spread, inverse.diagonal()), np.outer(spread, spread) / freedom + fresh_variance / 4
    return _Estimate(gain, residual - fresh / 2, fresh), _Estimate(*variances, fresh_variance)


class _Structure:
    """Which part of a matrix is more than noise: some entries, and perhaps a few directions of the rest."""

    def __init__(self, matrix: Array, variance: Array, scale: float, low_rank: bool) -> None:
        variance = variance + (1e-9 * scale) ** 2 + 1e-300
        self.kept, self.directions = matrix**2 > _SIGNIFICANT**2 * variance, None
        noisy = ~self.kept & (variance > 1e-16 * scale**2)
        if (variance > 1e-16 * scale**2).any():
            np.fill_diagonal(
                self.kept,
                self.kept.diagonal() | self.kept.diagonal().any() & (matrix.diagonal() ** 2 > 4 * variance.diagonal()),
            )

        def is_noise(rest: Array) -> bool:
            excess = (rest[noisy] ** 2 / variance[noisy] - 1).sum()
            return bool(excess <= 10 * math.sqrt(noisy.sum()) + 0.01 * noisy.sum())

        rest = matrix * ~self.kept
        if is_noise(rest):
            return
        left, values, right = np.linalg.svd(rest)
        edge = math.sqrt(variance.sum(0).max()) + math.sqrt(variance.sum(1).max())
        rank = int((values > 1.2 * edge).sum())
        self.directions = left[:, :rank], right[:rank].T
        if not (low_rank and is_noise(matrix - self(matrix))):
            self.kept, self.directions = np.ones_like(self.kept), None

    def __call__(self, matrix: Array) -> Array:
        kept = matrix * self.kept
        if self.directions is None:
            return kept
        left, right = self.directions
        rest = matrix - kept
        along = left @ (left.T @ rest)
        return kept + along + (rest - along) @ right @ right.T


def estimated_channel(source: Channel, batches: Sequence[Sums]) -> Channel:
    """`source` followed by the map that was sampled, with a variant for each batch and one for what was discarded."""
    raw, variances = _estimate(batches)
    parts = [_estimate([batch])[0] for batch in batches]
    # Noise that grows with its own coordinate makes the gain's diagonal less certain than the other entries.
    scatter = np.var([part.gain.diagonal() for part in parts], axis=0, ddof=1).sum() / BATCHES
    variances.gain[np.diag_indices(len(raw.gain))] *= max(scatter / (np.trace(variances.gain) or math.inf), 1)
    size = op.size(raw.gain) ** 2 * op.size(source.covariance) + op.size(raw.fresh) + op.size(raw.common)
    scales = (math.sqrt(size / op.size(source.covariance)), size, size)
    structures = [
        _Structure(*parts, low_rank=not i) for i, parts in enumerate(zip(raw, variances, scales, strict=True))
    ]
    traces = [np.trace(part.common) for part in parts]
    # A linear mean is the usual case, and then the common noise is exactly zero, not a noisy estimate.
    if np.mean(traces) <= 6 * np.std(traces) / math.sqrt(BATCHES - 1) + 1e-9 * size * len(raw.gain):
        structures[1].kept, structures[1].directions = np.zeros_like(structures[1].kept), None
    elif not structures[1].kept.all():
        np.fill_diagonal(structures[1].kept, True)

    def channel(estimate: Sequence[Array]) -> Channel:
        gain, common, fresh = map(compact, estimate)
        return source.then(gain, _semidefinite(fresh), _semidefinite(common))

    def cleaned(estimate: _Estimate) -> list[Array]:
        return [structure(matrix) for structure, matrix in zip(structures, estimate, strict=True)]

    best = cleaned(raw)
    result = channel(best)
    gain, common, fresh = (_NUDGE * (whole - kept) for whole, kept in zip(raw, best, strict=True))
    nudged = source.then(op.add(result.gain, gain), op.add(result.fresh, fresh), op.add(result.common, common))
    variants = (*(channel(cleaned(part)) for part in parts), replace(nudged, amplification=1 / _NUDGE))
    return replace(result, variants=variants)


def _semidefinite(matrix: Array) -> Array:
    """Without the negative eigenvalues that noise gave it."""
    return np.maximum(matrix, 0) if matrix.ndim == 1 else op.power(op.symmetric(matrix), 1)
