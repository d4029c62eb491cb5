"""Universality: the risk depends on the features' law only through its first two moments."""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.render import plots

model = ct.Model(m=200, p=200, k=4, lam=0.1, signal=4, augmentation=ct.Crop(0.3))
LAWS = {name: {"distribution": name} for name in ("gaussian", "uniform", "gamma", "exponential", "t3")}
LAWS["dependent, uncorrelated"] = {"distribution": "uniform", "dependence": ct.Uncorrelated(4)}
SERIES = {"2-dependent": ct.MovingAverage(2), "autoregressive, 0.8": ct.Autoregressive(0.8)}

if __name__ == "__main__":
    figure, (laws, series, distance, norms) = plots.panels(2, 2)
    sizes, fits = np.array([60, 140, 220, 300, 380]), {}
    curve = ct.curve(model, p=range(20, 401, 10))
    curve.plot(laws, "train_loss", color="black", lw=1, label="theory")
    for index, (name, law) in enumerate(LAWS.items()):
        fits[name] = {p: ct.simulate(model.replace(p=p, **law), 40, seed=index) for p in sizes + 8 * index - 20}
        plots.draw_trials(laws, list(fits[name]), list(fits[name].values()), "train_loss", label=name)

    # A correlated series has no independent blocks, so its reference is its own Gaussian surrogate.
    for (name, dependence), colour in zip(SERIES.items(), plots.COLOURS, strict=False):
        real = model.replace(distribution="exponential", dependence=dependence)
        for label, subject, marker in ((f"{name}, exponential", real, "o"), ("its surrogate", real.surrogate(), "-")):
            points = fits[f"{name}: {label}"] = {p: ct.simulate(subject.replace(p=p), 40, seed=p) for p in sizes}
            plots.draw_trials(series, sizes, list(points.values()), "train_loss", color=colour, fmt=marker, label=label)
    curve.plot(series, "train_loss", color="grey", ls="--", lw=1, label="independent rows")
    rows = plots.table_of({"theory": curve}, fits, ["train_loss"])

    # The test functions of d_H are 1-Lipschitz, so d_H is at most the Wasserstein-1 distance.
    originals = np.array([12, 25, 50, 100, 200])
    for name in ("exponential", "t3"):
        bounds, constants = [], []
        for m in originals:
            real = model.replace(m=m, p=m, distribution=name)
            one, other = (ct.simulate(subject, 400, seed) for seed, subject in enumerate((real, real.surrogate())))
            bounds.append(np.abs(np.sort(one.samples.train_risk) - np.sort(other.samples.train_risk)).mean())
            # The least L for which every β̂ has ‖β̂‖₂ ≤ L√p and ‖β̂‖∞ ≤ L·p^((1−r)/2), at r = 0.1.
            needed = np.linalg.norm(one.estimates, axis=1) / m**0.5, np.abs(one.estimates).max(1) / m**0.45
            constants.append(np.max(needed))
            rows.append({"series": name, "n": 4 * m, "wasserstein": bounds[-1], "least_L": constants[-1]})
        distance.loglog(4 * originals, bounds, "o-", label=name)
        norms.semilogx(4 * originals, constants, "o-", label=name)
    distance.set(xlabel="rows $n$", ylabel=r"$W_1$ to the surrogate (bounds $d_{\mathcal{H}}$)")
    norms.set(xlabel="rows $n$", ylabel=r"least $L$ with every $\hat\beta \in \mathcal{S}_p$", ylim=(0, 4))
    for ax in (distance, norms):
        ax.minorticks_off()
        ax.set_xticks(4 * originals, 4 * originals)
    distance.set_yticks([0.002, 0.005, 0.01, 0.02, 0.04], [0.002, 0.005, 0.01, 0.02, 0.04])
    for ax in (laws, series, distance, norms):
        ax.legend(frameon=False, fontsize="x-small")
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
