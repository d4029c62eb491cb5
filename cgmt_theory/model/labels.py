"""Means over a Gaussian latent and the label that it gives."""

from collections.abc import Callable

import numpy as np
import sympy as sp

from ..basics.inputs import Array
from ..basics.integration import normal_means
from .losses import probability_link


def latent_means(
    function: Callable[[Array, Array], Array], link: sp.Expr, offset: float, deviation: float, *steep: float
) -> Array:
    """The means of the probabilities function(z, P(y = +1 | z)), for the latent deviation·z, to 1e-14.

    `steep` lists the z at which `function` turns.
    """
    positive = probability_link(link)
    turns = [(at - offset) / deviation for at in (0, *positive.breaks)] if deviation else []
    # Each possible jump gets a panel of its own, too thin to matter; the 1 makes the tolerance an absolute one.
    at = np.clip([*turns, *steep], -12, 12)[:, None]
    edges = np.union1d(np.linspace(-12.1, 12.1, 22), at + 2e-15 * (1 + np.abs(at)) * [-1, 1])
    found = normal_means(lambda _, z: 1 + function(z, positive.value(deviation * z + offset)), 1, 1e-14, edges)
    return np.maximum(found[0, :, 0] - 1, 0)
