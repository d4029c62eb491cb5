"""How much of a system is proved."""

from functools import lru_cache

import numpy as np

from ..augmentations.standard import Permutation, SignFlip
from ..basics.standing import Standing
from ..model.losses import LINKS, LOSSES
from ..model.model import Model
from ..structure.layout import Sizes
from . import symbols as s
from .nodes import coefficients
from .system import System


def standing_of(system: System, model: Model) -> Standing:
    """The paper proves ridge logistic regression on sub-Gaussian features, alone or under its Assumption 11."""
    layout, augmentation = system.layout, model.augmentation
    if not layout.within_theorem:
        return Standing.OUTSIDE
    if model.link != LINKS["logistic"] or model.asymmetric or layout.own_labels or layout.sizes != Sizes():
        return Standing.CGMT_APPLIES
    invariant = isinstance(augmentation, Permutation | SignFlip) and not augmentation.variables
    covered = augmentation is None or (invariant and not isinstance(model.covariance, np.ndarray))
    light = model.distribution in ("gaussian", "uniform") and model.data is None and model.dependence is None
    plain = model.weights is None and model.test_augmentation is None and _is_ridge_logistic(system)
    return Standing.PROVED if covered and light and plain else Standing.CGMT_APPLIES


@lru_cache(maxsize=256)
def _is_ridge_logistic(system: System) -> bool:
    """Whether the Lagrangian, with any change by the user, is that."""
    estimator, layout = system.estimator, system.layout
    ours = {(), *((s.feature_matrix(term),) for term in layout.terms), *((s.cross_vector(x),) for x in layout.signals)}
    logistic = bool(system.averages) and all(x.law.loss == LOSSES["logistic"] for x in system.averages)
    words = {*coefficients(estimator.precision), *coefficients(estimator.pull)}
    return logistic and estimator.threshold == 0 and words <= ours
