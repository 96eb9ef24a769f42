"""Puts the peak of k-space and the origin of the image in the centre, and gives the voxels their size."""

from dataclasses import replace
from functools import partial

import numpy as np

from recon.formats.options import ReadOptions
from recon.formats.scans import with_found_sampling
from recon.formats.survey import spread_slices, survey
from recon.physics.encoding.fourier import PLANE, half_turn
from recon.structures import Slice, Volume
from recon.structures.geometry import Geometry


def resized(volume: Volume, options: ReadOptions) -> Volume:
    """Positions that went with a wrong size are no better, and are dropped."""
    return volume.with_header(geometry=Geometry.of_size(options.voxel_size))


def centred(volume: Volume, options: ReadOptions) -> Volume:
    """K-space is periodic, so rolling it changes the phase of the image, and not its magnitude."""
    rows, columns = survey(volume, spread_slices(volume)).peak_offset
    if rows == columns == 0:
        return volume
    rolled = volume.with_reader(slice=partial(_rolled, volume, (-rows, -columns)))
    return with_found_sampling(rolled.with_sampling(columns=None, calibration_region=None, undersampled=False))


def _rolled(volume: Volume, shift: tuple[int, int], index: int) -> Slice:
    def roll(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else np.roll(array, shift, PLANE)

    data = volume.read(index)
    return replace(data, kspace=roll(data.kspace), mask=roll(data.mask), calibration=roll(data.calibration))


def shifted(volume: Volume, options: ReadOptions) -> Volume:
    return volume.with_reader(slice=partial(_shifted, volume, options.shift_rows, options.shift_columns))


def _shifted(volume: Volume, rows: bool, columns: bool, index: int) -> Slice:
    if volume.header.is_3d and rows and columns:  # The third axis of the image has become the slices.
        length = volume.stack_slices
        index = index // length * length + (index % length + length // 2) % length
    phase = np.ones(volume.plane, np.complex64)
    if rows:
        phase *= half_turn(volume.plane[0])[:, None]
    if columns:
        phase *= half_turn(volume.plane[1])
    data = volume.read(index)
    calibration = None if data.calibration is None else data.calibration * phase
    return replace(data, kspace=data.kspace * phase, calibration=calibration)
