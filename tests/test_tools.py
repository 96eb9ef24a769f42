"""reconstruct, check, score and report, and the commands in the docs."""

import json
import re
import shlex
import subprocess
import sys

import helpers
import nibabel
import numpy as np
import pytest
import scipy.signal
import scipy.stats
import torch
from helpers import RIM, ROOT, ZERO_FILLED, kspace, line_mask, read, relative_error, write, write_scan
from PIL import Image
from raw_files import lines_of, write_twix
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from recon.metrics.filters import vif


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


def test_check(tool, tmp_path):
    data = np.roll(kspace(3), 8, -2) * line_mask(32, 4, 8)
    data[0], data[:, 1] = 0, 0
    text = tool("check", write(tmp_path / "a.h5", kspace=data))
    for expected in (
        "fastmri",
        "3 slices, 3 coils",
        "lines, 2.29x",
        "9 lines",
        "+8, +0",
        "off centre",
        "slices: 0",
        "coils: 1",
    ):
        assert expected in text, text
    data[2, 0, 0, 0] = np.nan
    assert "a.h5: NaN or infinity in slices 2" in tool("check", write(tmp_path / "a.h5", kspace=data), fails=True)


def test_score_equals_the_test_run_and_groups(run, tool, tmp_path):
    for seed, kind in enumerate(["CORPD", "CORPDFS", "CORPD"]):
        data = kspace(rows=40, seed=seed)
        target = helpers.crop(helpers.rss(data), 31, 20)
        write(tmp_path / f"data/{seed}.h5", {"acquisition": kind}, kspace=data, reconstruction_rss=target)
    out = run(*ZERO_FILLED, "DATA.TEST", tmp_path / "data", "DATA.OUTPUT_CROP=34x25")
    saved = out / "test/data_4x/reconstructions"
    assert re.search(r"CORPD 4x +2 ", tool("score", saved, "data", "-o", "s.json"))
    assert json.loads((tmp_path / "s.json").read_text())["mean"] == pytest.approx(helpers.scores(out)["mean"])
    tool("score", saved, "data", "-o", "s.json", "--protocol", "fastmri")
    expected = helpers.reference_scores(helpers.crop(read(saved / "2.h5"), 20, 20), helpers.crop(target, 20, 20))
    assert json.loads((tmp_path / "s.json").read_text())["volumes"]["2.h5"] == pytest.approx(expected, rel=1e-5)
    write(saved / "1.h5", reconstruction=np.ones((2, 8, 8)))
    assert "does not cover" in tool("score", saved, "data", fails=True)
    (saved / "1.h5").unlink()
    assert "no reconstruction of 1.h5" in tool("score", saved, "data", fails=True)


def reference_vif(image, target):
    """The recipe of the Calgary-Campinas challenge, a rule at a time."""
    kept = available = 0
    for size in (17, 9, 5, 3):
        window = np.outer(*[scipy.signal.windows.gaussian(size, size / 5)] * 2)

        def blur(x, window=window):
            return scipy.signal.convolve2d(x, window / window.sum(), "valid")

        if size < 17:
            image, target = blur(image)[::2, ::2], blur(target)[::2, ::2]
        own, reference = (np.maximum(blur(x * x) - blur(x) ** 2, 0) for x in (image, target))
        shared = blur(image * target) - blur(image) * blur(target)
        gain = shared / (reference + 1e-10)
        noise = own - gain * shared
        flat = reference < 1e-10
        gain[flat], noise[flat], reference[flat] = 0, own[flat], 0
        gain[own < 1e-10] = noise[own < 1e-10] = 0
        noise[gain < 0] = own[gain < 0]
        kept += np.log10(1 + np.maximum(gain, 0) ** 2 * reference / (np.maximum(noise, 1e-10) + 0.4)).sum()
        available += np.log10(1 + reference / 0.4).sum()
    return kept / available


def test_calgary_protocol(tool, tmp_path):
    target = helpers.rss(kspace(102, 1, 48, 44)).astype("f4")
    target[:, :20, :20] = 0
    image = (target + 2e-5 * helpers.noise(*target.shape).real).astype("f4")
    tool(
        "score",
        write(tmp_path / "x.h5", reconstruction=image),
        write(tmp_path / "t.h5", reconstruction_rss=target),
        "--protocol=calgary",
        "-o",
        "s.json",
    )
    expected = []
    for x, t in zip(image[50:52].astype(float), target[50:52].astype(float), strict=True):
        x, t = x / t.max(), t / t.max()
        span = max(x.max(), t.max()) - min(x.min(), t.min())
        expected.append(
            [
                structural_similarity(t, x, data_range=span),
                peak_signal_noise_ratio(t, x, data_range=span),
                reference_vif(x, t),
            ]
        )
    assert list(json.loads((tmp_path / "s.json").read_text())["mean"].values()) == pytest.approx(np.mean(expected, 0))
    assert vif(torch.from_numpy(t), torch.from_numpy(t)) == pytest.approx(1)


def test_the_commands_of_the_own_data_page(tool, tmp_path):
    data = kspace(2, 6, 48, 48)
    noise = [(1e-6 * helpers.noise(6, 48, seed=seed), {"flag": "NOISE_MEASUREMENT"}) for seed in range(4)]
    (tmp_path / "scans").mkdir()
    for seed in range(3):
        lines = noise + lines_of(kspace(1, 6, 48, 48, seed)[0])
        write_twix(tmp_path / f"scans/patient{seed}.dat", lines, (48, 48, 1), (24, 48, 1))
    write_twix(
        tmp_path / "scan.dat", noise + lines_of(data[1], np.flatnonzero(line_mask(48, 2, 12))), (48, 48, 1), (24, 48, 1)
    )
    scipy.io.savemat(tmp_path / "scan.mat", {"raw": data.transpose(2, 3, 1, 0)})
    commands = re.findall(r"^recon (.*)", (ROOT / "docs/own-data.md").read_text().replace("\\\n", ""), re.MULTILINE)
    for command in commands:
        words = shlex.split(command, comments=True)
        tool(*words, *([*helpers.TINY, "SOLVER.MAX_EPOCH=1"] if words[0].startswith("-") else []))
    assert len(commands) >= 8 and (tmp_path / "report.html").exists()


def test_a_thin_script():
    result = subprocess.run([sys.executable, ROOT / "tools/check.py", "nowhere"], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr == "error: nowhere: no such file or folder\n"
