"""The SymPy nodes that the derivation is written in.

Products of matrices are flat, opaque nodes inside ordinary sums and products. SymPy's own matrix
expressions are slower, and cannot differentiate a trace or an inverse by a scalar.
"""

from collections.abc import Iterator
from typing import Any

import sympy as sp

from ..basics.functions import Own
from ..errors import DerivationError


class Vector(sp.MatrixSymbol):
    """A vector of ours. Like `Own`, it never equals a user's symbol."""


class Symmetric(sp.MatrixSymbol):
    def _eval_transpose(self) -> "Symmetric":
        return self


class Rectangular(sp.MatrixSymbol):
    pass


class Node(sp.Expr):
    """An opaque scalar: SymPy's arithmetic does not look inside."""

    is_commutative = True
    is_number = False

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({', '.join(map(printer._print, self.args))})"

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        if self.has(symbol):
            raise DerivationError(f"sympy.diff cannot look inside {self}")
        return sp.S.Zero

    def _latex(self, printer: Any) -> str:
        from .notation import tex

        return tex(self)


class Root(Node):
    """The symmetric square root of a matrix."""


class Constant(Node):
    """A product of the user's arrays, held as one vector, or as one matrix that is then symmetrised."""


class Word(Node):
    """A product of matrices, which may end in a vector. The empty word is the identity."""

    def __new__(cls, *factors: Any) -> "Word":
        return Node.__new__(cls, *_without_identity(factors))


class Inverse(Node):
    """The inverse of a combination of words."""


class Form(Node):
    """aᵀ·M₁⋯Mₙ·b, for the arguments (a, M₁, …, Mₙ, b)."""

    def __new__(cls, *factors: Any) -> "Form":
        factors = _without_identity(factors)
        return Node.__new__(cls, *min(factors, reversed_form(factors), key=_order))


class Inner(Form):
    """A `Form` divided by p, which has a limit."""


class Trace(Node):
    """The trace of a product of symmetric matrices, divided by p."""

    def __new__(cls, *factors: Any) -> "Trace":
        turns = [word[i:] + word[:i] for word in (factors, factors[::-1]) for i in range(len(factors))]
        return Node.__new__(cls, *min(turns, key=_order))


class Entry(Node):
    """Entry j of a vector, or of a diagonal matrix."""

    _diff_wrt = True

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.One if symbol == self else sp.S.Zero


class Mean(Node):
    """The mean over the coordinates j of an expression in `Entry` nodes."""


class LossSum(Node):
    """Σᵢ ωᵢ·loss(yᵢuᵢ), for the arguments (loss, u)."""


class L1Norm(Node):
    pass


class Envelope(Node):
    """min over u of LossSum + ½(u − w)ᵀV⁻¹(u − w), for the arguments (loss, w, V)."""


class Shrinkage(Node):
    """Σⱼ Gⱼⱼ·(|bⱼ + zⱼ| − threshold)₊², for the arguments (b, z, G, threshold)."""


class ExpectedEnvelope(Node):
    """E M over one block, for the arguments (loss, Cov w, V, Cov[w, s])."""


class BlockMean(Node):
    """An expectation over one block. `degree` is its power of a weight put on the loss."""

    degree = 1


class Gradient(BlockMean):
    """E[gᵀRg], where g = −∇M."""

    degree = 2


class Curvature(BlockMean):
    """E tr(RJ), where J = ∇²M."""


class Score(BlockMean):
    """E[gᵀT∇ₛ log P(y | s)]."""


class BlockLoss(BlockMean):
    """E Σₐ ωₐ·loss(yₐuₐ) at the block's minimiser."""


class Mass(BlockMean):
    """E 1, which checks a quadrature rule."""

    degree = 0


class Expectation(Node):
    """E of an expression in `RowSum` or `RowMean` nodes. Not a `Function`, whose `diff` would drop the E."""


class RowSum(Node):
    """Σⱼ over a block's copies of an expression in one copy's g, h and loss."""


class RowMean(Node):
    """The mean over infinitely many copies: E over η."""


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


def named(letter: str, index: str = "") -> str:
    return f"{letter}_{index}" if index else letter


def positive(name: str) -> sp.Symbol:
    return Own(name, positive=True)


def transposed(factor: Any) -> Any:
    if isinstance(factor, sp.Transpose):
        return factor.arg
    return factor if isinstance(factor, Symmetric | Root | Constant) else sp.Transpose(factor)


def reversed_form(factors: tuple[Any, ...]) -> tuple[Any, ...]:
    return (factors[-1], *map(transposed, factors[-2:0:-1]), factors[0])


def summands(expression: sp.Expr, kind: type[Node] = Word) -> Iterator[tuple[sp.Expr, tuple[Any, ...]]]:
    """(coefficient, factors) of each term of a combination of words."""
    for term in sp.Add.make_args(expression):
        if term != 0:
            (node,) = (part for part in sp.Mul.make_args(term) if isinstance(part, kind))
            yield term / node, node.args


def coefficients(combination: sp.Expr) -> dict[tuple[Any, ...], sp.Expr]:
    found: dict[tuple[Any, ...], sp.Expr] = {}
    for coefficient, factors in summands(combination):
        found[factors] = found.get(factors, 0) + coefficient
    return found


def distribute(expression: sp.Expr) -> sp.Expr:
    """Products multiplied out over sums that hold nodes, and nothing else expanded."""
    if expression.is_Add:
        return sp.Add(*map(distribute, expression.args))
    if expression.is_Mul:
        for factor in expression.args:
            if factor.is_Add and factor.has(Node):
                return sp.Add(*(distribute(expression / factor * term) for term in factor.args))
    return expression


def as_scalar(expression: Any) -> sp.Expr:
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
    """leftᵀ·right as a SymPy scalar, for use inside other scalar expressions."""
    return as_scalar(left.T * right)


def _product_as_form(product: sp.MatrixExpr) -> sp.Expr:
    coefficient, matrices = product.as_coeff_matrices()
    if coefficient == 0 or product.is_ZeroMatrix:
        return sp.S.Zero
    factors: list[Any] = []
    for matrix in matrices:
        repeated = isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer and matrix.exp > 0
        factors += [matrix.base] * int(matrix.exp) if repeated else [matrix]
    if len(factors) < 2 or not isinstance(factors[0], sp.Transpose):
        raise DerivationError(f"the term {product} must be a product that starts with a transposed vector")
    return coefficient * Form(factors[0].arg, *factors[1:])


def _without_identity(factors: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(factor for factor in factors if not isinstance(factor, sp.Identity))


def _order(factors: tuple[Any, ...]) -> Any:
    names = [factor.name if isinstance(factor, sp.MatrixSymbol) else str(factor) for factor in factors]
    # G last, so that a trace reads tr(C G D G).
    return sum(isinstance(f, sp.Transpose) for f in factors), [(name == "G", name) for name in names]
