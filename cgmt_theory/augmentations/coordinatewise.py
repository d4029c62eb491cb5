"""Augmentations that apply one random map to each coordinate independently."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import inputs
from ..basics.coordinates import Coordinates, indices, mask
from ..basics.inputs import Array
from ..basics.reading import evaluable, require_small, traced
from ..basics.substitution import substitute
from ..basics.tex import Tex, factor, latex
from ..basics.variables import variables_in
from ..errors import InvalidInput
from . import maps, strength
from .augmentation import OnWholeCoordinates, Piece, Sampler
from .channel import WHOLE, Channel, Frame, Size, Split, first_share, whole_count
from .maps import Map, X
from .pieces import through_pieces
from .sampled import sampled_moments
from .strength import Strength

_AVERAGES = ("Expectation", "Variance")  # classes of sympy.stats, which is slow to import


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Coordinatewise(OnWholeCoordinates):
    """x ↦ function(x) on each coordinate, with its `sympy.stats` variables drawn anew for each.

    Parameters
    ----------
    function
        Takes one SymPy symbol and returns a SymPy expression, which may hold symbols and `sympy.stats`
        variables. For a function written in NumPy, use `Sampled`.
    on
        The coordinates that it acts on: a list, a mask, or a share, for the first ⌈on·p⌉. By default, all.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> from sympy import stats
    >>> jitter = ct.Coordinatewise(lambda x: x * stats.Normal("e", 1, 0.5))
    >>> round(ct.solve(ct.Model(m=200, p=240, k=4, lam=0.1, signal=4, augmentation=jitter)).variance, 3)
    5.497
    """

    function: Map
    on: sp.Expr  # or a tuple of coordinates, a number, or None
    values: tuple[tuple[sp.Symbol, float], ...] = field(default=(), init=False)  # of the symbols, once it is bound
    strength_name: ClassVar = "on"

    def __init__(self, function: Callable[[sp.Symbol], sp.Expr], on: Coordinates | Strength | None = None) -> None:
        if on is not None:
            listed = inputs.is_list(on) or isinstance(on, set | frozenset)
            on = indices("on", on) if listed else strength.checked("on", on, 0, 1)
        self._set(function=function if isinstance(function, Map) else _as_map(function), on=on)

    @property
    def linear(self) -> bool:
        return maps.closed(self.function).linear

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return (set(self.function.parameters) - set(dict(self.values))) | super().free_symbols

    def bind(self, values: Mapping[str, object]) -> Self:
        """The map stays symbolic, so that a sweep derives and compiles its moments once."""
        if not self.free_symbols:
            return self
        known = tuple((x, inputs.real(f"values[{x}]", values[x.name])) for x in self.function.parameters)
        self.function.numbers(dict(known))
        bound = replace(self, on=substitute(self.on, values))
        bound._set(values=known)
        return bound

    def rebuilt(self, **changes: sp.Expr) -> Self:
        other = replace(self, **changes)
        other._set(values=self.values)
        return other

    def split(self, p: Size) -> Split | None:
        if isinstance(self.on, tuple) or self.variables:
            return None
        return WHOLE if self.on is None else first_share(self.on, p)

    def rounding_total(self, p: int) -> int | None:
        return None if isinstance(self.on, tuple | None) else p

    def _chosen(self, frame: Frame) -> Array:
        """The coordinates or sectors that it acts on, as Booleans."""
        if self.on is None:
            return frame.operator(1) != 0
        if isinstance(self.on, tuple):
            return frame.marked(mask("on", self.on, frame.p)) != 0
        if frame.split:
            return np.array([True, False])
        return frame.marked(np.arange(frame.p) < whole_count(self.on, frame.p)) != 0

    def pieces(self, frame: Frame) -> list[Piece]:
        chosen = self._chosen(frame)
        return [Piece(chosen, self.function, dict(self.values)), Piece(~chosen, Map(), {})]

    def _fixed_moments(self, channel: Channel) -> Channel:
        if not self.linear and not channel.law_is_known and channel.untouched:
            return sampled_moments(self, channel)
        return through_pieces(channel, self.pieces(channel.frame))

    def _fixed_sampler(self, source: Channel) -> Sampler:
        chosen, values = self._chosen(source.frame), dict(self.values)

        def apply(copies: Array, rng: Generator) -> Array:
            copies[..., chosen] = self.function.apply(copies[..., chosen], values, rng)
            return copies

        return apply

    @property
    def _shown(self) -> sp.Expr:
        """With the user's names for its variables."""
        return self.function.expression.xreplace({x.symbol: sp.Symbol(x.name) for x in self.function.variables})

    def definition(self, tex: Tex = latex) -> str:
        where = "each coordinate"
        if isinstance(self.on, tuple):
            where = f"each of {len(self.on)} given coordinates"
        elif self.on is not None:
            where = rf"each of the first $\lceil {factor(self.on, tex)} \, {tex('p')} \rceil$ coordinates"
        laws = [strength.law_of(x, tex) for x in self.function.variables]
        drawn = f", where {' and '.join(laws)}, drawn anew each time" if laws else ""
        x = tex(X)
        text = f"Replace {where} ${x}$ by ${tex(self._shown)}${drawn}.{strength.definition(self.on, tex)}"
        if None in maps.closed(self.function).all:
            f, gain, fresh, common = map(tex, ("f", "a_f", "d_f", "n_f"))
            text += (
                rf" With ${f}$ for that value, its moments ${gain} = \mathbb{{E}}[{x} {f}]/\mathbb{{E}}[{x}^2]$, "
                rf"${fresh} = \mathbb{{E}}\operatorname{{Var}}[{f} \mid {x}]$ and "
                rf"${common} = \mathbb{{E}}(\mathbb{{E}}[{f} \mid {x}] - {gain} {x})^2$ are found by quadrature where "
                "they have no closed form."
            )
        return text

    def __repr__(self) -> str:
        shown = [f"x -> {self._shown}", *map(str, self.function.variables)]
        if self.on is not None:
            shown.append(f"on=<{len(self.on)} coordinates>" if isinstance(self.on, tuple) else f"on={self.on}")
        shown += [f"{symbol}={value:g}" for symbol, value in self.values]
        return f"Coordinatewise({', '.join(shown)})"


def _as_map(function: Callable[[sp.Symbol], sp.Expr]) -> Map:
    hint = "; use sympy.stats variables for what is random, and for NumPy use Sampled"
    expression = traced("function", function, X, hint=hint)
    require_small("function", expression)
    return _with_variables(expression.replace(lambda node: type(node).__name__ in _AVERAGES, _average))


def _average(node: sp.Expr) -> sp.Expr:
    """The value of one of the `_AVERAGES`, from the moments of the variables."""
    first, *rest = node.args
    given = None if rest else maps.conditional(_with_variables(first))
    if given is None or given.left:
        raise InvalidInput(f"{node} has no closed form here; write its value, or call .doit() on it")
    return given.mean if type(node).__name__ == "Expectation" else sp.factor(given.square - given.mean**2)


def _with_variables(expression: sp.Expr) -> Map:
    """The map of an expression in `sympy.stats` variables."""
    variables = variables_in("function", expression)
    if any(sp.Tuple(*variable.parameters).has(X) for variable in variables.values()):
        raise InvalidInput("a variable's parameters cannot depend on x; write it as a function of x and a fixed law")
    plain = evaluable("function", expression.xreplace({x: variable.symbol for x, variable in variables.items()}))
    return Map(plain, tuple(variables.values()))
