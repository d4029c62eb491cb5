"""Samples the optimal values of a min-max problem and of its auxiliary problem, at finite size."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics import operators as op
from ..basics.functions import to_numpy
from ..basics.inputs import Array, Operator, frozen
from ..basics.substitution import substitute
from ..errors import InvalidInput, NotConverged, TooLarge
from ..kernels.finite import Arrays, matrix_value, product_value
from ..symbolic.cgmt import auxiliary
from ..symbolic.nodes import Form, Node, Root, Standard
from ..symbolic.problem import Problem

_STARTS = 3  # for the auxiliary problem, which need not be convex


@dataclass(frozen=True, eq=False)
class MinMaxSamples:
    """Optimal values, and minimisers as rows. The CGMT bounds each primary tail by `factor` auxiliary tails."""

    primary: Array
    auxiliary: Array
    primary_minimisers: Array
    auxiliary_minimisers: Array
    factor: int


def sample_min_max(problem: Problem, trials: int = 500, seed: int = 0) -> MinMaxSamples:
    """For a problem from `min_max` whose f is smooth, and strongly convex-concave so that no constraint is needed.

    Returns the optimal values and minimisers of it and of its auxiliary problem, over `trials` draws from `seed`.

    >>> import sympy as sp, cgmt_theory as ct
    >>> w, u, H = sp.MatrixSymbol("w", 2, 1), sp.MatrixSymbol("u", 3, 1), sp.MatrixSymbol("H", 2, 3)
    >>> problem = ct.min_max(w.T * H * u + w.T * w - u.T * u, w, u, H)
    >>> ct.sample_min_max(problem, trials=2).primary_minimisers.shape
    (2, 2)
    """
    if not isinstance(problem, Problem) or problem.layout or problem.gaussian is None:
        raise InvalidInput("sample_min_max takes a problem from min_max")
    rng, trials = np.random.default_rng(inputs.whole("seed", seed, 0)), inputs.whole("trials", trials)
    gaussian = problem.gaussian
    shape = tuple(_length(size, problem) for size in gaussian.matrix.shape)
    if sum(shape) > 2000:
        raise TooLarge("sample_min_max stops at 2000 variables")
    values = dict[sp.Basic | str, Operator](problem.values)
    for term in gaussian.terms:
        values |= {factor: _covariance(factor, size, values) for factor, size in zip(term, shape, strict=True)}
    roots = [[op.power(values[factor], 0.5) for factor in term] for term in gaussian.terms]
    reduced = auxiliary(problem)
    noise = sorted(reduced.expression.atoms(Standard), key=str)
    values |= {root: matrix_value(root, values) for root in reduced.expression.atoms(Root)}
    original, simpler = _Saddle(problem), _Saddle(reduced)
    results = []
    for _ in range(trials):
        values[gaussian.matrix] = sum(left @ rng.standard_normal(shape) @ right for left, right in roots)
        values |= {vector: rng.standard_normal(_length(vector.shape[0], problem)) for vector in noise}
        results.append((*original.solve(values, rng, 1), *simpler.solve(values, rng, _STARTS)))
    first, first_minimisers, second, second_minimisers = (frozen(np.array(x)) for x in zip(*results, strict=True))
    return MinMaxSamples(first, second, first_minimisers, second_minimisers, 2 ** len(gaussian.terms))


def _covariance(factor: sp.Basic, size: int, values: Arrays) -> Array:
    if factor.is_Identity:
        return np.eye(size)
    if factor.name not in values:
        raise InvalidInput(f"no value for {factor}; pass values={{{factor}: ...}} to min_max")
    given = inputs.semidefinite(factor.name, values[factor.name], size)
    return op.dense(given if np.ndim(given) else np.full(size, given))


def _length(size: sp.Expr, problem: Problem) -> int:
    return inputs.whole(f"the dimension {size} (give it in values=)", substitute(size, problem.values))


class _Saddle:
    """The objective as a function of forms that are quadratic in z = (w, u), and so by the chain rule."""

    def __init__(self, problem: Problem) -> None:
        self.forms = sorted(problem.expression.atoms(Form), key=str)
        symbols = [sp.Dummy() for _ in self.forms]
        outer = substitute(problem.expression.xreplace(dict(zip(self.forms, symbols, strict=True))), problem.values)
        if others := outer.atoms(Node) | (outer.free_symbols - set(symbols)):
            raise InvalidInput(f"no value for {others.pop()}; write f in inner products, and pass values=")
        # A norm has a kink at 0, where an optimum may lie, so it is rounded by an amount that shrinks.
        rounding = sp.Dummy()
        outer = outer.xreplace({sp.sqrt(x): sp.sqrt(x + rounding) for x in symbols})
        self.outer = to_numpy(
            [rounding, *symbols], [outer, [outer.diff(x) for x in symbols], sp.hessian(outer, symbols).tolist()]
        )
        (w,), (u,) = problem.minimise, problem.maximise
        self.has_norms = outer.has(rounding)
        self.count, extra = _length(w.shape[0], problem), _length(u.shape[0], problem)
        identity = np.eye(self.count + extra + 1)  # z has a last entry of 1, for linear and constant forms
        self.embedding = {w: identity[: self.count], u: identity[self.count : -1]}
        self.one, self.signs = identity[-1:], np.repeat([1.0, -1.0], [self.count, extra])

    def solve(self, values: Arrays, rng: np.random.Generator, starts: int) -> tuple[float, Array]:
        """The optimal value and its minimiser: the lowest saddle point from so many starts."""

        def end(vector: sp.Basic) -> Array:
            return self.embedding[vector] if vector in self.embedding else matrix_value(vector, values) @ self.one

        matrices = []
        for left, *middle, right in (form.args for form in self.forms):
            matrix = end(left).T @ (product_value(tuple(middle), values) @ end(right) if middle else end(right))
            matrices.append(matrix + matrix.T)
        stacked = np.array(matrices)
        found = [self._local(stacked, rng) for _ in range(starts)]
        if saddles := [saddle for saddle in found if saddle]:
            return min(saddles, key=lambda saddle: saddle[0])
        if self.has_norms:
            return self._nested(stacked, rng)
        raise NotConverged("no saddle point was found; f must be strongly convex in w and strongly concave in u")

    def _derivatives(self, matrices: Array, z: Array, rounding: float) -> tuple[float, Array, Array]:
        """The value, gradient and Hessian in z, with norms rounded by `rounding`."""
        slopes = matrices @ z
        with np.errstate(all="ignore"):
            value, first, second = (np.array(x, float) for x in self.outer(rounding, *(slopes @ z / 2)))
        hessian = np.tensordot(first, matrices, 1) + slopes.T @ second @ slopes
        return float(value), (first @ slopes)[:-1], hessian[:-1, :-1]

    def _nested(self, matrices: Array, rng: np.random.Generator) -> tuple[float, Array]:
        """The minimum may lie where two maxima over u tie, which is no saddle point. This is slow, but finds it."""
        from scipy.optimize import minimize

        count, peaks = self.count, list(rng.standard_normal((4, len(self.signs) - self.count)))

        def at(w: Array, u: Array) -> tuple[float, Array]:
            return self._derivatives(matrices, np.concatenate([w, u, [1]]), 1e-10)[:2]

        def highest(w: Array) -> tuple[float, Array]:
            def negated(u: Array) -> tuple[float, Array]:
                value, gradient = at(w, u)
                return -value, -gradient[count:]

            climbs = [minimize(negated, start, jac=True, method="L-BFGS-B", tol=1e-12) for start in peaks]
            best = min(climbs, key=lambda climb: climb.fun).x
            peaks[:2] = best, -best
            value, gradient = at(w, best)
            return value, gradient[:count]

        found = minimize(highest, rng.standard_normal(count), jac=True, method="BFGS", options={"maxiter": 60})
        return float(found.fun), found.x

    def _local(self, matrices: Array, rng: np.random.Generator) -> tuple[float, Array] | None:
        """Implicit descent-ascent with growing steps, which ends as Newton's method."""
        z, count = np.append(rng.standard_normal(len(self.signs)), 1), self.count
        for iteration in range(80):
            value, gradient, hessian = self._derivatives(matrices, z, max(0.4**iteration, 1e-14))
            if not np.isfinite(hessian).all():
                return None
            damping = np.abs(hessian.diagonal()).mean() * 0.6**iteration
            step = np.linalg.solve(hessian + np.diag(damping * self.signs), -gradient)
            z[:-1] += step
            if np.abs(step).max() < 1e-9 * (1 + np.abs(z).max()) and iteration > 25 * self.has_norms:
                inner, mixed = hessian[count:, count:], hessian[:count, count:]
                if np.linalg.eigvalsh(inner)[-1] >= 0:
                    return None
                outer = hessian[:count, :count] - mixed @ np.linalg.solve(inner, mixed.T)
                return (value, z[:count]) if np.linalg.eigvalsh(outer)[0] > 0 else None
        return None
