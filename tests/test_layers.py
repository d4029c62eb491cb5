"""The package imports one way, with no cycle and nothing hidden inside a function."""

import ast
import graphlib
import subprocess
import sys

import pytest
from helpers import ROOT

PACKAGE = ROOT / "cgmt_theory"
LAYERS = [
    "errors", "basics", "augmentations", "model", "montecarlo", "structure", "symbolic", "kernels", "solver",
    "questions", "render", "paper", "command",
]  # fmt: skip
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def imported(module, tree=None):
    for node in ast.walk(tree or ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                places = (*base, alias.name), (*base, alias.name, "__init__"), base, (*base, "__init__")
                yield next(x for x in places if x in MODULES)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_each_layer_imports_only_those_before_it(layer):
    used = {target[0] for module in MODULES if module[0] == layer for target in imported(module)}
    assert "errors" in used and used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_modules_import_each_other():
    graph = {module: set(imported(module)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES) > 100


def test_every_import_of_our_own_stands_at_the_top_of_its_module():
    for module, path in MODULES.items():
        if module == ("__init__",):  # it loads the public names at their first use
            continue
        inner = [node for node in ast.parse(path.read_text("utf-8")).body if not isinstance(node, ast.ImportFrom)]
        assert not [target for node in inner for target in imported(module, node)], path
        names = (getattr(x, "module", None) or getattr(x, "name", "") for node in inner for x in ast.walk(node))
        assert not any(str(name).startswith("cgmt_theory") for name in names), path


def test_the_theory_and_the_simulation_that_judges_it_share_only_the_model():
    theory = ("structure", "symbolic", "kernels")
    assert "montecarlo" not in {target[0] for module in MODULES if module[0] in theory for target in imported(module)}


def test_the_public_names_show_before_they_are_loaded():
    code = "import pydoc, cgmt_theory as ct; print(*dir(ct), pydoc.plain(pydoc.render_doc(ct)), hasattr(ct, 'absent'))"
    shown = subprocess.run([sys.executable, "-X", "utf8", "-c", code], capture_output=True, cwd=ROOT, check=True).stdout
    assert shown.startswith(b"Autoregressive ") and b"class Model" in shown and shown.split()[-1] == b"False"
