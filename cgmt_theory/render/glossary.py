"""The sentence that defines each symbol. It is written once, after the symbol's first use."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import sympy as sp

from ..augmentations.standard import CONTRAST_SHARE
from ..basics.functions import ARGUMENT
from ..basics.tex import filled, own, tidy
from ..structure.layout import Signal, Term, latent_variance
from ..symbolic import nodes
from ..symbolic import symbols as s
from ..symbolic.notation import TERM_ROLES, loss_name
from ..symbolic.spelling import Kind, Name
from ..symbolic.symbols import Role
from .law_text import mixed_loss_text
from .moment_text import MomentText
from .page import Page, listed
from .subject import Subject
from .term_text import TermText

# An entry with no full stop is a clause. Those that are due together make one sentence, in any order, so none may
# lean on its neighbour. An empty one is for a symbol that the sentence which brings it in defines.
_MEANINGS = {
    "a": "$<a>$ runs over the rows",
    **dict.fromkeys(("j", "option", "other", "chi", "*A_a", "*A_b", "phi_1", "phi_2"), ""),
    "phi": "$<phi>(<*x>)$ is a copy of an original $<*x>$, and an index tells independent copies apart",
    "n": "$<n>$ is the number of all rows",
    "lambda": "$<lambda>$ is the ridge penalty",
    "lambda_1": "$<lambda_1>$ is the lasso penalty",
    "beta_0": "$<beta_0>$ is the intercept",
    "nu": r"$<nu> = \mathbb{E}[<y> <s>]/\operatorname{Var} <s>$ is all that the labels enter by",
    "y_a": "$<y_a>$ is the label of row $<a>$",
    "u_a": "$<u_a>$ is the score of row $<a>$",
    "omega": "$<omega>$ is a block's own weight, drawn uniformly from the given ones",
    "*I": "$<*I>$ is the identity",
    "*one": "$<*one>$ is a vector of ones",
    "*u": "$<*u>$ lists the scores",
    "*v": "$<*v>$ is the multiplier that ties $<*u>$ to the data",
    "*psi": r"$<*psi>$ lists $\partial_{<s>} \log \mathbb{P}(<y> \mid <s>)$ for each latent and its label",
    "*X": "$<*X>$ stacks all the rows",
    "*H": "$<*H>$ is the centred Gaussian part of the data that is independent of the labels",
    "*Omega": "$<*Omega>$ is the given matrix of a quadratic penalty",
    "*z": "$<*z>$ is centred Gaussian with the covariance $<*Qhat>$",
    "*g": r"$<*g>$ has the entries $-\partial <ell_a>/\partial <u_a>$",
    "*J": "$<*J> = <*Lambda>(<*I> + <*V> <*Lambda>)^{-1}$ is the derivative of $-<*g>$ by $<*w>$",
    "*Lambda": r"$<*Lambda>$ is diagonal with the entries $\partial^2 <ell_a>/\partial <u_a>^2$",
    "*B": "$<*B>$ is the given matrix that takes the rows' latents to those of their labels",
    "M": r"A block's Moreau envelope is $<M>(<*w>) = \sum_{<a>} <ell_a> + \frac12 {<*g>}^\top <*V> <*g>$, at the "
    "$<*u>$ that solves $<*u> = <*w> + <*V> <*g>$; this holds for a singular $<*V>$ too.",
    "Delta_a": "$<Delta_a>$ is the coefficient of the gradient of row $<a>$ in the equation of $<u_a>$",
}
_OPERATIONS: dict[type, str] = {
    nodes.Inner: "angle brackets are the inner product divided by $<p>$",
    nodes.Trace: r"$\overline{\operatorname{tr}}$ is the trace divided by $<p>$",
    nodes.Mean: r"$\operatorname{avg}_j$ is the mean over the coordinates $<j>$",
    nodes.Entry: r"$[\,\cdot\,]_j$ is entry $<j>$ of a vector or of a diagonal",
    nodes.Shrinkage: r"$[\,\cdot\,]_j$ takes coordinate $<j>$, and $(\,\cdot\,)_+$ the positive part",
    nodes.Root: "a norm indexed by a matrix is the root of that matrix's quadratic form",
}
_SOFT = {
    "F_0": r"\mathbb{P}(\operatorname{soft} <chi> \ne 0)",
    "F_1": r"\mathbb{E}\operatorname{soft} <chi>",
    "F_2": r"\mathbb{E}(\operatorname{soft} <chi>)^2",
    "F_abs": r"\mathbb{E}|\operatorname{soft} <chi>|",
}
_MIXED = "is the loss of row $<a>$, which drew $<zeta>$ and originals with the labels $<y>$ and $<y>'$"
_CLAUSES = 4  # in one sentence

Entry = tuple[sp.Basic | str, str | Callable[[], str]]


class Glossary:
    def __init__(self, subject: Subject, page: Page) -> None:
        self.subject, self.page, self.tex, self.terms = subject, page, page.tex, TermText(subject, page)
        self.moments = MomentText(subject, page, self.terms)
        entries = (*_MEANINGS.items(), *self._of_model(), *self._of_rows(), *self._of_layout())
        self.entries = {Name.of(own(x) if isinstance(x, str) else x): entry for x, entry in entries}

    def explain(self) -> None:
        """Defines all that has been printed and is not yet defined, and in turn what those sentences bring in."""
        page, clauses, sentences = self.page, list[str](), list[str]()
        while key := self._next_due():
            page.defined.add(key)
            entry = self._entry(key)
            text = filled(entry() if callable(entry) else entry or "", self.tex)
            (sentences if text.endswith(".") else clauses).extend(filter(None, [text]))
        for start in range(0, len(clauses), _CLAUSES):
            page.say(f"{'Also' if start else 'Here'} {'; '.join(clauses[start : start + _CLAUSES])}.")
        page.say("\n".join(sentences))
        if self.moments.write_due():
            self.explain()

    def _next_due(self) -> Name | type | None:
        printed: list[Name | type] = [*self.tex.spelling.written, *self.tex.operations]
        return next((x for x in printed if x not in self.page.defined and self._entry(x) is not None), None)

    def _entry(self, key: Name | type) -> str | Callable[[], str] | None:
        if isinstance(key, type):
            return _OPERATIONS.get(key)
        if key.kind is Kind.USERS:
            return partial(self._given, key)
        losses = {loss_name(index): loss for index, loss in enumerate(self.tex.losses)}
        return partial(self._loss, losses[key.text]) if key.text in losses else self.entries.get(key)

    def _given(self, name: Name) -> str:
        """A symbol of the user's."""
        symbol = self.tex.spelling.written[name]
        value = {**self.subject.model.values, **self.subject.system.problem.values}.get(name.text)
        if value is None or np.ndim(value):
            return f"${symbol}$ is a given {'parameter' if value is None else 'array'}"
        return f"${symbol}$ is a parameter, now ${self.tex(tidy(value))}$"

    def _loss(self, loss: sp.Expr) -> str:
        formula = f"${self.tex.loss(loss)}(<chi>) = {self.tex(loss.xreplace({ARGUMENT: own('chi')}))}$"
        role = "the loss of a margin $<chi>$" if loss == self.tex.losses[0] else "a further loss"
        if loss != self.tex.losses[0] and loss == self.subject.loss.xreplace(self.tex.shown_as):
            role = "the sum of all the terms in one margin"
        kink = " (at a kink, its slope is the subgradient that solves the equations, and its curvature is infinite)"
        return f"{formula} is {role}" + kink * loss.has(sp.Max, sp.Min, sp.Abs, sp.Piecewise)

    def _of_model(self) -> Iterator[Entry]:
        subject, model, sizes = self.subject, self.subject.model, self.subject.layout.sizes
        for label, sign in ((1, "+"), (-1, "-")):
            yield s.class_copies[label], f"$<k_{sign}>$ is the number of copies for the label ${sign}1$"
            averaged = f", times $<k>/<k_{sign}>$" * (sizes.by_class and model.average_copies)
            yield s.class_weights[label], f"$<omega_{sign}>$ is the weight of the class ${sign}1${averaged}"
        factors = ["the one given"] * (model.weights is not None)
        factors += ["$<omega_+>$ or $<omega_->$ by its label"] * sizes.class_weighted
        yield "omega_a", f"$<omega_a>$ is the weight of row $<a>$: {' times '.join(factors) or '1 unless stated'}"
        yield "omega_y", "$<omega_y>$ is $<omega_+>$ or $<omega_->$ by the label $<y>$"
        yield "omega_y'", "$<omega_y'>$ is the weight of the partner's class"
        for symbol in self.moments.letters:
            yield symbol, partial(self.moments.meaning, symbol)
        for symbol in subject.stands:
            yield symbol, partial(self._number, symbol)
        yield CONTRAST_SHARE, self._contrasts
        pooled = ", averaged over the clusters" * bool(model.clusters)
        yield "*Sigma_new", f"$<*Sigma_new>$ is the covariance of a test row{pooled}"
        along = "mean of a test row times its label" if model.clusters else "covariance of a test row with its latent"
        yield "*c_new", rf"$<*c_new>/\sqrt{{<p>}}$ is the {along}"
        yield from ((name, self._soft) for name in _SOFT)
        for first, second in self.tex.second_options.items():
            yield second, partial(self._twin, first, second)

    def _twin(self, first: sp.Basic, second: sp.Basic) -> str:
        """A family's symbol for the other option of a pair."""
        return f"${self.tex(second)}$ is ${self.tex(first)}$ for the option $<other>$"

    def _contrasts(self) -> str:
        known = CONTRAST_SHARE in self.subject.stands
        share = self._number(CONTRAST_SHARE) if known else f"${self.tex(CONTRAST_SHARE)}$"
        return f"{share} is the share of the dimensions that are contrasts, one fewer in each group than are permuted"

    def _number(self, symbol: sp.Symbol) -> str:
        """A letter that stands for a number of the model."""
        return f"${self.tex(symbol)} = {self.tex(tidy(self.subject.stands[symbol].value(self.subject.model)))}$"

    def _soft(self) -> str:
        """All the Gaussian means of the soft threshold that are due."""
        due = [x for x in _SOFT if self.page.has_printed(own(x)) and self.page.is_new(x)]
        self.page.define(*due)
        formulas = listed([f"$<{x}> = {_SOFT[x]}$" for x in due])
        return f"For a normal $<chi>$ whose mean and variance are the arguments, {formulas}{self.soft_threshold()}."

    def soft_threshold(self) -> str:
        """A clause that defines it, if that is still due."""
        if not self.page.is_new("soft"):
            return ""
        shrunk = self.tex(sp.Abs(own("chi")) - self.subject.system.estimator.threshold)
        return rf", with $\operatorname{{soft}} <chi> = \operatorname{{sign}}(<chi>) \max({shrunk}, 0)$"

    def _of_rows(self) -> Iterator[Entry]:
        tex, loss, weighted = self.tex, self.subject.loss, self.subject.layout.sizes.class_weighted
        jumps = self.subject.model.link.has(sp.Heaviside, sp.Piecewise, sp.sign)
        weak = " (by Gaussian integration by parts, where the link jumps)" * jumps
        yield s.score, rf"$<psi> = \partial_{{<s>}} \log \mathbb{{P}}(<y> \mid <s>)${weak}"
        yield (
            s.row_score,
            lambda: rf"${tex(s.row_score)} = \partial_{{<s_a>}} \log \mathbb{{P}}(<y_a> \mid <s_a>)${weak}",
        )
        yield s.g, lambda: f"${tex(s.g)} = -{tex.row_loss(loss, 1)}$"
        yield "Lambda_a", lambda: f"$<Lambda_a> = {tex.row_loss(loss, 2)}$"
        if self.subject.layout.mixed:
            yield s.row_loss, lambda: f"$<ell_a> = {mixed_loss_text(tex.loss(loss), 'u_a', weighted)}$ {_MIXED}"
        else:
            yield s.row_loss, lambda: f"$<ell_a> = {tex.row_loss(loss)}$"

    def _of_layout(self) -> Iterator[Entry]:
        layout, terms = self.subject.layout, self.terms
        for term in layout.terms:
            yield s.feature_matrix(term), partial(terms.features, term)
            if isinstance(rows := s.row_matrix(term), sp.MatrixSymbol):
                yield rows, partial(terms.rows, term) if rows != s.ones else ""
            for vector, size in zip(s.standard_vectors(term), "pn", strict=True):
                yield vector, partial(self._standard, vector, size)
            yield from ((s.unknown(role, term), partial(self._order, term)) for role in TERM_ROLES)
        for signal in layout.signals:
            yield s.cross_vector(signal), partial(terms.vector, signal)
            yield s.carrier(signal), partial(terms.carrier, signal)
            yield s.cross_pattern(signal), partial(terms.pattern, signal)
            yield from ((s.unknown(role, signal), partial(self._overlap, signal)) for role in (Role.OVERLAP, Role.PULL))
            if signal.latent not in (None, latent_variance()):
                yield signal.latent, partial(terms.latent, signal)

    def _standard(self, vector: sp.MatrixSymbol, size: str) -> str:
        """All those of one size at once."""
        side = "pn".index(size)
        alike = [s.standard_vectors(term)[side] for term in self.subject.layout.terms]
        self.page.define(*alike)
        names = listed([f"${self.tex(x)}$" for x in alike])
        return rf"{names} {'are' if len(alike) > 1 else 'is'} standard Gaussian in $\mathbb{{R}}^{{<{size}>}}$"

    def _order(self, term: Term) -> str:
        """A term's two order parameters, and their multipliers."""
        variance, step, gradient, curvature = symbols = [s.unknown(role, term) for role in TERM_ROLES]
        self.page.define(*symbols)
        tex = self.tex
        forms = nodes.Form(s.beta, s.feature_matrix(term), s.beta), nodes.Form(s.v, s.row_matrix(term), s.v)
        return (
            f"The multiplier ${tex(curvature)}$ enforces ${tex(variance)} = {tex(forms[0])}/<p>$, and ${tex(step)}$ "
            f"enforces ${tex(gradient)} = {tex(forms[1])}/<p>$."
        )

    def _overlap(self, signal: Signal) -> str:
        overlap, pull = (s.unknown(role, signal) for role in (Role.OVERLAP, Role.PULL))
        self.page.define(overlap, pull)
        form = nodes.Form(s.cross_vector(signal), s.beta)
        return f"The multiplier ${self.tex(pull)}$ enforces ${self.tex(overlap)} = {self.tex(form)}/<p>$."
