"""Derived integrands as polynomials in the sums over a block's rows, and the moments of those sums."""

import itertools
import operator
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..errors import DerivationError
from ..symbolic import symbols as s
from ..symbolic.copies import factorised
from ..symbolic.laws import CopiesLaw, RowMean, RowSum

Monomial = tuple[int, ...]  # positions in the list of sums, in rising order


class Polynomials:
    """Each integrand times dw₀/dt = 1 + V·Σα²h, which clears its fractions; the last is dw₀/dt itself."""

    def __init__(self, integrands: Sequence[sp.Expr], law: CopiesLaw, scalars: tuple[sp.Symbol, ...]) -> None:
        step, polynomials = _over_t(integrands, law)
        self.sums = sorted(sp.Tuple(*polynomials).atoms(RowSum, RowMean), key=sp.default_sort_key)
        self.averaged = np.array([isinstance(total, RowMean) for total in self.sums])
        terms = [_terms(polynomial, self.sums) for polynomial in polynomials]
        present = {monomial for found in terms for monomial, _ in found}
        parts = (itertools.combinations(monomial, size) for monomial in present for size in range(len(monomial) + 1))
        self.monomials: list[Monomial] = sorted(set(itertools.chain(*parts)), key=lambda x: (len(x), x))
        self.order = len(self.monomials[-1])
        self._padded = np.array([(*x, *[-1] * (self.order - len(x))) for x in self.monomials], dtype=int).T
        entries = [
            (i, 2 * self.monomials.index(x) + scored, c) for i, t in enumerate(terms) for (x, scored), c in t.items()
        ]
        integrand, moment, weights = (list(column) for column in zip(*entries, strict=True))
        self._integrand, self._moment = np.array(integrand), np.array(moment)
        self._weights, self.count = to_numpy([step, *scalars], weights), len(polynomials)
        self._plan_merging()
        self._plan_factorising([symbol for symbol, _ in law.rows[0].values])

    def _plan_merging(self) -> None:
        """A sum over two groups of rows is the sum of their sums, so a monomial expands by Leibniz's rule."""
        place, ways = {x: index for index, x in enumerate(self.monomials)}, Counter[tuple[int, int, int]]()
        for monomial in self.monomials:
            for sides in itertools.product((0, 1), repeat=len(monomial)):
                left, right = (tuple(x for x, y in zip(monomial, sides, strict=True) if y == side) for side in (0, 1))
                ways[place[monomial], place[left], place[right]] += 1
        whole, self._left, self._right = np.array(list(ways)).T
        self._merging = (whole == np.arange(len(self.monomials))[:, None]) * np.array(list(ways.values()), dtype=float)

    def _plan_factorising(self, values: list[sp.Symbol]) -> None:
        summands = [total.args[0] for total in self.sums]
        expansions = [
            {} if self.averaged[list(x)].any() else factorised(tuple(summands[i] for i in x)) for x in self.monomials
        ]
        present = {product for found in expansions for product in found}
        # With the commonest functions first, many products share all their factors but the last.
        uses = Counter(f for product in present for f in product)
        functions = sorted(uses, key=lambda f: (-uses[f], sp.default_sort_key(f)))
        places = {product: tuple(sorted(map(functions.index, product))) for product in present}
        products = sorted(present, key=lambda product: (len(product), places[product]))
        runs = itertools.groupby((places[product] for product in products[1:]), lambda x: x[:-1])
        self._heads = [(head, _as_index([x[-1] for x in run])) for head, run in runs]
        self._ways = np.array([[found.get(product, 0) for product in products] for found in expansions], dtype=float)
        self._lengths = np.array([len(product) for product in products], dtype=int)
        self.scored = np.array([f.has(s.row_score) for f in functions], dtype=bool)
        arguments = [s.g, s.h, s.row_loss, s.row_score, *values]
        self.summands, self.functions = to_numpy(arguments, summands), to_numpy(arguments, functions)

    def of_sums(self, sums: Array) -> Array:
        """The monomials, where the sums are known. The last of `sums` is a line of ones."""
        return np.multiply.reduce(sums.take(self._padded, axis=0))

    def of_brackets(self, brackets: Array, powers: Sequence[Array | float]) -> Array:
        """Each product of brackets [f] times its power of [1]; `ways` takes these to the monomials' moments."""
        terms, start = np.empty((len(self._lengths), *brackets.shape[1:]), dtype=complex), 1
        terms[0] = powers[0]
        for head, index in self._heads:
            factor, lasts = powers[len(head) + 1], brackets[index]
            for place in head:
                factor = factor * brackets[place]
            np.multiply(lasts, factor, out=terms[start : (start := start + len(lasts))])
        return terms

    def ways(self, count: float) -> Array:
        falling = list(itertools.accumulate((count - i for i in range(self.order)), operator.mul, initial=1.0))
        return self._ways * np.array(falling)[self._lengths]

    def merged(self, left: Array, right: Array) -> Array:
        """The moments of two independent groups together, from each one's along the first axis."""
        products = left[self._left] * right[self._right]
        return (
            (self._merging @ products.reshape(len(products), -1).view(float))
            .view(products.dtype)
            .reshape(-1, *products.shape[1:])
        )

    def combined(self, moments: Array, step: float, scalars: Sequence[float]) -> Array:
        """The integrals, from each monomial's under the density and under its score."""
        return np.bincount(self._integrand, moments.ravel()[self._moment] * self._weights(step, *scalars), self.count)


def _as_index(places: list[int]) -> slice | Array:
    """A slice if it can be, which copies nothing."""
    return slice(places[0], places[-1] + 1) if places[-1] - places[0] < len(places) else np.array(places)


@lru_cache(maxsize=512)
def polynomials(integrands: tuple[sp.Expr, ...], law: CopiesLaw, scalars: tuple[sp.Symbol, ...]) -> Polynomials:
    return Polynomials(integrands, law, scalars)


def _over_t(integrands: Sequence[sp.Expr], law: CopiesLaw) -> tuple[sp.Symbol, list[sp.Expr]]:
    """A symbol for the shared step, and the integrands over t."""
    step, rows = sp.Dummy(), {(bool(group.averaged), row) for group in law.groups for row in group.types}
    pivot = next((x for x in law.step.free_symbols if not (law.step / x).has(x)), None)
    named = {pivot: step * pivot / law.step} if pivot else {}
    gain = s.gain if s.gain in dict(law.rows[0].values) else law.rows[0].gain
    kinds = {RowMean if averaged else RowSum for averaged, row in rows if row.gain != 0}
    jacobian = 1 + step * sp.Add(*(kind(gain**2 * s.h) for kind in kinds))
    return step, [sp.expand(sp.cancel(x.xreplace(named) * jacobian), deep=False) for x in (*integrands, sp.S.One)]


def _terms(polynomial: sp.Expr, sums: list[sp.Expr]) -> dict[tuple[Monomial, int], sp.Expr]:
    """The coefficient of each monomial, without and with the score of the block's label."""
    try:
        terms = sp.Poly(polynomial, s.score, *sums).terms()
    except sp.PolynomialError:
        raise DerivationError(f"the integrand {polynomial} does not factorise over the rows of a block") from None
    return {(tuple(i for i, n in enumerate(powers) for _ in range(n)), scored): c for (scored, *powers), c in terms}
