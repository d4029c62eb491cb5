"""The expectation of a user's loss of a new point's score and latent."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from ..basics.functions import Own, stabilise, to_numpy
from ..basics.integration import normal_means
from ..basics.substitution import substitute
from ..errors import InvalidInput


def expected_loss(
    loss: Any, values: Mapping[str, float], overlap: float, variance: float, signal: float, intercept: float
) -> float:
    """E loss(score, latent) for a jointly Gaussian pair, in which the score has the mean `intercept`."""
    score, latent = Own("score", real=True), Own("latent", real=True)
    if not isinstance(loss, sp.Basic):
        try:
            inspect.signature(loss).bind(score, latent)
            loss = sp.sympify(loss(score, latent), strict=True)
        except (TypeError, AttributeError, sp.SympifyError) as error:
            raise InvalidInput(f"loss must be a SymPy function of (score, latent): {error}") from None
    loss = substitute(loss, {**values, "score": score, "latent": latent})
    if unknown := loss.free_symbols - {score, latent}:
        raise InvalidInput(f"loss may hold the symbols score and latent, but also has {unknown.pop()}")
    function = to_numpy([score, latent], stabilise(loss))
    deviation = math.sqrt(signal)
    along = overlap / deviation if deviation else 0.0
    across = math.sqrt(max(variance - along**2, 0))
    edges = np.linspace(-9.1, 9.2, 8)

    def given_latent(_: Any, z: Any) -> Any:
        def at(i: Any, other: Any) -> Any:
            return np.broadcast_to(
                function(intercept + along * z.flat[i] + across * other, deviation * z.flat[i]), other.shape
            )[None]

        return normal_means(at, z.size, 1e-11, edges)[0].reshape(1, *z.shape)

    return float(normal_means(given_latent, 1, 1e-9, edges)[0, 0, 0])
