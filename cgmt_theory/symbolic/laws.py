"""The laws of a block, as SymPy nodes, and the sums over its rows that integrands are written in."""

from functools import partial
from typing import Self

import sympy as sp

from ..basics.functions import ARGUMENT
from ..structure.layout import Bound
from .nodes import Node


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
        return unbound(self)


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


class RowSum(Node):
    """Σₐ, over a block's finitely many rows, of an expression in one row's variables."""

    shape_of_latex = r"{{\textstyle\sum_{{<a>}} {0}}}"


class RowMean(Node):
    """The mean of such an expression over infinitely many copies."""

    shape_of_latex = r"\overline{{{0}}}"


def unbound(node: sp.Basic) -> set[sp.Basic]:
    """Its free symbols, without the random variables and the argument of the loss."""
    symbols = set().union(*(argument.free_symbols for argument in node.args))
    return {x for x in symbols if not isinstance(x, Bound) and x != ARGUMENT}
