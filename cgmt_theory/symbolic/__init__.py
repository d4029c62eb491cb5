"""The Lagrangian, and the rewrite steps that take it to the stationarity equations."""

from .cgmt import auxiliary, split_labels
from .copies import reduce_copies
from .infinite import infinite_copies
from .lagrangian import lagrangian, min_max
from .limit import limit
from .pairs import reduce_pairs
from .problem import Problem
from .quadratic import closed_form
from .scalar import complete_squares, scalarise
from .stationarity import stationarity
from .system import System

__all__ = [
    "Problem", "System", "auxiliary", "closed_form", "complete_squares", "infinite_copies", "lagrangian", "limit",
    "min_max", "reduce_copies", "reduce_pairs", "scalarise", "split_labels", "stationarity",
]  # fmt: skip
