"""`recon sweep`, and the commands of docs/paper.md."""

import json
import re
import shlex
import signal
import subprocess
import sys

import helpers
import nibabel
import numpy as np
import pytest
from helpers import RIM, ROOT, TINY, ZERO_FILLED, oracle
from soak import wait_for

from recon.commands import grid


def test_the_grid():
    cases = [["Wide net", "MODEL.ARGS.width", "8"], ["../x"]]
    varied = [["MODEL.MODEL_NAME", "rim"], ["SOLVER.BASE_LR", "1e-3", "1e-2"], ["mask.accelerations", "[4,8]"]]
    points = grid.points(cases, varied, seeds=[3, 5, 3])
    assert len(points) == 8
    assert [point.words[-1] for point in points] == list("33335555")
    assert points[1] == grid.Point(
        method="Wide net, rim, BASE_LR=1e-2, accelerations=[4,8]",
        folder="Wide_net_rim_BASE_LR=1e-2_accelerations=_4_8/seed_3",
        words=[*cases[0][1:], *varied[0], "SOLVER.BASE_LR", "1e-2", *varied[2], "RNG_SEED", "3"],
    )
    assert points[2].folder.startswith("x_rim")


def test_overrides_may_follow_the_values_of_a_flag(tool):
    words = ["--vary", "MODEL.MODEL_NAME", "rim", "tv", "OUTPUT_DIR", "here", "--seeds", "0,1", "SOLVER.MAX_EPOCH=3"]
    assert tool("sweep", *words, "--list").splitlines()[-1] == "3  here/tv/seed_1  waiting"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--vary MODEL.MODEL_NAME rim unett", "did you mean unet"),
        ("MODEL.ARGS.steps 2 --vary MODEL.MODEL_NAME rim unet", "unet has no such option"),
        ("--vary SOLVER.BASE_LR", "needs values"),
        ("--vary SOLVER.BASE_LR 1 1", "needed twice"),
        ("--vary RNG_SEED 0 1", "give --seeds"),
        ("--vary LOG_PERIOD 1 --case a LOG_PERIOD 2", "varied twice"),
        ("--case MODEL.MODEL_NAME rim", "needs a name"),
        ("--seeds one", "whole numbers"),
        ("--seeds " + ",".join(map(str, range(1001))), "limit of 1,000"),
        ("--task 1", "runs 0 to 0"),
        ("TEST.ENABLE False", "compares the tests"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_shows_before_the_first_run(tool, tmp_path, words, expected):
    assert expected in tool("sweep", *words.split(), fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_commands_of_the_paper_page(tool, tmp_path):
    (tmp_path / "nifti").mkdir()
    for number in range(8):
        voxels = helpers.rss(helpers.kspace(seed=number)).T
        name = f"nifti/patient{number // 2}_{('T1', 'FLAIR')[number % 2]}.nii.gz"
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / name)
    block = re.search("```sh(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL)[1]
    commands = [shlex.split(line)[1:] for line in block.replace("\\\n", "").strip().splitlines()]
    assert len(commands) <= 6
    for words in commands:
        tool(*words, *(["SOLVER.MAX_EPOCH=1", "TENSORBOARD.ENABLE=False"] if words[0] == "sweep" else []))

    report = tmp_path / "output/comparison/report"
    rows = [line for line in (report / "tables.md").read_text().splitlines() if re.match(r"\| \S+ \| 2 \| 2 \|", line)]
    assert [row.split()[1] for row in rows] == ["U-Net", "RIM", "VarNet"] * 4  # at 4× and 8×, also in the foreground
    assert "The unit is the person" in (report / "tables.md").read_text()
    assert {path.name for path in report.glob("*.pdf")} == {"figure_test_4x.pdf", "figure_test_8x.pdf"}
    oracle("pdflatex", "-halt-on-error", "-interaction=batchmode", "table.tex", cwd=tmp_path)
    assert "test 8x, FLAIR" in oracle("pdftotext", "table.pdf", "-", cwd=tmp_path).replace("_", " ")
    assert "VarNet" in oracle("pdftotext", "figure.pdf", "-", cwd=tmp_path)
    assert (tmp_path / "rim.pyth").exists()


@pytest.mark.slow
@pytest.mark.cpu
def test_a_sweep_goes_on_where_it_stopped(tool, run, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTS", str(tmp_path))
    model = ["MODEL.MODEL_NAME", "my_lab.Pausing"]
    words = ["sweep", *TINY, "OUTPUT_DIR=s", "--case", "plain", *ZERO_FILLED, "--case", "net", *model]
    unbroken = run(*model)
    (tmp_path / "pause").touch()
    with subprocess.Popen([sys.executable, "-m", "recon", *words], stdout=subprocess.PIPE, text=True) as sweep:
        wait_for((tmp_path / "paused").exists, 120)
        sweep.send_signal(signal.SIGTERM)
        assert "The sweep is suspended" in sweep.communicate(timeout=120)[0]
        assert sweep.returncode == 0
    assert re.findall(r"\w+$", tool(*words, "--list"), re.MULTILINE) == ["finished", "suspended"]
    assert not (tmp_path / "s/report").exists()
    assert "not tested yet" in tool("report", "s", "-o", "early.md")

    (tmp_path / "pause").unlink()
    assert "Run 1 of 2 has finished already" in tool(*words)
    assert helpers.scores(tmp_path / "s/net/seed_0") == helpers.scores(unbroken)
    assert "starts" not in tool(*words)
    assert "| net | 1 |" in (tmp_path / "s/report/tables.md").read_text()
    assert tool(*words, "--seeds", "0", "TEST.METRICS=hfen", "--list").count("changed") == 2


@pytest.mark.slow
def test_a_failed_run_holds_up_no_other_and_torchrun_starts_them(tool, tmp_path):
    words = ["sweep", *TINY, *RIM, "OUTPUT_DIR=s", "--vary", "DATA.TEST", "nowhere", "simulated", "--nproc-per-node=2"]
    assert re.search(r"1 run\(s\) failed.*\n.*nowhere: no such file", tool(*words, fails=True))
    assert "2 process(es)" in next((tmp_path / "s/TEST=simulated/seed_0").glob("*.log")).read_text()
    assert not (tmp_path / "s/report").exists()


@pytest.mark.slow
def test_the_last_task_of_the_array_writes_the_report(tool, tmp_path, monkeypatch):
    name = "a $(touch x) 'b'"
    tool("sweep", *TINY, "OUTPUT_DIR=my sweep", "--case", name, *ZERO_FILLED, "--seeds", "0", "1", "--slurm")
    script = tmp_path / "my sweep/sweep.sh"
    assert "#SBATCH --array=0-1\n" in script.read_text()
    assert "--gpus-per-node=0" in script.read_text()
    for task in ("1", "0"):
        assert not (tmp_path / "my sweep/report").exists()
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        subprocess.run(["bash", script], cwd="/", check=True)
    assert list(json.loads((tmp_path / "my sweep/sweep.json").read_text())["methods"]) == [name]
    assert (tmp_path / "my sweep/report/report.html").exists()
    assert not (tmp_path / "x").exists()
