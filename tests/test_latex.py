import os
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from latex_kinds import BASE, KINDS, PROBLEM, r
from scipy import special
from sympy.printing.latex import greek_letters_set

import cgmt_theory as ct
from cgmt_theory.basics.lines import broken
from cgmt_theory.render import glossary
from cgmt_theory.render.document import Style, Writer
from cgmt_theory.render.page import as_document
from cgmt_theory.render.style import COLUMN
from cgmt_theory.symbolic.notation import tex

needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
CROP = BASE.replace(augmentation=ct.Crop(0.25))


@cache
def derived(kind):
    return ct.derive(KINDS[kind])


def assert_typesets(document, folder):
    (folder / "page.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "page.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert not re.findall(r"^(?:!|Overfull \\[hv]box).*", run.stdout, re.MULTILINE) and not run.returncode
    labels = re.findall(r"\\label\{(.*?)\}", document)
    assert len(labels) == len(set(labels))


def undefined(writer):
    return [name.text for name in writer.tex.spelling.written if name not in writer.page.defined]


@needs_pdflatex
def test_an_overfull_line_is_noticed(tmp_path):
    with pytest.raises(AssertionError, match="Overfull"):
        assert_typesets(derived("none").document().replace(r"\mu &=", r"\mu &=" + "x + " * 60), tmp_path)


@needs_pdflatex
@pytest.mark.parametrize("kind", KINDS)
def test_a_document_and_a_fragment_fit_one_column_of_two(kind, tmp_path):
    derivation = derived(kind)
    document = derivation.document(r"50% & \bad", width="column", prefix="a")
    assert "[twocolumn]" in document and r"\input" not in document and "simulation confirms" not in document
    assert all(step.reason in document for step in derivation.steps)
    assert_typesets(document.replace(r"\end{document}", derivation.latex(prefix="b") + r"\end{document}"), tmp_path)


@needs_pdflatex
@pytest.mark.parametrize("path", sorted((ROOT / "derivations").glob("*.tex")), ids=lambda path: path.stem)
def test_the_committed_documents_compile_and_fit_the_page(path, tmp_path):
    assert_typesets(path.read_text(), tmp_path)


@needs_pdflatex
def test_the_published_systems_fit_one_column_of_two(tmp_path):
    systems = ct.paper.ten_equations(), ct.paper.salehi_equations(), ct.paper.sur_candes_equations()
    assert_typesets(as_document("", [(x.title, x.latex()) for x in systems], COLUMN), tmp_path)


@pytest.mark.parametrize("form", ["summary", "sections"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_symbol_is_defined_and_no_two_print_alike(kind, form):
    writer = Writer(derived(kind).steps, Style(), 345)
    getattr(writer, form)()
    written = writer.tex.spelling.written
    assert not undefined(writer)
    assert len({re.sub("[{} ]", "", x) for x in written.values()}) == len(written)
    assert any(r"\check" in x for x in written.values()) == (kind == "same_letters")  # our own letters never clash
    # With each of those symbols renamed, no letter may be left that the text printed in some other way.
    again = Writer(derived(kind).steps, Style(), 345)
    again.tex.spelling = type(again.tex.spelling)((), {name: f"7{i}" for i, name in enumerate(written)})
    text = getattr(again, form)()
    text = text if form == "summary" else "\n".join(part for _, part in text)
    formulas = " ".join(a + b for a, b in re.findall(r"\$(.*?)\$|\\begin\{align\}(.*?)\\end\{align\}", text, re.DOTALL))
    formulas = re.sub(r"\\(operatorname\*?|mathrm|mathbb|mathcal|text)\{[^{}]*\}", "", formulas)
    tokens = set(re.findall(r"\\[A-Za-z]+|[A-Za-z]", formulas))
    letters = {x for x in tokens if len(x) == 1 or x[1:].lower().removeprefix("var") in greek_letters_set}
    assert letters <= {"e", "j", "a", "b", r"\pi"}  # constants, and the indices of coordinates and of options


def test_a_missing_definition_is_noticed(monkeypatch):
    monkeypatch.delitem(glossary._MEANINGS, "lambda")
    writer = Writer(derived("crop").steps, Style(), 345)
    writer.summary()
    assert undefined(writer) == ["lambda"]


def squeezed(text):
    return re.sub(r"\\notag|\\quad|\\left|\\right|\\big[lr]|\\textstyle|\\[,\\]|[&{}\s]", "", text)


@pytest.mark.parametrize(
    ("kind", "formulas"),
    [
        ("crop", [r"u_i = t + \sqrt{q_D} \eta_i + V_D g_i", r"t = w_0 + V_C \sum_i g_i", r"g_i = -y_i \ell'(y_i u_i)"]),
        ("kept", [r"u_i = (1 - r) t", r"\frac{\tau^2}{2} \lVert"]),
        ("tied", [r"\operatorname{Cov}[\sqrt{q_1} \eta_i, s] = \mu_1", "the sum of their weights"]),
        ("infinite", [r"t = w_0 + V_C \overline{g_i}", r"h_i = \Lambda_i$"]),
        ("each", ["one row of weight $3$", r"g_i = -\omega_i y_i"]),
        ("drawn", [r"$\tilde s$ is $\mathrm{Uniform}(0, \iota)$", r"\iota = 0.5", r"\alpha_i = \tilde\alpha"]),
        ("classes", [r"$k_+$ rows if $y = +1$ and $k_-$", r"u_i = \beta_0 + t", r"e^{1 - s}", r"\mathcal E_- ="]),
        ("mixture", [r"In $\mathbb E_2$, $y = -1$", r"\hat\mu_2 = \frac{\varpi_2}{\kappa} \mathbb E_2"]),
        ("shift", [r"\boldsymbol b = \sum_a \hat\mu_a \boldsymbol c_a", r"\sum_{a,b} q_{ab} \boldsymbol R_{ab}"]),
        ("mixup", [r"g = -2 \mathbb E'[\zeta L']", r"\mathrm{Beta}(\alpha, \alpha)", r"\alpha = 0.4"]),
        ("changed", [r"\ell_2(x) = \frac{x^2}{8} + \log(1 + e^{-x})", r"g_i = -y_i \ell_2'"]),
    ],
)
def test_each_law_is_printed(kind, formulas):
    text = squeezed(derived(kind).latex(width="page"))
    assert not [x for x in formulas if squeezed(x) not in text]


def test_the_envelope_holds_for_a_singular_step_and_a_family_has_two_options():
    text = squeezed(derived("shift").document())
    assert squeezed(r"\boldsymbol V^{-1}") not in text
    assert squeezed(r"q_{ab} - \frac{\mu_a \mu_b}{\rho}") in text and "outside the theorem" in derived("shift").latex()


def test_the_law_is_read_from_the_steps():
    system = derived("crop").system
    (law,) = {x.law for x in system.averages}
    changed = system.mapped(lambda x: x.xreplace({law: law.changed(step=7 * law.step)}), system.stage, "")
    assert squeezed(r"t = w_0 + 7 V_C") in squeezed(ct.derive(changed).latex())


@given(st.lists(st.integers(-3, 3), min_size=4, max_size=12), st.floats(5, 40))
def test_breaking_a_line_keeps_the_formula(weights, room):
    x = sp.symbols(f"e:{len(weights)}")
    formula = tex(x[0] - sp.Add(*map(sp.Mul, weights, x)) * (1 - x[1]) * x[2])
    assert squeezed("".join(broken(formula, room))).replace(r"\times", "") == squeezed(formula)


def test_labels_take_the_prefix_and_there_are_none_without_it():
    assert r"\label{crop:q_C}" in derived("crop").latex(prefix="crop")
    assert r"\label" not in derived("crop").document()


def test_rename_reaches_the_equations_and_the_prose():
    rename = {"lam": r"\gamma", r: r"\theta", derived("crop").equations[1].lhs: "Q_0", "p": "d"}
    text = derived("crop").document(rename=rename)
    assert (
        r"\lambda" not in text and "q_{C}" not in text and "{Q_0} &=" in text and r"\lceil \theta \, d \rceil" in text
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"lamda": "w"}}, "lambda"),
        ({"rename": {"lambda": r"\kappa"}}, "both"),
        ({"rename": {"lambda": "x}"}}, "balanced"),
        ({"rename": {"lambda": "$x$"}}, "balanced"),
        ({"rename": ["lambda"]}, "dictionary"),
        ({"prefix": "a}b"}, "prefix"),
        ({"width": 20}, "width"),
        ({"width": "wide"}, "column"),
        ({"solution": 0.3}, "result of solve"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ct.CGMTError, match=message):
        derived("crop").latex(**options)


@needs_pdflatex
@pytest.mark.parametrize("width", [200, np.int64(300), "Page", 500])
def test_a_document_fits_any_width_and_ends_with_its_numbers(width, tmp_path):
    solution = ct.solve(KINDS["mixture"])
    document = derived("mixture").document(width=width, solution=solution)
    assert_typesets(document, tmp_path)
    assert float(re.search(r"\$\\mathcal\{E\}_\{-\}\$ & \$(.*?)\$", document)[1]) == pytest.approx(
        solution.negative_error, 1e-4
    )


def test_the_printed_test_errors_are_those_solved():
    text, x = squeezed(derived("classes").latex()), ct.solve(KINDS["classes"])
    overlap, variance = r"\mu_\mathrm{new}", r"q_\mathrm{new}"
    score = rf"Z = \frac{{\beta_0 + \frac{{{overlap} s}}\rho}}{{\sqrt{{{variance} - \frac{{{overlap}^2}}\rho}}}}"
    assert all(squeezed(y) in text for y in (score, r"\Phi(-y Z) \mid y = +1", r"\frac{1}{1 + e^{1 - s}}"))
    s, weights = special.roots_hermitenorm(80)  # ρ = 1
    wrong = special.ndtr(-(x.intercept + x.overlap * s) / np.sqrt(x.variance - x.overlap**2))
    assert np.average(wrong, weights=weights / (1 + np.exp(1 - s))) == pytest.approx(x.positive_error, 1e-7)


def test_substituted_values_are_shown_throughout():
    derivation = derived("crop").subs(r=0.25, k=3, kappa=1.2, rho=2, lam=0.1)
    text = derivation.document(solution=ct.solve(CROP.replace(signal=2)))
    assert r"$\kappa = \frac{6}{5}$ and $k = 3$" in text and not re.search(r"\\rho|\\lambda", text)
    with pytest.raises(ct.CGMTError):
        derivation.latex(solution=ct.solve(CROP.replace(signal=2, k=4)))


def test_the_solution_must_be_that_of_the_equations():
    solution = ct.solve(CROP.replace(augmentation=ct.Crop(r), values={r: 0.25}))
    assert "$r$ & $0.25$" in derived("crop").latex(solution=solution)
    for other in (CROP.replace(lam=0.2), PROBLEM + PROBLEM.beta.T * PROBLEM.beta, ct.Noise(1)):
        with pytest.raises(ct.CGMTError, match="does not solve these equations"):
            ct.derive(other).latex(solution=solution)


def test_the_text_does_not_depend_on_the_process():
    kinds = ("mixture", "kept", "infinite_tied")
    code = f"from latex_kinds import *; print([ct.derive(KINDS[x]).document() for x in {kinds}])"
    environment = os.environ | {
        "PYTHONHASHSEED": "1",
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests"))),
        "PYTHONUTF8": "1",
    }
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert run.stdout.strip() == str([derived(x).document() for x in kinds])


def test_jupyter_displays():
    derivation = ct.derive(CROP)
    shown = derivation._repr_markdown_()
    assert r"\begin{aligned}" in shown and not re.search(r"\\notag|\\label|\{align\}|<\*?\w+>", shown)
    assert all(step._repr_latex_().startswith(r"\begin{align*}") for step in derivation.steps)
    assert "without rescaling" in CROP.augmentation._repr_latex_()
    for result in (ct.solve(CROP), ct.curve(CROP, k=[1, 2]), ct.simulate(CROP, 2), ct.check(CROP, 5)):
        assert "test_error" in result._repr_html_()


def test_a_built_ins_letter_gives_way_to_the_users():
    assert "$r_{2} = 0.2$" in ct.derive(ct.Compose(ct.Crop(0.2), ct.Noise(r))).latex()
