"""The extra ridge penalty that weak noise amounts to."""

import math
from pathlib import Path

import numpy as np
import sympy as sp

import cgmt_theory as ct
from cgmt_theory.render import page, plots
from cgmt_theory.symbolic.notation import equation_lines

tau = sp.Symbol("tau", nonnegative=True)
model = ct.Model(m=200, p=100, k=math.inf, average_copies=True, lam=0.2, signal=4, augmentation=ct.Noise(tau))


def extra_ridge(model):
    """What the noise adds to λ in the inverse of G, with the curvature's own equation in its place."""
    derivation = ct.derive(model)
    precision = 1 / derivation.definitions[derivation.symbols["G"]]
    return (precision - precision.subs(tau, 0)).xreplace({x.lhs: x.rhs for x in derivation.equations})


def per_unit_variance(model):
    """Its coefficient of τ², as a number: that of the series of the risk, over the risk's slope in λ."""
    rise = ct.series(model, tau, terms=2).with_numbers().coefficients("train_risk")[2]
    slope = ct.series(model.replace(augmentation=None), "lam", at=model.lam, terms=2).with_numbers()
    return float(rise / slope.coefficients("train_risk")[1])


def document():
    extra = sp.Symbol("Delta")
    squared = model.replace(loss="squared")
    sections = [
        ("The equations", ct.derive(model).latex(width="page")),
        (
            "The extra ridge penalty",
            r"The noise enters $G$ only by adding to $\lambda$ the amount"
            + f"\n{equation_lines([(extra, extra_ridge(model))])}\n"
            + r"which is $\tau^2/\kappa$ times the mean curvature of the loss on the training scores. To the order "
            r"$\tau^2$ that mean may be taken without noise, and the training risk is that of the ridge "
            r"$\lambda + \Delta$ without noise. The noise also smooths the loss, so the other outputs agree only "
            "roughly.",
        ),
        (
            "The squared loss",
            "Here the curvature is constant, and smoothing adds nothing more. So at any strength the classifier is "
            r"exactly that of the ridge $\lambda + \Delta$, with"
            + f"\n{equation_lines([(extra, extra_ridge(squared))])}",
        ),
    ]
    return page.as_document("Weak noise is a ridge penalty", sections)


if __name__ == "__main__":
    Path(__file__).with_suffix(".tex").write_text(document())
    scales, rate, rows = np.linspace(0, 0.8, 17), per_unit_variance(model), []
    noisy = ct.curve(model.replace(values={tau: 0}), {tau: scales})
    ridge = ct.curve(model.replace(augmentation=None), lam=model.lam + rate * scales**2)
    figure, axes = plots.panels(3)
    for ax, output in zip(axes, ("train_risk", "variance", "test_error"), strict=True):
        ax.plot(scales, getattr(noisy, output), label=r"noise of size $\tau$")
        ax.plot(scales, getattr(ridge, output), "--", label=rf"ridge $\lambda + {rate:.3f}\,\tau^2$")
        ax.set(xlabel=r"$\tau$", ylabel=plots.LABELS[output])
        found = zip(scales, getattr(noisy, output), getattr(ridge, output), strict=True)
        rows += [{"output": output, "tau": x, "noise": first, "ridge": second} for x, first, second in found]
    axes[0].legend(frameon=False, fontsize="small")
    figure.suptitle(rf"Weak noise: $m$ = {model.m}, $p$ = {model.p}, $\lambda$ = {model.lam:g}", fontsize="medium")
    plots.save_with_table(figure, Path(__file__).parent.parent / "figures" / "weak_noise", rows)
