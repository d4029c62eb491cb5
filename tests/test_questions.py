import math

import numpy as np
import pytest
import sympy as sp
from helpers import correlated, outputs, script

import cgmt_theory as ct

CROP = ct.Model(m=200, p=500, k=10, lam=0.1, signal=4, augmentation=ct.Crop(0.2))
PERMUTATION = CROP.replace(augmentation=ct.Permutation(50, 0.5))


def test_the_best_ridge_beats_a_fine_grid():
    best = ct.tune(CROP)
    assert best.best <= ct.curve(CROP, lam=np.geomspace(0.01, 1000, 60)).test_error.min() + 1e-9
    assert best.solution.model.lam == best.values["lam"] and not best.at_bound


def test_the_best_ridge_for_least_squares_is_the_noise_to_signal_ratio():
    model = ct.Model(m=200, p=300, signal=3, loss="squared", labels="probit", covariance=np.geomspace(0.1, 3, 300))
    solution = ct.solve(model.replace(lam=1))
    explained = 2 / np.pi * 3 / 4
    assert ct.tune(model).values["lam"] == pytest.approx(
        (1 - explained) / explained * model.covariance.mean(), rel=0.02
    )
    assert solution.signal == pytest.approx(3)


def test_permutations_still_help_once_the_ridge_is_tuned_and_cropping_does_not():
    permuting, cropping = (ct.tune(model, "lam", "fraction") for model in (PERMUTATION, CROP))
    assert permuting.values["fraction"] == 1 and permuting.gain > 0.05
    assert cropping.values["fraction"] == 0 and abs(cropping.gain) < 1e-6 and cropping.at_bound == ("fraction",)


@pytest.mark.parametrize(("name", "step"), [("lam", 1e-4), ("signal", 1e-3), ("m", 20), ("p", 50), ("l1", 1e-4)])
def test_derivatives_match_differences_of_solves(name, step):
    model = CROP.replace(m=200_000, p=500_000, l1=0.02)
    up, down = (outputs(ct.solve(model.replace(**{name: getattr(model, name) + d}))) for d in (step, -step))
    assert outputs(ct.derivative(model, name)) == pytest.approx((up - down) / (2 * step), rel=1e-5)


def test_a_share_counts_as_continuous_and_an_end_is_one_sided():
    r, large = sp.Symbol("r"), CROP.replace(m=2 * 10**6, p=5 * 10**6)
    at = {x: outputs(ct.solve(large.replace(augmentation=ct.Crop(x)))) for x in (0, 1e-5, 2e-5, 0.1999, 0.2001)}
    for model, name in ((CROP, "fraction"), (CROP.replace(augmentation=ct.Crop(r), values={r: 0.2}), r)):
        assert outputs(ct.derivative(model, name)) == pytest.approx((at[0.2001] - at[0.1999]) / 2e-4, rel=1e-5)
    one_sided = (4 * at[1e-5] - 3 * at[0] - at[2e-5]) / 2e-5
    assert outputs(ct.derivative(CROP.replace(augmentation=ct.Crop(0)), "fraction")) == pytest.approx(
        one_sided, rel=1e-3
    )


def test_a_derivative_on_the_sobol_route():
    two_ways = CROP.replace(k=3, augmentation=ct.OneOf([ct.Crop(0.2)] * 2))
    assert ct.derivative(two_ways, "lam").variance == pytest.approx(
        ct.derivative(CROP.replace(k=3), "lam").variance, rel=0.02
    )


def test_the_equivalent_sample_size_gives_the_same_error():
    model = PERMUTATION.replace(augmentation=ct.Permutation(50), m=20_000, p=50_000)
    m = ct.equivalent_samples(model)
    assert m > 2 * model.m
    assert ct.solve(model.replace(augmentation=None, k=1, m=round(m))).test_error == pytest.approx(
        ct.solve(model).test_error, rel=1e-5
    )
    assert ct.equivalent_samples(CROP.replace(augmentation=ct.SignFlip(0.8))) < CROP.m


def test_enough_copies_is_the_least_that_give_the_share():
    model = PERMUTATION.replace(augmentation=ct.Permutation(50), average_copies=True)
    k = ct.enough_copies(model, 0.9)
    fewer, enough, limit = ct.curve(model, k=[k - 1, k, math.inf]).test_error
    start = ct.solve(model.replace(augmentation=None)).test_error
    assert (start - fewer) / (start - limit) < 0.9 <= (start - enough) / (start - limit)
    with pytest.raises(ct.NotCovered, match="does not help"):
        ct.enough_copies(CROP.replace(augmentation=ct.SignFlip(0.5)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"signal": 5}, 0.32559),
        ({"signal": 9.890447**2}, 0.1),
        ({"signal": 4.550034**2}, 0.2),
        ({"signal": 0}, 0.5),
        ({"signal": 5, "loss": "hinge"}, 0.32559),
        ({"loss": "squared", "k": 3, "augmentation": ct.Noise(1)}, 3),
        ({"labels": "sign"}, 0),
    ],
)
def test_known_thresholds(changes, expected):
    assert ct.threshold(ct.Model(m=1, p=1, lam=1, **changes)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["flip 20%", "crop 20%", "noise 1", "permutation"])
def test_augmented_thresholds_divide_separable_data_from_the_rest(name):
    figure = script("figures/threshold.py")
    model = figure.MODELS[name]
    m = model.p / ct.threshold(model)
    few, many = (
        np.mean([figure.separable(model.replace(m=round(m * x)), seed) for seed in range(6)]) for x in (0.75, 1.3)
    )
    assert few > 0.8 and many < 0.2


@pytest.mark.parametrize(
    "changes",
    [
        {"augmentation": ct.Permutation(12, 0.6)},
        {"augmentation": ct.Crop(0.3), "covariance": correlated(120)},
        {"augmentation": ct.Noise(0.5), "l1": 0.2, "loss": "squared"},
    ],
)
def test_the_law_of_the_coordinates_matches_fits(changes):
    model = ct.Model(m=150, p=120, k=3, lam=0.3, beta=np.tile([-1.0, 0, 0, 3], 30), **changes)
    law, estimates = ct.coordinate_law(model), ct.simulate(model, 60, workers=1).estimates
    standardised = (estimates - law.mean) / law.std
    assert np.sqrt(np.mean(standardised.mean(0) ** 2) * 60) < 1.3 and standardised.std() == pytest.approx(1, abs=0.04)
    assert law.bias == pytest.approx(law.mean - model.beta)


def test_a_share_of_unlike_coordinates_is_tuned_and_differentiated_in_whole_coordinates():
    model = ct.Model(m=120, p=100, k=10, lam=0.3, beta=np.repeat([0, 3], [40, 60]), augmentation=ct.SignFlip(0.2))
    assert ct.tune(model, "fraction").values["fraction"] == pytest.approx(0.4, abs=0.011)
    fewer, more = ct.curve(model, fraction=[0.19, 0.21]).test_error
    assert ct.derivative(model, "fraction").test_error == pytest.approx((more - fewer) / 0.02, rel=1e-5)
