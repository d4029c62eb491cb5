import re
import shutil
import subprocess

import numpy as np
import pytest
import sympy as sp
from helpers import ROOT, correlated
from sympy import stats

import cgmt_theory as ct

needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
BASE = ct.Model(m=20, p=24, k=3, lam=0.1)
r, tau = sp.symbols("r tau")
odd = sp.Symbol(r"50% of \input{x}_#1 & $~^ é")


def hostile(rows, rng):
    return rows


hostile.__name__ = r"\input{x}_100%"
LONG = ct.Coordinatewise(
    lambda x: (
        stats.Bernoulli("keep", r) * (x + tau * x**3) * stats.Uniform("gain", 1 - tau, 1 + tau)
        + stats.Normal("e", 0, tau)
    )
)
SUBJECTS = {
    "none": None,
    "crop": ct.Crop(r),
    "long": LONG,
    "chain": ct.Compose(ct.SignFlip(0.2), ct.Crop(0.1), ct.Coordinatewise(sp.tanh), ct.Noise(0.3), ct.Crop(0.4)),
    "sectors": ct.Moments([1, r, 0], [0, tau, 1], [1, 0, 0], shares=[0.2, 0.3, 0.5]),
    "odd_symbol": ct.Noise(odd),
    "odd_function": ct.Sampled(hostile),
    "dense": BASE.replace(augmentation=ct.Crop(0.2), covariance=correlated(24), penalty=correlated(24)),
    "lasso": BASE.replace(augmentation=ct.Crop(0.2), l1=0.1, beta=np.arange(24), loss="hinge", labels="sign"),
    "isotropic_lasso": BASE.replace(augmentation=ct.SignFlip(0.2), l1=0.1, average_copies=True),
    "squared": BASE.replace(augmentation=ct.Permutation(4), loss="squared", labels="probit", label_noise=0.1),
    "infinite": BASE.replace(augmentation=ct.Crop(0.2), k=np.inf, average_copies=True),
    "kept": BASE.replace(augmentation=ct.Compose(ct.Crop(r), ct.Noise(tau)), keep_original=True),
    "cutout": BASE.replace(augmentation=ct.Cutout(8)),
    "choices": ct.OneOf([ct.Noise(tau), ct.Crop(r), None], [0.2, 0.3, 0.5]),
    "rows": BASE.replace(
        terms=[(np.eye(3), 1.0), (np.ones((3, 3)), correlated(24))], label_mix=[1, 0, 0], weights=[1, 2, 3]
    ),
    "empty": ct.Crop(1),
}


def assert_typesets(document, folder):
    (folder / "page.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert not re.findall(r"^(?:!|Overfull \\hbox).*", run.stdout, re.MULTILINE) and not run.returncode


@needs_pdflatex
def test_an_overfull_line_is_noticed(tmp_path):
    with pytest.raises(AssertionError, match="Overfull"):
        assert_typesets(ct.derive(None).document().replace(r"\mu &=", r"\mu &=" + "x + " * 60), tmp_path)


@needs_pdflatex
@pytest.mark.parametrize("name", SUBJECTS)
def test_documents_and_fragments_compile_and_fit_the_page(name, tmp_path):
    derivation = ct.derive(SUBJECTS[name])
    document = derivation.document(r"50% & \bad")
    assert_typesets(document.replace(r"\end{document}", derivation.latex() + r"\end{document}"), tmp_path)
    assert r"\input" not in document
    assert all(step.reason in document for step in derivation.steps)


@needs_pdflatex
@pytest.mark.parametrize("path", sorted((ROOT / "derivations").glob("*.tex")), ids=lambda path: path.stem)
def test_the_committed_documents_compile_and_fit_the_page(path, tmp_path):
    assert_typesets(path.read_text(), tmp_path)


def test_subtraction_keeps_its_brackets_when_a_line_is_broken():
    from cgmt_theory.symbolic.notation import wrapped

    a, b, c = sp.symbols("a d e")
    lines = wrapped(sp.Add(a, sp.Mul(-1, b + c, evaluate=False), evaluate=False), 6)
    assert lines == ["a", r"- \left(d + e\right)"]


def test_every_symbol_of_the_equations_is_defined():
    text = ct.derive(ct.Crop(r)).latex()
    for definition in (
        r"\kappa = p/m",
        r"variance $\rho$",
        r"$\lambda$ is",
        "G &=",
        r"\hat{Q} &=",
        r"\psi =",
        "g_a =",
        "h_a =",
        "$r$ is",
    ):
        assert definition in text


def test_jupyter_displays():
    model = BASE.replace(augmentation=ct.Crop(0.25))
    derivation = ct.derive(model)
    assert r"\begin{aligned}" in derivation._repr_markdown_()
    assert all(step._repr_latex_().startswith(r"\begin{align*}") for step in derivation.steps)
    assert "without rescaling" in model.augmentation._repr_latex_()
    for result in (ct.solve(model), ct.curve(model, k=[1, 2]), ct.simulate(model, 2), ct.check(model, 5)):
        assert "test_error" in result._repr_html_()


def test_a_built_ins_letter_gives_way_to_the_users():
    assert "Here $r_{2} = 0.2$" in ct.derive(ct.Compose(ct.Crop(0.2), ct.Noise(r))).latex()
