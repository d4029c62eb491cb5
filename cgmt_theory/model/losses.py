"""Losses of the margin and label links, as SymPy expressions of `ARGUMENT`."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.frozen import symbols_in
from ..basics.functions import ARGUMENT, Pieces, Sigmoid, Softplus, pieces
from ..basics.inputs import Array
from ..basics.narrow import NODES
from ..basics.reading import evaluable, traced
from ..errors import InvalidInput

OfOneVariable: TypeAlias = str | sp.Expr | Callable[[sp.Symbol], sp.Expr]

_u = ARGUMENT
LOSSES = {
    "logistic": Softplus(-_u),
    "hinge": sp.Max(0, 1 - _u, evaluate=False),
    "squared_hinge": sp.Max(0, 1 - _u, evaluate=False) ** 2,
    "squared": (1 - _u) ** 2 / 2,
    "exponential": sp.exp(-_u),
}
LINKS = {
    "logistic": Sigmoid(_u),
    "probit": sp.erfc(-_u / sp.sqrt(2), evaluate=False) / 2,
    "sign": sp.Heaviside(_u),
}


def function_of_one_variable(
    name: str, given: OfOneVariable, named: dict[str, sp.Expr], bound: Collection[str]
) -> sp.Expr:
    """A name, a Python function of a symbol, or an expression with one symbol that `bound` leaves free."""
    if isinstance(given, str):
        return named[inputs.choice(name, given, named)]
    if callable(given) and not isinstance(given, sp.Symbol):
        given = expression = traced(name, given, ARGUMENT)
        if not expression.has(ARGUMENT):
            raise InvalidInput(f"{name} does not depend on its argument")
    if not isinstance(given, sp.Expr):
        raise InvalidInput(f"{name} must be one of {', '.join(named)}, or a SymPy expression")
    if given in named.values():
        return given
    if given.has(ARGUMENT):
        return evaluable(name, given)
    free = [symbol for symbol in given.free_symbols if symbol.name not in bound]
    if len(free) != 1:
        raise InvalidInput(
            f"{name} must have exactly one symbol without a value, its argument, but has {len(free)}; "
            f"give the others values=, or write it as lambda u: ..."
        )
    return evaluable(name, given.xreplace({free[0]: ARGUMENT}))


def has_parameters(expression: sp.Expr) -> bool:
    return bool(symbols_in(expression))


def margins(function: Pieces) -> Array:
    """Points that cover the line: dense near 0, the breaks and anything narrow, and geometric far away."""
    spread = np.sinh(np.linspace(-36, 36, 2401))
    near = [at + np.sinh(np.linspace(-3, 3, 61)) / 8 for at in function.breaks]
    edges = function.narrow
    within = edges[:-1, None] + np.diff(edges)[:, None] * NODES[:-1]
    return np.unique(np.concatenate([spread, *near, within.ravel()]))


@lru_cache(maxsize=256)
def convex_loss(expression: sp.Expr) -> Pieces:
    """The compiled loss, once it is known to be finite, convex and bounded below."""
    loss = pieces(expression)
    u = margins(loss)
    u = u[np.abs(u) < 1e3 + 2 * np.abs([0, *loss.breaks]).max()]
    with np.errstate(all="ignore"):
        value, (slope, curvature) = loss.value(u), loss.derivatives(u)
        usable = np.isfinite(value + slope + curvature)
    shown = f"loss {expression}"
    overflowed = np.isinf([value, slope, curvature]).any(0) & (np.abs(u) > 5)
    broken = ~usable & ~overflowed & ~np.isin(u, loss.breaks)
    if broken.any() or np.iscomplexobj(value):
        raise InvalidInput(f"{shown} must be real and finite for every margin")
    u, slope, curvature = u[usable], slope[usable], curvature[usable]
    concave = curvature < -1e-10 * (1 + np.abs(slope))
    if concave.any():
        raise InvalidInput(f"{shown} is not convex: it curves down at {u[np.argmin(curvature)]:.3g}")
    for at, values, slopes in zip(loss.breaks, loss.jumps(0), loss.jumps(1), strict=True):
        if not np.isclose(*values, rtol=1e-9, atol=1e-12) or not slopes[0] <= slopes[1] + 1e-12:
            raise InvalidInput(f"{shown} is not convex: it jumps or bends down at {at:g}")
    if slope[0] >= 0:
        raise InvalidInput(f"{shown} never decreases; it must be a function of the margin y·score")
    if slope[-1] < -1e-3 * np.abs(slope[np.abs(u) < 10]).max():
        raise InvalidInput(f"{shown} is not bounded below")
    # A very narrow bend is a kink to any quadrature, so it gets a break.
    widths = np.diff(loss.narrow)
    places = loss.narrow[:-1][widths < 0.01]
    bends = np.split(places, np.flatnonzero(np.diff(places) > 0.05) + 1)
    return loss.cut(np.array([bend[np.diff(bend, append=np.inf).argmin()] for bend in bends])) if len(places) else loss


@lru_cache(maxsize=256)
def probability_link(expression: sp.Expr) -> Pieces:
    """The compiled link, once it is known to be a probability, with breaks around anything narrow."""
    link = pieces(expression)
    s = margins(link)
    with np.errstate(all="ignore"):
        value = link.value(s[np.abs(s) < 300])
    if not ((value >= -1e-12) & (value <= 1 + 1e-12)).all():
        raise InvalidInput(f"labels {expression} must be a probability, between 0 and 1, for every latent")
    shape = link.expressions[0].as_independent(ARGUMENT, as_Add=True)[1].as_independent(ARGUMENT, as_Add=False)[1]
    one_step = not link.breaks and shape.func in (Sigmoid, sp.erf, sp.erfc) and (shape.args[0] / ARGUMENT).is_number
    return link if one_step else link.cut(link.narrow)
