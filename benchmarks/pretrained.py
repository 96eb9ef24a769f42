"""The figures of the model card: `pretrained` beside l1_wavelet on real scans and on real anatomy, and its speed."""

import argparse
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import torch
from classical import bart, read
from speed import scan

import recon
from recon.masks.masking import Masking, evaluation_seed
from recon.metrics.quality import mean_scores, score_volume
from recon.physics import fftc, ifftc, rss
from recon.simulation.volumes import acquire

MODELS = {name: recon.load_model(name) for name in ("l1_wavelet", "pretrained")}


def cell(scores):
    return f"{scores['psnr']:.2f} / {scores['ssim']:.3f}"


def row(title, scores):
    print(f"| {title} |", " | ".join(map(cell, [*scores, mean_scores(scores)])), "|", flush=True)


def full_scans(data):
    return {path.name: read(path, "kspace")[0] for path in sorted((data / "scans/full").glob("*.h5"))}


def means(title, scans, kind, rate, fraction):
    masks = [Masking(kind, ((rate, fraction),)).draw(evaluation_seed(n), k.shape[-2:])[0] for n, k in scans.items()]
    cells = [
        mean_scores(
            score_volume(recon.reconstruct(k, model, m), rss(ifftc(k)))
            for k, m in zip(scans.values(), masks, strict=True)
        )
        for model in MODELS.values()
    ]
    print(f"| {title} | {np.mean([1 / m.mean() for m in masks]):.1f} |", " | ".join(map(cell, cells)), "|", flush=True)


def stored(data):
    """The scans of r4/, as they are, and then after adaptation."""
    paths = sorted((data / "scans/r4").glob("*.h5"))
    targets = [read(data / "scans/full" / path.name, "reconstruction_rss")[0] for path in paths]
    scans = [recon.read(path) for path in paths]
    methods = {name: (model, 0) for name, model in MODELS.items()} | {"adapted": (MODELS["pretrained"], 100)}
    for name, (model, steps) in methods.items():
        began = time.perf_counter()
        images = [recon.reconstruct(each, model, adapt_steps=steps) for each in scans]
        row(f"{name}, in {time.perf_counter() - began:.0f} s", list(map(recon.metrics.score, images, targets)))


def sampling(data):
    scans = full_scans(data)
    for rate, fraction in ((2, 0.16), (6, 0.06), (8, 0.05)):
        means("equispaced lines", scans, "equispaced_fraction", rate, fraction)
    means("random lines", scans, "random", 4, 0.08)
    for rate in (4, 8):
        means("Poisson disc", scans, "poisson", rate, 0.04)
    for name, kspace in scans.items():  # dropping a third of the field of view's width folds each head over
        images, width = ifftc(kspace), kspace.shape[-1] * 2 // 3
        wrapped = (torch.arange(kspace.shape[-1]) - (kspace.shape[-1] - width) // 2) % width
        scans[name] = fftc(images.new_zeros(*images.shape[:-1], width).index_add_(-1, wrapped, images))
    means("folded over, equispaced lines", scans, "equispaced_fraction", 4, 0.12)
    errors = [(recon.reconstruct(k, MODELS["pretrained"]) - rss(ifftc(k))).norm() / k.norm() for k in scans.values()]
    print(f"fully sampled: relative error {max(errors):.0e}")


def anatomy(data):
    scans = {}
    for seed, path in enumerate(sorted((data / "anatomy").glob("*.nii.gz"))):
        volume = nibabel.load(path).get_fdata(dtype=np.float32)
        image = volume[..., volume.shape[2] // 2].T / np.quantile(volume[volume > 0], 0.99)
        scans[path.name] = torch.from_numpy(acquire(image.copy(), seed, 0, coils=8, noise=0.015).kspace[None, :, 0])
    for rate, fraction in ((4, 0.08), (8, 0.04)):
        means("anatomy, equispaced lines", scans, "equispaced_fraction", rate, fraction)


def lesions(data):
    """Discs five pixels across, half brighter or half darker than the tissue, at four places in each brain."""
    kept = {name: [] for name in MODELS}
    for name, kspace in full_scans(data).items():
        mask = read(data / "scans/r4" / name, "mask")[0].bool()
        rows, columns = kspace.shape[-2:]
        u, v = torch.arange(rows)[:, None] - rows // 2, torch.arange(columns) - columns // 2
        plain = {key: recon.reconstruct(kspace, model, mask) for key, model in MODELS.items()}
        for a, b in ((0.1, 0.13), (-0.1, 0.09), (0.07, -0.14), (-0.09, -0.06)):
            disc = (u - round(a * rows)) ** 2 + (v - round(b * columns)) ** 2 <= 5
            for change in (0.5, -0.5):
                sick, true = fftc(ifftc(kspace) * (1 + change * disc)), change * rss(ifftc(kspace))[0, disc].sum()
                for key, model in MODELS.items():
                    kept[key].append((recon.reconstruct(sick, model, mask) - plain[key])[0, disc].sum() / true)
    for name, shares in kept.items():
        each = " | ".join(f"{part.mean():.0%}" for part in np.split(np.array(shares), 3))
        print(f"| {name} | {each} | {np.mean(shares):.0%} | {min(shares):.0%} |")


def speed(data):
    kspace, _, mask, _ = scan(16, 320, 320, "cpu")
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(3):
            began = time.perf_counter()
            recon.reconstruct(kspace * mask, MODELS["pretrained"])
            times.append((time.perf_counter() - began, bart(kspace * mask, 1, Path(scratch))))
    print("16×320×320: pretrained {:.2f} s, BART {:.2f} s".format(*np.median(times, 0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stored, sampling, anatomy, lesions, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.data)
