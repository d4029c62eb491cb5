"""The stationarity equations of the deterministic problem, and the outputs that follow from it."""

from collections.abc import Mapping

import sympy as sp

from . import symbols as s
from .expectations import Average, BlockLoss, Curvature, ExpectedEnvelope, Gradient, Pull, Score
from .nodes import Entry, Inner, Mean, Node, SoftSquare, Trace, Word, distribute, summands
from .problem import Problem, Stage, require
from .symbols import Role
from .system import Estimator, Statistics, System, Unknown

# The rate of change of each scalar or named matrix; for G, that of its inverse.
Direction = Mapping[sp.Basic, sp.Expr]


def stationarity(problem: Problem) -> System:
    """Set each partial derivative to zero, and solve it for the conjugate unknown.

    >>> import cgmt_theory as ct
    >>> ct.symbolic.stationarity(ct.derive(None).steps[5]).equations[2]
    Eq(V, Trace(Sigma, G))
    """
    require(problem, "stationarity takes the deterministic problem; apply limit first", Stage.DETERMINISTIC)
    psi, definitions = problem.expression, problem.definitions
    named = {s.G: definitions[s.G].args[0], s.b: definitions[s.b], s.noise_covariance: definitions[s.noise_covariance]}
    unknowns = []
    for role, owner in s.unknowns_of(problem.block_layout()):
        unknown, conjugate = s.unknown(role, owner), s.unknown(role.conjugate, owner)
        direction = {name: _partial(value, conjugate) for name, value in named.items()}
        slope = differentiate(psi, {conjugate: sp.S.One, **direction})
        weight = sp.Add(*(term / unknown for term in sp.Add.make_args(slope) if unknown in (term, *term.args)))
        unknowns.append(Unknown(role, owner, distribute(-(slope - weight * unknown) / weight)))
    if s.intercept in problem.minimise:  # it has no multiplier, so its own derivative is its equation
        unknowns.append(Unknown(Role.INTERCEPT, None, -s.kappa * differentiate(psi, {s.intercept: sp.S.One})))
    threshold = next((soft.args[2] for soft in psi.atoms(SoftSquare)), sp.S.Zero)
    return System(
        problem,
        Stage.STATIONARY,
        "Each partial derivative of the objective vanishes; the envelope theorem differentiates the Moreau envelope "
        "in its step, and Gaussian integration by parts differentiates its expectation in the covariances.",
        tuple(unknowns),
        _statistics(problem, named, [x.symbol for x in unknowns]),
        Estimator(named[s.G], named[s.b], named[s.noise_covariance], threshold),
    )


def _statistics(problem: Problem, named: Direction, unknowns: list[sp.Symbol]) -> Statistics:
    """A statistic of β̂ is the response of Ψ to adding that statistic to the Lagrangian."""
    psi = problem.expression
    (envelope,) = psi.atoms(ExpectedEnvelope)
    penalty_part = {name: named[name].xreplace(dict.fromkeys(unknowns, sp.S.Zero)) for name in (s.G, s.b)}
    thresholds = {soft.args[2]: soft.args[2] for soft in psi.atoms(SoftSquare)}
    constant = sp.Add(*(term for term in sp.Add.make_args(psi) if not term.has(envelope, *named, *unknowns)))
    penalty = differentiate(psi, penalty_part, thresholds) + constant
    loss, rows = BlockLoss(Word(), envelope.law), s.k + int(problem.block_layout().sizes.kept)
    return Statistics(
        overlap=differentiate(psi, {s.b: -Word(s.test_vector)}),
        variance=differentiate(psi, {s.G: 2 * Word(s.test_covariance)}),
        train_loss=loss / rows,
        train_risk=distribute((loss + s.kappa * penalty) / rows),
    )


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
    """The derivative of a combination of words."""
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
    rates = {Entry(name): entries(rate) for name, rate in matrices.items()}
    resolvent = Entry(s.G)
    total = -(resolvent**2) * rates.get(resolvent, 0) * outer.diff(resolvent) * soft
    for position, argument in enumerate(soft.args):
        total += outer * soft.fdiff(position + 1) * {**rates, **thresholds}.get(argument, 0)
    parts = (term.as_independent(Entry, as_Add=False) for term in sp.Add.make_args(distribute(total)) if term != 0)
    return sp.Add(*(weight * Mean(inside) for weight, inside in parts))


def _of_envelope(node: ExpectedEnvelope, x: sp.Symbol) -> sp.Expr:
    """The envelope theorem in V and the mean of w, and Gaussian integration by parts in its covariances."""
    law = node.law
    rules = (
        (law.covariance, Curvature, sp.S.Half),
        (law.step, Gradient, -sp.S.Half),
        (law.cross, Score, -1),
        (law.mean, Pull, -1),
    )
    return sp.Add(*(
        factor * weight * mean(Word(*word), law)
        for combination, mean, factor in rules
        for weight, word in summands(_partial(combination, x))
    ))  # fmt: skip


def entries(expression: sp.Expr) -> sp.Expr:
    """The expression for commuting matrices: words become products of entries, and traces their means."""
    replaced = {}
    for node in expression.atoms(Word, Inner, Trace):
        product = sp.Mul(*map(Entry, node.args))
        replaced[node] = product if isinstance(node, Word) else Mean(product)
    replaced |= {average: average for average in expression.atoms(Average)}  # their words are row matrices
    return expression.xreplace(replaced)
