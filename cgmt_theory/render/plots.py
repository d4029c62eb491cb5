"""Pictures fit for a paper. Matplotlib is slow to import, so each function imports what it needs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ..basics.inputs import Array
from ..basics.tex import user_name
from ..errors import InvalidInput
from ..montecarlo import Trials
from .files import PathLike, replacing, writable, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LABELS = {
    "overlap": "overlap", "variance": "variance", "train_loss": "training loss", "train_risk": "training risk",
    "test_error": "test error", "excess_error": "excess test error", "intercept": "intercept",
    "positive_error": "test error, class +1", "negative_error": "test error, class $-$1",
    "balanced_error": "balanced test error",
    "k": "copies $k$", "lam": r"ridge penalty $\lambda$", "l1": r"lasso penalty $\lambda_1$",
    "m": "originals $m$", "p": "dimension $p$", "kappa": r"$\kappa = p/m$", "signal": r"signal $\rho$",
}  # fmt: skip
_NO_MINIMISER = "no minimiser"
Style = Mapping[str, Any]  # the user's keywords for Matplotlib


class Axis(NamedTuple):
    """A swept parameter, with its numbers or with a name for each of its values."""

    name: str
    values: Array

    @property
    def label(self) -> str:
        """A name that is a letter, perhaps with an index, is set as mathematics."""
        latex = user_name(self.name, ())
        return LABELS.get(self.name, _plain(self.name) if "\\text" in latex or "\\mathrm" in latex else f"${latex}$")

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind in "fiu"

    @property
    def order(self) -> Array:
        """The positions of the values that can be drawn, from left to right."""
        if not self.numeric:
            return np.arange(len(self.values))
        values, first = np.unique(self.values, return_index=True)
        return first[np.isfinite(values)]

    @property
    def shown(self) -> Array:
        return self.values[self.order] if self.numeric else np.array([_plain(str(x)) for x in self.values])

    def set_up(self, ax: "Axes", side: str) -> None:
        """Label the side, "x" or "y", and choose its scale unless something is drawn there already."""
        from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

        axis = getattr(ax, f"{side}axis")
        axis.set_label_text(self.label)
        if ax.has_data() or not self.numeric:
            return
        if len(shown := self.shown) > 2 and shown[0] > 0 and np.median(shown) < 0.25 * shown[-1]:
            ax.set(**{f"{side}scale": "log"})
            if shown[-1] < 100 * shown[0]:  # too few powers of ten, and Matplotlib's other labels would overlap
                axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
                axis.set_minor_formatter(NullFormatter())
        elif shown.dtype.kind != "f" and axis.get_scale() == "linear":
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


class Values(NamedTuple):
    """An output over a grid, and where it is `absent` for want of a minimiser."""

    name: str
    numbers: Array
    absent: Array


def panels(columns: int = 1, rows: int = 1) -> tuple["Figure", list["Axes"]]:
    """A figure that needs no window, and its axes in reading order."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.7 * columns + 0.5, 3.1 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for ax in axes:
        _use_palette(ax)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_lines(ax: "Axes | None", across: Axis, family: Axis | None, found: Values, style: Style) -> "Axes":
    """One line, or one for each value of `family`, which is the second dimension of `found`."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    with _drawing(ax) as ax:
        across.set_up(ax, "x")
        ax.set_ylabel(LABELS[found.name])
        style = ({} if across.numeric else {"marker": "o", "linestyle": ""}) | normalize_kwargs(dict(style), Line2D)
        labels = [style.get("label")]
        if family:
            names = (f"{x:.4g}" if family.numeric else _plain(str(x)) for x in family.values)
            labels = [", ".join(filter(None, [labels[0], f"{family.label}: {name}"])) for name in names]
        lines, gaps = (x.reshape(len(x), -1)[across.order].T for x in (found.numbers, found.absent))
        styles: list[Style] = [{**style, "label": label} for label in labels]
        drawn = [ax.plot(across.shown, line, **own)[0] for line, own in zip(lines, styles, strict=True)]
        for row in np.flatnonzero(gaps.any(axis=1)):
            _mark_absent(ax, across.shown[gaps[row]], 0.025 * (row + 1), drawn[row])
        if any(labels) or gaps.any():
            _legend(ax)
    return ax


def _mark_absent(ax: "Axes", places: Array, height: float, line: "Line2D") -> None:
    """Crosses along the foot of the axes, in the line's colour, which leave the vertical range as it is."""
    label = None if _NO_MINIMISER in ax.get_legend_handles_labels()[1] else _NO_MINIMISER
    across, up = ax.xaxis.convert_units(places), np.full(len(places), height)
    limits = ax.dataLim.frozen()
    ax.scatter(across, up, 16, marker="x", color=line.get_color(), label=label, transform=ax.get_xaxis_transform())
    ax.dataLim.set(limits)
    ax.update_datalim(np.column_stack([across, up]), updatey=False)


def draw_map(ax: "Axes | None", across: Axis, up: Axis, values: Values, style: Style) -> "Axes":
    """Colours and contours, hatched where there is no minimiser."""
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    if not (across.numeric and up.numeric and min(len(across.order), len(up.order)) > 1):
        raise InvalidInput('a map needs at least two numbers for each parameter; use kind="lines"')
    found, absent = (x[np.ix_(across.order, up.order)].T for x in (values.numbers, values.absent))
    mesh = {"rasterized": True, **style}
    label, levels = mesh.pop("label", LABELS[values.name]), mesh.pop("levels", None)
    with _drawing(ax) as ax:
        across.set_up(ax, "x")
        up.set_up(ax, "y")
        edges = _edges(across.shown, ax.get_xscale()), _edges(up.shown, ax.get_yscale())
        ax.figure.colorbar(ax.pcolormesh(*edges, found, **mesh), ax=ax, label=label)
        if len(np.unique(found[np.isfinite(found)])) > 1:
            contours = ax.contour(across.shown, up.shown, found, levels=levels, colors="white", linewidths=0.7)
            ax.clabel(contours, fontsize="x-small")
        if absent.any():
            hatching: Style = {"hatch": "///", "facecolor": "none", "edgecolor": "grey", "linewidth": 0}
            x, y = edges
            cells = [
                [(x[i + a], y[j + b]) for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))] for j, i in np.argwhere(absent)
            ]
            ax.add_collection(PolyCollection(cells, **hatching))
            key = Patch(label=_NO_MINIMISER, **hatching)
            ax.legend(handles=[key], loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, frameon=False)
    return ax


def _edges(centres: Array, scale: str) -> Array:
    """The borders of the cells around `centres`, cut off at the first and the last."""
    middles = np.sqrt(centres[:-1] * centres[1:]) if scale == "log" else (centres[:-1] + centres[1:]) / 2
    return np.concatenate([centres[:1], middles, centres[-1:]])


@contextmanager
def _drawing(ax: "Axes | None") -> Iterator["Axes"]:
    """The given axes or new ones, whose figure will save without Type 3 fonts."""
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
        _use_palette(ax)
    if not isinstance(ax, Axes):
        raise InvalidInput(f"ax must be one Matplotlib axes, not {type(ax).__name__}; name an output as output=...")
    figure = ax.figure.figure
    vars(figure)["savefig"] = partial(_save_with_outline_fonts, figure)
    try:
        yield ax
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidInput(f"Matplotlib refused the style: {error}") from error


def _save_with_outline_fonts(figure: "Figure", fname: Any, **options: Any) -> None:
    """Publishers refuse Type 3 fonts, and Matplotlib takes the type only from its settings, while it saves."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages

    # PdfPages writes its fonts later, under the user's settings, and they must match its pages.
    with rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def _use_palette(ax: "Axes") -> None:
    """Ours, unless the user's style has its own."""
    from matplotlib import rcParams, rcParamsDefault

    if rcParams["axes.prop_cycle"] == rcParamsDefault["axes.prop_cycle"]:
        ax.set_prop_cycle(color=COLOURS)


def _legend(ax: "Axes") -> None:
    """A legend, unless another panel's already names the same lines."""
    labels = set(ax.get_legend_handles_labels()[1])
    others = filter(None, (other.get_legend() for other in ax.figure.axes if other is not ax))
    explained = any(labels <= set(legend.axes.get_legend_handles_labels()[1]) for legend in others)
    if labels and (ax.get_legend() or not explained):
        ax.legend()


def draw_trials(ax: "Axes", values: Sequence[float], trials: Sequence[Trials], output: str, **style: Any) -> None:
    """Simulated means, with bars of two standard errors."""
    means = [getattr(point, output) for point in trials]
    bars = [2 * getattr(point.stderr, output) for point in trials]
    ax.errorbar(values, means, bars, **{"fmt": "o", "ms": 3.5, "mfc": "white", "capsize": 2, "lw": 1, **style})


def save_with_table(figure: "Figure", stem: PathLike, rows: Sequence[Mapping[str, object]]) -> None:
    """`stem`.pdf and .png, with the numbers behind the picture in `stem`.csv."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells = ([f"{x:.6g}" if isinstance(x := row.get(name), float) else x for name in header] for row in rows)
    write_csv(f"{stem}.csv", [header, *cells])
    for suffix in ("pdf", "png"):
        save(figure, f"{stem}.{suffix}")


def save(figure: "Figure", path: PathLike) -> None:
    """Write the figure whole or not at all, and with no date, so that the same picture is the same file."""
    from matplotlib import rcParams

    suffix = writable(path).suffix.lower()
    undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}
    if suffix not in undated:
        raise InvalidInput(f"cannot draw {path}: the name must end in .png, .pdf or .svg")
    with replacing(path) as scratch:
        dpi = 150 if rcParams["savefig.dpi"] == "figure" else None
        _save_with_outline_fonts(figure, scratch, dpi=dpi, metadata=undated[suffix])


def _plain(text: str) -> str:
    """So that Matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")


class Swept(Protocol):
    """A curve along one parameter."""

    @property
    def values(self) -> Array: ...


def table_of(
    curves: Mapping[str, Swept], simulations: Mapping[str, Mapping[float, Trials]], outputs: Sequence[str]
) -> list[dict[str, object]]:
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
