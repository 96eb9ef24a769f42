"""Fully sampled scans as they would be with more noise, with motion or with fewer coils. The target stays clean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import default_rng
from torch import Tensor

from recon.physics import fftc, ifftc, rss
from recon.physics.algebra import image_scale
from recon.physics.encoding.fourier import PHASE, READOUT
from recon.runtime.digests import derive_seed
from recon.structures import Slice, Volume

POSES = 5  # The body holds each for a fifth of the lines. In the middle one, it lies as in the target.


def with_noise(volume: Volume, level: float) -> Volume:
    """White noise in each coil, whose standard deviation is `level` times the brightness of the middle slice."""
    return volume.with_reader(slice=partial(_read, volume, partial(_noisy, volume, level)))


def with_motion(volume: Volume, extent: float) -> Volume:
    """Rigid motion in the plane, of up to `extent` pixels on each axis and `extent` degrees. The coils move too."""
    return volume.with_reader(slice=partial(_read, volume, partial(_moved, volume, extent)))


def with_fewer_coils(volume: Volume, count: int) -> Volume:
    """An even choice of the coils. Their own RSS image is the target, for the others lit other parts of the body."""
    if volume.coils <= count:
        return volume
    kept = np.arange(count) * volume.coils // count
    return (
        replace(volume, shape=(volume.slices, count, *volume.shape[2:]))
        .with_reader(
            slice=partial(_read_coils, volume, kept),
            maps=partial(_read_maps, volume, kept) if volume.reader.maps else None,
        )
        .with_header(stores_target=False, peak=None, noise=None)
    )


def _read(volume: Volume, change: Callable[[Tensor, int], Tensor], index: int) -> Slice:
    data = volume.read(index)
    kspace = torch.as_tensor(data.kspace)
    target = rss(ifftc(kspace), 0).numpy() if data.target is None else data.target
    return replace(data, kspace=change(kspace, index).numpy(), target=target)


def _noisy(volume: Volume, level: float, kspace: Tensor, index: int) -> Tensor:
    """Every level scales the same draw."""
    brightness = image_scale(torch.as_tensor(volume.read(volume.central_slice).kspace)[None])
    parts = default_rng(derive_seed(volume.name, index, "noise")).standard_normal((*kspace.shape, 2), np.float32)
    return kspace + level * brightness / 2**0.5 * torch.view_as_complex(torch.from_numpy(parts))


def _moved(volume: Volume, extent: float, kspace: Tensor, index: int) -> Tensor:
    """The lines are acquired from one side to the other. All slices move alike, and every extent along one path."""
    poses = extent * default_rng(derive_seed(volume.name, "motion")).uniform(-1, 1, (POSES, 3))
    images = ifftc(kspace)
    parts = list(kspace.tensor_split(POSES, PHASE))
    for number, (down, across, degrees) in enumerate(poses):
        if number != POSES // 2:
            parts[number] = fftc(moved(images, down, across, degrees)).tensor_split(POSES, PHASE)[number]
    return torch.cat(parts, PHASE)


def moved(images: Tensor, down: float, across: float, degrees: float) -> Tensor:
    """Turns [..., rows, columns] images anticlockwise and shifts them, by three shears that blur nothing."""
    rows, columns = (torch.arange(size) - size // 2 for size in images.shape[-2:])
    angle = np.radians(degrees)
    shear = float(np.tan(angle / 2))
    images = _shifted(images, PHASE, shear * rows[:, None])
    images = _shifted(images, READOUT, down - float(np.sin(angle)) * columns)
    return _shifted(images, PHASE, across + shear * (rows[:, None] - down))


def _shifted(images: Tensor, dim: int, pixels: Tensor) -> Tensor:
    """Each line along `dim` by a distance of its own."""
    frequencies = torch.fft.fftfreq(images.shape[dim]).reshape((-1, 1) if dim == READOUT else (1, -1))
    return torch.fft.ifft(torch.fft.fft(images, dim=dim) * torch.exp(-2j * torch.pi * frequencies * pixels), dim=dim)


def _read_coils(volume: Volume, kept: np.ndarray, index: int) -> Slice:
    data = volume.read(index)
    return replace(data, kspace=data.kspace[kept], target=None, calibration=None)


def _read_maps(volume: Volume, kept: np.ndarray, index: int) -> np.ndarray:
    assert volume.reader.maps is not None
    return volume.reader.maps(index)[:, kept]
