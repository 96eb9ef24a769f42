"""Self-supervision, augmentation, neighbouring slices and dynamic data."""

from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, kspace, line_mask, named, records, relative_error, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from internals import make, objective, predict, volume_of

import recon
from recon.datasets.dataset import Dataset
from recon.datasets.ssdu import HoldOut
from recon.losses.criterion import Criterion
from recon.masks.masking import Masking
from recon.models.base import needs_of
from recon.physics import rss
from recon.simulation.volumes import simulated_volumes
from recon.stages.augment import Augmentation
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline

LINES = Masking("random", ((2, 0.2),))


def example_of(sample):
    return make_example(sample, Pipeline(), Needs())


@given(st.integers(12, 40), st.integers(12, 40), st.floats(0.1, 0.8), st.integers(0, 99))
def test_held_out_points_are_acquired_and_spare_the_centre(rows, columns, ratio, seed):
    mask = line_mask(columns)[None, None]
    held = HoldOut((ratio,)).draw(seed, mask, (rows, columns))
    assert not (held & ~mask).any() and held.sum() == round(ratio * rows * mask.sum())
    assert not held[0, rows // 2 - 2 : rows // 2 + 2, columns // 2 - 2 : columns // 2 + 2].any()


def test_whole_lines_can_be_held_out_of_a_strip():
    volume = simulated_volumes("a", 1, 1, [32], [3])[0]
    sample = Dataset([volume], LINES, strip_rows=8, hold_out=HoldOut(whole_lines=True)).training_sample(volume, 0, 0)
    example = example_of(sample)
    assert example.y.has_line_mask and example.y.kspace.shape == example.kspace.shape == (1, 3, 1, 8, 32)
    assert torch.equal((example.kspace != 0).any(3, keepdim=True)[:, :1], sample.mask & ~example.y.mask)


def test_held_out_samples_reach_the_maps_and_the_loss_alone():
    volume = simulated_volumes("a", 1, 1, [32], [3])[0]
    first, second = (Dataset([volume], LINES, hold_out=HoldOut()).training_sample(volume, 0, epoch) for epoch in (0, 1))
    assert torch.equal(first.mask, second.mask) and not torch.equal(first.held_out, second.held_out)
    plain = example_of(first)
    changed = example_of(replace(first, kspace=torch.where(first.held_out, 50, first.kspace)))
    assert torch.equal(plain.y.kspace, changed.y.kspace) and torch.equal(plain.scale, changed.scale)
    assert torch.equal(plain.y.calibration, changed.y.calibration)
    assert torch.allclose(plain.y.maps, example_of(replace(first, held_out=None)).y.maps, atol=1e-4)

    losses = objective(make("rim"), Criterion({}, {"ssdu": 1, "l1": 1}))
    unacquired = replace(first, kspace=torch.where(first.mask, first.kspace, 50))
    assert plain.target is None and torch.equal(losses(first).terms, losses(unacquired).terms)


@pytest.mark.parametrize("whole_lines", [False, True])
@pytest.mark.parametrize("variant", ["varnet", "promptmr", "rim with everything", "joint_icnet"])
@torch.no_grad()
def test_no_network_that_makes_maps_sees_a_held_out_sample(variant, whole_lines):
    model, volume = make(variant), simulated_volumes("a", 1, 1, [32], [3])[0]
    masking, hold_out = Masking("random", ((2, 0.4),)), HoldOut(whole_lines=whole_lines)
    sample = Dataset([volume], masking, needs_of(model), hold_out=hold_out).training_sample(volume, 0, 0)
    changed = replace(sample, kspace=torch.where(sample.held_out, 50, sample.kspace))
    assert sample.held_out.any()
    assert torch.equal(*(predict(model, each)[1].magnitude() for each in (sample, changed)))


def test_ssdu_learns_from_undersampled_files_alone(run, refused, tmp_path):
    path = write(tmp_path / "u.h5", kspace=kspace(6) * line_mask(32))
    words = [*RIM, "DATA.TRAIN", path, "DATA.VAL", path, helpers.OVERLAP, "SOLVER.MAX_EPOCH=4", "SOLVER.BASE_LR=0.01"]
    assert "SSDU" in refused(*words)
    out = run(*words, "SSDU.ENABLE=True", "SSDU.RATIOS=0.3,0.5", "SSDU.NARROWNESS=2")
    losses = [record["loss"] for record in records(out, "val")]
    assert losses[-1] < losses[0] and helpers.stored(out, "best.pyth")["best_score"] == min(losses)
    assert "needs targets" in refused(*words, "SSDU.ENABLE=True", "VAL.BEST_METRIC=psnr", out="other")


def test_jssl_gives_each_source_its_own_terms(run, tmp_path):
    words = ["SSDU.ENABLE=True", "SSDU.LOSS_NAMES=kspace_nmse,l2", "SSDU.LOSS_WEIGHTS=2,1", "LOSS.NAMES=l1"]
    words += ["DATA.TRAIN_SUPERVISED", write_scan(tmp_path / "a.h5"), "TRAIN.BATCH_SIZE=1", "LOG_PERIOD=1"]
    out = run(*named("varnet"), *words, "SOLVER.MAX_EPOCH=1")
    kinds = sorted((r["loss_l1"] > 0, r["loss_kspace_nmse"] > 0, r["loss_l2"] > 0) for r in records(out))
    assert kinds == 6 * [(False, True, True)] + 2 * [(True, False, False)]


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
    assert torch.equal(noisy.target, clean.target) and not noisy.y.kspace[..., ~sample.mask.flatten()].any()
    assert 0 < added.std() < 0.1 and added.std().item() == pytest.approx(sample.noise.std().item(), rel=0.1)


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
    assert plain[0] == late[0] != noisy[0] and plain[1] != late[1]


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
    assert image.shape == (2, 5, 32, 32) and relative_error(target[:, 2], target[:, 0]) > 0.03
    expected = helpers.reference_scores(image.reshape(-1, 32, 32), target.reshape(-1, 32, 32))
    assert helpers.scores(out)["volumes"]["test_0000.h5"] == pytest.approx(expected, rel=1e-6)
    sample = Dataset([volume], Masking(mask, ((4, 0.08),)), frames=3).training_sample(volume, 0, 0)
    assert sample.kspace.shape[2] == sample.mask.shape[2] == sample.target.shape[1] == 3
