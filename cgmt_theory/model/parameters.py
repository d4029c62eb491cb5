"""Finds a parameter by name: an argument of the model or of one of its parts, or a symbol of the user's."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from ..basics import inputs
from ..basics.frozen import Record
from ..basics.inputs import Scalar
from ..errors import InvalidInput
from .model import Model

Key: TypeAlias = str | sp.Symbol
# The way from a model to something inside it: names of fields, and positions in tuples.
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Parameter:
    """`set` gives the model with another value, which it writes at `place`."""

    name: str
    value: Scalar  # as the user gave it; None for a symbol that has no value yet
    place: Place
    set: Callable[[object], Model]

    @property
    def is_symbol(self) -> bool:
        return self.place[0] == "values"


def contents(holder: object, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Every argument of a model and of its augmentations and mixture, at any depth."""
    inside: list[tuple[str | int, object]] = []
    if isinstance(holder, Model | Record):
        inside = [(x.name, getattr(holder, x.name)) for x in fields(holder) if x.init and x.name != "values"]
    elif isinstance(holder, tuple) and any(isinstance(item, Record) for item in holder):
        inside = list(enumerate(holder))
    for step, value in inside:
        yield (*place, step), value
        yield from contents(value, (*place, step))


def replaced(holder: Any, place: Place, value: object) -> Any:
    """`holder` rebuilt, and so checked, with `value` at `place`."""
    if not place:
        return value
    step, rest = place[0], place[1:]
    if isinstance(step, int):
        return (*holder[:step], replaced(holder[step], rest, value), *holder[step + 1 :])
    rebuild = holder.rebuilt if isinstance(holder, Record) else holder.replace
    return rebuild(**{step: replaced(getattr(holder, step), rest, value)})


def name_of(key: object) -> str:
    if not isinstance(key, str | sp.Symbol | sp.MatrixSymbol):
        raise InvalidInput(f"a parameter is given by its name or its SymPy symbol, not by {key!r}")
    return key if isinstance(key, str) else key.name


def parameter(model: Model, key: Key, other_symbols: Collection[str] = ()) -> Parameter:
    """A SymPy symbol always means the user's; a name must be unambiguous.

    `other_symbols` are those of a changed Lagrangian, whose arrays may also be in the model's `values`.
    """
    name = name_of(key)
    arrays = (x for x, value in model.values.items() if np.ndim(value))
    symbols = {*(symbol.name for symbol in model.free_symbols), *other_symbols, *arrays}
    arguments = dict(contents(model)) if isinstance(key, str) else {}
    places = [place for place in arguments if place[-1] == name]
    if (name,) in places and len(places) > 1:  # the model's own argument comes first, if it is in use
        places = [place for place in places if (len(place) == 1) == (arguments[name,] is not None)]
    found = [_argument(model, place, arguments[place]) for place in places]
    # An argument that just holds the symbol of the same name is that symbol.
    found = [x for x in found if not (isinstance(x.value, sp.Symbol) and x.value.name == name)]
    if name in symbols:
        found.append(_symbol(model, name))
    if not found and key == "kappa":
        return _kappa(model)
    if not found:
        names = (place[-1] for place in arguments if isinstance(place[-1], str))
        known = sorted({*symbols, *names, *["kappa"] * isinstance(key, str)})
        hint = inputs.suggestion(name, known) if known else "it has no symbols"
        hint = "it is in values, but nothing uses it" if name in model.values else hint
        raise InvalidInput(f"the model has no parameter {name!r}; {hint}")
    if len(found) > 1:
        raise InvalidInput(
            f"{name!r} names more than one parameter; pass your own symbol itself, as in "
            "curve(model, {symbol: values}), or a function that returns the model"
        )
    return found[0]


def _symbol(model: Model, name: str) -> Parameter:
    def with_value(value: object) -> Model:
        return model.replace(values={**model.values, name: value})

    return Parameter(name, model.values.get(name), ("values", name), with_value)


def _argument(model: Model, place: Place, value: object) -> Parameter:
    """With the number that it stands for, where that is not the one that it holds."""
    name = str(place[-1])
    if place == ("signal",) and value is None and model.beta is None:
        value = 1.0
    if not (name == "probabilities" and isinstance(value, tuple) and len(value) == 2):
        return Parameter(name, value, place, lambda x: replaced(model, place, x))
    # Two probabilities are one number: the first.
    return Parameter(name, value[0], place, lambda x: replaced(model, place, _pair(x)))


def _pair(given: object) -> object:
    """Two probabilities, from both or from the first."""
    if np.iterable(given):
        return given
    first = inputs.scalar("probabilities", given, 0, 1)
    return first, 1 - first


def _kappa(model: Model) -> Parameter:
    """p/m, which is no argument, and is set through an m that need not be whole."""

    def with_kappa(kappa: object) -> Model:
        m = inputs.real("m = p/kappa", model.p / inputs.positive("kappa", kappa))
        return model.replace(m=round(m) if abs(m - round(m)) < 1e-13 * m else inputs.Unrounded(m))

    return Parameter("kappa", model.kappa, ("m",), with_kappa)
