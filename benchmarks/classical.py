"""The methods without weights on real scans, and the time of l1_wavelet beside BART's at equal iterations."""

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


def ours(kspace, sets):
    model, began = recon.load_model("l1_wavelet", sets=sets), time.perf_counter()
    recon.reconstruct(kspace, model)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="a folder with the undersampled r4/ and the fully sampled full/")
    folder = parser.parse_args().scans
    scans = {path.name: read(path, "kspace")[0] for path in sorted((folder / "r4").glob("*.h5"))}
    print("| Method |", " | ".join(scans), "| Mean |")
    for name in ("zero_filled", "grappa", "cg_sense", "tv", "l1_wavelet"):
        targets = (read(folder / "full" / file, "reconstruction_rss")[0] for file in scans)
        scores = list(
            map(score_volume, (recon.reconstruct(k, recon.load_model(name)) for k in scans.values()), targets)
        )
        cells = (f"{s['psnr']:.2f} / {s['ssim']:.3f}" for s in [*scores, mean_scores(scores)])
        print(f"| `{name}` |", " | ".join(cells), "|")

    kspace, _, mask, _ = scan(16, 320, 320, "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        # BART's ecalib aborts on the five calibration lines of the smallest scan.
        wide = {name: data for name, data in scans.items() if data.shape[-1] > 100}
        for name, data in {**wide, "simulated 16×320×320": kspace * mask}.items():
            for sets in (1, 2):
                times = np.median([(ours(data, sets), bart(data, sets, Path(scratch))) for _ in range(3)], 0)
                print(f"{name}, {sets} set(s): recon {times[0]:.2f} s, BART {times[1]:.2f} s", flush=True)


if __name__ == "__main__":
    main()
