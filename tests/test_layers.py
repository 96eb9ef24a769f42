"""The rules of the architecture."""

import ast

import pytest
from helpers import ROOT

import recon

LAYERS = [
    "arena errors files physics registry storage structures tiling version",
    "augment coil_mixing coils criterion dataset espirit hdf5 losses mask_files masking masks masks_2d masks_kt "
    "metrics models outputs phantom protocols raw_lines sampling scans simulate simulate_varied sources ssdu "
    "transforms virtual_coils formats format_arrays format_bart format_calgary format_cmrxrecon format_fastmri "
    "format_ismrmrd format_outside format_twix",
    "adaptation checkpoint distributed inference loader logs meters muon norms peer_weights pictures saved_volumes "
    "schedule scores solver starting_weights stopping views writers",
    "build build_data config config_limits config_text config_values defaults",
    "checking evaluation job prepare reconstruction report run scoring start training validation",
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
