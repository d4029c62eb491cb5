"""Augmentations made of others: in sequence, by random choice, or one for each copy."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ..basics import inputs
from ..basics.inputs import Array, Scalar
from ..basics.laws import Empirical
from ..basics.tex import Tex, latex
from ..errors import InvalidInput, NotCovered, TooLarge
from .augmentation import (
    Augmentation,
    Branches,
    Identity,
    Sampler,
    as_augmentation,
    averaged,
    by_choice,
    merged,
    require_few,
    weighted,
)
from .channel import WHOLE, Channel, Size, Split
from .linear import Band, Linear, Surrogate
from .mixup import Mixup
from .pieces import chained, through_pieces
from .sampled import Sampled, sampled_moments
from .standard import Permutation

_MAX_BANDS = 1000
_MAX_DEPTH = 100


@dataclass(frozen=True, repr=False, eq=False, init=False)
class _Combination(Augmentation):
    """Takes its members one by one, or as a list."""

    members: tuple[Augmentation, ...]
    keeps_gaussian: ClassVar = True  # but for what its members do

    def __init__(self, *members: Augmentation | None | Sequence[Augmentation | None]) -> None:
        name, listed = type(self).__name__, members[0] if len(members) == 1 and inputs.is_list(members[0]) else members
        if not len(listed):
            raise InvalidInput(f"{name} needs a list of at least one augmentation")
        self._set(members=self._checked(tuple(as_augmentation(f"each member of {name}", x) for x in listed)))
        if any(isinstance(member, Mixup) for member in self.members):
            raise NotCovered(f"Mixup cannot be inside {name}: it must be the model's whole augmentation")
        if self.depth > _MAX_DEPTH:
            raise TooLarge(f"a copy may pass through at most {_MAX_DEPTH} augmentations and choices in turn")

    @cached_property
    def depth(self) -> int:
        depths = [member.depth for member in self.members]
        return sum(depths) if isinstance(self, Compose) else 1 + max(depths)

    def _checked(self, members: tuple[Augmentation, ...]) -> tuple[Augmentation, ...]:
        """A choice among its members cannot hold one that tells the copies apart."""
        if any(isinstance(part, Each) for member in members for part in member.parts()):
            raise InvalidInput(f"Each cannot be inside {type(self).__name__}; make one Each the outermost")
        return members

    def rebuilt(self, **changes: object) -> Self:
        return type(self)(*(self.arguments | changes).values())  # type: ignore[arg-type]

    def split(self, p: Size) -> Split | None:
        splits = [split for member in self.members if (split := member.split(p)) != WHOLE] or [WHOLE]
        return splits[0] if splits.count(splits[0]) == len(splits) else None

    def blocks(self, p: int) -> tuple[range, ...]:
        return next(filter(None, (member.blocks(p) for member in self.members)), ())

    def _listed(self, tex: Tex, prefixes: Sequence[str] = ()) -> str:
        """The members' definitions, each after its prefix, which is by default its number."""
        pairs = zip(prefixes or range(1, len(self.members) + 1), self.members, strict=True)
        return " ".join(f"({prefix}) {member.definition(tex)}" for prefix, member in pairs)

    def _choosing(self, source: Channel, choose: Callable[[tuple[int, ...], Generator], Array]) -> Sampler:
        """Gives each copy the member whose number `choose` draws for it."""
        samplers = [member.sampler(source) for member in self.members]
        whole = [index for index, x in enumerate(self.members) if any(part.shares_noise for part in x.parts())]
        return by_choice(choose, samplers.__getitem__, whole)


class Compose(_Combination):
    """The given augmentations, applied left to right.

    Parameters
    ----------
    *members : augmentations, or one list of them. None leaves a copy unchanged.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Compose(ct.Crop(0.2), ct.Noise(0.5))
    Compose(Crop(fraction=0.2), Noise(scale=0.5))
    """

    def _checked(self, members: tuple[Augmentation, ...]) -> tuple[Augmentation, ...]:
        """With those of any `Compose` among them in its place."""
        members = tuple(step for member in members for step in member.steps)
        uses = Counter(name for member in members for name in {x.name for x in member.variables})
        if repeated := [name for name, count in uses.items() if count > 1]:
            raise InvalidInput(
                f"the variable {repeated[0]} is the strength of two members of Compose; each member draws its own, "
                "so give each a variable with a name of its own"
            )
        return members

    @property
    def steps(self) -> tuple[Augmentation, ...]:
        return self.members

    def before(self, step: int) -> Augmentation:
        return _in_turn(self.members[:step])

    def moments(self, channel: Channel) -> Channel:
        """A non-linear map needs the law of its input, so all up to the last one is treated as a whole."""
        last = max((i + 1 for i, member in enumerate(self.members) if not member.linear), default=0)
        head, tail = list(self.members[:last]), list(self.members[last:])
        if len(head) > 1:
            channel, postponed = _through_non_linear(head, channel)
            head, tail = [], postponed + tail
        for member in head + tail:
            channel = member.after(channel)
        return channel

    def sampler(self, source: Channel) -> Sampler:
        samplers = [member.sampler(source) for member in self.members]

        def in_sequence(copies: Array, rng: Generator) -> Array:
            for sampler in samplers:
                copies = sampler(copies, rng)
            return copies

        return in_sequence

    def branches(self, p: Size) -> Branches:
        return reduce(_followed_by, (member.branches(p) for member in self.members))

    def definition(self, tex: Tex = latex) -> str:
        return "Apply in turn: " + self._listed(tex)

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self.members))})"


@dataclass(frozen=True, repr=False, eq=False, init=False)
class OneOf(_Combination):
    """One of the listed augmentations, drawn for each copy.

    Parameters
    ----------
    members : a list of augmentations. None leaves a copy unchanged.
    probabilities : numbers or SymPy expressions that sum to 1; equal by default.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.OneOf([ct.Noise(2), None], probabilities=[0.25, 0.75])
    OneOf(members=[Noise(scale=2), None], probabilities=[0.25, 0.75])
    """

    probabilities: tuple[Scalar, ...]

    def __init__(self, members: Sequence[Augmentation | None], probabilities: Sequence[Scalar] | None = None) -> None:
        if not inputs.is_list(members):
            raise InvalidInput("OneOf needs a list of at least one augmentation")
        super().__init__(members)
        count = len(self.members)
        given = [1 / count] * count if probabilities is None else probabilities
        self._set(probabilities=inputs.proportions("probabilities", given))
        if len(self.probabilities) != count:
            raise InvalidInput(f"probabilities has {len(self.probabilities)} entries for {count} augmentations")

    def moments(self, channel: Channel) -> Channel:
        return averaged(channel, [x.after(channel) for x in self.members], self.probabilities)

    def sampler(self, source: Channel) -> Sampler:
        return self._choosing(source, lambda shape, rng: rng.choice(len(self.members), shape, p=self.probabilities))

    def branches(self, p: Size) -> Branches:
        return weighted(zip(self.probabilities, (member.branches(p) for member in self.members), strict=True))

    def definition(self, tex: Tex = latex) -> str:
        chances = [f"with probability ${tex(chance)}$" for chance in self.probabilities]
        return "For each copy, draw one of: " + self._listed(tex, chances)


class Each(_Combination):
    """Every listed augmentation, applied to every original: copy j gets member j, cyclically.

    Parameters
    ----------
    *members : augmentations, or one list of them. The model's k defaults to their number.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Model(m=100, p=50, augmentation=ct.Each(None, ct.Mirror())).k
    2
    """

    def moments(self, channel: Channel) -> Channel:
        if len(self.members) > 1:
            raise NotCovered("the copies of Each differ in law, so they have no single set of moments")
        return self.members[0].after(channel)

    def sampler(self, source: Channel) -> Sampler:
        return self._choosing(source, lambda shape, rng: np.indices(shape)[1] % len(self.members))

    def branches(self, p: Size) -> Branches:
        options, tables = zip(*(member.branches(p) for member in self.members), strict=True)
        require_few(sum(map(len, options)))
        return merged([option for listed in options for option in listed], block_diag(*tables))

    def definition(self, tex: Tex = latex) -> str:
        return "Give each original these copies: " + self._listed(tex)


def cycle(augmentation: Augmentation) -> int:
    """After how many copies the members of every `Each` in it repeat."""
    return math.lcm(*(len(part.members) for part in augmentation.parts() if isinstance(part, Each)))


def surrogate_of(augmentation: Augmentation, law: str | Empirical, p: int) -> Augmentation:
    """The Gaussian map with its moments on features of that law, copy by copy."""
    if cycle(augmentation) == 1:
        return Surrogate(augmentation, law)
    options, draws = augmentation.branches(p)
    return Each([Surrogate(OneOf(list(itertools.compress(options, row != 0)), row[row != 0]), law) for row in draws])


def _in_turn(steps: Sequence[Augmentation]) -> Augmentation:
    """Their composition in its shortest form, so that equal ones compare equal."""
    steps = [step for step in steps if not isinstance(step, Identity)] or [Identity()]
    return steps[0] if len(steps) == 1 else Compose(steps)


def _followed_by(first: Branches, second: Branches) -> Branches:
    """Each option of the first with each of the second."""
    require_few(len(first.options) * len(second.options))
    copies = math.lcm(len(first.chances), len(second.chances))
    before, after = (np.tile(x.chances, (copies // len(x.chances), 1)) for x in (first, second))
    options = [_in_turn(pair) for pair in itertools.product(first.options, second.options)]
    return merged(options, (before[:, :, None] * after[:, None, :]).reshape(copies, -1))


def _through_non_linear(members: list[Augmentation], channel: Channel) -> tuple[Channel, list[Augmentation]]:
    """The moments after `members`, but for the permutations returned, which commute with what followed them."""
    frame, before, chain, postponed = channel.frame, list(members), list[Augmentation](), list[Augmentation]()
    while before:
        if not before[-1].variables and before[-1].pieces(frame) is not None:
            chain.insert(0, before.pop())
        elif isinstance(before[-1], Permutation) and chain and all(a.split(frame.p) == WHOLE for a in chain):
            postponed.insert(0, before.pop())
        else:
            break
    if chain and all(member.linear for member in before):
        entering = Compose(*before).after(channel) if before else channel
        if entering.law_is_known and not entering.variants:
            return through_pieces(entering, chained(chain, frame)), postponed
    settings = next(((a.samples, a.seed) for a in members[::-1] if isinstance(a, Sampled)), ())
    return sampled_moments(Compose(*members), channel, *settings), []


def Cutout(patches: int | ArrayLike) -> OneOf:
    """Zero one patch, drawn for each copy.

    Parameters
    ----------
    patches : the number of equal bands of consecutive coordinates, at most 1000, or a list of Boolean masks.

    Returns
    -------
    The `OneOf` over the patches, which are equally likely.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Cutout(4).probabilities
    (0.25, 0.25, 0.25, 0.25)
    """
    if not inputs.is_list(patches):
        if (bands := inputs.whole("patches", patches)) > _MAX_BANDS:
            raise TooLarge(f"Cutout stops at {_MAX_BANDS} bands")
        return OneOf([Band(index, bands) for index in range(bands)])
    masks = inputs.array("patches", patches)
    if masks.ndim < 2 or not np.isin(masks, (0, 1)).all():
        raise InvalidInput("patches must be a number of bands, or a list of Boolean masks over the features")
    return OneOf([Linear(1 - mask.ravel()) for mask in masks])
