"""Expectations over one block. Each carries its law, so that `subs` and `diff` see all that it depends on."""

import sympy as sp
from sympy.printing.printer import Printer

from .laws import CopiesLaw, Record, unbound
from .nodes import Node, Word
from .variation import NotSmooth, variation


class Average(Node):
    """An expectation under `law`, which is its last argument."""

    @property
    def law(self) -> Record:
        return self.args[-1]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return unbound(self)

    def _sympystr(self, printer: Printer) -> str:
        return f"{type(self).__name__}({', '.join(map(printer._print, self.args[:-1]))})"


class ExpectedEnvelope(Average):
    """E M(w) over one block."""

    shape_of_latex = "<E>[<M>(<*w>)]"


class BlockMean(Average):
    """An expectation under a `BlockLaw`, for the arguments (a row matrix as a word, the law)."""

    @property
    def word(self) -> Word:
        return self.args[0]

    def _latex(self, printer: Printer) -> str:
        return self._shaped(printer, printer._print(self.word) if self.word.args else "")


class Gradient(BlockMean):
    """E[gᵀRg], where g = −∇M."""

    shape_of_latex = r"<E>[{{<*g>}}^\top {} <*g>]"


class Curvature(BlockMean):
    """E tr(RJ), where J = ∇²M."""

    shape_of_latex = r"<E>\operatorname{{tr}}({} <*J>)"


class Score(BlockMean):
    """E[gᵀT∇ₛ log P(y | s)]."""

    shape_of_latex = r"<E>[{{<*g>}}^\top {} <psi>]"


class Pull(BlockMean):
    """E[gᵀT]."""

    shape_of_latex = r"<E>[{{<*g>}}^\top {}]"


class BlockLoss(BlockMean):
    """E Σₐ ωₐ·loss(yₐuₐ) at the block's minimiser."""

    shape_of_latex = r"<E>\left[{{\textstyle\sum_{{<a>}} <ell_a>}}\right]"


class Expectation(Average):
    """For the arguments (an expression in sums over rows, a law). A `Function` would lose its E in `diff`.

    If the user's symbols are in the link or the offset, those two stand between the integrand and the law.
    `diff` gives another expectation, or stays unevaluated: for a loss with a kink, by k, and for other laws.

    >>> import sympy as sp, cgmt_theory as ct
    >>> derivation = ct.derive(None)
    >>> sp.diff(derivation.equations[4].rhs, derivation.symbols["V"])
    Expectation(-2*RowSum(g_a)**2*RowSum(h_a)/(V*RowSum(h_a) + 1))/kappa
    """

    shape_of_latex = r"<E>\left[{0}\right]"

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0]

    def _sympystr(self, printer: Printer) -> str:
        return f"Expectation({printer._print(self.integrand)})"

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr | None:
        if symbol not in self.free_symbols:
            return sp.S.Zero
        link, offset = self.args[1:-1] or (sp.S.Zero, sp.S.Zero)
        if not isinstance(self.law, CopiesLaw) or link.has(symbol):
            return None
        try:
            integrand, law = variation(self.integrand, self.law, symbol, offset.diff(symbol))
        except NotSmooth:
            return None
        return type(self)(integrand, *self.args[1:-1], law) if integrand != 0 else integrand


def expected(integrand: sp.Expr, law: Record) -> sp.Expr:
    """Its `Expectation`, or zero."""
    return Expectation(integrand, law) if integrand != 0 else sp.S.Zero
