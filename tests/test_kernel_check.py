"""The multipliers of a solution beside plain sampling of whole blocks."""

import math

import numpy as np
import pytest
from helpers import correlated
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.solver.kernel_check import kernel_gaps
from cgmt_theory.solver.solve import as_step, root_of

BASE = ct.Model(m=100, p=120, k=3, lam=0.1, signal=4)
CROP = ct.Crop(0.3)
CLUSTERS = {"signal": None, "mixture": ct.Mixture.symmetric(1.5, positive=0.3)}


@pytest.mark.parametrize(
    "changes",
    [
        {"augmentation": ct.OneOf([ct.Noise(stats.Uniform("s", 0, 2)), CROP]), "keep_original": True},
        {"augmentation": ct.SignFlip(0.4), "keep_original": True, "labels": "sign"},
        {"row_covariance": np.eye(3) / 2 + 0.5, "offset": -1, "intercept": True, "class_weights": "balanced"},
        {"augmentation": CROP, "k": {1: 40, -1: 2}, "intercept": True, **CLUSTERS},
        {"augmentation": CROP, "k": math.inf, "average_copies": True, "weights": np.linspace(0, 2, 100)},
        {"augmentation": CROP, "loss": "hinge", "lam": 1},
        {"row_covariance": correlated(3), "label_mix": [0.2, 0.3, 0.5], "loss": "squared"},
        {"augmentation": ct.Each([ct.Linear(np.roll(np.eye(120), 40 * n, 0)) for n in range(3)])},
    ],
    ids=lambda changes: "+".join(changes),
)
def test_every_kind_of_block_is_near_plain_sampling(changes):
    root = root_of(as_step(BASE.replace(**changes)), 3e-3, tested=False)
    gaps = kernel_gaps(root, seed=0)
    assert set(gaps) >= {x.symbol.name for x in root.equations.compiled.free}
    assert max(map(abs, gaps.values())) < 4, gaps
