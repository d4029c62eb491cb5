"""Models with unequal classes: offsets, mixtures and the user's own labels."""

import dataclasses
import inspect
import math

import numpy as np
import pytest
import sympy as sp
from helpers import assert_agrees, assert_same, correlated
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize
from scipy.special import expit, ndtr

import cgmt_theory as ct
from cgmt_theory.basics.functions import ARGUMENT
from cgmt_theory.model.losses import LINKS

BASE = ct.Model(m=60, p=4, lam=0.1)
RARE = BASE.replace(mixture=ct.Mixture.symmetric(1.5, positive=0.2))
ROWS = np.random.default_rng(0).standard_normal((40, 3))
NAMES = ["cat"] * 30 + ["dog"] * 10
a = sp.Symbol("a")


def test_the_signature_lists_and_the_docstring_explains_every_argument():
    names = inspect.signature(ct.Model).parameters
    assert {"m", "intercept", "test_copies"} <= set(names) and all(name in ct.Model.__doc__ for name in names)
    for call, message in ((lambda: ct.Model(1, 2), "by name"), (lambda: ct.Model(m=1), "needs p")):
        with pytest.raises(ct.InvalidInput, match=message):
            call()


def test_replace_and_bound_keep_the_arrays_and_factorise_nothing(monkeypatch):
    model = BASE.replace(covariance=correlated(4), beta=[1, 2, 3, 4], lam=a, values={a: 1})
    mixed = BASE.replace(mixture=ct.Mixture.symmetric(a, covariance=correlated(4)), values={a: 1})
    listed = mixed.replace(mixture=ct.Mixture([a, 0], [1, -1], covariances=[2, correlated(4)]))
    monkeypatch.delattr(np.linalg, "cholesky")
    for other in (mixed, listed):
        assert other.bound.clusters[1].covariance is other.clusters[1].covariance and other.bound.clusters[0].mean == 1
    changed = model.replace(k=3, values={a: 2}).bound
    assert changed.covariance is model.covariance and changed.beta is model.beta and changed.lam == 2
    with pytest.raises(ct.InvalidInput, match="covariance must be"):
        model.replace(p=5)


@given(st.floats(-6, 6), st.floats(0.01, 400), st.floats(0, 0.4))
def test_the_share_of_positives_is_exact(offset, signal, noise):
    model = BASE.replace(offset=offset, signal=signal, label_noise=noise)
    for link, clean in (("probit", ndtr(offset / math.sqrt(1 + signal))), ("sign", ndtr(offset / math.sqrt(signal)))):
        assert model.replace(labels=link).positive_share == pytest.approx(noise + (1 - 2 * noise) * clean, abs=1e-13)


def test_the_share_of_positives_follows_beta_and_the_rows_of_a_block():
    def share(variance):
        return integrate.quad(lambda z: expit(variance**0.5 * z - 1) * np.exp(-z * z / 2), -12, 12)[0] / math.tau**0.5

    beta = np.arange(4.0)
    model = BASE.replace(offset=-1, beta=beta, covariance=correlated(4))
    assert model.positive_share == pytest.approx(share(beta @ correlated(4) @ beta / 4), abs=1e-12)
    model = BASE.replace(offset=a, signal=2, row_covariance=[1, 3], values={a: -1})
    assert model.positive_share == pytest.approx((share(2) + share(6)) / 2, abs=1e-12)


def test_copies_and_weights_by_class():
    model = RARE.replace(k={1: 8, -1: 1}, class_weights="Balanced", keep_original=True)
    assert (model.copies(1), model.mean_copies, model.rows, model.penalty_scale) == pytest.approx((8, 2.4, 3.4, 1))
    assert (model.class_weight(1), model.class_weight(-1)) == pytest.approx((2.5, 0.625))
    averaged = model.replace(average_copies=True, class_weights={1: a, -1: 1}, values={a: 3}).bound
    assert (averaged.penalty_scale, averaged.class_weight(1)) == pytest.approx((2.4, 0.9))
    assert RARE.replace(label_noise=0.1).positive_share == pytest.approx(0.26)
    assert BASE.replace(k={1: 3, -1: 3.0}).k == 3 and model.asymmetric and not BASE.asymmetric


def test_the_reference_error_is_the_bayes_error_of_two_clusters():
    theta = np.array([1, -0.5, 0.2, 0])
    distance = 2 * math.sqrt(theta @ np.linalg.solve(correlated(4), theta))
    bayes = sum(x * ndtr(-distance / 2 + math.log((1 - x) / x) / distance) for x in (0.2, 0.8))
    mixture = ct.Mixture([theta + 1, 1 - theta], [1, -1], [0.2, 0.8], [correlated(4), correlated(4)])
    assert mixture.clusters[0].covariance is mixture.clusters[1].covariance
    assert mixture.reference_error == pytest.approx(bayes, abs=1e-13)
    assert BASE.replace(mixture=mixture, label_noise=0.1).reference_error == pytest.approx(0.1 + 0.8 * bayes)
    wider = dataclasses.replace(ct.Mixture.symmetric(1), separation=4)
    assert BASE.replace(p=10**9, mixture=wider, test_covariance=4).reference_error == pytest.approx(ndtr(-1), abs=1e-13)
    assert ct.Mixture([[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1]).reference_error == 0.5


def test_the_reference_error_of_several_clusters_is_that_of_fishers_discriminant():
    rng = np.random.default_rng(1)
    means, labels, chances = rng.standard_normal((3, 4)), np.array([1, 1, -1]), np.array([0.1, 0.3, 0.6])
    covariances = [correlated(4), np.diag([1, 2, 3, 4]), 0.5 * np.eye(4)]
    centre = chances[:2] @ means[:2] / 0.4
    within = sum(
        x * (c + np.outer(d, d))
        for x, c, d in zip(chances, covariances, [*(means[:2] - centre), np.zeros(4)], strict=True)
    )
    w = np.linalg.solve(within, centre - means[2])
    deviations = np.sqrt([w @ c @ w for c in covariances])
    best = optimize.minimize_scalar(lambda x: chances @ ndtr(labels * (x - means @ w) / deviations)).fun
    mixture = ct.Mixture(means, labels, chances, [correlated(4), [1, 2, 3, 4], 0.5])
    assert mixture.reference_error == pytest.approx(best, abs=1e-11)


def test_labelled_rows_become_two_clusters():
    model = ct.Model.from_data(ROWS.tolist(), NAMES, k={"dog": 3, "cat": 1}, class_weights={"cat": 1, "dog": 2})
    dogs = model.clusters[0]
    assert (dogs.label, dogs.probability, model.copies(1), model.class_weight(1)) == (1, 0.25, 3, 2)
    assert (model.data == ROWS).all() and model.data_labels.tolist() == [-1] * 30 + [1] * 10
    assert model.replace(k={"dog": 5, "cat": 1}).copies(1) == 5 and model.surrogate().data_labels is None
    centred = ct.Model.from_data(ROWS + 7, np.array([2] * 30 + [10] * 10)[:, None], intercept=True)
    assert centred.data == pytest.approx(ROWS - ROWS.mean(0)) and (centred.data_labels == model.data_labels).all()
    assert ct.Model.from_data(ROWS, labels="probit").mixture is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ct.Model(m=40, p=3, data=ROWS), "Model.from_data"),
        (lambda: ct.Model.from_data(ROWS).replace(covariance=2), "call from_data again"),
        (lambda: ct.Model.from_data(ROWS, NAMES).replace(intercept=True), "call from_data again"),
        (lambda: ct.Model.from_data(ROWS, [*NAMES[1:], "cow"]), "two classes, but has 3: 'cat', 'cow', 'dog'"),
        (lambda: ct.Model.from_data(ROWS, [*NAMES[1:], np.nan]), "NaN, at row 39"),
        (lambda: ct.Model.from_data(ROWS, NAMES[1:]), "40 rows, but labels has 39"),
        (lambda: ct.Model.from_data(ROWS * np.nan, NAMES), "data contains NaN"),
        (lambda: ct.Model.from_data([[1, 2], [3]]), "differ in length"),
        (lambda: ct.Model.from_data(ROWS, [0] * 39 + [1]), "class 1 has one row"),
        (lambda: ct.Model.from_data(ROWS + 7, NAMES), "intercept=True"),
        (lambda: ct.Model.from_data(ROWS, NAMES, signal=4), "signal would have no effect"),
        (lambda: ct.Model.from_data(ROWS, NAMES, k={"dog": 2}), "'dog' and 'cat' as its keys"),
        (lambda: RARE.replace(offset=1, labels="sign"), "labels and offset would have no effect"),
        (lambda: RARE.replace(row_covariance=np.eye(2)), "row_covariance would have no effect"),
        (lambda: BASE.replace(mixture=ct.Mixture(np.eye(2, 3), [1, -1])), "3 features"),
        (lambda: ct.Mixture([1, 2], [0, 1]), "1 or -1"),
        (lambda: ct.Mixture([1, 2, 3], [1, -1]), "2 entries for the 3 clusters"),
        (lambda: ct.Mixture([1, 2], [1, -1], [1, 0]), "above 0"),
        (lambda: ct.Mixture([1, 2], [1, -1], covariances=[1, -1]), r"covariances\[1\] must be at least 0"),
        (lambda: ct.Mixture([0] * 102, [1, -1] * 51), "stops at 100"),
        (lambda: BASE.replace(k={1: math.inf, -1: 1}), "must be finite"),
        (lambda: BASE.replace(k={1: 2, -1: 1}, weights=2), "use class_weights"),
        (lambda: BASE.replace(k={1: 3, -1: 2}, augmentation=ct.Each(None, ct.Mirror())), "multiple of the 2"),
        (lambda: BASE.replace(class_weights=[1, 2]), "dictionary"),
        (lambda: BASE.replace(test_copies=3), "needs a test_augmentation"),
        (lambda: BASE.replace(test_augmentation=ct.Mixup(1)), "cannot be a test_augmentation"),
        (lambda: BASE.replace(augmentation=ct.Mixup(1), keep_original=True), "keep_original cannot apply"),
    ],
)
def test_what_does_not_fit_is_named(make, message):
    with pytest.raises(ct.CGMTError, match=message):
        make()


ALONE = ct.Model(m=300, p=120, k={1: 3, -1: 0}, keep_original=True, lam=0.5, intercept=True)
POPULATIONS = [
    {"offset": -1, "signal": 4},
    {"mixture": RARE.mixture},
    {"mixture": ct.Mixture([1, -1], [1, -1], [0.3, 0.7], [2, 1])},
]


@pytest.mark.parametrize("population", POPULATIONS)
def test_one_class_augmented_alone(population):
    model = ALONE.replace(**population)
    weighted = model.replace(k=1, keep_original=False, class_weights={1: 4, -1: 1})
    assert_same(model, weighted, names=("overlap", "variance", "intercept", "test_error"))
    data = ct.montecarlo.draw(model)
    assert (data.labels > 0).sum() / 4 + (data.labels < 0).sum() == model.m
    assert_agrees(model.replace(augmentation=ct.Compose(ct.Crop(0.3), ct.Noise(1))))
    assert_agrees(model.replace(augmentation=ct.Shift(1, model.p)), tolerance=1e-2)


@pytest.mark.parametrize("link", ["probit", "sign", 1 - sp.exp(-sp.exp(a)), sp.Heaviside(a - 1)])
def test_the_share_of_a_class_follows_from_the_link(link, monkeypatch):
    model = BASE.replace(labels=link)
    monkeypatch.setitem(LINKS, "named", model.labels)
    chance = sp.lambdify(ARGUMENT, model.labels, "mpmath")
    expected, _ = integrate.quad(lambda s: chance(s) * math.exp(-s * s / 2), -9, 9, points=[0, 1])
    assert BASE.replace(labels="named").positive_share == pytest.approx(expected / math.sqrt(2 * math.pi))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("changes", [{}, {"l1": 0.5}, {"penalty": [1, 1, 1, 0]}, {"loss": "squared"}])
def test_a_mean_where_no_noise_or_ridge_acts_is_refused(changes, dense):
    """The last feature has no noise. If it is the label, it separates the classes; if it is 0, it changes nothing."""
    turn = np.eye(4)
    if dense and "l1" not in changes:
        turn[:2, :2] = [[0.6, 0.8], [-0.8, 0.6]]
    covariance = turn @ np.diag([1, 2, 1, 0]) @ turn.T

    def model(last):
        mixture = ct.Mixture([[0.5, 0.5, 0, last], [-0.5, -0.5, 0, -last]], [1, -1], covariances=covariance)
        return ct.Model(m=60, p=4, mixture=mixture, **changes)

    for question in (ct.solve, ct.threshold, ct.coordinate_law):
        with pytest.raises(ct.NotCovered, match="no row has noise"):
            question(model(0.5))
    assert ct.solve(model(0)).test_error == pytest.approx(ct.solve(model(0).replace(lam=1e-7)).test_error, abs=1e-6)
    assert ct.solve(model(0.5).replace(lam=0.1)).test_error < 0.1


def test_the_reference_of_the_excess_error_does_not_depend_on_the_units():
    units = np.geomspace(1e-5, 1e5, 4)
    mixture = ct.Mixture([units / 2, -units / 2], [1, -1], covariances=units**2)
    assert BASE.replace(mixture=mixture).reference_error == pytest.approx(ndtr(-1))
