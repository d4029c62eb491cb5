"""The prox of a block's loss, by Newton's method on dense matrices, for many blocks at once."""

import numpy as np

from ..basics.functions import Pieces
from ..basics.inputs import Array
from .fit import Rounded, widths


def block_prox(
    loss: Pieces, w: Array, labels: Array, step: Array, weights: Array, finest: float = 1e-3
) -> tuple[Array, Array, Array]:
    """For each block, the loss at its prox, g and J. Kinks are rounded over the width `finest`."""
    size, rounded, alpha = step.shape[-1], Rounded(loss), np.zeros(w.shape)

    def parts(alpha: Array, width: float) -> tuple[Array, Array, Array, Array]:
        moved = (step @ alpha[..., None])[..., 0]
        value, slope, curvature = (weights * part for part in rounded(labels * (w + moved), width))
        return (value + alpha * moved / 2).sum(1), value.sum(1), -labels * slope, curvature

    for width in widths(bool(rounded.kinks), finest):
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
    return value, g, np.linalg.solve(stiffness, curvature[..., None] * np.eye(size))
