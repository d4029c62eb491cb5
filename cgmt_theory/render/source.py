"""Expressions, numbers and arrays as Python source. No name or text of the user's is ever copied into code."""

import base64
import builtins
import keyword
import re
import textwrap
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy.linalg
import sympy as sp
from scipy import special
from sympy.printing.numpy import NumPyPrinter

from ..basics.inputs import Array
from ..basics.special import SMOOTH
from ..errors import NotCovered, TooLarge

WIDTH = 120
MAX_NUMBERS = 300_000  # in one array of a script, which is then about 3 MB
_FUNCTIONS = {
    **{name: f"{prefix}.{f.__name__}" for prefix, module in (("special", special), ("np", np))
       for name, f in SMOOTH.items() if getattr(module, f.__name__, None) is f},
    **{name: name for name in ("SoftMass", "SoftMean", "SoftAbs", "SoftSquare")},
    "Hazard": "hazard",
}  # fmt: skip
_RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"}


class Printer(NumPyPrinter):
    """Prints whatever is in `names` as that, and gives each other symbol a fresh identifier."""

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__({"strict": True})
        self.taken, self.names = {*reserved, *keyword.kwlist, *dir(builtins)}, dict[sp.Basic, str]()

    def fresh(self, wish: str) -> str:
        """An identifier in ASCII that is like `wish`, and unlike every other."""
        spelt = "".join(x if x.isascii() else unicodedata.name(x, "x").split()[-1].lower() for x in wish[:40])
        spelt = spelt.replace("_+", "_plus").replace("_-", "_minus").replace("lambda", "lam")
        stem = re.sub("[^A-Za-z0-9]+", "_", spelt).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"x{stem}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def __call__(self, expression: sp.Basic | float, names: Mapping[sp.Basic, str] | None = None) -> str:
        """`names` hold for this expression alone."""
        self._local = names or {}
        try:
            return self._print(sp.sympify(expression, strict=True))
        except NotImplementedError:
            raise NotCovered(f"{expression} cannot be written with NumPy and SciPy") from None

    def _print(self, node: sp.Basic, **settings: bool) -> str:
        if not isinstance(node, sp.Basic):
            return super()._print(node, **settings)
        if isinstance(node, sp.Symbol | sp.MatrixSymbol) and node not in self._local and node not in self.names:
            self.names[node] = self.fresh(node.name)
        if known := self._local.get(node) or self.names.get(node):
            return known
        if isinstance(node, sp.Float):
            return number(float(node))
        name = type(node).__name__ if isinstance(node, sp.Function) else ""
        if name == "Softplus":
            return f"np.logaddexp(0, {self._print(node.args[0])})"
        if name in _FUNCTIONS or name in _RECIPROCALS:
            inside = ", ".join(map(self._print, node.args))
            return f"{_FUNCTIONS[name]}({inside})" if name in _FUNCTIONS else f"(1/np.{_RECIPROCALS[name]}({inside}))"
        return super()._print(node, **settings)

    def _module_format(self, name: str, register: bool = True) -> str:
        if not name.startswith(("numpy.", "functools.")) and "." in name:
            raise NotImplementedError
        return name.replace("numpy.", "np.")


def number(value: float) -> str:
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else repr(float(value))


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def call(function: str, *arguments: str, **named: str) -> str:
    return f"{function}({', '.join([*arguments, *(f'{name}={value}' for name, value in named.items())])})"


def comment(text: str) -> list[str]:
    """Escaped, so that nothing in it can end the line."""
    plain = text.encode("unicode_escape").decode("ascii")
    return textwrap.wrap(plain, WIDTH - 8, initial_indent="# ", subsequent_indent="# ", max_lines=12)


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def bracketed(start: str, items: Sequence[str], end: str) -> list[str]:
    """On one line if that fits, and otherwise an item a line."""
    line = f"{start}{', '.join(items)}{end}"
    if len(line) <= WIDTH - 12:
        return [line]
    return [start, *indented(part for item in items for part in folded(f"{item},")), end]


def filled(start: str, items: Sequence[str], end: str) -> list[str]:
    """The same with as many items on a line as fit."""
    lines = bracketed(start, items, end)
    joined = " ".join(item.replace(" ", "\0") + "," for item in items)
    return lines if len(lines) == 1 else [start, *indented(x.replace("\0", " ") for x in folded(joined, "")), end]


def assignment(name: str, value: str) -> list[str]:
    line = f"{name} = {value}"
    return [line] if len(line) <= WIDTH - 4 else [f"{name} = (", *indented(folded(value)), ")"]


def folded(code: str, indent: str = "    ") -> list[str]:
    """For code inside brackets, where any space may become a new line. A sign stays with its term."""
    kept = re.sub(r"(?<= [-+]) |(?<=,) (?=[a-z]\w*(?:, \w+)?\])", "\1", code) if indent else code
    lines = textwrap.wrap(kept, WIDTH - 16, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\1", " ") for line in lines]


def array(values: Array) -> str:
    """In the shortest of a few forms that keep it to rounding."""
    close = 4e-15 * np.abs(values).max()
    if values.ndim == 2:
        if np.abs(values - np.diag(values.diagonal())).max() <= close:
            return f"np.diag({array(values.diagonal())})"
        if np.abs(values - scipy.linalg.toeplitz(values[0])).max() <= close:
            return f"linalg.toeplitz({array(values[0])})"
        return f"symmetric({array(values[np.tril_indices(len(values))])})"
    starts = np.flatnonzero(np.abs(np.diff(values, prepend=np.inf)) > close)
    runs = np.diff(starts, append=len(values))
    if (
        len(starts) <= min(40, len(values) / 3)
        and np.abs(np.repeat(values[starts], runs) - values).max() <= 100 * close
    ):
        return call("np.repeat", listed(map(repr, values[starts].tolist())), listed(map(str, runs)))
    if np.abs(values - np.linspace(values[0], values[-1], len(values))).max() <= close and len(values) > 3:
        return call("np.linspace", number(values[0]), number(values[-1]), str(len(values)))
    if len(values) <= 100:
        return f"np.array({listed(map(repr, values.tolist()))})"
    if len(values) > MAX_NUMBERS:
        raise TooLarge(
            f"a script holds arrays of at most {MAX_NUMBERS} numbers, which is a dense matrix of p = "
            f"{int((2 * MAX_NUMBERS) ** 0.5) - 1}, and this one has {len(values)}; take a smaller p"
        )
    text = base64.b64encode(zlib.compress(values.astype("<f8").tobytes())).decode("ascii")
    return "unpacked( {} )".format(" ".join(f'"{text[i : i + 96]}"' for i in range(0, len(text), 96)))
