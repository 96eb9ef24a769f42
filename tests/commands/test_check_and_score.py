"""`recon check` and `recon score`."""

import json
import re

import helpers
import numpy as np
import pytest
import torch
from helpers import ZERO_FILLED, kspace, line_mask, read, reference_vif, write
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from recon.metrics.filters import vif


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
