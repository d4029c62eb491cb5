"""Where, in p/m and strength, does cropping beat the tuned ridge?

Half of the features have variance 4 and half 1/4, and β* lies in the small ones. A ridge shrinks those most, while
cropping treats every scale alike. Both have a tuned λ, as has a third method: the ridge on standardised features.
"""

from pathlib import Path

import numpy as np
import sympy as sp
from matplotlib.colors import CenteredNorm
from scipy.stats import sem

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE, TITLE = Path(__file__).parent, "Cropping on features of unequal variance"
r = sp.Symbol("r")
variances, beta = np.repeat([4, 0.25], 50), np.repeat([0, 8.0], 50)
model = ct.Model(
    m=200,
    p=100,
    k=10,
    lam=0.1,
    beta=beta,
    covariance=variances,
    augmentation=ct.Crop(r),
    average_copies=True,
    values={r: 0.3},
)
standardised = ct.Model(m=200, p=100, lam=0.1, beta=beta * np.sqrt(variances))


def tuned(m, fraction):
    return ct.tune(model.replace(m=m, values={r: fraction}), "lam")


def fitted_gain(best, seed, trials=20):
    """One seed gives both models the same originals, so most of the noise cancels in the difference."""
    ridge, crop = (ct.simulate(x.solution.model, trials, seed, workers=1) for x in (best.baseline, best))
    gains = ridge.samples.test_error - crop.samples.test_error
    return {"fits": gains.mean(), "stderr": sem(gains)}


if __name__ == "__main__":
    (HERE / "phase_diagram.tex").write_text(ct.derive(model).document(TITLE))
    sizes, fractions = np.array([1000, 700, 500, 350, 250, 180, 130, 100, 70, 50]), np.linspace(0.02, 0.9, 9)
    optima = {(m, x): tuned(m, x) for m in sizes for x in fractions}
    rescaled = {m: optima[m, 0.02].baseline.best - ct.tune(standardised.replace(m=m)).best for m in sizes}
    rows = {
        (m, x): {"m": m, "fraction": x, "lam": best.values["lam"], "theory": best.gain, "standardised": rescaled[m]}
        for (m, x), best in optima.items()
    }
    gains = np.reshape([best.gain for best in optima.values()], (len(sizes), -1))

    figure, (phases, cuts) = plots.panels(2)
    grid = model.p / sizes, fractions, gains.T
    figure.colorbar(phases.contourf(*grid, levels=14, cmap="RdBu", norm=CenteredNorm()), ax=phases)
    phases.contour(*grid, levels=[0], colors="black", linewidths=1.2)
    phases.text(0.11, 0.8, "ridge wins")
    phases.text(0.19, 0.12, "cropping wins")
    phases.set(xscale="log", xlabel=plots.LABELS["kappa"], ylabel="share $r$ cropped", title="test error saved")
    phases.minorticks_off()
    phases.set_xticks([0.1, 0.2, 0.5, 1, 2], ["0.1", "0.2", "0.5", "1", "2"])
    for m, colour in zip((100, 350, 700), plots.COLOURS, strict=False):
        cuts.plot(fractions, gains[sizes == m][0], color=colour, label=rf"$\kappa$ = {model.p / m:.2g}")
        cuts.axhline(rescaled[m], color=colour, ls=":", lw=1)
        for x in fractions[1::3]:
            rows[m, x] |= (fits := fitted_gain(optima[m, x], seed=m))
            cuts.errorbar(x, fits["fits"], 2 * fits["stderr"], fmt="o", ms=3.5, mfc="white", capsize=2, color=colour)
    cuts.plot([], [], color="grey", ls=":", lw=1, label="standardised ridge")
    cuts.axhline(0, color="grey", lw=0.5)
    cuts.set(xlabel="share $r$ cropped", ylabel="test error saved", title="lines: theory; points: 20 fits")
    cuts.set_ylim(bottom=-0.075)
    cuts.legend(frameon=False, fontsize="small", ncols=2, loc="lower left")
    plots.save_with_table(figure, HERE.parent / "figures" / "phase_diagram", list(rows.values()))
