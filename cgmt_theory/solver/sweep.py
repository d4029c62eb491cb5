"""Solves a sequence of nearby problems, starting each from those before it."""

import itertools
import operator
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import sympy as sp

from ..basics.functions import Own
from ..basics.inputs import Array, is_finite_real
from ..model.model import Model
from ..model.parameters import Key, Parameter, parameter
from ..structure.geometry import Geometry
from ..symbolic.problem import Problem
from .extrapolation import extrapolation
from .fixed_point import FixedPoint
from .newton import State
from .root import Root
from .solve import checked_root, equations_of

_HISTORY, _LINES = 14, 8  # the points of a line, and the lines of a grid, that predict the next


class _Point(NamedTuple):
    value: object
    root: Root


class _Line(NamedTuple):
    """Points that differ in one parameter. `place` holds the values of the others."""

    place: tuple[object, ...]
    points: dict[Hashable, _Point]


class Sweep:
    """Keeps the roots so far, and the last geometry."""

    def __init__(self, tolerance: float | None = None, comparing: bool = False) -> None:
        """If it is only `comparing` points, a coarse Sobol rule serves, since they all share its error."""
        self.tolerance, self.comparing = tolerance, comparing
        self._lines = [_Line((), {})]
        self._last: Root | None = None
        self._geometry: Geometry | None = None

    def solve(self, problem: Problem, value: object = None, place: tuple[object, ...] = ()) -> Root:
        """`value` is that of the parameter which changes from point to point, and `place` those of any others."""
        equations = equations_of(problem, self._geometry)
        self._geometry = equations.geometry
        if not (self._last and _alike(self._last.equations, equations)):
            self._lines, self._last = [_Line(place, {})], None
        if not _identical(place, self._lines[-1].place):
            beside = [x for x in self._lines[-_LINES:] if _identical(x.place[:-1], place[:-1])]
            self._lines = [*beside, _Line(place, {})]
        value = value if is_finite_real(value) else None
        start = self._start(self._last.state, equations, value) if self._last else None
        tolerance = 0.1 if self.comparing and not equations.exact else self.tolerance
        self._last = checked_root(equations, tolerance, start)
        self._lines[-1].points[value] = _Point(value, self._last)
        return self._last

    def _start(self, last: State, equations: FixedPoint, value: float | None) -> State:
        """The earlier lines predict this one, and the errors of that prediction are extrapolated along it."""
        *earlier, line = self._lines
        if value is None:
            return replace(last)
        recent = [x for x in itertools.islice(reversed(line.points.values()), _HISTORY) if x.value is not None]
        beside = [x for x in earlier[::-1] if value in x.points and all(y.value in x.points for y in recent)]
        across = np.zeros((1 + len(recent), len(last.x)))
        if beside:
            table = np.array(
                [[x.points[at].root.state.x for at in (value, *(y.value for y in recent))] for x in beside]
            )
            roots = [x.points[value].root for x in beside]
            weights = _weights(equations, line.place[-1], roots, [x.place[-1] for x in beside], table[:, 0])
            across = np.tensordot(weights, table, 1)
            last = min((last, roots[0].state), key=lambda state: replace(state, x=across[0]).drift())
        if not recent:
            return replace(last, x=across[0] if beside else last.x)
        errors = np.array([x.root.state.x for x in recent]) - across[1:]
        weights = _weights(equations, value, [x.root for x in recent], [x.value for x in recent], errors)
        return replace(last, x=across[0] + weights @ errors)


def _weights(equations: FixedPoint, value: object, roots: list[Root], values: list[object], known: Array) -> Array:
    """Of the earlier `roots`, nearest first. A parameter of the system shows a share as it was rounded."""
    points, positions = [equations, *(root.equations for root in roots)], [value, *values]
    if all(x.compiled is equations.compiled for x in points):
        varying = [x for x in zip(*(x.parameters.values() for x in points), strict=True) if x[0] != x[1]]
        positions = list(varying[0]) if len(varying) == 1 else positions
    finite = list(itertools.takewhile(is_finite_real, positions))
    return extrapolation(cast(list[float], finite), known)


def _identical(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    """The user's values may be arrays, which have no plain equality."""
    return all(map(operator.is_, first, second))


def _alike(first: FixedPoint, second: FixedPoint) -> bool:
    """Whether they have the same unknowns, so that one's root can start the other."""
    places = ([(x.role, x.owner) for x in equations.compiled.free] for equations in (first, second))
    same = first.compiled is second.compiled or (
        next(places) == next(places) and first.layout.sizes == second.layout.sizes
    )
    return same and first.options == second.options and first.anchor == second.anchor and type(first) is type(second)


def parameter_of(problem: Problem, key: Key) -> Parameter:
    assert isinstance(problem.source, Model)
    own = {x.name for x in problem.expression.atoms(sp.Symbol) if not isinstance(x, Own)}
    found = parameter(problem.source, key, own)
    return (
        replace(found, value=problem.values[found.name]) if found.is_symbol and found.name in problem.values else found
    )


def varied(problem: Problem, key: Key) -> Callable[[object], Problem]:
    """The problem as a function of one of its parameters."""
    found = parameter_of(problem, key)
    if found.is_symbol:
        problem = replace(problem, values={name: x for name, x in problem.values.items() if name != found.name})
    return lambda value: problem.with_model(found.set(value))
