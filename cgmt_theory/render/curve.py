"""Theory curves, along one parameter or over a grid of several."""

import contextlib
import functools
import inspect
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.frozen import Frozen, describe
from ..basics.inputs import Array, frozen, is_finite_real
from ..basics.progress import with_progress
from ..basics.tables import Table, Tabular
from ..errors import CGMTError, InvalidInput, NoMinimiser, TooLarge
from ..model.model import Model
from ..model.outputs import ALL_OUTPUTS, CLASS_OUTPUTS, OUTPUTS, Outputs
from ..model.parameters import Key, name_of
from ..questions.role import Role
from ..solver.solution import Solution, solution_of
from ..solver.solve import as_problem
from ..solver.sweep import Sweep, varied
from ..symbolic.problem import Problem
from . import plots
from .files import PathLike, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 100_000
_MOST_LINES = 8  # a grid with more is drawn as a map
Grid = Mapping[Key, Sequence[object]]  # the user's values of each parameter
Index = tuple[int, ...]  # of a point in the grid


class Interrupted(CGMTError):
    """Stands for the points that a sweep did not reach."""


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Tabular, Outputs[Array]):
    """What `curve` returns: each output as an array, with one dimension for each swept parameter.

    A swept parameter's values are an attribute too, as in `curve.k`. A failed point holds NaN.

    Attributes
    ----------
    rel_error : the estimated relative error of each point.
    signal : the variance of the latent at each point.
    grid : the values of each swept parameter, by name, in the order of the dimensions.
    solutions : each point's solution, or None, in the order of `records()`.
    errors : why each point failed, or None, in the same order.
    """

    rel_error: Array
    signal: Array
    grid: Mapping[str, Array]
    solutions: tuple[Solution | None, ...]
    errors: tuple[CGMTError | None, ...]

    def __len__(self) -> int:
        return len(self.solutions)

    def __getattr__(self, name: str) -> Array:
        if name in self.__dict__.get("grid", ()):
            return self.grid[name]
        raise AttributeError(f"Curve has no attribute {name!r}")

    @property
    def parameter(self) -> str | tuple[str, ...]:
        """The name of the swept parameter; for a grid, one for each dimension."""
        return tuple(self.grid) if len(self.grid) > 1 else next(iter(self.grid))

    @property
    def values(self) -> Array | tuple[Array, ...]:
        """The values of the swept parameter; for a grid, an array for each dimension."""
        return tuple(self.grid.values()) if len(self.grid) > 1 else next(iter(self.grid.values()))

    @property
    def standing(self) -> Array:
        """How much of each point is proved, as text; empty where it failed."""
        return np.reshape([str(x.standing) if x else "" for x in self.solutions], self.rel_error.shape)

    @property
    def interrupted(self) -> bool:
        """Whether the sweep was stopped before its last point."""
        return any(isinstance(error, Interrupted) for error in self.errors)

    def plot(
        self, ax: "Axes | None" = None, output: str = "test_error", *, kind: str | None = None, **style: Any
    ) -> "Axes":
        """Draw one output against the first parameter.

        Parameters
        ----------
        ax : the Matplotlib axes to draw on; by default new ones.
        output : the name of an output.
        kind : for a grid of two, "lines" (one for each value of the second parameter) or "map" (colours
            and contours). By default, lines if they are at most 8. Both mark where there is no minimiser.
        style : keywords of `Axes.plot`, whose `label` goes into a legend. For a map, those of `Axes.pcolormesh`,
            the contours' `levels`, and a `label` for the colour bar.

        Returns
        -------
        The axes. Their figure saves without Type 3 fonts.
        """
        output = inputs.choice("output", output, ALL_OUTPUTS)
        across, *others = (plots.Axis(name, values) for name, values in self.grid.items())
        if len(others) > 1:
            raise InvalidInput("a plot shows one or two parameters; for more, use records()")
        kind = kind or ("map" if others and len(others[0].values) > _MOST_LINES else "lines")
        absent = np.reshape([isinstance(error, NoMinimiser) for error in self.errors], self.rel_error.shape)
        found = plots.Values(output, getattr(self, output), absent)
        if inputs.choice("kind", kind, ("lines", "map")) == "lines":
            return plots.draw_lines(ax, across, next(iter(others), None), found, style)
        if not others:
            raise InvalidInput("a map needs a grid of two parameters")
        return plots.draw_map(ax, across, others[0], found, style)

    def records(self) -> list[dict[str, object]]:
        """One flat row for each point, as `pandas.DataFrame` takes them. The last parameter moves fastest."""
        by_class = CLASS_OUTPUTS if any(x and x.model.asymmetric for x in self.solutions) else ()
        columns = {name: getattr(self, name).ravel().tolist() for name in (*OUTPUTS, "rel_error")}
        columns["error"] = [error and str(error) for error in self.errors]
        columns |= {name: getattr(self, name).ravel().tolist() for name in (*by_class, "standing")}
        header = [f"swept_{name}" if name in columns else name for name in self.grid] + list(columns)
        points = itertools.product(*(values.tolist() for values in self.grid.values()))
        rows = zip(points, *columns.values(), strict=True)
        return [dict(zip(header, (*point, *found), strict=True)) for point, *found in rows]

    def to_csv(self, path: PathLike) -> None:
        """Write `records()` to a file, which is replaced only once it is complete."""
        rows = self._rows()
        write_csv(path, [list(rows[0]), *(list(row.values()) for row in rows)])

    def to_dict(self) -> dict[str, object]:
        """Plain values, ready for JSON."""
        if len(self.grid) > 1:
            return {"parameters": list(self.grid), "points": self._rows()}
        points = [{"value": row.pop(next(iter(row)))} | row for row in self._rows()]
        return {"parameter": self.parameter, "points": points}

    def _rows(self) -> list[dict[str, object]]:
        """The records, with None for NaN."""
        return [{name: x if x == x else None for name, x in row.items()} for row in self.records()]

    def _table(self) -> Table:
        rows, failures = self._rows(), dict[object, list[str]]()
        for row in rows:
            row["rel_error"] = "failed" if row["error"] else f"{row['rel_error']:.1e}"
            if error := row.pop("error"):
                point = ", ".join(f"{name} = {x}" for name, x in zip(self.grid, row.values(), strict=False))
                failures.setdefault(error, []).append(point)
        notes = [f"{at[0]}{f' and {len(at) - 1} more' * (len(at) > 1)}: {error}" for error, at in failures.items()]
        cells = [["" if x is None else x for x in row.values()] for row in rows]
        caveats = dict.fromkeys(solution.caveat for solution in self.solutions if solution and solution.caveat)
        return "\n".join([f"Theory against {' and '.join(self.grid)}", *caveats, *notes]), [list(rows[0]), *cells]


def curve(
    subject: Model | Problem | Callable[..., Model | Problem],
    sweep: Mapping[Key, Iterable[object]] | None = None,
    /,
    *,
    tolerance: float | None = None,
    progress: bool | None = None,
    **named: Iterable[object],
) -> Curve:
    """Solve along one parameter, or over the grid of several, starting each point from those before it.

    A parameter is an argument of the model or its augmentation, `kappa` (p/m as a real number, at the
    model's p), or a symbol of yours. Values of a count, such as m or k, are rounded to whole numbers.
    The parameters are set in the order given, so put first one that another needs.

    Parameters
    ----------
    subject : a model, a changed Lagrangian or its derivation, or a function from the values to one of those.
    sweep : the values of each parameter, by name or by symbol; at most 100,000 points in all.
    tolerance : the relative error to reach at each point.
    progress : whether to show a bar; by default on a terminal or in a notebook, after a second.
    named : further parameters, by name.

    Returns
    -------
    Each output as an array, with the dimensions in the order of the parameters. A failed point holds
    NaN, and so do those that are left if you interrupt the sweep.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=4, lam=0.1, signal=4, augmentation=ct.Noise(0.5))
    >>> ct.curve(model, kappa=[0.25, 1, 4]).test_error.round(3).tolist()
    [0.293, 0.376, 0.432]
    >>> ct.curve(model, lam=[0.1, 1, 10], scale=[0.5, 1]).test_error.shape
    (3, 2)
    """
    grid = _grid(sweep, named)
    if callable(subject):
        make, jagged = _calling(subject, grid), []
    else:
        problem = as_problem(subject)
        roles = _roles(problem, grid)
        grid = {role.key: _rounded(role, grid[role.key]) for role in roles}
        make, jagged = _setting(problem, roles, grid), [role.key for role in roles if len(grid) > 1 and _rounds(role)]
    shape = tuple(map(len, grid.values()))
    found: dict[Index, Solution | CGMTError] = {}
    try:
        found.update(with_progress(_solved(make, grid, jagged, tolerance), "curve", math.prod(shape), progress))
    except KeyboardInterrupt:
        if not found:
            raise
        warnings.warn(f"the sweep was interrupted after {len(found)} of {math.prod(shape)} points", stacklevel=2)
    unreached = Interrupted("the sweep was interrupted before this point")
    points = [found.get(index, unreached) for index in np.ndindex(shape)]
    solutions = tuple(x if isinstance(x, Solution) else None for x in points)
    errors = tuple(x if isinstance(x, CGMTError) else None for x in points)
    if errors[0] and all(isinstance(error, InvalidInput) for error in errors):
        raise errors[0]
    names = (*ALL_OUTPUTS, "rel_error", "signal")
    columns = {name: frozen(np.reshape([getattr(x, name, np.nan) for x in solutions], shape)) for name in names}
    shown = Frozen({name_of(key): _as_array(values) for key, values in grid.items()})
    return Curve(**columns, grid=shown, solutions=solutions, errors=errors)


def _grid(sweep: Mapping[Key, Iterable[object]] | None, named: Mapping[str, Iterable[object]]) -> Grid:
    """The user's values as lists, checked."""
    if not isinstance(sweep, Mapping | None) or not (sweep or named):
        raise InvalidInput("curve needs a parameter to sweep, as in curve(model, k=range(1, 47))")
    grid: dict[Key, list[object]] = {}
    for key, given in [*(sweep or {}).items(), *named.items()]:
        if name_of(key) in map(name_of, grid):
            raise InvalidInput(f"{key} is swept twice")
        listed = np.iterable(given) and not isinstance(given, str | Mapping)
        grid[key] = [_evaluated(x) for x in itertools.islice(given, MAX_POINTS + 1)] if listed else []
        if not grid[key]:
            raise InvalidInput(f"{key} must be a non-empty list of values to sweep; fix a value with model.replace")
    if math.prod(map(len, grid.values())) > MAX_POINTS:
        raise TooLarge(f"a sweep stops at {MAX_POINTS} points; take fewer values")
    return grid


def _evaluated(value: object) -> object:
    """An irrational SymPy number, such as √2, is swept and drawn as a number."""
    irrational = isinstance(value, sp.Expr) and value.is_number and value.is_extended_real and not value.is_Rational
    return float(sp.N(value)) if irrational else value


def _calling(function: Callable[..., Model | Problem], grid: Grid) -> Callable[[Index], Problem]:
    """The user's function gets the values by name if it has those names, and otherwise in order."""
    signature, names = inspect.signature(function), [name_of(key) for key in grid]

    def point(index: Index) -> dict[str, object]:
        return {name: values[j] for name, values, j in zip(names, grid.values(), index, strict=True)}

    with contextlib.suppress(TypeError):
        signature.bind(**dict.fromkeys(names))
        return lambda index: as_problem(function(**point(index)))
    try:
        signature.bind(*names)
    except TypeError:
        raise InvalidInput(f"the function must take one argument for each of {', '.join(names)}") from None
    return lambda index: as_problem(function(*point(index).values()))


def _roles(problem: Problem, grid: Grid) -> list[Role]:
    """Each parameter with the others set, once it is known that none undoes another."""
    # They are set in turn, as one may exist only after another: a symbol in a swept `augmentation`.
    for key, values in grid.items():
        change = varied(problem, key)
        for value in values:
            with contextlib.suppress(CGMTError):  # that point will fail alone
                problem = change(value)
                break
    roles = [Role(problem, key) for key in grid]
    places = [role.parameter.place for role in roles]
    for (first, inner), (second, outer) in itertools.combinations(zip(grid, places, strict=True), 2):
        if inner[: len(outer)] == outer:
            raise InvalidInput(f"the sweep of {first} would have no effect, as {second} replaces it")
    return roles


def _rounded(role: Role, values: Sequence[object]) -> Sequence[object]:
    """Whole numbers, for a parameter that takes no others."""
    between = [x for x in filter(is_finite_real, values) if not math.isclose(x, round(x))]
    if any(map(role.accepts, between)) or not any(role.is_isolated(round(x)) for x in between):
        return values
    return [round(x) if is_finite_real(x) else x for x in values]


def _rounds(role: Role) -> bool:
    """Whether it moves a share, whose rounding makes its curve jagged."""
    with contextlib.suppress(CGMTError):
        return bool(role.shares)
    return False


def _setting(problem: Problem, roles: list[Role], grid: Grid) -> Callable[[Index], Problem]:
    """The problem at each point. Points that share their first values share the work of setting them."""
    # kappa sets m from p, so it must come after p.
    order = sorted(range(len(roles)), key=lambda axis: roles[axis].parameter.place == ("m",))
    keys = [roles[axis].key for axis in order]

    @functools.lru_cache(maxsize=1000)
    def change_after(earlier: Index) -> Callable[[object], Problem]:
        return varied(with_values(earlier), keys[len(earlier)])

    def with_values(index: Index) -> Problem:
        return change_after(index[:-1])(grid[keys[len(index) - 1]][index[-1]]) if index else problem

    return lambda index: with_values(tuple(index[axis] for axis in order))


def _solved(
    make: Callable[[Index], Problem], grid: Grid, jagged: Collection[Key], tolerance: float | None
) -> Iterator[tuple[Index, Solution | CGMTError]]:
    """Each point's result, going back and forth along the dimension in which the next is easiest to predict."""
    solver, axes = Sweep(tolerance), list(grid.values())
    inner = max((min(len(grid[key]), 10), key not in jagged, axis) for axis, key in enumerate(grid))[-1]
    lines = np.ndindex(*(len(values) for axis, values in enumerate(axes) if axis != inner))
    for count, line in enumerate(lines):
        place = tuple(values[j] for values, j in zip(axes[:inner] + axes[inner + 1 :], line, strict=True))
        for position, value in list(enumerate(axes[inner]))[:: -1 if count % 2 else 1]:
            index = (*line[:inner], position, *line[inner:])
            try:
                yield index, solution_of(solver.solve(make(index), value, place))
            except CGMTError as error:
                yield index, error.with_traceback(None)


def _as_array(values: Sequence[object]) -> Array:
    """Numbers, or else a name for each value."""
    if all(isinstance(value, numbers.Real) for value in values):
        found = np.array(values)
        return frozen(found.astype(float) if found.dtype == object else found)
    names = [describe(tuple(x) if isinstance(x, list) else x) for x in values]
    alike = len(set(names)) < len(names)  # as arrays of one shape are
    return frozen(np.array([f"{j}: {name}" if alike else name for j, name in enumerate(names)]))
