"""The sentence that defines each symbol. It is written once, after the symbol's first use."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import sympy as sp

from ..augmentations.standard import CONTRAST_SHARE
from ..basics.functions import ARGUMENT
from ..basics.tex import own
from ..structure.layout import Signal, Term, latent_variance
from ..symbolic import nodes
from ..symbolic import symbols as s
from ..symbolic.notation import loss_name
from ..symbolic.spelling import Kind, Name
from ..symbolic.symbols import Role
from .page import Page
from .subject import Subject, tidy
from .term_text import TermText

_MEANINGS = {
    "a": "The index $<a>$ runs over the rows.",
    "n": "There are $<n>$ rows in all.",
    "lambda": "The ridge penalty is $<lambda>$.",
    "lambda_1": "The lasso penalty is $<lambda_1>$.",
    "beta_0": "The intercept $<beta_0>$ is not penalised.",
    "nu": r"The labels enter through $<nu> = \mathbb{E}[<y> <s>]/\operatorname{Var} <s>$ alone.",
    "y_a": "The label of row $<a>$ is $<y_a>$.",
    "u_a": "The score of row $<a>$ is $<u_a>$.",
    "omega_a": "The weight of row $<a>$ is $<omega_a>$.",
    "omega": "Each block draws $<omega>$ uniformly from the given weights.",
    "*I": "The identity matrix is $<*I>$.",
    "*one": "Each entry of $<*one>$ is 1.",
    "*beta": "The weights of the classifier are $<*beta>$.",
    "*u": "The vector $<*u>$ lists the scores $<u_a>$.",
    "*v": "The multiplier of the scores is $<*v>$.",
    "*X": "The matrix $<*X>$ stacks all the rows.",
    "*H": "The matrix $<*H>$ is the centred Gaussian part of the data that the labels do not depend on.",
    "*Omega": "The matrix of the quadratic penalty is $<*Omega>$.",
    "*z": "The vector $<*z>$ is centred Gaussian, with the covariance $<*Qhat>$.",
    "*g": r"The vector $<*g>$ has the entries $-\partial <ell_a>/\partial <u_a>$.",
    "*J": r"The Hessian of the envelope is $<*J> = <*Lambda>(<*I> + <*V> <*Lambda>)^{-1}$.",
    "*Lambda": r"The diagonal matrix $<*Lambda>$ has the entries $\partial^2 <ell_a>/\partial <u_a>^2$.",
    "*B": "The given matrix $<*B>$ takes the rows' latents to those of their labels.",
    "M": r"A block's Moreau envelope is $<M>(<*w>) = \sum_{<a>} <ell_a> + \frac12 {<*g>}^\top <*V> <*g>$, at the "
    "$<*u>$ that solves $<*u> = <*w> + <*V> <*g>$; this holds for a singular $<*V>$ too.",
    "Delta_a": "The factor $<Delta_a>$ is that of the row's own gradient in the equation of $<u_a>$.",
}
_OPERATIONS: dict[type, str] = {
    nodes.Inner: r"Angle brackets are the inner product divided by $<p>$.",
    nodes.Trace: r"We write $\overline{\operatorname{tr}} = \operatorname{tr}/<p>$.",
    nodes.Mean: r"The mean over the coordinates $j$ is $\operatorname{avg}_j$.",
    nodes.Entry: r"Entry $j$ of a vector, or of a diagonal matrix, is $[\,\cdot\,]_j$.",
    nodes.Shrinkage: r"Here $[\,\cdot\,]_j$ takes coordinate $j$, and $(\,\cdot\,)_+$ the positive part.",
    nodes.Root: "A norm with a matrix as its index is the root of that matrix's quadratic form.",
}
_SOFT = {
    "F_0": r"\mathbb{P}(\operatorname{soft} <x> \ne 0)",
    "F_1": r"\mathbb{E}\operatorname{soft} <x>",
    "F_2": r"\mathbb{E}(\operatorname{soft} <x>)^2",
    "F_abs": r"\mathbb{E}|\operatorname{soft} <x>|",
}

Entry = tuple[sp.Basic | str, str | Callable[[], str]]


class Glossary:
    def __init__(self, subject: Subject, page: Page) -> None:
        self.subject, self.page, self.tex, self.terms = subject, page, page.tex, TermText(subject, page)
        entries = (*_MEANINGS.items(), *self._of_model(), *self._of_rows(), *self._of_layout())
        self.entries = {Name.of(own(x) if isinstance(x, str) else x): entry for x, entry in entries}

    def explain(self) -> None:
        """Defines all that has been printed and is not yet defined, and in turn what those sentences bring in."""
        page = self.page
        while pending := [x for x in (*self.tex.spelling.written, *self.tex.operations) if self._is_due(x)]:
            for key in pending:
                if key not in page.defined:
                    page.defined.add(key)
                    entry = self._entry(key)
                    page.say(entry() if callable(entry) else entry or "")

    def _is_due(self, key: Name | type) -> bool:
        return key not in self.page.defined and self._entry(key) is not None

    def _entry(self, key: Name | type) -> str | Callable[[], str] | None:
        if isinstance(key, type):
            return _OPERATIONS.get(key)
        if key.kind is Kind.USERS:
            return partial(self._given, key)
        losses = {loss_name(index): loss for index, loss in enumerate(self.tex.losses)}
        return partial(self._loss, losses[key.text]) if key.text in losses else self.entries.get(key)

    def _given(self, name: Name) -> str:
        symbol = self.tex.spelling.written[name]
        value = {**self.subject.model.values, **self.subject.system.problem.values}.get(name.text)
        if value is not None and np.ndim(value):
            return f"The array ${symbol}$ is given."
        return f"The parameter ${symbol}$ is given" + (
            "." if value is None else f"; here it is ${self.tex(tidy(value))}$."
        )

    def _loss(self, loss: sp.Expr) -> str:
        self.page.define("x")
        formula = f"${self.tex.loss(loss)}(<x>) = {self.tex(loss.xreplace({ARGUMENT: own('x')}))}$"
        kinked = loss.has(sp.Max, sp.Min, sp.Abs, sp.Piecewise)
        kink = " At a kink its slope is the subgradient that solves the equations, and its curvature is infinite."
        if loss == self.tex.losses[0]:
            return f"The loss of a margin $<x>$ is {formula}." + kink * kinked
        gathered = loss == self.subject.loss.xreplace(self.tex.shown_as)
        return (
            ("All the terms in one margin add up to " if gathered else "A further loss is ")
            + formula
            + "."
            + kink * kinked
        )

    def _of_model(self) -> Iterator[Entry]:
        subject, tex, model = self.subject, self.tex, self.subject.model
        for label, sign in ((1, "+"), (-1, "-")):
            yield s.class_copies[label], f"An original with the label ${sign}1$ has $<k_{sign}>$ copies."
            averaged = f", times $<k>/<k_{sign}>$" * (subject.layout.sizes.by_class and model.average_copies)
            yield (
                s.class_weights[label],
                f"The class ${sign}1$ has the weight $<omega_{sign}>${averaged and ' (its own' + averaged + ')'}.",
            )
        for symbol in subject.stands:
            yield symbol, partial(self._number, symbol)
        yield CONTRAST_SHARE, lambda: (
            f"The contrasts, one fewer in each group than are permuted, are a share ${tex(CONTRAST_SHARE)}$ of the "
            "coordinates." + (f" {self._number(CONTRAST_SHARE)}" if CONTRAST_SHARE in subject.stands else "")
        )  # fmt: skip
        yield (
            "*Sigma_new",
            "A test row has the covariance $<*Sigma_new>$"
            + ", averaged over the clusters" * bool(model.clusters)
            + ".",
        )
        latent = r"The vector $<*c_new>$ is $\sqrt{<p>}$ times the covariance of a test row with its latent."
        yield (
            "*c_new",
            r"The vector $<*c_new>$ is $\sqrt{<p>}$ times the mean of a test row times its label."
            if model.clusters
            else latent,
        )
        for name, formula in _SOFT.items():
            yield name, partial(self._soft, name, formula)

    def _number(self, symbol: sp.Symbol) -> str:
        value = tidy(self.subject.stands[symbol].value(self.subject.model))
        return f"Here ${self.tex(symbol)} = {self.tex(value)}$."

    def _soft(self, name: str, formula: str) -> str:
        if first := nodes.SoftMass not in self.page.defined:
            self.page.defined.add(nodes.SoftMass)
        lead = "For a normal $<x>$ whose mean and variance are the arguments, " if first else "Likewise "
        return f"{lead}$<{name}> = {formula}$. {self.soft_threshold()}".strip()

    def soft_threshold(self) -> str:
        """Its definition, if that is still due."""
        if Name.of(own("soft")) in self.page.defined:
            return ""
        self.page.define("soft", "x")
        threshold = self.subject.system.estimator.threshold
        shown = self.tex(sp.Abs(own("x")) - threshold)
        return rf"Here $\operatorname{{soft}} <x> = \operatorname{{sign}}(<x>) \max({shown}, 0)$."

    def _of_rows(self) -> Iterator[Entry]:
        tex, loss, model = self.tex, self.subject.loss, self.subject.model
        jump = " Where the link jumps, it acts by Gaussian integration by parts." * model.link.has(
            sp.Heaviside, sp.Piecewise, sp.sign
        )
        yield (
            s.score,
            rf"The derivative of the labels' log-likelihood $\log \mathbb{{P}}(<y> \mid <s>)$ by $<s>$ is $<psi>$.{jump}",
        )
        yield (
            s.row_score,
            lambda: rf"Also ${tex(s.row_score)} = \partial \log \mathbb{{P}}(<y_a> \mid <s_a>)/\partial <s_a>$.{jump}",
        )
        yield s.g, lambda: f"Row $<a>$ has the gradient ${tex(s.g)} = -{tex.row_loss(loss, chr(39))}$."
        yield "Lambda_a", lambda: f"Also $<Lambda_a> = {tex.row_loss(loss, chr(39) * 2)}$."
        yield s.row_loss, lambda: f"Row $<a>$ has the loss $<ell_a> = {tex.row_loss(loss)}$."
        if self.subject.layout.mixed:
            yield s.row_loss, lambda: (
                "The loss $<ell_a>$ of row $<a>$ is that weighted sum over the two labels"
                + ", each with its class's weight" * self.subject.layout.sizes.class_weighted
                + f", of ${tex.loss(loss)}$ at the label times $<u_a>$."
            )  # fmt: skip

    def _of_layout(self) -> Iterator[Entry]:
        layout, terms, sectors = self.subject.layout, self.terms, self.subject.sectors
        for term in layout.terms:
            yield s.feature_matrix(term), partial(terms.features, term)
            if isinstance(rows := s.row_matrix(term), sp.MatrixSymbol):
                yield rows, partial(terms.rows, term) if rows != s.ones else ""
            for vector, size in zip(s.standard_vectors(term), "pn", strict=True):
                yield vector, partial(self._standard, vector, size)
            yield from ((s.unknown(role, term), partial(self._order, term)) for role in _OF_TERMS)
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
        names = ", ".join(f"${self.tex(x)}$" for x in alike)
        return rf"Here {names} {'are' if len(alike) > 1 else 'is'} standard Gaussian in $\mathbb{{R}}^{{<{size}>}}$."

    def _order(self, term: Term) -> str:
        variance, step, gradient, curvature = symbols = [s.unknown(role, term) for role in _OF_TERMS]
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


_OF_TERMS = (Role.VARIANCE, Role.STEP, Role.GRADIENT, Role.CURVATURE)
