"""The steps that remove the Gaussian matrix: splitting off the labels, and the dependent CGMT."""

from typing import Any

import sympy as sp

from ..errors import DerivationError
from . import symbols as s
from .nodes import Form, Root, Symmetric, Vector, Word, named, reversed_form, transposed
from .problem import Gaussian, Problem


def split_labels(problem: Problem) -> Problem:
    """Condition on the label latents: X = Σ_r s_r c_rᵀ/(ρ√p) + H, with H independent of the labels."""
    layout, gaussian = problem.block_layout(), _gaussian_of(problem)
    rest, weight, left, right = bilinear_term(problem)
    explained = (
        Form(*left, s.latents(signal)) * Form(s.cross_vector(signal), *right) / (s.rho(signal) * sp.sqrt(s.p))
        for signal in layout.signals
    )
    expression = sp.Add(rest, weight * Form(*left, s.H, *right), *(weight * term for term in explained))
    terms, definitions = [], {}
    for term, (rows, features) in zip(layout.terms, gaussian.terms, strict=True):
        if term.signals:
            first, second = map(s.cross_vector, term.signals)
            scale = 2 * s.p * s.rho(term.signals[0])
            conditional = Symmetric(f"{features.name}'", s.p, s.p)
            definitions[conditional] = Word(features) - Word(first, second.T) / scale - Word(second, first.T) / scale
            features = conditional
        terms.append((rows, features))
    return problem.rewritten(
        "Splitting off the labels",
        "Gaussian conditioning on the latents leaves a matrix $H$ that is independent of the labels, and has "
        "the Kronecker terms of $X$ with each feature covariance replaced by its conditional one.",
        expression,
        gaussian=Gaussian(s.H, tuple(terms), gaussian.names),
        definitions=definitions,
    )


def auxiliary(problem: Problem) -> Problem:
    """The dependent CGMT: each Kronecker term of the Gaussian matrix becomes two Gaussian vectors."""
    if not isinstance(problem, Problem):
        raise DerivationError("auxiliary takes a problem from lagrangian(...) or min_max(...)")
    if _gaussian_of(problem).carries_labels:
        problem = split_labels(problem)
    gaussian = _gaussian_of(problem)
    rest, weight, left, right = bilinear_term(problem)
    sides = (left, (right[-1], *map(transposed, right[-2::-1])))
    # By convention g multiplies the minimising variable, and h the maximising one.
    letters = "gh" if left[0] in problem.minimise else "hg"
    replaced = []
    for name, covariances in zip(gaussian.names, gaussian.terms, strict=True):
        for side in (0, 1):
            noise = Vector(named(letters[side], name), gaussian.matrix.shape[side], 1)
            root = covariances[side] if covariances[side].is_Identity else Root(covariances[side])
            other = sides[1 - side]
            norm = sp.sqrt(Form(*other, covariances[1 - side], *map(transposed, other[:0:-1]), other[0]))
            replaced.append(weight * norm * Form(*sides[side], root, noise))
    count = len(gaussian.terms)
    reason = (
        f"The dependent CGMT with $M = {count}$ replaces each Kronecker term by two independent standard "
        f"Gaussian vectors; each tail probability of the optimal value is at most ${2**count}$ times that of "
        "this problem's."
    )
    if problem.layout and not problem.layout.within_theorem:
        reason = (
            "One Kronecker term is indefinite, so the dependent CGMT does not apply as proved: its rule is used "
            "formally, the square roots cancel below, and the result is confirmed by simulation only."
        )
    return problem.rewritten("Auxiliary optimization (AO)", reason, sp.Add(rest, *replaced), gaussian=None)


def bilinear_term(problem: Problem) -> tuple[sp.Expr, sp.Expr, tuple[Any, ...], tuple[Any, ...]]:
    """The expression as rest + weight·Form(*left, matrix, *right)."""
    matrix = _gaussian_of(problem).matrix
    variables = (*problem.minimise, *problem.maximise)
    rest, weights = [], dict[tuple[Any, ...], sp.Expr]()
    for term in sp.Add.make_args(problem.expression):
        if not term.has(matrix):
            rest.append(term)
            continue
        weight, form = term.as_independent(matrix, *variables, as_Add=False)
        factors = form.args if isinstance(form, Form) else ()
        if sp.Transpose(matrix) in factors:
            factors = reversed_form(factors)
        between = [factor for factor in factors[1:-1] if factor.has(matrix, *variables)]
        ends = set(factors[:1] + factors[-1:])
        opposed = ends & set(problem.minimise) and ends & set(problem.maximise)
        if between != [matrix] or not opposed or (weights and factors not in weights):
            raise DerivationError(
                f"the CGMT cannot handle the term {term}: {matrix} must appear in one term only, which is "
                "linear in it, in a minimised vector and in a maximised vector"
            )
        weights[factors] = weights.get(factors, 0) + weight
    if not weights:
        raise DerivationError(f"the Gaussian matrix {matrix} does not appear in {problem.expression}")
    ((factors, weight),) = weights.items()
    position = factors.index(matrix)
    return sp.Add(*rest), weight, factors[:position], factors[position + 1 :]


def _gaussian_of(problem: Problem) -> Gaussian:
    if problem.gaussian is None:
        raise DerivationError(f"there is no Gaussian matrix left after the step '{problem.title}'")
    return problem.gaussian
