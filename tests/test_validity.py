"""Sampled augmentations, and the refusal of models that two moments do not decide."""

import numpy as np
import pytest
import sympy as sp
from helpers import as_sampled, assert_agrees, assert_same, blur, correlated, script

import cgmt_theory as ct

BASE = ct.Model(m=100, p=64, k=4, lam=0.1, signal=4)


def test_a_sampled_crop_gives_what_crop_gives():
    model = ct.Model(m=200, p=500, k=30, lam=0.01, augmentation=ct.Crop(0.2))
    solution = ct.solve(model.replace(augmentation=as_sampled(model.augmentation, 500)))
    assert 1e-5 < solution.rel_error < 0.01
    assert_same(solution, model, rel=solution.rel_error)


@pytest.mark.parametrize(
    "augmentation",
    [
        ct.Crop(0.01),
        ct.Crop(0.5),
        ct.Crop(0.95),
        ct.SignFlip(0.02),
        ct.SignFlip(1),
        ct.Noise(3),
        ct.Permutation(32),
        ct.Permutation(1),
        ct.Permutation(8, 0.8),
        ct.Permutation(1, 0.03),
        ct.Mirror(),
        ct.Compose(ct.Crop(0.3), ct.Linear(blur(64)), ct.Noise(0.3)),
        ct.Coordinatewise(lambda x: sp.tanh(3 * x)),
    ],
    ids=repr,
)
def test_sampled_built_ins_are_accepted_and_within_their_reported_error(augmentation):
    model = BASE.replace(k=30, augmentation=augmentation)
    solution = ct.solve(model.replace(augmentation=as_sampled(augmentation, 64, samples=30_000)))
    assert solution.rel_error < 0.1
    assert_same(solution, model, rel=solution.rel_error + 1e-8, names=("variance", "train_loss", "test_error"))


def test_a_chain_with_no_exact_moments_is_sampled():
    chain = ct.Compose(ct.Crop(0.3), ct.Linear(blur(64)), ct.Coordinatewise(sp.tanh))
    assert 1e-5 < assert_agrees(BASE.replace(augmentation=chain, covariance=correlated(64))).theory.rel_error < 0.02


def chance(rows, rng, probability):
    return rng.random((len(rows), 1)) < probability


@pytest.mark.parametrize("p", [64, 400])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, rng: x * chance(x, rng, 0.5), "steer a whole copy.*OneOf"),
        (lambda x, rng: x + 2 * chance(x, rng, 0.25) * rng.standard_normal(x.shape), "steer a whole copy"),
        (lambda x, rng: np.where(chance(x, rng, 0.5), x, x[:, ::-1]), "steer a whole copy"),
        (lambda x, rng: x * (np.arange(x.shape[1]) * 4 // x.shape[1] != rng.integers(4, size=(len(x), 1))), "steer"),
        (lambda x, rng: np.maximum(x, 0), "non-zero mean.*surrogate"),
        (lambda x, rng: x + 0.1, "non-zero mean"),
        (lambda x, rng: 0.9 * x + 0.1 * rng.permutation(x), "mixes different rows.*simulate"),
        (lambda x, rng: x * (rng.random(x.shape[1]) < 0.8), "shares one draw"),
        (lambda x, rng: x + 0.3 * rng.standard_normal(x.shape[1]), "shares one draw"),
        (lambda x, rng: x + np.random.default_rng().standard_normal(x.shape), "from the rng"),
    ],
)
def test_functions_that_two_moments_do_not_decide_are_refused(function, message, p):
    with pytest.raises(ct.NotCovered, match=message):
        ct.solve(BASE.replace(p=p, augmentation=ct.Sampled(function)))


def test_the_ways_on_work():
    model = BASE.replace(augmentation=ct.Sampled(lambda x, rng: x * chance(x, rng, 0.5), samples=20_000))
    assert_same(model.surrogate(), BASE.replace(augmentation=ct.Crop(0.5)), rel=0.02)
    assert not ct.check(model, 60, prediction=ct.solve(model.surrogate())).agrees


def test_a_map_with_a_non_zero_mean_is_refused():
    relu = BASE.replace(augmentation=ct.Coordinatewise(lambda x: sp.Max(x, 0)))
    with pytest.raises(ct.NotCovered, match="the mean 0.399"):
        ct.solve(relu)
    assert_agrees(relu.surrogate())


def test_a_signal_on_a_few_coordinates_is_refused_only_where_something_is_not_gaussian():
    model = ct.Model(m=300, p=150, k=4, lam=0.1, beta=np.sqrt(9 * 150) * np.eye(150)[0])
    crop = ct.Crop(0.5)
    for changes in (
        {"augmentation": crop},
        {"augmentation": as_sampled(crop, 150, samples=5000)},
        {"distribution": "uniform"},
    ):
        with pytest.raises(ct.NotCovered, match="a few coordinates carry the signal"):
            ct.solve(model.replace(**changes))
    assert_agrees(model.replace(augmentation=ct.Noise(0.5)))
    cropped = model.replace(augmentation=crop)
    assert ct.simulate(cropped, 20).overlap > 1.1 * ct.solve(cropped.surrogate()).overlap


def test_bad_functions_are_named():
    for function, message in (
        (lambda x: x, r"take \(rows, rng\)"),
        (lambda x, rng: x[:, 1:], "shape"),
        (lambda x, rng: x + np.nan, "NaN"),
    ):
        with pytest.raises(ct.InvalidInput, match=message):
            ct.solve(BASE.replace(augmentation=ct.Sampled(function)))


def test_a_model_of_real_images_says_that_it_is_gaussian_and_check_shows_the_gap():
    model = script("figures/digits.py").model.replace(m=300)
    report = ct.check(model, 40)
    assert model.data.mean(0) == pytest.approx(0, abs=1e-12) and "Gaussian rows" in repr(report.theory)
    assert not report.agrees and report.simulation.test_error == pytest.approx(report.theory.test_error, rel=0.25)
    assert_agrees(model.surrogate())


def test_a_sampled_function_of_the_users_data_takes_its_moments_from_their_rows():
    rows = np.random.default_rng(0).uniform(-2, 2, (20_000, 30))
    model = ct.Model.from_data(rows, m=40, k=3, lam=0.1, augmentation=ct.Sampled(lambda x, rng: np.sign(x), 20_000))
    named = ct.Model(m=40, p=30, k=3, lam=0.1, covariance=4 / 3, augmentation=ct.Coordinatewise(sp.sign))
    assert_same(model, named.replace(distribution="uniform"), rel=0.02)
    assert ct.solve(model).overlap > 1.04 * ct.solve(named).overlap
