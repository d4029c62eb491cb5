"""What series and closed forms share: outputs as formulas, and their display."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ..basics.lines import PAGE, display
from ..basics.tex import escape
from ..symbolic import variation as v
from ..symbolic.expectations import Expectation
from ..symbolic.notation import Notation
from .page import as_markdown

# Each is said once, if a formula holds one of its symbols.
_LEGEND = (
    ((Expectation,), "each expectation is over the derivation's block, at the limit of the unknowns"),
    (v.LABEL_MOMENTS[1:2], r"$\nu = 2\,\mathbb{E} f'(s)$, where $f(s)$ is the chance of $y = 1$ given the latent $s$"),
    (v.LABEL_MOMENTS[:1], r"$\nu_0 = \mathbb{E}\,y$"),
    (v.LABEL_MOMENTS[2:], r"$\nu_n = 2\,\mathbb{E} f^{(n)}(s)$"),
    (v.CURVATURES[1:], r"$h_{(n),i}$ is the $n$-th derivative of $h_i$ in the argument of its proximal map"),
    (
        (*v.SCORES[1:], *v.ROW_SCORES[1:]),
        r"$\psi^{(n)}$ is the $n$-th derivative of $P(y \mid s)$ in $s$, over $P(y \mid s)$",
    ),
    ((v.u, v.y, v.weight), r"$u_i$, $y_i$ and $\omega_i$ are the score, label and weight of row $i$"),
    ((v.Indicator,), r"$I_{(j),i}$ is 1 if row $i$ has the $j$-th type, and otherwise 0"),
)


class Section(NamedTuple):
    """Some words, and then equations: an output's name or an expression, and the terms that add up to it."""

    words: str
    equations: Sequence[tuple[str | sp.Expr, Sequence[sp.Expr]]]


class Formulas:
    """A result whose outputs are SymPy expressions."""

    @property
    def outputs(self) -> dict[str, sp.Expr]:
        """Each output by its name."""
        raise NotImplementedError

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    overlap = property(lambda self: self.outputs["overlap"], doc="The covariance of a new score with its latent.")
    variance = property(lambda self: self.outputs["variance"], doc="The variance of a new score.")
    train_loss = property(lambda self: self.outputs["train_loss"], doc="The mean loss of a training row.")
    train_risk = property(lambda self: self.outputs["train_risk"], doc="The same with the penalty.")

    def latex(self) -> str:
        """The formulas, to paste into a paper that loads amsmath and amssymb. Other symbols are the derivation's."""
        sections = [x for x in self._sections() if x.equations]
        whole, notation = sp.Tuple(*(term for x in sections for _, terms in x.equations for term in terms)), Notation()
        clusters = {x.law for x in whole.atoms(Expectation) if x.law.label}
        notation.laws = sorted(clusters, key=lambda law: sp.default_sort_key(law.rows[0].mean))
        parts = [part for x in sections for part in (escape(x.words), _aligned(x, notation)) if part]
        legend = "; ".join(text for symbols, text in _LEGEND if whole.has(*symbols))
        parts += [f"Here {legend}."] * bool(legend)
        return "\n".join([r"\begingroup\allowdisplaybreaks", *parts, "\\endgroup\n"])

    def _repr_markdown_(self) -> str:
        return as_markdown(self.latex().partition("\n")[2].removesuffix("\\endgroup\n"))

    def __repr__(self) -> str:
        lines = []
        for section in (x for x in self._sections() if x.equations):
            lines += [section.words] * bool(section.words)
            lines += [
                f"{left} = {' + '.join(map(str, terms))}".replace("+ -", "- ") for left, terms in section.equations
            ]
        return "\n".join(lines)


def _aligned(section: Section, notation: Notation) -> str:
    """The terms are printed one by one, so that a series keeps its order."""
    rows = []
    for left, terms in section.equations:
        first, *rest = map(notation, terms)
        rows.append((notation(left), " ".join([first, *(x if x.startswith("-") else f"+ {x}" for x in rest)])))
    return display(rows, PAGE)
