import itertools

import numpy as np
import pytest
import sympy as sp
from helpers import correlated, script
from scipy.special import expit

import cgmt_theory as ct
from cgmt_theory.paper import classical, ten
from cgmt_theory.symbolic.expectations import Expectation

MODEL = ct.Model(m=200, p=500, k=10, lam=0.01, augmentation=ct.Permutation(50))


@pytest.mark.parametrize("augmentation", [ct.Permutation(50), ct.Permutation(50, 0.8), ct.SignFlip(0.2)])
@pytest.mark.parametrize("k", [2, 30])
def test_our_solutions_satisfy_the_ten_equations(augmentation, k):
    model = MODEL.replace(augmentation=augmentation, k=k)
    unknowns = ct.paper.paper_unknowns(ct.solve(model))
    assert np.abs(ct.paper.ten_residuals(model, unknowns)).max() < 1e-8
    assert np.abs(ct.paper.ten_residuals(model, unknowns, "printed_square")).max() > 1e-2


def test_the_ten_displayed_equations_hold_under_direct_quadrature_of_the_papers_own_minimisation():
    model = ct.Model(m=200, p=100, k=2, lam=1, augmentation=ct.SignFlip(0.4))
    x = ct.paper.paper_unknowns(ct.solve(model)) | {
        "kappa": 0.5,
        "gamma": 0.4,
        "kappa_star": 0.6**0.5,
        "k": 2,
        "lambda": 1,
    }
    points, weights = ct.kernels.gauss_hermite(16)
    index = np.array(list(itertools.product(range(16), repeat=4)))
    first, second, *noise = np.tile(points[index], (2, 1)).T
    label, noise = np.repeat([1.0, 0.0], len(index)), np.array(noise).T
    positive = expit(x["kappa_star"] * first[:, None] + 0.4**0.5 * points) @ weights
    mass = np.tile(weights[index].prod(1), 2) * np.where(label, positive, 1 - positive)
    inner, outer = x["r_1"] * x["nu_1"], x["r_2"] * x["nu_2"]
    centred = np.eye(2) - 0.5
    shift = -label / outer - x["alpha"] * x["kappa_star"] * first + x["sigma_1"] * noise.mean(1) + x["sigma_2"] * second
    u = np.zeros(noise.shape)
    for _ in range(10):
        gap, spread = u.mean(1) + shift, (u + x["sigma_1"] * noise) @ centred
        hessian = (expit(u) * expit(-u))[..., None] * np.eye(2) + inner * centred + outer / 2
        u -= np.linalg.solve(hessian, (expit(u) + inner * spread + outer * gap[:, None])[..., None])[..., 0]
    x |= {
        "Y": label,
        "Z_1": first,
        "Z_2": second,
        "e": gap,
        "etabar": noise.mean(1),
        "spread": (spread**2).sum(1),
        "tilt": (spread * noise).sum(1),
    }

    def number(expression):
        symbols = list(expression.free_symbols)
        return sp.lambdify(symbols, expression, dummify=True)(*(x[symbol.name] for symbol in symbols))

    system = ct.paper.ten_equations()
    named = {name: value for name, value in system.definitions.items() if name != ten.gap}
    assert len(system.equations) == 10
    for equation in system.equations:
        assert (
            abs(
                number(
                    equation.rhs.replace(Expectation, lambda inside: sp.Float(mass @ number(inside), 17)).xreplace(
                        named
                    )
                )
            )
            < 1e-8
        )


@pytest.mark.parametrize(("variant", "train_loss"), [("printed_square", 0.105), ("printed_lambda", 0.356)])
def test_the_equations_as_printed_give_other_answers(variant, train_loss):
    assert ct.paper.solve_paper_equations(MODEL, variant)["train_loss"] == pytest.approx(train_loss, abs=5e-4)


def test_assumption_11():
    r = sp.Symbol("r", positive=True)
    assert all(ct.paper.assumption_11(x).holds for x in (None, ct.SignFlip(r), ct.Permutation(5, r), MODEL))
    assert not any(ct.paper.assumption_11(x).holds for x in (ct.Noise(r), ct.Crop(0.2)))
    assert sp.expand(ct.paper.assumption_11(ct.Crop(r)).idempotence[0]) == r**2 - r
    small = ct.Model(m=5, p=8, augmentation=ct.SignFlip(0.5))
    assert ct.paper.assumption_11(small.replace(covariance=np.arange(1, 9))).holds
    assert not ct.paper.assumption_11(small.replace(covariance=correlated(8), augmentation=ct.Noise(1))).holds
    with pytest.raises(ct.NotCovered, match="Assumption 11"):
        ct.paper.paper_unknowns(ct.solve(MODEL.replace(augmentation=ct.Crop(0.2))))


def test_the_reduction_gives_the_published_six_and_three():
    c = classical
    shrink = c.sigma * c.tau / (1 + c.ridge * c.sigma * c.tau)  # the ridge's prox, times στ
    six = [
        shrink * ten.theta,
        shrink / c.delta,
        shrink**2 * ((ten.theta * c.signal_root) ** 2 + c.r**2 / c.delta),
        (c.step * c.r) ** 2,
        -ten.theta * c.step,
        1 - c.step / (c.sigma * c.tau),
    ]
    three = [c.sigma**2 / c.delta, 0, 1 - 1 / c.delta]
    for system, published in ((ct.paper.salehi_equations(), six), (ct.paper.sur_candes_equations(), three)):
        assert [sp.simplify(e.rhs - x) for e, x in zip(system.equations, published, strict=True)] == [0] * len(
            published
        )


def test_our_solution_satisfies_the_three_equations_of_sur_and_candes():
    x = ct.solve(ct.Model(m=1000, p=100, signal=5)).parameters
    points, weights = ct.kernels.gauss_hermite(150)
    latent, spread = np.sqrt(5) * points[:, None], np.sqrt(x["q"] - x["mu"] ** 2 / 5)
    w = x["mu"] / 5 * latent + spread * points
    prox = -ct.kernels.prox(-w, x["V"])
    integrands = (w - prox) ** 2, latent * (w - prox), 1 / (1 + x["V"] * expit(prox) * expit(-prox))
    found = [weights @ (2 * expit(-latent) * integrand) @ weights for integrand in integrands]
    assert found == pytest.approx([spread**2 / 10, 0, 0.9], abs=1e-8)


@pytest.mark.parametrize("terms", [1, 2, 3])
def test_the_dependent_cgmt_bounds_both_tails_and_locates_the_minimiser(terms):
    drawn = ct.sample_min_max(script("derivations/dependent_cgmt.py").least_squares(terms, 20), trials=150)
    assert drawn.factor == 2**terms
    for level, side in zip(np.quantile(drawn.primary, [0.1, 0.9]), (np.less, np.greater), strict=True):
        assert side(drawn.primary, level).mean() <= drawn.factor * side(drawn.auxiliary, level).mean()
    assert drawn.auxiliary.mean() == pytest.approx(drawn.primary.mean(), rel=0.08)
    primary, auxiliary = (
        np.linalg.norm(x, axis=1).mean() for x in (drawn.primary_minimisers, drawn.auxiliary_minimisers)
    )
    assert auxiliary == pytest.approx(primary, rel=0.1)


w, u, H = sp.MatrixSymbol("w", 4, 1), sp.MatrixSymbol("u", 6, 1), sp.MatrixSymbol("H", 4, 6)
F = w.T * w / 2 - u.T * u / 2


def test_the_primary_value_is_that_of_least_squares():
    y = sp.MatrixSymbol("y", 6, 1)
    drawn = ct.sample_min_max(
        ct.min_max(w.T * H * u - y.T * u + F, w, u, H, values={y: np.arange(6)}), trials=1, seed=5
    )
    design = np.random.default_rng(5).standard_normal((4, 6))
    assert drawn.primary[0] == pytest.approx(
        np.arange(6) @ np.linalg.solve(np.eye(6) + design.T @ design, np.arange(6)) / 2
    )


def test_the_classical_and_block_diagonal_theorems_are_special_cases():
    from finite import scalar_value

    rng = np.random.default_rng(0)
    for covariance in (None, [(np.ones(4), np.repeat([1, 0], 3)), (np.arange(4), np.repeat([0, 1], 3))]):
        problem = ct.min_max(w.T * H * u + F, w, u, H, covariance)
        reduced = ct.auxiliary(problem)
        values = {
            x: rng.standard_normal(x.shape[0]) for x in reduced.expression.atoms(sp.MatrixSymbol) if x.shape[1] == 1
        }
        named = {x.name: value for x, value in values.items()}
        values |= {x: problem.values[x.name] for x in reduced.expression.atoms(sp.MatrixSymbol) if x.shape[1] > 1}
        blocks = (
            [("", 1, slice(6))]
            if covariance is None
            else [("_1", 1, slice(3)), ("_2", np.arange(4) ** 0.5, slice(3, 6))]
        )
        expected = named["w"] @ named["w"] / 2 - named["u"] @ named["u"] / 2
        for name, root, rows in blocks:
            scaled, part = root * named["w"], named["u"][rows]
            expected += (
                np.linalg.norm(scaled) * named[f"h{name}"][rows] @ part
                + np.linalg.norm(part) * named[f"g{name}"] @ scaled
            )
        assert scalar_value(reduced.expression, values) == pytest.approx(expected)
    assert r"\lVert w \rVert_{\Sigma_{2}}" in reduced.latex()


def test_a_covariance_term_that_is_not_semidefinite_is_refused():
    with pytest.raises(ct.InvalidInput, match=r"covariance\[0\]\[0\] must be positive semi-definite"):
        ct.min_max(w.T * H * u + F, w, u, H, [(np.ones((4, 4)) - np.eye(4), np.eye(6))])
