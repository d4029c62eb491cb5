"""Writes files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InvalidInput

PathLike = str | os.PathLike[str]


def writable(path: PathLike) -> Path:
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        reason = "it is a folder" if target.is_dir() else f"the folder {Path(path).parent} does not exist"
        raise InvalidInput(f"cannot write {path}: {reason}")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, which takes the place of `path` only if the block succeeds."""
    target = writable(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cgmt-") as folder:
        yield (scratch := Path(folder, target.name))
        scratch.replace(target)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
