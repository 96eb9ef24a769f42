"""The loader beside a bare h5py loop, a run's time and memory as its data grows tenfold, and the time of a restart."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch

from recon.datasets.dataset import Dataset
from recon.formats.opening import open_volume
from recon.loader import global_batches, reading, to_device
from recon.masks.masking import Masking
from recon.simulation.phantom import Canvas, head
from recon.simulation.volumes import acquire


def write_volumes(folder, count, shape, crop):
    """One file under `count` names, so that all of it stays in the page cache."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    with h5py.File(folder / "0.h5", "w") as file:
        file["kspace"] = rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
        file["reconstruction_rss"] = rng.random((shape[0], *crop), np.float32)
    for number in range(1, count):
        os.link(folder / "0.h5", folder / f"{number}.h5")
    return sorted(folder.iterdir())


def loader(root, device):
    paths = write_volumes(root / "knee", 20, (16, 15, 640, 368), (320, 320))
    dataset = Dataset([open_volume(path, path.name) for path in paths], Masking("random", ((4, 0.08),)))
    batches = global_batches(dataset.volumes, 1, seed=0, epoch=0)

    def bare():
        for path in paths:
            with h5py.File(path) as file:
                for index in range(16):
                    for name in ("kspace", "reconstruction_rss"):
                        torch.from_numpy(file[name][index]).to(device)

    def ours(workers):
        with reading(partial(dataset.training_sample, epoch=0), dataset.volumes, batches, workers, device) as loaded:
            for share in loaded:
                to_device(share, device)

    loops = {"bare h5py": bare, "0 workers": partial(ours, 0), "2 workers": partial(ours, 2)}
    rates = {name: [] for name in loops}
    for _ in range(3):
        for name, loop in loops.items():
            began = time.perf_counter()
            loop()
            torch.get_device_module(device).synchronize()
            rates[name].append(len(batches) / (time.perf_counter() - began))
    for name in loops:
        rate = statistics.median(rates[name])
        print(f"{name}: {rate:.0f} slices/s, {rate / statistics.median(rates['bare h5py']):.0%}", flush=True)


def growth(root, device):
    for count in (10, 100):
        data = write_volumes(root / f"{count}", count, (8, 4, 128, 96), (64, 96))[0].parent
        words = [
            f"DATA.TRAIN={data}",
            f"DATA.TEST={data}",
            "DATA.VAL=[]",
            "DATA.ALLOW_OVERLAP=True",  # Only the times count.
            "SOLVER.MAX_EPOCH=1",
            f"DEVICE={device.type}",
        ]
        words += ["MODEL.ARGS.steps=2", "MODEL.ARGS.hidden_channels=8", f"OUTPUT_DIR={root}/out{count}"]
        for job, other in (("training", "TEST"), ("test", "TRAIN")):
            began = time.perf_counter()
            command = [sys.executable, "-m", "recon", *words, f"{other}.ENABLE=False"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(f"{job}, {count} volumes: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB")


def write_unlike_volumes(folder, count, seed=0):
    """Small simulated heads, each with noise of its own."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(seed)
    heads = [acquire(head(Canvas.whole(rng, (128, 96), 0)), 0, 0, 4, noise=0).kspace[:, 0] for _ in range(4)]
    for number in range(count):
        noise = rng.standard_normal((*np.shape(heads), 2), np.float32).view(np.complex64)[..., 0]
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["kspace"] = np.stack(heads) + 0.01 * noise


def restart(root, device, count=5000):
    """Seconds from the command to the line of its first step."""

    def start(title):
        words = [f"DATA.TRAIN={root / 'many'}", f"DEVICE={device.type}", "LOG_PERIOD=1", f"OUTPUT_DIR={root}/restarted"]
        command = [sys.executable, "-m", "recon", *words, "MODEL.ARGS.steps=2", "MODEL.ARGS.hidden_channels=8"]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            line = next(line for line in process.stdout if " loss " in line or line.startswith("error: "))
            print(f"{title}: {time.perf_counter() - began:.1f} s, to {line.strip()!r}", flush=True)
            process.terminate()
            process.communicate()

    write_unlike_volumes(root / "many", count)
    start(f"first start on {count} files")
    start("restart")
    write_unlike_volumes(root / "many", 1, seed=1)
    start("restart with one file replaced")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["growth", "loader", "restart"])
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            {"loader": loader, "growth": growth, "restart": restart}[part](Path(folder), args.device)
