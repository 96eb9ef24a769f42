"""Reads k-space from an array file or from BART, with a trajectory in the same file or in another."""

from pathlib import Path

import numpy as np

from recon.errors import ReconError, about
from recon.files.watch import stamps
from recon.formats import arrays, bart, hdf5
from recon.formats.axes import parse_axes
from recon.formats.off_grid.arrays import from_bart, kspace_in_our_order, shots_of, trajectory_in_our_order
from recon.formats.off_grid.shots import to_scan
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, open_loaded
from recon.options import WITH_NAMES
from recon.structures import Volume

NAMES = ("trajectory", "traj", "ktraj")


def has_trajectory(path: Path, container: str) -> bool:
    return container in WITH_NAMES and bool(_own_trajectory(path, container))


def _own_trajectory(path: Path, container: str) -> str:
    return next((name for name in arrays.variable_names(path, container) if name.lower() in NAMES), "")


def _trajectory(path: Path, container: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """[1 or slice, time, shot, sample, component], and its shape as it is stored."""
    if container == "bart":
        stored = bart.read_array(path)
        if len(stored) not in (2, 3) or stored.shape[bart.COILS] > 1:
            raise ReconError(f"has the sizes {stored.shape[:4]}, but BART's trajectories have (3, samples, shots)")
        return np.moveaxis(from_bart(stored).real, 1, -1), stored.shape[:3]
    _, stored = arrays.read_array(path, container, _own_trajectory(path, container))
    stored = hdf5.as_complex(stored) if hdf5.is_complex(stored.dtype) else stored
    return trajectory_in_our_order(stored), stored.shape


def _kspace(
    path: Path, container: str, options: ReadOptions, trajectory: np.ndarray, given: tuple[int, ...]
) -> np.ndarray:
    if container == "bart" and not options.axes:
        stored = bart.read_array(path)
        is_shifted = len(stored) > 1 and stored.shape[2] == 1  # Some save (samples, shots, 1, coils).
        return from_bart(np.moveaxis(stored, 2, 0) if is_shifted else stored)
    name, stored = arrays.read_array(path, container, options.variable, apart_from=NAMES)
    if not hdf5.is_complex(stored.dtype):
        raise ReconError(f"{name} is {stored.dtype}, but k-space must be complex")
    stored = hdf5.as_complex(stored)
    if not options.axes:
        return kspace_in_our_order(stored, trajectory, given)
    axes = parse_axes(options.axes)
    if "partition" in axes:
        raise ReconError("the partitions of a stack go among its shots, with a third component in the trajectory")
    return arrays.in_our_order(stored, axes, name, container)[..., 0].swapaxes(-2, -1)


def _load(path: Path, container: str, other: tuple[Path, str], options: ReadOptions, versions: object) -> LoadedScan:
    """`other` is the file of the trajectory and its format. `versions` keep a changed one out of the cache."""
    with about(other[0]):
        trajectory, given = _trajectory(*other)
    matrix = options.matrix
    if not matrix and container in WITH_NAMES and "matrix" in arrays.variable_names(path, container):
        matrix = tuple(np.ravel(arrays.read_variable(path, container, "matrix")).tolist())
    kspace = _kspace(path, container, options, trajectory, given)
    return to_scan(shots_of(kspace, trajectory, matrix, options), options)


def open_volume(path: Path, container: str, other: tuple[Path, str], options: ReadOptions) -> Volume:
    files = (other[0].with_suffix(".cfl"), other[0].with_suffix(".hdr")) if other[1] == "bart" else (other[0],)
    versions = tuple(stamps([*files, path.with_suffix(".hdr")]))
    volume = open_loaded(_load, path, container, other, options, versions)
    return volume.with_origin(files=(*volume.origin.files, *files))
