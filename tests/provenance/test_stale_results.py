"""After any change to an input, a command gives what a fresh one would, or refuses. After none, it does nothing."""

import importlib
import itertools
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import helpers
import nibabel
import numpy as np
import pytest
import torch
from helpers import RIM, TINY, kspace, records, scores, write, write_scan
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import recon
from recon import cli

SMALL = {"steps": 1, "hidden_channels": 4}


@dataclass(frozen=True)
class Inputs:
    """Each number picks a version of one input. All versions have the same names and sizes."""

    training: int = 0
    content: int = 0
    labels: int = 0
    option: int = 0
    weights: int = 0

    def lay_out(self, folder):
        write_scan(folder / "train/a.h5", coils=2, seed=50 + self.training)
        write_scan(folder / "scans/a.h5", coils=2, seed=self.content)
        classes = np.uint8(np.indices((2, 24, 32))[2] > 8 + self.labels)
        write(folder / "labels/a.h5", labels=classes)
        (folder / "nifti").mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(helpers.rss(kspace(seed=self.content)).T, np.eye(4)), folder / "nifti/a.nii")
        torch.manual_seed(self.weights)
        torch.save(recon.load_model("rim", **SMALL).state_dict(), folder / "weights.pt")


def words_of(command, inputs, out):
    sets = [f"--set={name}={value}" for name, value in SMALL.items()]
    model = [*TINY, "MODEL.MODEL_NAME=rim", *(f"MODEL.ARGS.{name}={value}" for name, value in SMALL.items())]
    tested = [*model, "DATA.TEST=scans", "TEST.REGIONS=labels", f"OUTPUT_DIR={out}"]
    trained = [*tested, "DATA.TRAIN=train", "TRAIN.CHECKPOINT_FILE_PATH=weights.pt", "SOLVER.MAX_EPOCH=1"]
    trained.append(f"SOLVER.BASE_LR={1 + inputs.option}e-2")
    return {
        "rewrite": ["prepare", "rewrite", "scans", out, f"--compress={2 - inputs.option % 2}"],
        "simulate": ["prepare", "simulate", "nifti", out, "--labels=labels", f"--noise={inputs.option / 100}"],
        "reconstruct": ["reconstruct", "scans", "-o", out, "-m", "weights.pt", "--model-name=rim", *sets]
        + ["--device=cpu", f"--compress={2 - inputs.option % 2}"],
        "test": [
            *tested,
            "TRAIN.ENABLE=False",
            "TEST.CHECKPOINT_FILE_PATH=weights.pt",
            f"INPUT.MAP_TAPER={inputs.option}",
        ],
        "run": trained,
        "sweep": ["sweep", *trained],
    }[command]


def succeeds(command, inputs, out):
    try:
        cli.main(words_of(command, inputs, out))
    except SystemExit as stop:
        assert stop.code == 1
        return False
    return True


def result_files(folder):
    paths = [*folder.rglob("*.h5"), *folder.rglob("scores.json"), *folder.rglob("*.pyth"), *folder.rglob("tables.*")]
    return [path for path in sorted(paths) if "earlier_" not in str(path.relative_to(folder))]


def results_in(folder):
    found = {}
    for path in result_files(folder):
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                found[path.relative_to(folder)] = {name: np.array(data[()]).tobytes() for name, data in file.items()}
        elif path.suffix == ".json":
            found[path.relative_to(folder)] = path.read_text()
    assert found
    return found


def check_a_change(command, changed, version, monkeypatch):
    with tempfile.TemporaryDirectory() as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        before, after = Inputs(), replace(Inputs(), **{changed: version})
        before.lay_out(Path())
        assert succeeds(command, before, "out")
        times = {path: path.stat().st_mtime_ns for path in result_files(Path("out"))}
        before.lay_out(Path())  # The same content is written anew.
        assert succeeds(command, before, "out")
        assert {path: path.stat().st_mtime_ns for path in result_files(Path("out"))} == times

        first = results_in(Path("out"))
        after.lay_out(Path())
        if succeeds(command, after, "out"):
            assert succeeds(command, after, "fresh")
            assert results_in(Path("out")) == results_in(Path("fresh"))
        else:
            assert results_in(Path("out")) == first


CHANGES = st.sampled_from(list(vars(Inputs())))
REUSES_FIXTURES = [HealthCheck.function_scoped_fixture]


@pytest.mark.matrix
@pytest.mark.parametrize("command", ["rewrite", "simulate", "reconstruct", "test", "run"])
@settings(max_examples=10, suppress_health_check=REUSES_FIXTURES)
@given(changed=CHANGES, version=st.integers(1, 3))
def test_a_changed_input_gives_a_fresh_result_or_a_refusal(command, changed, version, monkeypatch):
    check_a_change(command, changed, version, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("changed", vars(Inputs()))
@settings(max_examples=1, suppress_health_check=REUSES_FIXTURES)
@given(version=st.integers(1, 3))
def test_the_same_holds_for_a_sweep(changed, version, monkeypatch):
    check_a_change("sweep", changed, version, monkeypatch)


def test_prepare_keeps_no_file_of_another_source(tool, tmp_path):
    write_scan(tmp_path / "P1/scan.h5", seed=0)
    write_scan(tmp_path / "P2/scan.h5", seed=2)
    tool("prepare", "rewrite", "P1", "prep")
    assert "was not made from it" in tool("prepare", "rewrite", "P2", "prep", fails=True)


def test_prepared_data_that_was_copied_without_its_notes_still_counts(tool, tmp_path):
    tool("prepare", "rewrite", write_scan(tmp_path / "a.h5"), "prep")
    shutil.copytree("prep", "copy", ignore=shutil.ignore_patterns(".*"))
    assert "already there" in tool("prepare", "rewrite", "a.h5", "copy")


def test_a_resume_refuses_changed_training_data(run, refused, tmp_path):
    words = [*RIM, "DATA.TRAIN", write_scan(tmp_path / "a.h5", slices=3)]
    run(*words, "SOLVER.MAX_EPOCH=1")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["kspace"][0, 0, 0, 0] = 0
    assert "of a.h5 in DATA.TRAIN have changed" in refused(*words)


def test_a_resume_refuses_another_simulator(run, refused):
    run(*RIM, "SOLVER.MAX_EPOCH=1", "TEST.ENABLE=False")
    assert "have changed" in refused(*RIM, "SIMULATED.KIND=varied")


def test_a_resume_takes_moved_data_and_a_table_with_more_rows(run, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("file,label\na,tear\n")
    words = [*RIM, "MODEL.CLASSIFICATION.CLASSES=none,tear", "LABELS.CLASSIFICATION", table, "DATA.TRAIN"]
    run(*words, write_scan(tmp_path / "here/a.h5"), "SOLVER.MAX_EPOCH=1")
    table.write_text("file,label\nb,none\na,tear\n")
    assert helpers.stored(run(*words, shutil.move(tmp_path / "here", tmp_path / "there")))["epoch"] == 2


def test_changed_validation_labels_replace_the_best_checkpoint(run, tmp_path):
    def label(value):
        write(tmp_path / "labels/v.h5", labels=np.uint8(np.indices((2, 24, 32))[2] > value))

    write(tmp_path / "labels/t.h5", labels=np.ones((2, 24, 32), np.uint8))
    words = [*RIM, "MODEL.SEGMENTATION.CLASSES=none,tear", "LABELS.SEGMENTATION", tmp_path / "labels"]
    words += ["DATA.TRAIN", write_scan(tmp_path / "t.h5"), "DATA.VAL", write_scan(tmp_path / "v.h5", seed=4)]
    label(0)
    run(*words, "SOLVER.MAX_EPOCH=3", "SOLVER.BASE_LR=0.05", "TEST.ENABLE=False")
    label(30)
    out = run(*words, "SOLVER.MAX_EPOCH=4", "TEST.ENABLE=False")
    *earlier, last = (record["dice"] for record in records(out, "val"))
    assert last < max(earlier)
    assert helpers.stored(out, "best.pyth")["epoch"] == 4


def test_a_test_shows_no_set_of_other_weights(run):
    run(*RIM, "SOLVER.MAX_EPOCH=1", "TEST.MASK.ACCELERATIONS=2,4", "DATA.VAL=[]")
    out = run(*RIM, "DATA.VAL=[]")
    assert [path.name for path in (out / "test").iterdir()] == ["simulated_4x"]


MODULES = itertools.count()
CODE = """import my_lab
from {helper} import gain
SETTING = {setting}
TABLE = {{}}
TABLE["entry"] = {entry}

class Net(my_lab.MyNet):  # {comment}
    def forward(self, y):
        estimate = super().forward(y)
        return type(estimate)((gain() * TABLE["entry"] * self.factor * estimate.iterates[-1],))

Net.factor = {factor}
"""


@pytest.mark.parametrize(
    ("edit", "counts"), [("gain", True), ("entry", True), ("factor", True), ("setting", False), ("comment", False)]
)
def test_only_the_code_that_a_model_rests_on_counts(run, refused, tmp_path, monkeypatch, edit, counts):
    name = f"lab_{next(MODULES)}"

    def save(gain=1, **values):
        values = {"setting": 1, "entry": 1, "factor": 1, "comment": 1} | values
        (tmp_path / f"{name}_helper.py").write_text(f"def gain():\n    return {gain}\n")
        (tmp_path / f"{name}.py").write_text(CODE.format(helper=f"{name}_helper", **values))
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    words = [f"MODEL.MODEL_NAME={name}.Net", "SOLVER.MAX_STEPS=1"]
    save()
    out = run(*words)
    save(**{edit: 2})
    if counts:
        assert "your code" in refused(*words)
    else:
        assert not list(run(*words).glob("earlier_*"))
        assert scores(out)


SWEEP = ["sweep", *TINY, *RIM, "OUTPUT_DIR=s", "SOLVER.MAX_EPOCH=1", "DATA.TEST=scans"]


@pytest.mark.slow
def test_a_finished_sweep_takes_new_test_files_and_drops_old_sets(tool, tmp_path):
    write_scan(tmp_path / "scans/a.h5")
    tool(*SWEEP, "TEST.MASK.ACCELERATIONS=2,4")
    write_scan(tmp_path / "scans/b.h5", seed=2)
    tool(*SWEEP, "TEST.MASK.ACCELERATIONS=2,4")
    assert "| run | 1 | 2 |" in (tmp_path / "s/report/tables.md").read_text()
    tool(*SWEEP, "TEST.MASK.ACCELERATIONS=4")
    assert "scans_2x" not in (tmp_path / "s/report/tables.md").read_text()
    assert not list((tmp_path / "s/report").glob("*2x*"))


@pytest.mark.slow
def test_a_sweep_averages_no_unlike_seeds(tool, tmp_path):
    write_scan(tmp_path / "scans/a.h5")
    tool(*SWEEP)
    assert "SOLVER.BASE_LR" in tool(*SWEEP, "SOLVER.BASE_LR=0.1", "--seeds", "0", "1", fails=True)
    tool(*SWEEP, "SOLVER.BASE_LR=0.1", "--seeds", "1")
    (tmp_path / "s/sweep.json").write_text(json.dumps({"methods": {"run": ["run/seed_0", "run/seed_1"]}}))
    assert "differ in more than their seed" in tool("report", "s", fails=True)
