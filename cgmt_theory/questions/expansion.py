"""The outputs of a model as series in one parameter, and numbers for their coefficients."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.frozen import symbols_in
from ..basics.functions import Own, pieces
from ..basics.inputs import Array, Scalar
from ..basics.special import SWITCHES
from ..errors import InvalidInput, NoMinimiser, NotConverged, NotCovered
from ..kernels.direct import label_moments
from ..kernels.labels import LabelLaw, link_kernel
from ..model.losses import LINKS, LOSSES
from ..model.model import Model
from ..model.parameters import parameter
from ..solver.resume import steps_from
from ..solver.solve import equations_of, solve
from ..structure.layout import latent_variance
from ..structure.sectors import template_of
from ..structure.shape import has_numbers
from ..symbolic import symbols as s
from ..symbolic.degenerate import standardised
from ..symbolic.expectations import Expectation
from ..symbolic.lagrangian import lagrangian
from ..symbolic.laws import CopiesLaw
from ..symbolic.perturbation import Perturbation, opaquely
from ..symbolic.problem import Problem, as_model, primary
from ..symbolic.symbols import Role
from ..symbolic.system import Estimator, System
from ..symbolic.variation import LABEL_MOMENTS
from .evaluation import Evaluator
from .substitution import exact, parameter_of

_PLAIN = 10**6  # a number whose denominator is larger stays a symbol to the end, and then becomes a float
_LONGEST_INLINE = 25  # operations in an expectation that is not given a name


class Terms(NamedTuple):
    """Coefficients by their power of the small quantity. What is left is of the order `remainder` or beyond."""

    coefficients: Mapping[int, sp.Expr]
    remainder: int


@dataclass(frozen=True, eq=False)
class Expansion:
    """In `parameter` − `at`, or in 1/`parameter`. `limit` gives each unknown that the coefficients hold.

    `leading` takes those of them that are iterated to the unknown, and the power, that each is the coefficient of.
    """

    problem: Problem
    parameter: sp.Symbol
    at: sp.Expr
    outputs: Mapping[str, Terms]
    limit: Mapping[sp.Symbol, sp.Expr]
    definitions: Mapping[sp.Symbol, sp.Expr]
    leading: Mapping[sp.Symbol, tuple[sp.Symbol, int]]

    @property
    def small(self) -> sp.Expr:
        return 1 / self.parameter if self.at is sp.oo else self.parameter - self.at


def expansion(
    problem: Problem,
    key: str | sp.Symbol,
    at: sp.Expr,
    terms: int,
    kept: Collection[str] | None,
    shown: Mapping[sp.Symbol, sp.Expr],
) -> Expansion:
    """Our symbols give way to the model's numbers unless they are `kept`, as all are if that is None."""
    problem, symbol = _in_symbol(problem, key)
    _require_root(problem, symbol, at)
    model = as_model(problem.source)
    near = _at(problem, symbol, _near(at, 1e-2)) if isinstance(symbol, Own) and model is problem.source else problem
    system = steps_from(_without_value(near, symbol))[-1]
    assert isinstance(system, System)
    _require_covered(system, model, symbol)
    ours = {x: value for x, value in _numbers(system, model, kept).items() if x != symbol and x not in shown}
    plain = {x: value for x, value in ours.items() if value.is_Rational and value.q < _PLAIN}
    small = sp.Dummy(positive=True)
    given = {x: value for x, value in {**system.shown_as, **shown}.items() if x != symbol} | plain
    moved = {symbol: 1 / small if at is sp.oo else at + small}

    def prepared(expression: sp.Expr) -> sp.Expr:
        arrays = {x: x for x in expression.atoms(sp.MatrixSymbol)}  # whose shapes hold p
        return exact(expression.xreplace(weights).xreplace(given | arrays)).xreplace(moved)

    weights = {x: sp.S(model.class_weight(y)) for y, x in s.class_weights.items() if symbols_in(model.class_weights)}
    named = {x: prepared(value) for x, value in system.scalars.items() if x not in system.measured}
    constants = {x: value for x, value in named.items() if value.is_number}
    laws = {x.law: standardised(x.law) for x in system.averages}
    system = system.mapped(lambda x: prepared(x.xreplace(laws)).xreplace(constants), system.stage, system.reason)
    estimator = Estimator(*map(prepared, system.estimator))
    facts = dict.fromkeys(LABEL_MOMENTS[::2], sp.S.Zero) if _is_symmetric(model) else {}
    perturbation = Perturbation(system.unknowns, estimator, named, small, facts)
    if kinked := [x for x in system.averages if x.law.loss.has(*SWITCHES)]:
        smooth = {kinked[0].law.loss: _piece_at_zero(kinked[0].law.loss, perturbation.scores_vanish)}
        system = system.mapped(lambda x: x.xreplace(smooth), system.stage, system.reason)
        perturbation = Perturbation(system.unknowns, estimator, named, small, facts)
    plentiful = min(perturbation.degrees.values()) < 0
    if plentiful and system.averages and not model.clusters and model.link.has(*SWITCHES):
        raise NotCovered("as p/m → 0 a jump or kink of the link shows in full, so this series is not covered")
    perturbation.start(_consistent(system, model) if plentiful and symbol == s.kappa else {})
    outputs = {name: Terms(*perturbation.series(x, terms)) for name, x in system.statistics._asdict().items()}
    leading = {
        perturbation.leading[x.symbol]: (x.symbol, perturbation.degrees[x.symbol])
        for x in system.unknowns
        if x.role.is_multiplier or x.role is Role.INTERCEPT
    }
    found = Expansion(problem, symbol, at, outputs, perturbation.limit, perturbation.definitions, leading)
    found = _finished(found, {x: sp.Float(value) for x, value in ours.items() if x not in plain})
    if at is sp.oo and found.limit and _has_numbers(_at(problem, symbol, 1)):  # no model stands at infinity
        try:
            with_numbers(found, {})
        except NotConverged as error:
            raise NotCovered(f"no power series was found at {symbol} = oo: {error}") from None
    return found


def _in_symbol(problem: Problem, key: str | sp.Symbol) -> tuple[Problem, sp.Symbol]:
    """With a symbol for the parameter, if it has none."""
    model = as_model(problem.source)
    users = {x.name: x for x in (*symbols_in(problem.expression), *model.free_symbols) if x.is_Symbol}
    found = parameter_of(model, key, users)
    if found.is_symbol or isinstance(found.value, sp.Symbol):
        return problem, users[found.name] if found.is_symbol else found.value
    if found.name in ("lam", "kappa"):
        return problem, s.lam if found.name == "lam" else s.kappa
    if found.name in ("m", "p", "k") or not (found.value is None or isinstance(found.value, int | float | sp.Expr)):
        raise NotCovered(f"a series in {found.name} is not covered; take lam, kappa, a strength or a symbol of yours")
    symbol = sp.Symbol(found.name + "'" * (found.name in users), nonnegative=True)
    return _with_model(problem, found.set(symbol)), symbol


def _with_model(problem: Problem, model: Model) -> Problem:
    """The Lagrangian of another model, with the user's change to it kept."""
    again = lagrangian(model if isinstance(problem.source, Model) else model.augmentation)
    return again.with_expression(
        again.expression + problem.expression - primary(problem.source).expression, problem.values
    )


def _near(at: sp.Expr, small: float) -> float:
    """The parameter's value at which the small quantity is `small`."""
    return 1 / small if at is sp.oo else float(at) + small


def _at(problem: Problem, symbol: sp.Symbol, value: float) -> Problem:
    """The problem with this value for the parameter."""
    model = as_model(problem.source)
    if isinstance(symbol, Own):
        return problem.with_model(model.replace(lam=value) if symbol == s.lam else parameter(model, "kappa").set(value))
    return replace(
        problem,
        source=model.replace(values={**model.values, symbol.name: value}),
        values={**problem.values, symbol.name: value},
    )


def _without_value(problem: Problem, symbol: sp.Symbol) -> Problem:
    """So that no term is dropped that vanishes at the symbol's own value."""
    if isinstance(symbol, Own) or not isinstance(model := problem.source, Model):
        return problem
    return replace(problem, source=model.replace(values={x: y for x, y in model.values.items() if x != symbol.name}))


def _require_covered(system: System, model: Model, symbol: sp.Symbol) -> None:
    if system.estimator.threshold != 0:
        raise NotCovered("the lasso's threshold is a kink in every coordinate, so there is no power series")
    if not all(isinstance(x, Expectation) and isinstance(x.law, CopiesLaw) for x in system.averages):
        raise NotCovered("a series needs rows that interact through one score; for this block, use curve or derivative")
    in_arrays = symbols_in((model.augmentation, model.test_augmentation, model.covariance, model.test_covariance))
    if not system.moments and symbol in in_arrays | symbols_in((model.penalty, model.mixture, model.terms)):
        raise NotCovered(
            f"with arrays the traces are not explicit in {symbol}, so its series is not covered; use derivative"
        )
    if symbol in symbols_in((model.link, model.offset, model.signal)):
        raise NotCovered(f"a series in {symbol}, which changes the law of the labels, is not covered; use derivative")
    if system.measured and symbol in symbols_in((model.augmentation, model.test_augmentation, model.covariance)):
        raise NotCovered(f"a moment of this augmentation has no closed form in {symbol}, so no series is known")
    if symbol == s.kappa and sp.Tuple(*system.scalars.values(), *system.statistics).has(s.n):
        raise NotCovered("the Lagrangian holds n, which changes with kappa; write it as k·p/kappa")


def _require_root(problem: Problem, symbol: sp.Symbol, at: sp.Expr) -> None:
    """Where the point of expansion is itself a model with numbers."""
    if at is sp.oo or (symbol == s.kappa and at == 0) or not isinstance(problem.source, Model):
        return
    if _has_numbers(there := _at(problem, symbol, float(at))):
        try:
            solve(there)
        except NoMinimiser as error:
            raise NotCovered(f"there is no power series at {symbol} = {at}, where {error}") from None


def _has_numbers(problem: Problem) -> bool:
    model, names = as_model(problem.source), {x.name for x in symbols_in(problem.expression) if x.is_Symbol}
    return has_numbers(model) and names <= {*model.values, *problem.values}


def _piece_at_zero(loss: sp.Expr, scores_vanish: bool) -> sp.Expr:
    """Scores near 0 reach a kink elsewhere with a chance that is smaller than any power."""
    found = pieces(loss) if scores_vanish and not symbols_in(loss) else None
    if found is None or 0 in found.breaks:
        raise NotCovered(
            "the loss has a kink that the scores reach, which brings in half powers of the parameter; "
            "take a smooth loss, or use curve"
        )
    return found.expressions[int(np.searchsorted(found.breaks, 0))]


def _is_symmetric(model: Model) -> bool:
    """Whether P(−y | −s) = P(y | s), so that the even moments of the labels vanish."""
    known = model.labels in LINKS.values() or (not symbols_in(model.labels) and link_kernel(model.labels).symmetric)
    return bool(known and model.offset == 0)


def _consistent(system: System, model: Model) -> dict[sp.Symbol, sp.Symbol]:
    """With the likelihood as its loss, β̂ tends to β* as p/m → 0, which is to say that μ̂ and V̂ agree."""
    likelihood = model.loss == LOSSES["logistic"] and model.link == LINKS["logistic"] and not model.asymmetric
    plain = (
        model.augmentation is None and not model.own_labels and all(x.law.loss == model.loss for x in system.averages)
    )
    by_role = {x.role: x.symbol for x in system.unknowns}
    return {by_role[Role.PULL]: by_role[Role.CURVATURE]} if likelihood and plain and Role.PULL in by_role else {}


def _numbers(system: System, model: Model, kept: Collection[str] | None) -> dict[sp.Symbol, sp.Expr]:
    """For each symbol of ours that is not kept, and that depends on no symbol."""
    if kept is None:
        return {}
    template = template_of(model)
    stands = template.stands if template and system.moments else {}
    given = {s.lam: model.lam, s.kappa: exact(model.p) / exact(model.m), s.p: model.p}
    for symbol, stand in stands.items():
        if not symbols_in(stand.given):
            value = stand.value(model)
            given[symbol] = sp.Rational(round(value * stand.total), stand.total) if stand.total else value
    signal = model.signal if model.beta is None or model.signal is not None else None
    signal = 1 if model.beta is None and signal is None else signal
    given |= {} if signal is None else {latent_variance(): signal}
    if isinstance(model.k, Mapping):
        given |= {x: model.copies(label) for label, x in s.class_copies.items()}
    if not symbols_in((model.link, model.offset, model.signal, model.mixture)) and latent_variance().name not in kept:
        given |= _of_labels(model, signal)
    given |= {s.k: model.k} if isinstance(model.k, int) else {}
    ours = {x: exact(value) for x, value in given.items() if not symbols_in(value)}
    names = {x.name: x for x in (*ours, s.k, s.kappa, s.lam, latent_variance(), *LABEL_MOMENTS)} | {"lam": s.lam}
    if unknown := set(kept) - set(names):
        hint = inputs.suggestion(wrong := unknown.pop(), ["kappa", "k", "lam", "rho", "nu", *(x.name for x in stands)])
        raise InvalidInput(f"keep names {wrong!r}, which is no symbol of ours; {hint}")
    return {x: value for x, value in ours.items() if x not in {names[name] for name in kept}}


def _of_labels(model: Model, signal: float | None) -> dict[sp.Symbol, float]:
    """Numbers for `LABEL_MOMENTS`, if the labels follow a latent of known variance."""
    if model.clusters or signal is None:
        return {}
    return label_moments(LabelLaw(link_kernel(model.link), model.offset), signal)


def _finished(found: Expansion, floats: Mapping[sp.Symbol, sp.Expr]) -> Expansion:
    """With only what the coefficients need, short expectations in place, and names for the rest."""
    known = {**found.limit, **found.definitions}
    pending, used = [x for terms in found.outputs.values() for x in terms.coefficients.values()], set[sp.Symbol]()
    while pending:
        new = (pending.pop().free_symbols & known.keys()) - used
        used, pending = used | new, pending + [known[x] for x in new]
    names, definitions = dict(floats), dict[sp.Symbol, sp.Expr]()
    fresh = {
        True: (Own(f"e_{n}", real=True) for n in itertools.count(1)),
        False: (Own(f"a_{n}", real=True) for n in itertools.count(1)),
    }
    for dummy, value in found.definitions.items():
        if dummy in used:
            value, is_mean = value.xreplace(names), isinstance(value, Expectation)
            short = is_mean and sp.count_ops(value.integrand) <= _LONGEST_INLINE and len(used) < 12
            names[dummy] = value if short else next(fresh[is_mean])
            definitions |= {} if short else {names[dummy]: value}

    def shown(value: sp.Expr) -> sp.Expr:
        if value.free_symbols & known.keys():
            return value.xreplace(names)
        value = opaquely(sp.factor, value)
        return sp.factor_terms(sp.expand(value.xreplace(floats)).evalf()) if value.has(*floats) else value

    outputs = {
        name: x._replace(coefficients={n: shown(c) for n, c in x.coefficients.items()})
        for name, x in found.outputs.items()
    }
    limit = {x: value.xreplace(names) for x, value in found.limit.items() if x in used}
    leading = {x: value for x, value in found.leading.items() if x in limit}
    return replace(found, outputs=outputs, limit=limit, definitions=definitions, leading=leading)


def with_numbers(found: Expansion, values: Mapping[str, Scalar]) -> Expansion:
    """Each coefficient as a number, with the unknowns at the root of the limit's equations."""
    import scipy.optimize  # slow to import

    if not isinstance(model := found.problem.source, Model):
        raise InvalidInput("numbers need the series of a Model, so that m and p are known")
    problem = replace(
        found.problem,
        source=model.replace(values={**model.values, **values}),
        values={**found.problem.values, **values},
    )
    unknowns = {x.name for x, _ in found.leading.values()}
    for small in (1e-3, 1e-2, 0.1, 0.3):  # a strength may round to no coordinate at all
        near = _at(problem, found.parameter, _near(found.at, small))
        if unknowns <= set(start := solve(near).parameters if unknowns else {}):
            break
    definitions = {x: value for x, value in found.limit.items() if x not in found.leading} | dict(found.definitions)
    evaluator = Evaluator(equations_of(near), definitions)
    first = np.array([start.get(x.name, 1.0) / small**power for x, power in found.leading.values()])
    scale, sides = np.abs(first) + 1e-3 * np.abs(first).max(initial=1), [found.limit[x] for x in found.leading]

    def residual(x: Array) -> Array:
        return np.array(evaluator(sides, dict(zip(found.leading, x * scale, strict=True)))) / scale - x

    root = first / scale
    if len(root):
        result = scipy.optimize.root(residual, root, options={"xtol": 1e-10, "eps": 1e-10, "maxfev": 60, "factor": 0.3})
        if not np.abs(result.fun).max() < 1e-6:
            raise NotConverged(
                "the equations of the limit have no root near the model's own, so the series has no numbers"
            )
        root = result.x
    coefficients = [x for terms in found.outputs.values() for x in terms.coefficients.values()]
    numbers = map(sp.Float, evaluator(coefficients, dict(zip(found.leading, root * scale, strict=True))))
    outputs = {
        name: x._replace(coefficients={n: next(numbers) for n in x.coefficients}) for name, x in found.outputs.items()
    }
    return replace(found, outputs=outputs, limit={}, definitions={}, leading={})
