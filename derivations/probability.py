"""How often should an augmentation be applied, and should the original be kept beside its copies?"""

from pathlib import Path

import numpy as np
import sympy as sp

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE, TITLE = Path(__file__).parent, "Cropping with a probability, and the original kept"
chance = sp.Symbol("pi")
sometimes = ct.OneOf([ct.Crop(0.5), None], probabilities=[chance, 1 - chance])
model = ct.Model(
    m=300, p=150, k=4, lam=0.003, signal=9, augmentation=sometimes, keep_original=True, average_copies=True
)
KEPT = {"four copies": False, "four copies and the original": True}
PENALTIES = {"fixed": rf"$\lambda$ = {model.lam}", "tuned": r"$\lambda$ tuned at each point"}


def solve(penalty, series, probability):
    chosen = model.replace(keep_original=KEPT[series], values={chance: probability})
    return ct.tune(chosen, "lam").solution if penalty == "tuned" else ct.solve(chosen)


if __name__ == "__main__":
    (HERE / "probability.tex").write_text(ct.derive(model).document(TITLE))
    probabilities, rows = np.linspace(0, 1, 21), []
    figure, axes = plots.panels(2)
    axes[1].sharey(axes[0])
    for ax, (penalty, title) in zip(axes, PENALTIES.items(), strict=True):
        for series, colour, simulated in zip(KEPT, plots.COLOURS, ([0, 6, 12, 20], [2, 8, 14, 19]), strict=False):
            solutions, key = [solve(penalty, series, x) for x in probabilities], {"penalty": penalty, "series": series}
            fits = {i: ct.simulate(solutions[i].model, trials=100, seed=i, workers=1) for i in simulated}
            ax.plot(probabilities, [x.test_error for x in solutions], color=colour, label=series)
            plots.draw_trials(ax, probabilities[simulated], list(fits.values()), "test_error", color=colour)
            for i, solution in enumerate(solutions):
                row = key | {"probability": probabilities[i], "lam": solution.model.lam, "theory": solution.test_error}
                rows.append(
                    row | ({"fits": fits[i].test_error, "stderr": fits[i].stderr.test_error} if i in fits else {})
                )
        ax.set(xlabel=r"probability $\pi$ that a copy is cropped", ylabel="test error", title=title)
    axes[1].legend(frameon=False, fontsize="small", title="lines: theory; points: 100 fits", title_fontsize="small")
    plots.save_with_table(figure, HERE.parent / "figures" / "probability", rows)
