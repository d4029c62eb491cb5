"""The kernels as users call them."""

import math
from functools import cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from ..augmentations.standard import Noise
from ..basics import inputs
from ..errors import InvalidInput, TooLarge
from ..model import losses
from ..symbolic.lagrangian import lagrangian
from ..symbolic.pipeline import later_steps
from ..symbolic.system import System
from .cases import Case, Group, Row
from .copies import Fineness, Quadrature
from .integrands import Polynomials
from .integrator import Budget
from .labels import LabelLaw, LabelledScore, link_kernel
from .loss import loss_kernel
from .precise.arithmetic import Context, exported
from .precise.loss import SmoothLoss
from .quadrature import NODES

MAX_DIGITS = 10_000  # of one prox


def prox(x: Any, step: Any, loss: Any = "logistic", digits: int | None = None) -> Any:
    """The u that minimises loss(u) + (u − x)²/(2·step): for arrays in float64, or for one x in mpmath."""
    return _minimum(x, step, loss, digits)[0]


def moreau_envelope(x: Any, step: Any, loss: Any = "logistic", digits: int | None = None) -> Any:
    """The minimum itself; see `prox`."""
    return _minimum(x, step, loss, digits)[1]


def _minimum(x: Any, step: Any, loss: Any, digits: int | None) -> tuple[Any, Any]:
    expression = _expression("loss", loss, losses.LOSSES)
    if not inputs.real("step", float(step) if isinstance(step, mpmath.mpf) else step, 0):
        raise InvalidInput("step must be positive")
    if digits is None:
        points, kernel = inputs.array("x", x), loss_kernel(expression)
        if np.abs(points).max() > 1e14:
            raise InvalidInput("x must be at most 1e14 in size; pass digits= for more")
        u, g, _ = kernel.prox(points.ravel(), float(step))
        return u.reshape(points.shape)[()], (kernel.function.value(u) + step * g * g / 2).reshape(points.shape)[()]
    if (digits := inputs.whole("digits", digits)) > MAX_DIGITS:
        raise TooLarge(f"digits stops at {MAX_DIGITS}")
    size = abs(inputs.real("x", float(x) if isinstance(x, mpmath.mpf) else x))
    mp = Context(digits + 20 + round(math.log10(1 + size)))
    point, length, smooth = mp.number(x), mp.number(step), SmoothLoss(mp, expression)
    (u,), (g,), _, (value,) = smooth.minima(np.array([point]), length, np.array([smooth.bracketed(point, length)]))
    return exported(u), exported(value + length * g * g / 2)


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
    q_shared, q_fresh, step_shared, step_fresh = (inputs.real(name, x, 0) for name, x in given.items())
    overlap, signal = inputs.real("overlap", overlap), inputs.real("signal", signal, 0)
    if overlap**2 > signal * q_shared:
        raise InvalidInput("overlap² cannot exceed signal·q_shared")
    for part in ("shared", "fresh"):
        if bool(given[f"q_{part}"]) != bool(given[f"step_{part}"]):
            raise InvalidInput(f"q_{part} and step_{part} must be both positive or both zero")
    law = LabelLaw(link_kernel(_expression("labels", labels, losses.LINKS)))
    score = LabelledScore(law, 0, q_shared, overlap, max(signal, math.ulp(0.0) ** 0.25))
    row = Row(1.0, 1, 0.0, float(bool(q_shared)), q_fresh, step_fresh, 1.0, bool(q_fresh), ())
    case = Case(1.0, 1, step_shared, score, [Group(inputs.whole("k", k), False, [row])])
    quadrature = Quadrature(_plain_copies(), loss_kernel(_expression("loss", loss, losses.LOSSES)), Budget())
    values = quadrature(case, (), Fineness(4, NODES[4]))
    names = ("score", "gradient_shared", "gradient_fresh", "curvature_shared", "curvature_fresh", "loss")
    return dict(zip(names, values.tolist(), strict=False))


@cache
def _plain_copies() -> Polynomials:
    """The integrands that the derivation gives for k noisy copies."""
    reduced = later_steps(lagrangian(Noise(1)))[-1]
    assert isinstance(reduced, System)
    return Polynomials([x.args[0] for x in reduced.averages], reduced.averages[0].law, ())


def _expression(name: str, given: Any, named: dict[str, sp.Expr]) -> sp.Expr:
    expression = losses.function_of_one_variable(name, given, named, ())
    if losses.has_parameters(expression):
        raise InvalidInput(f"{name} has symbols without values")
    return expression
