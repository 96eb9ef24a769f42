import json
import time

import helpers
import numpy as np
import pytest
import torch
import yaml
from helpers import RIM, SMALL, ZERO_FILLED, kspace, reconstruction, scores, stored, write_scan
from hypothesis import given
from hypothesis import strategies as st
from internals import volume_of
from PIL import Image
from soak import outcome, records
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recon
from recon.datasets.dataset import Dataset
from recon.loader import balance, global_batches, reading
from recon.masks.masking import Masking
from recon.optimizer import OPTIMIZERS
from recon.schedule import Schedule
from recon.simulation.volumes import simulated_volumes
from recon.solver import FIRST_LOSS_SCALE

ONE_SGD_STEP = [*RIM, "SOLVER.OPTIMIZING_METHOD=sgd", "SOLVER.MAX_EPOCH=1", "TRAIN.BATCH_SIZE=6", "TEST.ENABLE=False"]


def weights(folder):
    return torch.cat([x.flatten() for x in stored(folder)["model_state"].values()])


@pytest.mark.cpu
def test_a_run_leaves_what_the_docs_promise(run):
    out = run(*RIM, "TENSORBOARD.ENABLE", True, "LOG_MODEL_INFO", True, "RNG_SEED", -1)
    names = {"checkpoint_epoch_00001.pyth", "checkpoint_epoch_00002.pyth", "best.pyth"}
    assert {path.name for path in (out / "checkpoints").iterdir()} == names
    assert {"epoch", "model_state", "optimizer_state", "cfg", "format_version"} <= stored(out).keys()
    seed = yaml.safe_load((out / "config.yaml").read_text())["RNG_SEED"]
    log = (out / "stdout.log").read_text()
    assert seed >= 0
    assert all(word in log for word in (f"Seed {seed}", "git", "parameters", "GFLOPs", "eta", "zero_filled"))
    assert outcome(out)["outcome"] == "finished"
    assert [(r["split"], r["step"]) for r in records(out)] == [
        *[("train", 2), ("train", 3), ("val", 3)],
        *[("train", 4), ("train", 6), ("val", 6)],
    ]
    assert stored(out, "best.pyth")["best_score"] == max(r["ssim"] for r in records(out) if "ssim" in r)
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert {"train/loss", "train/lr", "val/simulated_4x/psnr"} <= set(board.Tags()["scalars"])
    views = {tag.rpartition("/")[2] for tag in board.Tags()["images"]}
    assert views == {"zero_filled", "output", "target", "error_x5", "mask", "maps"}
    assert np.asarray(Image.open(out / "test/simulated_4x/comparison.png")).std() > 20
    assert torch.equal(weights(run(*RIM, "RNG_SEED", seed, out="again")), weights(out))


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_models_learn_and_their_checkpoints_stand_alone(run, tmp_path, name):
    path = write_scan(tmp_path / "a.h5", slices=4)
    data = ["DATA.TRAIN", path, "DATA.VAL", path, "DATA.TEST", path, helpers.OVERLAP, "MASK.CENTER_FRACTIONS", 0.15]
    solver = ["SOLVER.MAX_EPOCH", 12, "SOLVER.BASE_LR", 0.01, "TRAIN.EVAL_PERIOD", 12, "TRAIN.CHECKPOINT_PERIOD", 12]
    solver += ["SOLVER.CLIP_GRAD_L2NORM", 1, "SOLVER.WARMUP_EPOCHS", 2, "VAL.BEFORE_TRAINING", True, "VAL.LOSS", True]
    out = run("MODEL.MODEL_NAME", name, "MODEL.ARGS", json.dumps(SMALL[name]), "INPUT.SCALING=kspace", *data, *solver)
    before, after = helpers.records(out, "val")
    assert after["loss"] < 0.95 * before["loss"]
    alone = run("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", out / "checkpoints/best.pyth", *data, out="alone")
    assert scores(alone)["volumes"] == scores(out)["volumes"]
    assert scores(out)["mean"]["ssim"] == records(out)[-1]["ssim"]


def test_accumulation_equals_one_large_batch(run, tmp_path):
    for seed, (coils, columns) in enumerate([(2, 32), (3, 32), (2, 37)]):
        write_scan(tmp_path / f"data/{seed}.h5", slices=3, coils=coils, columns=columns, seed=seed)
    words = [*ONE_SGD_STEP, "DATA.TRAIN", tmp_path / "data", "SOLVER.BASE_LR", 0.1, "DATA.TRAIN_STRIP_ROWS", 10]
    whole, pieces = (run(*words, "TRAIN.MICRO_BATCH_SIZE", size, out=str(size)) for size in (0, 1))
    torch.testing.assert_close(weights(pieces), weights(whole), rtol=1e-5, atol=1e-6)
    assert records(pieces)[0]["loss"] == pytest.approx(records(whole)[0]["loss"])


def test_clipping_decay_and_loss_weights(run):
    def after(name, *words):
        return weights(run(*ONE_SGD_STEP, "SOLVER.BASE_LR", 1, *words, out=name))

    start = after("start", "SOLVER.BASE_LR", 0)
    plain = after("plain") - start
    assert (after("clipped", "SOLVER.CLIP_GRAD_L2NORM", 0.01) - start).norm() == pytest.approx(0.01, rel=1e-3)
    torch.testing.assert_close(after("decayed", "SOLVER.WEIGHT_DECAY", 0.5), 0.5 * start + plain)
    l1, ssim = (after(name, "LOSS.NAMES", name) - start for name in ("l1", "ssim"))
    torch.testing.assert_close(after("mixed", "LOSS.WEIGHTS", "2,0.5") - start, 2 * l1 + 0.5 * ssim)
    assert not torch.allclose(after("last", "LOSS.ITERATES", "last") - start, plain)


@pytest.mark.matrix
@pytest.mark.cpu
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_by_name(run, name):
    words = [*RIM, "SOLVER.OPTIMIZING_METHOD", name.upper(), "SOLVER.LR_POLICY=constant", "TEST.ENABLE=False"]
    run(*words, "SOLVER.MAX_EPOCH=1", "SOLVER.MOMENTUM=0.5")
    resumed, unbroken = run(*words, "SOLVER.MOMENTUM=0.5"), run(*words, "SOLVER.MOMENTUM=0.5", out="unbroken")
    assert torch.equal(weights(resumed), weights(unbroken))
    assert name != "sgd" or stored(resumed)["optimizer_state"]["param_groups"][0]["momentum"] == 0.5


@pytest.mark.parametrize(
    ("policy", "reference"),
    [
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)),
        ("step", lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 15, 0.5)),
        ("multistep", lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [10, 25], 0.5)),
    ],
)
def test_schedules_equal_torch(policy, reference):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2.0)
    theirs, ours = reference(optimizer), Schedule(2.0, policy, 40, 10, 5, 0.5, 1.5, (1, 2.5))
    for step in range(40):
        assert ours.lr(step) == pytest.approx(theirs.get_last_lr()[0] * min((step + 1) / 5, 1))
        optimizer.step()
        theirs.step()


def test_the_schedule_reaches_the_optimiser(run):
    words = ["SOLVER.LR_POLICY=multistep", "SOLVER.STEPS=1.5", "SOLVER.GAMMA=0.5", "SOLVER.WARMUP_EPOCHS=1"]
    out = run(*RIM, *words, "SOLVER.BASE_LR=0.03", "LOG_PERIOD=1")
    assert [r["lr"] for r in records(out) if "lr" in r] == pytest.approx([0.01, 0.02, 0.03, 0.03, 0.03, 0.015])
    assert stored(out)["optimizer_state"]["param_groups"][0]["lr"] == 0.015


def test_fp16_overflow_is_a_skipped_step(run):
    out = run(*RIM, "PRECISION=fp16", "LOSS.WEIGHTS=1000,1000", "SOLVER.MAX_EPOCH=5", "TEST.ENABLE=False")
    state = stored(out)
    assert state["scaler_state"]["scale"] < FIRST_LOSS_SCALE
    assert weights(out).isfinite().all()
    assert 0 < state["optimizer_state"]["state"][0]["step"] < state["step"]


def test_outside_model_mask_and_loss(run, refused):
    words = ["MODEL.MODEL_NAME=my_lab.MyNet", "MODEL.ARGS.width=3", "MASK.TYPE=my_lab.checkerboard"]
    out = run(*words, "LOSS.NAMES=my_lab.cubic", "MODEL.LOW_MEMORY=True")
    assert stored(out)["cfg"]["MODEL"]["ARGS"] == {"width": 3, "gain": 1.0}
    assert "loss_my_lab.cubic" in records(out)[0]
    only = ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", out / "checkpoints/best.pyth", words[2]]
    assert "never imports code" in refused(*only, out="b")
    assert scores(run(*only, words[0], out="b")) == scores(out)
    assert "width?" in refused(words[0], "MODEL.ARGS.widht=3", out="c")


def test_one_nan_stops_the_run_before_the_weights(run, refused, tmp_path):
    data = kspace(slices=4)
    data[2, 1, 3, 1] = np.nan
    words = [*RIM, "DATA.TRAIN", write_scan(tmp_path / "a.h5", data), "DATA_LOADER.NUM_WORKERS=1"]
    assert "a.h5, slice 2: the data holds NaN" in refused(*words, "TRAIN.CHECKPOINT_MINUTES=1e-9", "TRAIN.BATCH_SIZE=1")
    out = tmp_path / "out"
    assert all(x.isfinite().all() for x in helpers.stored(out)["model_state"].values())
    assert outcome(out)["outcome"] == "failed"
    assert "slice 2" in outcome(out)["message"]
    assert "a.h5, slice 2: the data holds NaN" in refused(*ZERO_FILLED, "DATA.TEST", tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("model", "expected"),
    [("NanOutput", "the loss is not finite"), ("NanGradient", "the gradient is not finite"), ("Hungry", "LOW_MEMORY")],
)
def test_a_failing_model_saves_nothing(refused, tmp_path, model, expected):
    message = refused("MODEL.MODEL_NAME", f"my_lab.{model}")
    assert expected in message
    assert model == "Hungry" or ", slice " in message
    assert not (tmp_path / "out/checkpoints").exists()


def test_volume_limits_and_the_achieved_rate(run):
    words = ["SIMULATED.SIZES=200", "SIMULATED.SLICES=1", "MASK.TYPE=equispaced", "SOLVER.MAX_EPOCH=1"]
    out = run(
        *RIM, *words, "TRAIN.MAX_VOLUMES=1", "VAL.MAX_VOLUMES=1", "TEST.MAX_VOLUMES=1", "VAL.MASK.ACCELERATIONS=2"
    )
    assert stored(out)["step"] == 1
    assert records(out)[-1]["set"] == "simulated_2x"
    assert scores(out)["acceleration"]["volumes"] == {"test_0000.h5": pytest.approx(200 / 62)}


def test_batch_size_and_workers_do_not_change_a_test(run, tmp_path):
    path = write_scan(tmp_path / "a.h5", slices=5)
    first = reconstruction(run(*RIM, "DATA.TEST", path), "a.h5")
    out = run("TRAIN.ENABLE=False", "DATA.TEST", path, "TEST.BATCH_SIZE=3", "DATA_LOADER.NUM_WORKERS=2")
    assert helpers.relative_error(reconstruction(out, "a.h5"), first) < 1e-5
    expected = helpers.reference_scores(reconstruction(out, "a.h5"), helpers.read(path, "reconstruction_rss"))
    assert scores(out)["volumes"]["a.h5"] == pytest.approx(expected, rel=1e-8)


@pytest.mark.matrix
@pytest.mark.parametrize("workers", [0, 1, 2])
def test_workers_never_overwrite_the_batch_in_use(workers, tmp_path):
    volumes = simulated_volumes("train", 2, 4, [16, 24], [2]) + [volume_of(write_scan(tmp_path / "a.h5", slices=12))]
    read, batches = Dataset(volumes, Masking("random", ((2, 0.2),))).evaluation_sample, global_batches(volumes, 1, 0, 0)
    with reading(read, volumes, batches, workers, torch.device("cpu")) as loaded:
        for [(number, index)], [sample] in zip(batches, loaded, strict=True):
            time.sleep(0.05)  # lets the workers run as far ahead as they may
            torch.testing.assert_close(sample.tensors(), read(volumes[number], index).tensors(), rtol=0, atol=0)


def test_train_and_test_from_python(tmp_path):
    cfg = recon.get_cfg()
    cfg.merge_from_list([*helpers.TINY, *RIM, "DATA.VAL", []])
    cfg.OUTPUT_DIR = tmp_path
    recon.train(cfg)
    assert recon.test(cfg) == {"simulated_4x": scores(tmp_path)}
    assert "checkpoint_epoch_00002.pyth: rim" in (tmp_path / "stdout.log").read_text()


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 9))
def test_an_epoch_holds_every_slice_once(count, slices, batch_size):
    batches = global_batches(simulated_volumes("train", count, slices, [8], [1]), batch_size, seed=0, epoch=3)
    assert sorted(i for batch in batches for i in batch) == [(v, s) for v in range(count) for s in range(slices)]
    assert all(len(batch) == batch_size for batch in batches[:-1])


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 9))
def test_volumes_are_shared_evenly(sizes, ranks):
    shares = balance(sizes, ranks)
    loads = [sum(sizes[place] for place in share) for share in shares]
    assert sorted(sum(shares, [])) == list(range(len(sizes)))
    assert max(loads) - min(loads) <= max(sizes)


def test_simulated_volumes_are_consistent_and_distinct():
    train, val = (simulated_volumes(split, 1, 2, [33], [4])[0].read(1) for split in ("train", "val"))
    assert helpers.relative_error(helpers.rss(train.kspace[None, :, 0]), train.target) < 1e-5
    assert train.kspace.dtype == np.complex64
    assert helpers.relative_error(val.target, train.target) > 0.1
