"""Exact numbers, and expressions evaluated in an mpmath context that belongs to one call."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import NDArray

from ...basics.special import functions_in
from ...errors import NotCovered

Real: TypeAlias = mpmath.mpf
Reals: TypeAlias = NDArray[np.object_]
Known: TypeAlias = Mapping[sp.Basic, Real | Reals]


def exact(number: float | sp.Basic) -> sp.Expr:
    """A float stands for the decimal that prints as it: 0.1 is one tenth."""
    if isinstance(number, sp.Basic):
        return number.xreplace({x: exact(float(x)) for x in number.atoms(sp.Float)})
    return sp.Integer(number) if isinstance(number, int | np.integer) else sp.Rational(repr(float(number)))


def exported(number: Real) -> mpmath.mpf:
    """The same digits as a plain `mpmath.mpf`, whatever precision the user has set."""
    return mpmath.mp.make_mpf(number._mpf_)


def floats(numbers: Reals) -> NDArray[np.float64]:
    return np.asarray(numbers, dtype=float)


class Context(mpmath.MPContext):
    """mpmath at a precision of its own, which also evaluates SymPy expressions, on numbers or arrays of them."""

    def __init__(self, digits: int) -> None:
        super().__init__()
        self.dps = digits
        self.named = {**functions_in(self), "Abs": abs, "Max": max, "Min": min, "ceiling": self.ceil}

    def npconvert(self, x: object) -> Real:
        """Leaves a product with an array to NumPy. mpmath would too, but only after printing the array."""
        if isinstance(x, np.ndarray):
            raise TypeError
        return super().npconvert(x)

    def array(self, numbers: NDArray[np.generic]) -> Reals:
        return self.each(self.mpf, numbers)

    @staticmethod
    def each(function: Callable[..., object], *arguments: Real | Reals) -> Reals:
        return np.frompyfunc(function, len(arguments), 1)(*arguments)

    def number(self, given: Real | float | sp.Basic) -> Real:
        return self.convert(given) if isinstance(given, mpmath.mpf) else self.values([exact(given)], {})[0]

    def values(self, expressions: list[sp.Expr], known: Known) -> list[Real | Reals]:
        """`known` gives the value of each symbol, and of any other node that is no function of numbers."""
        found = dict(known)
        try:
            return [self._value(x, found) for x in expressions]
        except ZeroDivisionError:
            raise NotCovered(f"digits= met a division by zero in {expressions[0]}; leave digits out") from None

    def _value(self, node: sp.Expr, known: dict[sp.Basic, Real | Reals]) -> Real | Reals:
        if (value := known.get(node)) is not None:
            return value
        parts, name = [self._value(part, known) for part in node.args], type(node).__name__
        if node.is_Add or node.is_Mul:
            value = functools.reduce(operator.add if node.is_Add else operator.mul, parts)
        elif node.is_Pow:
            value = parts[0] ** parts[1]
        elif node.is_Rational:
            value = self.mpf(node.p) / node.q
        elif node.is_Float:
            value = self.number(node)
        elif node.is_NumberSymbol:
            value = self.make_mpf(node._as_mpf_val(self.prec))
        elif parts and (function := self.named.get(name) or getattr(self, name, None)):
            value = self.each(function, *parts) if any(isinstance(x, np.ndarray) for x in parts) else function(*parts)
        else:
            raise NotCovered(f"digits= has no exact value for {node}; leave digits out")
        known[node] = value
        return value


def tail_of(depth: float) -> float:
    """The standard deviations at which a normal density has fallen by e^−depth."""
    return math.sqrt(2 * depth)
