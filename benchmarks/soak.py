"""Strikes a run with faults at random moments, and checks that it ends as an unbroken one does.

A first run keeps its two processes, and must end bit-identical. In a second, their number changes as well, and it must
agree to rounding. So must a third, on two nodes, of which one leaves and comes back again and again.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

STEPS_PER_EPOCH = 12
SETTINGS = """
    DEVICE cpu LOG_PERIOD 2 LOG_MODEL_INFO False TEST.ENABLE False DATA_LOADER.NUM_WORKERS 1
    SIMULATED.VOLUMES [12,3,1] SIMULATED.SLICES 3 SIMULATED.SIZES [32,40] SIMULATED.COILS [2] TRAIN.BATCH_SIZE 3
    MODEL.ARGS.steps 2 MODEL.ARGS.hidden_channels 8 TRAIN.CHECKPOINT_MINUTES 0.002 TRAIN.CHECKPOINT_KEEP 2
"""
# Small steps on a smooth loss keep rounding errors small. Under Adam they grow to a percent within 500 steps.
ROUNDING_SETTINGS = "SOLVER.OPTIMIZING_METHOD sgd SOLVER.BASE_LR 0.01 LOSS.NAMES l2"
MAX_ROUNDING = 1e-4
DISK_KIB = 32 * 1024


def wait_for(condition, seconds=300, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in vain")
        time.sleep(pause)
    return result


def records(folder):
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().split("\n")[:-1]]
    return []


def last_step(folder):
    return max((record["step"] for record in records(folder)), default=0)


def outcome(folder):
    with suppress(FileNotFoundError, json.JSONDecodeError):  # On a full disk it is rewritten in place.
        return json.loads((folder / "outcome.json").read_text())
    return {}


def ranks(launcher):
    """A launcher's workers by their global rank."""
    return {int(child.environ()["RANK"]): child for child in psutil.Process(launcher.pid).children()}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def with_a_small_disk(folder, kib):
    """The words before a command for which alone the folder is a file system of that size, and the working folder."""
    mount = f'mount -t tmpfs -o size={kib}k tmpfs "$0" && cd "$0" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]


class Run:
    """A run under torchrun. Each method in FAULTS strikes it once, and returns when the fault has had its effect."""

    def __init__(self, folder, log, words, rng):
        self.folder = folder
        self.log = log
        self.words = words
        self.rng = rng
        self.processes = 2
        self.launch()

    def launch(self):
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={self.processes}"]
        command += ["--max-restarts=1000", "-m", "recon", *self.words, "OUTPUT_DIR", self.folder]
        with self.log.open("a") as log:
            self.launcher = subprocess.Popen(
                command, stdout=log, stderr=log, env={**os.environ, "OMP_NUM_THREADS": "1"}
            )

    def strike(self, fault):
        """Afterwards the run is under way again, in a new attempt unless only a loader worker was hit."""
        attempt = outcome(self.folder)["attempt"]
        family = psutil.Process(self.launcher.pid).children(recursive=True)
        time.sleep(self.rng.uniform(0, 0.05))
        getattr(self, fault)()
        if fault == "kill_worker":
            assert outcome(self.folder)["attempt"] == attempt
            return
        wait_for(lambda: all(map(is_gone, family)), 60)
        if self.launcher.poll() is not None:
            self.launch()
        wait_for(lambda: outcome(self.folder).get("attempt") not in (None, attempt))

    def sigterm(self):
        self.launcher.send_signal(signal.SIGTERM)
        self._wait_until_suspended()

    def sigterm_in_save(self):
        saver = self._freeze_in_save()
        self.launcher.send_signal(signal.SIGTERM)
        saver.terminate()
        saver.resume()
        self._wait_until_suspended()

    def kill_rank(self):
        ranks(self.launcher)[self.rng.randrange(self.processes)].kill()

    def kill_in_save(self):
        self._freeze_in_save().kill()

    def kill_launcher(self):
        self.launcher.kill()
        self.launcher.wait()

    def kill_worker(self):
        """A worker that has handed in its last batch is not missed, so it may take several.

        The one that takes its place is spared, for a batch that ends two workers rightly ends the run.
        """
        rank = ranks(self.launcher)[0]
        before = self._replaced_workers()
        while self._replaced_workers() == before:
            missed_by = last_step(self.folder) + STEPS_PER_EPOCH
            with suppress(psutil.NoSuchProcess):
                wait_for(rank.children)[0].kill()
            wait_for(lambda step=missed_by: self._replaced_workers() > before or last_step(self.folder) > step)
        step = last_step(self.folder)
        wait_for(lambda: last_step(self.folder) > step + 2)

    def full_disk(self):
        assert shutil.disk_usage(self.folder).total <= DISK_KIB * 1024
        ballast = self.folder.with_name("ballast")

        def fill_until_failed():
            with suppress(OSError), ballast.open("ab", buffering=0) as file:  # Pruning frees room again and again.
                file.write(bytes(shutil.disk_usage(self.folder).free))
            ending = outcome(self.folder)
            return ending.get("outcome") == "failed" and ending["message"]

        message = wait_for(fill_until_failed)
        ballast.unlink()
        assert message.startswith(str(self.folder)), message
        assert "No space left" in message, message

    def change_processes(self):
        self.sigterm()
        self.processes = self.rng.choice([count for count in (1, 2, 3, 4) if count != self.processes])

    def _wait_until_suspended(self):
        self.launcher.wait(120)
        assert outcome(self.folder)["outcome"] == "suspended", outcome(self.folder)

    def _freeze_in_save(self):
        saver = ranks(self.launcher)[0]

        def is_saving():
            return any((self.folder / "checkpoints").glob(f".*.{saver.pid}.partial"))

        def freeze():
            if is_saving():
                saver.suspend()
                if is_saving():
                    return True
                saver.resume()
            return False

        wait_for(freeze, pause=0)
        return saver

    def _replaced_workers(self):
        return self.log.read_text().count("a new one takes its place")


FAULTS = ("sigterm", "sigterm_in_save", "kill_rank", "kill_in_save", "kill_launcher", "kill_worker", "full_disk")


def newest_checkpoint(folder):
    return max((folder / "checkpoints").glob("checkpoint_epoch_?????.pyth"))


def results(folder):
    """All that was logged but the timings."""
    timings = {"data_time", "step_time", "memory_mib", "eta"}
    return [{key: record[key] for key in record.keys() - timings} for record in records(folder)]


def assert_same_run(folder, reference):
    """The last and the best checkpoints are equal bit for bit, and so is all that was logged but the timings."""
    for name in (newest_checkpoint(reference).name, "best.pyth"):
        ours, theirs = (torch.load(run / "checkpoints" / name, weights_only=True) for run in (folder, reference))
        torch.testing.assert_close(ours["model_state"], theirs["model_state"], rtol=0, atol=0)
        torch.testing.assert_close(ours["optimizer_state"]["state"], theirs["optimizer_state"]["state"], rtol=0, atol=0)
        assert all(ours[key] == theirs[key] for key in ("epoch", "step", "best_score", "scaler_state"))
    assert results(folder) == results(reference)


def rounding_errors(folder, reference):
    """The last weights' difference over the way they have come, and the largest relative one of a loss or score."""

    def weights(path):
        return torch.cat([x.flatten() for x in torch.load(path, weights_only=True)["model_state"].values()])

    def logged(run):
        return torch.tensor([record.get("psnr") or record["loss"] for record in records(run)], dtype=torch.float64)

    assert [record["step"] for record in records(folder)] == [record["step"] for record in records(reference)]
    first = weights(reference / "checkpoints/checkpoint_epoch_00001.pyth")
    last = weights(newest_checkpoint(reference))
    in_weights = (weights(newest_checkpoint(folder)) - last).norm() / (last - first).norm()
    in_logs = (logged(folder) / logged(reference) - 1).abs().max()
    return float(in_weights), float(in_logs)


def soak(root, name, faults, rng):
    """The struck run lies on the small disk, and the unbroken one and the logs beside it. Returns how they compare."""
    is_exact = "change_processes" not in faults
    spare_epochs = 4  # A fault takes some steps to have its effect.
    words = [*SETTINGS.split(), "SOLVER.MAX_EPOCH", str(len(faults) + spare_epochs)]
    words += [] if is_exact else ROUNDING_SETTINGS.split()
    unbroken = Run(root / f"{name}_unbroken", root / f"{name}_unbroken.log", [*words, "TRAIN.CHECKPOINT_KEEP=0"], rng)
    assert unbroken.launcher.wait() == 0

    run = Run(root / "disk" / name, root / f"{name}.log", words, rng)
    try:
        for number, fault in enumerate(faults):
            moment = number * STEPS_PER_EPOCH + rng.randrange(1, STEPS_PER_EPOCH + 1)
            wait_for(lambda moment=moment: last_step(run.folder) >= moment)
            print(f"{fault} at step {last_step(run.folder)}, on {run.processes} process(es)", flush=True)
            run.strike(fault)
        assert run.launcher.wait(600) == 0
    finally:
        run.launcher.terminate()
        run.launcher.wait()
        shutil.copytree(run.folder, root / name)
    assert outcome(run.folder)["outcome"] == "finished"
    assert not list(run.folder.rglob("*.partial"))
    assert not list(run.folder.rglob("*.damaged"))
    assert "Traceback" not in (run.folder / "stdout.log").read_text()
    if is_exact:
        assert_same_run(run.folder, unbroken.folder)
        return "bit-identical"
    return within_rounding(run.folder, unbroken.folder)


def within_rounding(folder, reference):
    weights, logged = rounding_errors(folder, reference)
    assert weights < MAX_ROUNDING, (weights, logged)
    assert logged < MAX_ROUNDING, (weights, logged)
    return f"within {weights:.0e} in the weights, and {logged:.0e} in the logged values"


def cycled(kinds, count):
    return [kinds[number % len(kinds)] for number in range(count)]


def main():
    import nodes  # It builds on this module.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exact", type=int, default=160, help="faults of the run on two processes")
    parser.add_argument("--changing", type=int, default=40, help="of the other; half of them change the processes")
    parser.add_argument("--nodes", type=int, default=10, help="nodes that leave a third run and come back; needs root")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--root", type=Path, help="an empty folder for the runs and their logs")
    args = parser.parse_args()
    root = (args.root or Path(tempfile.mkdtemp(prefix="recon_soak_"))).resolve()
    disk = root / "disk"
    if not disk.is_mount():
        root.mkdir(parents=True, exist_ok=True)
        if args.nodes:
            print(f"nodes: {nodes.soak_nodes(root, cycled(nodes.FAULTS, args.nodes))}", flush=True)
        print(f"The runs and their logs are in {root}", flush=True)
        disk.mkdir(parents=True)
        again = [sys.executable, Path(__file__).resolve(), *sys.argv[1:], f"--root={root}"]
        sys.exit(subprocess.run([*with_a_small_disk(disk, DISK_KIB), *again]).returncode)

    rng = random.Random(args.seed)
    half_changes = [kind for fault in FAULTS for kind in ("change_processes", fault)]
    for name, faults in {"exact": cycled(FAULTS, args.exact), "changing": cycled(half_changes, args.changing)}.items():
        rng.shuffle(faults)
        if faults:
            print(f"{name}: {soak(root, name, faults, rng)}, after {dict(Counter(faults))}", flush=True)


if __name__ == "__main__":
    main()
