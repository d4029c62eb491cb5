"""`cgmt check`."""

import argparse

from ..errors import InvalidInput
from ..model.model import Model
from ..render.report import check
from .flags import add_model_flags, subject_from
from .output import add_output_flags, emit


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    add_output_flags(parser, ())
    parser.add_argument("--trials", type=int, default=50, help="the number of fits")
    parser.add_argument("--seed", type=int, default=0, help="of the simulation")


def run(options: argparse.Namespace) -> int:
    if not isinstance(model := subject_from(options), Model):
        raise InvalidInput("check simulates, so it needs a Model and not a Lagrangian")
    report = check(model, options.trials, options.seed)
    emit(options, report, report.to_dict, {})
    return int(not report.agrees)
