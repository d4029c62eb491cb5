"""Fits the model's objective to convergence, by Newton's method."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.special import expit

from ..basics import operators as op
from ..basics.functions import ARGUMENT, Pieces
from ..basics.inputs import MAX_DENSE, Array
from ..errors import InvalidInput, NoMinimiser, NotConverged, TooLarge
from ..model.losses import convex_loss
from ..model.model import Model
from .data import Dataset


class Rounded:
    """A convex function with each kink rounded over a `width`; its value, slope and curvature."""

    def __init__(self, function: Pieces) -> None:
        self.function = function
        jumps = zip(function.breaks, function.jumps(1), strict=True)
        self.kinks = [(at, right - left) for at, (left, right) in jumps if right - left > 1e-12]

    @property
    def never_rises(self) -> bool:
        """Whether a larger margin is never worse."""
        return bool(self(np.array([700.0]), 1e-3)[1][0] <= 0)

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


class Classifier(NamedTuple):
    """The score of a row x is xᵀ·beta/√p + intercept.

    Attributes
    ----------
    beta, intercept : β̂, and the fitted intercept.

    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=20, p=5, lam=1, intercept=True)
    >>> ct.montecarlo.fit(model, ct.montecarlo.draw(model)).beta.shape
    (5,)
    """

    beta: Array
    intercept: float


def fit(model: Model, data: Dataset) -> Array | Classifier:
    """Minimise the model's objective on one training set. Directions in which no row varies get 0.

    Parameters
    ----------
    model : gives the loss, the penalties, and whether there is an intercept.
    data : a training set, as from `draw`.

    Returns
    -------
    β̂, or for a model with an intercept the pair (beta, intercept).

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=20, p=5, lam=1)
    >>> ct.montecarlo.fit(model, ct.montecarlo.draw(model)).shape
    (5,)
    """
    if not (isinstance(model, Model) and isinstance(data, Dataset) and data.rows.shape[1] == model.p):
        raise InvalidInput("fit needs a Model and a Dataset with its p, as from draw(model)")
    if not len(data.labels) == len(data.weights) == (data.rows if data.mixing is None else data.mixing).shape[0]:
        raise InvalidInput("the Dataset must have a label and a weight for each row")
    fitted = minimiser(model.bound, data)
    return fitted if model.intercept else fitted.beta


def minimiser(model: Model, data: Dataset) -> Classifier:
    """`fit` for a model without symbols, with an intercept of 0 if it has none."""
    used = data.weights > 0
    labels, loss = data.labels[used], Rounded(convex_loss(model.loss))
    rows = data.rows if data.mixing is not None or used.all() else data.rows[used]
    terms = sparse.diags_array(labels) if data.mixing is None else sparse.diags_array(labels) @ data.mixing[used]
    if model.intercept and loss.never_rises and abs(labels.sum()) == len(labels):
        raise NoMinimiser("no minimiser exists: a simulated training set has one class, so the intercept runs away")
    penalty = np.full(model.p, model.lam)
    if model.penalty is not None:
        penalty = op.add(penalty, np.ones(model.p) * model.penalty)
    rotatable = not model.l1 and not isinstance(model.penalty, np.ndarray)
    size = min(rows.shape) if rotatable else model.p
    if size > MAX_DENSE:
        raise TooLarge(f"a fit would need a {size}×{size} Hessian, and those stop at {MAX_DENSE}")
    basis = None
    if rotatable and (len(rows) < model.p or not penalty.any()):
        basis = _row_space(rows)
        if not penalty.any() and basis.shape[1] == len(rows) < model.p + model.intercept:
            raise NoMinimiser("no unique minimiser exists: lam = 0, and there are fewer rows than coefficients")
        rows, penalty = rows @ basis, penalty[: basis.shape[1]]
    l1, slopes = np.full(len(penalty), model.l1), len(penalty)
    if model.intercept:  # one more coefficient, which no penalty touches
        rows, penalty, l1 = np.c_[rows, np.ones(len(rows))], np.pad(penalty, (0, 1)), np.pad(l1, (0, 1))
    scale = model.penalty_scale
    objective = _Objective(rows, terms.tocsr(), data.weights[used], loss, penalty * scale, l1 * scale)
    found = np.zeros(rows.shape[1])
    for width in widths(objective.kinked) if rows.size else ():
        found = objective.minimise(found, width)
    # What the rounded lasso leaves of a zero still has a direction, which a test error would see.
    found[(l1 > 0) & (np.abs(found) < 30 * min(widths(objective.kinked)))] = 0
    return Classifier(found[:slopes] if basis is None else basis @ found[:slopes], float(found[slopes:].sum()))


def _row_space(rows: Array) -> Array:
    """An orthonormal basis, from the smaller of the two Gram matrices."""
    wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = values > 1e-12 * values[-1]
    return rows.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]


class _Objective:
    """The margins are terms·rows·β. The sparse `terms` holds the labels, and mixup's mixing."""

    def __init__(
        self, rows: Array, terms: sparse.csr_array, weights: Array, loss: Rounded, penalty: Array, l1: Array
    ) -> None:
        self.rows, self.terms, self.weights, self.loss, self.penalty, self.l1 = rows, terms, weights, loss, penalty, l1
        self.to_rows, self.mixes_rows = terms.T.tocsr(), terms.nnz > terms.shape[0]
        self.absolute = Rounded(convex_loss(abs(ARGUMENT))) if l1.any() else None
        self.kinked = bool(loss.kinks or l1.any())
        # Only the gradient decides the answer, so a single-precision Hessian serves while it makes progress.
        self.for_hessian = rows if self.kinked else rows.astype(np.float32)
        self.may_run_away = loss.never_rises and not l1.any() and not penalty.any()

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
        """From `beta`. A Hessian costs many steps, so it is kept while they are short and shrink fast."""
        margins = self.terms @ (self.rows @ beta)
        total, slope, curvature, pull, stiffness = self.parts(beta, margins, width)
        factor, last = None, np.inf
        for iteration in range(300):
            gradient = (self.to_rows @ slope) @ self.rows + pull
            if iteration == 25:
                self.for_hessian = self.rows
            step = -scipy.linalg.cho_solve(factor, gradient, check_finite=False) if factor else None
            if step is None or np.linalg.norm(step) > 0.4 * last or last > 0.2 * np.linalg.norm(beta):
                factor = self._factor(curvature, stiffness)
                step = -scipy.linalg.cho_solve(factor, gradient, check_finite=False)
            last, shift = float(np.linalg.norm(step)), self.terms @ (self.rows @ step)
            promised = -gradient @ step
            accuracy = 1e-2 * width if self.kinked else 1e-10
            if last <= accuracy * np.linalg.norm(beta) or promised <= 1e-24 * abs(total):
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
            if self.may_run_away and margins.min() > 0:
                raise NoMinimiser("no minimiser exists: lam = 0, and a simulated training set is separable")
        raise NotConverged("a simulated fit did not converge; a larger lam makes it better conditioned")

    def _loss_hessian(self, curvature: Array, least_stiffness: float) -> Array:
        """Without the rows whose curvature is lost beside the others', and beside the penalty's."""
        if self.mixes_rows:
            return self.rows.T @ ((self.to_rows * curvature) @ self.terms @ self.rows)
        curvature = abs(self.to_rows) @ curvature
        active = np.flatnonzero(curvature > min(1e-9 * curvature.max(), 1e-3 * least_stiffness / len(self.rows)))
        scaled = self.for_hessian[active]
        scaled *= np.sqrt(curvature[active], dtype=scaled.dtype)[:, None]
        return (scaled.T @ scaled).astype(float, copy=False)

    def _factor(self, curvature: Array, stiffness: Array) -> tuple[Array, bool]:
        """Cholesky's factor of the Hessian; if it has none, in double precision, and then with a ridge."""
        diagonal = op.diagonal(self.penalty) + stiffness
        hessian = self._loss_hessian(curvature, diagonal.min())
        diagonal += hessian.diagonal()
        if self.penalty.ndim == 2:
            hessian += self.penalty
        np.fill_diagonal(hessian, diagonal * (1 + 1e-14))
        try:
            return np.linalg.cholesky(hessian).T, False  # SciPy's has a second thread pool, which fights NumPy's
        except np.linalg.LinAlgError:
            if self.for_hessian is not self.rows:
                self.for_hessian = self.rows
                return self._factor(curvature, stiffness)
            return self._factor(curvature, stiffness * 2 + 1e-10 * (hessian.diagonal().max() + 1))
