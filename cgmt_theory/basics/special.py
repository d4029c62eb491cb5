"""The functions that an expression may hold, how each is evaluated, and forms of them that do not overflow."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import mpmath
import numpy as np
import sympy as sp
from scipy import special
from sympy.printing.latex import LatexPrinter
from sympy.printing.numpy import NumPyPrinter

from .inputs import Array


class Sigmoid(sp.Function):
    """1/(1 + e⁻ˣ)."""

    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * Sigmoid(-self.args[0])  # σ(1 − σ) would round to 0 at 40

    def _eval_rewrite_as_exp(self, x: sp.Expr, **hints: bool) -> sp.Expr:
        return 1 / (1 + sp.exp(-x))

    def _latex(self, printer: LatexPrinter, exp: str | None = None) -> str:
        return rf"\sigma({printer._print(self.args[0])})" + (f"^{{{exp}}}" if exp else "")


class Softplus(sp.Function):
    """log(1 + eˣ)."""

    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sigmoid(self.args[0])

    def _eval_rewrite_as_exp(self, x: sp.Expr, **hints: bool) -> sp.Expr:
        return sp.log(1 + sp.exp(x))

    def _latex(self, printer: LatexPrinter, exp: str | None = None) -> str:
        return rf"\log(1 + e^{{{printer._print(self.args[0])}}})" + (f"^{{{exp}}}" if exp else "")


class Phi(sp.Function):
    """The normal distribution function. SymPy turns erfc(−x) into 2 − erfc(x), which cancels."""

    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)


class LogPhi(sp.Function):
    """log Φ."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Hazard(self.args[0])


class Hazard(sp.Function):
    """φ/Φ."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -self * (self.args[0] + self)


class Expm1(sp.Function):
    """eˣ − 1."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(self.args[0])


# By SymPy's name. Each is NaN, or complex, where the true value is not real.
SMOOTH: Mapping[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfi", "erfinv", "erfcinv", "gamma", "beta")},
    "cot": lambda x: 1 / np.tan(x),
    "sec": lambda x: 1 / np.cos(x),
    "csc": lambda x: 1 / np.sin(x),
    "coth": lambda x: 1 / np.tanh(x),
    "sech": lambda x: 1 / np.cosh(x),
    "csch": lambda x: 1 / np.sinh(x),
    "acot": lambda x: np.arctan(1 / x),
    "asec": lambda x: np.arccos(1 / x),
    "acsc": lambda x: np.arcsin(1 / x),
    "acoth": lambda x: np.arctanh(1 / x),
    "asech": lambda x: np.arccosh(1 / x),
    "acsch": lambda x: np.arcsinh(1 / x),
    "sinc": lambda x: np.sinc(x / np.pi),
    "factorial": lambda x: special.gamma(x + 1),
    "loggamma": special.loggamma,
    "besselj": special.jv,
    "besseli": special.iv,
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(0.0, x),
    "Expm1": np.expm1,
    "Phi": special.ndtr,
    "LogPhi": special.log_ndtr,
    "Hazard": lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)),
}
SWITCHES = (sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside, sp.Piecewise, sp.floor, sp.ceiling)


class _Printer(NumPyPrinter):
    """Prints the known functions by their names, and everything else so that it works on arrays of floats."""

    def _print(self, node: sp.Basic, **settings: bool) -> str:
        if isinstance(node, sp.Function) and type(node).__name__ in self._settings["user_functions"]:
            return f"{type(node).__name__}({', '.join(map(self._print, node.args))})"
        if isinstance(node, sp.And | sp.Or | sp.Xor):  # SymPy's own form does not broadcast
            operands = ", ".join(map(self._print, node.args))
            return f"functools.reduce(numpy.logical_{type(node).__name__.lower()}, [{operands}])"
        if isinstance(node, sp.ITE):
            return f"numpy.where({', '.join(map(self._print, node.args))})"
        if isinstance(node, sp.Integer) and abs(node.p) > 2**53:  # NumPy would hold it as an object
            return super()._print(sp.Float(node, 17))
        return super()._print(node, **settings)


def to_numpy(
    arguments: Sequence[sp.Basic],
    expression: sp.Basic | Sequence[object],
    names: Mapping[str, object] | None = None,
) -> Callable[..., Array]:
    """`lambdify`, with our functions and those in `names`, and safe from clashing symbol names."""
    known = {**SMOOTH, **(names or {})}
    # Passing the module `numpy` would make SymPy import all of its submodules, which is slow.
    printer = _Printer({"user_functions": {name: name for name in known}, "inline": True})
    namespace = {**known, "numpy": np, "functools": functools}
    return sp.lambdify(arguments, expression, [namespace], printer=printer, dummify=True, cse=True, docstring_limit=0)


def to_many_digits(argument: sp.Symbol, expressions: Sequence[sp.Expr]) -> Callable[[float], Array]:
    """Smooth expressions in arithmetic that neither overflows nor cancels.

    It is slow. NaN stands for a value that is not real, and infinity for one that even these digits do not settle.
    """
    coarse, fine = (_in_digits(argument, expressions, digits) for digits in (90, 120))

    def at(point: float) -> Array:
        value = fine(point)
        return np.where(np.isclose(coarse(point), value, rtol=1e-14, atol=1e-20, equal_nan=True), value, math.inf)

    return at


def functions_in(mp: mpmath.MPContext) -> dict[str, Callable[..., mpmath.mpf]]:
    """The smooth functions that an mpmath context lacks, by SymPy's name."""
    return {
        "Sigmoid": mp.sigmoid,
        "Softplus": lambda x: mp.log1p(mp.exp(x)),
        "Expm1": mp.expm1,
        "Phi": mp.ncdf,
        "LogPhi": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        "Hazard": lambda x: mp.npdf(x) / mp.ncdf(x),
        "erfcinv": lambda x: mp.erfinv(1 - x),
    }


def _in_digits(argument: sp.Symbol, expressions: Sequence[sp.Expr], digits: int) -> Callable[[float], Array]:
    """Evaluated node by node in an mpmath context of its own, which `lambdify` cannot use."""
    mp = mpmath.MPContext()
    mp.dps = digits
    own = functions_in(mp)

    def value(node: sp.Expr, known: dict[sp.Expr, mpmath.mpf]) -> mpmath.mpf:
        if node not in known:
            parts, name = [value(part, known) for part in node.args], type(node).__name__
            if node.is_Add or node.is_Mul:
                known[node] = mp.fsum(parts) if node.is_Add else mp.fprod(parts)
            elif node.is_Pow:
                known[node] = parts[0] ** tame(parts[1])
            elif parts:
                known[node] = (own.get(name) or getattr(mp, name))(*(parts if name == "log" else map(tame, parts)))
            else:
                known[node] = mp.mpf(node.evalf(mp.dps))
        return known[node]

    def tame(x: mpmath.mpf) -> mpmath.mpf:
        return x if abs(x) < 1e40 else mp.sign(x) * 1e40  # exp(exp(10¹⁵)) would never end

    def at(point: float) -> Array:
        known = {argument: mp.mpf(float(point)) + 1e-20}  # beside the point, so that 0/0 takes its limit
        try:
            return np.array([float(value(expression, known)) for expression in expressions])
        except (TypeError, ValueError, ArithmeticError) as error:
            return np.full(len(expressions), math.inf if isinstance(error, ArithmeticError) else math.nan)

    return at


def for_floats(expression: sp.Expr) -> sp.Expr:
    """`stabilise`, and forms of erf, erfc and exp that keep their tails in a sum. The result is only for evaluation."""

    def rewrite(node: sp.Expr) -> sp.Expr:
        if node.func is sp.erfc:
            return 2 * Phi(-sp.sqrt(2) * node.args[0])
        offset, rest = node.as_coeff_Add()
        height, shape = rest.as_coeff_Mul()
        if shape.func is sp.erf and abs(float(offset)) == abs(float(height)):
            return 2 * offset * Phi(sp.sqrt(2) * sp.sign(offset * height) * shape.args[0])
        if shape.func in (Phi, sp.exp) and (offset + height).is_zero:
            return offset * Phi(-shape.args[0]) if shape.func is Phi else height * Expm1(shape.args[0])
        return node

    return stabilise(expression.replace(lambda node: node.is_Add or node.func is sp.erfc, rewrite))


def stabilise(expression: sp.Expr) -> sp.Expr:
    """Replace the forms that overflow or cancel, such as log(1 + exp(x)), by exact equivalents."""

    def exponents(total: sp.Expr) -> list[sp.Expr]:
        parts = [part.as_independent(*total.free_symbols, as_Add=False) for part in sp.Add.make_args(total)]
        if len(parts) != 2 or not all(c.is_positive and (e == 1 or e.func is sp.exp) for c, e in parts):
            return []
        logs = [sp.log(c) + (0 if e == 1 else e.args[0]) for c, e in parts]
        return sorted(logs, key=lambda value: bool(value.free_symbols))

    def softplus(x: sp.Expr) -> sp.Expr:
        # One orientation, so that log(1 + exp(u)) − u cancels symbolically and not in floats.
        rising = len(x.free_symbols) == 1 and x.diff(*x.free_symbols).is_positive
        return x + Softplus(-x) if rising else Softplus(x)

    def rewrite(node: sp.Expr) -> sp.Expr:
        if node.func is sp.log:
            inside = node.args[0]
            if inside.func is Sigmoid:
                return -softplus(-inside.args[0])
            if inside.func is Phi:
                return LogPhi(inside.args[0])
            if inside.func is sp.cosh:
                return softplus(-2 * inside.args[0]) + inside.args[0] - sp.log(2)
            if inside.func is sp.exp:
                return inside.args[0]
            if inside.is_Mul and all(factor.is_positive for factor in inside.args):
                return sp.Add(*(rewrite(sp.log(factor)) for factor in inside.args))
            if pair := exponents(inside):
                return pair[0] + softplus(pair[1] - pair[0])
        if node.is_Pow and node.exp.is_negative and node.base.free_symbols and (pair := exponents(node.base)):
            return (sp.exp(-pair[0]) * Sigmoid(pair[0] - pair[1])) ** -node.exp
        if node.is_Add:  # 1 − σ(x) = σ(−x)
            offset, rest = node.as_coeff_Add()
            height, shape = rest.as_coeff_Mul()
            if shape.func is Sigmoid and (offset + height).is_zero:
                return offset * Sigmoid(-shape.args[0])
        if node.is_Mul:  # eˣσ(−x) = σ(x)
            for factor in node.args:
                if factor.func is sp.exp and Sigmoid(-factor.args[0]) in node.args:
                    return node / factor / Sigmoid(-factor.args[0]) * Sigmoid(factor.args[0])
        return node

    return expression.replace(lambda node: isinstance(node, sp.Expr) and bool(node.free_symbols), rewrite)
