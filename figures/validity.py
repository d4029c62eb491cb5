"""How far two moments are from the truth, against the statistics by which `solve` refuses. See docs/validity.md."""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.augmentations import diagnosis
from cgmt_theory.render import plots
from cgmt_theory.solver import coverage
from cgmt_theory.solver.roots import find_root
from cgmt_theory.solver.solve import as_problem, equations_of

JUDGED, TRIALS = ("overlap", "variance", "train_loss"), 400


def gap(model):
    """The largest relative gap between the model and its Gaussian surrogate at the same size, and its error."""
    real, gaussian = ct.simulate(model, TRIALS), ct.simulate(model.surrogate(), TRIALS)  # on the same originals
    differences = [(getattr(real.samples, x) - getattr(gaussian.samples, x)) / getattr(gaussian, x) for x in JUDGED]
    worst = max(differences, key=lambda values: abs(values.mean()))
    return {"gap": abs(worst.mean()), "stderr": worst.std() / TRIALS**0.5}


def on_few(count, p=150):
    return np.sqrt(9 * p / count) * (np.arange(p) < count)


def concentrated():
    for name, augmentation in {"crop 0.5": ct.Crop(0.5), "crop 0.2": ct.Crop(0.2)}.items():
        for count in (1, 2, 4, 8, 16, 40):
            model = ct.Model(m=300, p=150, k=4, lam=0.1, beta=on_few(count), augmentation=augmentation)
            yield name, coverage.concentration(find_root(equations_of(as_problem(model)))), model


def non_gaussian():
    for name in ("uniform", "exponential", "t3"):
        for count in (1, 3, 8, 16, 40):
            yield name, 1 / count - 1 / 150, ct.Model(m=300, p=150, lam=0.1, beta=on_few(count), distribution=name)


def steered():
    families = {
        "random scale": [
            lambda x, rng, s=s: x * (1 + s * rng.standard_normal((len(x), 1))) for s in (0.03, 0.06, 0.1, 0.2)
        ],
        "noise on a quarter": [
            lambda x, rng, s=s: x + (0.5 + s * (rng.random((len(x), 1)) < 0.25)) * rng.standard_normal(x.shape)
            for s in (0.05, 0.1, 0.2, 0.5)
        ],
        "one band of n": [
            lambda x, rng, n=n: x * (np.arange(160) * n // 160 != rng.integers(n, size=(len(x), 1)))
            for n in (4, 8, 16, 32)
        ],
    }
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((100_000, 160))
    for name, functions in families.items():
        for function in functions:
            found = diagnosis.steering(function(rows, rng), function(rows, rng))
            index = max(excess / diagnosis.steering_limit(kind, size) for kind, (excess, _, size) in found.items())
            yield name, index, ct.Model(m=160, p=160, k=4, lam=0.1, signal=4, augmentation=ct.Sampled(function))


if __name__ == "__main__":
    figure, axes = plots.panels(3)
    panels = {
        "concentration under the augmentation": (concentrated, coverage.MAX_CONCENTRATION),
        "concentration of the latent": (non_gaussian, coverage.MAX_LATENT_CONCENTRATION),
        "steering, over its limit": (steered, 1.0),
    }
    table = []
    for ax, (statistic, (cases, limit)) in zip(axes, panels.items(), strict=True):
        rows = [{"statistic": statistic, "series": name, "value": value} | gap(model) for name, value, model in cases()]
        for name in dict.fromkeys(row["series"] for row in rows):
            x, y, error = zip(
                *((r["value"], 100 * r["gap"], 200 * r["stderr"]) for r in rows if r["series"] == name), strict=True
            )
            ax.errorbar(x, y, error, fmt="o-", ms=3, lw=1, capsize=2, label=name)
        ax.axvline(limit, color="black", ls="--", lw=1, label="refused beyond")
        ax.set(xscale="log", xlabel=statistic, ylabel="error of two moments (%)")
        ax.legend(frameon=False, fontsize="x-small")
        table += rows
    plots.save_with_table(figure, Path(__file__).with_suffix(""), table)
