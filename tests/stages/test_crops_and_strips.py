"""Crops and strips are exact physics."""

import helpers
import numpy as np
import pytest
import torch
from helpers import relative_error, write_scan
from internals import volume_of

from recon.datasets.dataset import Dataset
from recon.masks.masking import Masking
from recon.physics import rss
from recon.physics.cropping import cut
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline, Sample


@pytest.fixture(params=[((40, 32), (20, 24)), ((37, 31), (18, 21))], ids=["even", "odd"])
def volume(request, tmp_path):
    (rows, columns), size = request.param
    return volume_of(write_scan(tmp_path / "a.h5", rows=rows, columns=columns, size=size))


def batch(volume, rate, crop=None, strip_rows=0, epoch=0):
    dataset = Dataset([volume], Masking("random", ((rate, 0.2),)), crop=crop, strip_rows=strip_rows)
    return Sample.join([dataset.training_sample(volume, index, epoch) for index in range(2)])


@pytest.mark.parametrize("crop", [None, (19, 26), (10, 11), (500, 500)])
@pytest.mark.parametrize(("strip_rows", "remove"), [(0, False), (0, True), (7, False), (100, False)])
def test_image_and_target_stay_aligned(volume, crop, strip_rows, remove):
    example = make_example(batch(volume, 1, crop, strip_rows), Pipeline(remove_oversampling=remove), Needs())
    image = cut(example.y.crop(rss(example.y.coil_images)), example.scored) * example.scale
    assert relative_error(image, example.target) < 1e-5
    rows = min(volume.crop[0], (crop or volume.crop)[0], strip_rows or 1000)
    assert example.target.shape[-2:] == (rows, min(volume.crop[1], (crop or volume.crop)[1]))
    assert example.y.kspace.shape[-2] == (rows if strip_rows or remove else min(volume.shape[-2], (crop or [999])[0]))


def test_a_strip_has_the_operator_of_the_whole_slice(volume):
    sample = batch(volume, 3)
    whole, strip = (make_example(batch(volume, 3, None, rows), Pipeline(), Needs()) for rows in (0, 7))
    x = torch.from_numpy(helpers.noise(2, 1, 1, *volume.shape[-2:]))
    assert torch.equal(whole.scale, strip.scale)
    starts = whole.y.window[0].start + (sample.strip_position * (volume.crop[0] - 6)).long()

    def rows(tensor):
        return torch.stack([item[..., start : start + 7, :] for item, start in zip(tensor, starts, strict=True)])

    assert relative_error(strip.y.gradient(rows(x)), rows(whole.y.gradient(x))) < 1e-4


def test_training_draws_are_fresh_but_repeatable(volume):
    samples = [batch(volume, 2, epoch=epoch) for epoch in (0, 1, 2, 0)]
    assert len({mask.numpy().tobytes() for sample in samples[:3] for mask in sample.mask}) == 6
    assert len(np.unique([sample.strip_position for sample in samples[:3]])) == 6
    assert torch.equal(samples[0].mask, samples[3].mask)
