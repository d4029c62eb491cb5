import copy
import functools
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, correlated

import cgmt_theory as ct

CLEAN = {"m": 50, "p": 20, "k": 3, "lam": 0.1, "augmentation": ct.Crop(0.2)}
MODEL = ct.Model(**CLEAN)


@pytest.mark.parametrize(
    "given",
    [
        {
            "m": np.int32(50),
            "p": 20.0,
            "k": np.array(3),
            "lam": np.float32(0.1),
            "augmentation": ct.Crop(np.float32(0.2)),
        },
        {"lam": Fraction(1, 10), "k": sp.Integer(3), "augmentation": ct.Crop(sp.Rational(1, 5)), "loss": " Logistic"},
        {
            "beta": [1] * 20,
            "covariance": np.eye(20, dtype=int),
            "test_covariance": (1,) * 20,
            "average_copies": np.False_,
        },
        {
            "beta": np.ones((20, 1)),
            "covariance": sp.eye(20),
            "weights": [1, 1, 1],
            "augmentation": ct.Compose([None, ct.Crop(0.19)]),
        },
    ],
)
def test_input_as_users_give_it(given):
    assert_same(ct.Model(**CLEAN | given), MODEL)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"m": 0}, "m must be at least 1"),
        ({"p": 2.5}, "p must be a whole number"),
        ({"k": "3"}, "k must be a number"),
        ({"k": True}, "k must be a number"),
        ({"lam": -1}, "lam must be at least 0"),
        ({"lam": np.nan}, "lam must be finite"),
        ({"k": np.inf}, "average_copies=True"),
        ({"lamda": 1}, "did you mean 'lam'"),
        ({"signal": [1, 2]}, "signal must be a number"),
        ({"beta": np.ones(19)}, "beta must be a vector of length 20"),
        ({"beta": [np.nan] * 20}, "beta contains NaN"),
        ({"beta": np.ones(20), "signal": 2}, "not both"),
        ({"covariance": np.ones((20, 19))}, "covariance must be a number, a vector"),
        ({"covariance": np.triu(np.ones((20, 20)))}, "covariance must be symmetric"),
        ({"test_covariance": correlated(20) - np.eye(20)}, "test_covariance must be positive semi-definite"),
        ({"covariance": [[1, 2], [3]]}, "covariance must be a rectangular"),
        ({"covariance": 1j * np.ones(20)}, "real numbers"),
        ({"augmentation": ct.Crop}, "augmentation must be"),
        ({"augmentation": lambda x, rng: x}, "wrap a NumPy function in Sampled"),
        ({"distribution": "normale"}, "unknown distribution"),
        ({"average_copies": "no"}, "True or False"),
        ({"values": {"r": "x"}}, r"values\[r\] must be a number"),
        ({"weights": [1, -1, 1]}, "weights must be non-negative"),
        ({"m": 10**400}, "m must be finite"),
        ({"covariance": np.ma.masked_equal(np.arange(20), 3)}, "masked"),
        ({"beta": np.arange(20).astype("datetime64[D]")}, "real numbers"),
        ({"beta": np.full(20, 1e170)}, "past 1e"),
        ({"k": {1: 3, -1: 0}}, "keep_original"),
        ({"k": {1: 3, -1: 0}, "keep_original": True, "average_copies": True}, "no copies to average"),
        ({"k": {1: 0, -1: 0}, "keep_original": True}, "at least one class"),
    ],
)
def test_bad_input_names_the_argument(given, message):
    with pytest.raises(ct.InvalidInput, match=message):
        ct.Model(**CLEAN | given)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: ct.solve(MODEL.replace(p=10**5, augmentation=ct.Mirror())), "dense"),
        (lambda: MODEL.replace(p=6000, covariance=np.broadcast_to(1.0, (6000, 6000))), "dense"),
        (lambda: ct.solve(MODEL.replace(p=10**9, augmentation=ct.Crop(0.1, always=[0]))), "vectors of length"),
        (lambda: ct.solve(MODEL.replace(p=10**9, beta=ct.Sparse(0.1))), "vectors of length"),
        (lambda: ct.solve(MODEL.replace(p=10**4, augmentation=ct.Sampled(lambda x, rng: x))), "sampling"),
        (lambda: ct.solve(MODEL.replace(augmentation=ct.Cutout(10**6))), "bands"),
        (lambda: ct.simulate(MODEL.replace(k=10**6)), "simulation stops"),
        (lambda: ct.solve(MODEL.replace(augmentation=None), digits=10**4), "digits"),
        (lambda: ct.solve(MODEL.replace(augmentation=ct.Sampled(lambda x, rng: x, 10**13))), "samples"),
        (lambda: ct.Compose([ct.Noise(1)] * 3000), "pass through"),
        (lambda: functools.reduce(lambda inner, _: ct.OneOf([inner, None]), range(600), None), "pass through"),
    ],
)
def test_limits_are_refused_before_allocating(job, message):
    with pytest.raises(ct.TooLarge, match=message):
        job()


@pytest.mark.parametrize("kind", [ct.Crop, ct.SignFlip])
@pytest.mark.parametrize(
    ("always", "message"),
    [
        (np.ones(5, bool), "mask of length 5"),
        (np.zeros(5, bool), "mask of length 5"),
        ([True] + [False] * 30, "mask of length 31"),
        (np.ones(20, int), "0/1 mask"),
        (np.zeros(20), "0/1 mask"),
        ([1, -1] * 10, "0/1 mask"),
        ([np.nan], "by number"),
        ([[0], [1, 2]], "by number"),
    ],
)
def test_a_mask_is_not_misread(kind, always, message):
    for job in (ct.solve, ct.montecarlo.draw):
        with pytest.raises(ct.InvalidInput, match=message):
            job(MODEL.replace(augmentation=kind(sp.Symbol("r"), always=always), values={"r": 0}))


def test_a_mask_may_be_an_image_and_members_need_no_list():
    image = np.arange(20).reshape(4, 5) % 7 == 0
    assert_same(*(MODEL.replace(augmentation=ct.Crop(0.1, always=x)) for x in (image, [0, 7, 14])))
    assert ct.Each(None, ct.Crop(0.2)) == ct.Each([None, ct.Crop(0.2)]) == ct.Each(np.array([None, ct.Crop(0.2)]))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: ct.Coordinatewise(lambda x: x * random.choice([1] * 9999 + [0])), "random numbers"),
        (lambda: ct.Coordinatewise(lambda x: x * np.random.default_rng(0).normal()), "random numbers"),
        (lambda: ct.Mixture([1, -1], [1, -1], covariances=[[2, 1], [1, 2]]), "one matrix, or a diagonal"),
        (lambda: ct.solve(MODEL.replace(augmentation=ct.Crop(0, always=[19, -1]))), "twice"),
        (lambda: ct.solve(MODEL.replace(beta=lambda p, rng: 1 / 0)), "ZeroDivisionError"),
        (lambda: ct.Noise(1e200), "scale"),
        (lambda: ct.MovingAverage(10**9), "order"),
        (lambda: ct.simulate(MODEL, 2, progress="no"), "progress"),
        (lambda: ct.paper.paper_unknowns(MODEL), "what solve returns"),
        (lambda: ct.paper.ten_residuals(MODEL, [1] * 10), "dictionary"),
    ],
)
def test_what_would_be_misread_is_refused(job, message):
    with pytest.raises(ct.InvalidInput, match=message):
        job()


def test_every_error_is_a_cgmt_error():
    errors = [x for x in vars(ct.errors).values() if isinstance(x, type)]
    assert len(errors) == 7 and all(issubclass(error, ct.CGMTError) for error in errors)


def test_results_can_be_sent_between_processes():
    for result in (MODEL, ct.solve(MODEL), ct.curve(MODEL, k=[1, 2]), ct.check(MODEL, 5), ct.tune(MODEL)):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(copy.deepcopy(result)) == repr(result)
