"""Imports point down the layers of docs/architecture.md, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import jaxcount

ROOT = Path(jaxcount.__file__).parent
# Each may import itself and those after it.
LAYERS = [
    *(
        "__main__",
        "cli",
        "sklearn",
        "studies",
        "api",
        "pure",
        "reports",
        "plots",
        "analysis",
        "files",
        "results",
        "inputs",
    ),
    *("engine", "runtime", "core", "families", "xla", "options", "errors", "source"),
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
    if path.stem != "__init__"
}


def imported(module):
    """Every module that it names anywhere, in functions and for type checkers too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


IMPORTS = {module: set(imported(module)) for module in MODULES}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_point_down():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others & set(MODULES)]
    assert ("jaxcount.engine.solve", "jaxcount.core.status") in pairs
    assert [(module, other) for module, other in pairs if layer(other) < layer(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: others & set(MODULES) for module, others in IMPORTS.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_private_parts_of_jax_are_imported_in_one_place():
    private = {module for module, others in IMPORTS.items() if any(name.startswith("jax._src") for name in others)}
    assert private == {"jaxcount.xla.internals"}


def test_the_manual_lists_the_folders_in_this_order():
    page = (Path(__file__).parent.parent / "docs/architecture.md").read_text(encoding="utf-8")
    places = [page.index(f"| `{name}/`") for name in LAYERS if (ROOT / name).is_dir()]
    assert places == sorted(places)
