"""Decides what to mend in Cartesian k-space, by its data and by the options that force a mend or forbid it."""

from dataclasses import replace
from functools import partial

import numpy as np

from recon.defaults import READ_OPTIONS
from recon.errors import ReconError, summarise
from recon.formats.axes import LEAST_SIDE
from recon.formats.checks import swaps
from recon.formats.checks.mending import mended_slice
from recon.formats.checks.survey import CORNER, Survey, has_peak, mean_frame, resembles, tolerance
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.masks.sampling import find_mask, is_undersampled
from recon.options import AUTO, PUBLIC, RAW
from recon.physics import ifftc
from recon.physics.cropping import centre_crop
from recon.structures import Slice, Volume
from recon.structures.header import Mends

MOST_SIDE = 128  # So much of k-space shows where the object lies.
FAINT = 0.25  # The centre of k-space is not its peak if it has less than this share of the peak's energy.
# These are log-odds that an axis is swapped.
SURE = 4
SURE_ALONE = 7  # Where nothing else speaks of an FFT without a shift, it takes this much.
LEANING = 1  # Above this it is in doubt, and where another fault was found, above minus SURE.


def diagnosis(volume: Volume, found: Survey, options: ReadOptions, use: Use) -> tuple[Mends, list[str]]:
    """With a line for each mend that the user has not asked for."""
    assert found.strongest is not None
    can_tell = min(volume.plane) >= LEAST_SIDE and has_peak(found.energy)
    lines = []
    mends = Mends(spikes=bool(found.spikes) if options.remove_spikes == AUTO else options.remove_spikes)
    if mends.spikes and options.remove_spikes == AUTO:
        places = summarise(f"slice {index} at ({row}, {column})" for index, row, column in found.spikes)
        lines.append(f"spikes in its k-space are set to zero: {places} ({_unless('remove_spikes')})")

    rows, columns = found.peak_offset
    is_at_edge = bool((np.abs(found.peak_offset) >= CORNER * np.array(volume.plane)).any())
    if options.centre_kspace is True:
        mends = replace(mends, roll=(-rows, -columns))
    elif options.centre_kspace == AUTO and can_tell and (is_at_edge or _needs_its_peak(volume, found, use)):
        mends = replace(mends, roll=_way_to_the_centre(found))
        place = "in the corner or at an edge" if is_at_edge else f"({rows:+d}, {columns:+d}) samples off centre"
        lines += [f"its k-space peak lay {place}, and is centred ({_unless('centre_kspace')})"] * any(mends.roll)
    elif can_tell and is_at_edge and use.will_be_masked and not volume.sampling.undersampled:
        raise ReconError(
            "its k-space peak is at the edge, where a mask would drop it; leave DATA.CENTRE_KSPACE at auto"
        )

    data = mended_slice(found.strongest, mends)
    odds = _odds(volume, data, options) if can_tell else {}
    swapped = _swapped_axes(volume, odds, options, is_suspect=is_at_edge)
    mends = replace(
        mends, swaps_rows="rows" in swapped, swaps_columns="columns" in swapped, swaps_slices="slices" in swapped
    )
    unasked = [axis for axis in swapped if getattr(options, f"shift_{axis}") == AUTO]
    if not unasked:
        return mends, lines
    if use.has_maps:
        raise ReconError(f"{_finding(unasked, 'are')}, and its maps may be too; {_readings(unasked)}")
    lines.append(f"{_finding(unasked, 'were')}, and are put right ({_unless(*(f'shift_{axis}' for axis in unasked))})")
    # What was made of the scan as it was, and its place in the patient, may share the fault.
    return replace(mends, drops_places=True, drops_target=data.target is not None and resembles(data)), lines


def _unless(*names: str) -> str:
    flags = " ".join(READ_OPTIONS[name].flag.replace("--", "--no-") for name in names)
    return f"{flags} or {', '.join(f'{READ_OPTIONS[name].key} False' for name in names)} turns that off"


def _finding(axes: list[str], verb: str) -> str:
    return f"the halves of its image's {' and '.join(axes)} {verb} swapped"


def _readings(axes: list[str]) -> str:
    choices = (f"--shift-{axis} or --no-shift-{axis} (DATA.SHIFT_{axis.upper()})" for axis in axes)
    return f"give {' and '.join(choices)}"


def _needs_its_peak(volume: Volume, found: Survey, use: Use) -> bool:
    """The magnitude of a full scan is the same wherever its peak lies."""
    return use.will_be_masked or volume.sampling.undersampled or is_undersampled(find_mask(found.energy))


def _way_to_the_centre(found: Survey) -> tuple[int, int]:
    """A peak near the edge goes back by exactly half the axis, so that the sampling around it is centred too."""

    def along(axis: int) -> int:
        ridge = found.energy.max(1 - axis)
        size, offset, reach = len(ridge), found.peak_offset[axis], tolerance(len(ridge))
        if size // 2 - abs(offset) <= reach:
            return -int(np.sign(offset)) * (size // 2)
        at_the_centre = ridge[size // 2 - reach : size // 2 + reach + 1].max()
        return -offset if abs(offset) >= CORNER * size or 0 < at_the_centre < FAINT * ridge.max() else 0

    return along(0), along(1)


def _odds(volume: Volume, data: Slice, options: ReadOptions) -> dict[str, float]:
    """For each axis of the image, the log-odds that its halves are swapped."""
    if AUTO not in (options.shift_rows, options.shift_columns, options.shift_slices):
        return {}
    if data.target is not None and not volume.sampling.undersampled and not resembles(data):
        for rows, columns in ((True, True), (True, False), (False, True)):
            if resembles(mended_slice(data, Mends(swaps_rows=rows, swaps_columns=columns))):
                return {"rows": np.inf if rows else -np.inf, "columns": np.inf if columns else -np.inf}
    odds = dict(zip(("rows", "columns"), swaps.odds_of_swaps(_centre_of(data)), strict=True))
    if volume.header.is_3d and volume.stack_slices > 2:
        odds["slices"] = swaps.odds_of_swapped_planes(partial(_coil_images, volume), volume.stack_slices)
    return odds


def _coil_images(volume: Volume, index: int) -> np.ndarray:
    return ifftc(_centre_of(volume.in_windows()[0][1].read(index)).astype(complex))


def _centre_of(data: Slice) -> np.ndarray:
    """Only this much of a tensor leaves its device."""
    return centre_crop(mean_frame(data), (MOST_SIDE, MOST_SIDE)).numpy(force=True)


def _is_vouched_for(volume: Volume) -> bool:
    """Whether a header, a data set's rules or a target that agrees tells the order of its pixels."""
    has_header = volume.origin.format == "fastmri" and volume.voxel_size is not None
    return has_header or volume.origin.format in (*RAW, *PUBLIC) or volume.header.stores_target


def _swapped_axes(volume: Volume, odds: dict[str, float], options: ReadOptions, is_suspect: bool) -> list[str]:
    axes = ("rows", "columns", "slices") if volume.header.is_3d else ("rows", "columns")
    asked = {axis: getattr(options, f"shift_{axis}") for axis in axes}
    sure = SURE if is_suspect or sum(each > SURE for each in odds.values()) > 1 else SURE_ALONE
    swapped = [axis for axis in axes if asked[axis] is True or (asked[axis] == AUTO and odds.get(axis, 0) > sure)]
    least = -SURE if swapped else -LEANING if is_suspect else sure if _is_vouched_for(volume) else LEANING
    doubtful = [axis for axis in odds if asked[axis] == AUTO and least < odds[axis] <= sure]
    if doubtful:
        raise ReconError(
            f"{_finding(doubtful, 'may be')}, as after an FFT without a shift, but its data does not settle that; "
            f"{_readings(doubtful)}"
        )
    return swapped
