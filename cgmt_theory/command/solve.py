"""`cgmt solve`."""

import argparse

from ..model.outputs import CLASS_OUTPUTS, OUTPUTS
from ..render.files import write_csv
from ..solver.solve import solve
from .flags import add_model_flags, subject_from
from .output import add_output_flags, emit


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    add_output_flags(parser, (".csv",))
    accuracy = parser.add_mutually_exclusive_group()
    accuracy.add_argument("--digits", type=int, help="solve in mpmath, to so many digits")
    accuracy.add_argument("--tolerance", type=float, help="the relative error to reach")


def run(options: argparse.Namespace) -> int:
    solution = solve(subject_from(options), digits=options.digits, tolerance=options.tolerance)
    names = (*OUTPUTS, "rel_error", *(CLASS_OUTPUTS if solution.model.asymmetric else ()), "standing")
    table = [names, [solution.to_dict()[name] for name in names]]
    emit(options, solution, solution.to_dict, {".csv": lambda path: write_csv(path, table)})
    return 0
