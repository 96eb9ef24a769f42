"""`recon reconstruct` on simulated exams of real sizes: its time, its memory, and what a second rank gains.

python benchmarks/exams.py coils|memory|ranks FOLDER
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

from recon.distributed import torchrun_options
from recon.formats.fastmri import write_volume
from recon.masks.masking import Masking
from recon.metrics import psnr
from recon.simulation.anatomy import brain, joint
from recon.simulation.phantom import Canvas
from recon.simulation.volumes import acquire
from recon.structures import Header, Origin, Sampling, Slice, Volume

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import helpers
import raw_files

ROUNDS = 3
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def reconstruct(scan, *words, start=("-m", "recon")):
    """The seconds that it takes on one thread, and what it prints."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, *start, "reconstruct", scan, "-o", "out", "-f", "h5", "--overwrite", *words]
    began = time.perf_counter()
    done = subprocess.run(command, env=environment, cwd=scan.parent, check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stdout


def write_exam(path, coils, slices, anatomy=joint, seed=0, noise=0.02):
    """640×368 at 4×, with a header that crops it to 320×320. Returns the target."""
    mask, _ = Masking("equispaced_fraction", ((4, 0.08),)).draw(0, (640, 368))
    images = [np.abs(anatomy(Canvas.whole(np.random.default_rng(seed), (320, 368), z / 10))) for z in range(slices)]
    scans = [acquire(image, seed, z / 10, coils, oversampling=2, noise=noise) for z, image in enumerate(images)]
    volume = Volume((slices, coils, 1, 640, 368), None, Origin(), Header(crop=(320, 320)), Sampling(undersampled=True))
    with h5py.File(path, "w") as file:
        write_volume(file, volume, ((Slice(scan.kspace * mask, mask=mask[None]), None) for scan in scans))
    return helpers.crop(np.stack([scan.target[0] for scan in scans]), 320, 320)


def by_coils(folder):
    """A file of one slice takes the start too, so a slice's own time is the step from one slice to three."""
    row("Coils", "Command", "Slice", "PSNR", "with `--compress 0`")
    for coils in (16, 32, 64):
        one, three = (folder / f"{coils}_coils_{count}.h5" for count in (1, 3))
        target = write_exam(one, coils, 1)
        write_exam(three, coils, 3)
        first, third = np.median([[reconstruct(scan)[0] for scan in (one, three)] for _ in range(ROUNDS)], 0)
        scores = [score(one, target)]
        reconstruct(one, "--compress", "0")
        scores.append(score(one, target))
        row(coils, f"{first:.1f}", f"{(third - first) / 2:.1f}", *(f"{each:.2f}" for each in scores))


def score(scan, target):
    return float(psnr(helpers.read(scan.parent / "out" / scan.name), target))


def peak_mib(scan, *words):
    start = ("-c", f"{PEAK}; from recon.cli import main; main()")
    return int(reconstruct(scan, *words, start=start)[1].split()[-1]) / 1024


def write_scan(folder, kind, slices=1, frames=1, partitions=1, coils=16, size=256):
    """Every slice, frame and partition is the same head. A 2-D scan is sampled at 2×."""
    image = np.abs(brain(Canvas.whole(np.random.default_rng(0), (size, size), 0)))
    plane = acquire(image, 0, 0, coils, noise=0.02).kspace[:, 0]
    acquired = helpers.line_mask(size, 2, 24) | (partitions > 1)
    weights = (1 / (1 + (np.arange(partitions) - partitions // 2) ** 2)).astype(np.float32)
    path = folder / f"{slices}_{frames}_{partitions}.{kind}"
    if kind == "cfl":
        space = (plane * acquired).transpose(1, 2, 0)[:, :, None] * weights[:, None]
        shape = (*space.shape, *[1] * 6, frames, 1, 1, slices)
        return helpers.write_cfl(path, np.broadcast_to(space.reshape(*space.shape, *[1] * 10), shape))
    lines = (
        (plane[..., y] * weights[z], {"y": y, "z": z, "slice": index, "position": index, "phase": frame})
        for y in np.flatnonzero(acquired)
        for index, frame, z in np.ndindex(slices, frames, partitions)
    )
    grid = (size, size, partitions)
    return (raw_files.write_ismrmrd if kind == "h5" else raw_files.write_twix)(path, lines, grid, grid)


def memory(folder):
    interpreter = peak_mib(write_scan(folder, "cfl", coils=2, size=32), "-m", "zero_filled")
    print(f"A tiny scan peaks at {interpreter:.0f} MiB, which counts as the interpreter.")
    row("Format", "3-D: file, peak, ratio", "4 and 40 slices", "4 and 40 frames")
    for kind in ("h5", "dat", "cfl"):
        cells = []
        for shapes in ([{"partitions": 96}], [{"slices": 4}, {"slices": 40}], [{"frames": 4}, {"frames": 40}]):
            peaks = []
            for shape in shapes:
                scan = write_scan(folder, kind, **shape)
                size = scan.stat().st_size / 2**20
                peaks.append(peak_mib(scan, "-m", "zero_filled") - interpreter)
                scan.unlink()
            cells.append(
                ", ".join(f"{x:.0f}" for x in peaks)
                if peaks[1:]
                else f"{size:.0f}, {peaks[0]:.0f}, {peaks[0] / size:.2f}"
            )
        row(kind, *cells)
    peaks = [peak_mib(write_scan(folder, "h5", frames=frames, coils=8)) - interpreter for frames in (2, 20)]
    print("pretrained on 2 and 20 frames of 8 coils: {:.0f} and {:.0f} MiB".format(*peaks))


def ranks(folder):
    row("Input", "One process", "Two ranks", "Speed-up")
    for name, files, slices in (("one_file", 1, 12), ("four_files", 4, 3)):
        (folder / name).mkdir(exist_ok=True)
        for number in range(files):
            write_exam(folder / name / f"{number}.h5", 16, slices, seed=number)
        one, _ = reconstruct(folder / name)
        two, _ = reconstruct(folder / name, start=(*torchrun_options(2), "-m", "recon"))
        row(name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("coils", "memory", "ranks"))
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    {"coils": by_coils, "memory": memory, "ranks": ranks}[args.part](args.folder)
