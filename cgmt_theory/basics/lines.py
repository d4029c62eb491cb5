"""Breaks LaTeX formulas into lines that fit a page. Widths are in characters of about 5.6 pt."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

POINTS = 5.6
PAGE = 345 / POINTS  # LaTeX's default text width
_NUMBER = 6.0  # an equation's number, with the space before it

_TOKEN = re.compile(r"\\[A-Za-z]+\*?|\\.|\S")
_WIDTHS = {
    **dict.fromkeys("+-=", 2.3), **dict.fromkeys("()[]|,./'!jil", 0.75), r"\,": 0.3, r"\sum": 2.6, r"\sqrt": 1.8,
    r"\max": 3.6, r"\min": 3.3, r"\log": 2.7, r"\cdot": 1.4, r"\quad": 1.8, r"\le": 2.4, r"\top": 1.4, "m": 1.6,
    **dict.fromkeys((r"\left", r"\right", r"\bigl", r"\bigr", r"\Bigl", r"\Bigr"), 0.35), r"\boldsymbol": 0.15,
    **dict.fromkeys((r"\hat", r"\bar", r"\tilde", r"\overline", r"\mathbb", r"\mathbf", r"\mathrm", r"\text"), 0.0),
    **dict.fromkeys((r"\operatorname", r"\operatorname*", r"\textstyle", r"\mathcal", "&"), 0.0),
    **dict.fromkeys((r"\tanh", r"\sinh", r"\cosh", r"\sin", r"\cos", r"\exp"), 3.8), 
    r"\times": 2.3, r"\otimes": 2.3, r"\mid": 1.5,
}  # fmt: skip
# How much each bracket adds to the cost of a break inside it.
_OPENING = {"(": 1, "[": 1, r"\{": 1, r"\langle": 3, r"\lVert": 6}
_CLOSING = {")": 1, "]": 1, r"\}": 1, r"\rangle": 3, r"\rVert": 6}
_JOINING = {*"+-/^_=,", r"\cdot", r"\mid", r"\otimes", r"\bigr", r"\Bigr"}
_NO_START, _NO_END = {*_JOINING, *_CLOSING}, {*_JOINING, *_OPENING, r"\bigl", r"\Bigl", r"\,"}


def width(latex: str) -> float:
    """An estimate of the typeset width."""
    tokens = iter(_TOKEN.findall(latex))

    def item(token: str) -> float:
        if token == "{":
            return sum(map(item, iter(lambda: next(tokens, "}"), "}")))
        if token == r"\frac":
            return max(item(next(tokens)), item(next(tokens))) + 0.5
        if token in "_^":
            return 0.7 * item(next(tokens, ""))
        return _WIDTHS.get(token, 1.45 if token.lstrip("\\")[:1].isupper() else 1.0)

    return sum(map(item, tokens))


def breakable(latex: str) -> str:
    """With brackets of a fixed size, which need not close on their own line."""
    return re.sub(r"\\(left|right)\b", lambda found: rf"\big{found[1][0]}", latex)


class _Break(NamedTuple):
    position: int
    cost: float
    sign: str = ""  # starts the next line


def _breaks(latex: str) -> Iterator[_Break]:
    """Before a sign, after a comma, or between two factors; dearer the deeper it is in brackets."""
    groups, depth, after_value, last = 0, 0, False, ""
    for found in _TOKEN.finditer(latex):
        token, at = found[0], found.start()
        if not groups and token in "+-" and after_value:
            yield _Break(at, depth, "{}")
        elif not groups and last == ",":
            yield _Break(at, depth + 1.5)
        elif not groups and after_value and (token == r"\," or latex[at - 1] == " ") and token not in _NO_START:
            yield _Break(at, depth + 2.5, r"{} \times ")
        groups += (token in ("{", r"\begin")) - (token in ("}", r"\end"))
        depth += _OPENING.get(token, 0) - _CLOSING.get(token, 0)
        after_value = token not in _NO_END or last == "_"
        last = token


def broken(latex: str, room: float) -> list[str]:
    """The lines of a formula. All but the first are indented by a quad."""
    if width(latex) <= room:
        return [latex]
    latex = breakable(latex)
    lines, start, breaks = list[str](), _Break(0, 0), list(_breaks(latex))
    while True:
        used, fitting, end = width(start.sign) + 1.8 * bool(lines), list[tuple[float, _Break]](), start.position
        for place in (x for x in (*breaks, _Break(len(latex), -100)) if x.position > start.position):
            used, end = used + width(latex[end : place.position]), place.position
            if used > room and fitting:
                break
            fitting.append((place.cost - 4 * used / room, place))
        _, best = min(fitting)
        lines.append(start.sign + latex[start.position : best.position].strip())
        if (start := best).position == len(latex):
            return lines


def display(
    rows: Sequence[tuple[str, str]], room: float, labels: Sequence[str] | None = None, relation: str = "="
) -> str:
    """An `align*` of each left and right side; or with `labels`, which may be empty, a numbered `align`."""
    if not rows:
        return ""
    room -= max(width(left) for left, _ in rows) + width(relation) + (_NUMBER if labels else 1)
    environment, carry = ("align", " \\notag \\\\\n  &\\quad ") if labels else ("align*", " \\\\\n  &\\quad ")
    shown = [
        f"{left} &{relation} {carry.join(broken(right, room))}" + (rf" \label{{{label}}}" if label else "")
        for (left, right), label in zip(rows, labels or [""] * len(rows), strict=True)
    ]
    return f"\\begin{{{environment}}}\n" + " \\\\\n".join(shown) + f"\n\\end{{{environment}}}"
