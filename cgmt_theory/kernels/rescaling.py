"""Rows without noise whose gain is drawn from a continuous law.

At each t such a row meets the loss's bend at another gain, so no one rule over the gain serves. Its margin is the
variable of integration instead, as it is for a row with noise.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, xlog1py, xlogy

from ..basics.inputs import Array
from ..basics.variables import FROM_NORMAL
from .quadrature import GAUSSIAN_WIDTH, accumulated, on_each, panel_edges, require_affordable
from .smoothing import Rule, Smoothing

_MOST_NODES = 1e6  # over all t; each takes about a kilobyte
_QUANTILES = np.linspace(-7, 7, 11)  # of a standard normal
# Up to a constant, with the parameters of `FROM_NORMAL`.
LOG_DENSITIES: dict[str, Callable[..., Array]] = {
    "Normal": lambda x, mean, deviation: -0.5 * ((x - mean) / deviation) ** 2,
    "Uniform": lambda x, low, high: 0 * x,
    "LogNormal": lambda x, mean, deviation: -0.5 * ((np.log(x) - mean) / deviation) ** 2 - np.log(x),
    "Exponential": lambda x, rate: -rate * x,
    "Laplace": lambda x, mean, scale: -np.abs(x - mean) / scale,
    "Logistic": lambda x, mean, scale: log_expit((x - mean) / scale) + log_expit((mean - x) / scale),
    "Gamma": lambda x, shape, scale: xlogy(shape - 1, x) - x / scale,
    "Beta": lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x),
}


def panels_of(family: str, numbers: Sequence[float]) -> Array | None:
    """Edges between which the law's density is smooth, and that leave out next to none of it; None if it has a pole."""
    if family == "Beta" and min(numbers) < 1 or family == "Gamma" and numbers[0] < 1:
        return None
    if family == "Uniform":
        return np.array(numbers, dtype=float)
    return np.unique(FROM_NORMAL[family](_QUANTILES, *numbers))


class Rescaling(NamedTuple):
    """The law of a row's gain, in which its mean has the slope `pull`. The gain is at `place` among its values."""

    edges: Array
    log_density: Callable[[Array], Array]
    pull: float
    place: int

    def rules(self, smoothing: Smoothing, gain: float, margins: Array, levers: Array, nodes: int) -> Iterator[Rule]:
        """For the t at which a row with this `gain` has these margins, whose slopes in the gain are `levers`."""
        count = int(smoothing.phase * (self.edges[-1] - self.edges[0]) / GAUSSIAN_WIDTH)
        require_affordable(len(margins) * count * nodes, _MOST_NODES)
        gains = np.union1d(self.edges, np.linspace(self.edges[0], self.edges[-1], count + 2))
        levers = np.copysign(np.maximum(np.abs(levers), 1e-9 * np.abs(margins) + 1e-100), levers)[:, None]
        own = margins[:, None] + levers * (gains - gain)
        losses = panel_edges(smoothing.x, accumulated(smoothing.needs), smoothing.corners)
        require_affordable(len(margins) * len(losses), 10 * _MOST_NODES)
        edges = np.sort(np.hstack([own, np.clip(losses, own.min(1, keepdims=True), own.max(1, keepdims=True))]))
        used = edges[:, 1:] > edges[:, :-1]
        counts = used.sum(1)
        require_affordable(counts.sum() * nodes, _MOST_NODES)
        for panels in np.unique(counts):
            rows = np.flatnonzero(counts == panels)
            x, lengths = on_each(edges[rows, :-1][used[rows]], edges[rows, 1:][used[rows]], nodes)
            x = x.reshape(len(rows), -1)
            drawn = np.clip(gain + (x - margins[rows, None]) / levers[rows], gains[0], gains[-1])
            logs = self.log_density(drawn)
            weights = np.exp(logs - logs.max(1, keepdims=True)) * lengths.reshape(x.shape)
            yield Rule(rows, x, weights / weights.sum(1, keepdims=True), drawn)
