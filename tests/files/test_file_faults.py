"""Odd names, bad files among good ones, and disks that are full or lack a feature."""

import errno
import json
import os
import stat

import helpers
import pytest
import torch
from helpers import RIM, ZERO_FILLED, kspace, line_mask, scores, stored, write, write_scan

import recon
from recon.errors import ReconError
from recon.files.sources import find_files
from recon.formats import outputs


def test_no_bad_file_ends_a_batch(tool, tmp_path, monkeypatch):
    long_name = "x" * 248
    for name, scale in {"faint": 1e-41, "good": 1, "odd": 2, long_name: 1, "y" * 252: 1}.items():
        write(tmp_path / f"in/{name}.h5", kspace=kspace(scale=scale) * line_mask(32))
    write_file = outputs.write
    monkeypatch.setattr(outputs, "write", lambda path, *rest: 1 / 0 if path.stem == "odd" else write_file(path, *rest))
    lines = tool("reconstruct", "in", "-o", "out", "-f", "nii", "-m", "cg_sense", fails=True).splitlines()
    assert [path.stem for path in helpers.visible(tmp_path / "out")] == ["good", long_name]
    assert len(lines) == 4
    assert "too faint" in lines[1]
    assert "odd.h5: ZeroDivisionError" in lines[2]
    assert "File name too long" in lines[3]


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("virtual_loop.h5", [], "refers to itself"),
        ("damaged.mrd", [], "cannot be read"),
        ("damaged.mat", ["--axes", "schw"], "damaged"),
    ],
)
def test_files_that_crash_their_libraries(tool, real_data, name, words, expected):
    (line,) = tool("check", real_data / "cases/odd" / name, *words, fails=True).splitlines()
    assert f"{name}: " in line
    assert expected in line


def test_names_that_are_not_utf8(run, tool, tmp_path):
    name = os.fsdecode("Müller".encode("latin-1"))
    try:
        folder = write_scan(tmp_path / name / f"{name}.h5").parent
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    data = [f"DATA.{split}={folder}" for split in ("VAL", "TEST")]
    data += ["DATA.TRAIN", write_scan(tmp_path / f"train_{name}/{name}.h5", seed=3)]
    for epochs in (1, 2):
        out = run(*RIM, *data, "TENSORBOARD.ENABLE=True", "SOLVER.MAX_EPOCH", epochs, out=f"run_{name}")
    assert stored(out)["epoch"] == 2
    assert list(scores(out)["volumes"]) == [f"{name}.h5"]
    assert "M\\udcfcller" in tool("reconstruct", folder, "-m", "zero_filled")
    assert tool("check", folder)
    assert tool("score", "reconstructions", folder)
    assert tool("report", out, "-o", "report.html")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("scan #2.h5", "scan #2.h5"),
        ("scan #2.h5 # the repeat of a.h5", "scan #2.h5"),
        ('"scan #2.h5" # quoted', "scan #2.h5"),
        ("day #1/a.h5", "day #1/a.h5"),
        ("a.h5 # not scan #2.h5", "a.h5"),
        ("a.h5 #2.h5", "a.h5"),
        ("gone #3.h5 # missing", "gone #3.h5"),
    ],
)
def test_a_listed_path_may_hold_a_hash(tmp_path, line, meant):
    (tmp_path / "day #1").mkdir()
    for name in ("a.h5", "scan #2.h5", "day #1/a.h5"):
        (tmp_path / name).touch()
    (tmp_path / "list.txt").write_text(f"# a.h5 # title\n{line}\n")
    assert list(find_files(str(tmp_path / "list.txt"), (".h5",)).values()) == [tmp_path / meant]


@pytest.mark.parametrize(("number", "is_harmless"), [(errno.EINVAL, True), (errno.ENOTSUP, True), (errno.EIO, False)])
def test_a_file_system_that_cannot_sync_folders(run, refused, monkeypatch, number, is_harmless):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    assert scores(run(*ZERO_FILLED)) if is_harmless else "Input/output error" in refused(*ZERO_FILLED)


@pytest.mark.slow
def test_a_disk_that_fills_up_at_any_moment(tmp_path):
    """Each size runs out at another file: the config, the log, a curve, a checkpoint, a picture or a volume."""
    words = [*RIM, "TENSORBOARD.ENABLE=True", "LOG_PERIOD=1", "SIMULATED.SLICES=6", "SIMULATED.VOLUMES=[1,1,4]"]
    result = helpers.on_a_small_disk(tmp_path, 1024, *words, script="tests/filling_disk.py")
    endings = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0, result.stderr
    assert not result.stderr, result.stderr
    assert endings[-1]["outcome"] == "finished", result.stderr
    failures = [ending for ending in endings if ending["outcome"] != "finished"]
    for ending in failures:
        assert ending["outcome"] == "failed"
        assert ending["printed"] == f"error: {ending['message']}\n"
        assert ending["message"].startswith(str(tmp_path))
        assert "No space left on device" in ending["message"]
    suffixes = {ending["message"].partition(":")[0].rpartition(".")[2] for ending in failures}
    assert suffixes >= {"yaml", "jsonl", "pyth", "png", "h5"}


@pytest.fixture(scope="module")
def small_rim():
    return recon.load_model("rim", hidden_channels=4, shared=False, steps=2).state_dict()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hidden_channels": 6000}, "of another shape"),
        ({"steps": 10_000}, "a far smaller one"),
        ({"steps": 10**9}, "past the limit of 10,000"),
        ({"hidden_channels": 6000, "expand": True}, "unpack to over 100 times"),
    ],
)
def test_a_tiny_checkpoint_cannot_ask_for_a_huge_model(tmp_path, small_rim, options, expected):
    options, weights = {"hidden_channels": 4, "shared": False, "steps": 2, **options}, small_rim
    if options.pop("expand", False):
        wide = {4: 6000, 8: 12000}
        weights = {name: torch.zeros(()).expand([wide.get(n, n) for n in x.shape]) for name, x in weights.items()}
    content = {"format_version": 1, "model_state": weights, "cfg": {"MODEL": {"MODEL_NAME": "rim", "ARGS": options}}}
    torch.save(content, tmp_path / "a.pyth")
    with helpers.little_memory(), pytest.raises(ReconError, match=expected):
        recon.load_model(tmp_path / "a.pyth")


def test_a_model_too_large_to_count_is_refused(tmp_path, small_rim):
    config = {"MODEL": {"MODEL_NAME": "unet", "ARGS": {"pools": 100}}}
    torch.save({"format_version": 1, "model_state": small_rim, "cfg": config}, tmp_path / "a.pyth")
    with helpers.little_memory(), pytest.raises(ReconError, match="a far smaller one"):
        recon.load_model(tmp_path / "a.pyth")
