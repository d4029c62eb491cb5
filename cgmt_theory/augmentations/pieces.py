"""The moments of maps that act on the coordinates one by one, alone or in sequence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.functions import Own
from ..basics.inputs import Array, NotInFrame, Scalar
from ..basics.polynomials import coefficients
from ..errors import NotCovered
from . import maps
from .augmentation import Augmentation, Identity, Piece
from .channel import Channel, Frame
from .maps import Map, X

_HERMITE_TERMS = 40


def pieces_by_level(levels: Array, make: Callable[[sp.Expr], Map]) -> list[Piece]:
    """One piece for each value in `levels`, which is the parameter of its map."""
    return [Piece(levels == level, _map_at(make, level), {}) for level in dict.fromkeys(levels.tolist())]


@lru_cache(maxsize=256)
def _map_at(make: Callable[[sp.Expr], Map], level: Scalar) -> Map:
    """Kept, since SymPy is slow to build and to compare maps."""
    return make(sp.sympify(level))


def chained(members: Sequence[Augmentation], frame: Frame) -> list[Piece]:
    """The pieces of several coordinatewise augmentations in sequence, as single maps."""
    found = Identity().pieces(frame)
    for member in members:
        found = [
            Piece(both, first.function.then(second.function), {**first.values, **second.values})
            for first in found
            for second in member.pieces(frame) or ()
            if (both := first.where & second.where).any()
        ]
    return found


def through_pieces(channel: Channel, pieces: Sequence[Piece]) -> Channel:
    """`channel`, followed by the maps. A non-linear one needs an input whose law is known."""
    pieces = [piece for piece in pieces if piece.where.any()]
    linear = all(maps.closed(piece.function).linear for piece in pieces)
    total, shared = channel.total, channel.shared
    if not linear and not channel.law_is_known:
        raise NotCovered("a non-linear map here acts on data whose law is unknown; wrap the whole map in Sampled")
    correlated = not linear and (total.ndim == 2 or bool(channel.fresh.any()))
    if channel.frame.symbolic:
        gain, common, fresh = _symbolic_table(pieces, total, channel.checked)
        return channel.then(gain, fresh, common, gaussian=False)
    deviations = np.sqrt(np.maximum(op.diagonal(total), 0))
    tables, exact = np.zeros((2, 4 + _HERMITE_TERMS * correlated, len(deviations))), True
    for where, function, values in pieces:
        moments = maps.closed(function)
        if None not in moments.all and (moments.linear or (channel.distribution == "gaussian" and not correlated)):
            tables[0][:4, where] = maps.closed_values(function, deviations[where], values)
        else:
            terms, exact = _HERMITE_TERMS * correlated, False
            tables[..., where] = maps.integrated(function, deviations[where], values, str(channel.distribution), terms)
    mean, gain, common, fresh = tables[0, :4]
    if channel.checked and op.size(mean) ** 2 > 1e-8 * op.size((gain * deviations) ** 2 + common + fresh):
        raise _non_zero_mean(f"{mean[np.abs(mean).argmax()]:.3g}")

    gaussian = all(_keeps_gaussian(piece.function) for piece in pieces)

    def result(table: Array, terms: int) -> Channel:
        _, gain, common, fresh = table[:4]
        if correlated:
            hermite = table[4 : 4 + terms]
            series = np.vstack([hermite, np.sqrt(np.maximum(common - (hermite**2).sum(0), 0))])
            common = _mehler(series, shared, deviations)
            fresh = op.add(fresh, _mehler(series, total, deviations), -common) if channel.fresh.any() else fresh
        return channel.then(gain, fresh, common, gaussian)

    best = result(tables[0], _HERMITE_TERMS)
    if exact:
        return best
    # The errors of the gain, the common part and the fresh part could cancel, so each acts alone, for all three.
    moved = [tables[0] + 3 * tables[1] * (np.arange(len(tables[1])) == row)[:, None] for row in (1, 2, 3)]
    variants = [result(table, _HERMITE_TERMS) for table in moved]
    return replace(best, variants=(*variants, *[result(tables.sum(0), _HERMITE_TERMS // 4)] * correlated))


def _mehler(series: Array, covariance: Array, deviations: Array) -> Array:
    """Σₙ aₙ(i)·aₙ(j)·correlationⁿ from n = 2: the covariance of non-linear parts of jointly Gaussian inputs."""
    scale = np.where(deviations > 0, 1 / np.where(deviations > 0, deviations, 1), 0)
    correlation = op.sandwich(scale, covariance) if covariance.any() else np.zeros(len(scale))
    total = np.zeros_like(correlation)
    for row in series[::-1]:
        total = total * correlation + (np.outer(row, row) if correlation.ndim == 2 else row * row)
    return total * correlation**2


@lru_cache(maxsize=256)
def _keeps_gaussian(function: Map) -> bool:
    """Whether it adds normal variables to a fixed multiple of x."""
    symbols = (X, *(variable.symbol for variable in function.variables))
    lines = (coefficients(function.expression, x) for x in symbols)
    return (
        all(variable.family == "Normal" for variable in function.variables)
        and maps.closed(function).linear
        and all(len(line) in (1, 2) and not sp.Tuple(*line[1:]).has(*symbols) for line in lines)
    )


def _symbolic_table(pieces: Sequence[Piece], variances: Array, checked: bool) -> Array:
    """The rows gain, common and fresh, in symbols. A moment without a closed form gets the name in `definition`."""
    table = np.zeros((3, len(variances)), dtype=object)
    opaque = [piece.function for piece in pieces if None in maps.closed(piece.function).all]
    for where, function, _ in pieces:
        mean, *moments = maps.closed(function).all
        named = len(function.variables) == len({x.name for x in function.variables if x.name})
        if function in opaque and not (named and len(opaque) == len(set(variances[where])) == 1):
            raise NotInFrame  # it would need more names than the definition gives
        if checked and mean is not None and mean != 0 and mean.free_symbols <= {maps.DEVIATION}:
            raise _non_zero_mean(str(mean))
        for row, name, value in zip(table, ("a_f", "n_f", "d_f"), moments, strict=True):
            moment = Own(name, real=True) if value is None else value
            row[where] = [moment.xreplace({maps.DEVIATION: sp.sqrt(x)}) for x in variances[where]]
    return table


def _non_zero_mean(mean: str) -> NotCovered:
    return NotCovered(
        f"the augmented coordinates have the mean {mean}, not 0, so two moments do not decide the risk; "
        "subtract it in the map, use simulate(model), or solve(model.surrogate()) for the centred Gaussian model"
    )
