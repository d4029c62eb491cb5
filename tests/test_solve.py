import math

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, blur, correlated, outputs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group

import cgmt_theory as ct
from cgmt_theory.kernels import integrator

BASE = ct.Model(m=200, p=300, k=5, lam=0.1, signal=4, augmentation=ct.Crop(0.3))


def powers(low, high):
    return st.floats(low, high).map(lambda x: 10.0**x)


AUGMENTATIONS = st.one_of(
    st.none(),
    st.floats(0, 1).map(ct.Crop),
    st.floats(0, 1).map(ct.SignFlip),
    powers(-2, 1).map(ct.Noise),
    st.builds(ct.Permutation, st.sampled_from([1, 6, 60]), st.floats(0, 1)),
)
MODELS = st.builds(
    ct.Model,
    m=st.integers(6, 2000),
    p=st.just(60),
    k=st.integers(1, 200),
    lam=powers(-4, 2),
    signal=powers(-1, 2),
    augmentation=AUGMENTATIONS,
    loss=st.sampled_from(["logistic", "squared", "squared_hinge"]),
)


@given(MODELS)
def test_identical_copies_are_one_copy_with_a_weaker_ridge(model):
    assert_same(model.replace(augmentation=None), model.replace(augmentation=None, k=1, lam=model.lam / model.k))


@given(MODELS)
def test_averaging_the_copies_multiplies_the_ridge_by_k(model):
    assert_same(model.replace(average_copies=True), model.replace(lam=model.lam * model.k))


@given(MODELS)
def test_the_error_is_never_below_that_of_the_truth(model):
    solution = ct.solve(model)
    assert solution.excess_error >= 0 and solution.test_error <= 0.5
    assert solution.overlap**2 <= solution.variance * solution.signal


@given(MODELS.filter(lambda model: not isinstance(model.augmentation, ct.Noise)), powers(-3, 3))
def test_rescaling_the_features_changes_nothing(model, scale):
    assert_same(model, model.replace(covariance=scale, lam=model.lam * scale), rel=1e-6)


@given(st.integers(0, 100))
def test_rotation_changes_nothing(seed):
    p, rng = 12, np.random.default_rng(seed)
    turn, beta, test = ortho_group.rvs(p, random_state=seed), rng.standard_normal(p), np.diag(rng.uniform(0.5, 2, p))

    def turned(by):
        augmentation = ct.Compose(ct.Linear(by @ blur(p) @ by.T), ct.Noise(0.4))
        covariances = {"covariance": by @ correlated(p) @ by.T, "test_covariance": by @ test @ by.T}
        return ct.Model(m=20, p=p, k=3, lam=0.1, beta=by @ beta, augmentation=augmentation, **covariances)

    assert_same(turned(np.eye(p)), turned(turn))


@pytest.mark.parametrize(
    "augmentation", [ct.Crop(0.3), ct.SignFlip(0.25), ct.Permutation(4, 0.7), ct.Permutation([3, 9, 12], 0.7)]
)
def test_sectors_vectors_and_dense_matrices_agree(augmentation):
    sectors = ct.Model(m=20, p=24, k=4, lam=0.1, signal=4, augmentation=augmentation)
    vectors = sectors.replace(signal=None, beta=np.full(24, 2), covariance=np.ones(24))
    barely_dense = np.eye(24) + 1e-10 * correlated(24) * np.cos(np.add.outer(np.arange(24), np.arange(24)))
    assert_same(sectors, vectors)
    assert_same(sectors, vectors.replace(covariance=barely_dense))


def test_matrices_that_commute_cost_one_eigendecomposition_for_a_whole_curve(monkeypatch):
    calls, eigh = [], ct.basics.operators.eigenvectors
    monkeypatch.setattr(ct.basics.operators, "eigenvectors", lambda matrix: calls.append(1) or eigh(matrix))
    model = ct.Model(m=50, p=77, k=3, lam=0.1, covariance=correlated(77), augmentation=ct.Noise(1))
    assert not any(ct.curve(model, scale=np.linspace(0.1, 2, 8)).errors) and len(calls) == 1
    assert not any(ct.curve(model, k=range(1, 9)).errors) and len(calls) == 2


def test_the_cost_does_not_involve_p():
    assert_same(BASE, BASE.replace(m=2 * 10**9, p=3 * 10**9))


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared", "exponential"])
@pytest.mark.parametrize("augmentation", [ct.Crop(0.3), ct.SignFlip(0.4)])
def test_infinitely_many_copies_are_the_limit_of_many(loss, augmentation):
    model = BASE.replace(average_copies=True, loss=loss, augmentation=augmentation)
    limit = outputs(ct.solve(model.replace(k=math.inf)))
    near, nearer = (np.abs(outputs(ct.solve(model.replace(k=k))) / limit - 1).max() for k in (100, 10**7))
    assert nearer < 1e-5 and (nearer < near / 100 or near < 1e-6)


@pytest.mark.parametrize(
    "edge",
    [
        {"augmentation": ct.Crop(0)},
        {"augmentation": ct.SignFlip(0)},
        {"augmentation": ct.Noise(0)},
        {"augmentation": ct.Permutation(300)},
        {"augmentation": ct.Permutation(10, 0)},
    ],
)
def test_augmentations_that_do_nothing(edge):
    assert_same(BASE.replace(**edge), BASE.replace(augmentation=None))


@pytest.mark.parametrize(
    "edge", [{"augmentation": ct.Crop(1)}, {"augmentation": ct.SignFlip(1)}, {"signal": 0}, {"label_noise": 0.5}]
)
def test_with_no_signal_left_the_classifier_guesses(edge):
    solution = ct.solve(BASE.replace(**edge))
    assert (solution.overlap, solution.test_error) == pytest.approx((0, 0.5), abs=1e-12)


def test_a_singular_covariance_is_a_smaller_dimension():
    half = np.repeat([1.0, 0.0], 20)
    turn = ortho_group.rvs(40, random_state=0)
    small = ct.Model(m=400, p=20, lam=0, signal=2)
    assert_same(small, small.replace(p=40, covariance=half))
    assert_same(small, small.replace(p=40, covariance=(turn * half) @ turn.T))


def test_either_side_of_the_existence_threshold():
    below, above = (ct.Model(m=100_000, p=p, signal=5) for p in (32_550, 32_570))  # the threshold is 0.32559
    assert ct.solve(below).variance > 1e5
    with pytest.raises(ct.NoMinimiser, match=r"no minimiser exists.*0\.3256.*lam > 0"):
        ct.solve(above)
    with pytest.raises(ct.NoMinimiser, match="unique"):
        ct.solve(ct.Model(m=100, p=101, loss="squared"))


def test_just_past_the_threshold_there_is_no_minimiser():
    model = ct.Model(m=10**9, p=10**8, signal=4)
    with pytest.raises(ct.NoMinimiser):
        ct.solve(model.replace(p=round(model.m * ct.threshold(model) * (1 + 1e-5))))


def test_a_failure_with_noisy_sign_labels_is_not_blamed_on_separable_data(monkeypatch):
    monkeypatch.setattr(integrator, "_MOST_WORK", 1e5)
    with pytest.raises(ct.NotConverged, match="all the work that a solve may do"):
        ct.solve(ct.Model(m=1000, p=50, labels="sign", label_noise=0.1))


def test_a_loose_tolerance_does_not_stop_short_in_a_flat_valley():
    model = ct.Model(m=572_088, p=600, signal=293.6, labels="sign", lam=1e-8)
    assert_same(ct.solve(model, tolerance=1e-3), model, rel=1e-3)


def test_an_unreachable_tolerance_raises_with_a_remedy():
    with pytest.raises(ct.NotConverged, match="pass tolerance="):
        ct.solve(BASE.replace(loss="hinge"), tolerance=1e-12)


def test_thirty_digits():
    model = ct.Model(m=2000, p=200, signal=5)
    coarse, fine = ct.solve(model, digits=18), ct.solve(model, digits=30)
    assert fine.rel_error < 1e-30 and isinstance(fine.overlap, mp.mpf)
    assert_same(fine, model, rel=1e-10)
    with mp.workdps(40):
        assert abs(coarse.variance / fine.variance - 1) < 1e-18


def test_thirty_digits_of_least_squares_are_exact():
    """With sign labels and no ridge: overlap √(2/π), and variance 2/π + (1 − 2/π)·p/(m − p)."""
    solution = ct.solve(ct.Model(m=30, p=10, loss="squared", labels="sign"), digits=30)
    with mp.workdps(40):
        variance = 2 / mp.pi + (1 - 2 / mp.pi) / 2
        assert abs(solution.variance - variance) < 1e-30
        assert abs(solution.test_error - mp.acos(mp.sqrt(2 / mp.pi / variance)) / mp.pi) < 1e-30


def test_the_test_risk_takes_any_loss():
    solution, (score, latent) = ct.solve(BASE), sp.symbols("score latent")
    squared = solution.variance - 2 * solution.overlap + 4
    assert solution.test_risk((score - latent) ** 2) == pytest.approx(squared, rel=1e-8)
    assert solution.test_risk(lambda a, s: 1 / (1 + sp.exp(sp.sign(a) * s))) == pytest.approx(
        solution.test_error, rel=1e-8
    )
    log_loss = sum(sp.log(1 + sp.exp(-y * score)) / (1 + sp.exp(-y * latent)) for y in (1, -1))
    assert solution.test_risk(log_loss) == pytest.approx(solution.test_log_loss, rel=1e-8)


def test_models_and_results_are_immutable():
    beta = np.ones(300)
    model = BASE.replace(signal=None, beta=beta)
    beta[:] = 0
    solution = ct.solve(model)
    assert solution.signal == pytest.approx(1)
    for subject, name in ((model, "k"), (solution, "overlap"), (model.augmentation, "fraction")):
        with pytest.raises(AttributeError):
            setattr(subject, name, 2)
    with pytest.raises(TypeError):
        solution.parameters["mu"] = 0
    with pytest.raises(ValueError, match="read-only"):
        model.beta[0] = 2


def test_two_permutations_whose_sectors_only_have_the_same_shares():
    model = ct.Model(m=20, p=12, k=3, lam=0.1, augmentation=ct.Compose(ct.Permutation([4, 8]), ct.Permutation([8, 4])))
    assert_same(model, model.replace(covariance=np.ones(12)))


@settings(max_examples=4)
@given(st.floats(0.3, 0.95), st.floats(0.1, 100))
def test_the_law_of_the_coordinates_gives_the_overlap_under_a_dense_covariance(decay, lam):
    covariance = correlated(24, decay)
    model = ct.Model(m=36, p=24, lam=lam, signal=1.5, covariance=covariance)
    law = ct.coordinate_law(model)
    assert law.beta @ covariance @ law.mean / 24 == pytest.approx(ct.solve(model).overlap, rel=1e-8)


def test_a_long_chain_of_noises_is_one_noise():
    model = ct.Model(m=100, p=100, k=3, lam=0.5, augmentation=ct.Compose(*[ct.Noise(0.1)] * 25))
    assert_same(model, model.replace(augmentation=ct.Noise(0.5)))
