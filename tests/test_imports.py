"""Imports run one way, so that each part can be read without those that are built on it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for package in ("autodiff", "nn")
    for path in ROOT.glob(f"{package}/**/*.py")
}


def list_runtime_names(tree):
    """The names that a module evaluates. Annotations and type aliases are deferred, so they do not count."""
    names, stack = set(), [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            names.add(node.id)
        deferred = (getattr(node, "annotation", None), getattr(node, "returns", None))
        if not isinstance(node, ast.TypeAlias):
            stack += [child for child in ast.iter_child_nodes(node) if child not in deferred]
    return names


def list_imports(module):
    """The full name of everything that a module imports at run time. An unused lazy import never runs."""
    used_names, imports = list_runtime_names(TREES[module]), set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if not node.is_lazy or (alias.asname or alias.name.partition(".")[0]) in used_names:
                    imports.add(prefix + alias.name)
    return imports


def list_dependencies(module):
    """The modules of the two packages that a module imports."""
    return {
        name if name in TREES else name.rpartition(".")[0] for name in list_imports(module)
    } & TREES.keys()


def list_transitive_dependencies(prefix):
    modules = [module for module in TREES if f"{module}.".startswith(f"{prefix}.")]
    assert modules
    for module in modules:
        modules += list_dependencies(module) - set(modules)
    return modules


def test_no_import_cycle():
    order = list(
        TopologicalSorter({module: list_dependencies(module) - {module} for module in TREES}).static_order()
    )
    assert order.index("autodiff.ops") < order.index("autodiff.value") < order.index("nn.network")


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [
        ("autodiff", ("nn",)),
        (
            "autodiff.value",
            ("autodiff.compiler", "autodiff.formulas", "autodiff.drawing", "autodiff.transforms"),
        ),
        ("nn.checking", ("nn.views",)),
        ("nn.equations", ("nn.views", "nn.checking")),
        ("nn.network", ("nn.views", "nn.checking", "nn.backpropagation")),
        ("nn.backpropagation", ("nn.views", "nn.checking")),
        ("nn.training", ("nn.views", "nn.checking")),
    ],
)
def test_layer_does_not_import_the_layers_above(importer, forbidden):
    assert [module for module in list_transitive_dependencies(importer) if module.startswith(forbidden)] == []


def test_nn_imports_only_the_documented_part_of_autodiff():
    manual = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in TREES:
        for name in list_imports(module):
            if module.startswith("nn") and name.startswith("autodiff."):
                first = name.split(".")[1]
                assert "._" not in name and (f"`{first}" in manual or f".{first}`" in manual), (module, name)
