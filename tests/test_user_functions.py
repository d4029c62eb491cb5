"""A user's function means what they meant, however narrow its features, or is refused by name."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from helpers import assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special
from sympy import stats

import cgmt_theory as ct
from cgmt_theory.augmentations import maps
from cgmt_theory.basics.functions import ARGUMENT, pieces, to_numpy
from cgmt_theory.basics.special import SMOOTH, to_many_digits
from cgmt_theory.basics.tex import latex, spelled
from cgmt_theory.kernels.risk import expected_loss
from cgmt_theory.model.losses import convex_loss

t = sp.Symbol("t")
U, E, G = stats.Uniform("U", 0, 1), stats.Normal("e", 0, 1), stats.Gamma("g", 2, 1)
B = stats.Bernoulli("b", sp.Rational(3, 5))
BASE = ct.Model(m=200, p=240, k=4, lam=0.1, signal=4)
PLAIN = ct.Model(m=100, p=50, lam=0.1, signal=1)
Phi = special.ndtr


def solved(function, **changes):
    return ct.solve(BASE.replace(augmentation=ct.Coordinatewise(function), **changes))


def moments(function):
    """E f, E x·f, E E[f | x]² and E f² for standard normal x, and bounds on their errors."""
    table = maps.integrated(ct.Coordinatewise(function).function, np.ones(1), {}, "gaussian", 0)[..., 0]
    (mean, gain, common, fresh), error = table
    shared, of_shared = common + mean**2 + gain**2, error[2] + 2 * abs(mean) * error[0] + 2 * abs(gain) * error[1]
    return np.array([mean, gain, shared, shared + fresh]), np.array([*error[:2], of_shared, of_shared + error[3]])


def indicator(condition):
    return sp.Piecewise((1, condition), (0, True))


def bump(x, centre=0.3):
    return sp.exp(-1e6 * (x - centre) ** 2)


def mean_bump(centre=0.3, variance=1.0):
    return math.exp(-1e6 * centre**2 / (1 + 2e6 * variance)) / math.sqrt(1 + 2e6 * variance)


@pytest.mark.parametrize(
    ("function", "variance"),
    [
        (lambda x: sp.Piecewise((5 * x, (U > 0.1) & (U < 0.13)), (x, True)), 4.957),
        (lambda x: x + G - stats.Expectation(G), 2.513),
        (lambda x: sp.Piecewise((0, (U < 0.2) & (abs(x) < 1)), (x, True)), 6.115),
    ],
)
def test_maps_with_conditions_and_averages(function, variance):
    assert solved(function).variance == pytest.approx(variance, abs=5e-4)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: x * (1 + 4 * indicator((U > 0.1) & (U < 0.1001))), ct.Moments(1.0004**2, 16e-4 * 0.9999, 1.0004)),
        (lambda x: x * sp.gamma(sp.Rational(4, 3)), ct.Linear(math.gamma(4 / 3))),
        (lambda x: x * sp.KroneckerDelta(B, 1), ct.Moments(0.36, 0.24, 0.6)),
        (lambda x: x * sp.zeta(3), ct.Linear(special.zeta(3))),
        (lambda x: x + sp.erfinv(2 * U - 1), ct.Noise(0.5**0.5)),
        (lambda x: x + (G - 2) / sp.sqrt(stats.Variance(G)), ct.Noise(1)),
        (lambda x: x + sp.log(1 - U) + 1, ct.Noise(1)),
    ],
)
def test_a_map_equals_its_known_moments_within_the_reported_error(function, exact):
    solution, reference = solved(function), ct.solve(BASE.replace(augmentation=exact))
    assert solution.rel_error < 1e-4
    assert_same(solution, reference, rel=solution.rel_error + reference.rel_error)


@pytest.mark.parametrize(
    ("function", "mean"),
    [
        (bump, mean_bump()),
        (lambda x: sp.atan2(E, x) ** 2, math.pi**2 / 3),
        (lambda x: 1 + bump(x), 1 + mean_bump()),
        (lambda x: bump(x + E), mean_bump(variance=2)),
        (lambda x: bump(x) * bump(E, -0.7), mean_bump() * mean_bump(-0.7)),
        (lambda x: sp.exp(-1e6 * ((x - 0.3) ** 2 + (E + 0.7) ** 2)), mean_bump() * mean_bump(-0.7)),
        (lambda x: indicator((x - 0.3) ** 2 < 1e-10), Phi(0.30001) - Phi(0.29999)),
        (lambda x: sp.Max(0, 1 - 1e4 * abs(U - 0.77)) + 0 * x, 1e-4),
        (lambda x: indicator(x**2 + E**2 < 1e-4), -math.expm1(-5e-5)),
        (lambda x: indicator(abs(x + E / 1000 - 1) < 1e-4), np.ptp(Phi(np.array([0.9999, 1.0001]) / 1.000001**0.5))),
        (lambda x: sp.floor(x + 1e-4) - sp.floor(x), np.sum(Phi(np.arange(-9, 9)) - Phi(np.arange(-9, 9) - 1e-4))),
        (lambda x: indicator(sp.Mod(U, 0.25) < 1e-3) + 0 * x, 4e-3),
        (lambda x: sp.cos(x / 100 - 0.003) ** 20_000_000_000, mean_bump()),
        (
            lambda x: indicator((U > 0.4) & (x > U) & (x + U < 0.82)),
            integrate.quad(lambda u: Phi(0.82 - u) - Phi(u), 0.4, 0.41)[0],
        ),
    ],
)
def test_nothing_narrow_is_stepped_over(function, mean):
    found, errors = moments(function)
    assert abs(found[0] - mean) <= errors[0] + 1e-9 * mean
    assert errors[0] < 1e-3 * mean


def test_a_high_power_of_a_sum_has_closed_moments():
    closed = maps.closed(ct.Coordinatewise(lambda x: (x + E + stats.Normal("f", 0, 1)) ** 7).function)
    assert (closed.gain**2 + closed.common + closed.fresh).subs(maps.DEVIATION, 1) == 3**7 * sp.factorial2(13)


def generated():
    rng = np.random.default_rng(0)
    return [
        lambda x: x * rng.normal(1, 0.5),
        lambda x: x * int(rng.random() < 0.999),
        lambda x: x + np.random.default_rng().normal(),
    ]


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        *((function, {}, "draws random numbers") for function in generated()),
        (lambda x: x + x**3 / 10, {"distribution": "t3"}, "infinite"),
        (lambda x: x + stats.StudentT("s", 5) ** 3, {}, "infinite"),
        (lambda x: x + stats.StudentT("s", t) ** 3, {"values": {t: 5}}, "infinite"),
        (lambda x: x * sp.exp(x**2 / 4), {}, "infinite"),
        (lambda x: x * sp.exp(G), {}, "infinite"),
        (lambda x: x / sp.sqrt(U), {}, "infinite"),
        (lambda x: 1 / x, {}, "infinite"),
        (lambda x: x / E, {}, "infinite"),
        (lambda x: sp.tan(x), {}, "infinite"),
        (lambda x: (x + E) ** 100_001, {}, "finite"),
        (lambda x: x * sp.sqrt(B - 0.5), {}, "not real and finite where b is 0"),
        (lambda x: sp.Piecewise((x, 1 / B > 2), (-x, True)), {}, "where b is 0"),
        (lambda x: x * stats.FiniteRV("f", {1: 0.5, 2: 0.2}), {}, "do not give a Finite law"),
        (lambda x: x * stats.Die("d", 10**9), {}, "more than 5000 values"),
        (sp.sqrt, {}, "not real"),
        (lambda x: sp.I * x, {}, "real and finite"),
        (lambda x: sp.Piecewise((x, abs(x) < 3)), {}, "not real and finite"),
        (lambda x: sp.airyai(x), {}, "airyai"),
        (lambda x: sp.Function("tanh")(x), {}, "tanh"),
        (lambda x: sp.Integral(sp.exp(-(t**4)), (t, 0, x)), {}, "Integral"),
        (lambda x: x - stats.Expectation(sp.sin(G)), {}, "Expectation"),
        (lambda x: x * stats.Probability(G > 1), {}, "Probability"),
        (lambda x: sp.Piecewise((x, B == 1), (0, True)), {}, "use Eq"),
        (lambda x: sp.Piecewise((x, sp.floor(x) != 0), (0, True)), {}, "use Eq"),
        (lambda x: x if x > 0 else 0, {}, "Piecewise in place of if"),
    ],
)
def test_what_cannot_be_meant_is_refused_by_name(function, changes, message):
    with pytest.raises(ct.CGMTError, match=message):
        solved(function, **changes)


# Each operation once in SymPy and once in NumPy, so that the judge shares nothing with our compiler.
UNARY = [
    (sp.tanh, np.tanh),
    (sp.sin, np.sin),
    (sp.Abs, np.abs),
    (sp.erf, special.erf),
    (lambda a: sp.sign(a - 0.37), lambda a: np.sign(a - 0.37)),
    (lambda a: sp.floor(a + 0.21), lambda a: np.floor(a + 0.21)),
    (lambda a: sp.Mod(a, 1.7), lambda a: np.mod(a, 1.7)),
    (lambda a: sp.exp(-30 * a**2), lambda a: np.exp(-30 * a**2)),
    (lambda a: sp.log(1 + sp.exp(a)), lambda a: np.logaddexp(0, a)),
    (lambda a: sp.sqrt(abs(a)), lambda a: np.sqrt(abs(a))),
    (lambda a: indicator((a > 0.1) & (a < 0.13)), lambda a: 1.0 * ((a > 0.1) & (a < 0.13))),
]
BINARY = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b / 2,) * 2,
    (lambda a, b: a * b,) * 2,
    (sp.Max, np.maximum),
    (lambda a, b: sp.Piecewise((a, b < 0.45), (-b, True)), lambda a, b: np.where(b < 0.45, a, -b)),
]
DRAWS = {
    U: lambda rng, n: rng.random(n),
    E: lambda rng, n: rng.normal(size=n),
    G: lambda rng, n: rng.gamma(2, size=n),
}


def random_function(rng, depth):
    """A function of (which library, the leaves x, a continuous variable and a Bernoulli one)."""
    if not depth or rng.random() < 0.1:
        leaf = rng.choice(3, p=[0.5, 0.35, 0.15])
        return lambda library, leaves: leaves[leaf]
    table, arity = (UNARY, 1) if rng.random() < 0.45 else (BINARY, 2)
    operation, parts = table[rng.integers(len(table))], [random_function(rng, depth - 1) for _ in range(arity)]
    return lambda library, leaves: operation[library](*(part(library, leaves) for part in parts))


def assert_moments_match_sampling(seed, count=200_000):
    rng = np.random.default_rng(seed)
    function, variable = random_function(rng, 3), list(DRAWS)[seed % 3]
    found, errors = moments(lambda x: function(0, (x, variable, B)))
    x = rng.normal(size=count)
    first, second = (function(1, (x, DRAWS[variable](rng, count), 1.0 * (rng.random(count) < 0.6))) for _ in range(2))
    simulated = ct.Coordinatewise(lambda x: function(0, (x, variable, B))).function.apply(x, {}, rng)
    for copy in (first, simulated):
        samples = np.array([copy, copy * x, copy * second, copy * copy])
        assert (np.abs(samples.mean(1) - found) <= 5 * samples.std(1) / count**0.5 + errors + 10 / count).all()


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_random_maps_have_the_moments_of_their_samples(seed):
    assert_moments_match_sampling(seed)


@pytest.mark.parametrize("name", [name for name in SMOOTH if hasattr(sp, name)])
def test_each_function_compiles_to_its_value_in_sympy(name):
    expression = getattr(sp, name)(*[sp.Rational(3, 2)] * (name in ("beta", "besselj", "besseli")), ARGUMENT)
    points = np.array([-2.3, -0.6, 0.4, 1.7])
    with np.errstate(all="ignore"):
        values = to_numpy([ARGUMENT], expression)(points)
    for point, value in zip(points, values, strict=True):
        true = expression.evalf(subs={ARGUMENT: point}) if "inv" not in name or 0 < point < 1 else None
        if true is not None:
            true = complex(expression.subs(ARGUMENT, point).rewrite(sp.erfinv).evalf())
            expected = pytest.approx(math.nan if true.imag else true.real, rel=1e-12, nan_ok=True)
            assert value == expected and to_many_digits(ARGUMENT, [expression])(point)[0] == expected


@pytest.mark.parametrize("loss", [-sp.log(sp.erfc(-t / sp.sqrt(2)) / 2), -sp.log((1 + sp.erf(t / sp.sqrt(2))) / 2)])
def test_the_probit_loss(loss):
    assert ct.solve(PLAIN.replace(loss=loss)).variance == pytest.approx(2.645988072, rel=1e-8)
    u = np.array([-1e6, -300, -9, 0, 9, 30])
    assert convex_loss(loss.subs(t, ARGUMENT)).value(u) == pytest.approx(-special.log_ndtr(u), rel=1e-12, abs=0)


def test_overflow_cancellation_and_zero_over_zero_are_evaluated_truly():
    u = ARGUMENT
    ratio = convex_loss(u / (sp.exp(u) - 1))
    points = np.array([0, 1e-9, -1e-5, 800])
    assert ratio.value(points) == pytest.approx([1, 1 - 5e-10, 1 + 5e-6, 0], abs=1e-10)
    assert ratio.derivatives(points)[1] == pytest.approx([1 / 6, 1 / 6, 1 / 6, 0], abs=1e-10)
    three = convex_loss(sp.log(1 + sp.exp(-u) + sp.exp(-2 * u)))
    assert three.value(np.array([-900.0])) == pytest.approx(1800)
    assert three.derivatives(np.array([-900.0]))[0] == pytest.approx(-2)


def test_losses_whose_formulas_fail_in_floats_are_evaluated():
    cloglog = convex_loss(-sp.log(1 - sp.exp(-sp.exp(ARGUMENT))))
    u = np.array([-100, -35, -1, 3.0])
    assert cloglog.value(u) == pytest.approx(-np.log(-np.expm1(-np.exp(u))), rel=1e-10, abs=1e-15)
    assert ct.solve(PLAIN.replace(loss=-sp.log(1 - sp.exp(-sp.exp(t))))).rel_error < 1e-8
    assert convex_loss(sp.Max(0, 1 - ARGUMENT) ** 1.5).jumps(1) == [(0, 0)]


def test_kinks_are_located_without_solving_symbolically():
    u = ARGUMENT
    assert pieces(sp.Max(sp.exp(-u), u)).breaks == pytest.approx([special.lambertw(1).real], rel=1e-14)
    assert pieces(indicator((u - 0.3) ** 2 < 1e-10)).breaks == pytest.approx([0.29999, 0.30001], rel=1e-11)
    assert pieces(abs(abs(u) - 1)).breaks == (-1, 0, 1)
    with pytest.raises(ct.TooLarge, match="kinks"):
        PLAIN.replace(labels=sp.Mod(t, 1))
    with pytest.raises(ct.InvalidInput, match="not convex"):
        PLAIN.replace(loss=sp.log(1 + sp.exp(-t)) + bump(t) / 1000)
    with pytest.raises(ct.InvalidInput, match="probability"):
        PLAIN.replace(labels=1 / (1 + sp.exp(-t)) + bump(t, 0.77))


def test_a_narrow_bump_in_a_link_counts():
    """For the squared loss only E[y·latent] matters, so a probit link scaled to the same value is a judge."""
    probit = sp.erf(t / sp.sqrt(2)) / 4
    extra = 2 * 0.2 * mean_bump() * 0.3 * 2e6 / (1 + 2e6) / (0.5 / math.sqrt(math.pi))
    bumped, scaled = (
        ct.solve(PLAIN.replace(loss="squared", labels=0.5 + link))
        for link in (probit + bump(t) / 5, probit * (1 + extra))
    )
    assert bumped.overlap == pytest.approx(scaled.overlap, rel=1e-8)


def test_a_narrow_bend_in_a_loss_counts():
    """Rounding the hinge over a width w moves the answer by a multiple of w."""
    hinge = ct.solve(PLAIN.replace(loss="hinge")).variance
    gaps = [
        (ct.solve(PLAIN.replace(loss=w * sp.log(1 + sp.exp((1 - t) / w)))).variance - hinge) / w for w in (1e-4, 1e-5)
    ]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.01) and abs(gaps[0]) > 0.1


@pytest.mark.parametrize(
    ("loss", "risk"),
    [
        (lambda a, s: bump(a), mean_bump(variance=2)),
        (lambda a, s: bump(s), mean_bump(variance=4)),
        (lambda a, s: indicator(abs(a - s) < 1e-3), 2 * Phi(1e-3 / math.sqrt(3)) - 1),
        (lambda a, s: sp.Heaviside(-a * s), math.acos(1.5 / math.sqrt(8)) / math.pi),
        (lambda a, s: sp.exp(5 * a), math.exp(25)),
        (lambda a, s: sp.log(1 + sp.exp(1e3 * a)) / 1e3, 1 / math.sqrt(math.pi) + math.pi**1.5 / 12e6),
        (lambda a, s: 3, 3),
    ],
)
def test_a_test_risk_is_right_however_narrow_or_steep(loss, risk):
    assert expected_loss(loss, {}, 1.5, 2, 4, 0) == pytest.approx(risk, rel=1e-7)


@pytest.mark.parametrize("loss", [lambda a, s: 1 / a**2, lambda a, s: sp.exp(a**2), lambda a, s: sp.log(a), "hinge"])
def test_a_test_risk_that_does_not_exist_is_refused(loss):
    with pytest.raises(ct.CGMTError, match="finite|SymPy"):
        ct.solve(PLAIN).test_risk(loss)


def test_a_gaussian_expectation_is_right_or_refused():
    expectation = ct.kernels.gaussian_expectation
    exact = math.exp(-(500**2) / (1 + 2e6)) / math.sqrt(1 + 2e6)
    assert expectation(sp.exp(-t * t), 500, 1e6) == pytest.approx(exact, rel=1e-10)
    for function, law in (
        (lambda x: np.exp(-x * x), (500, 1e6)),
        (lambda x: 1 + np.exp(-1e6 * (x - 0.3) ** 2), (0, 1)),
    ):
        with pytest.raises(ct.NotConverged, match="faster"):
            expectation(function, *law)
    with pytest.raises(ct.InvalidInput, match="real and finite"):
        expectation(np.sqrt)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        (r"\sigma_{n}", r"\sigma_{n}"),
        ("q_{C}", r"\tilde{q}_{C}"),
        (r"\tau_{1,2}", r"\tau_{1,2}"),
        (r"\hat{\tau}^2", r"{\hat{\tau}^{2}}"),
        (r"r_{\max}", r"r_{\mathrm{max}}"),
        (r"\input{x}", r"\text{\textbackslash{}input\{x\}}"),
    ],
)
def test_a_name_that_is_plain_mathematics_prints_as_such(name, printed):
    assert latex(sp.Symbol(name)) == printed


def test_symbols_and_maps_are_values():
    first, second = spelled("a", r"\alpha_*"), spelled("a", r"\aleph")
    assert [latex(pickle.loads(pickle.dumps(x))) for x in (first, second)] == [r"\alpha_*", r"\aleph"]
    one, same = (ct.Coordinatewise(lambda x: B * x + t * E, on=[2, 1]) for _ in range(2))
    assert len({one, same, pickle.loads(pickle.dumps(one))}) == 1
    assert one.bind({"t": 1}) == same.bind({"t": 1}) != same.bind({"t": 2})
