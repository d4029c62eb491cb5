"""The paper's permutation setting: its equations as LaTeX, and risk against k with simulated points."""

from pathlib import Path

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE = Path(__file__).parent
SIMULATED, OUTPUTS = (1, 4, 11, 26, 46), ("train_loss", "test_error")


def setting(fraction):
    return ct.Model(m=200, p=500, k=30, lam=0.01, signal=1.0, augmentation=ct.Permutation(50, fraction))


def document():
    return ct.derive(setting(0.8)).document("Permutations within groups")


if __name__ == "__main__":
    (HERE.parent / "derivations" / "permutation.tex").write_text(document())
    print(ct.derive(setting(0.8)))
    figure, axes = plots.panels(2)
    curves, fits = {}, {}
    for fraction, colour in zip((0.8, 1.0), plots.COLOURS, strict=False):
        model, name = setting(fraction), f"fraction {fraction}"
        curves[name] = ct.curve(model, k=range(1, 47))
        points = [ct.simulate(model.replace(k=k), trials=20, seed=k, workers=-1) for k in SIMULATED]
        fits[f"{name}, simulated"] = dict(zip(SIMULATED, points, strict=True))
        for ax, output in zip(axes, OUTPUTS, strict=True):
            curves[name].plot(ax, output, color=colour, label=f"{name}, theory")
            plots.draw_trials(ax, SIMULATED, points, output, color=colour, label="simulation")
    axes[0].legend(frameon=False, fontsize="small")
    plots.save_with_table(figure, HERE / "permutation", plots.table_of(curves, fits, OUTPUTS))
    print("Wrote derivations/permutation.tex, and figures/permutation.png, .pdf and .csv")
