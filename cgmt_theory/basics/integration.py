"""Adaptive means of expressions in independent variables, across their jumps, kinks and narrow bumps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..errors import InvalidInput, NotConverged, NotCovered
from .inputs import Array
from .narrow import CHEBYSHEV, NODES, PARTS, Feature, cut_around, features, subdivided, unresolved
from .special import for_floats, to_numpy

_WEIGHTS = CHEBYSHEV @ [0 if order % 2 else 1 / (1 - order**2) for order in range(len(NODES))]  # Clenshaw–Curtis
_EDGES = np.array([-7.4, -2.9, 0.1031, 3.1, 7.4])  # off the round numbers, at which formulas are 0/0
_TAIL_EDGES = np.array([7.4, 8.1, *range(10, 31, 2)])
_NARROWEST = 1e-12
_MAX_WORK = 4 * 10**8  # values computed: about ten seconds
_BATCH = 30_000


class Means(NamedTuple):
    """Means of some rows with their errors, and the range of each feature's gap over what was averaged."""

    values: Array
    errors: Array
    lowest: Array
    highest: Array


@dataclass(frozen=True)
class Integrand:
    """Expressions of `variables`, the outermost first, and then of parameters."""

    function: Callable[..., Array]  # the rows, and then the gaps
    features: tuple[Feature, ...]
    affine: tuple[bool, ...]  # in the inner variables, so that averaging over them smears the feature
    cost: int


@lru_cache(maxsize=256)
def integrand(
    rows: tuple[sp.Expr, ...], variables: tuple[sp.Symbol, ...], parameters: tuple[sp.Symbol, ...] = ()
) -> Integrand:
    rows, inner = tuple(map(for_floats, rows)), variables[1:]
    watched = features(sp.Tuple(*rows), variables)
    function = to_numpy([*variables, *parameters], [*rows, *(feature.gap for feature in watched)])
    affine = tuple(all(_is_affine(feature.gap, x) for x in inner) for feature in watched)
    nodes = len(set(sp.preorder_traversal(sp.Tuple(*rows))))
    return Integrand(function, watched, affine, len(rows) + len(watched) + nodes // 8)


def _is_affine(expression: sp.Expr, x: sp.Symbol) -> bool:
    parts = [part for part in expression.args if part.has(x)]
    plain = expression.is_Add or (expression.is_Mul and len(parts) == 1)
    return not parts or (plain and all(_is_affine(part, x) for part in parts))


@dataclass
class Quadrature:
    """Nested panels in the standard normals behind an integrand's variables.

    The first row sets the scale: row r is accurate to `tolerance` times E|row 0| to the power `powers[r]`.
    `laws` make each inner variable from its normal. `subject` names the integrand in messages.
    """

    subject: str
    integrand: Integrand
    powers: Sequence[float]
    laws: Sequence[Callable[[Array], Array]]
    parameters: Sequence[float]
    tolerance: float
    turns: Sequence[float] = ()  # values of the normal at which the integrand is known to change
    work: int = 0

    def given(self, *fixed: Array) -> Means:
        """The means over the remaining variables, at each of the values of the outer ones."""
        if len(fixed) > len(self.laws):
            return self._evaluate(fixed)
        law, powers = self.laws[len(fixed) - 1], [*self.powers, 0]
        return self._average(lambda i, z: self.given(*(x[i] for x in fixed), law(z)), len(fixed[0]), powers, len(fixed))

    def means(
        self,
        outer: Callable[[Array, Array], Array],
        count: int = 1,
        rows: Callable[[Array, Array], Array] = lambda values, z: values,
        powers: Sequence[float] = (1,),
    ) -> tuple[Array, Array]:
        """E rows(inner means, z) and its error, for each i below `count`, with the first variable at outer(i, z)."""

        def sample(i: Array, z: Array) -> Means:
            inner = self.given(outer(i, z))
            values = rows(inner.values[:-1], z)
            errors = np.abs(rows(inner.values[:-1] + inner.errors[:-1], z) - values) if self.laws else 0 * values
            return Means(np.vstack([values, inner.values[-1]]), np.vstack([errors, 0 * z]), *inner[2:])

        with np.errstate(all="ignore"):  # a Piecewise evaluates the branches that it discards
            values, errors, _, _ = self._average(sample, count, [*powers, 0], 0)
        return values[:-1], errors[:-1]

    def _evaluate(self, point: Sequence[Array]) -> Means:
        """The integrand itself, once every variable has its values."""
        self.work += len(point[0]) * self.integrand.cost
        if self.work > _MAX_WORK:
            raise NotConverged(f"{self.subject} has too many jumps or narrow places, or a singularity, to integrate")
        found = np.array(np.broadcast_arrays(point[0], *self.integrand.function(*point, *self.parameters)))[1:]
        values, gaps = np.split(found, [len(self.powers)])
        if np.iscomplexobj(found) or not np.isfinite(values).all():
            at = ", ".join(f"{x[np.isfinite(values).all(0).argmin()]:.4g}" for x in point)
            raise InvalidInput(f"{self.subject} is not real and finite at ({at}), or its moments are infinite")
        # The mean of this row has a kink wherever two conditions cross, so small corners between them are found.
        pattern = np.zeros(len(point[0]))
        sharp = [gap for f, gap in zip(self.integrand.features, gaps, strict=True) if not (f.width or f.periodic)]
        if self.laws and len(sharp) > 1:
            pattern = (np.sqrt(np.arange(2, len(sharp) + 2) / len(sharp) ** 3) @ (np.array(sharp) > 0)) ** 2
        values = np.vstack([values, pattern])
        return Means(values, np.zeros_like(values), gaps, gaps)

    def _average(
        self, sample: Callable[[Array, Array], Means], count: int, powers: Sequence[float], depth: int
    ) -> Means:
        """Each round accepts the panels that are resolved, splits the others, and lengthens tails that matter."""
        tolerance, exponents = self.tolerance / (10 if depth else 1), np.array(powers)[:, None]
        edges = np.union1d(_EDGES, np.clip(self.turns, _EDGES[0], _EDGES[-1]))
        index = np.repeat(np.arange(count), len(edges) - 1)
        left, width = np.tile(edges[:-1], count), np.tile(np.diff(edges), count)
        ends = np.tile([-1, *[0] * (len(edges) - 3), 1], count)  # the side on which a panel ends the range so far
        total, error, size = np.zeros((len(powers), count)), np.zeros((len(powers), count)), np.zeros(count)
        lowest, highest = np.full((2, len(self.integrand.features), count), np.nan)
        batch = _BATCH // len(NODES) // (1 if depth == len(self.laws) else 40)
        while len(index):
            batches = (slice(start, start + batch) for start in range(0, len(index), batch))
            found = [self._panels(sample, index[b], left[b], width[b], depth) for b in batches]
            value, absolute, rough, inherited, at_ends, sharp, cut, low, high = (
                np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)
            )
            scale = (size + np.bincount(index, absolute, count) + 1e-200)[index] ** exponents
            split = sharp | (rough > tolerance * scale).any(0)
            stuck = split & (width < _NARROWEST * PARTS)
            if (rough[0, stuck] > 1e-5 * scale[0, stuck] + 1e-9 * bool(depth)).any() or np.isinf(scale).any():
                raise NotCovered(f"{self.subject} has a pole: its moments are infinite, or too nearly so to compute")
            split &= ~stuck
            beyond = np.where(ends < 0, at_ends[0], at_ends[1]) * (ends != 0)
            longer = (beyond > tolerance / 10 * scale).any(0)
            total += [np.bincount(index, row, count) for row in value * ~split]
            error += [np.bincount(index, row, count) for row in (rough + inherited) * ~split + 3 * beyond * ~longer]
            size += np.bincount(index[~split], absolute[~split], count)
            central = np.abs(left + width / 2) < _TAIL_EDGES[0]
            for feature in range(len(lowest)):
                np.fmin.at(lowest[feature], index[central], low[feature, central])
                np.fmax.at(highest[feature], index[central], high[feature, central])
            at_crossing, evenly = split & ~np.isnan(cut), split & np.isnan(cut)
            left, width = np.hstack(
                [
                    cut_around(left[at_crossing], width[at_crossing], cut[at_crossing], _NARROWEST),
                    subdivided(left[evenly], width[evenly]),
                    self._further(np.abs(left + width / 2)[longer], ends[longer]),
                ]
            )
            index = np.concatenate([np.repeat(index[at_crossing], 3), np.repeat(index[evenly], PARTS), index[longer]])
            ends = np.append(np.zeros(len(index) - longer.sum(), int), ends[longer])
        return Means(total, error, lowest, highest)

    def _further(self, middles: Array, sides: Array) -> tuple[Array, Array]:
        """The next panel outwards from each."""
        start = _TAIL_EDGES.searchsorted(middles)
        if (start + 1 >= len(_TAIL_EDGES)).any():
            raise NotCovered(f"{self.subject} has tails so heavy that its mean or its variance is infinite, or nearly")
        return np.where(sides < 0, -_TAIL_EDGES[start + 1], _TAIL_EDGES[start]), np.diff(_TAIL_EDGES)[start]

    def _panels(
        self, sample: Callable[[Array, Array], Means], index: Array, left: Array, width: Array, depth: int
    ) -> tuple[Array, ...]:
        """What `_average` needs to know of each panel, with the panels last."""
        z = left[:, None] + width[:, None] * NODES
        found = sample(np.repeat(index, len(NODES)), z.ravel())
        values, errors, lowest, highest = (part.reshape(len(part), *z.shape) for part in found)
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        values = values * density
        sharp, mass = np.zeros(len(z), bool), width * np.maximum(density[:, 0], density[:, -1])
        central, cut = np.abs(left + width / 2) < _TAIL_EDGES[0], np.full(len(z), np.nan)
        for feature, affine, low, high in zip(
            self.integrand.features, self.integrand.affine, lowest, highest, strict=True
        ):
            if depth == len(self.laws) or np.array_equal(low, high, equal_nan=True):  # no inner variable smears it
                steady, position = feature.crossings(low)
                rough, cut = ~np.isnan(position), np.fmin(cut, position)
                rough[~steady] = unresolved(feature.distance(low[~steady]))
            else:
                smear = 1 if feature.periodic else 0.05 if affine else 0 if feature.width else 10 * self.tolerance
                blur = smear * (high - low)
                rough = unresolved(feature.distance(low, blur)) | unresolved(feature.distance(high, blur))
            # An outer level reads the gap's extremes, so an inner one must find them even where there is little mass.
            sought = central & bool(depth and not affine and not feature.periodic)
            sharp |= rough & (np.where(sought, width, mass) > self.tolerance / 10)
        return (
            values @ _WEIGHTS * width,
            np.abs(values[0]) @ _WEIGHTS * width,
            np.abs(values @ CHEBYSHEV[:, -4:]) @ np.ones(4) * width,
            (errors * density) @ _WEIGHTS * width,
            np.abs([values[..., 0], values[..., -1]]),
            sharp,
            cut,
            reduce(np.fmin, np.moveaxis(lowest, -1, 0)),
            reduce(np.fmax, np.moveaxis(highest, -1, 0)),
        )


def normal_means(function: Callable[[Array], Array], tolerance: float, turns: Sequence[float]) -> Array:
    """E function(z) over a standard normal z, for a NumPy function of several rows that is smooth between `turns`."""

    def rows(z: Array) -> Array:
        values = function(z)
        return np.vstack([np.linalg.norm(values, axis=0), values])

    powers = [1] * len(rows(_EDGES))
    quadrature = Quadrature("the integrand", Integrand(rows, (), (), len(powers)), powers, [], [], tolerance, turns)
    return quadrature.means(lambda _, z: z, powers=powers)[0][1:, 0]
