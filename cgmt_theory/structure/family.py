"""The covariances Σ_ab = P_a·Σ_o·P_bᵀ between every two of a list of maps, without forming them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import TooLarge

MAX_OPTIONS = 512
MAX_ENTRIES = 10**8  # options × p², for maps that move coordinates
MAX_WORK = 10**10  # (options × p)², which one evaluation of the equations takes
_MOST_MOVES = 3 * 10**7  # options² × p
_STRIP = 100_000  # numbers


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
    def _strips(self) -> list[Array]:
        """Each Σ_o·P_bᵀ, in strips of columns that stay in cache."""
        dense, width = op.dense(self.covariance), max(_STRIP // (self.count * self.p), 8)
        mapped = np.array([(x @ dense).T for x in self.maps])
        return [mapped[..., j : j + width].reshape(self.count, -1) for j in range(0, self.p, width)]

    def combined(self, weights: Array) -> Array:
        """Σ_ab weights_ab·Σ_ab, for symmetric weights."""
        strips = ((weights @ x).reshape(self.count * self.p, -1) for x in self._strips)
        return op.symmetric(np.hstack([self.stacked @ x for x in strips]))

    def traces(self, matrix: Array) -> Array:
        """tr(Σ_ab·matrix)/p, for a symmetric matrix."""
        ends, transposed = np.cumsum([x.shape[1] // self.p for x in self._strips]), self.stacked.T
        strips = zip(np.split(op.dense(matrix), ends, axis=1), self._strips, strict=False)
        return op.symmetric(np.sum([(transposed @ a).reshape(self.count, -1) @ b.T for a, b in strips], 0)) / self.p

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
