"""Reads the cardiac data of the CMRxRecon challenges, which comes as MATLAB v7.3 files."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.scans import check_shape, with_found_sampling
from recon.masks.lines import centre_lines
from recon.masks.sampling import simplify
from recon.structures import Slice, Volume

CALIBRATION_LINES = 24


def find_variable(file: h5py.File) -> str | None:
    return min((name for name in file if re.fullmatch(r"kspace_(single_)?(full|sub\d+)", name)), default=None)


def _read(path: Path, variable: str, has_frames: bool, mask: np.ndarray | None, index: int) -> Slice:
    with hdf5.opened(path) as file:
        data = hdf5.as_complex(file[variable][:, index] if has_frames else file[variable][index][None])
    return Slice(np.ascontiguousarray(data.reshape(len(data), -1, *data.shape[-2:]).transpose(1, 0, 3, 2)), mask=mask)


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
        mask, mask_name = None, f"mask{variable.partition('sub')[2]}"
        if "sub" in variable and mask_name in file:
            if (found := hdf5.dataset(file, mask_name, "real").shape) not in ((ny, nx), (frames, ny, nx)):
                raise ReconError(f"{mask_name} has the shape {found}; expected {(ny, nx)}")
            mask = simplify(file[mask_name][()].reshape(-1, ny, nx).swapaxes(1, 2))
    crop = (max(round(nx / 3), 1), max(round(ny / 2), 1))
    volume = with_found_sampling(
        Volume(path.name, path, shape, crop, partial(_read, path, variable, len(sizes) == 5, mask))
    )
    return replace(volume, calibration_region=centre_lines(ny, min(CALIBRATION_LINES, ny)))
