"""Scans of many shapes, and the faults that recon mends. The tests and `mending.py` share them."""

import numpy as np

import recon
from recon.masks.masking import Masking
from recon.physics import fftc, ifftc
from recon.physics.cropping import centre_crop
from recon.simulation.volumes import simulated_volumes

FRAMINGS = ("as simulated", "as simulated", "filled", "folded")


def filled(images, rng):
    """Cut to the object, or a little into it."""
    energy = (np.abs(images) ** 2).sum(0)
    for axis in (0, 1):
        profile = energy.sum(1 - axis)
        first, *_, last = np.flatnonzero(profile > 0.05 * profile.max())
        cut = int((last - first) * rng.uniform(0, 0.08))
        if last - first - 2 * cut >= 16:
            images = images.take(range(first + cut, last - cut + 1), axis + 1)
    return images


def folded(images, rng):
    """Its field of view along the columns is 5 to 25% smaller than the object."""
    images = filled(images, rng)
    width = images.shape[-1]
    size = max(round(width * rng.uniform(0.75, 0.95)), 16)
    result = np.zeros((*images.shape[:-1], size), images.dtype)
    np.add.at(result, (..., (np.arange(width) - (width - size) // 2) % size), images)
    return result


def framing_of(seed):
    return FRAMINGS[np.random.default_rng([seed, 1]).integers(len(FRAMINGS))]


def clean_scan(seed):
    """The [coil, rows, columns] k-space of a slice. A third are undersampled."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["head", "varied", "varied", "cine"])
    size, coils = int(rng.integers(32, 112)), int(rng.choice([1, 2, 4, 8, 12]))
    (volume,) = simulated_volumes(str(seed), 1, 1, [size], [coils], kind=kind, frames=1)
    images = ifftc(volume.read(0).kspace[:, 0])
    framing = framing_of(seed)
    if framing != FRAMINGS[0]:
        images = {"filled": filled, "folded": folded}[framing](centre_crop(images, volume.crop), rng)
    kspace = fftc(images).astype(np.complex64)
    if rng.random() < 1 / 3:
        masking = Masking(rng.choice(["random", "equispaced_fraction"]), ((rng.choice([2, 3, 4]), 0.16),))
        kspace *= masking.draw(seed, kspace.shape[1:])[0]
    return kspace


def with_origin_moved(kspace, rng, axes):
    return np.where(kspace == 0, 0, fftc(np.fft.fftshift(ifftc(kspace), axes)))


def with_peak_in_the_corner(kspace, rng):
    return np.fft.ifftshift(kspace, (1, 2))


def with_a_spike(kspace, rng):
    """In an acquired sample that is far from the peak."""
    energy = (np.abs(kspace) ** 2).sum(0)
    row, column = rng.choice(np.argwhere((energy > 0) & (energy <= np.median(energy[energy > 0]))))
    spiky = kspace.copy()
    spiky[:, row, column] += rng.uniform(0.3, 3) * np.abs(kspace).max() * np.exp(2j * np.pi * rng.random(len(kspace)))
    return spiky


FAULTS = {  # in the order in which they are applied
    "quadrants": lambda kspace, rng: with_origin_moved(kspace, rng, (1, 2)),
    "rows": lambda kspace, rng: with_origin_moved(kspace, rng, (1,)),
    "columns": lambda kspace, rng: with_origin_moved(kspace, rng, (2,)),
    "spike": with_a_spike,
    "corner": with_peak_in_the_corner,
}


def outcome(clean, faults, seed):
    """What becomes of the scan under these faults: `right`, `refused` or `wrong`."""
    rng = np.random.default_rng(seed)
    kspace = clean
    for name in (name for name in FAULTS if name in faults):
        kspace = FAULTS[name](kspace, rng)
    try:
        image = recon.reconstruct(kspace[None].astype(np.complex64), recon.load_model("zero_filled"))[0]
    except recon.ReconError:
        return "refused"
    expected = np.linalg.norm(ifftc(clean), axis=0)
    return (
        "right" if np.linalg.norm(image - expected) < (0.02 if faults else 1e-4) * np.linalg.norm(expected) else "wrong"
    )
