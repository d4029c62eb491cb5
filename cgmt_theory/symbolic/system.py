"""The derived equations: the one thing that the solver, the LaTeX and the export read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeAlias

import sympy as sp

from ..basics.frozen import Frozen
from ..model.model import Model
from ..structure.layout import Layout, Signal, Term
from ..structure.sectors import template_of
from . import symbols as s
from .expectations import Average
from .nodes import Constant, Inverse
from .notation import Notation, equation_lines
from .problem import Problem, Stage, as_model
from .symbols import Role


@dataclass(frozen=True)
class Unknown:
    """The unknown equals `value`; for the intercept, which has no multiplier, `value` is zero."""

    role: Role
    owner: Term | Signal | None
    value: sp.Expr

    @cached_property
    def symbol(self) -> sp.Symbol:
        return s.unknown(self.role, self.owner)

    @property
    def term(self) -> Term | None:
        return self.owner.term if isinstance(self.owner, Signal) else self.owner


class Statistics(NamedTuple):
    """The outputs that are derived. The error rates follow from the law of a new score."""

    overlap: sp.Expr
    variance: sp.Expr
    train_loss: sp.Expr
    train_risk: sp.Expr


class Estimator(NamedTuple):
    """β̂ behaves as G·soft(b + Q̂^½ξ, threshold), where G is the inverse of `precision` and ξ is standard normal."""

    precision: sp.Expr
    pull: sp.Expr
    noise: sp.Expr
    threshold: sp.Expr

    @property
    def definitions(self) -> dict[sp.Basic, sp.Expr]:
        return {s.G: Inverse(self.precision), s.b: self.pull, s.noise_covariance: self.noise}


class Moment(NamedTuple):
    """That `array` is `value` on a sector, as explicit traces assume. A vector's is relative to β*, if there is one."""

    array: sp.Basic | None  # None for the sector's share of the coordinates
    sector: int
    value: sp.Expr


@dataclass(frozen=True)
class System:
    """Each unknown, and each statistic, as an expression in the unknowns. `problem` is the last optimization.

    Once the traces are explicit, `moments` lists what they assume, and `scalars` defines the symbols that name
    their parts. Those in `measured` hold a moment with no closed form, so their numbers come from quadrature.

    >>> import cgmt_theory as ct
    >>> [x.symbol for x in ct.derive(None).system.unknowns]
    [mu, q, V, muhat, qhat, Vhat]
    """

    problem: Problem
    stage: Stage
    reason: str
    unknowns: tuple[Unknown, ...] = field(hash=False)
    statistics: Statistics
    estimator: Estimator = field(hash=False)
    moments: tuple[Moment, ...] = field(default=(), hash=False)
    scalars: Mapping[sp.Basic, sp.Expr] = field(default_factory=Frozen, hash=False)
    measured: tuple[sp.Basic, ...] = ()
    substituted: Mapping[sp.Symbol, sp.Expr] = field(default_factory=Frozen, compare=False)  # for the text to state

    @property
    def title(self) -> str:
        return self.stage.value

    @property
    def layout(self) -> Layout:
        return self.problem.block_layout()

    @property
    def averages(self) -> list[Average]:
        """The expectations in the equations and statistics, in the order in which they first appear."""
        expressions = (*(x.value for x in self.unknowns), *self.statistics)
        return list(dict.fromkeys(x for e in expressions for x in sorted(e.atoms(Average), key=sp.default_sort_key)))

    @cached_property
    def constants(self) -> list[Constant]:
        """The user's arrays in a changed Lagrangian."""
        return sorted(sp.Tuple(*self.estimator, *self.statistics).atoms(Constant), key=sp.default_sort_key)

    def mapped(self, function: Callable[[sp.Expr], sp.Expr], stage: Stage, reason: str) -> Self:
        """The result of a step that rewrites each equation and statistic by `function`."""
        unknowns = tuple(replace(x, value=function(x.value)) for x in self.unknowns)
        statistics = Statistics(*map(function, self.statistics))
        return replace(self, stage=stage, reason=reason, unknowns=unknowns, statistics=statistics)

    def with_model(self, model: Model) -> Self:
        return replace(self, problem=self.problem.with_model(model))

    @property
    def shown_as(self) -> dict[sp.Symbol, sp.Expr]:
        """The expressions that the user gave for our symbols, which every display puts in their place."""
        template = template_of(as_model(self.problem.source)) if self.moments else None
        stands = template.stands.items() if template else ()
        return self.problem.shown_as | {symbol: x.given for symbol, x in stands if isinstance(x.given, sp.Basic)}

    @property
    def equations(self) -> tuple[sp.Eq, ...]:
        shown_as = self.shown_as
        sides = ((0 if x.role is Role.INTERCEPT else x.symbol, x.value.xreplace(shown_as)) for x in self.unknowns)
        return tuple(sp.Eq(left, right, evaluate=False) for left, right in sides)

    @property
    def definitions(self) -> Mapping[sp.Basic, sp.Expr]:
        """The named subexpressions of the equations."""
        named, shown_as = self.scalars if self.moments else self.estimator.definitions, self.shown_as
        return Frozen({name: value.xreplace(shown_as) for name, value in named.items()})

    @property
    def outputs(self) -> dict[str, sp.Expr]:
        shown_as = self.shown_as
        return {name: value.xreplace(shown_as) for name, value in self.statistics._asdict().items()}

    def latex(self) -> str:
        """The equations as an `align*`."""
        return equation_lines([(equation.lhs, equation.rhs) for equation in self.equations], Notation(self.layout))

    def _repr_latex_(self) -> str:
        return self.latex()

    def __repr__(self) -> str:
        return "\n".join([f"{self.title}:", *(f"  {e.lhs} = {e.rhs}" for e in self.equations)])


Step = Problem | System


class Derived(Protocol):
    """A derivation, to the layers that come before its own."""

    @property
    def steps(self) -> tuple[Step, ...]: ...


Solvable: TypeAlias = Model | Step | Derived
