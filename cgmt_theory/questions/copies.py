"""What an augmentation is worth in real samples, and how many copies it takes."""

import math
from collections.abc import Mapping

from ..basics import inputs
from ..basics.inputs import Unrounded
from ..errors import NoMinimiser, NotCovered
from ..model.model import Model
from ..solver.solve import as_plain_model, solve
from .tuning import tune, unaugmented


def equivalent_samples(model: Model, *, tuned: bool = False) -> float:
    """The number of originals with which the unaugmented model has the same test error.

    Parameters
    ----------
    model : an augmented model.
    tuned : whether each side has its best lam; otherwise both keep the model's.

    Returns
    -------
    A real number, or inf if no sample size is enough. Subtract `model.m` for the extra samples
    that the augmentation is worth.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=10, lam=1, signal=4, augmentation=ct.Permutation(50))
    >>> round(ct.equivalent_samples(model))
    1136
    """
    from scipy.optimize import brentq

    model, tuned = as_plain_model(model), inputs.flag("tuned", tuned)
    plain = unaugmented(model)
    if plain.weights is not None:
        raise NotCovered("weights belong to particular observations, so m cannot vary; drop them")

    def error_of(subject: Model) -> float:
        return tune(subject).best if tuned else solve(subject).test_error

    def gap(log_m: float) -> float:
        try:
            return error_of(plain.replace(m=Unrounded(math.exp(log_m)))) - target
        except NoMinimiser:
            return 1.0

    target, near = error_of(model), math.log(model.m)
    direction = math.copysign(1, gap(near))
    for doubling in range(12):  # outward from m, so that under double descent the nearest crossing is found
        far = near + direction * 0.2 * 1.3**doubling
        if gap(far) * direction <= 0:
            return math.exp(brentq(gap, near, far, xtol=1e-4 if tuned else 1e-9))
        near = far
    return math.inf if direction > 0 else 0.0


def enough_copies(model: Model, share: float = 0.9) -> int:
    """The fewest copies that give `share` of the fall in test error from no augmentation to k = inf.

    The loss is averaged over the copies, so that more of them do not also weaken the penalty.

    Parameters
    ----------
    model : an augmented model; its own k does not matter, and its test augmentation stays throughout.
    share : between 0 and 0.9999.

    Returns
    -------
    The number of copies. If the augmentation does not help, `NotCovered` is raised.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.enough_copies(ct.Model(m=200, p=500, lam=1, signal=4, augmentation=ct.Permutation(50)))
    34
    """
    share = inputs.real("share", share, 0, 0.9999)
    if isinstance(as_plain_model(model).k, Mapping):
        raise NotCovered("k differs by class, so there is no one number of copies to find; sweep it with curve")
    if model.weights_differ_within_blocks:
        raise NotCovered("weights belong to particular copies, so k cannot vary; give one weight to each block")
    model = model.replace(average_copies=True)
    plain = unaugmented(model).replace(test_augmentation=model.test_augmentation, test_copies=model.test_copies)
    start, limit = solve(plain).test_error, solve(model.replace(k=math.inf)).test_error
    if limit >= start - 1e-9:
        raise NotCovered(
            f"the augmentation does not help: the test error is {limit:.4f} with it and {start:.4f} without"
        )
    unit = model.replace(k=1).k  # `Each` takes only whole rounds of its members

    def enough(rounds: int) -> bool:
        try:
            return start - solve(model.replace(k=rounds * unit)).test_error >= share * (start - limit)
        except NoMinimiser:
            return False

    high = 1
    while not enough(high):
        high *= 2
    low = high // 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high * unit
