"""What validation scores and shows, and the choice of the best checkpoint."""

import io

import helpers
import numpy as np
import pytest
from helpers import RIM, named, records, stored
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recon


def test_validation_options(run, tmp_path):
    data = helpers.kspace(5)
    whole, middle = (helpers.write_scan(tmp_path / f"{n}/a.h5", x) for n, x in (("all", data), ("mid", data[2:3])))
    words = [
        *RIM,
        "SOLVER.BASE_LR=0",
        "SOLVER.MAX_EPOCH=1",
        "LOSS.NAMES=ssim",
        "LOSS.ITERATES=last",
        "TENSORBOARD.ENABLE=True",
    ]
    words += ["VAL.BEFORE_TRAINING=True", "VAL.LOSS=True", "VAL.CENTRAL_SLICES=1", "VAL.IMAGES=iterates,phase,kspace"]
    out = run(*words, "DATA.VAL", whole, "DATA.TEST", middle)
    before, after = records(out, "val")
    assert (before["set"], before["epoch"], before["step"], before["psnr"]) == ("a_4x_partial", 0, 0, after["psnr"])
    assert (
        after["ssim"]
        == pytest.approx(helpers.scores(out)["mean"]["ssim"])
        == pytest.approx(1 - after["loss"], abs=1e-5)
    )
    tags = EventAccumulator(str(out / "tensorboard")).Reload().Tags()["images"]
    assert {"iterate_1", "iterate_2", "phase", "kspace"} < {tag.rpartition("/")[2] for tag in tags}


@pytest.mark.parametrize(
    ("metric", "direction", "pick"), [("hfen", "auto", min), ("psnr", "min", min), ("loss", "max", max)]
)
def test_the_choice_of_the_best(run, metric, direction, pick):
    out = run(
        *RIM, "SOLVER.MAX_EPOCH=3", "VAL.BEST_METRIC", metric, "VAL.BEST_DIRECTION", direction, "TEST.ENABLE=False"
    )
    assert stored(out, "best.pyth")["epoch"] == pick(records(out, "val"), key=lambda record: record[metric])["epoch"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "model", [["MODEL.MODEL_NAME=pretrained"], named("varnet"), RIM], ids=["real", "coils", "image"]
)
def test_the_picture_of_the_phase_is_that_of_the_complex_image(run, tmp_path, model):
    path = helpers.write_scan(tmp_path / "a.h5", slices=1)
    words = ["SOLVER.MAX_STEPS=1", "TENSORBOARD.ENABLE=True", "VAL.IMAGES=phase", "TEST.ENABLE=False"]
    out = run(*model, *words, "MASK.CENTER_FRACTIONS=0.2", "DATA.VAL", path)
    events = EventAccumulator(str(out / "tensorboard")).Reload().Images("val/a_4x/phase")
    (event,) = [each for each in events if each.step == helpers.stored(out, "best.pyth")["step"]]
    shown = np.asarray(Image.open(io.BytesIO(event.encoded_image_string)).convert("L")) / 255
    mask = recon.masks.draw("random", (24, 32), 4, 0.2, seed="a.h5")
    y = recon.measure(recon.read(path), model := recon.load_model(out / "checkpoints/best.pyth"), mask)
    image = model(y).image(y)[0, 0].detach().numpy()
    turn = np.exp(2j * np.pi * (shown - 0.5)) * image.conj()
    assert shown.std() > 0.05
    assert abs(turn.sum()) > 0.98 * abs(turn).sum()
    assert abs(np.angle(turn.sum())) < 0.05


def test_a_model_of_magnitudes_shows_no_phase(run):
    out = run(*named("unet"), "SOLVER.MAX_STEPS=1", "TENSORBOARD.ENABLE=True", "VAL.IMAGES=phase", "TEST.ENABLE=False")
    tags = EventAccumulator(str(out / "tensorboard")).Reload().Tags()["images"]
    assert "val/simulated_4x/output" in tags
    assert "val/simulated_4x/phase" not in tags
