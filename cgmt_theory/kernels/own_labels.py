"""Samples blocks whose rows have their own labels, and any covariance."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..basics.inputs import Array
from ..errors import TooLarge
from ..structure.rows import Rows
from ..symbolic.expectations import BlockLoss, Curvature, Gradient, Pull, Score
from .block_prox import Blocks
from .integrator import Sampling
from .labels import LabelLaw
from .loss import LossKernel
from .stratum import MASS, REPLICATES, ByParts, Law, Sample, Stratum, Totals, latent_grid, rows_of, smooth_root

MAX_ROWS = 128
_HERMITE_TERMS = 300
_CURVATURES = (0.05, 0.4)  # of the quadratic losses that serve as neighbours
_FREQUENCIES = (0.6, 1.2, 2.0)  # of the functions of one standardised margin that serve as controls
_CONTROLS, _PRODUCTS = object(), object()


@dataclass(eq=False, kw_only=True)
class _Sample(Sample):
    latents: Array
    labels: Array
    chances: Array  # of each label, given its latent
    score: Array | None  # ∇ log P(y | s), if the link has a derivative


class OwnLabels(Stratum[_Sample]):
    """Several labels are drawn, which no rule integrates well, so the averages are regressed on control variates.

    Those have known means. They are quadratic forms in the labels, scores and latents, as the averages themselves
    would be for a quadratic loss, and sums of waves in each row's margin.
    """

    def __init__(self, rows: Rows, sampling: Sampling) -> None:
        model, numbers, self.rows, self.labels = sampling.model, sampling.block.numbers, rows, sampling.labels
        self.chance, self.size, self.rank, self.weights = 1.0, model.k, model.k, sampling.weights
        if self.size > MAX_ROWS:
            raise TooLarge(f"rows with their own labels stop at {MAX_ROWS} unless equally correlated, not {self.size}")
        mix = np.eye(self.size) if model.label_mix is None else model.label_mix
        self.crosses = {x: rows.given[x.term] @ mix.T for x in rows.signals}
        parts = (float(numbers[x.latent]) * mix @ cross for x, cross in self.crosses.items())
        self.latent = sum(parts, np.zeros((len(mix), len(mix))))
        self.latent_root = smooth_root(self.latent, self.latent.max())
        self.inverse = np.linalg.pinv(self.latent, 1e-12, hermitian=True)
        self.class_weights = [float(model.class_weight(label)) for label in (1, -1)]
        # A point carries both values of a single label, or one if the other gives its mirror image.
        self.moments = _LabelMoments(self.labels, self.latent) if len(mix) > 1 else None
        self.blocks = 1 if self.moments or (self.labels.symmetric and not model.asymmetric) else 2
        self._widths = [len(mix), len(mix) * bool(self.moments), self.size, int(len(self.weights) > 1)]
        self.dimension = sum(self._widths)

    def draw(self, uniforms: Array) -> _Sample:
        assert self.labels.link is not None
        link, uniforms = self.labels.link.link, np.repeat(uniforms, self.blocks, axis=1)
        latents, for_labels, noise, weights = np.split(uniforms, np.cumsum(self._widths)[:-1])
        latents = self.latent_root @ ndtri(latents)
        positive = link.value(latents + self.labels.offset)
        if self.moments:
            labels = np.where(for_labels < positive, 1.0, -1.0)
        else:
            labels = np.resize([1.0, -1.0][: self.blocks], positive.shape)
        chances = np.where(labels > 0, positive, 1 - positive)
        score = labels * link.derivatives(latents + self.labels.offset)[0] / np.maximum(chances, 1e-70)
        return _Sample(
            mass=np.ones(labels.shape[1]) if self.moments else chances.prod(0),
            weights=rows_of(self.weights, weights) * np.where(labels > 0, *self.class_weights),
            noise=ndtri(noise),
            latents=latents,
            labels=labels,
            chances=chances,
            score=score if self.labels.link.continuous else None,
        )

    def totals(self, samples: Iterable[_Sample], law: Law, loss: LossKernel, tolerance: float) -> Iterator[Totals]:
        given, zeros = self.rows.given, np.zeros((self.size, self.size))
        covariance, step = (sum((x[term] * r for term, r in given.items()), zeros) for x in (law.variances, law.steps))
        cross = sum((law.overlaps[x] * t for x, t in self.crosses.items()), zeros[:, : len(self.latent)])
        loading = cross @ self.inverse
        root = smooth_root(covariance - loading @ cross.T, covariance.max())
        whitening, none = np.linalg.pinv(root, 1e-6).T, np.zeros((1, 1))
        controls = self.moments and _Controls(self.moments, covariance, cross, self._forms(step))
        for sample in samples:
            centred = loading @ sample.latents + root @ sample.noise
            w = centred + law.intercept
            blocks = Blocks(loss, tolerance, step[..., None], w, sample.labels, sample.weights, none, none + 1)
            margins, g, damped = blocks.solve(sample.start)
            sample.start, (curvature, _) = g, blocks.curvature(damped)
            values: Totals = {
                (BlockLoss, None): (sample.weights * loss.function.value(margins)).sum(0),
                (Pull, None): g.sum(0),
            }
            for term, r in given.items():
                values[Gradient, term] = (g * (r @ g)).sum(0)
                values[Curvature, term] = np.einsum("ij,ijn->n", r, curvature)
            by_parts = {term: -(g * (r @ whitening @ sample.noise)).sum(0) for term, r in given.items()}
            gaps = [by_parts[term] - values[Curvature, term] for term in given]
            for signal, t in self.crosses.items():
                # The derivative moves from the link, which may jump, onto the Gaussian density.
                moved = (g * (t @ self.inverse @ sample.latents)).sum(0)
                moved += np.einsum("ij,ijn->n", t @ loading.T, curvature)
                values[Score, signal] = moved if sample.score is None else (g * (t @ sample.score)).sum(0)
                gaps.append(moved - values[Score, signal])
            totals: Totals = {key: sample.total(x) for key, x in values.items()}
            if controls:
                drawn = self._label_controls(sample, w, controls.forms, loss, float(step.trace()) / self.size)
                found = np.concatenate([controls(sample.labels, centred, sample.latents), gaps, drawn])
                columns = np.concatenate([list(values.values()), found])
                columns = columns.reshape(len(columns), REPLICATES, -1).swapaxes(0, 1)
                products = columns[:, len(values) :] @ columns.mT
                totals |= {_CONTROLS: sample.total(found), _PRODUCTS: products}
            elif not loss.smooth:
                totals |= {ByParts(term): sample.total(x) for term, x in by_parts.items()}
            yield totals | {MASS: sample.total(np.ones(len(sample.mass)))}

    def _label_controls(self, sample: _Sample, w: Array, forms: Array, loss: LossKernel, step: float) -> Array:
        """What the draw of the labels adds to the averages, were each row's g that of its own prox.

        Their means are zero given the scores and latents.
        """
        if sample.score is None:
            return np.empty((0, w.shape[1]))
        y, chance, score = sample.labels, sample.chances, sample.score
        table = loss.u - step * self.weights.mean() * loss.g
        own, other = (sign * y * np.interp(sign * y * w, table, loss.g) for sign in (1, -1))
        mean, jump = chance * own + (1 - chance) * other, own - other
        diagonals, mapped = np.einsum("fii->fi", forms), forms @ own
        squares = np.einsum("in,fin->fn", own, mapped) - np.einsum("in,fin->fn", mean, forms @ mean)
        scores = np.einsum("in,fin->fn", score, mapped) - diagonals @ (jump * chance * score)
        rowwise = [((1 - chance) * x).sum(0) for x in (jump, y * (own + other), y * w, y * (own**3 + other**3))]
        return np.concatenate([squares - diagonals @ (chance * (1 - chance) * jump**2), scores, rowwise])

    def _forms(self, step: Array) -> list[Array]:
        """The matrices of the loss and of the averages, where the loss is quadratic and so J is constant."""
        unit, forms = np.eye(self.size), []
        for curvature in _CURVATURES:
            j = np.linalg.inv(unit / (curvature * self.weights.mean()) + step)
            forms += [j, *(j @ r @ j for r in self.rows.given.values()), *(j @ t for t in self.crosses.values())]
        return [unit, *forms]

    def means(self, totals: Totals) -> Totals:
        means = super().means({key: x for key, x in totals.items() if key is not _PRODUCTS})
        if _CONTROLS not in means:
            return means
        controls, keys = means.pop(_CONTROLS), [key for key in means if key is not MASS]
        values = np.array([means[key] for key in keys]).T
        # Each replicate gets its slopes from the others, which leaves no bias.
        products, firsts = (
            (x.sum(0) - x) / (REPLICATES - 1)
            for x in (totals[_PRODUCTS] / totals[MASS][0], np.hstack([values, controls]))
        )
        cross, gram = np.split(products - firsts[:, len(keys) :, None] * firsts[:, None], [len(keys)], axis=2)
        scales = np.sqrt(np.abs(gram.mean(0).diagonal()))[:, None] + 1e-100
        slopes = np.linalg.solve(gram / scales / scales.T + 1e-6 * np.eye(len(scales)), cross / scales) / scales
        # While the sample is small, a correction may overshoot an average that is positive.
        corrected = values - (controls[:, None] @ slopes)[:, 0]
        positive = [isinstance(key, tuple) and key[0] in (BlockLoss, Gradient, Curvature) for key in keys]
        return dict(zip(keys, np.where(positive, np.maximum(corrected, values / 10), corrected).T, strict=True))


class _LabelMoments:
    """E y, E y·yᵀ and E y·sᵀ, by Mehler's expansion. `products` is None where that converges too slowly."""

    def __init__(self, labels: LabelLaw, latent: Array) -> None:
        self.latent, self.deviations = latent, np.sqrt(latent.diagonal()) + 1e-100
        variances, self.kinds = np.unique(latent.diagonal().round(12), return_inverse=True)
        self.grids, coefficients, powers = [], np.empty((len(variances), _HERMITE_TERMS)), []
        for line, variance in zip(coefficients, variances, strict=True):
            edges, masses, positive = latent_grid(labels, variance)
            z, signed = (edges[1:] + edges[:-1]) / 2, masses * (2 * positive - 1)
            self.grids.append((z, signed))
            powers.append(signed @ (2 * positive - 1))
            previous, hermite = 0 * z, 1 + 0 * z
            for n in range(_HERMITE_TERMS):
                line[n], previous, hermite = (
                    signed @ hermite,
                    hermite,
                    (z * hermite - math.sqrt(n) * previous) / math.sqrt(n + 1),
                )
        left, coefficients = np.abs(powers - (coefficients**2).sum(1)).max(), coefficients[self.kinds]
        correlations = latent / np.outer(self.deviations, self.deviations)
        np.fill_diagonal(correlations, 0)
        products = sum(np.outer(c, c) * correlations**n for n, c in enumerate(coefficients.T))
        converged = left * np.abs(correlations).max() ** _HERMITE_TERMS < 1e-5
        self.products = np.where(np.eye(len(latent)), 1, products) if converged else None
        self.mean, self.with_latents = coefficients[:, 0], (coefficients[:, 1] / self.deviations)[:, None] * latent

    def signed_waves(self, frequencies: Array) -> Array:
        """E[y·sin(frequency·z)] for the standardised latent z, with a line of frequencies for each row."""
        grids = (self.grids[kind] for kind in self.kinds)
        return np.array(
            [np.sin(np.outer(line, z)) @ signed for line, (z, signed) in zip(frequencies, grids, strict=True)]
        )


class _Controls:
    """Functions of a block's labels, centred scores and latents, whose means are zero."""

    def __init__(self, moments: _LabelMoments, covariance: Array, cross: Array, forms: list[Array]) -> None:
        self.mean, self.forms = moments.mean, np.array(forms)
        self.deviations = np.sqrt(np.abs(covariance.diagonal()))[:, None] + 1e-100
        slopes = (moments.with_latents.diagonal() / moments.deviations**2)[:, None]
        second = {
            (0, 0): moments.products, (0, 1): slopes * cross.T, (0, 2): moments.with_latents,
            (1, 1): covariance, (1, 2): cross, (2, 2): moments.latent,
        }  # fmt: skip
        self.traces = {pair: np.tensordot(self.forms, x, 2)[:, None] for pair, x in second.items() if x is not None}
        correlations, t = (cross.diagonal() / moments.deviations)[:, None] / self.deviations, np.array(_FREQUENCIES)
        sines = moments.signed_waves(correlations * t) * np.exp(-(1 - correlations**2) * t**2 / 2)
        cosines = np.exp(-(t**2) / 2 * (self.deviations > 1e-99))
        self.waves = np.concatenate([sines.sum(0), cosines.sum(0)])[:, None]

    def __call__(self, labels: Array, w: Array, latents: Array) -> Array:
        vectors, angles = (labels, w, latents), np.multiply.outer(_FREQUENCIES, labels * w / self.deviations)
        mapped = [self.forms @ x for x in vectors]
        forms = [np.einsum("in,fin->fn", vectors[a], mapped[b]) - trace for (a, b), trace in self.traces.items()]
        waves = np.concatenate([np.sin(angles).sum(1), np.cos(angles).sum(1)]) - self.waves
        return np.concatenate([*forms, waves, [labels.sum(0) - self.mean.sum(), w.sum(0), latents.sum(0)]])
