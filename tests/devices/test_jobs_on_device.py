"""Whole jobs on an accelerator, with every model that is registered. `make test-device` runs them without one."""

import json
import subprocess
import sys

import helpers
import numpy as np
import pytest
import torch
from helpers import FOR_SERIES, ROOT, SMALL, TINY, kspace, line_mask, records, scores, write, write_scan

from recon.models.base import MODELS
from recon.simulation.volumes import simulated_volumes

ONE_EPOCH = ["SOLVER.MAX_EPOCH=1", "SIMULATED.VOLUMES=2,1,1", "MASK.CENTER_FRACTIONS=0.2", "LOG_PERIOD=5"]
CINE = ["SIMULATED.KIND=cine", "SIMULATED.FRAMES=3", "MASK.PER_FRAME=True"]
DIFFUSION = ["MODEL.ARGS.channels=4", "MODEL.ARGS.steps=2"]


@pytest.fixture(autouse=True)
def accelerator(device):
    if device.type == "cpu":
        pytest.skip("it needs a GPU, or --device gpu")


def words_for(name):
    small = helpers.named(name) if name in SMALL else [f"MODEL.MODEL_NAME={name}"]
    return [*small, *ONE_EPOCH, *(DIFFUSION if name == "diffusion" else CINE if name in FOR_SERIES else [])]


@pytest.mark.parametrize("name", [name for name in MODELS.names if name not in FOR_SERIES])
def test_a_model_trains_validates_tests_and_reconstructs(name, run, image_of, device, tmp_path):
    out = run(*words_for(name), "TEST.METRICS=hfen,vif")
    assert f"on {device.type}" in (out / "stdout.log").read_text()
    (saved,) = out.glob("test/*/reconstructions/*.h5")
    target = simulated_volumes("test", 1, 2, [32], [2])[0]
    reference = helpers.reference_scores(helpers.read(saved), np.concatenate([target.read(z).target for z in (0, 1)]))
    assert {metric: scores(out)["mean"][metric] for metric in reference} == pytest.approx(reference, rel=1e-6)
    model = next(out.glob("checkpoints/best.pyth"), name)
    assert np.isfinite(image_of(write(tmp_path / "a.h5", kspace=kspace() * line_mask(32, 2, 12)), "-m", model)).all()


@pytest.mark.parametrize("name", [*FOR_SERIES, "pretrained"])
def test_a_method_for_series_gives_what_it_gives_on_the_cpu(name, run):
    words = [*words_for(name), *CINE]
    ours, expected = run(*words), run(*words, "DEVICE=cpu", out="cpu")
    assert scores(ours)["mean"] == pytest.approx(scores(expected)["mean"], rel=1e-2)


@pytest.mark.parametrize("name", ["l1_wavelet", "tv", "pretrained", "modl"])
def test_slabs_give_what_they_give_on_the_cpu(name, run):
    words = [*words_for(name), "SIMULATED.KIND=volume", "SIMULATED.SLICES=6", "INPUT.SLAB_PLANES=4"]
    words += ["MODEL.ARGS.denoiser=unet_3d"] if name == "modl" else []
    ours, expected = run(*words), run(*words, "DEVICE=cpu", out="cpu")
    assert scores(ours)["mean"] == pytest.approx(scores(expected)["mean"], rel=1e-2)


def test_every_model_runs_under_two_ranks(run, device, tmp_path):
    if torch.get_device_module(device).device_count() < 2:
        pytest.skip("it needs two GPUs")
    on_device = [*TINY, f"DEVICE={device.type}", "TF32=False"]
    lines = [[*on_device, *words_for(name), "OUTPUT_DIR", str(tmp_path / name)] for name in MODELS.names]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    subprocess.run([*launch, ROOT / "tests/several_runs.py", json.dumps(lines)], check=True, timeout=900)
    for name in MODELS.names:
        assert f"2 process(es) on {device.type}" in (tmp_path / name / "stdout.log").read_text()
        assert np.isfinite(scores(tmp_path / name)["mean"]["psnr"])
    alone = run(*words_for("rim"), "DEVICE=cpu")
    assert records(tmp_path / "rim")[-1]["loss"] == pytest.approx(records(alone)[-1]["loss"], rel=1e-3)


FEATURES = {
    "self-supervision": ["SSDU.ENABLE=True"],
    "augmentation and strips": ["AUG.ENABLE=True", "AUG.PROBABILITY=1", "AUG.NOISE=0.1", "DATA.TRAIN_STRIP_ROWS=8"],
    "spokes": ["MASK.TYPE=golden_angle"],
    "3-D spokes": ["MASK.TYPE=spokes_3d"],
    "geometric compression": ["SIMULATED.COILS=[4]", "INPUT.COMPRESS=2", "INPUT.COMPRESSION=geometric"],
    "the unshifted FFT": ["INPUT.FFT=unshifted"],
    "views and the error": ["TEST.AUGMENT_TEST=True", "TEST.NUM_SPATIAL_CROPS=2", "TEST.ESTIMATE_ERROR=True"],
    "maps of trust": ["TEST.CONTRAST_KEPT=True", "TEST.NOISE_MAPS=True", "TEST.REPLICAS=2"],
    "a sparse spiral": [
        "MASK.TYPE=spiral_arms",
        "MASK.ACCELERATIONS=8",
        "MASK.CENTER_FRACTIONS=0.1",
        "SOLVER.MAX_STEPS=2",
    ],
    "heads and regions": ["MODEL.SEGMENTATION.CLASSES=rest,grey", "TEST.REGIONS=foreground"],
    "Muon with an average": ["SOLVER.OPTIMIZING_METHOD=muon", "SOLVER.EMA_DECAY=0.5"],
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_gives_what_it_gives_on_the_cpu(feature, run):
    words = [*words_for("rim"), *FEATURES[feature]]
    ours, expected = run(*words), run(*words, "DEVICE=cpu", out="cpu")
    assert records(ours)[-1]["loss"] == pytest.approx(records(expected)[-1]["loss"], rel=1e-3)
    assert scores(ours)["mean"] == pytest.approx(scores(expected)["mean"], rel=1e-2)


def test_a_bad_sample_is_named_and_nothing_after_it_is_saved(refused, tmp_path):
    data = kspace(8)
    data[5, 0, 3, 3] = np.nan
    words = [*helpers.RIM, "DATA.TRAIN", write_scan(tmp_path / "a.h5", data), "TRAIN.BATCH_SIZE=1", "LOG_PERIOD=100"]
    assert "a.h5, slice 5: the data holds NaN" in refused(*words)
    assert "a.h5, slice 5: the data holds NaN" in refused(*words, "TRAIN.CHECKPOINT_MINUTES=1e-9", out="saving")
    for path in tmp_path.rglob("*.pyth"):
        assert all(x.isfinite().all() for x in torch.load(path, weights_only=True)["model_state"].values())
