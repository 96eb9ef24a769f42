"""Augmentation keeps k-space and its target together."""

from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, records, relative_error, write_scan
from internals import make, objective, volume_of

from recon.datasets.dataset import Dataset
from recon.datasets.ssdu import HoldOut
from recon.losses.criterion import Criterion
from recon.masks.masking import Masking
from recon.physics import rss
from recon.simulation.volumes import simulated_volumes
from recon.stages.augment import Augmentation
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline


def example_of(sample):
    return make_example(sample, Pipeline(), Needs())


def augmented(volume, epoch, rate=1, **options):
    augmentation = Augmentation(**{"probability": 1, "schedule": "constant", **options})
    return Dataset([volume], Masking("random", ((rate, 0.2),)), augmentation=augmentation).training_sample(
        volume, 0, epoch
    )


@pytest.mark.parametrize("shape", [(20, 20), (21, 21), (20, 25)])
def test_flips_turns_and_shifts_only_move_pixels(tmp_path, shape):
    volume = volume_of(write_scan(tmp_path / "a.h5", helpers.noise(1, 2, *shape)))
    original, seen = volume.read(0).target[0], set()
    turns = [np.rot90(image, k) for image in (original, original.T) for k in range(4)]
    for epoch in range(24):
        moved = example_of(augmented(volume, epoch, transforms=("flip", "quarter_turn", "shift"))).target
        assert abs(moved.numpy().reshape(-1, 1) - original.ravel()).min(1).max() < 1e-4
        turned = example_of(augmented(volume, epoch, transforms=("flip", "quarter_turn"))).target[0, 0].numpy()
        seen |= {k for k, x in enumerate(turns) if x.shape == turned.shape and np.allclose(x, turned, atol=1e-4)}
    assert len(seen) >= (7 if shape[0] == shape[1] else 4)


def test_a_warp_keeps_kspace_and_target_together_and_noise_spares_the_target(tmp_path):
    volume = volume_of(write_scan(tmp_path / "a.h5", size=(20, 26)))
    example, plain = (example_of(augmented(volume, 1, probability=p)) for p in (1, 0))
    assert relative_error(example.y.crop(rss(example.y.coil_images)) * example.scale, example.target) < 1e-5
    assert relative_error(example.target, plain.target) > 0.1
    sample = augmented(volume, 1, 2, probability=0, noise=0.1)
    noisy, clean = example_of(sample), example_of(replace(sample, noise=None))
    added = (noisy.y.kspace - clean.y.kspace)[..., sample.mask.flatten()]
    assert torch.equal(noisy.target, clean.target)
    assert not noisy.y.kspace[..., ~sample.mask.flatten()].any()
    assert 0 < added.std() < 0.1
    assert added.std().item() == pytest.approx(sample.noise.std().item(), rel=0.1)


def test_augmentation_and_ssdu_stay_on_the_device():
    volume, meta = simulated_volumes("a", 1, 1, [16], [2])[0], torch.device("meta")
    sample, criterion = (
        augmented(volume, 0, 2, noise=0.1),
        Criterion({"kspace_l1": 1, "hfen_l1": 1}, {"ssdu": 1, "l1": 1}),
    )
    for each in (sample, HoldOut().split(sample, 0)):
        assert objective(make("rim", "MODEL.ARGS.steps", 1).to(meta), criterion)(each.to(meta))[0].is_meta


@pytest.mark.cpu
def test_the_augmentation_schedule(run):
    assert Augmentation().chance(0.2) == pytest.approx(0.55 * (1 - np.exp(-1)) / (1 - np.exp(-5)))
    assert [Augmentation(schedule="linear", delay=0.5).chance(t) for t in (0.4, 0.75, 1)] == pytest.approx(
        [0, 0.275, 0.55]
    )
    words = ["AUG.ENABLE=True", "AUG.SCHEDULE=constant", "AUG.DELAY=0.6", "AUG.PROBABILITY=1", "AUG.TRANSFORMS=zoom"]
    plain, late, noisy = (
        [r["loss"] for r in records(run(*RIM, *more, "LOG_PERIOD=3", "TEST.ENABLE=False", out=str(len(more))))]
        for more in ([], words, [*words, "AUG.NOISE=0.1"])
    )
    assert plain[0] == late[0] != noisy[0]
    assert plain[1] != late[1]
