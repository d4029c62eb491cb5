"""The expectation of a user's loss of a new point's score and latent."""

import math
from collections.abc import Callable, Mapping

import sympy as sp

from ..basics.functions import Own
from ..basics.integration import Quadrature, integrand
from ..basics.reading import evaluable, traced
from ..basics.substitution import substitute
from ..errors import InvalidInput

_SCORE, _LATENT, _REST = (Own(name, real=True) for name in ("score", "latent", "rest"))
_LAW = _INTERCEPT, _SLOPE = Own("intercept", real=True), Own("slope", real=True)


def expected_loss(
    loss: sp.Expr | Callable[[sp.Expr, sp.Expr], sp.Expr],
    values: Mapping[str, float],
    overlap: float,
    variance: float,
    signal: float,
    intercept: float,
) -> float:
    """E loss(score, latent) for a jointly Gaussian pair, in which the score has the mean `intercept`."""
    if callable(loss) and not isinstance(loss, sp.Symbol):
        loss = traced("loss", loss, _SCORE, _LATENT)
    if not isinstance(loss, sp.Expr):
        raise InvalidInput(f"loss must be a SymPy function of (score, latent), not {loss!r}")
    loss = evaluable("loss", sp.sympify(substitute(loss, {**values, "score": _SCORE, "latent": _LATENT})))
    if unknown := loss.free_symbols - {_SCORE, _LATENT}:
        raise InvalidInput(f"loss may hold the symbols score and latent, but also has {unknown.pop()}")
    slope = overlap / signal if signal else 0.0
    across = math.sqrt(max(variance - slope * overlap, 0))
    rows = integrand((loss.xreplace({_SCORE: _INTERCEPT + _SLOPE * _LATENT + _REST}),), (_LATENT, _REST), _LAW)
    quadrature = Quadrature("the loss", rows, [1], [lambda z: across * z], [intercept, slope], 1e-9)
    return float(quadrature.means(lambda _, z: math.sqrt(signal) * z)[0][0, 0])
