"""Pairs k-space with a trajectory, where both come as bare arrays: from files, from BART or from Python."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.formats import bart
from recon.formats.non_cartesian import units
from recon.formats.non_cartesian.shots import Shots, as_volume, is_even_stack, partition_numbers, unstacked
from recon.formats.options import ReadOptions

SIDES = {2: "ROWS COLUMNS", 3: "PLANES ROWS COLUMNS"}
LAYOUTS = "(coils, shots, samples), with any slices before the coils and any frames after them"


def shots_of(kspace: Any, trajectory: np.ndarray, matrix: Sequence[float], options: ReadOptions) -> Shots:
    """Of [slice, coil, time, shot, sample] k-space and its [1 or slice, 1 or time, shot, sample, 2 or 3] points."""
    slices, _, frames, *points = kspace.shape
    if (
        list(trajectory.shape[2:4]) != points
        or len(trajectory) not in (1, slices)
        or trajectory.shape[1] not in (1, frames)
    ):
        raise ReconError(
            f"its trajectory has (frames, shots, samples) of {trajectory.shape[1:4]}, "
            f"but its k-space has {(frames, *points)}"
        )
    trajectory = trajectory.astype(float)
    units.reach_of(trajectory)
    heights = trajectory[..., 2:]
    if not heights.size or not np.ptp(heights):
        return _in_cycles(kspace, trajectory[..., :2], tuple(matrix), options)
    if np.ptp(heights, axis=(1, 2, 3)).max() == 0:  # BART keeps the partitions of a stack on its slice axis.
        side_by_side = np.moveaxis(np.asarray(kspace), 0, 2).reshape(1, kspace.shape[1], frames, -1, points[1])
        joined = np.moveaxis(trajectory, 0, 1).reshape(1, trajectory.shape[1], -1, *trajectory.shape[3:])
        return shots_of(side_by_side, joined, matrix, options)

    offsets = None if len(matrix) == 3 else partition_numbers(heights[0, 0, ..., 0])
    if offsets is None:
        return _in_cycles(kspace, trajectory, tuple(matrix), options)
    shots = _in_cycles(kspace, trajectory[..., :2], tuple(matrix), options)
    if is_even_stack(shots, offsets):
        return unstacked(shots, offsets)
    return as_volume(shots, offsets, size=2 * max(-offsets.min(), offsets.max() + 1))


def _in_cycles(kspace: Any, trajectory: np.ndarray, matrix: tuple[float, ...], options: ReadOptions) -> Shots:
    axes = trajectory.shape[-1]
    if matrix and (len(matrix) != axes or min(matrix) < 2 or any(side % 1 for side in matrix)):
        raise ReconError(f"its matrix must be {SIDES[axes]} for a {axes}-D trajectory, not {matrix}")
    size = tuple(map(int, matrix))
    mended: tuple[str, ...] = ()
    if not options.trajectory_units:
        trajectory, mended = (trajectory, ()) if size else units.by_spacing(trajectory)
        units.check_cycles(trajectory, size)
    elif options.trajectory_units != "cycles":
        if not size:
            raise ReconError(f"a trajectory in the unit {options.trajectory_units} needs --matrix {SIDES[axes]}")
        metres = np.multiply(size, options.voxel_size[-axes:]) / 1000 if options.voxel_size else None
        trajectory = units.in_cycles(trajectory, units.factors(np.array(size), metres), options.trajectory_units)
    if axes == 3 and units.may_be_weights(trajectory[..., 2].reshape(-1, trajectory.shape[-2])):
        raise ReconError("the third component of its trajectory looks like density weights; leave it out")
    return Shots(kspace, trajectory, np.ones(trajectory.shape[:-1], bool), size or _reached(trajectory), mended)


def _reached(trajectory: np.ndarray) -> tuple[int, ...]:
    """The matrix that it resolves. Few spokes need not reach the edge along every axis."""
    reach = np.abs(trajectory).reshape(-1, trajectory.shape[-1]).max(0)
    sides = (2 * np.ceil(reach - 0.25)).clip(2, 2**20).astype(int)
    return tuple(np.where(sides.max() - sides < sides.max() / 8, sides.max(), sides).tolist())


def trajectory_in_our_order(stored: np.ndarray) -> np.ndarray:
    """[1, time, shot, sample, component], from (shots, samples, 2) after any frames.

    The components may come first or be one complex number, and the samples may come before the shots, as in MATLAB.
    """
    if np.iscomplexobj(stored):
        stored = np.stack([stored.real, stored.imag], -1) if stored.imag.any() else stored.real
    if stored.ndim and stored.shape[-1] not in (2, 3) and len(stored) in (2, 3):
        stored = np.moveaxis(stored, 0, -1)
    if stored.dtype.kind not in "fiu" or stored.ndim not in (3, 4) or stored.shape[-1] not in (2, 3) or not stored.size:
        raise ReconError(f"its trajectory must be numbers of the shape (shots, samples, 2 or 3), not {stored.shape}")
    trajectory = np.array(stored, float, ndmin=5)
    points = trajectory[0, 0]
    is_stack = not all(np.ptp(points[..., 2:], axis=axis).any() for axis in (0, 1))
    radius = np.linalg.norm(points[..., :2] if is_stack else points, axis=-1)
    changes_between_shots = np.ptp(radius, axis=0).mean() > 2 * np.ptp(radius, axis=1).mean()
    return trajectory.swapaxes(2, 3) if changes_between_shots else trajectory


def trajectory_by_axes(stored: np.ndarray, axes: list[str], shape: tuple[int, ...]) -> np.ndarray:
    """The same, where the user has named the `axes` of k-space, whose `shape` is that in our order.

    The trajectory's axes go by their sizes. Where those are equal, they are in the same order as those of k-space.
    """
    if np.iscomplexobj(stored):
        stored = np.stack([stored.real, stored.imag], -1) if stored.imag.any() else stored.real
    sizes = dict(zip(("time", "phase", "readout"), shape[2:], strict=True))
    stored = stored.squeeze()
    own = [axis for axis in axes if sizes.get(axis, 1) > 1]
    for names in (*permutations(own), *permutations([axis for axis in own if axis != "time"])):
        for place in (stored.ndim - 1, *range(stored.ndim - 1)) if stored.ndim and stored.dtype.kind in "fiu" else ():
            points = np.moveaxis(stored, place, -1)
            if points.shape[-1] in (2, 3) and list(points.shape[:-1]) == [sizes[name] for name in names]:
                points = points.transpose(*(names.index(axis) for axis in sizes if axis in names), -1)
                return points.astype(float).reshape(1, -1, *shape[3:], points.shape[-1])
    raise ReconError(
        f"its trajectory has the shape {stored.shape}, but its k-space {shape[3]} shots of {shape[4]} samples"
    )


def kspace_in_our_order(stored: np.ndarray, trajectory: np.ndarray, given: tuple[int, ...]) -> np.ndarray:
    """[slice, coil, time, shot, sample], where the shapes tell the axes. `given` is that of the stored trajectory."""
    shots, samples = trajectory.shape[2:4]
    is_transposed = shots != samples and stored.shape[:2] == (samples, shots) and stored.shape[-2:] != (shots, samples)
    if is_transposed and stored.ndim <= 3:
        stored = stored.T
    if stored.shape[-2:] != (shots, samples) or stored.ndim > 5:
        raise ReconError(
            f"has the shape {stored.shape}, which does not go with a trajectory of the shape {given}; "
            f"it should be {LAYOUTS}, or else name its axes with --axes, as in sample,shot,coil"
        )
    has_frames = stored.ndim == 5 or (stored.ndim == 4 and trajectory.shape[1] > 1)
    return np.array(stored, ndmin=5, copy=None) if has_frames else np.array(stored, ndmin=4, copy=None)[:, :, None]


def from_bart(array: np.ndarray) -> np.ndarray:
    """[slice, first axis or coil, time, shot, sample], from a trajectory or k-space with all of BART's axes."""
    others = [axis for axis in reversed(range(bart.MAPS, bart.AXES)) if axis != bart.TIME]
    ordered = array.transpose(*others, bart.COILS, 0, bart.TIME, 2, 1)
    return ordered.reshape(-1, array.shape[bart.COILS] * array.shape[0], *ordered.shape[-3:])
