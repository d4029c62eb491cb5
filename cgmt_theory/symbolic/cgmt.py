"""The steps that remove the Gaussian matrix: splitting off the labels, and the dependent CGMT."""

from dataclasses import dataclass, replace

import sympy as sp

from ..errors import DerivationError
from ..structure.layout import named
from . import symbols as s
from .nodes import Factors, Form, Root, Standard, Word, reversed_form, transposed
from .problem import Gaussian, Problem, Stage, require


def split_labels(problem: Problem) -> Problem:
    """Take out of X what the labels know of: its part along each latent, or each cluster's mean.

    That leaves a centred matrix H that is independent of the labels.

    >>> import cgmt_theory as ct
    >>> ct.symbolic.split_labels(ct.lagrangian(ct.Noise(1))).gaussian.matrix
    H
    """
    require(problem, "split_labels takes the Lagrangian", Stage.PRIMARY)
    layout, gaussian = problem.block_layout(), _gaussian_of(problem)
    bilinear = _bilinear_term(problem, gaussian.matrix)
    left, right = bilinear.left, bilinear.right
    explained = (
        Form(*left, s.carrier(signal)) * Form(s.cross_vector(signal), *right) / ((signal.latent or 1) * sp.sqrt(s.p))
        for signal in layout.signals
    )
    expression = sp.Add(bilinear.rest, *(bilinear.weight * term for term in (Form(*left, s.H, *right), *explained)))
    terms, definitions = [], {}
    for term, (rows, features) in zip(layout.terms, gaussian.terms, strict=True):
        for signal in layout.signals:
            if signal.term == term and signal.latent is not None:
                vector, conditional = s.cross_vector(signal), s.conditional_matrix(term)
                definitions[conditional] = Word(features) - Word(vector, vector.T) / (s.p * signal.latent)
                features = conditional
        terms.append((rows, features))
    reason = (
        "Gaussian conditioning on the latents leaves a matrix that is independent of the labels, and has the "
        "Kronecker terms of the data with each feature covariance replaced by its conditional one."
    )
    if any(signal.latent is None for signal in layout.signals):
        reason = "Given its cluster, a block is its mean plus a centred matrix with the same Kronecker terms."
    centred = Gaussian(s.H, tuple(terms), gaussian.names)
    return replace(problem, gaussian=centred).rewritten(Stage.SPLIT, reason, expression, definitions)


def auxiliary(problem: Problem) -> Problem:
    """The dependent CGMT: each Kronecker term of the Gaussian matrix becomes two Gaussian vectors.

    Parameters: `problem` comes from `lagrangian` or `min_max`. The labels are split off first if they are due.

    Returns the auxiliary problem, which holds no Gaussian matrix.

    >>> import cgmt_theory as ct
    >>> ct.auxiliary(ct.lagrangian(ct.Noise(1))).title
    'Auxiliary optimization (AO)'
    """
    if not isinstance(problem, Problem):
        raise DerivationError("auxiliary takes a problem from lagrangian(...) or min_max(...)")
    if problem.layout and problem.stage is Stage.PRIMARY:
        problem = split_labels(problem)
    gaussian = _gaussian_of(problem)
    bilinear = _bilinear_term(problem, gaussian.matrix)
    left, right = bilinear.left, bilinear.right
    sides = (left, (right[-1], *map(transposed, right[-2::-1])))
    # The first multiplies the minimising variable.
    letters = s.STANDARD_LETTERS if problem.layout else ("g", "h")
    letters = letters if left[0] in problem.minimise else letters[::-1]
    replaced = []
    for name, covariances in zip(gaussian.names, gaussian.terms, strict=True):
        for side in (0, 1):
            noise = Standard(named(letters[side], name), gaussian.matrix.shape[side], 1)
            root = covariances[side] if covariances[side].is_Identity else Root(covariances[side])
            other = sides[1 - side]
            norm = sp.sqrt(Form(*other, covariances[1 - side], *map(transposed, other[:0:-1]), other[0]))
            replaced.append(bilinear.weight * norm * Form(*sides[side], root, noise))
    count = len(gaussian.terms)
    reason = (
        "The dependent CGMT replaces each Kronecker term by two independent standard "
        f"Gaussian vectors; each tail probability of the optimal value is at most ${2**count}$ times that of "
        "this problem's."
    )
    if problem.layout and not problem.layout.within_theorem:
        reason = (
            "Some Kronecker terms are indefinite, so the dependent CGMT does not apply as proved: its rule is used "
            "formally, and the square roots cancel below."
        )
    return replace(problem, gaussian=None).rewritten(Stage.AUXILIARY, reason, sp.Add(bilinear.rest, *replaced))


@dataclass(frozen=True)
class _Bilinear:
    """An expression as rest + weight·Form(*left, matrix, *right)."""

    rest: sp.Expr
    weight: sp.Expr
    left: Factors
    right: Factors


def _bilinear_term(problem: Problem, matrix: sp.MatrixSymbol) -> _Bilinear:
    """Finds the one term that holds the Gaussian matrix, and refuses any other by name."""
    variables = (*problem.minimise, *problem.maximise)
    rest, weights = [], dict[Factors, sp.Expr]()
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
    return _Bilinear(sp.Add(*rest), weight, factors[:position], factors[position + 1 :])


def _gaussian_of(problem: Problem) -> Gaussian:
    if problem.gaussian is None:
        raise DerivationError(f"there is no Gaussian matrix left after the step '{problem.title}'")
    return problem.gaussian
