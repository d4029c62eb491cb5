"""Quadrature to any depth: Gauss–Legendre on panels that are halved as needed, and the trapezoid rule over a normal."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from ...basics.inputs import Array
from ...basics.progress import with_progress
from ...errors import NotConverged, TooLarge
from .arithmetic import Context, Real, Reals, floats, tail_of
from .fixed import Fixed, Integers

_MOST_PANELS = 300
_SLACK = 7.0  # e-folds by which an integrand is more accurate than its integral, so that its noise halves no panel


class _Panel(NamedTuple):
    low: Real
    high: Real
    integrals: Reals
    sizes: Array
    errors: Array


class Legendre:
    """Integrates to about e^(7 − depth) functions that are known to e^−depth."""

    def __init__(self, mp: Context, depth: float) -> None:
        self.mp, self.depth, self.tolerance = mp, depth, math.exp(_SLACK - depth)
        count, fixed = self.nodes(depth), Fixed(mp, mp.dps * math.log(10))
        x = mp.array(leggauss(count)[0])
        for _ in range(math.ceil(math.log2(mp.dps / 13)) + 1):  # Newton's method, from the nodes in floats
            whole, table = fixed.of(x), [fixed.of(x**0), fixed.of(x)]
            for n in range(2, count + 1):
                table.append(((2 * n - 1) * (whole * table[-1] >> fixed.bits) - (n - 1) * table[-2]) // n)
            below, value = fixed.real(table[-2]), fixed.real(table[-1])
            slope = count * (x * value - below) / (x * x - 1)
            x = x - value / slope
        self.points, self.weights = (x + 1) / 2, 1 / ((1 - x * x) * slope**2)
        degrees = (count - 1, count - 2, 3 * count // 4 - 1, 3 * count // 4 - 2)
        self._probes = [(2 * n + 1) * self.weights * fixed.real(table[n]) for n in degrees]

    @staticmethod
    def nodes(depth: float) -> int:
        return 4 + math.ceil(0.55 * depth)

    def integrals(
        self,
        function: Callable[[Reals], Sequence[Reals]],
        edges: Iterable[Real | float],
        title: str = "",
        floor: float = 0.0,
    ) -> tuple[Reals, list[Real]]:
        """Of each row that `function` gives, with the edges of the panels that it took.

        A `title` shows progress. An integral below `floor` needs only the accuracy of one of that size.
        """
        pending, panels = list(pairwise(map(self.mp.mpf, edges))), list[_Panel]()
        while pending:
            if len(panels) + len(pending) > _MOST_PANELS:
                raise NotConverged("an integrand varies too fast for digits=; ask for fewer digits, or leave it out")
            panels += [self._panel(function, *x) for x in with_progress(pending, title, None, None if title else False)]
            allowed = self.tolerance * (floor + sum(x.sizes for x in panels))
            rough = [x for x in panels if (x.errors > allowed).any()]
            panels = [x for x in panels if not (x.errors > allowed).any()]
            pending = [half for x in rough for half in pairwise([x.low, (x.low + x.high) / 2, x.high])]
        return np.sum([x.integrals for x in panels], axis=0), sorted({end for x in panels for end in (x.low, x.high)})

    def _panel(self, function: Callable[[Reals], Sequence[Reals]], low: Real, high: Real) -> _Panel:
        """The rule errs by the Legendre coefficient of twice its degree, which the fall of the last ones foretells."""
        rows, width = function(low + (high - low) * self.points), high - low
        integrals = np.array([self.mp.fdot(self.weights, row) * width for row in rows])
        coefficients = np.abs(floats(np.array([[self.mp.fdot(probe, row) for row in rows] for probe in self._probes])))
        last, earlier = coefficients[:2].max(0), coefficients.max(0) + 1e-300
        sizes = np.abs(floats(np.array(rows))) @ floats(self.weights)
        return _Panel(low, high, integrals, float(width) * sizes, float(width) * last * (last / earlier) ** 3)


def graded(low: Real | float, high: Real | float, centres: Iterable[Real | float], width: float) -> list[Real | float]:
    """Edges that close in on each centre down to `width`, so that no panel steps over what is there."""
    distances = width * 8.0 ** np.arange(math.ceil(math.log(1 + float(high - low) / width, 8)))
    inner = {centre + distance for centre in centres for distance in (0, *distances.tolist(), *(-distances).tolist())}
    return [low, *sorted(x for x in inner if low < x < high), high]


class Lattice:
    """The trapezoid rule for E f(centre + deviation·η), on points that all centres share."""

    def __init__(self, deviation: Real, bandwidth: float, depth: float, tilt: float = 0.0) -> None:
        """f holds no frequency above `bandwidth`, and draws the mass of η out by `tilt`."""
        self.deviation, spread = deviation, float(deviation)
        self.spacing = 2 * math.pi / (bandwidth + tail_of(depth) / spread)
        self.reach = math.ceil((tail_of(depth) + tilt) * spread / self.spacing)
        self._bell: Integers | None = None

    def weights(self, fixed: Fixed, centres: Reals) -> tuple[list[int], Integers]:
        """The multiples of `spacing` that are needed, and their weights for each centre."""
        mp, reach = fixed.mp, self.reach
        nearest, ratio = [int(mp.nint(x / self.spacing)) for x in centres], self.spacing / self.deviation
        offsets = (centres / self.spacing - np.array(nearest, dtype=object)) * ratio
        if self._bell is None:
            self._bell = fixed.of(np.array([mp.npdf(j * ratio) * ratio for j in range(reach + 1)]))
        # φ(j·ratio − offset) = φ(j·ratio)·exp(ratio·offset)ʲ·exp(−offset²/2), which spares an exponential for each.
        heights = fixed.of(mp.each(mp.exp, -offsets * offsets / 2))[:, None] * self._bell
        left, right = (
            heights * fixed.powers(mp.each(mp.exp, side * ratio * offsets), reach + 1) >> 2 * fixed.bits
            for side in (-1, 1)
        )
        indices = sorted(set().union(*(range(x - reach, x + reach + 1) for x in set(nearest))))
        weights, place = np.zeros((len(centres), len(indices)), dtype=object), {x: i for i, x in enumerate(indices)}
        for row, middle, values in zip(weights, nearest, np.hstack([left[:, :0:-1], right]), strict=True):
            row[place[middle - reach] : place[middle + reach] + 1] = values
        return indices, weights


def bandwidth(functions: Callable[[Array], Array], low: float, high: float, depth: float) -> float:
    """The frequency at which the spectra of some functions on an interval, each of size 1, have fallen by e^−depth.

    Floats show 25 e-folds, and beyond these the fall is taken to be geometric.
    """
    width = max(high - low, 8.0) / 8
    for power in range(math.ceil(math.log2(72 * width)), 22):
        z, spacing = np.linspace(-9, 9, 2**power, retstep=True)
        spectra = np.abs(np.fft.fft(functions((low + high) / 2 + width * z) * np.exp(-z * z / 2))).max(0)
        frequencies = 2 * math.pi * np.abs(np.fft.fftfreq(len(z), spacing * width))
        found = frequencies[spectra * spacing * width > math.exp(-25)].max(initial=0.0)
        if found < 0.7 * frequencies.max():
            return float(found) * max(depth / 25, 1)
    raise TooLarge("the loss or the link is too sharp for digits=, beside the spread of the scores; leave digits out")
