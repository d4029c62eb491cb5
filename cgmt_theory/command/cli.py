"""The `cgmt` command. Each subcommand is the module of its name, with `add_flags` and `run`."""

import argparse
import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..errors import CGMTError, InvalidInput

INTERRUPTED = 130
_SUMMARIES = {
    "derive": "derive the equations, and write their LaTeX or a script that solves them",
    "solve": "solve one model",
    "curve": "solve along one parameter, or over a grid",
    "check": "set theory beside simulation; the status is 1 if they disagree",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{message} (see {self.prog} --help)")


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Only the subcommand that is asked for is loaded, since loading takes longer than most solves."""
    parser = _Parser(prog="cgmt", description="Risk equations and theory curves for classifiers on augmented data.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in _SUMMARIES.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:
            command = importlib.import_module(f".{name}", __package__)
            command.add_flags(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command on `arguments`, by default those of the process, and return its status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Searching SymPy's many objects for garbage, while loading and at exit, would take a quarter of a solve.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does with letters that it lacks
    try:
        options = _parser(arguments).parse_args(arguments)
        return options.run(options)
    except (CGMTError, OSError) as error:
        print(f"cgmt: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
