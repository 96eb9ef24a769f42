"""Normalisation, multigrid, starting weights, and the options of the solver and of validation."""

import io
import itertools
import multiprocessing

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, named, records, relative_error, scores, stored
from hypothesis import given
from hypothesis import strategies as st
from my_lab import Eventful, at_call
from PIL import Image
from soak import assert_same_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recon
from recon.models.blocks import batch_norm
from recon.optimizer import orthogonalise
from recon.schedule import Multigrid, Schedule

ONLY_TRAIN = ["TEST.ENABLE=False", "DATA.VAL=[]"]


def weights(folder, name=None, key="model_state"):
    return torch.cat([x.flatten().float() for x in stored(folder, name)[key].values()])


@pytest.mark.cpu
def test_precise_statistics_are_those_of_every_call(run, request):
    inputs = []

    def record(layer, given):
        is_measuring = isinstance(layer, torch.nn.BatchNorm2d) and layer.training and not torch.is_grad_enabled()
        inputs.extend(given if is_measuring and layer.num_features == 4 else ())

    request.addfinalizer(torch.nn.modules.module.register_module_forward_pre_hook(record).remove)
    out = run(
        *named("modl"), *ONLY_TRAIN, "SOLVER.MAX_EPOCH=1", "BN.USE_PRECISE_STATS=True", "BN.NUM_BATCHES_PRECISE=2"
    )
    variance, mean = torch.var_mean(torch.cat(inputs), (0, 2, 3), correction=0)
    assert len(inputs) == 4  # two batches through two steps
    torch.testing.assert_close(
        [stored(out)["model_state"][f"net.1.running_{x}"] for x in ("mean", "var")], [mean, variance]
    )


def test_split_normalisation_is_that_of_the_parts_and_saves_as_plain(run, refused):
    model, x = (
        torch.nn.Sequential(torch.nn.BatchNorm2d(3)),
        torch.randn(5, 3, 4, 4)[:4] * torch.arange(1, 5)[:, None, None, None],
    )
    batch_norm.convert(model, "sub_batchnorm", 2)
    (split,) = model
    plain = [torch.nn.BatchNorm2d(3) for _ in range(2)]
    torch.testing.assert_close(split(x), torch.cat([norm(part) for norm, part in zip(plain, x.chunk(2), strict=True)]))
    torch.testing.assert_close(split.running_var, (plain[0].running_var + plain[1].running_var) / 2)

    words = [*named("modl"), *ONLY_TRAIN, "SOLVER.OPTIMIZING_METHOD=sgd"]
    parts = run(*words, "BN.NORM_TYPE=sub_batchnorm", "BN.NUM_SPLITS=2")
    apart = run(*words, "TRAIN.MICRO_BATCH_SIZE=1", out="apart")
    models = [recon.load_model(out / "checkpoints/checkpoint_epoch_00002.pyth") for out in (parts, apart)]
    torch.testing.assert_close(*(list(model.parameters()) for model in models))
    assert type(models[0].net[1]) is torch.nn.BatchNorm2d
    assert "no batch normalisation" in refused(*RIM, "BN.NORM_TYPE=sync_batchnorm", out="other")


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
    assert shapes[:4] == 2 * [(4, 1, 8, 32), (1, 1, 32, 32)] and shapes[-1] == (1, 1, 32, 32)
    assert "line masks" in refused(*words, *long, "MASK.TYPE=poisson", out="other")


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


@pytest.mark.cpu
def test_the_moving_average_is_what_gets_tested(run):
    words = [*RIM, "TRAIN.BATCH_SIZE=6", "SOLVER.MAX_EPOCH=3", "SOLVER.BASE_LR=0.01"]
    out, plain = run(*words, "SOLVER.EMA_DECAY=0.2"), run(*words, out="plain")
    names = [f"checkpoint_epoch_0000{epoch}.pyth" for epoch in (1, 2, 3)]
    for (before, now), decay in zip(itertools.pairwise(names), (2 / 11, 0.2), strict=True):
        torch.testing.assert_close(weights(out, now), decay * weights(out, before) + (1 - decay) * weights(plain, now))
    assert helpers.scores(out)["mean"] != helpers.scores(plain)["mean"]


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


@given(st.integers(8, 30), st.integers(40, 90))
def test_muon_evens_out_the_singular_values(rows, columns):
    matrix = (
        torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows)) * torch.linspace(1, 5, rows)[:, None]
    )
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    values = u.T @ orthogonalise(matrix.T).T @ vh.T
    assert (values.diag() - 1).abs().max() < 0.35 and (values - values.diag().diag()).abs().max() < 1e-3


def test_partial_loading_and_frozen_parts(run, refused):
    maps = ["MODEL.MAP_NET.ENABLE=True", "MODEL.MAP_NET.CHANNELS=2", "MODEL.MAP_NET.POOLS=1"]
    source = run(*named("modl"), *maps, *ONLY_TRAIN, out="source")
    words = [
        *named("modl"),
        *ONLY_TRAIN,
        "TRAIN.CHECKPOINT_FILE_PATH",
        source / "checkpoints/checkpoint_epoch_00002.pyth",
    ]
    assert "another architecture" in refused(*words)
    words += ["TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN=wrapped.", "TRAIN.CHECKPOINT_SKIP=map_net,*.4.*"]
    assert "matches no weight" in refused(*words, "TRAIN.FREEZE=nett")
    out = run(*words, "TRAIN.FREEZE=net.[01]")
    before, after = stored(source)["model_state"], stored(out)["model_state"]
    assert all(
        torch.equal(x, before[f"wrapped.{name}"]) == name.startswith(("net.0", "net.1"))
        for name, x in after.items()
        if x.ndim
    )
    assert "\n  map_net.head.bias\n" in (log := (out / "stdout.log").read_text()) and "\n  net.4.weight\n" in log


@pytest.mark.parametrize(("name", "denoiser"), [("varnet", "temporal_norm_unet"), ("vsharp", "temporal_unet")])
def test_an_inflated_network_first_equals_the_flat_one(run, name, denoiser):
    words = ["SIMULATED.KIND=cine", "SIMULATED.FRAMES=3", "SIMULATED.SIZES=27", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]"]
    flat = run(*named(name), *words, out="flat")
    words += ["TRAIN.CHECKPOINT_FILE_PATH", flat / "checkpoints/checkpoint_epoch_00001.pyth", "SOLVER.BASE_LR=0"]
    inflated = run(*named(name, denoiser=denoiser), *words, "TRAIN.CHECKPOINT_INFLATE=True")
    assert len(weights(inflated)) > len(weights(flat))
    assert relative_error(*(helpers.reconstruction(out, "test_0000.h5") for out in (inflated, flat))) < 1e-5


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
    assert shown.std() > 0.05 and abs(turn.sum()) > 0.98 * abs(turn).sum() and abs(np.angle(turn.sum())) < 0.05


def test_a_model_of_magnitudes_shows_no_phase(run):
    out = run(*named("unet"), "SOLVER.MAX_STEPS=1", "TENSORBOARD.ENABLE=True", "VAL.IMAGES=phase", "TEST.ENABLE=False")
    tags = EventAccumulator(str(out / "tensorboard")).Reload().Tags()["images"]
    assert "val/simulated_4x/output" in tags and "val/simulated_4x/phase" not in tags


@pytest.mark.cpu
@pytest.mark.slow
def test_every_kind_of_data_set_can_go_to_a_spawned_worker(run, tmp_path, monkeypatch):
    path = helpers.write(tmp_path / "a.h5", kspace=helpers.kspace(3), maps=helpers.noise(3, 3, 24, 32))
    words = [*RIM, "SOLVER.MAX_STEPS=1", "VAL.CENTRAL_SLICES=1", "DATA.MAPS=file", "DATA.VAL", path]
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    spawned, here = run(*words, "DATA_LOADER.NUM_WORKERS=1"), run(*words, out="here")
    assert records(spawned, "val") == records(here, "val") and scores(spawned) == scores(here)
