"""Recognises blocks whose rows interact through one scalar, and lists their types of row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import sympy as sp

from ..basics.functions import Own
from ..basics.inputs import Scalar, is_symbolic
from ..basics.variables import Variable
from .layout import Drawn, Population, RowGroup, RowType, Signal, Term, named
from .rows import Rows
from .setting import Setting

_MAX_TYPES = 64
_MAX_GROUPS = 32
_MAX_STRENGTHS = 2  # drawn for one copy; each is one more Gauss rule


@dataclass(frozen=True, eq=False)
class Populations:
    """Each number other than 0 and 1 gets a symbol, and its value goes into `numbers`."""

    setting: Setting
    terms: tuple[Term, ...]
    numbers: dict[sp.Symbol, Scalar]
    _counts: Counter[str] = field(default_factory=Counter)

    def of(self, origins: Sequence[Rows]) -> tuple[Population, ...]:
        """One population for each origin; none if any block needs more than one scalar."""
        weights = self.setting.row_weights
        if weights and (len(weights) > 1 or len(weights[0]) > _MAX_GROUPS):
            return ()
        found = [self._own_labels(rows) if self.setting.own_labels else self._copies(rows) for rows in origins]
        return () if None in found else tuple(filter(None, found))

    def _copies(self, rows: Rows) -> Population | None:
        """None unless one term joins all rows, but for one more that ties those of a single option."""
        many = len(rows.expansions) > _MAX_TYPES or len(rows.draws) > _MAX_GROUPS
        if rows.families or many or any(len(x.variables) > _MAX_STRENGTHS for x in rows.expansions):
            return None
        axes = list(rows.shared)
        tied = next((term for term in axes[::-1] if _ties_rows(rows, term)), None) if len(axes) > 1 else None
        axes = [term for term in axes if term != tied]
        if len(axes) > 1:
            return None
        types = [self._type(rows, option) for option in range(len(rows.expansions))]

        def drawn(chances: Sequence[Scalar]) -> tuple[RowType, ...]:
            pairs = zip(types, chances, strict=True)
            return tuple(replace(row, chance=self._symbol("pi", chance)) for row, chance in pairs if chance != 0)

        slots = [drawn(chances) for chances in rows.draws if rows.label != self.setting.sizes.uncopied]
        groups = self._groups(slots, [(types[0],)] * self.setting.sizes.kept)
        axis = next(iter(axes), None)
        return Population(self._symbol("pi", rows.chance), rows.label, rows.signals, groups, axis, tied)

    def _groups(self, slots: list[tuple[RowType, ...]], kept: list[tuple[RowType, ...]]) -> tuple[RowGroup, ...]:
        """The kept original, and the copies of each slot; or each row alone, if their weights differ."""
        if self.setting.row_weights is None:
            copies = (RowGroup(sp.Rational(1, len(slots)), sp.S.One, types) for types in slots)
            return (*(RowGroup(None, sp.S.One, types) for types in kept), *copies)
        (weights,) = self.setting.row_weights
        each = zip(weights, kept + slots * len(weights), strict=False)
        return tuple(RowGroup(None, self._symbol("omega", weight), types) for weight, types in each if weight)

    def _type(self, rows: Rows, option: int) -> RowType:
        """That of the rows which drew this option."""
        expansion = rows.expansions[option]
        variables = {x.symbol: self._variable(x) for x in expansion.variables}

        def entry(letter: str, value: Scalar, signed: bool = False) -> sp.Expr:
            if not variables:
                return self._symbol(letter, value, signed)
            parts = (term.as_independent(*variables, as_Add=False) for term in sp.Add.make_args(sp.S(value)))
            total = sp.Add(*(self._symbol(letter, weight, signed=True) * random for weight, random in parts))
            return total.xreplace({symbol: variable.symbol for symbol, variable in variables.items()})

        gain = expansion.gain if variables else 1
        shared = (
            entry("alpha", rows.shared[t][option] * gain, True) if t in rows.shared else sp.S.Zero for t in self.terms
        )
        fresh = (entry("delta", rows.fresh[t][option]) if t in rows.fresh else sp.S.Zero for t in self.terms)
        return RowType(sp.S.One, tuple(shared), tuple(fresh), tuple(variables.values()))

    def _variable(self, variable: Variable) -> Variable:
        """With symbols for the parameters of its law."""
        parameters = tuple(self._symbol("theta", value, signed=True) for value in variable.parameters)
        return replace(variable, symbol=Drawn(variable.name, real=True), parameters=parameters)

    def _own_labels(self, rows: Rows) -> Population | None:
        """For rows that are equally correlated in every term, with a shared part in at most one."""
        if self.setting.label_mix is not None:
            return None
        shared, fresh = dict.fromkeys(self.terms, 0.0), dict.fromkeys(self.terms, 0.0)
        for term, matrix in rows.given.items():
            between = matrix[0, -1] if len(matrix) > 1 else 0.0
            shared[term], fresh[term] = between, matrix[0, 0] - between
            if between < 0 or not np.allclose(matrix, between + fresh[term] * np.eye(len(matrix)), 0, 1e-13):
                return None
        axes = [term for term in self.terms if shared[term]]
        if len(axes) > 1 or sum(fresh.values()) < 1e-9:
            return None
        roots = tuple(sp.sqrt(self._symbol("chi", value)) for value in shared.values())
        row = RowType(sp.S.One, roots, tuple(self._symbol("delta", max(value, 0)) for value in fresh.values()))
        return Population(sp.S.One, 0, rows.signals, self._groups([(row,)], []), next(iter(axes), None), None)

    def _symbol(self, letter: str, value: Scalar, signed: bool = False) -> sp.Expr:
        if not is_symbolic(value) and float(value) in (0, 1):
            return sp.S.One if float(value) else sp.S.Zero
        self._counts[letter] += 1
        symbol = Own(named(letter, str(self._counts[letter])), **{"real" if signed else "positive": True})
        self.numbers[symbol] = value
        return symbol


def _ties_rows(rows: Rows, term: Term) -> bool:
    """Whether just one option holds the term, and has no noise of its own, so that its rows coincide."""
    holders = [option for option, factor in enumerate(rows.shared[term]) if factor != 0]
    noisy = any(factors[holders[0]] != 0 for factors in rows.fresh.values())
    return len(holders) == 1 and not noisy and not rows.expansions[holders[0]].variables


def plain_copies(terms: Sequence[Term], signals: tuple[Signal, ...]) -> Population:
    """k copies alike, which share the first term and each draw the second anew."""
    shared, fresh = (tuple(sp.S(int(index == place)) for index in range(len(terms))) for place in (0, 1))
    group = RowGroup(sp.S.One, sp.S.One, (RowType(sp.S.One, shared, fresh),))
    return Population(sp.S.One, 0, signals, (group,), terms[0], None)
