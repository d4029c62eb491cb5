"""When the estimator exists, and how its coordinates are distributed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..basics.inputs import Array, frozen
from ..errors import NotCovered
from ..solver.estimator import coordinate_moments
from ..solver.existence import follow_branch
from ..solver.fixed_point import FixedPoint
from ..solver.solution import as_plain_model, as_problem, equations_of, root_of
from ..symbolic.problem import primary


def threshold(model: Any) -> float:
    """The p/m past which the model has no unique minimiser without its penalties.

    It is good to about 1e-6 for exchangeable copies, and to 1e-2 for other blocks.
    """
    equations = equations_of(primary(as_plain_model(model).replace(lam=0, l1=0, penalty=None)))
    return follow_branch(equations, decide=False).ratio


@dataclass(frozen=True, eq=False)
class CoordinateLaw:
    """The mean and standard deviation of each β̂ⱼ, beside β*ⱼ. Without a lasso, β̂ⱼ is Gaussian."""

    beta: Array
    mean: Array
    std: Array

    @property
    def bias(self) -> Array:
        return self.mean - self.beta


def coordinate_law(model: Any) -> CoordinateLaw:
    problem = as_problem(model)
    root = root_of(problem)
    equations = FixedPoint(problem, coordinates=True)
    if equations.compiled is not root.equations.compiled:
        raise NotCovered("the moments have different terms in the coordinate basis; use simulate(model).estimates")
    mean, variance = coordinate_moments(equations, root.equations.decode(root.state.x))
    arrays = (equations.geometry.block.beta, mean, np.sqrt(variance))
    return CoordinateLaw(*(frozen(np.array(x)) for x in arrays))
