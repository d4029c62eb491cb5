"""The equations that a derivation displays are the ones that are solved, and every step leads to the numbers."""

import math
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, correlated, outputs
from plain import Plain
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.basics.frozen import Frozen
from cgmt_theory.symbolic import System
from cgmt_theory.symbolic import symbols as s
from cgmt_theory.symbolic.problem import Stage

P = 24
tau, t = sp.symbols("tau t")
CROP, NOISE, FLIP = ct.Crop(0.25), ct.Noise(0.6), ct.SignFlip(0.25)
INFINITE = {"k": math.inf, "average_copies": True}
RAMP = np.linspace(0.5, 1.5, P)
TILTED = {"signal": None, "beta": 4 * (RAMP - 0.9)}
EQUAL = [[1, 0.4], [0.4, 1]]
CLUSTERS = {"signal": None, "mixture": ct.Mixture([RAMP / 8, -RAMP[::-1] / 6], [1, -1], [0.3, 0.7], [1, RAMP])}
SYMMETRIC = {"signal": None, "mixture": ct.Mixture.symmetric(0.8, positive=0.3)}
SOMETIMES = ct.OneOf([NOISE, None], probabilities=[0.3, 0.7])


def model_of(**changes):
    return ct.Model(**{"m": 36, "p": P, "k": 2, "lam": 0.8, "signal": 1.5, "augmentation": CROP} | changes)


EXACT = {
    "plain": {"augmentation": None, "k": 1},
    "three copies": {"k": 3},
    "flips": {"augmentation": FLIP, "covariance": 1.3, "test_covariance": 2.0},
    "permutations": {"augmentation": ct.Permutation(4, 0.5), "penalty": 0.3},
    "all flipped": {"augmentation": ct.SignFlip(1), "intercept": True, "offset": 1.0},
    "symbols": {"augmentation": ct.Noise(10 ** (-t / 20)), "lam": tau**2, "values": {t: 6, tau: 0.9}},
    "non-linear": {"augmentation": ct.Coordinatewise(lambda x: sp.tanh(x + stats.Normal("e", 0, 1) / 2))},
    "probit": {"labels": "probit", "label_noise": 0.1, "loss": "exponential", "lam": 2},
    "lasso": {"l1": 0.2},
    "lasso on arrays": {"l1": 0.2, "covariance": RAMP, **TILTED},
    "dense": {"covariance": correlated(P), **TILTED, "test_covariance": RAMP},
    "squared": {"loss": "squared", "k": 3},
    "squared, weighted": {"loss": "squared", "weights": 5, "k": 1, "augmentation": None},
    "block weights": {"weights": np.tile([0.5, 1, 1.5], 12)[:, None]},
    "row weights": {"weights": [0.5, 1.5]},
    "infinite": INFINITE,
    "infinite, squared": INFINITE | {"loss": "squared"},
    "infinite, lasso": INFINITE | {"l1": 0.1, "augmentation": SOMETIMES},
    "infinite, tied": INFINITE | {"augmentation": ct.OneOf([FLIP, None])},
    "kept": {"keep_original": True},
    "one of": {"augmentation": SOMETIMES},
    "each": {"augmentation": ct.Each([NOISE, CROP])},
    "drawn noise": {"augmentation": ct.Noise(stats.Uniform("s", 0.3, 0.8))},
    "drawn scale": {"augmentation": ct.Linear(stats.Uniform("a", 0.8, 1.2))},
    "kept, flips": {"augmentation": FLIP, "keep_original": True},
    "kept, permutations": {"augmentation": ct.Permutation(4), "keep_original": True, **TILTED},
    "flips at times": {"augmentation": ct.OneOf([FLIP, None], probabilities=[0.3, 0.7])},
    "permutations at times": {"augmentation": ct.OneOf([ct.Permutation(4), None])},
    "own labels": {"augmentation": None, "row_covariance": EQUAL},
    "own labels, offset": {"augmentation": None, "row_covariance": EQUAL, "offset": -0.7, "intercept": True},
    "intercept": {"intercept": True, "offset": -1.0},
    "offset": {"offset": 0.8},
    "class weights": {"offset": -1.0, "class_weights": "balanced", "intercept": True},
    "k by class": {"offset": -1.0, "k": {1: 2, -1: 1}, "average_copies": True},
    "mixture": SYMMETRIC | {"intercept": True, "k": {1: 2, -1: 1}},
    "mixture of arrays": CLUSTERS | {"class_weights": {1: 2, -1: 1}},
    "test copies": {"test_augmentation": NOISE, "test_copies": 3},
    "mixup": INFINITE | {"augmentation": ct.Mixup(0.4), "offset": 0.5},
    "mixup by coordinate": INFINITE | SYMMETRIC | {"augmentation": ct.Mixup(1, coordinatewise=True), "intercept": True},
}
SAMPLED = {
    "cutout": {"augmentation": ct.Cutout(3)},
    "mirror": {"augmentation": ct.OneOf([ct.Mirror(), None], probabilities=[0.2, 0.8]), **TILTED},
    "shifts": {"augmentation": ct.Shift(pixels=1, shape=(P,)), **TILTED},
    "unequal rows": {"augmentation": None, "row_covariance": [[1, -0.3], [-0.3, 1.5]]},
    "mixed labels": {"augmentation": None, "row_covariance": EQUAL, "label_mix": [0.5, 0.5]},
}


def assert_displayed_is_solved(subject, accuracy=3e-6, tolerance=None):
    derivation, solution = ct.derive(subject), ct.solve(subject, tolerance=tolerance)
    plain = Plain(derivation, solution.parameters)
    assert len(derivation.equations) == len(solution.parameters) >= 4
    for equation in derivation.equations:
        left, right = plain(equation.lhs), plain(equation.rhs)
        assert np.abs(left - right).max() < accuracy * (np.abs(left).max() or 1), equation.lhs
    for name, output in derivation.outputs.items():
        assert plain(output) == pytest.approx(getattr(solution, name), rel=accuracy, abs=1e-12), name


@pytest.mark.parametrize("kind", EXACT)
def test_the_displayed_equations_hold_at_the_solution(kind):
    assert_displayed_is_solved(model_of(**EXACT[kind]))


@pytest.mark.parametrize("kind", SAMPLED)
def test_the_displayed_equations_of_sampled_blocks_hold_to_their_accuracy(kind):
    # One entry of a matrix is noisier than the outputs, which average them.
    assert_displayed_is_solved(model_of(**SAMPLED[kind]), 1e-3, tolerance=2e-4)


def test_the_displayed_equations_of_a_changed_lagrangian_hold_at_its_solution():
    problem, a = ct.lagrangian(model_of()), sp.MatrixSymbol("a", P, 1)
    assert_displayed_is_solved(problem.add(a.T * problem.beta + problem.u.T * problem.u / 10, {a: -RAMP}))


def test_the_displayed_equations_fail_at_the_solution_of_a_nearby_model():
    derivation = ct.derive(model_of())
    plain = Plain(derivation, ct.solve(model_of(m=37)).parameters)
    assert sum(abs(plain(x.rhs) / plain(x.lhs) - 1) > 0.01 for x in derivation.equations) == 5


def corrupted(step):
    """With λ doubled in an optimization, or κ in the equations that follow."""
    if isinstance(step, System):
        return step.mapped(lambda x: x.xreplace({s.kappa: 2 * s.kappa}), step.stage, step.reason)
    definitions = Frozen({name: x.xreplace({s.lam: 2 * s.lam}) for name, x in step.definitions.items()})
    return replace(step, expression=step.expression.xreplace({s.lam: 2 * s.lam}), definitions=definitions)


ROUTES = ["three copies", "lasso", "dense", "squared", "infinite", "infinite, squared", "mixup"]


@pytest.mark.parametrize("kind", ROUTES)
def test_a_corrupted_step_gives_the_numbers_of_the_model_that_it_then_describes(kind):
    model = model_of(**EXACT[kind])
    solution, stronger, smaller = map(ct.solve, (model, model.replace(lam=1.6), model.replace(m=18)))
    assert min(abs(x.variance / solution.variance - 1) for x in (stronger, smaller)) > 0.1
    for step in ct.derive(model).steps:
        assert_same(ct.solve(step), solution)
        assert_same(ct.solve(corrupted(step)), smaller if isinstance(step, System) else stronger)


def test_those_routes_pass_through_every_stage():
    assert {step.stage for kind in ROUTES for step in ct.derive(model_of(**EXACT[kind])).steps} == set(Stage)


def test_the_solver_reads_the_definitions_and_outputs_of_explicit_traces():
    system = ct.derive(model_of()).system
    solution, ridge = ct.solve(system), {s.lam: 2 * s.lam}
    renamed = replace(system, scalars=Frozen({name: x.xreplace(ridge) for name, x in system.scalars.items()}))
    assert_same(ct.solve(renamed), model_of(lam=1.6), names=("overlap", "variance", "train_loss"))
    halved = replace(system, statistics=system.statistics._replace(overlap=system.statistics.overlap / 2))
    assert ct.solve(halved).overlap == pytest.approx(solution.overlap / 2, rel=1e-9)
    assert ct.solve(halved).test_error > solution.test_error + 0.01


def test_the_solver_reads_the_law_that_each_expectation_carries():
    system = ct.derive(model_of(k=3)).system
    (law,) = {x.law for x in system.averages}
    hinged = system.mapped(lambda x: x.xreplace({law.loss: model_of(loss="hinge").loss}), system.stage, "")
    assert_same(ct.solve(hinged), model_of(k=3, loss="hinge"), rel=1e-6)
    fewer = system.mapped(lambda x: x.xreplace({law: law.xreplace({s.k: sp.S(2)})}), system.stage, "")
    assert_same(ct.solve(fewer), model_of(k=2), names=("overlap", "variance"))


def test_a_derivation_from_the_auxiliary_problem_solves_what_it_was_given():
    problem = ct.lagrangian(model_of())
    for changed in (ct.auxiliary(problem + problem.beta.T * problem.beta * 0.4), corrupted(ct.auxiliary(problem))):
        assert_same(ct.solve(ct.derive(changed)), model_of(lam=1.6))


def test_a_weight_is_in_the_printed_curvature():
    model = ct.Model(m=200, p=120, lam=0.1, signal=4, loss="squared", weights=5)
    derivation = ct.derive(model)
    printed = Plain(derivation, ct.solve(model).parameters)(derivation.equations[5].rhs)
    assert printed == pytest.approx(5 / (0.6 * (1 + 5 / (0.1 + printed))), rel=1e-7)
    assert printed == pytest.approx(3.47, abs=0.005)


def test_a_surrogate_prints_the_moments_of_the_features_that_it_stands_for():
    model = model_of(augmentation=ct.Coordinatewise(lambda x: x**3 / 4), distribution="uniform").surrogate()
    derivation, solution = ct.derive(model), ct.solve(model)
    plain = Plain(derivation, solution.parameters)
    (step,) = (x.rhs for x in derivation.equations if x.lhs.name == "V_C")
    second_moment = 27 / 112  # E x⁶/16, for x uniform on ±√3
    assert plain(step) == pytest.approx(second_moment / (0.8 + second_moment * solution.parameters["Vhat_C"]), rel=1e-9)


def test_the_users_expressions_stand_in_place_of_our_symbols():
    derivation = ct.derive(model_of(lam=tau**2, augmentation=ct.Noise(10 ** (-t / 20))))
    shown = sp.Tuple(*derivation.equations, *derivation.definitions.values(), *derivation.outputs.values())
    assert shown.has(tau**2, t) and not shown.has(s.lam) and t in shown.free_symbols
    assert t in sp.Tuple(*ct.derive(ct.Noise(10 ** (-t / 20))).equations).free_symbols


@pytest.mark.parametrize(
    "changes",
    [
        {"dependence": ct.Autoregressive(0.9)},
        {"augmentation": ct.Permutation(4), "l1": 0.1},
        {"covariance": correlated(P), "l1": 0.1},
        {"augmentation": ct.Mixup(1)},
        {"augmentation": ct.Shift(pixels=1, shape=(P,)), **INFINITE},
        {"augmentation": ct.Mixup(1), "loss": "hinge", **INFINITE},
    ],
)
def test_derive_and_solve_refuse_alike(changes):
    messages = []
    for job in (ct.derive, ct.solve):
        with pytest.raises(ct.NotCovered) as refusal:
            job(model_of(**changes))
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    "augmentation", [FLIP, ct.Permutation(4, 0.5), ct.Each([NOISE, CROP]), ct.Linear(stats.Uniform("a", 0.5, 1.5))]
)
def test_training_and_test_may_share_one_augmentation(augmentation):
    model = model_of(augmentation=augmentation, test_augmentation=augmentation, test_copies=2)
    assert_same(ct.solve(ct.derive(model)), model.replace(covariance=np.ones(P)))
    assert_same(model, model_of(augmentation=augmentation), names=("train_loss", "train_risk"))


def test_random_signs_on_coordinates_that_training_flips_leave_a_test_score_as_it_is():
    plain, flipped = (ct.solve(model_of(augmentation=FLIP, test_augmentation=x)) for x in (None, FLIP))
    assert (flipped.overlap, flipped.variance) == pytest.approx((plain.overlap, plain.variance), rel=1e-7)


def test_mixup_takes_a_test_augmentation():
    model = model_of(augmentation=ct.Mixup(0.4), **INFINITE)
    plain, noisy = ct.solve(model), ct.solve(model.replace(test_augmentation=NOISE, test_copies=3))
    assert (noisy.overlap, noisy.variance) == pytest.approx((plain.overlap, plain.variance * (1 + 0.36 / 3)), rel=1e-6)


def test_infinitely_many_copies_are_the_limit_of_a_changed_lagrangian():
    model = ct.Model(m=200, p=160, k=4, lam=0.1, signal=4, augmentation=ct.Crop(0.3), average_copies=True)
    problem = ct.lagrangian(model)
    curve = ct.curve(problem + problem.beta.T * problem.beta / 2, k=[1e3, 1e6, math.inf])
    assert curve.variance[:2] == pytest.approx([1.865, 1.881], abs=1e-3)
    assert outputs(curve.solutions[2]) == pytest.approx(outputs(curve.solutions[1]), rel=3e-5)
