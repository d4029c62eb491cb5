"""Refuses models whose risk two moments do not decide. docs/validity.md gives the measurements."""

from ..basics.laws import Uncorrelated
from ..errors import NotCovered
from ..model.model import Model
from .root import Root


def require_covered(model: Model) -> None:
    if model.dependence is not None and not isinstance(model.dependence, Uncorrelated):
        raise NotCovered(
            "a correlated time series has no independent blocks, so the equations do not apply; use "
            "simulate(model) beside simulate(model.surrogate()), or cut it into blocks with row_covariance"
        )


def gaussianity(root: Root) -> float | None:
    return None


def needs_test(model: Model) -> bool:
    return False
