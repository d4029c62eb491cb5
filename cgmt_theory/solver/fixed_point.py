"""A bound system as a numerical map from its multipliers to themselves."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import DerivationError, NoMinimiser, NotConverged, NotCovered
from ..kernels.case_integrals import KINK_NOISE
from ..kernels.copies import Factorised
from ..kernels.features import Features, Fitted, Value
from ..kernels.integrator import Integrator, Sampling
from ..kernels.pairs import Paired
from ..kernels.rows import Sobol
from ..structure.geometry import Arrays
from ..symbolic import symbols as s
from ..symbolic.specialise import by_symbol
from ..symbolic.symbols import Role
from .binding import Binding
from .coordinates import Coordinates
from .intercept import AlongIntercept, kink_of_larger_class
from .scores import TestErrors

INTEGRATORS: tuple[type[Integrator], ...] = (Factorised, Paired, Sobol)  # the first that accepts a system serves it


class Evaluation(NamedTuple):
    """`values` is the residual of the equations, followed by the logarithm of the training loss."""

    values: Array
    replicates: Array | None = None


@contextmanager
def _in_range() -> Iterator[None]:
    """A point where the arithmetic fails is one that the iteration must back away from."""
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (ArithmeticError, ValueError) as error:
        raise NotConverged("the equations left the range of floating-point numbers") from error


class FixedPoint:
    """The unknown x holds the free unknowns in `coordinates`. Only the integrator's memory of its grids changes."""

    def __init__(self, binding: Binding) -> None:
        self.binding, self.model, self.geometry = binding, binding.model, binding.geometry
        self.compiled, self.layout = binding.compiled, binding.compiled.layout
        self.signal, self.test_signal = self.geometry.signal, self.geometry.test_signal
        self._use(self.geometry.arrays)
        averages, matrices = self.compiled.averages, self.geometry.block.matrices
        kind = next((kind for kind in INTEGRATORS if kind.accepts(averages)), None)
        if kind is None:
            raise DerivationError("no integrator takes this mixture of expectations")
        sampling = Sampling(self.model, self.geometry.block, binding.labels, self.parameters)
        self.integrator = kind(averages, self.compiled.block_scalars, sampling)
        self.exact, self.lasso = self.integrator.exact, binding.system.estimator.threshold != 0
        self.options = {term: x.count for term, x in matrices.items() if not isinstance(x, np.ndarray)}
        self.sizes = {term: op.size(x) if isinstance(x, np.ndarray) else x.size for term, x in matrices.items()}
        penalty = self._penalty_spectrum()
        self.unpenalised = not self.lasso and not penalty.any()
        floors = {term: 1e-3 * max(float(penalty.min()), 0) / size for term, size in self.sizes.items()}
        unit = 1 / (self.model.kappa * max(self.signal, 1.0))
        self.coordinates = Coordinates(self.compiled.free, self.options, floors, unit)
        self.test_errors = TestErrors(binding)
        # At a kink the intercept is measured from there, in deviations of the scores, however closely they gather.
        loss = self.integrator.loss
        self.anchor = kink_of_larger_class(self.model, loss) if self.compiled.intercept and loss.kinked else None

    def _use(self, arrays: Arrays) -> None:
        """Another estimate of the moments may have lost a term, which is then put back as zero."""
        shares, named = self.geometry.frame.shares, by_symbol(arrays)
        if arrays is not self.geometry.arrays:
            named = {name: named.get(name, 0 * shares) for name in by_symbol(self.geometry.arrays)}
        self.arrays, self.parameters = arrays, self.binding.parameters(arrays)
        self.features = Features(self.compiled.combinations, named, shares)

    def with_arrays(self, arrays: Arrays) -> Self:
        changed = copy.copy(self)
        changed._use(arrays)
        return changed

    def with_parameter(self, symbol: sp.Symbol, value: float) -> Self:
        changed = copy.copy(self)
        changed.parameters = self.parameters | {symbol: value}
        return changed

    def in_coordinates_of(self, other: "FixedPoint") -> "FixedPoint":
        """With x standing for the same multipliers as it does in `other`."""
        changed = copy.copy(self) if type(self) is type(other) else type(other)(self.binding)
        changed.coordinates, changed.anchor = other.coordinates, other.anchor
        return changed

    def _deviation(self, orders: Sequence[Value]) -> float:
        """About that of the scores."""
        variances = (np.max(y) for x, y in zip(self.compiled.orders, orders, strict=False) if x.role is Role.VARIANCE)
        return math.sqrt(sum(variances) + KINK_NOISE**2)

    def _penalty_spectrum(self) -> Array:
        """The eigenvalues of the quadratic penalty."""
        words = self.compiled.combinations
        weights = words.weights(*[0.0] * len(self.compiled.free), *self.parameters.values())[0]
        terms = [(weight, word) for weight, word in zip(weights, words.precision, strict=True) if weight]
        if all(word is None for _, word in terms):
            spectrum = np.array([sum(weight for weight, _ in terms)], dtype=float)
        else:
            total = self.features.combination(*zip(*terms, strict=True))
            spectrum = total if total.ndim == 1 else np.linalg.eigvalsh(total)
        if spectrum.min() < -1e-10 * spectrum.max():
            raise NotCovered("the penalty is not convex: its quadratic part has a negative eigenvalue")
        if spectrum.min() <= 1e-12 * spectrum.max() and self.arrays.constants.vectors:
            raise NoMinimiser("a linear term may be unbounded below without a ridge penalty; take lam > 0")
        return spectrum

    def free(self, x: Array) -> Sequence[Value]:
        """The multipliers, and then the intercept if there is one."""
        free = self.coordinates.decode(x.tolist())
        if self.anchor is None:
            return free
        return [*free[:-1], self.anchor + free[-1] * self._deviation(self.orders(free))]

    def encode(self, free: Sequence[Value]) -> list[float]:
        """The x that stands for `free`."""
        if self.anchor is not None:
            free = [*free[:-1], (free[-1] - self.anchor) / self._deviation(self.orders(free))]
        return self.coordinates.encode(free)

    def orders(self, free: Sequence[Value]) -> list[Value]:
        """The order parameters."""
        return self.compiled.orders_of(self.features, (*free, *self.parameters.values()))

    def fitted(self, x: Array) -> Fitted:
        return self.features.at((*self.free(x), *self.parameters.values()))

    def block_scalars(self, free: Sequence[Value], orders: Sequence[Value]) -> tuple[Value, ...]:
        return (*orders, *free[len(free) - self.compiled.intercept :], *self.parameters.values())

    def mapped(self, scalars: Sequence[Value], averages: Array) -> tuple[list[Value], float]:
        """The free unknowns that these averages give, and the training loss."""
        values = self._unflattened(averages) if self.options else averages.tolist()
        free, (loss,) = self.compiled.free_of(*values, *scalars), self.compiled.loss_of(*values, *scalars)
        if self.compiled.intercept:
            free[-1] = scalars[len(self.compiled.orders)] + free[-1] / self.along_intercept(free).stiffness
        return free, loss

    def along_intercept(self, free: Sequence[Value]) -> AlongIntercept:
        return AlongIntercept.of(self.compiled.free, free, self.parameters[s.kappa])

    def intercept_unit(self, x: Array) -> float:
        """How far the intercept moves with its coordinate."""
        return math.cosh(x[-1]) * (1.0 if self.anchor is None else self._deviation(self.orders(self.free(x))))

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        """Of each average, for a family of terms."""
        families = {s.row_matrix(term): (count, count) for term, count in self.options.items()}
        for signal in self.layout.signals:
            if signal.term in self.options:
                families |= dict.fromkeys((s.carrier(signal), s.cross_pattern(signal)), (self.options[signal.term],))
        return [families.get(next(iter(x.args[0].args), None), ()) for x in self.compiled.averages]

    def _unflattened(self, averages: Array) -> list[Value]:
        parts = np.split(averages, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        return [
            part.reshape(shape) if shape else float(part[0]) for part, shape in zip(parts, self._shapes, strict=True)
        ]

    def _next(self, x: Array, free: Sequence[Value]) -> list[float]:
        """Where the map takes x, if it gives these free unknowns."""
        return self.coordinates.encode(free)

    def _residual(self, x: Array, scalars: Sequence[Value], averages: Array) -> Array:
        free, loss = self.mapped(scalars, averages)
        if self.anchor is not None:
            free[-1] = math.sinh(x[-1]) + (free[-1] - scalars[len(self.compiled.orders)]) / self._deviation(scalars)
        values = np.array([*self._next(x, free), math.asinh(loss * 1e100) - math.log(2e100)])
        values[:-1] -= x
        return values

    def __call__(self, x: Array, level: int, orders: Sequence[Value] | None = None) -> Evaluation:
        """With `orders`, those order parameters replace the ones that x gives."""
        with _in_range():
            free = self.free(x)
            scalars = self.block_scalars(free, self.orders(free) if orders is None else orders)
            averages = self.integrator(scalars, level)
            values = self._residual(x, scalars, averages if self.exact else averages.mean(0))
            if not math.isfinite(values.sum()):
                raise FloatingPointError
            if self.exact or not level:
                return Evaluation(values)
            # Jackknifed, since a single replicate may miss a rare kind of row altogether.
            left_out = (averages.sum(0) - averages) / (len(averages) - 1)
            return Evaluation(values, np.array([self._residual(x, scalars, row) for row in left_out]))

    def outputs(self, x: Array, log_loss: float) -> Array:
        """In the order of `ALL_OUTPUTS`."""
        with _in_range():
            free, loss = self.free(x), math.sinh(log_loss + math.log(2e100)) * 1e-100
            overlap, variance, penalty = self.compiled.statistics_of(self.features, (*free, *self.parameters.values()))
        intercept = free[-1] if self.compiled.intercept else 0.0
        if variance < 1e-60 and abs(intercept) < 1e-12:  # every score is 0, and rounding must not break the tie
            intercept = 0.0
        errors = self.test_errors(self.test_errors.scores(overlap, variance, lambda: self.fitted(x)), intercept)
        found = (errors.overall, errors.excess, intercept, errors.positive, errors.negative, errors.balanced)
        return np.array([overlap, variance, loss, loss + penalty, *found], dtype=float)

    def scales(self, outputs: Array) -> Array:
        """What errors are relative to: each output, but with a floor under those that can vanish."""
        _, variance, _, risk = np.abs(outputs[:4]).tolist()
        deviation = math.sqrt(variance)
        floors = [
            1e-3 * deviation * math.sqrt(self.test_signal),
            0,
            1e-4 * risk,
            0,
            1e-6,
            1e-4,
            0.1 * deviation + 1e-3,
            1e-2,
            1e-2,
            1e-6,
        ]
        return np.maximum(np.abs(outputs), floors) + 1e-290

    def unknowns(self, x: Array) -> dict[str, Value]:
        free = self.free(x)
        names = (unknown.symbol.name for unknown in self.compiled.orders + self.compiled.free)
        return {name: x if np.ndim(x) else float(x) for name, x in zip(names, [*self.orders(free), *free], strict=True)}
