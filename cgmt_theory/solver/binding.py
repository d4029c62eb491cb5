"""Joins a derivation to a model's numbers: which system is solved, and with what arrays and parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from ..basics.functions import Own
from ..basics.inputs import Array
from ..errors import InvalidInput, NotCovered
from ..kernels.finite import matrix_value
from ..kernels.labels import LabelLaw, LabelledScore, link_kernel
from ..model.model import Model
from ..structure.family import Masks
from ..structure.geometry import Arrays, Constants, Geometry, geometry
from ..structure.sectors import Template, template_of
from ..symbolic import symbols as s
from ..symbolic.nodes import Constant
from ..symbolic.pipeline import explicit_traces, later_steps, model_of, problem_of
from ..symbolic.problem import Stage
from ..symbolic.specialise import by_symbol
from ..symbolic.system import Moment, Step, System
from .compiled import Compiled, compiled

LASSO_NEEDS_DIAGONAL = (
    "the lasso needs moments and covariances that are diagonal in the coordinates, since ‖β‖₁ is not "
    "invariant to rotations; use simulate"
)


@dataclass(frozen=True, eq=False)
class Binding:
    """`steps` leads from `given` to the system that is solved. `model` has numbers in place of its symbols."""

    given: Step
    steps: tuple[Step, ...]
    system: System
    compiled: Compiled
    model: Model
    values: Mapping[str, Array | float]
    template: Template | None
    geometry: Geometry
    labels: LabelLaw

    def parameters(self, arrays: Arrays) -> dict[sp.Symbol, float]:
        """The number of each symbol that is no unknown."""
        model, stands = self.model, self.template.stands if self.template else {}
        known = {s.kappa: model.kappa, s.lam: model.lam, s.l1: model.l1, s.p: model.p, **arrays.block.numbers}
        for moment in self.system.moments if self.system.measured else ():
            if moment.value in self.system.measured:
                known[moment.value] = _entry(moment, by_symbol(arrays), self.geometry)
        known |= {x: stands[x].value(model) for x in self.compiled.parameters if x in stands and x not in known}
        return {x: float(known[x]) if x in known else self._other(x) for x in self.compiled.parameters}

    def _other(self, symbol: sp.Symbol) -> float:
        """The number of a user's symbol, or of a count, a class weight or the link's slope."""
        model = self.model
        if not isinstance(symbol, Own):
            if np.ndim(self.values.get(symbol.name, ())):
                raise InvalidInput(f"no number for {symbol}; pass values={{{symbol}: ...}}")
            return float(self.values[symbol.name])
        if symbol in (s.k, s.n):
            return float(model.mean_copies if symbol == s.k else model.m * model.rows)
        for label in (1, -1):
            if symbol == s.class_copies[label]:
                return float(model.copies(label))
            if symbol == s.class_weights[label]:
                return float(model.class_weight(label))
        if symbol == s.label_slope:
            return float(LabelledScore(self.labels, 0, 0, 0, self.geometry.signal or 1e-80).totals[1])
        raise InvalidInput(f"these equations hold the symbol {symbol}, which the model does not give; derive it again")


def bound(step: Step, coordinates: bool = False, previous: Geometry | None = None) -> Binding:
    """Takes `step` through the rewrites that are left. A Lagrangian gets the terms that its numbers leave it."""
    problem, source = problem_of(step), model_of(step)
    model, values = source.bound, {**source.values, **problem.values}
    found = geometry(model, Constants(separable=model.l1 != 0), coordinates, previous)
    if step.stage is Stage.PRIMARY:
        step = problem.with_layout(found.block.layout)
    elif problem.layout != found.block.layout:
        raise InvalidInput(
            f"the step '{step.title}' was derived for other terms than the model has at these values; "
            "solve its Lagrangian, or derive the model with the numbers in place"
        )
    steps, general = later_steps(step)
    if general.constants:
        found = geometry(model, _constants(general.constants, values, model), coordinates, previous)
    if general.estimator.threshold != 0:
        _require_diagonal(found)
    template = template_of(source) if found.frame.split else None
    numbers = model, values, template, found, label_law(model)
    explicit = explicit_traces(general, template) if template and general.stage is not Stage.EXPLICIT else None
    if explicit and _holds(binding := Binding(step, (*steps, explicit), explicit, compiled(explicit), *numbers)):
        return binding
    binding = Binding(step, steps, general, compiled(general), *numbers)
    if general.stage is Stage.EXPLICIT and not _holds(binding):
        raise InvalidInput("these explicit traces were derived for other moments than the model's; derive it again")
    return binding


def _holds(binding: Binding) -> bool:
    """Whether the model has the moments that explicit traces assume. Rounding to whole coordinates may spoil it."""
    found, moments, names = binding.geometry, binding.system.moments, binding.compiled.assumed_numbers
    if not found.frame.split or max(x.sector for x in moments) >= len(found.frame.split.shares):
        return False
    parameters = binding.parameters(found.arrays)
    try:
        assumed = binding.compiled.assumed_of(*parameters.values())
    except (ArithmeticError, ValueError):
        return False
    arrays = by_symbol(found.arrays)
    actual = [_entry(x, arrays, found) for x in moments]
    actual += [found.block.numbers.get(name, value) for name, value in zip(names, assumed[len(moments) :], strict=True)]
    return all(abs(a - b) <= 1e-12 * abs(b) + 1e-300 for a, b in zip(assumed, actual, strict=True))


def _entry(moment: Moment, arrays: Mapping[sp.Basic, Array], found: Geometry) -> float:
    """What the model has for a moment that explicit traces assume."""
    if moment.array is None:
        return float(found.frame.shares[moment.sector])
    value = float(arrays[moment.array][moment.sector])
    beta = 1.0 if found.beta is None or moment.array.shape[1] != 1 else found.beta[moment.sector]
    return value / beta if beta else 0.0


def label_law(model: Model) -> LabelLaw:
    return LabelLaw(None) if model.clusters else LabelLaw(link_kernel(model.link), model.offset)


def _constants(constants: Sequence[Constant], values: Mapping[str, Array | float], model: Model) -> Constants:
    """The user's arrays in a changed Lagrangian, as numbers."""
    matrices, vectors, p = {}, {}, model.p
    for constant in constants:
        try:
            value = matrix_value(constant, values)
        except InvalidInput:
            raise
        except ValueError:  # the shapes in the product do not fit one another
            value = np.empty((0, 0))
        if value.shape not in ((p, 1), (p, p)):
            names = ", ".join(sorted(symbol.name for symbol in constant.atoms(sp.MatrixSymbol)))
            raise InvalidInput(f"the values of {names} do not have shapes that fit p = {p}")
        if value.shape[1] == 1:
            vectors[constant] = value[:, 0]
        else:
            diagonal = np.count_nonzero(value) == np.count_nonzero(value.diagonal())
            matrices[constant] = value.diagonal() if diagonal else value
    return Constants(matrices, vectors, model.l1 != 0)


def _require_diagonal(found: Geometry) -> None:
    arrays = found.arrays
    matrices = [*arrays.block.matrices.values(), *arrays.constants.matrices.values(), arrays.test_covariance]
    matrices = [x.covariance if isinstance(x, Masks) else x for x in (*matrices, arrays.penalty) if x is not None]
    if found.frame.rotated or not all(isinstance(x, np.ndarray) and x.ndim == 1 for x in matrices):
        raise NotCovered(LASSO_NEEDS_DIAGONAL)
