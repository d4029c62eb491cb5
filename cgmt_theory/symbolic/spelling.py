"""How each symbol is written, such that no two are written alike."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import sympy as sp

from ..basics.functions import Own
from ..basics.tex import OwnArray, UserNamed, user_name
from ..errors import InvalidInput
from ..structure.layout import Bound
from . import nodes

# In the indices, i is a row, j a coordinate, and a and b are options.
_SPELLINGS = {
    "a": "i", "ell_a": "L_{i}", "Phi": "L", "e_a": "d_{i}", "y_a": "y_{i}", "u_a": "u_{i}", "s_a": "s_{i}",
    "eta_a": r"\eta_{i}", "omega_a": r"\omega_{i}", "Lambda_a": r"\Lambda_{i}", "Delta_a": r"\Delta_{i}",
    "omega": r"\omega_{\mathrm{block}}", "a_f": "A_{f}", "n_f": "N_{f}", "d_f": "D_{f}", "u": "u",
    "E": r"\mathbb{E}", "varepsilon": r"\varepsilon", "Phi_cdf": r"\Phi", "F_abs": "F_{|1|}", "z_test": "Z",
    "overlap": r"\mu_{\mathrm{new}}", "variance": r"q_{\mathrm{new}}", "train_loss": r"\mathcal{L}",
    "train_risk": r"\mathcal{R}", "test_error": r"\mathcal{E}", "positive_error": r"\mathcal{E}_{+}",
    "negative_error": r"\mathcal{E}_{-}",
}  # fmt: skip
_ARRAYS = {"one": "1", "varepsilon": r"\varepsilon"}


class Kind(Enum):
    SCALAR = auto()
    ARRAY = auto()
    USERS = auto()


class Name(NamedTuple):
    """A symbol as a reader tells it from others, whatever its assumptions."""

    text: str
    kind: Kind

    @classmethod
    def of(cls, symbol: sp.Symbol | sp.MatrixSymbol) -> "Name":
        if isinstance(symbol, OwnArray | nodes.Vector | nodes.Symmetric | nodes.Rectangular):
            return cls(symbol.name, Kind.ARRAY)
        ours = isinstance(symbol, Own) and not isinstance(symbol, UserNamed)
        return cls(symbol.name, Kind.SCALAR if ours else Kind.USERS)


class Spelling:
    """`written` holds each symbol that was asked for, in that order. The user's give way on `reserved` letters."""

    def __init__(
        self, reserved: Collection[str], rename: Mapping[Name, str], bold: bool = False, indexed: bool = True
    ) -> None:
        self.reserved, self.rename, self.bold, self.indexed = reserved, rename, bold, indexed
        self.written: dict[Name, str] = {}
        self._claimed: dict[Name, str] = {}
        self._owners: dict[str, Name] = {}

    def __call__(self, symbol: sp.Symbol | sp.MatrixSymbol) -> str:
        name = Name.of(symbol)
        if name not in self.written:
            self.written[name] = self._claimed.get(name) or self._unique(symbol)
        return self.written[name]

    def claim(self, symbols: Iterable[sp.Symbol | sp.MatrixSymbol]) -> None:
        """These get their spellings first, so that any other symbol gives way to them."""
        self._claimed |= {Name.of(x): self._unique(x) for x in symbols}

    def _unique(self, symbol: sp.Symbol | sp.MatrixSymbol) -> str:
        name = Name.of(symbol)
        latex = self._renamed(name) if name in self.rename else self._default(name, isinstance(symbol, Bound))
        while (other := self._owners.setdefault(re.sub("[{} ]", "", latex), name)) != name:
            if name in self.rename or other in self.rename:
                raise InvalidInput(f"rename makes {other.text} and {name.text} both {latex}; rename both")
            latex = rf"\check{{{latex}}}"
        return latex

    def _renamed(self, name: Name) -> str:
        latex = self.rename[name]
        latex = rf"\boldsymbol{{{latex}}}" if name.kind is Kind.ARRAY else latex
        return latex if re.fullmatch(r"\\?[A-Za-z]+|\\boldsymbol\{.*\}", latex) else f"{{{latex}}}"

    def _default(self, name: Name, bound: bool) -> str:
        if name.kind is Kind.USERS:
            return user_name(name.text, self.reserved)
        text, prime, more = name.text.partition("'")
        if name.kind is Kind.ARRAY:
            letter, mark, index = text.partition("_")
            head = _ARRAYS.get(letter) or _by_sympy(letter)
            index = _by_sympy("x" + mark + index)[1:]
            return (rf"\boldsymbol{{{head}}}" if self.bold else head) + prime + more + index
        letter, mark, index = text.partition("_")
        latex = _SPELLINGS.get(text) or (_SPELLINGS[letter] + f"_{{{index}}}" if letter == "E" else _by_sympy(text))
        if bound:  # a row's variable
            latex = re.sub(r"\^\{(.*)\}_\{a\}", r"_{\1,a}", re.sub(r"^e(?=\^)", "d", latex))
            latex = re.sub(r"(?<=[{,])a\}$", "i}", latex)
            latex = latex if self.indexed else re.sub(r"_\{i\}|,i(?=\})", "", latex)
        return latex + prime + more


def _by_sympy(name: str) -> str:
    """Numbers in one index are set apart by commas, and a word is upright."""
    latex = str(sp.latex(sp.Symbol(re.sub(r"(?<=\d)[sn](?=\w)(?!ew)", ",", name))))
    return re.sub(r"\b(new|test)\b", r"\\mathrm{\1}", latex)
