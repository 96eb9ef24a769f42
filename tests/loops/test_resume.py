"""Stopping, saving and going on, in one process."""

import os
import pickle
import resource
import shutil
import signal
import time

import pytest
import torch
from helpers import RIM, ZERO_FILLED, scores, stored, write_scan
from my_lab import Eventful, at_call
from soak import assert_same_run, outcome, records
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from recon import checkpoint, job
from recon.errors import ReconError

pytestmark = pytest.mark.cpu

EVENTFUL = ["MODEL.MODEL_NAME=my_lab.Eventful", "SOLVER.MAX_EPOCH=3", "SOLVER.BASE_LR=0.05", "TENSORBOARD.ENABLE=True"]


@pytest.fixture
def interrupted(run, monkeypatch, tmp_path):
    """Runs a job into an event, and returns how it ended."""

    def interrupted(event, *words):
        with monkeypatch.context() as patch, pytest.raises((SystemExit, ZeroDivisionError)) as stop:
            patch.setattr(Eventful, "event", event)
            run(*EVENTFUL, *words)
        assert stop.type is ZeroDivisionError or not stop.value.code
        return outcome(tmp_path / "out")["outcome"]

    return interrupted


def board_steps(folder):
    """Straight from the files, with none of the purging that TensorBoard's readers do."""
    events = [e for path in sorted((folder / "tensorboard").iterdir()) for e in LegacyEventFileLoader(str(path)).Load()]
    return sorted((value.tag, event.step) for event in events for value in event.summary.value)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("number", "training", "how", "precision"),
    [
        (1, True, signal.SIGTERM, "fp32"),
        (3, True, signal.SIGINT, "bf16"),
        (5, True, signal.SIGUSR1, "fp16"),
        (6, False, signal.SIGTERM, "fp32"),
    ],
)
def test_a_suspended_run_ends_like_an_unbroken_one(run, interrupted, number, training, how, precision):
    words = ["PRECISION", precision, "DATA_LOADER.NUM_WORKERS=1"]
    assert interrupted(at_call(number, training, lambda: signal.raise_signal(how)), *words) == "suspended"
    resumed, unbroken = run(*EVENTFUL, *words), run(*EVENTFUL, "PRECISION", precision, out="unbroken")
    assert_same_run(resumed, unbroken)
    assert board_steps(resumed) == board_steps(unbroken)
    assert scores(resumed) == scores(unbroken)
    assert f"Suspended on {how.name}" in (resumed / "stdout.log").read_text()


def test_stop_file(run, interrupted, tmp_path):
    def ask():
        (tmp_path / "out/STOP").touch()
        while not job._current[0].stop:
            time.sleep(0.01)

    assert interrupted(at_call(2, True, ask)) == "suspended"
    assert stored(tmp_path / "out")["step"] == 2
    assert not (tmp_path / "out/STOP").exists()
    assert outcome(run(*EVENTFUL))["outcome"] == "finished"


@pytest.mark.matrix
@pytest.mark.parametrize(("minutes", "saved_step"), [(0, 3), (1e-9, 5)])
def test_a_crash_repeats_no_step_in_the_logs(run, interrupted, tmp_path, minutes, saved_step):
    assert interrupted(at_call(6, True, lambda: 1 / 0), "TRAIN.CHECKPOINT_MINUTES", minutes) == "failed"
    assert stored(tmp_path / "out")["step"] == saved_step
    resumed, unbroken = run(*EVENTFUL), run(*EVENTFUL, out="unbroken")
    assert_same_run(resumed, unbroken)
    assert board_steps(resumed) == board_steps(unbroken)
    assert "ZeroDivisionError" in (resumed / "stdout.log").read_text()


@pytest.mark.matrix
@pytest.mark.parametrize("damage", ["truncated", "empty", "one bit"])
def test_a_damaged_checkpoint_falls_back(run, capsys, damage):
    out = run(*RIM)
    newest = out / "checkpoints/checkpoint_epoch_00002.pyth"
    content = bytearray(newest.read_bytes())
    content[content.index(stored(out)["model_state"]["cells.0.grus.0.gates.weight"].numpy().tobytes())] ^= 1
    newest.write_bytes({"truncated": content[:2000], "empty": b"", "one bit": content}[damage])
    assert_same_run(run(*RIM), run(*RIM, out="unbroken"))
    assert "falling back to checkpoint_epoch_00001.pyth" in capsys.readouterr().out


def test_only_damaged_checkpoints_are_no_fresh_start(run, refused):
    for path in (run(*RIM) / "checkpoints").iterdir():
        path.write_bytes(b"PK")
    assert "no earlier checkpoint" in refused(*RIM)
    assert "no earlier checkpoint" in refused(*RIM)


def test_a_full_disk_harms_no_checkpoint(run):
    folder = run(*RIM) / "checkpoints"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(ReconError, match="best.pyth: cannot be written"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
            checkpoint.save(folder / "best.pyth", {"model_state": torch.zeros(2**23)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_retention(run):
    out = run(
        *RIM,
        "SOLVER.MAX_EPOCH=7",
        "TRAIN.CHECKPOINT_PERIOD=2",
        "TRAIN.CHECKPOINT_KEEP=3",
        "TRAIN.CHECKPOINT_MINUTES=1e-9",
    )
    assert sorted(path.stem.removeprefix("checkpoint_epoch_") for path in (out / "checkpoints").iterdir()) == [
        *("00004", "00006", "00006_step_000000021", "00007", "best")
    ]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "change",
    ["MODEL.ARGS.steps=3", "TRAIN.BATCH_SIZE=3", "RNG_SEED=5", "INPUT.SCALING=none", "SOLVER.OPTIMIZING_METHOD=sgd"],
)
def test_changes_that_would_corrupt_a_run_are_refused(run, refused, change):
    config = (run(*RIM) / "config.yaml").read_text()
    assert f"cannot resume with a changed {change.partition('=')[0]}" in refused(*RIM, change)
    assert (run(*RIM) / "config.yaml").read_text() == config


def test_training_data_may_move_but_not_change(run, refused, tmp_path):
    write_scan(tmp_path / "here/a.h5")
    run(*RIM, "DATA.TRAIN", tmp_path / "here", "RNG_SEED=-1")
    (tmp_path / "here").rename(tmp_path / "there")
    words = [*RIM, "DATA.TRAIN", tmp_path / "there", "RNG_SEED=-1"]
    assert stored(run(*words, "SOLVER.MAX_EPOCH=3"))["epoch"] == 3
    write_scan(tmp_path / "there/b.h5")
    assert "other volumes" in refused(*words)


def test_other_changes_are_listed_and_take_effect(run, capsys, monkeypatch):
    run(*RIM)
    monkeypatch.setattr("recon.config.resuming.git_hash", lambda: "f00")
    words = ["SOLVER.MAX_EPOCH=3", "SOLVER.WEIGHT_DECAY=0.1", "PRECISION=bf16", "VAL.MASK.ACCELERATIONS=16"]
    out = run(*RIM, *words, "VAL.MASK.CENTER_FRACTIONS=0.04")
    log = capsys.readouterr().out
    assert all(
        text in log for text in ("SOLVER.MAX_EPOCH 2 -> 3", "precision has changed", "to f00", "replaces the best")
    )
    assert stored(out)["optimizer_state"]["param_groups"][0]["weight_decay"] == 0.1
    assert stored(out, "best.pyth")["epoch"] == 3


def test_the_best_score_survives_a_restart(run):
    run(*RIM)
    out = run(*RIM, "SOLVER.MAX_EPOCH=3", "SOLVER.BASE_LR=3")
    assert stored(out, "best.pyth")["epoch"] < 3
    assert "Testing " + str(out / "checkpoints/best.pyth") in (out / "stdout.log").read_text().split("Resuming")[1]


def test_a_fresh_start_keeps_the_earlier_run_apart(run):
    run(*RIM, "SOLVER.MAX_EPOCH=3")
    out = run(*RIM, "SOLVER.MAX_EPOCH=1", "TRAIN.AUTO_RESUME=False")
    assert stored(out)["epoch"] == 1
    assert stored(out / "earlier_run_1")["epoch"] == 3
    assert records(out)[-1]["step"] == 3
    assert records(out / "earlier_run_1")[-1]["step"] == 9


def test_starting_weights(run, refused):
    first = run(*RIM, "SOLVER.MAX_EPOCH=3")
    start = ["TRAIN.CHECKPOINT_FILE_PATH", first / "checkpoints/checkpoint_epoch_00003.pyth"]
    second = run(*RIM, *start, "SOLVER.BASE_LR=0", out="second")
    assert stored(second)["step"] == 6
    torch.testing.assert_close(stored(second)["model_state"], stored(first)["model_state"])
    assert scores(run(*start, "TRAIN.ENABLE=False", out="third")) == scores(second)
    message = refused(*RIM, *start, "MODEL.ARGS.hidden_channels=5", out="fourth")
    assert "another architecture" in message
    assert "\n" not in message
    assert len(message) < 400


def test_the_command_line_wins_over_a_checkpoint(run, tmp_path):
    trained = run(*RIM)
    (tmp_path / "x.yaml").write_text("MODEL: {MODEL_NAME: unet}\nINPUT: {SCALING: none}")
    words = [
        "--cfg",
        tmp_path / "x.yaml",
        "TRAIN.ENABLE=False",
        "TEST.CHECKPOINT_FILE_PATH",
        trained / "checkpoints/best.pyth",
    ]
    assert scores(run(*words, out="same")) == scores(trained)
    assert scores(run(*words, "MODEL.ARGS.STEPS=1", out="fewer")) != scores(trained)
    baseline = scores(trained)["zero_filled"]["mean"]
    assert scores(run(*ZERO_FILLED))["mean"] == baseline


def test_a_checkpoint_runs_no_code(refused, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "model_state": Payload()}, tmp_path / "zip.pyth")
    (tmp_path / "pickle.pyth").write_bytes(pickle.dumps(Payload(), 2))
    for name in ("zip.pyth", "pickle.pyth"):
        for kind in ("recon", "fastmri", "direct"):
            assert name in refused(
                "TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", tmp_path / name, "TEST.CHECKPOINT_TYPE", kind
            )
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused_not_skipped(run, refused):
    out = run(*RIM)
    torch.save({**stored(out), "format_version": 99}, out / "checkpoints/checkpoint_epoch_00002.pyth")
    assert "newer recon" in refused(*RIM)


def test_a_stopped_test_keeps_its_volumes_and_goes_on(run, interrupted, tmp_path):
    words = ["SIMULATED.VOLUMES=[3,2,4]", "TRAIN.ENABLE=False"]
    out = run(*EVENTFUL, words[0])
    expected = scores(out)
    shutil.rmtree(out / "test/simulated_4x/reconstructions")
    assert interrupted(at_call(5, False), *words) == "suspended"
    kept = {path: path.stat().st_mtime_ns for path in (out / "test/simulated_4x/reconstructions").iterdir()}
    assert sorted(path.name for path in kept) == ["test_0000.h5", "test_0001.h5"]
    assert not list(out.glob("test/*/scores.json"))
    assert scores(run(*EVENTFUL, *words)) == expected
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())


@pytest.mark.matrix
@pytest.mark.parametrize("change", ["MASK.TYPE=magic", "TEST.CHECKPOINT_FILE_PATH={}/checkpoint_epoch_00001.pyth"])
def test_a_stopped_test_is_not_mixed_with_another(run, interrupted, tmp_path, change):
    words = ["SIMULATED.VOLUMES=[3,2,4]", "TRAIN.ENABLE=False"]
    out = run(*EVENTFUL, words[0], "DATA.VAL=[]")
    changed = [*EVENTFUL, *words, change.format(out / "checkpoints")]
    before, expected = scores(out), scores(run(*changed))
    assert interrupted(at_call(7, False), *words) == "suspended"
    assert scores(run(*changed)) == expected != before
