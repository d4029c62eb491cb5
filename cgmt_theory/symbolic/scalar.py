"""From the auxiliary problem to a scalar one: order parameters, then two completed squares."""

from typing import Any

import sympy as sp

from ..basics.functions import ARGUMENT, Own
from ..errors import DerivationError
from . import symbols as s
from .nodes import (
    Constant,
    Envelope,
    Form,
    Inverse,
    L1Norm,
    LossSum,
    Root,
    Shrinkage,
    Vector,
    Word,
    distribute,
    reversed_form,
    summands,
)
from .problem import Problem


def is_noise(factor: Any) -> bool:
    """Whether it is one of the standard Gaussian vectors that the CGMT brought in."""
    return isinstance(factor, Vector) and factor.name.split("_")[0] in ("g", "h")


def scalarise(problem: Problem) -> Problem:
    """Name the norms and overlaps that multiply random vectors, and enforce each by a multiplier."""
    layout = problem.block_layout()
    if problem.gaussian is not None:
        raise DerivationError("scalarise takes the auxiliary problem; apply auxiliary first")
    candidates = {}  # form → (its value over p, the multiplier of form − p·value)
    for term in layout.terms:
        features, rows = s.feature_matrix(term), s.row_matrix(term)
        candidates[Form(s.beta, features, s.beta)] = s.unknown("q", term), s.unknown("Vhat", term) / 2
        candidates[Form(s.v, rows, s.v)] = s.unknown("qhat", term), -s.unknown("V", term) / 2
    for signal in layout.signals:
        candidates[Form(s.cross_vector(signal), s.beta)] = s.unknown("mu", signal), -s.unknown("muhat", signal)
    latents = {s.latents(signal) for signal in layout.signals}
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
        return s.p * candidates[form][0]

    def is_random(factor: sp.Expr) -> bool:
        return isinstance(factor, Form) and any(is_noise(end) or end in latents for end in factor.args)

    def named(factor: sp.Expr) -> sp.Expr:
        if is_random(factor) or not factor.has(Form):
            return factor
        base, exponent = factor.as_base_exp()
        return s.p**exponent * sp.expand(order_parameter(base) / s.p) ** exponent

    terms = []
    for term in sp.Add.make_args(problem.expression):
        factors = sp.Mul.make_args(term)
        terms.append(sp.Mul(*map(named, factors)) if any(map(is_random, factors)) else term)
    terms += [multiplier * (form - s.p * value) for form, (value, multiplier) in used.items()]
    unknowns = [unknown for unknown, _ in s.conjugates(layout)]
    hatted = tuple(unknown for unknown in unknowns if "hat" in unknown.name)
    return problem.rewritten(
        "Order parameters",
        "Each norm and overlap that multiplies a random vector is named and enforced by a multiplier, and "
        "the objective is divided by $p$; by convexity the order of optimization may then be exchanged.",
        distribute(sp.Add(*terms) / s.p),
        minimise=(*problem.minimise, *(unknown for unknown in unknowns if unknown not in hatted)),
        maximise=(*problem.maximise, *hatted),
    )


def _sandwiched(vector: Any, word: tuple[Any, ...]) -> list[Form]:
    """vectorᵀ·word·vector, as two factors if the word is an outer product."""
    if isinstance(word[0], Vector):
        return [Form(word[0], vector), Form(word[1].arg, vector)]
    return [Form(vector, *word, vector)]


def complete_squares(problem: Problem) -> Problem:
    """Optimise over v, u and β in closed form, which leaves scalars alone."""
    problem.block_layout()
    rest, loss, threshold = [], sp.S.Zero, sp.S.Zero
    step, field, precision, pull, noise, coupling = (sp.S.Zero,) * 6
    for term in sp.Add.make_args(problem.expression):
        if not term.has(s.beta, s.u, s.v):
            if term.has(sp.MatrixSymbol):
                raise DerivationError(f"drop the term {term * s.p}: it is constant in the optimization")
            rest.append(term)
            continue
        weight, node = (term * s.p).as_independent(sp.MatrixSymbol, as_Add=False)
        kind, word = _classified(node)
        if kind == "loss":
            loss += weight * node.args[0]
        elif kind == "u u":
            loss += weight * ARGUMENT**2
        elif kind == "l1":
            threshold += weight
        elif kind == "v u":
            coupling -= weight
        elif kind == "v v" and word.args in {Word(s.row_matrix(t)).args for t in problem.block_layout().terms}:
            step -= 2 * weight * word
        elif kind == "v" and isinstance(word.args[-1], Vector):
            field += weight * word
        elif kind == "beta beta":
            precision += 2 * weight * _ours(word)
        elif kind == "beta" and is_noise(word.args[-1]):
            noise -= weight * word
        elif kind == "beta":
            pull -= weight * _ours(word)
        else:
            raise DerivationError(
                f"cannot optimise over the term {term * s.p} in closed form; a Lagrangian may hold quadratic, "
                "linear and ℓ₁ terms in β, and losses of u"
            )
    if coupling == 0 or loss == 0:
        raise DerivationError("the Lagrangian needs a loss of u, and the term −vᵀu that ties u to the scores")
    if threshold != 0:
        features: sp.Expr = Shrinkage(s.b, s.z, s.G, threshold)
    else:
        features = Form(s.b, s.G, s.b) + 2 * Form(s.b, s.G, s.z) + Form(s.z, s.G, s.z)
    definitions = {
        s.w: distribute(field / coupling),
        s.V: distribute(step / coupling**2),
        s.G: Inverse(precision),
        s.b: pull,
        s.z: noise,
    }
    return problem.rewritten(
        "Scalar optimization (SO)",
        r"The objective is quadratic in $v$, which leaves a Moreau envelope of the loss in $u$, and "
        + (r"separable in $\beta$, which is soft-thresholded." if threshold != 0 else r"quadratic in $\beta$."),
        distribute(sp.Add(*rest) + (Envelope(loss, s.w, s.V) - features / 2) / s.p),
        minimise=tuple(x for x in problem.minimise if isinstance(x, Own)),
        maximise=tuple(x for x in problem.maximise if isinstance(x, Own)),
        definitions=definitions,
    )


def _classified(node: sp.Expr) -> tuple[str, Word]:
    """Which variables a term is linear or quadratic in, and the word that they multiply."""
    if isinstance(node, LossSum) and node.args[1] == s.u:
        return "loss", Word()
    if node == L1Norm(s.beta):
        return "l1", Word()
    if node in (Form(s.u, s.u), Form(s.v, s.u)):
        return ("v u" if node.has(s.v) else "u u"), Word()
    variables = (s.beta, s.u, s.v)
    if isinstance(node, Form) and not any(factor.has(*variables) for factor in node.args[1:-1]):
        factors = node.args if node.args[0] in variables else reversed_form(node.args)
        if factors[-1] not in variables:
            return factors[0].name, Word(*factors[1:])
        return f"{factors[0].name} {factors[-1].name}", Word(*factors[1:-1])
    return "", Word()


def _ours(word: Word) -> Word:
    """A product of the user's arrays becomes a single constant."""
    known = all(isinstance(factor, s.Symmetric | Vector | Root) for factor in word.args)
    return word if known and len(word.args) <= 1 else Word(Constant(*word.args))
