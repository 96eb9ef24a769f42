"""recon replaces only what it wrote, and loses none of what it is given."""

import os
import subprocess
import sys

import helpers
import numpy as np
import pytest
import yaml
from helpers import RIM, TINY, ZERO_FILLED, kspace, line_mask, write, write_scan
from raw_files import lines_of, write_twix

QUICK = ("-m", "zero_filled")


def undersampled(path, seed=0):
    return write(path, kspace=kspace(seed=seed) * line_mask(32))


def names_in(folder):
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*.*")) if "/." not in str(path)]


@pytest.mark.parametrize("words", [RIM, ZERO_FILLED, [*RIM, "TRAIN.AUTO_RESUME=False"]], ids=["run", "test", "anew"])
def test_a_hand_written_config_stays(run, tmp_path, words):
    config = tmp_path / "out/config.yaml"
    config.parent.mkdir()
    config.write_text("# mine\nLOG_PERIOD: 1\n")
    for _ in range(2):
        run("--cfg", config, *words, "SOLVER.MAX_STEPS=1")
    assert config.read_text() == "# mine\nLOG_PERIOD: 1\n"
    assert yaml.safe_load(config.with_stem("config_resolved").read_text())["SOLVER"]["MAX_STEPS"] == 1


def test_an_edited_config_stays(run):
    config = run(*RIM, "SOLVER.MAX_STEPS=1") / "config.yaml"
    config.write_text(edited := config.read_text() + "# a note\n")
    run(*RIM, "SOLVER.MAX_STEPS=2")
    assert config.read_text() == edited


def test_maps_are_not_overwritten(tool, tmp_path):
    maps = write(tmp_path / "maps/a.h5", maps=helpers.noise(2, 3, 24, 32))
    before = maps.read_bytes()
    words = [undersampled(tmp_path / "a.h5"), "-m", "cg_sense", "--maps", "maps", "-o", "maps", "--overwrite"]
    assert "never replaced" in tool("reconstruct", *words, fails=True)
    assert maps.read_bytes() == before


def test_a_raw_namesake_is_not_overwritten(tool, tmp_path):
    before = undersampled(tmp_path / "s.h5").read_bytes()
    write_twix(tmp_path / "s.dat", lines_of(kspace(1)[0]), (24, 32, 1), (24, 32, 1))
    assert "never replaced" in tool("reconstruct", "s.dat", *QUICK, "-o", ".", "--overwrite", fails=True)
    assert (tmp_path / "s.h5").read_bytes() == before


def test_an_edited_image_is_not_overwritten(tool, tmp_path):
    tool("reconstruct", undersampled(tmp_path / "a.h5"), *QUICK, "-o", "a.png")
    (tmp_path / "a.png").write_text("annotated")
    assert "has been changed" in tool("reconstruct", "a.h5", *QUICK, "-o", "a.png", "--overwrite", fails=True)


def test_a_sweeps_script_is_replaced_only_until_it_is_edited(tool, tmp_path):
    words = ["sweep", *TINY, *ZERO_FILLED, "OUTPUT_DIR=s", "--slurm"]
    tool(*words)
    tool(*words, "--seeds", "0", "1")
    script = tmp_path / "s/sweep.sh"
    script.write_text(edited := script.read_text().replace("24:00", "48:00"))
    assert "has been changed" in tool(*words, fails=True)
    assert script.read_text() == edited


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["paper.tex", "notes.md", "scores.json", "model.pyth"])
def test_no_tool_replaces_a_file_of_the_users(run, tool, tmp_path, name):
    out = run(*RIM, "SOLVER.MAX_STEPS=1", "DATA.TEST", write_scan(tmp_path / "a.h5"))
    score = ["score", out / "test/a_4x/reconstructions", "a.h5"]
    words = {"scores.json": score, "model.pyth": ["export", out, "--overwrite"]}.get(name, ["report", out])
    tool(*words, "-o", name)
    tool(*words, "-o", name)
    (tmp_path / name).write_text("mine")
    assert "never replaced" in tool(*words, "-o", name, fails=True)
    assert (tmp_path / name).read_text() == "mine"


def test_the_formats_under_one_name_are_of_one_scan(tool, tmp_path):
    tool("reconstruct", undersampled(tmp_path / "P1/scan.h5"), *QUICK, "-o", "out")
    tool("reconstruct", "P1", "-m", "cg_sense", "-o", "out", "-f", "npy")
    other = ["reconstruct", undersampled(tmp_path / "P2/scan.h5", seed=2), *QUICK, "-o", "out", "-f", "nii"]
    assert "other data" in tool(*other, fails=True)
    tool(*other, "--overwrite")
    assert names_in(tmp_path / "out") == ["scan.nii"]


def test_a_batch_leaves_the_partial_files_of_another(tool, tmp_path):
    (tmp_path / "out").mkdir()
    theirs = tmp_path / "out/.0123456789abcdef.1.partial"
    theirs.touch()
    tool("prepare", "rewrite", undersampled(tmp_path / "a.h5"), "out")
    assert theirs.exists()


@pytest.mark.slow
def test_of_two_batches_at_once_each_name_gets_one(tmp_path):
    for person in (0, 1):
        for number in range(12):
            write(tmp_path / f"P{person}/{number}.h5", kspace=(person + 1) * kspace())
    command = [sys.executable, "-m", "recon", "reconstruct", *QUICK, "-o", "out", "-f", "h5", "-f", "npy"]
    batches = [subprocess.Popen([*command, f"P{person}"], cwd=tmp_path) for person in (0, 1)]
    assert any([batch.wait(120) for batch in batches])  # noqa: C419  (Both must end.)
    for path in (tmp_path / "out").glob("*.h5"):
        assert np.array_equal(helpers.read(path), np.load(path.with_suffix(".npy")))


@pytest.mark.parametrize("output", [".", "images"])
def test_a_batch_does_not_take_its_own_outputs(tool, tmp_path, output):
    write_twix(tmp_path / "a.dat", lines_of(kspace(1)[0]), (24, 32, 1), (24, 32, 1))
    words = ["reconstruct", ".", *QUICK, "-o", output, "-f", "h5", "-f", "npy"]
    tool(*words)
    assert len(tool(*words, "--overwrite").splitlines()) == 1


def test_prepare_does_not_take_its_own_outputs(tool, tmp_path):
    undersampled(tmp_path / "scans/P1/a.h5")
    for _ in range(2):
        tool("prepare", "rewrite", "scans", "scans/prepared")
    assert names_in(tmp_path / "scans/prepared") == ["P1/a.h5"]
    assert tool("check", "scans").count("format") == 1


def test_a_stray_file_hides_no_subfolder(tool, tmp_path):
    for name in ("stray.h5", "P1/a.h5", "P2/deep/a.h5"):
        undersampled(tmp_path / "exams" / name)
    tool("reconstruct", "exams", *QUICK, "-o", "out", "-f", "h5")
    assert names_in(tmp_path / "out") == ["P1/a.h5", "P2/deep/a.h5", "stray.h5"]


def test_maps_labels_and_runs_below_a_folder_are_no_scans(run, tool, tmp_path):
    write_scan(tmp_path / "scans/a.h5")
    write(tmp_path / "scans/maps/a.h5", maps=helpers.noise(2, 3, 24, 32))
    write(tmp_path / "scans/labels/a.h5", labels=np.ones((2, 24, 32), np.uint8))
    run(*ZERO_FILLED, "DATA.TEST=scans", out="scans/run")
    assert tool("check", "scans").count("format") == 1


@pytest.mark.slow
@pytest.mark.parametrize("words", [[*TINY, "OUTPUT_DIR=out"], ["reconstruct", "../a.h5", *QUICK]], ids=["run", "batch"])
def test_nodes_must_share_the_folder(tmp_path, words):
    undersampled(tmp_path / "a.h5")
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(helpers.free_port()), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    nodes = []
    for rank in "01":
        (tmp_path / rank / "out").mkdir(parents=True)
        options = {"cwd": tmp_path / rank, "env": {**os.environ, **place, "RANK": rank}, "stderr": subprocess.PIPE}
        nodes.append(subprocess.Popen([sys.executable, "-m", "recon", *words], text=True, **options))
    messages = "".join(node.communicate(timeout=200)[1] for node in nodes)
    assert [node.returncode for node in nodes] == [1, 1]
    assert "not the same folder on all nodes" in messages
