"""Checks that turn users' arguments into clean, read-only values."""

import difflib
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray

from ..errors import InvalidInput, TooLarge

Array = NDArray[Any]
Scalar: TypeAlias = Any  # an expression is in the user's symbols
Operator: TypeAlias = Scalar | Array  # a multiple of the identity, a diagonal (as a vector) or a square matrix
OperatorLike: TypeAlias = Scalar | ArrayLike

MAX_DENSE = 5000
_MAX_COORDINATES = 10**7
LARGEST = 1e100  # of a number that gets squared


class NotInFrame(Exception):
    """The moments cannot be written in the basis tried; the caller tries a more general one."""


class Unrounded(float):
    """A share, or a number of originals, that is treated as continuous so that it can be differentiated."""


def is_symbolic(value: object) -> bool:
    return isinstance(value, sp.Basic) and bool(value.free_symbols)


def _is_number(value: object) -> TypeGuard[float]:
    if isinstance(value, sp.Expr):
        return value.is_comparable
    return isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)


def real(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # the decimal that was typed, not its binary neighbour
    if not _is_number(value):
        raise InvalidInput(f"{name} must be a number, not {_brief(value)}")
    if not abs(value) <= sys.float_info.max:
        raise InvalidInput(f"{name} must be finite, and not NaN")
    number = value if isinstance(value, Unrounded) else float(value)
    if not low <= number <= high:
        raise InvalidInput(f"{name} must be {bounds(low, high, number)}, not {number:g}")
    return number


def bounds(low: float, high: float, wrong: float) -> str:
    """The range in words, without an upper end that is only a float's and is not at fault."""
    return f"at least {low:g}" if wrong < low and high >= LARGEST else f"between {low:g} and {high:g}"


def scalar(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Scalar:
    """A number in range, or an expression that is checked once its symbols have values."""
    if not (isinstance(value, sp.Expr) and value.free_symbols) or value.is_Matrix:
        return real(name, value, low, high)
    if any(hasattr(symbol, "pspace") for symbol in value.free_symbols):
        raise InvalidInput(f"{name} cannot be random; only the strength of a built-in augmentation can be drawn")
    return value


def positive(name: str, value: object) -> Scalar:
    """A `scalar` above 0."""
    if (clean := scalar(name, value, 0)) == 0:
        raise InvalidInput(f"{name} must be above 0")
    return clean


def whole(name: str, value: object, low: int = 1) -> int:
    number = real(name, value, low)
    if abs(number - round(number)) > 1e-12 * number:
        raise InvalidInput(f"{name} must be a whole number, not {number:g}")
    return int(value) if isinstance(value, numbers.Integral) else round(number)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_ | numbers.Integral) or value not in (0, 1):
        raise InvalidInput(f"{name} must be True or False, not {_brief(value)}")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """The option that `value` spells, whatever its letter case and separators."""
    spelled = {_plain(option): option for option in options}
    if not isinstance(value, str) or _plain(value) not in spelled:
        raise InvalidInput(f"unknown {name} {_brief(value)}; {suggestion(str(value), spelled.values())}")
    return spelled[_plain(value)]


def suggestion(wrong: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(wrong.lower(), options, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(options)}"


def array(name: str, value: object) -> Array:
    """Finite, read-only floats; a copy, unless nobody can change them already."""
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "biufO":
            raise TypeError
        if raw.ndim == 2 and min(raw.shape) > MAX_DENSE:
            raise TooLarge(f"{name} is {raw.shape[0]}×{raw.shape[1]}; dense matrices stop at {MAX_DENSE}")
        clean = np.array(raw, dtype=float, copy=True if raw.flags.writeable or not raw.flags.owndata else None)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(f"{name} must be a rectangular array of real numbers") from None
    if not clean.size:
        raise InvalidInput(f"{name} is empty")
    if np.ma.is_masked(value) or not -LARGEST <= clean.min() <= clean.max() <= LARGEST:
        raise InvalidInput(f"{name} contains NaN or infinity, a masked entry, or a number past {LARGEST:g}")
    return frozen(clean)


def require_vectors(p: int) -> None:
    if p > _MAX_COORDINATES:
        raise TooLarge(
            f"this model needs vectors of length p = {p}, and those stop at {_MAX_COORDINATES}; "
            "only p/m matters, so scale both down"
        )


def is_finite_real(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def frozen(values: Array) -> Array:
    values.flags.writeable = False
    return values


def vector(name: str, value: object, length: int) -> Array:
    clean = array(name, value)
    if clean.size != length or max(clean.shape, default=1) != length:
        raise InvalidInput(f"{name} must be a vector of length {length}, not of shape {clean.shape}")
    return clean if clean.ndim == 1 else frozen(clean.ravel().copy())


def operator(name: str, value: object, size: int | None = None) -> Operator:
    if isinstance(value, numbers.Number | sp.Expr) and not getattr(value, "is_Matrix", False):
        return scalar(name, value, -LARGEST, LARGEST)
    clean = array(name, value)
    if clean.ndim == 0:
        return float(clean)
    size = size or len(clean)
    if clean.shape not in ((size,), (size, size)):
        raise InvalidInput(
            f"{name} must be a number, a vector of length {size} or a {size}×{size} matrix, not of shape {clean.shape}"
        )
    return frozen(compact(clean)) if clean.ndim == 2 else clean


def compact(matrix: Array) -> Array:
    """As a vector, if it is diagonal."""
    return matrix.diagonal().copy() if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()) else matrix


def semidefinite(name: str, value: object, size: int | None = None) -> Operator:
    """An `operator` that is symmetric and positive semi-definite."""
    clean = operator(name, value, size)
    if not isinstance(clean, np.ndarray):
        return scalar(name, clean, 0)
    if clean.ndim == 1:
        if clean.min() < 0:
            raise InvalidInput(f"{name} must be positive semi-definite, but has the entry {clean.min():g}")
        return clean
    largest = np.abs(clean).max()
    rounding = 1e-6 if getattr(value, "dtype", None) == np.float32 else 1e-10
    if np.abs(clean - clean.T).max() > rounding * largest:
        raise InvalidInput(f"{name} must be symmetric")
    if (clean != clean.T).any():
        clean = frozen((clean + clean.T) / 2)
    try:
        np.linalg.cholesky(clean + rounding * np.trace(np.abs(clean)) * np.eye(len(clean)))
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(clean)[0]
        raise InvalidInput(f"{name} must be positive semi-definite, but has the eigenvalue {lowest:.3g}") from None
    return clean


def is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Whether it lists values, which may differ in shape."""
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))


def proportions(name: str, values: object) -> tuple[Scalar, ...]:
    if not is_list(values):
        raise InvalidInput(f"{name} must be a list of numbers that sum to 1")
    clean = tuple(scalar(name, value, 0, 1) for value in values)
    total = sum(clean)
    if not is_symbolic(total) and abs(total - 1) > 1e-6:
        raise InvalidInput(f"{name} must sum to 1, not {float(total):g}")
    return clean if any(map(is_symbolic, clean)) else tuple(value / total for value in clean)


def count(share: Scalar, total: int | sp.Expr) -> int | sp.Expr:
    """⌈share·total⌉, of the exact product: 0.07 of 100 is 7."""
    if isinstance(share, Unrounded | sp.Basic) or isinstance(total, sp.Basic):
        return share * total
    return math.ceil(share * total * (1 - 1e-14))


def _plain(text: str) -> str:
    """Without letter case and separators."""
    return "".join(character for character in text.lower() if character.isalnum())


def _brief(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 40 else text[:37] + "..."
