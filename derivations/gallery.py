"""Shared by the gallery's scripts: writes a model's derivation here, and its picture in figures/."""

from pathlib import Path

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE = Path(__file__).parent
OUTPUTS = ("overlap", "variance", "train_loss")


def publish(name, model, copies=range(1, 17), simulated=(1, 2, 4, 8, 16), trials=60):
    title = name.replace("_", " ").capitalize()
    (HERE / f"{name}.tex").write_text(ct.derive(model).document(title))
    theory = ct.curve(model, k=copies)
    plain = ct.curve(model.replace(augmentation=None), k=copies)
    fits = [ct.simulate(model.replace(k=k), trials, seed=k) for k in simulated]
    figure, axes = plots.panels(3)
    for ax, output in zip(axes, OUTPUTS, strict=True):
        theory.plot(ax, output, label="theory")
        plain.plot(ax, output, label="theory, copies not augmented", color="grey", ls="--")
        plots.draw_trials(ax, simulated, fits, output, label="simulation", color=plots.COLOURS[0])
    axes[0].get_legend().remove()  # the last panel has more room
    axes[-1].legend(frameon=False, fontsize="small")
    figure.suptitle(f"{title}: $m$ = {model.m}, $p$ = {model.p}, $\\lambda$ = {model.lam:g}", fontsize="medium")
    rows = plots.table_of({"theory": theory}, {"simulation": dict(zip(simulated, fits, strict=True))}, OUTPUTS)
    plots.save_with_table(figure, HERE.parent / "figures" / name, rows)
