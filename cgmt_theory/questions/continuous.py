"""Parameters as continuous quantities."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InvalidInput
from ..model.inputs import Unrounded
from ..solver.sweep import parameter_of, varied
from ..symbolic.problem import Problem

_SHARES = ("fraction", "on", "label_noise")
_NON_NEGATIVE = ("lam", "l1", "signal", "scale", "m")


@dataclass(frozen=True)
class Continuous:
    key: Any
    name: str
    value: float | None
    low: float
    high: float
    rounded: bool  # a share that the model rounds up to whole coordinates

    def at(self, problem: Problem) -> Callable[[float], Problem]:
        """Nothing is rounded: neither a share to whole coordinates, nor m to whole originals."""
        change = varied(problem, self.key)
        return lambda value: change(Unrounded(value))


def continuous(problem: Problem, key: Any) -> Continuous:
    found = parameter_of(problem, key)
    model: Any = problem.source
    value, roles = found.value, {found.name}
    if found.is_symbol:  # it takes the range of any argument that it stands for alone
        holders = [model, *(model.augmentation.parts() if model.augmentation else ())]
        roles = {
            role for holder in holders for role in (*_SHARES, *_NON_NEGATIVE)
            if getattr(getattr(holder, role, None), "name", None) == found.name
        }  # fmt: skip
    elif found.name == "signal" and value is None and model.beta is None:
        value = 1.0
    elif found.name in ("k", "p", "groups") or not isinstance(value, float | int) or isinstance(value, bool):
        raise InvalidInput(f"{found.name} is not a continuous parameter of this model; sweep it with curve")
    if np.ndim(value):
        raise InvalidInput(f"{found.name} is an array, not a single parameter")
    low = 0.0 if roles & {*_SHARES, *_NON_NEGATIVE} else -math.inf
    high = 1.0 if roles & set(_SHARES) else math.inf
    return Continuous(key, found.name, value, low, high, bool(roles & {"fraction", "on"}))
