"""Detects, by running it, a function whose effect two moments do not decide. See docs/validity.md."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..basics.inputs import Array
from ..errors import NotCovered

Augment = Callable[..., Array]  # (rows, optionally a generator) → rows
Originals = Callable[[int], Array]

_CERTAIN = 5.0  # standard errors before any statistic counts
MAX_MEAN = 1e-3  # ‖E φ(x)‖² over E‖φ(x)‖²
MAX_SHARED = 0.01  # share of the fresh variance that the rows of one call have in common
# The relative variance of a norm or inner product, beyond what Gaussian rows would have, may be at most
# the first number plus the second over the effective dimension; that covers local effects of order 1/p.
MAX_STEERING = {"norm": (0.004, 1.0), "inner product": (0.004, 1.0), "distance": (0.04, 3.0)}

SURROGATE_REMEDY = "use simulate(model), or solve(model.surrogate()) for the Gaussian model with the same moments"


def require_moments_suffice(augment: Augment, originals: Originals) -> None:
    _require_separate_rows(augment, originals(24))
    _require_separate_draws(augment, originals)
    p = originals(1).shape[1]
    rows = originals(max(3_000_000 // p, 3000))
    first, second = augment(rows), augment(rows)
    _require_centred(first, second)
    _require_concentration(first, second)


def _require_separate_rows(augment: Augment, rows: Array) -> None:
    """With the same draws, nudging some rows must leave the others as they were."""
    moved = 0
    for seed in range(5):
        once, again = (augment(rows, np.random.default_rng(seed)) for _ in range(2))
        if not np.allclose(once, again, rtol=1e-9, atol=0):
            raise NotCovered(
                "the function gives different results for the same rows and rng, so it cannot be checked or "
                "seeded; draw all its randomness from the rng that it is given"
            )
        nudged = np.random.default_rng(seed).random(len(rows)) < 0.5
        changed = augment(rows * (1 + 1e-3 * nudged[:, None]), np.random.default_rng(seed))
        moved += np.abs(changed - once)[~nudged].max() > 1e-10 * np.abs(once).max()
    if moved > 2:
        raise NotCovered(
            "the function mixes different rows, as mixup does, so the blocks are not independent and two "
            "moments do not decide the risk; use simulate(model)"
        )


def _require_separate_draws(augment: Augment, originals: Originals) -> None:
    """Two copies of a row must be no closer within one call than across two calls."""
    gaps, scales = [], []
    for _ in range(150):
        rows = np.repeat(originals(1), 16, axis=0)
        first, second = augment(rows), augment(rows)
        within = (first.var(0, ddof=1) + second.var(0, ddof=1)).sum() / 2
        across = (first.var(0) + second.var(0) + (first.mean(0) - second.mean(0)) ** 2).sum() / 2
        gaps.append(across - within)
        scales.append(within + 1e-12 * (first**2).sum())
    if _exceeds(np.array(gaps), MAX_SHARED * np.mean(scales)):
        raise NotCovered(
            "the function shares one draw among the rows of a call, so the blocks are not independent and two "
            "moments do not decide the risk; draw for each row separately, or use simulate(model)"
        )


def _require_centred(first: Array, second: Array) -> None:
    half = len(first) // 2
    mean = (first + second) / 2
    along = mean[:half] @ mean[half:].mean(0)  # unbiased for the squared norm of the mean
    energy = (first**2).sum(1).mean()
    if along.mean() - _CERTAIN * math.sqrt(2 / half) * along.std() > MAX_MEAN * energy:
        raise NotCovered(
            f"the augmented rows have a non-zero mean ({along.mean() / energy:.1%} of their energy), so two moments "
            f"do not decide the risk; subtract it in the function, {SURROGATE_REMEDY}, centred"
        )


def steering(first: Array, second: Array) -> dict[str, tuple[float, float, float]]:
    """For each statistic: its excess relative variance, the standard error of that, and the dimension."""
    gap = first - second
    pairs = {"norm": (first, first), "inner product": (first, second), "distance": (gap, gap)}
    found = {}
    for name, (left, right) in pairs.items():
        if (energy := (left**2).sum(1).mean()) <= 1e-20 * (first**2).sum(1).mean() or not energy:
            continue
        products = left * right
        products -= products.mean(0)
        # Each coordinate's own fourth cumulant is harmless and of order 1/p, so only cross terms count.
        observed = products.sum(1) ** 2 - (products**2).sum(1)
        half = len(left) // 2
        direct = _cross_terms(left[:half], left[half : 2 * half], right[:half], right[half : 2 * half])
        swapped = _cross_terms(left[:half], right[half : 2 * half], right[:half], left[half : 2 * half])
        excess = (observed[:half] + observed[half : 2 * half]) / 2 - direct - swapped
        dimension = energy**2 / ((left[:half] * left[half : 2 * half]).sum(1) ** 2).mean()
        found[name] = (excess.mean() / energy**2, excess.std() / (math.sqrt(half) * energy**2), dimension)
    return found


def _cross_terms(a: Array, b: Array, c: Array, d: Array) -> Any:
    """(a·b)(c·d) without its terms in one coordinate: for independent rows, Wick's pairings."""
    one, other = a * b, c * d
    return one.sum(1) * other.sum(1) - (one * other).sum(1)


def steering_limit(name: str, dimension: float) -> float:
    constant, local = MAX_STEERING[name]
    return constant + local / dimension


def _require_concentration(first: Array, second: Array) -> None:
    for name, (excess, error, dimension) in steering(first, second).items():
        if excess - 3 * error > steering_limit(name, dimension):
            raise NotCovered(
                f"a few random numbers steer a whole copy (the {name} of copies has an excess relative variance "
                f"of {excess:.2g}), so two moments do not decide the risk; list the choices in OneOf, "
                f"{SURROGATE_REMEDY}"
            )


def _exceeds(values: Array, limit: float) -> bool:
    return bool(values.mean() - _CERTAIN * values.std() / math.sqrt(len(values)) > limit)
