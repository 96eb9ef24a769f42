"""The rules of the architecture. A part is a flat module of `recon`, or a folder with all that is in it."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from helpers import ROOT

import recon

TREES = {path.relative_to(ROOT / "recon"): ast.parse(path.read_text()) for path in (ROOT / "recon").rglob("*.py")}


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def dependencies():
    """The other parts that each part imports."""
    used = defaultdict(set)
    for path, tree in TREES.items():
        parts = {name.split(".")[1] for name in imports(tree) if name.startswith("recon.")}
        used[part_of(path)] |= parts - {part_of(path)}
    return used


def test_imports_have_no_cycle():
    assert set(TopologicalSorter(dependencies()).static_order()) == set(map(part_of, TREES))


def test_only_what_stands_on_the_config_sees_it():
    used, wiring = dependencies(), {"defaults"}
    for part in TopologicalSorter(used).static_order():
        if used[part] & wiring:
            wiring.add(part)
    assert {path.parts[0] for path in TREES if len(path.parts) > 1} & wiring == {"commands"}
    for path, tree in TREES.items():
        if part_of(path) not in wiring:
            names = {getattr(node, "id", None) or getattr(node, "arg", None) for node in ast.walk(tree)}
            assert "cfg" not in names and not any(name.startswith("yacs") for name in imports(tree)), path


def test_one_module_touches_torch_distributed():
    touching = {str(path) for path, tree in TREES.items() if "torch.distributed" in ast.unparse(tree)}
    assert touching == {"distributed.py"}


def test_no_module_is_called_like_an_exported_function():
    functions = {name for name in recon.__all__ if callable(getattr(recon, name))}
    assert not functions & set(map(part_of, TREES))


def test_the_architecture_page_names_every_part():
    page = (ROOT / "docs/architecture.md").read_text()
    parts = {part_of(path) + "/" * (len(path.parts) > 1) for path in TREES} - {"__init__", "__main__"}
    assert [part for part in sorted(parts) if f"`{part}`" not in page] == []
