"""The kernels as users call them."""

import math
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp

from ..basics import inputs
from ..errors import InvalidInput
from ..model import losses
from ..symbolic import symbols as s
from ..symbolic.nodes import BlockLoss, Curvature, Gradient, Score
from .copies import CopiesKernel
from .grids import Point
from .loss import loss_kernel
from .precise import exact, precise_prox, smooth_loss

BLOCK_MEANS = {
    "score": Score(s.Rectangular("T", s.n, s.n)),
    "gradient_shared": Gradient(s.ones),
    "gradient_fresh": Gradient(),
    "curvature_shared": Curvature(s.ones),
    "curvature_fresh": Curvature(),
    "loss": BlockLoss(),
}


def prox(x: Any, step: Any, loss: Any = "logistic", digits: int | None = None) -> Any:
    """The u that minimises loss(u) + (u − x)²/(2·step): for arrays in float64, or for one x in mpmath."""
    return _minimum(x, step, loss, digits)[0]


def moreau_envelope(x: Any, step: Any, loss: Any = "logistic", digits: int | None = None) -> Any:
    """The minimum itself; see `prox`."""
    return _minimum(x, step, loss, digits)[1]


def _minimum(x: Any, step: Any, loss: Any, digits: int | None) -> tuple[Any, Any]:
    expression = _expression("loss", loss, losses.LOSSES)
    if not inputs.real("step", float(step) if isinstance(step, mp.mpf) else step, 0):
        raise InvalidInput("step must be positive")
    if digits is None:
        points, kernel = inputs.array("x", x), loss_kernel(expression)
        if np.abs(points).max() > 1e14:
            raise InvalidInput("x must be at most 1e14 in size; pass digits= for more")
        u, g, _ = kernel.prox(points.ravel(), float(step))
        return u.reshape(points.shape)[()], (kernel.function.value(u) + step * g * g / 2).reshape(points.shape)[()]
    inputs.real("x", float(x) if isinstance(x, mp.mpf) else x)
    value, derivatives = smooth_loss(expression)
    with mp.workdps(inputs.whole("digits", digits) + 20):
        u = precise_prox(expression, exact(x), exact(step))
        return u, value(u) + exact(step) * derivatives(u)[0] ** 2 / 2


def block_expectation(
    k: Any,
    *,
    q_shared: float,
    q_fresh: float,
    step_shared: float,
    step_fresh: float,
    overlap: float,
    signal: float,
    loss: Any = "logistic",
    labels: Any = "logistic",
) -> dict[str, float]:
    """The expectations over k exchangeable copies that the equations need, at a cost independent of k.

    Cov w = q_shared·11ᵀ + q_fresh·I, V = step_shared·11ᵀ + step_fresh·I, Cov[w, s] = overlap and Var s = signal.
    """
    given = {"q_shared": q_shared, "q_fresh": q_fresh, "step_shared": step_shared, "step_fresh": step_fresh}
    point = Point(
        **{name: inputs.real(name, x, 0) for name, x in given.items()}, overlap=inputs.real("overlap", overlap)
    )
    if overlap**2 > inputs.real("signal", signal, 0) * q_shared:
        raise InvalidInput("overlap² cannot exceed signal·q_shared")
    for part in ("shared", "fresh"):
        if bool(given[f"q_{part}"]) != bool(given[f"step_{part}"]):
            raise InvalidInput(f"q_{part} and step_{part} must be both positive or both zero")
    kernel = CopiesKernel(
        tuple(BLOCK_MEANS.values()),
        _expression("loss", loss, losses.LOSSES),
        _expression("labels", labels, losses.LINKS),
        max(signal, math.ulp(0.0) ** 0.25),
        inputs.whole("k", k),
    )
    return dict(zip(BLOCK_MEANS, kernel(point, 4).tolist(), strict=True))


def _expression(name: str, given: Any, named: dict[str, sp.Expr]) -> sp.Expr:
    expression = losses.function_of_one_variable(name, given, named, ())
    if losses.has_parameters(expression):
        raise InvalidInput(f"{name} has symbols without values")
    return expression
