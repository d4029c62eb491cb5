"""Evaluates the traces for isotropic data, which leaves equations in scalars alone."""

from dataclasses import replace
from typing import Any

import sympy as sp

from ..basics.frozen import Frozen
from ..basics.functions import Own
from . import symbols as s
from .equations import System, entries
from .nodes import Entry, Mean, Node, named
from .notation import tex, width
from .sectors import Sectors

_LONGEST_INLINE = 13.0  # a moment wider than this gets a name


def specialise(system: System, found: Sectors) -> System:
    """Each trace becomes a sum over the sectors, and G and Q̂ a number on each."""
    block, layout = found.block, system.layout
    arrays: dict[Any, Any] = {s.feature_matrix(term): block.matrices[term.name] for term in layout.terms}
    arrays |= {s.cross_vector(signal): block.vectors[signal.name] for signal in layout.signals}
    arrays |= {s.test_covariance: found.test_covariance, s.beta_star: block.beta}
    arrays |= {} if found.penalty is None else {s.penalty: found.penalty}
    present = [j for j, share in enumerate(block.shares) if share != 0]
    definitions: dict[sp.Basic, sp.Expr] = {}

    def defined(name: str, sector: int, value: sp.Expr) -> sp.Expr:
        letter, _, index = name.partition("_")
        symbol = Own(named(letter, index + (str(sector + 1) if len(present) > 1 else "")), real=True)
        definitions[symbol] = value
        return symbol

    def short(name: str, sector: int, value: Any) -> sp.Expr:
        value = _tidy(value)
        return value if width(tex(value)) <= _LONGEST_INLINE else defined(name, sector, value)

    sectors = []
    for j in present:
        at = {Entry(name): short(name.name, j, x[j]) for name, x in arrays.items() if name.shape[1] != 1}
        at[Entry(s.beta_star)] = beta = sp.nsimplify(block.beta[j], rational=True)
        for signal in layout.signals:
            vector = s.cross_vector(signal)
            at[Entry(vector)] = beta and beta * short(named("a", signal.name), j, arrays[vector][j] / block.beta[j])
        at[Entry(s.b)] = entries(system.definitions[s.b]).xreplace(at)
        noise = entries(system.definitions[s.noise_covariance]).xreplace(at)
        at[Entry(s.noise_covariance)] = defined("Qhat", j, noise) if noise.is_Add else noise
        if at[Entry(s.b)].is_Add:
            at[Entry(s.b)] = beta * short("b", j, sp.expand(at[Entry(s.b)] / beta))
        at[Entry(s.G)] = defined("G", j, 1 / entries(system.definitions[s.G].args[0]).xreplace(at))
        sectors.append((_tidy(block.shares[j]), at))

    def evaluated(expression: sp.Expr) -> sp.Expr:
        terms = sp.Add.make_args(entries(expression))
        traces, total = [term for term in terms if term.has(Mean)], [term for term in terms if not term.has(Mean)]
        for share, at in sectors:
            parts = (term.replace(Mean, lambda x, share=share, at=at: share * x.xreplace(at)) for term in traces)
            total.append(_gathered(sp.Add(*parts)))
        return sp.Add(*total)

    unknowns = {x: evaluated(value) for x, value in system.unknowns.items()}
    outputs = {name: evaluated(value) for name, value in system.outputs.items()}
    used = sp.Tuple(*unknowns.values(), *outputs.values()).free_symbols
    used |= {x for name in used & set(definitions) for x in definitions[name].free_symbols}
    return replace(
        system,
        unknowns=Frozen(unknowns),
        outputs=Frozen(outputs),
        definitions=Frozen({name: value for name, value in definitions.items() if name in used}),
        title="Evaluating the traces",
        reason=(
            "Every matrix is a multiple of the identity"
            + (f" on each of {len(present)} subspaces (sectors)" if len(present) > 1 else "")
            + ", so each trace and inner product is explicit."
        ),
    )


def _tidy(value: Any) -> sp.Expr:
    """Factorised, with 1 − r rather than −(r − 1)."""
    value = sp.nsimplify(value, rational=True) if sp.S(value).has(sp.Float) else sp.S(value)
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
    common = sp.Mul(*(
        base ** min((p[base] for p in powers), key=abs)
        for base in powers[0]
        if not isinstance(base, Node) and all(base in p and p[base] * powers[0][base] > 0 for p in powers)
    ))  # fmt: skip
    return sp.Mul(common, sp.Add(*(term / common for term in total.args)))
