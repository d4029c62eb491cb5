"""Exported scripts are run, and their numbers set beside the solver's."""

import ast
import contextlib
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from helpers import correlated
from hypothesis import given, settings
from hypothesis import strategies as st
from test_one_system import CLUSTERS, EXACT, INFINITE, RAMP, SYMMETRIC, P, model_of

import cgmt_theory as ct
from cgmt_theory.command.cli import main
from cgmt_theory.model.outputs import ALL_OUTPUTS
from cgmt_theory.render import source, supplement
from cgmt_theory.render.export import script
from cgmt_theory.symbolic import symbols as s

r, t, u = sp.symbols("r t u")
KINDS = EXACT | {
    "hinge": {"loss": "hinge", "lam": 0.1, "m": 10},
    "hinge, one row": {"loss": "hinge", "k": 1, "augmentation": None, "labels": "sign"},
    "hinge, infinite": INFINITE | {"loss": "hinge"},
    "weak ridge": {"lam": 1e-5, "m": 10, "k": 4},
    "no ridge": {"lam": 0, "m": 400, "covariance": np.repeat([0, 1.0, 2], P // 3)},
    "a million copies": {"k": 10**6, "average_copies": True},
    "weak noise at a kink": {"loss": "hinge", "augmentation": ct.Noise(0.07), "k": 10, "m": 7, "lam": 0.09},
    "sharp labels off the centre": {"labels": "sign", "offset": -1.0, "intercept": True, "signal": 30, "m": 200},
    "no signal": {"signal": 0, "labels": "sign"},
    "unlike steep rows": {"loss": "squared_hinge", "augmentation": ct.OneOf([ct.Crop(0.5), None]), "m": 6, "lam": 0.03},
    "own functions": {"loss": sp.Max(0, t - u) ** 2, "labels": sp.Min(1, sp.Max(0, u + 0.5)), "values": {t: 0.7}},
    "dense clusters": CLUSTERS | {"test_covariance": correlated(P), "intercept": True},
    "lasso on clusters": SYMMETRIC | {"l1": 0.1, "augmentation": ct.SignFlip(0.25)},
}
QUICK = (
    "plain", "symbols", "non-linear", "lasso on arrays", "dense", "infinite, squared", "block weights", "each",
    "drawn scale", "permutations at times", "class weights", "mixture", "test copies",
    "mixup by coordinate", "hinge, one row", "hinge, infinite", "weak ridge", "no ridge", "a million copies",
    "no signal", "unlike steep rows", "own functions", "dense clusters", "lasso on clusters",
)  # fmt: skip


def run(text):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(text, "script", "exec"), {"__name__": "__main__"})
    return json.loads(printed.getvalue())


def assert_gives(printed, subject):
    solution = ct.solve(subject)
    assert list(printed["parameters"]) == list(solution.parameters)
    for name in ALL_OUTPUTS:
        assert printed[name] == pytest.approx(getattr(solution, name), rel=1e-6, abs=1e-9), name


def edited(text, **values):
    for name, value in values.items():
        text, count = re.subn(rf"(?m)^{name} = \S+", f"{name} = {value}", text)
        assert count == 1
    return text


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[pytest.mark.campaign] * (x not in QUICK)) for x in KINDS])
def test_a_script_agrees_with_the_solver(kind):
    model = model_of(**KINDS[kind])
    assert_gives(run(script(ct.derive(model).system)), model)


@settings(max_examples=4)
@given(
    st.sampled_from([ct.Crop, ct.Noise, ct.SignFlip]),
    st.sampled_from(["logistic", "hinge", "squared_hinge", "exponential"]),
    st.sampled_from(["logistic", "probit", "sign"]),
    st.integers(0, 10**6),
)
def test_scripts_of_random_models_agree_with_the_solver(augmentation, loss, labels, seed):
    rng = np.random.default_rng(seed)
    lam, signal, kappa = 10 ** rng.uniform([-2, -1, -1], [1, 1, 0.5])
    sizes = {"m": round(200 / kappa), "p": 200, "k": rng.integers(1, 12), "lam": lam, "signal": signal}
    model = ct.Model(**sizes, augmentation=augmentation(rng.uniform(0.1, 0.7)), loss=loss, labels=labels)
    assert_gives(run(ct.derive(model).to_python()), model)


def test_the_command_writes_a_script_that_needs_only_numpy_and_scipy(tmp_path):
    path = tmp_path / "x.py"
    main(["derive", "-m", "100", "-p", "50", "-k", "3", "--lam", "0.1", "-a", "crop:0.2", "-o", str(path)])
    tree = ast.parse(path.read_text("ascii"))
    modules = {x.module for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)}
    modules |= {x.names[0].name for x in ast.walk(tree) if isinstance(x, ast.Import)}
    assert {x.split(".")[0] for x in modules} - sys.stdlib_module_names == {"numpy", "scipy"}
    done = subprocess.run([sys.executable, "-I", str(path)], capture_output=True, text=True, check=True)
    assert not done.stderr
    assert_gives(json.loads(done.stdout), ct.Model(m=100, p=50, k=3, lam=0.1, augmentation=ct.Crop(0.2)))


def test_a_derivation_in_symbols_gets_examples_that_can_be_edited():
    text = ct.derive(ct.Crop(r)).to_python()
    assert "EXAMPLE PARAMETERS" in text and "EXAMPLE" not in ct.derive(model_of()).to_python()
    printed = run(edited(text, r=0.2, k=30, lam=0.01, kappa=2.5, rho=4))
    assert_gives(printed, ct.Model(m=200, p=500, k=30, lam=0.01, signal=4, augmentation=ct.Crop(0.2)))


@pytest.mark.parametrize("augmentation", [ct.Permutation(7), ct.OneOf([ct.Noise(u), None], [r, 1 - r])])
def test_examples_are_found_for_any_size_and_for_the_symbols_of_a_changed_lagrangian(augmentation):
    problem = ct.lagrangian(augmentation)
    text = ct.derive(problem + t * problem.beta.T * problem.beta / 2).to_python()
    first, second = (run(edited(text, t=x, lam=0.7 - x)) for x in (0.5, 0.2))
    assert first["variance"] == pytest.approx(second["variance"], rel=1e-6) and first["variance"] > 0.01


def test_every_parameter_of_a_closed_form_follows_an_edit():
    model = model_of(loss="squared", offset=0.5, covariance=2.0, test_covariance=3.0, lam=t**2, values={t: 0.5})
    printed = run(edited(ct.derive(model).to_python(), rho=4, offset=-1, varsigma_new=0.5, t=2))
    assert_gives(printed, model.replace(signal=4, offset=-1, test_covariance=0.5, lam=4))


def test_a_share_is_the_one_realised_in_whole_coordinates():
    model = model_of(augmentation=ct.Crop(1 - r), values={r: 0.8})
    assert_gives(run(ct.derive(model).to_python()), model)


def test_a_script_is_written_from_the_system_that_it_is_given():
    problem, a = ct.lagrangian(model_of()), sp.MatrixSymbol("a", P, 1)
    changed = ct.derive(problem.add((problem.beta - a).T * (problem.beta - a) + problem.u.T * problem.u / 9, {a: RAMP}))
    assert_gives(run(changed.to_python()), changed)
    system = ct.derive(model_of()).system
    doubled = system.mapped(lambda x: x.xreplace({s.kappa: 2 * s.kappa}), system.stage, "")
    assert_gives(run(script(doubled)), model_of(m=18))


def test_a_script_holds_only_the_parts_that_it_needs():
    plain, squared = (ct.derive(model_of(loss=loss)).to_python() for loss in ("logistic", "squared"))
    assert "def prox" in plain and "def prox" not in squared
    assert not any(x in plain for x in ("SoftMean", "def block", "def pairs", "unpacked", "_draws", "KINKS", "#if"))


@pytest.mark.parametrize(("kind", "most"), [("plain", 118), ("three copies", 171), ("kept", 235), ("mixup", 172)])
def test_a_script_is_short(kind, most):
    lines = ct.derive(model_of(**KINDS[kind])).to_python().splitlines()
    assert len(lines) <= most and max(map(len, lines)) <= 120


def test_a_script_stops_if_its_grid_or_its_root_misses():
    text = ct.derive(model_of(k=1, augmentation=None)).to_python()
    for new in ("1e-3/n + E(g**2)", "3*qhat + 5 + E(g**2)", "np.nan*E(g**2)"):
        assert "E(g**2)" in text
        with pytest.raises(SystemExit, match="no result"):
            run(text.replace("E(g**2)", new))


@pytest.mark.parametrize(
    "name", ["lambda", "np", "kappa", "equations", "E", "τ", "1", 'x"""\nimport os\r__import__("os").abort()#']
)
def test_a_name_of_the_users_is_neither_code_nor_one_of_ours(name):
    model = model_of(augmentation=ct.Noise(sp.Symbol(name)), loss="squared", values={name: 0.7})
    text = ct.derive(model).to_python()
    assert text.isascii() and not any("os" in x.split() for x in text.splitlines() if not x.startswith("#"))
    assert_gives(run(text), model)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"augmentation": ct.Cutout(3)}, "sampled"),
        pytest.param(
            {"augmentation": ct.Sampled(lambda x, rng: x + rng.standard_normal(x.shape))},
            "estimated",
            marks=pytest.mark.campaign,
        ),
        ({"test_augmentation": ct.OneOf([ct.Noise(1), None])}, "Gaussian test score"),
        ({"augmentation": ct.Crop(1)}, "nothing to solve"),
    ],
)
def test_what_cannot_reach_six_digits_is_refused(changes, cause):
    derivation = ct.derive(model_of(**changes))
    with pytest.raises(ct.NotCovered, match=cause):
        derivation.to_python()


def test_arrays_are_kept_to_rounding_up_to_a_limit():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((30, 30))
    for values in (np.repeat([1.0, 0.3], 500), RAMP, rng.random(9), correlated(99), np.diag(RAMP), factor @ factor.T):
        code = "\n".join(source.assignment("x", source.array(values)))
        imports, definitions = supplement.fixed_part(code, supplement.Traits())
        exec("\n".join([imports, *definitions, code]), scope := {})
        assert scope["x"] == pytest.approx(values, rel=1e-14) and len(code) < 6000
    with pytest.raises(ct.TooLarge, match="300000 numbers"):
        source.array(rng.random(300_001))
