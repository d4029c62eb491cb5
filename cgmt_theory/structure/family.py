"""The covariances Σ_ab = P_a·Σ_o·P_bᵀ between every two of a list of maps, without forming them."""

from collections.abc import Sequence

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import TooLarge

MAX_ENTRIES = 10**8  # options × p², for maps that move coordinates
MAX_WORK = 10**10  # (options × p)², which one evaluation of the equations takes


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
        blocks = [sparse.diags_array(gain) if gain.ndim == 1 else sparse.csr_array(gain) for gain in gains]
        stacked = sparse.hstack(blocks, format="csr")
        self.stacked = stacked if stacked.nnz < 0.03 * self.count * self.p**2 else stacked.toarray()
        dense = op.dense(covariance)
        self.mapped = np.array([(block @ dense).T.ravel() for block in blocks])
        self.size = max(map(op.size, gains)) * op.size(self.mapped)

    def combined(self, weights: Array) -> Array:
        """Σ_ab weights_ab·Σ_ab, for symmetric weights."""
        return op.symmetric(self.stacked @ (weights @ self.mapped).reshape(-1, self.p))

    def traces(self, matrix: Array) -> Array:
        """tr(Σ_ab·matrix)/p, for a symmetric matrix."""
        return op.symmetric((self.stacked.T @ op.dense(matrix)).reshape(self.count, -1) @ self.mapped.T) / self.p

    def forms(self, vector: Array) -> Array:
        """⟨vector, Σ_ab·vector⟩."""
        mapped = (self.stacked.T @ vector).reshape(self.count, -1)
        return op.apply(self.covariance, mapped) @ mapped.T / self.p


Family = Masks | Maps


def family_of(gains: Sequence[Array], covariance: Array, shares: Array) -> Family:
    return Masks(gains, covariance, shares) if all(gain.ndim == 1 for gain in gains) else Maps(gains, covariance)


def require_affordable(options: int, p: int) -> None:
    if options * p**2 > MAX_ENTRIES or (options * p) ** 2 > MAX_WORK:
        raise TooLarge(
            f"{options} linear maps of p = {p} coordinates are too many: options × p stops at {MAX_WORK**0.5:.0e}, and "
            f"options × p² at {MAX_ENTRIES:.0e}; take smaller images or fewer offsets, or use simulate"
        )
