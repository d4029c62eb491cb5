"""The covariances Σ_ab = P_a·Σ_o·P_bᵀ between every two of a list of maps, without forming them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import TooLarge

MAX_OPTIONS = 512
MAX_ENTRIES = 10**8  # options × p², for maps that move coordinates
MAX_WORK = 10**10  # (options × p)², which one evaluation of the equations takes
_MOST_MOVES = 3 * 10**7  # options² × p
_STRIPS = 32


class Masks:
    """For diagonal maps."""

    def __init__(self, gains: Sequence[Array], covariance: Array, shares: Array) -> None:
        self.gains, self.covariance, self.shares = np.stack(gains), covariance, shares
        self.count, self.size = len(gains), op.size(self.gains) ** 2 * op.size(covariance)

    def combined(self, weights: Array) -> Array:
        """Σ_ab weights_ab·Σ_ab, for symmetric weights."""
        mixed = weights @ self.gains
        return self.covariance * ((self.gains * mixed).sum(0) if self.covariance.ndim == 1 else self.gains.T @ mixed)

    def traces(self, matrix: Array) -> Array:
        """tr(Σ_ab·matrix)/p, for a symmetric matrix."""
        if self.covariance.ndim == matrix.ndim == 2:
            return self.gains @ (self.covariance * matrix) @ self.gains.T / len(matrix)
        return (self.gains * (self.shares * op.diagonal(self.covariance) * op.diagonal(matrix))) @ self.gains.T

    def forms(self, vector: Array) -> Array:
        """⟨vector, Σ_ab·vector⟩."""
        mapped = self.gains * vector
        return (self.shares * op.apply(self.covariance, mapped)) @ mapped.T


class _Strip(NamedTuple):
    """Some columns of each Σ_ab, from the diagonal down, as the product of its two factors.

    `maps` has those rows of each P_a side by side, and `mapped` a line for each Σ_o·P_bᵀ. Both leave out the
    coordinates that no such row reads.
    """

    place: tuple[slice, slice]
    maps: Array
    mapped: Array


class Maps:
    """For any maps. Shifts and mirrors are sparse, which spares every product of two p×p matrices."""

    def __init__(self, gains: Sequence[Array], covariance: Array) -> None:
        from scipy import sparse  # slow to import

        self.count, self.p, self.covariance = len(gains), len(covariance), covariance
        require_affordable(self.count, self.p)
        self.maps = [sparse.diags_array(x, format="csr") if x.ndim == 1 else sparse.csr_array(x) for x in gains]
        stacked = sparse.hstack(self.maps, format="csr")
        self.stacked = stacked if stacked.nnz < 0.03 * self.count * self.p**2 else stacked.toarray()
        self.size = max(map(op.size, gains)) ** 2 * op.size(covariance)

    @cached_property
    def _strips(self) -> list[_Strip]:
        dense, width, strips = op.dense(self.covariance), math.ceil(self.p / _STRIPS), []
        mapped = np.array([(x @ dense).T for x in self.maps])
        for start in range(0, self.p, width):
            maps, columns, read = self.stacked[start:], slice(start, start + width), np.arange(self.p)
            if not isinstance(maps, np.ndarray):
                read = np.union1d(maps.indices % self.p, [0])
                maps = maps[:, np.add.outer(self.p * np.arange(self.count), read).ravel()]
            strips.append(
                _Strip((slice(start, None), columns), maps, mapped[..., columns].take(read, 1).reshape(self.count, -1))
            )
        return strips

    def combined(self, weights: Array) -> Array:
        """Σ_ab weights_ab·Σ_ab, for symmetric weights."""
        lower = np.zeros((self.p, self.p))
        for place, maps, mapped in self._strips:
            lower[place] = maps @ (weights @ mapped).reshape(maps.shape[1], -1)
        return np.tril(lower) + np.tril(lower, -1).T

    def traces(self, matrix: Array) -> Array:
        """tr(Σ_ab·matrix)/p, for a symmetric matrix."""
        lower = np.tril(op.dense(matrix)) + np.tril(op.dense(matrix), -1)
        parts = [(maps.T @ lower[place]).reshape(self.count, -1) @ mapped.T for place, maps, mapped in self._strips]
        return op.symmetric(np.sum(parts, 0)) / self.p

    def forms(self, vector: Array) -> Array:
        """⟨vector, Σ_ab·vector⟩."""
        mapped = (self.stacked.T @ vector).reshape(self.count, -1)
        return op.apply(self.covariance, mapped) @ mapped.T / self.p


class Moves(Maps):
    """For maps that send each of uncorrelated coordinates to one place, so that each Σ_ab has just p entries."""

    def __init__(self, gains: Sequence[Array], covariance: Array) -> None:
        from scipy import sparse  # slow to import

        super().__init__(gains, covariance)
        places, sizes = np.array([abs(x).argmax(axis=0) for x in self.maps]), np.array([x.sum(0) for x in self.maps])
        entries, cells = sizes[:, None] * (sizes * covariance), places[:, None] * self.p + places
        starts = np.arange(0, cells.size + 1, self.p)
        self._members = sparse.csr_array((entries.ravel(), cells.ravel(), starts), (self.count**2, self.p**2))
        self._members.eliminate_zeros()

    def combined(self, weights: Array) -> Array:
        return op.symmetric((weights.ravel() @ self._members).reshape(self.p, -1))

    def traces(self, matrix: Array) -> Array:
        return op.symmetric((self._members @ op.dense(matrix).ravel()).reshape(self.count, -1)) / self.p


Family = Masks | Maps


def family_of(gains: Sequence[Array], covariance: Array, shares: Array) -> Family:
    if len(gains) > MAX_OPTIONS:
        raise TooLarge(
            f"{len(gains)} maps are too many, as each pair has its own unknowns; they stop at {MAX_OPTIONS}, "
            "so take fewer offsets or patches, or use simulate"
        )
    if all(gain.ndim == 1 for gain in gains):
        return Masks(gains, covariance, shares)
    moving = covariance.ndim == 1 and all(x.ndim == 1 or np.count_nonzero(x, axis=0).max() <= 1 for x in gains)
    return (Moves if moving and len(gains) ** 2 * len(covariance) < _MOST_MOVES else Maps)(gains, covariance)


def require_affordable(options: int, p: int) -> None:
    if options * p**2 > MAX_ENTRIES or (options * p) ** 2 > MAX_WORK:
        raise TooLarge(
            f"{options} linear maps of p = {p} coordinates are too many: options × p stops at {MAX_WORK**0.5:.0e}, and "
            f"options × p² at {MAX_ENTRIES:.0e}; take smaller images or fewer offsets, or use simulate"
        )
