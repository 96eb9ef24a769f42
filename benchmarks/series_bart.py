"""BART on a series, with its settings tuned against the truth."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
PRIORS = {
    "tv": lambda weight, rho: f"-C5 -i200 -u{rho} -R T:1024:0:{weight} -R T:3:0:{weight / 4}",
    "low_rank": lambda weight, _: f"-i100 -e -b8 -R L:3:3:{weight}",
}


def write(path, array, axes):
    """`axes` are BART's numbers for those of the array."""
    sizes = np.ones(16, int)
    sizes[list(axes)] = array.shape
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n")
    array.transpose(np.argsort(axes)[::-1]).astype(np.complex64).tofile(path.with_suffix(".cfl"))


def read(path):
    """Without its axes of one, and with the others in reverse."""
    sizes = [int(size) for size in path.with_suffix(".hdr").read_text().splitlines()[1].split()]
    return np.fromfile(path.with_suffix(".cfl"), np.complex64).reshape(sizes[::-1]).squeeze()


def bart(command, folder):
    subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True, env=ONE_THREAD)


def calibrate(series, folder):
    """ESPIRiT on the mean over time. Returns the flags that `pics` needs for this sampling."""
    if series.trajectory is None:
        write(folder / "k", series.kspace, (3, 10, 0, 1))
        write(folder / "mean", series.kspace.sum(1) / (series.kspace != 0).sum(1).clip(1), (3, 0, 1))
        bart("ecalib -m1 mean maps", folder)
        return ""
    points = np.pad(series.trajectory, [(0, 0)] * 3 + [(0, 1)])
    write(folder / "k", series.kspace, (3, 10, 2, 1))
    write(folder / "t", points, (10, 2, 1, 0))
    write(folder / "all_k", series.kspace.reshape(len(series.kspace), -1, points.shape[2]), (3, 2, 1))
    write(folder / "all_t", points.reshape(-1, *points.shape[2:]), (2, 1, 0))
    bart("nufft -i -t -d{}:{}:1 all_t all_k gridded".format(*series.truth.shape[1:]), folder)
    bart("fft -u 3 gridded mean", folder)
    bart("ecalib -m1 mean maps", folder)
    return "-t t"


def reconstruct(series, prior, weight, rho):
    """The image at its best scale, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        began = time.perf_counter()
        bart(f"pics -w1 {calibrate(series, folder)} {PRIORS[prior](weight, rho)} k maps x", folder)
        seconds = time.perf_counter() - began
        image = np.abs(read(folder / "x")).swapaxes(1, 2)
    return image * (image * series.truth).sum() / (image * image).sum(), seconds


def tuned(series, cache, thoroughly):
    """The best run. The weight of the total variation doubles or halves as long as the heart gains.

    `thoroughly` does the same for ADMM's rho, and for the weight of the other prior.
    """
    runs = json.loads(cache.read_text()) if cache.exists() else {}

    def run(*setting):
        key = f"{series.name}: {setting}"
        if key not in runs:
            image, seconds = reconstruct(series, *setting)
            scores = {"heart": float(series.psnr(image)), "whole": float(series.psnr(image, whole=True))}
            runs[key] = scores | {"seconds": seconds, "setting": setting}
            cache.write_text(json.dumps(runs, indent=1))
        return runs[key]

    def climb(best, place):
        for factor in (2, 0.5):
            start = best
            while True:
                setting = list(best["setting"])
                setting[place] *= factor
                if (other := run(*setting))["heart"] < best["heart"] + 0.02:
                    break
                best = other
            if best is not start:
                break
        return best

    best = climb(run("tv", 0.004, 0.02), 1)
    others = [climb(best, 2), climb(run("low_rank", 0.002, 0), 1)] if thoroughly else []
    return max([best, *others], key=lambda each: each["heart"])
