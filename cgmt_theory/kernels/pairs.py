"""Expectations under mixup. On a grid of originals, their proximal maps are one convex problem."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..basics.inputs import Array
from ..basics.variables import Variable
from ..errors import NotConverged, NotCovered
from ..symbolic import symbols as s
from ..symbolic.expectations import Average, Expectation
from ..symbolic.pairs import PairMean, PairsLaw, mix, mixed_curvature, mixed_loss
from .features import scalar_function
from .integrator import Integrator, Sampling
from .labels import LabelLaw, LabelledScore
from .quadrature import gauss_hermite

# By level: the trapezoid rule's spacing and reach in deviations, and the nodes in ζ and in a row's own noise.
_SPACING = (1.35, 0.85, 0.68, 0.52, 0.39, 0.29)
_REACH = (4.2, 6.6, 7.2, 7.6, 8.0, 8.3)
_MIX_NODES = (4, 10, 14, 21, 31, 46)
_NOISE_NODES = (2, 5, 7, 10, 15, 22)
_MAX_WORK = 2e7  # rows on the grid
_BETA = Variable(mix, "Beta", ())


class _Grid(NamedTuple):
    """For each original on the grid: its chance, that times its label's score, and its law."""

    chances: Array
    scored: Array
    labels: Array
    weights: Array
    w: Array
    steps: Array
    noises: Array
    values: Array


class Paired(Integrator):
    """The trapezoid rule over both originals of a row, and Gauss–Jacobi in its share ζ."""

    levels, exact, aim = len(_SPACING), True, 1e-8

    @classmethod
    def accepts(cls, averages: Sequence[Average]) -> bool:
        return all(isinstance(x, Expectation) and isinstance(x.law, PairsLaw) for x in averages)

    def __init__(self, averages: Sequence[Average], scalars: tuple[sp.Symbol, ...], sampling: Sampling) -> None:
        super().__init__(averages, scalars, sampling)
        if not self.loss.smooth:
            raise NotCovered("mixup is solved for smooth losses, and this one has a kink or a bend; use simulate")
        law, integrands = averages[0].law, tuple(x.args[0] for x in averages)
        originals = (sp.Tuple(*x.args[:-1], *(value for _, value in x.values)) for x in law.originals)
        self.law = scalar_function((law.alpha, law.positive_weight, law.negative_weight, *originals), scalars)
        means = tuple(sorted(sp.Tuple(*integrands).atoms(PairMean), key=sp.default_sort_key))
        self.of_row = scalar_function(tuple(x.args[0] for x in means), (mix, mixed_loss, mixed_curvature))
        variables = (s.g, s.h, s.score, *means, *(symbol for symbol, _ in law.originals[0].values))
        self.integrands = scalar_function(integrands, (*variables, *scalars))
        self.scored, self.labels = [x.has(s.score) for x in integrands], sampling.labels
        self._last: tuple[_Grid, Array] | None = None

    def __call__(self, scalars: Sequence[float], level: int) -> Array:
        alpha, positive, negative, *originals = self.law(*scalars)
        growth = math.sqrt(max(*(math.sqrt(x[3]) for x in originals), 2) / 2)
        grid = self._grid(originals, {1: positive, -1: negative}, level, growth)
        # Each of a row's two labels gives one half of Φ, whose factor ζ goes into the rule.
        mixes, weights = _BETA.rule([alpha + 1, alpha], round(_MIX_NODES[level] * growth))
        rows = _Rows(self, grid, mixes, weights / 2, level)
        g, curvature = rows.minimise(self._start(grid), 1e-9 if level else 1e-4)
        self._last, self.defect = (grid, g), abs(grid.chances.sum() - 1)
        h = curvature / (1 + grid.steps * curvature)
        found = self.integrands(g, h, 1.0, *rows.means(), *grid.values, *scalars)
        return np.array(
            [x @ (grid.scored if scored else grid.chances) for x, scored in zip(found, self.scored, strict=True)]
        )

    def _grid(
        self, originals: Sequence[Sequence[float]], weights: dict[int, float], level: int, growth: float
    ) -> _Grid:
        parts = []
        for chance, given, mean, variance, step, cross, signal, noise, *values in originals:
            for label in (int(given),) if given else (1, -1):
                score = LabelledScore(LabelLaw(None) if given else self.labels, label, variance + 1e-100, cross, signal)
                spacing = _SPACING[level] * min(score.sharpest, 0.95 * growth)
                count = int(_REACH[level] * math.sqrt(score.variance) / spacing)
                _require_affordable(count**2)
                w = spacing * np.arange(-count, count + 1)
                plain, scored = chance * spacing * score.density(w, level)
                law = (plain, label * scored, label, weights[label], mean + label * w, step, noise, *values)
                parts.append(
                    np.array(np.broadcast_arrays(*law))[:, plain > 0.1 * chance * math.exp(-(_REACH[level] ** 2) / 2)]
                )
        table = np.hstack(parts)
        return _Grid._make([*table[:7], table[7:]])

    def _start(self, grid: _Grid) -> Array:
        """The last gradients, at the nearest original with the same label."""
        if self._last is None:
            return np.zeros(len(grid.w))
        last, g = self._last
        if np.array_equal(last.labels, grid.labels):
            return g
        unlike = (grid.labels[:, None] != last.labels) | (grid.values[:, :, None] != last.values[:, None]).any(0)
        return g[np.argmin(np.abs(grid.w[:, None] - last.w) + 1e100 * unlike, axis=1)]


class _Rows:
    """The rows between every two originals. The first axis is ζ, the second the original whose label counts."""

    def __init__(self, integrator: Paired, grid: _Grid, mixes: Array, weights: Array, level: int) -> None:
        self.grid, self.mixes, self.weights = grid, mixes, weights
        self.function, self.of_row, self.budget = integrator.loss.function, integrator.of_row, integrator.budget
        largest = grid.noises.max()
        self.noise_rule = gauss_hermite(round(_NOISE_NODES[level] * (1 + largest)) if largest else 1)
        _require_affordable(len(mixes) * len(grid.w) ** 2 * len(self.noise_rule[0]))
        alike = np.ptp(grid.noises) == 0
        noises = 2 * largest if alike else grid.noises[:, None] + grid.noises
        self.deviations = np.sqrt((mixes * (1 - mixes))[:, None, None] * noises)

    def _at(self, z: Array) -> None:
        """The margins, and the loss's two derivatives there."""
        signs = self.grid.labels
        self.budget.spend(1e4 + len(z) ** 2 * (3 * len(self.mixes) * len(self.noise_rule[0]) + len(z) / 200))
        self.margins = np.outer(self.mixes, signs * z)[..., None] + np.outer(1 - self.mixes, signs)[..., None] * z
        self.slopes, self.curvatures = self._smoothed(self.function.derivatives)

    def _smoothed(self, function: Callable[[Array], Sequence[Array]]) -> Sequence[Array]:
        points, weights = self.noise_rule
        if len(points) == 1:
            return function(self.margins)
        return np.sum(
            [
                weight * np.array(function(self.margins + point * self.deviations))
                for point, weight in zip(points, weights, strict=True)
            ],
            axis=0,
        )

    def _both(self, values: Array, factors: Array) -> tuple[Array, Array]:
        """By ζ and original: the mean over partners with its own label counting, and with theirs."""
        chances = self.grid.chances
        return factors * (values @ chances), (chances * factors) @ values

    def minimise(self, g: Array, tolerance: float) -> tuple[Array, Array]:
        """g and Λ at the solution of z = w + V·g(z), by Newton's method with a line search."""
        grid, own, other = self.grid, self.weights * self.mixes, self.weights * (1 - self.mixes)
        z, step, last = grid.w + grid.steps * g, np.zeros(len(g)), math.inf
        for _ in range(200):
            with np.errstate(over="ignore", invalid="ignore"):
                self._at(z)
                first, second = self._both(self.slopes, grid.weights * grid.labels)
                g = -2 * (own @ first + other @ second)
                excess = z - grid.w - grid.steps * g
                size = np.abs(excess).sum()
            if not size < last and np.abs(step).max() > tolerance:
                z -= (step := step / 2)
                continue
            first, second = self._both(self.curvatures, grid.weights)
            diagonal = 2 * ((own * self.mixes) @ first + (other * (1 - self.mixes)) @ second)
            between = np.tensordot(own * (1 - self.mixes), self.curvatures, 1) * grid.weights[:, None]
            hessian = 2 * (between + between.T) * grid.chances + np.diag(diagonal)
            step = np.linalg.solve(np.eye(len(z)) + grid.steps[:, None] * hessian, -excess)
            if np.abs(step).max() <= tolerance:
                return g - hessian @ step, diagonal
            z, last = z + step, size
        raise NotConverged("the proximal map of mixup did not converge")

    def means(self) -> list[Array]:
        """Each `PairMean`, for each original."""
        (losses,) = self._smoothed(lambda margins: [self.function.value(margins)])
        halves = zip(*(self._both(x, self.grid.weights) for x in (losses, self.curvatures)), strict=True)
        first, second = (
            self.of_row(x[:, None], *half) for x, half in zip((self.mixes, 1 - self.mixes), halves, strict=True)
        )
        return [self.weights @ (a + b) for a, b in zip(first, second, strict=True)]


def _require_affordable(work: int) -> None:
    if work > _MAX_WORK:
        raise NotConverged("mixup needs too many nodes at these parameters, as the scores are very large or sharp")
