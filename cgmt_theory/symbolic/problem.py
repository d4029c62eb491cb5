"""A min-max problem: the Lagrangian of a model, the user's own, or the result of a step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import sympy as sp

from ..augmentations.augmentation import Augmentation, as_augmentation
from ..basics import inputs
from ..basics.frozen import Frozen
from ..errors import DerivationError, InvalidInput
from ..model.model import Model, Values
from ..structure.layout import Layout
from . import symbols as s
from .nodes import Form, L1Norm, LossSum, as_scalar
from .sectors import layout_for_display


@dataclass(frozen=True)
class Gaussian:
    """A centred Gaussian matrix, with Cov[M_ai, M_bj] = Σ_l left_l[a,b]·right_l[i,j]."""

    matrix: sp.MatrixSymbol
    terms: tuple[tuple[sp.MatrixExpr, sp.MatrixExpr], ...]
    names: tuple[str, ...]
    carries_labels: bool = False


@dataclass(frozen=True, eq=False)
class Problem:
    """`expression`, minimised over `minimise` and maximised over `maximise`."""

    expression: sp.Expr
    minimise: tuple[sp.Basic, ...]
    maximise: tuple[sp.Basic, ...]
    gaussian: Gaussian | None = None
    layout: Layout | None = None
    source: Model | Augmentation | None = None
    definitions: Mapping[sp.Basic, sp.Expr] = field(default_factory=Frozen)
    values: Mapping[str, Any] = field(default_factory=dict)
    title: str = "Primary optimization (PO)"
    reason: str = "The objective, written as a min-max problem that is bilinear in the Gaussian matrix."

    beta, u, v, X, p, n, lam = s.beta, s.u, s.v, s.X, s.p, s.n, s.lam

    def __add__(self, term: Any) -> Self:
        return self.add(term)

    def __sub__(self, term: Any) -> Self:
        return self.add(-term)

    def add(self, term: Any, values: Mapping[Any, Any] | None = None) -> Self:
        """With a term added. `values` gives numbers or arrays for its new symbols."""
        return self.with_expression(self.expression + as_scalar(term), values)

    def with_expression(self, expression: Any, values: Mapping[Any, Any] | None = None) -> Self:
        return replace(self, expression=as_scalar(expression), values=Values({**self.values, **(values or {})}))

    def with_model(self, model: Model) -> "Problem":
        """The Lagrangian of another model, with the same changes by the user."""
        if self.source is model:
            return self
        change = self.expression - primary_objective(self.source)
        return replace(self, expression=primary_objective(model) + change, source=model)

    def with_layout(self, layout: Layout) -> Self:
        terms = tuple((s.row_matrix(term), s.feature_matrix(term)) for term in layout.terms)
        names = tuple(term.name for term in layout.terms)
        return replace(self, gaussian=Gaussian(s.X, terms, names, carries_labels=True), layout=layout)

    def rewritten(self, title: str, reason: str, expression: sp.Expr, **changes: Any) -> Self:
        """The result of a step. New `definitions` join the old."""
        changes["definitions"] = Frozen({**self.definitions, **changes.get("definitions", {})})
        return replace(self, title=title, reason=reason, expression=expression, **changes)

    def block_layout(self) -> Layout:
        if self.layout is None:
            raise DerivationError("this step needs the Lagrangian of a model, from lagrangian(model)")
        return self.layout

    def latex(self) -> str:
        from .notation import problem_lines

        return problem_lines(self)

    def _repr_latex_(self) -> str:
        return self.latex()

    def __repr__(self) -> str:
        return f"{self.title}: {self.expression}"


def is_infinite(source: Any) -> bool:
    return isinstance(source, Model) and source.k == math.inf


def primary_objective(source: Model | Augmentation | None) -> sp.Expr:
    model = source if isinstance(source, Model) else Model(m=1, p=1)
    return _objective(model.loss, model.l1 != 0, model.penalty is not None, model.average_copies, is_infinite(model))


@lru_cache(maxsize=256)
def _objective(loss: sp.Expr, lasso: bool, quadratic: bool, averaged: bool, infinite: bool) -> sp.Expr:
    penalties = [s.lam * Form(s.beta, s.beta) / 2]
    penalties += [Form(s.beta, s.penalty, s.beta) / 2] * quadratic + [s.l1 * L1Norm(s.beta)] * lasso
    # Dividing the loss by k is multiplying the penalty by k, but only the first has a limit.
    loss_weight, penalty_weight = (1 / s.k, 1) if infinite else (1, s.k if averaged else 1)
    constraint = Form(s.v, s.X, s.beta) / sp.sqrt(s.p) - Form(s.v, s.u)
    return sp.Add(loss_weight * LossSum(loss, s.u), *(penalty_weight * term for term in penalties), constraint)


def primary(source: Model | Augmentation) -> Problem:
    """The Lagrangian, before the law of X is attached."""
    return Problem(
        primary_objective(source),
        (s.beta, s.u),
        (s.v,),
        source=source,
        reason=(
            r"The scores $u = X\beta/\sqrt{p}$ are enforced by a multiplier $v$, which makes the objective "
            "bilinear in the data; by universality $X$ may be taken Gaussian with the same covariance."
        ),
    )


def lagrangian(model: Model | Augmentation | None) -> Problem:
    """The Lagrangian of the primary optimization, for a model or for an augmentation alone."""
    source = model if isinstance(model, Model) else as_augmentation("the argument, if not a Model,", model)
    return primary(source).with_layout(layout_for_display(source))


def min_max(
    objective: Any,
    minimise: sp.MatrixSymbol,
    maximise: sp.MatrixSymbol,
    gaussian: sp.MatrixSymbol,
    covariance: Sequence[tuple[Any, Any]] | None = None,
    values: Mapping[Any, Any] | None = None,
) -> Problem:
    """Any problem wᵀHu + f(w, u), where Cov[H_ia, H_jb] = Σ_l left_l[i,j]·right_l[a,b].

    `covariance` lists the pairs (left_l, right_l), as matrix symbols or arrays; by default H is standard.
    """
    for name, symbol in (("minimise", minimise), ("maximise", maximise), ("gaussian", gaussian)):
        if not isinstance(symbol, sp.MatrixSymbol):
            raise InvalidInput(f"{name} must be a sympy.MatrixSymbol")
    known = dict(Values(values or {}))
    pairs = [tuple(map(sp.Identity, gaussian.shape))] if covariance is None else covariance
    if not pairs or any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
        raise InvalidInput("covariance must be a list of pairs (left, right)")
    names = tuple(str(index + 1) if len(pairs) > 1 else "" for index in range(len(pairs)))

    def factor(index: int, side: int) -> sp.MatrixExpr:
        given, size = pairs[index][side], gaussian.shape[side]
        if isinstance(given, sp.Identity):
            return given
        symbolic = isinstance(given, sp.MatrixSymbol)
        name = given.name if symbolic else s.named(("Sigma", "R")[side], names[index])
        value = known.get(name) if symbolic else given
        if value is not None:
            length = int(size) if size.is_Integer else None
            known[name] = inputs.semidefinite(f"covariance[{index}][{side}]", value, length)
        return given if symbolic else s.Symmetric(name, size, size)

    terms = tuple((factor(index, 0), factor(index, 1)) for index in range(len(pairs)))
    return Problem(as_scalar(objective), (minimise,), (maximise,), Gaussian(gaussian, terms, names), values=known)
