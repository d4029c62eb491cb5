"""Every example in the docs runs, and what the docs list or display is what the package has."""

import json
import re
import shlex
from importlib import import_module

import matplotlib.pyplot as plt
import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

import cgmt_theory as ct
from cgmt_theory.command.cli import main
from cgmt_theory.command.values import AUGMENTATIONS

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
TUTORIAL, NOTEBOOK = DOCS / "tutorial.md", DOCS / "tutorial.ipynb"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


# The tutorial runs as its notebook.
@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL], ids=lambda page: page.name)
def test_the_examples_run(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(block, namespace)
    for line in (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("cgmt ")):
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_leads_to_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(README)]


def test_the_readme_displays_the_equations_that_its_example_derives(capsys):
    exec(blocks(README, "python")[0], {})
    derived = capsys.readouterr().out.replace(r" \\", "").splitlines()
    shown = [x for line in blocks(README, "math")[0].splitlines()[1:-1] for x in line.removesuffix(r" \\").split(" & ")]
    assert len(shown) == 12 and not [equation for equation in shown if equation not in derived]


def test_the_notebook_is_the_tutorial():
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]]
    text = "\n\n".join(f"```python\n{source}\n```" if kind == "code" else source for kind, source in cells)
    assert text + "\n" == TUTORIAL.read_text("utf-8")


def test_the_notebook_runs_in_a_kernel_and_displays_its_results(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND")  # so that pictures appear inline, as they do for a user
    notebook = NotebookClient(nbformat.read(NOTEBOOK, as_version=4), timeout=300).execute()
    shown = [{kind for x in cell.outputs for kind in x.get("data", ())} for cell in notebook.cells if "outputs" in cell]
    expected = ["text/html", "text/html", "image/png", "text/markdown", "text/latex", "text/html", "text/plain"]
    assert not [(kind, kinds) for kind, kinds in zip(expected, shown, strict=True) if kind not in kinds]


def test_the_reference_has_every_public_name():
    reference = (DOCS / "reference.md").read_text("utf-8")
    modules = ct, ct.kernels, ct.montecarlo, ct.paper, ct.symbolic
    names = [*(name for module in modules for name in module.__all__), *ct.Model.__dataclass_fields__, *AUGMENTATIONS]
    assert not [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", reference)]


def test_the_map_of_the_code_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]+)\.py`", prose(DOCS / "code.md"))
    assert len(paths) > 20
    for path in paths:
        import_module("cgmt_theory." + path.replace("/", "."))
