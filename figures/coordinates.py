"""The bias and spread of each coordinate of β̂, and the test log-loss, under partial permutations."""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.render import plots

beta = np.repeat(np.tile([-2.0, 1.0, 3.0], 10), 10)
model = ct.Model(m=300, p=300, k=6, lam=0.3, beta=beta, augmentation=ct.Permutation(30, 0.6))

if __name__ == "__main__":
    law, estimates, shown = ct.coordinate_law(model), ct.simulate(model, 400).estimates, np.arange(30)
    mean, std = estimates.mean(0), estimates.std(0, ddof=1)
    figure, (means, spreads, losses) = plots.panels(3)
    means.step(shown, law.beta[shown], where="mid", color="grey", ls="--", label=r"$\beta^*$")
    for ax, predicted, found, label in ((means, law.mean, mean, "mean"), (spreads, law.std, std, "standard deviation")):
        ax.step(shown, predicted[shown], where="mid", label="theory")
        ax.plot(shown, found[shown], "o", ms=3, mfc="white", label="400 fits")
        ax.set(xlabel="coordinate $j$", ylabel=rf"{label} of $\hat\beta_j$")
    means.legend(frameon=False, fontsize="small")
    curve = ct.curve(model, lam=np.geomspace(0.03, 30, 30))
    log_loss = [solution.test_log_loss for solution in curve.solutions]
    losses.semilogx(curve.lam, log_loss)
    losses.set(xlabel=plots.LABELS["lam"], ylabel="test log-loss")
    rows = [
        {"j": j, "mean": law.mean[j], "std": law.std[j], "simulated_mean": mean[j], "simulated_std": std[j]}
        for j in shown
    ]
    rows += [{"lam": lam, "test_log_loss": x} for lam, x in zip(curve.lam, log_loss, strict=True)]
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
