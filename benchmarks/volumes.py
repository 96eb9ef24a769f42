"""3-D scans: beside BART, the cost of a large radial scan, and a 3-D network beside its 2-D form."""

import argparse
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import volume_scans as scans
from series import row

import recon

ROOT = Path(__file__).resolve().parent.parent
BOTH_PRIORS = [("patient03_study2_T2W", sampling) for sampling in ("caipi", "poisson", "spokes")]
WAVELETS = [("patient03_study2_T2W", "few spokes"), *(("patient12_study2_T1W", each) for each in ("caipi", "poisson"))]
LARGE = (160, 160, 160)
LARGE_SPOKES = 4000


def quality(args):
    """The PSNR inside the head, and the seconds on one core. BART's runs are kept in the folder."""
    torch.set_num_threads(1)
    row("Scan", "BART", *args.models)
    for case in BOTH_PRIORS + WAVELETS:
        scan = scans.scanned(args.data, *case)
        priors = scans.PRIORS if case in BOTH_PRIORS else ["wavelet"]
        cells = [scans.tuned_bart(scan, args.folder / "bart_runs.json", priors)]
        for model in map(recon.load_model, args.models):
            began = time.perf_counter()
            cells.append((scan.psnr(scan.reconstruct(model)), time.perf_counter() - began))
        row(scan.name, *("{:.2f}, {:.0f} s".format(*cell) for cell in cells))


def large(args):
    """The peak memory and the seconds of `recon reconstruct` on 160³ voxels."""
    truth = scans.brain(args.data, "patient03_study2_T1W", LARGE)
    trajectory = scans.spokes(LARGE_SPOKES, LARGE)
    row("Coils", "Model", "GiB", "Seconds", "PSNR")
    for coils in args.coils:
        path = args.folder / f"large_{coils}.npz"
        if not path.exists():
            images = torch.from_numpy(np.stack(list(scans.coil_images(truth, coils, np.random.default_rng(0)))))
            kspace = recon.physics.nufft(images, torch.from_numpy(trajectory))
            np.savez(path, kspace=kspace + scans.NOISE * torch.randn_like(kspace), trajectory=trajectory)
            del images, kspace
        for model in args.models:
            output = args.folder / f"large_{coils}_{model}.npy"
            words = [sys.executable, "-m", "recon", "reconstruct", path, "-m", model, "-o", output, "--overwrite"]
            began = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(words, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            psnr = scans.Scan("", kspace=None, truth=truth).psnr(np.load(output))
            row(str(coils), model, usage.ru_maxrss / 2**20, time.perf_counter() - began, psnr)


def training(args):
    """The test's PSNR of configs/volume_modl.yaml, and of the same network in 2-D on the same slabs."""
    row("Seed", "3-D", "2-D")
    for seed in range(3):
        scores = []
        for denoiser in ("temporal_norm_unet", "norm_unet"):
            folder = args.folder / f"{denoiser}_{seed}"
            words = [f"RNG_SEED={seed}", f"MODEL.ARGS.denoiser={denoiser}", f"OUTPUT_DIR={folder}"]
            command = [sys.executable, ROOT / "tools/run_net.py", "--cfg", ROOT / "configs/volume_modl.yaml", *words]
            subprocess.run(command, check=True, capture_output=True)
            scores.append(json.loads(next(folder.glob("test/*/scores.json")).read_text())["mean"]["psnr"])
        row(str(seed), *scores)


def main():
    parts = {part.__name__: part for part in (quality, large, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, help="the folder with anatomy/")
    parser.add_argument("--folder", type=Path, default="output/volumes", help="for what it makes on the way")
    parser.add_argument("--models", nargs="+", default=["l1_wavelet", "tv", "pretrained"])
    parser.add_argument("--coils", type=int, nargs="+", default=[16], help="of the large scan")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    parts[args.part](args)


if __name__ == "__main__":
    main()
