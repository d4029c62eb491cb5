"""The Gauss rule of a given measure."""

import numpy as np
import scipy.linalg

from .inputs import Array


def gauss_rule(points: Array, weights: Array, nodes: int) -> tuple[Array, Array]:
    """The Gauss rule of a discrete measure (Lanczos, then Golub–Welsch); the measure itself if smaller."""
    if len(points) <= nodes:
        return points, weights
    basis = np.zeros((nodes, len(points)))
    basis[0] = np.sqrt(weights / weights.sum())
    for row in range(1, nodes):
        vector = points * basis[row - 1]
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        basis[row] = vector / np.linalg.norm(vector)
    values, vectors = scipy.linalg.eigh((basis * points) @ basis.T)
    return values, weights.sum() * vectors[0] ** 2
