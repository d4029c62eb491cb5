"""Perturbation of a system of equations: each unknown as a series in one small quantity, solved order by order."""

import itertools
from collections.abc import Callable, Mapping

import sympy as sp

from ..basics.functions import Own
from ..basics.special import SWITCHES
from ..errors import NotCovered, TooLarge
from .degenerate import at_zero, simplified
from .expectations import Expectation
from .nodes import Inner, Trace
from .resolvents import Words
from .symbols import Role
from .system import Estimator, Unknown
from .variation import ZERO

_LONGEST = 30  # operations in a coefficient that is not given a name
_MAX_TERMS = 12_000  # of all the integrands that are differentiated, together
_MAX_SIZE = 20_000  # operations in one coefficient
_MAX_GAP = 6  # vanishing orders in a row, after which a series is taken no further


class Perturbation:
    """`named` defines subexpressions, and `facts` gives the moments of the labels that are known.

    An unknown's leading coefficient that the equations do not give outright stays a symbol, with its equation in
    `limit`. Expectations and long coefficients get symbols too, which `definitions` explains in order.
    """

    def __init__(
        self,
        unknowns: tuple[Unknown, ...],
        estimator: Estimator,
        named: Mapping[sp.Basic, sp.Expr],
        small: sp.Symbol,
        facts: Mapping[sp.Basic, sp.Expr],
    ) -> None:
        self.small, self.named, self.facts = small, named, facts
        self.roles = {x.symbol: x.role for x in unknowns}
        self.values = {x.symbol: x.value + x.symbol * int(x.role is Role.INTERCEPT) for x in unknowns}
        self.words = Words(estimator, self.bound, self.coefficient)
        self.moving = {small, *self.values, *self.words.weights}
        for name, value in named.items():  # each is defined in terms of earlier ones
            self.moving |= {name} if value.free_symbols & self.moving else set()
        self.degrees = dict.fromkeys(self.values, 0)
        self._bounds: dict[sp.Expr, int] = {}
        self._known: dict[tuple[sp.Expr, int], sp.Expr] = {}
        self._partials: dict[tuple[Expectation, tuple[sp.Symbol, ...]], sp.Expr] = {}
        self._open: dict[sp.Symbol, sp.Symbol] = {}  # a stand-in for each unknown at the order being solved
        self._order, self._work = 1 << 30, 0
        self.limit: dict[sp.Symbol, sp.Expr] = {}
        self.definitions: dict[sp.Symbol, sp.Expr] = {}
        self.degrees |= {x: self.bound(self.values[x]) for x, role in self.roles.items() if role.is_multiplier}
        self.leading = {x: x if not degree else Own(f"{x.name}'", real=True) for x, degree in self.degrees.items()}
        self._bounds.clear()
        if any(
            self.bound(value) < self.degrees[x]
            for x, value in self.values.items()
            if self.roles[x] is not Role.INTERCEPT
        ):
            raise NotCovered("the order parameters grow without bound there, so they have no power series")

    @property
    def scores_vanish(self) -> bool:
        """Whether every score tends to 0."""
        return all(self.bound(self.values[x]) > 0 for x, role in self.roles.items() if not role.is_multiplier)

    def start(self, equal: Mapping[sp.Symbol, sp.Symbol]) -> None:
        """Solves the limit as far as it is explicit. `equal` pairs unknowns whose limits are known to agree."""
        self.leading |= {x: self.leading[other] for x, other in equal.items()}
        free = {x: self.leading[x] for x in self.values if x not in equal}
        while True:
            self.limit = dict.fromkeys(free.values(), ZERO)
            self._known, self._partials, self.definitions = {}, {}, {}
            found = {x: self.coefficient(self.values[x], self.degrees[x]) for x in free}
            found = {
                x: _root(value, free[x]) if self.roles[x] is Role.INTERCEPT else value for x, value in found.items()
            }
            explicit = {x: value for x, value in found.items() if not self._is_implicit(value)}
            if not explicit:
                self.limit = {free[x]: value for x, value in found.items()}
                return
            self.leading |= explicit
            free = {x: symbol for x, symbol in free.items() if x not in explicit}

    def _is_implicit(self, expression: sp.Expr) -> bool:
        """Whether it holds a symbol that has no closed form."""
        return any(x in self.limit or x in self.definitions for x in expression.free_symbols)

    def series(self, expression: sp.Expr, terms: int) -> tuple[dict[int, sp.Expr], int]:
        """The first coefficients that do not vanish, by their orders, and the first order that was not reached."""
        found, order, gap = dict[int, sp.Expr](), self.bound(expression), 0
        while len(found) < terms and gap < _MAX_GAP:
            value = self.coefficient(expression, order)
            found |= {order: value} if value != 0 else {}
            order, gap = order + 1, gap + 1 if value == 0 else 0
        return found, order

    def bound(self, expression: sp.Expr) -> int:
        """No lower power is in its series."""
        if expression not in self._bounds:
            self._bounds[expression] = self._bound(expression)
        return self._bounds[expression]

    def _bound(self, expression: sp.Expr) -> int:
        if not expression.free_symbols & self.moving:
            return 0
        if expression.is_Symbol:
            return self.bound(self.named[expression]) if expression in self.named else self.degrees.get(expression, 1)
        if isinstance(expression, Inner | Trace):
            return self.words.bound(expression.args)
        if expression.is_Add or expression.is_Mul:
            bounds = list(map(self.bound, expression.args))
            return min(bounds) if expression.is_Add else sum(bounds)
        if expression.is_Pow and expression.exp.is_Rational:
            order = expression.exp * self._lowest(expression)
            if not order.is_Integer:
                raise NotCovered(f"the equations hold the power {order} of the parameter, so there is no power series")
            return int(order)
        inside = expression.free_symbols & self.moving if isinstance(expression, Expectation) else expression.args
        if expression.has(*SWITCHES) and not isinstance(expression, Expectation) or min(map(self.bound, inside)) < 0:
            raise NotCovered(
                f"{type(expression).__name__} is not smooth in the parameter there, so there is no power series"
            )
        return 0

    def _lowest(self, power: sp.Pow) -> int:
        """The order of its base: exactly, unless a bound will do or the base holds unknowns."""
        order = self.bound(power.base)
        if not (power.exp.is_Integer and power.exp > 0) and not self._holds_unknowns(power.base):
            order = next((n for n in range(order, order + _MAX_GAP) if self.coefficient(power.base, n) != 0), order)
        return order

    def _holds_unknowns(self, expression: sp.Expr) -> bool:
        return any(
            x in self.values or x in self.named and self._holds_unknowns(self.named[x]) for x in expression.free_symbols
        )

    def coefficient(self, expression: sp.Expr, order: int) -> sp.Expr:
        """Of that power of the small quantity."""
        if order < self.bound(expression):
            return ZERO
        if (expression, order) not in self._known:
            found = self._coefficient(expression, order)
            if found.has(sp.zoo, sp.nan, sp.oo, -sp.oo):
                raise NotCovered("the equations are singular at that point, so no power series was found")
            if not found.free_symbols.isdisjoint(self._open.values()):
                return found
            self._known[expression, order] = self._tidy(found)
        return self._known[expression, order]

    def _coefficient(self, expression: sp.Expr, order: int) -> sp.Expr:
        if expression in self.named:
            return self.coefficient(self.named[expression], order)
        if not expression.free_symbols & self.moving and not isinstance(expression, Expectation):
            return expression.xreplace(self._constants(expression)) if order == 0 else ZERO
        if expression.is_Symbol:
            return sp.S(int(order == 1)) if expression == self.small else self._unknown(expression, order)
        if expression.is_Add:
            return sp.Add(*(self.coefficient(term, order) for term in expression.args))
        if expression.is_Mul:
            left, right = expression.as_two_terms()
            return self._of_product(left, right, order)
        if isinstance(expression, Inner | Trace):
            return self.words.coefficient(expression, order)
        if isinstance(expression, Expectation):
            return self._of_expectation(expression, (), order)
        if expression.is_Pow and expression.exp.is_Rational:
            return self._of_power(expression, order)
        if order == 0:
            return expression.func(*(self.coefficient(x, 0) for x in expression.args))
        stand_ins = [sp.Dummy(real=True) for _ in expression.args]
        slopes = (
            expression.func(*stand_ins).diff(x).xreplace(dict(zip(stand_ins, expression.args, strict=True)))
            for x in stand_ins
        )
        return sp.Add(*(
            sp.Rational(n, order) * self.coefficient(x, n) * self.coefficient(slope, order - n)
            for x, slope in zip(expression.args, slopes, strict=True) for n in range(1, order + 1)
        ))  # fmt: skip

    def _constants(self, expression: sp.Expr) -> dict[sp.Basic, sp.Expr]:
        """The value of each named subexpression in it, none of which moves."""
        return {x: self.coefficient(x, 0) for x in expression.free_symbols if x in self.named}

    def _of_product(self, left: sp.Expr, right: sp.Expr, order: int) -> sp.Expr:
        """The cheaper factor first, since the other is not needed if that vanishes."""
        total = []
        for n in range(self.bound(left), order - self.bound(right) + 1):
            pair = sorted(
                [(left, n), (right, order - n)],
                key=lambda x: (bool(x[0].free_symbols & self.moving), x[1] - self.bound(x[0])),
            )
            if (first := self.coefficient(*pair[0])) != 0:
                total.append(first * self.coefficient(*pair[1]))
        return sp.Add(*total)

    def _of_power(self, power: sp.Pow, order: int) -> sp.Expr:
        base, exponent = power.args
        if exponent.is_Integer and exponent > 0:
            return self._of_product(base, base ** (exponent - 1), order)
        lowest, steps = self._lowest(power), order - self.bound(power)
        leading = self.coefficient(base, lowest)
        if not steps:
            return leading**exponent
        # Euler's recurrence, from base·power′ = exponent·base′·power.
        terms = (
            ((exponent + 1) * n - steps) * self.coefficient(base, lowest + n) * self.coefficient(power, order - n)
            for n in range(1, steps + 1)
        )
        return sp.Add(*terms) / (steps * leading)

    def _of_expectation(self, average: Expectation, taken: tuple[sp.Symbol, ...], order: int) -> sp.Expr:
        """For its derivative by the symbols `taken`, by the chain rule."""
        if order == 0:
            if (average, taken) not in self._partials:
                self._partials[average, taken] = self._at_limit(average, taken)
            return self._partials[average, taken]
        total = []
        for x, n in itertools.product(self._arguments(average), range(1, order + 1)):
            if (rate := self.coefficient(x, n)) != 0:
                more = tuple(sorted((*taken, x), key=sp.default_sort_key))
                total.append(sp.Rational(n, order) * rate * self._of_expectation(average, more, order - n))
        return sp.Add(*total)

    def _arguments(self, average: Expectation) -> list[sp.Symbol]:
        """The steps first, since all is far shorter once they have been set to 0."""
        held = sorted(average.free_symbols & self.moving, key=sp.default_sort_key, reverse=True)
        return sorted(held, key=lambda x: self.roles.get(x) is not Role.STEP)

    def _at_limit(self, average: Expectation, taken: tuple[sp.Symbol, ...]) -> sp.Expr:
        """The derivative of an expectation by the symbols `taken`, where the small quantity is 0."""
        found: sp.Expr = average
        limits = {x: self.coefficient(x, 0) for x in self._arguments(average)}
        for x, limit in limits.items():
            for _ in range(taken.count(x)):
                self._work += len(sp.Add.make_args(found.args[0])) if found.args else 0
                if self._work > _MAX_TERMS:
                    raise TooLarge("the expectations of this series grow too long; ask for fewer terms")
                found = found._eval_derivative(x)
                if found is None:
                    raise NotCovered(
                        f"an expectation here has no explicit derivative by {x}, so this series is not covered"
                    )
            found = found.xreplace({x: limit}) if limit == 0 else found
        if found == 0 or found.args[0] == 0:
            return ZERO
        found = found.xreplace(limits | self._constants(found))
        if found.args[0].has(sp.zoo, sp.nan):
            return sp.nan
        found = simplified(found)
        return self._defined(found) if isinstance(found, Expectation) else self._tidy(found.xreplace(self.facts))

    def _unknown(self, unknown: sp.Symbol, order: int) -> sp.Expr:
        """Solves the linear equations of its order, for it and for each unknown that they bring in."""
        steps = order - self.degrees[unknown]
        if not steps:
            return self.leading[unknown]
        if steps == self._order:
            return self._open.setdefault(unknown, sp.Dummy(real=True))
        outer, self._order, self._open = (self._order, self._open), steps, {}
        rows = {}
        while pending := [x for x in dict.fromkeys((unknown, *self._open)) if x not in rows]:
            for x in pending:
                own = self._open.setdefault(x, sp.Dummy(real=True))
                rows[x] = self.coefficient(self.values[x], self.degrees[x] + steps) - own
        stand_ins, (self._order, self._open) = self._open, outer
        for x, value in self._solved(rows, stand_ins).items():
            self._known[x, self.degrees[x] + steps] = value
        return self._known[unknown, order]

    def _solved(
        self, equations: Mapping[sp.Symbol, sp.Expr], stand_ins: Mapping[sp.Symbol, sp.Symbol]
    ) -> dict[sp.Symbol, sp.Expr]:
        """Gaussian elimination, sparsest first. A row maps each unknown to its factor, and None to the rest."""
        rows: dict[sp.Symbol, dict[sp.Symbol | None, sp.Expr]] = {}
        for x, equation in equations.items():
            row = {y: equation.diff(own) for y, own in stand_ins.items() if equation.has(own)}
            row[None] = equation.xreplace(dict.fromkeys(stand_ins.values(), ZERO))
            rows[x] = {y: found for y, value in row.items() if (found := self._tidy(value)) != 0}
        done, found = [], {None: sp.S.One}
        if all(None not in row for row in rows.values()):
            return dict.fromkeys(rows, ZERO)
        while rows:
            row = rows.pop(x := min(rows, key=lambda x: (x not in rows[x], len(rows[x]) - (None in rows[x]))))
            if x not in row:
                raise NotCovered("the equations are singular at that point, so no power series was found")
            row = {y: self._tidy(-value / row[x]) for y, value in row.items() if y != x}
            done.append((x, row))
            for name, other in rows.items():
                factor = other.pop(x, ZERO)
                other |= {y: self._tidy(other.get(y, ZERO) + factor * value) for y, value in row.items() if factor != 0}
                rows[name] = {y: value for y, value in other.items() if value != 0}
        for x, row in reversed(done):
            found[x] = self._tidy(sp.Add(*(value * found[y] for y, value in row.items())))
        return {x: value for x, value in found.items() if x is not None}

    def _tidy(self, value: sp.Expr) -> sp.Expr:
        """One fraction, which shows whether it vanishes; or a name, if it is long and has no closed form."""
        if value.is_Atom:
            return value
        size = sp.count_ops(value)
        if self._is_implicit(value):
            if size > _LONGEST:
                return self._defined(value)
            return min(sp.factor_terms(value), sp.factor(value), key=sp.count_ops) if size < _LONGEST * 2 / 3 else value
        if size > _MAX_SIZE:
            raise TooLarge("the coefficients of this series grow too long; ask for fewer terms, or keep fewer symbols")
        return opaquely(sp.cancel, value)

    def _defined(self, value: sp.Expr) -> sp.Symbol:
        """A symbol for the value, the same for the same."""
        name = next((x for x, known in self.definitions.items() if known == value), None) or sp.Dummy(real=True)
        self.definitions[name] = value
        return name


def opaquely(rewrite: Callable[[sp.Expr], sp.Expr], value: sp.Expr) -> sp.Expr:
    """Rewritten with a plain symbol for each trace and inner product."""
    names = {x: sp.Dummy() for x in sorted(value.atoms(Inner, Trace), key=sp.default_sort_key)}
    return rewrite(value.xreplace(names)).xreplace({name: x for x, name in names.items()})


def _root(value: sp.Expr, intercept: sp.Symbol) -> sp.Expr:
    """Of intercept = value, if that is linear or 0 is one, since the objective is convex; or else `value` again."""
    gap = sp.cancel(value - intercept)
    if not gap.has(intercept):
        return value
    if gap.is_polynomial(intercept) and sp.degree(gap, intercept) == 1:
        return sp.cancel(-gap.subs(intercept, 0) / gap.diff(intercept))
    return ZERO if sp.cancel(at_zero(gap.subs(intercept, 0))) == 0 else value
