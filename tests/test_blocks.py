"""Blocks whose rows do not interact through one score, and so are sampled."""

import math

import numpy as np
import pytest
import sympy as sp
from helpers import assert_agrees, assert_same, blur, correlated, outputs
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.basics.functions import ARGUMENT
from cgmt_theory.kernels import rows
from cgmt_theory.kernels.drawn_copies import _repeats_first
from cgmt_theory.kernels.loss import loss_kernel
from cgmt_theory.structure.family import Maps, Masks, Moves
from cgmt_theory.structure.populations import Populations

P = 120
BASE = ct.Model(m=100, p=P, k=3, lam=0.1, signal=4)
R = correlated(3, 0.7)
SLOPED = {"signal": None, "beta": np.linspace(0.5, 3, P)}
CLUSTERS = {"signal": None, "mixture": ct.Mixture.symmetric(1.5, positive=0.3), "intercept": True}
CROP = ct.Crop(0.3)
SHIFTS = ct.Compose(ct.Shift(1, (8, 8)), ct.OneOf([ct.Mirror(8), None]))
IMAGES = ct.Model(m=60, p=64, k=3, lam=0.3, signal=4, augmentation=SHIFTS)
PIXELS = np.kron(correlated(8), correlated(8))
STATISTICS = ("overlap", "variance", "train_loss", "test_error")


def named(changes):
    return "+".join(changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"row_covariance": R, "label_mix": np.full((3, 3), 1 / 3), "weights": [1, 2, 0.5]},
        {"row_covariance": correlated(6), "k": 6, "m": 50, "labels": "probit", "offset": -1, "intercept": True},
        {"terms": [(R, correlated(P)), (np.diag([1, 0, 2]), np.linspace(0, 1, P))], "label_mix": [0.2, 0.3, 0.5]},
        {"augmentation": ct.Crop(0.4), "weights": np.random.default_rng(0).uniform(0, 2, 300)},
        {"augmentation": ct.Compose(ct.Each([None, ct.Mirror()]), ct.Noise(0.5)), "k": 4, **SLOPED},
        {"augmentation": ct.Cutout(3), "keep_original": True, "covariance": correlated(P)},
        {"augmentation": ct.OneOf([ct.Linear(blur(P)), ct.Mirror(), ct.Cutout(3)]), "loss": "hinge", "lam": 3},
        {"augmentation": ct.Compose(ct.Cutout(3), ct.Noise(stats.Uniform("s", 0, 1))), "k": {1: 4, -1: 2}, **CLUSTERS},
    ],
    ids=named,
)
def test_theory_agrees_with_simulation(changes):
    assert_agrees(BASE.replace(**changes), tolerance=0.03)


@pytest.mark.parametrize(
    "changes",
    [
        {"covariance": PIXELS, "keep_original": True, "test_augmentation": SHIFTS, "test_copies": 2},
        {"augmentation": ct.Compose(ct.Shift(1, (8, 8)), ct.Cutout(2), ct.Noise(0.5)), "labels": "sign"},
    ],
    ids=named,
)
def test_a_long_list_of_maps_agrees_with_simulation(changes):
    assert_agrees(IMAGES.replace(**changes), trials=60, tolerance=0.01)


@pytest.mark.parametrize(
    "changes",
    [
        {"augmentation": ct.OneOf([CROP, ct.Noise(1)]), "keep_original": True, "k": 6, "labels": "sign"},
        {"augmentation": ct.OneOf([ct.Noise(30), None], [1e-3, 0.999]), "weights": np.linspace(0, 3, 100)},
        {"augmentation": ct.Linear(stats.Uniform("a", 0.2, 1.5)), "offset": -1, "class_weights": "balanced"},
        {"augmentation": CROP, "k": {1: 5, -1: 2}, **CLUSTERS},
        {"augmentation": ct.Cutout(2), "k": 70, "average_copies": True},
        {"augmentation": CROP, "loss": "hinge", "lam": 1},
        {"augmentation": ct.Cutout(2), "loss": "exponential", "lam": 1e-3},
        {"row_covariance": np.eye(3) / 2 + 0.5, "loss": "squared", "labels": "sign"},
        {"row_covariance": np.eye(6) / 2 + 0.5, "k": 6, "offset": 0.5, "intercept": True},
    ],
    ids=named,
)
def test_sampling_is_within_its_error_of_quadrature(changes, monkeypatch):
    exact = ct.solve(BASE.replace(**changes))
    monkeypatch.setattr(Populations, "of", lambda *_: ())
    sampled = ct.solve(BASE.replace(**changes), tolerance=1e-2)
    assert exact.rel_error < 1e-5 < sampled.rel_error
    assert_same(sampled, exact, rel=sampled.rel_error, names=STATISTICS)


def test_the_error_covers_a_poor_jacobian_where_the_scores_gather_on_a_kink(monkeypatch):
    augmentation, changes = ct.Each([ct.Permutation(12, 0.64), ct.Linear(0.68)]), {"intercept": True, "offset": -0.7}
    model = BASE.replace(
        m=40, k=4, lam=27, signal=16, loss="hinge", labels="sign", augmentation=augmentation, **changes
    )
    exact = ct.solve(model)
    monkeypatch.setattr(Populations, "of", lambda *_: ())
    monkeypatch.setattr(rows, "SCRAMBLING", 2)
    sampled = ct.solve(model, tolerance=3e-3)
    assert_same(sampled, exact, rel=sampled.rel_error, names=STATISTICS)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(-3, 3), min_size=1, max_size=3, unique=True), st.integers(0, 999))
def test_a_loss_of_straight_pieces_has_the_prox_that_iteration_finds(kinks, seed):
    loss, rng = loss_kernel(sum(sp.Max(at - ARGUMENT, 0) for at in kinks)), np.random.default_rng(seed)
    x, steps = rng.normal(0, 4, 200), rng.exponential(1, 200)
    assert np.array(loss.prox_each(x, steps)) == pytest.approx(np.array(loss._by_stretches(x, steps)), abs=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=7).filter(any), st.data())
def test_putting_repeats_first_leaves_each_option_its_chance(counts, data):
    earlier, total = data.draw(st.lists(st.integers(0, len(counts) - 1), max_size=4)), sum(counts)
    uniforms, repeated = (np.arange(total) + 0.5) / total, sum(counts[x] for x in set(earlier))
    options = _repeats_first(uniforms, np.divide(counts, total), np.outer(np.array(earlier, int), np.ones(total, int)))
    assert np.bincount(options, minlength=len(counts)).tolist() == counts
    assert set(options[:repeated]) <= set(earlier)


def test_another_scrambling_is_within_the_error(monkeypatch):
    first = ct.solve(IMAGES)
    monkeypatch.setattr(rows, "SCRAMBLING", 8)
    second = ct.solve(IMAGES)
    assert first.variance != second.variance and max(first.rel_error, second.rel_error) <= 1e-3
    assert_same(first, second, rel=math.hypot(first.rel_error, second.rel_error), names=STATISTICS)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([Masks, Maps, Moves]), st.integers(1, 4), st.integers(2, 70), st.integers(0, 999))
def test_a_family_is_the_list_of_its_members(kind, count, p, seed):
    rng = np.random.default_rng(seed)
    gains = rng.normal(size=(count, p))
    places = {Masks: np.eye(p), Moves: np.eye(p)[rng.integers(p, size=(count, p))].mT, Maps: rng.normal(size=(p, p))}
    maps, variances = places[kind] * gains[:, None], rng.uniform(1, 2, p)
    covariance = variances if kind is Moves else correlated(p)
    family = Masks(list(gains), covariance, np.full(p, 1 / p)) if kind is Masks else kind(list(maps), covariance)
    members = maps[:, None] @ (np.diag(variances) if kind is Moves else covariance) @ maps.mT
    weights, matrix = (x + x.T for x in (rng.normal(size=(count, count)), rng.normal(size=(p, p))))
    assert family.combined(weights) == pytest.approx(np.tensordot(weights, members, 2))
    assert family.traces(matrix) == pytest.approx(np.tensordot(members, matrix, 2) / p)
    assert family.forms(variances) == pytest.approx(members @ variances @ variances / p)


def test_a_long_list_of_maps_is_swept_and_differentiated():
    curve, slope = ct.curve(IMAGES, lam=[0.27, 0.33], tolerance=2e-3), ct.derivative(IMAGES, "lam")
    rise = [np.diff(getattr(curve, name))[0] for name in STATISTICS[:3]]
    assert outputs(slope, STATISTICS[:3]) == pytest.approx(np.array(rise) / 0.06, rel=0.04)


def test_what_needs_a_jacobian_is_refused_for_a_long_list_of_maps():
    with pytest.raises(ct.TooLarge, match="needs a Jacobian"):
        ct.threshold(IMAGES)


def test_a_solve_that_falls_short_names_a_tolerance_that_serves(monkeypatch):
    monkeypatch.setattr(rows, "_MAX_WORK", 1)
    model = BASE.replace(augmentation=ct.Cutout(4))
    with pytest.raises(ct.NotConverged, match="pass tolerance=") as caught:
        ct.solve(model)
    tolerance = float(str(caught.value).split("tolerance=")[1].split()[0])
    assert 1e-3 < ct.solve(model, tolerance=tolerance).rel_error <= tolerance


@pytest.mark.parametrize(
    ("augmentation", "from_moments", "simulated"),
    [(ct.OneOf([ct.Linear(0), None]), 0.248, 0.408), (ct.OneOf([ct.Noise(2), None], [0.25, 0.75]), 0.138, 0.103)],
)
def test_conditioning_on_the_draws_is_right_where_two_moments_are_wrong(augmentation, from_moments, simulated):
    model = ct.Model(m=200, p=400, k=4, lam=0.1, signal=4, augmentation=augmentation)
    assert ct.solve(model).train_loss == pytest.approx(simulated, abs=0.003)
    assert ct.solve(model.surrogate()).train_loss == pytest.approx(from_moments, abs=0.001)


@pytest.mark.parametrize(
    ("general", "plain"),
    [
        ({"augmentation": ct.OneOf([CROP, CROP])}, {"augmentation": CROP}),
        ({"row_covariance": np.eye(3)}, {"m": 300, "k": 1}),
        ({"row_covariance": np.ones((3, 3)), "label_mix": [1, 0, 0]}, {}),
        ({"keep_original": True}, {"k": 4}),
        ({"augmentation": CROP, "keep_original": True, "weights": [0, 1, 1, 1]}, {"augmentation": CROP}),
        ({"augmentation": CROP, "weights": [2, 2, 2]}, {"augmentation": CROP, "lam": 0.05}),
    ],
)
def test_one_model_written_in_two_ways_has_one_estimator(general, plain):
    first, second = ct.solve(BASE.replace(**general)), ct.solve(BASE.replace(**plain))
    assert_same(first, second, rel=first.rel_error + second.rel_error, names=("overlap", "variance"))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"augmentation": CROP, "row_covariance": R}, ct.NotCovered, "cannot be augmented"),
        ({"augmentation": ct.Cutout(4), "k": np.inf, "average_copies": True}, ct.NotCovered, "take a finite k"),
        ({"augmentation": ct.Compose(ct.Cutout(4), ct.Noise(1)), "k": 1000}, ct.TooLarge, "256 distinct rows"),
        ({"augmentation": ct.Cutout(1000), "p": 2000}, ct.TooLarge, "too many"),
        ({"row_covariance": correlated(200), "k": 200}, ct.TooLarge, "stop at 128"),
        ({"row_covariance": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, ct.InvalidInput, "row_covariance must be positive"),
        ({"augmentation": ct.Each([None, CROP])}, ct.InvalidInput, "multiple of the 2"),
        ({"m": 3, "weights": [1, 2, 3]}, ct.InvalidInput, "ambiguous"),
        ({"weights": [1, 2]}, ct.InvalidInput, "weights must have one entry"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        ct.solve(BASE.replace(**changes))
