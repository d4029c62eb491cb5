"""Symbols by name, `subs`, derivatives of expectations, and their numbers."""

import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.symbolic.expectations import Average, Expectation
from cgmt_theory.symbolic.notation import tex

tau, a, b = sp.symbols("tau a b", positive=True)
INFINITE = {"k": math.inf, "average_copies": True}
TWO_WAYS = ct.OneOf([ct.Noise(tau), ct.Linear(b)], probabilities=[a, 1 - a])


def model(**changes):
    return ct.Model(**{"m": 200, "p": 100, "k": 2, "lam": 0.5, "values": {tau: 0.6, a: 0.3, b: 1.3}} | changes)


def expectations(derivation):
    whole = sp.Tuple(*(x.rhs for x in derivation.equations), *derivation.outputs.values())
    return sorted(whole.atoms(Average), key=sp.default_sort_key)


def assert_derivatives(derivation, solution, expressions, symbol, explicit=True):
    slopes = [sp.diff(x, symbol) for x in expressions]
    assert sp.Tuple(*slopes).has(sp.Derivative) != explicit
    at = derivation.evaluate(symbol, solution)
    above, below = (np.array(derivation.evaluate(expressions, solution, {symbol: at * x})) for x in (1.001, 0.999))
    differences = (above - below) / (0.002 * at)
    assert np.abs(differences).max() > 1e-4
    assert derivation.evaluate(slopes, solution) == pytest.approx(differences, abs=2e-5 * np.abs(differences).max())
    return slopes


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.campaign)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"k": 1, "labels": "sign"}, "q V mu rho"),
        ({"augmentation": ct.Noise(tau)}, "q_C q_D V_C V_D mu rho"),
        ({"augmentation": TWO_WAYS, **INFINITE}, "q_D V_C a b"),
        ({"augmentation": TWO_WAYS, "k": 1}, "q_D a b"),
        ({"intercept": True, "offset": a, "class_weights": {1: b, -1: 1}}, "beta_0 a b"),
        ({"loss": lambda u: sp.log(1 + sp.exp(-b * u))}, "b"),
        ({"augmentation": ct.Linear(stats.Uniform("s", a, b)), **INFINITE}, "a b"),
        ({"mixture": ct.Mixture.symmetric(1.5, positive=0.2), "intercept": True}, "mu_1 mu_2 q"),
        slow({"augmentation": TWO_WAYS}, "q_C q_D V_C V_D a b"),
        slow({"augmentation": ct.Noise(tau), "keep_original": True}, "q_C q_D V_C V_D"),
        slow({"augmentation": ct.Linear(stats.Beta("s", 3 + a, 3 + b)), **INFINITE}, "a b"),
        slow({"augmentation": ct.Linear(stats.LogNormal("s", a, b / 5)), **INFINITE}, "a b"),
        slow({"row_covariance": [[1, 0.5], [0.5, 1]]}, "q V mu rho chi_1 delta_1"),
        slow({"augmentation": ct.SignFlip(0.2), "keep_original": True, "k": 1}, "q_1 q_2 V_1 mu_1 rho"),
    ],
)
def test_derivatives_agree_with_differences(arguments, names):
    derivation, solution = ct.derive(model(**arguments)), ct.solve(model(**arguments))
    for name in names.split():
        (symbol,) = {x for x in sp.Tuple(*expectations(derivation)).free_symbols if x.name == name}
        slopes = assert_derivatives(derivation, solution, expectations(derivation), symbol)
        assert all(isinstance(x, Expectation) and tex(x) for x in slopes if x != 0)


@pytest.mark.parametrize("size", [{}, INFINITE])
def test_second_derivatives(size):
    noisy = model(augmentation=ct.Noise(tau), **size)
    derivation, solution = ct.derive(noisy), ct.solve(noisy)
    gradient = next(x.rhs for x in derivation.equations if x.lhs == derivation.symbols["qhat_C"])
    variance, step = derivation.symbols["q_D"], derivation.symbols["V_C"]
    assert_derivatives(derivation, solution, [gradient.diff(variance)], step)
    (twice,) = assert_derivatives(derivation, solution, [gradient.diff(step)], step)
    assert derivation.evaluate(gradient.diff(step, 2), solution) == pytest.approx(derivation.evaluate(twice, solution))


@pytest.mark.campaign
def test_many_copies_are_sampled():
    many = model(p=500, k=30, lam=0.01, augmentation=ct.Crop(0.2))
    derivation, solution = ct.derive(many), ct.solve(many)
    gradient, variance = derivation.equations[6].rhs, derivation.symbols["q_C"]
    by_differences = derivation.evaluate(sp.Derivative(gradient, variance), solution)
    assert derivation.evaluate(gradient.diff(variance), solution) == pytest.approx(by_differences, rel=2e-3)


def test_a_kink_leaves_the_derivative_unevaluated_but_with_its_number():
    hinge = model(loss="hinge", k=1)
    derivation = ct.derive(hinge)
    assert_derivatives(derivation, ct.solve(hinge), expectations(derivation), derivation.symbols["q"], explicit=False)


def test_no_derivative_is_silently_zero():
    derivation = ct.derive(model(label_noise=a))
    for symbol in (a, derivation.symbols["k"]):
        assert sp.diff(derivation.equations[4].rhs, symbol).has(sp.Derivative)
    assert_derivatives(derivation, ct.solve(model(label_noise=a)), expectations(derivation), a, explicit=False)


@pytest.mark.parametrize("arguments", [{"covariance": [1, 2] * 50}, {"l1": 0.1}, {"loss": "squared"}])
def test_the_printed_equations_hold_at_the_solution(arguments):
    noisy = model(augmentation=ct.Noise(0.5), **arguments)
    derivation, solution = ct.derive(noisy), ct.solve(noisy)
    assert derivation.evaluate([x.rhs - x.lhs for x in derivation.equations], solution) == pytest.approx(
        [0] * 10, abs=1e-7
    )
    for name, output in derivation.outputs.items():
        assert derivation.evaluate(output, solution) == pytest.approx(getattr(solution, name))


def test_evaluate_names_what_is_wrong():
    derivation, solution = ct.derive(model()), ct.solve(model())
    for expression, words in [(sp.Symbol("z"), "no number for z"), (derivation.equations[0], "rhs")]:
        with pytest.raises(ct.InvalidInput, match=words):
            derivation.evaluate(expression, solution)
    with pytest.raises(ct.InvalidInput, match="not this derivation's"):
        ct.derive(ct.Noise(1)).evaluate(1, solution)


def test_symbols_by_name():
    derivation = ct.derive(ct.Noise(tau))
    assert derivation.symbols["q_C"] == derivation.equations[1].lhs
    assert derivation.symbols["tau"] == tau
    assert "q" not in derivation.symbols
    with pytest.raises(ct.InvalidInput, match="did you mean 'kappa'"):
        derivation.symbols["kapa"]
    assert derivation.equations[2].subs(tau, 0) == sp.Eq(derivation.symbols["q_D"], 0, evaluate=False)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from([0, 0.25, 2]), st.sampled_from([0.3, 2]), st.integers(1, 4), st.sampled_from([0.25, 2]))
def test_subs_keeps_a_changed_lagrangian_and_solves_to_what_it_prints(scale, lam, k, kappa):
    problem = ct.lagrangian(model(augmentation=ct.Noise(tau), loss="squared"))
    derivation = ct.derive(problem + b * problem.beta.T * problem.beta / 2)
    found = derivation.subs(tau, scale).subs({b: 1}, lam=lam, k=k, kappa=kappa, rho=2)
    assert len(found.equations) == (10 if scale else 6)
    shown = {x.name for x in sp.Tuple(*found.equations, *found.definitions.values()).free_symbols}
    assert shown.isdisjoint({"tau", "b", "lambda", "k", "kappa", "rho"})
    same = model(m=round(100 / kappa), k=k, lam=lam + 1, signal=2, augmentation=ct.Noise(scale), loss="squared")
    assert ct.solve(found).variance == pytest.approx(ct.solve(same).variance)


def test_subs_takes_expressions_and_our_letters():
    derivation = ct.derive(model(augmentation=ct.Compose(ct.Crop(0.2), ct.Noise(tau)))).subs(r=a, lam=tau**2)
    assert derivation.definitions[derivation.symbols["G"]].subs(a, 0).free_symbols == {
        tau, derivation.symbols["Vhat_C"], derivation.symbols["Vhat_D"]
    }  # fmt: skip
    same = model(augmentation=ct.Compose(ct.Crop(0.3), ct.Noise(0.6)), lam=0.36)
    assert ct.solve(derivation).overlap == pytest.approx(ct.solve(same).overlap)
    fixed = derivation.subs(tau=0.5, k=3, kappa=2, rho=2)
    assert r"\frac{1}{4}" in fixed.latex()
    assert fixed.document()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"taus": 0}, "did you mean 'tau'"),
        ({"q_C": 0}, "an unknown"),
        ({"lam": -1}, "at least 0"),
        ({"tau": "0"}, "number"),
    ],
)
def test_subs_names_what_is_wrong(values, words):
    with pytest.raises(ct.InvalidInput, match=words):
        ct.derive(ct.Noise(tau)).subs(**values)


def test_probabilities_that_do_not_sum_to_one_have_no_expectation():
    model = ct.Model(m=60, p=40, k=2, lam=0.5, augmentation=ct.OneOf([ct.Noise(1), None]))
    derivation = ct.derive(model)
    with pytest.raises(ct.InvalidInput, match="sum to 1"):
        derivation.evaluate(derivation.outputs["train_loss"], ct.solve(model), {"pi_1": 0.6})
