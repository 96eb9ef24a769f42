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
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from recon import checkpoint, distributed
from recon.builders import staleness
from recon.builders.result_folder import has_its_scores, sets_of_earlier_tests
from recon.commands import grid, parsers, report
from recon.config import roles
from recon.config.node import KEYS, Config, config_from, for_job, resolve_model
from recon.errors import ReconError, about, listed, printable, summarise
from recon.files import storage
from recon.files.local import write_json, write_text
from recon.files.mirror import Mirror
from recon.provenance import ledger
from recon.results.reporting.runs import SWEEP
from recon.runtime.stopping import OUTCOME_FILE, SIGNALS

FINISHED = ".swept"  # This file holds the stamp under which its run has finished.
BEGUN = ".swept_training"  # This one holds how the run was to be trained when it was last started.
REPORT = "report"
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

    @cached_property
    def stamp(self) -> str:
        return staleness.stamp_of_run(self.cfg)

    @property
    def is_finished(self) -> bool:
        with suppress(OSError, ValueError):
            stamp = self.stamp  # It is taken before the run starts, for its data may change while it runs.
            return has_its_scores(self.folder) and (self.folder / FINISHED).read_text(encoding="utf-8") == stamp
        return False

    @cached_property
    def training(self) -> dict[str, Any]:
        """All that its training depends on, but for its data. The run compares that itself."""
        return roles.training_settings(self.cfg.to_dict()) | staleness.other_inputs_of_training(self.cfg)

    def check_training(self) -> None:
        """A run that went on under other settings would be no repeat of the other seeds."""
        if not self.cfg.TRAIN.AUTO_RESUME or not any(checkpoint.folder_of(self.folder).glob("*.pyth")):
            return
        with suppress(OSError, json.JSONDecodeError):
            before = KEYS | json.loads((self.folder / BEGUN).read_bytes())
            keys = [key for key in before | self.training if roles.affects_training(key)]
            if changed := [key for key in keys if self.training.get(key) not in ("", before.get(key))]:
                raise ReconError(
                    f"{self.folder}: was trained before a change to {summarise(changed)}; "
                    "restore that, remove the folder, or give the sweep another OUTPUT_DIR"
                )

    def finish(self) -> None:
        if earlier := sets_of_earlier_tests(self.folder):
            aside = Mirror(str(self.folder)).set_aside(earlier, "earlier_test")
            print(printable(f"{summarise(earlier)} are no longer tested, and are now in {aside}"))
        write_text(self.folder / FINISHED, self.stamp)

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

    for run in runs:
        run.check_training()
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
        _report(root.absolute())


def _report(root: Path) -> None:
    """Its folder holds this report alone. One with anything of the user's in it is moved aside."""
    files = report.contents_of(parsers.report().parse([str(root), "-o", str(root / REPORT)]))
    present = [path for path in (root / REPORT).glob("[!.]*") if path in files or path.name.startswith("figure_")]
    if not all(ledger.is_own(path) or ledger.holds(path, files.get(path, b"")) for path in present):
        aside = Mirror(str(root)).set_aside([REPORT], "earlier_report")
        print(printable(f"The report had been edited, or was from another version; it is now in {aside}"))
    for path in filter(Path.exists, set(present) - files.keys()):
        ledger.remove(path)
    report.write(files)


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
            cfg = for_job(config_from(args.cfg, overrides))
            if not cfg.TEST.ENABLE:
                raise ReconError("TEST.ENABLE is False, but a sweep compares the tests of its runs")
            if not cfg.DATA.TEST:
                raise ReconError("DATA.TEST names no data, but a sweep compares the tests of its runs")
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
    ledger.write(path, script.encode())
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
            write_json(run.folder / BEGUN, run.training)
            outcome = launcher.outcome_of(run)
            if outcome.get("outcome") == "finished":
                run.finish()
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
