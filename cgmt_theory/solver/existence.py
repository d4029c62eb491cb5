"""The ratio p/m past which the unpenalised estimator does not exist."""

import math
from dataclasses import dataclass

import numpy as np

from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import NotConverged
from ..kernels.labels import LabelledScore
from ..structure.layout import Meaning
from ..symbolic import symbols as s
from ..symbolic.symbols import Role
from .accuracy import refined
from .fixed_point import FixedPoint
from .newton import Residual, State
from .root import Root
from .search import follow, rough_root, spacing
from .secants import require_jacobian

_SMALLEST_RATIO = 1e-6


@dataclass(frozen=True)
class Threshold:
    ratio: float
    rel_error: float
    nearest: Array | None  # the unknowns at the last point of the branch below the model's own ratio


def noiseless(equations: FixedPoint) -> bool:
    """Whether the labels are the sign of a score that the classifier can give, and the loss rewards large margins."""
    labels, signal = equations.binding.labels, np.array([equations.signal])
    if labels.link is None or labels.link.continuous or equations.integrator.loss.g[-1] < 0 or not equations.signal:
        return False
    thresholds = labels.link.link.breaks if equations.compiled.intercept else (labels.offset,)
    errors = (
        sum(
            LabelledScore(labels, y, 0, 0, equations.signal).errors(y * (labels.offset - at), signal, signal)
            for y in (1, -1)
        )
        for at in thresholds
    )
    return any(np.all(error < 1e-12) for error in errors)


def always_separable(equations: FixedPoint) -> bool:
    """Whether the labels are noiseless, and some β gives every row a positive multiple of its latent as its score."""
    if not noiseless(equations) or not equations.layout.signals or equations.layout.mixed:
        return False
    if equations.layout.own_labels:
        return equations.model.label_mix is None
    (rows,), (signal, *others) = equations.geometry.block.rows, equations.layout.signals
    factors = rows.shared.get(signal.term, [0])
    if (
        others
        or min(factors) <= 0
        or (equations.compiled.intercept and equations.model.offset and len(set(factors)) > 1)
    ):
        return False
    # With a huge multiplier on the noise, μ is the variance of the latent that the rows share exactly.
    free = [1e13 if x.role is Role.CURVATURE and x.term != signal.term else 1.0 for x in equations.compiled.free]
    return bool(equations.orders(free)[0] > (1 - 1e-10) * equations.signal)


def never_separable(equations: FixedPoint) -> bool:
    """Whether there are infinitely many copies with noise in every direction, which then acts as a ridge."""
    matrices = equations.geometry.block.matrices
    fresh = [x for term, x in matrices.items() if term.meaning is Meaning.FRESH and isinstance(x, np.ndarray)]
    if equations.model.k != math.inf or not fresh or equations.layout.mixed:
        return False
    whole = [x for x in matrices.values() if isinstance(x, np.ndarray)]
    return _rank(op.add(*fresh), equations) >= _rank(op.add(*whole), equations)


def _rank(matrix: Array, equations: FixedPoint) -> float:
    """As a share of p."""
    spectrum = matrix if matrix.ndim == 1 else np.linalg.eigvalsh(matrix)
    return float(equations.geometry.frame.shares @ (spectrum > 1e-12 * spectrum.max()))


def _spanning_ratio(equations: FixedPoint) -> float | None:
    """Mixed labels keep the loss coercive, so under mixup the minimiser is lost only when m rows span too little."""
    terms, matrices = equations.layout.terms, equations.geometry.block.matrices.values()
    if not equations.layout.mixed or any(term.meaning is Meaning.FRESH for term in terms):
        return None
    ranks = {_rank(x, equations) for x in matrices if isinstance(x, np.ndarray)}
    return 1 / ranks.pop() if len(ranks) == 1 and (len(terms) == 1 or min(ranks) > 1 - 1e-9) else None


def follow_branch(equations: FixedPoint, decide: bool) -> Threshold:
    """Follow the unpenalised solution as its steps V grow without bound, with p/m as an unknown.

    With `decide`, stop once it is clear on which side of the threshold the model lies.
    """
    if always_separable(equations) or not equations.layout.terms:
        return Threshold(0.0, 0.0, None)
    if (endless := never_separable(equations)) and not decide:
        return Threshold(math.inf, 0.0, None)
    if ratio := _spanning_ratio(equations):
        return Threshold(ratio, 1e-15, None)
    require_jacobian(equations, "the existence threshold")
    own, level, root = equations.parameters[s.kappa], 1, _easy_start(equations)
    width, tolerance = spacing(equations, level), (1e-5 if decide else 1e-7) if equations.exact else 2e-3

    def log_step(x: Array) -> float:
        orders = zip(equations.compiled.orders, equations.orders(equations.free(x)), strict=True)
        return math.log(sum(np.trace(np.atleast_2d(value)) for unknown, value in orders if unknown.role is Role.STEP))

    def at(target: float) -> Residual:
        def residual(y: Array) -> Array:
            values = equations.with_parameter(s.kappa, math.exp(y[-1]))(y[:-1], level).values
            return np.append(values[:-1], log_step(y[:-1]) - target)

        return residual

    start, y = log_step(root.state.x), np.append(root.state.x, math.log(root.equations.parameters[s.kappa]))
    branch = State(y, np.empty(0), at(start)(y))
    branch.refresh(at(start), branch.values, width)
    path, nearest, estimates = [(start, math.exp(y[-1]))], root.state.x, [math.inf]
    for position in follow(at, branch, start, start + 330, tolerance, width):
        ratio = math.exp(branch.x[-1])
        if decide and ratio > own * (1 + 10 * tolerance):
            return Threshold(math.inf, 0.0, nearest)
        nearest = branch.x[:-1] if ratio <= own else nearest
        path.append((position, ratio))
        estimates.append(_extrapolated(path))
        error = abs(estimates[-1] - ratio) + abs(estimates[-1] - estimates[-2]) + tolerance * ratio
        clear = decide and error < 0.03 * ratio and estimates[-1] + 3 * error < own
        if (error < 2 * tolerance * ratio or clear) and not endless:
            return Threshold(estimates[-1], error / ratio, nearest)
    raise NotConverged("the existence threshold did not settle")


def _extrapolated(path: list[tuple[float, float]]) -> float:
    """The limit of the ratio, if its rise per e-fold of V goes on falling geometrically."""
    if len(path) < 3:
        return math.inf
    (a, first), (b, second), (c, third) = path[-3:]
    earlier, later = (second - first) / (b - a), (third - second) / (c - b)
    if abs(later) < 1e-9 * third or later < 0:
        return third
    if later >= earlier:
        return math.inf
    rate = math.log(earlier / later) / ((c - a) / 2)
    return third + (third - second) / math.expm1(rate * (c - b))


def _easy_start(equations: FixedPoint) -> Root:
    """A confirmed solution at a small ratio: for separable data the residual is small far from any root too."""
    cause = "finer rules do not confirm it"
    for ratio in (1e-2, 3e-4, 1e-5, _SMALLEST_RATIO):
        easier = equations.with_parameter(s.kappa, ratio)
        try:
            root = refined(easier, rough_root(easier), 1e-6 if equations.exact else 1.0)
            if root.rel_error < 1e-3 or not equations.exact:
                return root
        except NotConverged as error:
            cause = str(error)
    separable = "; the labels are noiseless, so the data may be separable at any p/m" * noiseless(equations)
    raise NotConverged(f"no unpenalised solution was found even at p/m = {_SMALLEST_RATIO:g}, as {cause}{separable}")
