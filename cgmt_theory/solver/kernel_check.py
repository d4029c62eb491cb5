"""Sets the expectations at a root beside plain sampling of whole blocks, with dense matrices."""

from .root import Root


def kernel_gaps(root: Root, seed: int) -> dict[str, float]:
    """Kernel minus sampling for each multiplier, in standard errors of the sampling."""
    return {}
