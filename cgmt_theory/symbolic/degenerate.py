"""Expectations under the laws of a limit: where rows are independent, coincide, or do not vary at all."""

import math
from collections.abc import Sequence
from functools import cache

import sympy as sp

from ..basics.functions import ARGUMENT, Sigmoid, Softplus
from ..basics.variables import Variable
from ..structure.layout import Bound
from . import symbols as s
from . import variation as v
from .copies import factorised, partitions
from .expectations import Expectation, expected
from .laws import CopiesLaw, Row, RowMean, RowSum

ByType = tuple[sp.Expr, ...]  # a summand's value for each type of row


def simplified(average: Expectation) -> sp.Expr:
    """In closed form if every score is a constant, with the labels in `LABEL_MOMENTS`."""
    law, integrand = average.law, average.integrand
    if law.own_labels or any(row.step != 0 for row in law.rows):
        return average
    noisy = any(row.variance != 0 for row in law.rows)
    if not noisy and law.variance == 0 and law.step == 0 and law.block_weight == 1:
        try:
            return sp.Add(*(_Constant(law, label).mean(integrand) for label in ([law.label] if law.label else (1, -1))))
        except sp.PolynomialError:  # in a drawn strength
            return average
    (row, *others), group = law.rows, law.groups[0]
    if len(law.groups) > 1 or any(x.tied for x in law.rows) or group.positive_count != group.negative_count:
        return average
    if noisy or others or row.draws:
        return _independent(average) if law.step == 0 and not group.averaged else average
    count, alike = group.positive_count, {}
    for total in integrand.atoms(*v.SUMS):
        summand = total.args[0].xreplace(dict(row.values))
        alike[total] = count * summand.xreplace({x: total.func(x) / count for x in summand.atoms(Bound)})
    return expected(v.multiplied_out(integrand.xreplace(alike)), law)


def _independent(average: Expectation) -> sp.Expr:
    """With no step the rows are independent given w₀, so products of sums become products of means over one row."""
    (group,), terms = average.law.groups, []
    for term in sp.Add.make_args(v.multiplied_out(average.integrand)):
        rest, product = term.as_independent(RowSum, as_Add=False)
        powers = product.as_powers_dict().items() if product != 1 else ()
        for means, ways in factorised(tuple(total.args[0] for total, n in powers for _ in range(n))).items():
            falling = sp.Mul(*(group.positive_count - i for i in range(len(means))))
            terms.append(rest * ways * falling * sp.Mul(*map(RowMean, means)))
    law = average.law.changed(groups=[group.changed(positive_count=1, negative_count=1, averaged=True)])
    return expected(sp.Add(*terms), law)


def standardised(law: CopiesLaw) -> CopiesLaw:
    """With each uniform or normal strength in terms of a standard one, whose law holds even if its width vanishes."""
    moved, standard = {}, {}
    for draw in {x for row in law.rows for x in row.draws if x.family.name in ("Uniform", "Normal")}:
        first, second = draw.parameters
        moved[draw.symbol] = first + (second - first * int(draw.family.name == "Uniform")) * draw.symbol
        standard[draw] = draw.changed(parameters=(0, 1))
    return law.xreplace(standard | moved)


def at_zero(expression: sp.Expr) -> sp.Expr:
    """With our own functions evaluated where their argument is 0."""
    return expression.xreplace({Sigmoid(0): sp.S.Half, Softplus(0): sp.log(2)})


class _Constant:
    """Given the label, all that is random is the type and the strength that each row draws."""

    def __init__(self, law: CopiesLaw, label: int) -> None:
        self.law, self.label = law, sp.S(label)
        self.weight = law.positive_weight if label > 0 else law.negative_weight
        self.groups = [group for group in law.groups for _ in group.types]
        self.cumulant, self.slope = cache(self._cumulant), cache(self._slope)

    def _slope(self, order: int, margin: sp.Expr) -> sp.Expr:
        """A derivative of the loss, at a constant margin."""
        return at_zero(self.law.loss.diff(ARGUMENT, order).subs(ARGUMENT, margin))

    def _value(self, summand: sp.Expr, row: Row, weight: sp.Expr) -> sp.Expr:
        """The summand on one type of row, whose score is its mean."""
        y, slopes = self.label, (s.row_loss, s.g, *v.CURVATURES)
        held = ((n, x) for n, x in enumerate(slopes) if summand.has(x))
        table = {x: (-1 if x == s.g else 1) * weight * y**n * self.slope(n, y * row.mean) for n, x in held}
        return sp.S(summand.xreplace(table | dict(row.values) | {v.u: row.mean, v.y: y, v.weight: weight}))

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        """Of the integrand on the blocks with this label."""
        y, names, sums = self.label, dict[ByType, sp.Symbol](), {}
        weights = [self.weight * group.weight for group in self.groups]
        rows = list(zip(self.law.rows, weights, self.groups, strict=True))

        def random(values: ByType) -> sp.Expr:
            """A sum that cannot vary is its mean."""
            plain = all(len(x.types) == 1 or x.averaged for x in self.law.groups) and not sp.Tuple(*values).has(Bound)
            return self.cumulant((values,)) if plain or not any(values) else names.setdefault(values, sp.Dummy())

        for total in integrand.atoms(*v.SUMS):
            summand, averaged = total.args[0], isinstance(total, RowMean)
            values = tuple(
                self._value(summand, row, weight) if bool(group.averaged) == averaged and not row.tied else v.ZERO
                for row, weight, group in rows
            )
            sums[total] = self.cumulant((values,)) if averaged else random(values)
            if not averaged and (tied := next((row for row in self.law.rows if row.tied), None)):
                summed = random(tuple(weight * int(bool(row.tied)) for row, weight, _ in rows))
                sums[total] += self._value(summand, tied, summed)
        integrand = integrand.xreplace(sums)
        if not self.law.label:
            scores = {x: y * moment / 2 for x, moment in zip(v.SCORES, v.LABEL_MOMENTS[1:], strict=True)}
            plain = integrand.xreplace(dict.fromkeys(scores, v.ZERO))
            integrand = integrand.xreplace(scores) - plain + plain * (1 + y * v.LABEL_MOMENTS[0]) / 2
        if not names:
            return integrand
        terms = sp.Poly(integrand, *names.values(), domain=sp.EXRAW).terms()
        return sp.Add(
            *(c * self._moment([x for x, n in zip(names, ns, strict=True) for _ in range(n)]) for ns, c in terms)
        )

    def _moment(self, sums: Sequence[ByType]) -> sp.Expr:
        """Of a product of sums, from their joint cumulants."""
        return sp.Add(*(sp.Mul(*map(self.cumulant, parts)) for parts in partitions(sums)))

    def _cumulant(self, sums: tuple[ByType, ...]) -> sp.Expr:
        """Independent rows add their cumulants."""
        total, start = [], 0
        for group in self.law.groups:
            types = list(enumerate(group.types, start))
            count, start = group.positive_count if self.label > 0 else group.negative_count, start + len(types)
            for parts in partitions(sums):
                means = (
                    sum(x.chance * _over_draws(sp.Mul(*(f[i] for f in part)), x) for i, x in types) for part in parts
                )
                total.append(count * (-1) ** (len(parts) - 1) * math.factorial(len(parts) - 1) * sp.Mul(*means))
        return sp.expand(sp.Add(*total))


def _over_draws(value: sp.Expr, row: Row) -> sp.Expr:
    """The mean over the strengths that the row draws."""
    for draw in row.draws:
        variable = Variable(draw.symbol, draw.family.name, tuple(draw.parameters))
        if draw.family.name == "Finite":
            value = sp.Add(*(chance * value.subs(draw.symbol, x) for x, chance in variable.outcomes))
        else:
            value = sp.Add(*(c * variable.moment(n) for (n,), c in sp.Poly(value, draw.symbol).terms()))
    return value
