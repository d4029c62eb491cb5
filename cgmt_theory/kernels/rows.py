"""Expectations over a block whose rows do not interact through one score, by scrambled Sobol rules."""

import math
from collections.abc import Iterator, Sequence
from typing import Generic

import numpy as np
import sympy as sp

from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..errors import TooLarge
from ..structure.layout import Signal, Term
from ..symbolic import symbols as s
from ..symbolic.expectations import Average, BlockLoss, BlockMean, Curvature, Gradient
from ..symbolic.nodes import Word, coefficients
from .drawn_copies import DrawnCopies
from .integrator import Integrator, Sampling
from .own_labels import OwnLabels
from .stratum import REPLICATES, Drawn, Law, Stratum, Totals

SCRAMBLING = 7  # the seed of the replicates
_FIRST = 7  # the coarsest rule has 2 to this power points in each replicate
_MAX_WORK = 2e7  # of one pass over all the blocks, in about microseconds
_REFUSED_WORK = 4e7  # the same, for the coarsest rule that gives an error
_DEAREST_STEP = 3e6  # charged to the budget for a coarsest pass, so that any search may make several hundred
_BATCH = 40_000  # numbers in one array, to stay in cache
_REMEMBERED = 2e6  # rows of a stratum; later ones are drawn again each time


class Sobol(Integrator):
    """Samples whole blocks, and solves each one's prox. Each cluster, and each label of a block, is a stratum."""

    exact, aim = False, 1e-3

    @classmethod
    def accepts(cls, averages: Sequence[Average]) -> bool:
        return all(isinstance(x, BlockMean) for x in averages)

    def __init__(self, averages: Sequence[Average], scalars: tuple[sp.Symbol, ...], sampling: Sampling) -> None:
        super().__init__(averages, scalars, sampling)
        self.layout, law, matrices = sampling.block.layout, averages[0].law, sampling.block.matrices
        terms = {Word(s.row_matrix(term)).args: term for term in self.layout.terms}
        signals = {(s.carrier(x) if x.latent is None else s.cross_pattern(x),): x for x in self.layout.signals}
        parts = (law.covariance, terms), (law.step, terms), (law.cross + law.mean, signals), (law.mean, [(s.one,)])
        listed = [[coefficients(part).get(word, sp.S.Zero) for word in words] for part, words in parts]
        self._coefficients = to_numpy(list(scalars), listed)
        owners: dict[tuple[sp.Basic, ...], Term | Signal] = {**terms, **signals}
        self._asked: list[object] = [
            (type(x), None if isinstance(x, BlockLoss) else owners.get(x.word.args)) for x in averages
        ]
        self._options = {term: x.count for term, x in matrices.items() if not isinstance(x, np.ndarray)}
        self._strata = [_Sequence(x, index) for index, x in enumerate(_strata(sampling))]
        rank = max(x.stratum.rank for x in self._strata)
        # A jumping curvature takes more points, and so do small blocks, to meet most pairs of many options.
        self._first = _FIRST + 2 * (not self.loss.smooth or max(self._options.values(), default=0) > 6 * rank)
        work = REPLICATES * sum(x.work for x in self._strata) * (1 + self.loss.kinked)
        self._coarse_work = min(100 * work * self._points(0), _DEAREST_STEP)
        if work * self._points(1) > _REFUSED_WORK:
            raise TooLarge(f"blocks of {rank} coupled rows take too long to sample; take a smaller k, or use simulate")
        self.levels = max(int(math.log2(_MAX_WORK / work)) - self._first - 1, 2)

    def _points(self, level: int) -> int:
        return 2 ** (self._first + level + 2 * bool(level))

    def __call__(self, scalars: Sequence[float], level: int) -> Array:
        self.budget.spend(self._coarse_work * (not level))
        variances, steps, overlaps, (intercept,) = self._coefficients(*scalars)
        q, v = (dict(zip(self.layout.terms, x, strict=True)) for x in (variances, steps))
        law = Law(q, v, dict(zip(self.layout.signals, overlaps, strict=True)), intercept)
        point = np.concatenate([np.ravel(x) for x in (*variances, *steps, *overlaps, intercept)])
        means: Totals = {}
        for sequence in self._strata:
            known = sequence.missing(point, self._points(level))
            for totals in sequence.stratum.totals(known, law, self.loss, 3e-3 if level > 1 else 1e-7):
                _add(sequence.sums, totals)
            _add(means, sequence.stratum.means(sequence.sums), sequence.stratum.chance)
        # Symmetry can make a multiplier vanish, as for an image beside its mirror; its logarithm needs a floor.
        for kind, share in ((Gradient, 1e-7), (Curvature, 1e-9)):
            units = {(kind, term): np.eye(self._options.get(term, 1)) for term in self.layout.terms}
            found = {key: means.get(key, np.zeros(REPLICATES)).reshape(-1, *unit.shape) for key, unit in units.items()}
            total = sum(np.trace(x, axis1=1, axis2=2) for x in found.values())
            means |= {
                key: found[key] + np.multiply.outer(share * total / len(unit), unit) for key, unit in units.items()
            }
        return np.hstack([means[key].reshape(REPLICATES, -1) for key in self._asked])


def _strata(sampling: Sampling) -> list[Stratum]:
    origins = sampling.block.rows
    if sampling.block.layout.own_labels:
        return [OwnLabels(origins[0], sampling)]
    if origins[0].label:
        return [DrawnCopies(rows, rows.label, sampling) for rows in origins]
    if sampling.labels.symmetric and not sampling.model.asymmetric:
        return [DrawnCopies(origins[0], 1, sampling, share=2)]
    return [x for label in (1, -1) if (x := DrawnCopies(origins[0], label, sampling)).chance]


def _add(totals: Totals, more: Totals, weight: float = 1.0) -> None:
    totals.update({key: totals.get(key, 0) + weight * value for key, value in more.items()})


class _Sequence(Generic[Drawn]):
    """A stratum's samples, of which each level takes more, and their `sums` at the last point."""

    def __init__(self, stratum: Stratum[Drawn], index: int) -> None:
        from scipy.stats.qmc import Sobol  # slow to import, and most solves never need it

        seeds = (np.random.default_rng([SCRAMBLING, index, replicate]) for replicate in range(REPLICATES))
        self.stratum, self._engines = stratum, [Sobol(stratum.dimension, rng=seed) for seed in seeds]
        size, rank = stratum.size, stratum.rank
        self.work = stratum.blocks * (0.5 + 0.25 * size + 0.1 * rank**2 + rank**3 / 3000)
        self._batch = 2 ** max(int(math.log2(_BATCH / (REPLICATES * stratum.blocks * (size + rank**2 / 6)))), 2)
        self._kept: dict[int, Drawn] = {}
        self._point, self._summed = np.empty(0), 0
        self.sums: Totals = {}

    def missing(self, point: Array, count: int) -> Iterator[Drawn]:
        """The samples that `sums` lacks, to hold `count` points of each replicate at this point."""
        start = self._summed if self._summed <= count and np.array_equal(point, self._point) else 0
        self.sums, self._point = self.sums if start else {}, np.empty(0)
        while start < count:
            size = min(max(start, 2**_FIRST), self._batch)
            yield self._kept.get(start) or self._draw(start, size)
            start += size
        self._point, self._summed = point, count

    def _draw(self, start: int, size: int) -> Drawn:
        """Points `start` onwards of each replicate. They lie on a dyadic grid, so half a cell keeps them off 0."""
        for engine in self._engines:
            if engine.num_generated != start:
                engine.reset().fast_forward(start)
        sample = self.stratum.draw(np.concatenate([x.random(size) for x in self._engines]).T.copy() + 2.0**-31)
        if start * REPLICATES * self.stratum.blocks * self.stratum.size < _REMEMBERED:
            self._kept[start] = sample
        return sample
