"""A random map of one coordinate, and its moments: symbolic as far as they go, then by quadrature."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from ..basics.frozen import Symbolic
from ..basics.functions import Own, to_numpy
from ..basics.inputs import Array
from ..basics.integration import Quadrature, integrand
from ..basics.polynomials import coefficients, expanded
from ..basics.reading import require_small
from ..basics.special import for_floats
from ..basics.variables import FEATURES, FROM_NORMAL, Variable
from ..errors import InvalidInput, NotConverged, NotCovered

X = Own("x", real=True)
DEVIATION = Own("sigma", positive=True)
_MAX_DEVIATIONS = 30  # that are integrated one by one, if interpolation is poor
_MAX_NESTED = 2  # continuous variables left for quadrature, besides x


@dataclass(frozen=True)
class Map(Symbolic):
    """x ↦ `expression`, with independent `variables`. They are renamed by position, so equal maps compare equal."""

    expression: sp.Expr = X
    variables: tuple[Variable, ...] = ()

    def __post_init__(self) -> None:
        expression, variables = self.numbered(0)
        object.__setattr__(self, "expression", expression)
        object.__setattr__(self, "variables", variables)

    def numbered(self, start: int) -> tuple[sp.Expr, tuple[Variable, ...]]:
        names = {x.symbol: Own(f"v{index}", real=True) for index, x in enumerate(self.variables, start)}
        return self.expression.xreplace(names), tuple(replace(x, symbol=names[x.symbol]) for x in self.variables)

    @property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        whole = sp.Tuple(self.expression, *(part for x in self.variables for part in x.parameters))
        return tuple(sorted(whole.free_symbols - {X, *(x.symbol for x in self.variables)}, key=str))

    def then(self, other: "Map") -> "Map":
        """Followed by `other`, which draws its own variables even if it is this very map."""
        return _composed(self, other)

    def numbers(self, values: Mapping[sp.Symbol, float]) -> list[list[float]]:
        """Each variable's parameters, checked."""
        with np.errstate(all="ignore"):
            found = list(_parameter_function(self)(*(np.float64(values[x]) for x in self.parameters)))
        for variable, numbers in zip(self.variables, found, strict=True):
            variable.check(numbers)
        return found

    def apply(self, x: Array, values: Mapping[sp.Symbol, float], rng: np.random.Generator) -> Array:
        """The map itself, with fresh draws for every entry."""
        draws = [v.draw(numbers, x.shape, rng) for v, numbers in zip(self.variables, self.numbers(values), strict=True)]
        function = _compiled((self.expression,), (X, *(v.symbol for v in self.variables), *self.parameters))
        with np.errstate(all="ignore"):  # a Piecewise evaluates the branches that it discards
            result = np.broadcast_to(function(x, *draws, *(np.float64(values[p]) for p in self.parameters))[0], x.shape)
        if np.iscomplexobj(result) or not np.isfinite(result).all():
            raise InvalidInput("the coordinatewise map gave a value that is not real and finite")
        return result


@lru_cache(maxsize=256)
def _composed(first: Map, second: Map) -> Map:
    expression, variables = second.numbered(len(first.variables))
    expression = expression.xreplace({X: first.expression})
    require_small("the composition of these maps", expression)
    return Map(expression, first.variables + variables)


@lru_cache(maxsize=512)
def _compiled(expressions: tuple[sp.Expr, ...], arguments: tuple[sp.Symbol, ...]) -> Callable[..., Array]:
    return to_numpy(list(arguments), list(map(for_floats, expressions)))


@lru_cache(maxsize=256)
def _parameter_function(function: Map) -> Callable[..., Array]:
    """From the user's symbols to the parameters of each variable."""
    return to_numpy(list(function.parameters), [list(variable.parameters) for variable in function.variables])


@dataclass(frozen=True)
class _Conditional:
    """E[f | x] and E[f² | x], given also the variables that could not be averaged symbolically."""

    mean: sp.Expr
    square: sp.Expr
    left: tuple[int, ...]
    orders: Mapping[int, int]  # the highest moment that they use of each variable that has only so many


@lru_cache(maxsize=256)
def conditional(function: Map) -> _Conditional:
    """Averaged over each variable that is finite, or in which the map is a polynomial."""
    expression, variables = function.expression, list(function.variables)
    for index, variable in enumerate(variables):
        if rounded := _as_random_rounding(expression, variable, {x.symbol for x in variables}):
            expression, variables[index] = rounded
    mean, square, left = expression, expression**2, []
    orders = {}
    # Finite variables first: they may be all that keeps the map from being a polynomial in the others.
    for index, variable in sorted(enumerate(variables), key=lambda pair: pair[1].family != "Finite"):
        if variable.family == "Finite":
            require_small("the map, over the outcomes of its variables,", sp.Tuple(*[mean] * len(variable.outcomes)))
        if None in (averaged := (variable.mean(mean), variable.mean(square))):
            left.append(index)
            continue
        if variable.family == "StudentT":
            orders[index] = len(coefficients(square, variable.symbol)) - 1
        mean, square = averaged
        require_small("the map, averaged over its variables,", square)
    return _Conditional(mean, square, tuple(left), orders)


def _checked_numbers(function: Map, values: Mapping[sp.Symbol, float]) -> list[list[float]]:
    """Each variable's parameters, once the moments that the map needs are known to be finite at them."""
    found = function.numbers(values)
    for index, order in conditional(function).orders.items():
        replace(function.variables[index], parameters=(sp.Float(found[index][0]),)).moment(order)
    return found


def _as_random_rounding(
    expression: sp.Expr, variable: Variable, drawn: set[sp.Symbol]
) -> tuple[sp.Expr, Variable] | None:
    """⌊a + U⌋, for U uniform on an interval of length 1, is one of the two integers around a, at random."""
    floors = [node for node in expression.atoms(sp.floor) if node.has(variable.symbol)]
    if variable.family != "Uniform" or len(floors) != 1:
        return None
    low, high = variable.parameters
    inside = floors[0].args[0]
    line = coefficients(inside, variable.symbol)
    others = inside.free_symbols - {variable.symbol}
    if len(line) != 2 or expanded(line[1] * (high - low) - 1) != 0 or others & drawn:
        return None
    start = expanded(inside.xreplace({variable.symbol: low}))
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
    def all(self) -> tuple[sp.Expr | None, ...]:
        return self.mean, self.gain, self.common, self.fresh


@lru_cache(maxsize=256)
def closed(function: Map) -> Closed:
    """For Gaussian x, wherever the integrand is a polynomial."""
    given = conditional(function)
    if given.left:
        return Closed(None, None, None, None, False)
    normal = Variable(X, "Normal", (sp.S.Zero, DEVIATION))

    def averaged(expression: sp.Expr) -> sp.Expr | None:
        found = normal.mean(expanded(expression))
        return None if found is None else sp.factor(found)

    mean, gain = averaged(given.mean), averaged(given.mean * X / DEVIATION**2)
    common = None if mean is None or gain is None else averaged((given.mean - mean - gain * X) ** 2)
    fresh = averaged(given.square - given.mean**2)
    return Closed(mean, gain, common, fresh, len(coefficients(function.expression, X)) in (1, 2))


def closed_values(function: Map, deviations: Array, values: Mapping[sp.Symbol, float]) -> Array:
    """The rows mean, gain, common and fresh."""
    _checked_numbers(function, values)
    compiled = _compiled(closed(function).all, (DEVIATION, *function.parameters))
    with np.errstate(all="ignore"):
        found = compiled(deviations, *(np.float64(values[x]) for x in function.parameters))
    table = np.array(np.broadcast_arrays(deviations, *found)[1:]) * 1.0
    if np.iscomplexobj(table) or not np.isfinite(table).all():
        raise InvalidInput("the moments of the coordinatewise map are not real and finite at these values")
    return table


def integrated(
    function: Map, deviations: Array, values: Mapping[sp.Symbol, float], distribution: str, terms: int
) -> Array:
    """The rows mean, gain, common and fresh, and then Hermite coefficients 2 to `terms` + 1 of E[f | x].

    The first axis holds the estimate and a bound on its error. Many different deviations are interpolated.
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
    fit = chebyshev.chebfit(at, table[0, :, :-1].T, nodes - 1)
    error = np.abs(fit[-3:]).sum(0) + 3 * table[1, :, :-1].max(1)
    if (error[1:4] > 1e-6 * np.abs(table[0, 1:4]).max()).any() and len(distinct) <= _MAX_DEVIATIONS:
        return _integrated(function, distinct, values, distribution, terms)[..., where]
    smooth = np.array(np.broadcast_arrays(chebyshev.chebval(position, fit), error[:, None]))
    return (np.concatenate([table[..., -1:], smooth], axis=-1) if distinct[0] == 0 else smooth)[..., where]


def _integrated(
    function: Map, deviations: Array, values: Mapping[sp.Symbol, float], distribution: str, terms: int
) -> Array:
    """`integrated`, by quadrature at every one of the deviations."""
    given, numbers = conditional(function), _checked_numbers(function, values)
    if len(given.left) > _MAX_NESTED:
        raise NotCovered(
            f"the map is not a small polynomial in {len(given.left)} of its continuous variables, and quadrature "
            f"handles {_MAX_NESTED}; write it in NumPy, as Sampled"
        )
    symbols = (X, *(function.variables[index].symbol for index in given.left))
    laws = [partial(_from_normal, function.variables[index].family, numbers[index]) for index in given.left]
    quadrature = Quadrature(
        "the coordinatewise map",
        integrand((given.square, given.mean), symbols, function.parameters),
        (1, 0.5),
        laws,
        [np.float64(values[x]) for x in function.parameters],
        (1e-11, 1e-7, 1e-4)[len(laws)],
    )

    def rows(inner: Array, z: Array) -> Array:
        square, mean = inner
        found = [square, mean * mean, mean, mean * FEATURES[distribution](z)]
        below, hermite = np.ones_like(z), z
        for order in range(2, terms + 2):
            below, hermite = hermite, (z * hermite - math.sqrt(order - 1) * below) / math.sqrt(order)
            found.append(mean * hermite)
        return np.array(found)

    try:
        powers = [1, 1, *[0.5] * (terms + 2)]
        found, errors = quadrature.means(
            lambda i, z: deviations[i] * FEATURES[distribution](z), len(deviations), rows, powers
        )
    except NotConverged as error:
        raise NotConverged(f"{error}; write it in NumPy, as Sampled") from None
    (square, mean_square, mean, along), spread = found[:4], np.where(deviations > 0, deviations, 1)
    table = np.array([mean, along / spread, mean_square - mean**2 - along**2, square - mean_square])
    of_squares = errors[1] + 2 * (np.abs(found[2:4]) * errors[2:4]).sum(0)
    bounds = np.array([errors[2], errors[3] / spread, of_squares, errors[0] + errors[1]])
    bounds[2:] += 1e-14 * square
    # What cannot be told from 0 is 0, so that a term that is absent needs no unknowns.
    absent = np.abs(table) <= bounds
    table, bounds = table * ~absent, bounds + np.abs(table) * absent
    return np.array([np.vstack([table, found[4:]]), np.vstack([bounds, errors[4:]])])


def _from_normal(family: str, numbers: list[float], z: Array) -> Array:
    if family in ("Gamma", "Beta", "StudentT"):  # slow quantiles, at nodes that repeat from one x to the next
        z, where = np.unique(z, return_inverse=True)
        return FROM_NORMAL[family](z, *numbers)[where]
    return FROM_NORMAL[family](z, *numbers)
