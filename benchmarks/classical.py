"""The methods without weights: their scores on real scans, and their time beside BART's and with more coils."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from speed import scan

import recon
from recon.metrics.quality import mean_scores, score_volume


def read(path, *names):
    with h5py.File(path) as file:
        return [torch.from_numpy(file[name][()]) for name in names]


def bart(kspace, sets, folder):
    """Times ecalib and 100 iterations of pics on [1, coil, H, W] k-space."""
    (folder / "k.hdr").write_text("# Dimensions\n{2} {3} 1 {1}\n".format(*kspace.shape))
    kspace.mT.contiguous().numpy().tofile(folder / "k.cfl")
    began = time.perf_counter()
    for command in (f"ecalib -m{sets} k maps", "pics -S -i 100 -R W:3:0:0.004 k maps x"):
        subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def ours(kspace, model, **options):
    began = time.perf_counter()
    recon.reconstruct(kspace, model, **options)
    return time.perf_counter() - began


def simulated(coils):
    kspace, _, mask, _ = scan(coils, 320, 320, "cpu")
    return kspace * mask


def quality(scans, full):
    targets = [read(full / name, "reconstruction_rss")[0] for name in scans]
    print("| Method |", " | ".join(scans), "| Mean |")
    for name in ("zero_filled", "grappa", "cg_sense", "tv", "l1_wavelet"):
        images = (recon.reconstruct(kspace, recon.load_model(name)) for kspace in scans.values())
        scores = list(map(score_volume, images, targets))
        cells = (f"{s['psnr']:.2f} / {s['ssim']:.3f}" for s in [*scores, mean_scores(scores)])
        print(f"| `{name}` |", " | ".join(cells), "|")


def beside_bart(scans, scratch):
    # BART's ecalib aborts on the five calibration lines of the smallest scan.
    wide = {name: kspace for name, kspace in scans.items() if kspace.shape[-1] > 100}
    for name, kspace in {**wide, "simulated 16×320×320": simulated(16)}.items():
        for sets in (1, 2):
            model = recon.load_model("l1_wavelet", sets=sets)
            times = np.median([(ours(kspace, model), bart(kspace, sets, scratch)) for _ in range(3)], 0)
            print(f"{name}, {sets} set(s): recon {times[0]:.2f} s, BART {times[1]:.2f} s", flush=True)


def growth_with_coils():
    model = recon.load_model("cg_sense")
    for coils in (8, 16, 32, 64):
        kspace = simulated(coils)
        times = np.median([(ours(kspace, model), ours(kspace, model, shortcuts=())) for _ in range(3)], 0)
        print(f"cg_sense, {coils}×320×320: {times[0]:.2f} s, and {times[1]:.2f} s without shortcuts", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="a folder with the undersampled r4/ and the fully sampled full/")
    folder = parser.parse_args().scans
    scans = {path.name: read(path, "kspace")[0] for path in sorted((folder / "r4").glob("*.h5"))}
    quality(scans, folder / "full")
    with tempfile.TemporaryDirectory() as scratch:
        beside_bart(scans, Path(scratch))
    growth_with_coils()


if __name__ == "__main__":
    main()
