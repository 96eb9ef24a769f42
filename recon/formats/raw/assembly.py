"""Assembles a scanner's readout lines, in any order, into k-space. ISMRMRD and Siemens files both end up here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.formats.scans import LoadedScan, check_allocation, to_planes
from recon.masks.sampling import find_calibration, simplify
from recon.physics import centre_span, crop_kspace

Place = tuple[int, int, int]  # the indices of a line's series, slice and frame


@dataclass(frozen=True)
class Line:
    data: np.ndarray  # complex64 [coil, sample], in the direction of the readout
    centre_sample: int  # 0 if it is not stated
    offset: tuple[int, int]  # from the centre of k-space, along the phase and the partition axis
    series: tuple[int, ...]  # the repetition, set and contrast: each is a stack of slices of its own
    slice: float  # anything that sorts the slices
    frame: int


@dataclass(frozen=True)
class Matrix:
    """The sizes of a scan along the readout, the phase and the partition axis."""

    grid: tuple[int, ...]  # of k-space, with any oversampling
    image: tuple[int, ...]  # the pixels of that grid that lie within the field of view
    voxel_size: tuple[float, ...] | None

    def holding(self, extent: Sequence[int]) -> "Matrix":
        """Grown to hold lines that reach so far. An axis along which they do not differ has one point.

        More samples than the header states lie further out in k-space, so the same field of view has more pixels.
        """
        grid, image, voxel_size = [], [], []
        for axis, needed in enumerate(extent):
            stated = self.grid[axis]
            size = max(stated, needed) if needed > 1 else 1
            grid.append(size)
            image.append(max(min(round(self.image[axis] * size / stated), size), 1))
            if self.voxel_size:
                voxel_size.append(self.voxel_size[axis] * stated / size if size > 1 else self.voxel_size[axis])
        return Matrix(grid=tuple(grid), image=tuple(image), voxel_size=tuple(voxel_size) or None)


def assemble(
    path: Path,
    *,
    lines: list[Line],
    reference: list[Line],
    is_separate: bool | None,
    noise: list[np.ndarray],
    matrix: Matrix,
) -> LoadedScan:
    """`reference` holds the lines that are flagged for calibration alone. Unless separate, they are samples too.

    Where the header does not say whether they are separate, the lines tell.
    """
    if is_separate is None:
        is_separate = _repeats(reference, lines)
    if not is_separate:
        lines = lines + reference
        reference = []
    coils = _count_coils(lines, reference)
    matrix, origin = _fitted(matrix, lines)

    series = _indices(line.series for line in lines)
    slices = _indices(line.slice for line in lines)
    frames = _indices(line.frame for line in lines)
    counts = (len(series), len(slices), len(frames))
    check_allocation((*counts, *matrix.grid[1:], coils, matrix.grid[0]), path)
    places = [(series[line.series], slices[line.slice], frames[line.frame]) for line in lines]
    kspace, acquired = _on_grid(lines, places, counts, matrix, origin)
    if not acquired.any((3, 4)).all():
        raise ReconError("is incomplete: some of its slices, frames or repetitions have no lines")

    reference = [line for line in reference if line.slice in slices]
    calibration = _separate(reference, slices, matrix, origin) if reference else _time_average(kspace, acquired)
    if calibration is not None:
        calibration = _as_slices(np.broadcast_to(calibration, (len(series), *calibration.shape[1:])))
    scan = LoadedScan(_as_slices(kspace), calibration=calibration, noise=_covariance(noise, coils), series=len(series))
    return _with_sampling(scan, acquired, matrix)


def _repeats(reference: list[Line], lines: list[Line]) -> bool:
    """Embedded lines fill the gaps between the image's own. Lines that repeat those are from a scan of their own."""
    taken = {(line.offset, line.series, line.slice, line.frame) for line in lines}
    return any((line.offset, line.series, line.slice, line.frame) in taken for line in reference)


def _count_coils(lines: list[Line], reference: list[Line]) -> int:
    if not lines:
        raise ReconError("holds no image data")
    coils = len(lines[0].data)
    if any(len(line.data) != coils or line.data.size == 0 for line in lines + reference):
        raise ReconError("its lines are empty, or differ in their number of coils")
    return coils


def _indices(labels: Iterable[Any]) -> dict[Any, int]:
    return {label: index for index, label in enumerate(sorted(set(labels)))}


def _origin(size: int, low: int, high: int) -> int:
    """The index of offset zero: the middle, or as near as lets the offsets from `low` to `high` fit."""
    return min(max(size // 2, -low), size - 1 - high)


def _fitted(matrix: Matrix, lines: list[Line]) -> tuple[Matrix, tuple[int, int]]:
    """A matrix that holds the lines, and the index of the k-space centre along its phase and partition axes."""
    offsets = np.array([line.offset for line in lines])
    low = offsets.min(0).tolist()
    high = offsets.max(0).tolist()
    if low[0] == high[0]:
        raise ReconError("all its lines have the same phase-encoding counter, so they cannot be placed")
    samples = max(line.data.shape[1] for line in lines)
    matrix = matrix.holding((samples, high[0] - low[0] + 1, high[1] - low[1] + 1))
    return matrix, (_origin(matrix.grid[1], low[0], high[0]), _origin(matrix.grid[2], low[1], high[1]))


def _readout(line: Line, matrix: Matrix) -> np.ndarray:
    """A line centred on the readout, with zeros where an asymmetric echo has no samples, and not oversampled."""
    coils, samples = line.data.shape
    length = matrix.grid[0]
    centre = line.centre_sample if 0 < line.centre_sample < samples else samples // 2
    padded = np.zeros((coils, max(length, samples)), np.complex64)
    start = _origin(padded.shape[1], -centre, samples - 1 - centre) - centre
    padded[:, start : start + samples] = line.data
    first = padded.shape[1] // 2 - length // 2
    return crop_kspace(padded[:, first : first + length, None], rows=centre_span(length, matrix.image[0]))[..., 0]


def _on_grid(
    lines: Sequence[Line], places: Sequence[Place], counts: Place, matrix: Matrix, origin: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the lines in [series, slice, frame, phase, partition, coil, row], and where there are any."""
    _, columns, partitions = matrix.grid
    averages = np.zeros((*counts, columns, partitions), np.float32)
    kspace = np.zeros((*averages.shape, len(lines[0].data), matrix.image[0]), np.complex64)
    for line, place in zip(lines, places, strict=True):
        y = line.offset[0] + origin[0]
        z = line.offset[1] + origin[1]
        if 0 <= y < columns and 0 <= z < partitions:  # A separate calibration scan may reach beyond the image's grid.
            kspace[(*place, y, z)] += _readout(line, matrix)
            averages[(*place, y, z)] += 1
    kspace /= np.maximum(averages, 1)[..., None, None]
    return kspace, averages > 0


def _separate(reference: list[Line], slices: dict[float, int], matrix: Matrix, origin: tuple[int, int]) -> np.ndarray:
    """The first series of a separate calibration scan. Later contrasts would only cancel its phase."""
    first = min(line.series for line in reference)
    lines = [line for line in reference if line.series == first]
    places = [(0, slices[line.slice], 0) for line in lines]
    kspace, _ = _on_grid(lines, places, (1, len(slices), 1), matrix, origin)
    return kspace


def _time_average(kspace: np.ndarray, acquired: np.ndarray) -> np.ndarray | None:
    """The mean over series and frames, where only that has a calibration region, as with interleaved lines."""

    def calibrates(mask: Any) -> bool:
        return bool(find_calibration(simplify(mask.T)).any())

    first_slice = acquired[:, 0]
    if calibrates(first_slice.all((0, 1))) or not calibrates(first_slice.any((0, 1))):
        return None
    counts = np.maximum(acquired.sum((0, 2), keepdims=True), 1).astype(np.float32)
    return kspace.sum((0, 2), keepdims=True) / counts[..., None, None]


def _as_slices(kspace: np.ndarray) -> np.ndarray:
    """From the layout of `_on_grid` to [slice, coil, time, rows, columns]."""
    stacks = kspace.reshape(-1, *kspace.shape[2:]).transpose(0, 4, 1, 5, 2, 3)
    return stacks[..., 0] if stacks.shape[-1] == 1 else to_planes(stacks)


def _covariance(noise: Sequence[np.ndarray], coils: int) -> np.ndarray | None:
    usable = [data for data in noise if len(data) == coils]
    if not usable:
        return None
    samples = np.concatenate(usable, 1).astype(complex)
    count = samples.shape[1]
    return samples @ samples.conj().T / (count - 1) if count > coils and samples.any() else None


def _with_sampling(scan: LoadedScan, acquired: np.ndarray, matrix: Matrix) -> LoadedScan:
    """A 2-D scan's rows run along the readout. A 3-D scan has a slice for each position along it."""
    masks = acquired.reshape(-1, *acquired.shape[2:])
    readout, phase, partitions = matrix.image
    voxel = matrix.voxel_size
    if matrix.grid[2] > 1:
        return replace(scan, mask=masks.repeat(readout, 0), crop=(phase, partitions), voxel_size=voxel)
    return replace(scan, mask=masks.swapaxes(2, 3), crop=(readout, phase), voxel_size=voxel and (voxel[2], *voxel[:2]))
