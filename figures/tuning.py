"""Does an augmentation still help once λ is tuned? And how fast does the error move with its strength?"""

from pathlib import Path

import numpy as np

import cgmt_theory as ct
from cgmt_theory.render import plots

base = ct.Model(m=200, p=500, k=30, lam=0.01, signal=4)
MODELS = {
    "permutation": base.replace(augmentation=ct.Permutation(10, 0.5)),
    "crop": base.replace(augmentation=ct.Crop(0.5)),
    "flip": base.replace(augmentation=ct.SignFlip(0.5)),
}

if __name__ == "__main__":
    figure, (errors, slopes) = plots.panels(2)
    fractions, rows = np.linspace(0.04, 0.96, 24).round(2), []
    for (name, model), colour in zip(MODELS.items(), plots.COLOURS, strict=False):
        print(name, ct.tune(model, "lam", "fraction"), sep=": ")
        curve = ct.curve(model, fraction=fractions)
        tuned = [ct.tune(solution.model).best for solution in curve.solutions]
        slope = [ct.derivative(solution.model, "fraction").test_error for solution in curve.solutions]
        curve.plot(errors, color=colour, ls="--")
        errors.plot(fractions, tuned, color=colour, label=name)
        slopes.plot(fractions, slope, color=colour)
        columns = zip(fractions, curve.test_error, tuned, slope, strict=True)
        rows += [
            {"augmentation": name, "fraction": x, "test_error": a, "tuned": b, "derivative": c}
            for x, a, b, c in columns
        ]
    errors.legend(
        frameon=False,
        title=r"solid: best $\lambda$; dashed: $\lambda$ = 0.01",
        title_fontsize="small",
        fontsize="small",
    )
    slopes.set(xlabel="fraction", ylabel=r"d(test error)/d(fraction), $\lambda$ = 0.01")
    slopes.axhline(0, color="grey", lw=0.5)
    plots.save_with_table(figure, Path(__file__).with_suffix(""), rows)
