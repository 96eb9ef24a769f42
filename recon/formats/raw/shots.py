"""Assembles the lines of a radial or spiral scan, each of which carries its own trajectory."""

from collections import defaultdict

import numpy as np

from recon.errors import ReconError
from recon.formats.non_cartesian.shots import Shots, as_volume, is_even_stack, to_scan, unstacked
from recon.formats.options import ReadOptions
from recon.formats.raw import placement
from recon.formats.raw.assembly import count_coils, described
from recon.formats.raw.lines import Kind, Line, Matrix, Pose, RawScan
from recon.formats.scans import LoadedScan, Source, check_allocation
from recon.physics.cropping import centre_span


def assemble_shots(source: Source, raw: RawScan, options: ReadOptions) -> LoadedScan:
    """Averages are further shots. The partitions of an even stack become slices."""
    raw = raw.in_memory()
    lines = [line for line in raw.of_kind(Kind.IMAGE) if line.trajectory is not None]
    coils = count_coils(lines)
    poses = placement.slice_poses(lines)
    series = sorted({line.series for line in lines})
    frames = sorted({line.frame for line in lines})
    by_image = defaultdict(list)
    for line in lines:
        by_image[line.image].append(line)
    if len(by_image) < len(series) * len(poses) * len(frames):
        raise ReconError("is incomplete: some of its slices, frames or repetitions have no lines")
    images = [[by_image[stack, counter, frame] for frame in frames] for stack in series for counter in poses]

    matrix = raw.matrix
    assert lines[0].trajectory is not None
    shots = _padded(images, coils, matrix.image[: lines[0].trajectory.shape[1]], source)
    places = list(poses.values())
    offsets = np.array([line.offset[1] for line in images[0][0]])
    if np.ptp(offsets):
        if any([line.offset[1] for line in image] != offsets.tolist() for stack in images for image in stack):
            raise ReconError("is a stack whose images differ in the order of their partitions")
        if is_even_stack(shots, offsets):
            shots, places = _slices_of_stack(shots, offsets, places, matrix)
        else:
            shots = as_volume(shots, offsets * matrix.image[2] / matrix.grid[2], matrix.image[2])
    if len(shots.matrix) == 3 and len(places) > 1:
        raise ReconError("has a 3-D trajectory for each of several slabs; only one slab can be reconstructed")

    scan = to_scan(shots, options)
    assert scan.plane is not None
    grid = (*scan.plane, 1)[:3]
    planes = scan.header.slab_planes or grid[0]
    solved = Matrix(grid=grid, image=(planes, *grid[1:]), voxel_size=matrix.voxel_size)
    return described(scan.with_header(geometry=placement.geometry_of(places, solved)), raw, series, coils)


def _padded(images: list[list[list[Line]]], coils: int, matrix: tuple[int, ...], source: Source) -> Shots:
    """From the lines of each slice and frame. These may differ in their number and their length."""
    count = max(len(image) for frames in images for image in frames)
    length = max(line.data.shape[1] for frames in images for image in frames for line in image)
    shape = (len(images), len(images[0]), count, length)
    check_allocation((coils, *shape), source)
    kspace = np.zeros((shape[0], coils, *shape[1:]), np.complex64)
    trajectory = np.zeros((*shape, len(matrix)), np.float32)
    acquired = np.zeros(shape, bool)
    for index, frame in np.ndindex(shape[:2]):
        for shot, line in enumerate(images[index][frame]):
            samples = line.data.shape[1]
            kspace[index, :, frame, shot, :samples] = line.data
            trajectory[index, frame, shot, :samples] = line.trajectory
            acquired[index, frame, shot, :samples] = True
    return Shots(kspace, trajectory, acquired, matrix)


def _slices_of_stack(shots: Shots, offsets: np.ndarray, slabs: list[Pose], matrix: Matrix) -> tuple[Shots, list[Pose]]:
    """Without the slices that only oversample the slab. Like every axis of an image, they run against its direction."""
    slices = unstacked(shots, offsets, matrix.grid[2])
    size = len(slices.kspace) // len(shots.kspace)
    kept = np.arange(size)[centre_span(size, round(matrix.image[2] * size / matrix.grid[2]))]
    indices = (np.arange(len(shots.kspace))[:, None] * size + kept).ravel()
    trajectory, acquired = (x[indices % len(x)] for x in (slices.trajectory, slices.acquired))

    thickness = matrix.voxel_size[2] if matrix.voxel_size else 1
    places = [
        Pose(
            slab.position - (index - size // 2) * thickness * (np.eye(3) if slab.axes is None else slab.axes)[2],
            slab.axes,
        )
        for slab in slabs
        for index in kept
    ]
    return Shots(slices.kspace[indices], trajectory, acquired, slices.matrix), places
