"""LaTeX for the derivation's nodes, in lines that fit the page."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sympy as sp

from ..basics.functions import ARGUMENT, Own
from ..basics.tex import RESERVED, Printer, spelled, user_name
from ..structure.layout import Drawn
from . import nodes
from . import symbols as s
from .expectations import BlockMean, Expectation, ExpectedEnvelope, RowSum

LINE_WIDTH = 63.0  # in characters of about 5.6 pt: within the 345 pt of LaTeX's default page

_SPELLINGS = {
    "beta_star": r"\beta^*", "Sigma_new": r"\Sigma_{\mathrm{new}}", "ones": r"\mathbf{1}\mathbf{1}^\top",
    "c_new": r"c_{\mathrm{new}}", "one": r"\mathbf{1}",
}  # fmt: skip


class Notation(Printer):
    def __init__(self, reserved: Collection[str] = RESERVED) -> None:
        super().__init__()
        self.reserved = reserved

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        if isinstance(symbol, Drawn):
            return user_name(symbol.name, self.reserved)
        if not isinstance(symbol, Own | nodes.Vector | nodes.Symmetric | nodes.Rectangular):
            return super()._print_Symbol(symbol)
        name, prime, _ = symbol.name.partition("'")
        return _SPELLINGS.get(name, super()._print_Symbol(Own(name))) + prime

    _print_MatrixSymbol = _print_Vector = _print_Symmetric = _print_Rectangular = _print_Symbol

    def _print_Transpose(self, expr: Any) -> str:
        return rf"{{{self._print(expr.arg)}}}^\top"

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        return " ".join(self.signed_terms(expr))

    def signed_terms(self, expr: sp.Expr) -> list[str]:
        """Positive terms first, and constants before symbols, as in 1 − r."""

        def rank(term: sp.Expr) -> tuple[bool, bool, bool]:
            return (
                term.could_extract_minus_sign(),
                not term.is_number,
                not term.has(s.lam) or term.has(nodes.Inner, nodes.Trace),
            )

        printed: list[str] = []
        for term in sorted(expr.as_ordered_terms(), key=rank):
            negative = term.could_extract_minus_sign()
            body = self._print(-term if negative else term)
            body = rf"\left({body}\right)" if (-term if negative else term).is_Add else body
            printed.append(("- " if negative else "+ " if printed else "") + body)
        return printed

    def _print_Mul(self, expr: Any) -> str:
        """Scalars first, as one fraction, and then the nodes, which are too tall for a numerator."""
        tall = [x for x in expr.args if isinstance(x.as_base_exp()[0], _TALL) and not x.as_base_exp()[1].is_negative]
        over_sums = any(x.has(RowSum) and x.as_base_exp()[1].is_negative for x in expr.args)
        if not tall or over_sums:
            return str(super()._print_Mul(expr))
        scalar = sp.Mul(*(x for x in expr.args if x not in tall))
        front = {1: "", -1: "-"}.get(scalar)
        front = (
            self.parenthesize(scalar, 50, True)
            if front is None and scalar.is_Add
            else self._print(scalar)
            if front is None
            else front
        )
        return r"\,".join(filter(None, [front, *map(self._print, sorted(tall, key=lambda x: not x.is_Pow))]))

    def _print_Pow(self, expr: Any) -> str:
        base = expr.base
        if (
            isinstance(base, nodes.Form)
            and expr.exp == sp.S.Half
            and base.args[0] == base.args[-1]
            and len(base.args) < 4
        ):
            return rf"\lVert {self._print(base.args[0])} \rVert" + "".join(
                f"_{{{self._print(x)}}}" for x in base.args[1:-1]
            )
        if isinstance(base, nodes.Node) and not isinstance(base, nodes.Entry) and expr.exp.is_Integer and expr.exp > 0:
            return rf"\bigl({self._print(base)}\bigr)^{{{expr.exp}}}"
        return str(super()._print_Pow(expr))

    def _print_Function(self, expr: Any, exp: Any = None) -> str:
        if type(expr) not in _SOFT:
            return str(super()._print_Function(expr, exp))
        return rf"{_SOFT[type(expr)]}({', '.join(map(self._print, expr.args[:2]))})"


_TALL = (
    nodes.Word, nodes.Form, nodes.Trace, nodes.Mean, nodes.L1Norm, nodes.LossSum, nodes.Envelope, nodes.Shrinkage,
    ExpectedEnvelope, BlockMean, Expectation, RowSum,
)  # fmt: skip
_SOFT = {nodes.SoftMass: "F_0", nodes.SoftMean: "F_1", nodes.SoftSquare: "F_2", nodes.SoftAbs: r"F_{|1|}"}


def tex(expression: Any, reserved: Collection[str] = RESERVED) -> str:
    return Notation(reserved)._print(sp.sympify(expression, strict=True))


def loss_tex(loss: sp.Expr) -> str:
    return tex(loss.xreplace({ARGUMENT: Own("t", real=True)}))


_TOKEN = re.compile(r"\\[A-Za-z]+\*?|\\.|\S")
_WIDTHS = {
    **dict.fromkeys("+-=", 2.3), **dict.fromkeys("()[]|,./'!jil", 0.75), r"\,": 0.3, r"\sum": 2.6, r"\sqrt": 1.8,
    r"\max": 3.6, r"\min": 3.3, r"\log": 2.7, r"\cdot": 1.4, r"\quad": 1.8, r"\le": 2.4, r"\top": 1.4, "m": 1.6,
    **dict.fromkeys((r"\left", r"\right", r"\bigl", r"\bigr", r"\Bigl", r"\Bigr"), 0.35),
    **dict.fromkeys((r"\hat", r"\bar", r"\tilde", r"\overline", r"\mathbb", r"\mathbf", r"\mathrm", r"\text"), 0.0),
    **dict.fromkeys((r"\operatorname", r"\operatorname*", r"\textstyle", "&"), 0.0),
}  # fmt: skip


def width(latex: str) -> float:
    """An estimate of the typeset width, in characters."""
    tokens = iter(_TOKEN.findall(latex))

    def item(token: str) -> float:
        if token == "{":
            return sum(map(item, iter(lambda: next(tokens, "}"), "}")))
        if token == r"\frac":
            return max(item(next(tokens)), item(next(tokens))) + 0.5
        if token in "_^":
            return 0.7 * item(next(tokens, ""))
        return _WIDTHS.get(token, 1.45 if token.lstrip("\\")[:1].isupper() else 1.0)

    return sum(map(item, tokens))


def wrapped(expression: sp.Expr, room: float, reserved: Collection[str] = RESERVED) -> list[str]:
    """The lines of a sum, or of the longest sum inside a product, an inverse or an expectation."""
    whole = tex(expression, reserved)
    if width(whole) <= room:
        return [whole]
    if not expression.is_Add:
        sums = sorted(expression.atoms(sp.Add), key=lambda x: width(tex(x)))
        stand_in = spelled("stand_in", r"\mathstrut")
        if isinstance(expression, sp.Pow) and expression.exp == -1:
            sums, before, after = [expression.base], "", "^{-1}"
        elif sums:
            before, _, after = tex(expression.xreplace({sums[-1]: stand_in})).partition(tex(stand_in))
            before, after = (re.sub(r"\\(left|right)\b", "", part) for part in (before, after))
            if before.endswith(r"\bigl("):
                before, after = before.removesuffix(r"\bigl("), after.removeprefix(r"\bigr)")
        if not sums or before.count("{") != before.count("}"):
            return [whole]
        lines = wrapped(sums[-1], room - max(width(before), width(after)) - 2)
        lines[0], lines[-1] = before + r"\bigl(" + lines[0], lines[-1] + r"\bigr)" + after
        return lines if len(lines) > 1 else [before + r"\bigl(" + tex(sums[-1]) + r"\bigr)" + after]
    lines = [""]
    for term in Notation(reserved).signed_terms(expression):
        if lines[-1] and width(f"{lines[-1]} {term}") > room - 2 * (len(lines) > 1):
            lines.append("")
        lines[-1] = f"{lines[-1]} {term}".strip()
    return lines


def equation_lines(equations: Iterable[tuple[Any, sp.Expr]]) -> str:
    """An `align*` of left = right, where a left side may be LaTeX already."""
    sides = [(left if isinstance(left, str) else tex(left), right) for left, right in equations]
    if not sides:
        return ""
    room = LINE_WIDTH - max(width(left) for left, _ in sides) - 2.3
    rows = [f"{left} &= " + " \\\\\n  &\\quad ".join(wrapped(right, room)) for left, right in sides]
    return "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"


def problem_lines(
    expression: sp.Expr,
    minimise: Sequence[sp.Basic],
    maximise: Sequence[sp.Basic],
    scalar: bool,
    reserved: Collection[str],
) -> str:
    """An `align*` of an optimization. Once it is `scalar`, the order of its variables no longer matters."""

    def over(operator: str, variables: Sequence[Any]) -> str:
        vectors = [tex(x, reserved) for x in variables if not isinstance(x, Own)]
        letters = dict.fromkeys(tex(Own(x.name.partition("_")[0])) for x in variables if isinstance(x, Own))
        return rf"\{operator}_{{{', '.join([*vectors, *letters])}}}"

    if scalar:
        head = over("operatorname*{ext}", [*minimise, *maximise])
    else:
        head = over("min", minimise) + " " + over("max", maximise)
    lines = wrapped(expression, LINE_WIDTH - 3 - width(head.partition("_")[2] + "mm"), reserved)
    return "\\begin{align*}\n" + head + r" \; & " + " \\\\\n  & ".join(lines) + "\n\\end{align*}"
