"""Design questions, each answered by a few solves."""

from .copies import enough_copies, equivalent_samples
from .derivative import derivative
from .estimator import coordinate_law, threshold
from .tuning import tune

__all__ = ["coordinate_law", "derivative", "enough_copies", "equivalent_samples", "threshold", "tune"]
