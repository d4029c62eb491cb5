"""Simulation of intercepts, mixtures, real labels, mixup and test-time augmentation, by routes without the theory."""

import math

import numpy as np
import pytest
from helpers import correlated
from scipy.special import expit
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.svm import SVC
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.model.outputs import ALL_OUTPUTS
from cgmt_theory.montecarlo import Classifier, draw, fit
from cgmt_theory.montecarlo.testing import Tester as Judge

BASE = ct.Model(m=60, p=20, lam=0.3, intercept=True)
RARE = ct.Mixture.symmetric(1.5, positive=0.2)
THREE = ct.Mixture([np.eye(20)[0], -1, 0.5], [1, -1, -1], [0.3, 0.5, 0.2], [correlated(20), 2, np.linspace(0.1, 1, 20)])


@pytest.mark.parametrize(
    "changes",
    [
        {"offset": -1, "p": 100},
        {"offset": 1, "lam": 0, "p": 3},
        {"mixture": THREE, "k": {1: 4, -1: 1}, "augmentation": ct.Noise(1), "class_weights": "balanced"},
        {"row_covariance": correlated(3), "class_weights": {1: 3, -1: 1}},
        {"augmentation": ct.Mixup(0.4), "k": 5, "p": 100, "class_weights": {1: 3, -1: 1}},
        {"augmentation": ct.Mixup(0.01), "k": 5, "intercept": False},
        {"augmentation": ct.Mixup(1, coordinatewise=True), "k": 3, "mixture": RARE, "average_copies": True},
    ],
)
def test_logistic_fits_match_scikit_learn(changes):
    model = BASE.replace(**changes)
    data = draw(model)
    rows = data.rows if data.mixing is None else data.mixing @ data.rows
    strength = max(model.lam * model.penalty_scale, 1e-30)
    other = LogisticRegression(C=1 / strength, fit_intercept=model.intercept, solver="newton-cholesky", tol=1e-13)
    other.fit(rows, data.labels, data.weights)
    beta, intercept = fit(model, data) if model.intercept else (fit(model, data), 0)
    assert np.r_[beta, intercept] == pytest.approx(np.r_[other.coef_[0], other.intercept_], abs=1e-7)


def test_no_penalty_touches_the_intercept():
    model = BASE.replace(offset=1.5)
    data = draw(model)
    svm = SVC(kernel="linear", C=1 / 0.3, tol=1e-9).fit(data.rows, data.labels)
    assert np.r_[*fit(model.replace(loss="hinge"), data)] == pytest.approx(
        np.r_[svm.coef_[0], svm.intercept_], abs=1e-4
    )
    net = ElasticNet(1.3 / 60, l1_ratio=1 / 1.3, tol=1e-13).fit(data.rows, data.labels)
    lasso = model.replace(loss="squared", l1=1, lam=0.1, penalty=0.2 * np.eye(20))
    assert np.r_[*fit(lasso, data)] == pytest.approx(np.r_[net.coef_, net.intercept_], abs=1e-5)


@pytest.mark.parametrize(("changes", "message"), [({"offset": 30}, "one class"), ({"lam": 0, "m": 20}, "fewer rows")])
def test_an_intercept_may_leave_no_minimiser(changes, message):
    with pytest.raises(ct.NoMinimiser, match=message):
        ct.simulate(BASE.replace(**changes), 2)


def test_each_class_gets_its_own_rows_copies_and_weights():
    model = BASE.replace(m=20_000, mixture=THREE, k={1: 3, -1: 1}, keep_original=True, average_copies=True)
    data = draw(model)
    positive = data.rows[data.labels > 0] * math.sqrt(20)
    assert len(positive) / 4 + (data.labels < 0).sum() / 2 == 20_000 and (positive[::4] == positive[3::4]).all()
    assert len(positive) / 80_000 == pytest.approx(0.3, abs=0.015)
    assert positive.mean(0) == pytest.approx(np.eye(20)[0], abs=0.06)
    assert np.cov(positive.T) == pytest.approx(correlated(20), abs=0.08)
    assert data.weights == pytest.approx(np.where(data.labels > 0, 1.6 / 3, 1.6))


def plain_test(model, beta, intercept, truth, count=100_000):
    """The test outputs from sampled rows and sampled labels, with test copies that are zeroed half of the time."""
    rng, p = np.random.default_rng(5), model.p
    rows, cluster = rng.standard_normal((count, p)), np.zeros(count, int)
    if model.mixture:
        cluster = rng.choice(3, count, p=[0.3, 0.5, 0.2])
        rows[cluster == 0] = rows[cluster == 0] @ np.linalg.cholesky(correlated(p)).T + np.eye(p)[0]
        rows[cluster == 1] = rows[cluster == 1] * 2**0.5 - p**-0.5
        rows[cluster == 2] = rows[cluster == 2] * np.linspace(0.1, 1, p) ** 0.5 + 0.5 * p**-0.5
    latents = rows @ truth / p**0.5
    clean = cluster == 0 if model.mixture else rng.random(count) < expit(latents + model.offset)
    positive = clean ^ (rng.random(count) < model.label_noise)
    scores, kept = rows @ beta / p**0.5, np.full(count, 2)
    if model.test_augmentation:
        kept = rng.binomial(2, 0.5, count)
        scores = scores * kept / 2 + rng.normal(0, np.linalg.norm(beta) / (2 * p) ** 0.5, count)
    wrong, given = (scores + intercept > 0) != positive, 3 * cluster + kept
    return {
        "overlap": np.mean(scores * (2.0 * positive - 1 if model.mixture else latents)),
        "variance": sum(np.mean(given == j) * scores[given == j].var() for j in set(given)),
        "test_error": wrong.mean(),
        "positive_error": wrong[positive].mean(),
        "negative_error": wrong[~positive].mean(),
    } | ({} if model.mixture else {"excess_error": wrong.mean() - np.mean((latents + model.offset > 0) != positive)})


@pytest.mark.parametrize("labels", [{"offset": -1}, {"mixture": THREE}])
@pytest.mark.parametrize("copies", [0, 2])
def test_the_test_outputs_are_those_of_sampled_rows_and_labels(labels, copies):
    model = BASE.replace(m=2000, label_noise=0.1, **labels)
    if copies:
        augmentation = ct.Compose(ct.Linear(stats.Bernoulli("b", 0.5)), ct.Noise(1))
        model = model.replace(test_augmentation=augmentation, test_copies=copies)
    truth, beta = draw(model).beta, np.r_[3, np.linspace(0, 1, 19)]
    judge, rng = Judge(model, truth), np.random.default_rng(0)
    repeats = [judge(Classifier(beta, -0.4), None, rng) for _ in range(5)]
    expected = plain_test(model, beta, -0.4, truth)
    assert {name: np.mean([x[name] for x in repeats]) for name in expected} == pytest.approx(
        expected, rel=0.02, abs=0.012
    )


def test_the_test_set_adds_little_to_the_spread_of_the_trials():
    model = ct.Model(m=100, p=40, lam=0.1, signal=4)
    plain, tested = ct.simulate(model, 20), model.replace(test_augmentation=ct.Crop(0.3), test_copies=4)
    judge, rng = Judge(tested, draw(model).beta), np.random.default_rng(0)
    repeats = [judge(Classifier(plain.estimates[0], 0), None, rng) for _ in range(20)]
    for name, scale in (("overlap", 0.7), ("variance", 0.54), ("test_error", 1)):
        assert np.std([x[name] for x in repeats]) < 0.3 * scale * getattr(plain.samples, name).std()


def test_labelled_rows_are_tested_on_those_left_over():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(300) < 0.3, "yes", "no")
    rows = rng.standard_normal((300, 5)) + 4 + (labels == "yes")[:, None]
    model = ct.Model.from_data(rows, labels, m=100, lam=0.1, intercept=True)
    data = draw(model)
    trained, left = np.setdiff1d(np.arange(300), data.held_out), data.held_out
    other = LogisticRegression(C=10, tol=1e-12).fit(rows[trained] / 5**0.5, labels[trained])
    wrong = other.predict(rows[left] / 5**0.5) != labels[left]
    found = Judge(model, data.beta)(fit(model, data), left, rng)
    assert found["positive_error"] == pytest.approx(wrong[labels[left] == "yes"].mean())
    assert found["negative_error"] == pytest.approx(wrong[labels[left] == "no"].mean())
    with pytest.raises(ct.InvalidInput, match="smaller m"):
        ct.simulate(model.replace(m=300))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"m": 300, "p": 150, "k": 2, "lam": 0.3, "mixture": RARE, "intercept": True, "augmentation": ct.Crop(0.3)},
            {
                "overlap": 1.28513,
                "variance": 1.96446,
                "train_loss": 0.20985,
                "test_error": 0.12872,
                "intercept": -1.4014,
            },
        ),
        (
            {
                "m": 200,
                "p": 100,
                "k": 100,
                "average_copies": True,
                "lam": 0.05,
                "signal": 4,
                "augmentation": ct.Mixup(1),
            },
            {"overlap": 2.50098, "variance": 3.48204, "train_loss": 0.43109, "test_error": 0.32966},
        ),
    ],
)
def test_trials_meet_the_limits_of_an_independent_solver(arguments, expected):
    trials = ct.simulate(ct.Model(**arguments), 30, workers=1)
    for name, value in expected.items():
        assert abs(getattr(trials, name) - value) < 4 * getattr(trials.stderr, name), name


def test_all_outputs_are_filled_but_shown_only_where_classes_differ():
    plain = ct.simulate(BASE.replace(intercept=False), 3)
    assert np.isfinite([[getattr(x, name) for name in ALL_OUTPUTS] for x in (plain, plain.stderr)]).all()
    assert plain.class_errors[1] == pytest.approx(plain.test_error) == plain.balanced_error and plain.intercept == 0
    assert "balanced_error" not in repr(plain) and "balanced_error" in repr(ct.simulate(BASE, 3))


def test_a_latent_of_zero_tosses_a_coin_and_an_absent_class_has_no_error_rate():
    tossed = BASE.replace(m=2000, signal=0, labels="sign")
    assert abs(draw(tossed).labels.mean()) < 0.1 and ct.simulate(tossed, 2).balanced_error == pytest.approx(0.5)
    assert math.isnan(ct.simulate(BASE.replace(offset=-50, intercept=False), 2).positive_error)


@pytest.mark.parametrize("drawn", [ct.OneOf([ct.Crop(1), None]), ct.Linear(stats.Uniform("u", 0, 2))])
def test_the_variance_of_a_cluster_is_taken_given_what_its_test_copies_draw(drawn):
    model = ct.Model(m=128, p=64, lam=0.3, mixture=ct.Mixture.symmetric(2, 0.3), test_augmentation=drawn)
    fits = ct.simulate(model, trials=20)
    assert fits.variance == pytest.approx(ct.solve(model).variance, abs=4 * fits.stderr.variance)
    assert fits.stderr.variance < 0.03 * fits.variance
