"""Where a result goes: to files, and to the terminal as a table or as JSON."""

import argparse
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..errors import InvalidInput
from ..render.files import writable, write_text


def add_output_flags(parser: argparse.ArgumentParser, suffixes: Sequence[str], latex: bool = False) -> None:
    """Every command writes JSON too. A file that cannot be written is refused before any work."""
    formats = [*suffixes, ".json"]

    def checked(path: str) -> str:
        try:
            if writable(path).suffix.lower() not in formats:
                raise InvalidInput(f"cannot write {path}: {parser.prog} writes {', '.join(formats)}")
        except InvalidInput as error:
            raise argparse.ArgumentTypeError(error) from None
        return path

    meaning = f"write {', '.join(formats)}; repeatable"
    parser.add_argument("-o", "--out", action="append", default=[], type=checked, metavar="FILE", help=meaning)
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print JSON instead of a table")
    if latex:
        printed.add_argument("--latex", action="store_true", help="print LaTeX to paste")


def emit(
    options: argparse.Namespace, shown: object, data: Callable[[], object], writers: Mapping[str, Callable[[str], None]]
) -> None:
    """Write each file with the writer for its suffix, and print `shown`, or `data` as JSON."""

    def as_json() -> str:
        return json.dumps(_finite(data()), indent=2, default=str)

    writers = {**writers, ".json": lambda path: write_text(path, as_json() + "\n")}
    for path in options.out:
        writers[Path(path).suffix.lower()](path)
    print(as_json() if options.json else shown)


def _finite(value: object) -> object:
    """JSON has no infinity, and k may be infinite."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
