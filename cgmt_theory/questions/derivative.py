"""Derivatives of the outputs, by the implicit function theorem on the derived equations."""

import contextlib
import math
from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..augmentations.channel import WHOLE
from ..augmentations.strength import finite_outcomes, variables
from ..basics.inputs import Array, Unrounded
from ..errors import InvalidInput, NotConverged
from ..model.outputs import Outputs, by_name
from ..model.parameters import Key, contents
from ..solver.sensitivity import implicit_slope
from ..solver.solve import as_problem, root_of
from ..solver.sweep import varied
from ..symbolic.pipeline import model_of
from ..symbolic.problem import Problem
from ..symbolic.system import Solvable
from .role import Role, end_of, needs_whole_coordinates, shares_of, unrounded

_SPACING = 2e-3  # of the differences of the equations, as a share of the room that the parameter has
_SAMPLED = 1e-6  # a solve that is less accurate than this drew its blocks at random
_LONGEST_STEP = 1000


def derivative(subject: Solvable, parameter: Key) -> Outputs[float]:
    """The derivative of each output by one parameter: the slope of its `curve`.

    It is good to about 1e-6 where the solve is exact, and to a few percent where blocks are sampled. There,
    a slope by a probability is fitted to solves, and may be off by 12 times their error (100 times at 0 or 1).
    Shares, m and p count as continuous, and at the end of a range the derivative is one-sided, and may be infinite.
    For a count, such as k, it is the slope to the next value, and for a share of unlike coordinates
    the slope over one more and one fewer.

    Parameters
    ----------
    subject : a model, or a changed Lagrangian or its derivation.
    parameter : the name of an argument of the model or its augmentation, "kappa", or a symbol of yours.

    Returns
    -------
    One number for each output, by the output's name.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> model = ct.Model(m=200, p=500, k=4, lam=0.1, signal=4, augmentation=ct.Crop(0.2))
    >>> round(ct.derivative(model, "fraction").test_error, 3)
    0.018
    """
    role = Role(as_problem(subject), parameter)
    value = role.parameter.value
    if value is None and role.parameter.is_symbol:
        raise InvalidInput(f"no value for {role.name}; pass values={{{role.name}: ...}} to Model")
    if isinstance(value, sp.Basic):  # an argument that is written with symbols
        value = Role(role.problem.with_model(model_of(role.problem).bound), parameter).parameter.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidInput(f"{role.name} is not a single number in this model; give it one, or write it with a symbol")
    if value == math.inf:
        raise InvalidInput(f"{role.name} is infinite, so it has no neighbour")
    if role.parameter.place == ("p",):
        slopes = _by_dimension(role)
    else:
        slopes = _by_steps(role, value) if role.stepped else _by_continuous(role, value)
    return Outputs(**by_name(slopes.tolist()))


def _by_steps(role: Role, value: float) -> Array:
    """The slope between neighbouring values, of a parameter that has none in between."""

    def outputs(x: float) -> Array:
        return root_of(varied(role.problem, role.key)(x)).outputs

    if role.shares:
        share = max(role.shares, key=lambda x: x.total)
        count = round(share.rounded(role.model(value)) * share.total)
        low, high = (role.value_for(share, np.clip(count + step, 0, share.total), value) for step in (-1, 1))
        return (outputs(high) - outputs(low)) / (high - low) if high != low else 0 * outputs(value)
    here = outputs(value)
    for step in range(1, _LONGEST_STEP):
        with contextlib.suppress(InvalidInput):
            return (outputs(value + step) - here) / step
    raise InvalidInput(f"the model takes no {role.name} near {value:g} but that one")


def _by_continuous(role: Role, value: float) -> Array:
    """By the implicit function theorem, or where that fails for sampled blocks, by a fit to solves."""
    _require_no_drawn_count(role)
    change, here = varied(role.problem, role.key), role.model(value)

    def at(x: float) -> Problem:
        """Each share moves on from where the model has it, after rounding up."""
        problem = change(Unrounded(x))
        model = model_of(problem)
        shares = {share: share.rounded(here) + share.of(model.bound) - share.of(here) for share in role.shares}
        return problem.with_model(unrounded(model, shares))

    def inside(x: float) -> bool:
        x = Unrounded(x)
        moved = (share.rounded(here) + share.of(role.model(x)) - share.of(here) for share in role.shares)
        return role.accepts(x) and all(-1e-15 <= share <= 1 + 1e-15 for share in moved)

    def slope(x: float, room: float, spacing: float = _SPACING) -> Array:
        return implicit_slope(lambda t: at(x + (t - 1) * room), 1.0, spacing) / room

    size = abs(value) if abs(value) > 1e-6 or (value and not inside(-1e-3 * np.sign(value))) else 1.0
    below, above = (_room(inside, value, side * size) for side in (-1, 1))
    if max(below, above) < 1e-5 * size:
        raise InvalidInput(f"{role.name} cannot change alone: the model takes no value near {value:g}")
    inward = 1e-4 * (above if above >= below else -below)
    if _moves_draws(role) and root_of(at(value + 100 * inward)).rel_error > _SAMPLED:
        # The sampled choices jump as their probabilities move, so only a wide fit shows the slope.
        low, high = (end_of(inside, value, side) for side in (-1, 1))
        reach = min(high - low, 4 * max(size, 1)) / 10
        nodes = np.linspace(max(low, value - reach), min(high, value + reach), 5)
        return _fitted_slope({x - value: root_of(at(x)).outputs for x in nodes}, degree=2)
    if min(below, above):
        with contextlib.suppress(NotConverged):
            return slope(value, min(below, above))
    # Terms of the equations vanish here, so approach it from one side.
    return _limit(lambda step: np.array([slope(value + j * step, abs(step), 0.25) for j in (1, 2, 3)]), inward)


def _limit(slopes_at: Callable[[float], Array], step: float) -> Array:
    """Of the slopes at three, two and one `step` from a point. One that still bends and rises close by is infinite."""
    found, pending = np.zeros(()), np.ones((), bool)
    for closer in (step, step / 30, step / 1000):
        near, middle, far = slopes_at(closer)
        found, bend = np.where(pending, 3 * near - 3 * middle + far, found), np.abs(near - 2 * middle + far)
        pending = pending & (bend > 1e-3 * np.abs(near)) & (bend * abs(step) > _SAMPLED / 10)
        if not pending.any():
            break
    return np.where(pending & (np.abs(near) > 1.01 * np.abs(middle)), np.copysign(np.inf, near), found)


def _moves_draws(role: Role) -> bool:
    """Whether it changes the law of what is drawn for a block: a choice, a strength or a cluster."""
    arguments = dict(contents(role.examples[0]))
    return any(x[0] == "mixture" or (len(x) > 1 and not isinstance(arguments[x], float)) for x in role.moved)


def _require_no_drawn_count(role: Role) -> None:
    """Each outcome of a finite draw is rounded alone, so its curve is a staircase that cannot be smoothed."""
    first, *others = (dict(contents(model)) for model in role.examples)
    for place in role.moved:
        owner = first.get(place[:-1])
        if isinstance(owner, Augmentation) and owner.rounding_total(role.examples[0].p) and variables(first[place]):
            outcomes = (finite_outcomes(x[place], lambda count: None) for x in (first, *others))
            if len({frozenset(x for x, _ in found if x.is_number) for found in outcomes}) > 1:
                raise InvalidInput(f"{role.name} moves the rounded outcomes of {first[place]}; list them in OneOf")


def _room(inside: Callable[[float], bool], value: float, step: float) -> float:
    """About how far the parameter can go, up to `step`; 0 at the end of its range."""
    return next((abs(step) / 2**j for j in range(30) if inside(value + step / 2**j)), 0.0)


def _by_dimension(role: Role) -> Array:
    """p acts through p/m, and through whatever does not grow with it, such as a number of groups."""
    problem, model = role.problem, model_of(role.problem)
    through_ratio = _by_continuous(Role(problem, "m"), model.m) * -model.m / model.p
    shares = {share: share.rounded(model.bound) for share in shares_of(model.bound)}
    held = model if needs_whole_coordinates(model, shares) else unrounded(model, shares)

    def outputs(p: int) -> Array:
        return root_of(problem.with_model(held.replace(p=p, m=Unrounded(model.m * p / model.p)))).outputs

    # A law of β* is drawn anew at each p, which would add noise and no slope.
    for unit in [] if callable(model.beta) else sp.divisors(model.p):
        step, found = unit * math.ceil(model.p / 40 / unit), dict[float, Array]()
        with contextlib.suppress(InvalidInput):
            outputs(model.p + unit)
            for p in range(model.p - 2 * step, model.p + 3 * step, step):
                found |= {model.p / p - 1: outputs(p)} if p > 0 else {}
            return through_ratio - _fitted_slope(found, len(found) - 1) / model.p
    if all(x.split(model.p) == WHOLE for x in (model.bound.augmentation, model.bound.test_augmentation) if x):
        return through_ratio
    raise InvalidInput("the model has no neighbour in p, as its arrays or its draw of β* fix it; use kappa")


def _fitted_slope(outputs: Mapping[float, Array], degree: int) -> Array:
    """The slope at 0 of the polynomial that fits best."""
    powers = np.vander(list(outputs), degree + 1, increasing=True)
    return np.linalg.pinv(powers)[1] @ np.array(list(outputs.values()))
