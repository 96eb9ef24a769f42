"""`recon sweep`: runs a grid of settings and seeds, each in a process and a folder of its own, and then the report."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from recon import distributed
from recon.commands import grid, parsers, report
from recon.config.node import Config, config_from, resolve_model
from recon.errors import ReconError, about, listed, printable
from recon.files import storage
from recon.files.local import write_json, write_text
from recon.results.reporting.runs import SWEEP
from recon.runtime.digests import digest
from recon.runtime.stopping import OUTCOME_FILE, SIGNALS

FINISHED = ".swept"  # This file holds a hash of the config under which its run has finished.
SLURM_SCRIPT = """#!/usr/bin/env bash
# One task for each run of a sweep. The last one to finish writes the report. Submitting it again goes on.
#SBATCH --array=0-{last}
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node={gpus}
#SBATCH --cpus-per-task={cpus}
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
cd {folder} || exit 1
exec {command} --task "$SLURM_ARRAY_TASK_ID"
"""


@dataclass(frozen=True)
class Run:
    method: str
    folder: Path
    words: list[str]  # its whole command line
    cfg: Config

    @property
    def stamp(self) -> str:
        """It does not depend on how the folder is spelt, or on where it has moved."""
        return digest({key: value for key, value in self.cfg.to_dict().items() if key != "OUTPUT_DIR"})

    @property
    def is_finished(self) -> bool:
        with suppress(OSError, ValueError):
            is_tested = any(self.folder.glob("test/*/scores.json"))
            return is_tested and (self.folder / FINISHED).read_text(encoding="utf-8") == self.stamp
        return False

    def outcome(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / OUTCOME_FILE).read_text(encoding="utf-8")))
        return {}


def main(args: argparse.Namespace) -> None:
    root, runs = _plan(args)
    if args.list:
        for number, run in enumerate(runs):
            state = "finished" if run.is_finished else run.outcome().get("outcome", "").replace("finished", "changed")
            print(printable(f"{number}  {run.folder}  {state or 'waiting'}"))
        return
    if args.task is not None and args.task >= len(runs):
        raise ReconError(f"--task {args.task}: this sweep has the runs 0 to {len(runs) - 1}")

    methods: dict[str, list[str]] = {}
    for run in runs:
        methods.setdefault(run.method, []).append(run.folder.relative_to(root).as_posix())
    write_json(root / SWEEP, {"methods": methods})
    if args.slurm:
        _write_slurm_script(
            root / "sweep.sh", runs, [word for word in args.words if word != "--slurm"], args.nproc_per_node
        )
        return
    _run_in_turn(runs if args.task is None else [runs[args.task]], args.nproc_per_node, is_task=args.task is not None)
    if all(run.is_finished for run in runs):
        report.main(parsers.report().parse([str(root.absolute()), "-o", str(root.absolute() / "report")]))


def _plan(args: argparse.Namespace) -> tuple[Path, list[Run]]:
    """Checks every run's config, so that a mistake in the last shows before the first has started."""
    seeds, shared = grid.before_overrides(args.seeds)
    varied = []
    for key, *words in args.vary:
        values, rest = grid.before_overrides(words)
        varied.append([key, *values])
        shared += rest
    shared = [*args.overrides, *shared]
    base = config_from(args.cfg, shared)
    if storage.is_remote(base.OUTPUT_DIR) or base.DRY_RUN:
        raise ReconError("a sweep needs a local or shared OUTPUT_DIR, and cannot be a DRY_RUN; try SOLVER.MAX_STEPS 1")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise ReconError("a sweep starts torchrun itself; run it plainly, with --nproc-per-node")
    root = Path(base.OUTPUT_DIR).expanduser()
    files = [f"--cfg={path}" for path in args.cfg]
    runs = []
    for point in grid.points(args.case, varied, grid.seeds_of(seeds) or [base.RNG_SEED]):
        folder = root / point.folder
        overrides = [*shared, *point.words, "OUTPUT_DIR", str(folder.absolute())]
        with about(point.method):
            cfg = config_from(args.cfg, overrides)
            if not cfg.TEST.ENABLE:
                raise ReconError("TEST.ENABLE is False, but a sweep compares the tests of its runs")
            if not cfg.TRAIN.CHECKPOINT_FILE_PATH and not cfg.TEST.CHECKPOINT_FILE_PATH:  # They may name the model.
                resolve_model(cfg)
        runs.append(Run(method=point.method, folder=folder, words=[*files, *overrides], cfg=cfg))
    return root, runs


def _write_slurm_script(path: Path, runs: list[Run], words: list[str], processes: int) -> None:
    script = SLURM_SCRIPT.format(
        last=len(runs) - 1,
        gpus=0 if all(run.cfg.DEVICE == "cpu" for run in runs) else processes,
        cpus=processes * (1 + max(run.cfg.DATA_LOADER.NUM_WORKERS for run in runs)),
        folder=shlex.quote(os.getcwd()),
        command=shlex.join([sys.executable, "-m", "recon", "sweep", *words]),
    )
    write_text(path, script)
    print(printable(f"Submit the {len(runs)} runs with: sbatch {shlex.quote(str(path))}"))


class Launcher:
    """Starts one run at a time, and passes any request to stop on to it."""

    def __init__(self, processes: int) -> None:
        launcher = distributed.torchrun_options(processes) if processes > 1 else []
        self.command = [sys.executable, *launcher, "-m", "recon"]
        self.signals: set[int] = set()
        self.child: subprocess.Popen[bytes] | None = None

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        self.signals.add(number)
        if self.child:
            self.child.terminate()

    def outcome_of(self, run: Run) -> dict[str, str]:
        """The launcher's status cannot tell it. A run that never got as far as starting leaves the last one."""
        before = run.outcome()
        self.child = subprocess.Popen([*self.command, *run.words])
        if self.signals:
            self.child.terminate()
        status = self.child.wait()
        outcome = run.outcome()
        if outcome != before and outcome.get("outcome") != "running":
            return outcome
        return {"outcome": "failed", "message": f"ended with the status {status}"}


def _run_in_turn(runs: list[Run], processes: int, is_task: bool) -> None:
    """A run that fails does not hold up the others. One that is suspended ends the sweep."""
    launcher = Launcher(processes)
    heard = [number for number in SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, launcher.on_signal) for number in heard}
    faults = []
    try:
        for number, run in enumerate(runs, 1):
            state = "has finished already" if run.is_finished else "starts"
            print(printable(f"Run {number} of {len(runs)} {state}: {run.folder}"), flush=True)
            if run.is_finished:
                continue
            outcome = launcher.outcome_of(run)
            if outcome.get("outcome") == "finished":
                write_text(run.folder / FINISHED, run.stamp)
            elif launcher.signals or outcome.get("outcome") == "suspended":
                _suspend(must_requeue=is_task and signal.SIGUSR1 in launcher.signals)
                return
            else:
                faults.append(f"{run.folder}: {outcome.get('message')}")
    finally:
        for heard_signal, handler in previous.items():
            signal.signal(heard_signal, handler)
    if faults:
        raise ReconError(listed(f"{len(faults)} run(s) failed; the same command tries them again:", faults))


def _suspend(must_requeue: bool) -> None:
    """Slurm sends USR1 before the time limit."""
    print("The sweep is suspended. The same command continues it.", flush=True)
    if must_requeue and (job := os.environ.get("SLURM_JOB_ID")):
        task = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
        # The last task's own number is also that of the whole array.
        subprocess.run(["scontrol", "requeue", task if "SLURM_ARRAY_JOB_ID" in os.environ else job], check=False)
