"""Augmentations that apply one random map to each coordinate independently."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import sympy as sp
from numpy.random import Generator

from ..basics import inputs
from ..basics import operators as op
from ..basics.functions import Own
from ..basics.inputs import Array
from ..basics.polynomials import coefficients
from ..basics.reading import evaluable, require_small, traced
from ..basics.substitution import substitute
from ..basics.tex import Tex, factor, latex
from ..basics.variables import Variable
from ..errors import InvalidInput, NotCovered
from . import maps, strength
from .augmentation import Augmentation, OnWholeCoordinates, Piece, Sampler
from .channel import WHOLE, Channel, Frame, NotInFrame, Split, first_share
from .maps import Map, X
from .sampled import sampled_moments

_HERMITE_TERMS = 40
_AVERAGES = ("Expectation", "Variance")  # classes of sympy.stats, which is slow to import


@dataclass(frozen=True, repr=False)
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

    function: Any
    on: Any = None
    values: tuple[tuple[sp.Symbol, float], ...] = field(default=(), init=False)  # of the symbols, once it is bound
    strength_name: ClassVar = "on"

    def __post_init__(self) -> None:
        if not isinstance(self.function, Map):
            self._set(function=_as_map(self.function))
        if self.on is not None:
            listed = np.ndim(self.on) or isinstance(self.on, set | frozenset)
            self._set(on=inputs.indices("on", self.on) if listed else strength.checked("on", self.on, 0, 1))

    @property
    def linear(self) -> bool:
        return maps.closed(self.function).linear

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return (set(self.function.parameters) - set(dict(self.values))) | super().free_symbols

    def bind(self, values: Mapping[str, Any]) -> Self:
        """The map stays symbolic, so that a sweep derives and compiles its moments once."""
        if not self.free_symbols:
            return self
        known = tuple((x, inputs.real(f"values[{x}]", values[x.name])) for x in self.function.parameters)
        self.function.numbers(dict(known))
        bound = replace(self, on=substitute(self.on, values))
        bound._set(values=known)
        return bound

    def rebuilt(self, **changes: Any) -> Self:
        other = replace(self, **changes)
        other._set(values=self.values)
        return other

    def split(self, p: Any) -> Split | None:
        if isinstance(self.on, tuple) or self.variables:
            return None
        return WHOLE if self.on is None else first_share(self.on, p)

    def rounding_total(self, p: int) -> int | None:
        return None if isinstance(self.on, tuple | None) else p

    def _chosen(self, frame: Frame) -> Array:
        if isinstance(self.on, tuple):
            return frame.operator(inputs.mask("on", self.on, frame.p).astype(float)) != 0
        if self.on is None:
            return frame.operator(1) != 0
        if frame.split:
            return np.array([True, False])
        return frame.operator((np.arange(frame.p) < inputs.whole_count(self.on, frame.p)).astype(float)) != 0

    def pieces(self, frame: Frame) -> list[Piece] | None:
        return None if self.variables else self._pieces(frame)

    def _pieces(self, frame: Frame) -> list[Piece]:
        chosen = self._chosen(frame)
        return [Piece(chosen, self.function, dict(self.values)), Piece(~chosen, Map(), {})]

    def moments(self, channel: Channel) -> Channel:
        if self.variables:
            return self._averaged_over_branches(channel)
        if not self.linear and not channel.law_is_known and channel.untouched:
            return sampled_moments(self, channel)
        return through_pieces(channel, self._pieces(channel.frame))

    def sampler(self, source: Channel) -> Sampler:
        if self.variables:
            return self._drawn_sampler(source)
        chosen, values = self._chosen(source.frame), dict(self.values)

        def apply(copies: Array, rng: Generator) -> Array:
            copies[..., chosen] = self.function.apply(copies[..., chosen], values, rng)
            return copies

        return apply

    def _shown(self) -> tuple[sp.Expr, dict[sp.Symbol, Variable]]:
        variables = {sp.Symbol(variable.name): variable for variable in self.function.variables}
        return self.function.expression.xreplace({x.symbol: name for name, x in variables.items()}), variables

    def definition(self, tex: Tex = latex) -> str:
        expression, variables = self._shown()
        where = "each coordinate"
        if isinstance(self.on, tuple):
            where = f"each of {len(self.on)} given coordinates"
        elif self.on is not None:
            where = rf"each of the first $\lceil {factor(self.on, tex)} \, {tex('p')} \rceil$ coordinates"
        laws = [strength.law_of(x, tex) for x in variables.values()]
        drawn = f", where {' and '.join(laws)}, drawn anew each time" if laws else ""
        x = tex(X)
        text = f"Replace {where} ${x}$ by ${tex(expression)}${drawn}.{strength.definition(self.on, tex)}"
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
        expression, variables = self._shown()
        laws = [
            f"{name} ~ {dict(x.outcomes) if x.family == 'Finite' else x.family + str(x.parameters)}"
            for name, x in variables.items()
        ]
        on = (
            []
            if self.on is None
            else [f"on={f'<{len(self.on)} coordinates>' if isinstance(self.on, tuple) else self.on}"]
        )
        return (
            f"Coordinatewise({', '.join([f'x -> {expression}', *laws, *on, *(f'{x}={v:g}' for x, v in self.values)])})"
        )


def _as_map(function: Any) -> Map:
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
    random = sorted((x for x in sp.preorder_traversal(expression) if hasattr(x, "pspace")), key=str)
    variables = {x: Variable.of(x) for x in dict.fromkeys(random)}
    if len({x.name for x in variables}) < len(variables):
        raise InvalidInput("two different random variables share a name; give each its own")
    if any(hasattr(x, "pspace") for v in variables.values() for x in sp.preorder_traversal(sp.Tuple(*v.parameters))):
        raise InvalidInput("a variable's parameters cannot be random; write it with independent variables")
    if any(sp.Tuple(*v.parameters).has(X) for v in variables.values()):
        raise InvalidInput("a variable's parameters cannot depend on x; write it as a function of x and a fixed law")
    plain = evaluable("function", expression.xreplace({x: variable.symbol for x, variable in variables.items()}))
    laws = (replace(x, parameters=tuple(evaluable(x.name, part) for part in x.parameters)) for x in variables.values())
    return Map(plain, tuple(laws))


def chained(members: Sequence[Augmentation], frame: Frame) -> list[Piece]:
    """The pieces of several coordinatewise augmentations in sequence, as single maps."""
    found = [Piece(frame.operator(1) != 0, Map(), {})]
    for member in members:
        found = [
            Piece(both, first.function.then(second.function), {**first.values, **second.values})
            for first in found
            for second in member.pieces(frame) or ()
            if (both := first.where & second.where).any()
        ]
    return found


def through_pieces(channel: Channel, pieces: Sequence[Piece]) -> Channel:
    """`channel`, followed by the maps. A non-linear one needs an input whose law is known."""
    pieces = [piece for piece in pieces if piece.where.any()]
    linear = all(maps.closed(piece.function).linear for piece in pieces)
    total, shared = channel.total, channel.shared
    if not linear and not channel.law_is_known:
        raise NotCovered("a non-linear map here acts on data whose law is unknown; wrap the whole map in Sampled")
    correlated = not linear and (total.ndim == 2 or bool(channel.fresh.any()))
    if channel.frame.symbolic:
        table = _symbolic_table(pieces, total, channel.checked)
        return channel.then(table[1], table[3], table[2], gaussian=False)
    deviations = np.sqrt(np.maximum(op.diagonal(total), 0))
    tables, exact = np.zeros((2, 4 + _HERMITE_TERMS * correlated, len(deviations))), True
    for where, function, values in pieces:
        moments = maps.closed(function)
        if (
            moments.linear
            and None not in moments.all
            or (None not in moments.all and channel.distribution == "gaussian" and not correlated)
        ):
            tables[0][:4, where] = maps.closed_values(function, deviations[where], values)
        else:
            terms, exact = _HERMITE_TERMS * correlated, False
            tables[..., where] = maps.integrated(function, deviations[where], values, channel.distribution, terms)
    mean, gain, common, fresh = tables[0, :4]
    if channel.checked and op.size(mean) ** 2 > 1e-8 * op.size((gain * deviations) ** 2 + common + fresh):
        raise _non_zero_mean(f"{mean[np.abs(mean).argmax()]:.3g}")

    def result(table: Array, terms: int) -> Channel:
        _, gain, common, fresh = table[:4]
        if correlated:
            series = np.vstack(
                [table[4 : 4 + terms], np.sqrt(np.maximum(common - (table[4 : 4 + terms] ** 2).sum(0), 0))]
            )
            common = _mehler(series, shared, deviations)
            fresh = op.add(fresh, _mehler(series, total, deviations), -common) if channel.fresh.any() else fresh
        gaussian = all(map(_keeps_gaussian, pieces))
        return channel.then(gain, fresh, common, gaussian)

    best = result(tables[0], _HERMITE_TERMS)
    if exact:
        return best
    # The errors of the gain, the common part and the fresh part could cancel, so each acts alone, for all three.
    moved = [tables[0] + 3 * tables[1] * (np.arange(len(tables[1])) == row)[:, None] for row in (1, 2, 3)]
    variants = [result(table, _HERMITE_TERMS) for table in moved]
    return replace(best, variants=(*variants, *[result(tables.sum(0), _HERMITE_TERMS // 4)] * correlated))


def _mehler(series: Array, covariance: Array, deviations: Array) -> Array:
    """Σₙ aₙ(i)·aₙ(j)·correlationⁿ from n = 2: the covariance of non-linear parts of jointly Gaussian inputs."""
    scale = np.where(deviations > 0, 1 / np.where(deviations > 0, deviations, 1), 0)
    correlation = op.sandwich(scale, covariance) if covariance.any() else np.zeros(len(scale))
    total = np.zeros_like(correlation)
    for row in series[::-1]:
        total = total * correlation + (np.outer(row, row) if correlation.ndim == 2 else row * row)
    return total * correlation**2


def _keeps_gaussian(piece: Piece) -> bool:
    function = piece.function
    symbols = (X, *(variable.symbol for variable in function.variables))
    lines = (coefficients(function.expression, x) for x in symbols)
    return (
        all(variable.family == "Normal" for variable in function.variables)
        and maps.closed(function).linear
        and all(len(line) in (1, 2) and not sp.Tuple(*line[1:]).has(*symbols) for line in lines)
    )


def _symbolic_table(pieces: Sequence[Piece], variances: Array, checked: bool) -> Array:
    table = np.zeros((4, len(variances)), dtype=object)
    opaque = [piece.function for piece in pieces if None in maps.closed(piece.function).all]
    for where, function, _ in pieces:
        moments = maps.closed(function)
        if function in opaque and (
            len(opaque) > 1
            or len(set(variances[where])) > 1
            or len(function.variables) > len({v.name for v in function.variables if v.name})
        ):
            raise NotInFrame  # moments without a closed form would need more names than the definition gives
        if (
            checked
            and moments.mean is not None
            and moments.mean != 0
            and not moments.mean.free_symbols - {maps.DEVIATION}
        ):
            raise _non_zero_mean(str(moments.mean))
        for row, (name, value) in enumerate(zip(("", "a_f", "n_f", "d_f"), moments.all, strict=True)):
            for index in np.flatnonzero(where) if name else ():
                table[row, index] = (
                    Own(name, real=True)
                    if value is None
                    else value.xreplace({maps.DEVIATION: sp.sqrt(variances[index])})
                )
    return table


def _non_zero_mean(mean: str) -> NotCovered:
    return NotCovered(
        f"the augmented coordinates have the mean {mean}, not 0, so two moments do not decide the risk; "
        "subtract it in the map, use simulate(model), or solve(model.surrogate()) for the centred Gaussian model"
    )
