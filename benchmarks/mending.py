"""How faulty scans fare: those with faults that can be mended, and those without a calibration region."""

import argparse
import itertools
import logging
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import faulty_scans
import h5py
import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import recon
from recon.formats import bart

SWAPS = {"quadrants", "rows", "columns"}
CASES = [
    faults
    for count in (1, 2)
    for faults in itertools.combinations(faulty_scans.FAULTS, count)
    if len(SWAPS & set(faults)) < 2
]
METHODS = ("zero_filled", "cg_sense", "l1_wavelet", "pretrained")


def faults(args):
    """Each clean scan, and the same with one or two faults."""
    counts = defaultdict(Counter)
    for seed in range(args.scans):
        clean = faulty_scans.clean_scan(seed)
        for case in ((), CASES[seed % len(CASES)], CASES[(seed + len(CASES) // 2) % len(CASES)]):
            outcome = faulty_scans.outcome(clean, case, seed)
            for row in ("faulty", " and ".join(case)) if case else ("clean",):
                counts[row][outcome] += 1
            if outcome == "wrong" or (outcome == "refused" and not case):
                print(f"{outcome}: scan {seed}, {faulty_scans.framing_of(seed)}, {len(clean)} coil(s), {case}")
    print("\n| Scans | Number | Right | Refused | Wrong |\n|---|---|---|---|---|")
    for row, count in counts.items():
        shares = " | ".join(f"{count[name] / count.total():.1%}" for name in ("right", "refused", "wrong"))
        print(f"| {row} | {count.total()} | {shares} |")


def lines_without_a_centre(columns, rate, seed):
    """Random lines that are denser near the centre. They hold the central one, and never more than three in a row."""
    rng = np.random.default_rng(seed)
    density = 1 / (1 + np.abs(np.arange(columns) - columns // 2) / (columns / 8))
    mask = np.arange(columns) == columns // 2
    for column in rng.choice(columns, columns, replace=False, p=density / density.sum()):
        trial = mask | (np.arange(columns) == column)
        if mask.sum() < columns / rate and np.convolve(trial, np.ones(4), "valid").max() < 4:
            mask = trial
    return mask


def bart_images(kspace, steps=(8, 10, 12, 14)):
    """Those of `nlinv` with one set and two, after so many steps."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cfl").write_bytes(kspace.transpose(0, 2, 1).astype(np.complex64).tobytes())
        Path(folder, "k.hdr").write_text("# Dimensions\n{1} {2} 1 {0}\n".format(*kspace.shape))
        for sets, count in itertools.product((1, 2), steps):
            subprocess.run(
                ["bart", "nlinv", f"-m{sets}", f"-i{count}", "k", "x"], cwd=folder, check=True, capture_output=True
            )
            yield np.abs(bart.read_array(Path(folder, "x.cfl")).squeeze())


def psnr_at_the_best_scale(image, target):
    image = image / image.max()
    return peak_signal_noise_ratio(target, image * (image * target).sum() / (image**2).sum(), data_range=target.max())


def no_calibration(args):
    print("| Scan | Rate | " + " | ".join(("`bart nlinv`, tuned", *METHODS)) + " |\n" + "|---" * 7 + "|")
    for path, rate in itertools.product(sorted(Path(args.data, "scans/full").glob("*.h5")), (2, 3, 4)):
        with h5py.File(path) as file:
            full, target = file["kspace"][()], file["reconstruction_rss"][0].astype(float)
        kspace = full * lines_without_a_centre(full.shape[-1], rate, seed=rate)
        ours = [recon.reconstruct(kspace, recon.load_model(name))[0] for name in METHODS]
        best = max(psnr_at_the_best_scale(image, target) for image in bart_images(kspace[0]))
        scores = [best, *(psnr_at_the_best_scale(image, target) for image in ours)]
        print(f"| {path.stem} | {rate}× | " + " | ".join(f"{score:.2f}" for score in scores) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("faults", "no_calibration"))
    parser.add_argument("data", nargs="?", help="the folder of public data, for no_calibration")
    parser.add_argument("--scans", type=int, default=1000)
    args = parser.parse_args()
    logging.getLogger("recon").setLevel(logging.ERROR)
    {"faults": faults, "no_calibration": no_calibration}[args.part](args)
