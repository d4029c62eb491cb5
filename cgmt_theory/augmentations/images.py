"""Augmentations that act at a random place of an image or a series: shifts and erased boxes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ..basics import inputs
from ..basics.inputs import Array
from ..basics.tex import Tex, latex
from ..errors import InvalidInput
from .augmentation import Augmentation, Branches, Identity, Sampler, by_choice, merged, require_few
from .channel import Channel, Frame, Size
from .linear import FixedMap, Rearrangement
from .shapes import Shape, checked_shape, numbered, require_size, sides_latex


def _for_each_axis(name: str, given: object, shape: Shape, low: int) -> Shape:
    """A whole number for each axis but the channels'."""
    axes = len(shape[:2])
    values = tuple(given) if inputs.is_list(given) else (given,) * axes
    if len(values) != axes:
        raise InvalidInput(f"{name} must be one number, or one for each of the {axes} axes of the shape {shape[:2]}")
    return tuple(inputs.whole(name, value, low) for value in values)


@dataclass(frozen=True, eq=False, repr=False)
class _Offset(Rearrangement):
    """One of the moves of a `Shift`."""

    by: Shape
    shape: Shape
    wrap: bool

    def _sources(self, p: int) -> Array:
        image = numbered(self.shape, p)
        for axis, step in enumerate(self.by):
            image = np.roll(image, step, axis)
            if not self.wrap:
                image.swapaxes(0, axis)[slice(step) if step >= 0 else slice(step, None)] = -1
        return image.ravel()

    def definition(self, tex: Tex = latex) -> str:
        return f"Move the {sides_latex(self.shape)} array by $({', '.join(map(str, self.by))})$, {_edges(self.wrap)}."


def _edges(wrap: bool) -> str:
    """What happens at the edges, in words."""
    return "wrapping round at the edges" if wrap else "filling with zeros"


@dataclass(frozen=True, eq=False, repr=False)
class _Box(FixedMap):
    """One of the places of an `Erase`."""

    corner: Shape
    size: Shape
    shape: Shape

    def split(self, p: Size) -> None:
        return None

    def _gain(self, frame: Frame) -> Array:
        require_size(self.shape, frame.p)
        kept = np.ones(self.shape)
        kept[tuple(slice(start, start + side) for start, side in zip(self.corner, self.size, strict=True))] = 0
        return frame.operator(kept.ravel())

    def definition(self, tex: Tex = latex) -> str:
        corner, size = ", ".join(map(str, self.corner)), sides_latex(self.size)
        return f"In the {sides_latex(self.shape)} array, set to zero the {size} box that starts at $({corner})$."


class _AtRandomPlace(Augmentation):
    """A fixed map at a place that is uniform on a grid."""

    shape: Shape
    keeps_gaussian: ClassVar = True

    @property
    def _places(self) -> list[range]:
        """The possible places along each axis."""
        raise NotImplementedError

    def _option(self, place: Shape) -> Augmentation:
        """The fixed map at one place."""
        raise NotImplementedError

    def split(self, p: Size) -> None:
        return None

    def branches(self, p: Size) -> Branches:
        require_size(self.shape, p)
        require_few(count := math.prod(map(len, self._places)))
        return merged(
            [self._option(place) for place in itertools.product(*self._places)], np.full((1, count), 1 / count)
        )

    def moments(self, channel: Channel) -> Channel:
        return self._averaged_over_branches(channel)

    def sampler(self, source: Channel) -> Sampler:
        require_size(self.shape, source.frame.p)
        places = self._places
        sides = [len(along) for along in places]

        def choose(shape: Shape, rng: Generator) -> Array:
            return np.ravel_multi_index([rng.integers(side, size=shape) for side in sides], sides)

        def option(choice: int) -> Augmentation:
            return self._option(tuple(map(operator.getitem, places, np.unravel_index(choice, sides))))

        return by_choice(choose, lambda choice: option(choice).sampler(source))


@dataclass(frozen=True, eq=False, repr=False)
class Shift(_AtRandomPlace):
    """Move each copy by up to `pixels` along each axis. Every offset is equally likely, no move included.

    Parameters
    ----------
    pixels : the largest move; one number, or one for each axis.
    shape : (length,), (height, width) or (height, width, channels). Its entries must number p.
    wrap : let what leaves at one edge enter at the other, in place of zeros.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> len(ct.Shift(pixels=2, shape=(16, 16)).branches(256).options)
    25
    """

    pixels: int | Sequence[int]
    shape: Shape
    wrap: bool = False

    def __post_init__(self) -> None:
        self._set(shape=checked_shape(self.shape), wrap=inputs.flag("wrap", self.wrap))
        reach = _for_each_axis("pixels", self.pixels, self.shape, 0)
        if any(pixels >= side for pixels, side in zip(reach, self.shape, strict=False)):
            raise InvalidInput(f"pixels = {self.pixels} must be less than the sides {self.shape[:2]} of shape")
        self._set(pixels=reach if len(set(reach)) > 1 else reach[0])

    @property
    def _places(self) -> list[range]:
        return [range(-pixels, pixels + 1) for pixels in _for_each_axis("pixels", self.pixels, self.shape, 0)]

    def _option(self, place: Shape) -> Augmentation:
        if self.wrap:
            place = tuple(step % side for step, side in zip(place, self.shape, strict=False))
        return _Offset(place, self.shape, self.wrap) if any(place) else Identity()

    def definition(self, tex: Tex = latex) -> str:
        grid = r" \times ".join(rf"\{{{x.start}, \dots, {x.stop - 1}\}}" for x in self._places)
        return (
            f"Move the {sides_latex(self.shape)} array by an offset drawn uniformly from ${grid}$, {_edges(self.wrap)}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Erase(_AtRandomPlace):
    """Zero a box at a uniformly random place inside the image, in every channel.

    Parameters
    ----------
    size : the box's sides; one number, or one for each axis.
    shape : (length,), (height, width) or (height, width, channels). Its entries must number p.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> len(ct.Erase(size=(6, 6), shape=(16, 16)).branches(256).options)
    121
    """

    size: int | Sequence[int]
    shape: Shape

    def __post_init__(self) -> None:
        self._set(shape=checked_shape(self.shape))
        sides = self._sides
        if any(size > side for size, side in zip(sides, self.shape, strict=False)):
            raise InvalidInput(f"a box of size {sides} does not fit in the shape {self.shape}")
        self._set(size=sides)

    @property
    def _sides(self) -> Shape:
        return _for_each_axis("size", self.size, self.shape, 1)

    @property
    def _places(self) -> list[range]:
        return [range(side - size + 1) for size, side in zip(self._sides, self.shape, strict=False)]

    def _option(self, place: Shape) -> Augmentation:
        return _Box(place, self._sides, self.shape)

    def definition(self, tex: Tex = latex) -> str:
        return (
            f"In the {sides_latex(self.shape)} array, set to zero a {sides_latex(self._sides)} box, "
            "placed uniformly at random among the places where it fits."
        )
