"""Expectations over one block. Each carries its law, so that `subs` and `diff` see all that it depends on."""

from functools import partial
from typing import Self

import sympy as sp
from sympy.printing.printer import Printer

from ..basics.functions import ARGUMENT
from ..structure.layout import Bound
from .nodes import Node, Word


def _argument(index: int, node: sp.Basic) -> sp.Basic:
    return node.args[index]


class Record(sp.Basic):
    """A SymPy node whose arguments are named by its annotations."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for index, name in enumerate(cls.__annotations__):
            setattr(cls, name, property(partial(_argument, index)))

    def __new__(cls, *given: object, **named: object) -> Self:
        values = (*given, *(named[name] for name in list(cls.__annotations__)[len(given) :]))
        return super().__new__(cls, *(sp.Tuple(*x) if isinstance(x, tuple | list) else sp.S(x) for x in values))

    def changed(self, **changes: object) -> Self:
        return type(self)(**dict(zip(type(self).__annotations__, self.args, strict=True)) | changes)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return _unbound(self)


class BlockLaw(Record):
    """w is Gaussian, jointly with the latents s, and u minimises Σ ω·loss(y·u) + ½(u − w)ᵀV⁻¹(u − w).

    The mean of w, its covariance, Cov[w, s] and V are combinations of the block's row matrices.
    """

    loss: sp.Expr
    mean: sp.Expr
    covariance: sp.Expr
    cross: sp.Expr
    step: sp.Expr


class Draw(Record):
    """A strength that each copy draws, as a `Variable` has it."""

    symbol: sp.Symbol
    family: sp.core.symbol.Str
    parameters: sp.Tuple


class Row(Record):
    """A type of row, with the score u = mean + gain·t + √variance·η + step·g, where g = −∂(weight·loss(y·u))/∂u.

    Its noise √variance·η has the covariance `cross` with a part of the latent, whose variance is `signal`.
    All the `tied` rows of a block are one row, with their weights summed. `values` pairs each variable that
    the integrands take from the row's type with its value.
    """

    chance: sp.Expr
    mean: sp.Expr
    gain: sp.Expr
    variance: sp.Expr
    step: sp.Expr
    cross: sp.Expr
    signal: sp.Expr
    tied: sp.logic.boolalg.BooleanAtom
    values: sp.Tuple
    draws: sp.Tuple


class Group(Record):
    """Rows that draw their types alike: so many with the label +1, and so many with −1.

    An `averaged` group has infinitely many, and the counts are then its share of them.
    """

    positive_count: sp.Expr
    negative_count: sp.Expr
    weight: sp.Expr
    averaged: sp.logic.boolalg.BooleanAtom
    types: sp.Tuple


class CopiesLaw(Record):
    """Rows that interact through one scalar, t = w₀ + step·Σ gain·g, where w₀ is N(0, variance).

    The label is `label`, or if that is 0 it follows a latent of variance `signal`, with Cov[w₀, s] = `cross`.
    With `own_labels`, each row's latent is gain times that one plus a part of its own. Each row's weight is its
    group's, times its class's, times `block_weight`.
    """

    loss: sp.Expr
    label: sp.Integer
    own_labels: sp.logic.boolalg.BooleanAtom
    variance: sp.Expr
    step: sp.Expr
    cross: sp.Expr
    signal: sp.Expr
    positive_weight: sp.Expr
    negative_weight: sp.Expr
    block_weight: sp.Expr
    groups: sp.Tuple

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.types]


class Average(Node):
    """An expectation under `law`, which is its last argument."""

    @property
    def law(self) -> Record:
        return self.args[-1]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return _unbound(self)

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
    """For the arguments (an expression in sums over rows, a law). A `Function` would lose its E in `diff`."""

    shape_of_latex = r"<E>\left[{0}\right]"

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0]

    def _sympystr(self, printer: Printer) -> str:
        return f"Expectation({printer._print(self.integrand)})"


class RowSum(Node):
    """Σₐ, over a block's finitely many rows, of an expression in one row's variables."""

    shape_of_latex = r"{{\textstyle\sum_{{<a>}} {0}}}"


class RowMean(Node):
    """The mean of such an expression over infinitely many copies."""

    shape_of_latex = r"\overline{{{0}}}"


def _unbound(node: sp.Basic) -> set[sp.Basic]:
    symbols = set().union(*(argument.free_symbols for argument in node.args))
    return {x for x in symbols if not isinstance(x, Bound) and x != ARGUMENT}
