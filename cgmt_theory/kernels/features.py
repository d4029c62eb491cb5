"""Traces and inner products over the features, and the law of the estimator that they describe."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
import scipy.linalg
import sympy as sp

from ..basics import operators as op
from ..basics.functions import to_numpy
from ..basics.inputs import Array, Scalar
from ..errors import NotConverged
from ..structure.family import Family
from ..symbolic import symbols as s
from ..symbolic.nodes import Entry, Factors, Inner, Mean, Trace, summands
from ..symbolic.system import Estimator
from .soft import SOFT

Value = Scalar  # of an unknown: a float, or an array for a family of terms


def reciprocal(x: Value) -> Value:
    """1/x, and 0 on the null space, where the estimator is taken to vanish."""
    return (x > 0) / (x + (x == 0))


@lru_cache(maxsize=1024)
def scalar_function(expressions: tuple[sp.Basic, ...], scalars: tuple[sp.Expr, ...]) -> Callable[..., Value]:
    """Compiles expressions in `scalars`, which may be nodes as well as symbols."""
    plain = {scalar: sp.Dummy() for scalar in scalars}
    return to_numpy(
        list(plain.values()), [sp.S(x).xreplace(plain) for x in expressions], {"reciprocal": reciprocal, **SOFT}
    )


class FeatureFunction:
    """Expressions in scalars, traces, inner products and means over the coordinates, compiled."""

    def __init__(self, expressions: Sequence[sp.Expr], scalars: tuple[sp.Expr, ...], stacked: set[sp.Basic]) -> None:
        """`stacked` are the arrays that stand for a whole family."""
        whole = sp.Tuple(*expressions)
        self.products, means = (sorted(whole.atoms(*x), key=sp.default_sort_key) for x in ((Inner, Trace), (Mean,)))
        self.combine = scalar_function(tuple(expressions), (*self.products, *means, *scalars))
        self.families = [next((x for x in stacked if mean.has(x)), None) for mean in means]
        insides = sp.Tuple(*(mean.args[0] for mean in means)).xreplace({Entry(x): 1 for x in stacked})
        self.entries = sorted(insides.atoms(Entry), key=sp.default_sort_key)
        self.insides = scalar_function(tuple(insides), (*self.entries, *scalars)) if means else None

    def __call__(self, features: "Features", values: Sequence[Value]) -> list[Value]:
        if not (self.products or self.insides):
            return self.combine(*values)
        fitted = features.at(values)
        found = [fitted.trace(x.args) if isinstance(x, Trace) else fitted.inner(x.args) for x in self.products]
        if self.insides:
            insides = self.insides(*(fitted.arrays[entry.args[0]] for entry in self.entries), *values)
            found += map(fitted.mean_of, insides, self.families)
        return self.combine(*found, *values)


class Combinations:
    """The weights and words of G⁻¹, b and Q̂, with the lasso's threshold, compiled."""

    def __init__(self, estimator: Estimator, scalars: tuple[sp.Expr, ...]) -> None:
        terms = [list(summands(x)) for x in (estimator.precision, estimator.pull, estimator.noise)]
        self.precision, self.pull, self.noise = ([word[0] if word else None for _, word in listed] for listed in terms)
        weights = [sp.Tuple(*(weight for weight, _ in listed)) for listed in terms]
        self.count, self.weights = len(scalars), scalar_function((*weights, estimator.threshold), scalars)


class Features:
    """The matrices and vectors of one model."""

    def __init__(self, combinations: Combinations, arrays: Mapping[sp.Basic, Array | Family], shares: Array) -> None:
        self.combinations, self.shares = combinations, shares
        self.arrays = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)}
        self.families = {name: x for name, x in arrays.items() if not isinstance(x, np.ndarray)}
        self._resolvents: list[tuple[Sequence[Value], Array]] = []
        self._last: tuple[Sequence[Value], Fitted] | None = None
        self._null_spaces: dict[tuple[bool, ...], Array] = {}

    def at(self, values: Sequence[Value]) -> "Fitted":
        """At these multipliers and parameters. A dense one is kept, as the outputs ask for it again."""
        words, values = self.combinations, values[: self.combinations.count]
        if self._last and all(map(np.array_equal, self._last[0], values)):
            return self._last[1]
        precision, pull, noise, threshold = words.weights(*values)
        vectors = (np.dot(weight, self.arrays[word]) for weight, word in zip(pull, words.pull, strict=True))
        named = {
            s.G: self._resolvent(precision),
            s.b: sum(vectors, np.zeros(len(self.shares))),
            s.noise_covariance: self.combination(noise, words.noise),
        }
        fitted = Fitted({**self.arrays, **named}, self.families, self.shares, threshold)
        self._last = (values, fitted) if named[s.G].ndim == 2 else None
        return fitted

    def combination(self, weights: Sequence[Value], words: Sequence[sp.Basic | None]) -> Array:
        """Σ weight·matrix, where the word None is the identity."""
        diagonal, dense = np.zeros(len(self.shares)), None
        for weight, word in zip(weights, words, strict=True):
            if word in self.families:
                part = self.families[word].combined(weight)
            else:
                part = weight * (np.ones(1) if word is None else self.arrays[word])
            if part.ndim == 1:
                diagonal += part
            else:
                dense = part if dense is None else np.add(dense, part, out=dense)
        if dense is not None:
            dense.flat[:: len(dense) + 1] += diagonal
        return diagonal if dense is None else dense

    def _resolvent(self, weights: Sequence[Value]) -> Array:
        """G. Most steps of a Jacobian leave its weights unchanged, so the last two dense ones are kept."""
        for known, inverse in self._resolvents:
            if all(map(np.array_equal, known, weights)):
                return inverse
        precision = self.combination(weights, self.combinations.precision)
        if precision.ndim == 1:
            return reciprocal(precision)
        self._resolvents = [*self._resolvents[-1:], (weights, self._inverse(precision, weights))]
        return self._resolvents[-1][1]

    def _inverse(self, precision: Array, weights: Sequence[Value]) -> Array:
        """With no ridge the precision may be singular, and G then vanishes on its null space."""
        null: Value = 0.0
        if not any(word is None and weight for weight, word in zip(weights, self.combinations.precision, strict=True)):
            present = tuple(bool(np.any(weight)) for weight in weights)
            if present not in self._null_spaces:
                values, vectors = np.linalg.eigh(precision)
                basis = vectors[:, values < op.NEGLIGIBLE * values[-1]]
                self._null_spaces[present] = basis @ basis.T
            scale = precision.diagonal().mean()
            precision, null = precision + scale * self._null_spaces[present], self._null_spaces[present] / scale
        factor, failed = scipy.linalg.lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
        if failed:
            raise NotConverged("the feature precision lost definiteness")
        lower = scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        inverse = lower + lower.T - null
        inverse.flat[:: len(inverse) + 1] -= lower.diagonal()
        return inverse


class Fitted:
    """The arrays, with G, b and Q̂ among them, and the products that have been asked of them."""

    def __init__(
        self, arrays: Mapping[sp.Basic, Array], families: Mapping[sp.Basic, Family], shares: Array, threshold: float
    ) -> None:
        self.arrays, self.families, self.shares, self.threshold = arrays, families, shares, threshold
        self._products: dict[Factors, Array] = {}

    def inner(self, factors: Factors) -> Value:
        """⟨a, M₁⋯Mₙ·b⟩. A family of matrices stands in the middle, with the same vector on both sides."""
        if family := self.families.get(factors[len(factors) // 2]):
            return family.forms(self._applied(factors[len(factors) // 2 + 1 :]))
        factors = factors[::-1] if self.arrays[factors[-1]].ndim == 2 else factors
        return self.arrays[factors[0]] @ (self.shares * self._applied(factors[1:]))

    def _applied(self, factors: Factors) -> Array:
        """The product of matrices and a last vector, remembered since many inner products share it."""
        if len(factors) > 1 and factors not in self._products:
            self._products[factors] = op.apply(self.arrays[factors[0]], self._applied(factors[1:]))
        return self._products[factors] if len(factors) > 1 else self.arrays[factors[0]]

    def trace(self, factors: Factors) -> Value:
        """tr̄(Σ·G), or tr̄(Σ·G·Q̂·G) in any rotation, where Σ may be the identity."""
        place = next((index for index, factor in enumerate(factors) if factor not in (s.G, s.noise_covariance)), None)
        other = self._sandwich if s.noise_covariance in factors else self.arrays[s.G]
        if place is None:
            return float(self.shares @ op.diagonal(other))
        family = self.families.get(factors[place])
        return family.traces(other) if family else trace_of(self.arrays[factors[place]], other, self.shares)

    @cached_property
    def _sandwich(self) -> Array:
        """G·Q̂·G."""
        return op.product(self.arrays[s.G], self.arrays[s.noise_covariance], self.arrays[s.G])

    def mean_of(self, entries: Array, family: sp.Basic | None) -> Value:
        """The mean over the coordinates of `entries`, times those of each member of a family."""
        if family in self.families:
            return self.families[family].traces(entries)
        return self.shares @ entries if family is None else self.arrays[family] @ (self.shares * entries)

    def _soft(self, name: str) -> Array:
        return SOFT[name](self.arrays[s.b], self.arrays[s.noise_covariance], self.threshold)

    @cached_property
    def mean(self) -> Array:
        """E β̂."""
        return self.arrays[s.G] * self._soft("SoftMean") if self.threshold else self._applied((s.G, s.b))

    @cached_property
    def spread(self) -> Array:
        """Var β̂."""
        if self.threshold:
            return np.maximum(self.arrays[s.G] ** 2 * self._soft("SoftSquare") - self.mean**2, 0)
        return self._sandwich

    @property
    def resolvent(self) -> Array:
        """The mean response of β̂ to b."""
        return self.arrays[s.G] * self._soft("SoftMass") if self.threshold else self.arrays[s.G]


def trace_of(matrix: Array, other: Array, shares: Array) -> float:
    """tr̄ of the product of two symmetric matrices."""
    if matrix.ndim == other.ndim == 2:
        return float(np.vdot(matrix, other)) / len(matrix)
    return float(shares @ (op.diagonal(matrix) * op.diagonal(other)))
