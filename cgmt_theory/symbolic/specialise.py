"""Evaluates the traces for isotropic data, which leaves equations in scalars alone."""

import math
from dataclasses import replace
from fractions import Fraction

import sympy as sp

from ..basics.frozen import Frozen
from ..basics.functions import Own
from ..basics.inputs import Scalar
from ..basics.lines import width
from ..structure.geometry import Arrays
from ..structure.layout import latent_variance, named
from ..structure.sectors import Sectors
from . import symbols as s
from .nodes import Entry, Mean, Node, Vector
from .notation import tex
from .problem import Stage
from .stationarity import entries
from .system import Moment, System

_LONGEST_INLINE = 13.0  # a moment wider than this gets a name


def by_symbol(arrays: Arrays) -> dict[sp.Basic, Scalar]:
    """The matrices and vectors, each under the symbol that the equations have for it."""
    found = {s.feature_matrix(term): matrix for term, matrix in arrays.block.matrices.items()}
    found |= {s.cross_vector(signal): vector for signal, vector in arrays.block.vectors.items()}
    found |= {s.test_covariance: arrays.test_covariance, s.test_vector: arrays.test_vector}
    found |= {} if arrays.penalty is None else {s.penalty: arrays.penalty}
    return {**found, **arrays.constants.matrices, **arrays.constants.vectors}


def specialise(system: System, sectors: Sectors) -> System:
    """Each trace becomes a sum over the sectors, and G and Q̂ a number on each."""
    present = [j for j, share in enumerate(sectors.split.shares) if share != 0]
    scalars = dict(sectors.signals)
    scalars |= {
        x: _tidy(value) for x, value in sectors.arrays.block.numbers.items() if x not in (latent_variance(), value)
    }
    tables = [_Sector(system, sectors, j, str(j + 1) * (len(present) > 1), scalars) for j in present]

    def evaluated(expression: sp.Expr) -> sp.Expr:
        terms = sp.Add.make_args(entries(expression))
        traces, rest = [term for term in terms if term.has(Mean)], [term for term in terms if not term.has(Mean)]
        return sp.Add(*rest, *(_gathered(sp.Add(*(x.replace(Mean, table.mean) for x in traces))) for table in tables))

    on = f" on each of {len(present)} subspaces (sectors)" if len(present) > 1 else ""
    reason = f"Every matrix is a multiple of the identity{on}, so each trace and inner product is explicit."
    reason += " A plain letter is the multiple that belongs to the bold one."
    explicit = system.mapped(evaluated, Stage.EXPLICIT, reason)
    used = sp.Tuple(*(x.value for x in explicit.unknowns), *explicit.statistics).free_symbols
    for name in reversed(scalars):  # each is defined in terms of earlier ones
        used |= scalars[name].free_symbols if name in used else set()
    moments = tuple(x for table in tables for x in table.moments if x.value.free_symbols & scalars.keys() <= used)
    scalars = {name: value for name, value in scalars.items() if name in used}
    measured = tuple(name for name, value in scalars.items() if value.has(*sectors.opaque))
    return replace(explicit, moments=moments, scalars=Frozen(scalars), measured=measured)


class _Sector:
    """The entries of every array on one sector. Long ones get names, which go into `scalars`."""

    def __init__(self, system: System, sectors: Sectors, index: int, suffix: str, scalars: dict[sp.Basic, sp.Expr]):
        self.suffix, self.scalars, self.opaque = suffix, scalars, sectors.opaque
        self.share = _tidy(sectors.split.shares[index])
        self.moments, self.at = [Moment(None, index, self.share)], dict[sp.Basic, sp.Expr]()
        beta = sp.S.One if sectors.beta is None else sp.S(sectors.beta[index])
        for array, values in by_symbol(sectors.arrays).items():
            unit, name = (beta, "A" + array.name[1:]) if isinstance(array, Vector) else (sp.S.One, array.name)
            value = unit and self._short(name, values[index] / unit)
            self.at[Entry(array)] = unit * value
            self.moments.append(Moment(array, index, value))
        precision, pull, noise = (entries(x).xreplace(self.at) for x in system.estimator[:3])
        self.at[Entry(s.noise_covariance)] = self._defined("Qhat", noise) if noise.is_Add else noise
        self.at[Entry(s.b)] = beta * self._short("b", sp.expand(pull / beta)) if pull.is_Add else pull
        self.at[Entry(s.G)] = self._defined("G", 1 / precision)

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        """This sector's part of a mean over the coordinates."""
        return self.share * integrand.xreplace(self.at)

    def _defined(self, name: str, value: sp.Expr) -> sp.Symbol:
        """A new symbol for `value` on this sector."""
        letter, _, index = name.partition("_")
        symbol = Own(named(letter, ",".join(filter(None, [index, self.suffix]))), real=True)
        self.scalars[symbol] = value
        return symbol

    def _short(self, name: str, value: Scalar) -> sp.Expr:
        """A moment with no closed form is named too, so that the solver can give it its number."""
        value = _tidy(value)
        inline = width(tex(value)) <= _LONGEST_INLINE and not value.has(*self.opaque)
        return value if inline else self._defined(name, value)


def _fraction(number: float) -> sp.Rational:
    """`nsimplify` would change mpmath's global precision."""
    short = Fraction(number).limit_denominator(10**4)
    return sp.Rational(short if math.isclose(short, number, rel_tol=1e-15) else Fraction(f"{number:.15g}"))


def _tidy(value: Scalar) -> sp.Expr:
    """Factorised, with 1 − r rather than −(r − 1)."""
    value = sp.S(value).xreplace({x: _fraction(float(x)) for x in sp.S(value).atoms(sp.Float)})
    factors = []
    for factor in sp.Mul.make_args(sp.factor(value)):
        base, exponent = factor.as_base_exp()
        flip = base.is_Add and base.as_coeff_Add()[0].is_negative and exponent.is_Integer
        factors += [(-1) ** exponent, (-base) ** exponent] if flip else [factor]
    sign = sp.Mul(*(x for x in factors if sp.S(x).is_number))
    tidy = sp.Mul(sign, *(x for x in factors if not sp.S(x).is_number))
    return min(tidy, value, key=lambda x: width(tex(x)) - 3 * (x is tidy))


def _gathered(total: sp.Expr) -> sp.Expr:
    """With the factors that all terms share taken out, and no sum inside them touched."""
    if not total.is_Add:
        return total
    powers = [term.as_powers_dict() for term in total.args]
    common = sp.S.One
    for base in powers[0]:
        exponents = [sp.S(found.get(base, 0)) for found in powers]
        if not isinstance(base, Node) and all(x.is_number and (x * exponents[0]).is_positive for x in exponents):
            common *= base ** min(exponents, key=abs)
    return sp.Mul(common, sp.Add(*(term / common for term in total.args)))
