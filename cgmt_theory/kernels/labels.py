"""The label model, averaged over the latent given a Gaussian score.

By the symmetry of the data every label may be taken as +1, with weight f(s) = link(s) + 1 − link(−s).
Written as base + Σᵢ weightᵢ·Φ((s − centreᵢ)/scaleᵢ), its Gaussian averages are in closed form.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.special import ndtr, owens_t

from ..basics.functions import ARGUMENT, Sigmoid
from ..basics.gauss import gauss_rule
from ..basics.inputs import Array
from ..errors import TooLarge
from ..model.losses import probability_link
from .quadrature import LOG_WIDTH, TAIL, on_panels, steps

_COMPONENTS = (5, 16, 24, 36)  # of the logistic link, by level
_ROOT_2PI = math.sqrt(2 * math.pi)


class Mixture(NamedTuple):
    weights: Array
    centres: Array
    variances: Array


class LabelKernel:
    def __init__(self, expression: sp.Expr) -> None:
        self.link = probability_link(expression)
        jumps = np.array([right - left for left, right in self.link.jumps(0)])
        self.continuous = not (np.abs(jumps) > 1e-14).any()
        self._jumps = jumps
        self._by_level = [None if self.link.breaks else _as_mixture(self.link.expressions[0], n) for n in _COMPONENTS]
        self._exact = self._by_level[-1]
        self._panels = np.empty((0, 2)) if self._exact else self._resolving_panels()
        self._centres = sorted({0.0, *self.link.breaks, *(-at for at in self.link.breaks)})
        exact = self._exact
        self._narrowest = float(exact.variances[np.abs(exact.weights) > 1e-9].min()) if exact else 0.0
        self._typical = float(np.average(exact.variances, weights=np.abs(exact.weights))) / 2 if exact else 0.0

    def density(self, w: Array, overlap: float, variance: float, signal: float, level: int = 3) -> tuple[Array, Array]:
        """N(w; 0, variance) times E[f(s) | w], and times E[f′(s) | w]."""
        gaussian = np.exp(w * w * (-0.5 / variance)) / (_ROOT_2PI * math.sqrt(variance))
        if not signal:
            return gaussian, gaussian
        residual = _residual(overlap, variance, signal)
        weights, centres, variances = self._by_level[min(level, 3)] or self._mixture(residual, signal)
        scales = (variances + residual) ** -0.5
        z = ((overlap / variance) * w[:, None] - centres) * scales
        base = 1 - math.fsum(weights.tolist()) / 2
        mean = ndtr(z) @ weights + (base if base > 1e-14 else 0)
        return gaussian * mean, gaussian * (np.exp(-0.5 * z * z) @ (weights * scales / _ROOT_2PI))

    def slope(self, signal: float) -> float:
        """E f′(s), which is E[y·s]/signal."""
        return float(self.density(np.zeros(1), 0.0, 1.0, signal)[1][0]) * _ROOT_2PI

    def error_rate(self, overlap: float, variance: float, signal: float) -> float:
        """P(sign of the score ≠ y), by Owen's formula for a bivariate normal quadrant."""
        if not (overlap and variance and signal):
            return 0.5
        residual = max(signal - overlap**2 / variance, 0.0)
        weights, centres, variances = self._mixture(signal / 16, signal, residual)
        with np.errstate(divide="ignore"):
            slopes = overlap / np.sqrt(variance * (variances + residual))
        return 0.5 - float(weights @ owens_t(centres / np.sqrt(signal + variances), slopes))

    def sharpest(self, overlap: float, variance: float, signal: float) -> float:
        """The standard deviation of a Gaussian whose spectrum covers that of the density."""
        sharpness = overlap**2 / (variance * (_residual(overlap, variance, signal) + self._narrowest)) if signal else 0
        return math.sqrt(variance / (1 + sharpness))

    def variation(self, w: Array, overlap: float, variance: float, signal: float) -> Array:
        """The panels that E[f | w] needs between consecutive w."""
        if not (signal and overlap):
            return np.zeros(len(w) - 1)
        latent = w * (overlap / variance)
        width = 2.2 * math.sqrt(_residual(overlap, variance, signal) + self._typical)
        needs = [np.abs(steps(np.arcsinh((latent - centre) / width))) for centre in self._centres]
        return (needs[0] if len(needs) == 1 else np.max(needs, axis=0)) * (1.3 / LOG_WIDTH)

    def _mixture(self, smoothing: float, signal: float, near_zero: float | None = None) -> Mixture:
        """Good for averages over Gaussians of variance `smoothing`, or of `near_zero` next to 0."""
        if self._exact:
            return self._exact
        reach, width = (TAIL + 1) * math.sqrt(signal), 4 * math.sqrt(smoothing)
        centres, weights = [np.array(self.link.breaks)], [self._jumps]
        graded = math.sqrt(near_zero or 0) * np.sinh(np.arange(-20.0, 21))
        for low, high in np.clip(self._panels, -reach, reach):
            if high > low:
                if high - low > 2000 * width:
                    raise TooLarge("the classifier is too close to β* to integrate this link; use a built-in one")
                edges = np.linspace(low, high, 1 + math.ceil((high - low) / width))
                points, lengths = on_panels(np.union1d(edges, graded[(low < graded) & (graded < high)]), 16)
                centres.append(points)
                weights.append(lengths * self.link.derivatives(points)[0])
        at, weight = np.concatenate(centres), np.concatenate(weights)
        return Mixture(np.concatenate([weight, weight]), np.concatenate([at, -at]), np.zeros(2 * len(at)))

    def _resolving_panels(self) -> Array:
        """Intervals on which 16 nodes resolve the link's slope, bisected until they do."""
        powers = 2.0 ** np.arange(-1, 9)
        edges = np.unique([*-powers, 0, *powers, *self.link.breaks])
        pending, done = list(zip(edges, edges[1:], strict=False)), []
        while pending:
            low, high = pending.pop()
            with np.errstate(all="ignore"):
                rules = (on_panels(np.array([low, high]), nodes) for nodes in (10, 21))
                slopes = [np.nan_to_num(weights * self.link.derivatives(x)[0]) for x, weights in rules]
                rise = np.ptp(self.link.value(np.nextafter([low, high], [high, low])))
            missed = abs(slopes[0].sum() - slopes[1].sum()) > 1e-13 or abs(abs(slopes[1].sum()) - rise) > 1e-12
            if missed and high - low > 1e-9:
                pending += [(low, (low + high) / 2), ((low + high) / 2, high)]
            elif np.abs(slopes[1]).sum() > 1e-15:
                done.append((low, high))
        return np.array(done).reshape(-1, 2)


def _residual(overlap: float, variance: float, signal: float) -> float:
    """Var(s | w)."""
    return max(signal - overlap**2 / variance, 1e-13 * signal)


def _as_mixture(link: sp.Expr, components: int) -> Mixture | None:
    """For a constant plus a multiple of a logistic or normal distribution function."""
    height, shape = link.as_independent(ARGUMENT, as_Add=True)[1].as_independent(ARGUMENT, as_Add=False)
    if shape.func not in (Sigmoid, sp.erf, sp.erfc) or not (rate := shape.args[0] / ARGUMENT).is_number:
        return None
    if shape.func is Sigmoid:
        weights, variances = _logistic_mixture(components)
    else:
        weights, variances = np.array([2.0 if shape.func is sp.erf else -2.0]), np.array([0.5])
    return Mixture(2 * float(height * sp.sign(rate)) * weights, 0 * weights, variances / float(rate) ** 2)


@cache
def _logistic_mixture(nodes: int) -> tuple[Array, Array]:
    """A logistic variable is a normal one times twice a Kolmogorov variable (Stefanski, 1991)."""
    scale = np.exp(np.arange(-1.9, 1.6, 0.05))
    odd = (2 * np.arange(1, 30)[:, None] - 1) ** 2 * (math.pi**2 / 8) / scale**2
    weights = np.maximum(((2 * odd - 1) * np.exp(-odd)).sum(0) / scale, 0)
    logs, weights = gauss_rule(np.log(2 * scale), weights / weights.sum(), nodes)
    return weights, np.exp(2 * logs)


@lru_cache(maxsize=128)
def label_kernel(expression: sp.Expr) -> LabelKernel:
    return LabelKernel(expression)
