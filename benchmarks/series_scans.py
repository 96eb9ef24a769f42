"""Series with a known truth, made from real images. They share no code with the simulator that trained the models."""

from dataclasses import dataclass

import nibabel
import numpy as np
import torch
from scipy import ndimage

import recon
from recon.physics import fftc, ifftc, nufft

SIDE = 128
FRAMES = 16
COILS = 8
NOISE = 0.015  # in each coil, where the 99th percentile of the image is 1
VIEW = 216  # So many pixels a side of the real image are kept.
# The row and column of the left ventricle's centre, two fifths of the way through each file.
VENTRICLES = {
    "SC-HF-I-01": (130, 137),
    "SC-HYP-03": (129, 140),
    "SC-N-02": (143, 128),
    "SC-HF-NI-14": (122, 140),
    "SC-HF-NI-31": (148, 148),
    "SC-HYP-01": (144, 140),
}
SPOKES = 13
ECHO_TIMES = 0.004 + 0.006 * np.arange(6)


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    kspace: np.ndarray  # (coils, frames, rows, columns), or it ends in shots and samples
    truth: np.ndarray  # (frames, rows, columns)
    region: tuple = (slice(None), slice(None))  # where the heart moves
    trajectory: np.ndarray | None = None

    def reconstruct(self, model, names=(), **options):
        if self.trajectory is not None:
            options |= {"trajectory": self.trajectory, "matrix": self.truth.shape[1:]}
        images = recon.reconstruct_images(self.kspace[None], model, names, content="kspace", **options)
        return {name: x[0] for name, x in images.items()}

    def psnr(self, image, whole=False):
        """The peak is that of the part that is scored."""
        region = (...,) if whole else (..., *self.region)
        return 20 * np.log10(self.truth[region].max() / np.sqrt(np.mean((image[region] - self.truth[region]) ** 2)))


def smooth_noise(rng, shape, widths):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), widths, mode="wrap")
    return field / field.std()


def shrunk(images):
    cut = (images.shape[-1] - SIDE) // 2
    images = np.abs(ifftc(fftc(images + 0j)[..., cut : cut + SIDE, cut : cut + SIDE]))
    return (images / np.quantile(images, 0.99)).astype(np.float32)


def real_heart(data, person):
    """The image, and each pixel's place from the centre of the left ventricle as a complex number."""
    volume = np.asarray(nibabel.load(data / "series" / f"heart_{person}.nii.gz").dataobj, float)
    margin = (len(volume) - VIEW) // 2
    rows, columns = np.mgrid[:VIEW, :VIEW] + margin - np.reshape(VENTRICLES[person], (2, 1, 1))
    fade = np.clip((VIEW / 2 - 6 - np.abs(np.arange(VIEW) - VIEW / 2)) / 14, 0, 1)  # So one set of maps is enough.
    image = volume[margin:-margin, margin:-margin, int(0.4 * (volume.shape[2] - 1))] * np.outer(fade, fade)
    return image, rows + 1j * columns


def beating(data, person, rng):
    """The heart contracts by a quarter, twists and swings, and its blood swirls."""
    image, place = real_heart(data, person)
    near = np.exp(-((np.abs(place) / 42) ** 4))
    beats = np.arange(FRAMES)[:, None, None] / FRAMES
    squeeze = np.sin(np.pi * beats**0.75) ** 2
    ripple = smooth_noise(rng, image.shape, 8) + 1j * smooth_noise(rng, image.shape, 8)
    moved = place * squeeze * (0.33 * np.exp(-((np.abs(place) / 34) ** 2)) + 0.08j * near)
    moved = moved + near * (2.5 + 0.7 * ripple) * np.sin(2 * np.pi * beats)
    grid = np.mgrid[:VIEW, :VIEW]
    frames = np.stack([ndimage.map_coordinates(image, grid + [m.real, m.imag], order=3, mode="nearest") for m in moved])
    is_blood = near * np.clip(2 * frames / frames[:, np.abs(place) < 20].max() - 0.6, 0, 1)
    return shrunk(frames * (1 + 0.06 * is_blood * smooth_noise(rng, frames.shape, (0.7, 2.5, 2.5))))


def heart_region(person):
    centre = (np.array(VENTRICLES[person]) - (256 - VIEW) // 2) * SIDE // VIEW
    return tuple(slice(middle - 22, middle + 22) for middle in centre)


def coil_images(images, rng):
    """Under a ring of coils whose RSS is 1, with a smooth phase."""
    u, v = np.mgrid[-1 : 1 : images.shape[-2] * 1j, -1 : 1 : images.shape[-1] * 1j]
    offsets = u + 1j * v - 1.4 * np.exp(2j * np.pi * np.arange(COILS) / COILS)[:, None, None]
    maps = offsets / np.abs(offsets) ** 2.5
    maps = maps / np.linalg.norm(maps, axis=0) * np.exp(0.7j * smooth_noise(rng, u.shape, 14))
    return (maps[:, None] * images).astype(np.complex64)


def line_masks(sampling, frames, width, rng):
    """(frames, 1, width). `lattice` has 8 central lines and is about 6×. The others are of variable density."""
    distance = np.abs(np.arange(width) - width // 2 + 0.5)
    if sampling == "lattice":
        return ((np.arange(width) - np.arange(frames)[:, None, None]) % 9 == 0) | (distance < 4)
    rate, centre = {"12x": (12, 4), "6x": (6, 8)}[sampling]
    masks = np.tile(distance < centre / 2, (frames, 1, 1))
    beside = rng.permutation(
        np.argsort(distance)[centre : centre + frames]
    )  # BART calibrates on a centre without holes.
    for (mask,), line in zip(masks, beside, strict=True):
        mask[line] = True
        chances = np.where(mask, 0, (1 - distance / (width / 2 + 1)) ** 2 + 0.02)
        mask[rng.choice(width, round(width / rate) - centre - 1, replace=False, p=chances / chances.sum())] = True
    return masks


def scanned(name, images, sampling, region=(slice(None), slice(None)), noise=NOISE):
    rng = np.random.default_rng(0)
    seen = coil_images(images, rng)
    trajectory = None
    if sampling == "spokes":
        angles = np.pi * (5**0.5 - 1) / 2 * np.arange(len(images) * SPOKES).reshape(-1, SPOKES, 1)
        points = np.exp(1j * angles) * np.arange(-SIDE, SIDE) / 2
        trajectory = np.stack([points.real, points.imag], -1).astype(np.float32)
        frames = zip(torch.from_numpy(seen).unbind(1), torch.from_numpy(trajectory), strict=True)
        kspace, mask = np.stack([nufft(frame, path).numpy() for frame, path in frames], 1), 1
    else:
        kspace, mask = fftc(seen), line_masks(sampling, len(images), images.shape[-1], rng)
    kspace = kspace + noise / 2**0.5 * rng.standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    return Series(name, (kspace * mask).astype(np.complex64), np.abs(images), region, trajectory)


def warped_heart(data, person, sampling, noise=NOISE):
    images = beating(data, person, np.random.default_rng(1))
    return scanned(f"{person}, {sampling}", images, sampling, heart_region(person), noise)


def drawn_heart(data, name):
    """cine_kt or cine_spokes."""
    truth = np.load(data / "series" / "cine.expected.npy")
    file = np.load(data / "series" / f"{name}.npz")
    region = slice(28, 58), slice(30, 66)
    if "trajectory" not in file:
        return Series(name, file["kspace"], truth, region)
    kspace = file["kspace"].reshape(len(file["kspace"]), len(truth), SPOKES, -1)
    return Series(name, kspace, truth, region, file["trajectory"].reshape(len(truth), SPOKES, -1, 2))


def echoes(data, name, sampling="6x"):
    """Six gradient echoes of a real brain, and its T2* in seconds, which has the edges of that image."""
    rng = np.random.default_rng(2)
    volume = np.asarray(nibabel.load(data / "anatomy" / f"{name}.nii.gz").dataobj, float)
    plane = volume[:, :, volume.shape[2] // 2]
    weighted = shrunk(np.pad(plane, [(0, max(plane.shape) - size) for size in plane.shape])).clip(0, 1)
    t2star = (0.02 + 0.07 * weighted**1.5) * (1 + 0.12 * smooth_noise(rng, weighted.shape, 3))
    density = weighted**0.5 * np.clip(10 * weighted, 0, 1)
    hertz = 15 * smooth_noise(rng, density.shape, 12) + 1.5 * smooth_noise(rng, density.shape, 2)
    times = ECHO_TIMES[:, None, None]
    images = density * np.exp(times * (2j * np.pi * hertz - 1 / t2star))
    return scanned(f"{name}, six echoes", images, sampling), np.where(density > 0.4, t2star, np.nan)
