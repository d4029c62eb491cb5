"""Progress bars for long jobs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], title: str, total: int | None, shown: bool | None = None) -> Iterable[Item]:
    """By default the bar shows only on a terminal or in a notebook, and only once a second has passed."""
    if sys.stderr is None or not (sys.stderr.isatty() or "ipykernel" in sys.modules if shown is None else shown):
        return items
    from tqdm import tqdm  # slow to import

    return tqdm(items, title, total, leave=False, delay=0 if shown else 1)
