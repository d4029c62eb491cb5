"""The mpmath route: against closed forms, identities that hold to all digits, and the floats."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import mpmath
import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, correlated
from hypothesis import given
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.kernels.precise.arithmetic import Context
from cgmt_theory.kernels.precise.fixed import Fixed
from cgmt_theory.model.outputs import ALL_OUTPUTS

PLAIN = ct.Model(m=200, p=100, lam=0.5, signal=2)
NOISY = PLAIN.replace(k=3, augmentation=ct.Noise(0.7))
TINY = ct.Model(m=8, p=4, lam=0.5)
CLUSTERS = ct.Mixture([[1, 0, 0.5, 0], [0, -1, 0, 0.2], -1], [1, -1, -1], covariances=[[1, 2, 1, 3], 1, 1])


def assert_digits(first, second, digits, names=ALL_OUTPUTS):
    with mpmath.workdps(digits + 10):
        for name in names:
            a, b = getattr(first, name), getattr(second, name)
            assert abs(a - b) <= 10**-digits * abs(b), name


@pytest.mark.parametrize(
    "model",
    [
        NOISY.replace(labels="probit", loss=lambda t: -sp.log(sp.erfc(-t / sp.sqrt(2)) / 2)),
        NOISY.replace(k=math.inf, average_copies=True, loss="exponential", labels="sign", label_noise=0.1),
        NOISY.replace(augmentation=ct.OneOf([ct.Noise(1), None]), keep_original=True, intercept=True, offset=0.3),
        NOISY.replace(k={1: 3, -1: 1}, average_copies=True, class_weights="balanced", offset=-1, loss="squared"),
        NOISY.replace(augmentation=ct.Permutation(10, 0.5), test_covariance=2, loss="squared"),
        NOISY.replace(augmentation=ct.SignFlip(0.25), test_augmentation=ct.SignFlip(0.25), loss="squared"),
        NOISY.replace(k=2, lam=0.02, p=400, loss="exponential"),
        PLAIN.replace(weights=np.tile([0, 1, 2.5, 1], 50), labels=lambda s: sp.Heaviside(3 * s - 1)),
        PLAIN.replace(signal=None, mixture=ct.Mixture.symmetric(1.5, 0.2), intercept=True, label_noise=0.1),
        TINY.replace(mixture=CLUSTERS, intercept=True),
        TINY.replace(covariance=[1, 2, 0, 1], beta=[1, 0.5, 2, 0], penalty=[0.1, 0.2, 0, 0], test_covariance=2),
        TINY.replace(covariance=[1, 2, 3, 1], k=2, augmentation=ct.Crop(0.25), loss="squared"),
    ],
)
def test_the_floats_are_within_their_error_of_mpmath(model):
    rough, fine = ct.solve(model), ct.solve(model, digits=12)
    assert fine.rel_error < 1e-12 and all(isinstance(getattr(fine, x), mpmath.mpf) for x in ALL_OUTPUTS)
    assert_same(rough, fine, rel=rough.rel_error, names=ALL_OUTPUTS)
    assert {name: float(x) for name, x in fine.parameters.items()} == pytest.approx(dict(rough.parameters), rel=1e-7)


def test_the_quadrature_over_copies_meets_the_closed_form():
    """Doubling the whole objective changes no fit, but hides the closed form from the derivation."""
    model = NOISY.replace(loss="squared", labels="sign")
    doubled = model.replace(class_weights={1: 2, -1: 2}, lam=1)
    assert ct.derive(doubled).system.averages and not ct.derive(model).system.averages
    assert_digits(*(ct.solve(x, digits=22) for x in (doubled, model)), 22, ("overlap", "variance", "test_error"))


def test_one_noisy_copy_is_a_wider_row():
    """With sign labels, noise on the row is a probit link on a row with a larger variance."""
    noisy = PLAIN.replace(signal=1, labels="sign", augmentation=ct.Noise(1))
    wide = PLAIN.replace(signal=1, labels="probit", covariance=2)
    assert_digits(*(ct.solve(x, digits=20) for x in (noisy, wide)), 20, ("train_loss", "train_risk"))


def test_a_changed_lagrangian_has_exact_numbers():
    problem, weights = ct.lagrangian(TINY.replace(lam=0.1)), sp.MatrixSymbol("W", 4, 4)
    beta = problem.beta
    assert_digits(ct.solve(problem + beta.T * beta / 10, digits=25), ct.solve(TINY.replace(lam=0.3), digits=25), 25)
    changed = problem.add(beta.T * weights * beta / 2, {weights: [0.1, 0.2, 0.3, 0]})
    same = TINY.replace(lam=0.1, penalty=[0.1, 0.2, 0.3, 0])
    assert_digits(ct.solve(changed, digits=25), ct.solve(same, digits=25), 25)


def test_shares_and_moments_are_exact():
    """Cropping a third has C = 4/9 and D = 2/9, and scaling by 0.7 has C = 0.49, though no float holds them."""
    cropped = ct.solve(ct.Model(m=60, p=30, lam=1, k=2, loss="squared", augmentation=ct.Crop(1 / 3)), digits=30)
    with mpmath.workdps(40):
        assert abs(cropped.parameters["q_C"] / cropped.variance * 9 / 4 - 1) < 1e-30
        scaled = ct.solve(PLAIN.replace(loss="squared", augmentation=ct.Linear(0.7)), digits=30)
        assert abs(scaled.parameters["q_C"] / scaled.variance - mpmath.mpf("0.49")) < 1e-30


def test_threads_keep_to_their_own_precision():
    jobs = [(PLAIN, 16), (PLAIN, 30)]
    serial = [ct.solve(model, digits=digits).to_dict() for model, digits in jobs]
    with ThreadPoolExecutor(2) as pool:
        running, seen = [pool.submit(ct.solve, model, digits=digits) for model, digits in jobs], set()
        while wait(running, 0.01).not_done:
            seen.add(mpmath.mp.dps)
    assert [job.result().to_dict() for job in running] == serial and seen | {mpmath.mp.dps} == {15}


def test_results_keep_their_digits_whatever_the_user_has_set():
    with mpmath.workdps(5):
        solution, u = ct.solve(TINY, digits=25), ct.kernels.prox(1, 2, "squared", digits=40)
        copy, shown = pickle.loads(pickle.dumps(solution)), repr(solution)
        assert mpmath.mp.dps == 5
    assert_digits(copy, ct.solve(TINY, digits=30), 25)
    assert mpmath.nstr(solution.variance, 25) in shown and u == 1
    assert solution.test_log_loss == pytest.approx(ct.solve(TINY).test_log_loss, rel=1e-8)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (PLAIN.replace(loss="hinge"), "kinks"),
        (PLAIN.replace(l1=0.1), "lasso"),
        (PLAIN.replace(covariance=correlated(100)), "dense"),
        (PLAIN.replace(k=2, row_covariance=correlated(2)), "own labels"),
        (PLAIN.replace(labels=lambda s: sp.Max(0, sp.Min(1, s))), "link"),
        (NOISY.replace(augmentation=ct.Permutation(10), keep_original=True), "tied"),
        (NOISY.replace(augmentation=ct.Shift(2, (10, 10))), "sampled"),
        (NOISY.replace(augmentation=ct.Mixup(0.4), k=math.inf, average_copies=True), "Mixup"),
        (NOISY.replace(augmentation=ct.Coordinatewise(sp.tanh)), "closed form"),
        (NOISY.replace(augmentation=ct.Linear(0.123456789)), "in floats"),
    ],
)
def test_what_digits_does_not_cover_is_refused_by_name(model, cause):
    with pytest.raises((ct.NotCovered, ct.TooLarge), match=cause):
        ct.solve(model, digits=20)


def test_what_would_take_too_long_is_refused():
    with pytest.raises(ct.TooLarge, match="half an hour"):
        ct.solve(NOISY.replace(weights=np.arange(200) % 40 + 1, k=10), digits=100)


def test_digits_and_tolerance_exclude_each_other():
    with pytest.raises(ct.InvalidInput, match="not both"):
        ct.solve(PLAIN, digits=20, tolerance=1e-6)


def test_the_test_of_gaussianity_applies():
    heavy = PLAIN.replace(distribution="t3", beta=30 * np.eye(100)[0], signal=None)
    with pytest.raises(ct.NotCovered, match="two moments"):
        ct.solve(heavy, digits=20)


@given(st.integers(0, 2**32), st.floats(10, 200))
def test_a_product_of_limbs_is_that_of_the_integers(seed, depth):
    fixed, rng = Fixed(Context(100), depth), np.random.default_rng(seed)
    left, right = (fixed.of(fixed.mp.array(rng.uniform(-1, 1, shape)) ** 7) for shape in ((3, 20), (20, 4)))
    found = fixed.product(fixed.limbs(left), fixed.limbs(right))
    assert np.abs(found - (left @ right >> fixed.bits)).max() < math.exp(-depth) * 2**fixed.bits


@given(st.floats(-1e30, 1e30), st.floats(1e-6, 1e6))
def test_the_prox_of_the_squared_loss(x, step):
    u = ct.kernels.prox(x, step, "squared", digits=30)
    with mpmath.workdps(60):
        x, step = mpmath.mpf(repr(x)), mpmath.mpf(repr(step))
        assert abs(u - (x + step) / (1 + step)) <= 1e-30 * abs(u) + 1e-45


def test_a_sampled_function_is_run_anew_for_each_model():
    """It may read a variable that has changed since."""
    scale, model = 0.1, ct.Model(m=50, p=50, k=4, lam=0.1, signal=4)

    def noisy(rows, rng):
        return rows + scale * rng.standard_normal(rows.shape)

    for scale in (0.1, 2):
        found = ct.solve(model.replace(augmentation=ct.Sampled(noisy, samples=40_000)))
        expected = ct.solve(model.replace(augmentation=ct.Noise(scale))).variance
        assert found.variance == pytest.approx(expected, rel=0.03)
    assert expected == pytest.approx(0.943, abs=1e-3)


@pytest.mark.campaign
def test_twenty_digits_of_cropping():
    model = ct.Model(m=200, p=500, k=30, lam=0.01, signal=0.8, augmentation=ct.Crop(0.2))
    rough, twenty = ct.solve(model), ct.solve(model, digits=20)
    assert twenty.rel_error < 1e-20
    assert_digits(twenty, ct.solve(model, digits=32), int(-math.log10(twenty.rel_error)))
    assert_same(rough, twenty, rel=rough.rel_error, names=ALL_OUTPUTS)


@pytest.mark.campaign
def test_a_drawn_strength():
    model = NOISY.replace(augmentation=ct.Noise(stats.Uniform("s", 0.2, 1)))
    rough = ct.solve(model)
    assert_same(rough, ct.solve(model, digits=13), rel=rough.rel_error, names=ALL_OUTPUTS)


def test_a_drawn_strength_on_a_diagonal_covariance():
    noise = ct.Noise(stats.Uniform("s", 0, 1))
    model = ct.Model(m=100, p=60, k=1, lam=1, covariance=np.repeat([0.5, 2], 30), augmentation=noise)
    assert float(ct.solve(model, digits=8).variance) == pytest.approx(ct.solve(model).variance, rel=1e-8)
