"""The kernels as users call them."""

import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..augmentations.standard import Noise
from ..basics import inputs
from ..basics.inputs import Array
from ..errors import InvalidInput, TooLarge
from ..model import losses
from ..symbolic.lagrangian import lagrangian
from ..symbolic.pipeline import later_steps
from ..symbolic.system import System
from .case import Case, Group, Row
from .case_integrals import CaseIntegrals
from .integrands import Polynomials
from .integrator import Budget
from .labels import LabelLaw, LabelledScore, link_kernel
from .loss import loss_kernel
from .precise.arithmetic import Context, exported
from .precise.loss import SmoothLoss
from .quadrature import NODES, Fineness

MAX_DIGITS = 10_000  # of one prox

Function: TypeAlias = str | sp.Expr | Callable[[sp.Expr], sp.Expr]
Numbers: TypeAlias = float | Array | mpmath.mpf


def prox(x: ArrayLike, step: float, loss: Function = "logistic", digits: int | None = None) -> Numbers:
    """The u that minimises loss(u) + (u − x)²/(2·step).

    Parameters
    ----------
    x : a number or an array; with `digits`, one number, which may be mpmath's.
    step : a positive number.
    loss : a name, or a SymPy function of the margin, as for `Model`.
    digits : find u by mpmath's root-finding, to so many digits. The loss must then be smooth, and a float stands
        for the decimal that prints as it.

    Returns
    -------
    Floats in the shape of x, or with `digits` an `mpmath.mpf`.

    Examples
    --------
    >>> import mpmath, cgmt_theory as ct
    >>> ct.kernels.prox([-1, 0.5, 2], 1, "hinge").round(6).tolist()
    [0.0, 1.0, 2.0]
    >>> mpmath.nstr(ct.kernels.prox(0, 1, "exponential", digits=25), 25)
    '0.5671432904097838729999687'
    """
    return _minimum(x, step, loss, digits)[0]


def moreau_envelope(x: ArrayLike, step: float, loss: Function = "logistic", digits: int | None = None) -> Numbers:
    """The minimum over u of loss(u) + (u − x)²/(2·step).

    Parameters
    ----------
    x, step, loss, digits : as for `prox`, which gives the minimiser.

    Returns
    -------
    Floats in the shape of x, or with `digits` an `mpmath.mpf`.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.kernels.moreau_envelope([-1, 0.5, 2], 1, "hinge").round(6).tolist()
    [1.5, 0.125, 0.0]
    """
    return _minimum(x, step, loss, digits)[1]


def _minimum(x: ArrayLike, step: float, loss: Function, digits: int | None) -> tuple[Numbers, Numbers]:
    """The prox and the envelope."""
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
    k: int,
    *,
    q_shared: float,
    q_fresh: float,
    step_shared: float,
    step_fresh: float,
    overlap: float,
    signal: float,
    loss: Function = "logistic",
    labels: Function = "logistic",
) -> dict[str, float]:
    """The expectations over k exchangeable copies that the equations need, at a cost independent of k.

    The scores w and the latent s are Gaussian, and u minimises Σ loss(y·u) + ½(u − w)ᵀV⁻¹(u − w).

    Parameters
    ----------
    k : the number of copies.
    q_shared, q_fresh : Cov w = q_shared·11ᵀ + q_fresh·I.
    step_shared, step_fresh : V = step_shared·11ᵀ + step_fresh·I.
    overlap, signal : Cov[w, s] and Var s.
    loss, labels : as for `Model`.

    Returns
    -------
    A dictionary. With g = V⁻¹(u − w) and J = −∂g/∂w, "score" is E[1ᵀg·∂ₛ log P(y | s)], "gradient_shared" is
    E(1ᵀg)², "gradient_fresh" is E‖g‖², "curvature_shared" is E 1ᵀJ1, "curvature_fresh" is E tr J, and "loss" is
    E Σ loss(y·u).

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> law = dict(q_shared=1, q_fresh=1, step_shared=1, step_fresh=1, overlap=0.5, signal=1)
    >>> round(ct.kernels.block_expectation(3, **law, loss="squared")["curvature_shared"], 6)
    0.6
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
    quadrature = CaseIntegrals(_plain_copies(), loss_kernel(_expression("loss", loss, losses.LOSSES)), Budget())
    values = quadrature(case, (), Fineness(4, NODES[4]))
    names = ("score", "gradient_shared", "gradient_fresh", "curvature_shared", "curvature_fresh", "loss")
    return dict(zip(names, values.tolist(), strict=False))


@cache
def _plain_copies() -> Polynomials:
    """The integrands that the derivation gives for k noisy copies."""
    reduced = later_steps(lagrangian(Noise(1)))[-1]
    assert isinstance(reduced, System)
    return Polynomials([x.args[0] for x in reduced.averages], reduced.averages[0].law, ())


def _expression(name: str, given: Function, named: dict[str, sp.Expr]) -> sp.Expr:
    """A loss or a link, which here has no model to give values to its symbols."""
    expression = losses.function_of_one_variable(name, given, named, ())
    if losses.has_parameters(expression):
        raise InvalidInput(f"{name} has symbols without values")
    return expression
