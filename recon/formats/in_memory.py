"""Volumes of arrays and tensors that a user passes in from Python. A tensor stays on its device."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.errors import ReconError, about
from recon.formats.axes import LEAST_SIDE, MOST_COILS, has_its_plane_elsewhere
from recon.formats.checks.examination import examined
from recon.formats.checks.mending import mended
from recon.formats.checks.survey import mean_frame
from recon.formats.checks.use import Use
from recon.formats.non_cartesian.arrays import shots_of
from recon.formats.non_cartesian.shots import to_scan
from recon.formats.options import ReadOptions
from recon.formats.scans import slice_of, volume_of_scan
from recon.masks.sampling import own_sampling, simplify
from recon.physics.encoding.base import Encoding, mapped
from recon.structures import Header, Origin, Reader, Slice, Volume

ArrayLike = np.ndarray | Tensor


def _array(x: Any) -> ArrayLike:
    return x if isinstance(x, Tensor) else np.asarray(x)


def _slice_of(array: ArrayLike, index: int) -> ArrayLike:
    """In complex64. It is copied only if torch could not use it as it is."""
    if isinstance(array, Tensor):
        return array[index].to(torch.complex64).resolve_conj()
    return np.require(array[index], np.complex64, ["C", "W"])


def _read(kspace: ArrayLike, index: int) -> Slice:
    return Slice(_slice_of(kspace, index))


def volume_of(kspace: Any) -> Volume:
    array = _array(kspace)
    is_complex = array.is_complex() if isinstance(array, Tensor) else np.iscomplexobj(array)
    if array.ndim not in (4, 5) or 0 in array.shape or not is_complex:
        raise ReconError(
            "kspace must be complex and shaped (slices, coils, H, W) or (slices, coils, frames, H, W), "
            f"not {array.dtype} {tuple(array.shape)}"
        )
    if array.ndim == 4:
        array = array[:, :, None]
    shape = tuple(array.shape)
    return Volume(
        shape=shape,
        origin=Origin(name="kspace", path=None),
        header=Header(crop=(shape[3], shape[4])),
        reader=Reader(slice=partial(_read, array)),
    )


def checked(volume: Volume, options: ReadOptions, has_maps: bool) -> Volume:
    """Bare Cartesian k-space after the check that a file gets."""
    with about(volume.name):
        may_be_turned = options.content != "kspace" and volume.coils >= LEAST_SIDE and volume.plane[1] <= MOST_COILS
        if may_be_turned and has_its_plane_elsewhere(_moduli(volume)):
            raise ReconError("has its peak along the axis of the coils; order its axes as (slices, coils, H, W)")
        return examined(volume, options, Use(has_maps=has_maps), under=partial(mended, volume))[0]


def _moduli(volume: Volume) -> np.ndarray:
    return mean_frame(volume.read(volume.central_slice)).abs().numpy(force=True)


def volume_non_cartesian(kspace: Any, trajectory: Any, mask: Any, options: ReadOptions, keeps_matrix: bool) -> Volume:
    """Of (slices, coils, shots, samples) k-space, with any frames before the shots."""
    volume_of(kspace)
    array = _array(kspace)
    array = array[:, :, None] if array.ndim == 4 else array
    points = _as_numpy(trajectory)
    if points.ndim not in (3, 4) or points.shape[-1] not in (2, 3) or points.dtype.kind not in "fiu":
        raise ReconError(f"trajectory must be real (shots, samples, 2 or 3), after any frames, not {points.shape}")
    shots = shots_of(array, np.array(points, ndmin=5), options.matrix, options)
    if mask is not None:
        shots = replace(shots, acquired=shots.acquired & _of_shots(mask, shots.acquired.shape[2:]))
    scan = to_scan(shots, options, keeps_matrix)
    return volume_of_scan(scan, "kspace", path=None, read=partial(slice_of, scan))


def _as_numpy(x: Any) -> np.ndarray:
    return x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)


def _of_shots(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    given = _as_numpy(mask)
    if given.shape not in (shape[:1], shape) or not given.any():
        raise ReconError(f"for shots, mask must be {shape[:1]} or {shape}, and not empty; it is {given.shape}")
    return given.reshape(shape[0], -1) != 0


def _read_masked(volume: Volume, masks: np.ndarray, index: int) -> Slice:
    data = volume.read(index)
    mask = masks[index]
    if volume.path is not None:  # A file knows its own sampling, where bare k-space has only this mask to tell it.
        mask = mask & own_sampling(volume, data)[0]
    return replace(data, mask=simplify(mask))


def _read_shots(volume: Volume, mask: np.ndarray, index: int) -> Slice:
    data = volume.read(index)
    return replace(data, mask=mask & own_sampling(volume, data)[0])


def with_mask(volume: Volume, mask: Any) -> Volume:
    slices, _, frames, rows, columns = volume.shape
    if volume.sampling.shots:
        return volume.with_reader(slice=partial(_read_shots, volume, _of_shots(mask, volume.read(0).kspace.shape[2:])))
    given = _as_numpy(mask)
    is_for_each_slice = given.ndim == 3 and frames == 1
    masks = given[:, None] if is_for_each_slice else np.array(given, ndmin=4)  # [slice, time, readout, phase]
    allowed = [(1, slices), (1, frames), (1, rows), (columns,)]
    fits = masks.ndim == 4 and all(size in sizes for size, sizes in zip(masks.shape, allowed, strict=True))
    if not fits or not masks.any():
        raise ReconError(
            f"mask must be ({columns},) or ({rows}, {columns}), after any slices and frames, and not empty; "
            f"it is {given.shape}"
        )
    masks = np.broadcast_to(masks != 0, (slices, *masks.shape[1:]))
    return volume.with_reader(slice=partial(_read_masked, volume, masks))


def _read_encoded(volume: Volume, encoding: Encoding, index: int) -> Slice:
    return replace(volume.read(index), encoding=mapped(lambda x: x[index % len(x)][None], encoding))


def with_encoding(volume: Volume, encoding: Encoding) -> Volume:
    return volume.with_reader(slice=partial(_read_encoded, volume, encoding))


def loses_samples(volume: Volume, mask: Any) -> bool:
    """Whether the mask takes away anything that the volume's central slice has acquired."""
    before, after = (own_sampling(each, each.read(each.central_slice))[0] for each in (volume, with_mask(volume, mask)))
    return bool((before & ~after).any())


def with_maps(volume: Volume, maps: Any) -> Volume:
    array = _array(maps)
    slices, coils, frames, rows, columns = volume.shape
    shape = tuple(array.shape)
    if shape == (slices, coils, rows, columns):
        array = array[:, None, :, None]
    elif shape in (volume.shape, (slices, coils, 1, rows, columns)):
        array = array[:, None]
    elif shape in [(slices, sets, coils, rows, columns) for sets in (1, 2)]:
        array = array[:, :, :, None]
    elif shape not in [(slices, sets, coils, time, rows, columns) for sets in (1, 2) for time in (1, frames)]:
        wanted = (slices, coils, rows, columns)
        raise ReconError(f"maps must be shaped like kspace, {wanted}, or have two sets after the slices; not {shape}")
    return volume.with_reader(maps=partial(_slice_of, array))
