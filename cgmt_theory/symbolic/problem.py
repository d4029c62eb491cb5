"""A min-max problem at a named stage: the Lagrangian of a model, the user's own, or the result of a step."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Self, TypeAlias

import sympy as sp
from numpy.typing import ArrayLike

from ..augmentations.augmentation import Augmentation, Identity
from ..basics.frozen import Frozen
from ..basics.inputs import Array
from ..basics.lines import PAGE, display
from ..basics.tex import RESERVED
from ..errors import DerivationError
from ..model.model import Model, Values
from ..structure.layout import Layout, latent_variance
from ..structure.sectors import ANY_SIZE
from . import symbols as s
from .nodes import Form, L1Norm, LossSum, as_scalar
from .notation import Notation

Objective: TypeAlias = sp.Expr | float  # a scalar or a 1×1 matrix
GivenValues: TypeAlias = Mapping[sp.Basic | str, ArrayLike]  # by the user's symbols, or their names


class Stage(Enum):
    """How far a derivation has come, which decides its next step. The value is the step's title."""

    PRIMARY = "Primary optimization (PO)"
    SPLIT = "Splitting off the labels"
    AUXILIARY = "Auxiliary optimization (AO)"
    ORDER_PARAMETERS = "Order parameters"
    SCALAR = "Scalar optimization (SO)"
    DETERMINISTIC = "Deterministic optimization (DO)"
    STATIONARY = "Stationarity"
    REDUCED = "Reducing the block to scalars"
    CLOSED_FORM = "Closed form"
    INFINITE = "Infinitely many copies"
    EXPLICIT = "Evaluating the traces"


@dataclass(frozen=True)
class Gaussian:
    """A centred Gaussian matrix, with Cov[M_ai, M_bj] = Σ_l left_l[a,b]·right_l[i,j]."""

    matrix: sp.MatrixSymbol
    terms: tuple[tuple[sp.MatrixExpr, sp.MatrixExpr], ...]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Problem:
    """`expression`, minimised over `minimise` and maximised over `maximise`.

    Two problems are equal if their mathematics is, whatever model and values they came with.
    Its symbols `beta`, `u`, `v`, `X`, `p`, `n` and `lam` are there to write new terms in.

    >>> import cgmt_theory as ct
    >>> problem = ct.lagrangian(ct.Model(m=100, p=50, lam=0.1))
    >>> stronger = problem + problem.beta.T * problem.beta / 2
    >>> round(ct.solve(stronger).test_error, 4) == round(ct.solve(ct.Model(m=100, p=50, lam=1.1)).test_error, 4)
    True
    """

    expression: sp.Expr
    minimise: tuple[sp.Basic, ...] = field(hash=False)
    maximise: tuple[sp.Basic, ...] = field(hash=False)
    gaussian: Gaussian | None = field(default=None, hash=False)
    layout: Layout | None = None
    definitions: Mapping[sp.Basic, sp.Expr] = field(default_factory=Frozen, hash=False)
    stage: Stage = Stage.PRIMARY
    reason: str = "The objective, written as a min-max problem that is bilinear in the Gaussian matrix."
    source: Model | Augmentation | None = field(default=None, compare=False)
    values: Mapping[str, Array | float] = field(default_factory=dict, compare=False)

    beta, u, v, X, p, n, lam = s.beta, s.u, s.v, s.X, s.p, s.n, s.lam

    @property
    def title(self) -> str:
        return self.stage.value

    def __add__(self, term: Objective) -> Self:
        return self.add(term)

    __radd__ = __add__

    def __sub__(self, term: Objective) -> Self:
        return self.with_expression(self.expression - as_scalar(term))

    def add(self, term: Objective, values: GivenValues | None = None) -> Self:
        """With a scalar or 1×1 `term` added. `values` gives numbers or arrays for its new symbols."""
        return self.with_expression(self.expression + as_scalar(term), values)

    def with_expression(self, expression: Objective, values: GivenValues | None = None) -> Self:
        """With another objective. `values` gives numbers or arrays for its new symbols."""
        return replace(self, expression=as_scalar(expression), values=Values({**self.values, **Values(values or {})}))

    def with_model(self, model: Model) -> Self:
        """The same problem, with the user's changes, for another model."""
        if self.source is model:
            return self
        before, after = primary(self.source), primary(model)
        if before.expression == after.expression:
            return replace(self, source=model)
        require(self, "this change of the model changes its Lagrangian, so start from lagrangian(model)", Stage.PRIMARY)
        expression = after.expression + self.expression - before.expression
        return replace(self, expression=expression, minimise=after.minimise, source=model)

    def with_layout(self, layout: Layout) -> Self:
        """With the law of X."""
        return replace(self, gaussian=_design_matrix(layout), layout=layout)

    def rewritten(
        self, stage: Stage, reason: str, expression: sp.Expr, definitions: Mapping[sp.Basic, sp.Expr] | None = None
    ) -> Self:
        """The result of a step. New `definitions` join the old."""
        known = Frozen({**self.definitions, **(definitions or {})})
        return replace(self, stage=stage, reason=reason, expression=expression, definitions=known)

    def block_layout(self) -> Layout:
        if self.layout is None:
            raise DerivationError("this step needs the Lagrangian of a model, from lagrangian(model)")
        return self.layout

    @property
    def shown_as(self) -> dict[sp.Symbol, sp.Expr]:
        """The expressions that the user gave for our symbols, which every display puts in their place."""
        if not isinstance(self.source, Model):
            return {}
        given = {s.lam: self.source.lam, s.l1: self.source.l1, latent_variance(): self.source.signal}
        return {symbol: value for symbol, value in given.items() if isinstance(value, sp.Basic)}

    @property
    def is_scalar(self) -> bool:
        """Whether order parameters have come in, so that the order of its variables no longer matters."""
        return self.stage in (Stage.ORDER_PARAMETERS, Stage.SCALAR, Stage.DETERMINISTIC)

    def latex(self) -> str:
        """The problem as an `align*`."""
        notation = Notation(self.layout, self.shown_as, reserved=RESERVED if self.layout else ("g", "h"))
        head = notation.optimum(self.minimise, self.maximise, self.is_scalar)
        return display([(head, notation.formula(self.expression))], PAGE, relation=r"\;")

    def _repr_latex_(self) -> str:
        return self.latex()

    def __repr__(self) -> str:
        return f"{self.title}: {self.expression.xreplace(self.shown_as)}"


def require(step: object, message: str, *stages: Stage) -> None:
    """Refuses whatever is not a step at one of these stages."""
    if getattr(step, "stage", None) not in stages:
        raise DerivationError(message)


def as_model(source: Model | Augmentation | None) -> Model:
    """An augmentation alone stands for isotropic data of any size."""
    if isinstance(source, Model):
        return source
    return Model(m=1, p=ANY_SIZE, augmentation=None if isinstance(source, Identity) else source)


def primary(source: Model | Augmentation | None) -> Problem:
    """The Lagrangian, before the law of X is attached."""
    model = as_model(source)
    objective = _objective(model.loss, model.l1 != 0, model.penalty is not None, model.average_copies, model.intercept)
    reason = (
        "A multiplier ties the scores to the data, which makes the objective bilinear in them. Assuming universality, "
        "the data are taken to be Gaussian with the same moments."
    )
    return Problem(objective, (s.beta, s.u, *[s.intercept] * model.intercept), (s.v,), reason=reason, source=source)


@lru_cache(maxsize=256)
def _objective(loss: sp.Expr, lasso: bool, quadratic: bool, averaged: bool, intercept: bool) -> sp.Expr:
    penalties = [s.lam * Form(s.beta, s.beta) / 2]
    penalties += [Form(s.beta, s.penalty, s.beta) / 2] * quadratic + [s.l1 * L1Norm(s.beta)] * lasso
    scores = Form(s.v, s.X, s.beta) / sp.sqrt(s.p) + int(intercept) * s.intercept * Form(s.v, s.one)
    # Averaging the loss over the copies is multiplying the penalty by k.
    return sp.Add(LossSum(loss, s.u), *((s.k if averaged else 1) * term for term in penalties), scores, -Form(s.v, s.u))


@lru_cache(maxsize=256)
def _design_matrix(layout: Layout) -> Gaussian:
    """X, with the Kronecker terms of its covariance."""
    terms = tuple((s.row_matrix(term), s.feature_matrix(term)) for term in layout.terms)
    return Gaussian(s.X, terms, tuple(term.name for term in layout.terms))
