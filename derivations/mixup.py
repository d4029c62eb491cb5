"""When does mixup beat a tuned ridge?

Half of the features have variance 4 and half 1/4, and β* lies in one half, or all have variance 1. The latent has
variance 8 throughout. Mixup has its own tuned λ. The theory takes partners without end, and the fits take 100.
"""

import math
from pathlib import Path

import numpy as np
from scipy.stats import sem

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE, TITLE = Path(__file__).parent, "Mixup"
variances = np.repeat([4, 0.25], 50)
SETTINGS = {
    "signal in the large features": {"covariance": variances, "beta": np.repeat([2.0, 0], 50)},
    "equal variances": {"signal": 8},
    "signal in the small features": {"covariance": variances, "beta": np.repeat([0, 8.0], 50)},
}
KINDS = {"mixup": ct.Mixup(1), "coordinatewise mixup": ct.Mixup(1, coordinatewise=True)}
model = ct.Model(m=200, p=100, k=math.inf, lam=0.1, average_copies=True, augmentation=KINDS["mixup"])


def tuned(setting, series, m):
    return ct.tune(model.replace(m=m, augmentation=KINDS[series], **SETTINGS[setting]), "lam")


def fitted_gain(best, seed, trials=8):
    """One seed gives both models the same originals, so most of the noise cancels in the difference."""
    models = best.baseline.solution.model, best.solution.model.replace(k=100)
    ridge, mixed = (ct.simulate(x, trials, seed, workers=1).samples.test_error for x in models)
    return {"fits": np.mean(ridge - mixed), "stderr": sem(ridge - mixed)}


if __name__ == "__main__":
    (HERE / "mixup.tex").write_text(ct.derive(model).document(TITLE))
    sizes, simulated, rows = np.array([1000, 500, 300, 200, 100]), (200, 100), []
    figure, axes = plots.panels(3)
    for ax in axes[1:]:
        ax.sharey(axes[0])
    for ax, setting in zip(axes, SETTINGS, strict=True):
        for series, colour in zip(KINDS, plots.COLOURS, strict=False):
            optima = [tuned(setting, series, m) for m in sizes]
            ax.plot(model.p / sizes, [best.gain for best in optima], color=colour, label=series)
            for m, best in zip(sizes, optima, strict=True):
                rows.append({"setting": setting, "series": series, "m": m, "theory": best.gain})
                rows[-1] |= {"lam": best.values["lam"], "ridge_error": best.baseline.best}
                if m in simulated:
                    rows[-1] |= (fits := fitted_gain(best, seed=m))
                    style = {"fmt": "o", "ms": 3.5, "mfc": "white", "capsize": 2, "lw": 1, "color": colour}
                    ax.errorbar(model.p / m, fits["fits"], 2 * fits["stderr"], **style)
        ax.axhline(0, color="grey", lw=0.5)
        ax.set(xlabel=plots.LABELS["kappa"], title=setting)
    axes[0].set_ylabel("test error saved over the tuned ridge")
    axes[0].legend(frameon=False, fontsize="small", title="lines: theory; points: 8 fits", title_fontsize="small")
    plots.save_with_table(figure, HERE.parent / "figures" / "mixup", rows)
