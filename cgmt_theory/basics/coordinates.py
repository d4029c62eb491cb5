"""Sets of coordinates, as users give them: by number, or as a Boolean mask."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np

from ..errors import InvalidInput
from .inputs import Array

Coordinates: TypeAlias = Collection[int]


class Mask(tuple[int, ...]):
    """The coordinates that a Boolean mask marks. It remembers its length, which must be the model's p."""

    length: int


def indices(name: str, value: object) -> tuple[int, ...]:
    """Distinct and in order."""
    if isinstance(value, Mask) or (isinstance(value, tuple) and not value):
        return value
    try:
        raw = np.atleast_1d(np.asarray(sorted(value) if isinstance(value, set | frozenset) else value))
    except (TypeError, ValueError):
        raw = np.array([None])
    if raw.dtype == bool:
        marked = Mask(np.flatnonzero(raw).tolist())
        marked.length = raw.size
        return marked
    if raw.ndim != 1 or raw.dtype.kind not in "iuf" or not (np.isfinite(raw) & (raw == raw.round())).all():
        raise InvalidInput(f"{name} must list coordinates by number, or be a Boolean mask")
    distinct = np.unique(raw)
    if len(distinct) < len(raw) and np.abs(distinct).max() <= 1:
        raise InvalidInput(f"{name} looks like a 0/1 mask; pass it as Booleans, or list each coordinate once")
    return tuple(map(int, distinct))


def mask(name: str, coordinates: Coordinates, p: int) -> Array:
    """Those coordinates, as p Booleans."""
    if isinstance(coordinates, Mask) and coordinates.length != p:
        raise InvalidInput(f"{name} is a mask of length {coordinates.length}, but the model has p = {p}")
    if coordinates and not -p <= min(coordinates) <= max(coordinates) < p:
        raise InvalidInput(f"{name} names a coordinate outside the p = {p} features")
    chosen = np.zeros(p, dtype=bool)
    chosen[list(coordinates)] = True
    if chosen.sum() < len(coordinates):
        raise InvalidInput(f"{name} names one coordinate twice, from the start and from the end")
    return chosen
