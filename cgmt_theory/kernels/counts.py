"""Sums over how many rows of a block draw each type."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.special import factorial, gammaln, xlog1py, xlogy

from .case import Group
from .row_types import RowType

_COUNT_NODES = (4, 10, 13, 17, 24, 32, 40)  # by level, for the number of tied rows
_FEW_WAYS, _MANY_WAYS = 16, 100


class Way(NamedTuple):
    """With this chance, a group's rows turn out to be these groups."""

    chance: float
    groups: list[Group]


def ways_to_draw(groups: list[Group], spiky: bool) -> list[list[Way]]:
    """For each group, the ways in which its rows draw their types, if listing them pays.

    It does for a lone row, and for a few rows without noise, which leave nothing random but the shared score.
    It does for more if the density of t is `spiky`, with a narrow peak for each way.
    """
    whole = [[Way(1.0, [group])] for group in groups]
    drawing = [x for x in groups if len(x.rows) > 1 and not x.averaged]
    if not drawing:
        return whole
    lone = len(groups) == 1 and groups[0].size == 1
    plain = not any(row.noisy or row.rescaling for group in groups for row in group.rows)
    count = math.prod(math.comb(round(x.size) + len(x.rows) - 1, len(x.rows) - 1) for x in drawing)
    if not (lone or count <= (_MANY_WAYS if plain and spiky else _FEW_WAYS if plain or spiky else 0)):
        return whole
    return [list(_ways(group)) if group in drawing else kept for group, kept in zip(groups, whole, strict=True)]


def _ways(group: Group) -> Iterator[Way]:
    size, rows = round(group.size), group.rows
    for drawn in map(Counter, itertools.combinations_with_replacement(range(len(rows)), size)):
        logs = (count * math.log(rows[i].chance) - math.lgamma(count + 1) for i, count in drawn.items())
        parts = [Group(count, False, [rows[i]._replace(chance=1.0)]) for i, count in drawn.items()]
        yield Way(math.exp(math.lgamma(size + 1) + sum(logs)), parts)


class Split(NamedTuple):
    """With this chance, a group's tied rows have this total weight, and the `rest` of it is left."""

    chance: float
    weight: float
    rest: Group


def tied_counts(count: float, averaged: bool, types: list[RowType], level: int) -> list[Split]:
    share = sum(x.row.chance for x in types if x.tied)
    rows = [x.row._replace(chance=x.row.chance / (1 - share)) for x in types if not x.tied]
    if not share or not rows:
        return [Split(1.0, share * count * types[0].row.weight, Group(count, averaged, rows))]
    rule = _binomial_rule(round(count), share, _COUNT_NODES[level])
    return [Split(chance, tied * types[0].row.weight, Group(count - tied, False, rows)) for tied, chance in rule]


@lru_cache(maxsize=256)
def _binomial_rule(trials: int, share: float, nodes: int) -> list[tuple[int, float]]:
    """Whole numbers, with weights that sum the smooth functions of a count as the binomial law does."""
    mean, deviation = trials * share, math.sqrt(trials * share * (1 - share))
    low, high = max(math.floor(mean - 9 * deviation - 12), 0), min(math.ceil(mean + 9 * deviation + 12), trials)
    counts = np.arange(low, high + 1, 1 + int(deviation / 20), dtype=float)
    logs = xlogy(counts, share) + xlog1py(trials - counts, -share) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    chances = np.exp(logs - logs.max())
    counts, chances = counts[chances > 1e-14], chances[chances > 1e-14] / chances.sum()
    if len(counts) > nodes + 1:
        # Empirical interpolation of polynomials, and of functions that are singular beyond either end.
        distances, degrees = np.geomspace(0.3, 3 * trials, 24)[:, None], np.arange(nodes)[:, None]
        poles = 1 / np.vstack([counts + distances, trials - counts + 2 + distances])
        powers = ((counts - mean) / (10 * deviation + 30)) ** degrees / factorial(degrees)
        scales = chances**0.8
        family = np.vstack([poles / (poles @ chances)[:, None], powers]) * scales
        basis = np.linalg.svd(family, full_matrices=False)[2][:nodes]
        chosen = np.sort(qr(basis, pivoting=True, mode="r")[1][:nodes])
        weights = np.linalg.solve(basis[:, chosen], basis @ (chances / scales)) * scales[chosen]
        counts, chances = counts[chosen], weights / weights.sum()
    return list(zip(counts.astype(int).tolist(), chances.tolist(), strict=True))
