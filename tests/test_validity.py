"""Sampled augmentations, and the refusal of models that two moments do not decide."""

import json

import numpy as np
import pytest
import sympy as sp
from helpers import as_sampled, assert_agrees, assert_same, blur, correlated, outputs, script
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.fft import dct
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.solver.coverage import needs_test
from cgmt_theory.solver.gaussianity import LIMIT, measure
from cgmt_theory.solver.solve import as_problem, root_of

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


def sampled(function):
    return BASE.replace(augmentation=ct.Sampled(function, samples=20_000))


def on_coordinate(index, p, signal=9):
    return {"p": p, "signal": None, "beta": np.sqrt(signal * p) * np.eye(p)[index]}


def statistic(model):
    return measure(root_of(as_problem(model), tested=False))


WIDE = ct.Model(m=200, p=200, k=4, lam=0.1, signal=4)
SPIKED = BASE.replace(m=300, augmentation=ct.Crop(0.5), **on_coordinate(0, 150))
ZEROED = ct.Sampled(lambda x, rng: x * chance(x, rng, 0.5), samples=20_000)
COSINES = dct(np.eye(150), norm="ortho", axis=0)  # gathers a constant β* on one coordinate
GATHERED = SPIKED.replace(beta=None, signal=9, augmentation=ct.Compose(ct.Linear(COSINES), ct.Crop(0.5)))
NOT_GAUSSIAN = {
    "gathered by a matrix": GATHERED,
    "gathered and spread again": GATHERED.replace(augmentation=ct.Compose(GATHERED.augmentation, ct.Linear(COSINES.T))),
    "heavy dropout": BASE.replace(
        p=120, k=5, augmentation=ct.Coordinatewise(lambda x: 10 * x * stats.Bernoulli("b", 0.1))
    ),
    "signs of a factor": WIDE.replace(k=1, augmentation=ct.Coordinatewise(sp.sign), covariance=0.3 * np.eye(200) + 0.7),
    "cropped factor": WIDE.replace(k=30, augmentation=ct.Crop(0.5), covariance=0.7 * np.eye(200) + 0.3),
    "log-normal factors": WIDE.replace(augmentation=ct.Coordinatewise(lambda x: x * stats.LogNormal("f", 0, 1))),
    "t3": WIDE.replace(p=150, distribution="t3"),
    "rare noise": BASE.replace(
        p=100, augmentation=ct.Sampled(lambda x, rng: x + 100 * chance(x, rng, 1e-4) * rng.standard_normal(x.shape))
    ),
    "rare coordinates": BASE.replace(
        augmentation=ct.Coordinatewise(lambda x: x + 1000 * stats.Bernoulli("b", 1e-6) * stats.Normal("e", 0, 1))
    ),
    "zeroed": BASE.replace(augmentation=ZEROED),
    "zeroed, hinge": BASE.replace(augmentation=ZEROED, loss="hinge"),
    "zeroed, in OneOf": BASE.replace(augmentation=ct.OneOf([ZEROED, ct.Noise(0.5)], [0.8, 0.2])),
    "zeroed, weights": BASE.replace(augmentation=ZEROED, weights=[2, 1, 1, 0.5]),
    "noise on a quarter": sampled(lambda x, rng: x + 2 * chance(x, rng, 0.25) * rng.standard_normal(x.shape)),
    "rectified": sampled(lambda x, rng: np.maximum(x, 0)),
    "shifted": sampled(lambda x, rng: x + 0.1),
    "spike": SPIKED,
    "spike, k = inf": SPIKED.replace(k=np.inf, average_copies=True, lam=0.02),
    "spike, lasso": SPIKED.replace(l1=0.1),
    "spike, k by class": SPIKED.replace(k={1: 8, -1: 1}, offset=-1, class_weights="balanced"),
    "spike, mixture": SPIKED.replace(beta=None, mixture=ct.Mixture(np.outer([2, -2], np.eye(150)[0]), [1, -1])),
    "spike, intercept": SPIKED.replace(intercept=True, offset=-1),
    "spike, p = 6000": SPIKED.replace(m=12_000, k=30, **on_coordinate(0, 6000)),
    "spike, own labels": SPIKED.replace(
        augmentation=None, k=2, m=150, row_covariance=[[1, 0.5], [0.5, 1]], distribution="t3"
    ),
}


@pytest.mark.parametrize("name", NOT_GAUSSIAN)
def test_scores_that_are_not_gaussian_are_refused_with_the_statistic_and_the_way_on(name):
    with pytest.raises(ct.NotCovered, match=r"scores are not Gaussian.* \d+\.\d%.*simulate.*surrogate"):
        ct.solve(NOT_GAUSSIAN[name])


@pytest.mark.parametrize("name", ["zeroed", "shifted", "spike"])
def test_the_statistic_is_within_a_factor_of_three_of_the_gap_to_fits(name):
    model = NOT_GAUSSIAN[name]
    judged = ("overlap", "variance", "train_loss")
    gaps = outputs(ct.simulate(model, 30), judged) / outputs(ct.solve(model.surrogate()), judged) - 1
    assert 1 / 3 < statistic(model).value / np.abs(gaps).max() < 3


def test_the_ways_on_work():
    model = NOT_GAUSSIAN["zeroed"]
    with pytest.raises(ct.NotCovered, match="OneOf"):
        ct.solve(model)
    assert_same(model.surrogate(), BASE.replace(augmentation=ct.Crop(0.5)), rel=0.02)
    assert_agrees(model.replace(augmentation=ct.OneOf([ct.Linear(0), None])))
    assert_agrees(SPIKED.replace(augmentation=ct.Noise(0.5)))


GAUSSIAN_GIVEN_THE_DRAWS = {
    "choice": {"augmentation": ct.OneOf([ct.Linear(0), ct.Noise(2), None])},
    "each": {"augmentation": ct.Each([ct.Linear(0), ct.Noise(2)]), "keep_original": True},
    "strength": {"augmentation": ct.Compose(ct.Noise(stats.Uniform("s", 0, 3)), ct.SignFlip(0.1))},
    "scale": {"augmentation": ct.Linear(stats.Uniform("a", 0, 2))},
    "common noise": {"augmentation": ct.Moments(shared=2, fresh=0.5, cross=1)},
}


@pytest.mark.parametrize("name", GAUSSIAN_GIVEN_THE_DRAWS)
def test_the_gaussian_blocks_have_the_same_draws_as_the_real_ones(name):
    assert statistic(BASE.replace(**GAUSSIAN_GIVEN_THE_DRAWS[name])).value < 0.02


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"augmentation": ct.Noise(1), **on_coordinate(0, 200)},
        {"augmentation": ct.Crop(0.5), "distribution": "exponential"},
        {"augmentation": ct.Crop(0.5), "covariance": correlated(200)},
        {"augmentation": ct.Permutation(10), "beta": lambda p, rng: rng.standard_normal(p)},
        {"augmentation": ct.Coordinatewise(sp.tanh), "p": 10**9, "m": 10**9},
        {"augmentation": ct.Coordinatewise(lambda x: x * stats.Bernoulli("b", 0.5))},
        {"augmentation": NOT_GAUSSIAN["log-normal factors"].surrogate().augmentation},
        {"dependence": ct.Uncorrelated(4)},
        {"augmentation": ct.Compose(ct.Linear(blur(200)), ct.Crop(0.5)), "covariance": correlated(200)},
        {"augmentation": ct.Compose(ct.Crop(0.5), ct.Linear(dct(np.eye(200), norm="ortho", axis=0)))},
        {"augmentation": ct.Crop(0.5), "penalty": np.linspace(0, 3, 200)},
    ],
)
def test_ordinary_models_need_no_test(changes):
    assert ct.solve(WIDE.replace(**changes)).statistic is None


@settings(max_examples=4)
@given(st.integers(0, 10**6), st.floats(0.1, 0.6), st.floats(-2, 0), st.sampled_from([1, 3, 30]))
def test_models_that_are_spared_the_test_would_pass_it(seed, fraction, exponent, k):
    beta = np.random.default_rng(seed).normal(0, 2, 100)
    model = ct.Model(m=120, p=100, k=k, lam=10**exponent, beta=beta, augmentation=ct.Crop(fraction))
    assume(not needs_test(model))
    assert statistic(model).passes


def test_a_penalty_that_leaves_few_coordinates_free_needs_the_test():
    model = BASE.replace(augmentation=ct.Crop(0.2), penalty=1e3 * (np.arange(64) > 1))
    assert 0 < ct.solve(model).statistic < LIMIT


def test_coordinates_that_a_permutation_treats_alike_get_one_verdict():
    model = WIDE.replace(augmentation=ct.Permutation(10), keep_original=True)
    first, second = (ct.solve(model.replace(**on_coordinate(index, 200, 4))) for index in (0, 1))
    assert_same(first, second, rel=first.rel_error + second.rel_error)
    assert 0 < first.statistic < LIMIT and 0 < second.statistic < LIMIT


def test_a_test_that_would_take_too_long_is_refused_at_once():
    beta = np.r_[1000.0, np.zeros(10**6 - 1)]
    with pytest.raises(ct.TooLarge, match="scale m and p down"):
        ct.solve(ct.Model(m=10**6, p=10**6, k=4, lam=0.1, beta=beta, augmentation=ct.Crop(0.5)))


def test_long_runs_of_dependent_originals_are_refused():
    model = WIDE.replace(k=1, dependence=ct.Uncorrelated(200))
    for attempt in (ct.solve, ct.derive):
        with pytest.raises(ct.NotCovered, match="runs of 200 dependent originals"):
            attempt(model)
    assert ct.simulate(model, 20).train_loss > 1.1 * ct.solve(model.surrogate()).train_loss
    assert_same(model.replace(m=20_000, p=20_000), model.surrogate())


@pytest.mark.parametrize("attempt", [ct.solve, lambda model: ct.simulate(model, 2)], ids=["solve", "simulate"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, rng: x[::-1], "mixes different rows.*gets all rows"),
        (lambda x, rng: np.sign(x[::-1]), "gets all rows"),
        (lambda x, rng: x / np.linalg.norm(x), "gets all rows"),
        (lambda x, rng: np.roll(x, 1), "gets all rows"),
        (lambda x, rng: 0.9 * x + 0.1 * rng.permutation(x), "gets all rows"),
        (lambda x, rng: x.reshape(8, 8).T.ravel(), "all rows at once"),
        (lambda x, rng: x + np.random.default_rng(0).standard_normal(x.shape), "its own generator"),
        (lambda x, rng: x + np.random.default_rng(0).normal(size=x.shape) + rng.normal(size=x.shape), "own generator"),
        (lambda x: x, r"take \(rows, rng\)"),
        (lambda x, rng: x[:, 1:], "shape"),
        (lambda x, rng: x + np.nan, "NaN"),
        (lambda x, rng: x + 1j, "no real number"),
    ],
)
def test_theory_and_simulation_refuse_a_misread_function_alike(function, message, attempt):
    with pytest.raises(ct.CGMTError, match=message):
        attempt(sampled(function))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, rng: x * (rng.random(x.shape[1]) < 0.8), "shares one draw"),
        (lambda x, rng: x + 0.3 * rng.standard_normal(x.shape[1]), "shares one draw"),
        (lambda x, rng: x + np.random.default_rng().standard_normal(x.shape), "from the rng"),
    ],
)
def test_draws_that_are_shared_or_not_seeded_are_left_to_simulation(function, message):
    with pytest.raises(ct.NotCovered, match=message):
        ct.solve(sampled(function))
    assert ct.simulate(sampled(function), 2).overlap > 0


def test_a_function_whose_number_of_draws_depends_on_the_rows_is_accepted():
    model = sampled(lambda x, rng: np.sign(x) * rng.poisson(20 * np.abs(x)) / 20)
    assert_same(model, BASE.replace(augmentation=ct.Noise((0.8 / 20) ** 0.5)), rel=0.03)


def test_a_map_with_a_non_zero_mean_is_refused():
    relu = BASE.replace(augmentation=ct.Coordinatewise(lambda x: sp.Max(x, 0)))
    with pytest.raises(ct.NotCovered, match="the mean 0.399"):
        ct.solve(relu)
    assert_agrees(relu.surrogate())


def test_real_images_are_refused_and_check_shows_the_gaussian_prediction_beside_their_fits():
    model = script("figures/digits.py").model.replace(m=300)
    with pytest.raises(ct.NotCovered, match="scores are not Gaussian"):
        ct.solve(model)
    report = ct.check(model, 20)
    assert_same(report.theory, model.surrogate())
    assert not report.agrees and report.simulation.test_error == pytest.approx(report.theory.test_error, rel=0.25)
    assert "FAILS" in repr(report) and "for Gaussian blocks" in repr(report)
    written = json.loads(json.dumps(report.to_dict()))
    assert written["statistic"] > LIMIT and not written["gaussian"] and written["standing"] in repr(report)


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_rows_are_solved_and_report_the_same_statistic_each_time(seed):
    rng = np.random.default_rng(seed)
    model = ct.Model.from_data(rng.standard_normal((500, 30)), m=80, lam=0.1, beta=rng.standard_normal(30))
    assert 0 < ct.solve(model).statistic == ct.solve(model).statistic < LIMIT


def test_a_training_set_that_uses_up_a_small_data_set_is_refused():
    model = ct.Model.from_data(np.random.default_rng(0).standard_normal((100, 150)), lam=0.1, signal=4)
    with pytest.raises(ct.NotCovered, match="too few rows.*m at most 16"):
        ct.solve(model)
    assert ct.simulate(model, 20).train_loss < 0.92 * ct.solve(model.surrogate()).train_loss


def test_check_simulates_many_copies_for_infinitely_many_and_says_how_many():
    model = ct.Model(m=60, p=40, k=np.inf, average_copies=True, lam=0.5, augmentation=ct.Noise(1))
    report = assert_agrees(model, trials=8)
    assert report.to_dict()["simulated_k"] == 200 and "the fits have k = 200" in repr(report)


def test_check_shows_the_classes_and_judges_the_intercept_of_an_asymmetric_model():
    model = ct.Model(m=300, p=60, lam=1, intercept=True, offset=-1.5)
    assert "positive_error" in repr(assert_agrees(model)) and "positive_error" not in repr(ct.check(BASE, 5))
    mirrored = ct.solve(model.replace(offset=1.5))
    assert ct.check(model, 30, prediction=mirrored).disagreements == ("intercept",)


def test_a_sampled_function_of_the_users_data_takes_its_moments_from_their_rows():
    rows = np.random.default_rng(0).uniform(-2, 2, (20_000, 30))
    model = ct.Model.from_data(rows, m=40, k=3, lam=0.1, augmentation=ct.Sampled(lambda x, rng: np.sign(x), 20_000))
    named = ct.Model(m=40, p=30, k=3, lam=0.1, covariance=4 / 3, augmentation=ct.Coordinatewise(sp.sign))
    assert_same(model, named.replace(distribution="uniform"), rel=0.02)
    assert ct.solve(model).overlap > 1.04 * ct.solve(named).overlap


def labelled_rows(mixture, count, p, seed):
    rng = np.random.default_rng(seed)
    positive, negative = (
        x.mean_vector(p) + rng.standard_normal((round(count * x.probability), p)) * np.sqrt(x.covariance)
        for x in mixture.clusters
    )
    return np.vstack([positive, negative]), [1] * len(positive) + [-1] * len(negative)


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_are_independent_of_the_rows_give_an_error_near_one_half(seed):
    rows, labels = labelled_rows(ct.Mixture.symmetric(0), 500, 80, seed)
    model = ct.Model.from_data(rows, labels, m=400, lam=0.5)
    assert ct.solve(model).test_error == pytest.approx(0.5, abs=0.03)
    uncorrected = ct.Mixture([rows[:250].mean(0), rows[250:].mean(0)], [1, -1])
    assert ct.solve(ct.Model(m=400, p=80, lam=0.5, mixture=uncorrected)).test_error < 0.43


def test_the_squared_length_of_the_fitted_gap_between_classes_is_unbiased_at_every_scale():
    scales = np.repeat([100.0, 0.01], 20)
    theta = np.sqrt(scales / 80)
    truth = ct.Mixture([theta, -theta], [1, -1], [0.25, 0.75], scales)
    fits = (ct.Model.from_data(*labelled_rows(truth, 320, 40, seed)).mixture for seed in range(60))
    halves = np.mean([((x.means[0] - x.means[1]) / (2 * theta)) ** 2 for x in fits], axis=0).reshape(2, -1)
    assert halves.mean(1) == pytest.approx([1, 1], abs=0.12)  # 1.33 without the correction


@pytest.mark.parametrize("seed", range(3))
def test_the_rows_of_a_gaussian_mixture_give_its_outputs_within_the_reported_error(seed):
    truth = ct.Mixture([1.6, -0.4], [1, -1], [0.2, 0.8], [np.geomspace(0.1, 3, 30), 1])
    arguments = {"m": 100, "k": 3, "lam": 0.1, "intercept": True, "augmentation": ct.Noise(0.5)}
    solution = ct.solve(ct.Model.from_data(*labelled_rows(truth, 5000, 30, seed), **arguments))
    assert solution.rel_error < 0.3
    assert_same(ct.Model(p=30, mixture=truth, **arguments), solution, rel=solution.rel_error)


def test_a_sweep_samples_the_moments_of_a_function_once():
    seen = []

    def noisy(rows, rng):
        seen.append(len(rows))
        return rows + rng.standard_normal(rows.shape)

    ct.curve(BASE.replace(augmentation=ct.Sampled(noisy, samples=100_000)), lam=[0.1, 1])
    assert 200_000 < sum(seen) < 300_000


def test_too_few_rows_of_a_class_are_refused_by_solve_and_left_to_simulation():
    model = ct.Model.from_data(*labelled_rows(ct.Mixture.symmetric(1, 0.1), 500, 40, 0), m=200, lam=1, intercept=True)
    with pytest.raises(ct.NotCovered, match="too few rows: the smaller class has 50.*need 80"):
        ct.solve(model)
    assert ct.simulate(model, 3).test_error < 0.2


def test_real_labels_on_rows_that_are_not_gaussian_are_refused():
    rows, labels = labelled_rows(ct.Mixture.symmetric(1), 4000, 40, 0)
    rows *= np.random.default_rng(1).lognormal(0, 0.7, (4000, 1))
    with pytest.raises(ct.NotCovered, match="scores are not Gaussian"):
        ct.solve(ct.Model.from_data(rows, labels, m=100, lam=0.1))


_SPIKE = np.eye(64)[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"test_augmentation": ct.Sampled(lambda x, rng: x * rng.lognormal(0, 1, (len(x), 1)), samples=20_000)},
        {"test_augmentation": ct.Coordinatewise(lambda x: x**5), "test_covariance": 2},
        {"test_augmentation": ct.Crop(0.5), "signal": None, "beta": 30 * _SPIKE},
        {"test_augmentation": ct.Crop(0.5), "signal": None, "mixture": ct.Mixture([2 * _SPIKE, -2 * _SPIKE], [1, -1])},
    ],
)
def test_test_copies_whose_scores_are_not_gaussian_are_refused(changes):
    model = ct.Model(m=256, p=64, lam=0.3, signal=9).replace(**changes)
    with pytest.raises(ct.NotCovered, match="not Gaussian"):
        ct.solve(model)
    assert abs(ct.solve(model.surrogate()).test_error - ct.simulate(model, trials=8).test_error) > 0.015


def test_enough_test_copies_make_the_score_gaussian():
    model = ct.Model(m=256, p=64, lam=0.3, beta=30 * _SPIKE, test_augmentation=ct.Crop(0.5), test_copies=16)
    solution = ct.solve(model)
    assert solution.statistic < 0.03
    assert solution.test_error == pytest.approx(ct.simulate(model, trials=20).test_error, abs=0.01)


@pytest.mark.parametrize("changes", [{}, {"covariance": correlated(16)}, {"mixture": ct.Mixture.symmetric(2)}])
def test_the_error_of_estimated_test_moments_is_reported(changes):
    model = ct.Model(m=64, p=16, lam=0.3, **changes)
    sampled = ct.Sampled(lambda x, rng: x + rng.normal(size=x.shape), samples=20_000)
    found, exact = (ct.solve(model.replace(test_augmentation=x)) for x in (sampled, ct.Noise(1)))
    for name in ("overlap", "variance", "test_error"):
        assert getattr(found, name) == pytest.approx(getattr(exact, name), rel=found.rel_error)
    assert found.rel_error < 0.1


def test_a_threshold_is_refused_where_the_scores_are_not_gaussian():
    """Half of the copies lose the one feature that tells the classes apart, so real rows are far less separable."""
    model = ct.Model(m=100, p=64, augmentation=ct.Crop(0.5), mixture=ct.Mixture([2 * _SPIKE, -2 * _SPIKE], [1, -1]))
    with pytest.raises(ct.NotCovered, match="not Gaussian"):
        ct.threshold(model)
    past = model.replace(m=round(0.75 * model.p / ct.threshold(model.surrogate())))
    assert ct.simulate(past, trials=5).train_loss > 0.1


def test_units_do_not_matter_until_floats_lose_a_feature():
    def in_units(span):
        units = np.geomspace(1, span, 16)
        return ct.Model(m=200, p=16, covariance=correlated(16) * np.outer(units, units), beta=1 / units)

    assert ct.solve(in_units(9e4)).variance == pytest.approx(ct.solve(in_units(1)).variance, rel=1e-6)
    with pytest.raises(ct.NotCovered, match="standardise"):
        ct.solve(in_units(1e7))
