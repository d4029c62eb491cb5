"""The sentences that define each symbol of a derivation."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity
from ..augmentations.standard import CONTRAST_SHARE
from ..basics.functions import ARGUMENT, Own
from ..model.model import Model
from ..structure.geometry import options_of
from ..structure.layout import Layout, Term
from ..symbolic import nodes
from ..symbolic import symbols as s
from ..symbolic.copies import shared_and_fresh
from ..symbolic.equations import System
from ..symbolic.notation import equation_lines, loss_tex, tex
from ..symbolic.problem import Problem, is_infinite
from ..symbolic.sectors import Sectors, as_model


def _math(*symbols: Any) -> str:
    return ", ".join(f"${tex(symbol)}$" for symbol in symbols)


def setting(problem: Problem, loss: sp.Expr, found: Sectors | None) -> str:
    """The data, the labels and the objective."""
    assert problem.source is not None
    model = as_model(problem.source)
    covariance = "$\\Sigma_o$"
    if found and not model.terms:
        scale = sp.nsimplify(model.feature_covariance, rational=True)
        covariance = f"$\\Sigma_o = {tex(scale * nodes.Word())}$"
    lines = [
        r"There are $m$ independent blocks in $\mathbb{R}^p$, with $\kappa = p/m$, and the classifier's score "
        r"of a row $x$ is $x^\top\beta/\sqrt{p}$."
    ]
    if model.own_labels:
        lines.append(
            r"A block has $k$ rows, each with the latent $x^\top\beta^*/\sqrt{p}$; $s$ lists the latents that "
            + (
                "its labels depend on, which are a given mix $B$ of those."
                if model.label_mix is not None
                else "give its labels."
            )
        )
    else:
        kept = " The original is kept as a further row." * model.keep_original
        lines.append(
            rf"A block holds $k$ copies of an original $x$ with mean zero and covariance {covariance}, which share "
            rf"its label; its latent $s = x^\top\beta^*/\sqrt{{p}}$ has variance $\rho$.{kept}"
        )
    link = model.link.xreplace({ARGUMENT: Own("s", real=True)})
    logistic = r", where $\sigma(s) = 1/(1 + e^{-s})$" if "sigma" in tex(link) else ""
    step = r", where $\theta$ is the unit step" if link.has(sp.Heaviside) else ""
    lines.append(rf"Labels are $y = \pm 1$ with $P(y = 1 \mid s) = {tex(link)}${logistic}{step}.")
    weighted = ", times the row's weight" * (model.weights is not None)
    lines.append(
        rf"The loss of a margin $t$ is $\ell(t) = {loss_tex(model.loss)}${weighted}, and "
        rf"$\lambda$ is the ridge penalty."
    )
    if is_infinite(model):
        lines.append(
            r"The loss is averaged over the copies, so until $k \to \infty$ is taken, $M$ holds $\ell/k$ for $\ell$."
        )
        loss = loss * s.k
    if sp.expand(loss - model.loss) != 0:
        lines.append(rf"From $M$ on, $\ell$ stands for all the terms in one score, ${loss_tex(loss)}$.")
    if problem.expression.has(s.l1):
        lines.append(r"The lasso penalty is $\lambda_1$.")
    if problem.expression.has(s.penalty):
        lines.append(r"$\Omega$ is the matrix of the quadratic penalty.")
    lines += _augmentation(model, found)
    theirs = (x for x in problem.expression.atoms(sp.Symbol, sp.MatrixSymbol) if type(x).__module__.startswith("sympy"))
    free = sorted({*theirs, *model.free_symbols}, key=str)
    if free:
        lines.append(f"{_math(*free)} {'are given parameters' if len(free) > 1 else 'is a given parameter'}.")
    return "\n".join(lines)


def _augmentation(model: Model, found: Sectors | None) -> list[str]:
    augmentation: Augmentation = found.augmentation if found else model.augmentation or Identity()
    if isinstance(augmentation, Identity):
        return []
    lines = [r"The augmentation $\phi$ acts on each copy independently. " + augmentation.definition()]
    if found and r"\lceil" in lines[0]:
        lines.append("Shares of coordinates stand for their realised values, after rounding up.")
    if found and CONTRAST_SHARE in found.split.shares:
        lines.append(r"$\gamma$ is the share of $p$ taken by contrasts: one fewer in each group than are permuted.")
    if found and found.numbers:
        lines.append("Here " + ", ".join(f"${tex(x)} = {tex(value)}$" for x, value in found.numbers.items()) + ".")
    return lines


def terms(problem: Problem) -> str:
    """What each Kronecker term and cross vector is."""
    assert problem.source is not None
    layout, model = problem.block_layout(), as_model(problem.source)
    lines = [
        r"Within a block, $\operatorname{Cov}[x_a, x_b] = \sum_l R_l[a,b]\,\Sigma_l$ and "
        r"$\operatorname{Cov}[x_a, s] = \sum_r T_r[a]\,c_r/\sqrt{p}$, with these terms."
    ]
    if layout.kind in ("sectors", "pairs") and len(options := options_of(model, s.p)[0]) > 1 + model.keep_original:
        lines.append(
            f"We condition on which of the {len(options)} options each row takes, in the order listed"
            + ", the original first" * model.keep_original
            + r", and $\mathbb{E}$ averages over that too."
        )
    lines += [_term(term, layout, model) for term in layout.terms]
    for signal in layout.signals:
        vector, pattern = tex(s.cross_vector(signal)), tex(s.cross_pattern(signal))
        owner = next(term for term in layout.terms if term.signals == (signal, signal))
        matrix, rows = tex(s.feature_matrix(owner)), tex(s.row_matrix(owner))
        lines.append(
            {
                "copies": rf"${vector} = \operatorname{{Cov}}[\phi(x), x]\,\beta^*$ goes with $T = \mathbf{{1}}$.",
                "own_labels": rf"${vector} = {matrix}\beta^*$ goes with ${pattern} = {rows}$"
                + (r" times $B^\top$." if model.label_mix is not None else "."),
                "sectors": rf"${vector} = {matrix}\beta^*$ goes with ${pattern} = d_{{{signal.name}}}$.",
                "pairs": (
                    rf"${vector} = \operatorname{{Cov}}[x_a, x]\,\beta^*$ for those rows goes with "
                    rf"${pattern} = e_{{{signal.name}}}$."
                ),
            }[layout.kind.removeprefix("weighted_")]
        )
    return "\n".join(lines)


def _term(term: Term, layout: Layout, model: Model) -> str:
    matrix, rows, name = tex(s.feature_matrix(term)), tex(s.row_matrix(term)), term.name
    if layout.kind.endswith("copies"):
        if term.pattern == "identity":
            return r"$D = \operatorname{Var}\phi(x) - \operatorname{Cov}[\phi_1(x), \phi_2(x)]$ goes with $R = I$."
        shared = r"\operatorname{Cov}[\phi_1(x), \phi_2(x)]" if name else r"\Sigma_o"
        return rf"${matrix} = {shared}$ goes with $R = {rows}$."
    if layout.kind == "own_labels":
        return f"${matrix}$ is a covariance of the features, and ${rows}$ that of the rows."
    if name.startswith("D"):
        option = f"option {name[1:]}" if name[1:] else "the random option"
        return (
            f"${matrix}$ is the variance of a copy given its original under {option}, and the "
            f"diagonal ${rows}$ marks those rows."
        )
    if layout.kind == "sectors":
        return (
            rf"${matrix}$ is $\Sigma_o$ on common eigenspace {name} of the options, and ${rows} = d_{{{name}}} "
            rf"d_{{{name}}}^\top$, where $d_{{{name}}}$ lists the factor by which each row's map multiplies it."
        )
    if term.between:
        first, second = (f"e_{{{x}}}" for x in term.between)
        return (
            f"${matrix}$ is the symmetrised covariance between rows of those two kinds, and "
            rf"${rows} = {first} {second}^\top + {second} {first}^\top$, which is indefinite."
        )
    kind = {"O": "the original", "C": "the copies"}.get(name, f"the rows that take option {name}")
    return (
        rf"${matrix}$ is the covariance shared by {kind}, marked by $e_{{{name}}}$, and ${rows} "
        rf"= e_{{{name}}} e_{{{name}}}^\top$."
    )


def sector_names(found: Sectors, expressions: Iterable[sp.Expr]) -> str:
    present = [j for j, share in enumerate(found.block.shares) if share != 0]
    lines = []
    if len(present) > 1:
        lines.append("Sector " + "; ".join(f"{j + 1} holds {found.split.names[j]}" for j in present) + ".")
    used = sp.Tuple(*expressions).free_symbols
    for j, (symbol, value) in enumerate(found.signals.items()):
        if symbol in used:
            lines.append(
                rf"${tex(symbol)}$ is the part of $\rho$ on sector {j + 1}, which is ${tex(value)}$ "
                rf"for a constant $\beta^*$."
            )
    return "\n".join(lines)


def feature_operations(expressions: Iterable[sp.Expr]) -> str:
    whole, lines = sp.Tuple(*expressions), []
    if whole.has(nodes.Inner, nodes.Trace):
        lines.append(
            r"We write $\langle a, b \rangle = a^\top b/p$ and $\overline{\operatorname{tr}} = \operatorname{tr}/p$."
        )
    if whole.has(nodes.Mean):
        lines.append(r"$[\cdot]_j$ is entry $j$ of a vector or diagonal, and $\operatorname{avg}_j$ the mean over $j$.")
    if soft := whole.atoms(nodes.SoftSquare, nodes.SoftMean, nodes.SoftMass):
        threshold = tex(next(iter(soft)).args[2])
        lines.append(
            rf"For $x$ normal with the mean and variance given, and $x' = "
            rf"\operatorname{{sign}}(x)(|x| - {threshold})_+$, "
            r"$F_0 = P(x' \ne 0)$, $F_1 = \mathbb{E}x'$, $F_2 = \mathbb{E}x'^2$ and $F_{|1|} = \mathbb{E}|x'|$."
        )
    return "\n".join(lines)


def block_law(envelope: nodes.ExpectedEnvelope) -> str:
    """The expectation over a general block."""
    _, covariance, step, cross = envelope.args
    laws = [(r"\operatorname{Cov} w", covariance), (r"\operatorname{Cov}[w, s]", cross), ("V", step)]
    return (
        r"Over one block, $u$ attains $M(w) = \min_u \sum_a \ell(y_a u_a) + \frac12 (u - w)^\top V^{-1} (u - w)$, "
        "and $w$ is centred and jointly Gaussian with $s$:\n" + equation_lines(laws)
    )


DERIVATIVES = r"Here $g = -\nabla M$, $J = \nabla^2 M$, and $\psi = \nabla_s \log P(y \mid s)$."
WEAK_SCORE = r"Where the link jumps, $\psi$ acts by Gaussian integration by parts."


def expectations(system: System, infinite: bool) -> str:
    """The expectation as the final equations write it."""
    if not system.means:
        return f"{block_law(system.envelope)}\n{DERIVATIVES}"
    if not sp.Tuple(*system.means.values()).has(nodes.Expectation):
        return r"The labels enter through $\nu = \mathbb{E}[y s]/\rho$ alone."
    _, covariance, step, cross = system.envelope.args
    (q_shared, q_fresh), (shared_step, fresh_step) = shared_and_fresh(covariance), shared_and_fresh(step)
    overlap = sp.Add(*nodes.coefficients(cross).values())
    copy = "" if infinite else "_a"
    point = "t" + (rf" + \sqrt{{{tex(q_fresh)}}}\,\eta{copy}" if q_fresh != 0 else "")
    lines = [
        rf"In the expectations, $(w_0, s)$ is centred Gaussian with $\operatorname{{Var}} w_0 = {tex(q_shared)}$ and "
        rf"$\operatorname{{Cov}}[w_0, s] = {tex(overlap)}$, and $\psi = \partial_s \log P(y \mid s)$."
    ]
    if q_fresh != 0:
        lines.append(
            r"$\eta$ is standard normal." if infinite else r"$\eta_1, \dots, \eta_k$ are independent standard normals."
        )
    if infinite:
        lines.append(
            rf"With $u = {point}$, a bar is the mean over $\eta$ of $\ell = \ell(yu)$, of $g = -\partial_u \ell$ "
            rf"or of $h = \partial_u^2 \ell$, and $t$ solves $t = w_0 + {tex(shared_step)}\,\bar{{g}}$."
        )
    else:
        pushed = rf" + {tex(fresh_step)}\,g_a" if fresh_step != 0 else ""
        damped = rf"/(1 + {tex(fresh_step)}\,\ell''(y u_a))" if fresh_step != 0 else ""
        lines.append(
            rf"For the copies $a = 1, \dots, k$, the numbers $t$ and $u_a$ solve $u_a = {point}{pushed}$ and "
            rf"$t = w_0 + {tex(shared_step)} \sum_a g_a$, where $g_a = -y\,\ell'(y u_a)$; also $\ell_a = \ell(y u_a)$ "
            rf"and $h_a = \ell''(y u_a){damped}$."
        )
    return "\n".join(lines)


def kinks(loss: sp.Expr) -> str:
    if not loss.has(sp.Max, sp.Abs, sp.Piecewise, sp.Min):
        return ""
    return r"At a kink, $\ell'$ is the subgradient that solves these equations and $\ell''$ is infinite."


OUTPUTS = (
    r"The overlap is $\hat\beta^\top \Sigma_{\mathrm{new}} \beta^*/p$ and the variance is $\hat\beta^\top "
    r"\Sigma_{\mathrm{new}} \hat\beta/p$, for the minimiser $\hat\beta$ and the test covariance "
    r"$\Sigma_{\mathrm{new}}$; they fix the joint Gaussian law of a new score and its latent, and so every "
    "test risk. The training loss and risk are means over the rows, without and with the penalty."
)


def step_symbols(step: Problem, previous: Problem | None) -> str:
    """What a step's display introduces, other than by an equation."""
    if previous is None:
        return r"The $n$ rows form $X$, and row matrices repeat down the diagonal, one for each block."
    new = step.expression.atoms(sp.MatrixSymbol, nodes.Node) - previous.expression.atoms(sp.MatrixSymbol, nodes.Node)
    layout = step.block_layout()
    if s.H in new and layout.signals:
        latents = _math(*map(s.latents, layout.signals))
        variances = _math(*dict.fromkeys(map(s.rho, layout.signals)))
        return (
            f"Here {latents} holds each row's part of its block's latent, and {variances} is the "
            f"variance of that latent."
            if len(layout.signals) == 1
            else f"Here {latents} hold each row's part of the latents, whose variances are {variances}."
        )
    if s.H in previous.expression.atoms(sp.MatrixSymbol):
        return (
            r"The vectors $g$ in $\mathbb{R}^p$ and $h$ in $\mathbb{R}^n$ are those Gaussians, and "
            r"$\lVert x \rVert_A^2 = x^\top A x$."
        )
    if any(isinstance(node, nodes.Envelope) for node in new):
        return r"For each block, $M(w) = \min_u \sum_a \ell(y_a u_a) + \frac12 (u - w)^\top V^{-1} (u - w)$."
    for node in new:
        if isinstance(node, nodes.ExpectedEnvelope):
            return "\n".join(
                [r"We call this objective $\Psi$.", feature_operations([step.expression]), block_law(node)]
            )
    return (
        r"The sign $\operatorname{ext}$ stands for the saddle point over the variables under it."
        if step.minimise != previous.minimise
        else ""
    )
