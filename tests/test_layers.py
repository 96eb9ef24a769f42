"""The rules of the architecture."""

import ast

import pytest
from helpers import ROOT

import recon

LAYERS = [
    "arena errors files physics registry structures tiling version",
    "coil_mixing coils dataset espirit hdf5 losses masks metrics models outputs phantom protocols raw_lines sampling "
    "scans simulate sources transforms virtual_coils formats format_arrays format_bart format_calgary "
    "format_cmrxrecon format_fastmri format_ismrmrd format_twix",
    "checkpoint distributed inference loader logs meters peer_weights pictures saved_volumes scores solver stopping "
    "writers",
    "build config config_text config_values defaults",
    "checking evaluation job prepare reconstruction report run scoring training",
    "__init__ __main__ api cli commands",
]
LEVEL = {module: level for level, names in enumerate(LAYERS) for module in names.split()}
FILES = sorted(path.relative_to(ROOT / "recon") for path in (ROOT / "recon").rglob("*.py"))


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_module_keeps_to_its_layer(path):
    module, tree = path.parts[0].removesuffix(".py"), ast.parse((ROOT / "recon" / path).read_text())
    used = list(imports(tree))
    assert not [name for name in used if name.startswith("recon.") and LEVEL[name.split(".")[1]] > LEVEL[module]]
    if module != "distributed":
        assert "torch.distributed" not in " ".join(
            [*used, *(ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Attribute))]
        )
    if LEVEL[module] < LEVEL["config"]:
        assert not [name for name in used if name.startswith("yacs")]
        assert not [n for n in ast.walk(tree) if getattr(n, "id", None) == "cfg" or getattr(n, "arg", None) == "cfg"]


def test_exports():
    assert set(recon.__all__) == {"get_cfg", "train", "test", "Measurement", "Estimate", "load_model", "reconstruct"}
