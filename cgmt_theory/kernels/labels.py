"""The law of a label, averaged over its latent given a Gaussian score.

Written as base + Σᵢ weightᵢ·Φ((s − centreᵢ)/scaleᵢ), a link has its Gaussian averages in closed form.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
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
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class Steps(NamedTuple):
    """base + Σ weights·Φ((s − centres)/√variances)."""

    base: float
    weights: Array
    centres: Array
    variances: Array


class LinkKernel:
    """P(y = +1) as a function of latent + offset."""

    def __init__(self, expression: sp.Expr) -> None:
        self.link = link = probability_link(expression)
        self._jumps = np.array([right - left for left, right in link.jumps(0)])
        self.continuous = not (np.abs(self._jumps) > 1e-14).any()
        self._by_level = [None if link.breaks else _as_steps(link.expressions[0], n) for n in _COMPONENTS]
        exact = self._by_level[-1]
        self.closed_form = exact is not None
        self._panels = np.empty((0, 2)) if exact else self._resolving_panels()
        self.narrowest = float(exact.variances[np.abs(exact.weights) > 1e-9].min()) if exact else 0.0
        self.typical = float(np.average(exact.variances, weights=np.abs(exact.weights))) / 2 if exact else 0.0
        probes = np.sinh(np.linspace(0.013, 5, 200))
        self.symmetric = bool(np.abs(link.value(probes) + link.value(-probes) - 1).max() < 1e-15) and (
            exact is not None or not len(self._panels) and link.breaks == (0,)
        )

    def steps(self, level: int, middle: float, signal: float, smoothing: float, sharp: Array | None = None) -> Steps:
        """Good near `middle`, for a latent of variance `signal`, in averages over Gaussians of variance `smoothing`.

        `sharp` are further points at which the averages vary faster.
        """
        if exact := self._by_level[min(level, 3)]:
            return exact
        reach, width = (TAIL + 1) * math.sqrt(signal), 4 * math.sqrt(smoothing)
        inside = np.abs(np.array(self.link.breaks) - middle) <= reach
        centres, weights = [np.array(self.link.breaks)[inside]], [self._jumps[inside]]
        for low, high in np.clip(self._panels, middle - reach, middle + reach):
            if high > low:
                if high - low > 2000 * width:
                    raise TooLarge("the classifier is too close to β* to integrate this link; use a built-in one")
                edges = np.linspace(low, high, 1 + math.ceil((high - low) / width))
                edges = edges if sharp is None else np.union1d(edges, sharp[(low < sharp) & (sharp < high)])
                points, lengths = on_panels(edges, 16)
                centres.append(points)
                weights.append(lengths * self.link.derivatives(points)[0])
        base = float(self.link.value(np.nextafter([middle - reach], -math.inf))[0])
        return Steps(base, np.concatenate(weights), np.concatenate(centres), np.zeros(sum(map(len, centres))))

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


class LabelLaw(NamedTuple):
    """The law of a label given its latent, or with no link, that a cluster's label is fixed."""

    link: LinkKernel | None
    offset: float = 0.0

    @property
    def symmetric(self) -> bool:
        """Whether changing the sign of the latent changes that of the label."""
        return self.link is not None and self.link.symmetric and not self.offset

    def sides(self, label: int) -> tuple[int, ...]:
        """The labels to sum over for this one. For 0 that is both, or by symmetry one, which then counts twice."""
        return (label,) if label else (1,) if self.symmetric else (1, -1)


class LabelledScore:
    """A score w ~ N(0, variance), with Cov[w, s] = overlap and Var s = signal, and the weight f(s + shift) of a label.

    Both w and s are multiplied by the label, so f(s) is link(s + offset) for +1 and 1 − link(offset − s) for −1.
    The label 0 stands for both, with the sum of these.
    """

    def __init__(
        self, law: LabelLaw, label: int, variance: float, overlap: float = 0.0, signal: float = 0.0, shift: float = 0.0
    ) -> None:
        self.law, self.label, self.shift = law, label, shift
        self.variance, self.overlap, self.signal = variance, overlap, signal
        self.slope = overlap / variance if variance else 0.0
        self.residual = max(signal - self.slope * overlap, 1e-13 * signal, 1e-200)  # Var(s | w)

    def _steps(self, level: int, smoothing: float, sharp: Callable[[], Array] | None = None) -> Steps:
        link = self.law.link
        assert link is not None
        if link.closed_form:
            return _closed_form(self.law, self.label, self.shift, level)
        return _labelled(self.law, self.label, self.shift, level, self.signal, smoothing, sharp and sharp())

    def given(self, w: Array, level: int = 3) -> Array:
        """E[f | w] and E[f′ | w], as two lines."""
        if self.law.link is None or not (self.signal or self.label or self.shift):
            return np.array([np.ones(len(w)), np.zeros(len(w))])
        base, weights, centres, variances = self._steps(level, self.residual)
        scales = (variances + self.residual) ** -0.5
        z = (self.slope * w - centres[:, None]) * scales[:, None]
        found = np.array([weights.dot(ndtr(z)), (weights * scales).dot(np.exp(z * z * -0.5 - _LOG_ROOT_2PI))])
        if base:
            found[0] += base
        return found

    def density(self, w: Array, level: int = 3) -> Array:
        """The two lines of `given`, times the density of w."""
        return self.given(w, level) * np.exp(w * w * (-0.5 / self.variance) - math.log(2 * math.pi * self.variance) / 2)

    @cached_property
    def totals(self) -> Array:
        """E f and E f′."""
        return LabelledScore(self.law, self.label, 0, 0, self.signal, self.shift).given(np.zeros(1))[:, 0]

    @property
    def mass(self) -> float:
        """E f."""
        return float(self.totals[0]) if self.law.link and (self.label or self.shift) else 1.0

    @property
    def sharpest(self) -> float:
        """The standard deviation of a Gaussian whose spectrum covers that of the density."""
        link = self.law.link
        return math.sqrt(
            self.variance / (1 + (self.slope * self.overlap / (self.residual + link.narrowest) if link else 0))
        )

    def variation(self, w: Array) -> Array:
        """The panels that E[f | w] needs between consecutive w."""
        if not ((link := self.law.link) and self.overlap):
            return np.zeros(len(w) - 1)
        latent, width = w * self.slope + self.shift, 2.2 * math.sqrt(self.residual + link.typical)
        centres = {
            side * (at - self.law.offset) for side in self.law.sides(self.label) for at in (0.0, *link.link.breaks)
        }
        needs = [np.abs(steps(np.arcsinh((latent - centre) / width))) for centre in centres]
        return (needs[0] if len(needs) == 1 else np.max(needs, axis=0)) * (1.3 / LOG_WIDTH)

    def errors(self, mean: float, overlaps: Array, variances: Array) -> Array:
        """E[f·1{mean + w < 0}] for scores w with these moments, by Owen's formula for a bivariate normal quadrant."""
        deviations = np.sqrt(np.maximum(variances, 1e-290))[:, None]
        below = -mean / deviations
        if self.law.link is None or not self.signal:
            return self.mass * ndtr(below[:, 0])
        along = overlaps[:, None] / deviations
        residuals = self.signal - along**2
        residuals[residuals < 1e-15 * self.signal] = 0  # the square root of a rounding error would be large

        def sharp() -> Array:
            boundary = float(below.mean()) * self.signal / (float(along.mean()) or 1)
            return boundary + math.sqrt(residuals.min()) * np.sinh(np.arange(-20.0, 21))

        base, weights, centres, spreads = self._steps(3, self.signal / 16, sharp)
        scales = np.sqrt(self.signal + spreads)
        correlations, complements = -along / scales, np.sqrt(spreads + residuals) / scales
        return base * ndtr(below[:, 0]) + _quadrant(below, -centres / scales, correlations, complements) @ weights


def _labelled(
    law: LabelLaw, label: int, shift: float, level: int, signal: float, smoothing: float, sharp: Array | None = None
) -> Steps:
    """The weight f(s + shift) of a label. The last four arguments are those of `LinkKernel.steps`."""
    assert law.link is not None
    parts = []
    for side in law.sides(label):
        middle = law.offset + side * shift
        found = law.link.steps(level, middle, signal, smoothing, None if sharp is None else middle + side * sharp)
        base = found.base if side > 0 else 1 - found.base - math.fsum(found.weights.tolist())
        parts.append(
            Steps(base if base > 1e-14 else 0.0, found.weights, side * (found.centres - middle), found.variances)
        )
    if len(parts) == 2:
        return Steps(parts[0].base + parts[1].base, *(np.concatenate(x) for x in list(zip(*parts, strict=True))[1:]))
    base, weights, centres, variances = parts[0]
    return parts[0] if label else Steps(2 * base, 2 * weights, centres, variances)


@lru_cache(maxsize=256)
def _closed_form(law: LabelLaw, label: int, shift: float, level: int) -> Steps:
    """Such a link's steps are good for every latent."""
    return _labelled(law, label, shift, level, math.inf, 0.0)


def _quadrant(first: Array, second: Array, correlation: Array, complement: Array) -> Array:
    """P(X < first, Y < second) for standard normals, where `complement` is √(1 − correlation²)."""
    correlation = np.where(complement < 1e-8, np.sign(correlation), correlation)  # or the wedges may not match
    if not first.any():
        with np.errstate(divide="ignore"):
            return ndtr(second) / 2 + owens_t(second, correlation / complement)
    first, second = (np.clip(np.where(x == 0, 1e-100, x), -40, 40) for x in (first, second))
    complement = np.maximum(complement, 1e-100)
    wedges = (owens_t(a, (b - correlation * a) / (a * complement)) for a, b in ((first, second), (second, first)))
    return (ndtr(first) + ndtr(second) - ((first < 0) != (second < 0))) / 2 - sum(wedges)


def _as_steps(link: sp.Expr, components: int) -> Steps | None:
    """For a constant plus a multiple of a logistic or normal distribution function."""
    constant, varying = link.as_independent(ARGUMENT, as_Add=True)
    height, shape = varying.as_independent(ARGUMENT, as_Add=False)
    if shape.func not in (Sigmoid, sp.erf, sp.erfc) or not (rate := shape.args[0] / ARGUMENT).is_number:
        return None
    if shape.func is Sigmoid:
        middle, (weights, variances) = 0.5, _logistic_mixture(components)
    else:
        middle, weights, variances = (
            float(shape.func(0)),
            np.array([2.0 if shape.func is sp.erf else -2.0]),
            np.array([0.5]),
        )
    weights = float(height * sp.sign(rate)) * weights
    base = float(constant + height * middle) - math.fsum(weights.tolist()) / 2
    return Steps(base, weights, 0 * weights, variances / float(rate) ** 2)


@cache
def _logistic_mixture(nodes: int) -> tuple[Array, Array]:
    """A logistic variable is a normal one times twice a Kolmogorov variable (Stefanski, 1991)."""
    scale = np.exp(np.arange(-1.9, 1.6, 0.05))
    odd = (2 * np.arange(1, 30)[:, None] - 1) ** 2 * (math.pi**2 / 8) / scale**2
    weights = np.maximum(((2 * odd - 1) * np.exp(-odd)).sum(0) / scale, 0)
    logs, weights = gauss_rule(np.log(2 * scale), weights / weights.sum(), nodes)
    return weights, np.exp(2 * logs)


@lru_cache(maxsize=128)
def link_kernel(expression: sp.Expr) -> LinkKernel:
    return LinkKernel(expression)
