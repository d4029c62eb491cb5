"""The proximal map and the label average in mpmath, at the working precision."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp

from ..basics.functions import ARGUMENT
from ..errors import NotConverged, NotCovered
from ..model.losses import convex_loss, probability_link
from .quadrature import on_panels

_NAMES = {"Sigmoid": lambda x: 1 / (1 + mp.exp(-x)), "Softplus": lambda x: mp.log1p(mp.exp(x))}


def to_mpmath(arguments: Any, expression: Any, names: dict[str, Any] | None = None) -> Callable[..., Any]:
    modules = [{**_NAMES, **(names or {})}, "mpmath"]
    return sp.lambdify(arguments, expression, modules, dummify=True, cse=True, docstring_limit=0)


def exact(number: Any) -> Any:
    """A float stands for the decimal that prints as it: 0.1 is one tenth."""
    return mp.mpf(repr(float(number))) if isinstance(number, float) else mp.mpmathify(number)


def rational(expression: sp.Expr) -> sp.Expr:
    return expression.xreplace({x: sp.Rational(repr(float(x))) for x in expression.atoms(sp.Float)})


@lru_cache(maxsize=32)
def smooth_loss(expression: sp.Expr) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The loss, and its first two derivatives together."""
    loss = convex_loss(expression)
    if loss.breaks:
        raise NotCovered("digits= needs a smooth loss; leave it out for a loss with kinks")
    value = rational(loss.expressions[0])
    return to_mpmath([ARGUMENT], value), to_mpmath([ARGUMENT], [value.diff(ARGUMENT), value.diff(ARGUMENT, 2)])


def precise_prox(expression: sp.Expr, x: Any, step: Any) -> Any:
    """The root of u + step·ℓ′(u) = x, bracketed by doubling and bisection and finished by Newton's method."""
    derivatives = smooth_loss(expression)[1]

    def excess(u: Any) -> Any:
        return u + step * derivatives(u)[0] - x

    if not (first := excess(x)):
        return +x
    near, distance = x, -mp.sign(first) * min(abs(first), 1)
    while excess(x + distance) * first > 0:
        near, distance = x + distance, 2 * distance
    far = x + distance
    while abs(far - near) > 1e-2:
        middle = (near + far) / 2
        near, far = (middle, far) if excess(middle) * first > 0 else (near, middle)
    return polished_prox(expression, x, step, (near + far) / 2)


def polished_prox(expression: sp.Expr, x: Any, step: Any, start: Any) -> Any:
    derivatives = smooth_loss(expression)[1]

    def newton_step(u: Any) -> Any:
        slope, curvature = derivatives(u)
        return (u + step * slope - x) / (1 + step * curvature)

    u = mp.findroot(newton_step, mp.mpf(start), solver="newton", df=lambda u: 1, verify=False, maxsteps=60)
    if abs(newton_step(u)) > 1e4 * mp.eps * (1 + abs(u) + abs(x)):  # findroot can stop at a non-root
        raise NotConverged(f"mpmath did not find the proximal point of {mp.nstr(x, 8)}")
    return u


class PreciseLabels:
    """E f(s) and E f′(s) for a Gaussian s, where f(s) = link(s) + 1 − link(−s)."""

    def __init__(self, expression: sp.Expr) -> None:
        link = probability_link(expression)
        pieces = [rational(piece) for piece in link.expressions]
        self.steps = (
            [(exact(at), exact(b - a)) for at, a, b in zip(link.breaks, pieces, pieces[1:], strict=False)]
            if all(piece.is_number for piece in pieces)
            else None
        )
        if link.breaks and self.steps is None:
            raise NotCovered("digits= needs labels whose link is smooth or piecewise constant")
        weight = pieces[0] + 1 - pieces[0].subs(ARGUMENT, -ARGUMENT)
        self.weight = to_mpmath([ARGUMENT], [weight, weight.diff(ARGUMENT)])
        self._grid: dict[Any, Any] = {}

    def best_error(self, signal: Any) -> Any:
        """The error rate of β*: E f(s) over s < 0."""
        deviation = mp.sqrt(signal)
        if self.steps is not None:
            return 0.5 - sum(jump * mp.ncdf(-abs(at) / deviation) for at, jump in self.steps)
        edges = [*(-min(deviation, 1) * 2**j for j in range(12, -1, -1)), 0]
        return mp.quad(lambda s: self.weight(s)[0] * mp.npdf(s, 0, deviation), [-mp.inf, *edges])

    def averager(self, deviation: Any, fineness: float) -> Callable[[Any], tuple[Any, Any]]:
        """As a function of the mean of s. The trapezoid rule converges geometrically for a smooth link."""
        if (steps := self.steps) is not None:
            return lambda mean: (
                1 + sum(jump * (mp.ncdf(mean, at, deviation) - mp.ncdf(-mean, at, deviation)) for at, jump in steps),
                sum(jump * (mp.npdf(mean, at, deviation) + mp.npdf(-mean, at, deviation)) for at, jump in steps),
            )
        depth = mp.mp.dps * 2.303
        spacing = mp.mpf(2) ** (
            mp.floor(4 * mp.log(min(deviation * mp.pi * mp.sqrt(2 / depth), 16 / depth) / fineness, 2)) / 4
        )
        reach = int(mp.sqrt(2 * depth) * deviation / spacing) + 2
        shrink = mp.exp(-((spacing / deviation) ** 2))

        def average(mean: Any) -> tuple[Any, Any]:
            first = int(mean / spacing) - reach
            z = (first * spacing - mean) / deviation
            density, ratio = mp.npdf(z) * spacing / deviation, mp.exp(-z * spacing / deviation) * mp.sqrt(shrink)
            densities, values = [], []
            for index in range(first, first + 2 * reach + 1):  # a recurrence, in place of an exponential each
                if (index, spacing) not in self._grid:
                    self._grid[index, spacing] = self.weight(index * spacing)
                densities.append(density)
                values.append(self._grid[index, spacing])
                density, ratio = density * ratio, ratio * shrink
            return mp.fdot(densities, [v[0] for v in values]), mp.fdot(densities, [v[1] for v in values])

        return average


@lru_cache(maxsize=8)
def legendre(nodes: int, digits: int) -> list[tuple[Any, Any]]:
    """Gauss–Legendre nodes and weights on [0, 1], by Newton's method from those in float64."""
    rule = []
    for start in on_panels(np.array([-1.0, 1.0]), nodes)[0]:
        x = mp.mpf(start)
        for _ in range(3 + digits // 50):
            below, value = mp.mpf(1), x
            for degree in range(2, nodes + 1):
                below, value = value, ((2 * degree - 1) * x * value - (degree - 1) * below) / degree
            slope = nodes * (x * value - below) / (x * x - 1)
            x -= value / slope
        rule.append(((x + 1) / 2, 1 / ((1 - x * x) * slope**2)))
    return rule
