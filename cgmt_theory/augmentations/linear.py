"""Fixed linear maps, and augmentations known only by their moments."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array, OperatorLike, Scalar
from ..basics.laws import Empirical
from ..basics.tex import Tex, latex
from ..basics.variables import Variable
from ..errors import InvalidInput
from . import strength
from .augmentation import Augmentation, Piece, Sampler, Scalable
from .channel import WHOLE, Channel, Frame, NotInFrame, Size, Split
from .maps import Map, X
from .pieces import pieces_by_level
from .shapes import Shape, checked_shape, numbered, sides_latex
from .strength import Expansion, Strength


class FixedMap(Augmentation):
    """x ↦ gain·x, the same for every copy."""

    keeps_gaussian: ClassVar = True

    def _gain(self, frame: Frame) -> Array:
        raise NotImplementedError

    def moments(self, channel: Channel) -> Channel:
        return channel.then(self._gain(channel.frame))

    def pieces(self, frame: Frame) -> list[Piece] | None:
        gain = self._gain(frame)
        return pieces_by_level(gain, _scaling) if gain.ndim == 1 and len(set(gain.tolist())) <= 4 else None

    def sampler(self, source: Channel) -> Sampler:
        gain = self._gain(source.frame)
        return lambda copies, rng: op.apply(gain, copies)


@dataclass(frozen=True, repr=False, eq=False)
class Linear(FixedMap, Scalable):
    """x ↦ matrix·x: a blur, a projection, a mask or a rescaling.

    Parameters
    ----------
    matrix : a p×p matrix, a vector (its diagonal), or a factor: a number, a SymPy expression, or a
        `sympy.stats` variable, which is drawn once for each copy.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Linear([1, 0, 1])
    Linear(matrix=<3 array>)
    """

    matrix: OperatorLike | Strength
    strength_name: ClassVar = "matrix"

    def __post_init__(self) -> None:
        is_factor = isinstance(self.matrix, sp.Expr) and not self.matrix.is_Matrix
        self._set(matrix=(strength.checked if is_factor else inputs.operator)("matrix", self.matrix))

    def split(self, p: Size) -> Split | None:
        return None if isinstance(self.matrix, np.ndarray) else WHOLE

    def _gain(self, frame: Frame) -> Array:
        return _in_frame("matrix", self.matrix, frame)

    def moments(self, channel: Channel) -> Channel:
        return self.expansion(channel).averaged() if self.variables else super().moments(channel)

    def expanded(self, entering: Expansion) -> Expansion:
        return entering.scaled(self.variables, self.matrix) if self.variables else super().expanded(entering)

    def sampler(self, source: Channel) -> Sampler:
        if not self.variables:
            return super().sampler(source)
        factors = strength.sampler(self.matrix)
        return lambda copies, rng: copies * factors((*copies.shape[:2], 1), rng)

    def definition(self, tex: Tex = latex) -> str:
        if not isinstance(self.matrix, np.ndarray):
            return f"Multiply the row by ${tex(self.matrix)}$.{strength.definition(self.matrix, tex)}"
        return f"Multiply the row by a given {'diagonal ' * (self.matrix.ndim == 1)}matrix."


class Rearrangement(Augmentation):
    """A fixed map that moves coordinates. Indexing gives its moments at no matrix product."""

    keeps_gaussian: ClassVar = True

    def _sources(self, p: int) -> Array:
        """Where each coordinate comes from; −1 for one that becomes 0."""
        raise NotImplementedError

    def split(self, p: Size) -> None:
        return None

    def moments(self, channel: Channel) -> Channel:
        if channel.frame.split or channel.frame.blocks:
            raise NotInFrame
        sources = self._sources(channel.frame.p)
        kept = sources >= 0

        def moved(noise: Array) -> Array:
            return noise[sources] * kept if noise.ndim == 1 else noise[np.ix_(sources, sources)] * np.outer(kept, kept)

        gain = op.dense(channel.gain)[sources] * kept[:, None]
        return replace(channel, gain=gain, common=moved(channel.common), fresh=moved(channel.fresh), variants=())

    def sampler(self, source: Channel) -> Sampler:
        sources = self._sources(source.frame.p)
        return lambda copies, rng: copies.take(sources, axis=-1) * (sources >= 0)


@dataclass(frozen=True, eq=False, repr=False)
class Mirror(Rearrangement):
    """Reverse each image from left to right. For a random mirror, write `OneOf([Mirror(...), None])`.

    Parameters
    ----------
    width : reverse each run of so many coordinates; by default the whole row.
    shape : in place of `width`: (length,), (height, width) or (height, width, channels).

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Mirror(shape=(16, 16))
    Mirror(shape=[16, 16])
    """

    width: int | None = None
    shape: Shape | None = None

    def __post_init__(self) -> None:
        if self.width is not None and self.shape is not None:
            raise InvalidInput("give Mirror a width or a shape, not both")
        if self.width is not None:
            self._set(width=inputs.whole("width", self.width))
        if self.shape is not None:
            self._set(shape=checked_shape(self.shape))

    def _sources(self, p: int) -> Array:
        width = self.width or p
        if p % width:
            raise InvalidInput(f"width = {width} does not divide p = {p}")
        image = numbered(self.shape or (p // width, width), p)
        return np.flip(image, min(image.ndim - 1, 1)).ravel()

    def definition(self, tex: Tex = latex) -> str:
        if self.shape:
            return f"Reverse the {sides_latex(self.shape)} array from left to right."
        return "Reverse the order of the coordinates" + (f" in each run of {self.width}." if self.width else ".")


@dataclass(frozen=True, repr=False, eq=False)
class Band(FixedMap):
    """Zero band number `index` out of `bands` consecutive bands of coordinates."""

    index: int
    bands: int

    def split(self, p: Size) -> Split:
        return _into_bands(p, self.bands)

    def _gain(self, frame: Frame) -> Array:
        if frame.split:
            return frame.by_sector([int(j != self.index) for j in range(self.bands)])
        kept = np.ones(frame.p)
        kept[frame.p * self.index // self.bands : frame.p * (self.index + 1) // self.bands] = 0
        return frame.operator(kept)

    def definition(self, tex: Tex = latex) -> str:
        return f"Set to zero band {self.index + 1} of {self.bands} equal bands of consecutive coordinates."


@lru_cache(maxsize=16)
def _into_bands(p: Size, bands: int) -> Split:
    """Kept, since each of a Cutout's many bands asks for it."""
    edges = [p * sp.Rational(j, bands) if isinstance(p, sp.Basic) else p * j // bands for j in range(bands + 1)]
    shares = tuple((b - a) / p for a, b in itertools.pairwise(edges))
    return Split(tuple(f"band {j + 1}" for j in range(bands)), shares, shares)


@dataclass(frozen=True, repr=False, eq=False)
class Moments(Augmentation):
    """Any augmentation with the given second moments, on the model's covariance. It is simulated as Gaussian.

    Parameters
    ----------
    shared, fresh, cross : C = Cov[φ₁(x), φ₂(x)], D = Var φ(x) − C and A = Cov[φ(x), x]. Each is a number or a
        symbol (a multiple of I), a vector (a diagonal) or a matrix.
    shares : the relative sizes of consecutive sectors of the coordinates. Each moment may then list a value for
        each sector.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Moments(shared=0.64, fresh=0.16, cross=0.8)  # those of Crop(0.2)
    Moments(shared=0.64, fresh=0.16, cross=0.8)
    """

    shared: OperatorLike
    fresh: OperatorLike
    cross: OperatorLike
    shares: Sequence[Scalar] | None = None
    shares_noise: ClassVar = True
    keeps_gaussian: ClassVar = True

    def __post_init__(self) -> None:
        if self.shares is None:
            self._set(
                shared=inputs.semidefinite("shared", self.shared),
                fresh=inputs.semidefinite("fresh", self.fresh),
                cross=inputs.operator("cross", self.cross),
            )
            return
        self._set(shares=inputs.proportions("shares", self.shares))
        for name, low in (("shared", 0), ("fresh", 0), ("cross", -np.inf)):
            given = getattr(self, name)
            values = tuple(given) if inputs.is_list(given) else (given,) * len(self.shares)
            if len(values) != len(self.shares):
                raise InvalidInput(f"{name} must have one value for each of the {len(self.shares)} shares")
            self._set(**{name: tuple(inputs.scalar(name, value, low) for value in values)})

    def split(self, p: Size) -> Split | None:
        if self.shares:
            return Split(tuple(f"sector {j + 1}" for j in range(len(self.shares))), self.shares, self.shares)
        return None if any(isinstance(value, np.ndarray) for value in self._leaves) else WHOLE

    def _operator(self, name: str, frame: Frame) -> Array:
        """One of the three moments, in the frame."""
        value = getattr(self, name)
        if not self.shares:
            return _in_frame(name, value, frame)
        if frame.split:
            return frame.by_sector(value)
        edges = np.round(np.cumsum([0, *self.shares]) * frame.p).astype(int)
        return frame.operator(np.repeat(value, np.diff(edges)))

    def moments(self, channel: Channel) -> Channel:
        covariance = channel.covariance
        shared, fresh, cross = (self._operator(name, channel.frame) for name in ("shared", "fresh", "cross"))
        if channel.frame.symbolic:
            return channel.then(cross / covariance, fresh, shared - cross**2 / covariance)
        gain = op.product(cross, op.power(covariance, -1))
        if op.size(op.add(op.product(gain, covariance), -cross)) > 1e-7 * op.size(cross):
            raise InvalidInput("no augmentation has these moments: cross is non-zero where x does not vary")
        explained = op.symmetric(op.product(gain, cross.T))
        common, scale = op.add(shared, -explained), max(op.size(shared), op.size(explained))
        if op.size(common) <= 1e-10 * scale:
            return channel.then(gain, fresh)
        lowest = common.min() if common.ndim == 1 else np.linalg.eigvalsh(common)[0]
        if lowest < -1e-9 * scale:
            raise InvalidInput(
                "no augmentation has these moments: shared − cross·covariance⁻¹·crossᵀ is the covariance of "
                f"E[φ(x) | x] about its linear part, but has the negative eigenvalue {lowest:.3g}"
            )
        return channel.then(gain, fresh, common)

    def sampler(self, source: Channel) -> Sampler:
        return gaussian_sampler(self.moments(source))

    def definition(self, tex: Tex = latex) -> str:
        def shown(value: object) -> str:
            if isinstance(value, np.ndarray):
                return "a given matrix"
            if isinstance(value, tuple):
                return ", ".join(f"${tex(x)}$" for x in value) + " on the sectors in turn"
            return f"${tex(value)}$ times the identity"

        return (
            f"Apply any map for which the covariance between two copies is {shown(self.shared)}, the rest of a "
            f"copy's variance is {shown(self.fresh)}, and its covariance with the original is {shown(self.cross)}."
        )


@dataclass(frozen=True, repr=False, eq=False)
class Surrogate(Augmentation):
    """The Gaussian map with the moments that `original` has on features of the given distribution."""

    original: Augmentation
    distribution: str | Empirical = "gaussian"
    shares_noise: ClassVar = True
    keeps_gaussian: ClassVar = True

    @property
    def variables(self) -> tuple[Variable, ...]:
        return ()

    def split(self, p: Size) -> Split | None:
        return self.original.split(p)

    def blocks(self, p: int) -> tuple[range, ...]:
        return self.original.blocks(p)

    def moments(self, channel: Channel) -> Channel:
        result = self.original.after(replace(channel, distribution=self.distribution, checked=False))
        return replace(result, distribution=channel.distribution, gaussian=channel.gaussian, checked=channel.checked)

    def sampler(self, source: Channel) -> Sampler:
        return gaussian_sampler(self.moments(source))

    def definition(self, tex: Tex = latex) -> str:
        return f"Draw Gaussian copies with the second moments of this map: {self.original.definition(tex)}"


def gaussian_sampler(channel: Channel) -> Sampler:
    """Draws Gaussian copies with the channel's moments."""
    gain, common, fresh = channel.gain, op.power(channel.common, 0.5), op.power(channel.fresh, 0.5)

    def draw(copies: Array, rng: Generator) -> Array:
        copies = op.apply(gain, copies)
        if common.any():
            copies += op.apply(common, rng.standard_normal(copies[:, :1].shape))
        if fresh.any():
            copies += op.apply(fresh, rng.standard_normal(copies.shape))
        return copies

    return draw


def _scaling(factor: sp.Expr) -> Map:
    return Map(factor * X)


def _in_frame(name: str, value: OperatorLike, frame: Frame) -> Array:
    """`frame.operator`, with the name of an array whose size is wrong."""
    if isinstance(value, np.ndarray) and len(value) != frame.p:
        raise InvalidInput(f"{name} has size {len(value)}, but the model has p = {frame.p}")
    return frame.operator(value)
