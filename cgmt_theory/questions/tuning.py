"""The best penalty and the best strength of an augmentation."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..basics import inputs
from ..basics.frozen import Frozen
from ..basics.inputs import Array, Unrounded
from ..basics.standing import Standing
from ..basics.tables import Table, Tabular
from ..errors import CGMTError, InvalidInput, NoMinimiser, NotConverged
from ..model.model import Model
from ..model.outputs import CLASS_OUTPUTS
from ..model.parameters import Key, contents, name_of
from ..solver.solution import Solution, solution_of
from ..solver.solve import as_problem, root_of
from ..solver.sweep import Sweep, parameter_of, varied
from ..symbolic.pipeline import model_of
from ..symbolic.problem import Problem
from ..symbolic.system import Solvable
from .role import Role, differences, end_of, unrounded

_GOALS = ("test_error", "balanced_error", "test_log_loss")
_STRONGEST = 5.0  # of an augmentation, for features of unit variance
_FAILED = 10.0  # worse than any output
Range = tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Tabular):
    """What `tune` returns.

    Attributes
    ----------
    values : the best value of each parameter, by name.
    solution : the solution there.
    output : the name of what was minimised.
    at_bound : the parameters whose best value is an end of their range.
    baseline : the model without augmentation in training or testing, tuned over those parameters that still act on it.
    """

    values: Mapping[str, float]
    solution: Solution
    output: str
    at_bound: tuple[str, ...]
    baseline: "Optimum | None" = None

    @property
    def best(self) -> float:
        """The lowest value of the output."""
        return float(getattr(self.solution, self.output))

    @property
    def gain(self) -> float:
        """How much lower the output is than the baseline's."""
        return self.baseline.best - self.best if self.baseline else 0.0

    @property
    def standing(self) -> Standing:
        """How much of the solution is proved."""
        return self.solution.standing

    def to_dict(self) -> dict[str, object]:
        """Plain values, ready for JSON."""
        return {
            "output": self.output,
            "values": dict(self.values),
            "best": self.best,
            "gain": self.gain,
            "at_bound": list(self.at_bound),
            "standing": self.standing.value,
            "solution": self.solution.to_dict(),
            "baseline": self.baseline.to_dict() if self.baseline else None,
        }

    def _table(self) -> Table:
        columns = [self, *filter(None, [self.baseline])]
        by_class = CLASS_OUTPUTS if self.solution.model.asymmetric else ()
        shown = dict.fromkeys([self.output, *by_class, "standing"])
        rows: list[Sequence[object]] = [("", "best", "without augmentation")[: len(columns) + 1]]
        rows += [(name, *(x.values.get(name, "") for x in columns)) for name in self.values]
        rows += [(name, *(getattr(x.solution, name) for x in columns)) for name in shown]
        edge = f"; at the end of its range: {', '.join(self.at_bound)}" if self.at_bound else ""
        return f"Lowest {self.output}{edge}", rows


def tune(
    subject: Solvable,
    *parameters: Key | Sequence[Key],
    output: str = "test_error",
    bounds: Mapping[Key, Range] | Range | None = None,
    tolerance: float | None = None,
) -> Optimum:
    """Minimise an output over up to three parameters, by a coarse grid and then a local search.

    Parameters
    ----------
    subject : a model, or a changed Lagrangian or its derivation.
    parameters : names of arguments of the model or its augmentation, or symbols of yours; by default "lam".
    output : "test_error", "balanced_error" or "test_log_loss".
    bounds : (low, high) for each parameter by name, or one pair for a single parameter. By default a
        parameter goes as far as the model allows, while lam stays within 1e-4 to 1e4, l1 within 1e-3 to 10
        (k times those tops if copies are summed), and an augmentation's strength below 5. With an
        intercept, values are passed over at which its noise at this m exceeds a quarter of the scores' spread.
    tolerance : the relative error of the best solution, as in `solve`.

    Returns
    -------
    The best `values`, the `solution` there, and its `gain` over the tuned model without augmentation.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> best = ct.tune(ct.Model(m=200, p=500, k=10, signal=4, augmentation=ct.Permutation(50)), "lam")
    >>> round(best.best, 3), round(best.gain, 3)
    (0.315, 0.095)
    """
    problem, output = as_problem(subject), inputs.choice("output", output, _GOALS)
    keys = [key for x in parameters for key in (x if isinstance(x, list | tuple) else [x])] or ["lam"]
    names = [name_of(key) for key in keys]
    if len(keys) > 3 or len(set(names)) < len(names):
        raise InvalidInput("tune takes at most three parameters, each once")
    if bounds is not None and not isinstance(bounds, Mapping):
        if len(keys) > 1:
            raise InvalidInput(f"bounds must name its parameter, as in bounds={{{names[0]!r}: (low, high)}}")
        bounds = {names[0]: bounds}
    given = {name_of(key): pair for key, pair in (bounds or {}).items()}
    if unknown := set(given) - set(names):
        raise InvalidInput(f"bounds names {unknown.pop()!r}, which is not being tuned")
    for key, name in zip(keys, names, strict=True):
        if name in given:
            given[name] = _checked(name, given[name])
        # One parameter's range is found with the others at some value.
        if (found := parameter_of(problem, key)).is_symbol and found.value is None:
            problem = varied(problem, key)(sum(given.get(name, (0, 1))) / 2)
    roles = [Role(problem, key) for key in keys]
    ranges = {role.key: _accepted(role, given[role.name]) if role.name in given else _usual(role) for role in roles}
    return replace(_optimum(problem, ranges, output, tolerance), baseline=_baseline(problem, roles, ranges, output))


def unaugmented(model: Model) -> Model:
    """The same data and objective, with each training or test row used once and as it is."""
    weights = None if model.weights is None else model.row_weights.mean(1, keepdims=True)
    return model.replace(
        augmentation=None, k=1, keep_original=False, weights=weights, test_augmentation=None, test_copies=1
    )


def _baseline(problem: Problem, roles: list[Role], ranges: Mapping[Key, Range], output: str) -> Optimum | None:
    """None if nothing is augmented, or no minimiser exists without the augmentation."""
    model = model_of(problem)
    if not (model.augmentation or model.test_augmentation or isinstance(model.k, Mapping)):
        return None
    plain = problem.with_model(unaugmented(model))

    def still_acts(role: Role) -> bool:
        if role.parameter.is_symbol:
            with contextlib.suppress(InvalidInput):
                return parameter_of(plain, role.key).is_symbol
            return False
        first, *others = map(unaugmented, role.examples)
        return any(differences(first, other) for other in others)

    with contextlib.suppress(NoMinimiser):
        return _optimum(plain, {role.key: ranges[role.key] for role in roles if still_acts(role)}, output)
    return None


def _checked(name: str, pair: Range) -> Range:
    if not np.iterable(pair) or len(ends := list(pair)) != 2:
        raise InvalidInput(f"bounds for {name} must be a pair (low, high)")
    low, high = (inputs.real(f"bounds for {name}", x) for x in ends)
    if low >= high:
        raise InvalidInput(f"bounds for {name} must have low < high")
    return low, high


def _accepted(role: Role, ends: Range) -> Range:
    """The ends, if the model takes both."""
    for end in ends:
        try:
            role.model(end)
        except InvalidInput as error:
            raise InvalidInput(f"bounds for {role.name} reach {end:g}, but {error}") from None
    return ends


def _usual(role: Role) -> Range:
    """The values that the model takes, and that keep the arguments which they move at a usual size."""
    model = role.examples[0]
    counts = model.k.values() if isinstance(model.k, Mapping) else [model.k]
    copies = 1 if model.average_copies else max(counts)
    penalties = {("lam",): (1e-4, 1e4 * copies), ("l1",): (1e-3, 10.0 * copies)}
    strengths = {place: (-_STRONGEST, _STRONGEST) for place in role.moved if len(place) > 1}
    limits = {place: ends for place, ends in (penalties | strengths).items() if place in role.moved}

    def usual(value: float) -> bool:
        if not role.accepts(value):
            return False
        found = dict(contents(role.model(value)))
        return all(low <= found[x] <= high for x, (low, high) in limits.items() if isinstance(found[x], float))

    if not role.is_isolated(role.typical):
        start = role.first(usual)
        low, high = (end_of(usual, start, side) for side in (-1, 1))
        if math.isfinite(high - low):
            return low, high
    raise InvalidInput(f"give the range of {role.name}, as bounds={{{role.name!r}: (low, high)}}")


def _with_values(problem: Problem, roles: Sequence[Role], values: Sequence[float]) -> Problem:
    for role, value in zip(roles, values, strict=True):
        problem = varied(problem, role.key)(value)
    return problem


def _or_whole(role: Role, value: float) -> float:
    return value if role.accepts(value) else round(value)


def _optimum(problem: Problem, ranges: Mapping[Key, Range], output: str, tolerance: float | None = None) -> Optimum:
    """The minimum over continuous values, and then the best of its neighbours that the model takes."""
    roles = [Role(problem, key) for key in ranges]
    values = _minimise(problem, roles, list(ranges.values()), output) if roles else []
    # What must be whole, such as a number of coordinates, is tried on both sides.
    found, solutions = _with_values(problem, roles, [*map(_or_whole, roles, values)]), {}
    for candidate in itertools.product(*map(Role.neighbours, (Role(found, key) for key in ranges), values)):
        with contextlib.suppress(NoMinimiser):
            solutions[candidate] = solution_of(root_of(_with_values(problem, roles, candidate), tolerance))
    if not solutions:
        raise NoMinimiser("no minimiser exists at the best whole number of coordinates; take lam > 0")
    best = min(solutions, key=lambda candidate: getattr(solutions[candidate], output))
    at_bound = (x.name for x, v in zip(roles, values, strict=True) if np.isclose(v, ranges[x.key], 1e-6, 1e-9).any())
    names = Frozen({role.name: value for role, value in zip(roles, best, strict=True)})
    return Optimum(names, solutions[best], output, tuple(at_bound))


def _minimise(problem: Problem, roles: list[Role], ranges: list[Range], output: str) -> list[float]:
    """A coarse grid, then a trust region on quadratic models, both on the unit cube."""
    from scipy.optimize import minimize

    solver, failures = Sweep(comparing=True), list[CGMTError]()
    smooth_shares = [share for role in roles if not role.stepped for share in role.shares]

    def values_at(point: Array) -> list[float]:
        return [
            float(np.clip(low * (high / low) ** t if 1e-12 < low < high / 30 else low + (high - low) * t, low, high))
            for t, (low, high) in zip(np.clip(point, 0, 1), ranges, strict=True)
        ]

    def interpolated(values: list[float], settled: int = 0) -> float:
        """The output, made continuous between the values at which a stepped parameter exists."""
        if settled == len(roles):
            changed = _with_values(problem, roles, values)
            model = model_of(changed)
            model = unrounded(model, {share: share.of(model.bound) for share in smooth_shares})
            solution = solution_of(solver.solve(changed.with_model(model)))
            if solution.noisy_intercept:
                raise NotConverged(f"at m = {model.m} the noise in the intercept swamps the scores; take a larger m")
            return float(getattr(solution, output))
        role, value = roles[settled], values[settled]
        tried = role.neighbours(value) if role.stepped else [Unrounded(value)]
        found = [interpolated([*values[:settled], x, *values[settled + 1 :]], settled + 1) for x in tried]
        return float(np.interp(value, tried, found))

    def objective(point: Array) -> float:
        try:
            return interpolated(values_at(point))
        except (NoMinimiser, NotConverged, InvalidInput) as error:
            failures.append(error)
            return _FAILED

    side = np.linspace(0.1, 0.9, 5 if len(roles) == 1 else 3)
    start = min(map(np.array, itertools.product(side, repeat=len(roles))), key=objective)
    options = {"initial_tr_radius": 0.15, "final_tr_radius": 3e-4, "maxfev": 30 * len(roles)}
    result = minimize(objective, start, method="COBYQA", bounds=[(0, 1)] * len(roles), options=options)
    if result.fun == _FAILED:
        raise type(failures[0])(f"no value in the range could be solved: {failures[0]}")
    return values_at(result.x)
