"""Radial and spiral scans beside BART: the quality on resampled scans, the error on held-out spokes, and the time."""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy import ndimage

import recon
from recon.formats.bart import read_array
from recon.physics import density_weights, ifftc, nufft

SCANS = ("brain_16ch", "brain_7ch", "prescan_16ch")
METHODS = ("zero_filled", "cg_sense", "tv", "l1_wavelet", "pretrained_v1", "pretrained")
ROWS_PER_SPOKE = 5.5
WEIGHTS = (0.0003, 0.001, 0.004, 0.015)
CALIBRATIONS = ("-m1", "-m1 -c0", "-m2")
NLINV = "nlinv"  # in place of the options of ecalib


class Bart:
    """One scan in a folder of its own. K-space is (coils, shots, samples)."""

    def __init__(self, folder, kspace, trajectory, shape):
        self.folder = Path(folder)
        self.shape = shape
        self.write("k", kspace.T[None])
        self.write("t", np.pad(trajectory, ((0, 0), (0, 0), (0, 1))).T)
        self.write("w", density_weights(torch.from_numpy(trajectory), shape).sqrt().numpy().T[None])

    def write(self, name, array):
        (self.folder / f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        array.astype(np.complex64).T.tofile(self.folder / f"{name}.cfl")

    def read(self, name):
        return np.array(read_array(self.folder / name)).reshape(*self.shape, -1, order="F")

    def run(self, line):
        subprocess.run(["bart", *line.split()], cwd=self.folder, check=True, capture_output=True)

    def calibrate(self, options):
        if options == NLINV:  # Its maps are for twice the field of view.
            self.run("nlinv -i 10 -t t k image wide")
            self.run("resize -c 0 {} 1 {} wide cropped".format(*self.shape))
            self.run("normalize 8 cropped maps")
            return
        self.run("nufft -i -t -m 20 -d {}:{}:1 t k coils".format(*self.shape))
        self.run("fft -u 3 coils grid")
        self.run(f"ecalib -r 24 {options} grid maps")

    def solve(self, prior, weight, steps=100, weighted=True):
        """[rows, columns, set]. The density weights make it converge within its steps."""
        self.run(f"pics -S -e -i {steps} -R {prior}:3:0:{weight} -t t {'-p w' * weighted} k maps image")
        return self.read("image")

    def all_settings(self, calibrations=CALIBRATIONS, priors="WT"):
        for options in calibrations:
            self.calibrate(options)
            for prior, weight in itertools.product(priors, WEIGHTS):
                yield f"ecalib {options}, {prior} {weight}", self.solve(prior, weight)


def psnr_in_object(image, target):
    """At the best scale, for BART's is its own."""
    inside = ndimage.binary_fill_holes(ndimage.gaussian_filter(target, 1) > 0.1 * np.quantile(target, 0.99))
    x, t = image[inside].astype(float), target[inside].astype(float)
    return 10 * np.log10(t.max() ** 2 / np.mean((x * (x @ t) / (x @ x) - t) ** 2))


def resampled(data, name):
    scan = recon.read(data / f"scans/full/{name}.h5")
    rows, columns = shape = scan.shape[-2:]
    trajectory = recon.masks.draw_trajectory("golden_angle", shape, ROWS_PER_SPOKE * columns / rows)
    kspace = nufft(ifftc(torch.from_numpy(scan.kspace[0])), torch.from_numpy(trajectory)).numpy()
    return kspace, trajectory, shape, scan.target[0]


def ours(method, kspace, trajectory, shape, **options):
    return recon.reconstruct(kspace[None], recon.load_model(method), trajectory=trajectory, matrix=shape, **options)[0]


def row(name, values):
    print(f"| {name} |", " | ".join(f"{value:.2f}" for value in [*values, np.mean(values)]), "|", flush=True)


def quality(data, folder):
    cases = [resampled(data, name) for name in SCANS]
    print(f"| {', '.join(str(len(case[1])) for case in cases)} shots |", " | ".join(SCANS), "| Mean |")
    for method in METHODS:
        row(f"`{method}`", [psnr_in_object(ours(method, *case[:3]), case[3]) for case in cases])
    best = []
    for *scan, target in cases:
        results = Bart(folder, *scan).all_settings()
        best.append(max((psnr_in_object(np.linalg.norm(image, axis=2), target), name) for name, image in results))
    row("BART, tuned", [score for score, _ in best])
    print("; ".join(name for _, name in best), flush=True)


def every_third_arm(shape, arms=24):
    """Of a spiral of uniform density, whose arms would lie one cell apart. Its samples are half a cell apart."""
    side = max(shape)
    radius = np.linspace(0, side / 2, 100 * side)
    arm = radius * np.exp(2j * np.pi * radius / arms)
    travelled = np.cumsum(np.abs(np.diff(arm, prepend=0)))
    arm = np.interp(np.arange(0, travelled[-1], 0.5), travelled, arm) / side
    points = np.exp(2j * np.pi * np.arange(0, arms, 3) / arms)[:, None] * arm
    return np.stack([points.real * shape[0], points.imag * shape[1]], -1).astype(np.float32)


def spiral(data, folder):
    """The gradients of the two axes lag by so many samples, which no method is told."""
    print("| Scan | Delays | BART, tuned | `l1_wavelet` | `pretrained`, gridded centre | `pretrained` | true maps |")
    for name, delays in itertools.product(SCANS[::2], ((0, 0), (0.1, 0.3))):
        scan = recon.read(data / f"scans/full/{name}.h5")
        full = torch.from_numpy(scan.kspace)
        stated = every_third_arm(scan.crop)
        true = stated - np.float32(delays) * np.gradient(stated, axis=1)
        case = nufft(ifftc(full[0]), torch.from_numpy(true)).numpy(), stated, scan.crop
        with patch("recon.datasets.dataset.has_dense_centre", return_value=True):
            gridded = ours("pretrained", *case)
        maps = recon.coils.soft_espirit(full[:, :, None])[:, :, :, 0].numpy()
        images = [ours("l1_wavelet", *case), gridded, ours("pretrained", *case), ours("pretrained", *case, maps=maps)]
        of_bart = [np.linalg.norm(image, axis=2) for _, image in Bart(folder, *case).all_settings(["-m1", NLINV], "W")]
        scores = [max(psnr_in_object(image, scan.target[0]) for image in each) for each in (of_bart, *zip(images))]
        print(f"| {name} | {delays} |", " | ".join(f"{score:.2f}" for score in scores), "|", flush=True)


def held_out(data, folder):
    """Every fifth spoke of the heart is left out, and predicted from the others at the best common scale."""
    for has_correction in (False, True):
        scan = recon.read(data / "radial/cardiac_radial.npz", delay_correction=has_correction)
        kspace, trajectory = scan.kspace[0], scan.trajectory[0]
        is_held = np.arange(len(trajectory)) % 5 == 2
        kept = kspace[:, ~is_held], trajectory[~is_held], scan.crop
        points = torch.from_numpy(trajectory[is_held])
        emphasis = density_weights(points, scan.crop).sqrt().numpy()

        def errors(coil_images, points=points, emphasis=emphasis, truth=kspace[:, is_held]):
            """Of the samples as they are, which the centre decides, and under the density weights."""
            predicted = nufft(torch.as_tensor(coil_images), points).numpy()
            pairs = ((predicted * weights, truth * weights) for weights in (1, emphasis))
            return [np.linalg.norm(x * np.vdot(x, t) / np.vdot(x, x) - t) / np.linalg.norm(t) for x, t in pairs]

        results = {}
        for method in METHODS:
            model = recon.load_model(method)
            y = recon.measure(kept[0][None], model, trajectory=kept[1], matrix=kept[2], delay_correction=False)
            with torch.no_grad():
                results[f"`{method}`"] = errors(y.crop(model(y).coil_images(y))[0, :, 0])
        bart = Bart(folder, *kept)
        tried = []
        for _, image in bart.all_settings(calibrations=["-m1"], priors="W"):
            maps = bart.read("maps").reshape(*scan.crop, len(kspace), -1, order="F")
            tried.append(errors(np.einsum("hwcs,hws->chw", maps, image)))
        results["BART, tuned"] = np.min(tried, 0)
        for name, (plain, weighted) in results.items():
            print(f"| {'with' if has_correction else 'without'} | {name} | {plain:.3f} | {weighted:.3f} |", flush=True)


def seconds(work, rounds=3):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(rounds))


def speed(data, folder):
    """12 coils, 256×256 and 96 spokes of 512 samples, with one set of maps on both sides."""
    from recon.simulation.volumes import simulated_volumes

    shape = (256, 256)
    images = ifftc(torch.from_numpy(simulated_volumes("val", 1, 1, [256], [12])[0].read(0).kspace[:, 0]))
    trajectory = recon.masks.draw_trajectory("golden_angle", shape, 256 / 96)
    kspace = nufft(images, torch.from_numpy(trajectory)).numpy()
    bart = Bart(folder, kspace, trajectory, shape)
    calibration = seconds(lambda: bart.calibrate("-m1"), 1)
    short, long = (seconds(lambda n=n: bart.solve("W", 0.001, n, weighted=False), 1) for n in (10, 100))

    y = recon.measure(kspace[None], trajectory=trajectory, matrix=shape, espirit=1)
    x = y.adjoint(y.kspace)
    print(f"| normal operator / step of pics | {seconds(lambda: y.normal(x), 21):.4f} | {(long - short) / 90:.4f} |")
    for sets in (1, 2):
        model = recon.load_model("l1_wavelet", sets=sets)
        whole = seconds(lambda m=model: recon.reconstruct(kspace[None], m, trajectory=trajectory, matrix=shape), 1)
        print(
            f"| `l1_wavelet` with {sets} set(s) / calibration and pics | {whole:.1f} | {calibration:.1f} + {long:.1f} |"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, spiral, held_out, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            parts[part](args.data, folder)
