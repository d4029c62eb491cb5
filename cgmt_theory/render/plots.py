"""Pictures fit for a paper. Matplotlib is slow to import, so nothing imports this module eagerly."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..errors import InvalidInput
from ..montecarlo import Trials
from .files import PathLike, replacing, writable, write_csv

if TYPE_CHECKING:
    from .curve import Curve

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LABELS = {
    "overlap": "overlap", "variance": "variance", "train_loss": "training loss", "train_risk": "training risk",
    "test_error": "test error", "excess_error": "excess test error",
    "k": "copies $k$", "lam": r"ridge penalty $\lambda$", "l1": r"lasso penalty $\lambda_1$",
    "m": "originals $m$", "p": "dimension $p$", "signal": r"signal $\rho$",
}  # fmt: skip


def panels(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(3.7 * columns + 0.5, 3.1 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_curve(curve: "Curve", ax: Any, output: str, style: Mapping[str, Any]) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
        ax.set_prop_cycle(color=COLOURS)
    values = curve.values
    if values.dtype.kind in "fiu":
        shown = np.flatnonzero(np.isfinite(values))
        order = shown[np.argsort(values[shown])]
        if len(order) > 2 and values[order[0]] > 0 and np.median(values[order]) < 0.1 * values[order[-1]]:
            ax.set_xscale("log")
        elif values.dtype.kind != "f":
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.plot(values[order], getattr(curve, output)[order], **style)
    else:
        ax.plot([_plain(value) for value in values], getattr(curve, output), **{"marker": "o", "ls": "", **style})
    ax.set(xlabel=LABELS.get(curve.parameter, _plain(curve.parameter)), ylabel=LABELS[output])
    return ax


def draw_trials(ax: Any, values: Sequence[float], trials: Sequence[Trials], output: str, **style: Any) -> None:
    """Simulated means, with bars of two standard errors."""
    means = [getattr(point, output) for point in trials]
    bars = [2 * getattr(point.stderr, output) for point in trials]
    ax.errorbar(values, means, bars, **{"fmt": "o", "ms": 3.5, "mfc": "white", "capsize": 2, "lw": 1, **style})


def save_with_table(figure: Figure, stem: PathLike, rows: Sequence[Mapping[str, Any]]) -> None:
    """`stem`.pdf and .png, with the numbers behind the picture in `stem`.csv."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells = ([f"{x:.6g}" if isinstance(x := row.get(name), float) else x for name in header] for row in rows)
    write_csv(f"{stem}.csv", [header, *cells])
    for suffix in ("pdf", "png"):
        save(figure, f"{stem}.{suffix}")


def save(figure: Figure, path: PathLike) -> None:
    suffix = writable(path).suffix.lower()
    undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}
    if suffix not in undated:
        raise InvalidInput(f"cannot draw {path}: the name must end in .png, .pdf or .svg")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=150, metadata=undated[suffix])


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def table_of(
    curves: Mapping[str, "Curve"], simulations: Mapping[str, Mapping[Any, Trials]], outputs: Sequence[str]
) -> list[dict[str, Any]]:
    """Rows for `save_with_table`, from named curves and named sets of simulated points."""
    rows = [
        {"series": name, "x": x} | {output: float(getattr(curve, output)[i]) for output in outputs}
        for name, curve in curves.items()
        for i, x in enumerate(curve.values.tolist())
    ]
    for name, points in simulations.items():
        for x, trials in points.items():
            errors = {f"{output}_stderr": getattr(trials.stderr, output) for output in outputs}
            rows.append({"series": name, "x": x} | {output: getattr(trials, output) for output in outputs} | errors)
    return rows
