"""What the maps of trust are worth, and `pretrained` beside the methods without weights under mild sampling."""

import argparse
import logging
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from matplotlib.figure import Figure
from pretrained import equispaced, full_scans, inserted, scanner_patterns
from scipy import ndimage

import recon
from recon.physics import fftc, ifftc, rss
from recon.simulation import scanner
from recon.simulation.anatomy import brain
from recon.simulation.phantom import Canvas
from recon.simulation.volumes import acquire

PRETRAINED = recon.load_model("pretrained")
CLASSICAL = ("grappa", "l1_wavelet", "tv", "cg_sense", "zero_filled")
DISCS = 24  # for each scan at 8×, and a third as many at 4×
REPEATS = 24
MILD_SCANS = 200
NOISE_RANGE = (0.0006, 0.04)  # from the least that the simulator has


def timed(function, *args):
    began = time.perf_counter()
    return function(*args), time.perf_counter() - began


def body_of(image):
    return ndimage.binary_erosion(image > 0.2 * np.quantile(image, 0.99), iterations=2)


def single_discs(kspace, mask, count):
    """The rows, the columns and the kept shares of discs that go into the coil images one at a time."""
    images = ifftc(kspace)
    truth = rss(images)[0]
    plain = recon.reconstruct(kspace, PRETRAINED, mask)
    places = np.random.default_rng(1).permutation(np.argwhere(body_of(truth.numpy())))[:count]
    u, v = torch.arange(truth.shape[0])[:, None], torch.arange(truth.shape[1])
    kept = []
    for number, (row, column) in enumerate(places):
        disc = (u - row) ** 2 + (v - column) ** 2 <= 5
        change = 0.5 * (-1) ** number
        image = recon.reconstruct(fftc(images * (1 + change * disc)), PRETRAINED, mask)
        kept.append(float((image - plain)[0, disc].sum() / (change * truth[disc].sum())))
    return *places.T, np.array(kept)


def contrast(data):
    for rate, count in ((4, DISCS // 3), (8, DISCS)):
        told, true, times = [], [], []
        for name, kspace in full_scans(data).items():
            mask = equispaced(name, kspace, rate)[0]
            rows, columns, kept = single_discs(kspace, mask, count)
            _, once = timed(recon.reconstruct, kspace, PRETRAINED, mask)
            images, whole = timed(recon.reconstruct_images, kspace, PRETRAINED, "contrast_kept", mask)
            told += images["contrast_kept"][0, rows, columns].tolist()
            true += kept.tolist()
            times.append(whole / once)
        told, true = np.array(told), np.array(true)
        is_lost = true < 0.5
        print(
            f"| {rate}× | {len(true)} | {true.mean():.2f} | {told.mean():.2f} | {np.abs(told - true).mean():.3f} "
            f"| {np.corrcoef(told, true)[0, 1]:.2f} | {(told[is_lost] < 0.5).sum()} of {is_lost.sum()} "
            f"| {(told[~is_lost] < 0.5).sum()} of {(~is_lost).sum()} | {np.mean(times):.1f} |",
            flush=True,
        )


def lost_discs(data):
    """How many of the discs that the model card reports as lost are foretold."""
    told = []
    for name, kspace in full_scans(data).items():
        mask = equispaced(name, kspace, 8)[0]
        plain = recon.reconstruct_images(kspace, PRETRAINED, "contrast_kept", mask)
        for disc, sick, true in inserted(kspace):
            if (recon.reconstruct(sick, PRETRAINED, mask) - plain["image"])[0, disc].sum() / true < 0.5:
                told.append(plain["contrast_kept"][0, disc].mean())
    print("the map at the lost discs:", np.sort(told).round(2))


def noise(data):
    """Simulated scans without noise get it anew in each repetition. Its coils share it, and there is no noise scan."""
    for seed, (coils, rate, level) in enumerate([(8, 2, 0.03), (8, 4, 0.01), (12, 4, 0.04), (8, 8, 0.02)]):
        rng = np.random.default_rng(seed)
        clean = fftc(scanner._coil_images(rng, 0, coils, 96, 96))[None]
        mixing = np.eye(coils) + 0.15 * rng.standard_normal((coils, coils))
        mask = recon.masks.draw("equispaced_fraction", clean.shape, rate, seed=seed)
        draws = rng.standard_normal((REPEATS, coils, 96, 96, 2)).view(complex)[..., 0]
        scans = (clean + level * np.einsum("ab,nbhw->nahw", mixing, draws)).astype(np.complex64)
        variance = recon.reconstruct(scans, PRETRAINED, mask).var(0, ddof=1)
        scatter = np.sqrt(ndimage.uniform_filter(variance, 3))
        told = recon.reconstruct_images(scans[:1], PRETRAINED, "noise", mask)["noise"][0]
        ratio = (told / scatter)[body_of(np.linalg.norm(ifftc(clean[0]), axis=0))]
        print(f"| {coils} coils at {rate}× | {np.median(ratio):.2f} | {np.abs(ratio - 1).mean():.0%} |", flush=True)


def mild_scan(number):
    """Two thirds of the masks are a scanner's, with 24 calibration lines."""
    rng = np.random.default_rng(number)
    level = np.exp(rng.uniform(*np.log(NOISE_RANGE)))
    with patch.object(scanner, "NOISE_RANGES", {(level, 1.001 * level): 1}):
        kspace = scanner._full_kspace(rng, rng.uniform(-1, 1), rng.choice([4, 8, 8, 12, 16]), 48, rng.choice([96, 128]))
    kind = ("2×", "3×", "2×", "3×", 2, 3)[number % 6]
    if isinstance(kind, str):
        return torch.from_numpy(kspace)[None], scanner_patterns(*kspace.shape[1:])[kind]
    return torch.from_numpy(kspace)[None], recon.masks.draw("equispaced_fraction", kspace.shape, kind, seed=number)


def mild(data):
    """The lead over the best method without weights, with the blend and without it."""
    models = [PRETRAINED, *map(recon.load_model, ("pretrained_v2", *CLASSICAL))]
    scores = []
    for number in range(MILD_SCANS):
        kspace, mask = mild_scan(number)
        images = (recon.reconstruct(kspace, model, mask, shift_image=False) for model in models)
        scores.append([recon.metrics.psnr(image, rss(ifftc(kspace))) for image in images])
        if max(scores[-1][2:]) > scores[-1][0] + 0.1:
            print(f"scan {number}:", np.round(scores[-1], 2), flush=True)
    for name, own in zip(("pretrained", "pretrained_v2"), np.transpose(scores), strict=False):
        lead = own - np.max(scores, 1, initial=0, where=np.arange(len(models)) > 1)
        print(f"| `{name}` | {lead.mean():+.2f} | {lead.min():+.2f} | {(lead < -0.1).sum()} |")


def picture(data):
    """The model card's failure."""
    image = np.abs(brain(Canvas.whole(np.random.default_rng(3), (192, 192), 0.1), 1))
    kspace = torch.from_numpy(acquire(image, 0, 0, coils=6, noise=0.015).kspace[None, :, 0])
    mask = recon.masks.draw("equispaced_fraction", kspace.shape, 8, seed=0)
    plain = recon.reconstruct_images(kspace, PRETRAINED, "contrast_kept", mask)

    def with_disc(disc, sick, true):
        images = recon.reconstruct_images(sick, PRETRAINED, "error", mask)
        return (images["image"] - plain["image"])[0, disc].sum() / true, disc, rss(ifftc(sick))[0], images

    kept, disc, target, images = min((with_disc(*each) for each in inserted(kspace)), key=lambda each: each[0])
    white = target.quantile(0.999)
    panels = {
        "target, with a lesion": target / white,
        f"result at 8×: it keeps {kept:.0%}": images["image"][0] / white,
        "error ×5": 5 * images["error"][0] / white,
        "contrast_kept, 0 to 1": plain["contrast_kept"][0] * (plain["image"][0] > 0.1 * white),
    }
    figure = Figure(figsize=(10, 2.75), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(panel, cmap="gray", vmin=0, vmax=1)
        axes.scatter(*disc.nonzero().float().mean(0).flip(0), s=330, facecolors="none", edgecolors="orange")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(Path(__file__).parent.parent / "docs/failure.png", dpi=90)


if __name__ == "__main__":
    logging.getLogger("recon").setLevel(logging.ERROR)  # Many of these images are poor on purpose.
    parts = {part.__name__: part for part in (contrast, lost_discs, noise, mild, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.data)
