"""The derivative of an expectation under a `CopiesLaw`, as the expectation of another integrand.

The implicit function theorem moves the prox, and Gaussian integration by parts turns a change of a covariance
into second derivatives. A row's score solves u = x + step·g, where g = −M′(x) and M is its Moreau envelope.
"""

import itertools
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

import sympy as sp

from ..basics.functions import ARGUMENT, Own
from ..basics.special import SWITCHES
from ..structure.layout import Bound
from . import symbols as s
from .laws import CopiesLaw, Draw, Group, Row, RowMean, RowSum

MAX_ORDER = 16
# M″, M‴, …; and the derivatives of P(y | s) in s, over P(y | s), for a block's label and for a row's own.
CURVATURES = (s.h, *(Bound(f"h^({n})_a", real=True) for n in range(1, MAX_ORDER)))
SCORES = (s.score, *(Bound(f"psi^({n})", real=True) for n in range(2, MAX_ORDER)))
ROW_SCORES = (s.row_score, *(Bound(f"psi^({n})_a", real=True) for n in range(2, MAX_ORDER)))
# 2·E link⁽ⁿ⁾(s + offset), less 1 for n = 0; so E[y], and then E[y·ψ] for each score ψ.
LABEL_MOMENTS = tuple(Own(f"nu_{n}", real=True) if n != 1 else s.label_slope for n in range(MAX_ORDER))
# A row's score, label and weight.
u, y, weight = (Bound(f"{x}_a", real=True) for x in ("u", "y", "omega"))

SUMS = (RowSum, RowMean)
Sum = type[RowSum] | type[RowMean]
Rule = Callable[[sp.Expr], sp.Expr]
ZERO, ONE = sp.S.Zero, sp.S.One


class NotSmooth(Exception):
    """The rules do not hold, as where the slope or the curvature of the loss jumps."""


class Indicator(Bound):
    """1 for the rows of one type, and 0 for the others."""


def multiplied_out(expression: sp.Expr) -> sp.Expr:
    """As `expand`, but denominators and the arguments of functions stay as they are."""
    if expression.is_Add:
        return sp.Add(*map(multiplied_out, expression.args))
    factors = []
    for factor in sp.Mul.make_args(expression):
        base, exponent = factor.as_base_exp()
        opens = base.is_Add and exponent.is_Integer and exponent > 0
        factors += [multiplied_out(base).as_ordered_terms()] * int(exponent) if opens else [[factor]]
    if all(len(terms) == 1 for terms in factors):
        return expression
    return sp.Add(*(sp.Mul(*chosen) for chosen in itertools.product(*factors)))


def derivation(rule: Rule) -> Rule:
    """Extends the rates of change of symbols and sums to any expression in them, by the chain rule."""

    @cache
    def of_factor(base: sp.Expr) -> tuple[sp.Expr, ...]:
        if base.is_Symbol or isinstance(base, SUMS):
            rate = rule(base)
        elif base.is_Add or base.is_Mul:
            rate = of(base)
        else:
            names = {x: sp.Dummy(real=True) for x in base.atoms(*SUMS)}
            plain, back = base.xreplace(names), {name: x for x, name in names.items()}
            rate = sp.Add(*(plain.diff(x).xreplace(back) * rule(back.get(x, x)) for x in plain.free_symbols))
        return sp.Add.make_args(multiplied_out(rate)) if rate != 0 else ()

    def of(expression: sp.Expr) -> sp.Expr:
        terms = []
        for term in sp.Add.make_args(expression):
            factors = sp.Mul.make_args(term)
            for place, factor in enumerate(factors):
                base, power = factor.args if factor.is_Pow and factor.exp.is_number else (factor, ONE)
                if not base.is_Number and (rates := of_factor(base)):
                    rest = (*factors[:place], *factors[place + 1 :], power, base ** (power - 1))
                    terms += [sp.Mul(*rest, rate) for rate in rates]
        return sp.Add(*terms)

    return of


def is_of_one_row(factor: sp.Expr) -> bool:
    return not factor.has(*SUMS, *SCORES) and factor.has(Bound)


@lru_cache(maxsize=512)
def variation(
    integrand: sp.Expr, law: CopiesLaw, symbol: sp.Symbol, offset_rate: sp.Expr = ZERO
) -> tuple[sp.Expr, CopiesLaw]:
    """The integrand of the derivative by `symbol`, and the law with the indicators of types that it holds."""
    if law.loss.has(*SWITCHES):
        raise NotSmooth
    found = _Variation(law, symbol).of(multiplied_out(integrand), offset_rate)
    used, places = found.atoms(Indicator), itertools.count()

    def marked(row: Row) -> Row:
        own = _indicator(next(places))
        kept = [pair for pair in row.values if not isinstance(pair[0], Indicator)]
        return row.changed(values=[*kept, *(sp.Tuple(x, int(x == own)) for x in sorted(used, key=str))])

    return found, law.changed(groups=[x.changed(types=list(map(marked, x.types))) for x in law.groups])


def _indicator(place: int) -> Indicator:
    return Indicator(f"I^({place + 1})_a", nonnegative=True)


class _Block:
    """How an integrand moves with the Gaussian scores and latents. Variables outside any sum belong to one row."""

    def __init__(self, law: CopiesLaw) -> None:
        self.law = law
        self.types = [(group, row) for group in law.groups for row in group.types]
        self.tables = [
            {_indicator(i): sp.S(int(i == place)) for i in range(len(self.types))} | dict(row.values)
            for place, row in enumerate(law.rows)
        ]
        self.gain = s.gain if s.gain in self.tables[0] else law.rows[0].gain
        self.step = self.by_type(row.step for row in law.rows)
        self.damping = 1 / (1 + law.step * self.total(self.gain**2 * s.h))
        self.quadratic = law.loss.diff(ARGUMENT, 3) == 0
        self.slope = derivation(self._slope)
        self.latent_slope = derivation(self._latent_slope)

    def by_type(self, given: Iterable[sp.Expr]) -> sp.Expr:
        """One expression for a quantity of each type: a multiple of a variable that rows have, if it can be."""
        values = list(map(sp.S, given))
        if len(set(values)) == 1:
            return values[0]
        for variable in (x for x, _ in self.law.rows[0].values):
            pairs = [(value, table[variable]) for value, table in zip(values, self.tables, strict=True)]
            ratios = {value / own if own != 0 else sp.nan for value, own in pairs if (value, own) != (0, 0)}
            if len(ratios) == 1 and (ratio := ratios.pop()).is_polynomial():
                return ratio * variable
        return sp.Add(*(value * _indicator(place) for place, value in enumerate(values)))

    def summed(self, kind: Sum, expression: sp.Expr) -> sp.Expr:
        """The sum or mean over the rows, with what no row owns taken out of it."""
        tables = [x for x, (group, _) in zip(self.tables, self.types, strict=True) if _kind(group) is kind]
        terms = []
        for term in sp.Add.make_args(multiplied_out(sp.S(expression))) if tables and expression != 0 else ():
            own, shared = sp.sift(sp.Mul.make_args(term), is_of_one_row, binary=True)
            own = [x.base if x.is_Pow and isinstance(x.base, Indicator) else x for x in own]
            if any(all(x.xreplace(table) != 0 for x in own) for table in tables):
                terms.append(sp.Mul(*shared, kind(sp.Mul(*own))))
        return sp.Add(*terms)

    def total(self, expression: sp.Expr) -> sp.Expr:
        return sp.Add(*(self.summed(kind, expression) for kind in SUMS))

    def _slope(self, variable: sp.Expr) -> sp.Expr:
        """In the row's own x."""
        if variable in CURVATURES:
            if variable == CURVATURES[-1]:
                raise NotSmooth
            return ZERO if self.quadratic else CURVATURES[CURVATURES.index(variable) + 1]
        follows = 1 - self.step * s.h
        return {s.g: -s.h, u: follows, s.row_loss: -s.g * follows}.get(variable, ZERO)

    @staticmethod
    def _latent_slope(variable: sp.Expr) -> sp.Expr:
        """In the latent: each ψ is a derivative of P(y | s) over P(y | s)."""
        for scores in (SCORES, ROW_SCORES):
            if variable == scores[-1]:
                raise NotSmooth
            if variable in scores:
                return scores[scores.index(variable) + 1] - scores[0] * variable
        return ZERO

    def moved(
        self,
        integrand: sp.Expr,
        local: Callable[[Sum, sp.Expr], sp.Expr],
        push: sp.Expr = ZERO,
        scalars: Rule | None = None,
    ) -> sp.Expr:
        """The change when each summand changes by `local` at a fixed t, and t answers that and a `push` on w₀."""
        pulled = sp.Add(*(self.summed(kind, local(kind, self.gain * s.g)) for kind in SUMS if self.law.step != 0))
        shift = self.damping * (push + self.law.step * pulled)

        def rule(part: sp.Expr) -> sp.Expr:
            if not isinstance(part, SUMS):
                return scalars(part) if scalars else ZERO
            kind, summand = type(part), part.args[0]
            return self.summed(kind, local(kind, summand)) + (shift * self._in_t(part) if shift != 0 else 0)

        return derivation(rule)(integrand)

    def _in_t(self, total: sp.Expr) -> sp.Expr:
        """The derivative of a sum by the shared score."""
        return self.summed(type(total), self.gain * self.slope(total.args[0])) if self.gain != 0 else ZERO

    def along(self, direction: sp.Expr, integrand: sp.Expr) -> sp.Expr:
        """Σₐ direction·∂/∂wₐ."""
        if direction == self.gain:
            return self.moved(integrand, lambda kind, summand: ZERO, ONE)
        return self.moved(integrand, lambda kind, summand: direction * self.slope(summand))

    def along_latents(self, direction: sp.Expr, integrand: sp.Expr) -> sp.Expr:
        """Σₐ direction·∂/∂sₐ of the integrand times the chance of the labels, over that chance."""
        if self.law.own_labels:
            return self.summed(RowSum, direction * self.in_own_latent(integrand))
        return multiplied_out(s.score * integrand) + self.latent_slope(integrand)

    def in_own_latent(self, integrand: sp.Expr) -> sp.Expr:
        """The same for one row's latent."""
        if not self.law.own_labels:
            return self.along_latents(ONE, integrand)
        inside = derivation(lambda x: self.latent_slope(x.args[0] if isinstance(x, RowSum) else x))
        return multiplied_out(s.row_score * integrand) + inside(integrand)

    def in_own_score(self, integrand: sp.Expr) -> sp.Expr:
        """∂/∂wₐ for one of finitely many rows."""
        shift = -self.law.step * self.gain * s.h * self.damping

        def rule(part: sp.Expr) -> sp.Expr:
            if not isinstance(part, SUMS):
                return self.slope(part) * (1 + self.gain * shift)
            own = self.slope(part.args[0]) if isinstance(part, RowSum) else 0
            return own + (shift * self._in_t(part) if shift != 0 else 0)

        return derivation(rule)(integrand)


def _kind(group: Group) -> Sum:
    return RowMean if group.averaged else RowSum


class _Variation(_Block):
    """The rate of each number of the law, and what the integrand does in answer."""

    def __init__(self, law: CopiesLaw, symbol: sp.Symbol) -> None:
        super().__init__(law)
        self.symbol = symbol
        self.draws = {x.symbol: _draw_rates(x, symbol) for row in law.rows for x in row.draws}
        self.step_rate, self.variance_rate = self.of_rows("step"), self.of_rows("variance")
        self.chance_rate = self.by_type(self._chance_rate(*x) for x in self.types)
        self.envelope = -self.step_rate * s.g**2 / 2 + self._weight_rate() * s.row_loss
        if law.loss.has(symbol):
            self.envelope += weight * law.loss.diff(symbol).xreplace({ARGUMENT: y * u})
        self.at_fixed_x = derivation(self._at_fixed_x)

    def rate(self, number: sp.Expr) -> sp.Expr:
        """With each drawn strength at a fixed quantile."""
        return number.diff(self.symbol) + sp.Add(*(number.diff(x) * path for x, (path, _) in self.draws.items()))

    def of_rows(self, name: str) -> sp.Expr:
        return self.by_type(self.rate(getattr(row, name)) for row in self.law.rows)

    def _chance_rate(self, group: Group, row: Row) -> sp.Expr:
        """Of its logarithm. Tied rows are one row, so no sum counts them; and k takes whole values only."""
        found = self.rate(row.chance) / row.chance + sp.Add(*(self.draws[x.symbol][1] for x in row.draws))
        counts = {self.rate(count) / count for count in (group.positive_count, group.negative_count)}
        if (row.tied and found != 0) or (counts != {0} and not (group.averaged and len(counts) == 1)):
            raise NotSmooth
        return found + counts.pop()

    def _weight_rate(self) -> sp.Expr:
        """Of the logarithm of a row's weight."""
        rates = [self.rate(group.weight) / group.weight for group, _ in self.types]
        if len({rate for rate, row in zip(rates, self.law.rows, strict=True) if row.tied}) > 1:
            raise NotSmooth
        classes = ((1, self.law.positive_weight), (-1, self.law.negative_weight))
        label = self.law.label or y
        return self.by_type(rates) + sp.Add(*((1 + side * label) / 2 * self.rate(x) / x for side, x in classes))

    def _at_fixed_x(self, variable: sp.Expr) -> sp.Expr:
        """Each follows from the rate of the envelope."""
        if variable in CURVATURES:
            return self.slope(-self._at_fixed_x(s.g) if variable == s.h else self._earlier(variable))
        if variable == s.g:
            return -self.slope(multiplied_out(self.envelope))
        if variable in (u, s.row_loss):
            moves = self.step_rate * s.g + (self.step * self._at_fixed_x(s.g) if self.step != 0 else 0)
            return moves if variable == u else self.envelope + self.step_rate * s.g**2 / 2 - s.g * moves
        if variable == weight:
            return weight * self._weight_rate()
        if variable in self.tables[0]:
            return self.by_type(self.rate(table[variable]) for table in self.tables)
        return self.rate(variable)

    def _earlier(self, curvature: sp.Expr) -> sp.Expr:
        """The rate of the curvature one order lower."""
        return self._at_fixed_x(CURVATURES[CURVATURES.index(curvature) - 1])

    def of(self, integrand: sp.Expr, offset_rate: sp.Expr) -> sp.Expr:
        law, gain, pull = self.law, self.gain, self.total(self.gain * s.g)
        mean, turn, cross = self.of_rows("mean"), self.of_rows("gain"), self.of_rows("cross")
        signal = self.of_rows("signal") if law.own_labels else ZERO
        if any(group.averaged and (law.own_labels or row.cross != 0) for group, row in self.types):
            raise NotSmooth

        def local(kind: Sum, summand: sp.Expr) -> sp.Expr:
            if not any(_kind(group) is kind for group in law.groups):
                return ZERO
            found = self.at_fixed_x(summand) + (mean * self.slope(summand) if mean != 0 else 0)
            if kind is RowMean:  # each copy's own draw is averaged out inside the mean
                found += self.chance_rate * summand
                found += self.variance_rate * self.slope(self.slope(summand)) / 2 if self.variance_rate != 0 else 0
            return found

        def scaled(rate: sp.Expr, first: Rule, second: Rule = sp.S, own: bool = False) -> sp.Expr:
            if rate == 0 or (own and self.summed(RowSum, rate) == 0):
                return ZERO
            found = rate * second(first(integrand))
            return self.summed(RowSum, found) if own else multiplied_out(found)

        def shared(x: sp.Expr) -> sp.Expr:
            return self.along(gain, x)

        def latent(x: sp.Expr) -> sp.Expr:
            return self.along_latents(gain, x)

        parts = [
            self.moved(integrand, local, self.rate(law.step) * pull, self.rate),
            scaled(self.rate(law.variance) / 2, shared, shared),
            scaled(self.rate(law.cross), shared, latent),
            scaled(self.rate(law.signal) / 2, latent, latent),
            scaled(offset_rate, lambda x: self.along_latents(ONE, x)),
            scaled(self.chance_rate, sp.S, own=True),
            scaled(self.variance_rate / 2, self.in_own_score, self.in_own_score, own=True),
            scaled(cross, self.in_own_score, self.in_own_latent, own=True),
            scaled(signal / 2, self.in_own_latent, self.in_own_latent, own=True),
        ]
        if turn != 0:  # x holds gain·t, where t = w₀ + step·pull, and Stein's lemma removes w₀
            turned = self.along(turn, integrand)
            parts += [law.step * pull * turned, law.variance * shared(turned), law.cross * latent(turned)]
            if law.own_labels:  # and each latent holds the gain too
                turned = self.along_latents(turn, integrand)
                parts += [law.cross * shared(turned), law.signal * latent(turned)]
        return multiplied_out(sp.Add(*parts))


def _draw_rates(draw: Draw, symbol: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """How a strength moves at a fixed quantile; or, for a change of shape, how the logarithm of its density does."""
    x, (a, b) = draw.symbol, (*draw.parameters, ONE)[:2]
    if not draw.parameters.has(symbol):
        return ZERO, ZERO
    da, db = a.diff(symbol), b.diff(symbol)
    match draw.family.name:
        case "Uniform":
            return sp.cancel(da + (db - da) * (x - a) / (b - a)), ZERO
        case "Normal" | "Laplace" | "Logistic":
            return da + db * (x - a) / b, ZERO
        case "LogNormal":
            return x * (da + db * (sp.log(x) - a) / b), ZERO
        case "Exponential":
            return -x * da / a, ZERO
        case "Gamma":
            return x * db / b, da * (sp.log(x / b) - sp.digamma(a))
        case "Beta":
            both = sp.digamma(a + b)
            return ZERO, da * (sp.log(x) - sp.digamma(a) + both) + db * (sp.log(1 - x) - sp.digamma(b) + both)
    raise NotSmooth
