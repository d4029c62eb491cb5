"""LaTeX for the derivation's expressions."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import sympy as sp

from ..basics.functions import Own, Sigmoid
from ..basics.lines import PAGE, display, width
from ..basics.tex import RESERVED, Printer, factor, filled, own, tidy
from ..structure.layout import Layout, named
from . import nodes
from . import symbols as s
from .expectations import Average, Score
from .laws import Record, RowSum
from .spelling import Name, Spelling


class _OverOptions(nodes.Node):
    shape_of_latex = r"\sum_{{a}}{{}}{0}"


class _OverPairs(nodes.Node):
    shape_of_latex = r"\sum_{{a,b}}{{}}{0}"


class Notation(Printer):
    """The printer of one text. In a model's derivation, which has a `layout`, vectors and matrices are bold.

    `shown_as` replaces symbols before they are printed. `losses` and `laws` list those that must be told apart,
    and `operations` gathers the kinds of node that were printed.
    """

    def __init__(
        self,
        layout: Layout | None = None,
        shown_as: Mapping[sp.Symbol, sp.Expr] | None = None,
        rename: Mapping[Name, str] | None = None,
        reserved: Collection[str] = RESERVED,
        room: float = PAGE,
    ) -> None:
        super().__init__()
        self.layout, self.shown_as, self.room = layout, dict(shown_as or {}), room
        self.spelling = Spelling(reserved, rename or {}, layout)
        self.weighted = bool(layout and (layout.sizes.class_weighted or layout.sizes.block_weighted))
        self.losses: list[sp.Expr] = []
        self.laws: list[Record] = []
        self.operations: dict[type, None] = {}
        self.second_options, self._pairs = _indexed_by_options(layout) if layout else ({}, set())

    def __call__(self, value: sp.Basic | float | str) -> str:
        """As a `Tex`."""
        if isinstance(value, str):
            return self._print(own(value))
        expression = tidy(value) if isinstance(value, float) else sp.sympify(value, strict=True)
        return self._print(expression.xreplace(self.shown_as))

    def formula(self, expression: sp.Expr, left: sp.Basic | None = None) -> str:
        """The right side of `left`. A term of a family is summed over its options, unless `left` has them too."""
        free = left is not None and (left in self.second_options or left in self._pairs)
        return self(expression if free or not self._pairs else self._summed(expression))

    def optimum(self, minimise: Sequence[sp.Basic], maximise: Sequence[sp.Basic], saddle: bool) -> str:
        """What stands before an objective. For a `saddle` the variables go unnamed: they are all that it holds."""
        if saddle:
            return r"\operatorname{ext}"
        over = (("min", minimise), ("max", maximise))
        return " ".join(rf"\{name}_{{{', '.join(map(self, variables))}}}" for name, variables in over if variables)

    def loss(self, loss: sp.Expr) -> str:
        """The name of a loss: a changed Lagrangian may hold several."""
        loss = loss.xreplace(self.shown_as)
        if loss not in self.losses:
            self.losses.append(loss)
        return self(loss_name(self.losses.index(loss)))

    def mean(self, law: Record) -> str:
        """The sign of the expectation under a law."""
        return self(named("E", str(self.laws.index(law) + 1) if law in self.laws and len(self.laws) > 1 else ""))

    def _summed(self, expression: sp.Expr) -> sp.Expr:
        """With a sum sign before each term that has an option's index."""
        if isinstance(expression, nodes.Inverse):
            return nodes.Inverse(self._summed(expression.args[0]))
        terms = []
        for term in sp.Add.make_args(expression):
            held = term.xreplace({x: sp.Tuple() for x in term.atoms(Record)}).free_symbols
            over = _OverPairs if held & self._pairs else _OverOptions if held & self.second_options.keys() else None
            sign = -1 if term.could_extract_minus_sign() else 1
            terms.append(sign * over(sign * term) if over else term)
        return sp.Add(*terms)

    def _print(self, expr: sp.Basic, **options: str) -> str:
        if isinstance(expr, nodes.Node | sp.Function):
            self.operations[type(expr)] = None
        if isinstance(expr, Sigmoid):
            return self._print(1 / (1 + sp.exp(-expr.args[0])))
        if isinstance(expr, nodes.LossSum):
            row = "<ell_a>" if self.layout and self.layout.mixed else self.row_loss(expr.args[0])
            return filled(rf"\sum_{{<a>}}{{}}{row}", self)
        if isinstance(expr, Score) and self.layout and (self.layout.own_labels or self.layout.mixed):
            return filled(rf"<E>[{{<*g>}}^\top {self._print(expr.word)} <*psi>]", self)  # a block has many latents
        if isinstance(expr, Average) and isinstance(expr.law, Record) and len(self.laws) > 1:
            return self.mean(expr.law) + super()._print(expr).removeprefix(self("E"))
        return str(super()._print(expr, **options))

    def row_loss(self, loss: sp.Expr, order: int = 0) -> str:
        """Of row i, with its weight; or a derivative of it by the row's score."""
        factors = ["<omega_a>"] * self.weighted + ["<y_a>"] * (order == 1)
        primes = "'" * order
        return filled(" ".join([*factors, f"{self.loss(loss)}{primes}(<y_a> <u_a>)"]), self)

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        if symbol == s.ones:
            return rf"{self(s.one)}{{{self(s.one)}}}^\top"
        return self.spelling(symbol)

    _print_MatrixSymbol = _print_Vector = _print_Symmetric = _print_Rectangular = _print_Symbol
    _print_RandomSymbol = _print_Dummy = _print_Symbol

    def _print_Identity(self, expr: sp.Identity) -> str:
        return self("*I")

    def _print_Transpose(self, expr: sp.Transpose) -> str:
        """In an outer product, a family's second factor is that of the other option."""
        return rf"{{{self._print(self.second_options.get(expr.arg, expr.arg))}}}^\top"

    def _print_Add(self, expr: sp.Add, order: str | None = None) -> str:
        """Positive terms first, and constants before symbols, as in 1 − r."""

        def rank(term: sp.Expr) -> tuple[bool, bool, bool]:
            ridge = term.has(s.lam) and not term.has(nodes.Inner, nodes.Trace, Average)
            return term.could_extract_minus_sign(), not term.is_number, not ridge

        printed: list[str] = []
        for term in sorted(expr.as_ordered_terms(), key=rank):
            negative = term.could_extract_minus_sign()
            body = self._print(-term if negative else term)
            body = rf"\left({body}\right)" if (-term if negative else term).is_Add else body
            printed.append(("- " if negative else "+ " if printed else "") + body)
        return " ".join(printed)

    def _print_Mul(self, expr: sp.Mul) -> str:
        """Scalars first, as one fraction, and then the nodes, which are too tall for a numerator."""
        tall = [x for x in expr.args if _is_tall(x)]
        over_sums = any(x.has(RowSum) and x.as_base_exp()[1].is_negative for x in expr.args)
        if tall and not over_sums:
            scalar = sp.Mul(*(x for x in expr.args if x not in tall))
            space = r" \cdot " if scalar.is_Float and tall == [nodes.Word(s.one)] else r"\,"  # 1 would seem a digit
            front = {1: "", -1: "-"}[scalar] if scalar in (1, -1) else factor(scalar, self._print) + space
            several = sum(isinstance(x, RowSum) for x in tall) > 1  # a sum would seem to reach over the next
            shown = {
                x: rf"\bigl({self._print(x)}\bigr)" if several and isinstance(x, RowSum) else self._print(x)
                for x in tall
            }
            return front + r"\,".join(
                shown[x] for x in sorted(tall, key=lambda x: (isinstance(x, RowSum), not x.is_Pow))
            )
        whole, (above, below) = str(super()._print_Mul(expr)), sp.fraction(expr, exact=True)
        if below == 1 or self._fits(whole):
            return whole
        return rf"{factor(above, self._print)}\,\left({self._print(below)}\right)^{{-1}}"

    def _fits(self, latex: str) -> bool:
        """Whether a fraction or a root, which cannot be broken, leaves room for what stands round it."""
        return width(latex) <= self.room - 18

    def _print_Pow(self, expr: sp.Pow) -> str:
        base, exponent = expr.args
        square = isinstance(base, nodes.Form) and base.args[0] == base.args[-1] and len(base.args) < 4
        if square and exponent == sp.S.Half:
            metric = "".join(f"_{{{self._print(x)}}}" for x in base.args[1:-1])
            return rf"\lVert {self._print(base.args[0])} \rVert{metric}"
        if base in self.second_options and exponent == 2:
            return f"{self._print(base)} {self._print(self.second_options[base])}"
        if isinstance(base, nodes.Node) and not isinstance(base, nodes.Entry) and exponent.is_Integer and exponent > 0:
            return rf"\bigl({self._print(base)}\bigr)^{{{exponent}}}"
        whole = str(super()._print_Pow(expr))
        plain = self._fits(whole) or not exponent.is_Rational
        return whole if plain else rf"\left({self._print(base)}\right)^{{{exponent}}}"

    def _print_Heaviside(self, expr: sp.Heaviside, exp: str | None = None) -> str:
        half = rf"\tfrac{{1}}{{2}}\left(1 + \operatorname{{sign}}({self._print(expr.args[0])})\right)"
        return rf"\left({half}\right)^{{{exp}}}" if exp else half

    def _print_Function(self, expr: sp.Function, exp: str | None = None) -> str:
        if type(expr) not in SOFT:
            return str(super()._print_Function(expr, exp))
        return f"{self(SOFT[type(expr)])}({', '.join(map(self._print, expr.args[:2]))})"


SOFT = {nodes.SoftMass: "F_0", nodes.SoftMean: "F_1", nodes.SoftSquare: "F_2", nodes.SoftAbs: "F_abs"}
TERM_ROLES = (s.Role.VARIANCE, s.Role.STEP, s.Role.GRADIENT, s.Role.CURVATURE)


def loss_name(index: int) -> str:
    """That of a text's first loss, or of a further one."""
    return named("ell", str(index + 1) if index else "")


def _is_tall(part: sp.Expr) -> bool:
    """Whether a factor stays out of a fraction."""
    base, exponent = part.as_base_exp()
    return isinstance(base, nodes.Node) and not isinstance(base, nodes.Entry) and not exponent.is_negative


def _indexed_by_options(layout: Layout) -> tuple[dict[sp.Basic, Own], set[sp.Basic]]:
    """The symbols of families: each that has one option, with its twin for the other; and those that have two."""
    single, pairs = {}, set()
    for signal in (x for x in layout.signals if x.term.is_family):
        unknowns = (s.unknown(role, signal) for role in (s.Role.OVERLAP, s.Role.PULL))
        for x in (*unknowns, s.cross_vector(signal), s.carrier(signal), s.cross_pattern(signal)):
            single[x] = own("*" * x.is_Matrix + x.name[:-1] + "b")
    for term in (x for x in layout.terms if x.is_family):
        pairs |= {s.feature_matrix(term), s.conditional_matrix(term), s.row_matrix(term)}
        pairs |= {*s.standard_vectors(term), *(s.unknown(role, term) for role in TERM_ROLES)}
    return single, pairs


def tex(expression: sp.Basic | float) -> str:
    """In the default notation."""
    return Notation()(expression)


def equation_lines(equations: Iterable[tuple[sp.Basic, sp.Expr]], notation: Notation | None = None) -> str:
    """An `align*` of left = right."""
    notation = notation or Notation()
    return display([(notation(left), notation.formula(right, left)) for left, right in equations], PAGE)
