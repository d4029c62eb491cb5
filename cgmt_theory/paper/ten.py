"""The ten equations in the paper's unknowns, by differentiating its deterministic optimization (DO).

For isotropic features, where the projection Σ* leaves out a share γ of the coordinates.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import sympy as sp

from ..augmentations.standard import CONTRAST_SHARE as gamma
from ..basics import inputs
from ..basics.functions import Own
from ..basics.lines import PAGE, POINTS
from ..basics.tex import spelled
from ..render.page import Page, as_document, as_fragment, as_markdown
from ..render.style import COLUMN, Style
from ..symbolic.expectations import Expectation
from ..symbolic.notation import Notation, tex
from ..symbolic.symbols import k, kappa, label_slope, lam, positive

alpha, theta = Own("alpha", real=True), Own("theta", real=True)
sigma_1, sigma_2, tau_1, tau_2, nu_1, nu_2, r_1, r_2 = (
    positive(f"{letter}_{index}") for letter in ("sigma", "tau", "nu", "r") for index in (1, 2)
)
UNKNOWNS = (alpha, sigma_1, sigma_2, tau_1, tau_2, nu_1, nu_2, r_1, r_2, theta)
kappa_star = spelled("kappa_star", r"\kappa_*", positive=True)

# One block. A bar is a mean over the k copies, and P takes that mean out.
Y, Z_1, Z_2 = Own("Y", real=True), Own("Z_1", real=True), Own("Z_2", real=True)
u_bar, eta_bar = Own("ubar", real=True), Own("etabar", real=True)
gap = Own("e", real=True)
GAP = u_bar - Y / (r_2 * nu_2) - alpha * kappa_star * Z_1 + sigma_1 * eta_bar + sigma_2 * Z_2
spread = spelled("spread", r"\lVert P(u + \sigma_1 \eta) \rVert^2")
tilt = spelled("tilt", r"\eta^\top P(u + \sigma_1 \eta)")  # half the derivative of `spread` by σ₁
CHI = Own("chibar_1", real=True)

VARIANTS = ("corrected", "printed_square", "printed_lambda")


@dataclass(frozen=True, eq=False)
class Equations:
    """A system in a published notation. `definitions` names its subexpressions, and `legend` its symbols.

    >>> import cgmt_theory as ct
    >>> ct.paper.sur_candes_equations().title
    'The three equations of Sur and Candes'
    """

    title: str
    equations: tuple[sp.Eq, ...]
    definitions: Mapping[sp.Basic, sp.Expr]
    legend: str

    def _text(self, points: float) -> str:
        """The equations, their definitions and the legend, for lines of so many points."""
        page = Page(Notation(room=points / POINTS), Style(), points)
        page.show((equation.lhs, equation.rhs, "") for equation in self.equations)
        page.where(self.definitions.items())
        page.say(self.legend)
        return page.text()

    def latex(self) -> str:
        """A fragment for one column of two, in a paper that loads amsmath and amssymb.

        >>> import cgmt_theory as ct
        >>> "begin{align}" in ct.paper.ten_equations().latex()
        True
        """
        return as_fragment(self._text(COLUMN))

    def document(self) -> str:
        """A whole LaTeX document.

        >>> import cgmt_theory as ct
        >>> "begin{document}" in ct.paper.ten_equations().document()
        True
        """
        return as_document(self.title, [("Equations", self._text(PAGE * POINTS))])

    def _repr_markdown_(self) -> str:
        return as_markdown(self._text(PAGE * POINTS))

    def __repr__(self) -> str:
        return "\n".join(f"{equation.lhs} = {equation.rhs}" for equation in self.equations)


def chi(variant: str) -> sp.Expr:
    """χ̄₁. In print it has (r₁ + r₂)² for r₁² + r₂², and λ/m for λ/n; each variant has one of those."""
    norm = (r_1 + r_2) ** 2 if variant == "printed_square" else r_1**2 + r_2**2
    ridge = lam * kappa if variant == "printed_lambda" else lam * kappa / k
    first, second = (x / (1 + x * ridge) for x in (sigma_1 * tau_1, sigma_2 * tau_2))
    parts = norm * kappa * gamma * first / k, r_2**2 * kappa * (1 - gamma) * second, (theta * kappa_star) ** 2 * second
    return sp.Add(*(sp.factor(part / 2) for part in parts))


def objective() -> tuple[sp.Expr, sp.Expr]:
    """(DO) but for χ̄₁: its explicit terms, and the terms of the Moreau envelope that hold an unknown."""
    explicit = (
        -sigma_1 / (2 * tau_1) - sigma_2 / (2 * tau_2) + r_1 / (2 * nu_1) + r_2 / (2 * nu_2)
        + alpha * theta * kappa_star**2 - (alpha * kappa_star) ** 2 / (2 * sigma_2 * tau_2)
        - 1 / (4 * r_2 * nu_2) - alpha * kappa_star * Expectation(Y * Z_1)
    )  # fmt: skip
    return explicit, r_1 * nu_1 * spread / (2 * k) + r_2 * nu_2 * gap**2 / 2


@cache
def gradient(variant: str) -> dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]:
    """For each unknown, the derivative of (DO) without χ̄₁, and that of χ̄₁.

    By the envelope theorem the minimiser u is held fixed inside the expectation.
    """
    explicit, inside = objective()
    found = {}
    for x in UNKNOWNS:
        slope = inside.diff(x) + inside.diff(gap) * GAP.diff(x) + inside.diff(spread) * 2 * tilt * sigma_1.diff(x)
        parts = (term.as_independent(Y, Z_1, Z_2, gap, eta_bar, spread, tilt) for term in sp.Add.make_args(slope))
        expected = sp.Add(*(weight * Expectation(random) for weight, random in parts if weight != 0))
        found[x] = explicit.diff(x) + expected, sp.Add(*(sp.factor(part.diff(x)) for part in chi(variant).args))
    return found


def ten_equations(variant: str = "corrected") -> Equations:
    """∂(DO)/∂x = 0 for x = α, σ₁, σ₂, τ₁, τ₂, ν₁, ν₂, r₁, r₂, θ.

    Parameters: `variant` is "corrected"; or "printed_square" or "printed_lambda", each with one misprint of χ̄₁.

    Returns `Equations`, in the paper's notation.

    >>> import cgmt_theory as ct
    >>> len(ct.paper.ten_equations().equations)
    10
    """
    variant = inputs.choice("variant", variant, VARIANTS)
    equations, definitions = [], {CHI: chi(variant), gap: GAP}
    for x, (rest, of_chi) in gradient(variant).items():
        name = spelled(f"dchi_d{x.name}", rf"\partial_{{{tex(x)}}} {tex(CHI)}")
        equations.append(sp.Eq(0, rest - (name if of_chi != 0 else 0), evaluate=False))
        definitions |= {name: of_chi} if of_chi != 0 else {}
    legend = (
        r"There are $m$ originals in $p$ dimensions with $k$ copies each, and $\lambda$ is the ridge penalty. "
        r"Here $\kappa = p/m$, $\gamma$ is the share of the coordinates that the paper's projection leaves out, and "
        r"$\kappa_*^2$ is the part of the signal $\rho$ that it keeps. $Z_0$, $Z_1$, $Z_2$ and $\eta_1, \dots, \eta_k$ "
        r"are independent standard normals, and $Y \in \{0, 1\}$ is the logistic label of the latent "
        r"$\kappa_* Z_1 + (\rho - \kappa_*^2)^{1/2} Z_0$. A bar is a mean over the $k$ copies, $P$ is the projection "
        r"that takes it out, and $u \in \mathbb{R}^k$ minimises $\frac1k \sum_a \log(1 + e^{u_a}) + "
        r"\frac{r_1 \nu_1}{2k} \lVert P(u + \sigma_1 \eta) \rVert^2 + \frac{r_2 \nu_2}{2} e^2$. "
        "These are the equations of Esmaili Mallory, Huang and Austern (COLT 2025, PMLR 291:1799--1918), "
        + ("with two misprints corrected." if variant == "corrected" else "with one of their two misprints kept.")
    )
    return Equations("The ten equations in the paper's unknowns", tuple(equations), definitions, legend)


# Our block expectations (see `kernels.block_expectation`), in which the paper's can all be written.
MEANS = {
    name: Own(name, real=True)
    for name in ("score", "gradient_shared", "gradient_fresh", "curvature_shared", "curvature_fresh")
}


@cache
def in_block_means(variant: str) -> dict[sp.Symbol, sp.Expr]:
    """The gradient of (DO), after the optimality of u and Gaussian integration by parts.

    With g = Y − σ(u), optimality gives e = (ḡ − Y)/(r₂ν₂) and P(u + σ₁η) = Pg/(r₁ν₁).
    """
    score, shared, fresh, shared_curvature, curvature = MEANS.values()
    g_bar, g_g, g_eta = sp.Dummy(), sp.Dummy(), sp.Dummy()
    step = 1 / (r_1 * nu_1)
    optimal = {
        gap: (g_bar - Y) / (r_2 * nu_2),
        tilt: step * g_eta,
        spread: step**2 * g_g,
    }
    # The score w = ακ*Z₁ − σ₂Z₂ − σ₁η moves g by −J. E[ḡY] cancels from every equation, so it stays a symbol.
    moments: dict[sp.Expr, sp.Expr | int] = {
        g_bar**2: shared / k**2, g_g: fresh - shared / k, Y**2: sp.S.Half, g_bar * Y: sp.Dummy(),
        g_bar * Z_1: kappa_star * (score - alpha * shared_curvature) / k, g_bar * Z_2: sigma_2 * shared_curvature / k,
        g_bar * eta_bar: sigma_1 * shared_curvature / k**2, g_eta: sigma_1 * (curvature - shared_curvature / k),
        Y * Z_1: kappa_star * label_slope / 2, Y * Z_2: 0, Y * eta_bar: 0,
    }  # fmt: skip
    random = (g_bar, g_g, g_eta, eta_bar, Y, Z_1, Z_2)

    def evaluated(integrand: sp.Expr) -> sp.Expr:
        terms = sp.Add.make_args(sp.expand(integrand.xreplace(optimal)))
        return sp.Add(*(weight * moments[part] for weight, part in (term.as_independent(*random) for term in terms)))

    return {
        x: sp.expand(rest.replace(Expectation, evaluated)) - of_chi for x, (rest, of_chi) in gradient(variant).items()
    }
