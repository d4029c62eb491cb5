"""A derivation as LaTeX: a fragment to paste, or a whole document."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import sympy as sp

from ..basics import inputs
from ..basics.lines import POINTS
from ..basics.tex import RESERVED, spelt_out
from ..errors import InvalidInput
from ..symbolic import symbols as s
from ..symbolic.nodes import Kronecker
from ..symbolic.notation import Notation
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import Problem, Stage, primary
from ..symbolic.spelling import INDICES, Kind, Name, letter_of
from ..symbolic.system import Step, System
from .glossary import Glossary
from .law_text import write_laws
from .output_text import require_own, write_outputs, write_table
from .page import Page, as_document, as_fragment, as_markdown, listed
from .setting_text import ASSUMPTIONS, REFERENCE, standing, write_setting
from .style import Style
from .subject import Subject, laws_of

_ALIASES = {"lam": "lambda", "l1": "lambda_1", "signal": "rho", "intercept": "beta_0", "loss": "ell"}


Text = TypeVar("Text")


def fragment(steps: Sequence[Step], style: Style) -> str:
    """The setting, the last equations and the outputs, by default for one column of two."""
    return as_fragment(written(Writer.summary, steps, style, style.points("column"))[0])


def markdown(steps: Sequence[Step]) -> str:
    """The same for Jupyter."""
    return as_markdown(written(Writer.summary, steps, Style(), 450)[0])


def document(steps: Sequence[Step], title: str, style: Style) -> str:
    """Every step, by default for a page of one column."""
    if not isinstance(title, str):
        raise InvalidInput(f"title must be text, not {title!r}")
    points = style.points("page")
    return as_document(title, written(Writer.sections, steps, style, points)[0], points)


def written(
    form: Callable[["Writer"], Text], steps: Sequence[Step], style: Style, points: float
) -> tuple[Text, "Writer"]:
    """Only the finished text shows which letters it needs. If the user has one of them, it is written again."""
    subject = Subject(steps)
    if style.solution:
        require_own(subject, style.solution)
    text = form(writer := Writer(subject, style, points, RESERVED))
    if taken := writer.shared_letters() - RESERVED:
        text = form(writer := Writer(subject, style, points, RESERVED | taken))
    writer.require_renamed()
    return text, writer


class Writer:
    """Writes one text. Each display is followed by the definitions of the symbols that it brings in."""

    def __init__(self, subject: Subject, style: Style, points: float, reserved: Collection[str]) -> None:
        self.subject, self.style = subject, style
        self._users = _users_symbols(subject)
        self._renamed = {key: self._names(key) for key in style.rename}
        rename = {name: str(style.rename[key]) for key, names in self._renamed.items() for name in names}
        self.tex = Notation(subject.layout, subject.shown_as, rename, reserved, points / POINTS)
        self.tex.weighted = subject.weighted
        self.tex.spelling.claim(self._users)
        self.page = Page(self.tex, style, points)
        self.glossary = Glossary(subject, self.page)

    def _names(self, key: str | sp.Symbol | sp.MatrixSymbol) -> list[Name]:
        """A name means the user's symbol, if there is one; and otherwise our number, our array, or both."""
        if not isinstance(key, str):
            return [Name.of(key)]
        if any(key == x.name for x in self._users):
            return [Name(key, Kind.USERS)]
        text = _ALIASES.get(key, re.sub("_i$", "_a", spelt_out(key)))  # a row is a in our names
        names = (Name(text, kind) for kind in Kind)
        return [x for x in names if not (x.text in INDICES and x.kind is Kind.SCALAR)]

    def shared_letters(self) -> set[str]:
        """Those of the user's symbols that we, or the exponential, use too. A strength's letter gives way itself."""
        spelling, strengths = self.tex.spelling, set(map(Name.of, self.subject.stands))
        letters = {x: letter_of(y) for x, y in spelling.written.items() if x not in {*spelling.rename, *strengths}}
        theirs = {letter for name, letter in letters.items() if name.kind is Kind.USERS}
        return theirs & {"e", *(letter for name, letter in letters.items() if name.kind is not Kind.USERS)}

    def summary(self) -> str:
        subject, page = self.subject, self.page
        write_setting(subject, page)
        self.glossary.explain()
        self._write_objective()
        page.paragraph()
        self._write_system(subject.system, None)
        page.paragraph()
        write_outputs(subject, page, self.glossary)
        self.glossary.moments.write_values()
        self.glossary.explain()
        page.paragraph()
        page.say(standing(subject))
        if self.style.solution:
            page.paragraph()
            write_table(subject, page, self.style.solution)
        return page.text()

    def sections(self) -> list[tuple[str, str]]:
        subject, page = self.subject, self.page
        write_setting(subject, page)
        self.glossary.explain()
        page.paragraph()
        self._write_covariance()
        sections = [("Setting", page.text()), ("Assumptions and standing", f"{ASSUMPTIONS}\n\n{standing(subject)}")]
        for previous, step in zip((None, *subject.steps), subject.steps, strict=False):
            last = step is subject.system
            page.stage = "" if last else step.stage.name.lower()
            page.say(step.reason)
            if isinstance(step, Problem):
                self._write_problem(step)
            else:
                if step.moments:
                    self.glossary.moments.write_values(also=(s.test_vector, s.test_covariance))
                self.glossary.explain()
                page.paragraph()
                self._write_system(step, previous, changes_only=not last)
            sections.append((step.title, page.text()))
        write_outputs(subject, page, self.glossary)
        sections += [("Outputs", page.text()), ("Reference", REFERENCE)]
        if self.style.solution:
            write_table(subject, page, self.style.solution)
            sections.append(("The solution", page.text()))
        return sections

    def require_renamed(self) -> None:
        """Each key of `rename` must have been printed."""
        printed = self.tex.spelling.written
        for key, names in self._renamed.items():
            if not printed.keys() & set(names):
                keys = {re.sub("_a$", "_i", x.text) if y.endswith("i}") else x.text for x, y in printed.items()}
                hint = inputs.suggestion(str(key), sorted(keys - INDICES.keys()))
                raise InvalidInput(f"rename has {key}, which this text does not print; {hint}")

    def _write_covariance(self) -> None:
        """The Kronecker terms."""
        terms, page = self.subject.layout.terms, self.page
        for term in terms:  # so that each is explained before the row matrix whose sentence names it
            self.tex(s.feature_matrix(term))
        products = sp.Add(*(Kronecker(s.row_matrix(term), s.feature_matrix(term)) for term in terms))
        whole = "the training set" if self.subject.layout.mixed else "a block"
        given = f"Given {self.subject.draws}, " if self.subject.draws else "In Kronecker terms, "
        page.say(f"{given}{whole} has the covariance")
        page.show([("", products, "kronecker")], relation="")
        self.glossary.explain()
        if not self.subject.layout.mixed:
            page.say("Beside a vector of all the rows, a matrix of a block's rows repeats down the diagonal.")

    def _write_objective(self) -> None:
        """Without its multiplier, unless the user has changed the terms that hold it."""
        first, page = self.subject.steps[0], self.page
        if not isinstance(first, Problem) or first.stage is not Stage.PRIMARY:
            return
        objective, tie = first.expression.as_independent(s.v, as_Add=True)
        if tie != primary(first.source).expression.as_independent(s.v, as_Add=True)[1]:
            page.say("The classifier solves")
            self._write_problem(first)
            return
        intercept = " + <beta_0> <*one>" * (s.intercept in first.minimise)
        page.say(rf"With the scores $<*u> = <*X> <*beta>/\sqrt{{<p>}}{intercept}$, the classifier solves")
        head = self.tex.optimum([x for x in first.minimise if x != s.u], (), saddle=False)
        page.show([(head, objective, "objective")], relation=r"\;")
        self.glossary.explain()

    def _write_problem(self, problem: Problem) -> None:
        page = self.page
        self.tex.laws = [x.xreplace(self.tex.shown_as) for x in laws_of(problem)]
        head = self.tex.optimum(problem.minimise, problem.maximise, problem.is_scalar)
        page.show([(head, problem.expression, "objective")], relation=r"\;")
        page.where(problem.definitions.items())
        if problem.is_scalar and page.is_new("ext"):
            page.say(r"The sign $\operatorname{ext}$ is the saddle point over the variables that are left.")
        write_laws(self.subject, page, self.tex.laws)
        self.glossary.explain()

    def _write_system(self, system: System, previous: Step | None, changes_only: bool = False) -> None:
        """The equations, or only those that `previous` does not have; their definitions; and any new law."""
        page, subject = self.page, self.subject
        self.tex.laws = [x.xreplace(self.tex.shown_as) for x in laws_of(system)]
        before = previous.equations if changes_only and isinstance(previous, System) else ()
        named = zip(system.equations, system.unknowns, strict=True)
        lines = [(e.lhs, e.rhs, x.symbol.name) for e, x in named if e not in before]
        if before:
            page.say("The equations that change become" * bool(lines))
        else:
            page.say("In the limit the unknowns solve" if lines else "No unknowns are left, as the data vanish.")
        page.show(lines)
        idle = {x for x in subject.latents if not (page.has_printed(x) or subject.layout.own_labels)}
        page.where((x, value) for x, value in system.definitions.items() if x not in {*subject.shown_as, *idle})
        if previous is None:
            self._write_indices()
            self.glossary.moments.write_sectors()
        if previous is None or laws_of(previous) != laws_of(system):
            write_laws(subject, page, self.tex.laws)
        self.glossary.explain()

    def _write_indices(self) -> None:
        """What the unknowns of each term belong to."""
        named = [x for x in self.subject.layout.terms if x.name and not x.is_family]
        parts: dict[str, list[str]] = {}
        for term in named:
            if self.page.has_printed(variance := s.unknown(s.Role.VARIANCE, term)):
                parts.setdefault(self.glossary.terms.part(term), []).append(f"${self.tex(variance)}$")
        if sum(map(len, parts.values())) > 1:
            shown = "; ".join(f"{listed(symbols)} from {part}" for part, symbols in parts.items())
            self.page.say(
                f"The variance of a training score comes in parts, and the other unknowns are indexed alike: {shown}."
            )


def _users_symbols(subject: Subject) -> list[sp.Basic]:
    found = {*subject.model.free_symbols, *problem_of(subject.steps[0]).expression.free_symbols}
    return sorted((x for x in found if Name.of(x).kind is Kind.USERS), key=lambda x: x.name)
