"""Many files through the tools: their progress, a stop, and several ranks."""

import subprocess
import sys

import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recon import cli, options
from recon.commands import batch, parsers
from recon.distributed import torchrun_options
from recon.formats import outputs
from recon.metrics.protocols import PROTOCOLS
from recon.runtime import progress
from recon.runtime.team import Team

QUICK = ("-m", "zero_filled")


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate("abc"):
        helpers.write(tmp_path / f"scans/{name}.h5", kspace=helpers.kspace(seed=seed) * helpers.line_mask(32))
    return tmp_path / "scans"


@pytest.fixture
def stopped(scans, tool, monkeypatch, tmp_path):
    """A batch that ended between the two outputs of its second file."""
    write = outputs.write

    def write_until_stopped(path, kind, result):
        if path.name == "b.png":
            raise KeyboardInterrupt
        write(path, kind, result)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write", write_until_stopped)
        tool("reconstruct", scans, *QUICK, fails=True)
    return tmp_path / "reconstructions"


def test_help_and_a_mistyped_flag_need_no_torch():
    lines = [["--help"], ["--cgf"], *([tool, flag] for tool in parsers.TOOLS for flag in ("--help", "--hlep"))]
    lines[lines.index(["launch", "--hlep"])] = ["check", "--hlep"]  # Its flags are torchrun's.
    code = f"""
import contextlib, sys
from recon.cli import main
for words in {lines}:
    with contextlib.suppress(SystemExit):
        main(words)
assert not {{"torch", "numpy", "h5py"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.count("usage:") == done.stderr.count("error:") == len(lines) // 2


def test_the_command_line_offers_every_protocol():
    assert tuple(PROTOCOLS) == options.PROTOCOLS


def test_a_log_shows_the_progress_within_a_file(scans, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY", 0)
    cli.main(["reconstruct", str(scans), "-o", str(tmp_path / "out"), *QUICK])
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 3
    for line in ("checking a.h5: 1 of 2 slices", "a.h5: 1 of 2 images", "the batch: 2 of 3 files"):
        assert f"{line}, 00:" in printed.err
    assert "\r" not in printed.err


def test_a_terminal_gets_a_bar_instead(scans, tool, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY", 0)
    monkeypatch.setattr(progress, "BAR_DELAY", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = tool("reconstruct", scans / "a.h5", *QUICK)
    assert "\ra.h5:   0%" in printed
    assert "left" not in printed


def test_a_stopped_batch_goes_on_where_it_was(scans, stopped, tool):
    first = (stopped / "a.h5").stat().st_mtime_ns
    printed = tool("reconstruct", scans, *QUICK)
    assert [line.endswith("already there") for line in printed.splitlines()] == [True, False, False]
    assert (stopped / "a.h5").stat().st_mtime_ns == first
    assert [path.name for path in helpers.visible(stopped)] == [f"{x}.{kind}" for x in "abc" for kind in ("h5", "png")]
    assert tool("reconstruct", scans, *QUICK).count("already there") == 3


@pytest.mark.parametrize("change", ["the model", "the scan"])
def test_outputs_of_something_else_are_replaced_only_on_request(scans, stopped, tool, change):
    if change == "the scan":
        helpers.write(scans / "a.h5", kspace=helpers.kspace(seed=9))
    words = ("-m", "cg_sense") if change == "the model" else QUICK
    assert "exists already" in tool("reconstruct", scans, *words, fails=True)
    assert tool("reconstruct", scans, *words, "--overwrite").count("->") == 3


def test_after_a_bad_file_is_mended_only_that_is_done(scans, tool):
    (scans / "b.h5").write_text("half a download")
    assert "b.h5" in tool("reconstruct", scans, *QUICK, fails=True)
    helpers.write(scans / "b.h5", kspace=helpers.kspace())
    assert tool("reconstruct", scans, *QUICK).count("already there") == 2


@given(count=st.integers(1, 50), size=st.integers(1, 9))
def test_a_team_shares_every_slice_once(count, size):
    shares = [Team(rank, size).share(count) for rank in range(size)]
    assert [index for share in shares for index in share] == list(range(count))
    assert shares[0]
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("sizes", "slices", "shared"),
    [([9], 2, 1), ([9], 1, 0), ([9, 9], 2, 0), ([9, 9, 9], 2, 1), ([90, 1, 1, 1], 2, 1), ([9] * 21, 2, 0)],
)
def test_slices_are_shared_only_where_whole_files_come_out_uneven(tmp_path, sizes, slices, shared):
    files = {str(number): tmp_path / str(number) for number in range(len(sizes))}
    for path, size in zip(files.values(), sizes, strict=True):
        path.write_bytes(bytes(size))
    joint, shares = batch._plan(files, lambda path: slices, ranks=2)
    assert len(joint) == shared
    assert sorted(joint + shares[0] + shares[1]) == sorted(files)


def on_two_ranks(folder, *words):
    command = [sys.executable, *torchrun_options(2), "-m", "recon", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture
def with_large_scans(scans):
    """The two large ones get shared. One of them has a fault in a slice of the second rank."""
    kspace = helpers.kspace(slices=61) * helpers.line_mask(32)
    kspace[59, 0, 0, 0] = np.nan
    helpers.write(scans / "broken.h5", kspace=kspace)
    helpers.write(scans / "large.h5", kspace=kspace[:15] * (np.arange(3) > 0)[:, None, None])
    return scans


@pytest.mark.slow
@pytest.mark.cpu
def test_two_ranks_reconstruct_what_one_does(with_large_scans, tool, tmp_path):
    words = ["reconstruct", with_large_scans, "-m", "cg_sense", "--complex", "--error", "--device", "cpu"]
    tool(*words, "-o", "one", fails=True)
    done = on_two_ranks(tmp_path, *words, "-o", "two")
    assert done.returncode
    assert done.stderr.count("broken.h5, slice 59") >= 1
    assert done.stdout.count("->") == 4
    assert done.stdout.count("empty coils") == 1
    for name in ("a", "b", "c", "large"):
        for dataset in ("reconstruction", "error"):
            assert np.array_equal(*(helpers.read(tmp_path / f"{x}/{name}.h5", dataset) for x in ("one", "two")))
    (with_large_scans / "broken.h5").unlink()
    assert on_two_ranks(tmp_path, *words, "-o", "two").returncode == 0
    assert not (tmp_path / "two/.unfinished").exists()


@pytest.mark.slow
def test_two_ranks_prepare_what_one_does(with_large_scans, tool, tmp_path):
    tool("prepare", "rewrite", with_large_scans, "one", "--compress", 2, fails=True)
    done = on_two_ranks(tmp_path, "prepare", "rewrite", with_large_scans, "two", "--compress", 2)
    assert done.returncode
    assert "slice 59 holds NaN" in done.stderr
    assert done.stdout.count("written") == 4
    assert [path.name for path in helpers.visible(tmp_path / "two")] == ["a.h5", "b.h5", "c.h5", "large.h5"]
    for path in helpers.visible(tmp_path / "one"):
        assert np.array_equal(helpers.read(path, "kspace"), helpers.read(tmp_path / "two" / path.name, "kspace"))
