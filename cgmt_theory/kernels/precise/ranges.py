"""Where a case has its mass and how fast it varies, in floats. These ranges size the rules, and enter no value."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ...basics.inputs import Array
from .arithmetic import tail_of
from .cases import Case, Row
from .labels import Link
from .loss import SmoothLoss
from .rules import Lattice, bandwidth

_MOST_EXCESS = 35.0


class RowRanges(NamedTuple):
    """`largest` bounds the weighted g, h and loss, and `points` counts those of the lattice that may be needed."""

    lattice: Lattice | None
    largest: Array
    points: float
    tilt: float


class Ranges:
    """All but e^−depth of t lies between `low` and `high`, by Chernoff's bound on w(t) = t − step·Σ gain·g."""

    def __init__(self, case: Case, random: list[bool], loss: SmoothLoss, link: Link | None, depth: float) -> None:
        self.case, self._random, self._loss, self.depth = case, random, loss, depth
        self.deviation, self.tail = math.sqrt(case.variance), tail_of(depth)
        self._rates = np.geomspace(1e-5, 1, 40) * self.tail / self.deviation
        self._noise = np.linspace(-2, 2, 401) * self.tail
        self._logs = -(self._noise**2) / 2 - logsumexp(-(self._noise**2) / 2)
        self.low, self.high = self._end(-1, depth), self._end(1, depth)
        self.residual = max(case.signal - case.cross**2 / case.variance, 0 * case.signal)  # Var(latent | w₀)
        self.period, self.frequency = 1.0, 0.0
        if any(random):
            # The Fourier series repeats the density of w₀, and no w(t) may reach a repetition.
            spans = (
                (depth + 5 + self._cumulants(t, side)) / self._rates for t, side in ((self.low, -1), (self.high, 1))
            )
            self.period = max(*(float(x.min()) for x in spans), 2 * self.tail * self.deviation)
            self.frequency = self._frequency(link)
        self.waves = 1 + math.ceil(self.frequency * self.period / (2 * math.pi))
        self.rows = [[self._row(row, flag) for row in x.rows] for x, flag in zip(case.groups, random, strict=True)]

    @property
    def excess(self) -> float:
        """The e-folds by which the largest g² exceeds a usual one. An error in a tail is magnified by as many."""
        usual, rows = self._end(-1, 2), [row for group in self.case.groups for row in group.rows]
        mean = max(float(row.weight) * np.exp(self._logs) @ np.abs(self._gradients(row, usual)) for row in rows)
        largest = max(x.largest[0] for listed in self.rows for x in listed)
        return min(2 * math.log(1 + largest / (mean + 1e-300)), _MOST_EXCESS)

    def _frequency(self, link: Link | None) -> float:
        """The highest in the density of w₀ times the probability of its label."""
        slope, plain = abs(float(self.case.cross / self.case.variance)), self.tail / self.deviation
        if link is None or not slope:
            return plain
        smoothed = math.hypot(plain, self.tail * slope / math.sqrt(self.residual + 1e-300))
        return min(smoothed, plain + slope * link.bandwidth(self.case.signal, self.depth))

    def _gradients(self, row: Row, t: float) -> Array:
        """At each value of the noise."""
        x = float(row.mean + row.gain * t) + float(row.deviation) * (self._noise if row.deviation else np.zeros(1))
        return np.broadcast_to(self._loss.roughly(x, float(row.step * row.weight))[1], self._noise.shape)

    def _cumulants(self, t: float, side: int) -> Array:
        """log E exp(side·rate·(w(t) − w₀)) for each rate."""
        rates = side * self._rates
        total = rates * t + (rates * self.deviation) ** 2 / 2
        for group, random in zip(self.case.groups, self._random, strict=True):
            logs = np.concatenate([math.log(row.chance) + self._logs for row in group.rows])
            pushes = np.concatenate(
                [float(self.case.step * x.gain * x.weight) * self._gradients(x, t) for x in group.rows]
            )
            if random:
                exponents = logs - rates[:, None] * pushes
                top = exponents.max(1)
                total += float(group.size) * (top + np.log(np.exp(exponents - top[:, None]).sum(1)))
            else:
                total -= float(group.size) * rates * (np.exp(logs) @ pushes)
        return total

    def _end(self, side: int, depth: float) -> float:
        """The t on this side beyond which lies e^−depth of the mass, by doubling and then bisection."""

        def beyond(t: float) -> bool:
            return bool(self._cumulants(t, -side).min() < -depth)

        inner, outer = -side * self.deviation, side * self.deviation
        while beyond(inner):
            inner *= 2
        while not beyond(outer):
            outer *= 2
        for _ in range(30):
            middle = (inner + outer) / 2
            inner, outer = (inner, middle) if beyond(middle) else (middle, outer)
        return outer

    def _row(self, row: Row, random: bool) -> RowRanges:
        deviation, step, weight = float(row.deviation), float(row.step * row.weight), float(row.weight)
        first, last = sorted(float(row.mean + row.gain * t) for t in (self.low, self.high))
        g = self._loss.roughly(first + deviation * self._noise, step)[1]
        tilt = abs(float(self._noise[np.argmax(np.log(np.abs(g) + 1e-300) + self._logs)])) if deviation else 0.0
        low, high = first - (self.tail + tilt + 1) * deviation, last + (self.tail + tilt + 1) * deviation
        margins = np.linspace(-20, 20, 2001)  # where the curvature may peak between evenly spaced points
        points = np.append(np.linspace(low, high, 2001), margins - step * self._loss.roughly(margins, 0)[1])
        largest = weight * np.abs(self._loss.roughly(points.clip(low, high), step)[1:]).max(1)
        if not deviation:
            return RowRanges(None, largest, math.inf, tilt)
        shares = np.linspace(0, 0.9, 7 if random else 1)[:, None]
        phases = 1j * self.frequency * float(self.case.step * row.gain) * weight * shares

        def functions(x: Array) -> Array:
            _, g, h, _ = self._loss.roughly(x, step)
            waves = np.exp(phases * g - 25 * shares**2) * h / (h.max() + 1e-300)
            return np.vstack([g / (np.abs(g).max() + 1e-300), waves])

        lattice = Lattice(row.deviation, bandwidth(functions, low, high, self.depth), self.depth, tilt)
        return RowRanges(lattice, largest, (high - low) / lattice.spacing, tilt)
