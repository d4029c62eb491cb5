"""The limit m, p → ∞ of the scalar problem."""

from collections.abc import Mapping

import sympy as sp

from ..structure.layout import Layout
from . import symbols as s
from .expectations import ExpectedEnvelope
from .laws import BlockLaw
from .nodes import (
    Entry,
    Envelope,
    Form,
    Inner,
    Mean,
    Root,
    Shrinkage,
    SoftSquare,
    Standard,
    Trace,
    Vector,
    Word,
    coefficients,
    spread_out,
    summands,
)
from .problem import Problem, Stage, require


def limit(problem: Problem) -> Problem:
    """Gaussian quadratic forms become traces, and the sum over blocks an expectation.

    >>> import cgmt_theory as ct
    >>> ct.symbolic.limit(ct.derive(None).steps[4]).title
    'Deterministic optimization (DO)'
    """
    require(problem, "limit takes the scalar problem; apply complete_squares first", Stage.SCALAR)
    layout, definitions = problem.block_layout(), problem.definitions
    limits = {}
    for node in problem.expression.atoms(Form, Envelope, Shrinkage):
        if isinstance(node, Envelope):
            loss, field, step = node.args
            limits[node] = ExpectedEnvelope(_block_law(loss, field, step, definitions, layout)) / s.kappa
        elif isinstance(node, Shrinkage):
            mean, _, resolvent, threshold = node.args
            limits[node] = Mean(Entry(resolvent) * SoftSquare(Entry(mean), Entry(s.noise_covariance), threshold))
        else:
            random_ends = (node.args[0], node.args[-1]).count(s.z)
            trace = Trace(s.noise_covariance, *node.args[1:-1])
            limits[node] = (Inner(*node.args), sp.S.Zero, trace)[random_ends]
    return problem.rewritten(
        Stage.DETERMINISTIC,
        "In the limit, the mean over blocks becomes an expectation, and Gaussian quadratic forms become normalised "
        "traces, which a change of finite rank does not affect.",
        problem.expression.xreplace({node: s.p * value for node, value in limits.items()}),
        definitions={s.noise_covariance: _noise_covariance(definitions[s.z], definitions)},
    )


def _noise_covariance(vector: sp.Expr, definitions: Mapping[sp.Basic, sp.Expr]) -> sp.Expr:
    """The covariance of the terms (matrix)^½·(standard Gaussian), without its parts of finite rank."""
    total = sp.S.Zero
    for word, weight in coefficients(vector).items():
        if isinstance(word[-1], Standard):
            matrix = Word(*(factor.args[0] for factor in word[:-1] if isinstance(factor, Root)))
            for part, factors in summands(definitions.get(matrix.args and matrix.args[0], matrix)):
                if not any(isinstance(factor, Vector) for factor in factors):
                    total += spread_out(weight**2 * part, Word(*factors))  # so that what the latents explain cancels
    return total


def _block_law(
    loss: sp.Expr, field: Vector, step: sp.Basic, definitions: Mapping[sp.Basic, sp.Expr], layout: Layout
) -> BlockLaw:
    """The law of one block's part of `field`. What the latents explain goes back into its covariance."""
    weights = coefficients(definitions[field])
    covariance, cross = _noise_covariance(definitions[field], definitions), sp.S.Zero
    for signal in layout.signals:
        if signal.latent is not None:
            loading = weights.pop((s.carrier(signal),))
            covariance += loading**2 * signal.latent * Word(s.row_matrix(signal.term))
            cross += loading * signal.latent * Word(s.cross_pattern(signal))
    mean = sp.Add(*(weight * Word(*word) for word, weight in weights.items() if not isinstance(word[-1], Standard)))
    return BlockLaw(loss, mean, covariance, cross, definitions[step])
