"""The package imports one way, with no cycle and nothing hidden inside a function."""

import ast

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
                yield next(x for x in ((*base, alias.name), base, (*base, "__init__")) if x in MODULES)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_each_layer_imports_only_those_before_it(layer):
    used = {target[0] for module in MODULES if module[0] == layer for target in imported(module)}
    assert "errors" in used and used <= set(LAYERS[: LAYERS.index(layer) + 1])
