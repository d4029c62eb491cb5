"""Solves equations that are rational in their unknowns, as those of the squared loss are, down to one root."""

import graphlib
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy as sp

from ..basics.functions import Own
from ..errors import NotCovered, TooLarge
from .linear_rows import gaussian_moment
from .symbols import Role
from .system import System

_MAX_TERMS = 150  # in each of two polynomials from which an unknown is eliminated
_MAX_SIZE = 10_000  # symbols times denominators times operations, in an equation that is multiplied out
_MAX_LINEAR = 4  # equations under Cramer's rule
_LONGEST = 800  # nodes in a formula that is still factorised
_TOO_LONG = "these equations are too long to eliminate from; put numbers in with subs, or use solve"
Equations = Mapping[sp.Symbol, sp.Expr]


class Solved(NamedTuple):
    """The outputs in terms of the symbols of `chain`, and each of those in terms of earlier ones and of `root`.

    That is the root of `polynomial` at which all of `positive` are so. `formula` gives it, up to the degree two.
    """

    root: sp.Symbol
    polynomial: sp.Expr
    positive: tuple[sp.Expr, ...]
    formula: sp.Expr | None
    chain: Mapping[sp.Symbol, sp.Expr]
    outputs: Mapping[str, sp.Expr]

    def in_root(self, expression: sp.Expr) -> sp.Expr:
        """With the whole chain substituted, and factorised if it is short."""
        known: dict[sp.Symbol, sp.Expr] = {}
        for name, value in self.chain.items():  # forwards, since a long formula is not searched again
            known[name] = value.xreplace(known)
        expression = expression.xreplace(known)
        short = next(itertools.islice(sp.preorder_traversal(expression), _LONGEST, None), None) is None
        return min(expression, sp.factor(expression), key=sp.count_ops) if short else expression


def decimal(expression: sp.Expr) -> sp.Expr:
    """With each float as the decimal that it prints as."""
    return expression.xreplace({x: sp.Rational(repr(float(x))) for x in expression.atoms(sp.Float)})


def solved(system: System) -> Solved:
    """The steps and curvatures close among themselves; given those, the equations of the rest are linear in turn."""
    if system.estimator.threshold != 0:
        raise NotCovered("a closed form needs the squared loss and a ridge, with no lasso; use solve")
    moments = {x: gaussian_moment(x) for x in system.averages}
    if not system.moments:
        raise NotCovered("a closed form needs explicit traces, so isotropic data and no arrays; use solve")
    named: dict[sp.Basic, sp.Expr] = {}
    curvatures = [x.symbol for x in system.unknowns if x.role is Role.CURVATURE]
    resolvents = {name: value for name, value in system.definitions.items() if value.has(*curvatures)}
    for name, value in system.definitions.items():
        if name not in resolvents and name not in system.measured:
            named[name] = value.xreplace(named)

    def plain(expression: sp.Expr) -> sp.Expr:
        return decimal(expression.xreplace(moments).xreplace(system.shown_as).xreplace(named))

    by_role = {role: {x.symbol: plain(x.value) for x in system.unknowns if x.role is role} for role in Role}
    steps = by_role[Role.STEP]
    resolvents = {name: plain(value).xreplace(by_role[Role.CURVATURE]) for name, value in resolvents.items()}
    # One resolvent gives all the steps; otherwise the steps are fewer, or as few.
    first, second = (resolvents, steps) if len(resolvents) == 1 else (steps, resolvents)
    equations = [_numerator(x - value.xreplace(second), list(first)) for x, value in first.items()]
    root, polynomial, known = _eliminated(equations, list(first))
    chain = {x: value for x, value in known.items() if x != root}
    chain |= {x: plain(system.definitions[x]) if x in resolvents else value for x, value in second.items()}
    names = (Own(f"a_{n}", real=True) for n in itertools.count(1))
    means = by_role[Role.OVERLAP] | {x: x + value for x, value in by_role[Role.INTERCEPT].items()}
    chain |= by_role[Role.CURVATURE] | _linear(means, by_role[Role.PULL], names)
    chain |= _linear(by_role[Role.VARIANCE], by_role[Role.GRADIENT], names)
    positive, outputs = tuple(known.values()), {name: plain(x) for name, x in system.statistics._asdict().items()}
    return Solved(root, polynomial, positive, _formula(polynomial, root, positive), _ordered(chain), outputs)


def _ordered(chain: Mapping[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """Each after those that it holds."""
    held = {x: [y for y in chain if value.has(y)] for x, value in chain.items()}
    return {x: chain[x] for x in graphlib.TopologicalSorter(held).static_order()}


def _numerator(equation: sp.Expr, unknowns: list[sp.Symbol]) -> sp.Expr:
    """Without the factors that hold no unknown, or that cannot vanish while all is positive."""
    denominators = {x.base for x in equation.atoms(sp.Pow) if x.exp.is_negative and x.has(*unknowns)}
    if len(equation.free_symbols) * len(denominators) * sp.count_ops(equation) > _MAX_SIZE:
        raise TooLarge(_TOO_LONG)
    factors = (x for x, _ in sp.factor_list(sp.numer(sp.together(equation)))[1] if x.has(*unknowns))
    return sp.Mul(*(x for x in factors if len({c > 0 for c in sp.Poly(x).coeffs()}) > 1))


def _eliminated(
    equations: list[sp.Expr], unknowns: list[sp.Symbol]
) -> tuple[sp.Symbol, sp.Expr, dict[sp.Symbol, sp.Expr]]:
    """One unknown, its polynomial, and each unknown in terms of it."""
    if len(unknowns) == 1:
        (root,), (polynomial,), others = unknowns, equations, {}
    else:
        if len(unknowns) > 2 or max(len(sp.Poly(x).terms()) for x in equations) > _MAX_TERMS:
            raise TooLarge(_TOO_LONG)
        degree, linear, other = min(
            ((sp.degree(x, y), x, y) for x in equations for y in unknowns if x.has(y)), key=lambda x: x[0]
        )
        (root,), (last,) = set(unknowns) - {other}, set(equations) - {linear}
        if degree > 1:
            if len(sp.Tuple(*equations).free_symbols) > 3:
                raise TooLarge(_TOO_LONG)
            linear = next((x for x in sp.subresultants(last, linear, other) if sp.degree(x, other) == 1), None)
            if linear is None:
                raise NotCovered("these equations do not reduce to one polynomial; use solve")
        slope, constant = sp.Poly(linear, other).all_coeffs()
        others = {other: sp.factor(-constant / slope)}
        polynomial = _numerator(sp.resultant(*equations, other), [root])
    polynomial = sp.Poly(polynomial, root)
    polynomial = -polynomial if polynomial.TC().could_extract_minus_sign() is False else polynomial
    return root, sp.Add(*(sp.factor(c) * root**n for (n,), c in polynomial.terms())), {root: root, **others}


def _linear(values: Equations, multipliers: Equations, names: Iterator[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    """Cramer's rule for unknowns that are linear given their multipliers, with a name for each entry."""
    if not any(x.has(*values) for x in (*multipliers.values(), *values.values())):
        return {**multipliers, **values}
    if (size := len(values)) > _MAX_LINEAR:
        raise TooLarge(f"these equations leave more than {_MAX_LINEAR} linear ones to solve together; use solve")
    sides = sp.Matrix([x - value.xreplace(multipliers) for x, value in values.items()])
    entries = sides.jacobian(list(values)).row_join(-sides.xreplace(dict.fromkeys(values, sp.S.Zero)))
    named = sp.Matrix(size, size + 1, list(itertools.islice(names, len(entries))))
    found = named[:, :size].adjugate() * named[:, size] / named[:, :size].det()
    return dict(zip([*named, *values], [*entries, *found], strict=True)) | dict(multipliers)


def _formula(polynomial: sp.Expr, root: sp.Symbol, positive: tuple[sp.Expr, ...]) -> sp.Expr | None:
    """Up to the degree two. The solution is continuous in the parameters, so one point of them shows its branch."""
    found = sp.Poly(polynomial, root)
    if found.degree() > 2:
        return None
    c, b, a = (sp.factor(found.nth(n)) for n in range(3))
    if a == 0:
        return sp.factor(-c / b)
    symbols = sorted(sp.Tuple(polynomial, *positive).free_symbols - {root}, key=sp.default_sort_key)
    point = {x: sp.S(3) if x.is_integer else sp.Rational(1, 7 + 2 * n) for n, x in enumerate(symbols)}
    for sign in (1, -1):
        value = -2 * c / (b + sign * sp.sqrt(b**2 - 4 * a * c))  # this form holds at a = 0 too, which is λ = 0
        if all(x.xreplace({root: value}).xreplace(point).evalf().is_positive for x in positive):
            return sp.radsimp(value).expand() if value.is_number else value
    return None
