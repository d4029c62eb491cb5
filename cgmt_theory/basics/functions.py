"""Piecewise-smooth functions of one variable, rewritten so that they compile stably."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special
import sympy as sp
from sympy.printing.numpy import NumPyPrinter

from ..errors import InvalidInput
from .inputs import Array


class Own(sp.Symbol):
    """A symbol of ours. It never equals a user's symbol, even one of the same name."""


ARGUMENT = Own("u", real=True)


class Sigmoid(sp.Function):
    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * Sigmoid(-self.args[0])  # σ(1 − σ) would round to 0 at 40

    def _eval_rewrite_as_exp(self, x: sp.Expr, **hints: Any) -> sp.Expr:
        return 1 / (1 + sp.exp(-x))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return rf"\sigma({printer._print(self.args[0])})" + (f"^{{{exp}}}" if exp else "")


class Softplus(sp.Function):
    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sigmoid(self.args[0])

    def _eval_rewrite_as_exp(self, x: sp.Expr, **hints: Any) -> sp.Expr:
        return sp.log(1 + sp.exp(x))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return rf"\log(1 + e^{{{printer._print(self.args[0])}}})" + (f"^{{{exp}}}" if exp else "")


_NUMPY_NAMES = {
    "Sigmoid": scipy.special.expit,
    "Softplus": lambda x: np.logaddexp(0.0, x),
    **{name: getattr(scipy.special, name) for name in ("erf", "erfc")},
}


def to_numpy(arguments: Any, expression: Any, names: dict[str, Any] | None = None) -> Callable[..., Any]:
    """`lambdify`, with our stable functions and safe from clashing symbol names."""
    known = {**_NUMPY_NAMES, **(names or {})}
    # Passing the module `numpy` would make SymPy import all of its submodules, which is slow.
    printer = NumPyPrinter({"user_functions": {name: name for name in known}, "inline": True})
    namespace = {**known, "numpy": np, "functools": functools}
    return sp.lambdify(arguments, expression, [namespace], printer=printer, dummify=True, cse=True, docstring_limit=0)


def stabilise(expression: sp.Expr) -> sp.Expr:
    """Replace the forms that overflow or cancel, such as log(1 + exp(x)), by exact equivalents."""

    def exponents(total: sp.Expr) -> list[sp.Expr]:
        parts = [part.as_independent(ARGUMENT, as_Add=False) for part in sp.Add.make_args(total)]
        if len(parts) != 2 or not all(c.is_positive and (e == 1 or e.func is sp.exp) for c, e in parts):
            return []
        logs = [sp.log(c) + (0 if e == 1 else e.args[0]) for c, e in parts]
        return sorted(logs, key=lambda value: value.has(ARGUMENT))

    def softplus(x: sp.Expr) -> sp.Expr:
        # One orientation, so that log(1 + exp(u)) − u cancels symbolically and not in floats.
        return x + Softplus(-x) if x.diff(ARGUMENT).is_positive else Softplus(x)

    def rewrite(node: sp.Expr) -> sp.Expr:
        if node.func is sp.log:
            inside = node.args[0]
            if inside.func is Sigmoid:
                return -softplus(-inside.args[0])
            if inside.func is sp.cosh:
                return softplus(-2 * inside.args[0]) + inside.args[0] - sp.log(2)
            if inside.func is sp.exp:
                return inside.args[0]
            if inside.is_Mul and all(factor.is_positive for factor in inside.args):
                return sp.Add(*(rewrite(sp.log(factor)) for factor in inside.args))
            if pair := exponents(inside):
                return pair[0] + softplus(pair[1] - pair[0])
        if node.is_Pow and node.exp.is_negative and (pair := exponents(node.base)):
            return (sp.exp(-pair[0]) * Sigmoid(pair[0] - pair[1])) ** -node.exp
        if node.func is sp.tanh:
            return 2 * Sigmoid(2 * node.args[0]) - 1
        if node.is_Mul:  # eˣσ(−x) = σ(x)
            for factor in node.args:
                if factor.func is sp.exp and Sigmoid(-factor.args[0]) in node.args:
                    return node / factor / Sigmoid(-factor.args[0]) * Sigmoid(factor.args[0])
        return node

    return expression.replace(lambda node: isinstance(node, sp.Expr) and node.has(ARGUMENT), rewrite)


@dataclass(frozen=True, eq=False)
class Pieces:
    """A function of `ARGUMENT` as smooth pieces between `breaks`."""

    breaks: tuple[float, ...]
    expressions: tuple[sp.Expr, ...]
    compiled: tuple[tuple[Callable[..., Any], Callable[..., Any]], ...]

    def value(self, u: Array) -> Array:
        return self._evaluate(0, u)[0]

    def derivatives(self, u: Array) -> list[Array]:
        """The first and second derivative of the piece that holds each u; at a break, the right one."""
        return self._evaluate(1, u)

    def jumps(self, order: int) -> list[tuple[float, float]]:
        """The left and right limit of the value (order 0) or slope (order 1) at each break."""
        with np.errstate(all="ignore"):
            return [
                (float(left[order](np.float64(at))[0]), float(right[order](np.float64(at))[0]))
                for at, left, right in zip(self.breaks, self.compiled, self.compiled[1:], strict=False)
            ]

    def shifted(self, origin: float) -> "Pieces":
        """u ↦ self(origin + u), with the sum done symbolically."""
        moved = ARGUMENT + sp.Rational(origin)
        return _compile([at - origin for at in self.breaks], [x.xreplace({ARGUMENT: moved}) for x in self.expressions])

    def _evaluate(self, order: int, u: Array) -> list[Array]:
        if not self.breaks:
            found = self.compiled[0][order](u)
            return [part if np.ndim(part) else np.full(np.shape(u), float(part)) for part in found]
        results = np.empty((order + 1, *np.shape(u)))
        piece = np.searchsorted(self.breaks, u, side="right")
        for index, functions in enumerate(self.compiled):
            inside = piece == index
            for result, part in zip(results, functions[order](u[inside]), strict=True):
                result[inside] = part
        return list(results)


_SWITCHES = (sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside, sp.Piecewise)


@functools.lru_cache(maxsize=256)
def pieces(expression: sp.Expr) -> Pieces:
    """Split at the kinks and compile, since SymPy differentiates across a kink to a silent 0."""
    points = sorted({root for switch in expression.atoms(*_SWITCHES) for root in _switch_points(switch)})
    ends = [points[0] - 2, *points, points[-1] + 2] if points else [0, 0]
    breaks: list[float] = []
    found: list[sp.Expr] = []
    for left, right in zip(ends, ends[1:], strict=False):
        piece = stabilise(_branch_at(expression, sp.S(left + right) / 2))
        if not found or piece != found[-1]:
            breaks += [float(left)] * bool(found)
            found.append(piece)
    return _compile(breaks, found)


def _compile(breaks: list[float], found: list[sp.Expr]) -> Pieces:
    compiled = []
    for piece in found:
        slope = piece.diff(ARGUMENT)
        compiled.append((to_numpy([ARGUMENT], [piece]), to_numpy([ARGUMENT], [slope, slope.diff(ARGUMENT)])))
    return Pieces(tuple(breaks), tuple(found), tuple(compiled))


def _switch_points(switch: sp.Expr) -> list[sp.Expr]:
    if isinstance(switch, sp.Piecewise):
        relations = {r for _, condition in switch.args for r in condition.atoms(sp.core.relational.Relational)}
        gaps = [relation.lhs - relation.rhs for relation in relations]
    elif isinstance(switch, sp.Max | sp.Min):
        gaps = [a - b for i, a in enumerate(switch.args) for b in switch.args[:i]]
    else:
        gaps = [switch.args[0]]
    points = []
    for gap in gaps:
        slope = gap.diff(ARGUMENT)
        if slope.is_number:
            points += [-gap.subs(ARGUMENT, 0) / slope] if slope else []
            continue
        roots = sp.solveset(gap, ARGUMENT, sp.S.Reals)
        if not roots.is_finite_set or not all(root.is_number for root in roots.args):
            raise InvalidInput(f"cannot locate the kinks of {switch}; write it as a Piecewise on intervals")
        points += list(roots)
    return points


def _branch_at(expression: sp.Expr, point: sp.Expr) -> sp.Expr:
    def at(part: sp.Basic) -> Any:
        return part.subs(ARGUMENT, point)

    def select(switch: sp.Expr) -> sp.Expr:
        if isinstance(switch, sp.Piecewise):
            return next((value for value, condition in switch.args if at(condition)), sp.nan)
        if isinstance(switch, sp.Max | sp.Min):
            return (max if isinstance(switch, sp.Max) else min)(switch.args, key=at)
        return switch.args[0] * sp.sign(at(switch.args[0])) if isinstance(switch, sp.Abs) else at(switch)

    return expression.replace(lambda node: isinstance(node, _SWITCHES), select)
