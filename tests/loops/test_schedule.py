"""The learning rate, the budget in steps, and multigrid."""

import numpy as np
import pytest
import torch
from helpers import RIM, records, stored
from hypothesis import given
from hypothesis import strategies as st
from my_lab import Eventful, at_call
from soak import assert_same_run

from recon.schedule import Multigrid, Schedule

ONLY_TRAIN = ["TEST.ENABLE=False", "DATA.VAL=[]"]


def weights(folder, name=None, key="model_state"):
    return torch.cat([x.flatten().float() for x in stored(folder, name)[key].values()])


@given(st.integers(1, 200), st.integers(1, 40), st.integers(0, 39))
def test_multigrid_uses_every_slice_once_and_ends_at_full_size(length, per_epoch, stop):
    grid = Multigrid([(0.25, 0.5), (0.5, 1), (1, 1)], [0.5, 1], 2, 0.1)
    schedule = Schedule(1, "constant", length, 1, multigrid=grid)
    batches, time, steps = [[(0, index)] for index in range(per_epoch)], 0, []
    while time < length:
        epoch = list(schedule.steps(batches, time, len(steps)))
        assert [index for step in epoch for _, index in step.slices] == list(range(min(per_epoch, length - time)))
        done = sum(step.batches for step in epoch[:stop])
        assert list(schedule.steps(batches[done:], time + done, len(steps) + stop)) == epoch[stop:]
        time, steps = time + per_epoch, steps + epoch
    assert all(step.batches * step.rows * step.frames <= 1 for step in steps)
    assert (steps[-1].rows, steps[-1].frames, steps[-1].lr) == (1, 1, 1)


def test_multigrid_changes_the_shapes_the_batch_and_the_rate(run, refused, monkeypatch):
    shapes, forward = [], Eventful.forward
    monkeypatch.setattr(Eventful, "forward", lambda m, y: shapes.append(tuple(y.kspace[:, 0].shape)) or forward(m, y))
    words = ["MODEL.MODEL_NAME=my_lab.Eventful", *ONLY_TRAIN, "SIMULATED.VOLUMES=8,1,1", "TRAIN.BATCH_SIZE=1"]
    words += ["SOLVER.MAX_EPOCH=1", "SOLVER.LR_POLICY=constant", "SOLVER.BASE_LR=0.01", "LOG_PERIOD=1"]
    long = ["MULTIGRID.LONG_CYCLE=True", "MULTIGRID.LONG_CYCLE_ROWS=0.5,0.5", "MULTIGRID.LONG_CYCLE_FRAMES=0.5,1"]
    out = run(*words, *long, "MULTIGRID.FINAL_FRACTION=0.125", "SIMULATED.KIND=cine", "SIMULATED.FRAMES=4")
    assert shapes == 2 * [(4, 2, 16, 32)] + 3 * [(2, 4, 16, 32)] + 2 * [(1, 4, 32, 32)]
    assert [r["lr"] for r in records(out)] == pytest.approx(2 * [0.02] + 3 * [0.01 * 2**0.5] + 2 * [0.01])
    shapes.clear()
    run(*words, "MULTIGRID.SHORT_CYCLE=True", "MULTIGRID.SHORT_CYCLE_FACTORS=0.25", out="short")
    assert shapes[:4] == 2 * [(4, 1, 8, 32), (1, 1, 32, 32)]
    assert shapes[-1] == (1, 1, 32, 32)
    assert "line masks" in refused(*words, *long, "MASK.TYPE=poisson", out="other")


@pytest.mark.matrix
@pytest.mark.cpu
@pytest.mark.parametrize(("number", "training"), [(2, True), (5, True), (7, True), (2, False)])
def test_exact_resume_with_multigrid_the_average_and_precise_statistics(run, monkeypatch, number, training):
    words = [
        "MODEL.MODEL_NAME=my_lab.Eventful",
        "SIMULATED.VOLUMES=6,2,1",
        "SOLVER.MAX_STEPS=16",
        "SOLVER.BASE_LR=0.02",
    ]
    words += ["MULTIGRID.LONG_CYCLE=True", "MULTIGRID.SHORT_CYCLE=True", "MULTIGRID.CYCLES=2", "SOLVER.EMA_DECAY=0.9"]
    words += ["BN.USE_PRECISE_STATS=True", "BN.NUM_BATCHES_PRECISE=2", "AUG.ENABLE=True", "VAL.BEFORE_TRAINING=True"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Eventful, "event", at_call(number + 4 * (not training), training))
        run(*words)
    resumed, unbroken = run(*words), run(*words, out="unbroken")
    assert_same_run(resumed, unbroken)
    assert torch.equal(*(weights(out, key="unaveraged_state") for out in (resumed, unbroken)))


@pytest.mark.parametrize("warmup", ["SOLVER.WARMUP_STEPS=2", "SOLVER.WARMUP_FRACTION=0.25"])
def test_a_budget_in_steps_with_a_warm_up_and_a_floor(run, refused, warmup):
    words = [*RIM, "SOLVER.MAX_STEPS=8", "SOLVER.BASE_LR=0.03", "SOLVER.COSINE_END_LR=0.01", "LOG_PERIOD=1", warmup]
    expected = (0.02 + 0.01 * np.cos(np.pi * np.arange(8) / 8)) * [0.5, *7 * [1]]
    run(*words)
    out = run(*words)  # a finished run stays as it is
    assert [r["lr"] for r in records(out)] == pytest.approx(expected)
    assert [r["step"] for r in records(out, "val")] == [3, 6, 8]
    assert "only one" in refused(*words, "SOLVER.WARMUP_EPOCHS=1")


def test_decay_in_steps_and_clipping_by_value(run):
    words = [*RIM, *ONLY_TRAIN, "TRAIN.BATCH_SIZE=6", "SOLVER.OPTIMIZING_METHOD=sgd", "SOLVER.MOMENTUM=0"]
    out = run(*words, "SOLVER.LR_POLICY=constant", "SOLVER.BASE_LR=1", "SOLVER.CLIP_GRAD_VAL=0.001")
    assert (weights(out) - weights(out, "checkpoint_epoch_00001.pyth")).abs().max() == pytest.approx(0.001, rel=1e-3)
    words = [
        "SOLVER.LR_POLICY=step",
        "SOLVER.STEP_UNIT=steps",
        "SOLVER.STEP_SIZE=2",
        "SOLVER.MAX_EPOCH=1",
        "LOG_PERIOD=1",
    ]
    assert [r["lr"] for r in records(run(*RIM, *ONLY_TRAIN, *words, out="b"))] == pytest.approx([1e-3, 1e-3, 1e-4])
