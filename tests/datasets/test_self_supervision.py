"""SSDU and JSSL: what is held out, and who may see it."""

from dataclasses import replace

import helpers
import pytest
import torch
from helpers import RIM, kspace, line_mask, named, records, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from internals import make, objective, predict

from recon.datasets.dataset import Dataset
from recon.datasets.ssdu import HoldOut
from recon.losses.criterion import Criterion
from recon.masks.masking import Masking
from recon.models.base import needs_of
from recon.simulation.volumes import simulated_volumes
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline

LINES = Masking("random", ((2, 0.2),))


def example_of(sample):
    return make_example(sample, Pipeline(), Needs())


@given(st.integers(12, 40), st.integers(12, 40), st.floats(0.1, 0.8), st.integers(0, 99))
def test_held_out_points_are_acquired_and_spare_the_centre(rows, columns, ratio, seed):
    mask = line_mask(columns)[None, None]
    held = HoldOut((ratio,)).draw(seed, mask, (rows, columns))
    assert not (held & ~mask).any()
    assert held.sum() == round(ratio * rows * mask.sum())
    assert not held[0, rows // 2 - 2 : rows // 2 + 2, columns // 2 - 2 : columns // 2 + 2].any()


def test_whole_lines_can_be_held_out_of_a_strip():
    volume = simulated_volumes("a", 1, 1, [32], [3])[0]
    sample = Dataset([volume], LINES, strip_rows=8, hold_out=HoldOut(whole_lines=True)).training_sample(volume, 0, 0)
    example = example_of(sample)
    assert example.y.has_line_mask
    assert example.y.kspace.shape == example.kspace.shape == (1, 3, 1, 8, 32)
    assert torch.equal((example.kspace != 0).any(3, keepdim=True)[:, :1], sample.mask & ~example.y.mask)


def test_held_out_samples_reach_the_maps_and_the_loss_alone():
    volume = simulated_volumes("a", 1, 1, [32], [3])[0]
    first, second = (Dataset([volume], LINES, hold_out=HoldOut()).training_sample(volume, 0, epoch) for epoch in (0, 1))
    assert torch.equal(first.mask, second.mask)
    assert not torch.equal(first.held_out, second.held_out)
    plain = example_of(first)
    changed = example_of(replace(first, kspace=torch.where(first.held_out, 50, first.kspace)))
    assert torch.equal(plain.y.kspace, changed.y.kspace)
    assert torch.equal(plain.scale, changed.scale)
    assert torch.equal(plain.y.calibration, changed.y.calibration)
    assert torch.allclose(plain.y.maps, example_of(replace(first, held_out=None)).y.maps, atol=1e-4)

    losses = objective(make("rim"), Criterion({}, {"ssdu": 1, "l1": 1}))
    unacquired = replace(first, kspace=torch.where(first.mask, first.kspace, 50))
    assert plain.target is None
    assert torch.equal(losses(first).terms, losses(unacquired).terms)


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
    assert losses[-1] < losses[0]
    assert helpers.stored(out, "best.pyth")["best_score"] == min(losses)
    assert "needs targets" in refused(*words, "SSDU.ENABLE=True", "VAL.BEST_METRIC=psnr", out="other")


def test_jssl_gives_each_source_its_own_terms(run, tmp_path):
    words = ["SSDU.ENABLE=True", "SSDU.LOSS_NAMES=kspace_nmse,l2", "SSDU.LOSS_WEIGHTS=2,1", "LOSS.NAMES=l1"]
    words += ["DATA.TRAIN_SUPERVISED", write_scan(tmp_path / "a.h5"), "TRAIN.BATCH_SIZE=1", "LOG_PERIOD=1"]
    out = run(*named("varnet"), *words, "SOLVER.MAX_EPOCH=1")
    kinds = sorted((r["loss_l1"] > 0, r["loss_kspace_nmse"] > 0, r["loss_l2"] > 0) for r in records(out))
    assert kinds == 6 * [(False, True, True)] + 2 * [(True, False, False)]
