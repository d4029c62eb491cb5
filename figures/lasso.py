"""Under a sparse β*, does cropping or flipping match the lasso? Each method has its best penalty."""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.render import plots


def methods(share):
    law = ct.Sparse(share, "uniform", known_zeros=0.5)
    model = ct.Model(m=300, p=600, beta=law, signal=9, lam=0.1, average_copies=True)
    return {
        "ridge": (model, "lam"),
        "crop 20%": (model.replace(k=10, augmentation=ct.Crop(0.2)), "lam"),
        "flip 20%": (model.replace(k=10, augmentation=ct.SignFlip(0.2)), "lam"),
        "crop half the zeros": (model.replace(augmentation=ct.Crop(0, law.zeros_known(600))), "lam"),
        "lasso": (model.replace(lam=0, l1=0.1), "l1"),
    }


if __name__ == "__main__":
    shares, simulated, rows = np.geomspace(0.03, 1, 12), (1, 6, 10), []
    figure, (ax,) = plots.panels()
    for name, colour in zip(methods(1), plots.COLOURS, strict=False):
        best = [ct.tune(*methods(share)[name]).solution for share in shares]
        fits = [ct.simulate(best[i].model, 12, seed=i) for i in simulated]
        ax.semilogx(shares, [solution.test_error for solution in best], color=colour, label=name)
        plots.draw_trials(ax, shares[list(simulated)], fits, "test_error", color=colour)
        rows += [{"method": name, "share": x, "test_error": y.test_error} for x, y in zip(shares, best, strict=True)]
        rows += [
            {"method": name, "share": shares[i], "simulated": x.test_error, "stderr": x.stderr.test_error}
            for i, x in zip(simulated, fits, strict=True)
        ]
    ax.set(xlabel=r"share of non-zero entries in $\beta^*$", ylabel="test error")
    ax.legend(frameon=False, fontsize="x-small")
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
