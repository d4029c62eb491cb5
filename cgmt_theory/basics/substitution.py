"""Puts values in place of the user's symbols."""

from collections.abc import Mapping

import sympy as sp

from .functions import Own


def substitute(value: object, values: Mapping[str, object]) -> sp.Basic:
    """By name. What is no SymPy object stays as it is."""
    if not isinstance(value, sp.Basic):
        return value
    if isinstance(value, sp.Symbol) and not isinstance(value, Own):
        return values.get(value.name, value)
    symbols = (s for s in value.free_symbols if not isinstance(s, Own) and s.name in values)
    return value.xreplace({symbol: sp.sympify(values[symbol.name]) for symbol in symbols})
