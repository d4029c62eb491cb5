"""The limit m, p → ∞ of the scalar problem."""

from collections.abc import Mapping

import sympy as sp

from ..errors import DerivationError
from ..structure.layout import Layout
from . import symbols as s
from .nodes import (
    Entry,
    Envelope,
    ExpectedEnvelope,
    Form,
    Inner,
    Mean,
    Root,
    Shrinkage,
    SoftSquare,
    Trace,
    Vector,
    Word,
    coefficients,
    summands,
)
from .problem import Problem
from .scalar import is_noise


def limit(problem: Problem) -> Problem:
    """Gaussian quadratic forms become traces, and the sum over blocks an expectation."""
    layout, definitions = problem.block_layout(), problem.definitions
    if s.G not in definitions:
        raise DerivationError("limit takes the scalar problem; apply complete_squares first")
    limits = {}
    for node in problem.expression.atoms(Form, Envelope, Shrinkage):
        if isinstance(node, Envelope):
            loss, field, step = node.args
            covariance = _noise_covariance(definitions[field], definitions)
            covariance, cross = _with_latents(covariance, definitions[field], layout)
            limits[node] = ExpectedEnvelope(loss, covariance, definitions[step], cross) / s.kappa
        elif isinstance(node, Shrinkage):
            mean, _, resolvent, threshold = node.args
            limits[node] = Mean(Entry(resolvent) * SoftSquare(Entry(mean), Entry(s.noise_covariance), threshold))
        else:
            random_ends = (node.args[0], node.args[-1]).count(s.z)
            trace = Trace(s.noise_covariance, *node.args[1:-1])
            limits[node] = (Inner(*node.args), sp.S.Zero, trace)[random_ends]
    return problem.rewritten(
        "Deterministic optimization (DO)",
        r"As $m, p \to \infty$ with $p/m \to \kappa$, the mean over blocks becomes an expectation, and Gaussian "
        "quadratic forms become normalised traces, which a change of finite rank does not affect.",
        problem.expression.xreplace({node: s.p * value for node, value in limits.items()}),
        definitions={s.noise_covariance: _noise_covariance(definitions[s.z], definitions)},
    )


def _noise_covariance(vector: sp.Expr, definitions: Mapping[sp.Basic, sp.Expr]) -> sp.Expr:
    """The covariance of the terms (matrix)^½·(standard Gaussian), without its parts of finite rank."""
    total = sp.S.Zero
    for word, weight in coefficients(vector).items():
        if is_noise(word[-1]):
            matrix = Word(*(factor.args[0] for factor in word[:-1] if isinstance(factor, Root)))
            for part, factors in summands(definitions.get(matrix.args and matrix.args[0], matrix)):
                if not any(isinstance(factor, Vector) for factor in factors):
                    total += sp.Add(*(term * Word(*factors) for term in sp.Add.make_args(_square(weight, part))))
    return total


def _square(weight: sp.Expr, part: sp.Expr) -> sp.Expr:
    square = weight**2 * part
    return sp.expand_mul(square) if square.is_Mul else square


def _with_latents(covariance: sp.Expr, field: sp.Expr, layout: Layout) -> tuple[sp.Expr, sp.Expr]:
    """Cov w, once the part that the latents explain is added, and Cov[w, s]."""
    weights = coefficients(field)
    loading = {signal: weights[(s.latents(signal),)] for signal in layout.signals}
    for term in layout.terms:
        if term.signals:
            first, second = term.signals
            covariance += loading[first] * loading[second] * s.rho(first) * Word(s.row_matrix(term))
    cross = (weight * s.rho(signal) * Word(s.cross_pattern(signal)) for signal, weight in loading.items())
    return covariance, sp.Add(*cross)
