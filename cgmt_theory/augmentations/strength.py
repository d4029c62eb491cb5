"""Strengths that are drawn once for each copy, and the moments of a copy given its draws."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy as sp
from numpy.random import Generator
from scipy.special import ndtr
from sympy.core.symbol import Str
from sympy.printing.printer import Printer

from ..basics import inputs
from ..basics import operators as op
from ..basics.frozen import symbols_in
from ..basics.functions import to_numpy
from ..basics.inputs import Array, Scalar
from ..basics.reading import evaluable
from ..basics.special import SWITCHES
from ..basics.tex import Tex, UserNamed
from ..basics.variables import FROM_NORMAL, Variable, variables_in
from ..errors import InvalidInput, NotConverged, NotCovered, TooLarge
from .channel import Channel

Strength: TypeAlias = Scalar  # a number, a SymPy expression, or a `sympy.stats` variable that each copy draws once

_MAX_VARIABLES = 3  # in one strength
_SUPPORT = {"Beta": (0.0, 1.0)} | dict.fromkeys(("LogNormal", "Exponential", "Gamma"), (0.0, 1e30))


class DrawnValue(UserNamed):
    """The value that a copy drew."""


class Draw(sp.Expr):
    """Draw(value, family, *parameters): a variable inside a strength, with its law open to substitution."""

    is_commutative = True

    @classmethod
    def of(cls, variable: Variable) -> "Draw":
        return cls(DrawnValue(variable.name, real=True), Str(variable.family), *variable.parameters)

    @property
    def variable(self) -> Variable:
        symbol, family, *parameters = self.args
        return Variable(symbol, family.name, tuple(parameters), symbol.name)

    def _latex(self, printer: Printer) -> str:
        return str(printer._print(self.args[0]))

    def _sympystr(self, printer: Printer) -> str:
        return f"({self.variable})"


def checked(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Scalar:
    """A `scalar`, or an expression in `sympy.stats` variables that stays in range whatever they draw."""
    if not isinstance(value, sp.Expr):
        return inputs.real(name, value, low, min(high, inputs.LARGEST))
    value = inputs.scalar(name, _with_draws(name, value), low, high)
    drawn = variables(value)
    if len(drawn) > _MAX_VARIABLES:
        raise TooLarge(f"{name} has {len(drawn)} random variables, and a strength stops at {_MAX_VARIABLES}")
    if drawn and is_numeric(value):
        lowest, highest = extent(value)
        if not low - 1e-14 <= lowest <= highest <= high + 1e-14:
            bounds = "real" if math.isnan(lowest) else inputs.bounds(low, high, lowest)
            raise InvalidInput(
                f"{name} must be {bounds} whatever is drawn, but {value} is not; "
                "choose a law whose support stays in that range"
            )
    return value


def _with_draws(name: str, value: sp.Expr) -> sp.Expr:
    """With a `Draw` in place of each `sympy.stats` variable."""
    draws = {x: Draw.of(variable) for x, variable in variables_in(name, value).items()}
    if not draws:
        return value
    for node in sp.preorder_traversal(value):
        if node not in draws and type(node).__module__ == "sympy.stats.symbolic_probability":
            raise InvalidInput(f"{name} holds {node}, which is no draw; write its value in its place")
    plain = evaluable(name, value.xreplace({x: draw.args[0] for x, draw in draws.items()}))
    return plain.xreplace({draw.args[0]: draw for draw in draws.values()})


def variables(value: object) -> tuple[Variable, ...]:
    """The variables in a strength, by name."""
    if not isinstance(value, sp.Expr):
        return ()
    return tuple(draw.variable for draw in sorted(value.atoms(Draw), key=lambda draw: draw.variable.name))


def in_values(expression: sp.Expr) -> sp.Expr:
    """As a function of the values drawn."""
    return expression.xreplace({draw: draw.variable.symbol for draw in expression.atoms(Draw)})


def is_numeric(value: sp.Expr) -> bool:
    """Whether it holds no symbol but the values drawn."""
    return all(isinstance(symbol, DrawnValue) for symbol in value.free_symbols)


def _numbers(variable: Variable) -> list[float]:
    """Its parameters, checked."""
    numbers = [inputs.real(f"a parameter of {variable.name}", x) for x in variable.parameters]
    variable.check(numbers)
    return numbers


@lru_cache(maxsize=256)
def _function(value: sp.Expr) -> Callable[..., Array]:
    """Takes an array for each variable. Where the value is not real it gives NaN."""
    compiled = to_numpy([x.symbol for x in variables(value)], in_values(value))

    def evaluate(*draws: Array) -> Array:
        with np.errstate(all="ignore"):
            result = np.asarray(compiled(*draws))
        return np.broadcast_arrays(np.where(result.imag == 0, result.real, np.nan), *draws)[0]

    return evaluate


@lru_cache(maxsize=256)
def extent(value: sp.Expr) -> tuple[float, float]:
    """The least and the greatest value on a grid that spans each variable's support; NaN if one is not real."""
    drawn, grids, ends = variables(value), [], []
    for variable in drawn:
        numbers = _numbers(variable)
        if variable.family == "Finite":
            outcomes, chances = variable.rule(numbers, 1)
            grids.append(outcomes[chances > 0])
            ends.append(grids[-1])
        else:
            grids.append(FROM_NORMAL[variable.family](np.linspace(-7, 7, 4001 if len(drawn) == 1 else 61), *numbers))
            support = numbers if variable.family == "Uniform" else _SUPPORT.get(variable.family, (-1e30, 1e30))
            ends.append(np.array(support))
    inside, outermost = (_function(value)(*np.ix_(*points)).ravel() for points in (grids, ends))
    if not np.isfinite(inside).all():
        return math.nan, math.nan
    both = np.concatenate([inside, outermost])  # a limit at an end may read as ∞/∞
    return float(np.nanmin(both)), float(np.nanmax(both))


def sampler(value: Scalar) -> Callable[[tuple[int, ...], Generator], Array]:
    """Draws strengths of a given shape."""
    laws = [(variable, _numbers(variable)) for variable in variables(value)]
    if not laws:
        return lambda shape, rng: np.array(value)
    return lambda shape, rng: _function(value)(*(variable.draw(numbers, shape, rng) for variable, numbers in laws))


def finite_outcomes(value: sp.Expr, require_few: Callable[[int], None]) -> list[tuple[sp.Expr, Scalar]]:
    """What is left of the strength after each draw of its finite variables, with its probability."""
    draws = [Draw.of(x) for x in variables(value) if x.family == "Finite"]
    outcomes = [[pair for pair in draw.variable.outcomes if not pair[1].is_zero] for draw in draws]
    require_few(math.prod(map(len, outcomes)))
    found = []
    for path in itertools.product(*outcomes):
        drawn = {draw: outcome for draw, (outcome, _) in zip(draws, path, strict=True)}
        found.append((value.xreplace(drawn), _number_if_possible(sp.Mul(*(chance for _, chance in path)))))
    return found


def _number_if_possible(value: sp.Expr) -> Scalar:
    return value if value.free_symbols else float(value)


def distribution_function(value: sp.Expr, levels: Array) -> Array:
    """P(strength ≤ level), from the points at which the strength crosses each level."""
    variable, *others = variables(value)
    if others:
        raise NotCovered(f"a share that is rounded can depend on one continuous variable only, unlike {value}")

    def at(z: Array) -> Array:
        return _function(value)(FROM_NORMAL[variable.family](z, *numbers))

    numbers, grid = _numbers(variable), np.linspace(-8.3, 8.3, 4001)
    below = at(grid) <= levels[:, None] * (1 + 1e-15)
    level, cell = np.nonzero(below[:, :-1] != below[:, 1:])
    left, right, rising = grid[cell], grid[cell + 1], below[level, cell]
    for _ in range(45):
        middle = (left + right) / 2
        before = (at(middle) <= levels[level] * (1 + 1e-15)) == rising
        left, right = np.where(before, middle, left), np.where(before, right, middle)
    return below[:, -1] + np.bincount(level, np.where(rising, 1, -1) * ndtr(left), len(levels))


def mean(value: Scalar) -> Scalar:
    """The mean over the draws: exact for a polynomial, and otherwise by quadrature."""
    if not (drawn := variables(value)):
        return value
    result = in_values(value)
    for x in sorted(drawn, key=lambda x: x.family != "Finite"):
        if (result := x.mean(result)) is None:
            return _integrated(value)
    return _number_if_possible(result)


def _integrated(value: sp.Expr) -> float:
    """`mean` on two product grids, which must agree."""
    if not is_numeric(value):
        missing = ", ".join(sorted(x.name for x in symbols_in(value))) or "its symbols"
        raise NotCovered(f"the mean of {value} has no closed form; give numbers for {missing}")
    drawn, estimates = variables(value), []
    for steps in {1: (20_000, 80_000), 2: (300, 1000), 3: (50, 120)}[len(drawn)]:
        rules = [_trapezoid_rule(variable, steps) for variable in drawn]
        values = _function(value)(*np.ix_(*(points for points, _ in rules)))
        estimates.append(float(reduce(lambda left, rule: left @ rule[1], rules[::-1], values)))
    if not math.isclose(*estimates, rel_tol=1e-8, abs_tol=1e-14):
        raise NotConverged(f"the mean of {value} does not settle: it is infinite, or the strength jumps")
    return estimates[1]


def _trapezoid_rule(variable: Variable, steps: int) -> tuple[Array, Array]:
    """In the normal score, whose range grows with the steps, so that a heavy tail shows as a change."""
    numbers = _numbers(variable)
    if variable.family == "Finite":
        return variable.rule(numbers, steps)
    z = np.linspace(-1, 1, steps) * (8.2 - 1 / math.log(steps))
    return FROM_NORMAL[variable.family](z, *numbers), np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()


def definition(value: Scalar, tex: Tex) -> str:
    """A sentence of LaTeX that gives the law of each variable; empty if nothing is drawn."""
    laws = [law_of(x, tex) for x in variables(value)]
    return f" Here {' and '.join(laws)}, drawn once for each copy." if laws else ""


def law_of(x: Variable, tex: Tex) -> str:
    """A clause of LaTeX. A normal law is written with its variance."""
    if x.family == "Finite":
        law = " or ".join(f"${tex(a)}$ with probability ${tex(chance)}$" for a, chance in x.outcomes)
    else:
        first, *rest = x.parameters
        shown = (first, rest[0] ** 2) if x.family in ("Normal", "LogNormal") else x.parameters
        law = rf"$\mathrm{{{x.family}}}({', '.join(map(tex, shown))})$"
    return f"${tex(UserNamed(x.name))}$ is {law}"


class FreshPart(NamedTuple):
    """A factor ≥ 0 that depends on the draws, times a positive semi-definite matrix."""

    factor: sp.Expr
    matrix: Array


@dataclass(frozen=True, eq=False)
class Expansion:
    """The moments of a copy, given the values of `variables` that it drew.

    Its mean map is gain·channel.gain, its common noise gain²·channel.common, and its fresh covariance the sum
    of the parts. `variants` repeats it for each variant of moments that were estimated.
    """

    variables: tuple[Variable, ...]
    gain: sp.Expr
    channel: Channel
    fresh: tuple[FreshPart, ...]
    variants: tuple["Expansion", ...] = ()

    @classmethod
    def of(cls, channel: Channel) -> "Expansion":
        """With nothing drawn."""
        return cls((), sp.S.One, channel, (FreshPart(sp.S.One, channel.fresh),), tuple(map(cls.of, channel.variants)))

    @classmethod
    def through(cls, channel: Channel, steps: Sequence[Callable[["Expansion"], "Expansion"]]) -> "Expansion":
        """`channel`, followed by the steps. Their fresh noise is in the parts alone."""
        found = replace(cls.of(channel), channel=replace(channel, fresh=channel.frame.operator(0), variants=()))
        for step in steps:
            found = step(found)
            found = replace(found, fresh=_collected(found.fresh))
        _require_smooth(sp.Tuple(found.gain, *(part.factor for part in found.fresh)), found.variables)
        return replace(found, variants=tuple(cls.through(variant, steps) for variant in channel.variants))

    def scaled(self, drawn: tuple[Variable, ...], gain: sp.Expr, added: Iterable[FreshPart] = ()) -> "Expansion":
        """Multiplied by `gain`, with more fresh noise after it."""
        parts = [*(FreshPart(gain**2 * part.factor, part.matrix) for part in self.fresh), *added]
        fresh = tuple(FreshPart(in_values(part.factor), part.matrix) for part in parts)
        return Expansion(self.variables + drawn, in_values(self.gain * gain), self.channel, fresh)

    def averaged(self) -> Channel:
        """The moments over all draws, which are those of the Gaussian surrogate."""
        draws = {x.symbol: Draw.of(x) for x in self.variables}
        channel, gain = self.channel, self.gain.xreplace(draws)
        first, second = mean(gain), mean(gain**2)
        parts = [mean(part.factor.xreplace(draws)) * part.matrix for part in self.fresh]
        variance = second - first**2 if inputs.is_symbolic(second - first**2) else max(second - first**2, 0.0)
        fresh = op.add(variance * channel.shared, *parts)
        return replace(
            channel, gain=first * channel.gain, common=first**2 * channel.common, fresh=fresh, gaussian=False
        )


def _require_smooth(factors: sp.Tuple, drawn: Iterable[Variable]) -> None:
    """A Gauss rule averages over a continuous strength, and would step over a jump or a kink."""
    continuous = [x.symbol for x in drawn if x.family != "Finite"]
    for switch in factors.atoms(*SWITCHES):
        if switch.has(*continuous):
            raise NotCovered(
                f"the strength jumps or bends in {switch}, and the theory needs a smooth one; "
                "write each case as a member of OneOf, or use simulate"
            )


def _collected(parts: Iterable[FreshPart]) -> tuple[FreshPart, ...]:
    """One part for each factor, and none that vanishes."""
    matrices: dict[sp.Expr, list[Array]] = {}
    for part in parts:
        if not vanishes(part.matrix):
            matrices.setdefault(part.factor, []).append(part.matrix)
    return tuple(FreshPart(factor, op.add(*listed)) for factor, listed in matrices.items())


def vanishes(matrix: Array) -> bool:
    """Whether every entry, a number or an expression, is 0."""
    return all(sp.expand(entry).is_zero for entry in matrix.flat) if matrix.dtype == object else not matrix.any()


def difference(total: Array, part: Array) -> Array:
    """total − part, without the rounding that is left where they cancel."""
    rest = op.add(total, -part)
    return rest if rest.dtype == object else np.where(np.abs(rest) > 1e-15 * op.size(part), rest, 0.0)
