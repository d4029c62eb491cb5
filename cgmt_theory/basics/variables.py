"""The laws of `sympy.stats` variables: their moments, and each as a function of a standard normal."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy as sp
from scipy import special

from ..errors import InvalidInput, NotCovered, TooLarge
from .functions import Own
from .gauss import beta_rule, gamma_rule, gauss_rule, normal_rule
from .inputs import Array, frozen
from .polynomials import coefficients
from .reading import evaluable

_MAX_OUTCOMES = 5000


def _two_sided(lower: Callable[[Array], Array], upper: Callable[[Array], Array], z: Array) -> Array:
    """A quantile function, given for each tail so that neither loses digits."""
    tail = special.ndtr(-np.abs(z))
    return np.piecewise(tail, [z < 0], [lower, upper])


def _gamma(z: Array, shape: float, scale: float) -> Array:
    return scale * _two_sided(lambda t: special.gammaincinv(shape, t), lambda t: special.gammainccinv(shape, t), z)


# By SymPy's name for the distribution, with the parameters in SymPy's order.
FROM_NORMAL: dict[str, Callable[..., Array]] = {
    "Normal": lambda z, mean, deviation: mean + deviation * z,
    "Uniform": lambda z, low, high: low + (high - low) * special.ndtr(z),
    "LogNormal": lambda z, mean, deviation: np.exp(mean + deviation * z),
    "Exponential": lambda z, rate: -special.log_ndtr(-z) / rate,
    "Laplace": lambda z, mean, scale: mean - scale * np.sign(z) * (math.log(2) + special.log_ndtr(-np.abs(z))),
    "Logistic": lambda z, mean, scale: mean + scale * (special.log_ndtr(z) - special.log_ndtr(-z)),
    "Gamma": _gamma,
    "Beta": lambda z, a, b: special.betaincinv(a, b, special.ndtr(z)),
    "StudentT": lambda z, degrees: -np.sign(z) * special.stdtrit(degrees, special.ndtr(-np.abs(z))),
}

# The features' distributions, which have mean 0 and variance 1.
FEATURES: dict[str, Callable[[Array], Array]] = {
    "gaussian": lambda z: z,
    "uniform": lambda z: FROM_NORMAL["Uniform"](z, -math.sqrt(3), math.sqrt(3)),
    "gamma": lambda z: (_gamma(z, 2, 1) - 2) / math.sqrt(2),
    "exponential": lambda z: FROM_NORMAL["Exponential"](z, 1) - 1,
    "t3": lambda z: FROM_NORMAL["StudentT"](z, 3) / math.sqrt(3),
}


@dataclass(frozen=True)
class Variable:
    """`family` is a key of `FROM_NORMAL`, or "Finite" with the values and then their probabilities."""

    symbol: sp.Symbol
    family: str
    parameters: tuple[sp.Expr, ...]
    name: str = ""

    @classmethod
    def finite(cls, chances: Mapping[sp.Expr | int, sp.Expr | float], name: str = "") -> "Variable":
        """From the probability of each value."""
        parameters = tuple(map(sp.sympify, (*chances, *chances.values())))
        return cls(_symbol(name), "Finite", parameters, name)

    @classmethod
    def of(cls, random: sp.Expr) -> "Variable":
        """From a variable of `sympy.stats`."""
        distribution: sp.Basic = getattr(random.pspace, "distribution", None)
        family = type(distribution).__name__.removesuffix("Distribution")
        if family in FROM_NORMAL:
            variable = cls(_symbol(random.name), family, tuple(distribution.args), random.name)
            if all(x.is_number for x in variable.parameters):
                variable.check([float(x) for x in variable.parameters])
            return variable
        if family in ("Die", "Binomial") and (distribution.high > _MAX_OUTCOMES) == sp.true:
            raise TooLarge(f"the variable {random} has more than {_MAX_OUTCOMES} values; use a continuous one")
        if getattr(random.pspace, "is_Finite", False) and isinstance(chances := distribution.dict, dict | sp.Dict):
            if not all(isinstance(sp.sympify(value), sp.Expr) for value in chances):
                raise InvalidInput(f"the values of the variable {random} must be numbers")
            return cls.finite(dict(chances), random.name)
        raise InvalidInput(
            f"the variable {random} must be finite or one of {', '.join(FROM_NORMAL)}; "
            "for another law write the map in NumPy, as Sampled"
        )

    @property
    def outcomes(self) -> list[tuple[sp.Expr, sp.Expr]]:
        half = len(self.parameters) // 2
        return list(zip(self.parameters[:half], self.parameters[half:], strict=True))

    def mean(self, expression: sp.Expr) -> sp.Expr | None:
        """The mean of an expression over this variable; None unless it is finite, or the expression a polynomial."""
        if self.family != "Finite":
            terms = coefficients(expression, self.symbol)
            return sp.Add(*(x * self.moment(order) for order, x in enumerate(terms))) if terms else None
        return sp.Add(*(chance * self._at(value, expression) for value, chance in self.outcomes if chance != 0))

    def _at(self, value: sp.Expr, expression: sp.Expr) -> sp.Expr:
        """The expression at one outcome, where it must be finite."""
        try:
            found = expression.xreplace({self.symbol: value})
        except (TypeError, ValueError):  # SymPy will not compare what is not real
            found = sp.nan
        if found.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I):
            raise InvalidInput(f"the map is not real and finite where {self.name} is {value}")
        return found

    def moment(self, order: int) -> sp.Expr:
        """Of a continuous variable. SymPy would integrate, and return special functions for polynomials."""
        if not order:
            return sp.S.One
        first, second = (*self.parameters, sp.S.One)[:2]
        standard = {
            "Normal": lambda n: sp.factorial2(n - 1),
            "Laplace": sp.factorial,
            "Logistic": lambda n: (2**n - 2) * sp.pi**n * abs(sp.bernoulli(n)) if n else 1,
        }
        match self.family:
            case "Uniform":
                return sp.Add(*(first**i * second ** (order - i) for i in range(order + 1))) / (order + 1)
            case "LogNormal":
                return sp.exp(order * first + (order * second) ** 2 / 2)
            case "Exponential":
                return sp.factorial(order) / first**order
            case "Gamma":
                return sp.rf(first, order) * second**order
            case "Beta":
                return sp.rf(first, order) / sp.rf(first + second, order)
            case "StudentT":
                if first.is_number and first <= order:
                    raise NotCovered(f"the variable {self.name} has no moment of order {order}: it is infinite")
                return (
                    sp.S.Zero if order % 2 else sp.Mul(*(first * (n - 1) / (first - n) for n in range(2, order + 1, 2)))
                )
        even = range(0, order + 1, 2)
        return sp.Add(
            *(sp.binomial(order, n) * first ** (order - n) * second**n * standard[self.family](n) for n in even)
        )

    def check(self, numbers: Sequence[float]) -> None:
        """SymPy checks numeric parameters, but not the values that symbols get later."""
        if self.family == "Finite":
            chances = numbers[len(numbers) // 2 :]
            valid = min(chances) >= 0 and abs(sum(chances) - 1) < 1e-9
        elif self.family == "Uniform":
            valid = numbers[0] <= numbers[1]
        elif self.family in ("Normal", "LogNormal", "Laplace", "Logistic"):
            valid = numbers[1] >= 0
        else:
            valid = min(numbers) > (2 if self.family == "StudentT" else 0)
        if not valid:
            raise InvalidInput(
                f"the parameters {tuple(map(float, numbers))} of the variable {self.name} do not give a "
                f"{self.family} law with a finite variance"
            )

    def rule(self, numbers: Sequence[float], nodes: int, sharp: bool = False) -> tuple[Array, Array]:
        """Read-only points and weights, of sum 1, that average a smooth function of the variable.

        `numbers` are the values of its parameters. A finite variable gives its outcomes, whatever `nodes` is.
        If the function is `sharp` where a strength vanishes, the points crowd there.
        """
        points, weights = _rule(self.family, tuple(map(float, numbers)), nodes, sharp)
        return frozen(points), frozen(weights)

    def draw(self, numbers: Sequence[float], shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if self.family == "Finite":
            half = len(numbers) // 2
            return np.array(numbers[:half], float)[np.cumsum(numbers[half:-1]).searchsorted(rng.random(shape), "right")]
        quick: dict[str, Callable[..., Array]]
        quick = {"Uniform": rng.uniform, "Gamma": rng.gamma, "Beta": rng.beta, "StudentT": rng.standard_t}
        if self.family in quick:
            return quick[self.family](*numbers, shape)
        return FROM_NORMAL[self.family](rng.standard_normal(shape), *numbers)

    def __str__(self) -> str:
        shown = ", ".join(f"{float(x):.12g}" if x.is_Float else str(x) for x in self.parameters)
        return f"{self.name} ~ " + (str(dict(self.outcomes)) if self.family == "Finite" else f"{self.family}({shown})")


def variables_in(name: str, expression: sp.Expr) -> dict[sp.Expr, Variable]:
    """The law of each `sympy.stats` variable in the user's expression, in the order of their names."""
    found = {x: Variable.of(x) for x in sorted(_random_parts(expression), key=str)}
    if len({x.name for x in found}) < len(found):
        raise InvalidInput(f"two different random variables in {name} share a name; give each its own")
    for random, variable in found.items():
        if _random_parts(sp.Tuple(*variable.parameters)):
            raise InvalidInput(f"the parameters of {random} cannot be random; write it with independent variables")
        found[random] = replace(variable, parameters=tuple(evaluable(random.name, x) for x in variable.parameters))
    return found


def _random_parts(expression: sp.Basic) -> set[sp.Expr]:
    return {x for x in sp.preorder_traversal(expression) if hasattr(x, "pspace")}


def _symbol(name: str) -> sp.Symbol:
    """The same for the same name, so that two readings of one function compare equal."""
    return Own(f"drawn_{name}", real=True) if name else sp.Dummy(real=True)


def _graded(points: Array, weights: Array, unit: float, nodes: int) -> tuple[Array, Array]:
    """The Gauss rule in log(unit + x), since what a strength does varies as its logarithm."""
    logs, weights = gauss_rule(np.log1p(points / unit), weights, nodes)
    return unit * np.expm1(logs), weights


@lru_cache(maxsize=256)
def _rule(family: str, numbers: tuple[float, ...], nodes: int, sharp: bool) -> tuple[Array, Array]:
    """`Variable.rule`, kept by the numbers of the law."""
    first, second = (*numbers, 1.0)[:2]
    match family:
        case "Finite":
            points, weights = np.reshape(numbers, (2, -1))
            return points, weights
        case "Beta":
            return beta_rule(first, second, nodes)
        case "Uniform" if first == second:
            return np.array([first]), np.ones(1)
        case "Uniform" if sharp and not first:  # in the square root
            points, weights = beta_rule(2, 1, nodes)
            return second * points**2, weights
        case "Uniform":
            points, weights = beta_rule(1, 1, nodes if first else 4 * nodes)
            points = first + (second - first) * points
            return (points, weights) if first else _graded(points, weights, 0.15 * second, nodes)
        case "Gamma" | "Exponential" | "LogNormal":
            z = np.arange(-8.3, 9 + nodes / 4, 0.05)
            points, weights = FROM_NORMAL[family](z, *numbers), np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
            return _graded(points, weights, weights @ points / 2, nodes)
        case "Laplace":  # each side by itself, since the density has a kink
            points, weights = gamma_rule(1, math.ceil(nodes / 2))
            return first + second * np.append(-points[::-1], points), np.append(weights[::-1], weights) / 2
    points, weights = normal_rule(nodes)
    return FROM_NORMAL[family](points, *numbers), weights
