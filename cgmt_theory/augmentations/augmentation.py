"""What every augmentation provides: its action on data, its moments and its definition."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics.functions import Own
from ..basics.inputs import Array
from ..basics.substitution import substitute
from ..errors import InvalidInput
from .channel import WHOLE, Channel, Frame, Split
from .maps import Map

# Takes copies of shape (originals, k, p), which it may overwrite, and returns them augmented.
Sampler = Callable[[Array, Generator], Array]


class Piece(NamedTuple):
    """The map that acts on each of some coordinates, and the values of its parameters."""

    where: Array
    function: Map
    values: Mapping[Any, float]


@dataclass(frozen=True, eq=False)
class Augmentation:
    notation: ClassVar[Mapping[str, str]] = {}  # the symbol that stands for each numeric field

    def split(self, p: Any) -> Split | None:
        """The sectors on which the moments are constant for isotropic data; None if there are not few."""
        return WHOLE

    def blocks(self, p: int) -> tuple[range, ...]:
        """The runs of coordinates that it permutes."""
        return ()

    def rounding_total(self, p: int) -> int | None:
        """The number of coordinates that its share is a share of, if it has one."""
        return None

    def moments(self, channel: Channel) -> Channel:
        """The moments of `channel` followed by this augmentation."""
        raise NotImplementedError

    @property
    def linear(self) -> bool:
        """Whether its moments follow from those of its input, whatever the input's law."""
        return all(part.linear for part in self._leaves() if isinstance(part, Augmentation))

    def pieces(self, frame: Frame) -> list[Piece] | None:
        """Its maps, if it treats the coordinates independently, at least as p grows."""
        return None

    def sampler(self, source: Channel) -> Sampler:
        """The real augmentation, for originals described by `source` in coordinates."""
        raise NotImplementedError

    def definition(self) -> str:
        """One sentence of LaTeX that says exactly what is done to a copy x."""
        raise NotImplementedError

    def branches(self, p: Any) -> tuple[list["Augmentation"], Array]:
        """The plain augmentations that it chooses among, and their probabilities for each copy in turn."""
        return [self], np.ones((1, 1))

    def after(self, channel: Channel) -> Channel:
        """`moments`, carried through the channel's variants too."""
        result = self.moments(replace(channel, variants=()))
        if not channel.variants:
            return result
        return replace(result, variants=result.variants + tuple(map(self.moments, channel.variants)))

    def parts(self) -> Iterator["Augmentation"]:
        """Itself and every augmentation inside it."""
        yield self
        for value in self._leaves():
            if isinstance(value, Augmentation):
                yield from value.parts()

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        found = (value.free_symbols for value in self._leaves() if isinstance(value, sp.Basic | Augmentation))
        return {symbol for symbols in found for symbol in symbols if not isinstance(symbol, Own)}

    def bind(self, values: Mapping[str, Any]) -> Self:
        """With the user's symbols replaced by their values, by name."""
        if not self.free_symbols:
            return self
        return self.map_fields(lambda value: value.bind(values), lambda value: substitute(value, values))

    def map_fields(self, inner: Callable[[Any], Any], other: Callable[[Any], Any] = lambda x: x) -> Self:
        """Rebuilt with `inner` applied to the augmentations directly inside, and `other` to the rest."""

        def mapped(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(mapped, value))
            return inner(value) if isinstance(value, Augmentation) else other(value)

        return self.rebuilt(**{f.name: mapped(getattr(self, f.name)) for f in fields(self) if f.init})

    def rebuilt(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def _leaves(self) -> Iterator[Any]:
        for field in fields(self):
            value = getattr(self, field.name)
            yield from value if isinstance(value, tuple) else (value,)

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        shown = [
            f"{f.name}={describe(getattr(self, f.name))}"
            for f in fields(self)
            if f.repr and not (f.default in (None, ()) and getattr(self, f.name) is f.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_latex_(self) -> str:
        return self.definition()


@dataclass(frozen=True, repr=False)
class Identity(Augmentation):
    """What `None` stands for inside `Compose`, `OneOf` and `Each`."""

    def moments(self, channel: Channel) -> Channel:
        return channel

    def pieces(self, frame: Frame) -> list[Piece]:
        return [Piece(frame.operator(1) != 0, Map(), {})]

    def sampler(self, source: Channel) -> Sampler:
        return lambda copies, rng: copies

    def definition(self) -> str:
        return "Leave $x$ unchanged."

    def __repr__(self) -> str:
        return "None"


def pieces_by_level(levels: Array, make: Callable[[sp.Expr], Map]) -> list[Piece]:
    """One piece for each value in `levels`, which is the parameter of its map."""
    return [Piece(levels == level, _map_at(make, level), {}) for level in dict.fromkeys(levels.tolist())]


@lru_cache(maxsize=256)
def _map_at(make: Callable[[sp.Expr], Map], level: Any) -> Map:
    return make(sp.sympify(level))


def as_augmentation(name: str, value: Any) -> Augmentation:
    if value is None:
        return Identity()
    if not isinstance(value, Augmentation):
        hint = "; wrap a NumPy function in Sampled" if callable(value) and not isinstance(value, type) else ""
        raise InvalidInput(f"{name} must be an augmentation such as Crop(0.2), or None, not {value!r}{hint}")
    return value


def in_coordinates(p: int, covariance: Any, distribution: Any) -> Channel:
    """Unaugmented originals, as samplers want them."""
    return Channel.identity(Frame(p), covariance, distribution)


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{'×'.join(map(str, value.shape))} array>"
    if isinstance(value, tuple):
        return f"[{', '.join(map(describe, value))}]" if len(value) <= 8 else f"<{len(value)} values>"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
