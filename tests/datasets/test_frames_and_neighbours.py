"""Neighbouring slices and dynamic data."""

from dataclasses import replace

import helpers
import numpy as np
import pytest
from helpers import kspace, named, relative_error, write_scan
from internals import make, predict, volume_of

import recon
from recon.datasets.dataset import Dataset
from recon.masks.masking import Masking
from recon.physics import rss
from recon.simulation.volumes import simulated_volumes
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline

LINES = Masking("random", ((2, 0.2),))


def example_of(sample):
    return make_example(sample, Pipeline(), Needs())


def test_neighbours_are_clamped_in_space_and_wrap_in_time(tmp_path):
    data = kspace(3)
    volume = volume_of(write_scan(tmp_path / "a.h5", data))
    sample = Dataset([volume], LINES, needs=Needs(adjacent=5)).evaluation_sample(volume, 0)
    assert np.array_equal(sample.kspace[0].transpose(0, 1), data[[0, 0, 0, 1, 2]])
    assert relative_error(example_of(replace(sample, target=None)).target[0], helpers.rss(data[:1])) < 1e-5

    cine, model = simulated_volumes("a", 1, 1, [16], [2], "cine", 4)[0], make("promptmr")
    dataset = Dataset([cine], Masking("kt_uniform", ((2, 0.2),)), needs=Needs(adjacent=3))
    y = predict(model, dataset.evaluation_sample(cine, 0))[0].y
    around = recon.Measurement(*(x[:, :, [3, 0, 1]] for x in (y.kspace, y.mask, y.calibration)), neighbours=True)
    assert relative_error(around.crop(model(around).magnitude()), model(y).magnitude()[:, :1]) < 1e-5
    example = example_of(replace(dataset, masking=Masking("random", ((1, 0.2),))).training_sample(cine, 0, 0))
    assert relative_error(example.y.crop(rss(example.y.coil_images)) * example.scale, example.target) < 1e-5


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "denoiser", "mask"), [("vsharp", "unet_3d", "kt_radial"), ("varnet", "temporal_norm_unet", "kt_gaussian")]
)
def test_cine_end_to_end(run, name, denoiser, mask):
    words = ["SIMULATED.KIND=cine", "SIMULATED.FRAMES=5", "DATA.TRAIN_FRAMES=3", "LOSS.NAMES=l1,ssim_3d"]
    out = run(*named(name, denoiser=denoiser), *words, "MASK.TYPE", mask, "SOLVER.MAX_EPOCH=1")
    image, volume = (
        helpers.reconstruction(out, "test_0000.h5"),
        simulated_volumes("test", 1, 2, [32], [2], "cine", 5)[0],
    )
    target = np.stack([volume.read(index).target for index in range(2)])
    assert image.shape == (2, 5, 32, 32)
    assert relative_error(target[:, 2], target[:, 0]) > 0.03
    expected = helpers.reference_scores(image.reshape(-1, 32, 32), target.reshape(-1, 32, 32))
    assert helpers.scores(out)["volumes"]["test_0000.h5"] == pytest.approx(expected, rel=1e-6)
    sample = Dataset([volume], Masking(mask, ((4, 0.08),)), frames=3).training_sample(volume, 0, 0)
    assert sample.kspace.shape[2] == sample.mask.shape[2] == sample.target.shape[1] == 3
