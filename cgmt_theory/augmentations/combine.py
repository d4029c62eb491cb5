"""Augmentations made of others: in sequence, by random choice, or one for each copy."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from ..basics import inputs
from ..basics import operators as op
from ..basics.inputs import Array
from ..basics.tex import latex
from ..errors import InvalidInput, NotCovered, TooLarge
from .augmentation import Augmentation, Sampler, as_augmentation
from .channel import WHOLE, Channel, Split
from .coordinatewise import chained, through_pieces
from .linear import Band, Linear
from .sampled import Sampled, sampled_moments
from .standard import Permutation

MAX_BANDS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class _Combination(Augmentation):
    members: Any

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.members, Sequence) or not self.members:
            raise InvalidInput(f"{name} needs a list of at least one augmentation")
        self._set(members=tuple(as_augmentation(f"each member of {name}", a) for a in self.members))

    def split(self, p: Any) -> Split | None:
        splits = {member.split(p) for member in self.members} - {WHOLE}
        return None if len(splits) > 1 else next(iter(splits), WHOLE)

    def blocks(self, p: int) -> tuple[range, ...]:
        return next(filter(None, (member.blocks(p) for member in self.members)), ())

    def _listed(self, prefixes: Sequence[str]) -> str:
        pairs = zip(prefixes, self.members, strict=True)
        return " ".join(f"({prefix}) {member.definition()}" for prefix, member in pairs)


@dataclass(frozen=True, repr=False, eq=False, init=False)
class Compose(_Combination):
    """The given augmentations, applied left to right."""

    def __init__(self, *members: Any) -> None:
        listed = members[0] if len(members) == 1 and isinstance(members[0], list | tuple) else members
        flat = [inner for a in listed for inner in (a.members if isinstance(a, Compose) else [a])]
        self._set(members=flat)
        self.__post_init__()

    def rebuilt(self, **changes: Any) -> Self:
        return type(self)(*changes["members"])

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

    def branches(self, p: Any) -> tuple[list[Augmentation], Array]:
        options, tables = zip(*(member.branches(p) for member in self.members), strict=True)
        if all(len(listed) == 1 for listed in options):
            return super().branches(p)
        cycle = math.lcm(*map(len, tables))
        table = [
            [math.prod(chances) for chances in itertools.product(*(t[copy % len(t)] for t in tables))]
            for copy in range(cycle)
        ]
        return [Compose(*path) for path in itertools.product(*options)], np.array(table)

    def definition(self) -> str:
        return "Apply in turn: " + self._listed([str(j + 1) for j in range(len(self.members))])

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self.members))})"


@dataclass(frozen=True, repr=False, eq=False)
class OneOf(_Combination):
    """One of the listed augmentations, drawn for each copy; equally likely by default."""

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
        """Averaged over the choice. That is the Gaussian surrogate; `solve` conditions on it instead."""
        options = [(chance, a.after(channel)) for chance, a in zip(self.probabilities, self.members, strict=True)]
        require_one_nonlinear([option for _, option in options])
        gain = op.add(*(chance * option.gain for chance, option in options))
        common = op.add(*(chance**2 * option.common for chance, option in options))
        fresh = op.add(
            *(
                chance * part
                for chance, option in options
                for part in (
                    option.fresh,
                    (1 - chance) * option.common,
                    op.sandwich(op.add(option.gain, -gain), channel.covariance),
                )
            )
        )
        return replace(channel, gain=gain, common=common, fresh=fresh, gaussian=False)

    def sampler(self, source: Channel) -> Sampler:
        samplers = [member.sampler(source) for member in self.members]
        return lambda copies, rng: _by_choice(
            samplers, rng.choice(len(samplers), copies.shape[:2], p=self.probabilities), copies, rng
        )

    def branches(self, p: Any) -> tuple[list[Augmentation], Array]:
        options, tables = zip(*(member.branches(p) for member in self.members), strict=True)
        weighted = [chance * table for chance, table in zip(self.probabilities, tables, strict=True)]
        return [option for listed in options for option in listed], np.hstack(weighted)

    def definition(self) -> str:
        chances = [f"with probability ${latex(chance)}$" for chance in self.probabilities]
        return "For each copy, draw one of: " + self._listed(chances)


@dataclass(frozen=True, repr=False, eq=False)
class Each(_Combination):
    """Every listed augmentation, applied to every original: copy j gets member j, cyclically."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(isinstance(part, Each) for member in self.members for part in member.parts()):
            raise InvalidInput("Each cannot be inside Each; list all the augmentations in one")

    def moments(self, channel: Channel) -> Channel:
        if len(self.members) > 1:
            raise NotCovered("the copies of Each differ in law, so they have no single set of moments")
        return self.members[0].after(channel)

    def sampler(self, source: Channel) -> Sampler:
        samplers = [member.sampler(source) for member in self.members]
        return lambda copies, rng: _by_choice(samplers, np.indices(copies.shape[:2])[1] % len(samplers), copies, rng)

    def branches(self, p: Any) -> tuple[list[Augmentation], Array]:
        options, tables = zip(*(member.branches(p) for member in self.members), strict=True)

        return [option for listed in options for option in listed], block_diag(*tables)

    def definition(self) -> str:
        return "Give each original these copies: " + self._listed([str(j + 1) for j in range(len(self.members))])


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
    """Zero one patch, drawn for each copy: one of so many equal bands, or of the given Boolean masks."""
    if not np.ndim(patches):
        if (bands := inputs.whole("patches", patches)) > MAX_BANDS:
            raise TooLarge(f"Cutout stops at {MAX_BANDS} bands")
        return OneOf([Band(index, bands) for index in range(bands)])
    masks = inputs.array("patches", patches)
    if masks.ndim < 2 or not np.isin(masks, (0, 1)).all():
        raise InvalidInput("patches must be a number of bands, or a list of Boolean masks over the features")
    return OneOf([Linear(1 - mask.ravel()) for mask in masks])


def require_one_nonlinear(options: Sequence[Channel]) -> None:
    if sum(bool(option.common.any()) for option in options) > 1:
        raise NotCovered(
            "at most one of the choices may have a non-linear mean E[φ(x) | x], since the covariance "
            "between two such maps is not among their moments; use simulate"
        )


def _by_choice(samplers: Sequence[Sampler], choices: Array, copies: Array, rng: Generator) -> Array:
    # Each sampler sees whole blocks, since some share a draw among an original's copies.
    result = np.empty_like(copies)
    for index, sampler in enumerate(samplers):
        chosen = choices == index
        if chosen.any():
            result[chosen] = sampler(copies.copy(), rng)[chosen]
    return result
