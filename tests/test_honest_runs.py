"""What a run reports and records is what happened."""

import importlib
import os

import h5py
import helpers
import numpy as np
import pytest
import torch
import yaml
from helpers import RIM, ZERO_FILLED, kspace, named, reconstruction, records, scores, stored, write, write_scan
from my_lab import Eventful, Failing, at_call
from soak import outcome
from torch.distributed import DistBackendError

import recon
from recon.physics import conjugate_gradient

EVENTFUL = "MODEL.MODEL_NAME=my_lab.Eventful"


def replace_keeping_the_date(path, write_anew):
    before = path.stat()
    write_anew()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", ["masks", "maps", "data", "source", "simulator", "code", "nothing"])
@pytest.mark.slow
def test_a_stopped_test_keeps_only_what_is_still_true(run, tmp_path, monkeypatch, capsys, change):
    def save_masks(shift):
        np.save(tmp_path / "masks.npy", np.roll(np.arange(32) % 4 == 0, shift) | (abs(np.arange(32) - 16) < 2))

    def save_code(gain):
        (tmp_path / "edited.py").write_text(
            "import my_lab\n\nclass Net(my_lab.Eventful):\n"
            f"    def __init__(self):\n        super().__init__()\n        self.gain = {gain}\n"
        )

    save_masks(0)
    save_code(1)
    monkeypatch.syspath_prepend(tmp_path)
    edited = importlib.reload(importlib.import_module("edited"))
    for seed in range(3):
        write_scan(tmp_path / f"data/{seed}.h5", seed=seed)
        write(tmp_path / f"maps/{seed}.h5", maps=helpers.noise(2, 3, 24, 32))
    source = write(tmp_path / "data/parts/1.h5", raw=kspace())
    if change == "source":
        write(tmp_path / "data/1.h5", kspace=h5py.ExternalLink("parts/1.h5", "raw"))
    torch.save(edited.Net().state_dict(), tmp_path / "weights.pt")
    words = ["MODEL.MODEL_NAME=edited.Net", "TRAIN.ENABLE=False", f"TEST.CHECKPOINT_FILE_PATH={tmp_path}/weights.pt"]
    words += [f"MASK.TYPE={tmp_path}/masks.npy", "MASK.ACCELERATIONS=3", f"DATA.MAPS={tmp_path}/maps"]
    words += ["SIMULATED.VOLUMES=[1,1,3]"] if change == "simulator" else [f"DATA.TEST={tmp_path}/data"]
    before = scores(run(*words, out="before"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Eventful, "event", at_call(5, False))
        run(*words)

    if change == "masks":
        replace_keeping_the_date(tmp_path / "masks.npy", lambda: save_masks(1))
    elif change == "maps":
        path = tmp_path / "maps/1.h5"
        replace_keeping_the_date(path, lambda: write(path, maps=helpers.noise(2, 3, 24, 32, seed=1)))
    elif change == "data":
        replace_keeping_the_date(tmp_path / "data/1.h5", lambda: write_scan(tmp_path / "data/1.h5", seed=7))
    elif change == "source":
        write(source, raw=kspace(seed=7))
    elif change == "simulator":
        words.append("SIMULATED.KIND=varied")
    elif change == "code":
        save_code(0.5)
        importlib.reload(edited)
    capsys.readouterr()
    continued = scores(run(*words))
    assert ("keeping 1 volumes" in capsys.readouterr().out) == (continued == before) == (change == "nothing")
    assert continued == scores(run(*words, out="afresh"))


def test_another_test_keeps_the_earlier_results(run, capsys):
    first = scores(out := run(*ZERO_FILLED))
    image = reconstruction(out, "test_0000.h5")
    run(*ZERO_FILLED, "TEST.BATCH_SIZE=2", "SOLVER.BASE_LR=1")
    assert "warning" not in capsys.readouterr().out and not list(out.glob("earlier*"))
    second = scores(run(*ZERO_FILLED, "MASK.TYPE=magic"))
    assert f"those results are now in {out}/earlier_test_1" in capsys.readouterr().out
    assert scores(out / "earlier_test_1") == first != second
    assert np.array_equal(reconstruction(out / "earlier_test_1", "test_0000.h5"), image)
    assert scores(run("--cfg", out / "earlier_test_1/test/simulated_4x/config.yaml")) == first
    assert scores(out / "earlier_test_2") == second


def test_a_finished_run_says_so_and_keeps_its_record(run, refused, capsys):
    out = run(*RIM)
    record = {path: path.read_bytes() for path in [out / "config.yaml", out / "metrics.jsonl", *out.glob("check*/*")]}
    capsys.readouterr()
    run(*RIM)
    log = capsys.readouterr().out
    assert "already finished, at step 6" in log and "warning" not in log
    assert "SOLVER.BASE_LR 0.001 -> 0.5" in refused(*RIM, "SOLVER.BASE_LR=0.5")
    assert all(path.read_bytes() == content for path, content in record.items())
    assert yaml.safe_load((out / "config.yaml").read_text())["SOLVER"]["BASE_LR"] != 0.5


@pytest.mark.parametrize("words", [["SOLVER.MAX_STEPS=1"], [], ["TRAIN.CHECKPOINT_MINUTES=1e-9"]])
def test_weights_that_are_not_finite_are_never_saved(refused, tmp_path, monkeypatch, words):
    step = torch.optim.SGD.step

    def overflowing_step(optimizer):
        step(optimizer)
        optimizer.param_groups[0]["params"][0].data.fill_(torch.inf)

    monkeypatch.setattr(torch.optim.SGD, "step", overflowing_step)
    message = refused("MODEL.MODEL_NAME=my_lab.MyNet", "SOLVER.OPTIMIZING_METHOD=sgd", "DATA.VAL=[]", *words)
    assert "the optimiser made net.0.weight NaN or infinite" in message
    assert outcome(tmp_path / "out")["outcome"] == "failed" and not list(tmp_path.glob("out/checkpoints/*"))


def test_muon_refuses_a_momentum_of_one(refused):
    assert "SOLVER.MOMENTUM" in refused(*RIM, "SOLVER.OPTIMIZING_METHOD=muon", "SOLVER.MOMENTUM=1")


def test_a_random_model_scores_the_same_in_any_order(run, image_of, tmp_path):
    paths = [write_scan(tmp_path / f"data/{name}.h5", slices=3) for name in "ab"]
    common = ["MODEL.MODEL_NAME=my_lab.Noisy", "VAL.LOSS=True"]
    trained = run(*common, "DATA.TEST", tmp_path / "data")
    first = scores(trained)["volumes"]
    assert first["a.h5"] != first["b.h5"]
    weights = ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", trained / "checkpoints/best.pyth"]
    alone = run(*common, *weights, "DATA.TEST", paths[1], "TEST.BATCH_SIZE=2", out="alone")
    assert scores(alone)["volumes"]["b.h5"] == pytest.approx(first["b.h5"], rel=1e-6)
    reseeded = run(*common, *weights, "DATA.TEST", paths[1], "RNG_SEED=1", out="reseeded")
    assert scores(reseeded)["volumes"]["b.h5"] != pytest.approx(first["b.h5"], rel=1e-3)
    command = [paths[0], "-m", weights[-1], "--model-name", "my_lab.Noisy"]
    assert np.array_equal(image_of(*command), image_of(*command))


def test_a_run_that_goes_on_without_validation_tests_its_last_weights(run, capsys):
    run(*RIM)
    out = run(*RIM, "SOLVER.MAX_EPOCH=3", "DATA.VAL=[]")
    log = capsys.readouterr().out
    assert "validation is off" in log and f"Testing {out}/checkpoints/checkpoint_epoch_00003.pyth" in log


@pytest.mark.cpu
def test_more_steps_continue_the_epoch_that_was_cut(run, monkeypatch):
    words = [EVENTFUL, "SOLVER.LR_POLICY=constant", "TEST.ENABLE=False"]
    run(*words, "SOLVER.MAX_STEPS=4")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Eventful, "event", at_call(1, True))
        run(*words, "SOLVER.MAX_STEPS=8")
    extended, unbroken = (stored(run(*words, "SOLVER.MAX_STEPS=8", out=out)) for out in ("out", "unbroken"))
    assert extended["epoch"] == unbroken["epoch"] == 3
    torch.testing.assert_close(extended["model_state"], unbroken["model_state"], rtol=0, atol=0)


@pytest.mark.parametrize("method", ["adam", "muon"])
def test_complex_weights_learn_and_are_averaged(run, method):
    words = ["MODEL.MODEL_NAME=my_lab.Complex", "SOLVER.EMA_DECAY=0.5", "SOLVER.OPTIMIZING_METHOD", method]
    saved = stored(run(*words, "SOLVER.BASE_LR=0.02", "SOLVER.LR_POLICY=constant"))
    average, weights = saved["model_state"], saved["unaveraged_state"]
    assert 0.5**0.5 + 0.05 < average["gain"].abs() < weights["gain"].abs()
    assert average["passes"] == weights["passes"] == 6


def test_conjugate_gradients_that_converge_early_keep_a_finite_gradient():
    for scale in torch.logspace(-20, 3, 24):
        b, weight = (scale * torch.randn(3, 50, generator=torch.Generator().manual_seed(0))), torch.tensor(0.05)
        x = conjugate_gradient(lambda x, weight=weight: weight.requires_grad_() * x, b.requires_grad_(), 10)
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(x.sum(), [b, weight]))
        assert scale < 1e-14 or helpers.relative_error(x, b / weight) < 1e-6


def test_modl_trains_through_an_empty_slice(run, real_data):
    words = ["MODEL.MODEL_NAME=modl", "MODEL.ARGS.steps=3", "MODEL.ARGS.channels=8", "TRAIN.BATCH_SIZE=4"]
    out = run(*words, "DATA.TRAIN", real_data / "cases/odd/empty_slice", "SOLVER.MAX_EPOCH=8", "DATA.VAL=[]")
    assert records(out)[-1]["loss"] < records(out)[0]["loss"]


def test_a_self_supervised_kspace_model_keeps_what_was_acquired(run, tmp_path):
    out = run(*named("varnet"), "SSDU.ENABLE=True", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]")
    content = stored(out)
    del content["cfg"]["MODEL"]["KEEP_ACQUIRED"]  # The first release had no such key.
    torch.save(content, tmp_path / "earlier.pyth")
    y = recon.measure(kspace(), mask=helpers.line_mask(32))
    for path in (max(out.glob("checkpoints/*")), tmp_path / "earlier.pyth"):
        assert helpers.relative_error(recon.load_model(path)(y).kspace * y.mask, y.kspace) < 1e-5
    for is_on in (False, True):
        out = run(*named("varnet"), "MODEL.KEEP_ACQUIRED", is_on, "SOLVER.MAX_STEPS=1", out=str(is_on))
        estimate = recon.load_model(out / "checkpoints/best.pyth")(y)
        assert (helpers.relative_error(estimate.kspace * y.mask, y.kspace) < 1e-5) == is_on


def test_an_overflow_in_fp16_suggests_bf16(run, refused):
    assert "try the precision bf16" in refused("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=fp16")
    run("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=bf16")
    assert "bf16" in refused("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=fp16", "TRAIN.ENABLE=False")


def test_out_of_memory_keeps_its_size_and_with_debug_its_traceback(refused, tmp_path):
    assert f"out of memory for another {2**60} bytes" in refused("MODEL.MODEL_NAME=my_lab.Hungry", "DEBUG=True")
    assert 'my_lab.py", line' in (tmp_path / "out/rank_0.log").read_text()


# The texts are those that torch and NCCL put together.
NCCL = "NCCL error in: ProcessGroupNCCL.cpp:3356, {}, NCCL version 2.27.3\n{}\nLast error:\n{}"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has"), "another 2.50 GiB"),
        (
            DistBackendError(NCCL.format("invalid usage", "ncclInvalidUsage", "Duplicate GPU detected : rank 1")),
            "cannot exchange data: NCCL error in: ProcessGroupNCCL.cpp:3356, invalid usage, NCCL version 2.27.3 "
            "ncclInvalidUsage Last error: Duplicate GPU detected",
        ),
        (DistBackendError(NCCL.format("remote process exited or there was a network error", "", "")), "lost contact"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:1"), "lost contact"),
    ],
)
def test_a_backend_is_quoted(refused, monkeypatch, error, expected):
    monkeypatch.setattr(Failing, "error", error)
    message = refused("MODEL.MODEL_NAME=my_lab.Failing")
    assert expected in message and ("lost contact" in message) == (expected == "lost contact")
