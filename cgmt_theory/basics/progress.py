"""Progress bars for long jobs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from .inputs import flag

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], title: str, total: int | None, shown: bool | None = None) -> Iterable[Item]:
    """By default the bar shows only on a terminal or in a notebook, and only once a second has passed."""
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if not (watched if shown is None else flag("progress", shown)) or sys.stderr is None:
        return items
    from tqdm import tqdm  # slow to import

    return tqdm(items, title, total, leave=False, delay=0 if shown else 1)
