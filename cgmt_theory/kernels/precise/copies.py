"""Expectations over rows that interact through one score, to any number of digits.

The integral is over t. The density of w₀ = t − V·Σαg is a Fourier series, so that each term factorises over the rows.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...errors import DerivationError
from ...symbolic import symbols as s
from ...symbolic.copies import factorised
from ...symbolic.expectations import Average
from ...symbolic.laws import CopiesLaw, RowMean, RowSum
from .arithmetic import Known, Real, Reals, exact
from .cases import Case, Group, Row, cases, is_random, require_plain
from .fixed import Complex, Fixed, Integers, Limbs
from .labels import Link
from .loss import SmoothLoss
from .ranges import Ranges, RowRanges
from .rules import Legendre, graded

Product = tuple[sp.Expr, ...]  # of functions of one row
_TYPICAL_PANELS = 10
_MOST_BYTES = 1e9  # of the tables of one case


class _Term(NamedTuple):
    """coefficient·E[ψ^scored·Π], with a product for each group: of its brackets if it is random, or else its sums."""

    integrand: int
    coefficient: sp.Expr
    scored: int
    products: tuple[Product, ...]


class _Population:
    """The integrands of one law, times dw₀/dt, as sums of terms. The last is dw₀/dt itself."""

    def __init__(self, law: CopiesLaw, integrands: Sequence[sp.Expr]) -> None:
        self.law, self.random, self.count = law, list(map(is_random, law.groups)), len(integrands) + 1
        self.gain = s.gain if s.gain in dict(law.rows[0].values) else law.rows[0].gain
        self._kinds = [RowMean if group.averaged else RowSum for group in law.groups]
        jacobian = 1 + law.step * sp.Add(*(kind(self.gain**2 * s.h) for kind in set(self._kinds)))
        polynomials = (sp.cancel(exact(x * jacobian)) for x in (*integrands, sp.S.One))
        self.terms = [term for index, x in enumerate(polynomials) for term in self._terms(index, x)]
        # A random group needs the bracket [1] as well, and any other its push on t.
        self.functions = [
            list(
                dict.fromkeys(
                    [sp.S.One if random else self.gain * s.g, *(f for x in self.terms for f in x.products[i])]
                )
            )
            for i, random in enumerate(self.random)
        ]

    def _terms(self, index: int, polynomial: sp.Expr) -> Iterator[_Term]:
        """Expands a polynomial in sums over the rows into products of one-row means."""
        sums = sorted(polynomial.atoms(RowSum, RowMean), key=sp.default_sort_key)
        try:
            monomials = sp.Poly(polynomial, s.score, *sums).terms()
        except sp.PolynomialError:
            raise DerivationError(f"the integrand {polynomial} does not factorise over the rows of a block") from None
        for (scored, *powers), coefficient in monomials:
            factors = [total for total, power in zip(sums, powers, strict=True) for _ in range(power)]
            holders = ([i for i, kind in enumerate(self._kinds) if isinstance(x, kind)] for x in factors)
            for chosen in itertools.product(*holders):  # a sum over the block is the sum of each group's
                ways = []
                for i, random in enumerate(self.random):
                    own = tuple(x.args[0] for x, holder in zip(factors, chosen, strict=True) if holder == i)
                    ways.append(factorised(own).items() if random else [(own, 1)])
                for way in itertools.product(*ways):
                    yield _Term(index, coefficient * math.prod(n for _, n in way), scored, tuple(x for x, _ in way))


class PreciseIntegrator:
    """Gives the averages of a system. It remembers its panels, so it serves one solve."""

    def __init__(
        self, averages: Sequence[Average], loss: SmoothLoss, link: Link | None, weights: Sequence[tuple[Real, Real]]
    ) -> None:
        """`weights` holds each weight of a block with its probability."""
        self.loss, self.link, self.weights, by_law = loss, link, weights, dict[CopiesLaw, list[Average]]()
        for average in averages:
            require_plain(average.law)
            by_law.setdefault(average.law, []).append(average)
        self.populations = [(found, _Population(law, [x.args[0] for x in found])) for law, found in by_law.items()]
        self._edges: dict[tuple[CopiesLaw, int], list[Real]] = {}

    def _integrands(self, population: _Population, known: Known, rule: Legendre) -> Iterator["_Integrand"]:
        for case in cases(rule, population.law, known, self.weights):
            yield _Integrand(population, case, self.loss, self.link if case.sides else None, known, rule.depth)

    def seconds(self, known: Known, rule: Legendre) -> Iterator[float]:
        """About how long each case of one call takes."""
        return (x.seconds for _, population in self.populations for x in self._integrands(population, known, rule))

    def __call__(self, known: Known, rule: Legendre, title: str) -> tuple[dict[sp.Basic, Real], float]:
        """The averages, and how far the rule was from giving a total probability of 1."""
        values, defect = dict[sp.Basic, Real](), 0.0
        for averages, population in self.populations:
            total = np.zeros(population.count, dtype=object)
            for index, integrand in enumerate(self._integrands(population, known, rule)):
                case, low, high = integrand.case, integrand.ranges.low, integrand.ranges.high
                row = case.groups[0].rows[0]
                first = graded(low, high, [-row.mean / (row.gain or 1)], 8 + 4 * float(row.deviation))
                inner = [x for x in self._edges.get((population.law, index), first)[1:-1] if low < x < high]
                found, self._edges[population.law, index] = rule.integrals(integrand, [low, *inner, high], title)
                total = total + case.chance * found
            values |= dict(zip(averages, total, strict=False))
            expected = sum(chance for _, chance in self.weights) if population.law.block_weight != 1 else 1
            defect = max(defect, float(abs(total[-1] - expected)))
        return values, defect


class _Integrand:
    """The integrands of one case, as functions of t."""

    def __init__(
        self, population: _Population, case: Case, loss: SmoothLoss, link: Link | None, known: Known, depth: float
    ) -> None:
        self.population, self.case, self.link, self.mp = population, case, link, loss.mp
        self.depth = depth = depth + Ranges(case, population.random, loss, link, depth).excess
        self.ranges = ranges = Ranges(case, population.random, loss, link, depth)
        # Fixed point needs room for what is far below its largest value, and for sums over many rows.
        tilt, rows = max(x.tilt for listed in ranges.rows for x in listed), sum(x.size for x in case.groups)
        self.fixed = Fixed(self.mp, depth + 8 + 2 * math.log(1 + rows) + tilt * (ranges.tail + tilt))
        self.fundamental = 2 * self.mp.pi / ranges.period
        self.groups = [
            _GroupMeans(self, loss, *x)
            for x in zip(case.groups, population.functions, ranges.rows, population.random, strict=True)
        ]
        self.coefficients = self.mp.values([term.coefficient for term in population.terms], known)
        self.averages = link.averages(case.signal, ranges.residual, depth) if link else None

    @property
    def seconds(self) -> float:
        """From the counts of operations, at the speeds of an ordinary core. It is infinite if memory would run out."""
        nodes, limbs, waves = _TYPICAL_PANELS * Legendre.nodes(self.depth), self.fixed.count, self.ranges.waves
        labels = self.link and self.link.lattice(self.case.signal, self.ranges.residual, self.depth)
        means = 7 * self.ranges.frequency * self.ranges.deviation if waves > 1 else nodes
        total = nodes * 1e-3 + means * (waves + (2 * labels.reach if labels else 0)) * 2e-7 * limbs
        total += nodes * waves * len(self.population.terms) * 2e-7 * limbs
        for group in self.groups:
            columns = 2 * len(group.functions) * group.waves
            for lattice, _, points, _ in group.ranges:
                near = 2 * lattice.reach if lattice else 1
                points = min(points, nodes * near)
                if 2 * points * columns * limbs > _MOST_BYTES:
                    return math.inf
                total += points * (5e-4 + columns * 6e-8 * limbs)
                total += nodes * ((near + columns) * 1e-7 * limbs + near * columns * limbs**2 * 1e-10)
        return total

    def _densities(self, w: Reals) -> list[Reals]:
        """That of w₀ times the probability of the label, and times its derivative by the latent."""
        case, mp = self.case, self.mp
        normal = mp.each(mp.exp, w * w / (-2 * case.variance)) / mp.sqrt(2 * mp.pi * case.variance)
        if self.averages is None:
            return [normal, 0 * normal]
        chance, slope = 0, 0
        for side in case.sides:
            value, rise = self.averages(w * (side * case.cross / case.variance))
            chance, slope = chance + (value if side > 0 else 1 - value), slope + rise
        return [normal * chance, normal * slope * case.label]

    @cached_property
    def _series(self) -> list[Complex]:
        """The Fourier coefficients of `_densities`, times the period, by the trapezoid rule."""
        ranges, fixed = self.ranges, self.fixed
        spacing = self.mp.mpf(math.pi / ranges.frequency)
        reach = math.ceil(ranges.tail * ranges.deviation / spacing)
        w = np.arange(-reach, reach + 1).astype(object) * spacing
        waves, doubled = (
            fixed.waves(-self.fundamental * w, ranges.waves),
            1 + np.sign(np.arange(ranges.waves)).astype(object),
        )
        return [
            Complex(
                doubled * (masses @ waves.real) >> fixed.bits, doubled * (masses @ waves.imag) >> fixed.bits, fixed.bits
            )
            for masses in (fixed.of(x * spacing) for x in self._densities(w))
        ]

    def __call__(self, t: Reals) -> list[Reals]:
        w, random = t, [i for i, flag in enumerate(self.population.random) if flag]
        sums = {i: group.sums(t) for i, group in enumerate(self.groups) if i not in random}
        for i, found in sums.items():
            w = w - self.case.step * self.case.label * found[self.groups[i].functions[0]]
        wanted = {(term.scored, *(term.products[i] for i in random)) for term in self.population.terms}
        if random:
            moments = self._moments(t, w, [self.groups[i] for i in random], wanted)
        else:
            moments = dict(zip([(0,), (1,)], self._densities(w), strict=True))
        totals = [0 * t] * self.population.count
        for term, coefficient in zip(self.population.terms, self.coefficients, strict=True):
            value = moments[term.scored, *(term.products[i] for i in random)] * coefficient
            totals[term.integrand] = totals[term.integrand] + math.prod(
                (sums[i][f] for i in sums for f in term.products[i]), start=value
            )
        return totals

    def _moments(self, t: Reals, w: Reals, groups: list["_GroupMeans"], wanted: set[tuple]) -> dict[tuple, Reals]:
        """Each product over the random groups, summed over the series of the density or of its score."""
        brackets, waves = (
            [group.brackets(t) for group in groups],
            self.fixed.waves(self.fundamental * w, self.ranges.waves),
        )
        powers = [
            group.powers(found[sp.S.One], max(len(x[1 + i]) for x in wanted))
            for i, (group, found) in enumerate(zip(groups, brackets, strict=True))
        ]
        heads: dict[tuple, Complex] = {(x,): waves * self._series[x] for x in {key[0] for key in wanted}}
        moments = {}
        for key in wanted:
            scored, *products = key
            factors = [((i, len(x)), powers[i][len(x)]) for i, x in enumerate(products)]
            factors += [((i, f), brackets[i][f]) for i, x in enumerate(products) for f in x]
            head: tuple = (scored,)
            for name, factor in factors[:-1]:  # many terms start alike
                if (*head, name) not in heads:
                    heads[*head, name] = heads[head] * factor
                head = (*head, name)
            scale = math.prod(group.scale(x) for group, x in zip(groups, products, strict=True)) / self.ranges.period
            moments[key] = self.fixed.real(heads[head].dot(factors[-1][1])) * scale
        return moments


class _GroupMeans:
    """Means over one row of a group: of each function, over its `scales`, and times each wave of the row's push."""

    def __init__(
        self,
        whole: _Integrand,
        loss: SmoothLoss,
        group: Group,
        functions: list[sp.Expr],
        ranges: list[RowRanges],
        random: bool,
    ) -> None:
        self.loss, self.group, self.functions, self.ranges = loss, group, functions, ranges
        self.mp, self.fixed, self.label = whole.mp, whole.fixed, whole.case.label
        self.waves, self.rate = whole.ranges.waves if random else 1, -whole.fundamental * whole.case.step
        bounds = [
            self.mp.values(
                functions, {**row.values, **dict(zip((s.g, s.h, s.row_loss), self.mp.array(x.largest), strict=True))}
            )
            for row, x in zip(group.rows, ranges, strict=True)
        ]
        self.scales = {
            f: 1 if f == 1 else 64 * max(map(abs, x)) or 1
            for f, x in zip(functions, zip(*bounds, strict=True), strict=True)
        }
        self._tables: list[dict[int, Limbs]] = [{} for _ in group.rows]

    def _at(self, row: Row, x: Reals) -> tuple[Reals, list[Reals]]:
        """The row's push on t, and each function, at the prox of x."""
        _, g, h, value = self.loss.minima(x, row.step * row.weight)
        known = {**row.values, s.g: g * (self.label * row.weight), s.h: h * row.weight, s.row_loss: value * row.weight}
        found = self.mp.values(self.functions, known)
        return g * (row.gain * row.weight), [np.broadcast_to(np.asarray(f), x.shape) for f in found]

    def _table(self, row: Row, x: Reals) -> Integers:
        """For each x, the scaled functions times the real and imaginary parts of each wave."""
        pushes, values = self._at(row, x)
        scaled = self.fixed.of(
            np.array([y * (row.chance / self.scales[f]) for f, y in zip(self.functions, values, strict=True)])
        )
        waves = self.fixed.waves(self.rate * pushes, self.waves)
        return (scaled.T[:, :, None] * np.hstack([waves.real, waves.imag])[:, None] >> self.fixed.bits).reshape(
            len(x), -1
        )

    def brackets(self, t: Reals) -> dict[sp.Expr, Complex]:
        total, fixed = np.zeros((), dtype=object), self.fixed
        for row, (lattice, *_), table in zip(self.group.rows, self.ranges, self._tables, strict=True):
            centres = row.mean + row.gain * t
            if lattice is None:
                total = total + self._table(row, centres)
                continue
            indices, weights = lattice.weights(fixed, centres)
            new = [x for x in indices if x not in table]
            for start in range(0, len(new), 200):  # few at a time, since Python's integers are large
                x = np.array(new[start : start + 200], dtype=object) * self.mp.mpf(lattice.spacing)
                table.update(zip(new[start:], fixed.limbs(self._table(row, x)), strict=False))
            total = total + fixed.product(fixed.limbs(weights), np.array([table[x] for x in indices]))
        parts = total.reshape(len(t), len(self.functions), 2, self.waves)
        return {f: Complex(parts[:, i, 0], parts[:, i, 1], fixed.bits) for i, f in enumerate(self.functions)}

    def sums(self, t: Reals) -> dict[sp.Expr, Reals]:
        """Over a group that is not random."""
        row, *others = self.group.rows
        if others or row.deviation:
            means = [self.fixed.real(x.real[:, 0]) * self.scales[f] for f, x in self.brackets(t).items()]
        else:
            means = [x * row.chance for x in self._at(row, row.mean + row.gain * t)[1]]
        return {f: x * self.group.size for f, x in zip(self.functions, means, strict=True)}

    def powers(self, one: Complex, longest: int) -> list[Complex]:
        """[1]^(k − r) for each r up to `longest`. Where r > k the term vanishes, so any number serves."""
        exponents = [max(int(self.mp.nint(self.group.size)) - r, 0) for r in range(longest + 1)]
        found = {exponents[-1]: one ** exponents[-1]}
        for exponent in range(exponents[-1], exponents[0]):
            found[exponent + 1] = found[exponent] * one
        return [found[x] for x in exponents]

    def scale(self, product: Product) -> Real:
        """k(k − 1)⋯ for a product of brackets, with their scales."""
        return self.mp.fprod((self.group.size - r) * self.scales[f] for r, f in enumerate(product))
