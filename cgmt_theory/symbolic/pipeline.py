"""All the steps, in order."""

from functools import lru_cache

import sympy as sp

from ..errors import DerivationError, NotCovered
from ..model.model import Model
from ..structure.layout import Layout
from .cgmt import auxiliary, split_labels
from .copies import closed_form, infinite_copies, is_quadratic, reduce_copies
from .equations import System, stationarity
from .limit import limit
from .problem import Problem, is_infinite, primary
from .scalar import complete_squares, scalarise


def run_steps(problem: Problem) -> list[Problem | System]:
    """The problem, and the result of each step that it has not been through yet."""
    if problem.layout is None:
        raise DerivationError("only the Lagrangian of a model can be derived in full; use auxiliary on this one")
    steps: list[Problem | System] = [problem]
    is_due = (
        (split_labels, lambda x: x.gaussian and x.gaussian.carries_labels),
        (auxiliary, lambda x: x.gaussian),
        (scalarise, lambda x: x.title.endswith("(AO)")),
        (complete_squares, lambda x: x.beta in x.minimise),
        (limit, lambda x: not x.title.endswith("(DO)")),
    )
    for step, due in is_due:
        if due(problem):
            steps.append(problem := step(problem))
    steps.append(system := stationarity(problem))
    if problem.block_layout().exchangeable:
        steps.append(system := reduce_copies(system))
        if is_quadratic(system.envelope.args[0]):
            steps.append(system := closed_form(system))
        if is_infinite(problem.source):
            steps.append(infinite_copies(system))
    elif is_infinite(problem.source):
        raise NotCovered(
            "k = inf needs exchangeable copies. A kept original has no weight in that limit, so drop "
            "keep_original; for OneOf or Each, take a finite k"
        )
    return steps


def system_of(problem: Problem, layout: Layout) -> System:
    """The equations of a Lagrangian for one layout. Models that differ only in numbers share them."""
    source = problem.source
    kept = isinstance(source, Model) and source.keep_original
    return _system(problem.expression, layout, is_infinite(source), kept)


@lru_cache(maxsize=256)
def _system(expression: sp.Expr, layout: Layout, infinite: bool, keep_original: bool) -> System:
    shape = Model(m=1, p=1, k=sp.oo if infinite else 1, average_copies=infinite, keep_original=keep_original)
    system = run_steps(primary(shape).with_expression(expression).with_layout(layout))[-1]
    assert isinstance(system, System)
    return system
