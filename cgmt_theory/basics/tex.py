"""LaTeX for numbers and expressions, in which the names of users' symbols stay text."""

import re
import unicodedata
from collections.abc import Callable, Collection
from fractions import Fraction
from typing import TypeAlias

import sympy as sp
from sympy.printing.latex import LatexPrinter, greek_letters_set, tex_greek_dictionary

from .functions import Own

# Prints an expression or a number; or a symbol of ours, given by its name as `own` takes it.
Tex: TypeAlias = Callable[[sp.Basic | float | str], str]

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
_GREEK["λ"] = "lambda"  # Unicode spells it without the b
_ALIASES = {"eps": "epsilon", "lam": "lambda", "lamda": "lambda"}
_VARIANTS = ("varepsilon", "vartheta", "varphi", "varrho")
_LETTER = rf"[{''.join(_GREEK)}]"
_INDEX = rf"(?:\\?[A-Za-z0-9]+|{_LETTER})"
_SCRIPT = rf"{_INDEX}|\{{{_INDEX}(?:, ?{_INDEX})*\}}"
_NAME = re.compile(
    rf"(?:\\(?P<accent>hat|bar|tilde)\{{)?(?P<base>\\?[A-Za-z]+|{_LETTER})(?(accent)\}})"
    rf"(?:_(?P<lower>{_SCRIPT})|(?P<digits>[0-9]+))?(?:\^(?P<upper>{_SCRIPT}))?"
)
# Letters that the derivation uses. A user's symbol spelt the same way is printed with a tilde.
RESERVED = frozenset(
    "k m n p q s t u v w x y z g h b c G H J M S V X Q C D A R T P "  # noqa: SIM905
    r"\lambda \kappa \rho \mu \beta \eta \ell \Psi \Sigma \sigma \nu \psi \phi \gamma \varrho".split()
)
_NEVER_INDEXED = (r"\sigma",)  # in the derivation, so a user's σₙ needs no tilde


def escape(text: str) -> str:
    """Any text, for LaTeX's text mode."""
    return "".join(_ESCAPES.get(c, c if " " <= c <= "~" else f"[U+{ord(c):04X}]") for c in text)


class UserNamed(Own):
    """A symbol of ours with the name of the user's variable, which it does not equal."""


class OwnArray(Own):
    """A vector or matrix of ours, where only its name is wanted."""


def own(name: str) -> Own:
    """Our symbol of that name; a vector or a matrix if the name follows a star."""
    return OwnArray(name[1:]) if name.startswith("*") else Own(name)


def filled(text: str, tex: Callable[[str], str]) -> str:
    """The text with our symbols printed in place of each <name>, so that they follow the notation."""
    return re.sub(r"<(\*?[A-Za-z][\w'+-]*)>", lambda found: tex(found[1]), text)


def tidy(value: sp.Expr | float) -> sp.Expr:
    """With each number as a short decimal, or else as a simple fraction, if it is one."""
    value = sp.S(value)
    if not (value.is_Float or value.is_Rational):
        return value.xreplace({x: tidy(x) for x in value.atoms(sp.Float)})
    number = float(f"{float(value):.13g}")
    fraction = Fraction(number).limit_denominator(1000)
    simple = abs(fraction - number) <= 1e-12 * abs(number) and (fraction.denominator == 1 or round(number, 6) != number)
    return sp.Rational(fraction.numerator, fraction.denominator) if simple else sp.Float(number)


def factor(value: sp.Basic | float, tex: Tex) -> str:
    """Printed as a factor of a product."""
    return rf"\left({tex(value)}\right)" if isinstance(value, sp.Add) else tex(value)


class _Spelled(Own):
    """Carries its LaTeX, through equality, copies and pickles."""

    __slots__ = ("latex",)

    def __new__(cls, name: str, latex: str = "", **assumptions: bool) -> "_Spelled":
        symbol = sp.Symbol.__xnew__(cls, name, **assumptions)  # uncached: SymPy's cache knows only the name
        symbol.latex = latex or name
        return symbol

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, bool]]:
        return (self.name, self.latex), self._assumptions_orig

    def _hashable_content(self) -> tuple[object, ...]:
        return (*super()._hashable_content(), self.latex)

    def _latex(self, printer: LatexPrinter) -> str:
        return self.latex


def spelled(name: str, latex: str, **assumptions: bool) -> sp.Symbol:
    """A symbol of ours whose LaTeX does not follow from its name."""
    return _Spelled(name, latex, **(assumptions or {"real": True}))


def spelt_out(word: str) -> str:
    """The name of a Greek letter that is given as such or as LaTeX; any other word as it is."""
    return _GREEK.get(word, word).removeprefix("\\")


def user_name(name: str, reserved: Collection[str] = RESERVED) -> str:
    """A letter or word, perhaps with an accent and indices, as mathematics; any other name as text."""

    def letter(word: str) -> str:
        word = _ALIASES.get(spelt_out(word), spelt_out(word))
        if word in _VARIANTS:
            return "\\" + word
        if word.lower() in greek_letters_set:
            return tex_greek_dictionary.get(word, "\\" + word if word[1:].islower() else rf"\mathrm{{{word}}}")
        return word if len(word) == 1 or word.isdigit() else rf"\mathrm{{{word}}}"

    def script(mark: str, words: str | None) -> str:
        return f"{mark}{{{','.join(map(letter, re.findall(_INDEX, words)))}}}" if words else ""

    parts = _NAME.fullmatch(name)
    if not parts:
        return rf"\text{{{escape(name)}}}"
    base = rf"\{parts['accent']}{{{letter(parts['base'])}}}" if parts["accent"] else letter(parts["base"])
    index = parts["lower"] or parts["digits"]
    if letter(parts["base"]) in reserved and not (index and base in _NEVER_INDEXED):
        base = rf"\tilde{{{base}}}"
    text = base + script("_", index) + script("^", parts["upper"])
    return f"{{{text}}}" if parts["upper"] else text


class Printer(LatexPrinter):
    """Prints our symbols as SymPy does, and the user's by `user_name`."""

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        if isinstance(symbol, OwnArray):
            return rf"\boldsymbol{{{super()._print_Symbol(symbol)}}}"
        if isinstance(symbol, Own) and not isinstance(symbol, UserNamed):
            return str(super()._print_Symbol(symbol))
        return user_name(symbol.name)

    _print_RandomSymbol = _print_MatrixSymbol = _print_Dummy = _print_Symbol

    def _print_Float(self, number: sp.Float) -> str:
        digits, _, exponent = f"{float(number):.10g}".partition("e")
        return digits + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")


def latex(value: sp.Basic | float | str) -> str:
    """The `Tex` of the default notation."""
    return str(Printer().doprint(own(value) if isinstance(value, str) else sp.sympify(value, strict=True)))
