"""The probability of a label, averaged over a Gaussian latent."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import sympy as sp

from ...basics.functions import ARGUMENT, pieces
from ...errors import NotCovered
from .arithmetic import Context, Real, Reals, tail_of
from .fixed import Fixed
from .rules import Lattice, Legendre, bandwidth, graded

Averages = Callable[[Reals], tuple[Reals, Reals]]


class Link:
    """P(y = +1) as a function of latent + offset, which is smooth or piecewise constant."""

    def __init__(self, mp: Context, expression: sp.Expr, offset: Real) -> None:
        self.mp, self.offset, self._rough = mp, offset, pieces(expression)
        self._first, *others = self._rough.expressions
        if others and not all(piece.is_number for piece in self._rough.expressions):
            raise NotCovered("digits= needs labels whose link is smooth or piecewise constant")
        self._steps = [
            (self._break(expression, at), mp.number(right - left))
            for at, (left, right) in zip(self._rough.breaks, pairwise(self._rough.expressions), strict=True)
        ]

    def _break(self, expression: sp.Expr, near: float) -> Real:
        """To all digits: the root of whichever condition switches there."""
        conditions = [x.lhs - x.rhs for x in expression.atoms(sp.Rel)]
        conditions += [x.args[0] for x in expression.atoms(sp.Heaviside, sp.sign, sp.Abs)]
        for condition in conditions:
            value = self._function(condition)
            ends = [self.mp.mpf(near) + side * 1e-11 * (1 + abs(near)) for side in (-1, 1)]
            if value(ends[0]) * value(ends[1]) < 0:
                return self.mp.findroot(value, ends, "anderson", verify=False)
        raise NotCovered(f"digits= cannot place the link's jump near {near:g} exactly; write it as a Piecewise")

    def _function(self, expression: sp.Expr) -> Callable[[Real], Real]:
        return lambda s: self.mp.values([expression], {ARGUMENT: s})[0]

    def _at(self, s: Reals) -> tuple[Reals, Reals]:
        """The link and its slope."""
        value, slope = self.mp.values([self._first, self._first.diff(ARGUMENT)], {ARGUMENT: s})
        jumps = sum(jump * (1 + self.mp.each(self.mp.sign, s - at)) / 2 for at, jump in self._steps)
        return 0 * s + value + jumps, 0 * s + slope

    def lattice(self, signal: Real, residual: Real, depth: float) -> Lattice | None:
        """For averages of variance `residual` within a latent of variance `signal`, unless they need none."""
        if self._steps or not residual:
            return None
        return Lattice(self.mp.sqrt(residual), self.bandwidth(signal, depth), depth)

    def bandwidth(self, signal: Real, depth: float) -> float:
        if self._steps:
            return math.inf
        middle, reach = float(self.offset), tail_of(depth) * math.sqrt(signal)
        with np.errstate(all="ignore"):
            return bandwidth(lambda s: self._rough.value(s)[None], middle - reach, middle + reach, depth)

    def averages(self, signal: Real, residual: Real, depth: float) -> Averages:
        """The link and its slope, averaged over a latent of variance `residual`, as functions of its mean."""
        mp, deviation, fixed = self.mp, self.mp.sqrt(residual), Fixed(self.mp, depth + 10)
        lattice, known = self.lattice(signal, residual, depth), dict[int, Sequence[int]]()

        def average(means: Reals) -> tuple[Reals, Reals]:
            s = means + self.offset
            if not residual:
                return self._at(s)
            if lattice is None:
                values = sum(jump * mp.each(mp.ncdf, (s - at) / deviation) for at, jump in self._steps)
                slopes = sum(jump * mp.each(mp.npdf, (s - at) / deviation) for at, jump in self._steps)
                return values + mp.number(self._first), slopes / deviation
            indices, weights = lattice.weights(fixed, s)
            if new := [x for x in indices if x not in known]:
                values = fixed.of(np.array(self._at(np.array(new, dtype=object) * mp.mpf(lattice.spacing))))
                known.update(zip(new, values.T, strict=True))
            value, slope = fixed.real(weights @ np.array([known[x] for x in indices]) >> fixed.bits).T
            return value, slope

        return average

    def totals(self, signal: Real, depth: float) -> tuple[Real, Real]:
        """P(y = +1), and the mean slope of the link."""
        (chance,), (slope,) = self.averages(signal, signal, depth)(np.array([self.mp.zero]))
        return chance, slope

    def errors(self, rule: Legendre, signal: Real, mean: Real, overlap: Real, variance: Real) -> Reals:
        """The probabilities of +1 with a negative score and of −1 with a positive one, for a Gaussian score."""
        mp, deviation = self.mp, self.mp.sqrt(signal)
        along = overlap / deviation if signal else mp.zero
        rest = variance - along**2
        rest = mp.sqrt(rest) if rest > 1e3 * mp.eps * variance else mp.zero

        def wrong(z: Reals) -> list[Reals]:
            scores, chance, density = mean + along * z, self._at(self.offset + deviation * z)[0], mp.each(mp.npdf, z)
            below = mp.each(mp.ncdf, -scores / rest) if rest else (1 - mp.each(mp.sign, scores)) / 2
            return [density * chance * below, density * (1 - chance) * (1 - below)]

        tail = tail_of(rule.depth + 14)
        edges = {
            -tail,
            tail,
            *(graded(-tail, tail, [-mean / along], 8 * float(rest / abs(along)) or 8) if along else ()),
        }
        if signal and self._steps:
            edges |= {z for at, _ in self._steps if abs(z := (at - self.offset) / deviation) < tail}
        elif signal:
            edges |= {*graded(-tail, tail, [-self.offset / deviation], 8 / float(deviation))}
        return rule.integrals(wrong, sorted(edges), floor=1e-15)[0]
