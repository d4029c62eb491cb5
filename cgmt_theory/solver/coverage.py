"""Refuses models whose risk two moments do not decide. docs/validity.md gives the measurements."""

import itertools
import math
from collections.abc import Iterable
from functools import cache, reduce

import numpy as np

from ..augmentations.augmentation import Augmentation, in_coordinates
from ..augmentations.channel import Channel
from ..augmentations.coordinatewise import Coordinatewise
from ..augmentations.linear import Linear, Moments
from ..augmentations.sampled import Sampled
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS, Uncorrelated
from ..errors import NotCovered
from ..model.fitted import require_enough_rows
from ..model.mixture import Mixture
from ..model.model import Model
from ..montecarlo.data import origins_of
from ..montecarlo.pairs import Pairs, applied, keeps_gaussian
from .estimator import InCoordinates
from .fixed_point import FixedPoint
from .gaussianity import Statistic, measure, measure_at_test_time
from .root import Root

MAX_RUN_VARIANCE = 0.2  # what runs of dependent originals add to the variance of a coordinate's mean square
MAX_DEPLETION = 0.25  # (m/N)·(p/N) for N rows of data, whose covariance a training set of most of them shares
MAX_CONCENTRATION = 0.04  # of a spread signal or covariance: Σ share², beyond the 1/p of an even spread
_LIGHT_FOURTH_MOMENT = 12.0  # the exponential law has 9
_LIGHT_KURTOSIS = 0.6  # over √p; dropout of half the coordinates has it at p = 25
_PROBE_ENTRIES = 2**14
_MAX_SPAN = 1e10  # of the variances in a dense covariance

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


def require_like_units(model: Model) -> None:
    """A dense matrix's eigenvalues below rounding count as 0, which is harmless only if a ridge swamps them."""
    for covariance in [x.covariance for x in model.clusters] or [model.feature_covariance]:
        if isinstance(covariance, np.ndarray) and covariance.ndim == 2:
            variances = covariance.diagonal()
            largest = variances.max()
            faint = (variances > 1e-26 * largest) & (
                variances < largest / _MAX_SPAN
            )  # below that, a constant's rounding
            if faint.any() and model.lam < 1e-8 * largest:
                raise NotCovered(
                    f"the variances of correlated features differ by more than {_MAX_SPAN:.0e}, and floats lose the "
                    "smallest; standardise the features, and give the ridge in the old units as penalty=lam/variances"
                )


def require_held_means(equations: FixedPoint) -> None:
    """The resolvent is 0 where neither noise nor a quadratic penalty acts, which would drop a mean that lies there."""
    block, words = equations.geometry.block, equations.compiled.combinations
    if not equations.model.clusters or not block.vectors:
        return
    weights = words.weights(*[0.0] * len(equations.compiled.free), *equations.parameters.values())[0]
    penalties = [(weight, word) for weight, word in zip(weights, words.precision, strict=True) if weight]
    if any(word is None for _, word in penalties):
        return
    holding = [x if isinstance(x, np.ndarray) else x.combined(np.eye(x.count)) for x in block.matrices.values()]
    holding.append(equations.features.combination([x for x, _ in penalties], [word for _, word in penalties]))
    projector = op.power(op.add(*(x / (op.size(x) or 1) for x in holding)), 0)
    means, shares = np.vstack(list(block.vectors.values())), equations.geometry.frame.shares
    if np.sum((means - op.apply(projector, means)) ** 2 @ shares) > op.NEGLIGIBLE * np.sum(means**2 @ shares):
        raise NotCovered(
            "a cluster's mean has a part in which no row has noise, and no ridge acts there, so it may separate the "
            "classes or serve as an intercept; take lam > 0, or replace a constant feature by intercept=True"
        )


def statistic_of(root: Root) -> Statistic | None:
    """The test of Gaussianity at a root, whatever its verdict; None if the model needs none."""
    model = root.equations.model
    found = [measure(root)] if _is_tested(root, model) else []
    if model.test_augmentation is not None and _is_tested(root, rows := _test_rows(model)):
        found.append(measure_at_test_time(root, rows))
    return max(found, key=lambda x: (not x.passes, x.value), default=None)


def _is_tested(root: Root, rows: Model) -> bool:
    """Whether the root's estimator may give the blocks of `rows` scores that are not Gaussian."""
    if _is_gaussian(rows):
        return False
    added = root.equations.geometry.arrays.constants
    arrays = bool(added.matrices or added.vectors) or _has_matrices(root.equations.model) or _has_matrices(rows)
    return _needs_test_anyway(rows) or (arrays and _gathering(root, rows) > MAX_CONCENTRATION)


def _test_rows(model: Model) -> Model:
    """The model whose blocks are the copies of this one's test rows."""
    law: dict[str, object] = {"covariance": model.feature_covariance} if model.own_labels else {}
    if (covariance := model.test_covariance) is not None:
        law = {"covariance": covariance, "data": None}
        if x := model.mixture:
            law = {"mixture": Mixture(x.means, x.labels, x.probabilities, [covariance] * len(x.labels)), "data": None}
    unused = dict.fromkeys(("row_covariance", "terms", "label_mix", "weights", "class_weights", "dependence"))
    return model.replace(
        **law, **unused, augmentation=model.test_augmentation, k=model.test_copies, keep_original=False
    )


def gaussianity(root: Root) -> float | None:
    """The statistic of a model that passes the test, or None if it needs none. One that fails is refused."""
    model, statistic = root.equations.model, statistic_of(root)
    if statistic is None:
        return None
    if not statistic.passes:
        choices = "if a few draws steer a whole copy, list them in OneOf; otherwise "
        raise NotCovered(
            f"{statistic.verdict}, so two moments do not decide the risk; "
            f"{choices if model.augmentation or model.test_augmentation else ''}{SURROGATE_REMEDY}"
        )
    return statistic.value


def needs_test(model: Model) -> bool:
    """False if the model alone shows each score to be Gaussian, or a sum of many light, nearly independent parts."""
    return not _is_gaussian(model) and (_has_matrices(model) or _needs_test_anyway(model))


def _is_gaussian(model: Model) -> bool:
    return model.data is None and model.distribution == "gaussian" and keeps_gaussian(model.augmentation)


def _has_matrices(model: Model) -> bool:
    """A given matrix may gather the scores on a few coordinates, which only the estimator shows."""
    maps = (x for x in applied(model.augmentation) if isinstance(x, Linear | Moments))
    return bool(np.ndim(model.penalty)) or any(x.split(model.p) is None for x in maps)


def _needs_test_anyway(model: Model) -> bool:
    """Whatever the estimator, for blocks that are not Gaussian by construction."""
    gaussian_features, maps = model.distribution == "gaussian", list(applied(model.augmentation))
    if model.data is not None or any(isinstance(part, Sampled) for part in maps):
        return True
    users_map = any(isinstance(part, Coordinatewise) for part in maps)
    signals = [(x.covariance, x.mean) for x in model.clusters] or [(model.feature_covariance, model.beta_direction())]
    if (users_map or not gaussian_features) and (_has_matrices(model) or any(np.ndim(x) == 2 for x, _ in signals)):
        return True
    concentration = max(_concentration(*signal) for signal in signals)
    if concentration > MAX_CONCENTRATION:
        return True
    if not users_map and (gaussian_features or _fourth_moment(model.distribution) < _LIGHT_FOURTH_MOMENT):
        return False
    # The root, since a sample's kurtosis understates that of a heavy tail.
    return _excess_kurtosis(model) * math.sqrt(concentration + 1 / model.p) > _LIGHT_KURTOSIS


def _gathering(root: Root, model: Model) -> float:
    """The largest concentration of the estimator's score, in the coordinates that a non-Gaussian step acts on."""
    law, found = InCoordinates(root).law, [0.0]
    assert model.augmentation is not None
    for option, origin in itertools.product(model.augmentation.branches(model.p).options, origins_of(model)):
        source = in_coordinates(model.p, origin.covariance, "gaussian")
        for index in (i for i, step in enumerate(option.steps) if not keeps_gaussian(step)):
            covariance = _through(option.steps[:index], source).total
            gain = _through(filter(keeps_gaussian, option.steps[index:]), source).gain
            mean = op.apply(gain.T, law.mean)
            sizes = np.sqrt(mean**2 + np.abs(op.diagonal(op.sandwich(gain.T, law.spread)))) + 1e-150
            sizes, mean = sizes / sizes.max(), mean / sizes.max()
            found += [_concentration(covariance, mean), _concentration(op.sandwich(sizes, covariance), mean / sizes)]
    return max(found)


def _through(steps: Iterable[Augmentation], channel: Channel) -> Channel:
    return reduce(lambda so_far, step: step.after(so_far), steps, channel)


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
