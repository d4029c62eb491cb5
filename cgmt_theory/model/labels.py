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
    """E function(z, P(y = +1 | z)), for the latent deviation·z. `steep` lists the z at which `function` turns."""
    positive = probability_link(link)
    turns = [(at - offset) / deviation for at in (0, *positive.breaks)] if deviation else []
    edges = np.union1d(np.linspace(-12, 12, 25), np.clip([*turns, *steep], -12, 12))
    return normal_means(lambda _, z: function(z, positive.value(deviation * z + offset)), 1, 1e-14, edges)[0, :, 0]
