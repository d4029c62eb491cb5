"""`derive`, and the derivation that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..solver.resume import steps_from
from ..solver.solution import Solution
from ..symbolic.lagrangian import lagrangian
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import Problem
from ..symbolic.system import Step, System
from .document import Style, document, fragment, markdown
from .export import script


@dataclass(frozen=True, eq=False)
class Derivation:
    """`steps` holds what was given, and then the result of each rewrite."""

    steps: tuple[Step, ...]

    @property
    def problem(self) -> Problem:
        return problem_of(self.steps[0])

    @property
    def system(self) -> System:
        assert isinstance(self.steps[-1], System)
        return self.steps[-1]

    @property
    def equations(self) -> tuple[sp.Eq, ...]:
        return self.system.equations

    @property
    def definitions(self) -> Mapping[sp.Basic, sp.Expr]:
        """The named subexpressions of the equations."""
        return self.system.definitions

    @property
    def outputs(self) -> dict[str, sp.Expr]:
        return self.system.outputs

    def latex(
        self,
        *,
        prefix: str | None = None,
        rename: Mapping[Any, str] | None = None,
        width: float | str | None = None,
        solution: Solution | None = None,
    ) -> str:
        """The equations and outputs with every symbol defined, to paste into a paper that loads amsmath and amssymb."""
        return fragment(self.steps, Style(prefix, rename or {}, width, solution))

    def document(
        self,
        title: str = "The limiting equations and their derivation",
        *,
        prefix: str | None = None,
        rename: Mapping[Any, str] | None = None,
        width: float | str | None = None,
        solution: Solution | None = None,
    ) -> str:
        """The whole derivation, as a LaTeX document."""
        return document(self.steps, title, Style(prefix, rename or {}, width, solution))

    def to_python(self) -> str:
        """A script that needs only NumPy and SciPy, solves these equations, and prints the outputs as JSON."""
        return script(self.system)

    def _repr_markdown_(self) -> str:
        return markdown(self.steps)

    def _repr_latex_(self) -> str:
        return self.system.latex()

    def __repr__(self) -> str:
        lines = [f"{equation.lhs} = {equation.rhs}" for equation in self.equations]
        return "\n".join([*lines, "where", *(f"{name} = {value}" for name, value in self.definitions.items())])


def derive(subject: Any = None) -> Derivation:
    """Take an augmentation, a model, a Lagrangian or any later step through every step that is left."""
    return Derivation(steps_from(subject if isinstance(subject, Problem | System) else lagrangian(subject)))
