"""`recon reconstruct`."""

import helpers
import nibabel
import numpy as np
from helpers import RIM, kspace, line_mask, read, relative_error, write, write_scan
from PIL import Image


def test_every_output_format(tool, tmp_path):
    data = kspace(3, 2, 24, 31)
    write_scan(tmp_path / "a.h5", data)
    tool("reconstruct", "a.h5", *(f"--format={kind}" for kind in ("h5", "nii.gz", "cfl", "npy", "png")))
    out, expected = tmp_path / "reconstructions", helpers.rss(data)
    found = [read(out / "a.h5"), np.load(out / "a.npy"), nibabel.load(out / "a.nii.gz").get_fdata().T]
    assert all(relative_error(x, expected) < 1e-5 for x in [*found, np.moveaxis(helpers.read_cfl(out / "a"), 2, 0)])
    assert helpers.shape_error(np.asarray(Image.open(out / "a.png"))[24:, :31], expected[2]) < 0.02


def test_nothing_is_overwritten(tool, tmp_path):
    inputs = [write_scan(tmp_path / folder / "a.h5", seed=seed) for seed, folder in enumerate("xy")]
    before = [path.read_bytes() for path in inputs]
    tool("reconstruct", *inputs)
    assert relative_error(*(read(tmp_path / f"reconstructions/{folder}/a.h5") for folder in "xy")) > 0.01
    tool("reconstruct", inputs[0])
    assert "exists already" in tool("reconstruct", inputs[1], fails=True)
    (tmp_path / "link").symlink_to("x")
    for output in ("x", "x/a.h5", "link"):
        assert "is an input" in tool("reconstruct", inputs[0], "-o", output, "--overwrite", fails=True)
    assert "give a folder" in tool("reconstruct", *inputs, "-o", "one.nii", fails=True)
    assert before == [path.read_bytes() for path in inputs]


def test_a_bad_file_does_not_stop_the_rest(tool, tmp_path):
    write_scan(tmp_path / "in/b.h5")
    (tmp_path / "in/a.dat").write_text("not a scan")
    assert "a.dat: is of no known format" in tool("reconstruct", "in", fails=True)
    assert (tmp_path / "reconstructions/b.png").exists()


def test_models_by_name_or_checkpoint(run, tool, image_of, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace() * line_mask(32))
    out = run(*RIM, "DATA.TEST", path)
    assert np.array_equal(image_of(path, "-m", out / "checkpoints/best.pyth"), helpers.reconstruction(out, "a.h5"))
    assert relative_error(image_of(path, "-m", "tv", "--set", "weight=0.1"), image_of(path, "-m", "tv")) > 0.01
    assert "needs trained weights" in tool("reconstruct", path, "-m", "rim", fails=True)
    assert "weight?" in tool("reconstruct", path, "-m", "tv", "--set", "wieght=1", fails=True)
    assert "reconstruct?" in tool("reconstuct", path, fails=True)
