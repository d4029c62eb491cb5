"""Piecewise-smooth functions of one variable, split at their kinks and compiled with their derivatives."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from ..errors import InvalidInput, TooLarge
from .inputs import Array
from .narrow import NODES, Feature, features, own_features, resolving_edges
from .reading import evaluable
from .special import SWITCHES, Hazard, Sigmoid, Softplus, for_floats, stabilise, to_many_digits, to_numpy

__all__ = ["ARGUMENT", "Own", "Pieces", "Sigmoid", "Softplus", "pieces", "stabilise", "to_numpy"]

_MAX_BREAKS = 200
_LINE = np.sinh(np.linspace(-36, 36, 145))  # even near 0, and geometric out to 10¹⁵


class Own(sp.Symbol):
    """A symbol of ours. It never equals a user's symbol, even one of the same name."""


ARGUMENT = Own("u", real=True)


class _Smooth:
    """Smooth expressions in floats, and in many digits on the stretches where floats overflow or cancel."""

    def __init__(self, expressions: list[sp.Expr]) -> None:
        self._expressions, self._quick = expressions, to_numpy([ARGUMENT], expressions)
        whole = sp.Tuple(*expressions)
        divides = any(power.exp.is_negative and power.base.has(ARGUMENT) for power in whole.atoms(sp.Pow))
        calls = {type(call) for call in whole.atoms(sp.Function) if call.has(ARGUMENT)}
        # Sums and products of sigmoids, or one function alone, lose nothing that a float could hold.
        mixed = len(calls) > 1 and not calls <= {Sigmoid, Softplus}
        self._fragile = divides or mixed or bool(calls & {sp.log, Hazard})

    def __call__(self, u: Array) -> Sequence[Array]:
        if not self._fragile:
            return list(self._quick(u))
        points = np.ravel(u)
        found = self._in_floats(points)
        precise, edges, doubtful = self._audit
        for at in np.flatnonzero(doubtful[edges.searchsorted(points)] | ~np.isfinite(found).all(0)):
            true = precise(points[at])
            found[:, at] = np.where(np.isnan(true), found[:, at], true)  # at a piece's end, beside it is outside
        return list(found.reshape(len(found), *np.shape(u)))

    def _in_floats(self, u: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_arrays(u, *self._quick(u))[1:], dtype=float)

    @cached_property
    def _audit(self) -> tuple[Callable[[float], Array], Array, Array]:
        """The precise form, some points, and whether floats are wrong at either end of each stretch between them."""
        precise = lru_cache(maxsize=4096)(to_many_digits(ARGUMENT, self._expressions))
        whole = sp.Tuple(*self._expressions)
        bases = {power.base for power in whole.atoms(sp.Pow) if power.exp.is_negative and power.base.has(ARGUMENT)}
        poles = [root for base in bases for root in _roots(Feature(base), -30.0, 30.0)]
        edges = np.union1d(_LINE[::2], np.add.outer(poles, np.outer([-1, 1], 10.0 ** np.arange(-8, 0))))
        true = np.array([precise(point) for point in edges]).T
        # Newton's method for a prox stops only if the slope, which comes with the curvature, has all its digits.
        allowed = np.array([[2e-15], [1e-11]] if len(true) == 2 else [[1e-12]])
        with np.errstate(all="ignore"):
            found = self._in_floats(edges)
            wrong = ~(np.isnan(true) | (found == true) | (np.abs(found - true) < allowed * (1 + np.abs(true))))
        return precise, edges, np.convolve(wrong.any(0), [1, 1]) > 0


@dataclass(frozen=True, eq=False)
class Pieces:
    """A function of `ARGUMENT` as smooth pieces between `breaks`."""

    breaks: tuple[float, ...]
    expressions: tuple[sp.Expr, ...]

    def value(self, u: Array) -> Array:
        return self._evaluate(0, u)[0]

    def derivatives(self, u: Array) -> list[Array]:
        """The first and second derivative of the piece that holds each u; at a break, the right one."""
        return self._evaluate(1, u)

    def jumps(self, order: int) -> list[tuple[float, float]]:
        """The left and right limit of the value (order 0) or slope (order 1) at each break."""
        with np.errstate(all="ignore"):
            return [
                (float(left[order](np.array(at))[0]), float(right[order](np.array(at))[0]))
                for at, (left, right) in zip(self.breaks, pairwise(self._compiled), strict=True)
            ]

    def shifted(self, origin: float) -> "Pieces":
        """u ↦ self(origin + u), with the sum done symbolically."""
        moved = {ARGUMENT: ARGUMENT + sp.Rational(origin)}
        return Pieces(tuple(at - origin for at in self.breaks), tuple(x.xreplace(moved) for x in self.expressions))

    @cached_property
    def narrow(self) -> Array:
        """Edges of panels that resolve the places, if any, where a piece varies far faster than on the scale 1."""
        found = [np.empty(0)]
        for piece, (low, high) in zip(self.expressions, pairwise([-math.inf, *self.breaks, math.inf]), strict=True):
            if watched := [feature for feature in features(piece, [ARGUMENT]) if feature.width]:
                line = np.unique(np.clip(_LINE[np.abs(_LINE) < 1e4], low, high))
                edges = resolving_edges(watched, ARGUMENT, line)
                found.append(edges[np.minimum(np.diff(edges, prepend=-np.inf), np.diff(edges, append=np.inf)) < 0.5])
        return np.concatenate(found)

    def cut(self, points: Array) -> "Pieces":
        """The same function, with breaks at `points` too."""
        breaks = np.union1d(self.breaks, points)
        holders = np.searchsorted(self.breaks, [-math.inf, *breaks], side="right")
        return Pieces(tuple(breaks.tolist()), tuple(self.expressions[index] for index in holders))

    @cached_property
    def _compiled(self) -> list[tuple[_Smooth, _Smooth]]:
        """For each piece, its value, and its slope and curvature."""
        return [_with_derivatives(piece) for piece in self.expressions]

    def _evaluate(self, order: int, u: Array) -> list[Array]:
        """For order 0 the value, and for order 1 the slope and the curvature."""
        if not self.breaks:
            found = self._compiled[0][order](u)
            return [part if np.ndim(part) else np.full(np.shape(u), float(part)) for part in found]
        results = np.empty((order + 1, *np.shape(u)))
        piece = np.searchsorted(self.breaks, u, side="right")
        for index, functions in enumerate(self._compiled):
            inside = piece == index
            for result, part in zip(results, functions[order](u[inside]), strict=True):
                result[inside] = part
        return list(results)


@lru_cache(maxsize=512)
def _with_derivatives(piece: sp.Expr) -> tuple[_Smooth, _Smooth]:
    value = for_floats(piece)
    slope = value.diff(ARGUMENT)
    curvature = evaluable(f"the curvature of {piece}", slope.diff(ARGUMENT))
    return _Smooth([value]), _Smooth([slope, curvature])


@lru_cache(maxsize=256)
def pieces(expression: sp.Expr) -> Pieces:
    """Split at the kinks, since SymPy differentiates across a kink to a silent 0."""
    breaks: list[float] = []
    found: list[sp.Expr] = []
    for count, (start, branch) in enumerate(_branches(expression, -math.inf, math.inf)):
        if count > _MAX_BREAKS:
            raise TooLarge(f"{expression} has more than {_MAX_BREAKS} kinks")
        if branch.has(sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo):
            raise InvalidInput(f"{expression} must be real and finite everywhere, but is not just above {start:g}")
        piece = stabilise(branch.replace(sp.tanh, lambda x: 2 * Sigmoid(2 * x) - 1))
        if not found or piece != found[-1]:
            breaks += [start] * bool(found)
            found.append(piece)
    return Pieces(tuple(breaks), tuple(found))


def _branches(expression: sp.Expr, low: float, high: float) -> Iterator[tuple[float, sp.Expr]]:
    """The smooth forms that it takes between two points, each with its start. An innermost switch is settled first."""
    switches = (node for node in sp.postorder_traversal(expression) if isinstance(node, (*SWITCHES, Relational)))
    if (switch := next(switches, None)) is None:
        yield low, expression
        return
    roots = {root for feature in own_features(switch) for root in _roots(feature, low, high)}
    for left, right in pairwise([low, *sorted(roots), high]):
        near = min(max(0.0, left), right)
        inside = 0.382 * max(left, near - 1 - abs(near)) + 0.618 * min(right, near + 1 + abs(near))
        if right - left > 1e-14 * abs(near):  # one kink, found twice, leaves a sliver
            yield from _branches(expression.xreplace({switch: _settled(switch, inside)}), left, right)


def _settled(switch: sp.Basic, point: float) -> sp.Basic:
    """The form that a switch takes around `point`."""

    def at(part: sp.Expr) -> sp.Expr:
        with np.errstate(all="ignore"):
            value = float(to_numpy([ARGUMENT], part)(np.float64(point)))
        return sp.Rational(value) if math.isfinite(value) else sp.sympify(value)

    if isinstance(switch, Relational):
        gap = at(switch.lhs - switch.rhs)
        return sp.false if gap is sp.nan else switch.func(gap, 0)
    if isinstance(switch, sp.Max | sp.Min):
        values = [at(part) for part in switch.args]
        return sp.nan if sp.nan in values else switch.args[values.index(switch.func(*values))]
    value = at(switch.args[0])
    return switch.args[0] * sp.sign(value) if isinstance(switch, sp.Abs) else switch.func(value, *switch.args[1:])


def _roots(feature: Feature, low: float, high: float) -> list[float]:
    """Where a smooth gap changes sign, or passes an integer if it is periodic."""
    gap = sp.sin(sp.pi * feature.gap, evaluate=False) if feature.periodic else feature.gap
    if (slope := gap.diff(ARGUMENT)).is_number and gap.is_polynomial(ARGUMENT):
        return [root for root in [float(-gap.subs(ARGUMENT, 0) / slope)] if low < root < high] if slope else []
    edges = np.unique(np.clip(_LINE, low, high))
    edges = np.union1d(edges, resolving_edges([Feature(gap), *features(gap, [ARGUMENT])], ARGUMENT, edges))
    compiled = to_numpy([ARGUMENT], gap)

    def side(u: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.sign(compiled(u)), nan=2)

    points = (edges[:-1, None] + np.diff(edges)[:, None] * NODES).ravel()
    points = points[side(points) != 0]
    changes = np.flatnonzero(np.diff(side(points)))
    left, right = points[changes], points[changes + 1]
    for _ in range(60):
        middle = (left + right) / 2
        same = side(middle) == side(left)
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    return [root for root in right.tolist() if low < root < high]
