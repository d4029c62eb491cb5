"""The law of a label given a Gaussian score, and the test error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .quadrature import Array, Function, gaussian_rule, integral, line_edges, require_small


class Link(NamedTuple):
    """P(y = +1) = function(s + offset) for the latent s. It jumps or turns sharply only at `breaks`."""

    function: Function
    offset: float = 0
    breaks: Sequence[float] = ()


def label_chance(link: Link, y: int, means: Array, variance: float, fineness: float) -> Array:
    """E P(y | s) and E dP(y | s)/ds, for s ~ N(mean, variance). The second is by Stein's lemma."""
    means, variance = means + link.offset, max(variance, 1e-200)  # so that a jump of the link counts by half
    edges, found = line_edges(link.breaks, fineness), []
    for part in np.array_split(means, 1 + len(means) // 200):
        s, weights = gaussian_rule(part, variance, edges, fineness)
        chances = link.function(s) if y > 0 else 1 - link.function(s)
        found.append([weights @ chances, (weights * (s - part[:, None])) @ chances / variance])
    return np.hstack(found)


def label_slope(link: Link, signal: float, fineness: float) -> float:
    """E[y s]/Var s."""
    return 2 * label_chance(link, 1, np.zeros(1), signal, 2 * fineness)[1, 0]


def score_density(
    link: Link | None, y: int, variance: float, cross: float, signal: float, spacing: float, fineness: float
) -> tuple[Array, Array]:
    """A trapezoid rule for w ~ N(0, variance), where Cov[w, s] = cross and Var s = signal.

    Returns w, and its weights times P(y | w) and times E[dP(y | s)/ds | w]. With no link the label is certain.
    """
    count = np.ceil((7 + fineness) * np.sqrt(variance) / spacing)
    require_small(300 * count)
    w = spacing * np.arange(-count, count + 1)
    weights = spacing * np.exp(-(w**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    if link is None:
        return w, weights * [[1], [0]]
    return w, weights * label_chance(link, y, w * cross / variance, signal - cross**2 / variance, fineness)


def finest_scale(link: Link | None, variance: float, cross: float, signal: float, fineness: float) -> float:
    """On which that density varies: the deviation of w given s, where a smooth link blurs s a little."""
    blur = 0.5 / fineness**2 if link and not link.breaks else 0
    return np.sqrt(max(variance - cross**2 / (signal + blur or 1), 1e-8 * variance))


def error_rates(wrong: Sequence[float], shares: Sequence[float], best: float) -> dict[str, float]:
    """From P(y, wrong prediction) and P(y), for y = +1 and -1. The excess is over `best`."""
    positive, negative = np.divide(wrong, shares)
    rates = {"test_error": sum(wrong), "excess_error": sum(wrong) - best, "balanced_error": (positive + negative) / 2}
    return rates | {"positive_error": positive, "negative_error": negative}


def latent_errors(
    link: Link, intercept: float, overlap: float, variance: float, signal: float, fineness: float
) -> dict[str, float]:
    """A test score is N(intercept, variance), and has the covariance `overlap` with a latent of variance `signal`."""

    def wrong(y: int, mean: float, cross: float, deviation: float) -> float:
        boundary, along = np.clip(-mean / deviation, -12, 12), cross / deviation

        def density(z: Array) -> Array:
            chance = label_chance(link, y, along * z, signal - along**2, 2 * fineness)[0]
            return chance * (y * (z - boundary) < 0) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)

        turns = np.clip([boundary, *((np.array([0, *link.breaks]) - link.offset) / (along or 1))], -12, 12)
        steps = np.append(0, 4.0 ** np.arange(-9, 1))
        edges = np.union1d(np.arange(-12, 13, 2), np.add.outer(turns, [*steps, *-steps]))
        return integral(density, edges, 2 * fineness)[0]

    found = [wrong(y, intercept, overlap, np.sqrt(variance) + 1e-150) for y in (1, -1)]
    best = sum(wrong(y, link.offset, signal, np.sqrt(signal) + 1e-150) for y in (1, -1))  # the rule of beta*
    return error_rates(found, [label_chance(link, y, np.zeros(1), signal, 2 * fineness)[0, 0] for y in (1, -1)], best)


class Cluster(NamedTuple):
    """With this chance a test point has this label, and the score intercept + N(mean, variance)."""

    chance: float
    label: int
    mean: float
    variance: float


def cluster_errors(clusters: Sequence[Cluster], intercept: float, best: float) -> dict[str, float]:
    chances, labels, means, variances = np.transpose(clusters)
    wrong = chances * special.ndtr(-labels * (intercept + means) / np.sqrt(variances + 1e-300))
    return error_rates([wrong[labels == y].sum() for y in (1, -1)], [chances[labels == y].sum() for y in (1, -1)], best)
