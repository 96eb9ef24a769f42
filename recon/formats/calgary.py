"""Reads the Calgary-Campinas multi-coil brain data (Beauferris et al., Frontiers in Neuroscience 16, 2022)."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.scans import check_shape, half_turn, with_found_sampling
from recon.geometry import Geometry
from recon.structures import Slice, Volume

CALIBRATION_RADIUS = 18


def _read(path: Path, index: int) -> Slice:
    with hdf5.reopened(path) as file:
        kspace = file["kspace"][index].astype(np.float32).view(np.complex64).transpose(2, 0, 1)
    # The image is upright under an FFT with no shifts. A phase ramp makes it so under the centred one.
    ramp = half_turn(kspace.shape[1])[:, None] * half_turn(kspace.shape[2])
    return Slice(np.ascontiguousarray(kspace * ramp)[:, None])


def open_volume(path: Path) -> Volume:
    with hdf5.opened(path) as file:
        stored = hdf5.dataset(file, "kspace", "real").shape
    if len(stored) != 4 or stored[3] % 2:
        raise ReconError(f"kspace is real, so it must be Calgary-Campinas' (slices, ny, nz, 2 × coils), not {stored}")
    shape = (stored[0], stored[3] // 2, 1, *stored[1:3])
    check_shape(shape)
    volume = Volume(name=path.name, path=path, shape=shape, crop=stored[1:3], read=partial(_read, path))
    volume = with_found_sampling(replace(volume, geometry=Geometry.of_size((1, 1, 1))))
    rows, columns = (np.arange(n) - n // 2 for n in shape[-2:])
    disc = rows[:, None] ** 2 + columns**2 <= CALIBRATION_RADIUS**2
    return replace(volume, calibration_region=disc) if volume.undersampled else volume
