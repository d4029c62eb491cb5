"""The value of a derivation's expressions on arrays of finite size."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.functions import Own
from ..basics.inputs import Array, Operator
from ..errors import InvalidInput
from ..model.losses import convex_loss
from ..symbolic.nodes import (
    Constant,
    Form,
    Inverse,
    L1Norm,
    LossSum,
    Node,
    Rectangular,
    Root,
    Symmetric,
    Vector,
    summands,
)

# Keys are symbols; the user's own symbols may also be given by name.
Arrays = Mapping[sp.Basic | str, Operator]


def scalar_value(expression: sp.Expr, values: Arrays, labels: float | Array = 1.0) -> float:
    """For an expression in forms, norms and losses. `labels` multiply the scores inside the loss."""
    found: dict[sp.Basic, float] = {}
    for node in expression.atoms(Form, LossSum, L1Norm):
        if isinstance(node, Form):
            found[node] = (matrix_value(node.args[0], values).T @ product_value(node.args[1:], values)).item()
        elif isinstance(node, L1Norm):
            found[node] = np.abs(matrix_value(node.args[0], values)).sum()
        else:
            found[node] = convex_loss(node.args[0]).value(labels * matrix_value(node.args[1], values).ravel()).sum()
    plain = sp.sympify(expression.xreplace({node: sp.Float(value, 17) for node, value in found.items()}))
    if unknown := plain.atoms(Node, sp.MatrixSymbol):
        raise InvalidInput(f"cannot evaluate {next(iter(unknown))} at finite size")
    return float(plain.xreplace({symbol: _given(symbol, values) for symbol in plain.free_symbols}))


def product_value(factors: tuple[sp.Basic, ...], values: Arrays) -> Array:
    return reduce(lambda right, left: left @ right, (matrix_value(factor, values) for factor in factors[::-1]))


def matrix_value(factor: sp.Basic, values: Arrays) -> Array:
    """As a 2-D array. A vector given for a square matrix is its diagonal; a combination is a definition."""
    if isinstance(factor, sp.Transpose):
        return matrix_value(factor.arg, values).T
    if isinstance(factor, sp.Inverse):
        return np.linalg.inv(matrix_value(factor.arg, values))
    if isinstance(factor, Root):
        return values[factor] if factor in values else op.power(matrix_value(factor.args[0], values), 0.5)
    if isinstance(factor, Constant):
        product = product_value(factor.args, values)
        return op.symmetric(product) if product.shape[1] > 1 else product
    if not isinstance(factor, sp.MatrixSymbol):
        raise InvalidInput(f"cannot evaluate {factor}; give it a symbol of its own, and a value")
    value = _given(factor, values)
    if isinstance(value, sp.Basic):
        return _definition_value(value, values)
    value = np.asarray(value, dtype=float)
    if value.ndim == 0:
        raise InvalidInput(f"the value of {factor} must be an array")
    return value if value.ndim == 2 else value[:, None] if factor.shape[1] == 1 else op.dense(value)


def _definition_value(definition: sp.Expr, values: Arrays) -> Array:
    if isinstance(definition, Inverse):
        return np.linalg.inv(_definition_value(definition.args[0], values))
    terms = [(scalar_value(weight, values), word) for weight, word in summands(definition)]
    total = np.sum([weight * product_value(word, values) for weight, word in terms if word], axis=0)
    identity = sum(weight for weight, word in terms if not word)
    return total + identity * np.eye(len(total)) if identity else total


def _given(symbol: sp.Basic, values: Arrays) -> Operator:
    ours = isinstance(symbol, Own | Vector | Symmetric | Rectangular)
    for key in (symbol,) if ours else (symbol, symbol.name):
        if key in values:
            return values[key]
    raise InvalidInput(f"no value for {symbol}; pass values={{{symbol}: ...}}")
