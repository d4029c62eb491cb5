"""Algebra on operators held as a vector (a diagonal) or a matrix, without densifying needlessly."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..errors import TooLarge
from .inputs import MAX_DENSE, Array

NEGLIGIBLE = 1e-12  # relative size below which an entry or an eigenvalue is rounding


def require_dense(p: int) -> None:
    if p > MAX_DENSE:
        raise TooLarge(f"this model needs dense {p}×{p} matrices, and those stop at p = {MAX_DENSE}")


def dense(a: Array) -> Array:
    if a.ndim == 2:
        return a
    require_dense(len(a))
    return np.diag(a)


def diagonal(a: Array) -> Array:
    return a if a.ndim == 1 else a.diagonal()


def add(*operators: Array) -> Array:
    if len({a.ndim for a in operators}) > 1:
        operators = tuple(map(dense, operators))
    return reduce(np.add, operators)


def product(*operators: Array) -> Array:
    def pair(a: Array, b: Array) -> Array:
        if b.ndim == 1:
            return a * b
        return a[:, None] * b if a.ndim == 1 else a @ b

    return reduce(pair, operators)


def sandwich(outer: Array, inner: Array) -> Array:
    """outer · inner · outerᵀ."""
    return product(outer, inner, outer.T) if inner.any() else np.zeros(len(inner), inner.dtype)


def symmetric(a: Array) -> Array:
    return a if a.ndim == 1 else (a + a.T) / 2


def apply(a: Array, rows: Array) -> Array:
    """The operator applied to a vector, or to each row along the last axis."""
    return rows * a if a.ndim == 1 else rows @ a.T


def size(a: Array) -> float:
    return float(np.abs(a).max())


def power(a: Array, exponent: float) -> Array:
    """A power of a positive semi-definite operator, zero on its null space."""
    values, vectors = (a, None) if a.ndim == 1 else np.linalg.eigh(a)
    kept = values > (0 if vectors is None else NEGLIGIBLE * values.max())
    raised = np.where(kept, values, 1.0) ** exponent * kept
    return raised if vectors is None else (vectors * raised) @ vectors.T


def commute(a: Array, b: Array) -> bool:
    probe = np.random.default_rng(0).standard_normal(len(a))
    ab, ba = apply(a, apply(b, probe)), apply(b, apply(a, probe))
    return size(ab - ba) <= 1e-11 * size(a) * size(b) * len(a) ** 0.5


def eigenvectors(matrix: Array) -> Array:
    return np.linalg.eigh(matrix)[1]


def common_basis(operators: Sequence[Array], guess: Array | None = None) -> tuple[Array, list[Array]] | None:
    """An orthonormal basis that diagonalises all of them, with their eigenvalues; None if there is none.

    `guess` is tried first: along a sweep the operators change, but their eigenvectors seldom do.
    """
    if any(size(a - a.T) > NEGLIGIBLE * size(a) for a in operators):
        return None
    if not all(commute(a, b) for i, a in enumerate(operators) for b in operators[:i]):
        return None
    if guess is not None and len(guess) == len(operators[0]) and (found := _eigenvalues_in(guess, operators)):
        return guess, found
    mixture = add(*(a * np.cos(1.0 + i) / (size(a) or 1) for i, a in enumerate(operators)))
    basis = eigenvectors(dense(mixture))
    found = _eigenvalues_in(basis, operators)
    return (basis, found) if found else None


def _eigenvalues_in(basis: Array, operators: Sequence[Array]) -> list[Array]:
    """Read off with one probe vector and verified with a second, at O(p²) each."""
    probe = np.random.default_rng(1).standard_normal(len(basis))
    probes = np.stack([np.ones(len(basis)), probe]) @ basis.T
    found = []
    for a in operators:
        values, check = apply(a, probes) @ basis
        if size(check - values * probe) > 1e-10 * size(values):
            return []
        found.append(np.where(np.abs(values) > NEGLIGIBLE * size(values), values, 0.0))
    return found
