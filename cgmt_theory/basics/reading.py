"""Reads a user's Python function as a real SymPy expression that we can evaluate, or says why it is not one."""

import dis
import inspect
import random
import sys
from collections.abc import Callable
from functools import lru_cache
from types import FrameType

import numpy as np
import sympy as sp
from sympy.core.relational import Relational
from sympy.logic.boolalg import BooleanAtom

from ..errors import CGMTError, InvalidInput, TooLarge
from .special import SMOOTH, SWITCHES

_CALLS = 16
_EQUALITY = ("__eq__", "__ne__")
_MAX_NODES = 20_000
_ARITHMETIC = (sp.Add, sp.Mul, sp.Pow, sp.Symbol, sp.Tuple)
_LOGIC = (Relational, BooleanAtom, sp.And, sp.Or, sp.Not, sp.Xor, sp.ITE)


def traced(name: str, function: Callable[..., object], *arguments: sp.Symbol, hint: str = "") -> sp.Expr:
    """What `function` makes of symbols. One that draws random numbers would be frozen at a draw, so it is refused."""
    try:
        results = {sp.sympify(function(*arguments), strict=True) for _ in range(_CALLS)}
    except CGMTError:
        raise
    except Exception as error:
        raise InvalidInput(
            f"{name} must take the SymPy symbols ({', '.join(map(str, arguments))}) and return a SymPy expression, "
            f"with Piecewise in place of if ({error}){hint}"
        ) from None
    if len(results) > 1 or _holds_generator(function):
        raise InvalidInput(f"{name} draws random numbers of its own, and one draw would stand for all{hint}")
    if (compared := _compared(function, arguments)) is not None:
        raise InvalidInput(f"{name} tests {compared} with == or !=, which compares formulas, not values; use Eq or Ne")
    (result,) = results
    if not isinstance(result, sp.Expr) or result.is_Matrix:
        raise InvalidInput(f"{name} must return one SymPy expression, not {result}")
    return result


def _holds_generator(function: Callable[..., object]) -> bool:
    """Repeated calls alone would miss a draw that is rarely different."""
    if not inspect.isfunction(function):
        return False
    seen = inspect.getclosurevars(function)
    held = (*seen.nonlocals.values(), *seen.globals.values(), *(function.__defaults__ or ()))
    if "random" in function.__code__.co_names and not isinstance(seen.globals.get("random"), sp.Basic):
        return True  # Python's module, or NumPy's
    generators = np.random.Generator | np.random.RandomState | random.Random
    return any(isinstance(getattr(x, "__self__", x), generators) for x in held)


def _compared(function: Callable[..., object], arguments: tuple[sp.Symbol, ...]) -> sp.Basic | None:
    """A varying quantity to which the function applies == or !=. That leaves no mark on its result, so watch a call."""
    found: list[sp.Basic] = []

    def watch(frame: FrameType, event: str, argument: object) -> None:
        caller = frame.f_back
        if caller and caller.f_code is getattr(function, "__code__", None) and frame.f_code.co_name in _EQUALITY:
            is_operator = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "COMPARE_OP"
            found.extend(x for x in frame.f_locals.values() if is_operator and isinstance(x, sp.Basic))

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    varying = (
        x for x in found if any(part in arguments or hasattr(part, "pspace") for part in sp.preorder_traversal(x))
    )
    return next(varying, None)


def require_small(name: str, expression: sp.Basic) -> None:
    for count, _ in enumerate(sp.preorder_traversal(expression)):
        if count > _MAX_NODES:
            raise TooLarge(f"{name} has more than {_MAX_NODES} terms when written out")


@lru_cache(maxsize=256)
def evaluable(name: str, expression: sp.Expr) -> sp.Expr:
    """The same function, in terms of arithmetic, `SMOOTH` and `SWITCHES` alone."""

    def read(node: sp.Basic) -> sp.Basic:
        if isinstance(node, sp.Mod | sp.frac):
            value, period = (*node.args, 1)[:2]
            return value - period * sp.floor(value / period)
        if isinstance(node, sp.re | sp.conjugate | sp.UnevaluatedExpr):  # every value is real, or is refused
            return node.args[0]
        if isinstance(node, sp.atan2):
            return sp.sign(node.args[0]) * sp.pi / 2 - sp.atan(node.args[1] / node.args[0])
        if isinstance(node, sp.KroneckerDelta):
            return node.rewrite(sp.Piecewise)
        if isinstance(node, sp.im):
            return sp.S.Zero
        known = isinstance(node, _ARITHMETIC + _LOGIC + SWITCHES) or type(node).__name__ in SMOOTH
        known &= not isinstance(node, sp.core.function.AppliedUndef)
        if isinstance(node, sp.Expr) and node.is_number:
            number = node.evalf(17)
            if not (number.is_Number and number.is_finite):
                raise InvalidInput(f"{name} must be real and finite, but holds {node}")
            return node if known or node.is_Atom else number
        if not known:
            raise InvalidInput(f"{name} holds {type(node).__name__}, which cannot be evaluated here")
        return node

    require_small(name, expression)
    done = expression.replace(lambda node: isinstance(node, sp.Derivative | sp.Subs), lambda node: node.doit())
    return done.replace(lambda node: True, read)
