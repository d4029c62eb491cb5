"""The one test of whether a block's scores are Gaussian enough for two moments to decide the risk.

A block X, whose prox has the gradient g and the curvature J, moves the estimator by GXᵀg. The mean of that over
real blocks, less its mean over Gaussian ones, says to first order how far the outputs would move.
"""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..augmentations.combine import OneOf
from ..augmentations.linear import Surrogate
from ..basics import operators as op
from ..basics.inputs import Array
from ..errors import TooLarge
from ..kernels import block_prox
from ..kernels.loss import LossKernel, loss_kernel
from ..model.model import Model
from ..model.outputs import Outputs, by_name
from ..montecarlo.pairs import Blocks, Pairs
from ..symbolic.problem import primary
from .binding import bound
from .estimator import Change, EstimatorLaw, InCoordinates
from .fixed_point import FixedPoint
from .root import Root
from .roots import find_root

LIMIT = 0.055
MAX_BLOCK_ENTRIES = 200_000
_COPIES = 10  # stand in for more, with their weight scaled up
_TEST_COPIES = 64  # stand in for more
_ERROR_SCALES = 0.05, 0.2  # a change in the test error is relative to that error, but within these
_MOST_OPTIONS = 6
_CERTAIN = 3.0  # standard errors between the statistic and the limit, at which sampling stops
_BATCH_ENTRIES, _BATCH_BLOCKS = 200_000, 500
_FEWEST_BATCHES = 8
_FEWEST_TO_PASS, _FEWEST_TO_FAIL = 1000, 200  # blocks; a small sample may miss what is rare
_MOST_ENTRIES = 1.5e8
_BLUR = LIMIT / 2  # how far past the limit those standard errors may reach, once a sixth of the entries are spent


class Statistic(NamedTuple):
    """The largest relative change in `overlap`, `variance`, `train_loss` or `test_error`, with a standard error."""

    value: float
    stderr: float

    @property
    def passes(self) -> bool:
        # Where the sampling ran out before it was precise, the doubt counts against the model.
        return self.value + _CERTAIN * max(self.stderr - LIMIT / 3, 0) <= LIMIT

    @property
    def verdict(self) -> str:
        """Why it does not pass."""
        finding = "are not Gaussian" if self.value - self.stderr > LIMIT else "could not be shown to be Gaussian"
        return (
            f"the scores {finding}: real blocks move the outputs by about {self.value:.1%} "
            f"(the statistic, ± {self.stderr:.1%}), and the limit is {LIMIT:.1%}"
        )


def measure(root: Root) -> Statistic:
    """The statistic, from as many seeded batches of blocks as its verdict needs."""
    model, rng = root.equations.model, np.random.default_rng(0)
    _require_small_blocks(model)
    estimator = InCoordinates(_with_few_unknowns(root))
    law, loss, damping = estimator.law, loss_kernel(model.loss), _damping(root)
    pairs = Pairs(model, law.beta, min(_COPIES, MAX_BLOCK_ENTRIES // model.p), estimator.equations.geometry.channels)
    entries = pairs.size * (model.p + 20 * pairs.size)  # of a block's rows, and as much as its prox costs
    count = min(2 + _BATCH_ENTRIES // entries, _BATCH_BLOCKS)
    cost = count * entries * (1 + model.p / 500 * (law.resolvent.ndim == 2)) / _MOST_ENTRIES
    shifts = []
    while True:
        real, gaussian, weights = pairs.draw(count, rng)
        shared = _Shared(weights, rng.standard_normal((count, pairs.size)), rng.random(real.positive.shape))
        effects = _Effect(real, shared, law, loss), _Effect(gaussian, shared, law, loss)
        shifts.append(damping * estimator.response(_change(*effects, model.kappa)))
        batches = len(shifts)
        if batches >= _FEWEST_BATCHES and (statistic := _decided(shifts, batches * count, batches * cost)):
            return statistic


def measure_at_test_time(root: Root, rows: Model) -> Statistic:
    """The change in `test_error` and `variance`, where a test row is the mean of a block of `rows`."""
    _require_small_blocks(rows)
    law, rng, shifts = InCoordinates(root).law, np.random.default_rng(0), []
    pairs = Pairs(rows, law.beta, min(_TEST_COPIES, MAX_BLOCK_ENTRIES // rows.p))
    count = min(2 + _BATCH_ENTRIES // (pairs.size * rows.p), _BATCH_BLOCKS)
    cost = count * rows.p * (pairs.size + rows.p / 500 * (law.spread.ndim == 2)) / _MOST_ENTRIES

    def means(blocks: Blocks) -> Array:
        """The error and the squared score, on average over the estimator too."""
        points = blocks.rows.mean(1)
        scores, variances = points @ law.mean, np.abs(np.sum(points * op.apply(law.spread, points), 1)) + 1e-200
        says, positive = ndtr((scores + law.intercept) / np.sqrt(variances)), blocks.positive[:, 0]
        return np.mean([positive + says - 2 * positive * says, scores**2 + variances], axis=1)

    # Two moments give the variance exactly, but for the noise that a map makes of a cluster's mean.
    outputs = Outputs(**by_name(root.outputs))
    scales = np.clip(outputs.test_error, *_ERROR_SCALES), outputs.variance + 1e-100 if rows.clusters else math.inf
    while True:
        real, gaussian, _ = pairs.draw(count, rng)
        shifts.append((means(real) - means(gaussian)) / scales)
        batches = len(shifts)
        if batches >= _FEWEST_BATCHES and (statistic := _decided(shifts, batches * count, batches * cost)):
            return statistic


def _require_small_blocks(model: Model) -> None:
    if model.p * (model.rows if model.own_labels else 2) > MAX_BLOCK_ENTRIES:
        raise TooLarge(
            f"this model needs the test of Gaussianity, whose blocks stop at {MAX_BLOCK_ENTRIES} numbers; scale m "
            "and p down together, or solve(model.surrogate()) for the Gaussian model with the same moments"
        )


def _decided(shifts: list[Array], blocks: int, spent: float) -> Statistic | None:
    """The statistic, once its verdict is clear. The limit blurs as the budget is `spent`, so that close calls end."""
    sizes, errors = np.abs(np.mean(shifts, axis=0)), np.std(shifts, axis=0, ddof=1) / math.sqrt(len(shifts))
    certain = _CERTAIN * (1 + 4 / len(shifts))  # about Student's quantile, as a few batches may agree by chance
    doubts = np.maximum(certain * errors - _BLUR * math.sqrt(min(6 * spent, 1)), 0)
    if (failing := sizes - doubts > LIMIT).any() and blocks >= _FEWEST_TO_FAIL:
        worst = (sizes * failing).argmax()
        return Statistic(float(sizes[worst]), float(errors[worst]))
    if spent > 1 or ((sizes + doubts).max() <= LIMIT and blocks >= _FEWEST_TO_PASS):
        return Statistic(float(sizes.max()), float(errors[(sizes + _CERTAIN * errors).argmax()]))
    return None


def _with_few_unknowns(root: Root) -> Root:
    """A long list of maps has too many unknowns for a Jacobian. Their average responds much as they do."""
    model = root.equations.model
    if max(root.equations.options.values(), default=0) <= _MOST_OPTIONS or model.augmentation is None:
        return root
    options, chances = model.augmentation.branches(model.p)
    averaged = model.replace(augmentation=Surrogate(OneOf(options, chances.mean(0)), model.feature_law))
    equations = FixedPoint(bound(primary(averaged), coordinates=True))
    return find_root(equations, None if equations.exact else 0.01)


def _damping(root: Root) -> Array:
    """A change in an overlap or a loss that all but vanishes is measured against a share of its natural size."""
    overlap, variance, loss, risk = np.abs(root.outputs[:4])
    values = np.array([overlap, variance, loss])
    floors = np.array([math.sqrt(variance * root.equations.test_signal) / 5, 0, risk / 10])
    return values / (np.maximum(values, floors) + 1e-290)


class _Shared(NamedTuple):
    """What both kinds of block get: ω by label, the normals behind the scores, the uniforms behind the labels."""

    weights: tuple[Array, Array]
    normals: Array
    uniforms: Array


class _Product:
    """The p×p matrix leftᵀ·right, which is formed only if it meets a dense operator."""

    def __init__(self, left: Array, right: Array) -> None:
        self.left, self.right = _flat(left), _flat(right)

    @cached_property
    def diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self.left, self.right)

    @cached_property
    def matrix(self) -> Array:
        return self.left.T @ self.right

    def trace(self, operator: Array) -> float:
        return float(np.vdot(self.diagonal if operator.ndim == 1 else self.matrix, operator))


class _Effect:
    """What one of the blocks does to the estimator, on average."""

    def __init__(self, blocks: Blocks, shared: _Shared, law: EstimatorLaw, loss: LossKernel) -> None:
        rows, (count, size), (weights, normals, uniforms) = blocks.rows, shared.normals.shape, shared
        moved, spread = (op.apply(x, _flat(rows)).reshape(rows.shape) for x in (law.resolvent, law.spread))
        step, covariance = moved @ rows.mT, spread @ rows.mT
        jitter = 1e-9 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] + 1e-200  # rows may coincide
        noise = (np.linalg.cholesky(covariance + jitter * np.eye(size)) @ normals[..., None])[..., 0]
        scores = rows @ law.mean + law.intercept
        cases = itertools.product(_outcomes(blocks.positive, uniforms), (1, -1))
        drawn = [(scores + sign * noise, labels, np.where(labels > 0, *weights), x) for (labels, x), sign in cases]
        w, labels, weight, chance = (np.concatenate(x).T.copy() for x in zip(*drawn, strict=True))
        steps, none = np.tile(step.transpose(1, 2, 0), len(drawn)), np.zeros((1, 1))
        prox = block_prox.Blocks(loss, 1e-3, steps, w, labels, weight, none, none + 1)
        margins, gradient, damped = prox.solve(None)

        def mean(values: Array) -> Array:
            """Over the cases of each block, which then comes first, and divided by the number of blocks."""
            weighted = (values * chance[0] / (2 * count)).reshape(*values.shape[:-1], -1, count)
            return np.ascontiguousarray(np.moveaxis(weighted.sum(-2), -1, 0))

        g, square, curvature = map(mean, (gradient, gradient[:, None] * gradient, prox.curvature(damped)[0]))
        self.loss = float(mean(weight * loss.function.value(margins)).sum())
        self.mean, self.shift, self.gradient_sum = law.mean, g.ravel() @ _flat(moved), float(g.sum())
        self.scatter = _Product(moved, square @ moved - 2 * curvature @ spread)
        self.stiffness = _Product(moved, curvature @ moved)

    def second_moment(self, operator: Array) -> float:
        cross = self.shift @ op.apply(operator, self.mean) + self.mean @ op.apply(operator, self.shift)
        return float(cross) + self.scatter.trace(operator)


def _change(real: _Effect, gaussian: _Effect, kappa: float) -> Change:
    """Real less Gaussian, as a change of the estimator's moments."""
    return Change(
        second_moment=lambda operator: (real.second_moment(operator) - gaussian.second_moment(operator)) / kappa,
        step=lambda operator: (gaussian.stiffness.trace(operator) - real.stiffness.trace(operator)) / kappa,
        pull=lambda vector: float((real.shift - gaussian.shift) @ vector) / kappa,
        loss=real.loss - gaussian.loss,
        gradient_sum=real.gradient_sum - gaussian.gradient_sum,
    )


def _outcomes(positive: Array, uniforms: Array) -> list[tuple[Array, Array]]:
    """Labels with their chances: both values of a block's one label, or two antithetic draws of its several."""
    if positive.shape[1] == 1:
        return [(np.ones_like(positive), positive), (-np.ones_like(positive), 1 - positive)]
    return [(np.where(u < positive, 1.0, -1.0), np.full((len(u), 1), 0.5)) for u in (uniforms, 1 - uniforms)]


def _flat(rows: Array) -> Array:
    return rows.reshape(-1, rows.shape[-1])
