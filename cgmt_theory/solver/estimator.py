"""The law of the estimator in the p coordinates, and how the outputs respond to a change in the blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..basics.inputs import Array
from ..kernels.features import Value
from ..structure.layout import Signal
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import Stage, primary
from ..symbolic.symbols import Role
from ..symbolic.system import Unknown
from .binding import bound
from .coordinates import Packing
from .fixed_point import FixedPoint
from .newton import State
from .root import Root
from .roots import find_root
from .search import spacing
from .secants import require_jacobian


class EstimatorLaw(NamedTuple):
    """β̂ has this mean and the covariance `spread`, and moves by `resolvent` times a pull. `beta` is β*, or 0."""

    mean: Array
    resolvent: Array
    spread: Array
    intercept: float
    beta: Array


class Change(NamedTuple):
    """A first-order change of ⟨β̂,Σβ̂⟩, tr̄(ΣG) and ⟨c,β̂⟩ for any Σ or c, and of a block's mean loss and Σg."""

    second_moment: Callable[[Array], float]
    step: Callable[[Array], float]
    pull: Callable[[Array], float]
    loss: float
    gradient_sum: float


class InCoordinates:
    """A root, found again with every array in the p coordinates. It is costly: make it once, and ask it often."""

    def __init__(self, root: Root) -> None:
        given, frame = root.equations.binding.given, root.equations.geometry.frame
        start = given if given.stage is not Stage.EXPLICIT else primary(problem_of(given).source)
        self.equations = equations = FixedPoint(bound(start, coordinates=True, previous=root.equations.geometry))
        alike = equations.layout == root.equations.layout
        if alike and not (frame.split or frame.blocks):
            self.equations = equations.in_coordinates_of(root.equations)
            self.root = replace(root, equations=self.equations, state=replace(root.state))
        else:
            self.root = find_root(equations, None if equations.exact else 0.01, replace(root.state) if alike else None)

    @cached_property
    def law(self) -> EstimatorLaw:
        equations, x = self.equations, self.root.state.x
        fitted, beta = equations.fitted(x), equations.geometry.beta
        intercept = equations.free(x)[-1] if equations.compiled.intercept else 0.0
        return EstimatorLaw(
            fitted.mean, fitted.resolvent, fitted.spread, intercept, 0 * fitted.mean if beta is None else beta
        )

    def response(self, change: Change) -> Array:
        """The relative changes of `overlap`, `variance` and `train_loss`, once the equations have settled again."""
        equations, arrays = self.equations, self.equations.arrays
        require_jacobian(equations, "the response to a change in the blocks")
        moves = self._packing.packed([self._move(x, change) for x in equations.compiled.orders])
        # With infinitely many copies the objective is divided by their number, as the blocks' weights are.
        rows = 1.0 if equations.layout.sizes.infinite else equations.model.rows
        direct = [change.pull(arrays.test_vector), change.second_moment(arrays.test_covariance), change.loss / rows]
        return (self._slopes @ [*moves, change.gradient_sum] + direct) / (np.abs(self.root.outputs[:3]) + 1e-290)

    @cached_property
    def _packing(self) -> Packing:
        return Packing(self.equations.compiled.orders, self.equations.options)

    def _move(self, unknown: Unknown, change: Change) -> Value:
        """What the change does to one order parameter, before the equations respond."""
        block = self.equations.arrays.block
        if isinstance(unknown.owner, Signal):
            vectors = block.vectors[unknown.owner]
            return change.pull(vectors) if vectors.ndim == 1 else np.array(list(map(change.pull, vectors)))
        assert unknown.owner is not None
        matrix, of = block.matrices[unknown.owner], change.step if unknown.role is Role.STEP else change.second_moment
        if isinstance(matrix, np.ndarray):
            return of(matrix)
        unit = np.eye(matrix.count)
        return np.array([[of(matrix.combined((np.outer(a, b) + np.outer(b, a)) / 2)) for b in unit] for a in unit])

    @cached_property
    def _slopes(self) -> Array:
        """Of the three outputs, by each order parameter and by the intercept's equation."""
        equations, known, level = self.equations, self.root.state, int(self.equations.exact)
        state = State(known.x, known.jacobian, known.values, conditioning=known.conditioning)
        x, width, packing = state.x, spacing(equations, level), self._packing

        def with_outputs(point: Array, orders: Sequence[Value] | None = None) -> Array:
            values = equations(point, level, orders).values
            return np.append(values[:-1], equations.outputs(point, values[-1])[:3])

        values, orders = with_outputs(x), np.array(packing.packed(equations.orders(equations.free(x))))
        steps = 10 * width * np.maximum(np.abs(orders), 1e-3 * np.abs(orders).max(initial=0))
        columns = [
            (with_outputs(x, packing.unpacked((orders + d).tolist())) - values) / d.sum() for d in np.diag(steps)
        ]
        direct = np.array([*columns, np.zeros(len(values))]).T
        if equations.compiled.intercept:
            stiffness = equations.along_intercept(equations.free(x)).stiffness
            direct[len(x) - 1, -1] = 1 / (stiffness * equations.intercept_unit(x))
        state.refresh(with_outputs, values, width)
        return direct[-3:] + state.jacobian[-3:] @ state.step(direct)
