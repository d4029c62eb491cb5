"""The best penalty and the best strength of an augmentation."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..basics import inputs
from ..basics.frozen import Frozen
from ..basics.inputs import Array
from ..basics.tables import Table, Tabular
from ..errors import InvalidInput, NoMinimiser, NotConverged
from ..solver.solution import Solution, as_problem, root_of, solution_of
from ..solver.sweep import Sweep, varied
from ..symbolic.problem import Problem
from .continuous import Continuous, continuous

_RANGES = {"lam": (1e-4, 1e4), "l1": (1e-3, 1e1), "scale": (0.0, 5.0)}
_GOALS = ("test_error", "test_log_loss")


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Tabular):
    """`baseline` is the model without augmentation, with its own penalties tuned in the same way."""

    values: Mapping[str, float]
    solution: Solution
    output: str
    at_bound: tuple[str, ...]
    baseline: "Optimum | None" = None

    @property
    def best(self) -> float:
        return float(getattr(self.solution, self.output))

    @property
    def gain(self) -> float:
        """How much lower the output is than the baseline's."""
        return self.baseline.best - self.best if self.baseline else 0.0

    def _table(self) -> Table:
        columns = [self, *filter(None, [self.baseline])]
        rows = [(name, *(x.values.get(name, "") for x in columns)) for name in self.values]
        header = ("", "best", "without augmentation")[: len(columns) + 1]
        edge = f"; at the end of its range: {', '.join(self.at_bound)}" if self.at_bound else ""
        return f"Lowest {self.output}{edge}", [header, *rows, (self.output, *(x.best for x in columns))]


def tune(
    subject: Any, *parameters: Any, output: str = "test_error", bounds: Mapping[Any, Any] | None = None
) -> Optimum:
    """Minimise `output` over up to three parameters, by default over lam. `bounds` gives (low, high) by name."""
    problem, output = as_problem(subject), inputs.choice("output", output, _GOALS)
    if len(parameters) > 3:
        raise InvalidInput("tune takes at most three parameters")
    given = {getattr(key, "name", key): pair for key, pair in (bounds or {}).items()}
    found = [continuous(problem, key) for key in parameters or ["lam"]]
    if unknown := set(given) - {x.name for x in found}:
        raise InvalidInput(f"bounds names {unknown.pop()!r}, which is not being tuned")
    ranges = [_range(x, given, problem) for x in found]
    values = _minimise(problem, found, ranges, output)
    # A share that is rounded up to whole coordinates is tried on both sides.
    candidates = itertools.product(*(x.neighbours(value) for x, value in zip(found, values, strict=True)))
    solutions = {}
    for candidate in candidates:
        changed = problem
        for x, value in zip(found, candidate, strict=True):
            changed = varied(changed, x.key)(value)
        with contextlib.suppress(NoMinimiser):
            solutions[candidate] = solution_of(root_of(changed))
    if not solutions:
        raise NoMinimiser("no minimiser exists at the best whole number of coordinates; take lam > 0")
    best = min(solutions, key=lambda candidate: getattr(solutions[candidate], output))
    at_bound = tuple(
        x.name
        for x, value, ends in zip(found, values, ranges, strict=True)
        if np.isclose(value, ends, 1e-6, 1e-9).any()
    )
    names = Frozen({x.name: value for x, value in zip(found, best, strict=True)})
    return Optimum(names, solutions[best], output, at_bound, _baseline(problem, found, given, output))


def _baseline(problem: Problem, found: list[Continuous], bounds: Mapping[str, Any], output: str) -> Optimum | None:
    model: Any = problem.source
    if model.augmentation is None:
        return None
    plain = problem.with_model(unaugmented(model))
    penalties = [x.name for x in found if x.key in ("lam", "l1")]
    with contextlib.suppress(NoMinimiser):
        if penalties:
            return tune(plain, *penalties, output=output, bounds={x: bounds[x] for x in penalties if x in bounds})
        return Optimum({}, solution_of(root_of(plain)), output, ())
    return None


def unaugmented(model: Any) -> Any:
    weights = None if model.weights is None else model.row_weights.mean(1, keepdims=True)
    return model.replace(augmentation=None, k=1, keep_original=False, weights=weights)


def _range(found: Continuous, given: Mapping[str, Any], problem: Problem) -> tuple[float, float]:
    if found.name in given:
        if np.shape(given[found.name]) != (2,):
            raise InvalidInput(f"bounds for {found.name} must be a pair (low, high)")
        low, high = (inputs.real(f"bounds for {found.name}", x, found.low, found.high) for x in given[found.name])
        if low >= high:
            raise InvalidInput(f"bounds for {found.name} must have low < high")
        return low, high
    if found.high == 1:
        return 0.0, 0.99
    if found.key in _RANGES:
        model: Any = problem.source
        copies = model.k if found.key != "scale" and not model.average_copies else 1
        return _RANGES[found.key][0], _RANGES[found.key][1] * copies
    raise InvalidInput(f"give the range of {found.name}, as bounds={{{found.name!r}: (low, high)}}")


def _minimise(problem: Problem, found: list[Continuous], ranges: list[tuple[float, float]], output: str) -> list[float]:
    """A coarse grid, then a trust region on quadratic models, both on the unit cube."""
    from scipy.optimize import minimize

    solver = Sweep()

    def values_at(point: Array) -> list[float]:
        return [
            float(low * (high / low) ** t if low > 0 and high > 30 * low else low + (high - low) * t)
            for t, (low, high) in zip(np.clip(point, 0, 1), ranges, strict=True)
        ]

    def interpolated(changed: Problem, pending: list[tuple[Continuous, float]]) -> float:
        if not pending:
            return float(getattr(solution_of(solver.solve(changed)), output))
        (x, value), *rest = pending
        tried = x.neighbours(value) if x.stepped else [value]
        return float(np.interp(value, tried, [interpolated(x.at(changed)(v), rest) for v in tried]))

    def objective(point: Array) -> float:
        try:
            return interpolated(problem, list(zip(found, values_at(point), strict=True)))
        except (NoMinimiser, NotConverged):
            return 10.0

    side = np.linspace(0.1, 0.9, 5 if len(found) == 1 else 3)
    start = min(map(np.array, itertools.product(side, repeat=len(found))), key=objective)
    options = {"initial_tr_radius": 0.15, "final_tr_radius": 3e-4, "maxfev": 30 * len(found)}
    result = minimize(objective, start, method="COBYQA", bounds=[(0, 1)] * len(found), options=options)
    if result.fun == 10.0:
        raise NotConverged("no value in the range could be solved; give other bounds")
    return values_at(result.x)
