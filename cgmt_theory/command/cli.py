"""The `cgmt` command."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, TextIO

from ..basics import inputs
from ..errors import CGMTError, InvalidInput
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS, CLASS_OUTPUTS, OUTPUTS
from ..montecarlo import Trials, simulate
from ..render import plots
from ..render.curve import Curve, curve
from ..render.derivation import derive
from ..render.files import typeset, writable, write_csv, write_text
from ..render.report import check
from ..solver.solve import solve
from .flags import add_model_flags, subject_from
from .values import assignments, number_list

_PICTURES = (".png", ".pdf", ".svg")
_FORMATS = {
    "derive": (".tex", ".pdf", ".py", ".json"),
    "solve": (".json", ".csv"),
    "curve": (".csv", *_PICTURES, ".json"),
    "check": (".json",),
}
_SUMMARIES = {
    "derive": "derive the equations, and write their LaTeX or a script that solves them",
    "solve": "solve one model",
    "curve": "solve along one parameter, or over a grid",
    "check": "set theory beside simulation; the status is 1 if they disagree",
}
_SIMULATED_POINTS = 8
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cgmt", description="Risk equations and theory curves for classifiers on augmented data.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {}
    for name, summary in _SUMMARIES.items():
        commands[name] = command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_model_flags(command)
        formats = ", ".join(_FORMATS[name])
        command.add_argument(
            "-o", "--out", action="append", default=[], metavar="FILE", help=f"write {formats}; repeatable"
        )
        printed = command.add_mutually_exclusive_group()
        printed.add_argument("--json", action="store_true", help="print JSON instead of a table")
        if name == "derive":
            printed.add_argument("--latex", action="store_true", help="print LaTeX to paste")

    accuracy = commands["solve"].add_mutually_exclusive_group()
    accuracy.add_argument("--digits", type=int, help="solve in mpmath, to so many digits")
    accuracy.add_argument("--tolerance", type=float, help="the relative error to reach")

    add = commands["curve"].add_argument
    sweep = "NAME=1,2,5 or NAME=1:46 (whole numbers), NAME=0:1:21 (evenly spaced) or NAME=1e-3:10:21:log"
    add("--sweep", action="append", required=True, metavar="NAME=VALUES", help=f"{sweep}; repeat for a grid")
    add("--tolerance", type=float, help="the relative error to reach")
    add("--output", help=f"what to draw: {', '.join(ALL_OUTPUTS)}; by default test_error")
    add("--kind", help="how to draw a grid of two: lines or map")
    add("--trials", type=int, help="draw simulated points, from this many trials each")
    add("--seed", type=int, help="of the simulated points")

    commands["check"].add_argument("--trials", type=int, default=50, help="the number of fits")
    commands["check"].add_argument("--seed", type=int, default=0, help="of the simulation")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command on `arguments`, by default those of the process, and return its status."""
    try:
        options = _parser().parse_args(arguments)
        for path in options.out:
            if writable(path).suffix.lower() not in _FORMATS[options.command]:
                raise InvalidInput(
                    f"cannot write {path}: {options.command} writes {', '.join(_FORMATS[options.command])}"
                )
        return {"derive": _derive, "solve": _solve, "curve": _curve, "check": _check}[options.command](options)
    except (CGMTError, OSError) as error:
        _print(f"cgmt: {' '.join(str(error).split())}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED


def _print(text: str, stream: TextIO) -> None:
    """A character that the terminal's encoding lacks is written as an escape."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _emit(
    options: argparse.Namespace, shown: object, data: Callable[[], object], writers: Mapping[str, Callable[[str], None]]
) -> None:
    """Write each file with the writer for its suffix, and print `shown`, or `data` as JSON."""

    def as_json() -> str:
        return json.dumps(_finite(data()), indent=2, default=str)

    writers = {**writers, ".json": lambda path: write_text(path, as_json() + "\n")}
    for path in options.out:
        writers[Path(path).suffix.lower()](path)
    _print(as_json() if options.json else str(shown), sys.stdout)


def _finite(value: object) -> object:
    """JSON has no infinity, and k may be infinite."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _derive(options: argparse.Namespace) -> int:
    derivation = derive(subject_from(options, sizes_needed=False))

    def data() -> dict[str, object]:
        return {
            "equations": {str(equation.lhs): str(equation.rhs) for equation in derivation.equations},
            "definitions": {str(name): str(value) for name, value in derivation.definitions.items()},
            "latex": derivation.latex(),
        }

    writers = {
        ".tex": lambda path: write_text(path, derivation.document()),
        ".pdf": lambda path: typeset(derivation.document(), path),
        ".py": lambda path: write_text(path, derivation.to_python()),  # type: ignore[attr-defined, unused-ignore]
    }
    _emit(options, derivation.latex() if options.latex else derivation, data, writers)
    return 0


def _solve(options: argparse.Namespace) -> int:
    solution = solve(subject_from(options), digits=options.digits, tolerance=options.tolerance)
    names = (
        *OUTPUTS,
        "rel_error",
        *(CLASS_OUTPUTS if solution.model.asymmetric else ()),
        "standing",
    )
    table = [names, [solution.to_dict()[name] for name in names]]
    _emit(options, solution, solution.to_dict, {".csv": lambda path: write_csv(path, table)})
    return 0


def _curve(options: argparse.Namespace) -> int:
    sweeps = {name: number_list("--sweep", text) for name, text in assignments("--sweep", options.sweep).items()}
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

    _emit(options, found, found.to_dict, {".csv": found.to_csv, **dict.fromkeys(_PICTURES, draw)})
    return _INTERRUPTED if found.interrupted else 0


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
    (values,) = found.grid.values()
    solved = [(x, s.model) for x, s in zip(values.tolist(), found.solutions, strict=True) if s and x < math.inf]
    chosen = solved[:: math.ceil(len(solved) / _SIMULATED_POINTS) or 1]
    # A sweep of kappa does not round m, and a fit must.
    return {x: simulate(model.replace(m=round(model.m)), trials, seed) for x, model in chosen}


def _check(options: argparse.Namespace) -> int:
    report = check(subject_from(options), options.trials, options.seed)
    _emit(options, report, report.to_dict, {})
    return int(not report.agrees)
