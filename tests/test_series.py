"""Series, by the order at which their remainders fall; and the closed forms of the squared loss."""

import math

import numpy as np
import pytest
import sympy as sp
from helpers import ROOT, script
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.symbolic.expectations import Expectation

tau, r = sp.symbols("tau r", positive=True)
INFINITE = {"k": math.inf, "average_copies": True}
NOISE, CROP = {"augmentation": ct.Noise(tau)}, {"augmentation": ct.Crop(r)}
CLASSES = {"intercept": True, "offset": 0.4, "class_weights": {1: 2, -1: 1}}
TWO_WAYS = {"augmentation": ct.OneOf([ct.Noise(tau), ct.Linear(0.5)], probabilities=[0.3, 0.7])}
DRAWN = {"augmentation": ct.Noise(stats.Uniform("s", 0, tau))}


def model(**changes):
    return ct.Model(**{"m": 200_000, "p": 100_000, "k": 2, "lam": 0.5, "values": {tau: 0.6, r: 0.3}} | changes)


def moved(start, parameter, value):
    if parameter == "kappa":
        return start.replace(m=round(start.p / value))
    return start.replace(lam=value) if parameter == "lam" else start.replace(values={**start.values, parameter: value})


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.campaign)


@pytest.mark.parametrize(
    ("arguments", "parameter", "terms", "orders"),
    [
        (CROP, "lam", 3, [4, 5, 3, 3]),
        (TWO_WAYS, "lam", 2, [3, 4, 2, 2]),
        (CLASSES, "lam", 2, [3, 4, 2, 2]),
        (
            CROP | {"m": 80, "p": 40, "covariance": 0.5 ** np.abs(np.subtract.outer(range(40), range(40)))},
            "lam",
            2,
            [3, 4, 2, 2],
        ),
        slow(
            NOISE | {"m": 80, "p": 40, "covariance": [0.5, 2] * 20, "beta": np.arange(40) / 30, "penalty": [1, 0] * 20},
            "lam",
            3,
            [4, 5, 3, 3],
        ),
        ({"k": 1}, "kappa", 3, [3] * 4),
        (CROP | {"k": 30}, "kappa", 2, [2] * 4),
        (NOISE | {"loss": "squared"}, "tau", 3, [6] * 4),
        (NOISE, "tau", 2, [4] * 4),
        (CROP | INFINITE, "r", 2, [2] * 4),
        slow(NOISE, "tau", 3, [6] * 4),
        slow(NOISE | INFINITE, "kappa", 3, [3] * 4),
        slow(CROP | CLASSES, "r", 2, [2] * 4),
        slow(DRAWN, "lam", 2, [3, 4, 2, 2]),
        slow(DRAWN, "tau", 2, [4] * 4),
        slow({"augmentation": ct.SignFlip(r)}, "r", 2, [2] * 4),
        slow({"augmentation": ct.SignFlip(r), "keep_original": True}, "lam", 3, [4, 5, 3, 3]),
        slow(NOISE | {"keep_original": True}, "tau", 2, [4] * 4),
        slow(NOISE | {"mixture": ct.Mixture.symmetric(1.5, positive=0.2), "intercept": True}, "kappa", 2, [2] * 4),
        slow({"row_covariance": [[1, 0.5], [0.5, 1]]}, "lam", 2, [3, 4, 2, 2]),
    ],
)
def test_the_remainder_falls_at_the_next_order(arguments, parameter, terms, orders):
    start = model(**arguments)
    found = ct.series(start, parameter, sp.oo if parameter == "lam" else 0, terms).with_numbers()
    assert all(len(found.coefficients(name)) == terms for name in found.outputs)
    gaps = []
    for value in {"lam": (400, 800), "tau": (0.1, 0.05)}.get(parameter, (0.004, 0.002)):
        solution = ct.solve(moved(start, parameter, value))
        gaps.append([number - getattr(solution, name) for name, number in found.evaluate(value).items()])
    assert np.log2(np.divide(*gaps)) == pytest.approx(orders, abs=0.2)


def test_the_users_symbols_stay_and_ours_on_request():
    found = ct.series(model(**NOISE), "lam", sp.oo, 2)
    assert found.overlap.free_symbols == {tau, found.parameter}
    symbols = ct.derive(model(loss="squared")).symbols
    kept = ct.series(model(loss="squared"), "kappa", 0, 1, keep=True)
    assert kept.overlap == symbols["nu"] * symbols["rho"]
    assert r"O\left(" in kept.latex()
    assert ct.series(model(k=1), "kappa", 0, 1, keep=["rho"]).overlap == symbols["rho"]


def test_a_kink_that_the_scores_do_not_reach_does_not_matter():
    found = ct.series(model(loss="hinge"), "lam", sp.oo)
    assert len(found.coefficients("overlap")) == 1
    assert found.evaluate(100)["train_risk"] == pytest.approx(ct.solve(model(loss="hinge", lam=100)).train_risk)


@pytest.mark.parametrize(
    ("arguments", "parameter", "words"),
    [
        (NOISE | {"loss": "hinge"}, tau, "kink"),
        ({"l1": 0.1}, "kappa", "lasso"),
        ({"m": 100_000}, "lam", "no power series at"),
        ({"augmentation": ct.Noise(tau ** sp.Rational(1, 4))}, tau, "power 1/2"),
        ({"labels": "sign"}, "kappa", "link"),
        ({"p": 4, "covariance": [1, 2] * 2}, "kappa", "with arrays"),
        ({}, "k", "not covered"),
    ],
)
def test_a_series_that_does_not_exist_is_refused(arguments, parameter, words):
    with pytest.raises(ct.NotCovered, match=words):
        ct.series(model(**arguments), parameter, 0)


def test_weak_noise_is_the_ridge_that_the_gallery_derives():
    entry = script("derivations/weak_noise.py")
    noisy, rate = entry.model.replace(values={"tau": 0.01}), entry.per_unit_variance(entry.model)
    assert ct.derive(noisy).evaluate(entry.extra_ridge(noisy), ct.solve(noisy)) == pytest.approx(rate * 1e-4, rel=1e-3)
    squared = entry.model.replace(loss="squared", values={"tau": 0.7})
    extra = ct.derive(squared).evaluate(entry.extra_ridge(squared), ct.solve(squared))
    ridge = squared.replace(augmentation=None, lam=squared.lam + extra)
    assert ct.solve(squared).variance == pytest.approx(ct.solve(ridge).variance)
    assert (ROOT / "derivations" / "weak_noise.tex").read_text() == entry.document()


@pytest.mark.parametrize(
    ("arguments", "degree"), [({}, None), (NOISE | INFINITE, None), (CROP, 3), ({"augmentation": ct.SignFlip(r)}, 4)]
)
def test_the_closed_form_is_the_solution(arguments, degree):
    found = ct.derive(model(loss="squared", **arguments)).solution()
    assert (found.polynomial and sp.degree(found.polynomial, found.root)) == degree
    assert found.latex()

    @settings(max_examples=4, deadline=None, derandomize=True)
    @given(st.floats(0.01, 10), st.sampled_from([0.1, 0.5, 4]))
    def check(lam, kappa):
        other = model(loss="squared", lam=lam, m=round(100_000 / kappa), **arguments)
        solution = ct.solve(other)
        if degree:
            polynomial = sp.Poly(found.polynomial, found.root)
            roots = np.roots(ct.derive(other).evaluate(polynomial.all_coeffs(), solution))
            roots = [{found.root: x.real} for x in roots if abs(x.imag) < 1e-9]
            (at,) = (x for x in roots if min(ct.derive(other).evaluate(found.positive, solution, x)) > 0)
        # Every unknown is spoilt, so that no formula can draw on the solution.
        values = dict.fromkeys(solution.parameters, 1e9) | (at if degree else {})
        assert ct.derive(other).evaluate(found.variance, solution, values) == pytest.approx(solution.variance)

    check()
    solution = ct.solve(model(loss="squared", **arguments))
    assert found.evaluate() == pytest.approx({name: getattr(solution, name) for name in found.outputs})


@pytest.mark.parametrize(
    "arguments",
    [
        NOISE | {"keep_original": True},
        CROP | {"offset": -0.6, "intercept": True, "labels": "probit"},
        {"offset": 0.8, "class_weights": {1: 0.5, -1: 2}, "intercept": True},
        {"signal": None, "mixture": ct.Mixture.symmetric(0.7, positive=0.2), "intercept": True, "k": {1: 3, -1: 1}},
        INFINITE | {"augmentation": ct.OneOf([ct.Noise(0.8), None])},
    ],
)
def test_rows_of_any_fixed_types_have_a_closed_form(arguments):
    squared = model(loss="squared", **arguments)
    found, solution = ct.derive(squared).solution(), ct.solve(squared)
    assert found.evaluate() == pytest.approx({name: getattr(solution, name) for name in found.outputs}, rel=1e-8)
    assert not found.variance.has(Expectation)


def test_copies_that_draw_their_types_have_no_closed_form():
    with pytest.raises(ct.NotCovered, match="draw their types"):
        ct.derive(model(loss="squared", augmentation=ct.OneOf([ct.Noise(0.8), None]))).solution()


def test_numbers_let_longer_equations_be_eliminated_from():
    both = model(loss="squared", augmentation=ct.Compose(ct.SignFlip(r), ct.Noise(tau)))
    with pytest.raises(ct.TooLarge, match="subs"):
        ct.derive(both).solution()
    found = ct.derive(both).subs(r=0.3, tau=0.6, k=2, kappa=0.5, lam=0.5).solution()
    assert found.evaluate()["variance"] == pytest.approx(ct.solve(both).variance)
    with pytest.raises(ct.NotCovered, match="squared loss"):
        ct.derive(model()).solution()
