"""Theory curves."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..basics import inputs
from ..basics.inputs import Array, frozen
from ..basics.tables import Table, Tabular
from ..errors import CGMTError, InvalidInput
from ..model.outputs import OUTPUTS, Outputs
from ..solver.solution import Solution, as_problem, solution_of
from ..solver.sweep import Sweep, varied
from .files import PathLike, write_csv


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Tabular, Outputs):
    """Each output as an array over `values`. A failed point holds NaN, and its reason is in `errors`."""

    rel_error: Array
    signal: Array
    parameter: str
    values: Array
    solutions: tuple[Solution | None, ...]
    errors: tuple[CGMTError | None, ...]

    def __len__(self) -> int:
        return len(self.solutions)

    def __getattr__(self, name: str) -> Array:
        if name == self.__dict__.get("parameter"):
            return self.values
        raise AttributeError(f"Curve has no attribute {name!r}")

    def plot(self, ax: Any = None, output: str = "test_error", **style: Any) -> Any:
        """Draw one output, and return the Matplotlib axes."""
        from .plots import draw_curve

        return draw_curve(self, ax, inputs.choice("output", output, OUTPUTS), style)

    def to_csv(self, path: PathLike) -> None:
        write_csv(path, self._rows())

    def to_dict(self) -> dict[str, Any]:
        header, *rows = self._rows()
        return {
            "parameter": self.parameter,
            "points": [dict(zip(["value", *header[1:]], row, strict=True)) for row in rows],
        }

    def _rows(self) -> list[list[Any]]:
        rows: list[list[Any]] = [[self.parameter, *OUTPUTS, "rel_error", "error"]]
        for value, solution, error in zip(self.values.tolist(), self.solutions, self.errors, strict=True):
            found = [getattr(solution, name, None) for name in (*OUTPUTS, "rel_error")]
            rows.append([value, *found, error and str(error)])
        return rows

    def _table(self) -> Table:
        header, *rows = self._rows()
        shown = [
            [*("" if x is None else x for x in row[:-2]), f"{row[-2]:.1e}" if row[-2] else "failed"] for row in rows
        ]
        notes = [f"{self.parameter} = {row[0]}: {row[-1]}" for row in rows if row[-1]]
        caveats = dict.fromkeys(solution.caveat for solution in self.solutions if solution and solution.caveat)
        return "\n".join([f"Theory against {self.parameter}", *caveats, *notes]), [header[:-1], *shown]


def curve(
    subject: Any, sweep: Mapping[Any, Iterable[Any]] | None = None, /, *, tolerance: float | None = None, **named: Any
) -> Curve:
    """Solve along one parameter: `curve(model, k=range(1, 47))`, or `curve(model, {symbol: values})`.

    `subject` is a model, a Lagrangian, a derivation, or a function from one value to any of those.
    """
    if not isinstance(sweep, Mapping | None) or len(sweep or {}) + len(named) != 1:
        raise InvalidInput("curve needs exactly one parameter to sweep, as in curve(model, k=range(1, 47))")
    ((key, given),) = (sweep or named).items()
    if isinstance(given, str) or not np.iterable(given) or not (values := list(given)):
        raise InvalidInput(f"{key} must be a non-empty list of values to sweep")
    make = (lambda value: as_problem(subject(value))) if callable(subject) else varied(as_problem(subject), key)
    solver, solutions, errors = Sweep(tolerance), list[Solution | None](), list[CGMTError | None]()
    for value in values:
        try:
            solutions.append(solution_of(solver.solve(make(value), value)))
            errors.append(None)
        except CGMTError as error:
            solutions.append(None)
            errors.append(error.with_traceback(None))
    if all(isinstance(error, InvalidInput) for error in errors):
        raise errors[0] or InvalidInput()
    names = (*OUTPUTS, "rel_error", "signal")
    columns = {name: frozen(np.array([getattr(solution, name, np.nan) for solution in solutions])) for name in names}
    numeric = all(isinstance(value, numbers.Real) for value in values)
    swept = frozen(np.array(values if numeric else [str(value) for value in values]))
    swept = frozen(swept.astype(float)) if swept.dtype == object else swept
    label = str(getattr(key, "name", key))
    return Curve(**columns, parameter=label, values=swept, solutions=tuple(solutions), errors=tuple(errors))
