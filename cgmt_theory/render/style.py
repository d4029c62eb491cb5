"""The options of `latex` and `document`, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy as sp

from ..basics import inputs
from ..errors import InvalidInput
from ..solver.solution import Solution

COLUMN, TEXT_WIDTH = 229.5, 345.0  # of LaTeX's article with two columns and with one, in points
_WIDTHS = {"column": COLUMN, "page": TEXT_WIDTH}
_LABEL = r"[A-Za-z0-9:._-]+"
_NARROWEST, _WIDEST = 200, 1000


@dataclass(frozen=True)
class Style:
    """As the user gave them. Whether `rename` and `solution` fit the derivation shows only when it is written."""

    prefix: str | None = None
    rename: Mapping[str | sp.Symbol | sp.MatrixSymbol, str | sp.Symbol] = field(default_factory=dict)
    width: float | str | None = None
    solution: Solution | None = None

    def __post_init__(self) -> None:
        if self.prefix is not None and not (isinstance(self.prefix, str) and re.fullmatch(_LABEL, self.prefix)):
            raise InvalidInput(f"prefix must be ASCII letters, digits and : . _ -, as in 'crop', not {self.prefix!r}")
        if not isinstance(self.rename, Mapping):
            raise InvalidInput("rename must be a dictionary from names or symbols to LaTeX, as in {'lambda': 'r'}")
        for key, latex in self.rename.items():
            if not isinstance(key, str | sp.Symbol | sp.MatrixSymbol):
                raise InvalidInput(f"the keys of rename must be names or SymPy symbols, not {key!r}")
            if not isinstance(latex, str | sp.Symbol) or not _is_one_formula(str(latex)):
                raise InvalidInput(
                    f"rename must give {key} as a formula in ASCII LaTeX, with balanced braces and no $, not {latex!r}"
                )
        if not isinstance(self.solution, Solution | None):
            raise InvalidInput(f"solution must be the result of solve, not a {type(self.solution).__name__}")
        self.points("page")

    def points(self, default: str) -> float:
        """The line width."""
        if self.width is None or isinstance(self.width, str):
            name = default if self.width is None else self.width
            return _WIDTHS[inputs.choice("width, if not in points,", name, _WIDTHS)]
        return inputs.real("width, in points,", self.width, _NARROWEST, _WIDEST)

    def label(self, *names: str) -> str:
        """Empty without a prefix, so that two fragments never clash."""
        if self.prefix is None:
            return ""
        return ":".join([self.prefix.rstrip(":"), *(re.sub(r"[^A-Za-z0-9_]", ".", x) for x in names if x)])


def _is_one_formula(latex: str) -> bool:
    """Whether it can stand inside any formula and leave what follows as it is."""
    bare = re.sub(r"\\[^\\]", "x", latex)
    while (inner := re.sub(r"\{[^{}]*\}", "x", bare)) != bare:
        if re.search(r"[$%&#\\]", bare):
            return False
        bare = inner
    return bool(bare.strip()) and latex.isascii() and latex.isprintable() and not re.search(r"[{}$%&#\\]", bare)
