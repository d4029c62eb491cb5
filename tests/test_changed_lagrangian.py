"""A changed Lagrangian changes the equations and the numbers, and direct fits of it agree."""

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same, correlated, outputs
from scipy.optimize import minimize
from scipy.special import expit

import cgmt_theory as ct

P = 120
MODEL = ct.Model(m=150, p=P, k=3, lam=0.1, signal=4, augmentation=ct.Crop(0.3))
PROBLEM = ct.lagrangian(MODEL)
beta, u, v, X = PROBLEM.beta, PROBLEM.u, PROBLEM.v, PROBLEM.X
Omega, a = sp.MatrixSymbol("Omega", P, P), sp.MatrixSymbol("a", P, 1)


def direct_fits(quadratic, linear, on_scores=0.0):
    """The overlap, variance and objective of plain L-BFGS fits."""
    found = []
    for seed in range(40):
        data = ct.montecarlo.draw(MODEL, seed)
        signed = data.rows * data.labels[:, None]

        def objective(b, signed=signed):
            margins, pull = signed @ b, 0.1 * b + quadratic @ b
            value = np.logaddexp(0, -margins).sum() + on_scores * margins @ margins + b @ (pull / 2 + linear)
            return value, (2 * on_scores * margins - expit(-margins)) @ signed + pull + linear

        fit = minimize(objective, np.zeros(P), jac=True, method="L-BFGS-B", tol=1e-13)
        found.append([fit.x @ data.beta / P, fit.x @ fit.x / P, fit.fun / len(signed)])
    return np.mean(found, 0), np.std(found, 0) / np.sqrt(len(found))


DIFFERENCES = np.diff(np.eye(P), axis=0)
L = sp.MatrixSymbol("L", P - 1, P)
ZERO, TILT = np.zeros((P, P)), np.linspace(-1, 0.2, P)


@pytest.mark.parametrize(
    ("term", "values", "direct"),
    [
        (beta.T * Omega * beta, {Omega: correlated(P) / 2}, (correlated(P), 0 * TILT)),
        (a.T * beta, {a: TILT}, (ZERO, TILT)),
        (
            beta.T * L.T * L * beta / 2 - a.T * Omega * beta,
            {L: DIFFERENCES, a: TILT, Omega: np.ones(P)},
            (DIFFERENCES.T @ DIFFERENCES, -TILT),
        ),
        (u.T * u / 10, {}, (ZERO, 0 * TILT, 0.1)),
    ],
)
def test_direct_fits_agree(term, values, direct):
    derivation = ct.derive(PROBLEM.add(term, values))
    names = ("overlap", "variance", "train_risk")
    mean, stderr = direct_fits(*direct)
    allowed = np.maximum(4 * stderr, 0.02 * np.abs(mean))
    assert (np.abs(outputs(ct.solve(derivation), names) - mean) < allowed).all()
    assert (np.abs(outputs(ct.solve(MODEL), names) - mean) > 2 * allowed).any()
    unchanged = ct.derive(PROBLEM)
    assert (derivation.equations, derivation.definitions) != (unchanged.equations, unchanged.definitions)


def test_the_constant_of_a_shifted_penalty_counts_in_the_risk():
    shifted = ct.solve(PROBLEM.add((beta - a).T * (beta - a), {a: TILT}))
    expanded = ct.solve(PROBLEM.add(beta.T * beta - 2 * a.T * beta, {a: TILT}))
    assert_same(shifted, expanded, names=("overlap", "variance", "train_loss"))
    assert shifted.train_risk - expanded.train_risk == pytest.approx(TILT @ TILT / (150 * 3), rel=1e-7)
    assert shifted.train_risk > shifted.train_loss


def test_an_added_ridge_is_a_larger_lambda_and_can_be_swept():
    extra = sp.Symbol("lambda")  # the user's, though it is spelt like ours
    changed = PROBLEM.add(extra * beta.T * beta / 2, {extra: 0.4})
    assert_same(ct.solve(changed), MODEL.replace(lam=0.5))
    assert_same(ct.curve(changed, {extra: [0.1, 0.9]}).solutions[1], MODEL.replace(lam=1.0))
    assert_same(ct.curve(changed, k=[5]).solutions[0], MODEL.replace(lam=0.5, k=5))
    assert r"\tilde{\lambda}" in ct.derive(changed).latex()


def test_a_rescaled_design_follows_from_the_coefficient_of_the_bilinear_term():
    doubled = ct.solve(PROBLEM + v.T * X * beta / sp.sqrt(PROBLEM.p))
    plain = ct.solve(MODEL.replace(lam=0.1 / 4))
    assert (2 * doubled.overlap, 4 * doubled.variance) == pytest.approx((plain.overlap, plain.variance), rel=1e-7)


def test_a_penalty_in_the_model_is_the_same_as_one_added_by_hand():
    added = PROBLEM.add(beta.T * Omega * beta / 2, {Omega: correlated(P)})
    assert_same(ct.solve(added), MODEL.replace(penalty=correlated(P)))


@pytest.mark.parametrize(
    ("term", "named"),
    [
        (beta.T * X.T * X * beta, r"X\.T, X"),
        (ct.inner(v, X * beta) ** 2, r"Form\(v, X, beta\)\*\*2"),
        (u.T * X * beta, r"Form\(u, X, beta\)"),
        (ct.inner(beta, beta) ** 2, r"Form\(beta, beta\)\*\*2"),
        (sp.exp(ct.inner(a, beta)), r"exp\(Form\(a, beta\)\)"),
        (sp.MatrixSymbol("d", PROBLEM.n, 1).T * v, r"Form\(d, v\)"),
        (Omega * beta, "not a scalar"),
    ],
)
def test_a_term_that_cannot_be_handled_is_named(term, named):
    with pytest.raises(ct.DerivationError, match=named):
        ct.derive(PROBLEM + term)


def test_missing_or_unfit_values_are_named():
    with pytest.raises(ct.InvalidInput, match="no value for Omega"):
        ct.solve(PROBLEM + beta.T * Omega * beta)
    with pytest.raises(ct.InvalidInput, match="a do not have shapes"):
        ct.solve(PROBLEM.add(a.T * beta, {a: [1, 2]}))
    with pytest.raises(ct.NotCovered, match="not convex"):
        ct.solve(PROBLEM - beta.T * beta)


def test_what_cannot_follow_a_change_refuses_it():
    plain = ct.lagrangian(MODEL.replace(augmentation=None))
    changed = plain + v.T * X * beta / sp.sqrt(PROBLEM.p)
    for question in (ct.threshold, ct.equivalent_samples, ct.enough_copies, ct.simulate):
        with pytest.raises(ct.InvalidInput, match="Model"):
            question(changed)


@pytest.mark.parametrize("term", [1, beta.T * beta, ct.inner(beta, beta)])
def test_a_term_may_stand_on_either_side(term):
    assert (term + PROBLEM).expression == (PROBLEM + term).expression != PROBLEM.expression


def test_a_pull_that_gathers_the_score_on_one_cropped_coordinate_is_refused():
    """Direct fits have a variance of 12.8, against 11.3 for Gaussian blocks."""
    problem = ct.lagrangian(ct.Model(m=128, p=64, k=2, lam=0.3, signal=4, augmentation=ct.Crop(0.5)))
    pull = sp.MatrixSymbol("a", 64, 1)
    with pytest.raises(ct.NotCovered, match="not Gaussian"):
        ct.solve(problem.add(-pull.T * beta, values={pull: 12 * np.eye(64)[0]}))
    assert ct.solve(problem.add(-pull.T * beta, values={pull: np.full(64, 1.5)})).statistic is None
