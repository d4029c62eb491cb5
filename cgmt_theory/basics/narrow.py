"""Where an expression can change abruptly, however narrow the place.

Arithmetic on slowly varying parts varies slowly. So anything narrow comes from the argument of some other function
passing through that function's active range: 0 for a switch or a root, an integer for floor, about 1 for exp or tanh.
The logarithm of the argument's distance from that range is singular there, and so shows from afar.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from ..errors import TooLarge
from .inputs import Array
from .special import SWITCHES, to_numpy

# The nodes of a panel include its ends, so that no jump can hide between two panels.
NODES = (1 - np.cos(np.pi * np.arange(17) / 16)) / 2
CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * NODES - 1, 16)).T  # values to coefficients
PARTS = 4
_MAX_PANELS = 20_000


class Feature(NamedTuple):
    """Something happens where `gap` is within `width` of 0, or of any integer if `periodic`."""

    gap: sp.Expr
    width: float = 0.0
    periodic: bool = False

    def distance(self, gap: Array, blur: Array | float = 0.0) -> Array:
        """On a logarithmic scale. `blur` is how far an average over other variables smears the gap."""
        with np.errstate(all="ignore"):
            gap = np.sin(np.pi * gap) if self.periodic else gap
            squared = gap * gap + (blur * blur + self.width**2 + 1e-200)
            return np.log(np.fmin(squared, 1e200)) / 2

    def crossings(self, gap: Array) -> tuple[Array, Array]:
        """From the gap at each panel's `NODES`: whether it moves so steadily that no crossing can hide, and if so
        where one lies, as a share of the panel (NaN if there is none)."""
        slopes = np.diff(gap) / np.diff(NODES)
        steady = (slopes * np.sign(slopes[:, :1]) > np.abs(gap[:, -1:] - gap[:, :1]) / 10).all(1) & (not self.width)
        first, last = gap[:, 0], gap[:, -1]
        level = np.ceil((first + last) / 2 - 0.5) if self.periodic else np.zeros(len(gap))
        crossed = np.flatnonzero(steady & ((first - level) * (last - level) <= 0))
        beyond = (gap[crossed] - level[crossed, None]) * np.sign(slopes[crossed, :1])
        node = (beyond[:, 1:-1] < 0).sum(1)
        position = np.full(len(gap), np.nan)
        position[crossed] = NODES[node] + (level[crossed] - gap[crossed, node]) / slopes[crossed, node]
        return steady, position


def own_features(node: sp.Basic) -> list[Feature]:
    """Those of the node itself, and not of its arguments."""
    if isinstance(node, Relational):
        return [Feature(node.lhs - node.rhs)]
    if isinstance(node, sp.Max | sp.Min):
        return [Feature(a - b) for i, a in enumerate(node.args) for b in node.args[:i]]
    if isinstance(node, sp.Piecewise) or not isinstance(node, sp.Function | sp.Pow):
        return []
    if isinstance(node, sp.Pow):
        steep = not node.exp.is_number or abs(node.exp) > 8
        root = [] if node.exp.is_Integer and node.exp > 0 else [Feature(node.base)]
        return root + ([Feature(node.exp * sp.log(node.base**2) / 2, 1.0)] if steep else [])
    if isinstance(node, (*SWITCHES, sp.log)):
        return [Feature(node.args[0], periodic=isinstance(node, sp.floor | sp.ceiling))]
    return [Feature(argument, 1.0) for argument in node.args if isinstance(argument, sp.Expr)]


def features(expression: sp.Basic, variables: Sequence[sp.Symbol]) -> tuple[Feature, ...]:
    nodes = dict.fromkeys(sp.preorder_traversal(expression))
    found = (feature for node in nodes for feature in own_features(node))
    return tuple(dict.fromkeys(feature for feature in found if feature.gap.has(*variables)))


def unresolved(distances: Array) -> Array:
    """Whether a feature is too sharp for a panel, from its distances at the `NODES`."""
    return np.abs(distances @ CHEBYSHEV[:, -6:]) @ np.ones(6) > 0.045  # log|z − c| gives 0.06 or more, wherever c is


def subdivided(left: Array, width: Array) -> tuple[Array, Array]:
    return (left[:, None] + width[:, None] * np.arange(PARTS) / PARTS).ravel(), np.repeat(width / PARTS, PARTS)


def cut_around(left: Array, width: Array, position: Array, narrowest: float) -> tuple[Array, Array]:
    """Each panel in three, with a sliver around `position`. It is lopsided, so that no node falls on the crossing."""
    half = np.maximum(3e-4, narrowest / 2 / width)
    middle = np.clip(position, 2 * half, 1 - 2 * half)
    edges = left[:, None] + width[:, None] * np.stack([0 * half, middle - 0.87 * half, middle + half, 1 + 0 * half], 1)
    return edges[:, :-1].ravel(), np.diff(edges).ravel()


def resolving_edges(watched: Sequence[Feature], variable: sp.Symbol, edges: Array) -> Array:
    """The edges to add to `edges`, so that every panel resolves the features of a function of one variable."""
    gaps = to_numpy([variable], [feature.gap for feature in watched])
    left, width, added = edges[:-1], np.diff(edges), np.empty(0)
    while len(left) and watched:
        points = left[:, None] + width[:, None] * NODES
        with np.errstate(all="ignore"):
            sharp = np.any([unresolved(f.distance(gap)) for f, gap in zip(watched, gaps(points), strict=True)], axis=0)
        sharp &= width > 1e-12 * (1 + np.abs(left))
        left, width = subdivided(left[sharp], width[sharp])
        added = np.union1d(added, left)
        if len(added) > _MAX_PANELS:
            raise TooLarge(f"there are too many kinks or narrow places to locate, in {watched[0].gap}")
    return added
