"""`solve`, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mpmath as mp

from ..basics import inputs
from ..basics.frozen import Frozen
from ..basics.standing import Standing
from ..basics.tables import Table, Tabular
from ..errors import InvalidInput
from ..kernels.grids import Point, score_edges
from ..kernels.labels import label_kernel
from ..kernels.loss import loss_kernel
from ..kernels.quadrature import on_panels
from ..kernels.risk import expected_loss
from ..model.losses import LOSSES
from ..model.model import Model
from ..model.outputs import OUTPUTS, Outputs, by_name
from ..symbolic.problem import Problem, primary
from .accuracy import Root
from .coverage import require_covered, require_spread_signal
from .fixed_point import FixedPoint
from .newton import State
from .roots import find_root


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Tabular, Outputs):
    """The limit of each output, and `parameters`: the unknowns of the equations, by name."""

    rel_error: float
    signal: Any
    test_signal: Any
    parameters: Mapping[str, Any]
    model: Model
    standing: Standing = Standing.CGMT_APPLIES
    caveat: str = ""
    digits: int | None = None  # if solved in mpmath, when the outputs are mpmath numbers

    @property
    def test_log_loss(self) -> float:
        """E log(1 + exp(−y·score)) on a new point."""
        logistic, labels = loss_kernel(LOSSES["logistic"]), label_kernel(self.model.bound.link)
        overlap, variance, signal = float(self.overlap), max(float(self.variance), 1e-100), float(self.test_signal)
        w, lengths = on_panels(score_edges(logistic, labels, signal, Point(variance, 0, 0, 0, overlap)), 32)
        return float(logistic.function.value(w) @ (lengths * labels.density(w, overlap, variance, signal)[0]))

    def test_risk(self, loss: Any) -> float:
        """E loss(score, latent) on a new point, to about 1e-8.

        `loss` is a function of two SymPy symbols, or an expression in symbols named score and latent.
        """
        law = float(self.overlap), float(self.variance), float(self.test_signal)
        return expected_loss(loss, self.model.values, *law, float(self.intercept))

    def to_dict(self) -> dict[str, Any]:
        """Numbers that a float cannot hold are given as text."""

        def plain(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: mp.nstr(x, self.digits) if self.digits else x for name, x in values.items()}

        found = plain({**super().to_dict(), "signal": self.signal})
        extra = {"rel_error": self.rel_error, "standing": self.standing.value, "parameters": plain(self.parameters)}
        return found | extra | ({"caveat": self.caveat} if self.caveat else {})

    def _table(self) -> Table:
        rows = [*((name, self.to_dict()[name]) for name in OUTPUTS), ("rel_error", f"{float(self.rel_error):.1e}")]
        return "\n".join(filter(None, [repr(self.model), self.caveat])), [("output", "theory"), *rows]


BEYOND_THEOREM = "An indefinite Kronecker term puts this outside the proved CGMT; simulation confirms it."
REAL_DATA = "This is for Gaussian rows with the covariance of the data; check(model) measures the gap to the real rows."


def as_problem(subject: Any) -> Problem:
    """The Lagrangian behind a model, a problem or a derivation."""
    if isinstance(subject, Model):
        return primary(subject)
    problem = getattr(subject, "problem", subject)
    if not isinstance(problem, Problem) or not isinstance(problem.source, Model):
        raise InvalidInput("expected a Model, or the Lagrangian or derivation of one, so that m and p are known")
    if not problem.expression.has(Problem.X):
        raise InvalidInput(f"expected the Lagrangian, not the result of the step '{problem.title}'")
    return problem


def as_plain_model(subject: Any) -> Model:
    """For questions that rebuild the Lagrangian, and so would lose a user's change to it."""
    if not isinstance(subject, Model):
        raise InvalidInput(f"this takes a Model, not {type(subject).__name__}")
    return subject


def solve(subject: Any, *, digits: int | None = None, tolerance: float | None = None) -> Solution:
    """Solve the equations of a model, or of a changed Lagrangian or its derivation.

    `tolerance` is the relative error to reach or raise; `digits` solves an unaugmented model in mpmath.
    """
    if digits is not None:
        from .precise import solve_precisely

        return solve_precisely(root_of(as_problem(subject)), inputs.whole("digits", digits))
    return solution_of(root_of(as_problem(subject), tolerance))


def equations_of(problem: Problem) -> FixedPoint:
    assert isinstance(problem.source, Model)
    require_covered(problem.source)
    return FixedPoint(problem)


def root_of(problem: Problem, tolerance: float | None = None) -> Root:
    return checked_root(equations_of(problem), tolerance)


def checked_root(equations: FixedPoint, tolerance: float | None, start: State | None = None) -> Root:
    root = find_root(equations, None if tolerance is None else inputs.real("tolerance", tolerance, 1e-12, 0.1), start)
    require_spread_signal(root)
    return root


def solution_of(root: Root) -> Solution:
    equations = root.equations
    assert isinstance(equations.problem.source, Model)
    caveats = {
        BEYOND_THEOREM: not equations.compiled.system.layout.within_theorem,
        REAL_DATA: equations.model.data is not None,
    }
    return Solution(
        **by_name(root.outputs.tolist()),
        rel_error=root.rel_error,
        signal=equations.signal,
        test_signal=equations.test_signal,
        parameters=Frozen(equations.unknowns(root.state.x)),
        model=equations.problem.source,
        standing=Standing.CGMT_APPLIES if equations.compiled.system.layout.within_theorem else Standing.OUTSIDE,
        caveat=" ".join(text for text, applies in caveats.items() if applies),
    )
