"""Refuses models whose risk two moments do not decide. docs/validity.md gives the measurements."""

import numpy as np

from ..augmentations.diagnosis import SURROGATE_REMEDY
from ..basics import operators as op
from ..basics.laws import Uncorrelated
from ..errors import NotCovered
from ..model.model import Model
from .accuracy import Root
from .estimator import coordinate_moments

MAX_CONCENTRATION = 0.02
MAX_LATENT_CONCENTRATION = 0.1
MAX_HEAVY_TAILED_CONCENTRATION = 0.01


def require_covered(model: Model) -> None:
    if model.dependence is not None and not isinstance(model.dependence, Uncorrelated):
        raise NotCovered(
            "a correlated time series has no independent blocks, so the equations do not apply; use "
            "simulate(model) beside simulate(model.surrogate()), or cut it into blocks with row_covariance"
        )


def concentration(root: Root) -> float:
    """How far from Gaussian the scores are: a fourth cumulant of score and latent, over their variances.

    Each coordinate contributes its share of the latent's variance, times its share of the scores' variance
    that passes through a non-Gaussian map. An even spread over the coordinates counts as 0.
    """
    equations = root.equations
    found = equations.geometry
    if found.non_gaussian is None or found.frame.split or not equations.signal:
        return 0.0
    mean, _ = coordinate_moments(equations, equations.decode(root.state.x), spread=False)
    mean = mean if found.basis is None else found.basis @ mean
    unknowns = equations.unknowns(root.state.x)
    variance = sum(unknowns[f"q_{term.name}"] for term in equations.sizes)
    if not equations.exact:
        variance = root.outputs[1]
    scores = np.abs(mean * op.apply(found.non_gaussian, mean)) / (len(mean) * variance + 1e-290)
    return max(float(scores @ (found.latent_shares - 1 / len(mean))), 0.0)


def require_spread_signal(root: Root) -> None:
    model, shares = root.equations.model, root.equations.geometry.latent_shares
    if shares is None:
        return
    if (index := concentration(root)) > MAX_CONCENTRATION:
        raise NotCovered(
            f"a few coordinates carry the signal (concentration {index:.2g}, above {MAX_CONCENTRATION}) and the "
            f"augmentation is not Gaussian on them, so two moments do not decide the risk; {SURROGATE_REMEDY}"
        )
    limit = MAX_HEAVY_TAILED_CONCENTRATION if model.distribution == "t3" else MAX_LATENT_CONCENTRATION
    if model.feature_law != "gaussian" and (index := float(shares @ shares) - 1 / len(shares)) > limit:
        raise NotCovered(
            f"a few coordinates carry the signal (concentration {index:.2g}, above {limit}) and "
            f"the features are not Gaussian, so neither is the latent; {SURROGATE_REMEDY}"
        )
