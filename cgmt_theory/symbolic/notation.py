"""LaTeX for the derivation's nodes, in lines that fit the page."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import sympy as sp

from ..basics.functions import ARGUMENT, Own
from ..basics.tex import RESERVED, Printer, spelled
from ..errors import DerivationError
from . import nodes
from . import symbols as s

if TYPE_CHECKING:
    from .problem import Problem

LINE_WIDTH = 63.0  # in characters of about 5.6 pt: within the 345 pt of LaTeX's default page

_SPELLINGS = {
    "beta_star": r"\beta^*", "Sigma_new": r"\Sigma_{\mathrm{new}}", "ones": r"\mathbf{1}\mathbf{1}^\top",
    "V_shared": "V_C", "ell": r"\ell",
}  # fmt: skip
_PER_COPY = {s.g: "g", s.h: "h", s.row_loss: r"\ell"}
_EXPECT = r"\mathbb{E}"


class Notation(Printer):
    def __init__(self, reserved: Collection[str] = RESERVED) -> None:
        super().__init__()
        self.reserved, self._copy_index = reserved, ""

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        if not isinstance(symbol, Own | nodes.Vector | nodes.Symmetric | nodes.Rectangular):
            return super()._print_Symbol(symbol)
        if symbol in _PER_COPY:
            return _PER_COPY[symbol] + self._copy_index
        name, prime, _ = symbol.name.partition("'")
        return _SPELLINGS.get(name, super()._print_Symbol(Own(name))) + prime

    _print_MatrixSymbol = _print_Vector = _print_Symmetric = _print_Rectangular = _print_Symbol

    def _print(self, expr: Any, **settings: Any) -> str:
        if isinstance(expr, nodes.Node):
            return self._node(expr)
        return str(super()._print(expr, **settings))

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
        over_sums = any(x.has(nodes.RowSum) and x.as_base_exp()[1].is_negative for x in expr.args)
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

    def _product(self, factors: Sequence[Any]) -> str:
        return " ".join(map(self._print, factors))

    def _node(self, node: Any) -> str:
        args, show = node.args, self._print
        match type(node).__name__:
            case "Word":
                return self._product(args) or "I"
            case "Root":
                simple = args[0] != s.ones and "'" not in args[0].name
                return f"{show(args[0])}^{{1/2}}" if simple else f"({show(args[0])})^{{1/2}}"
            case "Inverse":
                return rf"\bigl({show(args[0])}\bigr)^{{-1}}"
            case "Constant":
                product = sp.MatMul(*args)
                symmetric = len(args) == 1 or product.shape[1] == 1 or product.doit() == product.T.doit()
                return self._product(args) if symmetric else rf"\operatorname{{sym}}({self._product(args)})"
            case "Form" if len(args) == 2 and args[0] == args[1]:
                return rf"\lVert {show(args[0])} \rVert^2"
            case "Form":
                return rf"{{{show(args[0])}}}^\top {self._product(args[1:])}"
            case "Inner":
                return rf"\langle {show(args[0])}, {self._product(args[1:])} \rangle"
            case "Trace":
                return rf"\overline{{\operatorname{{tr}}}}({self._product(args)})"
            case "Entry":
                return f"[{show(args[0])}]_j"
            case "Mean":
                return rf"\operatorname*{{avg}}_j {show(args[0])}"
            case "L1Norm":
                return rf"\lVert {show(args[0])} \rVert_1"
            case "LossSum":
                return rf"\sum_{{i}} \ell(y_i {show(args[1])}_i)"
            case "Envelope":
                return r"\sum_{\text{blocks}} M(w)"
            case "Shrinkage":
                return rf"\sum_j G_{{jj}} \bigl(|b_j + z_j| - {show(args[3])}\bigr)_+^2"
            case "ExpectedEnvelope":
                return rf"{_EXPECT}\,M(w)"
            case "Gradient":
                return rf"{_EXPECT}[g^\top {self._product(args)} g]"
            case "Curvature":
                return rf"{_EXPECT}\operatorname{{tr}}({self._product(args)} J)"
            case "Score":
                return rf"{_EXPECT}[g^\top {self._product(args)} \psi]"
            case "BlockLoss":
                return rf"{_EXPECT}\Bigl[\sum_{{a}} \ell(y_a u_a)\Bigr]"
            case "Expectation":
                return rf"{_EXPECT}\left[{show(args[0])}\right]"
            case "RowSum" | "RowMean":
                self._copy_index = "_a" if isinstance(node, nodes.RowSum) else ""
                inside, self._copy_index = show(args[0]), ""
                return rf"{{\textstyle\sum_a {inside}}}" if isinstance(node, nodes.RowSum) else rf"\bar{{{inside}}}"
        raise DerivationError(f"no LaTeX for {node}")


_TALL = (
    nodes.Word, nodes.Form, nodes.Trace, nodes.Mean, nodes.L1Norm, nodes.LossSum, nodes.Envelope, nodes.Shrinkage,
    nodes.ExpectedEnvelope, nodes.BlockMean, nodes.Expectation, nodes.RowSum,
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


def problem_lines(problem: "Problem") -> str:
    reserved = RESERVED if problem.layout else ("g", "h")

    def over(operator: str, variables: Sequence[Any]) -> str:
        vectors = [tex(x, reserved) for x in variables if not isinstance(x, Own)]
        letters = dict.fromkeys(tex(Own(x.name.partition("_")[0])) for x in variables if isinstance(x, Own))
        return rf"\{operator}_{{{', '.join([*vectors, *letters])}}}"

    if any(isinstance(x, Own) for x in problem.minimise):
        head = over("operatorname*{ext}", problem.minimise + problem.maximise)
    else:
        head = over("min", problem.minimise) + " " + over("max", problem.maximise)
    lines = wrapped(problem.expression, LINE_WIDTH - 3 - width(head.partition("_")[2] + "mm"), reserved)
    return "\\begin{align*}\n" + head + r" \; & " + " \\\\\n  & ".join(lines) + "\n\\end{align*}"
