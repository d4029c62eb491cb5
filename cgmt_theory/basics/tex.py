"""LaTeX for numbers and expressions, in which the names of users' symbols stay text."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, greek_letters_set, tex_greek_dictionary

from .functions import Own

_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_GREEK = {chr(code): unicodedata.name(chr(code)).split()[-1].lower() for code in range(ord("α"), ord("ω") + 1)}
_ALIASES = {"eps": "epsilon", "lam": "lambda", "lamda": "lambda"}
# Letters that the derivation uses. A user's symbol spelt the same way is printed with a tilde.
RESERVED = frozenset(
    "k m n p q s t u v w x y z g h b c G H J M S V X Q C D A R T P "  # noqa: SIM905
    r"\lambda \kappa \rho \mu \beta \eta \ell \Psi \Sigma \sigma \nu \psi \phi \gamma \varrho".split()
)


def escape(text: str) -> str:
    """Any text, for LaTeX's text mode."""
    return "".join(_ESCAPES.get(c, c if " " <= c <= "~" else f"[U+{ord(c):04X}]") for c in text)


SPELLINGS: dict[str, str] = {}


def spelled(name: str, latex: str, **assumptions: bool) -> sp.Symbol:
    """A symbol of ours whose LaTeX does not follow from its name."""
    SPELLINGS[name] = latex
    return Own(name, **(assumptions or {"real": True}))


def user_name(name: str, reserved: Collection[str] = RESERVED) -> str:
    def letter(word: str) -> str:
        word = _GREEK.get(word, word)
        word = _ALIASES.get(word, word)
        if word.lower() in greek_letters_set:
            return tex_greek_dictionary.get(word, "\\" + word if word[1:].islower() else rf"\mathrm{{{word}}}")
        return word if len(word) == 1 or word.isdigit() else rf"\mathrm{{{word}}}"

    parts = re.fullmatch(rf"\\?([A-Za-z]+|[{''.join(_GREEK)}])(?:_([A-Za-z0-9]+)|(\d+))?", name)
    if not parts:
        return rf"\text{{{escape(name)}}}"
    base, index = letter(parts[1]), parts[2] or parts[3]
    base = rf"\tilde{{{base}}}" if base in reserved else base
    return base + (f"_{{{letter(index)}}}" if index else "")


class Printer(LatexPrinter):
    reserved: Collection[str] = RESERVED

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        if isinstance(symbol, Own):
            return SPELLINGS.get(symbol.name) or str(super()._print_Symbol(symbol))
        return user_name(symbol.name, self.reserved)

    _print_RandomSymbol = _print_MatrixSymbol = _print_Dummy = _print_Symbol

    def _print_Float(self, number: Any) -> str:
        digits, _, exponent = f"{float(number):.10g}".partition("e")
        return digits + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")


def latex(value: Any) -> str:
    return str(Printer().doprint(sp.sympify(value, strict=True)))
