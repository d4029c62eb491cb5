"""Fixed linear maps, and augmentations known only by their moments."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.tex import latex
from ..errors import InvalidInput
from .augmentation import Augmentation, Piece, Sampler, pieces_by_level
from .channel import WHOLE, Channel, Frame, Split
from .maps import Map, X


@dataclass(frozen=True, repr=False, eq=False)
class Linear(Augmentation):
    """x ↦ matrix·x, the same for every copy: a blur, a projection, or as a vector, a mask."""

    matrix: Any

    def __post_init__(self) -> None:
        self._set(matrix=inputs.operator("matrix", self.matrix))

    def split(self, p: Any) -> Split | None:
        return None if isinstance(self.matrix, np.ndarray) else WHOLE

    def _gain(self, frame: Frame) -> Array:
        return _in_frame("matrix", self.matrix, frame)

    def moments(self, channel: Channel) -> Channel:
        return channel.then(self._gain(channel.frame))

    def pieces(self, frame: Frame) -> list[Piece] | None:
        gain = self._gain(frame)
        return pieces_by_level(gain, _scaling) if gain.ndim == 1 and len(set(gain.tolist())) <= 4 else None

    def sampler(self, source: Channel) -> Sampler:
        gain = self._gain(source.frame)
        return lambda copies, rng: op.apply(gain, copies)

    def definition(self) -> str:
        if not isinstance(self.matrix, np.ndarray):
            return f"Multiply $x$ by ${latex(self.matrix)}$."
        return f"Multiply $x$ by a given {'diagonal ' * (self.matrix.ndim == 1)}matrix."


@dataclass(frozen=True, repr=False, eq=False)
class Mirror(Linear):
    """Reverse each image row of `width` coordinates; by default the whole vector."""

    matrix: Any = field(default=None, init=False, repr=False)
    width: int | None = None

    def __post_init__(self) -> None:
        self._set(width=None if self.width is None else inputs.whole("width", self.width))

    def split(self, p: Any) -> None:
        return None

    def _gain(self, frame: Frame) -> Array:
        width = self.width or frame.p
        if frame.p % width:
            raise InvalidInput(f"width = {width} does not divide p = {frame.p}")
        op.require_dense(frame.p)
        return frame.operator(np.eye(frame.p)[np.arange(frame.p).reshape(-1, width)[:, ::-1].ravel()])

    def definition(self) -> str:
        return "Reverse the order of the coordinates" + (f" in each run of {self.width}." if self.width else ".")


@dataclass(frozen=True, repr=False, eq=False)
class Band(Linear):
    """Zero band number `index` out of `bands` consecutive bands of coordinates."""

    matrix: Any = field(default=None, init=False, repr=False)
    index: int = 0
    bands: int = 1

    def __post_init__(self) -> None:
        pass

    def split(self, p: Any) -> Split:
        edges = [p * sp.Rational(j, self.bands) if isinstance(p, sp.Basic) else p * j // self.bands
                 for j in range(self.bands + 1)]  # fmt: skip
        shares = tuple((b - a) / p for a, b in zip(edges, edges[1:], strict=False))
        return Split(tuple(f"band {j + 1}" for j in range(self.bands)), shares, shares)

    def _gain(self, frame: Frame) -> Array:
        if frame.split:
            return frame.by_sector([int(j != self.index) for j in range(self.bands)])
        kept = np.ones(frame.p)
        kept[frame.p * self.index // self.bands : frame.p * (self.index + 1) // self.bands] = 0
        return frame.operator(kept)

    def definition(self) -> str:
        return f"Set to zero band {self.index + 1} of {self.bands} equal bands of consecutive coordinates."


@dataclass(frozen=True, repr=False, eq=False)
class Moments(Augmentation):
    """An augmentation with C = `shared`, D = `fresh` and A = `cross`, for the model's covariance.

    Each is a number or symbol (a multiple of I), a vector or a matrix. With `shares`, the coordinates
    fall into consecutive sectors of those relative sizes, and each moment may list a value per sector.
    """

    shared: Any
    fresh: Any
    cross: Any
    shares: Any = None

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
            values = tuple(given) if np.ndim(given) else (given,) * len(self.shares)
            if len(values) != len(self.shares):
                raise InvalidInput(f"{name} must have one value for each of the {len(self.shares)} shares")
            self._set(**{name: tuple(inputs.scalar(name, value, low) for value in values)})

    def split(self, p: Any) -> Split | None:
        if self.shares:
            return Split(tuple(f"sector {j + 1}" for j in range(len(self.shares))), self.shares, self.shares)
        return None if any(isinstance(value, np.ndarray) for value in self._leaves()) else WHOLE

    def _operator(self, name: str, frame: Frame) -> Array:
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

    def definition(self) -> str:
        def shown(letter: str, value: Any) -> str:
            if isinstance(value, np.ndarray):
                return f"a given ${letter}$"
            if isinstance(value, tuple):
                return f"${letter} = ({', '.join(map(latex, value))})$ by sector"
            return rf"${letter} = \left({latex(value)}\right) I$"

        parts = shown("C", self.shared), shown("D", self.fresh), shown("A", self.cross)
        return "Apply any map with {}, {} and {}.".format(*parts)


@dataclass(frozen=True, repr=False, eq=False)
class Surrogate(Augmentation):
    """The Gaussian map with the moments that `original` has on features of the given distribution."""

    original: Augmentation
    distribution: Any = "gaussian"

    def split(self, p: Any) -> Split | None:
        return self.original.split(p)

    def blocks(self, p: int) -> tuple[range, ...]:
        return self.original.blocks(p)

    def moments(self, channel: Channel) -> Channel:
        result = self.original.after(replace(channel, distribution=self.distribution, checked=False))
        return replace(result, distribution=channel.distribution, gaussian=channel.gaussian, checked=channel.checked)

    def sampler(self, source: Channel) -> Sampler:
        return gaussian_sampler(self.moments(source))

    def definition(self) -> str:
        return f"Draw Gaussian copies with the second moments of this map: {self.original.definition()}"


def gaussian_sampler(channel: Channel) -> Sampler:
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


def _in_frame(name: str, value: Any, frame: Frame) -> Array:
    if isinstance(value, np.ndarray) and len(value) != frame.p:
        raise InvalidInput(f"{name} has size {len(value)}, but the model has p = {frame.p}")
    return frame.operator(value)
