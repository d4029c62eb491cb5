"""The expectation of a user's function of a Gaussian variable."""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..basics import inputs
from ..basics.functions import ARGUMENT
from ..basics.gauss import beta_rule, normal_rule
from ..basics.inputs import Array
from ..basics.integration import Quadrature, integrand
from ..basics.reading import evaluable
from ..errors import InvalidInput, NotConverged

_REACH = 30.0  # standard deviations, about as far as the Gauss–Hermite nodes that have any weight


def gaussian_expectation(
    function: Callable[[Array], ArrayLike] | sp.Expr, mean: float = 0.0, variance: float = 1.0, tolerance: float = 1e-12
) -> float:
    """E function(x) for x ~ N(mean, variance).

    Parameters
    ----------
    function
        A smooth NumPy function of an array. Gauss–Hermite rules double until they agree with each other and with a
        scan at steps of about 1e-4 standard deviations; a bump narrower than that can go unseen.
        Or a SymPy expression in one symbol, which is split at its kinks and bumps, however narrow.
    mean, variance
        Of x.
    tolerance
        The accuracy, relative to E|function(x)|.

    Returns
    -------
    float
        The expectation. `NotConverged` is raised if it cannot be found to that accuracy.

    Examples
    --------
    >>> import cgmt_theory as ct, numpy as np, sympy as sp
    >>> round(ct.kernels.gaussian_expectation(np.cos, mean=0, variance=2), 6)
    0.367879
    >>> round(ct.kernels.gaussian_expectation(abs(sp.Symbol("x"))), 6)
    0.797885
    """
    mean, deviation = inputs.real("mean", mean), math.sqrt(inputs.real("variance", variance, 0))
    tolerance = inputs.real("tolerance", tolerance, 1e-16, 1)
    if isinstance(function, sp.Expr) and not isinstance(function, sp.Lambda):
        return _of_expression(function, mean, deviation, tolerance)
    estimates = []
    for nodes in (24, 49, 100, 201, 402, 805, 1610):  # odd and even, so that a step at the mean is noticed
        points, weights = normal_rule(nodes)
        estimates.append(float(weights @ _values(function, mean + deviation * points)))
        if len(estimates) == 1:
            points, weights = _scan(mean, deviation)
            values = _values(function, mean + deviation * points)
            scanned, size = weights @ values, weights @ np.abs(values)
        agreed = len(estimates) > 2 and np.ptp(estimates[-3:]) <= tolerance * size
        if agreed and abs(estimates[-1] - scanned) <= (tolerance + 1e-13) * size:
            return estimates[-1]
    raise NotConverged(
        "Gauss–Hermite rules do not converge for this function at this scale; it has a kink or varies "
        "much faster than the Gaussian, so give it as a SymPy expression, which is split there"
    )


def _of_expression(expression: sp.Expr, mean: float, deviation: float, tolerance: float) -> float:
    if len(expression.free_symbols) > 1:
        raise InvalidInput(f"function must have one symbol, but {expression} has {len(expression.free_symbols)}")
    row = evaluable("function", expression.xreplace(dict.fromkeys(expression.free_symbols, ARGUMENT)))
    quadrature = Quadrature("the function", integrand((row,), (ARGUMENT,)), [1], [], [], max(tolerance, 1e-14))
    return float(quadrature.means(lambda _, z: mean + deviation * z)[0][0, 0])


def _scan(mean: float, deviation: float) -> tuple[Array, Array]:
    """A dense rule for the standard normal, which also resolves the scale 1 around x = 0 under a wide Gaussian."""
    own = np.sinh(np.linspace(-1, 1, 8001) * math.asinh(_REACH))
    near_zero = (np.sinh(np.linspace(-20, 20, 8001)) - mean) / (deviation or 1)
    edges = np.union1d(own, np.clip(near_zero, -_REACH, _REACH))
    nodes, weights = beta_rule(1, 1, 8)
    points = (edges[:-1, None] + np.outer(np.diff(edges), nodes)).ravel()
    return points, np.outer(np.diff(edges), weights).ravel() * np.exp(-points * points / 2) / math.sqrt(2 * math.pi)


def _values(function: Callable[[Array], ArrayLike], points: Array) -> Array:
    """The user's function at the points, twice over to catch one that is random."""
    try:
        with np.errstate(all="ignore"):
            values, again = (np.broadcast_to(function(points.copy()), points.shape) for _ in range(2))
    except Exception as error:
        raise InvalidInput(f"function must map a NumPy array to one, or be a SymPy expression ({error})") from error
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InvalidInput(f"function must be real and finite within {_REACH:g} standard deviations of the mean")
    if not np.array_equal(values, again):
        raise InvalidInput("function draws random numbers of its own")
    return values
