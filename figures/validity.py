"""The statistic by which `solve` refuses, against the true error of two moments. See docs/validity.md."""

from pathlib import Path

import numpy as np
import sympy as sp
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.render import plots
from cgmt_theory.solver.gaussianity import LIMIT, measure
from cgmt_theory.solver.solve import as_problem, root_of

JUDGED, TRIALS, P = ("overlap", "variance", "train_loss"), 200, 100
base = ct.Model(m=150, p=P, k=4, lam=0.1, signal=4)


def gap(model):
    """The largest relative gap between fits of the model and of its Gaussian surrogate, and its standard error."""
    real, gaussian = (ct.simulate(x, TRIALS, workers=1) for x in (model, model.surrogate()))
    differences = [(getattr(real.samples, x) - getattr(gaussian.samples, x)) / getattr(gaussian, x) for x in JUDGED]
    worst = max(differences, key=lambda values: abs(values.mean()))
    return {"gap": abs(worst.mean()), "gap_stderr": worst.std() / TRIALS**0.5}


def on_few(count):
    return {"signal": None, "beta": np.sqrt(9 * P / count) * (np.arange(P) < count)}


def sampled(function):
    return {"augmentation": ct.Sampled(function, samples=40_000)}


def chance(rows, rng, probability):
    return rng.random((len(rows), 1)) < probability


crop, sign = ct.Crop(0.5), ct.Coordinatewise(sp.sign)
FAMILIES = {
    "ordinary": [
        {"augmentation": ct.Crop(0.2)},
        {"augmentation": ct.Crop(0.3), "loss": "squared"},
        {"augmentation": ct.SignFlip(0.3)},
        {"augmentation": ct.Permutation(20)},
        {"augmentation": ct.Coordinatewise(sp.tanh)},
        {"distribution": "uniform"},
    ],
    "signal on a few coordinates": [
        *({"augmentation": crop, **on_few(count)} for count in (1, 2, 4)),
        {"augmentation": crop, "k": 12, **on_few(1)},
        {"augmentation": crop, "l1": 0.1, **on_few(1)},
        {"distribution": "exponential", **on_few(1)},
    ],
    "heavy tails": [
        *(
            {"augmentation": ct.Coordinatewise(lambda x, s=s: x * stats.LogNormal("f", 0, s))}
            for s in (0.5, 0.7, 0.85, 1)
        ),
        *({"distribution": "t3", "k": 1, "lam": lam} for lam in (0.02, 0.1, 1)),
    ],
    "a few draws steer a copy": [
        *(sampled(lambda x, rng, s=s: x * rng.normal(1, s, (len(x), 1))) for s in (0.1, 0.2, 0.4)),
        *(sampled(lambda x, rng, q=q: x * ~chance(x, rng, q)) for q in (0.03, 0.1, 0.5)),
        *(sampled(lambda x, rng, s=s: x + s * chance(x, rng, 0.25) * rng.normal(size=x.shape)) for s in (0.5, 2)),
    ],
    "one dominant factor": [
        {"augmentation": sign, "k": 1, "covariance": (1 - share) * np.eye(P) + share} for share in (0.2, 0.5, 0.7, 0.9)
    ],
    "a non-zero mean": [sampled(lambda x, rng, shift=shift: x + shift) for shift in (0.015, 0.03, 0.06)],
}

if __name__ == "__main__":
    figure, (ax,) = plots.panels(1)
    figure.set_size_inches(6.4, 4.2)
    table = []
    for (name, family), marker in zip(FAMILIES.items(), "os^Dvp", strict=True):
        rows = []
        for model in (base.replace(**changes) for changes in family):
            statistic = measure(root_of(as_problem(model), tested=False))
            rows.append({"series": name, "statistic": statistic.value, "stderr": statistic.stderr} | gap(model))
        x, y, across, up = (
            100 * np.array([row[key] for row in rows]) for key in ("statistic", "gap", "stderr", "gap_stderr")
        )
        ax.errorbar(x, y, 2 * up, 2 * across, fmt=marker, ms=4, elinewidth=0.6, label=name)
        table += rows
    ax.plot([0, 100], [0, 100], color="grey", lw=0.8, label="equal")
    ax.axvline(100 * LIMIT, color="black", ls="--", lw=1, label="refused beyond")
    ticks = [0, 2, 5, 10, 20, 50, 100]
    for scale, set_ticks in ((ax.set_xscale, ax.set_xticks), (ax.set_yscale, ax.set_yticks)):
        scale("function", functions=(lambda x: np.arcsinh(x / 3), lambda x: 3 * np.sinh(x)))
        set_ticks(ticks)
    ax.set(xlim=(0, 100), ylim=(0, 130), xlabel="statistic (%)", ylabel="gap between real and Gaussian fits (%)")
    ax.legend(edgecolor="none", framealpha=1, fontsize="x-small", loc="upper left")
    plots.save_with_table(figure, Path(__file__).with_suffix(""), table)
