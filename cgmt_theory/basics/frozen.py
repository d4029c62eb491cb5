"""Immutable containers: a dictionary, and a record of checked arguments that may hold the user's symbols."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import sympy as sp

from .coordinates import Mask
from .functions import Own
from .substitution import substitute

Key = TypeVar("Key")
Item = TypeVar("Item")
Change = Callable[[Any], object]  # of one of the user's arguments, whose kind only the caller knows


class Frozen(Mapping[Key, Item]):
    """A read-only dictionary. Unlike `MappingProxyType`, it can be hashed, and sent to other processes."""

    def __init__(self, items: Mapping[Key, Item] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: Key) -> Item:
        return self._items[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


class Symbolic:
    """Marks an immutable value that holds only expressions, so that a record which holds it is still `by_value`."""


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """Equal to a record of its kind with the same arguments; with an array or a function in it, only to itself."""

    @property
    def arguments(self) -> dict[str, object]:
        """What its constructor needs to build it again."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    @property
    def by_value(self) -> bool:
        """Whether it holds no array and no function, so that it may serve as the key of a cache."""
        return self._key is not None

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        """The user's symbols in it."""
        return symbols_in(tuple(leaf for leaf in self._leaves if isinstance(leaf, sp.Basic | Record)))

    def bind(self, values: Mapping[str, object]) -> Self:
        """With the user's symbols replaced by their values, by name."""
        if not self.free_symbols:
            return self
        return self.map_fields(lambda inner: inner.bind(values), lambda other: substitute(other, values))

    def rebuilt(self, **changes: object) -> Self:
        """With the given arguments changed, and checked."""
        return replace(self, **changes)

    def map_fields(self, inner: Change, other: Change = lambda x: x) -> Self:
        """Rebuilt with `inner` applied to the records directly inside, and `other` to the rest."""
        return self.rebuilt(**{name: mapped(value, inner, other) for name, value in self.arguments.items()})

    @cached_property
    def _leaves(self) -> list[object]:
        """Its arguments, with each tuple's items in its place."""
        return [x for value in self.arguments.values() for x in (value if isinstance(value, tuple) else (value,))]

    def _set(self, **values: object) -> None:
        """For `__post_init__`, to put the checked arguments in place of the given ones."""
        vars(self).update(values)

    @cached_property
    def _key(self) -> tuple[object, ...] | None:
        """What decides its equality; None if it holds an array or a function."""
        return _key_of(tuple(getattr(self, field.name) for field in fields(self)))

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Record) and type(other) is type(self) and self.by_value and self._key == other._key

    def __hash__(self) -> int:
        return hash((type(self), self._key)) if self.by_value else object.__hash__(self)

    def __repr__(self) -> str:
        unset = {f.name for f in fields(self) if f.default in (None, ()) and getattr(self, f.name) is f.default}
        shown = (f"{name}={describe(value)}" for name, value in self.arguments.items() if name not in unset)
        return f"{type(self).__name__}({', '.join(shown)})"


def _key_of(value: object) -> tuple[object, ...] | None:
    """With the types, since an unrounded share equals the rounded one as a number."""
    if isinstance(value, Record):
        return None if value._key is None else (type(value), value._key)
    if isinstance(value, Mask):
        return value.length, tuple(value)
    if isinstance(value, tuple):
        keys = tuple(map(_key_of, value))
        return None if None in keys else keys
    return (type(value), value) if isinstance(value, int | float | str | sp.Basic | Symbolic | None) else None


def symbols_in(value: object) -> set[sp.Symbol]:
    """The user's symbols in an expression or a record, or in tuples and dictionaries of them."""
    if isinstance(value, sp.Basic | Record):
        return {symbol for symbol in value.free_symbols if not isinstance(symbol, Own)}
    if isinstance(value, tuple | Frozen):
        return set().union(*map(symbols_in, value.values() if isinstance(value, Frozen) else value))
    return set()


def mapped(value: object, inner: Change, other: Change) -> object:
    """`inner` of each record and `other` of each other item, through tuples and dictionaries."""
    if type(value) is tuple:
        return tuple(mapped(item, inner, other) for item in value)
    if isinstance(value, Frozen):
        return Frozen({key: mapped(item, inner, other) for key, item in value.items()})
    return inner(value) if isinstance(value, Record) else other(value)


def describe(value: object) -> str:
    """An argument in a few characters."""
    if isinstance(value, np.ndarray):
        return f"<{'×'.join(map(str, value.shape))} array>"
    if isinstance(value, tuple):
        return f"[{', '.join(map(describe, value))}]" if len(value) <= 8 else f"<{len(value)} values>"
    if isinstance(value, Frozen):
        return "{" + ", ".join(f"{key}: {describe(item)}" for key, item in value.items()) + "}"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
