"""`cgmt derive`."""

import argparse

from ..render.derivation import derive
from ..render.files import typeset, write_text
from .flags import add_model_flags, subject_from
from .output import add_output_flags, emit


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    add_output_flags(parser, (".tex", ".pdf", ".py"), latex=True)


def run(options: argparse.Namespace) -> int:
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
        ".py": lambda path: write_text(path, derivation.to_python()),
    }
    emit(options, derivation.latex() if options.latex else derivation, data, writers)
    return 0
