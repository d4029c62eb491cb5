"""Solves a sequence of nearby problems, starting each from those before it."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from ..basics.functions import Own
from ..model.model import Model
from ..model.parameters import Parameter, parameter
from ..structure.geometry import Geometry
from ..symbolic.problem import Problem
from .fixed_point import FixedPoint
from .newton import State, largest
from .root import Root
from .solve import checked_root, equations_of


class Sweep:
    def __init__(self, tolerance: float | None = None, comparing: bool = False) -> None:
        """If it is only `comparing` points, a coarse Sobol rule serves, since they all share its error."""
        self.tolerance, self.comparing = tolerance, comparing
        self._recent: list[tuple[Any, Root]] = []
        self._geometry: Geometry | None = None

    def solve(self, problem: Problem, value: Any = None) -> Root:
        """`value` is that of the swept parameter, if there is just one."""
        equations = equations_of(problem, self._geometry)
        self._geometry = equations.geometry
        self._recent = [(x, root) for x, root in self._recent if _alike(root.equations, equations)]
        start = self._predicted(equations, value) if self._recent else None
        root = checked_root(equations, 0.1 if self.comparing and not equations.exact else self.tolerance, start)
        self._recent = [*(pair for pair in self._recent[-5:] if pair[0] != value or value is None), (value, root)]
        return root

    def _predicted(self, equations: FixedPoint, value: Any) -> State:
        last = self._recent[-1][1].state
        values, x = self._positions(equations) or [x for x, _ in self._recent] + [value], last.x
        if value is not None and all(isinstance(v, numbers.Real) and math.isfinite(v) for v in values):
            at = [*map(math.log, values)] if min(values) > 0 else values
            known = np.array([root.state.x for _, root in self._recent])
            # The highest degree of extrapolation that still moves less than the degree below it.
            previous_change = 3.0
            for count in range(2, len(at)):
                nodes = at[-count - 1 : -1]
                if len({*nodes, at[-1]}) <= count:
                    break
                guess = [math.prod((at[-1] - b) / (a - b) for b in nodes if b != a) for a in nodes] @ known[-count:]
                if (change := largest(guess - x)) > previous_change:
                    break
                x, previous_change = guess, change
        return replace(last, x=x)

    def _positions(self, equations: FixedPoint) -> list[float]:
        """The one parameter of the system that varies, if there is one. It shows a share as it was rounded."""
        points = [*(root.equations for _, root in self._recent), equations]
        if any(x.compiled is not equations.compiled for x in points):
            return []
        varying = [x for x in zip(*(x.parameters.values() for x in points), strict=True) if len(set(x)) > 1]
        return list(varying[0]) if len(varying) == 1 else []


def _alike(first: FixedPoint, second: FixedPoint) -> bool:
    """Whether they have the same unknowns, so that one's root can start the other."""
    places = ([(x.role, x.owner) for x in equations.compiled.free] for equations in (first, second))
    same = first.compiled is second.compiled or (
        next(places) == next(places) and first.layout.sizes == second.layout.sizes
    )
    return same and first.options == second.options


def parameter_of(problem: Problem, key: Any) -> Parameter:
    assert isinstance(problem.source, Model)
    own = {x.name for x in problem.expression.atoms(sp.Symbol) if not isinstance(x, Own)}
    found = parameter(problem.source, key, own)
    return (
        replace(found, value=problem.values[found.name]) if found.is_symbol and found.name in problem.values else found
    )


def varied(problem: Problem, key: Any) -> Callable[[Any], Problem]:
    """The problem as a function of one of its parameters."""
    found = parameter_of(problem, key)
    if found.is_symbol:
        problem = replace(problem, values={name: x for name, x in problem.values.items() if name != found.name})
    return lambda value: problem.with_model(found.set(value))
