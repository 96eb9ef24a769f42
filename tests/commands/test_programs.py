"""`recon export` to a .pt2 program."""

import subprocess
import sys
import zipfile

import helpers
import numpy as np
import pytest
from helpers import line_mask, named, relative_error

import recon

SHAPE = (3, 24, 32)
WITHOUT_RECON = """
import sys
sys.modules["recon"] = None
import numpy, torch
inputs = [torch.from_numpy(x) for x in numpy.load("inputs.npz").values()]
numpy.save("image.npy", torch.export.load("model.pt2").module()(*inputs).detach().numpy())
"""
BRIEFLY = ["SOLVER.MAX_STEPS=1", "DATA.VAL=[]", "TEST.ENABLE=False"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mask_type"), [("rim", bool), ("varnet", np.float32), ("modl", bool)])
def test_a_program_gives_our_image_where_recon_cannot_be_imported(name, mask_type, run, tool, tmp_path):
    out = run(*named(name), *BRIEFLY)
    tool("export", out, "-o", "model.pt2", "--shape", *SHAPE)
    kspace, mask, maps = helpers.kspace(1, scale=1e-6), line_mask(32, 4).astype(mask_type), helpers.noise(1, *SHAPE)
    np.savez("inputs.npz", kspace, mask, maps)
    subprocess.run([sys.executable, "-c", WITHOUT_RECON], check=True)
    model = recon.load_model(next(out.glob("checkpoints/*.pyth")))
    assert relative_error(np.load("image.npy"), recon.reconstruct(kspace, model, mask, maps)) < 1e-4
    with zipfile.ZipFile("model.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert str(helpers.ROOT).encode() not in content
    assert str(tmp_path).encode() not in content
    assert b"not for clinical use" in content


@pytest.mark.slow
def test_the_architecture_of_pretrained(run, tool):
    out = run(*named("espirit_net_2"), *BRIEFLY)
    assert "gives recon's image" in tool("export", out, "--shape", *SHAPE)
    assert "--overwrite" in tool("export", out, "--shape", *SHAPE, fails=True)


def test_what_cannot_be_a_program_is_refused_by_name(run, tool, tmp_path):
    words = ["-o", "model.pt2", "--shape", *SHAPE]
    assert "unet cannot become a .pt2 program, for it takes no coil maps" in tool(
        "export", run(*named("unet"), *BRIEFLY), *words, fails=True
    )
    assert "l1_wavelet: has no weights" in tool("export", "l1_wavelet", *words, fails=True)
    assert "--shape COILS H W" in tool("export", "pretrained", "-o", "model.pt2", fails=True)
    assert not (tmp_path / "model.pt2").exists()
    (tmp_path / "model.pt2").write_text("mine")
    assert "never replaced" in tool("export", "pretrained", *words, "--overwrite", fails=True)


@pytest.mark.slow
def test_a_program_that_differs_is_not_written(run, tool, tmp_path, monkeypatch):
    monkeypatch.setattr("recon.inference.program.Program.forward", lambda self, kspace, mask, maps: kspace.abs().sum(1))
    assert "would differ" in tool("export", run(*named("rim"), *BRIEFLY), "--shape", *SHAPE, fails=True)
    assert not list(tmp_path.glob("*.pt2"))
