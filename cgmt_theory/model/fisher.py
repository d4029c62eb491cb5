"""Fisher's discriminant on a Gaussian mixture, from which a mixture's excess error is measured."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from ..basics import operators as op
from ..basics.inputs import Array


def fisher_error(labels: Array, chances: Array, means: Array, covariances: Sequence[Array], pooled: Array) -> float:
    """At its best threshold. There is an entry for each cluster, and `pooled` is the mean of the covariances."""
    centres = {y: np.average(means[labels == y], 0, chances[labels == y]) for y in (1, -1)}
    gap = centres[1] - centres[-1]
    guess = float(min(chances[labels == y].sum() for y in (1, -1)))
    if op.size(gap) <= op.NEGLIGIBLE * op.size(means):
        return guess
    scatter = np.sqrt(chances)[:, None] * (means - [centres[y] for y in labels])
    direction = _solve(pooled, scatter, gap)
    variances = [direction @ op.apply(covariance, direction) for covariance in covariances]
    scores = means @ direction
    deviations = np.sqrt(np.maximum(variances, (1e-12 * op.size(scores)) ** 2))
    return min(guess, _least_error(labels, chances, scores, deviations))


def _solve(covariance: Array, scatter: Array, gap: Array) -> Array:
    """(covariance + scatterᵀ·scatter)⁻¹·gap, by Woodbury's identity. A gap without variance gets all the weight."""
    floor = 1e-13 * (op.size(covariance) or op.size(gap) ** 2)
    right = np.vstack([gap, scatter])
    if covariance.ndim == 1:
        solved = right / np.where(covariance > 1e-17 * floor, covariance, floor)
    else:
        solved = np.linalg.solve(covariance + floor * np.eye(len(gap)), right.T).T
    core = np.eye(len(scatter)) + scatter @ solved[1:].T
    return solved[0] - np.linalg.solve(core, scatter @ solved[0]) @ solved[1:]


def _least_error(labels: Array, chances: Array, means: Array, deviations: Array) -> float:
    """Of a threshold on scores that are normal in each cluster: on a grid, which then closes in on its best point."""
    thresholds = np.unique(means[:, None] + deviations[:, None] * np.linspace(-8.5, 8.5, 137))
    for _ in range(5):
        errors = ndtr(labels * (thresholds[:, None] - means) / deviations) @ chances
        best = thresholds[errors.argmin()]
        thresholds = best + np.linspace(-1, 1, 65) * np.diff(thresholds)[max(errors.argmin() - 1, 0) :][:2].max()
    return float(errors.min())
