"""When the estimator exists, and how its coordinates are distributed."""

import math
from dataclasses import dataclass

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array, Unrounded, frozen
from ..model.model import Model
from ..solver.coverage import needs_test
from ..solver.estimator import InCoordinates
from ..solver.existence import follow_branch
from ..solver.solve import as_plain_model, as_step, equations_of, root_of
from ..symbolic.problem import primary
from ..symbolic.system import Solvable


def threshold(model: Model) -> float:
    """The p/m past which the model has no unique minimiser without its penalties.

    It is good to about 1e-6 for exchangeable copies, and to 1e-2 for sampled blocks. A model that needs the
    test of Gaussianity must pass it at half that p/m.

    Parameters: `model` is a `Model`, whose m and penalties are set aside.

    >>> import cgmt_theory as ct
    >>> round(ct.threshold(ct.Model(m=100, p=10, signal=5)), 4)
    0.3256
    """
    model = as_plain_model(model).replace(lam=0, l1=0, penalty=None, test_augmentation=None, test_copies=1)
    ratio = follow_branch(equations_of(primary(model)), decide=False).ratio
    if 0 < ratio < math.inf and needs_test(model.bound):  # weights may fix m, and so are left out of the test
        share = 1.0 if model.weights is None else np.mean(model.row_weights > 0)
        root_of(primary(model.replace(m=Unrounded(2 * model.p * share / ratio), weights=None)), 0.01)
    return ratio


@dataclass(frozen=True, eq=False)
class CoordinateLaw:
    """The mean and standard deviation of each β̂ⱼ, beside β*ⱼ. Without a lasso, β̂ⱼ is Gaussian."""

    beta: Array
    mean: Array
    std: Array

    @property
    def bias(self) -> Array:
        return self.mean - self.beta


def coordinate_law(model: Solvable) -> CoordinateLaw:
    """The limiting law of each coordinate of β̂.

    Parameters: `model` is a `Model`, or its Lagrangian or derivation. For a mixture, `beta` is 0.

    >>> import cgmt_theory as ct
    >>> ct.coordinate_law(ct.Model(m=40, p=2, lam=0.1)).std.round(2).tolist()
    [0.51, 0.51]
    """
    law = InCoordinates(root_of(as_step(model))).law
    return CoordinateLaw(*(frozen(np.array(x)) for x in (law.beta, law.mean, np.sqrt(op.diagonal(law.spread)))))
