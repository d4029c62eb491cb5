"""The proximal map of a smooth loss, by mpmath's root-finding."""

from typing import NamedTuple

import numpy as np
import sympy as sp

from ...basics.functions import ARGUMENT, pieces
from ...basics.inputs import Array
from ...basics.special import for_floats
from ...errors import NotConverged, NotCovered
from ..loss import loss_kernel
from .arithmetic import Context, Real, Reals, exact, floats


class Minimum(NamedTuple):
    """u = prox(x), with g = −ℓ′(u), h = −dg/dx and ℓ(u)."""

    u: Reals
    g: Reals
    h: Reals
    value: Reals


class SmoothLoss:
    def __init__(self, mp: Context, expression: sp.Expr) -> None:
        self.mp, self._rough, loss = mp, loss_kernel(expression), pieces(exact(expression))
        if loss.breaks:
            raise NotCovered("digits= needs a smooth loss; leave it out for a loss with kinks or pieces")
        self._value = for_floats(loss.expressions[0])  # in which no tail cancels, at any precision
        self._derivatives = [self._value.diff(ARGUMENT), self._value.diff(ARGUMENT, 2)]

    def roughly(self, x: Array, step: float) -> tuple[Array, Array, Array, Array]:
        """The same as `minima` in floats, for ranges and starting points."""
        with np.errstate(all="ignore"):
            if step:
                u, g, h = self._rough.prox(x, step)
            else:
                u, (slope, h) = x, self._rough.function.derivatives(x)
                g = -slope
            g, h, value = (np.clip(np.nan_to_num(y), -1e150, 1e150) for y in (g, h, self._rough.function.value(u)))
        return u, g, h, value

    def minima(self, x: Reals, step: Real, starts: Reals | None = None) -> Minimum:
        mp, u = self.mp, x
        if step:
            starts = self.roughly(floats(x), float(step))[0] if starts is None else starts
            u = mp.each(lambda point, start: self._root(point, step, start), x, starts)
        found = mp.values([self._value, *self._derivatives], {ARGUMENT: u})
        value, slope, curvature = (np.broadcast_to(np.asarray(part), x.shape) for part in found)
        stiffness = 1 + step * curvature
        # findroot can stop where there is no root.
        if step and (abs(u + step * slope - x) > 1e6 * mp.eps * (abs(x) + stiffness * (1 + abs(u)))).any():
            raise NotConverged("mpmath did not find a proximal point of this loss")
        return Minimum(u, -slope, curvature / stiffness, value)

    def _root(self, x: Real, step: Real, start: Real | float) -> Real:
        def newton_step(u: Real) -> Real:
            slope, curvature = self.mp.values(self._derivatives, {ARGUMENT: u})
            return (u + step * slope - x) / (1 + step * curvature)

        # A step below the root of the precision leaves an error of about its square.
        tolerance = self.mp.sqrt(self.mp.eps) / (1 + abs(start))
        return self.mp.findroot(newton_step, start, "newton", tolerance, verify=False, df=lambda u: 1, maxsteps=60)

    def bracketed(self, x: Real, step: Real) -> Real:
        """A start near the prox of any x, even beyond the range of floats: by doubling, and then bisection."""

        def excess(u: Real) -> Real:
            return u + step * self.mp.values(self._derivatives[:1], {ARGUMENT: u})[0] - x

        if not (first := excess(x)):
            return x
        near, distance = x, -self.mp.sign(first) * min(abs(first), 1)
        while excess(x + distance) * first > 0:
            near, distance = x + distance, 2 * distance
        far = x + distance
        while abs(far - near) > 1e-6 and near != (middle := (near + far) / 2) != far:
            near, far = (middle, far) if excess(middle) * first > 0 else (near, middle)
        return (near + far) / 2
