"""Reads k-space from an array file or from BART, with a trajectory in the same file or in another."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.errors import ReconError, about
from recon.files.watch import stamps
from recon.formats import arrays, bart, hdf5, pairs
from recon.formats.axes import parse_axes
from recon.formats.non_cartesian.arrays import (
    from_bart,
    kspace_in_our_order,
    shots_of,
    trajectory_by_axes,
    trajectory_in_our_order,
)
from recon.formats.non_cartesian.shots import to_scan
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, open_loaded
from recon.options import WITH_NAMES
from recon.structures import Volume

NAMES = ("trajectory", "traj", "ktraj")


def has_trajectory(path: Path, container: str, options: ReadOptions) -> bool:
    is_named = options.trajectory or options.trajectory_variable
    return bool(is_named or (container in WITH_NAMES and _own_trajectory(path, container)))


def _own_trajectory(path: Path, container: str) -> str:
    return next((name for name in arrays.variable_names(path, container) if name.lower() in NAMES), "")


def _stored_trajectory(path: Path, container: str, variable: str) -> np.ndarray:
    if container == "bart":
        stored = bart.read_array(path)
        if len(stored) not in (2, 3) or stored.shape[bart.COILS] > 1:
            raise ReconError(f"has the sizes {stored.shape[:4]}, but BART's trajectories have (3, samples, shots)")
        return stored
    _, stored = arrays.read_array(path, container, variable or _own_trajectory(path, container))
    return hdf5.as_complex(stored) if hdf5.is_complex(stored.dtype) else stored


def _kspace(path: Path, container: str, options: ReadOptions) -> tuple[np.ndarray, list[str], tuple[str, ...]]:
    """With the names of its axes, and what was mended. Where those are known, it is in our order."""
    if container == "bart" and not options.axes:
        stored = bart.read_array(path)
        is_shifted = len(stored) > 1 and stored.shape[2] == 1  # Some save (samples, shots, 1, coils).
        return from_bart(np.moveaxis(stored, 2, 0) if is_shifted else stored), [], ()
    others = (*NAMES, options.trajectory_variable.lower().lstrip("/"))
    name, stored = arrays.read_array(path, container, options.variable, apart_from=others)
    stored, axes, mended = pairs.joined(stored, parse_axes(options.axes), name)
    if "partition" in axes:
        raise ReconError("the partitions of a stack go among its shots, with a third component in the trajectory")
    stored = hdf5.as_complex(stored)
    return arrays.in_our_order(stored, axes, name, container)[..., 0].swapaxes(-2, -1) if axes else stored, axes, mended


def _stated_matrix(path: Path, container: str) -> tuple[float, ...]:
    if container not in WITH_NAMES or "matrix" not in arrays.variable_names(path, container):
        return ()
    matrix = np.ravel(arrays.read_variable(path, container, "matrix"))
    if matrix.dtype.kind not in "fiu" or matrix.size not in (2, 3) or not np.isfinite(matrix).all():
        raise ReconError("its variable matrix must be two numbers, or three for a volume; or give --matrix")
    return tuple(matrix.tolist())


def _load(path: Path, container: str, other: tuple[Path, str], options: ReadOptions, versions: object) -> LoadedScan:
    """`other` is the file of the trajectory and its format. `versions` keep a changed one out of the cache."""
    with about(other[0]):
        stored = _stored_trajectory(*other, options.trajectory_variable)
    kspace, axes, mended = _kspace(path, container, options)
    with about(other[0]):
        if other[1] == "bart":
            trajectory = np.moveaxis(from_bart(stored).real, 1, -1)
        else:
            trajectory = trajectory_by_axes(stored, axes, kspace.shape) if axes else trajectory_in_our_order(stored)
    if not axes and container != "bart":
        kspace = kspace_in_our_order(kspace, trajectory, given=stored.shape[: 3 if other[1] == "bart" else None])
    shots = shots_of(kspace, trajectory, options.matrix or _stated_matrix(path, container), options)
    return to_scan(replace(shots, mended=mended + shots.mended), options)


def open_volume(path: Path, container: str, other: tuple[Path, str], options: ReadOptions) -> Volume:
    files = (other[0].with_suffix(".cfl"), other[0].with_suffix(".hdr")) if other[1] == "bart" else (other[0],)
    versions = tuple(stamps([*files, path.with_suffix(".hdr")]))
    volume = open_loaded(_load, path, container, other, options, versions)
    return volume.with_origin(files=(*volume.origin.files, *files))
