"""Blocks whose rows become independent, given t, only after conditioning on something more."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from .blocks import Block, Group, Row
from .labels import label_chance
from .quadrature import Array, discrete_rule, normal_rule, require_small


def latent_rule(sharpness: float, fineness: float) -> Iterator[tuple[float, float]]:
    """Over N(0, 1), for a function that varies on the scale 1/sqrt(sharpness)."""
    nodes = (2 + 7.5 / np.log1p(1 / sharpness)) * fineness**0.6 if sharpness else 1
    require_small(nodes * 1e4)
    return zip(*normal_rule(nodes), strict=True)


def binomial_draws(trials: int, share: float, nodes: float) -> list[tuple[int, float]]:
    """If the counts are many, those next to the nodes of a Gauss rule, with weights that interpolate the rest."""
    counts = np.arange(trials + 1)
    chances = np.diff(special.bdtr(counts, trials, share), prepend=0)
    roots, chances = np.sqrt(counts[chances > 1e-14] + 1), chances[chances > 1e-14]
    at = np.sqrt(np.unique(np.round(discrete_rule(roots, chances, nodes)[0] ** 2)))
    lagrange = (np.prod((roots[:, None] - at[at != x]) / (x - at[at != x]), axis=1) for x in at)
    return [(round(x**2) - 1, chances @ values) for x, values in zip(at, lagrange, strict=True)]


def with_tied_rows(
    block: Block, tied: Row, shares: Sequence[tuple[float, float, float]], cross: float, signal: float, fineness: float
) -> Iterator[Block]:
    """The unchanged rows of a block are one row, `tied`, with their weights summed.

    For each group, `shares` has its size, the chance that a row is unchanged, and the weight of such a row.
    The tied row's noise has the covariance `cross` with a part of the latent whose variance is `signal`.
    The two are independent given a standard normal that is equally correlated with both.
    """
    correlation = abs(cross) / np.sqrt(tied.variance * signal) if cross else 0
    in_noise, in_latent = correlation * tied.variance, correlation * signal
    score = tied.variance + tied.gain**2 * block.variance
    sharpness = in_noise / (score - in_noise) + in_latent / (block.signal - in_latent) if cross else 0
    rules = [binomial_draws(round(size), share, 8 * fineness**0.6) for size, share, _ in shares]
    for (point, chance), *counts in itertools.product(latent_rule(sharpness, fineness), *rules):
        groups, weight = [], 0.0
        for group, (_, share, each), (count, probability) in zip(block.groups, shares, counts, strict=True):
            chance, weight = chance * probability, weight + count * each
            if group.rows and group.size > count:
                rows = [row._replace(chance=row.chance / (1 - share)) for row in group.rows]
                groups.append(group._replace(size=group.size - count, rows=rows))
        mean = tied.mean + np.sign(cross) * np.sqrt(in_noise) * point
        row = tied._replace(mean=mean, variance=tied.variance - in_noise, weight=weight)
        yield block._replace(
            groups=[*groups, Group(1, [row])] if weight else groups,
            chance=block.chance * chance,
            link=block.link and block.link._replace(offset=block.link.offset + np.sqrt(in_latent) * point),
            signal=block.signal - in_latent,
        )


def with_own_labels(
    block: Block, cross: float, signal: float, weights: Mapping[int, float], fineness: float
) -> Iterator[Block]:
    """Each row has its own label, and its latent is gain times the block's plus a part of variance `signal`.

    That part has the covariance `cross` with the row's noise. Given the block's latent the labels are independent.
    """
    assert block.link is not None
    row, deviation = block.groups[0].rows[0], np.sqrt(block.signal)
    loading, noise = block.cross / (deviation or 1), np.sqrt(row.variance) * np.linspace(-14, 14, round(900 * fineness))
    sharpness = row.gain**2 * block.signal / (signal or 1) * np.sqrt(sum(x.size for x in block.groups)) * 2

    def interpolated(spline: CubicSpline, x: Array) -> Array:
        chance, slope = spline(np.clip(x, noise[0], noise[-1]))
        return np.array([np.maximum(chance, 1e-100), slope])

    for point, chance in latent_rule(sharpness, fineness):
        means, rows = row.gain * deviation * point + noise * cross / row.variance, []
        for y in (1, -1):
            table = label_chance(block.link, y, means, signal - cross**2 / row.variance, fineness)
            labelled = partial(interpolated, CubicSpline(noise, table, axis=1))
            rows.append(row._replace(mean=row.mean + row.gain * loading * point, label=y, labelled=labelled))
        groups = [
            Group(group.size, [x._replace(weight=group.rows[0].weight * weights[x.label]) for x in rows])
            for group in block.groups
        ]
        yield Block(groups, block.variance - loading**2, block.step, block.chance * chance)
