"""Other losses, labels and penalties."""

import numpy as np
import pytest
import sympy as sp
from helpers import assert_agrees, assert_same, correlated
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sympy import stats

import cgmt_theory as ct

P, t = 100, sp.Symbol("t")
BASE = ct.Model(m=120, p=P, k=3, lam=0.3, signal=4)
HUBER = sp.Piecewise((sp.Rational(1, 2) - t, t < 0), ((1 - t) ** 2 / 2, t < 1), (0, True))
CLOGLOG = 1 - sp.exp(-sp.exp(t))
DROPOUT = ct.Coordinatewise(lambda x: 2 * stats.Bernoulli("b", sp.S.Half) * x)
SPARSE = {"beta": ct.Sparse(0.5, "uniform")}
R = correlated(3)

# Every loss meets both routes, and every label model and penalty meets several losses and blocks.
COVERING = [
    {"loss": "hinge", "augmentation": ct.Crop(0.3)},
    {"loss": "hinge", "labels": "sign", "augmentation": ct.Permutation(20), "penalty": correlated(P)},
    {"loss": "hinge", "labels": "probit", "l1": 0.1, "augmentation": ct.Noise(0.5), **SPARSE},
    {"loss": "hinge", "label_noise": 0.1, "augmentation": ct.Noise(1), "keep_original": True},
    {"loss": "squared_hinge", "labels": CLOGLOG, "augmentation": ct.SignFlip(0.3)},
    {"loss": "squared_hinge", "labels": "sign", "row_covariance": R, "l1": 0.2},
    {"loss": "squared", "labels": CLOGLOG, "row_covariance": R},
    {"loss": "squared", "labels": "sign", "label_noise": 0.1, "l1": 0.3, "lam": 0, "augmentation": DROPOUT, **SPARSE},
    {"loss": "exponential", "labels": "probit", "augmentation": DROPOUT, "weights": np.linspace(0, 2, 120)},
    {"loss": "exponential", "augmentation": ct.Cutout(2), "l1": 0.1},
    {"loss": HUBER, "label_noise": 0.2, "augmentation": ct.Crop(0.3), "covariance": correlated(P)},
    {"loss": sp.Abs(1 - t), "labels": sp.Min(1, sp.Max(0, (1 + t) / 2)), "augmentation": ct.Noise(0.5)},
    {"loss": sp.log(sp.cosh(t - 1)), "augmentation": ct.OneOf([ct.Noise(1), None]), "penalty": np.linspace(0, 1, P)},
    {"l1": 0.1, "lam": 0, "k": 1, "covariance": np.linspace(0.2, 2, P), **SPARSE},
    {
        "labels": "sign",
        "augmentation": ct.Each([None, ct.Mirror()]),
        "k": 2,
        "beta": lambda p, rng: rng.uniform(0, 1, p),
    },
]


@pytest.mark.parametrize(
    "changes", COVERING, ids=lambda changes: "+".join(x if isinstance(x, str) else n for n, x in changes.items())
)
def test_a_covering_set_agrees_with_simulation(changes):
    model = BASE.replace(**changes)
    assert ct.derive(model).equations
    exchangeable = ct.lagrangian(model).layout.reducible
    report = assert_agrees(model, trials=20, tolerance=None if exchangeable else 0.03)
    assert not exchangeable or report.theory.rel_error < 1e-6


@given(st.floats(-2, 1.5), st.floats(-3, 2), st.floats(0.1, 10))
def test_the_squared_loss_matches_random_matrix_theory(log_ratio, log_lam, signal):
    """Ridge regression of y = νs + noise, by the Marchenko–Pastur deterministic equivalent."""
    model = ct.Model(
        m=round(1000 / 10**log_ratio), p=1000, lam=10**log_lam, signal=signal, loss="squared", labels="probit"
    )
    kappa, slope = model.kappa, np.sqrt(2 / np.pi / (1 + signal))
    ridge = brentq(lambda r: r - kappa * model.lam - kappa * r / (1 + r), 1e-12, 1e6, xtol=1e-300, rtol=1e-15)
    freedom, explained = kappa / (1 + ridge) ** 2, slope**2 * signal
    bias = explained * (ridge / (1 + ridge)) ** 2
    variance = explained / (1 + ridge) ** 2 + freedom * (1 - explained + bias) / (1 - freedom)
    solution = ct.solve(model, tolerance=1e-10)
    assert (solution.overlap, solution.variance) == pytest.approx((slope * signal / (1 + ridge), variance), rel=1e-10)


def test_the_closed_form_is_shown_and_equals_the_quadrature():
    model = BASE.replace(loss="squared", augmentation=ct.Crop(0.3), label_noise=0.1)
    derivation = ct.derive(model)
    assert not any(equation.has(ct.symbolic.expectations.Expectation) for equation in derivation.equations)
    assert r"\nu" in derivation.latex()
    assert_same(model, model.replace(loss=(1 - t) ** 2 / 2 + 1e-12 * sp.log(1 + sp.exp(t))), rel=1e-8)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (sp.log(1 + sp.exp(-t)), "logistic"),
        (sp.log(1 + sp.exp(t)) - t, "logistic"),
        (-sp.log(1 / (1 + sp.exp(-t))), "logistic"),
        (lambda u: sp.Max(0, 1 - u), "Hinge"),
        ((sp.Abs(1 - t) + 1 - t) / 2, "hinge"),
        (sp.Piecewise(((1 - t) ** 2, t < 1), (0, True)), "squared hinge"),
    ],
)
def test_a_loss_written_naively_compiles_stably(written, name):
    model = BASE.replace(lam=1e-7, signal=400, m=60, augmentation=ct.Crop(0.2))
    assert_same(model.replace(loss=written), model.replace(loss=name), rel=1e-6)


def test_a_users_link_and_a_built_in_one_agree():
    model = BASE.replace(augmentation=ct.Crop(0.2))
    assert_same(model.replace(labels=sp.exp(t) / (1 + sp.exp(t))), model)
    # This one is not recognised as logistic, so it takes the general route.
    assert_same(model.replace(labels=1 / (1 + sp.exp(-t - 1e-30 * t**3))), model)
    assert_same(
        model.replace(labels=sp.Piecewise((0.9, t > 0), (0.1, True))), model.replace(labels="sign", label_noise=0.1)
    )


def test_a_loss_can_have_parameters():
    margin = sp.Symbol("c")
    model = BASE.replace(loss=lambda u: sp.Max(0, margin - u) ** 2)
    one, two = ct.curve(model, {margin: [1, 2]}).overlap
    assert two == pytest.approx(2 * one) and one == pytest.approx(ct.solve(BASE.replace(loss="squared_hinge")).overlap)


def test_the_lasso_at_its_extremes():
    model = BASE.replace(augmentation=ct.Crop(0.2))
    assert_same(model.replace(l1=1e-10), model)
    assert ct.solve(model.replace(l1=100)).variance < 1e-50


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"loss": 1 / (1 + sp.exp(t))}, ct.InvalidInput, "not convex"),
        ({"loss": sp.Min(1, sp.Max(0, 1 - t))}, ct.InvalidInput, "not convex"),
        ({"loss": sp.Heaviside(-t)}, ct.InvalidInput, "not convex"),
        ({"loss": -t}, ct.InvalidInput, "not bounded below"),
        ({"loss": -sp.log(t)}, ct.InvalidInput, "finite"),
        ({"loss": "hindge"}, ct.InvalidInput, "did you mean 'hinge'"),
        ({"loss": lambda u: np.exp(-u)}, ct.InvalidInput, "SymPy"),
        ({"labels": t}, ct.InvalidInput, "probability"),
        ({"l1": 0.1, "covariance": correlated(P)}, ct.NotCovered, "lasso needs"),
        ({"l1": 0.1, "augmentation": ct.Permutation(10)}, ct.NotCovered, "lasso needs"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        ct.solve(BASE.replace(**changes))
