"""A text that is being written, and its forms: a fragment, a document, and Jupyter's markdown."""

import re
from collections.abc import Iterable, Sequence

import sympy as sp

from ..basics.lines import POINTS, breakable, display, width
from ..basics.tex import escape, filled, own
from ..symbolic.notation import Notation
from ..symbolic.spelling import Name
from .style import COLUMN, TEXT_WIDTH, Style

# An equation's left side, as a symbol that it defines or as LaTeX; its right side; and the name in its label.
Line = tuple[sp.Basic | str, sp.Expr | str, str]


class Page:
    """`tex` notes each symbol that it prints, and `defined` those that the text has explained."""

    def __init__(self, tex: Notation, style: Style, points: float) -> None:
        self.tex, self.style, self.room = tex, style, points / POINTS
        self.defined: set[Name | type] = set()
        self.stage = ""  # in the labels of all but the last step
        self._parts: list[str] = []
        self._topics: set[str] = set()
        self._shown: dict[sp.Basic, sp.Expr] = {}

    def define(self, *symbols: sp.Basic | str) -> None:
        self.defined.update(Name.of(own(x) if isinstance(x, str) else x) for x in symbols)

    def lacks(self, symbol: sp.Basic) -> bool:
        """Whether it is not defined yet."""
        return Name.of(symbol) not in self.defined

    def is_new(self, topic: str) -> bool:
        """True only the first time, for what is said once."""
        new = topic not in self._topics
        self._topics.add(topic)
        return new

    def has_printed(self, symbol: sp.Basic) -> bool:
        return Name.of(symbol) in self.tex.spelling.written

    def say(self, text: str, defines: Iterable[sp.Basic | str] = ()) -> None:
        """Sentences, with our symbols as <name>."""

        def inline(found: re.Match[str]) -> str:
            return breakable(found[0]) if width(found[0]) > self.room / 2 else found[0]

        self.define(*defines)
        self._parts += [re.sub(r"(?<!\\)\$(\\.|[^$\\])+\$", inline, filled(text, self.tex))] * bool(text)

    def show(self, lines: Iterable[Line], relation: str = "=") -> None:
        """Numbered equations."""
        rows, labels = [], []
        for left, right, name in lines:
            symbol = left if isinstance(left, sp.Symbol | sp.MatrixSymbol) else None
            self.define(*([] if symbol is None else [symbol]))
            head = filled(left, self.tex) if isinstance(left, str) else self.tex(left)
            rows.append((head, filled(right, self.tex) if isinstance(right, str) else self.tex.formula(right, symbol)))
            labels.append(self.style.label(self.stage, name))
        self.verbatim(display(rows, self.room, labels, relation))

    def where(self, definitions: Iterable[tuple[sp.Basic, sp.Expr]]) -> None:
        """Those of the definitions that the text does not have yet."""
        shown = ((name, value.xreplace(self.tex.shown_as)) for name, value in definitions)
        if new := {name: value for name, value in shown if self._shown.get(name) != value}:
            self.say("where now" if new.keys() & self._shown.keys() else "where")
            self.show((name, value, name.name + "_matrix" * name.is_Matrix) for name, value in new.items())
            self._shown |= new

    def verbatim(self, latex: str) -> None:
        self._parts += [latex] * bool(latex)

    def paragraph(self) -> None:
        self._parts.append("")

    def text(self) -> str:
        """All that was written since the last call."""
        parts, self._parts = self._parts, []
        return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).strip()


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def as_fragment(text: str) -> str:
    """Text that is dense with mathematics cannot be justified without overfull lines."""
    return f"\\begingroup\\raggedright\\allowdisplaybreaks\\parskip=\\smallskipamount\n{text}\n\\par\\endgroup\n"


def as_markdown(text: str) -> str:
    text = re.sub(r"\\begin\{align\*?\}", r"\n$$\n\\begin{aligned}", text.replace("--", "–").replace(r" \notag", ""))
    return re.sub(r"\\end\{align\*?\}", r"\\end{aligned}\n$$\n", text)


def as_document(title: str, sections: Sequence[tuple[str, str]], points: float | None = None) -> str:
    """With two columns, if `points` is the width of one."""
    body = as_fragment("\n\n".join(f"\\section{{{heading}}}\n{text}" for heading, text in sections))
    options, geometry = "[twocolumn]" * (points == COLUMN), ""
    if points not in (None, COLUMN, TEXT_WIDTH):
        geometry = f"\\usepackage[textwidth={points:g}pt,paperwidth={max(614, points + 100):g}pt]{{geometry}}\n"
    return (
        f"\\documentclass{options}{{article}}\n\\usepackage{{amsmath,amssymb}}\n{geometry}\\title{{{escape(title)}}}\n"
        f"\\author{{}}\n\\date{{}}\n\\begin{{document}}\n\\maketitle\n{body}\\end{{document}}\n"
    )
