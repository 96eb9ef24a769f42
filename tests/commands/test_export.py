"""`recon export`."""

import helpers
import numpy as np
import pytest
import torch
from helpers import FIXTURES, RIM, kspace, line_mask, write_scan

import recon


def image(source, **options):
    return recon.reconstruct(kspace(1), recon.load_model(source, **options), line_mask(32))


def test_an_export_is_small_names_no_path_and_gives_the_same_images(run, tool, image_of, tmp_path):
    scan = write_scan(tmp_path / "mrs_doe/scan.h5")
    words = ["INPUT.COMPRESS=2", "INPUT.SCALING=kspace", "SOLVER.EMA_DECAY=0.5", "MODEL.MAP_NET.ENABLE=True"]
    words += ["DATA.TRAIN", write_scan(tmp_path / "mrs_doe_2/scan.h5", seed=3), "DATA.VAL=simulated"]
    out = run(*RIM, *words, "MODEL.MAP_NET.POOLS=1", "DATA.TEST", scan.parent, out="lab")
    best = out / "checkpoints/best.pyth"
    card = tool("export", out, "--note", "Trained on discs.")
    psnr = helpers.scores(out)["mean"]["psnr"]
    for expected in (f"Test at 4x, on 1 volume(s): {psnr:.2f} dB", "INPUT.COMPRESS 2", "discs.", "not for clinical"):
        assert expected in card
        assert expected in tool("export", "lab.pyth", "--card")

    path = tmp_path / "lab.pyth"
    assert b"mrs_doe" not in path.read_bytes()
    assert tmp_path.name.encode() not in path.read_bytes()
    assert path.stat().st_size < best.stat().st_size / 3
    assert np.array_equal(image(path), image(best))
    undersampled = helpers.write(tmp_path / "new.h5", kspace=kspace() * line_mask(32))
    assert np.array_equal(image_of(undersampled, "--model", path), image_of(undersampled, "--model", best))
    tested = run("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", path, "DATA.TEST", scan.parent, out="tested")
    assert helpers.scores(tested) == helpers.scores(out)

    assert "Test at" not in tool("export", out / "checkpoints/checkpoint_epoch_00001.pyth", "--card")
    assert "--overwrite" in tool("export", out, fails=True)
    assert "never replaced" in tool("export", "lab.pyth", "-o", best, "--overwrite", fails=True)
    assert "holds no checkpoint" in tool("export", tested, fails=True)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (["MODEL.MODEL_NAME=my_lab.MyNet", "MODEL.ARGS.gain=2"], {"model_name": "my_lab.MyNet"}),
        ([*helpers.named("varnet"), "SSDU.ENABLE=True", "MASK.CENTER_FRACTIONS=0.2"], {}),
    ],
)
def test_an_own_and_a_self_supervised_model(run, tool, words, options):
    out = run(*words, "SOLVER.MAX_STEPS=1", "TEST.ENABLE=False")
    tool("export", out, "-o", "model.pt")
    assert np.array_equal(image("model.pt", **options), image(out / "checkpoints/best.pyth", **options))


def test_a_checkpoint_of_the_first_release_and_a_bare_state_dict(tool):
    path = FIXTURES / "fine_tuned_1/checkpoints/checkpoint_epoch_00001.pyth"
    assert "# pretrained_v1" in tool("export", path, "-o", "model.pyth")
    assert np.array_equal(image("model.pyth"), image(path))
    torch.save(recon.load_model(path).state_dict(), "plain.pt")
    assert "plain state dict" in tool("export", "plain.pt", fails=True)
