"""From the poses of a scan's lines to the order of its slices, and their place in the patient.

Under our centred inverse FFT, the pose's position is at the index size // 2, and each axis of the image runs against
the direction in which it was encoded.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recon.formats.raw.lines import Line, Matrix, Pose
from recon.physics.cropping import centre_span
from recon.structures.geometry import Geometry

PARALLEL = 0.999  # the least cosine between the normals of one stack
SAME_PLACE = 1e-3  # millimetres


def slice_poses(lines: Sequence[Line]) -> dict[int, Pose]:
    poses: dict[int, Pose] = {}
    for line in lines:
        poses.setdefault(line.slice, line.pose)
    return in_order(poses)


def in_order(poses: dict[int, Pose]) -> dict[int, Pose]:
    """By slice counter, from one end of the stack to the other. The counters follow the order of acquisition."""
    counters = sorted(poses)
    heights = _heights([poses[counter] for counter in counters])
    if heights is not None:
        counters = [counters[index] for index in np.argsort(heights, kind="stable")]
    return {counter: poses[counter] for counter in counters}


def _heights(poses: Sequence[Pose]) -> np.ndarray | None:
    """Each slice's place along the normal, or None if they are not parallel."""
    positions = np.array([pose.position for pose in poses])
    normals = np.array([pose.axes[2] for pose in poses if pose.axes is not None])
    if len(normals) == len(poses):
        return positions @ normals[0] if (np.abs(normals @ normals[0]) > PARALLEL).all() else None
    along = positions[:, np.ptp(positions, axis=0).argmax()]
    way = positions[along.argmax()] - positions[along.argmin()]
    return positions @ way / (np.linalg.norm(way) or 1)


def facing_one_way(line: Line, pose: Pose) -> Line:
    """Some writers tell a reversed line by its direction, and not by a flag."""
    if line.pose is pose or line.pose.axes is None or pose.axes is None or line.is_reversed:
        return line
    return replace(line.mirrored(), pose=pose) if line.pose.axes[0] @ pose.axes[0] < -PARALLEL else line


def geometry_of(poses: Sequence[Pose], matrix: Matrix) -> Geometry | None:
    """Of the planes that the assembly makes: they have the image's readout, and the whole grid's other axes."""
    if matrix.voxel_size is None:
        return None
    is_3d = matrix.grid[2] > 1
    order = [0, 1, 2] if is_3d else [2, 0, 1]  # of the encoded axes, as slices, rows and columns
    spacing = [matrix.voxel_size[axis] for axis in order]
    thickness = spacing[0]
    heights = _heights(poses)
    is_oriented = all(pose.axes is not None for pose in poses)
    if not is_3d and heights is not None and len(poses) > 1:
        distance = float(np.ptp(heights)) / (len(poses) - 1)
        # Without directions, positions that pile the slices into each other only number them.
        if distance > (SAME_PLACE if is_oriented else thickness / 2):
            spacing[0] = distance
    if not is_oriented:
        return Geometry(spacing=tuple(spacing), thickness=thickness)

    first_pixel = -(np.array(matrix.grid) // 2)
    first_pixel[0] += centre_span(matrix.grid[0], matrix.image[0]).start
    axes = np.array([pose.axes for pose in poses])
    steps = -axes * np.array(matrix.voxel_size)[:, None]
    origins = np.array([pose.position for pose in poses]) + first_pixel @ steps
    directions = -axes[:, order]
    if is_3d:
        planes = np.arange(matrix.image[0])[:, None]
        origins = (origins[:, None] + planes * steps[:, None, 0]).reshape(-1, 3)
        directions = directions.repeat(len(planes), 0)
    else:
        directions[:, 0] *= -1  # The slices are sorted along the normal.
    return Geometry(spacing=tuple(spacing), thickness=thickness, origins=origins, directions=directions)
