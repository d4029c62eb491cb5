"""The coordinates in which the root is sought: logarithms of the positive multipliers, and asinh of the others."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array, frozen
from ..kernels.features import Value
from ..structure.layout import Signal, Term
from ..symbolic.symbols import Role
from ..symbolic.system import Unknown

_SIGNAL_UNIT, _ONE = -2, -1  # where these two scales stand, after the multipliers


@lru_cache(maxsize=16)
def _upper(size: int) -> tuple[Array, ...]:
    return tuple(map(frozen, np.triu_indices(size)))


class Packing:
    """Lays the values of unknowns end to end. A family has a vector, or the upper triangle of a symmetric matrix."""

    def __init__(self, unknowns: Sequence[Unknown], options: Mapping[Term, int]) -> None:
        self.plain = not options
        self.shapes = [
            (options[x.term],) * (1 if isinstance(x.owner, Signal) else 2) if x.term and x.term in options else ()
            for x in unknowns
        ]
        self.starts = np.cumsum(
            [0, *(n[0] * (n[0] + 1) // 2 if len(n) == 2 else math.prod(n) for n in self.shapes)]
        ).tolist()

    def packed(self, values: Sequence[Value]) -> Sequence[float]:
        if self.plain:
            return values
        return np.concatenate([x[_upper(len(x))] if np.ndim(x) == 2 else np.ravel(x) for x in values]).tolist()

    def unpacked(self, numbers: Sequence[float]) -> Sequence[Value]:
        if self.plain:
            return numbers
        values: list[Value] = []
        for shape, start, end in zip(self.shapes, self.starts, self.starts[1:], strict=False):
            values.append(
                np.empty(shape) if len(shape) == 2 else np.array(numbers[start:end]) if shape else numbers[start]
            )
            if len(shape) == 2:
                upper = _upper(shape[0])
                values[-1][upper] = values[-1][upper[::-1]] = numbers[start:end]
        return values

    def diagonal(self, unknown: int) -> list[int]:
        """The places of a scalar, or of a matrix's diagonal."""
        if not self.shapes[unknown]:
            return [self.starts[unknown]]
        rows, columns = _upper(self.shapes[unknown][0])
        return (self.starts[unknown] + np.flatnonzero(rows == columns)).tolist()


class _Signed(NamedTuple):
    """A number that may have either sign, with the two positive ones whose geometric mean is its scale."""

    place: int
    first: int
    second: int


class Coordinates:
    """A curvature far below the penalty has no effect, and may underflow, so its logarithm has a floor."""

    def __init__(self, free: Sequence[Unknown], options: Mapping[Term, int], floors: Mapping[Term, float], unit: float):
        """`unit` is the scale of μ̂²/q̂."""
        self.packing = packing = Packing(free, options)
        self.scales, self.floors, self.signed = [unit, 1.0], [0.0] * packing.starts[-1], list[_Signed]()
        gradients = {x.owner: index for index, x in enumerate(free) if x.role is Role.GRADIENT}
        for index, unknown in enumerate(free):
            start = packing.starts[index]
            if unknown.role is Role.INTERCEPT:
                self.signed.append(_Signed(start, _ONE, _ONE))
            elif unknown.role is Role.PULL:
                beside = packing.diagonal(gradients[unknown.term]) if unknown.term in gradients else [_SIGNAL_UNIT]
                self.signed += [_Signed(start + i, place, _SIGNAL_UNIT) for i, place in enumerate(beside)]
            else:
                diagonal = packing.diagonal(index)
                for place in diagonal if unknown.role is Role.CURVATURE else ():
                    self.floors[place] = floors[unknown.term] if unknown.term else 0.0
                pairs = ((a, b) for i, a in enumerate(diagonal) for b in diagonal[i:])
                self.signed += [_Signed(start + i, a, b) for i, (a, b) in enumerate(pairs) if a != b]

    # These two run several times an evaluation on a few numbers, where plain floats beat NumPy.
    def encode(self, values: Sequence[Value]) -> list[float]:
        shifted = [x + floor for x, floor in zip(self.packing.packed(values), self.floors, strict=True)] + self.scales
        signed = {own: math.asinh(shifted[own] / math.sqrt(shifted[a] * shifted[b])) for own, a, b in self.signed}
        return [signed[i] if i in signed else math.log(shifted[i]) for i in range(len(self.floors))]

    def decode(self, x: Sequence[float]) -> Sequence[Value]:
        shifted = [*map(math.exp, x), *self.scales]
        for own, a, b in self.signed:
            shifted[own] = math.sinh(x[own]) * math.sqrt(shifted[a] * shifted[b])
        return self.packing.unpacked([value - floor for value, floor in zip(shifted, self.floors, strict=False)])
