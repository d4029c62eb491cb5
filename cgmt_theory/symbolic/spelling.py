"""How each symbol is written, such that no two are written alike."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import sympy as sp

from ..basics.functions import Own
from ..basics.tex import OwnArray, UserNamed, user_name
from ..errors import InvalidInput
from ..structure.layout import Bound, Layout
from . import nodes

# A row, a coordinate and two options. They are parts of other symbols, so they cannot be renamed.
INDICES = {"a": "i", "j": "j", "option": "a", "other": "b"}
# A prime is a derivative of ℓ; but in mixup, which prints none of those, it is the partner.
_SPELLINGS = INDICES | {
    "Phi'": r"\dot{L}", "Phi''": r"\ddot{L}",
    "ell_a": "L_{i}", "Phi": "L", "e_a": "d_{i}", "y_a": "y_{i}", "u_a": "u_{i}", "s_a": "s_{i}",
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

    def __init__(self, reserved: Collection[str], rename: Mapping[Name, str], layout: Layout | None = None) -> None:
        self.reserved, self.rename, self.layout = reserved, rename, layout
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
        """With a check on it, as long as another symbol is written that way."""
        name = Name.of(symbol)
        latex = self._renamed(name) if name in self.rename else self._default(symbol)
        while (other := self._owners.setdefault(re.sub("[{} ]", "", latex), name)) != name:
            if name in self.rename or other in self.rename:
                both = " and ".join("an index" if x.text in INDICES else x.text for x in (other, name))
                raise InvalidInput(f"rename makes {both} both {latex}; give each a letter of its own")
            latex = rf"\check{{{latex}}}"
        return latex

    def _renamed(self, name: Name) -> str:
        """In braces, if it could not take a power as it is."""
        latex = self.rename[name]
        latex = rf"\boldsymbol{{{latex}}}" if name.kind is Kind.ARRAY else latex
        return latex if re.fullmatch(r"\\?[A-Za-z]+|\\boldsymbol\{.*\}", latex) else f"{{{latex}}}"

    def _default(self, symbol: sp.Symbol | sp.MatrixSymbol) -> str:
        """The spelling where the user has asked for none."""
        name, layout = Name.of(symbol), self.layout
        bold = r"\boldsymbol{{{}}}" if layout and (symbol.is_Matrix or name.kind is Kind.ARRAY) else "{}"
        if name.kind is Kind.USERS:
            return bold.format(user_name(name.text, self.reserved))
        text, prime, _ = name.text.partition("'")
        letter, mark, index = text.partition("_")
        if name.kind is Kind.ARRAY:
            if letter == "b" and layout and not layout.within_theorem:  # b is then an option
                letter = "chat"
            head = bold.format(_ARRAYS.get(letter) or _by_sympy(letter))
            return head + r"^{\perp}" * bool(prime) + _by_sympy("x" + mark + index)[1:]
        latex = _SPELLINGS.get(name.text) or (_SPELLINGS.get(text) or _by_sympy(text)) + prime
        if letter == "E" and index:
            return f"{_SPELLINGS[letter]}_{{{index}}}"
        if isinstance(symbol, Bound):  # a row's variable
            latex = re.sub(r"\^\{(.*)\}_\{a\}", r"_{\1,a}", re.sub(r"^e(?=\^)", "d", latex))
            latex = re.sub(r"(?<=[{,])a\}$", "i}", latex)
            return re.sub(r"_\{i\}|,i(?=\})", "", latex) if layout and layout.mixed else latex
        return latex


def letter_of(latex: str) -> str:
    """Without its accents, indices and bold face."""
    bare = re.sub(r"\\(boldsymbol|hat|bar|tilde|check|d?dot)(?=\{)", "", latex)
    found = re.search(r"\\(math[a-z]+|text)\{.*?\}|\\[A-Za-z]+|\w", bare)
    return found[0] if found else bare


def _by_sympy(name: str) -> str:
    """Numbers in one index are set apart by commas, and a word is upright."""
    latex = str(sp.latex(sp.Symbol(re.sub(r"(?<=\d)[sn](?=\w)(?!ew)", ",", name))))
    return re.sub(r"\b(new|test)\b", r"\\mathrm{\1}", latex)
