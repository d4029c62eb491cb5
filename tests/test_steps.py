"""Each rewrite step, checked numerically at finite size."""

import contextlib

import numpy as np
import pytest
import sympy as sp
from finite import matrix_value, scalar_value
from scipy.optimize import root
from scipy.special import expit

import cgmt_theory as ct
from cgmt_theory import symbolic
from cgmt_theory.structure.geometry import geometry
from cgmt_theory.symbolic import nodes
from cgmt_theory.symbolic import symbols as s

R, K = 0.25, 3


def model_of(p):
    return ct.Model(m=p // 2, p=p, k=K, lam=0.5, signal=2, augmentation=ct.Crop(R))


PO, SPLIT, AO, ORDER, SO = ct.derive(model_of(40)).steps[:5]
BY_NAME = {x.name: x for step in (ORDER, SPLIT) for x in step.expression.atoms(sp.Symbol, sp.MatrixSymbol)}
BY_NAME |= {x.name: x for x in SPLIT.definitions}


def drawn(p, seed):
    """Values for every array of the auxiliary problem, and the labels."""
    model, rng = model_of(p), np.random.default_rng(seed)
    latents = np.sqrt(2) * rng.standard_normal(model.m)
    labels = np.where(rng.random(model.m) < expit(latents), 1.0, -1.0)
    named = {
        "C": np.full(p, (1 - R) ** 2),
        "D": np.full(p, R * (1 - R)),
        "c": np.full(p, (1 - R) * np.sqrt(2)),
        "s": np.repeat(latents, K),
        "ones": np.kron(np.eye(model.m), np.ones((K, K))),
        "p": p,
        "lambda": 0.5,
        "rho": 2,
        **{
            f"{x}_{term}": rng.standard_normal(size)
            for x, size in (("xi", p), ("varepsilon", model.m * K))
            for term in "CD"
        },
    }
    values = {**SO.definitions, **{BY_NAME[name]: value for name, value in named.items()}}
    return values | {x: matrix_value(x, values) for x in AO.expression.atoms(nodes.Root)}, np.repeat(labels, K)


def scalar_problem(values, labels, unknowns):
    """SO at the given scalars, with the β, u and v that it eliminated."""
    values = values | {BY_NAME[name]: value for name, value in unknowns.items()}
    values |= {x: matrix_value(x, values) for x in (s.G, s.b, s.z, s.w, s.V)}
    w, step, v = values[s.w][:, 0], values[s.V], np.zeros(len(labels))
    for _ in range(12):
        pull = expit(-labels * (w - step @ v))
        v -= np.linalg.solve(np.eye(len(v)) + (pull * (1 - pull))[:, None] * step, v + labels * pull)
    u = w - step @ v
    envelope = np.logaddexp(0, -labels * u).sum() + v @ step @ v / 2
    (node,) = SO.expression.atoms(nodes.Envelope)
    vectors = {s.beta: values[s.G] @ (values[s.b] + values[s.z])[:, 0], s.u: u, s.v: v}
    return scalar_value(SO.expression.xreplace({node: sp.Float(envelope, 17)}), values), values | vectors


def test_the_primary_problem_equals_the_fitted_objective_before_and_after_splitting_the_labels():
    model = model_of(40)
    data = ct.montecarlo.draw(model, seed=1)
    beta = ct.montecarlo.fit(model, data)
    u = data.rows @ beta
    objective = np.logaddexp(0, -data.labels * u).sum() + 0.5 * beta @ beta / 2
    values = drawn(40, 1)[0] | {s.X: data.rows * np.sqrt(40), s.beta: beta, s.u: u}
    values[s.v] = -data.labels * expit(-data.labels * u)
    assert scalar_value(PO.expression, values, data.labels) == pytest.approx(objective, rel=1e-12)
    assert_stationary(PO, values, data.labels)
    values[s.H] = values[s.X] - np.outer(values[BY_NAME["s"]], values[BY_NAME["c"]]) / (2 * np.sqrt(40))
    assert scalar_value(SPLIT.expression, values, data.labels) == pytest.approx(objective, rel=1e-12)


def assert_stationary(problem, values, labels):
    rng = np.random.default_rng(0)
    for vector in (s.beta, s.u, s.v):
        direction = 1e-4 * rng.standard_normal(len(values[vector]))
        up, down = (
            scalar_value(problem.expression, values | {vector: values[vector] + d}, labels)
            for d in (direction, -direction)
        )
        assert abs(up - down) < 1e-8


def test_what_is_left_after_splitting_is_uncorrelated_with_the_latents_and_has_the_stated_covariance():
    p, rng = 4, np.random.default_rng(0)
    values = drawn(p, 0)[0]
    originals = rng.standard_normal((400_000, p))
    latents, copies = originals.sum(1) * np.sqrt(2 / p), originals * (rng.random((2, *originals.shape)) > R)
    first, second = copies - np.outer(latents, values[BY_NAME["c"]]) / (2 * np.sqrt(p))
    assert latents @ first / len(first) == pytest.approx(0, abs=0.01)
    assert first.T @ second / len(first) == pytest.approx(matrix_value(BY_NAME["C'"], values), abs=0.01)


def test_the_scalar_problem_equals_the_auxiliary_one_on_the_same_draws():
    values, labels = drawn(40, 2)
    start = ct.solve(model_of(40)).parameters
    names = list(start)

    def conditions(logs):
        """The scalar problem's gradient, which by the envelope theorem is that of the order-parameter form."""
        _, at = scalar_problem(values, labels, dict(zip(names, np.exp(logs), strict=True)))
        numbers = {form: sp.Float(scalar_value(form, at), 17) for form in ORDER.expression.atoms(nodes.Form)}
        return gradient(*(at[x] for x in scalars), *map(float, (numbers[form] for form in forms)))

    scalars = [*(BY_NAME[name] for name in names), s.p, BY_NAME["rho"]]
    forms = list(ORDER.expression.atoms(nodes.Form))
    plain = ORDER.expression.xreplace(dummies := {form: sp.Dummy() for form in forms})
    gradient = sp.lambdify([*scalars, *dummies.values()], [plain.diff(BY_NAME[name]) for name in names], dummify=True)
    found = root(conditions, np.log(list(start.values())), tol=1e-12, options={"factor": 0.1})
    assert np.abs(found.fun).max() < 1e-9
    value, at = scalar_problem(values, labels, dict(zip(names, np.exp(found.x), strict=True)))
    assert scalar_value(ORDER.expression, at, labels) == pytest.approx(value, rel=1e-9)
    assert scalar_value(AO.expression, at, labels) == pytest.approx(40 * value, rel=1e-9)
    assert_stationary(AO, at, labels)


def test_the_primary_and_scalar_values_approach_the_deterministic_one():
    spreads = []
    for p in (20, 160):
        model, solution = model_of(p), ct.solve(model_of(p))
        limit = solution.train_risk * K / model.kappa
        scalar = np.array([scalar_problem(*drawn(p, seed), solution.parameters)[0] for seed in range(24)])
        primary = ct.simulate(model, 24, workers=1).samples.train_risk * K / model.kappa
        spreads.append([np.sqrt(np.mean((x - limit) ** 2)) for x in (scalar, primary)])
    for sample in (scalar, primary):
        assert abs(sample.mean() - limit) < 4 * sample.std() / np.sqrt(len(sample)) < 0.1 * limit
    assert (np.array(spreads[1]) < 0.6 * np.array(spreads[0])).all()


def test_cropping_is_specialised_with_its_traces_evaluated():
    r = sp.Symbol("r")
    derivation = ct.derive(ct.Crop(r))
    right = {
        equation.lhs.name: equation.rhs.xreplace(dict(derivation.definitions)) for equation in derivation.equations
    }
    x = {symbol.name: symbol for value in right.values() for symbol in value.free_symbols}
    resolvent = 1 / (x["lambda"] + x["Vhat_C"] * (1 - r) ** 2 + x["Vhat_D"] * r * (1 - r))
    assert len(right) == 10 and not any(value.has(nodes.Trace, nodes.Inner) for value in right.values())
    assert sp.simplify(right["V_D"] - r * (1 - r) * resolvent) == 0
    assert sp.simplify(right["mu"] - x["muhat"] * x["rho"] * (1 - r) ** 2 * resolvent) == 0


@pytest.mark.parametrize(
    ("augmentation", "count"), [(None, 6), (ct.Crop(0), 6), (ct.SignFlip(1), 4), (ct.Crop(1), 0), (ct.Noise(1), 10)]
)
def test_zero_unknowns_are_dropped(augmentation, count):
    assert len(ct.derive(augmentation).equations) == count
    assert len(ct.solve(ct.Model(m=10, p=20, k=2, lam=1, augmentation=augmentation)).parameters) == count


def test_the_steps_can_be_run_by_hand_and_resumed():
    problem = ct.lagrangian(model_of(40))
    halfway = symbolic.scalarise(ct.auxiliary(problem))
    assert ct.derive(halfway).equations == ct.derive(problem).equations
    assert geometry(model_of(40)).block.layout == problem.layout
    with pytest.raises(ct.DerivationError, match="auxiliary first"):
        symbolic.scalarise(problem)


@pytest.mark.parametrize("name", sorted(set(ct.symbolic.__all__) - {"Problem", "System", "lagrangian", "min_max"}))
def test_a_step_takes_its_own_stage_and_refuses_all_else_by_name(name):
    model = ct.Model(m=30, p=20, k=2, lam=1, loss="squared", augmentation=ct.Noise(1))
    derivation, taken = ct.derive(model), []
    for given in (model, None, derivation, *derivation.steps):
        with contextlib.suppress(ct.DerivationError):
            getattr(ct.symbolic, name)(given)
            taken.append(given)
    assert len(taken) == {"auxiliary": 2, "infinite_copies": 2, "reduce_pairs": 0}.get(name, 1)
