"""The derived equations of an unaugmented model, solved in mpmath."""

import math
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp

from ..basics.frozen import Frozen
from ..basics.inputs import Array
from ..errors import NotConverged, NotCovered, TooLarge
from ..kernels.features import flattened
from ..kernels.grids import Point, score_edges
from ..kernels.integrands import single_row_expressions
from ..kernels.precise import PreciseLabels, exact, legendre, polished_prox, rational, smooth_loss, to_mpmath
from ..kernels.quadrature import TAIL
from ..symbolic import symbols as s
from ..symbolic.nodes import BlockLoss, Entry, Score
from ..symbolic.problem import primary_objective
from .accuracy import Root
from .fixed_point import FixedPoint
from .solution import Solution

MAX_DIGITS = 100
_MAX_SECTORS = 20_000


def solve_precisely(root: Root, digits: int) -> Solution:
    """Broyden's method from the float64 root; every residual and output is computed in mpmath."""
    if digits > MAX_DIGITS:
        raise TooLarge(f"digits stops at {MAX_DIGITS}")
    with mp.workdps(max(digits, 16) + 6):
        equations = _PreciseEquations(root.equations)
        hats = mp.matrix(root.equations.decode(root.state.x))
        scale = mp.diag([abs(hat) or 1 for hat in hats])
        inverse = mp.matrix(np.linalg.inv(_float_jacobian(root)).tolist())
        fineness, previous = 1.0, None
        for _ in range(20 + digits // 3):
            residual = scale**-1 * (equations.mapped(hats, fineness)[0] - hats)
            if previous is not None:
                moved, change = previous[0], inverse * (residual - previous[1])
                inverse += (moved - change) * (moved.T * inverse) / (moved.T * change)[0]
            step = -inverse * residual
            hats, previous = hats + scale * step, (step, residual)
            if mp.norm(step, mp.inf) < mp.mpf(10) ** (4 - digits):
                mapped, loss = equations.mapped(hats, fineness * 1.15)
                step = -inverse * scale**-1 * (mapped - hats)
                error = 30 * mp.norm(step, mp.inf) + mp.mpf(10) ** (4 - mp.mp.dps)
                if error < mp.mpf(10) ** -digits:
                    return equations.solution(hats + scale * step, loss, float(error), fineness * 1.15, digits)
                hats, fineness, previous = hats + scale * step, fineness * 1.15, None
    raise NotConverged(f"the solve did not reach {digits} digits; ask for fewer")


def _float_jacobian(root: Root) -> Array:
    """Of the residual, in the multipliers relative to their sizes."""
    equations = root.equations
    hats = np.array(equations.decode(root.state.x))
    scale = np.where(hats != 0, np.abs(hats), 1)

    def residual(point: Array) -> Array:
        x = np.array(equations.encode(point))
        return (equations.decode(x + equations(x, 2).values[:-1]) - point) / scale

    return np.array([residual(hats + step) - residual(hats - step) for step in 1e-5 * np.diag(scale)]).T / 2e-5


class _PreciseEquations:
    def __init__(self, floats: FixedPoint) -> None:
        model, system = floats.model, floats.compiled.system
        if model.augmentation is not None or not floats.exact or model.weights is not None or floats.lasso:
            raise NotCovered("digits= solves unaugmented models with a quadratic penalty and no weights")
        changed = floats.problem.expression != primary_objective(floats.problem.source)
        if changed or model.k == math.inf or not system.layout.terms:
            raise NotCovered("digits= solves the model's own Lagrangian, at finite k and non-zero covariance")
        self.floats, self.compiled = floats, floats.compiled
        ratio = {s.kappa: mp.mpf(model.p) / model.m}
        self.parameters = [ratio.get(x) or exact(value) for x, value in floats.parameters.items()]
        self.shares, self.arrays = self._arrays()
        self.signal, self.test_signal = (
            mp.fsum(self.shares * self.arrays[name] * self.arrays[s.beta_star] ** 2)
            for name in (s.feature_matrix(system.layout.terms[0]), s.test_covariance)
        )
        scalars = self.compiled.hats + self.compiled.parameters
        self.bars = self._features([system.unknowns[x] for x in self.compiled.bars], scalars)
        self.outputs = self._features(list(system.outputs.values()), (*scalars, BlockLoss()))
        means = [sp.Dummy() for _ in self.compiled.means]
        hats = sp.Tuple(*(system.unknowns[x] for x in self.compiled.hats))
        plain = hats.xreplace(dict(zip(self.compiled.means, means, strict=True)))
        self.hats = to_mpmath([*means, *self.compiled.parameters], list(plain))
        self.integrands = to_mpmath([s.g, s.h, s.row_loss, s.score], single_row_expressions(self.compiled.means))
        self.labels = PreciseLabels(model.link)
        self.loss = floats.loss

    def _arrays(self) -> tuple[Array, dict[Any, Array]]:
        model, layout = self.floats.model, self.compiled.system.layout
        covariance = model.feature_covariance
        direction = model.beta_direction()
        given = [covariance, covariance if model.test_covariance is None else model.test_covariance]
        given += [0.0 if model.penalty is None else model.penalty, 1.0 if direction is None else direction]
        if any(np.ndim(value) == 2 for value in given):
            raise NotCovered("digits= needs diagonal covariances: pass their eigenvalues, and β* in that basis")
        table, counts = np.unique(
            np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, given))), axis=0, return_counts=True
        )
        if len(table) > _MAX_SECTORS:
            raise TooLarge(f"digits= stops at {_MAX_SECTORS} distinct coordinates")
        covariance, test, penalty, beta = np.vectorize(exact, otypes=[object])(table.T)
        shares = np.array([mp.mpf(int(count)) / int(counts.sum()) for count in counts])
        if model.beta is None or model.signal is not None:
            wanted = exact(1.0 if model.signal is None else model.signal)
            beta = beta * mp.sqrt(wanted / mp.fsum(shares * covariance * beta**2))
        arrays = {s.feature_matrix(layout.terms[0]): covariance, s.test_covariance: test, s.penalty: penalty}
        arrays |= {s.cross_vector(signal): covariance * beta for signal in layout.signals}
        return shares, {**arrays, s.beta_star: beta}

    def _features(self, expressions: list[sp.Expr], scalars: tuple[Any, ...]) -> Any:
        shares, flat = flattened(tuple(expressions), tuple(self.compiled.system.definitions.items()))
        entries = sorted(flat.atoms(Entry), key=str)
        plain = {node: sp.Dummy() for node in (*entries, *scalars)}
        names = {
            "weighted": lambda weights, values: mp.fsum(weights * values),
            "reciprocal": lambda values: np.array([1 / x if x else x for x in values]),
        }
        function = to_mpmath([shares, *plain.values()], list(rational(flat.xreplace(plain))), names)
        return lambda *values: function(self.shares, *(self.arrays[entry.args[0]] for entry in entries), *values)

    def mapped(self, hats: Any, fineness: float) -> tuple[Any, Any]:
        """The multipliers that the block expectations give, and the block's loss."""
        bars = dict(zip((x.name for x in self.compiled.bars), self.bars(*hats, *self.parameters), strict=True))
        k, kernel = self.floats.model.k, self.floats.kernel
        variance, step, overlap = bars["q"], k * bars["V"], bars.get("mu", mp.mpf(0))
        value, derivatives = smooth_loss(self.loss)
        rule = self._weighted_nodes(variance, step, overlap, self.signal, fineness)
        starts = kernel.loss.prox(np.array([float(w) for w, _, _ in rule]), float(step)).u
        rows = []
        for (w, plain, scored), start in zip(rule, starts, strict=True):
            u = polished_prox(self.loss, w, step, start)
            slope, curvature = derivatives(u)
            values = self.integrands(-slope, curvature / (1 + step * curvature), value(u), 1)
            rows.append(
                [
                    x * (scored if isinstance(m, Score) else plain)
                    for x, m in zip(values, self.compiled.means, strict=True)
                ]
            )
        means = [
            mp.fsum(column) * k**m.degree
            for column, m in zip(zip(*rows, strict=True), self.compiled.means, strict=True)
        ]
        return mp.matrix(self.hats(*means, *self.parameters)), means[-1]

    def _weighted_nodes(
        self, variance: Any, step: Any, overlap: Any, signal: Any, fineness: float, upto: float = math.inf
    ) -> list[Any]:
        """Scores w, each with its weight under f and under f′, on the panels of the float64 kernel."""
        kernel = self.floats.kernel
        point = Point(float(variance), 0, float(step), 0, float(overlap))
        tail = math.sqrt(2 * 2.303 * mp.mp.dps) + 0.5
        edges = score_edges(kernel.loss, kernel.labels, float(signal), point, max(tail, TAIL))
        ends = [mp.mpf(x) for x in (edges if upto == math.inf else np.append(edges[edges < upto], upto))]
        nodes = legendre(math.ceil(1.3 * fineness * mp.mp.dps), mp.mp.dps)
        average = (
            self.labels.averager(mp.sqrt(signal - overlap**2 / variance), fineness) if signal else lambda _: (1, 0)
        )
        found = []
        for low, high in zip(ends, ends[1:], strict=False):
            for position, weight in nodes:
                w = low + (high - low) * position
                mass = (high - low) * weight * mp.npdf(w, 0, mp.sqrt(variance))
                found.append((w, *(mass * part for part in average(overlap * w / variance))))
        return found

    def solution(self, hats: Any, loss: Any, error: float, fineness: float, digits: int) -> Solution:
        overlap, variance, train_loss, train_risk = self.outputs(*hats, *self.parameters, loss)
        rate = best = mp.mpf(0.5)
        if self.test_signal:
            rate = mp.fsum(x[1] for x in self._weighted_nodes(variance, 0, overlap, self.test_signal, fineness, 0.0))
            best = self.labels.best_error(self.test_signal)
        names = (x.name for x in self.compiled.bars + self.compiled.hats)
        unknowns = dict(zip(names, [*self.bars(*hats, *self.parameters), *hats], strict=True))
        return Solution(
            overlap, variance, train_loss, train_risk, rate, rate - best,
            error, self.signal, self.test_signal, Frozen(unknowns), self.floats.model, digits=digits,
        )  # fmt: skip
