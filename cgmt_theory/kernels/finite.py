"""The value of a derivation's matrices on arrays of finite size."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import sympy as sp

from ..basics import operators as op
from ..basics.functions import Own
from ..basics.inputs import Array, Operator
from ..errors import InvalidInput
from ..symbolic.nodes import (
    Constant,
    Rectangular,
    Root,
    Symmetric,
    Vector,
)

# Keys are symbols; the user's own symbols may also be given by name.
Arrays = Mapping[sp.Basic | str, Operator]


def product_value(factors: tuple[sp.Basic, ...], values: Arrays) -> Array:
    return reduce(lambda right, left: left @ right, (matrix_value(factor, values) for factor in factors[::-1]))


def matrix_value(factor: sp.Basic, values: Arrays) -> Array:
    """As a 2-D array. A vector given for a square matrix is its diagonal."""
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
    value = np.asarray(_given(factor, values), dtype=float)
    if value.ndim == 0:
        raise InvalidInput(f"the value of {factor} must be an array")
    return value if value.ndim == 2 else value[:, None] if factor.shape[1] == 1 else op.dense(value)


def _given(symbol: sp.Basic, values: Arrays) -> Operator:
    ours = isinstance(symbol, Own | Vector | Symmetric | Rectangular)
    for key in (symbol,) if ours else (symbol, symbol.name):
        if key in values:
            return values[key]
    raise InvalidInput(f"no value for {symbol}; pass values={{{symbol}: ...}}")
