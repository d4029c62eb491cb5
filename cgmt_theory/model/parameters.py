"""Finds a parameter by name: an argument of the model or its augmentation, or a symbol of the user's."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import Any

import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..basics import inputs
from ..errors import InvalidInput
from .model import Model


@dataclass(frozen=True)
class Parameter:
    name: str
    value: Any  # None for a symbol that has no value yet
    owner: Augmentation | None
    is_symbol: bool
    set: Callable[[Any], Model]


def parameter(model: Model, key: Any, other_symbols: Collection[str] = ()) -> Parameter:
    """A SymPy symbol always means the user's; a name must be unambiguous."""
    name = getattr(key, "name", key)
    found = []
    symbols = {*(symbol.name for symbol in model.free_symbols), *model.values, *other_symbols}
    if name in symbols:
        found.append(Parameter(
            name, model.values.get(name), None, True, lambda x: model.replace(values={**model.values, name: x})
        ))  # fmt: skip
    parts = list(model.augmentation.parts()) if model.augmentation else []
    known = {*symbols, *Model.__dataclass_fields__, *(field.name for part in parts for field in fields(part))}
    if not isinstance(key, sp.Symbol):
        owners = [part for part in parts if any(field.name == name and field.init for field in fields(part))]
        if name in Model.__dataclass_fields__:
            found.append(Parameter(name, getattr(model, name), None, False, lambda x: model.replace(**{name: x})))
        else:
            found += [_of_augmentation(model, owner, name) for owner in owners]
    # A field that just holds the symbol of the same name is that symbol.
    found = [x for x in found if not (isinstance(x.value, sp.Symbol) and x.value.name == name)]
    if not found:
        raise InvalidInput(f"the model has no parameter {name!r}; {inputs.suggestion(str(name), sorted(known))}")
    if len(found) > 1:
        raise InvalidInput(
            f"{name!r} names more than one parameter; pass your own symbol itself, as in "
            "curve(model, {symbol: values}), or a function that returns the model"
        )
    return found[0]


def _of_augmentation(model: Model, owner: Augmentation, name: str) -> Parameter:
    def changed(augmentation: Augmentation, value: Any) -> Augmentation:
        if augmentation is owner:
            return owner.rebuilt(**{name: value})
        if any(part is owner for part in augmentation.parts()):
            return augmentation.map_fields(lambda inner: changed(inner, value))
        return augmentation

    return Parameter(
        name, getattr(owner, name), owner, False, lambda x: model.replace(augmentation=changed(model.augmentation, x))
    )
