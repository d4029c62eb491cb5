"""Blocks whose rows are not exchangeable."""

import numpy as np
import pytest
from helpers import assert_agrees, assert_same, assert_within_errors, blur, correlated

import cgmt_theory as ct

P = 120
BASE = ct.Model(m=100, p=P, k=3, lam=0.1, signal=4)
R = correlated(3, 0.7)
SLOPED = {"signal": None, "beta": np.linspace(0.5, 3, P)}
ZERO = ct.Linear(0)


@pytest.mark.parametrize(
    "changes",
    [
        {"row_covariance": R},
        {"row_covariance": R, "label_mix": np.full((3, 3), 1 / 3), "weights": [1, 2, 0.5]},
        {"row_covariance": np.eye(6) / 2 + 0.5, "k": 6, "m": 50, "labels": "probit"},
        {"terms": [(R, correlated(P)), (np.diag([1, 0, 2]), np.linspace(0, 1, P))], "label_mix": [0.2, 0.3, 0.5]},
        {"augmentation": ct.Crop(0.4), "weights": np.random.default_rng(0).uniform(0, 2, 300)},
        {
            "augmentation": ct.Compose(ct.Linear(blur(P) @ np.diag(np.linspace(0.2, 2, P))), ct.Crop(0.4)),
            "keep_original": True,
            "covariance": correlated(P),
        },
        {"augmentation": ct.Each([None, ct.Mirror()]), "k": 2, **SLOPED},
        {"augmentation": ct.Compose(ct.Each([None, ct.Mirror()]), ct.Noise(0.5)), "k": 4, **SLOPED},
        {"augmentation": ct.Cutout(3), "keep_original": True, "covariance": correlated(P)},
        {"augmentation": ct.OneOf([ct.Linear(blur(P)), None])},
        {"augmentation": ct.Compose(ct.Cutout(2), ct.OneOf([ct.Crop(0.5), None]))},
    ],
    ids=lambda changes: "+".join(changes),
)
def test_theory_agrees_with_simulation(changes):
    assert_agrees(BASE.replace(**changes), tolerance=0.03)


@pytest.mark.parametrize(
    ("augmentation", "k", "from_moments", "simulated"),
    [(ct.OneOf([ZERO, None]), 4, 0.248, 0.408), (ct.OneOf([ct.Noise(2), None], [0.25, 0.75]), 4, 0.138, 0.103)],
)
def test_conditioning_on_the_draws_is_right_where_two_moments_are_wrong(augmentation, k, from_moments, simulated):
    model = ct.Model(m=200, p=400, k=k, lam=0.1, signal=4, augmentation=augmentation)
    solution = ct.solve(model)
    assert solution.rel_error <= 1e-3
    assert solution.train_loss == pytest.approx(simulated, abs=0.003)
    assert ct.solve(model.surrogate()).train_loss == pytest.approx(from_moments, abs=0.001)


CROP = ct.Crop(0.3)


@pytest.mark.parametrize(
    ("general", "exchangeable"),
    [
        ({"augmentation": ct.OneOf([CROP, CROP])}, {"augmentation": CROP}),
        ({"augmentation": ct.Each([CROP] * 3), "labels": "sign"}, {"augmentation": CROP, "labels": "sign"}),
        ({"row_covariance": np.eye(3)}, {"m": 300, "k": 1}),
        ({"row_covariance": np.ones((3, 3)), "label_mix": [1, 0, 0]}, {}),
        ({"keep_original": True}, {"k": 4}),
        (
            {"augmentation": ct.OneOf([CROP, CROP]), "weights": np.linspace(0, 3, 100)},
            {"augmentation": CROP, "weights": np.linspace(0, 3, 100)},
        ),
    ],
)
def test_where_two_routes_apply_they_agree(general, exchangeable):
    assert ct.solve(BASE.replace(**general)).rel_error > 1e-6 > ct.solve(BASE.replace(**exchangeable)).rel_error
    assert_within_errors(BASE.replace(**general), BASE.replace(**exchangeable))


def test_the_two_routes_agree_for_a_kinked_loss():
    model = BASE.replace(loss="hinge", lam=1, augmentation=CROP)
    solution = ct.solve(model.replace(augmentation=ct.OneOf([CROP, CROP])), tolerance=0.02)
    assert_same(solution, model, rel=solution.rel_error)


def test_a_row_of_weight_zero_is_a_row_left_out():
    model = BASE.replace(augmentation=CROP)
    assert_same(model.replace(keep_original=True, weights=[0, 1, 1, 1]), model, rel=1e-3, names=("overlap", "variance"))


def test_a_constant_weight_is_a_weaker_ridge():
    model = BASE.replace(augmentation=CROP)
    assert_same(model.replace(weights=[2, 2, 2]), model.replace(lam=0.05), names=("overlap", "variance"))


def test_a_kept_original_is_marked_as_outside_the_theorem_wherever_it_is_shown():
    model = BASE.replace(augmentation=CROP, keep_original=True)
    derivation, report = ct.derive(model), assert_agrees(model)
    assert report.theory.rel_error <= 1e-3 and len(report.kernels) > 8
    for text in (
        repr(report),
        repr(report.theory),
        repr(ct.curve(model, k=[1])),
        derivation.latex(),
        derivation.document(),
    ):
        assert "indefinite" in text
    assert not ct.solve(BASE.replace(augmentation=ct.Cutout(2)), tolerance=0.03).caveat


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"augmentation": ct.OneOf([ct.Mirror(), ct.Cutout(3)])}, ct.NotCovered, "no common eigenspaces"),
        ({"augmentation": CROP, "row_covariance": R}, ct.NotCovered, "cannot be augmented"),
        (
            {"augmentation": CROP, "keep_original": True, "k": np.inf, "average_copies": True},
            ct.NotCovered,
            "exchangeable",
        ),
        ({"augmentation": CROP, "keep_original": True, "k": 1000}, ct.TooLarge, "128 rows"),
        ({"row_covariance": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, ct.InvalidInput, "row_covariance must be positive"),
        ({"augmentation": ct.Each([None, CROP])}, ct.InvalidInput, "multiple of the 2"),
        ({"m": 3, "weights": [1, 2, 3]}, ct.InvalidInput, "ambiguous"),
        ({"weights": [1, 2]}, ct.InvalidInput, "weights must have one entry"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        ct.solve(BASE.replace(**changes))
