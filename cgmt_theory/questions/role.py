"""What a parameter does, found by trying values: where it may go, what it moves, and what is then rounded."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..basics import inputs
from ..basics.frozen import Record
from ..basics.functions import Own
from ..basics.inputs import NotInFrame, Unrounded
from ..errors import CGMTError, InvalidInput
from ..model.model import Model
from ..model.parameters import Key, Parameter, Place, contents, replaced
from ..solver.sweep import parameter_of
from ..structure.geometry import geometry
from ..symbolic.problem import Problem

_TRIED = (0.5, 0.25, 1.0, 2.0, 0.01, 0.0, -0.5, -2.0, 10.0, -10.0, 100.0, 1e4)
_FAR = 1e9  # a range that reaches this counts as unbounded


@dataclass(frozen=True)
class Share:
    """A share that the model rounds up to a whole number out of `total` coordinates."""

    place: Place
    total: int

    def of(self, model: Model) -> float:
        return float(dict(contents(model))[self.place])

    def rounded(self, model: Model) -> float:
        return inputs.count(self.of(model), self.total) / self.total


def shares_of(model: Model) -> list[Share]:
    """Those of a model without symbols."""
    inside = dict(contents(model))
    owners = ((place, inside.get(place[:-1])) for place, value in inside.items() if isinstance(value, float))
    totals = ((place, owner.rounding_total(model.p)) for place, owner in owners if isinstance(owner, Augmentation))
    return [Share(place, total) for place, total in totals if total]


def unrounded(model: Model, shares: Mapping[Share, float]) -> Model:
    """With exactly these shares, whether or not they are whole numbers of coordinates."""
    for share, value in shares.items():
        holder = replaced(model.bound, share.place, Unrounded(np.clip(value, 0, 1)))
        model = model.replace(**{str(share.place[0]): getattr(holder, str(share.place[0]))})
    return model


def needs_whole_coordinates(model: Model, shares: Iterable[Share]) -> bool:
    """Whether the coordinates differ, so that a part of one has no meaning."""
    try:
        geometry(unrounded(model, dict.fromkeys(shares, 0.5)).bound)
    except NotInFrame:
        return True
    return False


def differences(first: Model, second: Model) -> list[Place]:
    """The arguments in which two models of the same make differ."""
    other = dict(contents(second))

    def same(one: object, two: object) -> bool:
        if isinstance(one, tuple) and isinstance(two, tuple):
            return all(map(same, one, two))
        return one is two or isinstance(one, Record) or bool(np.all(one == two))  # a record's parts follow it

    return [place for place, value in contents(first) if not same(value, other.get(place))]


@dataclass(frozen=True)
class Role:
    """One parameter of a problem, all of whose other symbols have values."""

    problem: Problem
    key: Key

    @cached_property
    def parameter(self) -> Parameter:
        return parameter_of(self.problem, self.key)

    @property
    def name(self) -> str:
        return self.parameter.name

    def model(self, value: float) -> Model:
        """The model at that value, with numbers in place of its symbols."""
        return self.parameter.set(value).bound

    def accepts(self, value: float) -> bool:
        try:
            self.model(value)
        except CGMTError:
            return False
        return True

    def is_isolated(self, value: float) -> bool:
        """Whether the model takes this whole number, but nothing between it and the next."""
        return self.accepts(value) and not any(self.accepts(value + step) for step in (-0.25, -1e-3, 1e-3, 0.25))

    def first(self, holds: Callable[[float], bool]) -> float:
        """A value for which `holds`: the model's own, if it can be."""
        own = self.parameter.value
        own = (own,) if isinstance(own, int | float) and math.isfinite(own) else ()
        for value in (*own, *_TRIED):
            if holds(value):
                return value
        self.model(own[0] if own else _TRIED[0])  # the model says best what is wrong
        raise InvalidInput(f"give {self.name} a value inside its range, or bounds")

    @cached_property
    def typical(self) -> float:
        value = self.parameter.value
        if isinstance(value, sp.Basic):  # an argument that is written with symbols, or a function
            value = value.subs({x: 1 for x in value.free_symbols if not isinstance(x, Own)})
        if isinstance(value, bool) or not (isinstance(value, int | float | None) or getattr(value, "is_number", False)):
            raise InvalidInput(f"{self.name} is not a single number; write it with a symbol, or sweep it with curve")
        return self.first(self.accepts)

    @cached_property
    def whole(self) -> bool:
        """Whether it counts something. m does, but only p/m enters, so it need not be rounded."""
        return self.is_isolated(self.typical) and not self.accepts(Unrounded(self.typical + 0.5))

    @cached_property
    def examples(self) -> list[Model]:
        """The model at a typical value, and at some values near it."""
        near = (self.typical + step * (abs(self.typical) or 1) for step in (0, 1e-3, -1e-3, 1))
        return [self.model(value) for value in near if self.accepts(value)]

    @cached_property
    def moved(self) -> set[Place]:
        """The arguments that change with it."""
        return {place for other in self.examples[1:] for place in differences(self.examples[0], other)}

    @cached_property
    def shares(self) -> list[Share]:
        return [share for share in shares_of(self.examples[0]) if share.place in self.moved]

    @cached_property
    def stepped(self) -> bool:
        """Whether the model exists only at separate values."""
        return self.whole or bool(self.shares and needs_whole_coordinates(self.examples[0], self.shares))

    def neighbours(self, value: float) -> list[float]:
        """The nearest values on each side that need no rounding."""
        sides = (math.floor, math.ceil)
        if self.is_isolated(self.typical):
            return sorted({side(value) for side in sides})
        counts = ((x, side(x.of(self.model(value)) * x.total)) for x in self.shares for side in sides)
        return sorted({self.value_for(share, count, value) for share, count in counts}) or [value]

    def value_for(self, share: Share, count: int, near: float) -> float:
        """The value at which `share` is `count` coordinates, or else the nearest that comes to it."""

        def gap(value: float) -> float:
            return share.of(self.model(value)) * share.total - count

        found, step = near, 1e-6 * (abs(near) or 1)
        step = step if self.accepts(found + step) else -step
        for _ in range(100):  # the secant method, held inside the parameter's range
            if not self.accepts(found + step):
                step /= 2
            elif (before := gap(found)) == (after := gap(found + step)):
                break
            else:
                found, step = found + step, step * after / (before - after)
        # The share is rounded up, so an error in the last digit would cost a whole coordinate.
        tidy = (round(found, 15), round(found, 6), found - 1e-12, found + 1e-12)
        return next((x for x in tidy if self.accepts(x) and share.rounded(self.model(x)) == count / share.total), found)


def end_of(holds: Callable[[float], bool], start: float, direction: int) -> float:
    """The last value for which `holds`, going from `start` in the given direction; it may be infinite."""
    inside, step = start, direction * (abs(start) or 1)
    while holds(inside + step):
        inside, step = inside + step, 8 * step
        if abs(inside) > _FAR * max(abs(start), 1):
            return direction * math.inf
    for _ in range(55):
        step /= 2
        inside += step * holds(inside + step)
    tidy = float(f"{round(inside, 12):.9g}") + 0.0
    return tidy if holds(tidy) else inside
