"""The paper's augmentations: noise, cropping, sign flipping and permutations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import inputs
from ..basics import operators as op
from ..basics.coordinates import Coordinates, Mask, indices, mask
from ..basics.functions import Own
from ..basics.inputs import Array, Scalar
from ..basics.tex import Tex, factor, latex
from ..basics.variables import Variable
from ..errors import InvalidInput
from . import strength
from .augmentation import Augmentation, Branches, OnWholeCoordinates, Piece, Sampler, Scalable
from .channel import WHOLE, Channel, Frame, NotInFrame, Size, Split, first_share, whole_count
from .maps import Map, X
from .pieces import pieces_by_level
from .strength import Expansion, FreshPart, Strength

CONTRAST_SHARE = Own("gamma", positive=True)
_KEYS_AT_ONCE = 2**15  # few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Scalable):
    """x + scale·ε, with ε standard normal.

    Parameters
    ----------
    scale : the standard deviation. A number, a SymPy expression, or a `sympy.stats` variable, which is
        drawn once for each copy.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> from sympy import stats
    >>> ct.Noise(stats.Uniform("s", 0, 1))
    Noise(scale=(s ~ Uniform(0, 1)))
    """

    scale: Strength
    notation: ClassVar = {"scale": "tau"}
    strength_name: ClassVar = "scale"
    keeps_gaussian: ClassVar = True

    def __post_init__(self) -> None:
        self._set(scale=strength.checked("scale", self.scale, 0))

    def moments(self, channel: Channel) -> Channel:
        one, variance = channel.frame.operator(1), channel.frame.operator(strength.mean(self.scale**2))
        return channel.then(one, variance, gaussian=not self.variables)

    def expanded(self, entering: Expansion) -> Expansion:
        if not self.variables:
            return super().expanded(entering)
        return entering.scaled(self.variables, sp.S.One, [FreshPart(self.scale**2, entering.channel.frame.operator(1))])

    def pieces(self, frame: Frame) -> list[Piece]:
        return pieces_by_level(frame.operator(self.scale), _noise_map)

    def sampler(self, source: Channel) -> Sampler:
        scales = strength.sampler(self.scale)

        def add_noise(copies: Array, rng: Generator) -> Array:
            copies += scales((*copies.shape[:2], 1), rng) * rng.standard_normal(copies.shape)
            return copies

        return add_noise

    def definition(self, tex: Tex = latex) -> str:
        return (
            f"Add independent Gaussian noise of standard deviation ${tex(self.scale)}$ to each coordinate."
            + strength.definition(self.scale, tex)
        )


@dataclass(frozen=True, eq=False, repr=False)
class _OnShare(OnWholeCoordinates):
    """Acts on the coordinates in `always`, and on a `fraction` of the rest."""

    fraction: Strength
    always: Coordinates = ()
    notation: ClassVar = {"fraction": "r"}
    strength_name: ClassVar = "fraction"

    def __post_init__(self) -> None:
        always = () if self.always is None else indices("always", self.always)
        self._set(fraction=strength.checked("fraction", self.fraction, 0, 1), always=always)

    @property
    def _names_coordinates(self) -> bool:
        """A mask does even if it marks none, since its length must be checked."""
        return bool(self.always) or isinstance(self.always, Mask)

    def _rest(self, p: int) -> tuple[Array, Array, int]:
        """The mask of `always`, the other coordinates, and how many of those it acts on."""
        always = mask("always", self.always, p)
        rest = np.flatnonzero(~always)
        return always, rest, inputs.count(self.fraction, len(rest))

    def rounding_total(self, p: int) -> int:
        return max(p - int(mask("always", self.always, p).sum()), 1) if self.always else p

    def _how_many(self, tex: Tex) -> str:
        """In LaTeX, the number of the other coordinates that it acts on."""
        total = f"({tex('p')} - {len(self.always)})" if self.always else tex("p")
        return rf"$\lceil {factor(self.fraction, tex)} \, {total} \rceil$"

    @staticmethod
    def _multiplied(channel: Channel, mean: Array, variance: Array) -> Channel:
        """Each coordinate times an independent factor."""
        fresh = variance * op.diagonal(channel.total)
        return channel.then(mean, fresh, gaussian=not variance.any())


class Crop(_OnShare):
    """Zero ⌈fraction·p⌉ coordinates, drawn anew for each copy, without rescaling.

    Parameters
    ----------
    fraction : a number between 0 and 1, a SymPy expression, or a `sympy.stats` variable, which is drawn once
        for each copy.
    always : coordinates to zero in every copy, by number or as a Boolean mask. `fraction` is then a share of
        the rest.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Crop(0.2, always=[0, 1])
    Crop(fraction=0.2, always=[0, 1])
    """

    def split(self, p: Size) -> Split | None:
        return None if self._names_coordinates else WHOLE

    def _continuous_branches(self, p: Size) -> Branches:
        """The moments are polynomials in the share, so it is left unrounded."""
        return Augmentation.branches(self, p)

    def _zeroed(self, frame: Frame) -> Array:
        """The probability that each coordinate is zeroed."""
        if not self._names_coordinates:
            return frame.operator(inputs.count(self.fraction, frame.p) / frame.p)
        always, rest, count = self._rest(frame.p)
        return frame.operator(np.where(always, 1.0, count / max(len(rest), 1)))

    def moments(self, channel: Channel) -> Channel:
        if self.variables:
            return self.expansion(channel).averaged()
        zeroed = self._zeroed(channel.frame)
        return self._multiplied(channel, 1 - zeroed, zeroed * (1 - zeroed))

    def expanded(self, entering: Expansion) -> Expansion:
        if not self.variables:
            return super().expanded(entering)
        masked = self.at(0).expanded(entering) if self.always else entering
        total = [FreshPart(masked.gain**2, masked.channel.shared), *masked.fresh]
        share = self.fraction
        added = [FreshPart(share * (1 - share) * part.factor, op.diagonal(part.matrix)) for part in total]
        masked = replace(masked, channel=replace(masked.channel, gaussian=False))
        return masked.scaled(self.variables, 1 - share, added)

    def pieces(self, frame: Frame) -> list[Piece]:
        return pieces_by_level(self._zeroed(frame), _crop_map)

    def _fixed_sampler(self, source: Channel) -> Sampler:
        always, _, count = self._rest(source.frame.p)
        zeroed = count + always.sum()

        def crop(copies: Array, rng: Generator) -> Array:
            for part in np.array_split(copies, math.ceil(copies.size / _KEYS_AT_ONCE) or 1):
                keys = rng.random(part.shape)
                keys[..., always] = -1
                if zeroed:
                    part *= keys > np.partition(keys, zeroed - 1, axis=-1)[..., zeroed - 1, None]
            return copies

        return crop

    def definition(self, tex: Tex = latex) -> str:
        given = f"{len(self.always)} given coordinates, and " if self.always else ""
        return (
            f"Set to zero {given}{self._how_many(tex)} coordinates chosen uniformly at random for each copy, "
            f"without rescaling.{strength.definition(self.fraction, tex)}"
        )


class SignFlip(_OnShare):
    """Give the first ⌈fraction·p⌉ coordinates independent random signs.

    Parameters
    ----------
    fraction : a number between 0 and 1, a SymPy expression, or a `sympy.stats` variable, which is drawn once
        for each copy.
    always : further coordinates to treat so, by number or as a Boolean mask. `fraction` is then a share of
        the rest.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.SignFlip(0.2)
    SignFlip(fraction=0.2)
    """

    def split(self, p: Size) -> Split | None:
        return None if self._names_coordinates or self.variables else first_share(self.fraction, p)

    def _flipped(self, frame: Frame) -> Array:
        """1 on the flipped coordinates, and 0 elsewhere."""
        if frame.split:
            return frame.by_sector([1, 0])
        flipped, rest, _ = self._rest(frame.p)
        flipped[rest[: whole_count(self.fraction, len(rest))]] = True
        return frame.marked(flipped)

    def _fixed_moments(self, channel: Channel) -> Channel:
        flipped = self._flipped(channel.frame)
        return self._multiplied(channel, 1 - flipped, flipped)

    def pieces(self, frame: Frame) -> list[Piece]:
        flipped = self._flipped(frame) != 0
        return [Piece(flipped, _FLIP, {}), Piece(~flipped, Map(), {})]

    def _fixed_sampler(self, source: Channel) -> Sampler:
        flipped = self._flipped(source.frame).astype(bool)

        def flip(copies: Array, rng: Generator) -> Array:
            copies *= 1 - 2 * (rng.integers(2, size=copies.shape, dtype=np.int8) & flipped)
            return copies

        return flip

    def definition(self, tex: Tex = latex) -> str:
        given = f"{len(self.always)} given coordinates, and " if self.always else ""
        return (
            f"Multiply {given}the first {self._how_many(tex)} {'other ' * bool(self.always)}coordinates "
            f"by independent, uniformly random signs.{strength.definition(self.fraction, tex)}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Permutation(OnWholeCoordinates):
    """Permute the first ⌈fraction·g⌉ coordinates in each group of g consecutive ones.

    Parameters
    ----------
    groups : the number of equal groups, or a list of their sizes.
    fraction : a number between 0 and 1, a SymPy expression, or a `sympy.stats` variable, which is drawn once
        for each copy and serves all its groups.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Permutation(groups=50, fraction=0.8)
    Permutation(groups=50, fraction=0.8)
    """

    groups: int | Sequence[int] | sp.Expr
    fraction: Strength = 1.0
    notation: ClassVar = {"fraction": "r"}
    strength_name: ClassVar = "fraction"

    def __post_init__(self) -> None:
        if inputs.is_list(self.groups):
            self._set(groups=tuple(inputs.whole("groups", size) for size in self.groups))
        else:
            clean = inputs.scalar if inputs.is_symbolic(self.groups) else inputs.whole
            self._set(groups=clean("groups", self.groups))
        self._set(fraction=strength.checked("fraction", self.fraction, 0, 1))

    def _totals(self, p: int) -> Iterable[int]:
        return {size for size, _ in self._sizes(p)}

    def _sizes(self, p: Size) -> list[tuple[Size, Size]]:
        """Each group size, with the number of consecutive groups that have it."""
        symbolic = isinstance(p, sp.Basic)
        if isinstance(self.groups, Sequence):
            if not symbolic and sum(self.groups) != p:
                raise InvalidInput(f"groups has sizes that sum to {sum(self.groups)}, not to p = {p}")
            return [(size, 1) for size in self.groups]
        if not symbolic and p % self.groups:
            raise InvalidInput(f"groups = {self.groups} does not divide p = {p}; list the groups' sizes")
        return [(p / self.groups if symbolic else p // self.groups, self.groups)]

    def split(self, p: Size) -> Split | None:
        if self.variables:
            return None
        names = ("the contrasts among the permuted coordinates", "the group means and unpermuted coordinates")
        if isinstance(p, sp.Basic):
            share: Scalar = CONTRAST_SHARE
        else:
            sizes = self._sizes(p)
            share = sum(times * max(inputs.count(self.fraction, g) - 1, 0) for g, times in sizes) / p
        return Split(names, (share, 1 - share), (0, 1), rotated=True, owner=(self.groups, self.fraction))

    def rounding_total(self, p: int) -> int:
        return max(self._totals(p))

    def blocks(self, p: int) -> tuple[range, ...]:
        if self.variables:
            return ()
        sizes = [size for size, times in self._sizes(p) for _ in range(times)]
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        runs = (range(a, a + whole_count(self.fraction, g)) for a, g in zip(starts, sizes, strict=True))
        return tuple(run for run in runs if len(run) > 1)

    def _fixed_moments(self, channel: Channel) -> Channel:
        frame, total = channel.frame, channel.total
        if frame.split:
            contrasts = frame.by_sector([1, 0])
        elif not (blocks := self.blocks(frame.p)):
            return channel
        elif frame.blocks == blocks:
            contrasts = np.zeros(frame.p)
            contrasts[[j for block in blocks for j in block[1:]]] = 1
        elif frame.blocks:
            raise NotInFrame
        else:
            return channel.then(*self._dense_moments(op.dense(total), blocks), gaussian=False)
        return channel.then(1 - contrasts, contrasts * total, gaussian=False)

    @staticmethod
    def _dense_moments(total: Array, blocks: tuple[range, ...]) -> tuple[Array, Array]:
        """The mean map and the fresh covariance, for an input of any covariance `total`."""
        mean, fresh = np.eye(len(total)), np.zeros_like(total)
        for block in blocks:
            square, size = np.ix_(block, block), len(block)
            contrasts = np.eye(size) - 1 / size
            mean[square] = 1 / size
            fresh[square] = contrasts * (contrasts * total[square]).sum() / (size - 1)
        return mean, fresh

    def _fixed_sampler(self, source: Channel) -> Sampler:
        blocks = self.blocks(source.frame.p)

        def permute(copies: Array, rng: Generator) -> Array:
            for block in blocks:
                run = copies[..., block.start : block.stop]
                rng.permuted(run, axis=-1, out=run)
            return copies

        return permute

    def definition(self, tex: Tex = latex) -> str:
        groups = f"${len(self.groups)}$" if isinstance(self.groups, tuple) else f"${tex(self.groups)}$ equal"
        return (
            rf"Split the coordinates into {groups} groups, and in each group permute the first ones, "
            f"a share ${tex(self.fraction)}$ rounded up, uniformly at random."
        ) + strength.definition(self.fraction, tex)


def _noise_map(scale: sp.Expr) -> Map:
    noise = Variable(sp.Dummy(real=True), "Normal", (sp.S.Zero, scale))
    return Map(X + noise.symbol, (noise,))


def _multiplied_by(chances: dict[int, sp.Expr]) -> Map:
    """x times a factor with those probabilities."""
    drawn = Variable.finite(chances)
    return Map(drawn.symbol * X, (drawn,))


def _crop_map(zeroed: sp.Expr) -> Map:
    return _multiplied_by({0: zeroed, 1: 1 - zeroed})


_FLIP = _multiplied_by({-1: sp.S.Half, 1: sp.S.Half})
