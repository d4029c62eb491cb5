"""Refuses models whose risk two moments do not decide. docs/validity.md gives the measurements."""

import math
from functools import cache

import numpy as np

from ..augmentations.coordinatewise import Coordinatewise
from ..augmentations.linear import Linear, Moments
from ..augmentations.sampled import Sampled
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS, Uncorrelated
from ..errors import NotCovered
from ..model.fitted import require_enough_rows
from ..model.model import Model
from ..montecarlo.pairs import Pairs, applied, keeps_gaussian
from .gaussianity import Statistic, measure
from .root import Root

MAX_RUN_VARIANCE = 0.2  # what runs of dependent originals add to the variance of a coordinate's mean square
MAX_DEPLETION = 0.25  # (m/N)·(p/N) for N rows of data, whose covariance a training set of most of them shares
MAX_CONCENTRATION = 0.04  # of a spread signal or covariance: Σ share², beyond the 1/p of an even spread
_LIGHT_FOURTH_MOMENT = 12.0  # the exponential law has 9
_LIGHT_KURTOSIS = 0.6  # over √p; dropout of half the coordinates has it at p = 25
_PROBE_ENTRIES = 2**14

SURROGATE_REMEDY = "use simulate(model), or solve(model.surrogate()) for the Gaussian model with the same moments"


def require_covered(model: Model) -> None:
    """Refuse what no test of single blocks can see: too few rows of data, and dependence between blocks."""
    if model.data_labels is not None:
        require_enough_rows(model.data_labels, model.p)
    if model.data is not None and model.m > (most := MAX_DEPLETION * len(model.data) ** 2 / model.p):
        raise NotCovered(
            f"too few rows: m = {model.m} originals drawn from {len(model.data)} rows in {model.p} features are far "
            f"from independent; give more rows, take m at most {int(most)}, {SURROGATE_REMEDY}"
        )
    if model.dependence is None:
        return
    if not isinstance(model.dependence, Uncorrelated):
        raise NotCovered(
            "a correlated time series has no independent blocks, so the equations do not apply; use "
            "simulate(model) beside simulate(model.surrogate()), or cut it into blocks with row_covariance"
        )
    longest = 1 + int(MAX_RUN_VARIANCE * model.m / (_fourth_moment(model.distribution) - 1))
    if model.dependence.block > longest:
        raise NotCovered(
            f"runs of {model.dependence.block} dependent originals do not average out over m = {model.m}, where "
            f"they may hold at most {longest}, so two moments do not decide the risk; {SURROGATE_REMEDY}"
        )


def statistic_of(root: Root) -> Statistic | None:
    """The test of Gaussianity at a root, whatever its verdict; None if the model needs none."""
    return measure(root) if needs_test(root.equations.model) else None


def gaussianity(root: Root) -> float | None:
    """The statistic of a model that passes the test, or None if it needs none. One that fails is refused."""
    statistic = statistic_of(root)
    if statistic is None:
        return None
    if not statistic.passes:
        choices = "if a few draws steer a whole copy, list them in OneOf; otherwise "
        raise NotCovered(
            f"{statistic.verdict}, so two moments do not decide the risk; "
            f"{choices if root.equations.model.augmentation else ''}{SURROGATE_REMEDY}"
        )
    return statistic.value


def needs_test(model: Model) -> bool:
    """False if the blocks are Gaussian, or each score is a sum of many light-tailed and nearly independent parts."""
    gaussian_features = model.distribution == "gaussian"
    if model.data is not None:
        return True
    if gaussian_features and keeps_gaussian(model.augmentation):
        return False
    maps = list(applied(model.augmentation))
    if any(isinstance(part, Sampled) for part in maps):
        return True
    if np.ndim(model.penalty) or any(isinstance(x, Linear | Moments) and x.split(model.p) is None for x in maps):
        return True  # a given matrix may gather the scores on a few coordinates
    users_map = any(isinstance(part, Coordinatewise) for part in maps)
    signals = [(x.covariance, x.mean) for x in model.clusters] or [(model.feature_covariance, model.beta_direction())]
    if (users_map or not gaussian_features) and any(np.ndim(covariance) == 2 for covariance, _ in signals):
        return True
    concentration = max(_concentration(*signal) for signal in signals)
    if concentration > MAX_CONCENTRATION:
        return True
    if not users_map and (gaussian_features or _fourth_moment(model.distribution) < _LIGHT_FOURTH_MOMENT):
        return False
    # The root, since a sample's kurtosis understates that of a heavy tail.
    return _excess_kurtosis(model) * math.sqrt(concentration + 1 / model.p) > _LIGHT_KURTOSIS


def _concentration(covariance: float | Array, beta: float | Array | None) -> float:
    """How far the variance of the features, or of the latent, is from an even spread."""
    if not isinstance(covariance, np.ndarray) and not isinstance(beta, np.ndarray):
        return 0.0
    covariance = covariance if isinstance(covariance, np.ndarray) else np.full(np.shape(np.asarray(beta)), covariance)
    beta = beta if isinstance(beta, np.ndarray) else np.ones(len(covariance))
    cross, variance = op.apply(covariance, beta), op.diagonal(covariance).sum() + 1e-150
    latent = np.abs(beta * cross)
    measures = (
        np.sum((covariance / variance) ** 2),  # a few directions carry the variance
        np.sum((latent / (latent.sum() + 1e-150)) ** 2),  # a few coordinates carry the latent
        cross @ cross / (beta @ cross + 1e-150) / variance,  # the latent is a dominant factor
    )
    return max(float(max(measures)) - 1 / len(beta), 0.0)


@cache
def _fourth_moment(distribution: str) -> float:
    sample = DISTRIBUTIONS[distribution](np.random.default_rng(0), (4 * _PROBE_ENTRIES,))
    return float(np.mean(sample**4) / np.mean(sample**2) ** 2)


def _excess_kurtosis(model: Model) -> float:
    """Of an augmented coordinate, in a small sample; infinite if that misses events which carry variance."""
    split = model.augmentation.split(model.p) if model.augmentation else None
    by_shares = not np.ndim(model.feature_covariance) and (not model.augmentation or split and not split.rotated)
    if model.p > _PROBE_ENTRIES and by_shares:
        model = Model(
            m=1,
            p=_PROBE_ENTRIES,
            augmentation=model.augmentation,
            covariance=model.feature_covariance,
            distribution=model.distribution,
            k=math.inf,
            average_copies=True,
        )
    pairs = Pairs(model, np.zeros(model.p), most_copies=1)
    pair = pairs.draw(2 + _PROBE_ENTRIES // (pairs.size * model.p), np.random.default_rng(0))
    real, gaussian = (blocks.rows.ravel() ** 2 for blocks in (pair.real, pair.gaussian))
    if abs(real.sum() - gaussian.sum()) > 0.15 * gaussian.sum():
        return math.inf
    return 3 * abs(real @ real / (gaussian @ gaussian) - 1) if gaussian.any() else 0.0
