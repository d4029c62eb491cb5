"""A read-only dictionary. Unlike `MappingProxyType`, it can be pickled, and so sent to other processes."""

from collections.abc import Iterator, Mapping
from typing import Any


class Frozen(Mapping[Any, Any]):
    def __init__(self, items: Mapping[Any, Any] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)
