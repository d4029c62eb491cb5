"""Every example in the docs runs."""

import json
import re
import shlex

import pytest
from helpers import ROOT

import cgmt_theory as ct
from cgmt_theory.command.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks(page, "python"):
        exec(block, namespace)
    for line in (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("cgmt ")):
        assert main(shlex.split(line, comments=True)[1:]) == 0
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_notebook_holds_the_tutorials_examples():
    cells = json.loads((ROOT / "docs" / "tutorial.ipynb").read_text("utf-8"))["cells"]
    code = ["".join(cell["source"]) + "\n" for cell in cells if cell["cell_type"] == "code"]
    assert code == blocks(ROOT / "docs" / "tutorial.md", "python")


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [*ct.__all__, *ct.kernels.__all__, *ct.paper.__all__, *ct.symbolic.__all__, *ct.Model.__dataclass_fields__]
    assert not [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", reference)]
