import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

import cgmt_theory as ct
from cgmt_theory.augmentations.augmentation import in_coordinates
from cgmt_theory.model.outputs import OUTPUTS

ROOT = Path(__file__).parent.parent


def outputs(result, names=OUTPUTS):
    return np.array([float(getattr(result, name)) for name in names])


def assert_same(first, second, rel=1e-7, names=OUTPUTS):
    """Two models or results give the same outputs."""
    first, second = (ct.solve(x) if isinstance(x, ct.Model) else x for x in (first, second))
    assert outputs(first, names) == pytest.approx(outputs(second, names), rel=rel, abs=1e-13)


def assert_within_errors(first, second):
    first, second = ct.solve(first), ct.solve(second)
    assert_same(first, second, rel=first.rel_error + second.rel_error)


def assert_agrees(model, trials=30, seed=0, tolerance=None):
    """Theory and simulation agree. A `tolerance` spares the Sobol route accuracy that simulation cannot see."""
    prediction = tolerance and ct.solve(model, tolerance=tolerance)
    report = ct.check(model, trials, seed, prediction=prediction, workers=1)
    assert report.agrees, report
    return report


def correlated(p, decay=0.6):
    return decay ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))


def blur(p):
    kernel = np.exp(-(np.subtract.outer(np.arange(p), np.arange(p)) ** 2) / 2.0)
    return kernel / kernel.sum(1, keepdims=True)


def as_sampled(augmentation, p, **settings):
    sampler = augmentation.sampler(in_coordinates(p, 1.0, "gaussian"))
    return ct.Sampled(lambda rows, rng: sampler(rows[:, None], rng)[:, 0], **settings)


def script(path):
    """One of the project's scripts as a module, without running its main part."""
    location = ROOT / path
    sys.path.insert(0, str(location.parent))
    try:
        spec = importlib.util.spec_from_file_location(location.stem, location)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        sys.path.pop(0)
    return module
