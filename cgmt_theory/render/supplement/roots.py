"""Solves the equations, and checks the grids."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from .quadrature import Array

Numbers = dict[str, float]
Equations = Callable[..., tuple[Numbers, Callable[[], tuple[Numbers, Numbers]]]]


def newton(residual: Callable[..., Array], x: Array, fineness: float, jacobian: Array | None) -> tuple[Array, Array]:
    """A root, which is where `residual` was last called, and the Jacobian, kept up to date by Broyden's rule."""
    value, rough = residual(x, fineness), 0.7 * fineness
    for _ in range(60):
        if fresh := jacobian is None:
            base = residual(x, rough)
            jacobian = np.transpose([residual(x + 1e-3 * unit, rough) - base for unit in np.eye(len(x))]) / 1e-3
        step = np.linalg.solve(jacobian, -value)
        if (size := np.abs(step).max()) < 4e-8 and not fresh:
            return x, jacobian
        for share in min(1, 1.5 / (size + 1e-300)) / 2 ** np.arange(6 if fresh else 1):
            trial = residual(x + share * step, fineness)
            if np.abs(np.linalg.solve(jacobian, trial)).max() < max(size, 4e-8):
                change = trial - (1 - share) * value
                jacobian = jacobian + np.outer(change, step) / (share * (step @ step) + 1e-300)
                x, value = x + share * step, trial
                break
        else:
            if fresh and rough == fineness:
                break
            jacobian, rough = None, fineness if fresh else rough
    raise ArithmeticError("Newton's method found no root; change the parameters in smaller steps, and START with them")


def solve(equations: Equations, start: Mapping[str, float], units: Mapping[str, float]) -> dict[str, object]:
    """The outputs at a root, once halving every step of the quadrature leaves them unchanged."""
    scales = np.array([units[name] for name in start])
    last: list = []  # the outputs and the size of the residual, at the latest call

    def residual(x: Array, fineness: float) -> Array:
        """An unknown is its unit times sinh x, so large ones move by factors. The intercept's right side is 0."""
        right, outputs = equations(**dict(zip(start, scales * np.sinh(x), strict=True)), fineness=fineness)
        gaps = [np.arcsinh(right[n] / scales[i]) - x[i] if n in right else right["0"] for i, n in enumerate(start)]
        last[:] = outputs, np.abs(gaps).max()
        return np.array(gaps)

    x, jacobian, coarse = np.arcsinh(np.array(list(start.values())) / scales), None, None
    for fineness in (1, 2, 4, 8):
        x, jacobian = newton(partial(guarded, residual), x, fineness, jacobian)
        outputs, unknowns = last[0]()
        fine = np.array(list(outputs.values()))
        floors = {"overlap": outputs["variance"] ** 0.5, "variance": 0, "train_loss": outputs["train_risk"]}
        sizes = np.abs(fine) + [1e-3 * floors.get(name, name != "train_risk") for name in outputs]  # some may vanish
        change = np.inf if coarse is None else np.max(np.abs(fine - coarse) / (sizes + 1e-300))
        if change < 4e-7 and last[1] < 1e-5:
            return {**outputs, "parameters": unknowns, "residual": last[1], "change_on_halving": change}
        coarse = fine
    raise ArithmeticError(f"halving the steps of the quadrature still changes an output by {change:.0e}")


def guarded(residual: Callable[[Array, float], Array], x: Array, fineness: float) -> Array:
    """NaN, which no test accepts, stands for a point at which the equations have no value."""
    try:
        return residual(x, fineness)
    except (ValueError, IndexError):
        return np.nan * x


def main(equations: Equations, start: Mapping[str, float], units: Mapping[str, float]) -> None:
    try:
        with np.errstate(all="ignore"):
            print(json.dumps(solve(equations, start, units), indent=2))
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        sys.exit(f"no result: {error}")
