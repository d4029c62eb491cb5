"""All the steps, in order."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from ..errors import DerivationError
from ..structure.sectors import Template, sectors_of
from .cgmt import auxiliary, split_labels
from .copies import reduce_copies
from .infinite import infinite_copies
from .limit import limit
from .nodes import Constant
from .pairs import reduce_pairs
from .problem import Problem, Stage
from .quadratic import closed_form, has_closed_form
from .scalar import complete_squares, scalarise
from .specialise import specialise
from .stationarity import stationarity
from .system import Step, System


def next_step(step: Step) -> Callable[..., Step] | None:
    """The rewrite that is due, short of evaluating the traces."""
    if isinstance(step, Problem):
        steps: dict[Stage, Callable[..., Step]] = {
            Stage.PRIMARY: split_labels,
            Stage.SPLIT: auxiliary,
            Stage.AUXILIARY: scalarise,
            Stage.ORDER_PARAMETERS: complete_squares,
            Stage.SCALAR: limit,
            Stage.DETERMINISTIC: stationarity,
        }
        return steps[step.stage]
    if step.stage is Stage.STATIONARY:
        return reduce_pairs if step.layout.mixed else reduce_copies if step.layout.reducible else None
    if has_closed_form(step):
        return closed_form
    return infinite_copies if step.layout.sizes.infinite and step.stage in (Stage.REDUCED, Stage.CLOSED_FORM) else None


def problem_of(step: Step) -> Problem:
    return step if isinstance(step, Problem) else step.problem


def with_origin(step: Step, origin: Problem | None) -> Step:
    """With the model and values of `origin`, or with none."""
    problem = replace(
        problem_of(step), source=origin.source if origin else None, values=origin.values if origin else {}
    )
    return problem if isinstance(step, Problem) else replace(step, problem=problem)


def later_steps(step: Step) -> tuple[Step, ...]:
    """The result of each rewrite after `step`, with no model attached, so that models can share them."""
    if problem_of(step).layout is None:
        raise DerivationError("only the Lagrangian of a model can be derived in full; use auxiliary on this one")
    return _rewritten(with_origin(step, None))


@lru_cache(maxsize=256)
def _rewritten(step: Step) -> tuple[Step, ...]:
    steps = []
    while rewrite := next_step(step):
        steps.append(step := rewrite(step))
    return tuple(steps)


@lru_cache(maxsize=256)
def explicit_traces(system: System, template: Template) -> System | None:
    """The last step, if the template has the system's terms and the Lagrangian holds no array."""
    sectors = sectors_of(template)
    holds_arrays = any(x.has(Constant) for x in (*system.estimator, *system.statistics))
    if sectors is None or holds_arrays or sectors.arrays.block.layout != system.layout:
        return None
    return specialise(system, sectors)
