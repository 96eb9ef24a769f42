"""What a stopped, repeated or continued run keeps, and what it does again."""

import importlib
import os

import h5py
import helpers
import numpy as np
import pytest
import torch
import yaml
from helpers import RIM, ZERO_FILLED, kspace, reconstruction, scores, stored, write, write_scan
from my_lab import Eventful, at_call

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
    source = tmp_path / "data/parts/1.h5"
    if change == "source":
        write(source, raw=kspace())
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
    assert "warning" not in capsys.readouterr().out
    assert not list(out.glob("earlier*"))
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
    assert "already finished, at step 6" in log
    assert "warning" not in log
    assert "SOLVER.BASE_LR 0.001 -> 0.5" in refused(*RIM, "SOLVER.BASE_LR=0.5")
    assert all(path.read_bytes() == content for path, content in record.items())
    assert yaml.safe_load((out / "config.yaml").read_text())["SOLVER"]["BASE_LR"] != 0.5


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
    assert "validation is off" in log
    assert f"Testing {out}/checkpoints/checkpoint_epoch_00003.pyth" in log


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
