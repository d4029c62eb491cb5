"""Fits the model's objective to convergence, by Newton's method."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
from scipy.special import expit

from ..basics import operators as op
from ..basics.functions import ARGUMENT, Pieces
from ..basics.inputs import MAX_DENSE, Array
from ..errors import NoMinimiser, NotConverged, TooLarge
from ..model.losses import convex_loss
from ..model.model import Model
from .data import Dataset


class Rounded:
    """A convex function with each kink rounded over a `width`; its value, slope and curvature."""

    def __init__(self, function: Pieces) -> None:
        self.function = function
        jumps = zip(function.breaks, function.jumps(1), strict=True)
        self.kinks = [(at, right - left) for at, (left, right) in jumps if right - left > 1e-12]

    def __call__(self, u: Array, width: float) -> tuple[Array, Array, Array]:
        with np.errstate(over="ignore"):
            value, (slope, curvature) = self.function.value(u), self.function.derivatives(u)
        for at, jump in self.kinks:
            distance = np.abs(u - at) / width
            tail = expit(-distance)
            value = value + jump * width * np.logaddexp(0, -distance)
            slope = slope + jump * np.where(u >= at, -tail, tail)
            curvature = curvature + jump * tail * (1 - tail) / width
        return value, slope, curvature


def widths(kinked: bool, finest: float = 1e-7) -> Iterator[float]:
    """Ever finer roundings, each of which starts Newton's method for the next."""
    yield from np.geomspace(0.3, finest, 2 - round(1.3 * np.log10(finest))) if kinked else [1.0]


def fit(model: Model, data: Dataset) -> Array:
    """β̂. Directions in which no row varies get 0."""
    model = model.bound
    used = data.weights > 0
    signed = (data.rows * data.labels[:, None]) if used.all() else data.rows[used] * data.labels[used, None]
    penalty = np.full(model.p, model.lam)
    if model.penalty is not None:
        penalty = op.add(penalty, model.penalty if np.ndim(model.penalty) else np.full(model.p, model.penalty))
    rotatable = not model.l1 and not np.ndim(model.penalty)
    size = min(signed.shape) if rotatable else model.p
    if size > MAX_DENSE:
        raise TooLarge(f"a fit would need a {size}×{size} Hessian, and those stop at {MAX_DENSE}")
    basis = None
    if rotatable and (len(signed) < model.p or not penalty.any()):
        basis = _row_space(signed)
        if not penalty.any() and basis.shape[1] == len(signed) < model.p:
            raise NoMinimiser("no unique minimiser exists: lam = 0, and there are fewer rows than features")
        signed, penalty = signed @ basis, penalty[: basis.shape[1]]
    objective = _Objective(
        signed,
        data.weights[used],
        Rounded(convex_loss(model.loss)),
        penalty * model.penalty_scale,
        model.l1 * model.penalty_scale,
    )
    beta = np.zeros(signed.shape[1])
    for width in widths(objective.kinked) if signed.size else ():
        beta = objective.minimise(beta, width)
    return beta if basis is None else basis @ beta


def _row_space(rows: Array) -> Array:
    """An orthonormal basis, from the smaller of the two Gram matrices."""
    wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = values > 1e-12 * values[-1]
    return rows.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]


class _Objective:
    def __init__(self, signed: Array, weights: Array, loss: Rounded, penalty: Array, l1: float) -> None:
        self.signed, self.weights, self.loss, self.penalty, self.l1 = signed, weights, loss, penalty, l1
        self.absolute = Rounded(convex_loss(abs(ARGUMENT))) if l1 else None
        self.kinked = bool(loss.kinks or l1)
        # Only the gradient decides the answer, so a single-precision Hessian serves while it makes progress.
        self.for_hessian = signed if self.kinked else signed.astype(np.float32)
        self.never_rises = loss.function.derivatives(np.array([700.0]))[0][0] <= 0

    def parts(self, beta: Array, margins: Array, width: float) -> tuple[float, Array, Array, Array, Array]:
        """The value, then the slope and curvature in the margins, and those of the penalty."""
        value, slope, curvature = (self.weights * part for part in self.loss(margins, width))
        pull, stiffness = op.apply(self.penalty, beta), np.zeros(len(beta))
        total = value.sum() + beta @ pull / 2
        if self.absolute:
            size, sign, stiffness = (self.l1 * part for part in self.absolute(beta, width))
            total, pull = total + size.sum(), pull + sign
        return total, slope, curvature, pull, stiffness

    def minimise(self, beta: Array, width: float) -> Array:
        margins = self.signed @ beta
        total, slope, curvature, pull, stiffness = self.parts(beta, margins, width)
        factor, last = None, np.inf
        for iteration in range(300):
            gradient = slope @ self.signed + pull
            if iteration == 25:
                self.for_hessian = self.signed
            step = -scipy.linalg.cho_solve(factor, gradient, check_finite=False) if factor else None
            if step is None or np.linalg.norm(step) > 0.1 * last or last > 0.05 * np.linalg.norm(beta):
                factor = self._factor(curvature, stiffness)
                step = -scipy.linalg.cho_solve(factor, gradient, check_finite=False)
            last, shift = float(np.linalg.norm(step)), self.signed @ step
            promised = -gradient @ step
            if last <= (1e-2 * width if self.kinked else 1e-10) * np.linalg.norm(beta) or promised <= 1e-24 * abs(
                total
            ):
                return beta + step
            length, trial = 1.0, self.parts(beta + step, margins + shift, width)
            while not trial[0] <= total - 1e-4 * length * promised + 1e-14 * abs(total) and length > 1e-20:
                length /= 3
                trial = self.parts(beta + length * step, margins + length * shift, width)
            # Far from the minimum, a loss with an exponential tail is best served by longer steps.
            while length >= 1 and promised > 1e-3 * abs(total) and length < 8:
                longer = self.parts(beta + 1.5 * length * step, margins + 1.5 * length * shift, width)
                if not longer[0] < trial[0]:
                    break
                length, trial = 1.5 * length, longer
            beta, margins = beta + length * step, margins + length * shift
            total, slope, curvature, pull, stiffness = trial
            if self.never_rises and not self.l1 and not self.penalty.any() and margins.min() > 0:
                raise NoMinimiser("no minimiser exists: lam = 0, and a simulated training set is separable")
        raise NotConverged("a simulated fit did not converge; a larger lam makes it better conditioned")

    def _factor(self, curvature: Array, stiffness: Array) -> tuple[Array, bool]:
        diagonal = op.diagonal(self.penalty) + stiffness
        active = np.flatnonzero(
            curvature > min(1e-9 * curvature.max(), 1e-3 * diagonal.min() / self.signed.size * len(diagonal))
        )
        scaled = self.for_hessian[active]
        scaled *= np.sqrt(curvature[active], dtype=scaled.dtype)[:, None]
        hessian = (scaled.T @ scaled).astype(float, copy=False)
        if self.penalty.ndim == 2:
            hessian += self.penalty
        hessian.flat[:: len(hessian) + 1] = (
            hessian.diagonal() + (stiffness if self.penalty.ndim == 2 else diagonal)
        ) * (1 + 1e-14)
        try:
            return np.linalg.cholesky(hessian).T, False  # SciPy's has a second thread pool, which fights NumPy's
        except np.linalg.LinAlgError:
            if self.for_hessian is not self.signed:
                self.for_hessian = self.signed
                return self._factor(curvature, stiffness)
            return self._factor(curvature, stiffness * 2 + 1e-10 * (hessian.diagonal().max() + 1))
