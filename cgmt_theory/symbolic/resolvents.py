"""Series of traces and inner products, where the inverse of G is led by a multiple of the identity."""

from collections.abc import Callable

import sympy as sp

from ..errors import NotCovered
from . import symbols as s
from .nodes import Factors, Inner, Trace, coefficients
from .system import Estimator

Combination = dict[Factors, sp.Expr]


class Words:
    """Expands G, b and Q̂ in products of the model's arrays, given how to expand a scalar."""

    def __init__(
        self, estimator: Estimator, bound: Callable[[sp.Expr], int], coefficient: Callable[[sp.Expr, int], sp.Expr]
    ) -> None:
        given = {s.G: estimator.precision, s.b: estimator.pull, s.noise_covariance: estimator.noise}
        self.weights = {name: coefficients(x) for name, x in given.items()}
        self.bound_of, self.coefficient_of = bound, coefficient

    def bound(self, factors: Factors) -> int:
        """No lower power is in the series of their product."""
        lowest = (min(map(self.bound_of, self.weights.get(x, {}).values()), default=0) for x in factors)
        return sum(-order if x == s.G else order for x, order in zip(factors, lowest, strict=True))

    def coefficient(self, node: Inner | Trace, order: int) -> sp.Expr:
        terms = self._of_product(node.args, order).items()
        return sp.Add(*(weight * (type(node)(*word) if word else 1) for word, weight in terms))

    def _of_product(self, factors: Factors, order: int) -> Combination:
        if not factors:
            return {(): sp.S.One} if order == 0 else {}
        found: Combination = {}
        for n in range(self.bound(factors[:1]), order - self.bound(factors[1:]) + 1):
            if rest := self._of_product(factors[1:], order - n):
                _add_product(found, self._of_inverse(n) if factors[0] == s.G else self._of(factors[0], n), rest)
        return found

    def _of(self, factor: sp.Basic, order: int) -> Combination:
        """For G, of its inverse."""
        weights = self.weights.get(factor, {(factor,): sp.S.One})
        return {word: found for word, x in weights.items() if (found := self.coefficient_of(x, order)) != 0}

    def _of_inverse(self, order: int) -> Combination:
        """Neumann's series."""
        first = self.bound((s.G,))
        if set(leading := self._of(s.G, -first)) != {()}:
            raise NotCovered("with arrays, only the series in a large penalty is covered; use curve or derivative")
        found: Combination = {(): -sp.S.One} if order == first else {}
        for n in range(1, order - first + 1):
            _add_product(found, self._of(s.G, n - first), self._of_inverse(order - n))
        return {word: -weight / leading[()] for word, weight in found.items()}


def _add_product(total: Combination, left: Combination, right: Combination) -> None:
    for head, first in left.items():
        for tail, second in right.items():
            total[head + tail] = total.get(head + tail, 0) + first * second
