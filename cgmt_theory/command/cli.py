"""The `cgmt` command."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..basics import inputs
from ..errors import CGMTError, InvalidInput
from ..model.model import Model
from ..model.outputs import OUTPUTS
from ..montecarlo import simulate
from ..render.curve import curve
from ..render.derivation import derive
from ..render.files import typeset, writable, write_csv, write_text
from ..render.report import check
from ..solver.solution import as_problem, solve
from ..solver.sweep import varied
from .flags import add_model_flags, number_list, subject_from

_FORMATS = {
    "derive": (".tex", ".pdf", ".json"),
    "solve": (".json", ".csv"),
    "curve": (".csv", ".png", ".pdf", ".svg", ".json"),
    "check": (".json",),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cgmt", description="Risk equations and theory curves for classifiers on augmented data.")
    commands = parser.add_subparsers(dest="command", required=True)
    summaries = {
        "derive": "derive the equations, and write their LaTeX",
        "solve": "solve one model",
        "curve": "solve along one parameter",
        "check": "set theory beside simulation; the status is 1 if they disagree",
    }
    for name, summary in summaries.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_model_flags(command)
        formats = ", ".join(_FORMATS[name])
        command.add_argument(
            "-o", "--out", action="append", default=[], metavar="FILE", help=f"write {formats}; repeatable"
        )
        command.add_argument("--json", action="store_true", help="print JSON instead of a table")
        if name == "derive":
            command.add_argument("--latex", action="store_true", help="print LaTeX to paste")
        if name == "solve":
            command.add_argument("--digits", type=int, help="solve an unaugmented model in mpmath")
        if name in ("solve", "curve"):
            command.add_argument("--tolerance", type=float, help="the relative error to reach")
        if name == "curve":
            sweep = "NAME=1,2,5 or NAME=1:46 (whole numbers), NAME=0:1:21 (evenly spaced) or NAME=1e-3:10:21:log"
            command.add_argument("--sweep", required=True, metavar="NAME=VALUES", help=sweep)
            command.add_argument("--output", default="test_error", help=f"what to draw: {', '.join(OUTPUTS)}")
        if name in ("curve", "check"):
            purpose = "trials" if name == "check" else "draw simulated points, from this many trials each"
            command.add_argument("--trials", type=int, default=50 if name == "check" else None, help=purpose)
            command.add_argument("--seed", type=int, default=0)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        for path in options.out:
            if writable(path).suffix.lower() not in _FORMATS[options.command]:
                raise InvalidInput(
                    f"cannot write {path}: {options.command} writes {', '.join(_FORMATS[options.command])}"
                )
        return {"derive": _derive, "solve": _solve, "curve": _curve, "check": _check}[options.command](options)
    except (CGMTError, OSError) as error:
        print(f"cgmt: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _emit(options: argparse.Namespace, shown: Any, data: Any, writers: dict[str, Callable[[str], None]]) -> None:
    def as_json() -> str:
        return json.dumps(_finite(data()), indent=2, default=str)

    writers[".json"] = lambda path: write_text(path, as_json() + "\n")
    for path in options.out:
        writers[Path(path).suffix.lower()](path)
    print(as_json() if options.json else shown)


def _finite(value: Any) -> Any:
    """JSON has no infinity, and k may be infinite."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _derive(options: argparse.Namespace) -> int:
    subject = subject_from(options, sizes_needed=False)
    derivation = derive(getattr(subject, "problem", subject))

    def data() -> dict[str, Any]:
        return {
            "equations": {str(equation.lhs): str(equation.rhs) for equation in derivation.equations},
            "definitions": {str(name): str(value) for name, value in derivation.definitions.items()},
            "latex": derivation.latex(),
        }

    writers = {
        ".tex": lambda path: write_text(path, derivation.document()),
        ".pdf": lambda path: typeset(derivation.document(), path),
    }
    _emit(options, derivation.latex() if options.latex else derivation, data, writers)
    return 0


def _solve(options: argparse.Namespace) -> int:
    solution = solve(subject_from(options), digits=options.digits, tolerance=options.tolerance)
    names = (*OUTPUTS, "rel_error")
    table = [names, [solution.to_dict()[name] for name in names]]
    _emit(options, solution, solution.to_dict, {".csv": lambda path: write_csv(path, table)})
    return 0


def _curve(options: argparse.Namespace) -> int:
    name, equals, text = options.sweep.partition("=")
    if not equals:
        raise InvalidInput(f"--sweep must look like k=1:46, not {options.sweep!r}")
    name, values = name.strip().replace("-", "_"), number_list("--sweep", text)
    output = inputs.choice("--output", options.output, OUTPUTS)
    subject = subject_from(options, defaults={name: values[0]})
    found = curve(subject, {name: values}, tolerance=options.tolerance)
    if all(found.errors):
        raise found.errors[0] or CGMTError()

    def draw(path: str) -> None:
        from ..render import plots

        figure, (ax,) = plots.panels()
        found.plot(ax, output, label="theory")
        if points:
            plots.draw_trials(
                ax, list(points), list(points.values()), output, label="simulation", color=plots.COLOURS[0]
            )
            ax.legend(frameon=False)
        plots.save(figure, path)

    points = {}
    if options.trials is not None:
        if not isinstance(subject, Model) or not any(
            Path(path).suffix.lower() in (".png", ".pdf", ".svg") for path in options.out
        ):
            raise InvalidInput("--trials draws simulated points, so it needs a Model and a picture in --out")
        solved = [x for x, error in zip(values, found.errors, strict=True) if not error and math.isfinite(x)]
        at = varied(as_problem(subject), name)
        for value in solved[:: math.ceil(len(solved) / 8) or 1]:
            points[value] = simulate(at(value).source, options.trials, options.seed)  # type: ignore[arg-type]
    _emit(options, found, found.to_dict, {".csv": found.to_csv, **dict.fromkeys((".png", ".pdf", ".svg"), draw)})
    return 0


def _check(options: argparse.Namespace) -> int:
    report = check(subject_from(options), options.trials, options.seed)
    _emit(options, report, report.to_dict, {})
    return int(not report.agrees)
