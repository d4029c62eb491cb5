"""Roots at which the integrands have kinks or spikes, or the estimator vanishes."""

import numpy as np
import pytest
import scipy.stats
from helpers import assert_agrees, assert_same, correlated
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtri
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.kernels import counts, fourier
from cgmt_theory.solver import newton, roots
from cgmt_theory.solver.accuracy import refined
from cgmt_theory.solver.extrapolation import extrapolation
from cgmt_theory.solver.faint import Boosted
from cgmt_theory.solver.solution import solution_of
from cgmt_theory.solver.solve import as_step, equations_of

BASE = ct.Model(m=200, p=160, k=3, lam=0.3, signal=4)
GAINS = {
    "uniform": (stats.Uniform("a", 0.5, 1.7), scipy.stats.uniform(0.5, 1.2)),
    "of both signs": (1 - stats.Normal("a", 0, 0.5), scipy.stats.norm(1, 0.5)),
    "gamma": (stats.Gamma("a", 9, 0.1), scipy.stats.gamma(9, scale=0.1)),
    "beta": (2 * stats.Beta("a", 3, 2), scipy.stats.beta(3, 2, scale=2)),
    "log-normal": (stats.LogNormal("a", 0, 0.2), scipy.stats.lognorm(0.2)),
    "Laplace": (stats.Laplace("a", 1, 0.1), scipy.stats.laplace(1, 0.1)),
    "logistic": (stats.Logistic("a", 1, 0.05), scipy.stats.logistic(1, 0.05)),
    "exponential": (0.5 + stats.Exponential("a", 4), scipy.stats.expon(0.5, 0.25)),
}


@pytest.mark.parametrize("name", GAINS)
def test_a_drawn_rescaling_at_the_hinge_agrees_with_sampled_blocks(name):
    gain, law = GAINS[name]
    solution = ct.solve(BASE.replace(augmentation=ct.Linear(gain), loss="hinge"))
    mu, q, step = (solution.parameters[x] for x in ("mu", "q_C", "V_C"))
    first, second, *rest = scipy.stats.qmc.Sobol(5, rng=1).random(2**17).T + 2.0**-31
    latent, gains = 2 * ndtri(first), law.ppf(rest)
    w = mu / 4 * latent + np.sqrt(q - mu**2 / 4) * ndtri(second)
    low, high = w - 50, w + 50
    for _ in range(26):
        t = (low + high) / 2
        short = t < w + step * (gains * (gains * t < 1)).sum(0)
        low, high = np.where(short, t, low), np.where(short, high, t)
    weights = 2 * expit(latent)
    assert solution.rel_error < 1e-7
    assert solution.train_loss == pytest.approx(np.mean(weights * np.maximum(1 - gains * t, 0)), rel=2e-3)
    assert solution.parameters["qhat_C"] * 0.8 == pytest.approx(np.mean(weights * ((t - w) / step) ** 2), rel=2e-3)


def test_noise_drawn_down_to_nothing_is_exact_at_the_hinge():
    assert ct.solve(BASE.replace(augmentation=ct.Noise(stats.Uniform("s", 0, 1)), loss="hinge")).rel_error < 1e-7


@pytest.mark.parametrize("offset", [-1.5, 1.2])
def test_under_a_weak_signal_the_hinge_predicts_the_larger_class(offset):
    model = ct.Model(m=4000, p=100, lam=0.01, signal=0.1, offset=offset, intercept=True, loss="hinge")
    solution, rare = ct.solve(model), min(model.positive_share, 1 - model.positive_share)
    assert solution.variance < 1e-14
    assert (solution.intercept, solution.train_loss) == pytest.approx((np.sign(offset), 2 * rare), rel=1e-6)
    assert solution.test_error == pytest.approx(rare)


def test_a_strong_ridge_gathers_the_scores_near_the_kink_as_in_fits():
    model = ct.Model(m=400, p=200, k=2, lam=300, offset=1.5, intercept=True, loss="hinge", augmentation=ct.Crop(0.5))
    solution, fits = ct.solve(model), ct.simulate(model, 20, seed=3, workers=1)
    assert solution.rel_error < 1e-7
    for name in ("variance", "intercept", "train_loss"):
        assert getattr(solution, name) == pytest.approx(getattr(fits, name), abs=4 * getattr(fits.stderr, name))


def test_a_lasso_that_leaves_nothing_of_noisy_copies():
    solution = ct.solve(BASE.replace(m=7, augmentation=ct.Noise(0.2), l1=12))
    assert solution.variance < 1e-30 and solution.train_loss == pytest.approx(np.log(2))


def test_an_option_that_is_all_but_never_drawn():
    assert_same(BASE.replace(augmentation=ct.OneOf([ct.Noise(1), None], [1e-30, 1])), BASE)


@settings(max_examples=4)
@given(st.floats(0.3, 0.9), st.floats(0.1, 0.9), st.sampled_from(["logistic", "hinge", "squared"]))
def test_counting_the_types_of_row_agrees_with_the_series(gain, chance, loss):
    model = BASE.replace(augmentation=ct.OneOf([ct.Linear(gain), None], [chance, 1 - chance]), loss=loss)
    counted = ct.solve(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts, "_FEW_WAYS", 0)
        assert_same(counted, model)


def test_sampling_takes_over_where_quadrature_gives_up(monkeypatch):
    model = BASE.replace(augmentation=ct.OneOf([ct.Noise(1), None]))
    exact = ct.solve(model)
    monkeypatch.setattr(fourier, "_MAX_WORK", 0)
    sampled = ct.solve(model)
    assert 1e-5 < sampled.rel_error < 1e-3
    assert_same(sampled, exact, rel=sampled.rel_error)
    with pytest.raises(ct.NotConverged, match="too many nodes"):
        ct.solve(model, tolerance=1e-6)


def test_a_threshold_where_the_intercept_grows_far_beyond_the_scale_of_the_loss():
    plain = ct.Model(m=36, p=24, mixture=ct.Mixture.symmetric(1, positive=0.25), intercept=True)
    copied = plain.replace(k={1: 3, -1: 0}, keep_original=True, augmentation=ct.Linear(1), class_weights="balanced")
    assert ct.threshold(copied) == pytest.approx(ct.threshold(plain), rel=1e-6)


def test_endless_copies_with_noise_in_every_direction_are_never_separable():
    model = BASE.replace(k=np.inf, average_copies=True, augmentation=ct.Crop(0.002))
    assert ct.threshold(model) == np.inf
    assert ct.threshold(model.replace(augmentation=ct.SignFlip(0.5))) < 1


FAINT = BASE.replace(m=64, lam=0, k=np.inf, average_copies=True)


@pytest.mark.parametrize("changes", [{}, {"loss": "hinge"}, {"intercept": True, "offset": 1}])
def test_boosting_a_faint_loss_changes_no_number(changes, monkeypatch):
    model = FAINT.replace(augmentation=ct.Noise(0.2), **changes)
    boosted = Boosted(equations_of(as_step(model)).binding)
    first = solution_of(refined(boosted, boosted.start(), 1e-8))
    monkeypatch.setattr(roots, "may_be_faint", lambda _: False)
    second = ct.solve(model)
    assert 0 < first.train_loss < 1e-8
    assert_same(first, second, rel=1e-6)
    assert dict(first.parameters) == pytest.approx(dict(second.parameters), rel=1e-5, abs=0)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_as_the_noise_vanishes_the_unpenalised_fit_has_the_largest_margin(loss):
    solution = ct.solve(FAINT.replace(augmentation=ct.Noise(0.005), loss=loss))
    widest = ct.solve(BASE.replace(m=64, k=1, lam=1e-7, loss="hinge"))
    assert solution.train_loss == 0 and solution.rel_error < 1e-4
    assert solution.test_error == pytest.approx(widest.test_error, rel=1e-4)


def test_a_faint_loss_has_no_digits_and_no_test_of_gaussianity():
    model = FAINT.replace(augmentation=ct.Noise(0.02))
    assert ct.solve(model).to_dict()["parameters"]["V_C"] == "inf"
    with pytest.raises(ct.NotCovered, match="take a larger lam"):
        ct.solve(model, digits=15)
    with pytest.raises(ct.NotCovered, match="far tail"):
        ct.solve(model.replace(distribution="t3"))


def test_features_that_are_all_cropped_away_have_no_unique_minimiser():
    assert ct.threshold(BASE.replace(augmentation=ct.Crop(1))) == 0


def test_relaxation_crosses_a_plateau():
    def residual(x):
        return np.array([0.3 * np.tanh(20 - x[0]), x[0] - x[1]])

    state = newton.State(np.zeros(2), np.empty(0), np.zeros(2))
    newton.relax(residual, state, 1e-4)
    assert state.x == pytest.approx([20, 20], abs=0.05)


@given(st.floats(0.02, 0.2), st.sampled_from([np.log, np.sqrt, lambda x: np.log(x / (1 - x))]))
def test_extrapolation_finds_the_scale_on_which_a_curve_is_smooth(start, scale):
    positions = start + 0.05 * np.arange(10)[::-1]
    values = np.sin(scale(positions))[:, None]
    assert extrapolation(positions.tolist(), values[1:]) @ values[1:] == pytest.approx(values[0], abs=3e-4)


@pytest.mark.campaign
def test_the_hinge_on_shifted_and_mirrored_images_with_correlated_pixels():
    images = ct.Compose(ct.Shift(2, (16, 16)), ct.OneOf([ct.Mirror(shape=(16, 16)), None]))
    covariance = np.kron(correlated(16), correlated(16))
    model = BASE.replace(p=256, k=4, lam=1, loss="hinge", covariance=covariance, augmentation=images)
    assert_agrees(model, tolerance=3e-2)
