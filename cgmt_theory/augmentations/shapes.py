"""The shape of a row seen as a series or an image.

It is (length,), (height, width) or (height, width, channels), and the row lists its entries in NumPy's order.
"""

import math
from collections.abc import Sequence

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.inputs import Array
from ..errors import InvalidInput
from .channel import Size

Shape = Sequence[int]


def checked_shape(given: object) -> Shape:
    shape = tuple(inputs.whole("shape", side) for side in (given if inputs.is_list(given) else [given]))
    if not 1 <= len(shape) <= 3:
        raise InvalidInput(f"shape must be (length,), (height, width) or (height, width, channels), not {shape}")
    return shape


def require_size(shape: Shape, p: Size) -> None:
    if not isinstance(p, sp.Basic) and math.prod(shape) != p:
        raise InvalidInput(f"shape {shape} has {math.prod(shape)} entries, but the model has p = {p}")


def numbered(shape: Shape, p: int) -> Array:
    """The image whose entries are their own coordinates."""
    require_size(shape, p)
    return np.arange(p).reshape(shape)


def sides_latex(shape: Shape) -> str:
    return "$" + r" \times ".join(map(str, shape)) + "$"
