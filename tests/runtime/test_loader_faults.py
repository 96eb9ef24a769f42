"""Reading goes on where it can, ends with one line where it cannot, and never keeps a job from stopping."""

import os
import resource
import signal
import threading

import helpers
import numpy as np
import psutil
import pytest
from helpers import RIM, kspace, limited, scores, stored, write, write_scan
from my_lab import Eventful, at_call
from soak import assert_same_run, outcome, wait_for

from recon.runtime import stopping

pytestmark = pytest.mark.cpu

EVENTFUL = ["MODEL.MODEL_NAME=my_lab.Eventful", "MASK.TYPE=my_lab.eventful_lines"]


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTS", str(tmp_path))
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0.1)
    return tmp_path


@pytest.mark.matrix
@pytest.mark.parametrize(("spare_descriptors", "workers"), [(60, 2), (30, 8)])
def test_a_large_batch_needs_few_descriptors(run, capsys, spare_descriptors, workers):
    words = ["MODEL.MODEL_NAME=my_lab.MyNet", "SIMULATED.VOLUMES=[16,1,1]", "SIMULATED.SLICES=8", "SIMULATED.SIZES=16"]
    words += ["MASK.CENTER_FRACTIONS=0.2", "TRAIN.BATCH_SIZE", 128 // workers, "SOLVER.MAX_EPOCH=1"]
    expected = run(*words, out="here")
    with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + spare_descriptors):
        out = run(*words, "DATA_LOADER.NUM_WORKERS", workers)
    assert_same_run(out, expected)
    assert ("of 8 loader workers (Too many open files)" in capsys.readouterr().out) == (workers == 8)


def test_batches_go_by_pipe_where_no_memory_can_be_shared(run, tmp_path):
    words = [
        *RIM,
        "DATA.TRAIN",
        write_scan(tmp_path / "a.h5", slices=4, coils=32, rows=64, columns=64),
        "DATA.VAL=simulated",
    ]
    expected = run(*words, out="here")
    with limited(resource.RLIMIT_FSIZE, 2**19):  # A batch takes 2 MiB.
        assert_same_run(run(*words, "DATA_LOADER.NUM_WORKERS=1"), expected)


@pytest.mark.slow
def test_a_tiny_dev_shm_is_no_obstacle(run, tmp_path):
    path = write_scan(tmp_path / "a.h5", slices=12, coils=32, rows=64, columns=64)
    words = [*RIM, "DATA.TRAIN", path, "DATA.VAL=simulated", "TEST.ENABLE=False"]
    result = helpers.on_a_small_disk("/dev/shm", 64, *words, "DATA_LOADER.NUM_WORKERS=2", "OUTPUT_DIR", tmp_path / "a")
    assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path / "a", run(*words))


def test_a_killed_worker_is_replaced(run, events, capsys):
    expected = run(*EVENTFUL, out="unbroken")
    (events / "die_once").touch()
    assert_same_run(run(*EVENTFUL, "DATA_LOADER.NUM_WORKERS=2"), expected)
    assert capsys.readouterr().out.count("a loader worker ended (SIGKILL)") == 1


def test_a_batch_that_kills_every_worker_is_named(refused, events):
    (events / "die").touch()
    children = psutil.Process().children()
    message = refused(*EVENTFUL, "DATA_LOADER.NUM_WORKERS=1")
    assert "two loader workers ended (SIGKILL)" in message
    assert ".h5, slice " in message
    assert "\n" not in message
    assert psutil.Process().children() == children


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("draw", "workers", "how"),
    [
        pytest.param(1, 0, "signal", id="at the start"),
        pytest.param(4, 0, "file", id="in training"),
        pytest.param(4, 1, "signal", id="in a worker"),
        pytest.param(9, 1, "file", id="in validation"),
        pytest.param(22, 0, "signal", id="before the test"),
        pytest.param(26, 0, "signal", id="in the test"),
    ],
)
def test_a_read_that_never_ends_does_not_keep_a_job_from_stopping(run, events, draw, workers, how):
    def ask_to_stop():
        wait_for((events / "stalled").exists, 60)
        if how == "file":
            (events / "out/STOP").touch()
        else:
            os.kill(os.getpid(), signal.SIGTERM)

    expected = run(*EVENTFUL, out="unbroken")
    (events / "stall").write_text(str(draw))
    threading.Thread(target=ask_to_stop).start()
    with pytest.raises(SystemExit) as stop:
        run(*EVENTFUL, "DATA_LOADER.NUM_WORKERS", workers)
    assert not stop.value.code
    assert outcome(events / "out")["outcome"] == "suspended"
    (events / "stall").unlink()
    assert_same_run(run(*EVENTFUL), expected)
    assert scores(events / "out") == scores(expected)


CHANGES = {
    "vanishes": (lambda path: path.unlink(), "no such file"),
    "is cut off": (lambda path: os.truncate(path, 4000), "truncated"),
    "loses slices": (lambda path: write_scan(path, slices=1), "now holds fully sampled k-space of the shape (1, 3,"),
    "gets other coils": (lambda path: write_scan(path, slices=6, coils=5), "(6, 5, 1, 24, 32)"),
}


@pytest.mark.matrix
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_under_a_run_is_named(refused, tmp_path, monkeypatch, change, workers):
    path, (action, expected) = write_scan(tmp_path / "a.h5", slices=6), CHANGES[change]
    monkeypatch.setattr(Eventful, "event", at_call(1, False, lambda: action(path)))
    message = refused(EVENTFUL[0], "DATA.TRAIN", path, "DATA.VAL=simulated", "DATA_LOADER.NUM_WORKERS", workers)
    assert f"{path}, slice " in message
    assert "has changed since the start" in message
    assert expected in message


@pytest.mark.parametrize("kind", ["cfl", "npy", "maps"])
def test_so_is_one_of_any_other_kind(refused, tmp_path, monkeypatch, kind):
    data = kspace(4)
    if kind == "cfl":
        path = helpers.write_cfl(tmp_path / "a", data.transpose(2, 3, 1, 0).reshape(24, 32, 1, 3, *[1] * 9, 4))
        words = ["DATA.TRAIN", path]
    elif kind == "npy":
        np.save(path := tmp_path / "a.npy", data)
        words = ["DATA.TRAIN", path, "DATA.ARRAY.AXES=slice,coil,readout,phase"]
    else:
        path = write(tmp_path / "maps/a.h5", maps=helpers.noise(*data.shape))
        words = ["DATA.TRAIN", write_scan(tmp_path / "a.h5", data), "DATA.MAPS", path.parent]
    monkeypatch.setattr(Eventful, "event", at_call(1, True, lambda: os.truncate(path, 3000)))
    message = refused(EVENTFUL[0], *words)
    assert str(path) in message
    assert "has changed since the start" in message


def test_a_file_that_is_only_copied_again_goes_on_working(run, tmp_path, monkeypatch):
    words = [EVENTFUL[0], "DATA.TRAIN", write_scan(tmp_path / "a.h5", slices=6), "DATA.VAL=simulated"]
    expected = run(*words, out="unbroken")
    monkeypatch.setattr(Eventful, "event", at_call(1, True, lambda: write_scan(tmp_path / "a.h5", slices=6)))
    assert_same_run(run(*words), expected)
    assert stored(expected)["step"] == 6
