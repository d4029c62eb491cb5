"""The steps that `derive` shows. Where a model has its numbers, they are those of `solve`, with its refusals."""

import contextlib

from ..basics.functions import Own
from ..errors import NoMinimiser, NotConverged, NotCovered
from ..structure.sectors import sectors_of, template_of
from ..structure.shape import has_numbers
from ..symbolic.nodes import Rectangular, Symmetric, Vector
from ..symbolic.pipeline import explicit_traces, later_steps, model_of, problem_of, with_origin
from ..symbolic.problem import Stage
from ..symbolic.system import Step
from .binding import LASSO_NEEDS_DIAGONAL, bound
from .coverage import needs_test, require_covered
from .fixed_point import FixedPoint
from .solve import checked_root


def steps_from(step: Step) -> tuple[Step, ...]:
    """`step`, and the result of each rewrite after it."""
    problem, model = problem_of(step), model_of(step)
    later, system = later_steps(step)
    require_covered(model)
    ours = Own | Vector | Symmetric | Rectangular
    names, binding = {x.name for x in problem.expression.free_symbols if not isinstance(x, ours)}, None
    if has_numbers(model) and names <= {*model.values, *problem.values}:
        binding = bound(step)
        with contextlib.suppress(NoMinimiser, NotConverged):  # the equations hold even where no root is found
            equations = FixedPoint(binding)
            if needs_test(model.bound):
                checked_root(equations, None if equations.exact else 0.03)
    if binding and binding.system.layout == system.layout:
        later = binding.steps
    elif system.stage is not Stage.EXPLICIT and (template := template_of(model)):
        if system.estimator.threshold != 0 and (sectors := sectors_of(template)) and sectors.split.rotated:
            raise NotCovered(LASSO_NEEDS_DIAGONAL)
        later += tuple(filter(None, [explicit_traces(system, template)]))
    return (step, *(with_origin(x, problem) for x in later))
