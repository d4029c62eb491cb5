import itertools

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import cgmt_theory as ct
from cgmt_theory import kernels
from cgmt_theory.kernels.loss import loss_kernel
from cgmt_theory.kernels.quadrature import panel_edges
from cgmt_theory.model.losses import LOSSES

XS = [0.0, *(sign * size for sign in (1, -1) for size in (1e-8, 0.3, 5, 40, 800, 1e4))]


@pytest.mark.parametrize("step", [1e-12, 1e-6, 0.01, 1, 30, 1e4, 1e8, 1e12])
def test_the_float_prox_and_envelope_match_mpmath(step):
    fast, envelope = kernels.prox(XS, step), kernels.moreau_envelope(XS, step)
    for x, u, value in zip(XS, fast, envelope, strict=True):
        assert u == pytest.approx(float(kernels.prox(x, step, digits=30)), rel=2e-13, abs=1e-15)
        assert value == pytest.approx(float(kernels.moreau_envelope(x, step, digits=30)), rel=1e-12, abs=1e-300)


def test_the_mpmath_prox_solves_its_equation_to_any_precision():
    u = kernels.prox(-3, 7, digits=200)
    with mp.workdps(220):
        assert abs(u - 7 / (1 + mp.exp(u)) + 3) < mp.mpf(10) ** -200


@given(
    st.floats(-50, 50),
    st.floats(-4, 4),
    st.sampled_from(["logistic", "hinge", "squared_hinge", "squared", "exponential"]),
)
def test_the_prox_minimises(x, log_step, loss):
    step, softplus = 10.0**log_step, {"Softplus": lambda t: np.logaddexp(0, t)}
    value = sp.lambdify(ct.basics.functions.ARGUMENT, ct.model.losses.LOSSES[loss], [softplus, "math"])
    u, best = float(kernels.prox(x, step, loss)), kernels.moreau_envelope(x, step, loss)
    assert best == pytest.approx(value(u) + (u - x) ** 2 / (2 * step), rel=1e-8, abs=1e-12)
    assert all(value(u + d) + (u + d - x) ** 2 / (2 * step) >= best for d in (-1e-3, 1e-3))


def test_gauss_hermite():
    assert kernels.gaussian_expectation(np.cos, 1, 4) == pytest.approx(np.cos(1) * np.exp(-2), rel=1e-12)
    assert kernels.gaussian_expectation(lambda x: 3) == pytest.approx(3)
    points, weights = kernels.gauss_hermite(500)
    assert weights @ points**4 == pytest.approx(3)
    with pytest.raises(ct.NotConverged, match="kink"):
        kernels.gaussian_expectation(np.abs)


def tensor_rule(k, nodes, q_shared, q_fresh, step_shared, step_fresh, overlap, signal):
    """The block expectations directly: Gauss–Hermite in each of the k scores, and a dense Newton prox."""
    points, weights = kernels.gauss_hermite(nodes)
    covariance, step = q_shared + q_fresh * np.eye(k), step_shared + step_fresh * np.eye(k)
    index = np.array(list(itertools.product(range(nodes), repeat=k)))
    w, mass = points[index] @ np.linalg.cholesky(covariance).T, weights[index].prod(1)
    loading = np.linalg.solve(covariance, np.full(k, overlap))
    latents = (w @ loading)[:, None] + np.sqrt(signal - overlap * loading.sum()) * points
    u = w.copy()
    for _ in range(8):
        g = expit(-u)
        stiffness = np.eye(k) + step * (g * (1 - g))[:, None]
        u -= np.linalg.solve(stiffness, (u - w - g @ step)[..., None])[..., 0]
    hessian = (g * (1 - g))[..., None] * np.linalg.inv(stiffness)
    plain, scored = 2 * mass * (expit(latents) @ weights), 2 * mass * (expit(latents) * expit(-latents) @ weights)
    return {
        "score": scored @ g.sum(1),
        "gradient_shared": plain @ g.sum(1) ** 2,
        "gradient_fresh": plain @ (g * g).sum(1),
        "curvature_shared": plain @ hessian.sum((1, 2)),
        "curvature_fresh": plain @ np.einsum("naa->n", hessian),
        "loss": plain @ np.logaddexp(0, -u).sum(1),
    }


@pytest.mark.parametrize(("k", "nodes"), [(2, 70), (3, 46)])
@pytest.mark.parametrize(
    "point", [(0.9, 0.3, 0.6, 0.5, 0.7, 1.5), (1.2, 1e-4, 0.9, 0.01, -0.4, 1.0), (0.02, 1.1, 0.05, 1.3, 0.1, 2.0)]
)
def test_the_block_expectation_matches_a_direct_tensor_rule(k, nodes, point):
    named = dict(zip(("q_shared", "q_fresh", "step_shared", "step_fresh", "overlap", "signal"), point, strict=True))
    assert kernels.block_expectation(k, **named) == pytest.approx(tensor_rule(k, nodes, **named), rel=1e-9)


def test_the_block_expectation_of_identical_copies_is_that_of_one_row_with_k_times_the_step():
    common = {"q_shared": 2.0, "q_fresh": 0, "step_fresh": 0, "overlap": 1.0, "signal": 3.0}
    many, one = (
        kernels.block_expectation(10**6, step_shared=2e-6, **common),
        kernels.block_expectation(1, step_shared=2, **common),
    )
    assert many["gradient_shared"] == pytest.approx(1e12 * one["gradient_shared"], rel=1e-9)
    assert many["curvature_shared"] == pytest.approx(1e6 * one["curvature_shared"], rel=1e-9)


def test_a_rule_that_loses_probability_shows_in_the_reported_error(monkeypatch):
    monkeypatch.setattr(ct.kernels.grids, "TAIL", 4.5)
    solution = ct.solve(ct.Model(m=100, p=100, k=5, lam=1, augmentation=ct.Noise(0.01)))
    assert solution.rel_error > 1e-7


@pytest.mark.parametrize("span", [(-1e300, 1e300), (1e200, 1e300), (-1e300, -1e200)])
def test_a_loss_with_a_bend_has_panels_beyond_its_table(span):
    x, needed, g = loss_kernel(LOSSES["squared_hinge"]).variation(*span, 1.0, 1.0)
    assert len(x) == len(g) == len(needed) + 1 >= 2


def test_too_many_panels_are_refused_before_they_are_placed():
    with pytest.raises(ct.NotConverged, match="too sharply"):
        panel_edges(np.array([0.0, 1.0]), np.array([0.0, 1e10]))
