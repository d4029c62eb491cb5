"""For a rare class, which gives the best balanced error once λ is tuned: weights, duplicates, or noisy copies?

A tenth of the rows are positive. Each remedy gives the two classes the same total weight. With noisy copies every
training row gets the noise, the common class's single copy too, so that the noise itself does not mark a class.
At a large λ the fits leave the limit: the scores shrink as 1/λ, while the chance excess of one class moves the
intercept by about 1/√m at any λ.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE, TITLE = Path(__file__).parent, "Noisy copies of a rare class"
tau = sp.Symbol("tau")
classes = ct.Mixture.symmetric(1, positive=0.1, covariance=np.geomspace(0.2, 5, 160))
plain = ct.Model(m=800, p=160, lam=0.1, intercept=True, mixture=classes)
model = plain.replace(k={1: 9, -1: 1}, augmentation=ct.Noise(tau), values={tau: 0.7})
REMEDIES = {
    "no remedy": plain,
    "weights": plain.replace(class_weights="balanced"),
    "duplicates": plain.replace(k={1: 9, -1: 1}),
    "noisy copies": model,
}


def row(panel, series, solution, trials=0, seed=0):
    """The balanced error in theory, and of so many fits."""
    chosen = solution.model
    found = {"panel": panel, "series": series, "lam": chosen.lam, "theory": solution.balanced_error}
    if trials:
        fits = ct.simulate(chosen, trials, seed, workers=1)
        found |= {"fits": fits.balanced_error, "stderr": fits.stderr.balanced_error}
    return found


def tuned(subject):
    return ct.tune(subject, "lam", output="balanced_error").solution


def draw(ax, x, rows, **style):
    (line,) = ax.plot([row[x] for row in rows], [row["theory"] for row in rows], label=rows[0]["series"], **style)
    points = np.array([(row[x], row["fits"], 2 * row["stderr"]) for row in rows if "fits" in row])
    ax.errorbar(*points.T, fmt="o", ms=3.5, mfc="white", capsize=2, lw=1, color=line.get_color())


if __name__ == "__main__":
    (HERE / "rare_class.tex").write_text(ct.derive(model).document(TITLE))
    figure, (left, right) = plots.panels(2)
    rows = []
    for place, (series, colour) in enumerate(zip(REMEDIES, ("grey", *plots.COLOURS), strict=False)):
        solutions = ct.curve(REMEDIES[series], lam=np.geomspace(1e-3, 100, 31)).solutions
        own = [row("penalty", series, x, 40 * (i % 8 == 2 * place), i) for i, x in enumerate(solutions)]
        draw(left, "lam", own, color=colour)
        rows += [*own, row("best", series, tuned(REMEDIES[series]))]
    own = [
        row("noise", "noisy copies", tuned(model.replace(values={tau: x})), 40 * (i % 4 == 0), 100 + i) | {"tau": x}
        for i, x in enumerate(np.linspace(0, 1.5, 13))
    ]
    draw(right, "tau", own, color=plots.COLOURS[2])
    right.axhline(tuned(REMEDIES["weights"]).balanced_error, ls="--", label="weights, or duplicates")
    left.axvspan(10, 100, color="0.93", lw=0)
    left.text(32, 0.46, "finite\n$m$", ha="center", va="center", fontsize="small")
    left.set(xscale="log", xlabel=plots.LABELS["lam"], ylabel="balanced test error", title=r"noise $\tau$ = 0.7")
    right.set(xlabel=r"noise $\tau$", ylabel="balanced test error", title=r"$\lambda$ tuned at each point")
    left.legend(frameon=False, fontsize="small")
    right.legend(frameon=False, fontsize="small", title="lines: theory; points: 40 fits", title_fontsize="small")
    plots.save_with_table(figure, HERE.parent / "figures" / "rare_class", rows + own)
