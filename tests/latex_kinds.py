"""One derivation of each kind that the LaTeX must cover."""

import math

import numpy as np
import sympy as sp
from helpers import correlated
from sympy import stats

import cgmt_theory as ct

BASE = ct.Model(m=20, p=24, k=3, lam=0.1)
INFINITE = BASE.replace(k=math.inf, average_copies=True)
CLUSTERS = ct.Mixture([1.0, -0.5], [1, -1], [0.3, 0.7], [1, 2])
r, tau = sp.symbols("r tau")
odd = sp.Symbol(r"50% of \input{x}_#1 & $~^ é")


def hostile(rows, rng):
    return rows


hostile.__name__ = r"\input{x}_100%"
LONG = ct.Coordinatewise(
    lambda x: (
        stats.Bernoulli("keep", r) * (x + tau * x**3) * stats.Uniform("gain", 1 - tau, 1 + tau)
        + stats.Normal("e", 0, tau)
    )
)
DRAWN = ct.Compose(ct.Linear(stats.Uniform("alpha", 0.8, 1.2)), ct.Noise(stats.Uniform("s", 0, 0.5)))
PROBLEM = ct.lagrangian(BASE.replace(augmentation=ct.Crop(0.25)))
centre = sp.MatrixSymbol("a", PROBLEM.p, 1)
KINDS = {
    "none": None,
    "crop": ct.Crop(r),
    "long": LONG,
    "chain": ct.Compose(ct.SignFlip(0.2), ct.Crop(0.1), ct.Coordinatewise(sp.tanh), ct.Noise(0.3), ct.Crop(0.4)),
    "sectors": ct.Moments([1, r, 0], [0, tau, 1], [1, 0, 0], shares=[0.2, 0.3, 0.5]),
    "odd_symbol": ct.Noise(odd),
    "odd_function": ct.Sampled(hostile),
    "same_letters": ct.Compose(
        ct.Noise(0.5), ct.Noise(sp.Symbol("τ") * sp.Symbol("lam")), ct.Crop(sp.Symbol("lambda"))
    ),
    "dense": BASE.replace(augmentation=ct.Crop(0.2), covariance=correlated(24), penalty=correlated(24)),
    "lasso": BASE.replace(augmentation=ct.Noise(0.2), l1=0.1, beta=np.arange(24), loss="hinge", labels="sign"),
    "isotropic_lasso": BASE.replace(augmentation=ct.SignFlip(0.2), l1=0.1, average_copies=True),
    "squared": BASE.replace(augmentation=ct.Permutation(4), loss="squared", labels="probit", label_noise=0.1),
    "infinite": INFINITE.replace(augmentation=ct.Crop(0.2)),
    "infinite_tied": INFINITE.replace(augmentation=ct.OneOf([ct.SignFlip(0.25), None])),
    "kept": BASE.replace(augmentation=ct.Compose(ct.Crop(r), ct.Noise(tau)), keep_original=True, lam=tau**2),
    "tied": BASE.replace(augmentation=ct.SignFlip(0.25), keep_original=True),
    "cutout": BASE.replace(augmentation=ct.Cutout(4)),
    "choices": ct.OneOf([ct.Noise(tau), ct.Crop(r), None], [0.2, 0.3, 0.5]),
    "each": BASE.replace(
        augmentation=ct.Each(None, ct.Noise(1), ct.Crop(0.25)), weights=[1, 2, 3], covariance=np.linspace(1, 2, 24)
    ),
    "drawn": BASE.replace(augmentation=DRAWN),
    "shift": BASE.replace(augmentation=ct.Shift(1, (24,))),
    "own_labels": BASE.replace(row_covariance=0.3 + 0.7 * np.eye(3)),
    "rows": BASE.replace(
        terms=[(np.eye(3), 1.0), (np.ones((3, 3)), correlated(24))], label_mix=[1, 0, 0], weights=[1, 2, 3]
    ),
    "classes": BASE.replace(k={1: 4, -1: 2}, offset=-1, intercept=True, class_weights="balanced"),
    "weights": BASE.replace(weights=np.linspace(1, 2, 20), augmentation=ct.Noise(1)),
    "mixture": BASE.replace(mixture=CLUSTERS, intercept=True, augmentation=ct.Noise(0.5)),
    "tested": BASE.replace(test_augmentation=ct.OneOf([ct.Noise(1), None]), test_copies=4, test_covariance=2),
    "mixup": INFINITE.replace(augmentation=ct.Mixup(0.4)),
    "mixup_clusters": INFINITE.replace(augmentation=ct.Mixup(2, True), mixture=CLUSTERS, class_weights="balanced"),
    "changed": (PROBLEM + PROBLEM.u.T * PROBLEM.u / 8).add(centre.T * PROBLEM.beta, {centre: np.linspace(0, 0.1, 24)}),
    "later": ct.auxiliary(PROBLEM),
    "no_signal": BASE.replace(signal=0),
    "dense_chain": BASE.replace(
        augmentation=ct.Compose(ct.SignFlip(0.2), ct.Linear(correlated(24)), ct.Crop(r), ct.Noise(0.5)),
        test_augmentation=ct.Compose(ct.Crop(0.3), ct.Noise(0.2)),
        test_copies=3,
        test_covariance=np.linspace(1, 2, 24),
        covariance=correlated(24),
        values={r: 0.25},
    ),
    "dense_tanh": BASE.replace(augmentation=ct.Coordinatewise(sp.tanh), covariance=np.linspace(1, 2, 24)),
    "dense_choices": BASE.replace(
        augmentation=ct.OneOf([ct.Noise(0.5), ct.Compose(ct.Crop(0.2), ct.Noise(stats.Uniform("F", 0, 1))), None]),
        covariance=correlated(24) + np.diag(np.arange(24)),
        keep_original=True,
        intercept=True,
    ),
    "dense_clusters": BASE.replace(
        mixture=ct.Mixture([np.linspace(0, 0.3, 24), -0.5], [1, -1], [0.3, 0.7], [correlated(24), 2]),
        augmentation=ct.Compose(ct.Crop(0.25), ct.Noise(0.5)),
        k={1: 4, -1: 2},
    ),
    "rare_copies": BASE.replace(
        mixture=ct.Mixture([1.0, -0.5], [1, -1], [0.3, 0.7], [correlated(24), 2]),
        augmentation=ct.Noise(0.5),
        k={1: 4, -1: 0},
        keep_original=True,
    ),
    "images": BASE.replace(
        augmentation=ct.OneOf([ct.Shift(1, (24,)), ct.Compose(ct.Mirror(), ct.Crop(0.25))]), keep_original=True
    ),
    "our_letters": BASE.replace(augmentation=ct.Noise(sp.prod(sp.symbols("F chi j q_C"))), l1=0.1),
    "empty": ct.Crop(1),
}
