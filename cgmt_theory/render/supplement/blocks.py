"""Expectations over a block whose rows interact through one score."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .labels import Link, finest_scale, score_density
from .losses import Loss, Prox
from .quadrature import Array, Function, gaussian_rule, integral, reach, require_small, subdivided


class Row(NamedTuple):
    """A type of row. Its score is u = mean + gain * t + N(0, variance) + step * g, where g = -d ell/du."""

    chance: float = 1
    mean: float = 0
    gain: float = 1
    variance: float = 0
    step: float = 0
    values: Mapping[str, float] = {}  # the variables that the integrands take from the type
    label: int = 1
    weight: float = 1  # ell = weight * loss(label * u)
    labelled: Function | None = None  # if the label is the row's own: its chance and slope, given the noise


class Group(NamedTuple):
    """So many rows, which draw their types independently. If `averaged`, infinitely many of that total weight."""

    size: float
    rows: Sequence[Row]
    averaged: bool = False


class Block(NamedTuple):
    """The rows share t = w + step * sum(gain * g), where w is N(0, variance).

    It counts with `chance` times P(label | s), for a latent s with Var s = signal and Cov[w, s] = cross.
    """

    groups: Sequence[Group]
    variance: float = 1
    step: float = 0
    chance: float = 1
    label: int = 1
    link: Link | None = None
    cross: float = 0
    signal: float = 0


@dataclass(frozen=True)
class Sum:
    """The sum over the rows a of a function of a.g, a.h, a.ell; if `averaged`, its mean over infinitely many."""

    summand: Callable[[SimpleNamespace], Array]
    averaged: bool = False


psi = Sum(lambda a: a.psi)  # as a factor of an integrand: d log P(y | s)/ds
damping = Sum(lambda a: a.gain**2 * a.h)  # as a factor: 1/(1 + step * this sum), which is dt/dw
Product = Sum | tuple[Sum, ...]


def expectations(
    blocks: Iterable[Block], products: Sequence[Product], loss: Loss, fineness: float
) -> dict[Product, float]:
    """The expectation of each product of sums."""
    listed = [x if isinstance(x, tuple) else (x,) for x in products]
    total = sum(block.chance * OverT(block, loss, fineness).integrals(listed) for block in blocks)
    return dict(zip(products, np.array(total), strict=True))


class Nodes(NamedTuple):
    """A rule over the types and the noise of one row. `weights` has a line for each t."""

    weights: Array
    a: SimpleNamespace


class OverT:
    """Integrates over t in place of w, since w = t - step * sum(gain * g) is explicit.

    The density of w is written as a Fourier series. Each term exp(z * w) is a product over the rows, which are
    then independent, so the cost does not grow with their number.
    """

    def __init__(self, block: Block, loss: Loss, fineness: float) -> None:
        self.block, self.fineness = block, fineness
        self.deviation = np.sqrt(block.variance)
        self.scale = finest_scale(block.link, block.variance, block.cross, block.signal, fineness)
        self.rows = [row for group in block.groups for row in group.rows]
        # With no step of its own, a row would pass a kink in a jump. A trace of one lets the panels see it.
        least = 2e-8 / fineness * bool(loss.breaks)
        steps = (max(x.step * x.weight, least * max(1, block.step * x.weight * x.gain**2)) for x in self.rows)
        self.proxes = [Prox(loss, step, fineness) for step in steps]
        self.cuts = [prox.edges for prox in self.proxes]

    def nodes(self, t: Array) -> list[list[Nodes]]:
        """For each group and each of its types."""
        found = []
        for row, prox, cuts in zip(self.rows, self.proxes, self.cuts, strict=True):
            means = row.mean + row.gain * t
            x, weights = gaussian_rule(means, row.variance, row.label * cuts, self.fineness)
            ell, g, h = (row.weight * value for value in prox(row.label * x))
            a = SimpleNamespace(g=row.label * g, h=h, ell=ell, gain=row.gain, **row.values)
            if row.labelled:
                chance, slope = row.labelled(x - means[:, None])
                weights, a.psi = weights * chance, slope / chance
            found.append(Nodes(row.chance * weights, a))
        each = iter(found)
        return [[next(each) for _ in group.rows] for group in self.block.groups]

    def location(self, t: Array) -> Array:
        """Given t: the mean of w, its deviation, and two bounds on it, which Bernstein's inequality tightens."""
        mean, variance, farthest, below, above = np.zeros((5, len(t)))
        for group, types in zip(self.block.groups, self.nodes(t), strict=True):
            weights = np.hstack([x.weights for x in types])
            moves = -self.block.step * np.hstack([x.a.gain * x.a.g for x in types])
            mean += group.size * (weights @ moves)
            if not group.averaged:
                gaps = (moves - (weights @ moves)[:, None]) * (weights > 1e-12)
                variance += group.size * (weights * gaps**2).sum(axis=1)
                farthest = np.maximum(farthest, np.abs(gaps).max(axis=1))
                below, above = below + group.size * gaps.min(axis=1), above + group.size * gaps.max(axis=1)
        spread, mean = 8 * np.sqrt(variance) + 2 * farthest, t + mean
        return np.array([mean, np.sqrt(variance), mean + np.maximum(below, -spread), mean + np.minimum(above, spread)])

    def edges(self) -> tuple[Array, float]:
        """Panels over all t at which w may be likely, and the largest |w| on them."""
        limit = reach(self.fineness) * self.deviation
        t = np.linspace(-1.5 * limit, 1.5 * limit, 9)
        for _ in range(60):
            mean, deviation, least, most = table = self.location(t)
            if most[0] > -limit or least[-1] < limit:
                t = np.array([t[0] - np.ptp(t), *t, t[-1] + np.ptp(t)])
                continue
            kept = slice(np.flatnonzero(most > -limit)[0] - 1, np.flatnonzero(least < limit)[-1] + 2)
            t, (mean, deviation, least, most) = t[kept], table[:, kept]
            parts = np.diff(mean) / (4 * np.hypot(self.deviation, np.minimum(deviation[1:], deviation[:-1])))
            if parts.max() <= 1:
                break
            t = np.unique(subdivided(t, np.minimum(parts, 6)))
        edges = t
        for row, prox in zip(self.rows, self.proxes, strict=True):  # a row with little noise shows its corners
            if (noise := np.sqrt(row.variance)) < (width := abs(row.gain) * self.deviation) / 2:
                steps = np.array([x for x in (0, 3 * noise, 8 * noise, 3, 9, 27) if x < width])
                corners = np.add.outer(row.label * prox.corners - row.mean, [*steps, *-steps]) / row.gain
                edges = np.union1d(edges, np.clip(corners, t[0], t[-1]))
        return edges, max(-least.min(), most.max())

    def integrals(self, products: Sequence[tuple[Sum, ...]]) -> Array:
        block, fineness = self.block, self.fineness
        edges, largest = self.edges()
        period = (largest + reach(fineness) * self.deviation) * (1 + fineness) / 2
        spacing = self.scale / (1.6 + fineness)
        w, weights = score_density(
            block.link, block.label, block.variance, block.cross, block.signal, spacing, fineness
        )
        require_small(len(w) * period / self.scale)
        z = 2j * np.pi * np.arange(0, reach(fineness) / (2 * np.pi * self.scale), 1 / period)
        series = weights @ np.exp(-np.outer(w, z)) * np.where(z == 0, 1, 2) / period
        count = 2 + np.flatnonzero(np.abs(series[0]) >= 1e-11 / fineness**4 * np.abs(series[0, 0]))[-1]
        z, series = z[:count], series[:, :count]
        for i, (row, prox) in enumerate(zip(self.rows, self.proxes, strict=True)):
            if push := abs(block.step * row.gain * row.weight):  # a panel of noise must not move w by much
                slopes = np.arange(-period, period, 3 * self.scale / fineness) / push
                self.cuts[i] = np.union1d(prox.edges, np.interp(slopes, prox.slopes, prox.x))
        *found, mass = integral(lambda t: self.integrands(t, z, series, [*products, ()]), edges, fineness)
        if fineness >= 1 and not abs(block.chance * (mass - weights[0].sum())) < 1e-7 + 1e-3 / fineness**11:
            raise ArithmeticError("the quadrature lost a part of the probability")
        return np.array(found)

    def integrands(self, t: Array, z: Array, series: Array, products: Sequence[tuple[Sum, ...]]) -> Array:
        """At each t, the mean over the rows of each product, times the density of w and dw/dt."""
        groups, nodes, step = self.block.groups, self.nodes(t), self.block.step

        def waves(x: Array) -> Array:
            """exp(z * x), as powers of its first harmonic."""
            require_small(len(x) * len(z))
            return np.vander(np.exp(z[1] * x), len(z), increasing=True)

        @cache
        def mean(total: Sum) -> Array:
            """Over infinitely many rows it is certain, given t."""
            parts = ((group, x) for group, types in zip(groups, nodes, strict=True) if group.averaged for x in types)
            return sum((group.size * (x.weights @ total.summand(x.a)) for group, x in parts), 0 * t)

        finite = [types for group, types in zip(groups, nodes, strict=True) if not group.averaged]
        tables = [[waves(-step * x.a.gain * x.a.g).view(float) for x in types] for types in finite]
        shared = waves(t - step * mean(Sum(lambda a: a.gain * a.g)))

        @cache
        def bracket(j: int, sums: tuple[Sum, ...]) -> Array:
            """The mean over one row of group j of these summands, times that row's factor of exp(z * w)."""
            weighted = (math.prod((x.summand(a) for x in sums), start=weights) for weights, a in finite[j])
            return np.sum([x @ table for x, table in zip(weighted, tables[j], strict=True)], axis=0).view(complex)

        @cache
        def moment(sums: tuple[Sum, ...], sizes: tuple[int, ...]) -> Array:
            """The first sum takes its term from some row, and each other sum from that row or from the rest."""
            if not sums:
                return math.prod((bracket(j, ()) ** size for j, size in enumerate(sizes)), start=shared)
            total = 0 * shared
            for j, same in itertools.product(np.flatnonzero(sizes), np.ndindex(*[2] * len(sums[1:]))):
                here = (sums[0], *itertools.compress(sums[1:], same))
                rest = tuple(x for x, taken in zip(sums[1:], same, strict=True) if not taken)
                fewer = (*sizes[:j], sizes[j] - 1, *sizes[j + 1 :])
                total += sizes[j] * bracket(j, here) * moment(rest, fewer)
            return total

        def integrand(product: tuple[Sum, ...]) -> Array:
            sums = tuple(x for x in product if x not in (psi, damping) and not x.averaged)
            sizes = tuple(round(group.size) for group in groups if not group.averaged)
            terms = moment(sums, sizes)
            if damping not in product:
                terms = terms * (1 + step * mean(damping))[:, None] + step * moment((*sums, damping), sizes)
            return math.prod((mean(x) for x in product if x.averaged), start=(terms @ series[int(psi in product)]).real)

        return np.array([integrand(product) for product in products])
