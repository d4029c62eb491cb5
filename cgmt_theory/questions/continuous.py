"""Parameters as continuous quantities."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..basics.inputs import NotInFrame, Unrounded
from ..errors import InvalidInput
from ..solver.sweep import parameter_of, varied
from ..structure.geometry import geometry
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
    totals: tuple[int, ...]  # for a share that is rounded up: the numbers of coordinates that it is a share of
    stepped: bool  # whether those coordinates differ, so that only whole numbers of them make sense

    def neighbours(self, value: float) -> list[float]:
        """The nearest values on each side that need no rounding."""
        sides = {side(value * total) / total for total in self.totals for side in (math.floor, math.ceil)}
        return sorted(sides) or [value]

    def at(self, problem: Problem) -> Callable[[float], Problem]:
        """Nothing is rounded: neither a share to whole coordinates, nor m to whole originals."""
        change = varied(problem, self.key)
        return change if self.stepped else lambda value: change(Unrounded(value))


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
    totals, stepped = set(), False
    if roles & {"fraction", "on"}:
        unset = {symbol.name: 0.5 for symbol in model.free_symbols}  # any values show which frame is needed
        trial = found.set(Unrounded(0.5))
        trial = trial.replace(values={**unset, **trial.values}).bound
        totals = {part.rounding_total(model.p) for part in trial.augmentation.parts()} - {None}
        try:
            geometry(trial)
        except NotInFrame:
            stepped = True
    return Continuous(key, found.name, value, low, high, tuple(sorted(totals)), stepped)
