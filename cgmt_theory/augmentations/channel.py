"""Second moments of an augmentation, and the basis that they are written in."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.inputs import Array, NotInFrame, Operator, Scalar, Unrounded, count, require_vectors
from ..basics.laws import Empirical
from ..basics.variables import FEATURES

Size: TypeAlias = int | sp.Expr  # p: a symbol in a derivation


@dataclass(frozen=True)
class Split:
    """A few eigenspaces (sectors) on which an augmentation's moments are constant, whatever p is."""

    names: tuple[str, ...]
    shares: Sequence[Scalar]
    signal: Sequence[Scalar]  # how a constant β* divides its squared norm among them
    rotated: bool = False  # not spanned by coordinates
    owner: Hashable = None  # tells apart rotated sectors that only happen to have the same shares


WHOLE = Split(("all coordinates",), (1,), (1,))


def first_share(share: Scalar, p: Size) -> Split:
    """The first ⌈share·p⌉ coordinates, and the rest."""
    realised = count(share, p) / p
    shares = (realised, 1 - realised)
    return Split(("the coordinates acted on", "the other coordinates"), shares, shares)


def whole_count(share: Scalar, total: int) -> int:
    """`count`, where coordinates must be listed one by one, which an unrounded share does not allow."""
    if isinstance(share, Unrounded):
        raise NotInFrame
    return count(share, total)


@dataclass(frozen=True, eq=False)
class Frame:
    """The basis of the operators: a `Split`'s sectors, or the p coordinates.

    With `blocks`, each listed run of coordinates is rotated to its mean (first) and its contrasts.
    A frame whose p is a symbol holds SymPy expressions in object arrays.
    """

    p: Size
    split: Split | None = None
    blocks: tuple[range, ...] = ()

    def __post_init__(self) -> None:
        if self.split is None:
            require_vectors(self.p)

    @property
    def symbolic(self) -> bool:
        return not isinstance(self.p, int)

    @property
    def rotated(self) -> bool:
        return self.split.rotated if self.split else bool(self.blocks)

    @property
    def shares(self) -> Array:
        return self.by_sector(self.split.shares) if self.split else np.full(self.p, 1 / self.p)

    def by_sector(self, values: Sequence[Scalar]) -> Array:
        return np.array(values, dtype=object if self.symbolic else float)

    def operator(self, value: Operator) -> Array:
        """A multiple of the identity, or an operator given in coordinates, in this frame."""
        if not isinstance(value, np.ndarray):
            return self.by_sector([value] * len(self.split.shares)) if self.split else np.full(self.p, float(value))
        if self.split or (self.blocks and (value.ndim == 2 or any(np.ptp(value[b]) for b in self.blocks))):
            raise NotInFrame
        return value

    def marked(self, mask: Array) -> Array:
        """1 on the coordinates of a Boolean mask and 0 elsewhere, in this frame."""
        return self.operator(mask.astype(float))

    def vector(self, value: Array) -> Array:
        """A vector given in coordinates, in this frame."""
        if self.split:
            raise NotInFrame
        rotated = value.copy()
        for block in self.blocks:  # the reflection that swaps the first axis with the block's mean
            normal = np.full(len(block), len(block) ** -0.5)
            normal[0] -= 1
            rotated[block] -= normal * (2 * (normal @ value[block]) / (normal @ normal))
        return rotated

    def constant_vector(self) -> Array:
        """The vector of ones, or one with the same squared norm in each sector."""
        if not self.split:
            return self.vector(np.ones(self.p))
        shares = self.shares
        return np.sqrt(self.by_sector(self.split.signal) / np.where(shares > 0, shares, 1))


@dataclass(frozen=True, eq=False)
class Channel:
    """φ(x) = gain·x + (noise common to an original's copies) + (fresh noise), up to second moments.

    Moments that were estimated carry `variants`: other estimates whose spread measures their error.
    """

    frame: Frame
    covariance: Array
    gain: Array
    common: Array
    fresh: Array
    distribution: str | Empirical = "gaussian"  # as `Model.feature_law` gives it
    gaussian: bool = True  # whether φ maps Gaussian rows to jointly Gaussian rows
    checked: bool = True  # whether to refuse maps that two moments do not decide
    variants: tuple["Channel", ...] = ()
    amplification: float = 1.0  # of a variant that was moved only part of the way

    @classmethod
    def identity(cls, frame: Frame, covariance: Operator, distribution: str | Empirical = "gaussian") -> "Channel":
        zero = frame.operator(0)
        return cls(frame, frame.operator(covariance), frame.operator(1), zero, zero, distribution)

    @property
    def cross(self) -> Array:
        """A = Cov[φ(x), x]."""
        return op.product(self.gain, self.covariance)

    @property
    def shared(self) -> Array:
        """C = Cov[φ₁(x), φ₂(x)]."""
        return op.add(op.sandwich(self.gain, self.covariance), self.common)

    @property
    def total(self) -> Array:
        """Var φ(x) = C + D."""
        return op.add(self.shared, self.fresh)

    @property
    def untouched(self) -> bool:
        return bool(self.gain.ndim == 1 and (self.gain == 1).all() and not (self.common.any() or self.fresh.any()))

    @property
    def law_is_known(self) -> bool:
        """Whether the output is Gaussian, or has independent coordinates of the features' distribution."""
        if self.distribution == "gaussian":
            return self.gaussian
        return self.untouched and self.covariance.ndim == 1 and self.distribution in FEATURES

    def then(
        self, gain: Array, fresh: Array | None = None, common: Array | None = None, gaussian: bool = True
    ) -> "Channel":
        """Followed by a map with mean `gain` that adds noise, uncorrelated with its input."""

        def passed(noise: Array, added: Array | None) -> Array:
            return op.sandwich(gain, noise) if added is None else op.add(op.sandwich(gain, noise), added)

        return replace(
            self,
            gain=op.product(gain, self.gain),
            common=passed(self.common, common),
            fresh=passed(self.fresh, fresh),
            gaussian=self.gaussian and gaussian,
            variants=(),
        )
