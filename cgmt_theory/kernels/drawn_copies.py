"""Samples blocks of copies that draw their maps, for one cluster or one label."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp
from scipy.special import bdtr, ndtri

from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..basics.variables import FROM_NORMAL, Variable
from ..errors import TooLarge
from ..structure.layout import Term, latent_variance
from ..structure.rows import Rows
from ..symbolic.expectations import BlockLoss, Curvature, Gradient, Pull, Score
from .block_prox import Blocks, solve_each
from .features import Value
from .integrator import Sampling
from .loss import LossKernel
from .stratum import MASS, ByParts, Law, Sample, Stratum, Totals, latent_grid, rows_of, smooth_root

MAX_ROWS = 256
_RAREST = 0.02  # the share of blocks that are given rare options, each equally, and weighted down for it
_WIDENING = 1.3  # of the two normals that matter most; their weights then tame the integrands' tails


@dataclass(eq=False, kw_only=True)
class _Sample(Sample):
    """Each row holds the fresh terms `held`, with these `shares`."""

    slots: Array
    gains: Array
    held: Array
    shares: Array
    fresh_noise: Array
    latent: Array  # over its variance
    score: Array | None  # ∇ log P(y | s), if the link has a derivative


class DrawnCopies(Stratum[_Sample]):
    """Options whose shared parts are multiples of one another share a slot.

    The rows interact through the slots if those are the fewer, and otherwise directly. Copies with no noise of
    their own that drew one option are merged into one row, so that k does not enter the cost.
    """

    def __init__(self, rows: Rows, label: int, sampling: Sampling, share: float = 1.0) -> None:
        """`share` is 2 if the other label, whose blocks are mirror images of these, is left out."""
        model, self.rows, self.label, self.labels = sampling.model, rows, label, sampling.labels
        self.k, self.kept = int(model.copies(label)), int(sampling.block.layout.sizes.kept)
        self.weights, self.options = sampling.weights * float(model.class_weight(label)), len(rows.expansions)
        self._read_terms()
        self.chance, self.signal = share * float(rows.chance), 0.0
        if not rows.label:
            self.signal = float(sampling.block.numbers[latent_variance()])
            self._edges, masses, positive = latent_grid(self.labels, self.signal)
            masses = np.cumsum([0, *masses * (positive if label > 0 else 1 - positive)])
            self.chance, self._quantiles = share * masses[-1], masses / (masses[-1] or 1)
        self.counted = self.options <= self.k + self.kept and self.weights.shape[1] == 1
        self.merged = self.counted and not (rows.fresh or self.variables)
        self.size = self.options if self.merged else self.k + self.kept
        if self.size > MAX_ROWS:
            raise TooLarge(
                f"blocks of copies that are not multiples of one another stop at {MAX_ROWS} distinct rows, not "
                f"{self.size}; take a smaller k, or use simulate"
            )
        self.rank, draws = min(self.count, self.size), np.array(rows.draws, float)
        proposal = np.maximum(draws, (draws > 0) * _RAREST / (self.options * max(self.k, 1)))
        self.proposal = proposal / proposal.sum(1, keepdims=True)
        self.log_ratios = np.log(np.divide(draws, self.proposal, out=np.ones_like(draws), where=draws > 0))
        choices = int(np.count_nonzero(draws)) - len(draws)
        # In the order of their importance, as the Sobol rule's first coordinates are its best.
        self._widths = [
            int(not rows.label), 1, choices if self.counted else self.k * bool(choices), self.rank - 1,
            int(len(self.weights) > 1), self.size * bool(rows.fresh), self.size * self.variables,
        ]  # fmt: skip
        self.dimension = sum(self._widths)

    def _read_terms(self) -> None:
        """Gives each option its slot and scale, and a table of its gain and its shares of the fresh terms."""
        rows, expansions = self.rows, self.rows.expansions
        factors = np.array([*rows.shared.values(), [0] * self.options], float).T
        self.scales, self.slot_of = np.ones(self.options), np.arange(self.options)
        if not rows.families:
            self.scales = factors[self.slot_of, np.abs(factors).argmax(1)]
            lines = (factors / np.where(self.scales, self.scales, 1)[:, None]).round(13)
            lines[self.scales == 0] = lines[np.abs(self.scales).argmax()]
            factors, self.slot_of = np.unique(lines, axis=0, return_inverse=True)
        self.count, self.axes = len(factors), dict(zip(rows.shared, factors.T, strict=False))
        held = [[i for i, x in enumerate(rows.fresh.values()) if x[option] != 0] for option in range(self.options)]
        entries, most = list(rows.fresh.values()), max(1, *map(len, held))
        self.held = np.array([(x + [0] * most)[:most] for x in held]).T
        self.table, self.strengths, compiled = np.zeros((1 + most, self.options)), {}, cache(_of_uniforms)
        for option, (expansion, terms) in enumerate(zip(expansions, held, strict=True)):
            listed = (expansion.gain, *(entries[term][option] for term in terms))
            if expansion.variables:
                self.strengths[option] = compiled(expansion.variables, listed)
            else:
                self.table[: len(listed), option] = listed
        self.variables = max(len(x.variables) for x in expansions)

    def draw(self, uniforms: Array) -> _Sample:
        latent, first, choices, others, weights, fresh, strengths = np.split(uniforms, np.cumsum(self._widths)[:-1])
        first = _WIDENING * ndtri(first)
        options, copies, log_mass = self._options(choices)
        table = self.table[:, options] * np.ones(uniforms.shape[1] if self.strengths else 1)
        for option, function in self.strengths.items():
            inside = np.broadcast_to(options == option, table.shape[1:])
            for line, value in zip(table, function(strengths.reshape(-1, *inside.shape)[:, inside]), strict=False):
                line[inside] = value
        standardised, score, mass = np.ones(1), None, np.exp(log_mass - (1 - _WIDENING**-2) * first[0] ** 2 / 2)
        if self.labels.link and self.signal:
            latent, density = _flattened(latent[0])
            at, link = math.sqrt(self.signal) * np.interp(latent, self._quantiles, self._edges), self.labels.link.link
            standardised, mass, at = at / self.signal, mass * density, at + self.labels.offset
            if self.labels.link.continuous:
                chance = link.value(at) if self.label > 0 else 1 - link.value(at)
                score = self.label * link.derivatives(at)[0] / np.maximum(chance, 1e-70)
        return _Sample(
            mass=mass,
            weights=rows_of(self.weights, weights) * copies,
            noise=np.concatenate([first, ndtri(others)]),
            slots=self.slot_of[options],
            gains=self.scales[options] * table[0],
            held=self.held[:, options],
            shares=table[1:],
            fresh_noise=ndtri(fresh) if len(fresh) else np.zeros((1, 1)),
            latent=standardised,
            score=score,
        )

    def _options(self, uniforms: Array) -> tuple[Array, Array, Array]:
        """Each row's option, the number of copies that it stands for, and the logarithm of each block's weight."""
        groups, width = len(self.proposal), uniforms.shape[1] if len(uniforms) else 1
        if not self.counted:
            uniforms, options = uniforms if len(uniforms) else np.full((self.k, 1), 0.5), np.zeros((self.k, width), int)
            for a, line in enumerate(uniforms):
                earlier = options[: a if self.count > self.size else 0]
                options[a] = _repeats_first(line, self.proposal[a % groups], earlier)
            log_mass = self.log_ratios[np.arange(self.k)[:, None] % groups, options].sum(0)
            return np.pad(options, ((self.kept, 0), (0, 0))), np.ones((1, 1)), log_mass
        # Copies that are alike need only the count of each option, one binomial at a time.
        counts, lines, log_mass = np.zeros((self.options, width), int), iter(uniforms), np.zeros(width)
        for group, (chances, log_ratios) in enumerate(zip(self.proposal, self.log_ratios, strict=True)):
            possible, left = np.flatnonzero(chances), np.full(width, len(range(group, self.k, groups)))
            for option in possible:
                share = chances[option] / chances[option:].sum()
                taken = left if option == possible[-1] else _binomial(next(lines), left, share)
                counts[option], left, log_mass = (
                    counts[option] + taken,
                    left - taken,
                    log_mass + taken * log_ratios[option],
                )
        counts[0] += self.kept
        if self.merged:
            return np.arange(self.options)[:, None], counts, log_mass
        options = np.repeat(np.tile(np.arange(self.options), width), counts.T.ravel()).reshape(width, -1)
        return options.T.copy(), np.ones((1, 1)), log_mass

    def _coupling(self, values: dict[Term, Value]) -> Array:
        """Σ value·R between the slots, for the terms that are not fresh."""
        parts = [values[term] * np.outer(axis, axis) for term, axis in self.axes.items()]
        return sum([*parts, *(values[term] for term in self.rows.families)], np.zeros((self.count, self.count)))

    def totals(self, samples: Iterable[_Sample], law: Law, loss: LossKernel, tolerance: float) -> Iterator[Totals]:
        rows, by_slots = self.rows, self.count <= self.size
        parts = (law.overlaps[x] * self.axes.get(x.term, 1) for x in rows.signals)
        along, covariance = sum(parts, np.zeros(self.count)), self._coupling(dict(law.variances))
        explained = np.outer(along, along) / self.signal if self.signal else 0
        scale, covariance, coupling = covariance.max(), covariance - explained, self._coupling(dict(law.steps))
        root, regular = (
            smooth_root(covariance, scale) if by_slots else None,
            (1e-9 * scale + 1e-100) * np.eye(self.rank),
        )
        variances, steps = (np.array([*(x[term] for term in rows.fresh), 0.0]) for x in (law.variances, law.steps))
        for sample in samples:
            variance, step = ((x[sample.held] * sample.shares).sum(0) for x in (variances, steps))
            slots, deviation = sample.slots, np.sqrt(np.maximum(variance, 1e-100))
            if root is not None:
                own, noise = coupling[..., None], root @ sample.noise
                shared = np.take_along_axis(along[:, None] * sample.latent + noise, slots, 0)
            else:
                pairs = slots[:, None] * self.count + slots
                own, noise = coupling.take(pairs), _correlated(covariance.take(pairs), sample.noise)
                shared = along[slots] * sample.latent + noise
            w = law.intercept + sample.gains * shared + deviation * sample.fresh_noise
            labels, columns = np.full((1, 1), float(self.label)), slots if by_slots else None
            blocks = Blocks(loss, tolerance, own, w, labels, sample.weights, step, sample.gains, columns)
            totals, g, curvature = self._totals(sample, blocks)
            if not loss.smooth:
                if by_slots:
                    whitened = np.linalg.solve(covariance + regular, noise)
                else:
                    matrices = (covariance.take(pairs) + regular[..., None]) * np.ones(len(sample.mass))
                    whitened = solve_each(matrices, noise[:, None])[:, 0]
                matrix = self._by_slot(sample, -blocks.by_slot(g)[:, None] * whitened)
                curvature = (matrix + matrix.mT) / 2
                found = self._by_term(sample, curvature, -g * sample.fresh_noise / deviation)
                totals |= {ByParts(term): total for term, total in found.items()}
            pull = self._by_slot(sample, blocks.by_slot(g) * (sample.latent if sample.score is None else sample.score))
            if self.signal and sample.score is None:  # the derivative moves from the link onto the Gaussian density
                pull = pull + curvature @ along / self.signal
            for x in rows.signals:
                totals[Score if self.signal else Pull, x] = pull if x.term.is_family else pull @ self.axes[x.term]
            yield totals

    def _totals(self, sample: _Sample, blocks: Blocks) -> tuple[Totals, Array, Array]:
        """Those that need no latent, with g, and the total of J over the slots."""
        margins, g, damped = blocks.solve(sample.start)
        sample.start, pulled, (projected, diagonal) = g, blocks.by_slot(g), blocks.curvature(damped)
        squares, curvature = self._by_slot(sample, pulled[:, None] * pulled), self._by_slot(sample, projected)
        totals: Totals = {
            MASS: sample.total(np.ones(len(sample.mass))),
            (BlockLoss, None): sample.total((sample.weights * blocks.loss.function.value(margins)).sum(0)),
            (Pull, None): sample.total(g.sum(0)),
        }
        totals |= {(Gradient, term): x for term, x in self._by_term(sample, squares, g * g).items()}
        totals |= {(Curvature, term): x for term, x in self._by_term(sample, curvature, diagonal).items()}
        return totals, g, curvature

    def _by_slot(self, sample: _Sample, values: Array) -> Array:
        """The total of each block's vector or matrix, as one over the slots."""
        if self.count <= self.size:
            return sample.total(values)
        shape = (self.count,) * (values.ndim - 1)
        cells = sample.slots if values.ndim == 2 else sample.slots[:, None] * self.count + sample.slots
        return sample.scattered(values, cells, math.prod(shape)).reshape(-1, *shape)

    def _by_term(self, sample: _Sample, matrix: Array, diagonal: Array) -> dict[Term, Array]:
        """The total of tr(R·M), from that of M over the slots and from each block's diagonal of M."""
        fresh = self.rows.fresh
        sums = sample.scattered(sample.shares * diagonal, sample.held, len(fresh)).T if fresh else ()
        shared = {term: matrix @ axis @ axis for term, axis in self.axes.items()}
        return dict.fromkeys(self.rows.families, matrix) | shared | dict(zip(fresh, sums, strict=True))


def _of_uniforms(variables: tuple[Variable, ...], expressions: tuple[Value, ...]) -> Callable[[Array], Sequence[Array]]:
    """The expressions, as a function of one uniform for each variable."""
    function = to_numpy([x.symbol for x in variables], list(map(sp.S, expressions)))

    def value(variable: Variable, uniforms: Array) -> Array:
        numbers = [float(x) for x in variable.parameters]
        if variable.family != "Finite":
            return FROM_NORMAL[variable.family](ndtri(uniforms), *numbers)
        outcomes, chances = np.reshape(numbers, (2, -1))
        return outcomes[chances.cumsum()[:-1].searchsorted(uniforms)]

    return lambda uniforms: list(function(*map(value, variables, uniforms)))


def _flattened(uniforms: Array) -> tuple[Array, Array]:
    """Uniforms moved towards both ends, with the weights that undo it."""
    return uniforms**2 * (3 - 2 * uniforms), 6 * uniforms * (1 - uniforms)


def _repeats_first(uniforms: Array, chances: Array, earlier: Array) -> Array:
    """Options with these chances, where the lowest uniforms give those that `earlier` copies drew.

    Two copies with one option are coupled far more than others, and the rule resolves that only along an axis.
    """
    earlier, starts = np.sort(earlier, axis=0), chances.cumsum() - chances
    lengths = chances[earlier] * (np.diff(earlier, axis=0, prepend=-1) > 0)
    places = uniforms - lengths.sum(0)
    repeated, left = np.zeros(len(uniforms), int), uniforms
    for option, length in zip(earlier, lengths, strict=True):
        repeated, left = np.where(left >= 0, option, repeated), left - length
        places = places + length * (places >= starts[option])
    return np.where(left < 0, repeated, starts[1:].searchsorted(places, "right"))


def _binomial(uniforms: Array, trials: Array, chance: float) -> Array:
    """Quantiles. A table is much the quicker while it is small."""
    from scipy.stats import binom  # slow to import

    if (most := trials.max()) > 64:
        return binom.ppf(uniforms, trials, chance).astype(int)
    sizes = np.arange(most + 1)[:, None]
    return (bdtr(np.minimum(np.arange(most), sizes), sizes, chance)[trials] < uniforms[:, None]).sum(1)


def _correlated(covariances: Array, normals: Array) -> Array:
    """Gaussians by Cholesky's method, for singular covariances too. The first normal gives the sum of the rows."""
    scores, floor = np.zeros(normals.shape), 1e-12 * np.abs(covariances).max() + 1e-290
    for index, normal in enumerate(normals):
        column = covariances[:, index - 1] if index else covariances.sum(1)
        pivot = column[index - 1] if index else column.sum(0)
        column = column * ((pivot > floor) / np.sqrt(np.maximum(pivot, floor)))
        scores += column * normal
        covariances[index:, index:] -= column[index:, None] * column[index:]
        covariances[:index] = 0  # those rows are settled
    return scores
