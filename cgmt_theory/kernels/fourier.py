"""The density of the shared score w₀ as a sum of exponentials."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.special import ndtr

from ..basics.inputs import Array, frozen
from .grids import WINDOW_EDGE, Window
from .labels import LabelledScore
from .quadrature import TAIL, require_affordable

_BATCH = 60_000  # complex numbers in one array, to stay in cache
_MAX_WORK = 3e6  # pairs of a t and a frequency
_SMALLEST_TERM = (1e-6, 1e-12, 1e-14)  # by level


class Series:
    """On the window, density(w) = Re Σⱼ cⱼ·exp(zⱼ·(w − centre)), with zⱼ = damping + 2πi·j/period.

    `coefficients` has a row for the density weighted by the link, and one for that by its slope.
    """

    def __init__(self, score: LabelledScore, window: Window, level: int, nodes: int) -> None:
        period = window.period * (1 + 0.12 * max(level - 1, 0))  # so that comparing levels tests it too
        self.centre, self.damping, self.spacing = window.centre, window.damping, 2 * math.pi / period
        sharpest = score.sharpest
        bandwidth = (TAIL if level else 5.0) * math.hypot(1 / sharpest, 1 / window.taper)
        half = math.ceil(bandwidth * period / (2 * math.pi)) + 1
        require_affordable(half, _MAX_WORK)
        offsets = period * _turns(half)
        densities = score.density(window.centre + offsets if window.centre else offsets, level)
        densities *= np.exp(-window.damping * offsets - math.log(half)) if window.damping else 1 / half
        if window.taper < math.inf:
            middle = window.period / 2 - WINDOW_EDGE * window.taper / 2
            densities *= ndtr((middle - offsets) / window.taper) * ndtr((middle + offsets) / window.taper)
        series = np.fft.rfft(densities)[:, :-1]
        series[:, 0] /= 2
        negligible = (1e-40 if window.damping else 1e-7) / math.sqrt(score.variance * max(score.signal, 1))
        sizes = np.abs(series)
        _, needed = (sizes > _SMALLEST_TERM[min(level, 2)] * (sizes[:, :1] + negligible)).nonzero()
        self.coefficients = series[:, : 1 + max(needed.tolist(), default=0)]
        require_affordable(nodes * self.coefficients.shape[1], _MAX_WORK)

    def runs(self, x: Array) -> Iterator[tuple[Array, Array]]:
        """For runs of j: their coefficients, and exp(zⱼ·x) − 1, which is accurate for small x."""
        total, count = self.coefficients.shape[1], max(_BATCH // len(x), 16)
        growth = np.expm1(self.damping * x)[:, None] if self.damping else 0.0
        for start in range(0, total, count):
            # One tangent of half the angle gives the sine and the cosine, at a tenth of the cost of either.
            tangent = np.tan(x[:, None] * (np.arange(start, min(start + count, total)) * (self.spacing / 2)))
            table = np.empty(tangent.shape, dtype=complex)
            table.imag = sine = tangent * (2 * growth + 2) / (tangent * tangent + 1)
            table.real = growth - tangent * sine
            yield self.coefficients[:, start : start + count], table


@lru_cache(maxsize=64)
def _turns(half: int) -> Array:
    """Equal steps round one period, in the order of the FFT."""
    return frozen(np.fft.fftfreq(2 * half))


def falling_powers(minus_one: Array, k: int, order: int, factor: Array | float) -> list[Array | float]:
    """factor·(1 + minus_one)^(k − r) for r = 0, …, order; zero for r > k, where no term needs it."""
    one, lowest = minus_one + 1, max(k - order, 0)
    if lowest < 256:  # by squaring, which is thrice as fast as NumPy's complex power
        square = one
        for place in range(lowest.bit_length()):
            square = square * square if place else one
            factor = factor * square if lowest >> place & 1 else factor
    else:  # NumPy's complex log1p loses the digits that a large k brings back
        real, imaginary = minus_one.real, minus_one.imag
        logarithm = np.empty_like(one)
        logarithm.real = np.log1p(np.maximum(real * (2 + real) + imaginary * imaginary, -1 + 1e-16)) * (lowest / 2)
        logarithm.imag = np.arctan2(imaginary, one.real) * lowest
        factor = factor * np.exp(logarithm)
    powers = [factor]
    while len(powers) < min(order, k) + 1:
        powers.append(powers[-1] * one)
    return powers[::-1] + [0.0] * (order + 1 - len(powers))
