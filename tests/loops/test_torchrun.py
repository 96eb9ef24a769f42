"""Real launches, with several processes."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path

import helpers
import nodes
import numpy as np
import psutil
import pytest
import soak
import torch
from helpers import RIM, ROOT, TINY, free_port, kspace, scores, stored, torchrun, torchrun_command, write_scan
from soak import is_gone, last_step, outcome, wait_for

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

ENDLESS = [*RIM, "SOLVER.MAX_EPOCH=100000", "TRAIN.CHECKPOINT_KEEP=2", "DATA_LOADER.NUM_WORKERS=1"]


@pytest.fixture
def spawn(tmp_path):
    started = []

    def spawn(command, **options):
        with (tmp_path / "launch.log").open("a") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, **options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()
    print((tmp_path / "launch.log").read_text()[-8000:])


@pytest.fixture
def uneven(tmp_path):
    """Volumes of 1, 9 and 2 slices and different widths, and a model with learned maps. One has a single coil."""
    for seed, (slices, coils, columns) in enumerate([(1, 1, 32), (9, 3, 37), (2, 2, 40)]):
        write_scan(tmp_path / f"data/{seed}.h5", slices=slices, coils=coils, columns=columns, seed=seed)
    data = [f"DATA.{split}={tmp_path / 'data'}" for split in ("TRAIN", "VAL", "TEST")]
    maps = ["MODEL.MAP_NET.ENABLE=True", "MODEL.MAP_NET.CHANNELS=2", "MODEL.MAP_NET.POOLS=1"]
    return [
        *RIM,
        *data,
        helpers.OVERLAP,
        *maps,
        "TRAIN.BATCH_SIZE=5",
        "SOLVER.OPTIMIZING_METHOD=sgd",
        "SOLVER.LR_POLICY=constant",
    ]


def assert_alike(folder, reference, data):
    torch.testing.assert_close(stored(folder)["model_state"], stored(reference)["model_state"], rtol=1e-4, atol=1e-6)
    for name, expected in scores(reference)["volumes"].items():
        saved = helpers.reference_scores(
            helpers.reconstruction(folder, name), helpers.read(data / name, "reconstruction_rss")
        )
        assert scores(folder)["volumes"][name] == pytest.approx(saved, rel=1e-8)
        assert scores(folder)["volumes"][name] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("processes", "micro_batch"), [(2, 0), (2, 1), (8, 0)])
def test_any_number_of_processes_gives_the_same_run(run, uneven, tmp_path, processes, micro_batch):
    run(*uneven, "SOLVER.MAX_EPOCH=1", out="many")  # the number of processes may also change on the way
    torchrun(processes, *uneven, "TRAIN.MICRO_BATCH_SIZE", micro_batch, "OUTPUT_DIR", tmp_path / "many")
    assert_alike(tmp_path / "many", run(*uneven), tmp_path / "data")


def test_faults_change_no_bit(tmp_path):
    faults = ["sigterm", "kill_in_save", "kill_worker", "kill_rank"]
    assert soak.soak(tmp_path, "run", faults, random.Random(1)) == "bit-identical"


def test_a_full_disk_and_a_changed_number_of_processes_change_only_the_rounding(tmp_path):
    helpers.skip_unless_mounting_works(tmp_path)
    (tmp_path / "disk").mkdir()
    code = "import soak, random, pathlib; "
    code += "print(soak.soak(pathlib.Path.cwd().parent, 'run', ['full_disk', 'change_processes'], random.Random(1)))"
    command = [*soak.with_a_small_disk(tmp_path / "disk", soak.DISK_KIB), sys.executable, "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "in the weights" in result.stdout, result.stderr


def test_two_nodes_recover_from_a_killed_rank(run, uneven, spawn, tmp_path):
    words, out = [*uneven, "SOLVER.MAX_EPOCH=12"], tmp_path / "nodes"
    launcher = ["--nnodes=2", "--max-restarts=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    agents = [
        spawn(torchrun_command(1, *words, "OUTPUT_DIR", out, launcher=[*launcher, "--local-addr=127.0.0.1"]))
        for _ in "ab"
    ]
    wait_for(lambda: last_step(out) >= 5)
    (soak.ranks(agents[0]) | soak.ranks(agents[1]))[1].kill()
    assert [agent.wait(300) for agent in agents] == [0, 0]
    assert "Resuming from" in (out / "stdout.log").read_text()
    assert outcome(out)["outcome"] == "finished"
    assert_alike(out, run(*words), tmp_path / "data")


def test_a_live_run_is_locked_and_ends_with_its_launcher(refused, spawn, tmp_path):
    out = tmp_path / "out"
    launcher = spawn(torchrun_command(2, *ENDLESS, "OUTPUT_DIR", out))
    wait_for(lambda: last_step(out))
    assert "another job is running" in refused(*ENDLESS)
    assert outcome(out)["outcome"] == "running"
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.send_signal(signal.SIGUSR1)  # Slurm's warning, which ends torchrun itself
    wait_for(lambda: all(map(is_gone, family)))
    assert outcome(out)["outcome"] == "suspended"
    assert stored(out)["step"] >= last_step(out)


def test_a_bad_sample_on_one_rank_is_reported_once(tmp_path):
    data = kspace(slices=2)
    data[1, 0, 0, 0] = np.inf
    with np.errstate(all="ignore"):
        path = write_scan(tmp_path / "a.h5", data)
    result = torchrun(2, *RIM, "DATA.TRAIN", path, "OUTPUT_DIR", tmp_path, check=False)
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.returncode
    assert "a.h5, slice 1" in line
    assert str(ROOT / "recon") not in result.stderr
    assert outcome(tmp_path)["message"] in line


def test_a_bug_on_one_rank_ends_a_rank_that_is_stuck(tmp_path):
    launcher = ["--standalone"]
    command = torchrun_command(2, "MODEL.MODEL_NAME=my_lab.BreaksOnRankOne", "OUTPUT_DIR", tmp_path, launcher=launcher)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "a bug on rank one" in result.stderr.partition("Root Cause")[2]
    assert "SIGKILL" not in result.stderr
    assert outcome(tmp_path)["message"] == "ZeroDivisionError on rank 1: a bug on rank one"


def test_the_slurm_script_requeues_a_warned_job(spawn, tmp_path):
    mocks = {
        "srun": '[ "$1" = --cpus-per-task=3 ] && shift && exec "$@"',
        "scontrol": f'[ "$1" = show ] && echo 127.0.0.1 || echo "$@" > {tmp_path}/asked',
    }
    for name, body in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n", "SLURM_JOB_NUM_NODES": "1", "NPROC_PER_NODE": "1"}
    slurm["SLURM_CPUS_PER_TASK"] = "3"
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, **slurm, "PATH": path, "RDZV_PORT": str(free_port()), "PET_LOCAL_ADDR": "127.0.0.1"}
    script = spawn(["bash", ROOT / "tools/slurm.sh", tmp_path / "out", *TINY, *ENDLESS], env=environment)
    wait_for(lambda: last_step(tmp_path / "out"))
    script.send_signal(signal.SIGUSR1)
    assert script.wait(120) == 0
    assert outcome(tmp_path / "out")["outcome"] == "suspended"
    assert (tmp_path / "asked").read_text() == "requeue 7\n"


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(
        ["cp", "-r", "recon", "configs", "setup.py", "pyproject.toml", "README.md", source], cwd=ROOT, check=True
    )
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", source]
    subprocess.run(install, check=True, capture_output=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", "-m", "recon"]
    result = subprocess.run(
        [*command, "--cfg", "demo.yaml", *TINY], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "git unknown" in result.stdout, result.stderr
    assert (tmp_path / "output/demo/test/simulated_4x/comparison.png").exists()


def test_every_model_and_option_on_two_processes(run, tmp_path):
    common = ["SOLVER.MAX_EPOCH=1", "SOLVER.OPTIMIZING_METHOD=sgd", "TRAIN.BATCH_SIZE=5", "TEST.ENABLE=False"]
    common += ["SIMULATED.SIZES=16", "MASK.CENTER_FRACTIONS=0.2", "DATA.VAL=[]"]  # the second batch has one slice
    runs = {name: helpers.named(name) for name in helpers.SMALL}
    runs["modl"] += ["BN.NORM_TYPE=sync_batchnorm", "MODEL.LOW_MEMORY=True", "SOLVER.BASE_LR=0.01"]
    runs["ssdu"] = [*runs["modl"], "SSDU.ENABLE=True", "DDP.TIMEOUT_MINUTES=2"]
    runs["precise"] = [*helpers.named("modl", steps=1, depth=1), "BN.USE_PRECISE_STATS=True", "SOLVER.BASE_LR=0"]
    runs["rim"] += ["DEBUG=True", "DDP.BUCKET_MB=1", "MULTIGRID.SHORT_CYCLE=True", "SOLVER.EMA_DECAY=0.5"]
    runs["varnet"] += ["SSDU.ENABLE=True", "DATA.VAL=simulated"]
    runs["half"] = [*RIM, "MODEL.FP16_ALLREDUCE=True", "SOLVER.BASE_LR=0.1"]
    lines = [[*TINY, *common, *words, f"OUTPUT_DIR={tmp_path / 'two' / name}"] for name, words in runs.items()]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    subprocess.run([*launch, ROOT / "tests/several_runs.py", json.dumps(lines)], check=True, timeout=400)
    for name, words in runs.items():
        one = run(*common, *words, "BN.NORM_TYPE=batchnorm", out=name)
        ours, expected = (
            torch.cat([x.flatten() for x in stored(out)["model_state"].values()])
            for out in (tmp_path / "two" / name, one)
        )
        error = (ours - expected).abs().max()
        assert (1e-7 < error < 1e-3) if name == "half" else error < 1e-5, name
    assert helpers.records(tmp_path / "two/varnet", "val") == [
        pytest.approx(helpers.records(tmp_path / "varnet", "val")[0])
    ]
    logs = [(tmp_path / f"two/rim/rank_{rank}.log").read_text() for rank in (0, 1)]
    assert [log.count(", slice ") for log in logs] == [4, 2]


OPTIONS = {
    "compile": ["MODEL.COMPILE=True"],
    "low memory": ["MODEL.LOW_MEMORY=True"],
    "workers": ["DATA_LOADER.NUM_WORKERS=1"],
    "average": ["SOLVER.EMA_DECAY=0.5"],
    "multigrid": ["MULTIGRID.SHORT_CYCLE=True", "MULTIGRID.SHORT_CYCLE_FACTORS=0.5"],
    "ssdu": ["SSDU.ENABLE=True", "SSDU.WHOLE_LINES=True"],
    "bf16": ["PRECISION=bf16"],
    "sync": ["BN.NORM_TYPE=sync_batchnorm"],
}
WITHOUT_EFFECT = {"compile", "low memory", "workers"}
# Each option is on in three of five runs, and in a sixth run none is.
TRIPLES = dict(zip(OPTIONS, combinations(range(5), 3), strict=False))
MIXES = [{name for name in OPTIONS if number in TRIPLES[name]} for number in range(6)]


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on the CPU")
def test_every_pair_of_options(tmp_path):
    """Each mix must train, and agree with itself under none of the options that change only the speed."""
    for a, b in combinations(OPTIONS, 2):
        assert len({(a in mix, b in mix) for mix in MIXES}) == 4
    common = [*TINY, *helpers.named("modl", depth=1), "SOLVER.OPTIMIZING_METHOD=sgd", "SOLVER.BASE_LR=0.01"]
    common += ["SOLVER.MAX_EPOCH=1", "SIMULATED.VOLUMES=[4,2,2]", "SIMULATED.SIZES=64", "DDP.TIMEOUT_MINUTES=5"]

    def folder(mix):
        return tmp_path / "_".join(["run", *sorted(mix)])

    def words(mix):
        return [*common, *(word for name in mix for word in OPTIONS[name]), f"OUTPUT_DIR={folder(mix)}"]

    mixes = {folder(each): each for mix in MIXES for each in (mix, mix - WITHOUT_EFFECT)}.values()
    untrained = [*common, "SOLVER.BASE_LR=0", f"OUTPUT_DIR={tmp_path / 'untrained'}"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    runs = json.dumps([untrained, *map(words, mixes)])
    subprocess.run([*launch, ROOT / "tests/several_runs.py", runs], check=True, timeout=900)

    def weights(run):
        state = stored(run)["model_state"]
        return torch.cat([x.flatten() for name, x in state.items() if name.endswith(("weight", "bias"))])

    start = weights(tmp_path / "untrained")
    for mix in MIXES:
        ours, plain = folder(mix), folder(mix - WITHOUT_EFFECT)
        tolerance = 0.1 if {"bf16", "compile"} <= mix else 1e-3  # The compiler rounds to bf16 in fewer places.
        assert helpers.relative_error(weights(ours) - start, weights(plain) - start) < tolerance, mix
        assert scores(ours)["mean"] == pytest.approx(scores(plain)["mean"], rel=tolerance), mix


def test_a_rank_whose_data_never_comes_does_not_keep_the_others_from_saving(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTS", str(tmp_path))
    words = ["MODEL.MODEL_NAME=my_lab.Eventful", "MASK.TYPE=my_lab.eventful_lines", "TEST.ENABLE=False"]
    (tmp_path / "stall").write_text("4")
    launcher = spawn(torchrun_command(2, *words, "OUTPUT_DIR", tmp_path / "out"))
    wait_for((tmp_path / "stalled").exists)
    launcher.terminate()
    launcher.wait(120)
    assert outcome(tmp_path / "out")["outcome"] == "suspended"
    assert stored(tmp_path / "out")["step"] == 2
    (tmp_path / "stall").unlink()
    for name in ("out", "unbroken"):
        torchrun(2, *words, "OUTPUT_DIR", tmp_path / name)
    soak.assert_same_run(tmp_path / "out", tmp_path / "unbroken")


def test_a_node_leaves_and_comes_back(tmp_path):
    try:
        with ExitStack() as stack:
            nodes.linked_nodes(stack, tmp_path)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this user may not link network namespaces")
    assert "in the weights" in nodes.soak_nodes(tmp_path, ["terminate"])
