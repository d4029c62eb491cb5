"""Polynomial algebra that stays out of the arguments of functions, and gives up before it grows large."""

import math

import sympy as sp

_MAX_DEGREE = 40
_MAX_TERMS = 3000


def coefficients(expression: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Of 1, x, x², …, expanded only within high powers; none if it is not a polynomial in x of modest degree."""
    if not expression.has(x):
        return [expression]
    if expression == x:
        return [sp.S.Zero, sp.S.One]
    if _is_power(expression) and expression.exp <= _MAX_DEGREE:
        parts = [coefficients(expression.base, x)] * int(expression.exp)
    elif expression.is_Add or expression.is_Mul:
        parts = [coefficients(part, x) for part in expression.args]
    else:
        return []
    if not all(parts):
        return []
    if expression.is_Add:
        return [sp.Add(*(part[n] for part in parts if n < len(part))) for n in range(max(map(len, parts)))]
    if sum(len(part) - 1 for part in parts) > _MAX_DEGREE or _terms(expression, x) > _MAX_TERMS:
        return []
    product = [sp.S.One]
    for part in parts:
        product = [
            sp.Add(*(a * part[n - i] for i, a in enumerate(product) if 0 <= n - i < len(part)))
            for n in range(len(product) + len(part) - 1)
        ]
        if expression.is_Pow and len(parts) > 2:  # or each factor would double their length
            product = list(map(expanded, product))
    return product


def expanded(expression: sp.Expr) -> sp.Expr:
    """Multiplied out, so that terms cancel, unless that would give too many."""
    if _terms(expression) > _MAX_TERMS:
        return expression
    masks = {node: sp.Dummy() for node in expression.atoms(sp.Function, sp.Max, sp.Min, sp.Pow) if _is_opaque(node)}
    return sp.expand(expression.xreplace(masks)).xreplace({mask: node for node, mask in masks.items()})


def _is_power(node: sp.Expr) -> bool:
    """To a whole exponent above 0."""
    return node.is_Pow and node.exp.is_Integer and node.exp > 0


def _is_opaque(node: sp.Expr) -> bool:
    """Whether `expand` must be kept out of its arguments."""
    return not (_is_power(node) or (node.is_Pow and node.base.is_Atom and node.exp.is_Rational))


def _terms(expression: sp.Expr, x: sp.Symbol | None = None) -> int:
    """A bound on the number of terms once multiplied out; with x, only the parts that hold x are."""
    if x is not None and not expression.has(x):
        return 1
    if expression.is_Add or expression.is_Mul:
        counts = [_terms(part, x) for part in expression.args]
        return sum(counts) if expression.is_Add else math.prod(counts)
    if not _is_power(expression):
        return 1
    count, power = min(_terms(expression.base, x), _MAX_TERMS), min(int(expression.exp), _MAX_TERMS)
    return math.comb(count + power - 1, power)
