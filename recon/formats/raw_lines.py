"""Assembles a scanner's readout lines, in any order, into k-space. ISMRMRD and Siemens files both end up here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats.scans import Scan, check_allocation, to_planes
from recon.masks.sampling import find_calibration, simplify


@dataclass(frozen=True)
class Line:
    data: np.ndarray  # complex64 [coil, sample], in the direction of the readout
    centre_sample: int  # 0 if it is not stated
    offset: tuple[int, int]  # from the centre of k-space, along the phase and the partition axis
    series: tuple[int, ...]  # the repetition, set and contrast: each is a stack of slices of its own
    slice: float  # anything that sorts the slices
    frame: int


@dataclass(frozen=True)
class Geometry:
    """Along the readout, the phase and the partition axis."""

    grid: tuple[int, ...]  # of k-space, with any oversampling
    image: tuple[int, ...]  # the pixels of that grid that lie within the field of view
    voxel_size: tuple[float, ...] | None


def _start(size: int, low: int, high: int) -> int:
    """The index of offset zero: the middle, or as near as lets the offsets from `low` to `high` fit."""
    return min(max(size // 2, -low), size - 1 - high)


def _cut_readout(data: np.ndarray, rows: int) -> np.ndarray:
    """Drops the oversampling of the last axis."""
    if rows == data.shape[-1]:
        return data
    image = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(data, -1), norm="ortho"), -1)
    image = image[..., (data.shape[-1] - rows) // 2 :][..., :rows]
    return np.fft.fftshift(np.fft.fft(np.fft.ifftshift(image, -1), norm="ortho"), -1)


def _grid(
    lines: Sequence[Line],
    places: Sequence[tuple[int, int, int]],
    shape: Sequence[int],
    readout: int,
    zero: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the lines at each place in [series, slice, frame, phase, partition, coil, row], and where any are."""
    kspace, counts = np.zeros(shape, np.complex64), np.zeros(shape[:5], np.float32)
    for line, place in zip(lines, places, strict=True):
        y, z = line.offset[0] + zero[0], line.offset[1] + zero[1]
        if 0 <= y < shape[3] and 0 <= z < shape[4]:  # a separate calibration scan may reach beyond the image's grid
            samples = line.data.shape[1]
            centre = line.centre_sample if 0 < line.centre_sample < samples else samples // 2
            padded = np.zeros((shape[5], max(readout, samples)), np.complex64)  # an asymmetric echo leaves zeros
            start = _start(padded.shape[1], -centre, samples - 1 - centre) - centre
            padded[:, start : start + samples] = line.data
            kspace[(*place, y, z)] += _cut_readout(
                padded[:, padded.shape[1] // 2 - readout // 2 :][:, :readout], shape[6]
            )
            counts[(*place, y, z)] += 1
    kspace /= np.maximum(counts, 1)[..., None, None]
    return kspace, counts > 0


def _slices(kspace: np.ndarray) -> np.ndarray:
    """From the layout of `_grid` to [slice, coil, time, rows, columns]."""
    stacks = kspace.reshape(-1, *kspace.shape[2:]).transpose(0, 4, 1, 5, 2, 3)
    return stacks[..., 0] if stacks.shape[-1] == 1 else to_planes(stacks)


def _covariance(noise: Sequence[np.ndarray], coils: int) -> np.ndarray | None:
    usable = [data for data in noise if len(data) == coils]
    samples = np.concatenate(usable, 1).astype(complex) if usable else np.zeros((coils, 0))
    return samples @ samples.conj().T / (samples.shape[1] - 1) if samples.shape[1] > coils and samples.any() else None


def _repeats(reference: list[Line], lines: list[Line]) -> bool:
    """Embedded lines fill the gaps between the image's own. Lines that repeat those are from a scan of their own."""
    taken = {(line.offset, line.series, line.slice, line.frame) for line in lines}
    return any((line.offset, line.series, line.slice, line.frame) in taken for line in reference)


def _time_average(kspace: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The mean over series and frames, where only that has a calibration region, as with interleaved lines."""
    in_all, in_any = (find_calibration(simplify(m.T)).any() for m in (mask[:, 0].min((0, 1)), mask[:, 0].max((0, 1))))
    if in_all or not in_any:
        return None
    counts = np.maximum(mask.sum((0, 2), keepdims=True), 1).astype(np.float32)
    return kspace.sum((0, 2), keepdims=True) / counts[..., None, None]


def assemble(
    path: Path,
    lines: list[Line],
    reference: list[Line],
    is_separate: bool | None,
    noise: list[np.ndarray],
    geometry: Geometry,
) -> Scan:
    """`reference` holds the lines that are flagged for calibration alone. Unless separate, they are samples too."""
    if not (_repeats(reference, lines) if is_separate is None else is_separate):
        lines, reference = lines + reference, []
    if not lines:
        raise ReconError("holds no image data")
    coils = len(lines[0].data)
    if any(len(line.data) != coils or line.data.size == 0 for line in lines + reference):
        raise ReconError("its lines are empty, or differ in their number of coils")

    labels = [sorted({getattr(line, name) for line in lines}) for name in ("series", "slice", "frame")]
    series, slices, frames = ({label: index for index, label in enumerate(found)} for found in labels)
    offsets = np.array([line.offset for line in lines])
    low, high = offsets.min(0).tolist(), offsets.max(0).tolist()
    needed = (max(line.data.shape[1] for line in lines), high[0] - low[0] + 1, high[1] - low[1] + 1)
    if needed[1] == 1:
        raise ReconError("all its lines have the same phase-encoding counter, so they cannot be placed")
    grid = [max(stated, n) if n > 1 else 1 for stated, n in zip(geometry.grid, needed, strict=True)]
    # More samples than the header states lie further out in k-space, so the same field of view has more pixels.
    image = [
        max(min(round(kept * n / stated), n), 1)
        for kept, n, stated in zip(geometry.image, grid, geometry.grid, strict=True)
    ]
    zero = [_start(grid[axis + 1], low[axis], high[axis]) for axis in (0, 1)]
    shape = (len(series), len(slices), len(frames), grid[1], grid[2], coils, image[0])
    check_allocation((*shape[:-1], grid[0]), path)

    places = [(series[line.series], slices[line.slice], frames[line.frame]) for line in lines]
    kspace, mask = _grid(lines, places, shape, grid[0], zero)
    if not mask.any((3, 4)).all():
        raise ReconError("is incomplete: some of its slices, frames or repetitions have no lines")

    calibration: np.ndarray | None
    if reference := [line for line in reference if line.slice in slices]:
        first = min(line.series for line in reference)  # later contrasts would only cancel its phase
        reference = [line for line in reference if line.series == first]
        places = [(0, slices[line.slice], 0) for line in reference]
        calibration = _grid(reference, places, (1, shape[1], 1, *shape[3:]), grid[0], zero)[0]
    else:
        calibration = _time_average(kspace, mask)
    if calibration is not None:
        calibration = _slices(np.broadcast_to(calibration, (shape[0], *calibration.shape[1:])))

    masks, voxel = mask.reshape(-1, *mask.shape[2:]), geometry.voxel_size
    if voxel:
        voxel = tuple(
            mm * stated / n if n > 1 else mm for mm, stated, n in zip(voxel, geometry.grid, grid, strict=True)
        )
    scan = Scan(_slices(kspace), calibration=calibration, noise=_covariance(noise, coils), series=len(series))
    if grid[2] == 1:
        return replace(
            scan, mask=masks.swapaxes(2, 3), crop=(image[0], image[1]), voxel_size=voxel and (voxel[2], *voxel[:2])
        )
    return replace(scan, mask=masks.repeat(image[0], 0), crop=(image[1], image[2]), voxel_size=voxel)
