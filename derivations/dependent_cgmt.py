"""The dependent CGMT on ridge least squares with a design of M Kronecker terms: the tails, and the minimiser."""

from pathlib import Path

import numpy as np
import sympy as sp

import cgmt_theory as ct
from cgmt_theory.render import plots
from cgmt_theory.render.page import as_document

P, N = sp.symbols("p n", positive=True, integer=True)
w, u, y, H = (
    sp.MatrixSymbol("w", P, 1),
    sp.MatrixSymbol("u", N, 1),
    sp.MatrixSymbol("y", N, 1),
    sp.MatrixSymbol("H", P, N),
)


def least_squares(terms, p):
    """min over w of ½‖Hᵀw/√p − y‖² + ½‖w‖², over p, in its min-max form."""
    n = 3 * p // 2
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    covariance = [
        (np.ones(p), np.ones(n)),
        (0.5 * 0.6**lags, np.kron(np.eye(n // 3), np.ones((3, 3)))),
        (np.linspace(0, 1, p), np.linspace(1, 0, n)),
    ]
    objective = (w.T * H * u / sp.sqrt(P) - y.T * u - u.T * u / 2 + w.T * w / 2) / P
    return ct.min_max(objective, w, u, H, covariance[:terms], values={y: np.cos(np.arange(n)), P: p, N: n})


def document():
    law = r"Here $\operatorname{Cov}[H_{ia}, H_{jb}] = \sum_{l \le M} \Sigma_l[i,j]\,R_l[a,b]$ for given positive"
    law += r" semi-definite $\Sigma_l$ and $R_l$, whose index is dropped for $M = 1$."
    law += r" The $p \times n$ matrix $H$ is centred Gaussian, $y$ is given, and $w$ and $u$ are the variables."
    law += r" Below, $\lVert x \rVert_A^2 = x^\top A x$, and $g$ and $h$ are independent standard Gaussian vectors."
    law += " The dependent CGMT is Theorem 5 of Esmaili Mallory, Huang and Austern (COLT 2025, PMLR 291:1799--1918)."
    shown = [("The primary problem", f"{least_squares(1, 20).latex()}\n{law}")]
    shown += [(f"$M = {m}$", f"{(x := ct.auxiliary(least_squares(m, 20))).reason}\n{x.latex()}") for m in (1, 2, 3)]
    return as_document("Auxiliary problems of ridge least squares", shown)


if __name__ == "__main__":
    here, rows = Path(__file__).parent, []
    (here / "dependent_cgmt.tex").write_text(document())
    figure, axes = plots.panels(3, 2)
    for terms in (1, 2, 3):
        tails, norms = axes[terms - 1], axes[terms + 2]
        drawn = ct.sample_min_max(least_squares(terms, 20), trials=1000)
        levels = np.linspace(*np.quantile(drawn.auxiliary, [0.002, 0.998]), 60)
        for side, colour, name in (
            (np.less_equal, plots.COLOURS[0], "lower"),
            (np.greater_equal, plots.COLOURS[1], "upper"),
        ):
            primary, auxiliary = (side.outer(x, levels).mean(0) for x in (drawn.primary, drawn.auxiliary))
            tails.semilogy(levels, np.where(primary > 0, primary, np.nan), color=colour, label=f"primary, {name} tail")
            tails.semilogy(levels, drawn.factor * auxiliary, color=colour, ls="--", label=f"$2^M$ × auxiliary, {name}")
            rows += [
                {"M": terms, "quantity": f"{name} tail", "x": x, "primary": a, "auxiliary": b}
                for x, a, b in zip(levels, primary, auxiliary, strict=True)
            ]
        tails.set(title=f"$M$ = {terms}", xlabel="optimal value", ylabel="probability")
        sizes, spreads = (10, 20, 40, 80), []
        for p in sizes:
            drawn = ct.sample_min_max(least_squares(terms, p), trials=80, seed=p)
            spreads.append([np.sqrt((x**2).mean(1)) for x in (drawn.primary_minimisers, drawn.auxiliary_minimisers)])
            rows.append(
                {
                    "M": terms,
                    "quantity": "mean norm",
                    "x": p,
                    "primary": spreads[-1][0].mean(),
                    "auxiliary": spreads[-1][1].mean(),
                }
            )
        for side, name in enumerate(("primary", "auxiliary")):
            values = np.array(spreads)[:, side]
            norms.errorbar(
                np.multiply(sizes, 1 + side / 20), values.mean(1), values.std(1), fmt="os"[side], capsize=2, label=name
            )
        norms.set(xscale="log", xlabel="dimension $p$", ylabel=r"$\|\hat w\|/\sqrt{p}$, mean ± s.d.")
        norms.minorticks_off()
        norms.set_xticks(sizes, sizes)
    axes[0].legend(frameon=False, fontsize="x-small")
    axes[3].legend(frameon=False, fontsize="small")
    plots.save_with_table(figure, here.parent / "figures" / "dependent_cgmt", rows)
