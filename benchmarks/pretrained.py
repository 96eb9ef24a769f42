"""The figures of the model card: `pretrained` beside the other methods on real scans, its error, and its speed."""

import argparse
import logging
import time
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from classical import read
from speed import scan

import recon
from recon.masks.lines import centre_lines
from recon.masks.masking import Masking, evaluation_seed
from recon.metrics.expected import calibration_scores
from recon.metrics.quality import mean_scores, score_volume
from recon.physics import fftc, ifftc, rss
from recon.simulation.volumes import acquire

MODELS = {name: recon.load_model(name) for name in ("l1_wavelet", "pretrained_v1", "pretrained")}
SHIPPED = ("pretrained_v1", "pretrained")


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


def psnr(kspace, model, mask):
    return score_volume(recon.reconstruct(kspace, model, mask), rss(ifftc(kspace)))["psnr"]


def equispaced(name, kspace, rate):
    """Two masks for a scan, with 0.32 / rate of the lines at the centre. At 2× there is only one."""
    seeds = [name] if rate == 2 else [name, 1]
    return [torch.from_numpy(recon.masks.draw("equispaced_fraction", kspace.shape, rate, seed=seed)) for seed in seeds]


def stored(data, models=SHIPPED, adapt_steps=0):
    """The scans of r4/, as they are."""
    paths = sorted((data / "scans/r4").glob("*.h5"))
    targets = [read(data / "scans/full" / path.name, "reconstruction_rss")[0] for path in paths]
    for name in models:
        began = time.perf_counter()
        images = [recon.reconstruct(recon.read(path), MODELS[name], adapt_steps=adapt_steps) for path in paths]
        row(f"{name}, in {time.perf_counter() - began:.0f} s", list(map(recon.metrics.score, images, targets)))


def adapted(data):
    stored(data, SHIPPED, adapt_steps=100)


def scanner_patterns(rows, columns):
    u, v = np.arange(rows)[:, None] - rows // 2, np.arange(columns)[None] - columns // 2
    centre, few_lines = centre_lines(columns, 24), centre_lines(columns, 8)
    block = centre_lines(rows, 24).T & centre
    half = (v % 2 == 0) | centre
    return {
        "2×": half,
        "3×": (v % 3 == 0) | centre,
        "4×": (v % 4 == 0) | centre,
        "3× with 8 calibration lines": (v % 3 == 0) | few_lines,
        "2×2": ((u % 2 == 0) & (v % 2 == 0)) | block,
        "CAIPI 2×2": ((u % 2 == 0) & ((v - u // 2) % 2 == 0)) | block,
        "partial Fourier 6/8": v >= -columns // 4,
        "the same at 2×": (v >= -columns // 4) & half,
        "asymmetric echo at 2×": (u >= -rows // 4) & half,
    }


def scanner(data):
    """The PSNR of `pretrained`, and its lead over the best method without weights."""
    knee = torch.from_numpy(np.load(data / "foreign/knee_1ch.npy").T.copy()).to(torch.complex64)[None, None]
    rivals = [recon.load_model(name) for name in ("l1_wavelet", "grappa", "zero_filled")]
    cells = {}
    for kspace in [*full_scans(data).values(), knee]:
        for title, mask in scanner_patterns(*kspace.shape[-2:]).items():
            ours = psnr(kspace, MODELS["pretrained"], mask)
            best = max(psnr(kspace, rival, mask) for rival in rivals)
            cells.setdefault(title, []).append(f"{ours:.1f} ({ours - best:+.1f})")
    for title, each in cells.items():
        print(f"| {title} |", " | ".join(each), "|")


def error(data):
    """How far the expected PSNR lies above the true one, and how well `error` ranks the places."""
    for model in SHIPPED:
        for rate in (2, 4, 8):
            excess, ranks = [], []
            for name, kspace in full_scans(data).items():
                target = rss(ifftc(kspace))
                for mask in equispaced(name, kspace, rate):
                    image, expected = with_error(kspace, MODELS[model], mask)
                    excess.append(recon.metrics.expected_psnr(image, expected) - score_volume(image, target)["psnr"])
                    ranks.append(calibration_scores(image, expected, target)["rank_correlation"])
            print(f"| {model}, {rate}× | {np.abs(excess).mean():.1f} | {max(excess):+.1f} | {np.mean(ranks):.2f} |")


def with_error(kspace, model, mask):
    images = recon.reconstruct_images(kspace, model, ["error"], mask)
    return images["image"], images["error"]


def sampling(data):
    scans = full_scans(data)
    for rate, fraction in ((6, 0.06), (8, 0.05)):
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


def inserted(kspace):
    """Discs five pixels across, half brighter or half darker than the tissue, at four places.

    Each comes with the k-space that holds it, and the sum of what it adds to the image.
    """
    rows, columns = kspace.shape[-2:]
    u, v = torch.arange(rows)[:, None] - rows // 2, torch.arange(columns) - columns // 2
    for a, b in ((0.1, 0.13), (-0.1, 0.09), (0.07, -0.14), (-0.09, -0.06)):
        disc = (u - round(a * rows)) ** 2 + (v - round(b * columns)) ** 2 <= 5
        for change in (0.5, -0.5):
            yield disc, fftc(ifftc(kspace) * (1 + change * disc)), change * rss(ifftc(kspace))[0, disc].sum()


def lost_lesions(data):
    """At 8×, for each disc that keeps under half of its contrast: how much `error` rises there, and how large it is."""
    kept, rises, covered = [], [], []
    for name, kspace in full_scans(data).items():
        run = partial(with_error, model=MODELS["pretrained"], mask=equispaced(name, kspace, 8)[0])
        plain, plain_error = run(kspace)
        for disc, sick, true in inserted(kspace):
            image, expected = run(sick)
            kept.append((image - plain)[0, disc].sum() / true)
            if kept[-1] < 0.5:
                rises.append(expected[0, disc].mean() / plain_error[0, disc].mean())
                covered.append(expected[0, disc].sum() / ((1 - kept[-1]) * true.abs()))
    print(f"at 8× {np.mean(kept):.0%} is kept, and {len(rises)} of {len(kept)} discs are lost")
    print("error there, over that without the disc:", np.sort(rises).round(2))
    print("error there, over the lost contrast:", np.sort(covered).round(2))


def speed(data):
    for coils in (16, 1):
        kspace, _, mask, _ = scan(coils, 320, 320, "cpu")
        times = {name: [] for name in SHIPPED}
        for name in 4 * SHIPPED:
            began = time.perf_counter()
            recon.reconstruct(kspace * mask, MODELS[name])
            times[name].append(time.perf_counter() - began)
        print(f"{coils}×320×320:", ", ".join(f"{name} {np.median(each[1:]):.2f} s" for name, each in times.items()))


if __name__ == "__main__":
    logging.getLogger("recon").setLevel(logging.ERROR)  # Many of these images are poor on purpose.
    functions = (stored, scanner, error, sampling, anatomy, lost_lesions, speed, adapted)
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.data)
