"""All the steps, in order."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from ..errors import DerivationError
from ..model.model import Model
from ..structure.sectors import Template, sectors_of
from .cgmt import auxiliary, split_labels
from .copies import reduce_copies
from .infinite import infinite_copies
from .limit import limit
from .pairs import reduce_pairs
from .problem import Problem, Stage, as_model
from .quadratic import closed_form, has_closed_form
from .scalar import complete_squares, scalarise
from .specialise import specialise
from .stationarity import stationarity
from .system import Step, System

_AFTER: dict[Stage, Callable[..., Step]] = {
    Stage.PRIMARY: split_labels,
    Stage.SPLIT: auxiliary,
    Stage.AUXILIARY: scalarise,
    Stage.ORDER_PARAMETERS: complete_squares,
    Stage.SCALAR: limit,
    Stage.DETERMINISTIC: stationarity,
}


def _next_rewrite(step: Step) -> Callable[..., Step] | None:
    """The one that is due, short of evaluating the traces."""
    if isinstance(step, Problem):
        return _AFTER[step.stage]
    if step.stage is Stage.STATIONARY:
        return reduce_pairs if step.layout.mixed else reduce_copies if step.layout.reducible else None
    if has_closed_form(step):
        return closed_form
    return infinite_copies if step.layout.sizes.infinite and step.stage in (Stage.REDUCED, Stage.CLOSED_FORM) else None


def problem_of(step: Step) -> Problem:
    return step if isinstance(step, Problem) else step.problem


def model_of(step: Step) -> Model:
    return as_model(problem_of(step).source)


def with_origin(step: Step, origin: Problem | None) -> Step:
    """With the model and values of `origin`, or with none."""
    problem = replace(
        problem_of(step), source=origin.source if origin else None, values=origin.values if origin else {}
    )
    return problem if isinstance(step, Problem) else replace(step, problem=problem)


def later_steps(step: Step) -> tuple[tuple[Step, ...], System]:
    """The result of each rewrite after `step`, and the last system. No model is attached, so models share them."""
    if problem_of(step).layout is None:
        raise DerivationError("only the Lagrangian of a model can be derived in full; use auxiliary on this one")
    return _rewritten(with_origin(step, None))


@lru_cache(maxsize=256)
def _rewritten(step: Step) -> tuple[tuple[Step, ...], System]:
    steps = []
    while rewrite := _next_rewrite(step):
        steps.append(step := rewrite(step))
    assert isinstance(step, System)
    return tuple(steps), step


@lru_cache(maxsize=256)
def explicit_traces(system: System, template: Template) -> System | None:
    """The last step, if the template has the system's terms and the Lagrangian holds no array."""
    sectors = sectors_of(template)
    if sectors is None or system.constants or sectors.arrays.block.layout != system.layout:
        return None
    return specialise(system, sectors)
