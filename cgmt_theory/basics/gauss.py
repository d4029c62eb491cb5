"""Gauss rules: of a discrete measure, and of the normal, gamma and beta laws."""

import numpy as np
import scipy.linalg
import scipy.special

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


def _golub_welsch(diagonal: Array, squares: Array) -> tuple[Array, Array]:
    """From the law's three-term recurrence. SciPy's own rules overflow for a concentrated law."""
    points, vectors = scipy.linalg.eigh_tridiagonal(diagonal, np.sqrt(squares), lapack_driver="stev")
    return points, vectors[0] ** 2


def normal_rule(nodes: int) -> tuple[Array, Array]:
    points, weights = scipy.special.roots_hermitenorm(nodes)
    return points[weights > 1e-200], weights[weights > 1e-200] / weights.sum()


def gamma_rule(shape: float, nodes: int) -> tuple[Array, Array]:
    n = np.arange(nodes)
    return _golub_welsch(2.0 * n + shape, n[1:] * (n[1:] + shape - 1.0))


def beta_rule(a: float, b: float, nodes: int) -> tuple[Array, Array]:
    """The recurrence comes from the continued fraction of the beta law, whose terms are `odd` and `even`."""
    n = np.arange(1, nodes)
    total = 2 * n + a + b
    odd = np.append(a / (a + b), (n + a) * (n + a + b - 1) / ((total - 1) * total))
    even = n * (n + b - 1) / ((total - 2) * (total - 1))
    return _golub_welsch(odd + np.append(0, even), odd[:-1] * even)
