import os
import re
import shutil
import subprocess
import sys
from functools import cache, reduce

import numpy as np
import pytest
import sympy as sp
from helpers import ROOT, correlated
from hypothesis import given
from hypothesis import strategies as st
from latex_kinds import BASE, KINDS, PROBLEM, r
from scipy import special
from sympy import stats
from sympy.printing.latex import greek_letters_set

import cgmt_theory as ct
from cgmt_theory.basics.lines import broken
from cgmt_theory.render import glossary
from cgmt_theory.render.document import Style, Writer, written
from cgmt_theory.render.moment_text import Diagonal
from cgmt_theory.render.page import as_document
from cgmt_theory.render.style import COLUMN
from cgmt_theory.structure.geometry import geometry
from cgmt_theory.symbolic import symbols as s
from cgmt_theory.symbolic.nodes import TrueWeights, Word, summands
from cgmt_theory.symbolic.notation import tex
from cgmt_theory.symbolic.specialise import by_symbol
from cgmt_theory.symbolic.spelling import Kind, letter_of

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


@cache
def text_and_writer(kind, form):
    text, writer = written(getattr(Writer, form), derived(kind).steps, Style(), 345)
    return text if form == "summary" else "\n".join(part for _, part in text), writer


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
    _, writer = text_and_writer(kind, form)
    written = writer.tex.spelling.written
    assert not undefined(writer)
    assert len({re.sub("[{} ]", "", x) for x in written.values()}) == len(written)
    assert any(r"\check" in x for x in written.values()) == (kind == "same_letters")  # our own letters never clash
    # With each of those symbols renamed, no letter may be left that the text printed in some other way.
    again = Writer(writer.subject, Style(), 345, ())
    again.tex.spelling = type(again.tex.spelling)((), {name: f"7{i}" for i, name in enumerate(written)})
    text = getattr(again, form)()
    text = text if form == "summary" else "\n".join(part for _, part in text)
    formulas = " ".join(a + b for a, b in re.findall(r"\$(.*?)\$|\\begin\{align\}(.*?)\\end\{align\}", text, re.DOTALL))
    formulas = re.sub(r"\\(operatorname\*?|mathrm|mathbb|mathcal|text)\{[^{}]*\}", "", formulas)
    tokens = set(re.findall(r"\\[A-Za-z]+|[A-Za-z]", formulas))
    letters = {x for x in tokens if len(x) == 1 or x[1:].lower().removeprefix("var") in greek_letters_set}
    assert letters <= {"e", r"\pi", *({"j", "a", "b"} & set(written.values()))}  # constants, and declared indices


# Quantities of one kind, which share a letter on purpose and differ in their indices.
KIN = [{"mu", "overlap"}, {"q", "variance"}, {"test", "positive", "negative"}, {"ell", "Phi"}, {"r", "yours: r"}]
KIN += [{"A", "a"}, {"D", "d"}, {"N", "n"}]


@pytest.mark.parametrize("form", ["summary", "sections"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_letter_or_prime_has_two_meanings_and_nothing_is_said_twice(kind, form):
    text, writer = text_and_writer(kind, form)
    meanings = {}
    for name, latex in writer.tex.spelling.written.items():
        if not latex.removeprefix(r"\boldsymbol{").startswith((r"\tilde", r"\check")):
            stem = re.sub(r"(hat|bar)?([_^'].*)?$", "", name.text)
            stem = "c" if r"\hat{c}" in latex else stem
            meanings.setdefault(letter_of(latex), set()).add(f"yours: {stem}" if name.kind is Kind.USERS else stem)
    assert not {x: y for x, y in meanings.items() if len(y) > 1 and not any(y <= kin for kin in KIN)}
    formulas = re.findall(r"\$.*?\$|\\begin\{align\}.*?\\end\{align\}", text, re.DOTALL)
    primed = set(re.findall(r"(\\?[A-Za-z]+)\}?(?:_\{\w+\})?'", "".join(formulas)))
    assert primed <= ({"x", "y", "t", "E", r"\upsilon", r"\omega"} if writer.subject.layout.mixed else {r"\ell"})
    clauses = re.findall(r"(?:^Here|^Also|;) (\$[^$]*\$) (?:is|lists|has) ([^;\n]*)", text, re.MULTILINE)
    defined = [symbol for symbol, _ in clauses]
    assert len(defined) == len(set(defined))
    assert not [x for _, x in clauses if re.match(r"(their|its|that|this) ", x)]  # clauses come in any order


@pytest.mark.parametrize("members", [(ct.Noise(1), None), (None, ct.Noise(1)), (ct.Noise(1), ct.Linear(2))])
def test_options_keep_the_users_order_beside_a_kept_original_and_are_not_listed_again(members):
    text = ct.derive(BASE.replace(augmentation=ct.OneOf(members, [r, 1 - r]), keep_original=True)).document()
    assert text.count("Add independent") == 1 and re.findall(r"With probability \$(.*?)\$", text) == ["r", "1 - r"]
    noisy = 1 + members.index(ct.Noise(1))
    assert f"is $1$ under option {noisy} and $0$" in text or f"is $0$ under option {3 - noisy} and $1$" in text


@pytest.mark.parametrize(
    ("augmentation", "rounded"),
    [
        (ct.Coordinatewise(lambda x: 2 * x), False),
        (ct.Coordinatewise(lambda x: 2 * x, on=r), True),
        (ct.Permutation(4), False),
        (ct.Crop(0.2), True),
        (ct.Crop(stats.Uniform("share", 0, 0.5)), False),
    ],
)
def test_rounding_is_mentioned_only_for_a_share_that_is_rounded(augmentation, rounded):
    assert ("after rounding" in ct.derive(augmentation).latex()) == rounded


def printed_moments(kind, letters):
    """The number of each side of each formula, from the model's own arrays and from the printed words."""
    model, (_, writer) = KINDS[kind], text_and_writer(kind, "summary")
    found = geometry(model.bound, coordinates=True)
    arrays = {str(x): y for x, y in by_symbol(found.arrays).items()} | {"one": np.ones(24)}
    numbers = {x: y.value(model) for x, y in writer.subject.stands.items()} | {s.p: 24}

    def factor(x):
        if isinstance(x, Diagonal):
            return np.diag(np.diag(value(x.args[0])))
        if isinstance(x, TrueWeights):
            return found.beta
        if isinstance(x, sp.Transpose):
            return factor(x.arg).T
        array = letters.get(x.name, arrays.get(x.name))
        return np.diag(array) if x.shape[1] != 1 and array.ndim == 1 else array

    def value(words):
        terms = [(x.xreplace(numbers), [np.eye(24), *map(factor, word)]) for x, word in summands(words)]
        return sum(float(x.subs(dict.fromkeys(x.free_symbols, 0.7))) * reduce(np.dot, word) for x, word in terms)

    formulas = writer.glossary.moments.formulas
    return [(value(sum(y * Word(x) for x, y in left.items())), value(right)) for left, right in formulas]


FLIPPED = 1.0 * (np.arange(24) < 5)


@pytest.mark.parametrize(
    ("kind", "count", "letters"),
    [
        ("dense", 5, {}),
        ("each", 6, {"Sigma": np.linspace(1, 2, 24)}),
        ("dense_choices", 6, {"Sigma": KINDS["dense_choices"].covariance}),
        ("dense_clusters", 6, {"Sigma_1": correlated(24), "vartheta_1": np.linspace(0, 0.3, 24)}),
        (
            "dense_chain",
            5,
            {"P_1": FLIPPED, "P_2": 1 - FLIPPED, "A_1": correlated(24), "Sigma_0": np.linspace(1, 2, 24)},
        ),
    ],
)
def test_the_printed_moments_are_those_solved(kind, count, letters):
    sides = printed_moments(kind, {"Sigma": correlated(24)} | letters)
    assert len(sides) == count
    for solved, printed in sides:
        assert printed == pytest.approx(solved, abs=1e-10)


def test_a_long_chain_has_one_diagonal_or_else_the_general_formula():
    crops = [ct.Crop(0.25), ct.Noise(0.5)] * 15
    short, long = (BASE.replace(augmentation=ct.Compose(x), covariance=correlated(24)) for x in (crops[:3], crops))
    assert ct.derive(short).latex().count("{diag}") == 1 and r"\phi_{1}" in ct.derive(long).latex()
    halves = ct.Compose([ct.Coordinatewise(lambda x: 2 * x, on=0.5)] * 12)
    assert r"\phi_{1}" in ct.derive(long.replace(augmentation=halves)).latex()


def test_the_strengths_appear_beside_an_array():
    text = squeezed(ct.derive(BASE.replace(augmentation=KINDS["kept"].augmentation, covariance=correlated(24))).latex())
    assert squeezed(r"\boldsymbol D = r (1 - r) \operatorname{diag}(\boldsymbol\Sigma) + \tau^2 \boldsymbol I") in text
    assert squeezed(r"\boldsymbol C = \operatorname{Cov}[\phi_1") in squeezed(derived("dense_tanh").latex())


def test_a_missing_definition_is_noticed(monkeypatch):
    monkeypatch.delitem(glossary._MEANINGS, "lambda")
    _, writer = written(Writer.summary, derived("crop").steps, Style(), 345)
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
        ("shift", [r"\boldsymbol{\hat c} = \sum_a \hat\mu_a \boldsymbol c_a", r"\sum_{a,b} q_{ab} \boldsymbol R_{ab}"]),
        ("mixup", [r"g = -2 \mathbb E'[\zeta \dot L]", r"\mathrm{Beta}(\alpha, \alpha)", r"\alpha = 0.4"]),
        ("changed", [r"\ell_2(\chi) = \frac{\chi^2}{8} + \log(1 + e^{-\chi})", r"g_i = -y_i \ell_2'"]),
    ],
)
def test_each_law_is_printed(kind, formulas):
    text = squeezed(derived(kind).latex(width="page"))
    assert not [x for x in formulas if squeezed(x) not in text]


def test_the_envelope_holds_for_a_singular_step_and_a_family_has_two_options():
    text = squeezed(derived("shift").document())
    assert squeezed(r"\boldsymbol V^{-1}") not in text
    assert squeezed(r"q_{ab} - \frac{\mu_a \mu_b}{\rho}") in text and "outside the theorem" in derived("shift").latex()


def test_a_clusters_mean_belongs_to_its_own_blocks_alone():
    document = ct.derive(BASE.replace(mixture=ct.Mixture.symmetric(1, 0.2))).document()
    assert r"$\boldsymbol{T}_{2} = \boldsymbol{1}$ for a block in cluster 2, and otherwise 0" in document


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


def test_rename_takes_a_name_as_it_is_printed():
    texts = {derived("crop").latex(rename={key: "d", "g_i": "f_i"}) for key in ("lam", "lambda", "λ", r"\lambda")}
    assert len(texts) == 1 and "g_{i}" not in texts.pop()


def test_a_term_is_solved_for_where_an_option_holds_two():
    assert squeezed(r"\boldsymbol D_2 = \operatorname{diag}(\boldsymbol\Sigma)") in squeezed(
        derived("dense_choices").latex()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"lamda": "w"}}, "lambda"),
        ({"rename": {"lambda": r"\kappa"}}, "both"),
        ({"rename": {"lambda": "i"}}, "an index"),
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
