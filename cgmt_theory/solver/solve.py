"""`solve`: from whatever the user gives to a checked root."""

from dataclasses import replace

from ..basics import inputs
from ..errors import InvalidInput, NotCovered
from ..model.model import Model
from ..structure.geometry import Geometry
from ..symbolic.pipeline import model_of, problem_of
from ..symbolic.problem import Problem, Stage, primary
from ..symbolic.system import Solvable, Step, System
from .binding import bound
from .coverage import gaussianity, needs_test, require_covered, require_held_means, require_like_units
from .faint import Boosted
from .fit_error import with_fit_error
from .fixed_point import FixedPoint
from .newton import State
from .precise import PreciseSystem, precise_solution
from .root import Root
from .roots import find_root
from .solution import Solution, solution_of


def solve(subject: Solvable, *, digits: int | None = None, tolerance: float | None = None) -> Solution:
    """Solve the limiting equations.

    Parameters:
        subject: a `Model`, its Lagrangian (perhaps changed), any later step, or a whole derivation.
        digits: solve in mpmath, to so many digits.
        tolerance: the relative error to reach. By default the solve aims at what its integrator is made for.

    Returns a `Solution`. Raises `NoMinimiser`, `NotCovered` or `NotConverged`, with the cause and a remedy.

    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=30, lam=0.01, signal=0.8, augmentation=ct.Crop(0.2))
    >>> round(ct.solve(model).test_error, 6)
    0.468477
    """
    if digits is None:
        return solution_of(root_of(as_step(subject), tolerance))
    if tolerance is not None:
        raise InvalidInput("give digits or tolerance, not both: digits sets the relative error")
    digits, equations = inputs.whole("digits", digits), equations_of(as_step(subject))
    system, root = PreciseSystem(equations.binding, digits), checked_root(equations, None)
    if isinstance(root.equations, Boosted) or not root.equations.exact:
        raise NotCovered("digits= starts from a root by quadrature in floats, which fail here; take a larger lam")
    return precise_solution(system, root)


def _steps(subject: Solvable) -> tuple[Step, ...]:
    """All that the subject holds, which must come from a model."""
    if isinstance(subject, Model):
        return (primary(subject),)
    steps = (subject,) if isinstance(subject, Problem | System) else getattr(subject, "steps", ())
    if not steps or not isinstance(steps[0], Problem | System) or not isinstance(problem_of(steps[0]).source, Model):
        raise InvalidInput("expected a Model, or the Lagrangian or derivation of one, so that m and p are known")
    return steps


def as_step(subject: Solvable) -> Step:
    """What is to be solved: a model's Lagrangian, the step given, or a derivation's last."""
    steps = _steps(subject)
    first, last = steps[0], steps[-1]
    # A derivation in symbols may hold terms that their values remove, and then its Lagrangian is derived again.
    if last is not first and first.stage is Stage.PRIMARY and model_of(first).free_symbols:
        system = bound(first).system
        return last if (system.layout, system.stage) == (last.layout, last.stage) else first
    return last


def as_problem(subject: Solvable) -> Problem:
    """The optimization behind `subject`, for a job that varies its model and so derives again."""
    step = _steps(subject)[0]
    if isinstance(step, System):
        raise InvalidInput(f"this varies the model, so it takes the Lagrangian, not the step '{step.title}'")
    return step


def as_plain_model(subject: Model) -> Model:
    """For questions that rebuild the Lagrangian, and so would lose a user's change to it."""
    if not isinstance(subject, Model):
        raise InvalidInput(f"this takes a Model, not {type(subject).__name__}")
    return subject


def equations_of(step: Step, previous: Geometry | None = None) -> FixedPoint:
    require_covered(model_of(step))
    equations = FixedPoint(bound(step, previous=previous))
    require_like_units(equations.model)
    require_held_means(equations)
    return equations


def root_of(step: Step, tolerance: float | None = None, tested: bool = True) -> Root:
    return checked_root(equations_of(step), tolerance, tested=tested)


def checked_root(
    equations: FixedPoint, tolerance: float | None, start: State | None = None, tested: bool = True
) -> Root:
    """A root, once it has passed the test of Gaussianity if it is to be `tested`."""
    root = find_root(equations, None if tolerance is None else inputs.real("tolerance", tolerance, 1e-12, 0.1), start)
    if tested and isinstance(root.equations, Boosted) and needs_test(equations.model):
        raise NotCovered(
            "the whole loss comes from the far tail of the noise, whose Gaussianity no test can see; take lam > 0, "
            "or solve(model.surrogate())"
        )
    statistic, root = gaussianity(root) if tested else None, with_fit_error(root)
    return root if statistic is None else replace(root, statistic=statistic)
