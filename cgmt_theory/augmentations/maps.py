"""A random map of one coordinate, and its moments: symbolic as far as they go, then by quadrature."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ..basics.functions import Own, to_numpy
from ..basics.inputs import Array
from ..basics.integration import normal_means
from ..basics.variables import FEATURES, FROM_NORMAL, Variable
from ..errors import InvalidInput, NotConverged, NotCovered

X = Own("x", real=True)
DEVIATION = Own("sigma", positive=True)
_MAX_NESTED = 2  # continuous variables left for quadrature, besides x


@dataclass(frozen=True)
class Map:
    expression: sp.Expr = X
    variables: tuple[Variable, ...] = ()

    @property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        whole = sp.Tuple(self.expression, *(part for x in self.variables for part in x.parameters))
        return tuple(sorted(whole.free_symbols - {X, *(x.symbol for x in self.variables)}, key=str))

    def then(self, other: "Map") -> "Map":
        """Followed by `other`, which draws its own variables even if it is this very map."""
        return _composed(self, other)

    def numbers(self, values: Mapping[Any, float]) -> list[list[float]]:
        """Each variable's parameters, checked."""
        found = _parameter_function(self)(*(values[x] for x in self.parameters))
        for variable, numbers in zip(self.variables, found, strict=True):
            variable.check(numbers)
        return found

    def apply(self, x: Array, values: Mapping[Any, float], rng: np.random.Generator) -> Array:
        draws = [v.draw(numbers, x.shape, rng) for v, numbers in zip(self.variables, self.numbers(values), strict=True)]
        function = _compiled((self.expression,), (X, *(v.symbol for v in self.variables), *self.parameters))
        with np.errstate(all="ignore"):  # a Piecewise evaluates the branches that it discards
            result = np.broadcast_to(function(x, *draws, *(values[p] for p in self.parameters))[0], x.shape)
        if not np.isfinite(result).all():
            raise InvalidInput("the coordinatewise map gave a value that is not finite")
        return result


@lru_cache(maxsize=256)
def _composed(first: Map, second: Map) -> Map:
    fresh = {variable.symbol: sp.Dummy(real=True) for variable in second.variables}
    variables = tuple(replace(variable, symbol=fresh[variable.symbol]) for variable in second.variables)
    return Map(second.expression.xreplace({**fresh, X: first.expression}), first.variables + variables)


@lru_cache(maxsize=512)
def _compiled(expressions: tuple[sp.Expr, ...], arguments: tuple[sp.Symbol, ...]) -> Callable[..., Any]:
    return to_numpy(list(arguments), list(expressions))


@lru_cache(maxsize=256)
def _parameter_function(function: Map) -> Callable[..., Any]:
    return to_numpy(list(function.parameters), [list(variable.parameters) for variable in function.variables])


@dataclass(frozen=True)
class Conditional:
    """E[f | x] and E[f² | x], given also the variables that could not be averaged symbolically."""

    mean: sp.Expr
    square: sp.Expr
    left: tuple[int, ...]


@lru_cache(maxsize=256)
def conditional(function: Map) -> Conditional:
    expression, variables = function.expression, list(function.variables)
    for index, variable in enumerate(variables):
        if rounded := _as_random_rounding(expression, variable):
            expression, variables[index] = rounded
    mean, square, left = expression, expression**2, []
    # Finite variables first: they may be all that keeps the map from being a polynomial in the others.
    for index, variable in sorted(enumerate(variables), key=lambda pair: pair[1].family != "Finite"):
        if variable.family == "Finite":
            mean, square = (
                sp.Add(*(chance * x.xreplace({variable.symbol: value}) for value, chance in variable.outcomes))
                for x in (mean, square)
            )
        elif mean.is_polynomial(variable.symbol) and square.is_polynomial(variable.symbol):
            mean, square = (_polynomial_mean(x, variable) for x in (mean, square))
        else:
            left.append(index)
    return Conditional(sp.expand_mul(mean), square, tuple(left))


def _polynomial_mean(expression: sp.Expr, variable: Variable) -> sp.Expr:
    coefficients = sp.Poly(expression, variable.symbol, domain="EX").all_coeffs()[::-1]
    return sp.Add(*(coefficient * variable.moment(order) for order, coefficient in enumerate(coefficients)))


def _as_random_rounding(expression: sp.Expr, variable: Variable) -> tuple[sp.Expr, Variable] | None:
    """⌊a + U⌋, for U uniform on an interval of length 1, is one of the two integers around a, at random."""
    floors = [node for node in expression.atoms(sp.floor) if node.has(variable.symbol)]
    if variable.family != "Uniform" or len(floors) != 1:
        return None
    low, high = variable.parameters
    inside = floors[0].args[0]
    start, end = (sp.expand(inside.xreplace({variable.symbol: x})) for x in (low, high))
    others = inside.free_symbols - {variable.symbol}
    if (end - start - 1).is_zero is not True or inside.diff(variable.symbol, 2) != 0 or any(x.is_Dummy for x in others):
        return None
    fraction = start - sp.floor(start)
    upward = Variable.finite({0: 1 - fraction, 1: fraction})
    rewritten = expression.xreplace({floors[0]: sp.floor(start) + upward.symbol})
    return None if rewritten.has(variable.symbol) else (rewritten, upward)


@dataclass(frozen=True)
class Closed:
    """Moments in closed form, for x of standard deviation `DEVIATION`; None where there is none."""

    mean: sp.Expr | None
    gain: sp.Expr | None  # E[x·f]/Var x
    common: sp.Expr | None  # the variance of E[f | x] about its linear part
    fresh: sp.Expr | None  # E Var[f | x]
    linear: bool  # f = a·x + b, so that these hold for any law of x

    @property
    def all(self) -> tuple[Any, ...]:
        return self.mean, self.gain, self.common, self.fresh


@lru_cache(maxsize=256)
def closed(function: Map) -> Closed:
    """For Gaussian x, wherever the integrand is a polynomial."""
    given = conditional(function)
    if given.left:
        return Closed(None, None, None, None, False)
    normal = Variable(X, "Normal", (sp.S.Zero, DEVIATION))

    def averaged(expression: sp.Expr) -> Any:
        return sp.factor(_polynomial_mean(expression, normal)) if expression.is_polynomial(X) else None

    mean, gain = averaged(given.mean), averaged(given.mean * X / DEVIATION**2)
    common = None if gain is None else averaged((given.mean - mean - gain * X) ** 2)
    fresh = averaged(sp.expand(given.square - given.mean**2)) if given.square.is_polynomial(X) else None
    linear = bool(function.expression.is_polynomial(X)) and sp.degree(function.expression, X) <= 1
    return Closed(mean, gain, common, fresh, linear)


def closed_values(function: Map, deviations: Array, values: Mapping[Any, float]) -> Array:
    """The rows mean, gain, common and fresh."""
    function.numbers(values)
    compiled = _compiled(closed(function).all, (DEVIATION, *function.parameters))
    with np.errstate(all="ignore"):
        found = compiled(deviations, *(np.float64(values[x]) for x in function.parameters))
    table = np.array(np.broadcast_arrays(deviations, *found)[1:], dtype=float)
    if not np.isfinite(table).all():
        raise InvalidInput("the moments of the coordinatewise map are not finite at these values")
    return table


def integrated(function: Map, deviations: Array, values: Mapping[Any, float], distribution: str, terms: int) -> Array:
    """The rows mean, gain, common and fresh, and then Hermite coefficients 2 to `terms` + 1 of E[f | x].

    The first axis holds an estimate and a coarser one. Many different deviations are interpolated.
    """
    distinct, where = np.unique(deviations, return_inverse=True)
    varying = distinct[distinct > 0]
    nodes = 9 + 2 * math.ceil(4 * math.log(varying[-1] / varying[0])) if len(varying) else 0
    if len(varying) <= nodes:
        return _integrated(function, distinct, values, distribution, terms)[..., where]
    logs = np.log(varying)
    position = 2 * (logs - logs[0]) / (logs[-1] - logs[0]) - 1
    at = -np.cos(np.linspace(0, np.pi, nodes))
    sampled = np.exp(logs[0] + (at + 1) / 2 * (logs[-1] - logs[0]))
    table = _integrated(function, np.append(sampled, distinct[0]), values, distribution, terms)
    chebyshev = np.polynomial.chebyshev
    fits = [chebyshev.chebfit(at, table[i, :, :-1].T, degree) for i, degree in enumerate((nodes - 1, nodes - 4))]
    smooth = np.array([chebyshev.chebval(position, fit) for fit in fits])
    return (np.concatenate([table[..., -1:], smooth], axis=-1) if distinct[0] == 0 else smooth)[..., where]


def _integrated(function: Map, deviations: Array, values: Mapping[Any, float], distribution: str, terms: int) -> Array:
    given, numbers = conditional(function), function.numbers(values)
    if len(given.left) > _MAX_NESTED:
        raise NotCovered(
            f"the map is not a polynomial in {len(given.left)} of its continuous variables, and quadrature "
            f"handles {_MAX_NESTED}; write it in NumPy, as Sampled"
        )
    symbols = (X, *(function.variables[index].symbol for index in given.left), *function.parameters)
    compiled, parameters = _compiled((given.mean, given.square), symbols), [values[x] for x in function.parameters]
    tolerance = (1e-11, 1e-7, 1e-4)[len(given.left)]

    def given_x(fixed: Sequence[Array]) -> Array:
        if len(fixed) > len(given.left):
            with np.errstate(all="ignore"):
                return np.array(
                    np.broadcast_arrays(*fixed, *compiled(*fixed, *map(np.float64, parameters)))[-2:], float
                )
        index = given.left[len(fixed) - 1]
        flat = [x.ravel() for x in np.broadcast_arrays(*fixed)]

        def over_next(i: Array, z: Array) -> Array:
            return given_x([*(x[i] for x in flat), FROM_NORMAL[function.variables[index].family](z, *numbers[index])])

        inner = normal_means(over_next, len(flat[0]), tolerance / 10, np.array([-8.3, -2.9, 0.1, 3.1, 8.4]))
        return inner[0].reshape(2, *np.broadcast_shapes(*(x.shape for x in fixed)))

    def over_x(i: Array, z: Array) -> Array:
        standard = FEATURES[distribution](z)
        mean, square = given_x([deviations[i] * standard])
        rows = [square, mean * mean, mean, mean * standard]
        below, hermite = np.ones_like(z), z
        for order in range(2, terms + 2):
            below, hermite = hermite, (z * hermite - math.sqrt(order - 1) * below) / math.sqrt(order)
            rows.append(mean * hermite)
        return np.array(rows)

    end = 14.0 if distribution == "t3" else 9.5
    try:
        found = normal_means(over_x, len(deviations), tolerance, np.linspace(-end, end + 0.1, 40 if terms else 10), 4)
    except NotConverged as error:
        raise NotConverged(f"the moments of the map could not be computed: {error}; try Sampled") from None
    square, mean_square, mean, along = found.transpose(1, 0, 2)[:4]
    gain = along / np.where(deviations > 0, deviations, 1)
    table = np.stack([mean, gain, mean_square - mean**2 - along**2, square - mean_square], axis=1)
    table[:, 2:] *= table[0, 2:] > 30 * tolerance * square[0]
    # Both estimates share the inner integrals, so the coarse one also carries their allowance.
    table[1, 3] = table[0, 3] + np.abs(table[1, 3] - table[0, 3]) + 10 * tolerance * square[0] * bool(given.left)
    return np.concatenate([table, found[:, 4:]], axis=1)
