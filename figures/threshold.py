"""The p/m past which no unpenalised estimator exists, against the share of simulated data sets that are separable."""

from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import linprog

import cgmt_theory as ct
from cgmt_theory.render import plots

base = ct.Model(m=1, p=120, k=4, signal=5)
MODELS = {
    "none": base.replace(k=1),
    "flip 20%": base.replace(augmentation=ct.SignFlip(0.2)),
    "crop 20%": base.replace(augmentation=ct.Crop(0.2)),
    "noise 1": base.replace(augmentation=ct.Noise(1)),
    "permutation": base.replace(augmentation=ct.Permutation(20)),
}


def separable(model, seed):
    """Whether some β has no negative margin and some positive one."""
    data = ct.montecarlo.draw(model, seed)
    signed = data.rows * data.labels[:, None]
    return -linprog(-signed.sum(0), -signed, np.zeros(len(signed)), bounds=(-1, 1)).fun > 1e-6


if __name__ == "__main__":
    figure, (ax,) = plots.panels()
    rows = []
    for (name, model), colour in zip(MODELS.items(), plots.COLOURS, strict=False):
        limit = ct.threshold(model)
        sizes = np.round(model.p / (limit * np.linspace(0.75, 1.3, 9)))
        shares = [
            np.mean(Parallel(-1)(delayed(separable)(model.replace(m=m), seed) for seed in range(40))) for m in sizes
        ]
        ax.plot(model.p / sizes, shares, "o-", ms=3, lw=1, color=colour, label=name)
        ax.axvline(limit, color=colour, ls="--", lw=1)
        rows += [
            {"augmentation": name, "threshold": limit, "ratio": model.p / m, "separable": x}
            for m, x in zip(sizes, shares, strict=True)
        ]
    ax.set(xlabel="$p/m$ (dashed: the theory's threshold)", ylabel="share of data sets that are separable")
    figure.legend(frameon=False, fontsize="x-small", ncols=5, loc="outside upper center", columnspacing=0.8)
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
