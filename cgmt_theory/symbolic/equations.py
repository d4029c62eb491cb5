"""The stationarity equations of the deterministic problem, and the outputs that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from ..basics.frozen import Frozen
from ..errors import DerivationError
from ..model.model import Model
from ..structure.layout import Layout
from . import symbols as s
from .nodes import (
    BlockLoss,
    BlockMean,
    Curvature,
    Entry,
    ExpectedEnvelope,
    Gradient,
    Inner,
    Mean,
    Node,
    Score,
    SoftSquare,
    Trace,
    Word,
    distribute,
    summands,
)
from .problem import Problem, is_infinite

# The rate of change of each scalar or named matrix; for G, that of its inverse.
Direction = Mapping[sp.Basic, sp.Expr]


@dataclass(frozen=True, eq=False)
class System:
    """Each unknown, and each output, as an expression in the unknowns.

    `means` rewrites the block expectations for exchangeable copies; it is empty otherwise.
    """

    objective: Problem
    unknowns: Mapping[sp.Symbol, sp.Expr]
    outputs: Mapping[str, sp.Expr]
    definitions: Mapping[sp.Basic, sp.Expr]
    means: Mapping[BlockMean, sp.Expr] = field(default_factory=dict)
    title: str = "Stationarity"
    reason: str = (
        r"Each partial derivative of $\Psi$ vanishes; the envelope theorem differentiates $M$ in $V$, and "
        "Gaussian integration by parts differentiates its expectation in the covariances."
    )

    @property
    def layout(self) -> Layout:
        return self.objective.block_layout()

    @property
    def envelope(self) -> ExpectedEnvelope:
        (found,) = self.objective.expression.atoms(ExpectedEnvelope)
        return found

    @property
    def equations(self) -> tuple[sp.Eq, ...]:
        return tuple(sp.Eq(x, self.explicit(value), evaluate=False) for x, value in self.unknowns.items())

    def explicit(self, expression: sp.Expr) -> sp.Expr:
        """With `means` put in, one term of a closed form at a time."""
        return sp.Add(*(
            term.xreplace({mean: part})
            for term in sp.Add.make_args(expression)
            for mean in term.atoms(BlockMean) or [None]
            for part in sp.Add.make_args(self.means.get(mean, mean or sp.S.One))
        ))  # fmt: skip

    def latex(self) -> str:
        from .notation import equation_lines

        return equation_lines([(equation.lhs, equation.rhs) for equation in self.equations])

    def _repr_latex_(self) -> str:
        return self.latex()

    def __repr__(self) -> str:
        return "\n".join([f"{self.title}:", *(f"  {e.lhs} = {e.rhs}" for e in self.equations)])


def stationarity(problem: Problem) -> System:
    """Set each partial derivative to zero, and solve it for the conjugate unknown."""
    psi, definitions = problem.expression, problem.definitions
    if not psi.has(ExpectedEnvelope):
        raise DerivationError("stationarity takes the deterministic problem; apply limit first")
    named = {s.G: definitions[s.G].args[0], s.b: definitions[s.b], s.noise_covariance: definitions[s.noise_covariance]}
    unknowns = {}
    for unknown, conjugate in s.conjugates(problem.block_layout()):
        direction = {name: _partial(value, conjugate) for name, value in named.items()}
        slope = differentiate(psi, {conjugate: sp.S.One, **direction})
        weight = sp.Add(
            *(term / unknown for term in sp.Add.make_args(slope) if unknown in term.args or term == unknown)
        )
        unknowns[unknown] = distribute(-(slope - weight * unknown) / weight)
    kept = {name: definitions[name] for name in named}
    return System(problem, Frozen(unknowns), _outputs(problem, named, unknowns), Frozen(kept))


def _outputs(problem: Problem, named: Direction, unknowns: Mapping[sp.Symbol, sp.Expr]) -> Mapping[str, sp.Expr]:
    """A statistic of β̂ is the response of Ψ to adding that statistic to the Lagrangian."""
    psi = problem.expression
    penalty_part = {name: named[name].xreplace(dict.fromkeys(unknowns, sp.S.Zero)) for name in (s.G, s.b)}
    thresholds = {soft.args[2]: soft.args[2] for soft in psi.atoms(SoftSquare)}
    source = problem.source
    rows = 1 if is_infinite(source) else s.k + int(isinstance(source, Model) and source.keep_original)
    penalty = differentiate(psi, penalty_part, thresholds)
    return Frozen({
        "overlap": differentiate(psi, {s.b: -Word(s.test_covariance, s.beta_star)}),
        "variance": differentiate(psi, {s.G: 2 * Word(s.test_covariance)}),
        "train_loss": BlockLoss() / rows,
        "train_risk": distribute((BlockLoss() + s.kappa * penalty) / rows),
    })  # fmt: skip


def differentiate(expression: sp.Expr, direction: Direction, thresholds: Direction | None = None) -> sp.Expr:
    """The derivative along `direction` of a sum of scalars, each times at most one node."""
    scalars = {x: rate for x, rate in direction.items() if isinstance(x, sp.Symbol)}
    matrices = {x: rate for x, rate in direction.items() if x not in scalars and rate != 0}
    total = []
    for term in sp.Add.make_args(expression):
        node = next((factor for factor in sp.Mul.make_args(term) if isinstance(factor, Node)), sp.S.One)
        weight = term / node
        total += [weight.diff(x) * rate * node for x, rate in scalars.items() if weight.has(x)]
        if isinstance(node, Inner | Trace):
            total.append(weight * _of_product(node, matrices))
        elif isinstance(node, Mean):
            total.append(weight * _of_mean(node.args[0], matrices, thresholds or {}))
        elif isinstance(node, ExpectedEnvelope):
            total += [weight * rate * _of_envelope(node, x) for x, rate in scalars.items()]
    return distribute(sp.Add(*total))


def _partial(combination: sp.Expr, x: sp.Symbol) -> sp.Expr:
    return sp.Add(*(weight.diff(x) * Word(*word) for weight, word in summands(combination) if weight.has(x)))


def _of_product(node: Inner | Trace, matrices: Direction) -> sp.Expr:
    """The product rule, with dG = −G·d(G⁻¹)·G."""
    total = []
    for position, factor in enumerate(node.args):
        for weight, word in summands(matrices.get(factor, sp.S.Zero)):
            if factor == s.G:
                weight, word = -weight, (s.G, *word, s.G)
            elif position == 0 and isinstance(node, Inner):
                word = word[::-1]
            total.append(weight * type(node)(*node.args[:position], *word, *node.args[position + 1 :]))
    return sp.Add(*total)


def _of_mean(integrand: sp.Expr, matrices: Direction, thresholds: Direction) -> sp.Expr:
    """The chain rule, coordinate by coordinate."""
    (soft,) = integrand.atoms(SoftSquare)
    outer = integrand / soft
    rates: dict[Any, Any] = {Entry(name): entries(rate) for name, rate in matrices.items()}
    resolvent = Entry(s.G)
    total = -(resolvent**2) * rates.get(resolvent, 0) * outer.diff(resolvent) * soft
    for position, argument in enumerate(soft.args):
        total += outer * soft.fdiff(position + 1) * {**rates, **thresholds}.get(argument, 0)
    parts = (term.as_independent(Entry, as_Add=False) for term in sp.Add.make_args(distribute(total)) if term != 0)
    return sp.Add(*(weight * Mean(inside) for weight, inside in parts))


def _of_envelope(node: ExpectedEnvelope, x: sp.Symbol) -> sp.Expr:
    _, covariance, step, cross = node.args
    rules = ((covariance, Curvature, sp.S.Half), (step, Gradient, -sp.S.Half), (cross, Score, -1))
    return sp.Add(*(
        factor * weight * mean(*word)
        for combination, mean, factor in rules
        for weight, word in summands(_partial(combination, x))
    ))  # fmt: skip


def entries(expression: sp.Expr) -> sp.Expr:
    """The expression for commuting matrices: words become products of entries, and traces their means."""
    replaced = {}
    for node in expression.atoms(Word, Inner, Trace):
        product = sp.Mul(*map(Entry, node.args))
        replaced[node] = product if isinstance(node, Word) else Mean(product)
    return expression.xreplace(replaced)
