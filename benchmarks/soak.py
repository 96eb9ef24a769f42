"""Stops and kills a two-process run at random moments, and checks that it ends bit-identical to an unbroken one."""

import argparse
import json
import random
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

FAULTS = ("sigterm", "kill_rank", "kill_in_save", "sigterm_in_save", "kill_launcher")
STEPS_PER_EPOCH = 12
SETTINGS = """
    DEVICE cpu LOG_PERIOD 2 LOG_MODEL_INFO False TEST.ENABLE False DATA_LOADER.NUM_WORKERS 1
    SIMULATED.VOLUMES [12,3,1] SIMULATED.SLICES 3 SIMULATED.SIZES [32,40] SIMULATED.COILS [2] TRAIN.BATCH_SIZE 3
    MODEL.ARGS.steps 2 MODEL.ARGS.hidden_channels 8 TRAIN.CHECKPOINT_MINUTES 0.002 TRAIN.CHECKPOINT_KEEP 2
"""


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
    with suppress(FileNotFoundError):
        return json.loads((folder / "outcome.json").read_text())
    return {}


def ranks(launcher):
    """A launcher's workers by their global rank."""
    return {int(child.environ()["RANK"]): child for child in psutil.Process(launcher.pid).children()}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def launch(folder, epochs):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    command += ["--max-restarts=1000", "-m", "recon", *SETTINGS.split(), "SOLVER.MAX_EPOCH", epochs]
    with open(f"{folder}.log", "a") as log:
        return subprocess.Popen([*map(str, command), "OUTPUT_DIR", folder], stdout=log, stderr=log)


def assert_same_run(folder, reference):
    """The last and the best checkpoints are equal bit for bit, and so is all that was logged but the timings."""
    newest = max(path.name for path in (reference / "checkpoints").glob("checkpoint_epoch_?????.pyth"))
    for name in (newest, "best.pyth"):
        ours, theirs = (torch.load(run / "checkpoints" / name, weights_only=True) for run in (folder, reference))
        torch.testing.assert_close(ours["model_state"], theirs["model_state"], rtol=0, atol=0)
        torch.testing.assert_close(ours["optimizer_state"]["state"], theirs["optimizer_state"]["state"], rtol=0, atol=0)
        assert all(ours[key] == theirs[key] for key in ("epoch", "step", "best_score", "scaler_state"))
    timings = {"data_time", "step_time", "memory_mib", "eta"}
    ours, theirs = ([{k: r[k] for k in r.keys() - timings} for r in records(run)] for run in (folder, reference))
    assert ours == theirs


def strike(fault, launcher, folder, rng):
    """Applies a fault, and waits until every process of that attempt has gone."""
    workers = ranks(launcher)
    family = psutil.Process(launcher.pid).children(recursive=True)

    def is_saving():
        return any((folder / "checkpoints").glob(f".*.{workers[0].pid}.partial"))

    def freeze_in_save():
        if is_saving():
            workers[0].suspend()
            if is_saving():
                return True
            workers[0].resume()
        return False

    if fault.endswith("in_save"):
        wait_for(freeze_in_save, pause=0)
    else:
        time.sleep(rng.uniform(0, 0.05))
    if fault.startswith("sigterm"):
        launcher.send_signal(signal.SIGTERM)
        if fault.endswith("in_save"):
            workers[0].terminate()
            workers[0].resume()
        launcher.wait(120)
        assert outcome(folder)["outcome"] == "suspended", outcome(folder)
    elif fault == "kill_launcher":
        launcher.kill()
        launcher.wait()
    else:
        workers[0 if fault == "kill_in_save" else rng.randrange(2)].kill()
    wait_for(lambda: all(map(is_gone, family)), 60)


def soak(root, faults, seed):
    """Returns how often each fault was applied."""
    rng = random.Random(seed)
    epochs = len(faults) + 3
    reference, folder = root / "unbroken", root / "broken"
    assert launch(reference, epochs).wait() == 0
    moments = sorted(rng.randrange(2, (epochs - 3) * STEPS_PER_EPOCH) for _ in faults)
    launcher, attempt = launch(folder, epochs), None
    try:
        for fault, moment in zip(faults, moments, strict=True):
            wait_for(lambda old=attempt: outcome(folder).get("attempt") not in (None, old))
            attempt = outcome(folder)["attempt"]
            wait_for(lambda step=moment: last_step(folder) >= step)
            strike(fault, launcher, folder, rng)
            print(f"{fault} at step {last_step(folder)}", flush=True)
            if launcher.poll() is not None:
                launcher = launch(folder, epochs)
        assert launcher.wait(600) == 0
    finally:
        launcher.terminate()
        launcher.wait()
    assert outcome(folder)["outcome"] == "finished"
    assert not list(folder.rglob("*.partial")) and not list(folder.rglob("*.damaged"))
    assert_same_run(folder, reference)
    return Counter(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    plan = [FAULTS[number % len(FAULTS)] for number in range(args.faults)]
    random.Random(args.seed).shuffle(plan)
    root = Path(tempfile.mkdtemp(prefix="recon_soak_"))
    print(f"The runs and their logs are in {root}")
    print(f"Bit-identical after {dict(soak(root, plan, args.seed))}")
