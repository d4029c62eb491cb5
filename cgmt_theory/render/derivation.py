"""`derive`, and the derivation that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from ..basics.tex import escape
from ..symbolic.equations import System
from ..symbolic.nodes import Constant
from ..symbolic.notation import equation_lines
from ..symbolic.pipeline import run_steps
from ..symbolic.problem import Problem, is_infinite, lagrangian
from ..symbolic.sectors import Sectors, as_model, sectors
from ..symbolic.specialise import specialise
from . import glossary


@dataclass(frozen=True, eq=False)
class Derivation:
    """`steps` holds the Lagrangian, and then the result of each rewrite."""

    steps: tuple[Problem | System, ...]
    _sectors: Sectors | None = field(default=None, repr=False)

    @property
    def problem(self) -> Problem:
        assert isinstance(self.steps[0], Problem)
        return self.steps[0]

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
        return {name: self.system.explicit(value) for name, value in self.system.outputs.items()}

    def latex(self) -> str:
        """The equations and outputs with every symbol defined, to paste into a paper that loads amsmath and amssymb."""
        return ragged([self._setting(terms=not self._is_explicit), *self._result()])

    def document(self, title: str = "The limiting equations and their derivation") -> str:
        """The whole derivation, as a LaTeX document."""
        sections = [("Setting", self._setting(terms=True))]
        for previous, step in zip((None, *self.steps), self.steps[:-1], strict=False):
            sections.append((step.title, _joined(step.reason, *_shown(step, previous))))
        sections.append((self.system.title, _joined(self.system.reason, *self._result())))
        return as_document(title, sections)

    @property
    def _is_explicit(self) -> bool:
        return self._sectors is not None and self.system.layout.exchangeable

    def _setting(self, terms: bool) -> str:
        text = glossary.setting(self.problem, self.system.envelope.args[0], self._sectors)
        return _joined(text, glossary.terms(self.problem) if terms else "")

    def _result(self) -> list[str]:
        system = self.system
        expressions = [*system.unknowns.values(), *system.outputs.values(), *system.definitions.values()]
        beyond = (
            ""
            if system.layout.within_theorem
            else (
                "An indefinite term puts these equations outside the dependent CGMT as proved; they are confirmed "
                "by simulation only."
            )
        )
        model, outputs = as_model(self.problem.source), system.outputs
        shown = {
            r"\text{overlap}": outputs["overlap"],
            r"\text{variance}": outputs["variance"],
            r"\text{loss}": system.explicit(outputs["train_loss"]),
            r"\text{risk} - \text{loss}": outputs["train_risk"] - outputs["train_loss"],
        }
        return [
            _joined(
                "In the limit, the unknowns on the left solve"
                if system.unknowns
                else "No unknowns are left, as the data vanish.",
                system.latex(),
                "where" if system.definitions else "",
                equation_lines(system.definitions.items()),
                glossary.sector_names(self._sectors, expressions) if self._sectors else "",
                glossary.feature_operations(expressions),
                glossary.expectations(system, is_infinite(model)),
                glossary.WEAK_SCORE if model.link.has(sp.Heaviside, sp.Piecewise, sp.sign) else "",
                glossary.kinks(system.envelope.args[0]),
                beyond,
            ),
            _joined(glossary.OUTPUTS, equation_lines(shown.items())),
        ]

    def _repr_markdown_(self) -> str:
        return as_markdown([self._setting(terms=not self._is_explicit), *self._result()])

    def _repr_latex_(self) -> str:
        return self.system.latex()

    def __repr__(self) -> str:
        lines = [f"{equation.lhs} = {equation.rhs}" for equation in self.equations]
        return "\n".join([*lines, "where", *(f"{name} = {value}" for name, value in self.definitions.items())])


def derive(subject: Any = None) -> Derivation:
    """Take an augmentation, a model or a Lagrangian through every step."""
    problem = subject if isinstance(subject, Problem) else lagrangian(subject)
    steps = run_steps(problem)
    system = steps[-1]
    assert isinstance(system, System) and problem.source is not None
    found = None if sp.Tuple(*system.definitions.values()).has(Constant) else sectors(problem.source)
    return Derivation((*steps, specialise(system, found)) if found else tuple(steps), found)


def _shown(step: Problem | System, previous: Any) -> list[str]:
    if isinstance(step, Problem):
        known = previous.definitions if previous else {}
        new = [(name, value) for name, value in step.definitions.items() if name not in known]
        return [step.latex(), "where" if new else "", equation_lines(new), glossary.step_symbols(step, previous)]
    if isinstance(previous, Problem):
        return [step.latex(), glossary.DERIVATIVES]
    changed = [(e.lhs, e.rhs) for e in step.equations if e not in previous.equations]
    return [equation_lines(changed), glossary.expectations(step, step.title.startswith("Infinite"))]


def _joined(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def ragged(paragraphs: Sequence[str]) -> str:
    """Text that is dense with mathematics cannot be justified without overfull lines."""
    return "\\begingroup\\raggedright\\allowdisplaybreaks\n" + "\n\n".join(paragraphs) + "\n\\par\\endgroup\n"


def as_markdown(paragraphs: Sequence[str]) -> str:
    text = "\n\n".join(paragraphs).replace("--", "–")
    return text.replace("\\begin{align*}", "\n$$\n\\begin{aligned}").replace("\\end{align*}", "\\end{aligned}\n$$\n")


def as_document(title: str, sections: Sequence[tuple[str, str]]) -> str:
    body = ragged([f"\\section{{{heading}}}\n{text}" for heading, text in sections])
    return (
        "\\documentclass{article}\n\\usepackage{amsmath,amssymb}\n"
        f"\\title{{{escape(title)}}}\n\\author{{}}\n\\date{{}}\n\\begin{{document}}\n\\maketitle\n{body}\\end{{document}}\n"
    )
