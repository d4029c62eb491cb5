"""The derived equations of one model, as a numerical map from the multipliers to themselves."""

import math
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.functions import ARGUMENT, Own
from ..basics.inputs import Array
from ..errors import InvalidInput, NoMinimiser, NotConverged, NotCovered
from ..kernels.copies import CopiesKernel
from ..kernels.features import LASSO_NEEDS_DIAGONAL, Features, scalar_function
from ..kernels.finite import matrix_value
from ..kernels.grids import Point
from ..kernels.labels import label_kernel
from ..kernels.rows import RowsKernel
from ..model.model import Model
from ..structure.geometry import Geometry, geometry
from ..symbolic import symbols as s
from ..symbolic.nodes import BlockLoss, Constant, L1Norm
from ..symbolic.pipeline import system_of
from ..symbolic.problem import Problem
from .compiled import compiled


class Evaluation(NamedTuple):
    """`values` is the residual of the equations, followed by the logarithm of the block's loss."""

    values: Array
    replicates: Array | None = None


class FixedPoint:
    """The unknown x holds the logarithm of each positive multiplier, and a scaled asinh of the others."""

    def __init__(self, problem: Problem, coordinates: bool = False) -> None:
        assert isinstance(problem.source, Model)
        self.problem, self.model = problem, problem.source.bound
        self.values = {**self.model.values, **problem.values}
        self.geometry = self._geometry(coordinates)
        self.compiled = compiled(system_of(problem, self.geometry.block.layout))
        self.parameters = {symbol: self._parameter(symbol) for symbol in self.compiled.parameters}
        self.labels, self.signal = label_kernel(self.model.link), self.geometry.signal
        self.lasso = problem.expression.has(L1Norm)
        self.exact = self.compiled.system.layout.exchangeable
        self.use_geometry(self.geometry)
        self.loss = self._numeric_loss()
        self.kernel = self._kernel()
        self._positions = self._point_positions() if self.exact else []
        self._scale_unknowns()

    def _geometry(self, coordinates: bool) -> Geometry:
        model = self.model
        matrices: dict[Any, Any] = {} if model.penalty is None else {s.penalty: model.penalty}
        found = geometry(model, matrices, coordinates=coordinates)
        constants = compiled(system_of(self.problem, found.block.layout)).constants
        if not constants:
            return found
        vectors = {}
        for constant in constants:
            value = self._constant(constant)
            if value.shape[1] == 1:
                vectors[constant] = value[:, 0]
            else:
                diagonal = np.count_nonzero(value) == np.count_nonzero(value.diagonal())
                matrices[constant] = value.diagonal() if diagonal else value
        return geometry(model, matrices, vectors, coordinates)

    def _constant(self, constant: Constant) -> Array:
        p = self.model.p
        try:
            value = matrix_value(constant, self.values)
        except InvalidInput:
            raise
        except ValueError:
            value = np.empty((0, 0))
        if value.shape not in ((p, 1), (p, p)):
            names = ", ".join(sorted(symbol.name for symbol in constant.atoms(sp.MatrixSymbol)))
            raise InvalidInput(f"the values of {names} do not have shapes that fit p = {p}")
        return value

    def _parameter(self, symbol: sp.Symbol) -> float:
        model = self.model
        if not isinstance(symbol, Own):
            if np.ndim(self.values.get(symbol.name, ())):
                raise InvalidInput(f"no number for {symbol}; pass values={{{symbol}: ...}}")
            return self.values[symbol.name]
        ours = {"kappa": model.kappa, "lambda": model.lam, "lambda_1": model.l1, "k": model.k, "p": model.p}
        return float(model.m * model.rows if symbol == s.n else ours[symbol.name])

    def use_geometry(self, found: Geometry) -> None:
        """Compile the feature side. A variant's term that vanished is put back as zero."""
        system, block = self.compiled.system, found.block
        zero = np.zeros(len(block.shares))
        matrices = {s.feature_matrix(t): block.matrices.get(t.name, zero) for t in system.layout.terms}
        vectors = {s.cross_vector(r): block.vectors.get(r.name, zero) for r in system.layout.signals}
        matrices |= {s.test_covariance: found.test_covariance, **found.matrices}
        vectors |= {s.beta_star: block.beta, **found.vectors}
        if self.lasso and (found.frame.rotated or found.basis is not None):
            raise NotCovered(LASSO_NEEDS_DIAGONAL)
        self.features = Features(system.definitions, matrices, vectors, block.shares)
        scalars = self.compiled.hats + self.compiled.parameters
        self._bars = self.features.evaluator(tuple(system.unknowns[x] for x in self.compiled.bars), scalars)
        self._outputs = self.features.evaluator(tuple(system.outputs.values()), (*scalars, BlockLoss()))
        self.test_signal = found.test_signal
        self._best_error = self.labels.error_rate(*[self.test_signal] * 3)

    def _numeric_loss(self) -> sp.Expr:
        loss = self.compiled.loss
        values = {x: self._parameter(x) for x in loss.free_symbols - {ARGUMENT}}
        if self.model.k == math.inf:  # the limit has already taken out the factor 1/k
            values[s.k] = 1
        return loss.xreplace({x: sp.sympify(value) for x, value in values.items()}) if values else loss

    def _kernel(self) -> Any:
        model, means, loss = self.model, self.compiled.means, self.loss
        if self.exact:
            weights = None if model.weights is None else model.row_weights
            return CopiesKernel(means, loss, model.link, self._label_signal(), model.k, weights)
        block = self.geometry.block
        assert block.rows is not None
        return RowsKernel(
            means, loss, model.link, block.layout, block.rows, model.k, model.keep_original, model.row_weights
        )

    def _label_signal(self) -> float:
        return self.signal if self.compiled.system.layout.signals else 0.0

    def _point_positions(self) -> list[int]:
        """Where each field of a `Point` stands among the coefficients; −1 for one that is zero."""
        layout = self.compiled.system.layout
        count, patterns = len(layout.terms), [term.pattern for term in layout.terms]
        places = [patterns.index(x) if x in patterns else None for x in ("ones", "identity")]
        found = [-1 if place is None else place + offset for offset in (0, count) for place in places]
        return [*found, 2 * count if layout.signals else -1]

    def _scale_unknowns(self) -> None:
        hats, layout = self.compiled.hats, self.compiled.system.layout
        penalty = self.penalty_spectrum()
        self.unpenalised = not self.lasso and not penalty.any()
        # A curvature far below the penalty has no effect, and may underflow, so its logarithm has a floor.
        self.sizes = {t: op.size(self.features.matrices[s.feature_matrix(t)]) for t in layout.terms if not t.between}
        self._floors = [0.0] * len(hats)
        for term, size in self.sizes.items():
            self._floors[self.compiled.curvatures[term]] = 1e-3 * max(float(penalty.min()), 0) / size
        self._signal_unit = 1 / (self.model.kappa * max(self.signal, 1.0))

    def scale_like(self, other: "FixedPoint") -> None:
        """Let x stand for the same multipliers as it does in `other`."""
        self._floors, self._signal_unit = other._floors, other._signal_unit

    def penalty_spectrum(self) -> Array:
        """The eigenvalues of the quadratic penalty; for a ridge plus a checked matrix, bounds on them."""
        precision, hats = self.features.precision, self.compiled.hats
        function = scalar_function(tuple(weight for weight, _ in precision), hats + self.compiled.parameters)
        weights = function(*[0.0] * len(hats), *self.parameters.values())
        terms = [(weight, word) for weight, (_, word) in zip(weights, precision, strict=True) if weight]
        if all(not word for _, word in terms):
            spectrum = np.array([sum(weight for weight, _ in terms)], dtype=float)
        else:
            total = self.features.combination(*zip(*terms, strict=True))
            spectrum = total if total.ndim == 1 else np.linalg.eigvalsh(total)
        if spectrum.min() < -1e-10 * spectrum.max():
            raise NotCovered("the penalty is not convex: its quadratic part has a negative eigenvalue")
        if spectrum.min() <= 1e-12 * spectrum.max() and self.geometry.vectors:
            raise NoMinimiser("a linear term may be unbounded below without a ridge penalty; take lam > 0")
        return spectrum

    # These two run several times an evaluation on a few numbers, where plain floats beat NumPy.
    def encode(self, hats: Any) -> list[float]:
        shifted = [hat + floor for hat, floor in zip(hats, self._floors, strict=True)] + [self._signal_unit]
        signed = {
            own: math.asinh(shifted[own] / math.sqrt(shifted[a] * shifted[b])) for own, a, b in self.compiled.signed
        }
        return [signed[i] if i in signed else math.log(shifted[i]) for i in range(len(hats))]

    def decode(self, x: Array) -> list[float]:
        values = x.tolist()
        shifted = [*map(math.exp, values), self._signal_unit]
        for own, a, b in self.compiled.signed:
            shifted[own] = math.sinh(values[own]) * math.sqrt(shifted[a] * shifted[b])
        return [value - floor for value, floor in zip(shifted, self._floors, strict=False)]

    def bars(self, x: Array) -> Any:
        return self._bars(*self.decode(x), *self.parameters.values())

    def point(self, coefficients: Any) -> Point:
        padded = [*map(float, coefficients), 0.0]
        return Point(*[padded[i] for i in self._positions])

    def block_means(self, coefficients: Any, level: int) -> Array:
        if self.exact:
            return self.kernel(self.point(coefficients), level)
        count = len(self.compiled.system.layout.terms)
        return self.kernel(*np.split(np.array(coefficients, dtype=float), [count, 2 * count]), level)

    def _residual(self, x: Array, means: Array) -> Array:
        hats = self.compiled.hats_from_means(*means.tolist(), *self.parameters.values())
        values = np.array([*self.encode(hats), math.asinh(means[-1] * 1e100) - math.log(2e100)])
        values[:-1] -= x
        return values

    def __call__(self, x: Array, level: int) -> Evaluation:
        try:
            with np.errstate(all="raise", under="ignore"):
                means = self.block_means(self.compiled.coefficients(*self.bars(x), *self.parameters.values()), level)
                values = self._residual(x, means if self.exact else means.mean(0))
                if not math.isfinite(values.sum()):
                    raise FloatingPointError
                if self.exact:
                    return Evaluation(values)
                # Jackknifed, since a single replicate may miss a rare kind of row altogether.
                left_out = (means.sum(0) - means) / (len(means) - 1)
                return Evaluation(values, np.array([self._residual(x, row) for row in left_out]))
        except (ArithmeticError, ValueError) as error:
            raise NotConverged("the equations left the range of floating-point numbers") from error

    def outputs(self, x: Array, log_loss: float) -> Array:
        """In the order of `OUTPUTS`."""
        loss = math.sinh(log_loss + math.log(2e100)) * 1e-100
        overlap, variance, train_loss, train_risk = self._outputs(*self.decode(x), *self.parameters.values(), loss)
        error = self.labels.error_rate(overlap, variance, self.test_signal)
        return np.array([overlap, variance, train_loss, train_risk, error, error - self._best_error], dtype=float)

    def scales(self, outputs: Array) -> Array:
        """What errors are relative to: each output, but with a floor under the three that can vanish."""
        scales = np.abs(outputs) + 1e-290
        scales[0] = max(scales[0], 1e-3 * math.sqrt(abs(outputs[1]) * self.test_signal))
        scales[2] = max(scales[2], 1e-4 * scales[3])
        scales[5] = max(scales[5], 1e-4)
        return scales

    def unknowns(self, x: Array) -> dict[str, float]:
        names = (symbol.name for symbol in self.compiled.bars + self.compiled.hats)
        return dict(zip(names, map(float, [*self.bars(x), *self.decode(x)]), strict=True))
