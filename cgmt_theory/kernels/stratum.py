"""A kind of block that is sampled by itself, and what all such kinds share. Blocks lie along the last axis."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtr

from ..basics.inputs import Array
from ..errors import NotConverged
from ..structure.layout import Signal, Term
from ..symbolic.expectations import Curvature
from .features import Value
from .labels import LabelLaw
from .loss import LossKernel

REPLICATES = 8  # independent scramblings, whose spread gives the error

# Sums over blocks, with a line for each replicate. The key of an average is its class and its term or signal.
Totals = dict[object, Array]
MASS = object()  # the key of the total weight


class Law(NamedTuple):
    """The coefficients of a `BlockLaw`. `overlaps` holds those of both its mean and its cross-covariance."""

    variances: Mapping[Term, Value]
    steps: Mapping[Term, Value]
    overlaps: Mapping[Signal, Value]
    intercept: float


@dataclass(frozen=True)
class ByParts:
    """The key of a term's curvature by Gaussian integration by parts. Unlike J, that integrand never jumps."""

    term: Term


@dataclass(eq=False, kw_only=True)
class Sample:
    """All that does not depend on the unknowns, for equally many blocks of each replicate in turn."""

    mass: Array
    weights: Array
    noise: Array
    start: Array | None = None  # the last g, from which the next prox starts

    def total(self, values: Array) -> Array:
        """The weighted sum over each replicate's blocks."""
        by_replicate = values.reshape(-1, REPLICATES, len(self.mass) // REPLICATES).swapaxes(0, 1)
        return (by_replicate @ self.mass.reshape(REPLICATES, -1, 1)).reshape(REPLICATES, *values.shape[:-1])

    def scattered(self, values: Array, cells: Array, count: int) -> Array:
        """The same, with each value added into its cell among `count`."""
        cells = cells + np.repeat(count * np.arange(REPLICATES), len(self.mass) // REPLICATES)
        return np.bincount(cells.ravel(), (values * self.mass).ravel(), REPLICATES * count).reshape(REPLICATES, count)


Drawn = TypeVar("Drawn", bound=Sample)


class Stratum(Generic[Drawn]):
    """It takes `dimension` uniforms for a point, which gives `blocks` blocks of `size` rows coupled through `rank`."""

    chance: float
    dimension: int
    size: int
    rank: int
    blocks = 1
    _chosen_at, _by_parts = 0.0, frozenset[ByParts]()

    def draw(self, uniforms: Array) -> Drawn:
        raise NotImplementedError

    def totals(self, samples: Iterable[Drawn], law: Law, loss: LossKernel, tolerance: float) -> Iterable[Totals]:
        raise NotImplementedError

    def means(self, totals: Totals) -> Totals:
        """The averages that the totals of all samples give."""
        means = {key: (total.T / totals[MASS]).T for key, total in totals.items()}
        # The better estimate is chosen only as the sample grows, so that differences of the averages stay smooth.
        if grown := totals[MASS].sum() > 1.5 * self._chosen_at:
            self._chosen_at = totals[MASS].sum()
        for key in [key for key in means if isinstance(key, ByParts)]:
            found = means.pop(key), means[Curvature, key.term]
            by_parts, direct = (x[:, None] if x.ndim == 1 else np.einsum("rii->ri", x) for x in found)
            if grown:
                better = by_parts.sum(1).std() < 1.5 * direct.sum(1).std()
                self._by_parts = self._by_parts | {key} if better else self._by_parts - {key}
            if key in self._by_parts:  # it may be negative on few points, so it has a floor, which makes no jump
                short = np.maximum(direct.mean(0) / 2 - by_parts.mean(0), 0)
                means[Curvature, key.term] = found[0] + (short if found[0].ndim == 1 else np.diag(short))
        return means


def smooth_root(covariance: Array, scale: float) -> Array:
    """A root that is smooth in the matrix. The first Sobol axes get its slowest cosines, as a rule the widest."""
    values, vectors = np.linalg.eigh(covariance)
    if values[0] < -0.05 * scale:
        raise NotConverged("a block covariance lost definiteness")
    cosines = np.cos(np.pi * np.outer(np.arange(len(values)) + 0.5, np.arange(len(values))) / len(values))
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T @ (cosines / np.linalg.norm(cosines, axis=0))


def rows_of(table: Array, uniforms: Array) -> Array:
    """For each block, a line of the table of weights; one with a single line takes no uniforms."""
    ordered = table[np.argsort(table.sum(1))].T
    return ordered[:, (uniforms[0] * len(table)).astype(int)] if len(uniforms) else ordered


def latent_grid(labels: LabelLaw, variance: float) -> tuple[Array, Array, Array]:
    """Edges of fine cells of a standardised latent, each cell's probability, and P(y = +1) in it."""
    assert labels.link is not None
    link, deviation = labels.link.link, math.sqrt(variance) or 1e-100
    special = (np.concatenate([link.breaks, np.sinh(np.linspace(-5, 5, 1001))]) - labels.offset) / deviation
    edges = np.union1d(np.linspace(-8, 8, 4001), special[np.abs(special) < 8])
    middles = (edges[1:] + edges[:-1]) / 2
    return edges, np.diff(ndtr(edges)), link.value(deviation * middles + labels.offset)
