"""Symbols by name, and a derivation done again with values in their place."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import sympy as sp

from ..basics import inputs
from ..basics.frozen import Frozen, mapped
from ..basics.functions import ARGUMENT, Own
from ..basics.substitution import substitute
from ..errors import InvalidInput
from ..model.model import Model
from ..model.parameters import Key, Parameter, contents, name_of, parameter, replaced
from ..solver.resume import steps_from
from ..structure.layout import Bound, latent_variance
from ..structure.sectors import template_of
from ..symbolic import symbols as s
from ..symbolic.elimination import decimal
from ..symbolic.lagrangian import lagrangian
from ..symbolic.problem import Problem, Stage, as_model, primary
from ..symbolic.system import Estimator, Step, System

# Our symbols that stand for an argument of the model.
ARGUMENTS = {s.lam: "lam", s.l1: "l1", latent_variance(): "signal", s.k: "k", s.kappa: "kappa"}


class NoSuchSymbol(InvalidInput, KeyError):
    """A `KeyError` too, so that `in` and `get` work."""

    __str__ = Exception.__str__


class Symbols(Frozen[str, sp.Basic]):
    """Symbols by name. Where the user has a symbol with the name of one of ours, the name gives the user's."""

    def __init__(self, system: System, model: Model) -> None:
        shown = sp.Tuple(*system.equations, *system.outputs.values(), *system.definitions.items())
        found = {x for x in shown.free_symbols if not isinstance(x, Bound) and x != ARGUMENT} | model.free_symbols
        found |= {s.lam, s.kappa, s.k}
        ours = {ARGUMENTS[x]: x for x in (s.lam, s.l1) if x in found}  # `lambda` cannot be a keyword
        super().__init__(ours | {x.name: x for x in sorted(found, key=lambda x: (not isinstance(x, Own), x.name))})

    def __getitem__(self, name: str) -> sp.Basic:
        if name not in self._items:
            raise NoSuchSymbol(f"the derivation has no symbol {name!r}; {inputs.suggestion(str(name), self)}")
        return self._items[name]


def parameter_of(model: Model, key: str | sp.Symbol, others: Iterable[str] = ()) -> Parameter:
    """As `parameter`, but one of our symbols, or its name, means the argument that it stands for."""
    name, users = name_of(key), {*(x.name for x in model.free_symbols), *others}
    if not isinstance(key, Own) and (name in users or not isinstance(key, str)):
        return parameter(model, sp.Symbol(name), set(others))
    for symbol, argument in ARGUMENTS.items():
        if name in (symbol.name, argument):
            return parameter(model.replace(values={}) if argument in users else model, argument)
    template = template_of(model)
    stand = next((x for symbol, x in template.stands.items() if symbol.name == name), None) if template else None
    held = [
        ((*place, field), getattr(holder, field))
        for place, holder in contents(model)
        for field in getattr(holder, "notation", ())
    ]
    places = [place for place, value in held if stand and value is stand.given]
    if len(places) == 1 and stand:
        return Parameter(name, stand.given, places[0], lambda x: replaced(model, places[0], x))
    return parameter(model, name, set(others))


def with_symbols(model: Model, values: Mapping[str, sp.Expr]) -> Model:
    """With numbers or expressions in place of some of the user's symbols."""
    changes = {
        name: mapped(getattr(model, name), lambda inner: inner.bind(values), lambda x: substitute(x, values))
        for name in model._symbols
    }
    kept = {name: x for name, x in model.values.items() if name not in values or values[name].has(sp.Symbol(name))}
    still = {x.name for value in values.values() for x in value.free_symbols}
    return model.replace(**changes, values=kept | {name: x for name, x in model.values.items() if name in still})


def exact(value: Any) -> sp.Expr:
    """A float as the decimal that it prints as."""
    if isinstance(value, bool | str) or not isinstance(value, sp.Expr) and not _is_number(value):
        raise InvalidInput(f"a value must be a number or a SymPy expression, not {value!r}")
    return decimal(sp.sympify(value))


def _is_number(value: Any) -> bool:
    try:
        return not math.isnan(value)
    except TypeError:
        return False


class Shown(NamedTuple):
    """What the equations show in place of our symbols: values for `ARGUMENTS`, and numbers for any other."""

    arguments: Mapping[sp.Symbol, sp.Expr] = Frozen()
    numbers: tuple[sp.Expr, ...] = ()


def substituted(
    steps: tuple[Step, ...], shown: Shown, pairs: Iterable[tuple[Key, Any]]
) -> tuple[tuple[Step, ...], Shown]:
    """The steps of the Lagrangian with these values, where the last holds them in place of our symbols."""
    problem = steps[0]
    if not isinstance(problem, Problem) or problem.stage is not Stage.PRIMARY:
        raise InvalidInput(f"subs derives again, so it needs a derivation from the Lagrangian, not '{problem.title}'")
    model = start = as_model(problem.source)
    change = problem.expression - primary(problem.source).expression
    added = {x.name for x in sp.Tuple(change, *shown.arguments.values()).free_symbols if type(x) is sp.Symbol}
    unknowns = {x.symbol.name for x in steps[-1].unknowns} if isinstance(steps[-1], System) else set()
    arguments, numbers, users = dict(shown.arguments), list(shown.numbers), {}
    for key, given in pairs:
        if name_of(key) in unknowns - added - {x.name for x in model.free_symbols}:
            raise InvalidInput(f"{key} is an unknown, which the equations decide; use subs on an equation itself")
        found, value = parameter_of(start, key, added), exact(given)
        if ours := [x for x in value.free_symbols if isinstance(x, Own)]:
            raise InvalidInput(f"the value of {key} holds our symbol {ours[0]}; use a sympy.Symbol of your own")
        symbol = next((x for x, name in ARGUMENTS.items() if name == found.name and not found.is_symbol), None)
        if found.is_symbol:
            users[found.name] = value
        elif symbol is not None:
            arguments[symbol] = value
        else:
            model = (
                replaced(model, found.place, value)
                if found.name != "probabilities"
                else parameter_of(model, key).set(value)
            )
            numbers.append(value)
    before = [x for _, x in contents(model) if isinstance(x, sp.Expr) and x.free_symbols]
    numbers += [x for x in (substitute(x, users) for x in before) if x.is_number]
    model = with_symbols(model, users)
    arguments = {x: sp.S(substitute(value, users)) for x, value in arguments.items()}
    arguments |= {
        x: value
        for x, old in problem.shown_as.items()
        if x not in arguments and (value := sp.S(substitute(old, users))).is_number
    }
    values = {name: x for name, x in problem.values.items() if name not in users}
    if isinstance(problem.source, Model):
        model = _with_arguments(model, arguments, {**model.values, **values})
    elif arguments.get(s.k) is sp.oo:
        raise InvalidInput("infinitely many copies need a Model, with average_copies=True")
    else:
        _with_arguments(model, arguments, {})
    again = lagrangian(model if isinstance(problem.source, Model) else model.augmentation)
    found_steps = steps_from(again.with_expression(again.expression + substitute(change, users), values))
    shown = Shown(Frozen(arguments), tuple(numbers))
    return (*found_steps[:-1], _with_values(found_steps[-1], shown)), shown


def _with_arguments(model: Model, arguments: Mapping[sp.Symbol, sp.Expr], values: Mapping[str, object]) -> Model:
    """A model's sizes cannot be expressions, so they take the value, if there is one."""
    for symbol, value in arguments.items():
        if symbol in (s.k, s.kappa):
            if not (value := sp.S(substitute(value, values))).is_number:
                continue
            value = int(value) if value.is_Integer else float(value)
        model = (
            parameter(model, "kappa").set(value) if symbol == s.kappa else model.replace(**{ARGUMENTS[symbol]: value})
        )
    return model


def _with_values(system: Step, shown: Shown) -> System:
    """With what `subs` was given in place of our symbols; a share as realised in whole coordinates."""
    assert isinstance(system, System)
    model = as_model(system.problem.source)
    # The display puts an expression in place of λ or ρ by itself.
    values = {x: value for x, value in shown.arguments.items() if x not in system.shown_as or value.is_number}
    values = {x: value for x, value in values.items() if value is not sp.oo}
    template = template_of(model) if system.moments else None
    for symbol, stand in template.stands.items() if template else ():
        if sp.S(stand.given).is_number:
            value = stand.value(model)
            for number in (x for x in shown.numbers if x.is_number and math.isclose(x, stand.given, rel_tol=1e-14)):
                values[symbol] = (
                    number
                    if math.isclose(number, value, rel_tol=1e-14)
                    else sp.Rational(round(value * (stand.total or 1)), stand.total or 1)
                )
    return replace(
        system.mapped(lambda x: x.xreplace(values), system.stage, system.reason),
        estimator=Estimator(*(x.xreplace(values) for x in system.estimator)),
        moments=tuple(x._replace(value=x.value.xreplace(values)) for x in system.moments),
        scalars=Frozen({name: x.xreplace(values) for name, x in system.scalars.items()}),
        substituted=Frozen({**system.substituted, **values}),
    )
