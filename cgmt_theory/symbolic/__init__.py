"""The Lagrangian, and the rewrite steps that take it to the stationarity equations."""

from .cgmt import auxiliary, split_labels
from .copies import closed_form, infinite_copies, reduce_copies
from .equations import stationarity
from .limit import limit
from .problem import Problem, lagrangian, min_max
from .scalar import complete_squares, scalarise

__all__ = [
    "Problem", "auxiliary", "closed_form", "complete_squares", "infinite_copies", "lagrangian", "limit",
    "min_max", "reduce_copies", "scalarise", "split_labels", "stationarity",
]  # fmt: skip
