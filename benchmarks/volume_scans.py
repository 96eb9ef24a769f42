"""3-D scans with a known truth, made from real brains, and BART on them. They share no code with the simulator."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import torch
from scipy import ndimage
from series_bart import bart, read, write
from series_scans import smooth_noise

import recon
from recon.physics import fftc, ifftc

SHAPE = (48, 80, 80)  # The first axis is the readout of a Cartesian scan.
SPACE = (-3, -2, -1)
NOISE = 0.015  # in each coil, where the 99th percentile of the image is 1
CALIBRATION = 16
SPOKES = {"spokes": 800, "few spokes": 250}  # Nyquist's number is about 8,000.
PRIORS = {"wavelet": "-i100 -e -R W:7:0:{}", "tv": "-i150 -C5 -u0.02 -R T:7:0:{}"}


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    kspace: np.ndarray  # (coils, *SHAPE), or (coils, shots, samples)
    truth: np.ndarray
    trajectory: np.ndarray | None = None

    def save(self, folder):
        """As BART's files k and t."""
        write(folder / "k", self.kspace, (3, 0, 1, 2) if self.trajectory is None else (3, 2, 1))
        if self.trajectory is not None:
            write(folder / "t", self.trajectory, (2, 1, 0))

    def reconstruct(self, model, **options):
        if self.trajectory is not None:
            return recon.reconstruct(
                self.kspace[None], model, trajectory=self.trajectory, matrix=self.truth.shape, **options
            )
        with tempfile.TemporaryDirectory() as scratch:
            self.save(Path(scratch))
            return recon.reconstruct(recon.read(Path(scratch) / "k.cfl"), model, **options)

    def psnr(self, image):
        """Inside the head."""
        head = ndimage.binary_fill_holes(ndimage.binary_closing(self.truth > 0.1, iterations=2)) | (self.truth > 0.1)
        return 20 * np.log10(self.truth.max() / np.sqrt(np.mean((image - self.truth)[head] ** 2)))


def brain(data, name, shape=SHAPE):
    volume = np.asarray(nibabel.load(data / "anatomy" / f"{name}.nii.gz").dataobj, np.float32).T
    factors = np.divide(shape, volume.shape)
    volume = ndimage.zoom(ndimage.gaussian_filter(volume, np.maximum(0.3 / factors - 0.3, 0)), factors, order=1)
    return volume / np.quantile(volume, 0.99)


def coil_images(image, coils, rng):
    """One by one, under two rings of coils whose RSS is 1, with a smooth phase."""
    z, u, v = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in image.shape), indexing="ij", sparse=True)

    def sensitivity(coil):
        offset = u + 1j * v - np.complex64(1.4 * np.exp(2j * np.pi * coil / coils))
        height = z - (0.6 if coil % 2 else -0.6)
        return offset * np.exp(0.5j * height) * (np.abs(offset) ** 2 + height**2) ** -1.25

    total = np.sqrt(sum(np.abs(sensitivity(coil)) ** 2 for coil in range(coils)))
    coarse = smooth_noise(rng, (16, 16, 16), 2)
    image = image * np.exp(0.7j * ndimage.zoom(coarse, np.divide(image.shape, 16))) / total
    return ((sensitivity(coil) * image).astype(np.complex64) for coil in range(coils))


def spokes(count, shape):
    """Through the centre, with their ends on a Fibonacci lattice."""
    height = (np.arange(count) + 0.5) / count
    around = np.sqrt(1 - height**2) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(count))
    radii = np.arange(-max(shape), max(shape)) / max(shape)
    return (np.stack([height, around.real, around.imag], -1)[:, None] * radii[:, None] * shape / 2).astype(np.float32)


def mask_of(sampling, shape):
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    centre = np.maximum(abs(rows - shape[0] / 2 + 0.5), abs(columns - shape[1] / 2 + 0.5)) < CALIBRATION / 2
    if sampling == "caipi":
        return centre | (rows % 2 == 0) & ((columns + rows // 2) % 3 == 0)
    return centre | recon.masks.draw("poisson", shape, 8, 0.02)


def scanned(data, name, sampling):
    """`sampling` is caipi (2×3), poisson (8×) or one of SPOKES. The samples on spokes are BART's."""
    rng = np.random.default_rng(0)
    truth = brain(data, name)
    images = np.stack(list(coil_images(truth, 8, rng)))
    trajectory = spokes(SPOKES[sampling], SHAPE) if sampling in SPOKES else None
    if trajectory is None:
        kspace, mask = fftc(images, SPACE), mask_of(sampling, SHAPE[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch) / "x", images, (3, 0, 1, 2))
            write(Path(scratch) / "t", trajectory, (2, 1, 0))
            bart("nufft t x k", scratch)
            kspace, mask = read(Path(scratch) / "k"), 1
        kspace = (
            kspace * np.abs(images.sum(SPACE)).sum() / images[0].size ** 0.5 / np.abs(kspace[:, 0, max(SHAPE)]).sum()
        )
    kspace = kspace + NOISE / 2**0.5 * rng.standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    return Scan(f"{name}, {sampling}", (kspace * mask).astype(np.complex64), truth, trajectory)


def calibrate(scan, folder):
    """Returns the flags that `pics` needs for this sampling."""
    if scan.trajectory is None:
        bart("ecalib -m1 k maps", folder)
        return ""
    sizes = [f"{axis} {size}" for axis, size in enumerate(scan.truth.shape)]
    bart("nufft -i -t -d32:48:48 central_t central_k gridded", folder)
    bart("fft -u 7 gridded centre", folder)
    bart(f"resize -c {' '.join(sizes)} centre padded", folder)
    bart("ecalib -m1 padded maps", folder)
    return "-t t -p weights"


def tuned_bart(scan, cache, priors):
    """The best PSNR of these priors, each at its best weight and scale, and the seconds of the quickest run."""
    runs = json.loads(cache.read_text()) if cache.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scan.save(folder)
        if scan.trajectory is not None:
            central = (np.abs(scan.trajectory) < 24).all((0, 2))
            write(folder / "central_k", scan.kspace[..., central], (3, 2, 1))
            write(folder / "central_t", scan.trajectory[:, central], (2, 1, 0))
            weights = recon.physics.density_weights(torch.from_numpy(scan.trajectory), SHAPE).sqrt().numpy()
            write(folder / "weights", weights, (2, 1))  # Without these, it is far from converged.
        calibration = {}

        def run(prior, weight):
            key = f"{scan.name}: {prior} {weight:g}"
            if key not in runs:
                if not calibration:
                    began = time.perf_counter()
                    calibration.update(flags=calibrate(scan, folder), seconds=time.perf_counter() - began)
                began = time.perf_counter()
                bart(f"pics -w1 {calibration['flags']} {PRIORS[prior].format(weight)} k maps x", folder)
                seconds = calibration["seconds"] + time.perf_counter() - began
                runs[key] = {"psnr": float(max(map(scan.psnr, images_of(scan, folder)))), "seconds": seconds}
                cache.write_text(json.dumps(runs, indent=1))
            return runs[key]["psnr"]

        for prior in priors:
            weight = 0.002
            for factor in (0.5, 2):
                while run(prior, weight * factor) > run(prior, weight):
                    weight *= factor
    own = [each for key, each in runs.items() if key.startswith(f"{scan.name}:")]
    return max(each["psnr"] for each in own), min(each["seconds"] for each in own)


def images_of(scan, folder):
    """Its magnitude, and on a grid also the RSS with the acquired samples put back."""
    x = read(folder / "x").T
    images = [np.abs(x)]
    if scan.trajectory is None:
        kspace = fftc(read(folder / "maps").transpose(0, 3, 2, 1) * x, SPACE)
        images.append(np.linalg.norm(ifftc(np.where(scan.kspace != 0, scan.kspace, kspace), SPACE), axis=0))
    return [image * (image * scan.truth).sum() / (image * image).sum() for image in images]
