import math

import numpy as np
import pytest
import sympy as sp
from helpers import correlated, outputs, script
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.questions.role import Role, end_of
from cgmt_theory.questions.tuning import unaugmented
from cgmt_theory.solver.solve import as_problem

CROP = ct.Model(m=200, p=500, k=10, lam=0.1, signal=4, augmentation=ct.Crop(0.2))
PERMUTATION = CROP.replace(augmentation=ct.Permutation(50, 0.5))
BASE = ct.Model(m=200, p=500, k=4, lam=0.1, signal=4)
t = sp.Symbol("t")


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


def test_a_derivative_through_choices():
    two_ways = CROP.replace(k=3, augmentation=ct.OneOf([ct.Crop(0.2), ct.Compose(ct.Crop(0.2), ct.Noise(0.01))]))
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


def slope_of_curve(model, name, value, step):
    low, high = ct.curve(model, {name: [value - step, value + step]}).solutions
    return (outputs(high) - outputs(low)) / (2 * step)


PLACES = {
    "crop": lambda x: {"augmentation": ct.Crop(x)},
    "flip": lambda x: {"augmentation": ct.SignFlip(x)},
    "permutation": lambda x: {"augmentation": ct.Permutation(10, x)},
    "noise after crop": lambda x: {"augmentation": ct.Compose(ct.Crop(x / 2), ct.Noise(x))},
    "crop and ridge": lambda x: {"augmentation": ct.Crop(x), "lam": x},
    "ridge": lambda x: {"lam": x},
    "lasso": lambda x: {"l1": x / 10},
    "signal": lambda x: {"signal": 5 * x},
    "label noise": lambda x: {"label_noise": x / 2},
    "covariance": lambda x: {"covariance": 1 + x},
}
SHARES = [t, 1 - t, t**2, sp.exp(-3 * t), 10 ** (-t / 2), 1 / (2 + t), (1 + t) / 4]


@settings(max_examples=20)
@given(st.sampled_from(list(PLACES)), st.sampled_from(SHARES), st.floats(0.15, 0.85))
def test_a_derivative_is_the_slope_of_its_curve(place, expression, value):
    model = BASE.replace(m=4 * 10**11, p=10**12, values={t: value}, **PLACES[place](expression))
    expected = slope_of_curve(model, t, value, 1e-3)
    assert outputs(ct.derivative(model, t)) == pytest.approx(expected, rel=2e-4, abs=1e-5)


def test_a_share_inside_an_expression_is_not_rounded():
    model = BASE.replace(p=123, augmentation=ct.Crop(1 - t), values={t: 0.8})
    assert ct.derivative(model, "t").test_error == pytest.approx(-0.0122, abs=1e-4)
    direct = model.replace(augmentation=ct.Crop(0.2))
    assert outputs(ct.derivative(model, t)) == pytest.approx(-outputs(ct.derivative(direct, "fraction")), rel=1e-6)
    best = ct.tune(model.replace(lam=0.01), t)
    assert best.best == pytest.approx(
        ct.curve(direct.replace(lam=0.01), fraction=np.arange(123) / 123).test_error.min()
    )


@pytest.mark.parametrize(
    ("changes", "value"),
    [({"lam": sp.exp(t)}, 0), ({"lam": t - 1000}, 1000.1), ({"augmentation": ct.Noise(10 ** (-t / 20))}, -3)],
)
def test_the_step_of_a_derivative_suits_the_expression(changes, value):
    model = BASE.replace(values={t: value}, **changes)
    assert outputs(ct.derivative(model, t)) == pytest.approx(slope_of_curve(model, t, value, 1e-4), rel=1e-4)


SOMETIMES = BASE.replace(m=100, p=120, augmentation=ct.OneOf([ct.Noise(2), None], [t, 1 - t]), values={t: 0.1})


def test_a_derivative_by_a_probability():
    low, high = ct.curve(SOMETIMES.bound, probabilities=[0.05, 0.15]).variance
    assert ct.derivative(SOMETIMES, t).variance == pytest.approx((high - low) / 0.1, rel=0.15)


@pytest.mark.campaign
def test_a_derivative_by_a_probability_of_zero_is_within_its_stated_error():
    curve = ct.curve(SOMETIMES, t=np.linspace(0, 0.4, 9))
    slope = np.polynomial.Polynomial.fit(curve.t, curve.train_loss, 4).deriv()(0)
    error = 100 * (curve.rel_error * curve.train_loss).max()
    found = ct.derivative(SOMETIMES.replace(values={t: 0}), t).train_loss
    assert found == pytest.approx(slope, rel=0.02, abs=error) and error < abs(slope) / 4


def test_the_number_of_groups_stays_as_p_grows():
    model = BASE.replace(k=30, lam=1, average_copies=True, augmentation=ct.Permutation(50))
    assert ct.derivative(model, "p").test_error == pytest.approx(3.1e-5, abs=1e-6)
    large = model.replace(m=200_000, p=500_000, augmentation=ct.Permutation(50_000))
    errors = ct.curve(large, p=500_000 + 50_000 * np.arange(-3, 4)).test_error
    assert ct.derivative(large, "p").test_error == pytest.approx(errors @ [-1, 9, -45, 0, 45, -9, 1] / 3e6, rel=2e-3)


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [(BASE, "k", [4, 5]), (BASE.replace(augmentation=ct.Permutation(t), values={t: 20}), t, [20, 25])],
)
def test_the_derivative_by_a_count_is_the_slope_to_its_next_value(model, name, values):
    found = ct.curve(model, {name: values})
    assert ct.derivative(model, name).variance == pytest.approx(np.diff(found.variance)[0] / np.diff(values)[0])


def test_kappa_is_differentiated_as_a_real_number():
    assert outputs(ct.derivative(CROP, "kappa")) == pytest.approx(slope_of_curve(CROP, "kappa", 2.5, 1e-3), rel=1e-5)


@pytest.mark.parametrize(("lam", "bounds"), [(t, {t: (1e-4, 1e4)}), (t, None), (sp.exp(t), None), (1 / t, None)])
def test_the_baseline_retunes_a_penalty_however_it_is_written(lam, bounds):
    model = BASE.replace(p=200, lam=lam, augmentation=ct.Noise(0.5))
    assert ct.tune(model, t, bounds=bounds).gain == pytest.approx(-0.0038, abs=1e-4)


def test_the_baseline_retunes_a_term_of_the_lagrangian_and_no_part_of_the_augmentation():
    problem = ct.lagrangian(BASE.replace(p=200, lam=0, augmentation=ct.Noise(0.5)))
    best = ct.tune(problem + t * problem.beta.T * problem.beta / 2, t, "scale", bounds={t: (1e-2, 1e3)})
    assert list(best.baseline.values) == ["t"]
    assert best.baseline.best == pytest.approx(ct.tune(BASE.replace(p=200)).best, rel=1e-6)


def test_a_count_is_tuned_in_whole_numbers():
    model = BASE.replace(p=100, lam=10, augmentation=ct.Noise(0.3))
    best = ct.tune(model, "k", bounds=(1, 30), output="test_log_loss")
    losses = [solution.test_log_loss for solution in ct.curve(model, k=range(1, 31)).solutions]
    assert best.values["k"] == np.argmin(losses) + 1 and not best.baseline.values


def test_tune_takes_a_list_and_a_bare_pair_and_shows_the_standing():
    best = ct.tune(CROP, ["lam"], bounds=(0.1, 1))
    assert best.values == ct.tune(CROP, "lam", bounds={"lam": [0.1, 1]}).values == {"lam": 1}
    assert best.solution.standing in repr(best) and best.to_dict()["standing"] == best.solution.standing


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: ct.derivative(model, "t"), "nothing uses it"),
        (lambda model: ct.derivative(model, "loss"), "not a single number"),
        (lambda model: ct.derivative(model, 3), "by its name"),
        (lambda model: ct.tune(model, t), "nothing uses it"),
        (lambda model: ct.tune(model, "lam", "lam"), "each once"),
        (lambda model: ct.tune(model, "lam", "fraction", bounds=(0, 1)), "must name"),
        (lambda model: ct.tune(model, "fraction", bounds=(0, 2)), "between 0 and 1"),
        (lambda model: ct.tune(model, "signal"), "give the range"),
        (lambda model: ct.tune(model, "loss"), "not a single number"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(ct.InvalidInput, match=message):
        ask(CROP.replace(values={t: 1}))


PLAIN = ct.Model(m=200, p=100, k=4, lam=0.1)


@pytest.mark.parametrize(
    ("changes", "key", "ends", "whole"),
    [
        ({"augmentation": ct.Mixup(0.4)}, "alpha", (0, math.inf), False),
        ({"mixture": ct.Mixture.symmetric(1.5)}, "positive", (0, 1), False),
        ({"mixture": ct.Mixture.symmetric(1.5)}, "separation", (0, math.inf), False),
        ({"mixture": ct.Mixture.symmetric(1.5)}, "covariance", (0, math.inf), False),
        ({"mixture": ct.Mixture(np.eye(2, 100), [1, -1])}, "probabilities", (0, 1), False),
        ({"class_weights": {1: 2 - t, -1: 1}}, t, (-math.inf, 2), False),
        ({"augmentation": ct.OneOf([ct.Noise(1), ct.Crop(0.1), None], [t, t, 1 - 2 * t])}, t, (0, 0.5), False),
        ({"augmentation": ct.Crop(stats.Uniform("s", 0, 2 * t))}, t, (0, 0.5), False),
        ({"test_augmentation": ct.Crop(0.2)}, "fraction", (0, 1), False),
        ({}, "offset", (-math.inf, math.inf), False),
        ({"test_augmentation": ct.Crop(0.2)}, "test_copies", (1, None), True),
        ({"augmentation": ct.Shift(2, (10, 10))}, "pixels", (0, None), True),
    ],
)
def test_a_parameters_range_is_what_the_model_takes(changes, key, ends, whole):
    role = Role(as_problem(PLAIN.replace(**changes)), key)
    assert role.whole == whole and len(role.moved) == 1
    if not whole:
        assert [end_of(role.accepts, role.typical, side) for side in (-1, 1)] == pytest.approx(ends, abs=1e-9)


def test_no_augmentation_means_none_in_training_or_testing_and_keeps_the_classes():
    classes = {"offset": -1, "intercept": True, "class_weights": "balanced"}
    model = PLAIN.replace(k={1: 8, -1: 1}, test_augmentation=ct.Crop(0.2), test_copies=8, **classes)
    assert repr(unaugmented(model)) == repr(PLAIN.replace(k=1, **classes))
    with pytest.raises(ct.NotCovered, match="by class"):
        ct.enough_copies(model)


def test_a_staircase_is_not_called_flat():
    model = PLAIN.replace(augmentation=ct.Crop(t * stats.Bernoulli("b", 0.5)), values={t: 0.205})
    with pytest.raises(ct.InvalidInput, match="OneOf"):
        ct.derivative(model, t)


def test_questions_about_copies_refuse_what_they_cannot_use():
    with pytest.raises(ct.InvalidInput, match="tuned"):
        ct.equivalent_samples(CROP, tuned="no")
    with pytest.raises(ct.NotCovered, match="particular copies"):
        ct.enough_copies(CROP.replace(k=2, weights=[0.5, 1.5]))


def test_an_infinite_slope_at_the_end_of_a_range_is_not_given_a_number():
    """The error of β* is about ½ − √(ρ/8π), while that of the fit falls linearly in ρ."""
    model = ct.Model(m=60, p=40, lam=0.5, signal=0)
    slopes = ct.derivative(model, "signal")
    assert slopes.excess_error == math.inf
    assert slopes.test_error == pytest.approx((ct.solve(model.replace(signal=1e-5)).test_error - 0.5) / 1e-5, rel=1e-3)
