"""Sets the multipliers at a root beside plain sampling of whole blocks, with dense matrices."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..augmentations.mixup import Mixup
from ..basics.functions import to_numpy
from ..basics.inputs import Array
from ..kernels.features import Value
from ..model.losses import convex_loss
from ..montecarlo.prox import block_prox
from ..structure.layout import Signal, Term, latent_variance
from ..structure.rows import Rows
from ..symbolic.problem import primary
from ..symbolic.symbols import Role
from ..symbolic.system import Unknown
from .fixed_point import FixedPoint
from .root import Root
from .solve import root_of

_COPIES = 12  # more are checked at about this many, by the same formulas
_ROWS_SAMPLED = 30_000
_FEWEST_EFFECTIVE = 40  # blocks; with fewer, a standard error means little


def kernel_gaps(root: Root, seed: int) -> dict[str, float]:
    """Each multiplier minus plain sampling of the expectation that it equals, in standard errors of the sampling.

    The intercept's expectation is 0. A family of multipliers is judged by its sum and by its trace.
    """
    if isinstance(root.equations.model.augmentation, Mixup):  # its rows form no blocks
        return {}
    root, rng = _with_few_copies(root), np.random.default_rng(int(seed))
    equations, origins = root.equations, root.equations.geometry.block.rows
    free = equations.free(root.state.x)
    unknowns = zip(equations.compiled.orders + equations.compiled.free, [*equations.orders(free), *free], strict=True)
    values = {(x.role, x.owner): value for x, value in unknowns}
    count = max(_ROWS_SAMPLED // (_most_copies(equations) * len(origins)), 500)
    samples = [_Sample(equations, rows, values, count, rng) for rows in origins]
    chances, gaps = np.array([rows.chance for rows in origins], float) / equations.model.kappa, {}
    for unknown, value in zip(equations.compiled.free, free, strict=True):
        found = []
        for probe in [np.ones(np.shape(value)), *([np.eye(len(value))] if np.ndim(value) == 2 else [])]:
            target = 0.0 if unknown.role is Role.INTERCEPT else float(np.sum(probe * value))
            drawn, sizes = np.stack([x.integrand(unknown, probe) for x in samples], axis=1) * chances[:, None]
            if sizes.sum() ** 2 > _FEWEST_EFFECTIVE * np.sum(sizes**2) > 0:
                # The floor is for the rounding of kinks, and for sums that cancel or do not vary.
                error = math.sqrt(drawn.var(1).sum() / count) + 2e-3 * abs(target) + 1e-4 * sizes.mean(1).sum()
                found.append(float((target - drawn.mean(1).sum()) / error))
        if found:
            gaps[unknown.symbol.name] = max(found, key=abs)
    return gaps


def _most_copies(equations: FixedPoint) -> int:
    return int(max(map(equations.model.copies, (1, -1))))


def _with_few_copies(root: Root) -> Root:
    """The root of the same model with few enough copies for dense matrices."""
    model, slots = root.equations.model, len(root.equations.geometry.block.rows[0].draws)
    few = slots * math.ceil(_COPIES / slots)
    copies = {label: min(model.copies(label), few) for label in (1, -1)}
    if model.own_labels or model.weights_differ_within_blocks or all(copies[y] == model.copies(y) for y in copies):
        return root
    weights = None if model.weights is None else model.row_weights[:, :1]
    # Fewer copies may be separable, so they get a ridge.
    smaller = model.replace(k=copies if isinstance(model.k, Mapping) else few, lam=model.lam or 0.1, weights=weights)
    return root_of(primary(smaller), None if root.equations.exact else 3e-3, tested=False)


class _Drawn(NamedTuple):
    """Each row's option, its gain, and its entry in each term."""

    options: Array
    gains: Array
    entries: dict[Term, Array]


def _drawn(rows: Rows, k: int, kept: bool, count: int, rng: Generator) -> _Drawn:
    edges = rows.draws.cumsum(1)[:, :-1]
    options = np.stack([edges[a % len(edges)].searchsorted(rng.random(count), "right") for a in range(k)], axis=1)
    options, terms = np.pad(options, ((0, 0), (int(kept), 0))), rows.shared | rows.fresh
    table = np.zeros((1 + len(terms), *options.shape))
    for option, expansion in enumerate(rows.expansions):
        inside, variables = options == option, expansion.variables
        listed = [expansion.gain, *(entries[option] for entries in terms.values())]
        if variables:
            strengths = (x.draw([float(a) for a in x.parameters], (inside.sum(),), rng) for x in variables)
            listed = list(to_numpy([x.symbol for x in variables], list(map(sp.S, listed)))(*strengths))
        for line, value in zip(table, listed, strict=True):
            line[inside] = np.asarray(value, float)
    return _Drawn(options, table[0], dict(zip(terms, table[1:], strict=True)))


class _Sample:
    """`count` blocks of one origin, each with its g and J at these `values` of the unknowns."""

    def __init__(
        self,
        equations: FixedPoint,
        rows: Rows,
        values: Mapping[tuple[Role, Term | Signal | None], Value],
        count: int,
        rng: Generator,
    ) -> None:
        model, numbers, k = equations.model, equations.geometry.block.numbers, _most_copies(equations)
        self.rows, self.drawn = rows, _drawn(rows, k, equations.layout.sizes.kept, count, rng)
        size = self.drawn.options.shape[1]
        self.mix = np.eye(size) if model.label_mix is None else model.label_mix
        if rows.given:
            parts = (numbers[x.latent] * self.mix @ rows.given[x.term] @ self.mix.T for x in rows.signals)
            latent = sum(parts, np.zeros((len(self.mix),) * 2))
        else:
            latent = np.array([[numbers.get(latent_variance(), 0.0)]], float)

        def total(role: Role, columns: int) -> Array:
            parts = (self.pattern(owner, value) for (own, owner), value in values.items() if own is role and owner)
            return sum(parts, np.zeros((count, size, columns)))

        latents, inverse = _gaussian(latent, count, rng), np.linalg.pinv(latent, 1e-12, hermitian=True)
        cross = total(Role.OVERLAP, len(latent))
        self.loading, self.standardised = cross @ inverse, latents @ inverse
        if link := equations.binding.labels.link:
            mean = (cross @ self.standardised[..., None])[..., 0]
            labels = np.where(rng.random(latents.shape) < link.link.value(latents + model.offset), 1.0, -1.0)
        else:
            mean, labels = cross[..., 0], np.full((count, 1), float(rows.label))
        noise = _gaussian(total(Role.VARIANCE, size) - self.loading @ cross.swapaxes(1, 2), count, rng)
        by_class = [
            model.class_weight(y) * (np.arange(size) < model.copies(y) + equations.layout.sizes.kept) for y in (1, -1)
        ]
        weights = model.row_weights[rng.integers(len(model.row_weights), size=count)] * np.where(labels > 0, *by_class)
        w, step = values.get((Role.INTERCEPT, None), 0.0) + mean + noise, total(Role.STEP, size)
        finest = 1e-3 * min(max(math.sqrt(np.mean(noise**2)), 1e-3), 1)
        # A closed form has no expectation left that names its loss.
        loss = equations.integrator.loss.function if equations.compiled.averages else convex_loss(model.loss)
        _, self.g, self.curvature = block_prox(loss, w, labels, step, weights, finest)

    def pattern(self, owner: Term | Signal, value: Value) -> Array:
        """`value` times R or T, for each block; for a family, the sum of those over its members."""
        rows, (options, gains, entries) = self.rows, self.drawn
        if isinstance(owner, Signal):
            if owner not in rows.signals:
                return np.zeros((*options.shape, 1))
            if rows.given:
                return value * (rows.given[owner.term] @ self.mix.T)[None]
            return (gains * (value[options] if owner.term.is_family else value * entries[owner.term]))[..., None]
        if owner in rows.families:
            return gains[:, None] * gains[..., None] * value[options[:, None], options[..., None]]
        if owner in rows.shared:
            return value * (gains * entries[owner])[:, None] * (gains * entries[owner])[..., None]
        if owner in rows.fresh:
            return value * entries[owner][..., None] * np.eye(options.shape[1])
        return value * rows.given.get(owner, np.zeros((1, 1)))[None]

    def integrand(self, unknown: Unknown, probe: Array) -> Array:
        """For each block, the sum whose mean is κ times the multiplier, and the size of its summands."""
        g = self.g[..., None]
        if unknown.role is Role.GRADIENT:
            summands = g * g.swapaxes(1, 2)
        elif unknown.role is Role.CURVATURE:
            summands = self.curvature
        elif isinstance(unknown.owner, Signal) and unknown.owner.latent is not None:
            # The derivative is moved from the link, which may jump, onto the Gaussian density.
            summands = g * self.standardised[:, None] + self.curvature @ self.loading
        else:
            summands = g
        summands = summands if unknown.owner is None else summands * self.pattern(unknown.owner, probe)
        return np.array([summands.sum((1, 2)), np.abs(summands).sum((1, 2))])


def _gaussian(covariance: Array, count: int, rng: Generator) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    scaled = np.sqrt(np.maximum(values, 0)) * rng.standard_normal((count, values.shape[-1]))
    return (vectors @ scaled[..., None])[..., 0]
