"""Frames and echoes together: beside BART, what they keep of time, the maps of T2*, and the cost."""

import argparse
import logging
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import series_bart
import series_scans as scans
import torch
from PIL import Image
from scipy import ndimage

import recon

PEOPLE = list(scans.VENTRICLES)
METHODS = {
    "frame by frame": "pretrained_v2",
    "low_rank": "low_rank",
    "temporal_tv": "temporal_tv",
    "pretrained": "pretrained",
}
BRAINS = ("patient03_study2_T2W", "patient12_study2_T1W", "patient04_study1_FLAIR")
LESION_PLACES = ((40, 40), (64, 90), (92, 56), (30, 78))


def row(*cells):
    print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells), "|", flush=True)


def timed(series, name):
    model = recon.load_model(name)
    began = time.perf_counter()
    return series.reconstruct(model), time.perf_counter() - began


def hearts(args):
    """PSNR where the heart moves / over the whole image, and the seconds. BART's runs are kept in --cache."""
    every = [scans.warped_heart(args.data, person, kind) for kind in ("lattice", "12x") for person in PEOPLE[:3]]
    every += [scans.drawn_heart(args.data, "cine_kt"), scans.warped_heart(args.data, PEOPLE[0], "spokes")]
    every += [scans.drawn_heart(args.data, "cine_spokes")]
    row("Series", "BART", *args.methods, "expected PSNR")
    for series in every:
        bart = series_bart.tuned(series, args.cache, thoroughly=series is every[0])
        cells = ["{heart:.2f} / {whole:.2f}, {seconds:.0f} s".format(**bart)]
        for name in args.methods:
            result, seconds = timed(series, METHODS[name])
            image = result["image"]
            cells.append(f"{series.psnr(image):.2f} / {series.psnr(image, whole=True):.2f}, {seconds:.1f} s")
        row(series.name, *cells, recon.metrics.expected_psnr(image, result["error"]) if "error" in result else "")


def ventricle_area(series, image):
    """At end-systole, with partial volumes: the blood's share of the pixels in and around the true cavity."""
    frame = 6
    truth = series.truth[frame][series.region]
    middle = truth[16:28, 16:28]
    blood, muscle = np.quantile(middle, 0.8), np.quantile(truth[8:36, 8:36], 0.15)
    labels, _ = ndimage.label(truth > (blood + muscle) / 2)
    cavity = ndimage.binary_dilation(labels == np.bincount(labels[16:28, 16:28].ravel())[1:].argmax() + 1, iterations=2)
    share = (image[frame][series.region] - muscle) / (blood - muscle)
    return np.clip(4 * share - 1.5, 0, 1)[cavity].sum()


def bolus(data, person, sampling):
    """A real heart at rest, whose left ventricle a contrast agent makes three times as bright."""
    image, place = scans.real_heart(data, person)
    rise = np.maximum(np.arange(scans.FRAMES) - 2, 0)[:, None, None] / 3
    blood = np.clip(16 - np.abs(place), 0, 1)
    still = scans.shrunk(np.stack([image, image * blood]))
    images = still[0] + 2 * (rise * np.exp(1 - rise)) ** 3 * still[1]
    return scans.scanned(person, images, sampling), still[1] > 0.6 * still[1].max()


def lesions_kept(data, person, sampling, name):
    """Discs five pixels across, each in one frame: the mean share of their contrast that the image has."""
    images = scans.beating(data, person, np.random.default_rng(1))
    rows, columns = np.mgrid[: scans.SIDE, : scans.SIDE]
    discs = np.zeros_like(images)
    for number, (down, across) in enumerate(LESION_PLACES):
        discs[2 + 4 * number] = np.hypot(rows - down, columns - across) < 2.6
    plain, changed = (
        timed(scans.scanned(person, images + gain * discs, sampling), name)[0]["image"] for gain in (0, 0.3)
    )
    return ((changed - plain) * discs).sum() / (0.3 * discs.sum())


def fidelity(args):
    """The area and the peak as errors in percent, and the lesions' contrast as a share."""
    row("Series", "Area", "Peak", "Lesions", "Lesions, frame by frame")
    for person, sampling in ((PEOPLE[0], "12x"), (PEOPLE[2], "lattice"), (PEOPLE[3], "12x"), (PEOPLE[4], "6x")):
        series = scans.warped_heart(args.data, person, sampling)
        area = ventricle_area(series, timed(series, "pretrained")[0]["image"]) / ventricle_area(series, series.truth)
        agent, blood = bolus(args.data, person, sampling)
        peak = timed(agent, "pretrained")[0]["image"][:, blood].mean(1).max() / agent.truth[:, blood].mean(1).max()
        kept = (lesions_kept(args.data, person, sampling, name) for name in ("pretrained", "pretrained_v2"))
        row(series.name, 100 * (area - 1), 100 * (peak - 1), *kept)


def maps(args):
    """The median error of T2* in percent, where a pixel without a fit counts as infinitely wrong."""
    names = "pretrained_v2", "low_rank", "pretrained"
    row("Series", *names)
    for brain in BRAINS:
        for sampling in ("6x", "lattice"):
            series, truth = scans.echoes(args.data, brain, sampling)
            images = (series.reconstruct(recon.load_model(name), ["complex"])["complex"] for name in names)
            errors = (np.abs(recon.fit(x, "t2star", scans.ECHO_TIMES)["T2starmap"] / truth - 1) for x in images)
            row(f"{brain}, {sampling}", *(100 * np.median(np.nan_to_num(x[truth > 0], nan=np.inf)) for x in errors))


def memory(args):
    """The peak of a process that reconstructs a file of N frames, in MiB."""
    one = scans.warped_heart(args.data, PEOPLE[0], "12x").kspace
    for repeats in (2, 8):
        path = args.cache.with_name(f"long_{repeats}.cfl")
        series_bart.write(path, np.tile(one, (1, repeats, 1, 1)), (3, 10, 0, 1))
        words = [sys.executable, "-m", "recon", "reconstruct", path, "-o", path.with_suffix(".npy"), "--overwrite"]
        subprocess.run(words, check=True, capture_output=True)
        row(f"{repeats * scans.FRAMES} frames", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)


def picture(args):
    """Side by side: the truth, frame by frame, temporal_tv and pretrained. End-systole lies above an x-t profile."""
    series = scans.warped_heart(args.data, PEOPLE[0], "12x")
    images = [
        series.truth,
        *(timed(series, name)[0]["image"] for name in ("pretrained_v2", "temporal_tv", "pretrained")),
    ]
    crops = [image[(..., *series.region)] for image in images]
    panels = [np.vstack([crop[6], 0 * crop[6, :1], np.tile(crop[:, 22], (2, 1))]) for crop in crops]
    grey = np.hstack([np.pad(panel, ((0, 0), (0, 1))) for panel in panels])[:, :-1] / crops[0].max()
    image = Image.fromarray((255 * grey.clip(0, 1)).astype(np.uint8))
    image.resize((5 * image.width, 5 * image.height), Image.Resampling.BICUBIC).save(args.output)


def main():
    parts = {part.__name__: part for part in (hearts, fidelity, maps, memory, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, help="the folder with series/ and anatomy/")
    parser.add_argument("--cache", type=Path, default="output/bart_runs.json")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--output", type=Path, default="docs/series.png")
    args = parser.parse_args()
    args.cache.parent.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    parts[args.part](args)


if __name__ == "__main__":
    main()
