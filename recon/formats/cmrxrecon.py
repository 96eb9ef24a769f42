"""Reads the cardiac data of the CMRxRecon challenges, which comes as MATLAB v7.3 files."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.scans import check_shape, with_found_sampling
from recon.masks.lines import centre_lines
from recon.masks.sampling import simplify
from recon.structures import Slice, Volume

CALIBRATION_LINES = 24


def find_variable(file: hdf5.Group) -> str | None:
    return min((name for name in file if re.fullmatch(r"kspace_(single_)?(full|sub\d+)", name)), default=None)


def _read(path: Path, index: int, *, variable: str, has_frames: bool, mask: np.ndarray | None) -> Slice:
    with hdf5.reopened(path) as file:
        data = hdf5.as_complex(file[variable][:, index] if has_frames else file[variable][index][None])
    by_frame = data.reshape(len(data), -1, *data.shape[-2:])  # [frame, coil, ny, nx]
    return Slice(np.ascontiguousarray(by_frame.transpose(1, 0, 3, 2)), mask=mask)


def _read_mask(file: hdf5.Group, variable: str, frames: int, nx: int, ny: int) -> np.ndarray | None:
    """`kspace_sub04` may have its sampling beside it, as `mask04`."""
    _, is_undersampled, rate = variable.partition("sub")
    name = f"mask{rate}"
    if not is_undersampled or name not in file:
        return None
    data = hdf5.dataset(file, name, "real")
    if data.shape not in ((ny, nx), (frames, ny, nx)):
        raise ReconError(f"{name} has the shape {data.shape}; expected {(ny, nx)}")
    return simplify(data[()].reshape(-1, ny, nx).swapaxes(1, 2))


def open_volume(path: Path) -> Volume:
    with hdf5.opened(path) as file:
        variable = find_variable(file) or ""
        stored = hdf5.dataset(file, variable, "complex").shape
        sizes = (*stored[:-2], 1, *stored[-2:]) if "single" in variable else stored
        if len(sizes) not in (4, 5):
            raise ReconError(f"{variable} has the shape {stored}; expected (frames, slices, coils, ny, nx)")
        frames, slices, coils, ny, nx = (1, *sizes)[-5:]
        shape = (slices, coils, frames, nx, ny)
        check_shape(shape)
        mask = _read_mask(file, variable, frames=frames, nx=nx, ny=ny)
    volume = Volume(
        name=path.name,
        path=path,
        shape=shape,
        crop=(max(round(nx / 3), 1), max(round(ny / 2), 1)),  # The challenge scores this part.
        read=partial(_read, path, variable=variable, has_frames=len(sizes) == 5, mask=mask),
        calibration_region=centre_lines(ny, min(CALIBRATION_LINES, ny)),
    )
    return with_found_sampling(volume)
