"""`cgmt curve`."""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np

from ..basics import inputs
from ..errors import InvalidInput
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS
from ..montecarlo import Trials, simulate
from ..render import plots
from ..render.curve import MAX_POINTS, Curve, curve
from .cli import INTERRUPTED
from .flags import add_model_flags, subject_from
from .output import add_output_flags, emit
from .values import assignments, number

_PICTURES = (".png", ".pdf", ".svg")
_SIMULATED_POINTS = 8


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    add_output_flags(parser, (".csv", *_PICTURES))
    add = parser.add_argument
    sweep = "NAME=1,2,5 or NAME=1:46 (whole numbers), NAME=0:1:21 (evenly spaced) or NAME=1e-3:10:21:log"
    add("--sweep", action="append", required=True, metavar="NAME=VALUES", help=f"{sweep}; repeat for a grid")
    add("--tolerance", type=float, help="the relative error to reach")
    add("--output", help=f"what to draw: {', '.join(ALL_OUTPUTS)}; by default test_error")
    add("--kind", help="how to draw a grid of two: lines or map")
    add("--trials", type=int, help="draw simulated points, from this many trials each")
    add("--seed", type=int, help="of the simulated points")


def run(options: argparse.Namespace) -> int:
    sweeps = {name: _swept_values(text) for name, text in assignments("--sweep", options.sweep).items()}
    output = inputs.choice("--output", options.output or "test_error", ALL_OUTPUTS)
    subject = subject_from(options, swept={name: values[0] for name, values in sweeps.items()})
    _require_drawable(options, subject, len(sweeps))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table and status tell of an interrupt
        found = curve(subject, sweeps, tolerance=options.tolerance)
    if found.errors[0] and all(found.errors):
        raise found.errors[0]
    points = {} if options.trials is None or found.interrupted else _simulated(found, options.trials, options.seed or 0)

    def draw(path: str) -> None:
        figure, (ax,) = plots.panels()
        found.plot(ax, output, kind=options.kind, label="theory" if points else None)
        if points:
            colour = ax.lines[0].get_color()
            plots.draw_trials(ax, list(points), list(points.values()), output, label="simulation", color=colour)
            ax.legend(frameon=False)
        plots.save(figure, path)

    emit(options, found, found.to_dict, {".csv": found.to_csv, **dict.fromkeys(_PICTURES, draw)})
    return INTERRUPTED if found.interrupted else 0


def _swept_values(text: str) -> list[float]:
    def points(count: float) -> int:
        name = "the number of points in --sweep"
        return inputs.whole(name, inputs.real(name, count, 1, MAX_POINTS))

    match text.lower().split(":"):
        case [listed]:
            values = [number("--sweep", part) for part in listed.split(",")]
        case [start, end]:
            first, last = (inputs.whole("each end of --sweep A:B", number("--sweep", x), 0) for x in (start, end))
            values = [first + step for step in range(points(last - first + 1))]
        case [start, end, steps, *scale] if scale in ([], ["log"]):
            low, high, count = (inputs.real("--sweep", number("--sweep", x)) for x in (start, end, steps))
            if scale and min(low, high) <= 0:
                raise InvalidInput("--sweep needs positive ends for a logarithmic range")
            values = [float(f"{x:.12g}") for x in (np.geomspace if scale else np.linspace)(low, high, points(count))]
        case _:
            raise InvalidInput(f"--sweep takes A,B,C or A:B or A:B:COUNT or A:B:COUNT:log, not {text!r}")
    return [int(x) if math.isfinite(x) and x == int(x) else x for x in values]


def _require_drawable(options: argparse.Namespace, subject: object, sweeps: int) -> None:
    """Refuse, before the sweep, what could not be drawn or would have no effect."""
    drawn = any(Path(path).suffix.lower() in _PICTURES for path in options.out)
    for flag in ("output", "kind", "trials"):
        if getattr(options, flag) is not None and not drawn:
            raise InvalidInput(f"--{flag} acts on the picture, so it needs one in --out")
    if drawn and sweeps > 2:
        raise InvalidInput("a picture shows one or two sweeps; write more as .csv")
    if options.kind is not None and inputs.choice("--kind", options.kind, ("lines", "map")) and sweeps != 2:
        raise InvalidInput("--kind needs two sweeps")
    if options.trials is not None and (sweeps > 1 or not isinstance(subject, Model)):
        raise InvalidInput("--trials draws simulated points, so it needs a Model and a single sweep")
    if options.seed is not None and options.trials is None:
        raise InvalidInput("--seed acts on the simulated points, so it needs --trials")


def _simulated(found: Curve, trials: int, seed: int) -> dict[float, Trials]:
    """At a few of the solved points, evenly spread."""
    (values,) = found.grid.values()
    solved = [(x, s.model) for x, s in zip(values.tolist(), found.solutions, strict=True) if s and x < math.inf]
    chosen = solved[:: math.ceil(len(solved) / _SIMULATED_POINTS) or 1]
    # A sweep of kappa does not round m, and a fit must.
    return {x: simulate(model.replace(m=round(model.m)), trials, seed) for x, model in chosen}
