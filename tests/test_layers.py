"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import linmod

ROOT = Path(linmod.__file__).parent
LAYERS = ["errors", "core", "formula", "sources", "passes", "stats", "results", "edges"]


def imports(node, lazily=False):
    """Each imported module, and whether it waits for a call or serves only type checking."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom | ast.Import):
            yield from ((getattr(child, "module", alias.name), lazily) for alias in child.names)
        yield from imports(child, lazily or isinstance(child, ast.FunctionDef | ast.If))


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_those_before_it(layer):
    """The one exception: a result may load the edge that prints or draws it, inside a method."""
    for path in (ROOT / layer).rglob("*.py"):
        for module, lazily in imports(ast.parse(path.read_text(encoding="utf-8"))):
            package, _, rest = module.partition(".")
            assert not (layer in ("core", "formula") and package in ("polars", "pandas", "pyarrow")), path
            if package == "linmod" and (target := rest.split(".")[0]):
                assert LAYERS.index(target) <= LAYERS.index(layer) or (lazily and target == "edges"), (
                    path,
                    module,
                )
