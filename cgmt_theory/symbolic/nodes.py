"""The SymPy nodes that the derivation is written in.

Products of matrices are flat, opaque nodes inside ordinary sums and products. SymPy's own matrix
expressions are slower, and cannot differentiate a trace or an inverse by a scalar.
"""

from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.printing.printer import Printer

from ..basics.tex import filled, own
from ..errors import DerivationError

Factors = tuple[sp.Basic, ...]


class Vector(sp.MatrixSymbol):
    """A vector of ours. Like `Own`, it never equals a user's symbol."""


class Standard(Vector):
    """One of the standard Gaussian vectors that the CGMT brings in."""


class Symmetric(sp.MatrixSymbol):
    def _eval_transpose(self) -> "Symmetric":
        return self


class Resolvent(Symmetric):
    """The inverse of the objective's curvature in β."""


class Rectangular(sp.MatrixSymbol):
    pass


class Node(sp.Expr):
    """An opaque scalar: SymPy's arithmetic does not look inside, and `diff` stays unevaluated."""

    is_commutative = True
    is_number = False
    # A format of the printed arguments (all of them, the rest, or each by number), with symbols of ours as <name>.
    shape_of_latex = ""

    def _sympystr(self, printer: Printer) -> str:
        return f"{type(self).__name__}({', '.join(map(printer._print, self.args))})"

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr | None:
        return None if symbol in self.free_symbols else sp.S.Zero

    def _latex(self, printer: Printer) -> str:
        return self._shaped(printer, *(printer._print(x) for x in self.args if isinstance(x, sp.Expr)))

    def _shaped(self, printer: Printer, *shown: str) -> str:
        shape = self.shape_of_latex.format(*shown, all=" ".join(shown), rest=" ".join(shown[1:]))
        return filled(shape, lambda name: printer._print(own(name)))


class Root(Node):
    """The symmetric square root of a matrix."""

    def _latex(self, printer: Printer) -> str:
        inside = printer._print(self.args[0])
        return f"({inside})^{{1/2}}" if set(inside) & set("'^") else f"{inside}^{{1/2}}"


class Constant(Node):
    """A product of the user's arrays, held as one vector, or as one matrix that is then symmetrised."""

    def _latex(self, printer: Printer) -> str:
        product, shown = sp.MatMul(*self.args), " ".join(map(printer._print, self.args))
        plain = len(self.args) == 1 or product.shape[1] == 1 or product.doit() == product.T.doit()
        return shown if plain else rf"\operatorname{{sym}}({shown})"


class Word(Node):
    """A product of matrices, which may end in a vector. The empty word is the identity."""

    def __new__(cls, *factors: sp.Basic) -> "Word":
        return Node.__new__(cls, *_without_identity(factors))

    def _latex(self, printer: Printer) -> str:
        return " ".join(map(printer._print, self.args)) or printer._print(own("*I"))


class Inverse(Node):
    """The inverse of a combination of words."""

    shape_of_latex = r"\bigl({0}\bigr)^{{-1}}"


class Form(Node):
    """aᵀ·M₁⋯Mₙ·b, for the arguments (a, M₁, …, Mₙ, b)."""

    shape_of_latex = r"{{{0}}}^\top {rest}"

    def __new__(cls, *factors: sp.Basic) -> "Form":
        factors = _without_identity(factors)
        return Node.__new__(cls, *min(factors, reversed_form(factors), key=_order))

    def _latex(self, printer: Printer) -> str:
        square = type(self) is Form and len(self.args) == 2 and self.args[0] == self.args[1]
        return rf"\lVert {printer._print(self.args[0])} \rVert^2" if square else super()._latex(printer)


class Inner(Form):
    """A `Form` divided by p, which has a limit."""

    shape_of_latex = r"\langle {0}, {rest} \rangle"


class Trace(Node):
    """The trace of a product of symmetric matrices, divided by p."""

    shape_of_latex = r"\overline{{\operatorname{{tr}}}}({all})"

    def __new__(cls, *factors: sp.Basic) -> "Trace":
        turns = [word[i:] + word[:i] for word in (factors, factors[::-1]) for i in range(len(factors))]
        return Node.__new__(cls, *min(turns, key=_order))


class Entry(Node):
    """Entry j of a vector, or of a diagonal matrix."""

    _diff_wrt = True
    shape_of_latex = "[{0}]_j"

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.One if symbol == self else sp.S.Zero


class Mean(Node):
    """The mean over the coordinates j of an expression in `Entry` nodes."""

    shape_of_latex = r"\operatorname*{{avg}}_j\bigl({0}\bigr)"


class LossSum(Node):
    """Σᵢ ωᵢ·loss(yᵢuᵢ), for the arguments (loss, u)."""

    shape_of_latex = r"\sum_{{<a>}}<ell>(<y_a> <u_a>)"


class L1Norm(Node):
    shape_of_latex = r"\lVert {0} \rVert_1"


class Envelope(Node):
    """min over u of LossSum + ½(u − w)ᵀV⁻¹(u − w), for the arguments (loss, w, V)."""

    shape_of_latex = r"\sum_{{\text{{blocks}}}}<M>(<*w>)"

    def _latex(self, printer: Printer) -> str:
        return self._shaped(printer)


class Shrinkage(Node):
    """Σⱼ Gⱼⱼ·(|bⱼ + zⱼ| − threshold)₊², for the arguments (b, z, G, threshold)."""

    shape_of_latex = r"\sum_j[{2}]_j \bigl(|[{0} + {1}]_j| - {3}\bigr)_+^2"


class Kronecker(Node):
    """A covariance of the rows times one of the features."""

    shape_of_latex = r"{0} \otimes {1}"


class TrueWeights(Node):
    shape_of_latex = "{{<*beta>}}^*"


class SoftMass(sp.Function):
    """P(|x| > threshold) for x ~ N(mean, variance); the arguments are (mean, variance, threshold)."""


class SoftMean(sp.Function):
    """E soft(x)."""


class SoftAbs(sp.Function):
    """E |soft(x)|."""


class SoftSquare(sp.Function):
    """E soft(x)²."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (2 * SoftMean(*self.args), SoftMass(*self.args), -2 * SoftAbs(*self.args))[argindex - 1]


def transposed(factor: sp.Basic) -> sp.Basic:
    if isinstance(factor, sp.Transpose):
        return factor.arg
    return factor if isinstance(factor, Symmetric | Root | Constant) else sp.Transpose(factor)


def reversed_form(factors: Factors) -> Factors:
    return (factors[-1], *map(transposed, factors[-2:0:-1]), factors[0])


def summands(expression: sp.Expr, kind: type[Node] = Word) -> Iterator[tuple[sp.Expr, Factors]]:
    """(coefficient, factors) of each term of a combination of words."""
    for term in sp.Add.make_args(expression):
        if term != 0:
            (node,) = (part for part in sp.Mul.make_args(term) if isinstance(part, kind))
            yield term / node, node.args


def coefficients(combination: sp.Expr) -> dict[Factors, sp.Expr]:
    found: dict[Factors, sp.Expr] = {}
    for coefficient, factors in summands(combination):
        found[factors] = found.get(factors, 0) + coefficient
    return found


def spread_out(weight: sp.Expr, word: Word) -> sp.Expr:
    """weight·word, with one term for each that the weight has when it is multiplied out."""
    return sp.Add(*(term * word for term in sp.Add.make_args(sp.expand_mul(weight))))


def distribute(expression: sp.Expr) -> sp.Expr:
    """Products multiplied out over sums that hold nodes, and nothing else expanded."""
    if expression.is_Add:
        return sp.Add(*map(distribute, expression.args))
    if expression.is_Mul:
        for factor in expression.args:
            if factor.is_Add and factor.has(Node):
                return sp.Add(*(distribute(expression / factor * term) for term in factor.args))
    return expression


def as_scalar(expression: object) -> sp.Expr:
    """A user's expression, with each 1×1 matrix product turned into a `Form`."""
    if isinstance(expression, sp.MatrixExpr):
        if expression.shape != (1, 1):
            raise DerivationError(f"the term {expression} is not a scalar: its shape is {expression.shape}")
        terms = expression.doit().expand()
        return sp.Add(*map(_product_as_form, terms.args if terms.is_MatAdd else [terms]))
    try:
        scalar = sp.sympify(expression, strict=True)
    except sp.SympifyError:
        raise DerivationError(f"a term must be a SymPy expression, not {type(expression).__name__}") from None
    return distribute(scalar.replace(sp.Trace, as_scalar))


def inner(left: sp.MatrixExpr, right: sp.MatrixExpr) -> sp.Expr:
    """leftᵀ·right as a SymPy scalar, for use inside other scalar expressions.

    Parameters: `left` and `right` are column vectors, as SymPy matrix expressions.

    >>> import sympy as sp, cgmt_theory as ct
    >>> a = sp.MatrixSymbol("a", 3, 1)
    >>> sp.sqrt(ct.inner(a, 4 * a))
    2*sqrt(Form(a, a))
    """
    return as_scalar(left.T * right)


def _product_as_form(product: sp.MatrixExpr) -> sp.Expr:
    coefficient, matrices = product.as_coeff_matrices()
    if coefficient == 0 or product.is_ZeroMatrix:
        return sp.S.Zero
    factors: list[sp.Basic] = []
    for matrix in matrices:
        repeated = isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer and matrix.exp > 0
        factors += [matrix.base] * int(matrix.exp) if repeated else [matrix]
    if len(factors) < 2 or not isinstance(factors[0], sp.Transpose):
        raise DerivationError(f"the term {product} must be a product that starts with a transposed vector")
    return coefficient * Form(factors[0].arg, *factors[1:])


def _without_identity(factors: Factors) -> Factors:
    return tuple(factor for factor in factors if not isinstance(factor, sp.Identity))


def _order(factors: Sequence[sp.Basic]) -> tuple[int, list[tuple[bool, str]]]:
    """A key that picks one of the equal ways to write a product."""
    names = [factor.name if isinstance(factor, sp.MatrixSymbol) else str(factor) for factor in factors]
    # G last, so that a trace reads tr(C G D G).
    return sum(isinstance(f, sp.Transpose) for f in factors), [
        (isinstance(f, Resolvent), x) for f, x in zip(factors, names, strict=True)
    ]
