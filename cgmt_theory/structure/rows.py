"""How the rows of a block take part in its Kronecker terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..augmentations.augmentation import Augmentation
from ..augmentations.strength import Expansion
from ..basics.inputs import Array, Scalar
from .layout import Signal, Term


@dataclass(frozen=True, eq=False)
class Options:
    """Copy a gets one of `maps`, with the probabilities `draws[a % len(draws)]`. A kept original gets the first."""

    maps: Sequence[Augmentation]
    draws: Array


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one origin's blocks. Each draws an option o by `draws`, and the strengths of `expansions[o]`.

    A term in `shared` has R = d·dᵀ, where d is that option's entry times its gain, and a term in `fresh` has
    R = diag of that option's entry. In each of `families`, the pair (o, o′) has R = d·d′ᵀ, where d is the gain of
    the rows that drew o. Rows with their own labels have each R in `given`. A signal has T = d, or T = R·Bᵀ.
    """

    draws: Array
    expansions: Sequence[Expansion]
    chance: Scalar = 1
    label: int = 0
    signals: tuple[Signal, ...] = ()
    shared: dict[Term, Sequence[Scalar]] = field(default_factory=dict)
    fresh: dict[Term, Sequence[Scalar]] = field(default_factory=dict)
    families: list[Term] = field(default_factory=list)
    given: dict[Term, Array] = field(default_factory=dict)
