"""A derivation as LaTeX: a fragment to paste, or a whole document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..basics.tex import escape
from ..solver.solution import Solution
from ..symbolic.notation import equation_lines
from ..symbolic.system import Step


@dataclass(frozen=True)
class Style:
    prefix: str | None
    rename: Mapping[Any, str]
    width: float | str | None
    solution: Solution | None


def fragment(steps: Sequence[Step], style: Style) -> str:
    return ragged([steps[-1].latex(), equation_lines(steps[-1].definitions.items())])


def document(steps: Sequence[Step], title: str, style: Style) -> str:
    return as_document(title, [(step.title, _joined(step.reason, step.latex())) for step in steps])


def markdown(steps: Sequence[Step]) -> str:
    return as_markdown([steps[-1].latex()])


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
