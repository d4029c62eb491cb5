"""Each augmentation's moments, against sampling its real action."""

import numpy as np
import pytest
import sympy as sp
from helpers import assert_agrees, assert_same, blur, correlated
from hypothesis import given
from hypothesis import strategies as st
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.augmentations.augmentation import in_coordinates
from cgmt_theory.basics import operators as op
from cgmt_theory.basics.laws import DISTRIBUTIONS
from cgmt_theory.basics.variables import FROM_NORMAL, Variable

P = 6
noise, uniform, kept = stats.Normal("e", 0, 1), stats.Uniform("U", 0, 1), stats.Bernoulli("b", sp.Rational(7, 10))
TANH = ct.Coordinatewise(lambda x: sp.tanh(2 * x))
ROUNDING = ct.Coordinatewise(lambda x: 2 * sp.floor(x / 2 + uniform))
UNEQUAL = np.array([0.3, 1, 2, 0.5, 3, 1])
BASE = ct.Model(m=150, p=120, k=4, lam=0.1, signal=4)


@pytest.mark.parametrize(
    ("augmentation", "covariance", "distribution"),
    [
        (ct.Crop(0.5, always=[0, -1]), UNEQUAL, "gaussian"),
        (ct.SignFlip(0.3, always=[4]), correlated(P), "gaussian"),
        (ct.Permutation([2, 4], 0.7), correlated(P) * np.sqrt(np.outer(UNEQUAL, UNEQUAL)), "gaussian"),
        (ct.Compose(ct.Linear(blur(P)), ct.Noise(0.5), ct.Permutation(2), ct.Mirror()), correlated(P), "exponential"),
        (ct.OneOf([ct.Mirror(3), ct.Noise(1), None], [0.5, 0.2, 0.3]), correlated(P), "gaussian"),
        (ct.Moments(correlated(P), UNEQUAL, 0.4 * np.roll(np.eye(P), 1, 0)), 1.0, "gaussian"),
        (ct.Coordinatewise(lambda x: kept * x + x * noise / 2, on=[1, 2]), correlated(P), "gamma"),
        (ct.Coordinatewise(lambda x: x**3 / 8 + noise / 3, on=0.5), correlated(P), "gaussian"),
        (ct.Coordinatewise(lambda x: sp.sign(x + noise)), correlated(P, 0.9), "gaussian"),
        (ct.Coordinatewise(lambda x: sp.Piecewise((x, uniform < sp.tanh(x) ** 2), (0, True))), UNEQUAL, "uniform"),
        (ROUNDING, UNEQUAL, "exponential"),
        (ct.Compose(ct.Crop(0.5), ct.Noise(0.3), TANH), UNEQUAL, "gaussian"),
        (ct.Compose(TANH, TANH, ct.SignFlip(0.5)), correlated(P), "gaussian"),
        (ct.Compose(ct.Noise(0.7), ct.Linear(blur(P)), TANH), correlated(P), "gaussian"),
        (ct.Compose(ct.Permutation(2), TANH), UNEQUAL, "uniform"),
    ],
)
def test_moments_match_the_real_action(augmentation, covariance, distribution):
    rng, source, count = np.random.default_rng(0), in_coordinates(P, covariance, distribution), 150_000
    originals = op.apply(op.power(source.covariance, 0.5), DISTRIBUTIONS[distribution](rng, (count, P)))
    first, second = augmentation.sampler(source)(np.repeat(originals[:, None], 2, 1), rng).transpose(1, 0, 2)
    channel = augmentation.after(source)
    for moment, other in ((channel.cross, originals), (channel.shared, second), (channel.total, first)):
        stderr = np.sqrt((first**2).T @ other**2) / count
        assert (np.abs(first.T @ other / count - op.dense(moment)) <= 5 * stderr + 1e-12).all()


@given(st.integers(1, 400), st.integers(0, 100))
def test_shares_are_the_ceiling_of_the_exact_product(p, percent):
    rows = ct.Crop(percent / 100).sampler(in_coordinates(p, 1.0, "gaussian"))(
        np.ones((3, 2, p)), np.random.default_rng(0)
    )
    assert ((rows == 0).sum(2) == -(-percent * p // 100)).all()


@pytest.mark.parametrize(
    "variable",
    [
        stats.Normal("v", 1, 2),
        stats.Uniform("v", -1, 3),
        stats.LogNormal("v", 0, 0.4),
        stats.Exponential("v", 2),
        stats.Laplace("v", 1, 0.5),
        stats.Logistic("v", 1, 0.5),
        stats.Gamma("v", 3, 0.5),
        stats.Beta("v", 2, 3),
        stats.StudentT("v", 30),
    ],
)
def test_each_law_has_consistent_moments_quantiles_rules_and_draws(variable):
    law = Variable.of(variable)
    numbers, z = [float(x) for x in law.parameters], np.linspace(-12, 12, 48001)
    weights, draws = (
        np.exp(-z * z / 2) / np.exp(-z * z / 2).sum(),
        law.draw(numbers, (200_000,), np.random.default_rng(0)),
    )
    for order in (1, 2, 4):
        moment = float(law.moment(order))
        assert weights @ FROM_NORMAL[law.family](z, *numbers) ** order == pytest.approx(moment, rel=1e-6, abs=1e-9)
        points, chances = law.rule(numbers, 24)
        assert chances @ points**order == pytest.approx(moment, rel=1e-9, abs=1e-12)
        assert abs((draws**order).mean() - moment) < 5 * (draws**order).std() / np.sqrt(len(draws))
    density = sp.lambdify([x := sp.Symbol("x")], stats.density(variable)(x), "scipy")
    low, middle, high = FROM_NORMAL[law.family](np.array([0.4999, 0.5, 0.5001]), *numbers)
    assert density(middle) * (high - low) / 2e-4 == pytest.approx(np.exp(-0.125) / np.sqrt(2 * np.pi), rel=1e-6)


def test_the_ways_to_describe_one_augmentation_agree():
    r, tau = sp.symbols("r tau")
    mask = stats.Bernoulli("b", 1 - r)
    expected = ct.solve(BASE.replace(augmentation=ct.Compose(ct.Crop(0.25), ct.Noise(0.5))))
    for augmentation in (
        ct.Coordinatewise(lambda x: mask * x + tau * noise),
        ct.Moments(shared=(1 - r) ** 2, fresh=r * (1 - r) + tau**2, cross=1 - r),
        ct.Moments(shared=np.full(120, 0.5625), fresh=0.4375 * np.eye(120), cross=0.75),
    ):
        assert_same(BASE.replace(augmentation=augmentation, values={r: 0.25, "tau": 0.5}), expected)
    flips = ct.Moments(shared=[0, 1], fresh=[1, 0], cross=[0, 1], shares=[r, 1 - r])
    signs = ct.Coordinatewise(lambda x: stats.Rademacher("s") * x, on=r)
    for augmentation in (flips, signs, ct.SignFlip(0, always=range(30))):
        assert_same(
            BASE.replace(augmentation=augmentation, values={r: 0.25}), BASE.replace(augmentation=ct.SignFlip(0.25))
        )


def test_symbolic_parameters_stay_symbolic():
    r = sp.Symbol("r")
    derivation = ct.derive(ct.Coordinatewise(lambda x: stats.Bernoulli("b", 1 - r) * x / (1 - r)))
    right = {equation.lhs.name: equation.rhs for equation in derivation.equations}
    assert sp.simplify(right["V_D"] / right["V_C"] - r / (1 - r)) == 0


def test_quadrature_is_within_its_reported_error():
    """sign(x + ε) has A = 1/√π, C = 1/3 and D = 2/3, and rounding has D = Δ²/6 up to exp(−2π²/Δ²)."""
    pairs = [
        (ct.Coordinatewise(lambda x: sp.sign(x + noise)), ct.Moments(1 / 3, 2 / 3, np.pi**-0.5)),
        (ct.Coordinatewise(lambda x: sp.floor(2 * x + uniform) / 2), ct.Noise(24**-0.5)),
        (ct.Coordinatewise(lambda x: sp.ceiling(2 * x - uniform) / 2), ct.Noise(24**-0.5)),
    ]
    for augmentation, exact in pairs:
        solution = ct.solve(BASE.replace(augmentation=augmentation))
        assert solution.rel_error < 1e-4
        assert_same(solution, BASE.replace(augmentation=exact), rel=solution.rel_error)


def test_a_non_linear_map_of_correlated_features_agrees_with_simulation():
    assert_agrees(BASE.replace(covariance=correlated(120), augmentation=ct.Compose(ct.Crop(0.3), ct.Noise(0.4), TANH)))


def test_moments_are_simulated_as_their_gaussian_surrogate():
    assert_agrees(BASE.replace(augmentation=ct.Moments(correlated(120), np.linspace(0, 1, 120), 0.4 * blur(120))))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ct.Moments(0.5, 1, 1), "no augmentation has these moments.*negative eigenvalue"),
        (lambda: ct.Moments(1, -1, 1), "fresh must be at least 0"),
        (lambda: ct.Moments(np.ones(3), 1, 1), "shared has size 3"),
        (lambda: ct.Coordinatewise(np.tanh), "for NumPy use Sampled"),
        (lambda: ct.Coordinatewise(lambda x: x * noise + stats.Uniform("e", -1, 1)), "share a name"),
        (lambda: ct.Coordinatewise(lambda x: x + stats.Cauchy("c", 0, 1)), "must be finite or one of"),
        (lambda: ct.Coordinatewise(lambda x: x + stats.StudentT("t", 2)), "finite variance"),
        (lambda: ct.Permutation(7), "does not divide"),
        (lambda: ct.Crop(0.1, always=[120]), "outside"),
        (lambda: ct.Crop(sp.Symbol("r")), "no value for r"),
        (lambda: ct.OneOf([None, ct.Noise(1)], [0.5, 0.6]), "sum to 1"),
    ],
)
def test_impossible_augmentations_are_refused(make, message):
    with pytest.raises(ct.InvalidInput, match=message):
        ct.solve(BASE.replace(augmentation=make()))


def test_a_law_for_beta_is_one_seeded_draw():
    law = ct.Sparse(0.2, "T3", known_zeros=0.5)
    beta = ct.montecarlo.draw(BASE.replace(beta=law, signal=None)).beta
    assert (
        np.count_nonzero(beta) == 24 and not beta[list(law.zeros_known(120))].any() and len(law.zeros_known(120)) == 48
    )
    assert ct.solve(BASE.replace(beta=law, signal=None)).signal == pytest.approx(beta @ beta / 120)
    assert ct.solve(BASE.replace(beta=law)).signal == pytest.approx(4)
