"""The fixed part of an exported script: quadrature and root finding, for the reader of a paper.

The text files hold it as Python. A line that ends in `#if kinks, not plain` is kept only for a model with those
`Traits`, and `<<kinks: this || that>>` chooses within a line. A script gets only the definitions that it uses.
"""

import ast
import re
from functools import cache
from importlib import resources
from typing import NamedTuple

_FILES = ("functions", "draws", "pairs", "blocks", "rules")
_STANDARD = {name: f"import {name}" for name in ("base64", "functools", "itertools", "json", "math", "zlib")} | {
    "namedtuple": "from collections import namedtuple",
    "SimpleNamespace": "from types import SimpleNamespace",
}
_SCIPY = ("integrate", "interpolate", "linalg", "optimize", "special")


class Traits(NamedTuple):
    """What the fixed part has to provide for."""

    symmetric: bool = False  # −y goes with −s, and there is no intercept
    plain: bool = False  # that, and the rows are alike, with no weights
    latent: bool = False  # the labels follow a latent, and not a cluster
    linked: bool = False  # and a block has one label
    own: bool = False  # or each row has its own
    jumps: bool = False  # the link has breaks or narrow places
    kinks: bool = False  # the loss has
    monotone: bool = False  # each row pushes the shared score towards the block's label
    infinite: bool = False  # there are infinitely many copies
    intercept: bool = False

    @property
    def cut(self) -> bool:
        """Whether the rules are Gauss–Legendre panels between cuts, and not trapezoids."""
        return self.jumps or self.kinks

    @property
    def adaptive(self) -> bool:
        """Whether the integrand over a block's shared score may turn sharply, away from its centre."""
        return self.kinks or self.jumps and self.linked


def _free_names(code: str) -> frozenset[str]:
    """Those that it reads and does not bind."""
    nodes = list(ast.walk(ast.parse(code)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {x.id for x in names if isinstance(x.ctx, ast.Store)} | {x.arg for x in nodes if isinstance(x, ast.arg)}
    return frozenset(x.id for x in names) - bound - {x.name for x in nodes if isinstance(x, ast.FunctionDef)}


@cache
def _paragraphs() -> tuple[str, ...]:
    files = (resources.files(__package__).joinpath(f"{name}.txt").read_text("ascii") for name in _FILES)
    return tuple(paragraph for text in files for paragraph in text.strip().split("\n\n\n"))


def _name(paragraph: str) -> str:
    return re.findall(r"(?m)^(?:def )?(\w+)", paragraph)[0]


def reserved() -> set[str]:
    """Every name that the fixed part may define or import."""
    return {*map(_name, _paragraphs()), *_STANDARD, *_SCIPY, "np"}


def _specialised(paragraph: str, traits: Traits) -> str:
    def hold(conditions: str) -> bool:
        wanted = (x.rpartition(" ") for x in conditions.split(", ") if x)
        return all(getattr(traits, name) != bool(negated) for negated, _, name in wanted)

    def chosen(choice: re.Match[str]) -> str:
        first, _, second = choice[2].partition(" || ")
        return first if hold(choice[1]) else second

    lines = (line.partition("  #if ") for line in paragraph.splitlines())
    return re.sub("<<([a-z, ]+): (.*?)>>", chosen, "\n".join(code for code, _, conditions in lines if hold(conditions)))


def fixed_part(code: str, traits: Traits) -> tuple[str, list[str]]:
    """The imports and the definitions that `code` needs, and those that they need."""
    paragraphs, used, needed = {_name(x): x for x in _paragraphs()}, dict[str, str](), set(_free_names(code))
    while missing := needed & paragraphs.keys() - used.keys():
        used |= {name: _specialised(paragraphs[name], traits) for name in missing}
        needed = needed.union(*(_free_names(used[name]) for name in missing))
    scipy = f"from scipy import {', '.join(x for x in _SCIPY if x in needed)}" * bool(needed & set(_SCIPY))
    imports = [*(line for name, line in _STANDARD.items() if name in needed), "", "import numpy as np", scipy]
    return "\n".join(imports), [used[name] for name in paragraphs if name in used]
