"""Reads the cardiac data of the CMRxRecon challenges of 2023 to 2025, which comes as MATLAB files."""

import re
from collections.abc import Iterable
from functools import partial, reduce
from pathlib import Path

import numpy as np
from torch import Tensor

from recon.errors import ReconError
from recon.formats import arrays, hdf5
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, check_shape, open_loaded, with_found_sampling
from recon.masks.challenges import cmrxrecon_centre, matlab_span
from recon.masks.sampling import find_masks, simplify
from recon.structures import Header, Origin, Reader, Slice, Volume
from recon.structures.volume import FrameReader

OWN_VARIABLES = r"kspace_(single_)?(full|sub\d+)|kus"
# In 2025 the variable is plain `kspace`, so only the name of its file tells.
OWN_FILES = (
    r"(cine_(sax|lax|lvot|ot|rvot)|lge_[sl]ax|aorta_(sag|tra)|t[12]s?map|t1rho|t[12]w(?=\.mat|_kus|_mask)"
    r"|perfusion|tagging|flow2d|blackblood)"
)
MASK_FILES = r"_mask(_[a-z]+\d+)?\.mat"
RANKED_FRAMES = 3
CALIBRATION_2023 = 24
LATER_CALIBRATIONS = (20, 16)  # of 2025 and of 2024, as lines or as the side of a square


def _is_named_so(path: Path) -> bool:
    return bool(re.fullmatch(rf"{OWN_FILES}.*\.mat", path.name, re.I))


def find_variable(names: Iterable[str], path: Path) -> str | None:
    own = f"{OWN_VARIABLES}|kspace" if _is_named_so(path) else OWN_VARIABLES
    return min((name for name in names if re.fullmatch(own, name)), default=None)


def is_mask_file(path: Path) -> bool:
    """The challenges keep their masks among the data."""
    return bool(re.fullmatch(rf"{OWN_FILES}.*{MASK_FILES}", path.name, re.I))


class MatlabCrop(tuple[int, int]):
    span = staticmethod(matlab_span)


def scored_crop(nx: int, ny: int) -> MatlabCrop:
    """A third of the readout by half of the phase axis. MATLAB rounds halves up."""
    return MatlabCrop((max((2 * nx + 3) // 6, 1), (ny + 1) // 2))


def ranked_part(volume: Tensor, name: str) -> Tensor:
    """The two slices that the challenge ranks by, with three frames, or with all for a file named as a mapping."""
    middle = (len(volume) + 1) // 2
    slices = volume if len(volume) < 3 else volume[middle - 2 : middle]
    is_mapping = re.search(r"t[12]s?map|t1rho", Path(name).name, re.I)
    return slices if is_mapping else slices[:, :RANKED_FRAMES]


def _with_all_axes(stored: tuple[int, ...], variable: str) -> tuple[int, ...]:
    """(frames, slices, coils, ny, nx). MATLAB drops the first of these where they are 1."""
    sizes = (*stored[:-2], 1, *stored[-2:]) if "single" in variable else stored
    if not 2 <= len(sizes) <= 5:
        raise ReconError(f"{variable} has the shape {stored[::-1]} in MATLAB; expected (nx, ny, coils, slices, frames)")
    return (1, 1, 1, *sizes)[-5:]


def _read(path: Path, index: int, frames: slice, *, variable: str, mask: np.ndarray | None) -> Slice:
    with hdf5.reopened(path) as file:
        data = file[variable]
        _, _, coils, ny, nx = _with_all_axes(data.shape, variable)
        leading_axes = data.ndim - (2 if "single" in variable else 3)
        stored = data[(frames, index)[2 - max(leading_axes, 0) :]]
    kspace = hdf5.as_complex(stored).reshape(-1, coils, ny, nx)
    own_mask = mask[frames] if mask is not None and len(mask) > 1 else mask
    return Slice(np.ascontiguousarray(kspace.transpose(1, 0, 3, 2)), mask=own_mask)


def _read_mask(file: hdf5.Group, variable: str, frames: int, nx: int, ny: int) -> np.ndarray | None:
    """`kspace_sub04` may have its sampling beside it, as `mask04`. Elsewhere its zeros tell it."""
    _, is_undersampled, rate = variable.partition("sub")
    name = f"mask{rate}"
    if not is_undersampled or name not in file:
        return None
    data = hdf5.dataset(file, name, "real")
    if data.shape not in ((ny, nx), (frames, ny, nx)):
        raise ReconError(f"{name} has the shape {data.shape}; expected {(ny, nx)}")
    return simplify(data[()].reshape(-1, ny, nx).swapaxes(1, 2))


def open_volume(path: Path, options: ReadOptions) -> Volume:
    """Of a v7.3 file, which is HDF5 and is read a slice at a time."""
    with hdf5.opened(path) as file:
        variable = find_variable(file, path) or ""
        frames, slices, coils, ny, nx = _with_all_axes(hdf5.dataset(file, variable, "complex").shape, variable)
        shape = (slices, coils, frames, nx, ny)
        check_shape(shape)
        mask = _read_mask(file, variable, frames=frames, nx=nx, ny=ny)
    read = FrameReader(partial(_read, path, variable=variable, mask=mask))
    volume = Volume(
        shape=shape, origin=Origin(name=path.name, path=path), header=Header(crop=(nx, ny)), reader=Reader(slice=read)
    )
    return _as_in_the_challenge(with_found_sampling(volume), variable)


def _load_v5(path: Path, variable: str) -> LoadedScan:
    stored = arrays.read_variable(path, "mat", variable).T
    if not hdf5.is_complex(stored.dtype):
        raise ReconError(f"{variable} is {stored.dtype}, but k-space must be complex")
    return LoadedScan(stored.reshape(_with_all_axes(stored.shape, variable)).transpose(1, 2, 0, 4, 3))


def open_v5(path: Path, options: ReadOptions) -> Volume:
    variable = find_variable(arrays.variable_names(path, "mat"), path) or ""
    return _as_in_the_challenge(open_loaded(_load_v5, path, variable), variable)


def _as_in_the_challenge(volume: Volume, variable: str) -> Volume:
    if not variable.startswith("kus"):
        return volume.with_sampling(calibration_region=cmrxrecon_centre((1, volume.plane[1]), CALIBRATION_2023))
    masks = (find_masks(window.read(volume.central_slice).kspace).min(0) for _, window in volume.in_windows())
    always = reduce(np.logical_and, masks)
    regions = (cmrxrecon_centre((len(always), volume.plane[1]), side) for side in LATER_CALIBRATIONS)
    return volume.with_sampling(calibration_region=next((region for region in regions if always[region].all()), None))
