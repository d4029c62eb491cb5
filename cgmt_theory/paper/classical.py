"""The ten equations without augmentation: the six of Salehi et al. (2019), and Sur and Candès's three."""

from functools import cache

import sympy as sp

from ..basics.functions import Own
from ..basics.tex import spelled
from ..symbolic.symbols import positive
from . import ten
from .ten import Equations, alpha, theta

# In the notation of Salehi, Abbasi and Hassibi: δ = n/p, κ² is the signal, and the penalty is λ‖β‖²/(2p).
sigma, tau, r, step = positive("sigma"), positive("tau"), positive("r"), positive("gamma")
delta, signal_root, ridge = positive("delta"), positive("kappa"), Own("lambda", nonnegative=True)

# Expectations over Z₁ and Z₂, where w = καZ₁ + σZ₂, P = prox_{γρ}(w) and ρ(t) = log(1 + eᵗ).
SQUARE = spelled("E_square", r"\mathbb{E}[2\rho'(-\kappa Z_1)(w - P)^2]")
TILT = spelled("E_tilt", r"\mathbb{E}[2\rho''(-\kappa Z_1) P]")
SLOPE = spelled("E_slope", r"\mathbb{E}\Bigl[\frac{2\rho'(-\kappa Z_1)}{1 + \gamma\rho''(P)}\Bigr]")
BALANCE = spelled("E_balance", r"\mathbb{E}[2\rho'(-\kappa Z_1) Z_1 (w - P)]")
_LEGEND = (
    r"There are $n$ rows in $p$ dimensions, and the other letters are the unknowns. "
    r"Here $\delta = n/p$, $\kappa^2$ is the signal, $Z_1$ and $Z_2$ are independent standard normals, "
    r"$\rho(t) = \log(1 + e^t)$, $w = \kappa\alpha Z_1 + \sigma Z_2$ and $P$ is the proximal map "
    r"that solves $P + \gamma\rho'(P) = w$."
)


@cache
def _reduced() -> dict[sp.Symbol, sp.Expr]:
    """The equations of α, σ₂, τ₂, ν₂, r₂ and θ at k = 1, where the four unknowns of the fresh part drop out."""
    # Taking the label Y = 0, with weight 2ρ′(−κZ₁), gives g = (P − w)/γ and J = (1 − ∂P/∂w)/γ.
    score, shared, fresh, shared_curvature, curvature = ten.MEANS.values()
    means = {score: -TILT / step} | dict.fromkeys((shared, fresh), SQUARE / step**2)
    means |= dict.fromkeys((shared_curvature, curvature), (1 - SLOPE) / step)
    names = {
        ten.k: 1, ten.gamma: 0, ten.sigma_2: sigma, ten.tau_2: tau, ten.r_2: r, ten.nu_2: 1 / (r * step),
        ten.kappa: 1 / delta, ten.kappa_star: signal_root, ten.lam: ridge * delta,
    }  # fmt: skip
    kept = (alpha, ten.sigma_2, ten.tau_2, ten.nu_2, ten.r_2, theta)
    return {x: ten.in_block_means("corrected")[x].xreplace({**means, **names}) for x in kept}


@cache
def salehi_equations() -> Equations:
    """The ten equations without augmentation, each solved for the quantity that it determines.

    Returns the six `Equations` of Salehi, Abbasi and Hassibi, in their notation.

    >>> import cgmt_theory as ct
    >>> [equation.lhs for equation in ct.paper.salehi_equations().equations[:2]]
    [alpha, gamma]
    """
    gradient, found = _reduced(), {}
    norm = (signal_root * alpha) ** 2 + sigma**2

    def solved(equation: sp.Expr, target: sp.Expr) -> sp.Expr:
        (value,) = sp.solve(sp.numer(sp.together(equation)), target, check=False)
        return sp.factor(value)

    found[alpha] = solved(gradient[theta], alpha)
    found[SQUARE] = solved(gradient[ten.nu_2], SQUARE)
    found[step] = solved(gradient[ten.r_2].xreplace({SQUARE: found[SQUARE]}), step)
    # The equation of τ₂ is linear in ‖β̂‖²/p = κ²α² + σ², and with it that of σ₂ gives the mean slope.
    total = sp.Dummy()
    found[norm] = solved(gradient[ten.tau_2] + (total - norm) / (2 * sigma * tau**2), total)
    found[SLOPE] = solved(gradient[ten.sigma_2] - gradient[ten.tau_2] * tau / sigma, SLOPE)
    found[TILT] = solved(gradient[alpha].xreplace({SLOPE: found[SLOPE]}), TILT)
    order = (alpha, step, norm, SQUARE, TILT, SLOPE)
    equations = tuple(sp.Eq(x, found[x], evaluate=False) for x in order)
    legend = _LEGEND + r" The objective is the mean loss plus $\lambda\lVert\beta\rVert^2/(2p)$."
    return Equations("The six equations of Salehi, Abbasi and Hassibi", equations, {}, legend)


@cache
def sur_candes_equations() -> Equations:
    """At λ = 0 the first three of the six give θ, τ and r, which leaves three in α, σ and γ.

    Returns the three `Equations` of Sur and Candès, in the notation of the six.

    >>> import cgmt_theory as ct
    >>> ct.paper.sur_candes_equations().equations[2].rhs
    (delta - 1)/delta
    """
    six = [equation.subs(ridge, 0) for equation in salehi_equations().equations]
    (eliminated,) = sp.solve([equation.lhs - equation.rhs for equation in six[:3]], [theta, tau, r], dict=True)
    square, tilt, slope = (sp.simplify(equation.rhs.subs(eliminated)) for equation in six[3:])
    # Gaussian integration by parts in Z₁, with E[ρ″(−κZ₁)·w] = 0.
    balance = sp.simplify(signal_root * tilt + signal_root * alpha * (1 - slope))
    pairs = ((SQUARE, square), (BALANCE, balance), (SLOPE, slope))
    legend = _LEGEND + (
        r" Sur and Cand\`es write $\kappa$ for $1/\delta$, $\gamma$ for $\kappa$, $\lambda$ "
        r"for $\gamma$, and $\sqrt{\kappa}\sigma$ for $\sigma$."
    )
    return Equations(
        "The three equations of Sur and Candes", tuple(sp.Eq(*pair, evaluate=False) for pair in pairs), {}, legend
    )
