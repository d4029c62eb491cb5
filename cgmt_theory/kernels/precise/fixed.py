"""Fixed-point arithmetic on arrays of Python integers, which is some fifty times faster than on mpmath's numbers."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .arithmetic import Context, Reals

Integers: TypeAlias = NDArray[np.object_]
Limbs: TypeAlias = NDArray[np.uint16]  # the digits of integers in base 2¹⁶, along the last axis


class Fixed:
    """An integer n stands for n/2^bits."""

    def __init__(self, mp: Context, depth: float) -> None:
        """Good to e^−depth, with a limb to spare for what `product` drops."""
        self.mp, self.count = mp, math.ceil(depth / math.log(2) / 16) + 1
        self.bits = 16 * self.count - 2

    def of(self, numbers: Reals) -> Integers:
        return self.mp.each(lambda x: self.mp.convert(x).to_fixed(self.bits), numbers)

    def real(self, integers: Integers) -> Reals:
        return self.mp.each(lambda n: self.mp.mpf((n, -self.bits)), integers)

    def waves(self, phases: Reals, count: int) -> "Complex":
        """exp(i·n·phase) for n below `count`, along a new last axis."""
        cosines, sines = np.array([self.mp.cos_sin(x) for x in phases]).T
        base = Complex(self.of(cosines)[:, None], self.of(sines)[:, None], self.bits)
        powers = base**0
        while (done := powers.real.shape[1]) < count:
            more, base = powers[:, : count - done] * base, base * base
            powers = Complex(np.hstack([powers.real, more.real]), np.hstack([powers.imag, more.imag]), self.bits)
        return powers

    def powers(self, bases: Reals, count: int) -> Integers:
        """baseⁿ for n below `count`, along a new last axis."""
        base = self.of(bases)[:, None]
        powers: Integers = np.full(base.shape, 1 << self.bits, dtype=object)
        while (done := powers.shape[1]) < count:
            powers, base = np.hstack([powers, powers[:, : count - done] * base >> self.bits]), base * base >> self.bits
        return powers

    def limbs(self, integers: Integers) -> Limbs:
        """In two's complement, for numbers below 2 in size."""
        size = 2 * self.count
        joined = b"".join([n.to_bytes(size, "little", signed=True) for n in integers.ravel().tolist()])
        return np.frombuffer(joined, "<u2").reshape(*integers.shape, self.count)

    def product(self, left: Limbs, right: Limbs) -> Integers:
        """A matrix product. Sums of products of limbs are whole numbers that floats hold exactly."""
        count, rows = self.count, len(left)
        stacked = np.concatenate([self._limb(left, i) for i in range(count)])
        sums = np.zeros((count + 3, rows, right.shape[1]), dtype=np.int64)
        for j in range(count):  # with the limbs of `left` from count − 1 − j up; the rest is below the last bits
            found = stacked[(count - 1 - j) * rows :] @ self._limb(right, j)
            sums[: j + 1] += found.reshape(j + 1, rows, -1).astype(np.int64)
        for place in range(count + 2):
            sums[place + 1] += sums[place] >> 16
        packed = np.moveaxis(sums, 0, -1).astype("<u2", order="C").view(f"V{2 * len(sums)}").ravel().tolist()
        numbers = [int.from_bytes(x, "little", signed=True) >> 14 for x in packed]
        return np.array(numbers, dtype=object).reshape(rows, -1)

    def _limb(self, limbs: Limbs, place: int) -> NDArray[np.float64]:
        """As floats. Only the highest has a sign."""
        return (limbs.view("<i2") if place == self.count - 1 else limbs)[..., place].astype(float)


@dataclass(frozen=True)
class Complex:
    real: Integers
    imag: Integers
    bits: int

    def __getitem__(self, index: tuple[slice | int, ...]) -> "Complex":
        return Complex(self.real[index], self.imag[index], self.bits)

    def __mul__(self, other: "Complex") -> "Complex":
        real, imag = self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        return Complex(real >> self.bits, imag >> self.bits, self.bits)

    def __pow__(self, exponent: int) -> "Complex":
        if exponent == 0:
            return Complex(0 * self.real + (1 << self.bits), 0 * self.imag, self.bits)
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def dot(self, other: "Complex") -> Integers:
        """The real part of the sum of the products along the last axis."""
        return (self.real * other.real - self.imag * other.imag).sum(-1) >> self.bits
