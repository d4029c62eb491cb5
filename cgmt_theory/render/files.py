"""Writes files whole or not at all."""

import csv
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import CGMTError, InvalidInput

PathLike = str | os.PathLike[str]


def writable(path: PathLike) -> Path:
    """The full path, once it is known that a file can stand there."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"the path must be a file's name, not {type(path).__name__}")
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        reason = "it is a folder" if target.is_dir() else f"the folder {Path(path).parent} does not exist"
        raise InvalidInput(f"cannot write {path}: {reason}")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, which takes the place of `path` only if the block succeeds."""
    target = writable(path)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cgmt-") as folder:
            yield (scratch := Path(folder, target.name))
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_csv(path: PathLike, rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")):
        return cell if re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", cell) else "'" + cell
    return cell


def typeset(document: str, path: PathLike) -> None:
    """Compile a LaTeX document to the PDF at `path`."""
    if not shutil.which("pdflatex"):
        raise CGMTError("a PDF of the derivation needs pdflatex; install it, or write a .tex file")
    with replacing(path) as scratch:
        scratch.with_name("source.tex").write_text(document, encoding="utf-8")
        command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "-no-shell-escape", "source.tex"]
        if subprocess.run(command, cwd=scratch.parent, capture_output=True, check=False).returncode:
            raise CGMTError("pdflatex failed; it needs the packages amsmath and amssymb")
        scratch.with_name("source.pdf").replace(scratch)
