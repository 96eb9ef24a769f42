"""The options that mend what the check of plausibility warns of. They work on a volume of any format."""

from dataclasses import replace
from functools import partial

import numpy as np

from recon.defaults import READ_OPTIONS
from recon.errors import ReconError
from recon.formats.options import ReadOptions
from recon.formats.scans import with_found_sampling
from recon.formats.survey import find_spikes, power_of, spread_slices, survey
from recon.options import CARTESIAN, NON_CARTESIAN
from recon.physics.encoding.fourier import PLANE, half_turn
from recon.structures import Slice, Volume
from recon.structures.geometry import Geometry


def corrected(volume: Volume, options: ReadOptions) -> Volume:
    kind = NON_CARTESIAN if volume.sampling.shots else CARTESIAN
    for name in options.given:
        if READ_OPTIONS[name].scans not in ("", kind):
            raise ReconError(f"{options.as_flag(name)} does not apply to a {kind} scan")
    if options.voxel_size:  # Positions that went with a wrong size are no better.
        volume = volume.with_header(geometry=Geometry.of_size(options.voxel_size))
    if options.remove_spikes:
        volume = volume.with_reader(slice=partial(_without_spikes, volume))
    if options.centre_kspace:
        volume = _centred(volume)
    if options.shift_rows or options.shift_columns:
        volume = volume.with_reader(slice=partial(_shifted, volume, options.shift_rows, options.shift_columns))
    return volume


def _without_spikes(volume: Volume, index: int) -> Slice:
    data = volume.read(index)
    kspace = data.kspace.copy()
    for frame, power in enumerate(power_of(data)):
        rows, columns = find_spikes(power).T
        kspace[:, frame, rows, columns] = 0
    return replace(data, kspace=kspace)


def _centred(volume: Volume) -> Volume:
    """K-space is periodic, so rolling it changes the phase of the image, and not its magnitude."""
    offset = survey(volume, spread_slices(volume)).peak_offset
    if offset == (0, 0):
        return volume
    shift = (-offset[0], -offset[1])
    rolled = volume.with_reader(slice=partial(_rolled, volume, shift)).with_sampling(
        columns=None, calibration_region=None
    )
    return with_found_sampling(rolled.with_sampling(undersampled=False))


def _rolled(volume: Volume, shift: tuple[int, int], index: int) -> Slice:
    def roll(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else np.roll(array, shift, PLANE)

    data = volume.read(index)
    return replace(data, kspace=roll(data.kspace), mask=roll(data.mask), calibration=roll(data.calibration))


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
