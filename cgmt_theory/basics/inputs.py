"""Checks that turn users' arguments into clean, read-only values."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from ..errors import InvalidInput, TooLarge

Array = NDArray[Any]
Scalar = Any  # a float, or a SymPy expression in the user's symbols

MAX_DENSE = 5000
MAX_COORDINATES = 10**7


class NotInFrame(Exception):
    """The moments cannot be written in the basis tried; the caller tries a more general one."""


class Unrounded(float):
    """A share, or a number of originals, that is treated as continuous so that it can be differentiated."""


class Mask(tuple[int, ...]):
    """The coordinates that a Boolean mask marks. It remembers its length, which must be the model's p."""

    length: int


def is_symbolic(value: Any) -> bool:
    return isinstance(value, sp.Basic) and bool(value.free_symbols)


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # the decimal that was typed, not its binary neighbour
    is_number = isinstance(value, numbers.Real) or (isinstance(value, sp.Expr) and value.is_comparable)
    if isinstance(value, bool) or not is_number:
        raise InvalidInput(f"{name} must be a number, not {_brief(value)}")
    number = value if isinstance(value, Unrounded) else float(value)
    if not math.isfinite(number):
        raise InvalidInput(f"{name} must be finite, not {number}")
    if not low <= number <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InvalidInput(f"{name} must be {bounds}, not {number:g}")
    return number


def scalar(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Scalar:
    """A number in range, or an expression that is checked once its symbols have values."""
    if not (is_symbolic(value) and isinstance(value, sp.Expr)) or value.is_Matrix:
        return real(name, value, low, high)
    if any(hasattr(symbol, "pspace") for symbol in value.free_symbols):
        raise InvalidInput(f"{name} cannot be random; only the strength of a built-in augmentation can be drawn")
    return value


def positive(name: str, value: Any) -> Scalar:
    """A `scalar` above 0."""
    if (clean := scalar(name, value, 0)) == 0:
        raise InvalidInput(f"{name} must be above 0")
    return clean


def whole(name: str, value: Any, low: int = 1) -> int:
    number = real(name, value, low)
    if abs(number - round(number)) > 1e-12 * number:
        raise InvalidInput(f"{name} must be a whole number, not {number:g}")
    return int(value) if isinstance(value, numbers.Integral) else round(number)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | numbers.Integral) or value not in (0, 1):
        raise InvalidInput(f"{name} must be True or False, not {_brief(value)}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """The option that `value` spells, whatever its letter case and separators."""
    if isinstance(value, str) and value in options:
        return value
    spelled = {_plain(option): option for option in options}
    if not isinstance(value, str) or _plain(value) not in spelled:
        raise InvalidInput(f"unknown {name} {_brief(value)}; {suggestion(str(value), spelled.values())}")
    return spelled[_plain(value)]


def suggestion(wrong: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(wrong.lower(), options, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(options)}"


def array(name: str, value: Any) -> Array:
    """A finite, read-only float copy."""
    if isinstance(value, np.ndarray) and value.dtype == float and not value.flags.writeable:  # noqa: SIM102
        if value.flags.owndata and np.isfinite(value).all():
            return value
    try:
        raw = np.asarray(value)
        if raw.dtype.kind in "cUS":
            raise TypeError
        if raw.ndim == 2 and min(raw.shape) > MAX_DENSE:
            raise TooLarge(f"{name} is {raw.shape[0]}×{raw.shape[1]}; dense matrices stop at {MAX_DENSE}")
        clean = np.array(raw, dtype=float)
    except (TypeError, ValueError):
        raise InvalidInput(f"{name} must be a rectangular array of real numbers") from None
    if not clean.size:
        raise InvalidInput(f"{name} is empty")
    if not np.isfinite(clean).all():
        raise InvalidInput(f"{name} contains NaN or infinity")
    return frozen(clean)


def require_vectors(p: int) -> None:
    if p > MAX_COORDINATES:
        raise TooLarge(
            f"this model needs vectors of length p = {p}, and those stop at {MAX_COORDINATES}; "
            "only p/m matters, so scale both down"
        )


def frozen(values: Array) -> Array:
    values.flags.writeable = False
    return values


def vector(name: str, value: Any, length: int) -> Array:
    clean = array(name, value)
    if clean.size != length or max(clean.shape, default=1) != length:
        raise InvalidInput(f"{name} must be a vector of length {length}, not of shape {clean.shape}")
    return clean if clean.ndim == 1 else frozen(clean.ravel().copy())


def operator(name: str, value: Any, size: int | None = None) -> Any:
    """A multiple of the identity, a diagonal (as a vector) or a square matrix."""
    if isinstance(value, numbers.Number | sp.Expr) and not getattr(value, "is_Matrix", False):
        return scalar(name, value)
    clean = array(name, value)
    if clean.ndim == 0:
        return float(clean)
    size = size or len(clean)
    if clean.shape not in ((size,), (size, size)):
        raise InvalidInput(
            f"{name} must be a number, a vector of length {size} or a {size}×{size} matrix, not of shape {clean.shape}"
        )
    if clean.ndim == 2 and np.count_nonzero(clean) == np.count_nonzero(clean.diagonal()):
        return frozen(clean.diagonal().copy())
    return clean


def semidefinite(name: str, value: Any, size: int | None = None) -> Any:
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


def is_list(value: Any) -> bool:
    """Whether it lists values, which may differ in shape."""
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))


def proportions(name: str, values: Any) -> tuple[Scalar, ...]:
    if not is_list(values):
        raise InvalidInput(f"{name} must be a list of numbers that sum to 1")
    clean = tuple(scalar(name, value, 0, 1) for value in values)
    total = sum(clean)
    if not is_symbolic(total) and abs(total - 1) > 1e-6:
        raise InvalidInput(f"{name} must sum to 1, not {float(total):g}")
    return clean if any(map(is_symbolic, clean)) else tuple(value / total for value in clean)


def indices(name: str, value: Any) -> tuple[int, ...]:
    """Coordinates, given by number or as a Boolean mask."""
    if isinstance(value, Mask):
        return value
    try:
        raw = np.atleast_1d(np.asarray(sorted(value) if isinstance(value, set | frozenset) else value))
    except (TypeError, ValueError):
        raw = np.array([None])
    if raw.dtype == bool:
        marked = Mask(np.flatnonzero(raw).tolist())
        marked.length = raw.size
        return marked
    if raw.ndim != 1 or (
        raw.size and (raw.dtype.kind not in "iuf" or not (np.isfinite(raw) & (raw == raw.round())).all())
    ):
        raise InvalidInput(f"{name} must list coordinates by number, or be a Boolean mask")
    distinct = np.unique(raw)
    if len(distinct) < len(raw) and np.abs(distinct).max() <= 1:
        raise InvalidInput(f"{name} looks like a 0/1 mask; pass it as Booleans, or list each coordinate once")
    return tuple(map(int, distinct))


def mask(name: str, coordinates: tuple[int, ...], p: int) -> Array:
    """Those coordinates, as p Booleans."""
    if isinstance(coordinates, Mask) and coordinates.length != p:
        raise InvalidInput(f"{name} is a mask of length {coordinates.length}, but the model has p = {p}")
    if coordinates and not -p <= min(coordinates) <= max(coordinates) < p:
        raise InvalidInput(f"{name} names a coordinate outside the p = {p} features")
    chosen = np.zeros(p, dtype=bool)
    chosen[list(coordinates)] = True
    return chosen


def count(share: Scalar, total: Any) -> Any:
    """⌈share·total⌉, of the exact product: 0.07 of 100 is 7."""
    if isinstance(share, Unrounded | sp.Basic) or isinstance(total, sp.Basic):
        return share * total
    return math.ceil(share * total * (1 - 1e-14))


def whole_count(share: Scalar, total: int) -> int:
    if isinstance(share, Unrounded):
        raise NotInFrame
    return int(count(share, total))


def _plain(text: str) -> str:
    return "".join(character for character in text.lower() if character.isalnum())


def _brief(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 40 else text[:37] + "..."
