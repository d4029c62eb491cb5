"""Block expectations by plain sampling, with dense matrices: a check on the kernels."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..basics.functions import Pieces
from ..basics.inputs import Array
from .fit import Rounded, widths


def sample_blocks(
    loss: Pieces, link: Pieces, joint: Array, step: Array, weights: Array, rng: Generator
) -> Sequence[Array]:
    """For each block, given the covariance of (w, s) and V: its loss, g, J and ∇ log P(y | s)."""
    size = step.shape[-1]
    values, vectors = np.linalg.eigh(joint)
    drawn = (vectors @ (np.sqrt(np.maximum(values, 0)) * rng.standard_normal(values.shape))[..., None])[..., 0]
    w, latents = drawn[:, :size], drawn[:, size:]
    positive = link.value(latents)
    labels = np.where(rng.random(latents.shape) < positive, 1.0, -1.0)
    score = labels * link.derivatives(latents)[0] / np.where(labels > 0, positive, 1 - positive)
    rounded, alpha = Rounded(loss), np.zeros(w.shape)

    def parts(alpha: Array, width: float) -> tuple[Array, Array, Array, Array]:
        moved = (step @ alpha[..., None])[..., 0]
        value, slope, curvature = (weights * part for part in rounded(labels * (w + moved), width))
        return (value + alpha * moved / 2).sum(1), value.sum(1), -labels * slope, curvature

    for width in widths(bool(rounded.kinks), 1e-3):
        total, value, g, curvature = parts(alpha, width)
        for _ in range(60):
            stiffness = np.eye(size) + curvature[..., None] * step
            direction = np.linalg.solve(stiffness, (g - alpha)[..., None])[..., 0]
            if np.abs(step @ direction[..., None]).max() < 1e-2 * min(width, 1e-3):
                break
            length = np.ones((len(w), 1))
            for _ in range(30):
                trial = parts(alpha + length * direction, width)
                if not (rose := ~(trial[0] <= total + 1e-12 * np.abs(total))).any():
                    break
                length[rose] /= 3
            alpha, (total, value, g, curvature) = alpha + length * direction, trial
    return value, g, np.linalg.solve(stiffness, curvature[..., None] * np.eye(size)), score
