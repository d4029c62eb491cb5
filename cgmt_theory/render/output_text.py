"""The outputs: what each is, its limit, and the table of a solution's numbers."""

import math

import numpy as np
import sympy as sp

from ..basics.tex import own, tidy
from ..errors import InvalidInput
from ..model.model import Model
from ..solver.solution import Solution
from ..solver.solve import solve
from ..structure.layout import latent_variance
from ..symbolic import symbols as s
from .glossary import Glossary
from .page import Line, Page
from .subject import Subject, draws_options

_ROWS_A_TABLE = 24  # so that each fits a page
_TABLE = r"""\begin{center}\small\renewcommand{\arraystretch}{1.3}
\begin{tabular}{llll}
%s
\hline
\end{tabular}
\end{center}"""


def write_outputs(subject: Subject, page: Page, glossary: Glossary) -> None:
    outputs = subject.system.outputs
    overlap = "its mean times the label" if subject.model.clusters else "its covariance with the latent"
    within = " within a cluster" + " and given what its copies draw" * _copies_draw(subject) + ", on average"
    variance = "its variance" + within * bool(subject.model.clusters)
    intercept = " before the intercept" * subject.model.intercept
    page.say(
        rf"With the fitted $\hat{{<*beta>}}$, a test row has the score ${{<*x>}}^\top \hat{{<*beta>}}/\sqrt{{<p>}}$"
        f"{intercept}. The limits of {overlap} (the overlap), of {variance}, and of the training objective divided by "
        "the number of rows, without and with the penalty, are"
    )
    loss, risk = outputs["train_loss"], outputs["train_risk"]
    penalty = page.tex.formula(risk - loss)
    lines: list[Line] = [(own(name), outputs[name], name) for name in ("overlap", "variance", "train_loss")]
    total = "<train_loss>" + f" + {penalty}".replace("+ -", "-") * (risk != loss)
    page.show([*lines, (own("train_risk"), total, "train_risk")])
    glossary.explain()
    _write_errors(subject, page, glossary)
    glossary.explain()


def _copies_draw(subject: Subject) -> bool:
    """Whether the copies of a test row draw their options or strengths."""
    return draws_options(subject.test_options) or any(x.variables for x in subject.test_options.maps)


def _write_errors(subject: Subject, page: Page, glossary: Glossary) -> None:
    """A test score is Gaussian given its latent, its cluster, and what its copies draw."""
    model, setting = subject.model, subject.setting
    draws = _copies_draw(subject)
    overlap, variance, signal = own("overlap"), own("variance"), latent_variance()
    given = " and ".join(
        ["its cluster"] * bool(model.clusters) + ["the options and strengths that its copies draw"] * draws
    )
    page.paragraph()
    if given:
        overlap, variance = own("mu_test"), own("q_test")
        _write_estimator(subject, page, glossary)
        along = "be its mean" if model.clusters else "be its covariance with the latent"
        page.say(
            rf"For a test row, given {given}, let $<*c_test>/\sqrt{{<p>}}$ {along} and $<*Sigma_test>$ its "
            r"covariance. Then $<mu_test>$ is the limit of ${<*c_test>}^\top \hat{<*beta>}/<p>$, and "
            r"$<q_test>$ that of ${\hat{<*beta>}}^\top <*Sigma_test> \hat{<*beta>}/<p>$.",
            defines=("*c_test", "*Sigma_test", overlap, variance),
        )
    mean, over = s.intercept * int(model.intercept), "the cluster" + " and the draws" * draws
    if model.clusters:
        mean += overlap
    elif subject.signal == 0:
        over = "the label" + " and the draws" * draws
    else:
        if setting.test_covariance is not None:
            signal = own("rho_new")
            form = rf"{{{{<*beta>}}^*}}^\top {page.tex(subject.test_covariance)}\,{{<*beta>}}^*/<p>"
            page.say(f"The latent of a test row has the variance $<rho_new> = {form}$.", defines=[signal])
        mean, variance = mean + overlap * own("s") / signal, variance - overlap**2 / signal
        over = rf"$<s> \sim \mathcal{{N}}(0, {page.tex(signal)})$" + (
            ", its label and the draws" if draws else " and its label"
        )
    page.say(
        rf"With $<Phi_cdf>$ for the standard normal distribution function, and the mean over {over}, the test error"
        + (", and that on each class, are" if model.asymmetric else " is"),
        defines=("Phi_cdf", "z_test"),
    )
    lines: list[Line] = [(own("test_error"), r"\mathbb{E}\,<Phi_cdf>(-<y> <z_test>)", "test_error")]
    for name, label in (("positive_error", "+1"), ("negative_error", "-1")) if model.asymmetric else ():
        lines.append((own(name), rf"\mathbb{{E}}[<Phi_cdf>(-<y> <z_test>) \mid <y> = {label}]", name))
    page.show([*lines, (own("z_test"), mean / sp.sqrt(variance), "z_test")])
    if model.asymmetric:
        page.say("The balanced error is the mean of the errors on the two classes.")


def _write_estimator(subject: Subject, page: Page, glossary: Glossary) -> None:
    """The law of the fitted coefficients, for test rows whose scores the outputs do not describe."""
    estimator = subject.system.estimator
    soft = r"\operatorname{soft}" * (estimator.threshold != 0)
    page.say(f"In such limits{glossary.soft_threshold() if soft else ''}, the fitted coefficients behave as")
    page.show([(r"\hat{<*beta>}", f"<*G> {soft}(<*b> + <*z>)", "estimator")])
    page.where(estimator.definitions.items())
    glossary.explain()


def write_table(subject: Subject, page: Page, solution: Solution) -> None:
    """The parameters, unknowns and outputs that the text has printed."""
    model, bound, tex = solution.model, solution.model.bound, page.tex
    digits = min(max(int(-math.log10(float(solution.rel_error) + 1e-300)), 2), 6)
    given = {own("m"): model.m, s.p: model.p, s.kappa: model.kappa, s.k: model.mean_copies}
    given |= {s.lam: bound.lam, s.l1: bound.l1} | {s.class_copies[x]: bound.copies(x) for x in (1, -1)}
    given |= {s.class_weights[x]: bound.class_weight(x) for x in (1, -1)}
    given |= {latent_variance(): solution.signal, own("rho_new"): solution.test_signal}
    given |= {sp.Symbol(name): value for name, value in model.values.items()}
    unknowns = {x.symbol: solution.parameters.get(x.symbol.name) for x in subject.system.unknowns}
    names = ("overlap", "variance", "train_loss", "train_risk", "test_error", "positive_error", "negative_error")
    outputs = {own(name): getattr(solution, name) for name in names}
    parts = []
    for values, places in ((given, 6), (unknowns, digits), (outputs, digits)):
        shown = {
            x: value for x, value in values.items() if page.has_printed(x) and value is not None and not np.ndim(value)
        }
        parts.append([f"${tex(x)}$ & ${tex(tidy(float(f'{float(value):.{places}g}')))}$" for x, value in shown.items()])
    scalar = " that are not arrays" * (len(parts[1]) < len(unknowns))
    error = tex(float(f"{float(solution.rel_error):.0e}"))
    page.say(
        f"The parameters, the unknowns{scalar} and the outputs have these values. Before rounding, the estimated "
        f"relative error of the outputs is ${error}$."
    )
    lines = [
        r"\hline " * (index == 0) + " & ".join(part[index : index + 2]) + r" \\"
        for part in parts
        for index in range(0, len(part), 2)
    ]
    for start in range(0, len(lines), _ROWS_A_TABLE):
        body = "\n".join(lines[start : start + _ROWS_A_TABLE])
        page.verbatim(_TABLE % body)


def require_own(subject: Subject, solution: Solution) -> None:
    """Solves the derivation again, with the solution's numbers for whatever it leaves open."""
    theirs, model = solution.model, subject.model
    if not isinstance(subject.system.problem.source, Model):
        model = model.replace(m=theirs.m, p=theirs.p, k=theirs.k, lam=theirs.bound.lam, signal=solution.signal)
    step = subject.system if subject.system.substituted else subject.steps[0]
    ours = solve(step.with_model(model.replace(values={**theirs.values, **model.values})))
    tolerance = 10 * (ours.rel_error + float(solution.rel_error)) + 1e-6
    for name in ("overlap", "variance", "train_loss", "train_risk", "test_error"):
        expected, given = getattr(ours, name), float(getattr(solution, name))
        if not math.isclose(expected, given, rel_tol=tolerance, abs_tol=1e-12):
            raise InvalidInput(
                f"solution does not solve these equations: its {name} is {given:.6g}, and theirs is {expected:.6g}; "
                "derive and solve the same model"
            )
