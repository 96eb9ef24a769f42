"""tools/slurm.sh under a Slurm of one node that the test starts itself, on the loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT, TINY, free_port, stored
from soak import assert_same_run, outcome, wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
pytestmark = [
    pytest.mark.cpu,
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)),
        reason="needs root, and Debian's munge, slurmctld, slurmd and slurm-client",
    ),
]

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""


@pytest.fixture
def slurm(monkeypatch):
    """Runs one of Slurm's commands, and returns what it prints."""

    def slurm(*words):
        return subprocess.run(list(map(str, words)), capture_output=True, text=True).stdout.strip()

    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short.
        host = socket.gethostname().partition(".")[0]
        Path(folder, "slurm.conf").write_text(
            SETTINGS.format(host=host, folder=folder, ports=[free_port() for _ in "ab"])
        )
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        slurm("mungekey", "--keyfile", f"{folder}/munge.key")
        munge = [f"--{name}={folder}/munge.{name.partition('-')[0]}" for name in ("socket", "key-file", "pid-file")]
        daemons = [subprocess.Popen(["munged", "--foreground", "--force", *munge, f"--seed-file={folder}/seed"])]
        try:
            wait_for(Path(folder, "munge.socket").exists, 30)
            daemons += [subprocess.Popen(words) for words in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"])]
            wait_for(lambda: "idle" in slurm("sinfo"), 60, pause=0.5)
            yield slurm
            slurm("scancel", "--partition=all")
            wait_for(lambda: not slurm("squeue", "--noheader"), 60, pause=0.5)  # else a step outlives its daemon
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_a_job_is_warned_pre_empted_and_terminated_and_loses_no_step(slurm, run, tmp_path, monkeypatch):
    words, out = ["MODEL.MODEL_NAME=my_lab.Pausing", "SOLVER.MAX_EPOCH=3"], tmp_path / "job"
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {"NPROC_PER_NODE": 1, "RDZV_PORT": free_port(), "PET_LOCAL_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("EVENTS", str(tmp_path))
    unbroken = run(*words)
    options = ["--parsable", "--gpus-per-node=0", "--cpus-per-task=2", f"--output={tmp_path}/slurm.log"]
    submit = ["sbatch", *options, ROOT / "tools/slurm.sh", out, *TINY, *words]

    (tmp_path / "pause").touch()
    job = slurm(*submit)
    events = [["scancel", "--batch", "--signal=USR1"], ["scontrol", "requeue"], ["scancel", "--full", "--signal=TERM"]]
    for step, event in enumerate(events, 1):
        wait_for((tmp_path / "paused").exists, 120)
        assert "CPUs=2 " in slurm("scontrol", "show", "step", f"{job}.0")
        slurm(*event, job)
        wait_for(lambda: outcome(out)["outcome"] != "running", 60)
        assert outcome(out)["outcome"] == "suspended"
        assert stored(out)["step"] == step
        (tmp_path / "paused").unlink()
    wait_for(lambda: not slurm("squeue", "--noheader"), 60, pause=0.5)
    assert "Restarts=2" in slurm("scontrol", "show", "job", job)

    (tmp_path / "pause").unlink()
    job = slurm(*submit)
    wait_for(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job), 120, pause=0.5)
    assert_same_run(out, unbroken)


def test_a_sweep_runs_as_an_array_whose_task_requeues_itself(slurm, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTS", str(tmp_path))
    cases = ["--case", "plain", "MODEL.MODEL_NAME=zero_filled", "--case", "net", "MODEL.MODEL_NAME=my_lab.Pausing"]
    tool("sweep", *TINY, "OUTPUT_DIR=s", *cases, "--slurm")
    (tmp_path / "pause").touch()
    job = slurm("sbatch", "--parsable", "s/sweep.sh")
    wait_for((tmp_path / "paused").exists, 120)
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_1")
    wait_for(lambda: outcome(tmp_path / "s/net/seed_0")["outcome"] == "suspended", 60)
    (tmp_path / "pause").unlink()
    wait_for((tmp_path / "s/report/report.html").exists, 180, pause=0.5)
    assert [slurm("scontrol", "show", "job", f"{job}_{task}").count("Restarts=1") for task in (0, 1)] == [0, 1]
