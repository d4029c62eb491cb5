"""Finds, by running it, a function that does not treat each row independently. No test of single blocks sees that."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ..basics.inputs import Array
from ..errors import NotCovered

Augment = Callable[[Array, Generator], Array]

_CERTAIN = 5.0  # standard errors before a difference counts
_MAX_SHARED = 0.01  # the share of the fresh variance that may be common to several rows


def require_separate_rows(augment: Augment, rows: Array) -> None:
    """Refuse a function that neither theory nor simulation can use: it mixes rows, or repeats its draws."""
    if _reproducible(augment, rows) and sum(_mixes(augment, rows, seed) for seed in range(5)) > 2:
        raise NotCovered(
            "the Sampled function mixes different rows. It gets all rows at once, as a 2-D array, and must treat "
            "each by itself: write x[:, ::-1] and not x[::-1], and give axis=1 to reductions. For mixup use Mixup"
        )
    if _too_close(augment, rows, lambda first, second: first - second):
        raise NotCovered(
            "the Sampled function repeats its draws in every call, as one that seeds its own generator does, or "
            "treats a row by its place among all the rows; draw all its randomness from the rng that it is given"
        )


def require_separate_draws(augment: Augment, rows: Array) -> None:
    """Refuse a function that only simulation can use: its draws cannot be seeded, or serve several rows."""
    if not _reproducible(augment, rows):
        raise NotCovered(
            "the Sampled function gives different results for the same rows and rng, so it cannot be checked or "
            "seeded; draw all its randomness from the rng that it is given"
        )
    if _too_close(augment, rows, lambda first, _: first - np.roll(first, 1, axis=0)):
        raise NotCovered(
            "the Sampled function shares one draw among the rows of a call, so the blocks are not independent and "
            "two moments do not decide the risk; draw for each row separately, or use simulate(model)"
        )


def _reproducible(augment: Augment, rows: Array) -> bool:
    once, again = (augment(rows, np.random.default_rng(0)) for _ in range(2))
    return np.allclose(once, again, rtol=1e-9, atol=0)


def _mixes(augment: Augment, rows: Array, seed: int) -> bool:
    """Whether, with the same draws, a change to some rows moves the others."""
    changed = np.random.default_rng(seed).random(len(rows)) < 0.5
    # A small change may be lost in rounding to a grid; a large one may alter how many numbers are drawn.
    for factor in (-2, 1 + 1e-7):
        first, second = np.random.default_rng(seed), np.random.default_rng(seed)
        before, after = augment(rows, first), augment(np.where(changed[:, None], factor * rows, rows), second)
        if first.random() == second.random():
            break
    return bool(np.abs(after - before)[~changed].max() > 1e-12 * np.abs(before).max())


def _too_close(augment: Augment, rows: Array, difference: Callable[[Array, Array], Array]) -> bool:
    """Whether the copies that `difference` pairs, in two calls on one repeated row, are closer than unrelated ones."""
    rng, shortfalls, scale = np.random.default_rng(0), [], 0.0
    for row in rows:
        repeated = np.tile(row, (8, 1))
        first, second = augment(repeated, rng), augment(repeated, rng)
        unrelated = np.mean((first - np.roll(second, 1, axis=0)) ** 2)
        shortfalls.append(unrelated - np.mean(difference(first, second) ** 2))
        scale += (unrelated + 1e-12 * np.mean(first**2)) / len(rows)
    return bool(np.mean(shortfalls) - _CERTAIN * np.std(shortfalls) / math.sqrt(len(rows)) > _MAX_SHARED * scale)
