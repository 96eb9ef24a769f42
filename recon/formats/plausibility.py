"""The one check of whether a scan is what it seems. Where the image must be wrong it refuses; in doubt it warns."""

from dataclasses import dataclass

import numpy as np

from recon.coils.calibration import rescued_calibration
from recon.errors import ReconError, summarise
from recon.formats.axes import LEAST_SIDE, central_share
from recon.formats.options import ReadOptions
from recon.formats.survey import Survey, condensed, masks_in_fact
from recon.options import RAW
from recon.physics import fftc, ifftc
from recon.physics.cropping import centre_crop
from recon.physics.encoding.fourier import PLANE
from recon.structures import Volume

AXIS_NAMES = ("rows", "columns")
MOST_LISTED = 10
PEAK_TOLERANCE = 4  # With the peak more samples off centre than this, coil maps and masks suffer.
PEAK_SHARE = 0.02  # On a long axis, the peak may be off by this share of it.
CORNER = 0.4  # A peak that is off by this share of the axis is at its edge.
NARROW = 0.35  # This is the breadth of a peak, at most. In Cartesian k-space both axes have one.
FLAT = 0.75  # Across spokes, the breadth is at least this.
COMPACT = 0.3  # Few images have this share of their energy in the central fifth of both axes.
LOW_RESOLUTION = (32, 32)  # So much of k-space shows where the object lies.
DARK = 0.1  # The middle of an image is dark with this share of the energy at its edges.
EMPTY = 0.02  # With this share, it is empty.
RESEMBLANCE = 0.5  # An image and its target correlate by more, whatever filters made the target.
FIELDS_OF_VIEW = (1, 3000)  # in millimetres, from a microscope's to more than a whole body's
SLICE_SPACINGS = (0.002, 1000)
INSIST = "if it is Cartesian k-space after all, give --content kspace (DATA.ARRAY.CONTENT)"


@dataclass(frozen=True)
class Use:
    """What a scan is opened for. It decides how much of it is examined, and what counts as a fault."""

    in_part: bool = False  # A few slices stand for all.
    must_be_whole: bool = False  # NaN and infinity are refused now, and not left to whoever reads that slice.
    will_be_masked: bool = False
    has_maps: bool = False  # It then needs no calibration region.


def judged(volume: Volume, found: Survey, options: ReadOptions, use: Use) -> Volume:
    """The volume with its warnings."""
    if use.must_be_whole and found.broken_slices:
        raise ReconError(f"NaN or infinity in slices {some(found.broken_slices)}")
    if use.must_be_whole and not found.largest:
        raise ReconError("all zero")
    volume = volume.with_warning(*_of_geometry(volume), *_of_gaps(found), *_of_spikes(found))
    if found.strongest is None or volume.sampling.shots or min(volume.plane) < LEAST_SIDE:
        return volume
    if options.content != "kspace":
        _refuse_other_trajectories(found)
    if options.content == "auto" and volume.origin.format not in RAW and not volume.header.stores_target:
        volume = volume.with_warning(*_of_images(found))
    if not _has_peak(found.energy):
        doubt = "its k-space has no peak, so it may be noise alone, or have its axes in another order"
        return volume if options.content != "auto" else volume.with_warning(doubt)

    offset = found.peak_offset
    if (np.abs(offset) > np.maximum(PEAK_TOLERANCE, PEAK_SHARE * np.array(volume.plane))).any():
        volume = volume.with_sampling(peak_offset=offset).with_warning(_off_centre(volume, offset, use.will_be_masked))
    volume = volume.with_warning(*_of_origin(volume, found))
    return volume if use.has_maps or volume.reader.open_maps else volume.with_warning(*_of_calibration(volume, found))


def some(numbers: list[int]) -> str:
    return summarise(map(str, numbers), MOST_LISTED)


def _of_geometry(volume: Volume) -> list[str]:
    if volume.voxel_size is None:
        return []
    between_slices, *in_plane = volume.voxel_size
    extents = np.multiply(in_plane, volume.plane)
    is_sound = FIELDS_OF_VIEW[0] <= extents.min() and extents.max() <= FIELDS_OF_VIEW[1]
    if is_sound and SLICE_SPACINGS[0] <= between_slices <= SLICE_SPACINGS[1]:
        return []
    size = " x ".join(f"{mm:.3g}" for mm in volume.voxel_size)
    return [
        f"its voxel size of {size} mm is absurd, so its field of view may be in metres or another unit; "
        "give the true size with --voxel-size"
    ]


def _of_gaps(found: Survey) -> list[str]:
    warnings = []
    if found.empty_slices:
        warnings.append(f"empty slices: {some(found.empty_slices)}")
    if found.coil_energy.any() and not found.coil_energy.all():
        warnings.append(f"empty coils: {some(np.flatnonzero(found.coil_energy == 0).tolist())}")
    return warnings


def _of_spikes(found: Survey) -> list[str]:
    if not found.spikes:
        return []
    places = summarise(f"slice {index} at ({row}, {column})" for index, row, column in found.spikes)
    return [f"a spike in k-space draws stripes: {places}; remove it with --remove-spikes (DATA.REMOVE_SPIKES)"]


def _breadth(energy: np.ndarray, axis: int) -> float:
    """The share of the acquired lines along an axis that come within a tenth of the peak."""
    ridge = energy.max(1 - axis)
    acquired = ridge[ridge > 0]
    return float((acquired > acquired.max() / 10).mean()) if len(acquired) >= LEAST_SIDE else 0


def _has_peak(energy: np.ndarray) -> bool:
    return min(_breadth(energy, 0), _breadth(energy, 1)) < 0.5


def _concentration(energy: np.ndarray) -> float:
    """The share of the energy in the strongest 2% of the points. In k-space it is most, and in an image little."""
    return float(np.sort(energy, None)[-energy.size // 50 :].sum() / energy.sum())


def _refuse_other_trajectories(found: Survey) -> None:
    narrow, broad = sorted(_breadth(found.energy, axis) for axis in (0, 1))
    if narrow < NARROW and broad > FLAT:
        raise ReconError(
            "its lines are all about equally strong, so it is non-Cartesian and needs its --trajectory, "
            f"or is already transformed along one axis; {INSIST}"
        )


def _of_images(found: Survey) -> list[str]:
    """Images give a central peak when they are transformed. So does the k-space of a small object in the centre."""
    assert found.strongest is not None
    energy = np.zeros(found.energy.shape)
    transformed_energy = np.zeros(found.energy.shape)
    for coil in found.strongest.kspace[:, 0]:
        samples = np.nan_to_num(coil).astype(complex)
        energy += np.abs(samples) ** 2
        transformed_energy += np.abs(fftc(samples)) ** 2
    if not energy.any() or central_share(transformed_energy**0.5, PLANE) < 0.5:
        return []
    if _concentration(transformed_energy) < max(0.5, _concentration(energy)):
        return []
    advice = "say which with --content or DATA.ARRAY.CONTENT"
    if central_share(energy**0.5, PLANE) > COMPACT:
        return [f"may be images and not k-space, or show a very small object; {advice}"]
    raise ReconError(f"looks like images, not k-space; {advice}")


def _off_centre(volume: Volume, offset: tuple[int, int], will_be_masked: bool) -> str:
    remedy = "centre it with --centre-kspace (DATA.CENTRE_KSPACE)"
    if (np.abs(offset) < CORNER * np.array(volume.plane)).all():
        rows, columns = offset
        return f"its k-space peak is off centre by ({rows:+d}, {columns:+d}) samples, which spoils the image; {remedy}"
    fault = f"its k-space peak is in the corner or at the edge, as an FFT without a shift leaves it; {remedy}"
    if will_be_masked and not volume.sampling.undersampled:  # A mask would keep the edge of k-space, and drop its peak.
        raise ReconError(fault)
    return fault


def _of_origin(volume: Volume, found: Survey) -> list[str]:
    data = found.strongest
    assert data is not None
    kspace = np.roll(np.nan_to_num(data.kspace[:, 0]), np.negative(found.peak_offset), PLANE)
    shifted = _axes_with_an_empty_middle(kspace)
    if data.target is not None and not volume.sampling.undersampled and data.target[0].std() > 0:
        by_target = _shift_to_match(kspace, data.target[0])
        if by_target is None:
            return ["its stored target is not the image of its k-space, so scores and losses against it mean nothing"]
        if by_target or len(shifted) < 2:  # A target that was made with the same fault agrees with its k-space.
            shifted = by_target
    if not shifted:
        return []
    if len(shifted) == 2:
        return [
            "its image has its origin in the corner, so its quadrants are swapped; "
            "mend that with --shift-image (DATA.SHIFT_ROWS and DATA.SHIFT_COLUMNS)"
        ]
    name = AXIS_NAMES[shifted[0]]
    return [
        f"its image has its origin at the edge, so the halves of its {name} are swapped; "
        f"mend that with --shift-{name} (DATA.SHIFT_{name.upper()})"
    ]


def _axes_with_an_empty_middle(kspace: np.ndarray) -> tuple[int, ...]:
    """Along these, the object lies at the edges. Along one alone, it may just fold over around a dark core."""
    block = centre_crop(kspace, LOW_RESOLUTION).astype(complex)
    energy = (np.abs(ifftc(block)) ** 2).sum(0)
    darkness = []
    for axis in (0, 1):
        profile = energy.sum(1 - axis)
        middle = len(profile) // 2
        edge = profile[[-1, 0, 1]].min()
        darkness.append(profile[middle - 1 : middle + 2].max() / edge if edge > profile.max() / 4 else 1)
    if max(darkness) < DARK:
        return 0, 1
    return tuple(axis for axis in (0, 1) if darkness[axis] < EMPTY)


def _shift_to_match(kspace: np.ndarray, target: np.ndarray) -> tuple[int, ...] | None:
    """The axes along which the image must swap its halves to resemble its target, or None if it never does."""
    image = np.linalg.norm(ifftc(kspace / (np.abs(kspace).max() or 1)), axis=0)
    for axes in ((), (0, 1), (0,), (1,)):
        candidate = centre_crop(np.fft.ifftshift(image, axes) if axes else image, target.shape)
        if candidate.std() > 0 and np.corrcoef(candidate.ravel(), target.ravel())[0, 1] > RESEMBLANCE:
            return axes
    return None


def _of_calibration(volume: Volume, found: Survey) -> list[str]:
    def can_be_rescued(index: int) -> bool:
        data = condensed(volume, index)
        return rescued_calibration(data.kspace, masks_in_fact(data), volume.sampling.peak_offset) is not None

    lacking = [index for index in found.uncalibrated_slices if volume.coils > 1 and not can_be_rescued(index)]
    if not lacking:
        return []
    where = "" if len(lacking) == volume.slices else f" in slice{'s' * (len(lacking) > 1)} {some(lacking)}"
    return [f"has no calibration region{where}, so only zero_filled and unet can run, unless --maps gives coil maps"]
