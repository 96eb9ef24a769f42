"""The warnings about a scan whose image is right, but may be poor or lack its size."""

import numpy as np

from recon.coils.calibration import FEWEST_LINES, rescued_calibration
from recon.coils.nlinv import can_calibrate_itself
from recon.formats.axes import LEAST_SIDE
from recon.formats.checks.survey import Survey, condensed, has_peak, masks_in_fact, resembles, some, tolerance
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.masks.sampling import find_calibration, find_mask
from recon.structures import Volume

FIELDS_OF_VIEW = (1, 3000)  # in millimetres, from a microscope's to more than a whole body's
SLICE_SPACINGS = (0.002, 1000)
NOISE = "its k-space has no peak, so it holds little but noise"
OTHER_TARGET = "its stored target is not the image of its k-space, so scores and losses against it mean nothing"
BESIDE_THE_PEAK = "its calibration lines miss the peak of its k-space, so its coil maps and its image may be poor"


def with_warnings(volume: Volume, found: Survey, options: ReadOptions, use: Use) -> Volume:
    volume = _without_absurd_voxels(volume).with_warning(*_of_gaps(found))
    data = found.strongest
    if data is None or min(volume.plane) < LEAST_SIDE:
        return volume
    if not has_peak(found.energy):
        return volume.with_warning(NOISE) if options.content == "auto" else volume
    if any(abs(offset) > tolerance(size) for offset, size in zip(found.peak_offset, volume.plane, strict=True)):
        volume = volume.with_sampling(peak_offset=found.peak_offset)
    if data.target is not None and not volume.sampling.undersampled and data.target[0].std() and not resembles(data):
        volume = volume.with_warning(OTHER_TARGET)
    needs_no_calibration = use.has_maps or use.for_its_target or volume.reader.open_maps or volume.coils == 1
    return volume if needs_no_calibration else volume.with_warning(*_of_calibration(volume, found))


def _without_absurd_voxels(volume: Volume) -> Volume:
    if volume.voxel_size is None:
        return volume
    between_slices, *in_plane = volume.voxel_size
    extents = np.multiply(in_plane, volume.plane)
    is_sound = FIELDS_OF_VIEW[0] <= extents.min() and extents.max() <= FIELDS_OF_VIEW[1]
    if is_sound and SLICE_SPACINGS[0] <= between_slices <= SLICE_SPACINGS[1]:
        return volume
    size = " x ".join(f"{mm:.3g}" for mm in volume.voxel_size)
    return volume.with_header(geometry=None).with_warning(
        f"its voxel size of {size} mm is absurd and is left out, for its field of view may be in metres; "
        "give the true size with --voxel-size"
    )


def _of_gaps(found: Survey) -> list[str]:
    warnings = []
    if found.empty_slices:
        warnings.append(f"empty slices: {some(found.empty_slices)}")
    if found.coil_energy.any() and not found.coil_energy.all():
        warnings.append(f"empty coils: {some(np.flatnonzero(found.coil_energy == 0).tolist())}")
    return warnings


def _of_calibration(volume: Volume, found: Survey) -> list[str]:
    def lacks_all_means(index: int) -> bool:
        data = condensed(volume, index)
        masks = masks_in_fact(data)
        if can_calibrate_itself(masks.max(0)):
            return False
        return rescued_calibration(data.kspace, masks, volume.sampling.peak_offset) is None

    if lacking := list(filter(lacks_all_means, found.uncalibrated_slices)):
        where = "" if len(lacking) == volume.slices else f" in slice{'s' * (len(lacking) > 1)} {some(lacking)}"
        return [
            f"has no calibration region{where}, and samples the centre too evenly or too thinly to do without; "
            "so only zero_filled and unet can run, unless --maps gives coil maps"
        ]
    has_been_centred = any(volume.origin.mends.roll) and found.strongest and found.strongest.calibration is None
    is_off_peak = has_been_centred and find_calibration(find_mask(found.energy)).any(0).sum() < FEWEST_LINES
    return [BESIDE_THE_PEAK] if is_off_peak else []
