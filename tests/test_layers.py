"""The rules of the architecture. A part is a flat module of `recon`, or a folder with all that is in it."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from helpers import ROOT

import recon

# From the top down. A part imports only from its own row and from those below.
ROWS = {
    "entry": "__init__ __main__ cli api scan examples interop commands",
    "loops": "training evaluation train_state",
    "wiring": "weights builders job config",
    "running": "solver results inference checkpoint serving",
    "MRI": "models priors fitting datasets stages formats simulation losses metrics coils masks",
    "training": "schedule loader optimizer meters",
    "ground": "structures physics provenance files runtime hardware distributed "
    "registry options defaults errors version",
}
DEPTH = {part: depth for depth, parts in enumerate(ROWS.values()) for part in parts.split()}
SEE_THE_CONFIG = " ".join(ROWS[row] for row in ("entry", "loops", "wiring")).split()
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


def dependencies(trees):
    """The other parts that each part imports."""
    used = defaultdict(set)
    for path, tree in trees.items():
        parts = {name.split(".")[1] for name in imports(tree) if name.startswith("recon.")}
        used[part_of(path)] |= parts - {part_of(path)}
    return used


def upward_imports(trees):
    return [(part, other) for part, used in dependencies(trees).items() for other in used if DEPTH[other] < DEPTH[part]]


def test_every_part_has_its_row():
    assert set(map(part_of, TREES)) == set(DEPTH)


def test_no_import_goes_up():
    assert upward_imports(TREES) == []


def test_an_import_that_goes_up_is_found():
    trees = {ROOT.joinpath("masks/new.py").relative_to(ROOT): ast.parse("from recon.config.node import Config")}
    assert upward_imports(trees) == [("masks", "config")]


def test_imports_have_no_cycle():
    assert set(TopologicalSorter(dependencies(TREES)).static_order()) == set(DEPTH)


def test_only_the_upper_rows_see_the_config():
    def sees_it(tree):
        names = {getattr(node, "id", None) or getattr(node, "arg", None) for node in ast.walk(tree)}
        return "cfg" in names or any(name.startswith("yacs") for name in imports(tree))

    assert [path for path, tree in TREES.items() if part_of(path) not in SEE_THE_CONFIG and sees_it(tree)] == []


def test_one_module_touches_torch_distributed():
    touching = {str(path) for path, tree in TREES.items() if "torch.distributed" in ast.unparse(tree)}
    assert touching == {"distributed.py", "commands/launch.py"}


def test_no_module_is_called_like_an_exported_function():
    functions = {name for name in recon.__all__ if callable(getattr(recon, name))}
    assert not functions & set(DEPTH)


def test_the_architecture_page_names_every_part():
    page = (ROOT / "docs/architecture.md").read_text()
    parts = {part_of(path) + "/" * (len(path.parts) > 1) for path in TREES} - {"__init__", "__main__"}
    assert [part for part in sorted(parts) if f"`{part}`" not in page] == []
