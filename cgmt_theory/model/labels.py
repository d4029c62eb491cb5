"""Means over a Gaussian latent and the label that it gives."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import sympy as sp

from ..basics.inputs import Array
from ..basics.integration import normal_means
from .losses import margins, probability_link


def positive_chance(link: sp.Expr, latents: Array) -> Array:
    """P(y = +1) for each latent + offset. Exactly at a jump of the link it is the mean of both sides."""
    function = probability_link(link)
    if not function.breaks:
        return function.value(latents)
    return (function.value(latents) + function.value(np.nextafter(latents, -np.inf))) / 2


@lru_cache(maxsize=256)
def is_symmetric(link: sp.Expr) -> bool:
    """Whether opposite latents give opposite labels alike, so that without an offset the classes are equal."""
    latents = margins(probability_link(link)).clip(-300, 300)
    with np.errstate(all="ignore"):
        return bool(np.abs(positive_chance(link, latents) + positive_chance(link, -latents) - 1).max() < 1e-15)


def latent_means(
    function: Callable[[Array, Array], Array], link: sp.Expr, offset: float, deviation: float, *steep: float
) -> Array:
    """The means of the probabilities function(z, P(y = +1 | z)), for the latent deviation·z, to 1e-14.

    `steep` lists the z at which `function` turns.
    """
    turns = [(at - offset) / deviation for at in (0, *probability_link(link).breaks)] if deviation else []
    # Each possible jump gets a panel of its own, too thin to matter; the 1 makes the tolerance an absolute one.
    at = np.clip([*turns, *steep], -12, 12)[:, None]
    edges = (at + 2e-15 * (1 + np.abs(at)) * [-1, 1]).ravel().tolist()
    found = normal_means(lambda z: 1 + function(z, positive_chance(link, deviation * z + offset)), 1e-14, edges)
    return np.maximum(found - 1, 0)
