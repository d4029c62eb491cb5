"""From the auxiliary problem to a scalar one: order parameters, then two completed squares."""

from dataclasses import dataclass, replace

import sympy as sp

from ..basics.functions import ARGUMENT, Own
from ..errors import DerivationError
from . import symbols as s
from .nodes import (
    Constant,
    Envelope,
    Factors,
    Form,
    Inverse,
    L1Norm,
    LossSum,
    Root,
    Shrinkage,
    Standard,
    Vector,
    Word,
    distribute,
    reversed_form,
    summands,
)
from .problem import Problem, Stage, require
from .symbols import Role


@dataclass(frozen=True)
class _Constraint:
    """A form is to equal p times `value`, and `multiplier` enforces that."""

    value: sp.Symbol
    multiplier: sp.Expr


def scalarise(problem: Problem) -> Problem:
    """Name the norms and overlaps that multiply random vectors, and enforce each by a multiplier.

    >>> import cgmt_theory as ct
    >>> ct.symbolic.scalarise(ct.auxiliary(ct.lagrangian(None))).maximise
    (v, muhat, qhat, Vhat)
    """
    require(problem, "scalarise takes the auxiliary problem; apply auxiliary first", Stage.AUXILIARY)
    layout = problem.block_layout()
    candidates = {}
    for term in layout.terms:
        variance, curvature = s.unknown(Role.VARIANCE, term), s.unknown(Role.CURVATURE, term)
        gradient, step = s.unknown(Role.GRADIENT, term), s.unknown(Role.STEP, term)
        candidates[Form(s.beta, s.feature_matrix(term), s.beta)] = _Constraint(variance, curvature / 2)
        candidates[Form(s.v, s.row_matrix(term), s.v)] = _Constraint(gradient, -step / 2)
    for signal in layout.signals:
        overlap, pull = s.unknown(Role.OVERLAP, signal), s.unknown(Role.PULL, signal)
        candidates[Form(s.cross_vector(signal), s.beta)] = _Constraint(overlap, -pull)
    carriers = {s.carrier(signal) for signal in layout.signals}
    used = {}

    def order_parameter(form: Form) -> sp.Expr:
        if form.args[0] == form.args[-1] and len(form.args) == 3 and form.args[1] in problem.definitions:
            return sp.Add(*(
                weight * sp.Mul(*map(order_parameter, _sandwiched(form.args[0], word)))
                for weight, word in summands(problem.definitions[form.args[1]])
            ))  # fmt: skip
        if form not in candidates:
            raise DerivationError(f"cannot scalarise {form}: the data must enter as a multiple of vᵀXβ")
        used[form] = candidates[form]
        return s.p * candidates[form].value

    def is_random(factor: sp.Expr) -> bool:
        return isinstance(factor, Form) and any(isinstance(end, Standard) or end in carriers for end in factor.args)

    def named(factor: sp.Expr) -> sp.Expr:
        if is_random(factor) or not factor.has(Form):
            return factor
        base, exponent = factor.as_base_exp()
        return s.p**exponent * sp.expand(order_parameter(base) / s.p) ** exponent

    terms = []
    for term in sp.Add.make_args(problem.expression):
        factors = sp.Mul.make_args(term)
        terms.append(sp.Mul(*map(named, factors)) if any(map(is_random, factors)) else term)
    terms += [constraint.multiplier * (form - s.p * constraint.value) for form, constraint in used.items()]
    unknowns = s.unknowns_of(layout)
    minimise = (*problem.minimise, *(s.unknown(role, owner) for role, owner in unknowns if not role.is_multiplier))
    maximise = (*problem.maximise, *(s.unknown(role, owner) for role, owner in unknowns if role.is_multiplier))
    return replace(problem, minimise=minimise, maximise=maximise).rewritten(
        Stage.ORDER_PARAMETERS,
        "Each norm and overlap that multiplies a random vector is named and enforced by a multiplier. The objective "
        "is divided by the dimension, and the order of optimization is exchanged.",
        distribute(sp.Add(*terms) / s.p),
    )


def _sandwiched(vector: sp.Basic, word: Factors) -> list[Form]:
    """vectorᵀ·word·vector, as two factors if the word is an outer product."""
    if isinstance(word[0], Vector):
        return [Form(word[0], vector), Form(word[1].arg, vector)]
    return [Form(vector, *word, vector)]


def complete_squares(problem: Problem) -> Problem:
    """Optimise over v, u and β in closed form, which leaves scalars alone.

    >>> import cgmt_theory as ct
    >>> ordered = ct.symbolic.scalarise(ct.auxiliary(ct.lagrangian(None)))
    >>> ct.symbolic.complete_squares(ordered).minimise
    (mu, q, V)
    """
    require(problem, "complete_squares takes the order parameters; apply scalarise first", Stage.ORDER_PARAMETERS)
    patterns = {Word(s.row_matrix(term)) for term in problem.block_layout().terms}
    rest, loss, threshold = [], sp.S.Zero, sp.S.Zero
    step, field, precision, pull, noise, coupling = (sp.S.Zero,) * 6
    for term in sp.Add.make_args(problem.expression):
        if not term.has(s.beta, s.u, s.v):
            rest.append(term.replace(Form, lambda first, *others: Form(Constant(first), Constant(*others))))
            continue
        weight, node = (term * s.p).as_independent(sp.MatrixSymbol, as_Add=False)
        variables, word = _variables_and_word(node)
        if isinstance(node, LossSum) and node.args[1] == s.u:
            loss += weight * node.args[0]
        elif node == Form(s.u, s.u):
            loss += weight * ARGUMENT**2
        elif node == L1Norm(s.beta):
            threshold += weight
        elif node == Form(s.v, s.u):
            coupling -= weight
        elif variables == (s.v, s.v) and word in patterns:
            step -= 2 * weight * word
        elif variables == (s.v,) and isinstance(word.args[-1], Vector):
            field += weight * word
        elif variables == (s.beta, s.beta):
            precision += 2 * weight * _ours(word)
        elif variables == (s.beta,) and isinstance(word.args[-1], Standard):
            noise -= weight * word
        elif variables == (s.beta,):
            pull -= weight * _ours(word)
        else:
            raise DerivationError(
                f"cannot optimise over the term {term * s.p} in closed form; a Lagrangian may hold quadratic, "
                "linear and ℓ₁ terms in β, and losses of u"
            )
    if coupling == 0 or loss == 0:
        raise DerivationError("the Lagrangian needs a loss of u, and the term −vᵀu that ties u to the scores")
    features = Form(s.b, s.G, s.b) + 2 * Form(s.b, s.G, s.z) + Form(s.z, s.G, s.z)
    shape = "quadratic in the coefficients"
    if threshold != 0:
        features, shape = (
            Shrinkage(s.b, s.z, s.G, threshold),
            "separable in the coefficients, which are soft-thresholded",
        )
    definitions = {
        s.w: distribute(field / coupling),
        s.V: distribute(step / coupling**2),
        s.G: Inverse(precision),
        s.b: pull,
        s.z: noise,
    }
    minimise, maximise = (tuple(x for x in side if isinstance(x, Own)) for side in (problem.minimise, problem.maximise))
    return replace(problem, minimise=minimise, maximise=maximise).rewritten(
        Stage.SCALAR,
        "The objective is quadratic in the multiplier of the scores, which leaves a Moreau envelope of the loss, and "
        f"{shape}.",
        distribute(sp.Add(*rest) + (Envelope(loss, s.w, s.V) - features / 2) / s.p),
        definitions,
    )


def _variables_and_word(node: sp.Expr) -> tuple[Factors, Word]:
    """Those of β, u and v that stand at the ends of a form, and what they multiply; nothing for another term."""
    variables = (s.beta, s.u, s.v)
    if not isinstance(node, Form) or any(factor.has(*variables) for factor in node.args[1:-1]):
        return (), Word()
    first, *between, last = node.args if node.args[0] in variables else reversed_form(node.args)
    return ((first, last), Word(*between)) if last in variables else ((first,), Word(*between, last))


def _ours(word: Word) -> Word:
    """A product of the user's arrays becomes a single constant."""
    known = all(isinstance(factor, s.Symmetric | Vector | Root) for factor in word.args)
    return word if known and len(word.args) <= 1 else Word(Constant(*word.args))
