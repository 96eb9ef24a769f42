"""Reads the Calgary-Campinas multi-coil brain data (Beauferris et al., Frontiers in Neuroscience 16, 2022)."""

from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.options import ReadOptions
from recon.formats.scans import check_shape, with_found_sampling
from recon.masks.challenges import calgary_columns
from recon.masks.sampling import calgary_disc
from recon.physics.encoding.fourier import half_turn
from recon.structures import Header, Origin, Reader, Sampling, Slice, Volume
from recon.structures.geometry import Geometry


def _read(path: Path, index: int) -> Slice:
    with hdf5.reopened(path) as file:
        kspace = file["kspace"][index].astype(np.float32).view(np.complex64).transpose(2, 0, 1)
    _, rows, columns = kspace.shape
    kspace[..., calgary_columns(columns) :] = 0  # A few scans have more, which the challenge leaves out.
    # The challenge's image is that of NumPy's ifft2. A phase ramp and a factor make it ours too.
    ramp = np.outer(half_turn(rows), half_turn(columns)) / np.float32((rows * columns) ** 0.5)
    return Slice(np.ascontiguousarray(kspace * ramp)[:, None])


def open_volume(path: Path, options: ReadOptions) -> Volume:
    with hdf5.opened(path) as file:
        stored = hdf5.dataset(file, "kspace", "real").shape
    if len(stored) != 4 or stored[3] % 2:
        raise ReconError(f"kspace is real, so it must be Calgary-Campinas' (slices, ny, nz, 2 × coils), not {stored}")
    plane = stored[1:3]
    shape = (stored[0], stored[3] // 2, 1, *plane)
    check_shape(shape)
    volume = Volume(
        shape=shape,
        origin=Origin(name=path.name, path=path),
        header=Header(crop=plane, geometry=Geometry.of_size((1, 1, 1))),
        reader=Reader(slice=partial(_read, path)),
        sampling=Sampling(columns=(0, calgary_columns(plane[1])), calibration_region=calgary_disc(plane)),
    )
    return with_found_sampling(volume)
