"""Traces and inner products over the features, for commuting or for dense matrices."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.linalg
import sympy as sp
from scipy.special import erfcx

from ..basics import operators as op
from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..errors import NotConverged, NotCovered
from ..symbolic import symbols as s
from ..symbolic.equations import entries
from ..symbolic.nodes import Entry, Inner, Mean, Trace, summands

Arrays = Mapping[sp.Basic, Array]
Definitions = tuple[tuple[sp.Basic, sp.Expr], ...]
Evaluator = Callable[..., Sequence[float]]


def _tail_moments(mean: Any, variance: Any, threshold: float) -> list[tuple[Any, Any, Any]]:
    """E (±x − threshold)₊ⁿ for n = 0, 1, 2, on each side."""
    deviation = np.sqrt(np.maximum(variance, 1e-200))
    sides = []
    for gap in (threshold - mean, threshold + mean):
        z = np.minimum(np.abs(gap) / deviation, 18.0)  # far enough that nothing is left, yet no underflow
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        ratio = math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))
        mass, first = density * ratio, deviation * density * (1 - z * ratio)
        second = variance * density * ((1 + z * z) * ratio - z)
        past = gap < 0
        sides.append((
            np.where(past, 1 - mass, mass),
            np.where(past, first - gap, first),
            np.where(past, gap * gap + variance - second, second),
        ))  # fmt: skip
    return sides


def _soft(order: int, sign: int) -> Callable[..., Any]:
    def moment(mean: Any, variance: Any, threshold: float) -> Any:
        upper, lower = _tail_moments(mean, variance, threshold)
        return upper[order] + sign * lower[order]

    return moment


def reciprocal(x: Any) -> Any:
    """1/x, and 0 on the null space, where the estimator is taken to vanish."""
    return (x > 0) / (x + (x == 0))


SOFT = {"SoftMass": _soft(0, 1), "SoftMean": _soft(1, -1), "SoftAbs": _soft(1, 1), "SoftSquare": _soft(2, 1)}


def _weighted(shares: Any, values: Any) -> Any:
    return values if shares is None else shares @ values


def flattened(expressions: tuple[sp.Expr, ...], definitions: Definitions) -> tuple[sp.Symbol, sp.Tuple]:
    """For commuting matrices: a symbol for the sectors' shares, and the expressions in plain entries."""
    shares = sp.Dummy()
    named = {Entry(name): entries(value) for name, value in definitions if name != s.G}
    named[Entry(s.G)] = sp.Function("reciprocal")(entries(dict(definitions)[s.G].args[0]))
    flat = entries(sp.Tuple(*expressions)).xreplace(named)
    return shares, flat.replace(Mean, lambda x: sp.Function("weighted")(shares, x) if x.has(Entry) else x)


@lru_cache(maxsize=512)
def _spectral_function(
    expressions: tuple[sp.Expr, ...], definitions: Definitions, scalars: tuple[sp.Expr, ...]
) -> tuple[list[sp.Basic], Callable[..., Any]]:
    shares, flat = flattened(expressions, definitions)
    arrays = sorted(flat.atoms(Entry), key=str)
    plain = {node: sp.Dummy() for node in (*arrays, *scalars)}
    names = {"reciprocal": reciprocal, "weighted": _weighted, **SOFT}
    return [entry.args[0] for entry in arrays], to_numpy([shares, *plain.values()], list(flat.xreplace(plain)), names)


@lru_cache(maxsize=512)
def _dense_function(
    expressions: tuple[sp.Expr, ...], definitions: Definitions, scalars: tuple[sp.Expr, ...]
) -> tuple[list[sp.Expr], Callable[..., Any]]:
    """b and Q̂ are expanded, so that the nodes left depend on G alone."""
    linear = {name: value for name, value in definitions if name != s.G}

    def expanded(kind: Any, factors: tuple[Any, ...]) -> sp.Expr:
        for i, factor in enumerate(factors):
            if factor in linear:
                parts = summands(linear[factor])
                return sp.Add(*(c * expanded(kind, (*factors[:i], *word, *factors[i + 1 :])) for c, word in parts))
        return kind(*factors)

    whole = sp.Tuple(*expressions)
    whole = whole.xreplace({node: expanded(type(node), node.args) for node in whole.atoms(Inner, Trace)})
    nodes = sorted(whole.atoms(Inner, Trace), key=str)
    plain = {node: sp.Dummy() for node in (*nodes, *scalars)}
    return nodes, to_numpy(list(plain.values()), list(whole.xreplace(plain)))


class Features:
    """Compiles derived expressions in the multipliers, for one set of matrices and vectors."""

    def __init__(
        self, definitions: Mapping[sp.Basic, sp.Expr], matrices: Arrays, vectors: Arrays, shares: Array
    ) -> None:
        self.definitions, self.shares = tuple(definitions.items()), shares
        self.matrices, self.vectors = matrices, vectors
        self.precision = list(summands(definitions[s.G].args[0]))
        self._resolvents: dict[tuple[float, ...], _Resolvent] = {}
        self._null_space: dict[tuple[bool, ...], Array] = {}

    def evaluator(self, expressions: tuple[sp.Expr, ...], scalars: tuple[sp.Expr, ...]) -> Evaluator:
        """The expressions as a function of the scalars."""
        names, function = _spectral_function(expressions, self.definitions, scalars)
        arrays = [self.matrices[name] if name in self.matrices else self.vectors[name] for name in names]
        if all(array.ndim == 1 for array in arrays):
            given = [self.shares, *arrays] if len(self.shares) > 1 else [None, *(float(a[0]) for a in arrays)]
            return lambda *values: function(*given, *values)
        if any(expression.has(Mean) for expression in expressions):
            raise NotCovered(LASSO_NEEDS_DIAGONAL)
        nodes, combine = _dense_function(expressions, self.definitions, scalars)
        weights = scalar_function(tuple(weight for weight, _ in self.precision), scalars)

        def evaluate(*values: float) -> Sequence[float]:
            resolvent = self.resolvent(tuple(weights(*values)))
            return combine(*map(resolvent.value, nodes), *values)

        return evaluate

    def combination(self, weights: Sequence[float], words: Sequence[tuple[Any, ...]]) -> Array:
        parts = [
            w * (self.matrices[word[0]] if word else np.ones(len(self.shares)))
            for w, word in zip(weights, words, strict=True)
        ]
        return op.add(np.zeros(len(self.shares)), *parts) if all(p.ndim == 1 for p in parts) else _dense_sum(parts)

    def resolvent(self, weights: tuple[float, ...]) -> "_Resolvent":
        """G for these weights of the terms of its inverse. Most steps of a Jacobian leave them unchanged."""
        if weights not in self._resolvents:
            if len(self._resolvents) > 1:
                del self._resolvents[next(iter(self._resolvents))]
            self._resolvents[weights] = _Resolvent(self._inverse(weights), self.matrices, self.vectors, self.shares)
        return self._resolvents[weights]

    def _inverse(self, weights: tuple[float, ...]) -> Array:
        words = [word for _, word in self.precision]
        precision = self.combination(weights, words)
        if precision.ndim == 1:
            return reciprocal(precision)
        null: Any = 0.0
        if not any(weight and not word for weight, word in zip(weights, words, strict=True)):
            present = tuple(map(bool, weights))
            if present not in self._null_space:
                values, vectors = np.linalg.eigh(precision)
                basis = vectors[:, values < op.NEGLIGIBLE * values[-1]]
                self._null_space[present] = basis @ basis.T
            scale = precision.diagonal().mean()
            precision, null = precision + scale * self._null_space[present], self._null_space[present] / scale
        factor, failed = scipy.linalg.lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
        if failed:
            raise NotConverged("the feature precision lost definiteness")
        lower = scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        inverse = lower + lower.T - null
        inverse.flat[:: len(inverse) + 1] -= lower.diagonal()
        return inverse


LASSO_NEEDS_DIAGONAL = (
    "the lasso needs moments and covariances that are diagonal in the coordinates, since ‖β‖₁ is not "
    "invariant to rotations; use simulate"
)


def _dense_sum(parts: Sequence[Array]) -> Array:
    total = op.add(*(part for part in parts if part.ndim == 2))
    total.flat[:: len(total) + 1] += sum(part for part in parts if part.ndim == 1)
    return total


@lru_cache(maxsize=512)
def scalar_function(expressions: tuple[sp.Expr, ...], scalars: tuple[sp.Expr, ...]) -> Callable[..., Any]:
    plain = {scalar: sp.Dummy() for scalar in scalars}
    return to_numpy(list(plain.values()), [sp.S(expression).xreplace(plain) for expression in expressions])


class _Resolvent:
    """One G, with the products and traces that have been asked of it."""

    def __init__(self, inverse: Array, matrices: Arrays, vectors: Arrays, shares: Array) -> None:
        self.matrices, self.vectors, self.shares = {**matrices, s.G: inverse}, vectors, shares
        self._known: dict[Any, Any] = {}

    def value(self, node: sp.Expr) -> float:
        if node not in self._known:
            self._known[node] = self._trace(node.args) if isinstance(node, Trace) else self._inner(node.args)
        return self._known[node]

    def _inner(self, factors: tuple[Any, ...]) -> float:
        vector = self.vectors[factors[-1]]
        for matrix in factors[-2:0:-1]:
            vector = op.apply(self.matrices[matrix], vector)
        return float(self.shares @ (self.vectors[factors[0]] * vector))

    def _trace(self, factors: tuple[Any, ...]) -> float:
        middle = (len(factors) + 1) // 2
        left, right = self._product(factors[:middle]), self._product(factors[middle:])
        if left.ndim == 1 or right.ndim == 1:
            return float(self.shares @ (op.diagonal(left) * op.diagonal(right)))
        total = np.vdot(left, right) if len(factors) < 4 else np.einsum("ij,ji", left, right)
        return float(total) / len(left)

    def _product(self, factors: tuple[Any, ...]) -> Array:
        if factors not in self._known:
            self._known[factors] = op.product(*(self.matrices[factor] for factor in factors))
        return self._known[factors]
