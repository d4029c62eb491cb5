"""What every augmentation provides: its action on data, its moments and its definition."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import operators as op
from ..basics.frozen import Record
from ..basics.inputs import Array, Operator, Scalar
from ..basics.laws import Empirical
from ..basics.tex import Tex, latex
from ..basics.variables import Variable
from ..errors import InvalidInput, NotCovered, TooLarge
from . import strength
from .channel import WHOLE, Channel, Frame, Size, Split
from .maps import Map
from .strength import Expansion, FreshPart

MAX_OPTIONS = 2000

# Takes copies of shape (originals, k, p), which it may overwrite, and returns them augmented.
Sampler = Callable[[Array, Generator], Array]


class Piece(NamedTuple):
    """The map that acts on each of some coordinates, and the values of its parameters."""

    where: Array
    function: Map
    values: Mapping[sp.Symbol, float]


class Branches(NamedTuple):
    """Plain augmentations, and a row of their probabilities for each copy in turn."""

    options: list["Augmentation"]
    chances: Array


class Augmentation(Record):
    """A random map of one row. A new one defines `moments`, `sampler` and `definition`."""

    notation: ClassVar[Mapping[str, str]] = {}  # the symbol that stands for each numeric field
    shares_noise: ClassVar[bool] = False  # whether its sampler draws anything once for all copies of an original
    keeps_gaussian: ClassVar[bool] = False  # whether Gaussian rows stay so, given the choices and strengths drawn

    def split(self, p: Size) -> Split | None:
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
        return all(part.linear for part in self._leaves if isinstance(part, Augmentation))

    def pieces(self, frame: Frame) -> list[Piece] | None:
        """Its maps, if it treats the coordinates independently, at least as p grows. It must draw no strength."""
        return None

    def sampler(self, source: Channel) -> Sampler:
        """The real augmentation, for originals described by `source` in coordinates."""
        raise NotImplementedError

    def definition(self, tex: Tex = latex) -> str:
        """One sentence of LaTeX that says exactly what is done to a copy. `tex` prints its symbols."""
        raise NotImplementedError

    def branches(self, p: Size) -> Branches:
        """The plain augmentations that it chooses among, without repeats, and their probabilities."""
        return Branches([self], np.ones((1, 1)))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The strengths that it draws for each copy."""
        found = (x.variables if isinstance(x, Augmentation) else strength.variables(x) for x in self._leaves)
        return tuple(dict.fromkeys(variable for variables in found for variable in variables))

    @cached_property
    def depth(self) -> int:
        """The most augmentations and choices that one copy passes through."""
        return 1

    @property
    def steps(self) -> tuple["Augmentation", ...]:
        """What it applies in turn."""
        return (self,)

    def expansion(self, source: Channel) -> Expansion:
        """The moments of one of `branches`' options, given the strengths that it draws."""
        if not self.variables:
            return Expansion.of(self.after(source))
        steps = self.steps
        first = next(index for index, step in enumerate(steps) if step.variables)
        return Expansion.through(self.before(first).after(source), [step.expanded for step in steps[first:]])

    def before(self, step: int) -> "Augmentation":
        """The first so many of its `steps`."""
        return self if step else Identity()

    def expanded(self, entering: Expansion) -> Expansion:
        """`entering`, followed by this map, whose fresh noise is affine in the second moments of its input."""
        channel = entering.channel
        zero = channel.frame.operator(0)
        silent = replace(channel, gain=zero, common=zero, fresh=zero)
        added = self.moments(silent) if self.linear else None
        if added is None or (entering.gain != 1 and not strength.vanishes(added.common)):
            raise NotCovered(
                f"{self!r} is not linear and follows a drawn strength, so its moments are no polynomial in "
                "that strength; apply it first, draw from a few values with OneOf, or use simulate"
            )

        def caused(by: Channel) -> Array:
            return strength.difference(by.fresh, added.fresh)

        result = self.moments(channel)
        parts = [FreshPart(x.factor, caused(self.moments(replace(silent, fresh=x.matrix)))) for x in entering.fresh]
        parts += [FreshPart(entering.gain**2, caused(result)), FreshPart(sp.S.One, added.fresh)]
        return replace(entering, channel=replace(result, fresh=zero), fresh=tuple(parts))

    def after(self, channel: Channel) -> Channel:
        """`moments`, carried through the channel's variants too."""
        if not channel.variants:
            return self.moments(channel)
        result = self.moments(replace(channel, variants=()))
        return replace(result, variants=result.variants + tuple(map(self.moments, channel.variants)))

    def parts(self) -> Iterator["Augmentation"]:
        """Itself and every augmentation inside it."""
        yield self
        for value in self._leaves:
            if isinstance(value, Augmentation):
                yield from value.parts()

    def _averaged_over_branches(self, channel: Channel) -> Channel:
        options, chances = self.branches(channel.frame.p)
        return averaged(channel, [x.after(channel) for x in options], chances[0])

    def _repr_latex_(self) -> str:
        return self.definition()


class Scalable(Augmentation):
    """An augmentation with one strength, which may be drawn anew for each copy."""

    strength_name: ClassVar[str]

    @property
    def strength(self) -> Scalar:
        return getattr(self, self.strength_name)

    def at(self, value: Scalar) -> "Scalable":
        """With another strength."""
        return self.rebuilt(**{self.strength_name: value})

    def branches(self, p: Size) -> Branches:
        if not self.variables:
            return super().branches(p)
        outcomes = strength.finite_outcomes(self.strength, require_few)
        return weighted((chance, self.at(value)._continuous_branches(p)) for value, chance in outcomes)

    def _continuous_branches(self, p: Size) -> Branches:
        """A continuous strength stays in its option."""
        return super().branches(p)


class OnWholeCoordinates(Scalable):
    """Its strength is a share, which is rounded up to whole coordinates. So a drawn one chooses among fixed ones."""

    def _fixed_moments(self, channel: Channel) -> Channel:
        raise NotImplementedError

    def _fixed_sampler(self, source: Channel) -> Sampler:
        raise NotImplementedError

    def moments(self, channel: Channel) -> Channel:
        return self._averaged_over_branches(channel) if self.variables else self._fixed_moments(channel)

    def _totals(self, p: int) -> Iterable[int]:
        """The numbers of coordinates that its share is a share of."""
        return [self.rounding_total(p) or 1]

    def _levels(self, p: int) -> Array:
        """The shares that need no rounding."""
        return np.unique(np.concatenate([np.arange(total + 1) / total for total in self._totals(p)]))

    def _continuous_branches(self, p: Size) -> Branches:
        """One option for each whole number of coordinates."""
        if not self.variables:
            return super()._continuous_branches(p)
        if isinstance(p, sp.Basic) or not strength.is_numeric(self.strength):
            raise NotCovered(
                f"{self!r} has one option for each number of coordinates, so it needs a Model, "
                "with p and with values for its symbols"
            )
        low, high = strength.extent(self.strength)
        require_few(int(max(self._totals(p)) * (high - low)))
        levels = self._levels(p)
        levels = levels[levels.searchsorted(low) : levels.searchsorted(high) + 1]
        require_few(len(levels) - 1)
        chances = np.diff(strength.distribution_function(self.strength, levels), prepend=0)
        possible = chances > 1e-14
        options: list[Augmentation] = [self.at(level) for level in levels[possible]]
        return Branches(options, chances[None, possible] / chances[possible].sum())

    def sampler(self, source: Channel) -> Sampler:
        if not self.variables:
            return self._fixed_sampler(source)
        levels, draw = self._levels(source.frame.p), strength.sampler(self.strength)
        return by_choice(
            lambda shape, rng: levels.searchsorted(draw(shape, rng) * (1 - 1e-14)),
            lambda choice: self.at(levels[choice]).sampler(source),
        )


class Identity(Augmentation):
    """What `None` stands for inside `Compose`, `OneOf` and `Each`."""

    keeps_gaussian: ClassVar = True

    def moments(self, channel: Channel) -> Channel:
        return channel

    def pieces(self, frame: Frame) -> list[Piece]:
        return [Piece(frame.operator(1) != 0, Map(), {})]

    def sampler(self, source: Channel) -> Sampler:
        return lambda copies, rng: copies

    def definition(self, tex: Tex = latex) -> str:
        return "Leave the row unchanged."

    def __repr__(self) -> str:
        return "None"


def augment_chosen(sampler: Sampler, copies: Array, chosen: Array, rng: Generator, whole: bool = False) -> None:
    """Augments the marked copies in place. A sampler that shares noise among them needs the blocks `whole`."""
    copies[chosen] = sampler(copies.copy(), rng)[chosen] if whole else sampler(copies[chosen][:, None], rng)[:, 0]


def by_choice(
    choose: Callable[[tuple[int, ...], Generator], Array], sampler: Callable[[int], Sampler], whole: Container[int] = ()
) -> Sampler:
    """Draws a number for each copy, and gives the copy to the sampler of that number."""

    def apply(copies: Array, rng: Generator) -> Array:
        choices = choose(copies.shape[:2], rng)
        for choice in np.unique(choices):
            augment_chosen(sampler(choice), copies, choices == choice, rng, choice in whole)
        return copies

    return apply


def require_few(options: int) -> None:
    if options > MAX_OPTIONS:
        raise TooLarge(
            f"the augmentation chooses among at least {options} maps, and the theory stops at {MAX_OPTIONS}; "
            "offer fewer choices, or use simulate"
        )


def merged(options: Sequence[Augmentation], chances: Array) -> Branches:
    """With the probabilities of equal options added."""
    columns: dict[Augmentation, Array] = {}
    for option, column in zip(options, chances.T, strict=True):
        columns[option] = columns[option] + column if option in columns else column
    return Branches(list(columns), np.stack(list(columns.values()), axis=1))


def weighted(choices: Iterable[tuple[Scalar, Branches]]) -> Branches:
    """The branches of a random choice among several."""
    options: list[Augmentation] = []
    tables = []
    for chance, branches in choices:
        options += branches.options
        tables.append(chance * branches.chances)
        require_few(len(options))
    return merged(options, np.hstack(tables))


def averaged(channel: Channel, options: Sequence[Channel], chances: Iterable[Scalar]) -> Channel:
    """The moments of a random choice. They are its Gaussian surrogate; `solve` conditions on the choice instead."""
    results = list(zip(chances, options, strict=True))
    require_one_nonlinear(options)
    gain = op.add(*(chance * result.gain for chance, result in results))
    common = op.add(*(chance**2 * result.common for chance, result in results))
    fresh = channel.frame.operator(0)
    for chance, result in results:
        spread = op.sandwich(op.add(result.gain, -gain), channel.covariance)
        fresh = op.add(fresh, chance * op.add(result.fresh, (1 - chance) * result.common, spread))
    return replace(channel, gain=gain, common=common, fresh=fresh, gaussian=False)


def require_one_nonlinear(options: Sequence[Channel]) -> None:
    if sum(bool(option.common.any()) for option in options) > 1:
        raise NotCovered(
            "at most one of the choices may have a non-linear mean E[φ(x) | x], since the covariance "
            "between two such maps is not among their moments; use simulate"
        )


def as_augmentation(name: str, value: object) -> Augmentation:
    """The user's argument, with None as the identity."""
    if value is None:
        return Identity()
    if not isinstance(value, Augmentation):
        hint = "; wrap a NumPy function in Sampled" if callable(value) and not isinstance(value, type) else ""
        raise InvalidInput(f"{name} must be an augmentation such as Crop(0.2), or None, not {value!r}{hint}")
    return value


def in_coordinates(p: int, covariance: Operator, distribution: str | Empirical) -> Channel:
    """Unaugmented originals, as samplers want them."""
    return Channel.identity(Frame(p), covariance, distribution)
