"""The trajectories that ISMRMRD's lines may carry. The format says neither their unit, nor what a third number is."""

from dataclasses import replace

import numpy as np

from recon.errors import ReconError
from recon.formats.non_cartesian import units
from recon.formats.non_cartesian.shots import partition_numbers
from recon.formats.options import ReadOptions
from recon.formats.raw.ismrmrd_file import Acquisitions
from recon.formats.raw.lines import Kind, Matrix, RawScan
from recon.formats.xml_header import XmlHeader

STRAIGHT = 0.01  # A Cartesian line strays from the readout's axis by less than this share of its length.
IN_STEP = 0.9999  # Counters that follow a trajectory correlate with it by at least this.


def stored(acquisitions: Acquisitions, index: int, kept: slice = slice(None)) -> np.ndarray | None:
    """[sample, up to 3] in any unit, if the line has one."""
    head = acquisitions.heads[index]
    shape = int(head["number_of_samples"]), int(head["trajectory_dimensions"])
    values = acquisitions.trajectories[index]
    if values.size != shape[0] * shape[1] or not np.isfinite(values).all():
        return None
    trajectory = values.reshape(shape)[kept, :3].astype(float)
    return trajectory if len(trajectory) > 1 and np.ptp(trajectory, axis=0).any() else None


def is_non_cartesian(acquisitions: Acquisitions, indices: np.ndarray, trusts_counters: bool) -> bool:
    """Whatever the header says. Cartesian lines may carry a trajectory too, which their counters must then follow."""
    heights, counters = [], []
    for index in indices[acquisitions.heads["trajectory_dimensions"][indices] > 1].tolist():
        if (trajectory := stored(acquisitions, index)) is not None:
            along, across = np.ptp(trajectory[:, :2], axis=0)
            if across > STRAIGHT * along:
                return True
            heights.append(trajectory[:, 1].mean())
            counters.append(acquisitions.heads["idx"]["kspace_encode_step_1"][index])
    if trusts_counters or len(set(heights)) < 2:
        return False
    return len(set(counters)) < 2 or bool(np.corrcoef(heights, counters)[0, 1] < IN_STEP)


def in_cycles(raw: RawScan, header: XmlHeader, options: ReadOptions) -> RawScan:
    """The scan with its trajectories in cycles across the image, and with its partitions."""
    lines = raw.of_kind(Kind.IMAGE)
    trajectories = [line.trajectory for line in lines if line.trajectory is not None]
    if len(trajectories) < len(lines) or len({each.shape[1] for each in trajectories}) > 1:
        raise ReconError("some of its lines carry a trajectory, and others none or another kind")
    partitions = _partitions(trajectories)
    axes = 3 if partitions is None else 2
    matrix, known, pixels = _image_and_units(raw.matrix, header, "xyz"[:axes])
    unit = options.trajectory_units or units.told_by_matrix(np.concatenate(trajectories)[:, :axes], known, pixels)

    partitions = [0] * len(lines) if partitions is None else partitions or [line.offset[1] for line in lines]
    raw.lines = raw.of_kind(Kind.NOISE) + [
        replace(line, trajectory=units.in_cycles(trajectory[:, :axes], known, unit), offset=(0, partition))
        for line, trajectory, partition in zip(lines, trajectories, partitions, strict=True)
    ]
    raw.matrix = matrix
    return raw


def _image_and_units(stated: Matrix, header: XmlHeader, axes: str) -> tuple[Matrix, dict[str, np.ndarray], np.ndarray]:
    """The matrix of the image, the factors of the units, and how many pixels the trajectory should resolve.

    The encoded space's y often counts the shots, so only its x is trusted.
    """
    encoded = header.count("encodedSpace/matrixSize/x") or 0
    size = np.array([header.count(f"reconSpace/matrixSize/{axis}") or encoded for axis in axes])
    millimetres = np.array([header.number(f"reconSpace/fieldOfView_mm/{axis}") or 0 for axis in axes])
    if size.min() < 2:
        raise ReconError(f"has a {len(axes)}-D trajectory, but its header states an image of {size.tolist()} pixels")
    # The image may be interpolated. Of the grid's points along x, this many were encoded within its field of view.
    pixels = size * min(encoded / stated.grid[0], 1)
    known = units.factors(pixels, millimetres / 1000 if millimetres.all() else None)
    if stated.image[0] < stated.grid[0]:
        known["cycles of the encoded space"] = np.full(len(axes), stated.image[0] / stated.grid[0])

    rest = slice(len(axes), None)
    voxel_size = stated.voxel_size and (*(millimetres / size).tolist(), *stated.voxel_size[rest])
    sides = size.tolist()
    matrix = Matrix(grid=(*sides, *stated.grid[rest]), image=(*sides, *stated.image[rest]), voxel_size=voxel_size)
    return matrix, known, pixels


def _partitions(trajectories: list[np.ndarray]) -> list[int] | None:
    """By a third number that is constant along each shot. It is None where that number is a third axis of space."""
    if trajectories[0].shape[1] < 3:
        return []
    ends = np.array([(each[:, 2].min(), each[:, 2].max()) for each in trajectories])
    if np.ptp(ends, axis=1).max() > STRAIGHT * np.ptp(ends):
        return [] if units.may_be_weights(ends) else None
    if not np.ptp(ends):
        return []
    numbers = partition_numbers(ends)
    return None if numbers is None else numbers.tolist()
