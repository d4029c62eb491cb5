"""Augmentations made of others: in sequence, by random choice, or one for each copy."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from ..basics import inputs
from ..basics.inputs import Array
from ..basics.tex import Tex, latex
from ..errors import InvalidInput, NotCovered, TooLarge
from .augmentation import (
    Augmentation,
    Branches,
    Identity,
    Sampler,
    Size,
    as_augmentation,
    averaged,
    merged,
    require_few,
    weighted,
)
from .channel import WHOLE, Channel, Split
from .coordinatewise import chained, through_pieces
from .linear import Band, Linear
from .mixup import Mixup
from .sampled import Sampled, sampled_moments
from .standard import Permutation

MAX_BANDS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class _Combination(Augmentation):
    members: Any

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not inputs.is_list(self.members) or not len(self.members):
            raise InvalidInput(f"{name} needs a list of at least one augmentation")
        self._set(members=tuple(as_augmentation(f"each member of {name}", a) for a in self.members))
        if any(isinstance(member, Mixup) for member in self.members):
            raise NotCovered(f"Mixup cannot be inside {name}: it must be the model's whole augmentation")

    def split(self, p: Size) -> Split | None:
        splits = [split for member in self.members if (split := member.split(p)) != WHOLE] or [WHOLE]
        return splits[0] if splits.count(splits[0]) == len(splits) else None

    def blocks(self, p: int) -> tuple[range, ...]:
        return next(filter(None, (member.blocks(p) for member in self.members)), ())

    def _listed(self, tex: Tex, prefixes: Sequence[str]) -> str:
        pairs = zip(prefixes, self.members, strict=True)
        return " ".join(f"({prefix}) {member.definition(tex)}" for prefix, member in pairs)


@dataclass(frozen=True, repr=False, eq=False, init=False)
class _Listing(_Combination):
    """Takes its members one by one, or as a list."""

    def __init__(self, *members: Augmentation | None | Sequence[Augmentation | None]) -> None:
        self._set(members=members[0] if len(members) == 1 and inputs.is_list(members[0]) else members)
        self.__post_init__()

    def rebuilt(self, **changes: Any) -> Self:
        return type(self)(changes.get("members", self.members))


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Compose(_Listing):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(members=tuple(step for member in self.members for step in member.steps))
        uses = Counter(name for member in self.members for name in {x.name for x in member.variables})
        if repeated := [name for name, count in uses.items() if count > 1]:
            raise InvalidInput(
                f"the variable {repeated[0]} is the strength of two members of Compose; each member draws its own, "
                "so give each a variable with a name of its own"
            )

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
        return "Apply in turn: " + self._listed(tex, [str(j + 1) for j in range(len(self.members))])

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self.members))})"


@dataclass(frozen=True, repr=False, eq=False)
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

    probabilities: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.members)
        given = [1 / count] * count if self.probabilities is None else self.probabilities
        self._set(probabilities=inputs.proportions("probabilities", given))
        if len(self.probabilities) != count:
            raise InvalidInput(f"probabilities has {len(self.probabilities)} entries for {count} augmentations")
        if any(isinstance(part, Each) for member in self.members for part in member.parts()):
            raise InvalidInput("Each cannot be inside OneOf; put OneOf inside Each")

    def moments(self, channel: Channel) -> Channel:
        return averaged(channel, self.members, self.probabilities)

    def sampler(self, source: Channel) -> Sampler:
        choose = _Chooser(self.members, source)
        return lambda copies, rng: choose(
            rng.choice(len(self.members), copies.shape[:2], p=self.probabilities), copies, rng
        )

    def branches(self, p: Size) -> Branches:
        return weighted(zip(self.probabilities, (member.branches(p) for member in self.members), strict=True))

    def definition(self, tex: Tex = latex) -> str:
        chances = [f"with probability ${tex(chance)}$" for chance in self.probabilities]
        return "For each copy, draw one of: " + self._listed(tex, chances)


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Each(_Listing):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(isinstance(part, Each) for member in self.members for part in member.parts()):
            raise InvalidInput("Each cannot be inside Each; list all the augmentations in one")

    def moments(self, channel: Channel) -> Channel:
        if len(self.members) > 1:
            raise NotCovered("the copies of Each differ in law, so they have no single set of moments")
        return self.members[0].after(channel)

    def sampler(self, source: Channel) -> Sampler:
        choose = _Chooser(self.members, source)
        return lambda copies, rng: choose(np.indices(copies.shape[:2])[1] % len(self.members), copies, rng)

    def branches(self, p: Size) -> Branches:
        options, tables = zip(*(member.branches(p) for member in self.members), strict=True)
        require_few(sum(map(len, options)))
        return merged([option for listed in options for option in listed], block_diag(*tables))

    def definition(self, tex: Tex = latex) -> str:
        return "Give each original these copies: " + self._listed(tex, [str(j + 1) for j in range(len(self.members))])


def cycle(augmentation: Augmentation) -> int:
    """After how many copies the members of every `Each` in it repeat."""
    return math.lcm(*(len(part.members) for part in augmentation.parts() if isinstance(part, Each)))


def _in_turn(steps: Sequence[Augmentation]) -> Augmentation:
    """Their composition in its shortest form, so that equal ones compare equal."""
    steps = [step for step in steps if not isinstance(step, Identity)] or [Identity()]
    return steps[0] if len(steps) == 1 else Compose(steps)


def _followed_by(first: Branches, second: Branches) -> Branches:
    require_few(len(first.options) * len(second.options))
    copies = math.lcm(len(first.chances), len(second.chances))
    before, after = (np.tile(x.chances, (copies // len(x.chances), 1)) for x in (first, second))
    options = [_in_turn(pair) for pair in itertools.product(first.options, second.options)]
    return merged(options, (before[:, :, None] * after[:, None, :]).reshape(copies, -1))


def _through_non_linear(members: list[Augmentation], channel: Channel) -> tuple[Channel, list[Augmentation]]:
    """The moments after `members`, but for the permutations returned, which commute with what followed them."""
    frame, before, chain, postponed = channel.frame, list(members), list[Augmentation](), list[Augmentation]()
    while before:
        if before[-1].pieces(frame) is not None:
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


def Cutout(patches: Any) -> OneOf:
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
        if (bands := inputs.whole("patches", patches)) > MAX_BANDS:
            raise TooLarge(f"Cutout stops at {MAX_BANDS} bands")
        return OneOf([Band(index, bands) for index in range(bands)])
    masks = inputs.array("patches", patches)
    if masks.ndim < 2 or not np.isin(masks, (0, 1)).all():
        raise InvalidInput("patches must be a number of bands, or a list of Boolean masks over the features")
    return OneOf([Linear(1 - mask.ravel()) for mask in masks])


class _Chooser:
    """Gives each copy the member chosen for it."""

    def __init__(self, members: Sequence[Augmentation], source: Channel) -> None:
        self.samplers = [member.sampler(source) for member in members]
        self.needs_blocks = [any(part.shares_noise for part in member.parts()) for member in members]

    def __call__(self, choices: Array, copies: Array, rng: Generator) -> Array:
        result = np.empty_like(copies)
        for index in np.unique(choices):
            chosen, sampler = choices == index, self.samplers[index]
            if self.needs_blocks[index]:
                result[chosen] = sampler(copies.copy(), rng)[chosen]
            else:
                result[chosen] = sampler(copies[chosen][:, None], rng)[:, 0]
        return result
