"""Figures 1 to 4 of the paper, with theory curves. docs/paper.md describes the set-up.

By default the feature distributions take turns along each curve. With --paper-trials every point is
simulated for every distribution, with the paper's numbers of trials; that takes hours.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy import special

import cgmt_theory as ct
from cgmt_theory.render import plots

HERE = Path(__file__).parent
MARKERS = {"gaussian": "o", "uniform": "s", "gamma": "^", "exponential": "v", "t3": "D"}
COMMON = {"m": 200, "lam": 0.01, "average_copies": True}
OUTPUTS = ("train_loss", "excess_error")


def grouped(fraction):
    """Figure 1. Each draw has its own β*, constant in groups, and its own scale for each group."""

    def model(k, draw):
        rng = np.random.default_rng(draw)
        beta, scale = np.repeat(rng.standard_t(3, 50), 10), np.repeat(rng.gamma(0.5, 1, 50), 10)
        augmentation = fraction and ct.Permutation(50, fraction)
        return ct.Model(
            **COMMON, p=500, k=k if fraction else 1, beta=beta, covariance=scale**2, augmentation=augmentation
        )

    return model


def sparse(kind, share, known=0.0):
    """Figures 2 and 3. Each draw has its own sparse β*."""

    def model(p, draw):
        law = ct.Sparse(share, "t3", scale=math.sqrt(3), known_zeros=known, seed=draw)
        always = law.zeros_known(p)
        rest = max(math.ceil(0.2 * p - 1e-9) - len(always), 0) / max(p - len(always), 1)
        return ct.Model(**COMMON, p=p, k=30 if kind else 1, beta=law, augmentation=kind and kind(rest, always))

    return model


def theory(model, x, draws):
    """The mean over draws. A few coordinates can carry a t₃ signal, so this is the Gaussian surrogate's."""
    solutions = [ct.solve(model(x, draw).surrogate(), tolerance=1e-5) for draw in range(draws)]
    return {name: float(np.mean([getattr(solution, name) for solution in solutions])) for name in OUTPUTS}


def simulated(model, x, distribution, draws):
    fits = [
        ct.simulate(model(x, draw).replace(distribution=distribution), 1, 1000 * x + draw, progress=False)
        for draw in range(draws)
    ]
    values = {name: np.array([getattr(fit, name) for fit in fits]) for name in OUTPUTS}
    errors = {f"{name}_stderr": float(found.std(ddof=1) / math.sqrt(draws)) for name, found in values.items()}
    return {name: float(found.mean()) for name, found in values.items()} | errors


def computed(series, grid, points, draws, every_law, only_gaussian=False):
    """One row for each point of each theory curve, and for each simulated point."""
    jobs = []
    for index, (name, model) in enumerate(series.items()):
        count = draws[model(grid[-1], 0).augmentation is None]
        jobs += [({"series": name, "x": x, "source": "theory"}, theory, (model, x, count)) for x in grid]
        for place, x in enumerate(points):
            laws = (
                ["gaussian"] if only_gaussian else list(MARKERS) if every_law else [list(MARKERS)[(place + index) % 5]]
            )
            jobs += [({"series": name, "x": x, "source": law}, simulated, (model, x, law, count)) for law in laws]
    results = Parallel(-1)(delayed(function)(*arguments) for _, function, arguments in jobs)
    return [row | result for (row, _, _), result in zip(jobs, results, strict=True)]


def draw(ax, rows, output, xlabel):
    for name, colour in zip(dict.fromkeys(row["series"] for row in rows), plots.COLOURS, strict=False):
        own = [row for row in rows if row["series"] == name]
        ax.plot(
            *zip(*((row["x"], row[output]) for row in own if row["source"] == "theory"), strict=True),
            color=colour,
            label=name,
        )
        for row in (row for row in own if row["source"] != "theory"):
            style = {"fmt": MARKERS[row["source"]], "ms": 3.5, "mfc": "white", "capsize": 1.5, "lw": 0.8}
            ax.errorbar(row["x"], row[output], 2 * row[f"{output}_stderr"], color=colour, **style)
    ax.set(xlabel=xlabel, ylabel=plots.LABELS[output])


def publish(number, panels):
    figure, axes = plots.panels(2)
    figure.set_figheight(4.2)
    for ax, (rows, output, xlabel) in zip(axes, panels, strict=True):
        draw(ax, rows, output, xlabel)
        ax.legend(frameon=False, fontsize="x-small", ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    keys = [
        axes[0].plot([], [], marker, color="grey", mfc="white", ms=4, label=law)[0] for law, marker in MARKERS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize="x-small")
    table = [
        {"panel": side, "quantity": output, **{key: row[key] for key in ("series", "x", "source")}}
        | {"value": row[output], "stderr": row.get(f"{output}_stderr")}
        for side, (rows, output, _) in zip(("left", "right"), panels, strict=True)
        for row in rows
    ]
    plots.save_with_table(figure, HERE / f"figure{number}", table)


def descent(distribution, seed, steps=9000, rate=0.1):
    """The training loss along gradient descent, every 300 steps, on one draw of Figure 1's set-up."""
    model = grouped(0.8)(11, 0).replace(distribution=distribution)
    data = ct.montecarlo.draw(model, seed)
    signed, beta, losses = (data.rows * data.labels[:, None]).astype(np.float32), np.zeros(model.p, np.float32), []
    for step in range(steps + 1):
        margins = signed @ beta
        if step % 300 == 0:
            losses.append(np.logaddexp(0, -margins).mean())
        beta += rate * (special.expit(-margins) @ signed / len(signed) - model.lam / model.m * beta)
    return losses


def figure_4(trials):
    figure, (ax,) = plots.panels()
    runs = Parallel(-1)(delayed(descent)(law, seed) for law in MARKERS for seed in range(trials))
    steps, rows = np.arange(0, 9001, 300), []
    for law, losses in zip(MARKERS, np.reshape(runs, (len(MARKERS), trials, -1)).astype(float), strict=True):
        mean, error = losses.mean(0), losses.std(0, ddof=1) / math.sqrt(trials)
        ax.errorbar(steps, mean, 2 * error, errorevery=(list(MARKERS).index(law) + 1, 6), lw=1, capsize=1.5, label=law)
        rows += [
            {"series": law, "step": s, "train_loss": a, "stderr": b} for s, a, b in zip(steps, mean, error, strict=True)
        ]
    limit = theory(grouped(0.8), 11, 1)["train_loss"]
    ax.axhline(limit, color="black", ls="--", lw=1, label="theory, at the minimum")
    ax.set(xlabel="steps of gradient descent", ylabel="training loss")
    ax.legend(frameon=False, fontsize="x-small", ncols=2)
    plots.save_with_table(figure, HERE / "figure4", [*rows, {"series": "theory", "train_loss": limit}])


KINDS = {"no aug.": None, "crop": ct.Crop, "flip": ct.SignFlip}
UNKNOWN_ZEROS = {f"{name}, ρ* = {share}": sparse(kind, share) for share in (0.2, 0.8) for name, kind in KINDS.items()}
KNOWN_ZEROS = {
    f"{name}, s₀ = {known}": sparse(kind, 0.2, known) for known in (0.8, 1.0) for name, kind in KINDS.items()
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper-trials", action="store_true", help="the paper's numbers of trials")
    full = parser.parse_args().paper_trials
    copies, dimensions = range(1, 47, 5), range(2, 503, 20)
    series = {"no aug.": grouped(None), "permute 80%": grouped(0.8), "permute 100%": grouped(1.0)}
    first = computed(series, sorted({*copies, 2, 3, 4}), copies, (50, 200) if full else (30, 60), full)
    publish(1, [(first, output, "copies $k$") for output in OUTPUTS])
    points, draws = (dimensions, (100, 200)) if full else (dimensions[2::5], (24, 60))
    sides = (
        computed(UNKNOWN_ZEROS, dimensions, points, draws, full),
        computed(KNOWN_ZEROS, dimensions, points, draws, full, True),
    )
    for number, output in ((2, "excess_error"), (3, "train_loss")):
        publish(number, [(rows, output, "dimension $p$") for rows in sides])
    figure_4(50 if full else 4)
