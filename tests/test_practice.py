"""Copies of several types, classes, mixup and test-time augmentation: against identities, and against fits."""

import contextlib
import math

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, assert_within_errors, correlated, outputs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import binom, norm
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.kernels.counts import _binomial_rule
from cgmt_theory.model.outputs import ALL_OUTPUTS
from cgmt_theory.solver import scores

BASE = ct.Model(m=200, p=160, k=4, lam=0.3, signal=4)
RARE = ct.Model(m=250, p=160, k=3, lam=0.3, mixture=ct.Mixture.symmetric(2, positive=0.25), intercept=True)
INFINITE = {"k": math.inf, "average_copies": True}
SHARES = st.floats(0.05, 0.95)


def sometimes(augmentation, probability=0.5):
    return ct.OneOf([augmentation, None], [probability, 1 - probability])


FITTED = {
    "kept, squared hinge": BASE.replace(augmentation=ct.Crop(0.4), keep_original=True, loss="squared_hinge"),
    "each": BASE.replace(augmentation=ct.Each(ct.Noise(1), ct.Linear(-0.5)), labels="probit"),
    "drawn crop": BASE.replace(augmentation=ct.Crop(stats.Uniform("r", 0, 0.9))),
    "flips, kept": BASE.replace(augmentation=ct.SignFlip(0.4), keep_original=True),
    "permutations, sometimes": BASE.replace(augmentation=sometimes(ct.Permutation(8), 0.7), label_noise=0.1),
    "own labels": BASE.replace(m=100, row_covariance=0.4 + 0.6 * np.eye(4), intercept=True, offset=1),
    "own labels, exponential": BASE.replace(m=40, k=8, lam=0.1, row_covariance=(1 + np.eye(8)) / 2, loss="exponential"),
    "copies by class": RARE.replace(k={1: 6, -1: 2}, augmentation=ct.Noise(1)),
    "class weights": RARE.replace(class_weights="balanced", augmentation=ct.Crop(0.3), l1=0.05),
    "three clusters": RARE.replace(
        mixture=ct.Mixture([1.5, -0.5, -1], [1, -1, -1], [0.3, 0.3, 0.4], [correlated(160), 0.5, 2]),
        augmentation=sometimes(ct.Noise(1)),
    ),
    "tested": BASE.replace(test_augmentation=sometimes(ct.Crop(0.7)), test_copies=2),
    "tested, classes": RARE.replace(test_augmentation=ct.Noise(stats.Uniform("s", 0, 3)), test_copies=2),
    "mixup, classes": RARE.replace(m=100, p=80, lam=0.05, augmentation=ct.Mixup(1), **INFINITE),
}


@pytest.mark.parametrize("name", FITTED)
def test_theory_agrees_with_fits(name):
    model = FITTED[name]
    theory = ct.solve(model)
    fits = ct.simulate(model.replace(k=60) if model.k == math.inf else model, 20, seed=7, workers=1)
    assert theory.rel_error <= 1e-6
    for output in ("overlap", "variance", "train_loss", "intercept", "test_error", "balanced_error"):
        allowed = 4 * getattr(fits.stderr, output) + 0.01 * abs(getattr(theory, output))
        assert getattr(fits, output) == pytest.approx(getattr(theory, output), abs=allowed), output


@settings(max_examples=6)
@given(SHARES, SHARES, st.integers(2, 40))
def test_a_choice_among_equal_laws_is_that_law(share, probability, k):
    choice = ct.OneOf(
        [ct.Noise(share), ct.Compose(ct.Noise(0.6 * share), ct.Noise(0.8 * share))], [probability, 1 - probability]
    )
    assert_same(BASE.replace(k=k, augmentation=choice), BASE.replace(k=k, augmentation=ct.Noise(share)))


@settings(max_examples=6)
@given(st.floats(0.2, 2), SHARES)
def test_a_strength_with_two_values_is_a_choice(scale, probability):
    drawn = ct.Noise(stats.Bernoulli("s", probability, scale, 0))
    assert_same(BASE.replace(augmentation=drawn), BASE.replace(augmentation=sometimes(ct.Noise(scale), probability)))


@pytest.mark.parametrize("augmentation", [sometimes(ct.Crop(0.5)), ct.Noise(stats.Uniform("s", 0, 2))])
def test_infinitely_many_copies_of_several_types_are_the_limit_of_many(augmentation):
    model = BASE.replace(augmentation=augmentation, lam=0.05, **INFINITE)
    assert_same(model, model.replace(k=10**6), rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_one_copy_of_either_type_is_a_mixture_of_two_covariances(loss):
    model = RARE.replace(m=30, k=1, lam=1e-3, loss=loss, mixture=ct.Mixture([2, -2], [1, -1]), intercept=False)
    clusters = ct.Mixture([2, 2, -2, -2], [1, 1, -1, -1], covariances=[1, 2, 1, 2])
    names = ("train_risk", "overlap")
    assert_same(model.replace(augmentation=sometimes(ct.Noise(1))), model.replace(mixture=clusters), 1e-6, names)
    assert ct.solve(model.replace(k=2, augmentation=sometimes(ct.Noise(0.3)))).rel_error < 1e-6


def test_rows_that_share_nothing_are_more_rows():
    assert_within_errors(BASE.replace(row_covariance=np.eye(4)), BASE.replace(m=800, k=1))


@settings(max_examples=6)
@given(st.integers(1, 9), st.integers(1, 9))
def test_duplicates_of_a_class_are_its_weight(positive, negative):
    copied, weighted = (
        RARE.replace(k={1: positive, -1: negative}),
        RARE.replace(k=1, class_weights={1: positive, -1: negative}),
    )
    assert_same(copied, weighted, names=("overlap", "variance", "intercept", "balanced_error"))


@settings(max_examples=6)
@given(st.floats(-2, 2))
def test_negating_the_offset_swaps_the_classes(offset):
    first, second = (ct.solve(BASE.replace(offset=x, intercept=True)) for x in (offset, -offset))
    assert first.intercept == pytest.approx(-second.intercept, abs=1e-8)
    assert first.class_errors[1] == pytest.approx(second.class_errors[-1], rel=1e-7)


@given(st.floats(-3, 3), st.floats(0.1, 50), st.sampled_from([0, 0.1]))
def test_the_truth_errs_on_sign_labels_only_by_their_noise(offset, signal, noise):
    solution = ct.solve(BASE.replace(k=1, labels="sign", offset=offset, signal=signal, label_noise=noise))
    assert solution.test_error - solution.excess_error == pytest.approx(noise, abs=1e-13)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("nothing", [{"lam": 1e12}, {"l1": 1e3}, {"augmentation": ct.Crop(1.0)}])
def test_with_no_coefficient_left_the_intercept_fits_the_share_of_positives(nothing, k, loss):
    solution = ct.solve(RARE.replace(k=k, loss=loss, augmentation=ct.Crop(0.3) if k > 1 else None).replace(**nothing))
    assert solution.intercept == pytest.approx(math.log(1 / 3) if loss == "logistic" else -0.5, rel=1e-7)
    assert solution.test_error == pytest.approx(0.25)


@pytest.mark.parametrize("changes", [{"class_weights": "balanced"}, {"mixture": ct.Mixture.symmetric(2)}])
def test_balanced_classes_between_the_kinks_of_the_hinge_leave_the_intercept_open(changes):
    with pytest.raises((ct.NoMinimiser, ct.NotConverged), match="kink"):
        ct.solve(RARE.replace(loss="hinge", lam=1e4, **changes))
    assert ct.solve(RARE.replace(loss="hinge", **changes)).rel_error < 1e-6


def test_an_intercept_and_an_offset_move_the_threshold():
    """At no signal and an offset that leaves one positive in ten, Candès and Sur's formula gives this ratio."""
    z, weights = np.polynomial.hermite_e.hermegauss(200)
    t = np.linspace(0, 3, 3001)[:, None]
    squares = 0.1 * np.maximum(t - z, 0) ** 2 + 0.9 * np.maximum(-t - z, 0) ** 2
    model = ct.Model(m=1000, p=10, signal=0, offset=math.log(1 / 9), intercept=True)
    assert ct.threshold(model) == pytest.approx((squares @ weights).min() / weights.sum(), rel=1e-3)


@pytest.mark.parametrize(("separation", "positive"), [(1.5, 0.2), (4, 0.1), (0.3, 0.4)])
def test_the_threshold_of_two_classes_with_an_intercept(separation, positive):
    """The least E(Z − t·(θ + Z′) − b·y)₊², over the weight t of the mean's direction and the intercept b."""

    def squares(point):
        means, deviation = -point[0] * math.sqrt(separation) - np.array([1, -1]) * point[1], math.hypot(1, point[0])
        z = means / deviation
        return deviation**2 * ((1 + z * z) * norm.cdf(z) + z * norm.pdf(z)) @ [positive, 1 - positive]

    model = RARE.replace(k=1, mixture=ct.Mixture.symmetric(separation, positive=positive))
    assert ct.threshold(model) == pytest.approx(minimize(squares, [1, 0], tol=1e-10).fun, rel=1e-6)


def test_unpenalised_mixup_has_one_minimiser_while_the_rows_span_the_features():
    model = BASE.replace(augmentation=ct.Mixup(1), lam=0, **INFINITE)
    assert ct.threshold(model) == pytest.approx(1) and ct.solve(model).rel_error < 1e-7
    with pytest.raises(ct.NoMinimiser, match="unique"):
        ct.solve(model.replace(p=400))


@given(st.integers(1, 10**6), SHARES, st.floats(0.5, 50))
def test_the_rule_for_a_count_sums_a_smooth_function(trials, share, offset):
    counts = np.arange(trials + 1)
    found = sum(weight * math.log(count + offset + 1) for count, weight in _binomial_rule(trials, share, 13))
    assert found == pytest.approx(binom.pmf(counts, trials, share) @ np.log(counts + offset + 1), rel=1e-7)


def test_a_limit_that_fits_of_this_size_do_not_follow_says_so():
    model = RARE.replace(class_weights="balanced", lam=1e4)
    assert "swamps the scores" in ct.solve(model).caveat
    assert not ct.solve(model.replace(lam=1)).caveat


def test_tuning_stays_where_the_fitted_intercept_is_steady():
    model = RARE.replace(m=600, p=60, k=1, class_weights="balanced", mixture=ct.Mixture.symmetric(1.5, positive=0.1))
    best = ct.tune(model, output="balanced_error")
    assert ct.simulate(best.solution.model, 20, workers=1).balanced_error == pytest.approx(best.best, abs=0.015)


@pytest.mark.parametrize("combined", [sometimes, lambda x: ct.Compose(x, ct.Crop(0.2)), lambda x: ct.Each(x, None)])
@pytest.mark.parametrize("role", ["augmentation", "test_augmentation"])
def test_a_curve_follows_a_symbol_inside_a_member(combined, role):
    jitter = ct.Coordinatewise(lambda x: x * (1 + sp.Symbol("a") * stats.Uniform("e", -1, 1)))
    model = BASE.replace(**{role: combined(jitter)}, test_copies=2 if role == "test_augmentation" else 1)
    assert_same(ct.curve(model, a=[0.5, 1]).solutions[1], model.replace(values={"a": 1}))


@pytest.mark.parametrize("each", [False, True])
def test_sampled_test_copies_are_within_their_error_of_all_their_draws(monkeypatch, each):
    choice = ct.OneOf([ct.Crop(0.6), ct.Noise(2), ct.Linear(-0.5), None])
    model = BASE.replace(test_augmentation=ct.Each(choice, sometimes(ct.Crop(0.3))) if each else choice, test_copies=6)
    exact = ct.solve(model)
    monkeypatch.setattr(scores, "_MOST_ENUMERATED", 0)
    sampled = ct.solve(model)
    assert 1e-7 < sampled.rel_error < 1e-3
    assert_same(sampled, exact, sampled.rel_error)
    with pytest.raises(ct.NotConverged, match="tolerance"):
        ct.solve(model, tolerance=1e-7)


A = sp.Symbol("a")
SWEPT = {
    "probability": BASE.replace(augmentation=sometimes(ct.Crop(0.4), A), keep_original=True),
    "law": BASE.replace(augmentation=ct.Noise(stats.Uniform("s", 0, A)), k=1),
    "outcome": BASE.replace(augmentation=ct.Noise(stats.Bernoulli("s", 0.3, A, 0.1))),
    "mixup": BASE.replace(augmentation=ct.Mixup(A), **INFINITE),
    "offset": BASE.replace(offset=A, class_weights="balanced", intercept=True),
    "class weight": RARE.replace(class_weights={1: 1 / A, -1: 1}),
    "share of a class": RARE.replace(mixture=ct.Mixture.symmetric(2, positive=A), class_weights="balanced"),
    "mean": RARE.replace(mixture=ct.Mixture([A, -1], [1, -1])),
    "cluster covariance": RARE.replace(mixture=ct.Mixture([1, -1], [1, -1], covariances=[A, 1])),
    "test noise": BASE.replace(test_augmentation=sometimes(ct.Noise(A)), test_copies=2),
    "test probability": BASE.replace(test_augmentation=sometimes(ct.Noise(2), A), test_copies=2),
    "surrogate": BASE.replace(augmentation=ct.Coordinatewise(lambda x: x + A * sp.tanh(x))).surrogate(),
}


@pytest.mark.parametrize("name", SWEPT)
def test_a_curve_and_a_derivative_follow_a_symbol_wherever_it_stands(name):
    step, model = 1e-3, SWEPT[name].replace(values={A: 0.4})
    below, above = ct.curve(SWEPT[name], a=[0.2, 0.4 - step, 0.4 + step]).solutions[1:]
    assert_same(above, model.replace(values={A: 0.4 + step}), names=ALL_OUTPUTS)
    slopes = (outputs(above, ALL_OUTPUTS) - outputs(below, ALL_OUTPUTS)) / (2 * step)
    assert slopes.any() and outputs(ct.derivative(model, A), ALL_OUTPUTS) == pytest.approx(slopes, rel=1e-3, abs=1e-6)


def test_scores_gathered_on_a_kink_are_right_or_refused():
    """Past a certain ridge the solution only shrinks with it."""
    model = BASE.replace(k=1, intercept=True, offset=2, loss="hinge", lam=1e3)
    shrunk = 1e3 * ct.solve(model).overlap
    for lam in (1e4, 1e5, 1e6):
        with contextlib.suppress(ct.NotConverged):
            solution = ct.solve(model.replace(lam=lam))
            assert lam * solution.overlap == pytest.approx(shrunk, rel=solution.rel_error + 2e-7)


def test_a_lasso_that_leaves_nothing_guesses_in_fits_as_in_theory():
    model = BASE.replace(k=1, signal=100, l1=30)
    fits = ct.simulate(model, 3, workers=1)
    assert not fits.estimates.any() and fits.test_error == pytest.approx(ct.solve(model).test_error)


@pytest.mark.parametrize("erasing", [ct.SignFlip(1), ct.Crop(1), ct.Moments(shared=1, fresh=1, cross=0)])
def test_labels_keep_their_latent_where_the_rows_lose_all_of_it(erasing):
    model = BASE.replace(m=16_000, k=2, lam=1e6, signal=6, augmentation=erasing, intercept=True, offset=1)
    share = model.positive_share
    assert ct.solve(model).intercept == pytest.approx(math.log(share / (1 - share)), rel=1e-4)


@pytest.mark.parametrize(
    ("factor", "negative"),
    [
        (stats.Uniform("u", -0.01, 0.99), 0.01),
        (stats.Uniform("u", 0, 1) - 0.3, 0.3),
        (stats.Normal("u", 1, 0.25), math.erfc(8**0.5) / 2),
        (stats.Uniform("u", -0.1, 0.9) * stats.Uniform("v", -0.2, 0.8), 0.1 * 0.8 + 0.9 * 0.2),
        (stats.Exponential("u", 1) - 0.01, -math.expm1(-0.01)),
    ],
)
def test_a_negative_factor_on_a_test_row_flips_its_prediction(factor, negative):
    model = ct.Model(m=128, p=64, lam=0.3, signal=4)
    error, found = ct.solve(model).test_error, ct.solve(model.replace(test_augmentation=ct.Linear(factor)))
    assert found.test_error == pytest.approx(error + negative * (1 - 2 * error), rel=1e-8)
