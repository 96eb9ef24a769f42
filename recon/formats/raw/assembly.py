"""Assembles a scanner's readout lines, in any order, into k-space. Every raw format ends up here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.formats.raw import epi, placement, readouts
from recon.formats.raw.lines import Kind, Line, Matrix, Pose, RawScan, multi_slice_error
from recon.formats.scans import LoadedScan, check_allocation, to_planes
from recon.masks.sampling import find_calibration, simplify

Place = tuple[int, int, int]  # the indices of a line's series, slice and frame
LEAST_AGREEMENT = 0.6  # The mean of true averages keeps at least this share of their energy, at the echo.
DISAGREEMENT = (
    "lines with the same counters disagree, so their average blurs or cancels; "
    "the sequence may vary something that its counters do not tell, or its phase may drift between averages"
)


def assemble(path: Path, raw: RawScan) -> LoadedScan:
    """It uses up `raw.lines`, so that the samples are not held twice."""
    coils = count_coils(raw.of_kind(Kind.IMAGE))
    raw.earlier_noise = raw.noise()  # This keeps it once the lines are used up.
    is_separate = _repeats(raw.of_kind(Kind.IMAGE)) if raw.is_separate is None else raw.is_separate
    own = [line for line in raw.of_kind(Kind.IMAGE) if not (is_separate and line.is_reference)]
    if not own:
        raise ReconError("holds no image data, but only a reference scan")
    poses = placement.slice_poses(sorted(own, key=lambda line: (line.is_reference, line.is_reversed)))
    _refuse_overlaid_slices(raw.of_kind(Kind.IMAGE), len(poses))
    matrix, origin = _fitted(raw.matrix, own)
    series = _indices(line.series for line in own)
    slices = {counter: index for index, counter in enumerate(poses)}
    frames = _indices(line.frame for line in own)
    counts = (len(series), len(slices), len(frames))
    check_allocation((*counts, *matrix.grid[1:], coils, matrix.grid[0]), path)
    check_allocation((len(raw.lines), coils, matrix.image[0]), path)
    del own

    lines, warnings = epi.without_ghosts(_on_readout_grid(raw.lines, poses, coils, matrix))
    reference = [line for line in lines if is_separate and line.is_reference]
    lines = [line for line in lines if not (is_separate and line.is_reference)]
    places = [(series[line.series], slices[line.slice], frames[line.frame]) for line in lines]
    kspace, acquired = _on_grid(lines, places, counts, matrix, origin)
    if not acquired.any((3, 4)).all():
        raise ReconError("is incomplete: some of its slices, frames or repetitions have no lines")
    if not _averages_agree(lines):
        warnings += (DISAGREEMENT,)
    del lines

    calibration = _separate(reference, slices, matrix, origin) if reference else _time_average(kspace, acquired)
    if calibration is not None:
        calibration = _as_slices(np.broadcast_to(calibration, (len(series), *calibration.shape[1:])))
    geometry = placement.geometry_of(list(poses.values()), matrix)
    scan = LoadedScan(_as_slices(kspace), calibration=calibration, geometry=geometry, warnings=warnings)
    return described(_with_sampling(scan, acquired, matrix), raw, list(series), coils)


def described(scan: LoadedScan, raw: RawScan, series: Sequence[tuple[int, ...]], coils: int) -> LoadedScan:
    """The scan with what every raw file tells: its stacks, its noise and its warnings."""
    contrasts = _indices(counters[-2:] for counters in series)
    return replace(
        scan,
        noise=_covariance(raw.noise(), coils),
        series=len(series),
        contrasts=tuple(contrasts[counters[-2:]] for counters in series),
        warnings=raw.warnings + scan.warnings,
        other_files=raw.other_files,
    )


def _repeats(lines: list[Line]) -> bool:
    """Embedded lines fill the gaps between the image's own. Lines that repeat those are from a scan of their own."""
    taken = {(line.offset, line.image) for line in lines if not line.is_reference}
    return any((line.offset, line.image) in taken for line in lines if line.is_reference)


def _refuse_overlaid_slices(lines: list[Line], slice_count: int) -> None:
    """Some multi-slice sequences keep their factor to themselves. Their reference scan has all the slices."""
    factor, rest = divmod(len({line.slice for line in lines}), slice_count)
    if factor > 1 and not rest:
        raise multi_slice_error(factor)


def count_coils(lines: list[Line]) -> int:
    if not lines:
        raise ReconError("holds no image data")
    coils = len(lines[0].data)
    if any(len(line.data) != coils or line.data.size == 0 for line in lines):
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
        raise ReconError(
            "all its lines have the same phase-encoding counter, so it is spectroscopy, an adjustment, "
            "or a Pulseq scan that needs --seq"
        )
    samples = max(len(line.positions) if _counts_samples(line) else matrix.grid[0] for line in lines)
    matrix = matrix.holding((samples, high[0] - low[0] + 1, high[1] - low[1] + 1))
    return matrix, (_origin(matrix.grid[1], low[0], high[0]), _origin(matrix.grid[2], low[1], high[1]))


def _counts_samples(line: Line) -> bool:
    """Whether it spans a step of the grid for each sample. A sequence's own trajectory comes with a grid that fits."""
    return bool(abs(np.ptp(line.positions) + 1 - len(line.positions)) < 0.5)


def _on_readout_grid(lines: list[Line], poses: dict[int, Pose], coils: int, matrix: Matrix) -> list[Line]:
    """Empties the list. Returns its image lines and navigators, centred and without their oversampling."""
    positions = readouts.even_positions(matrix.image[0], 0)
    regridded = []
    lines.reverse()
    while lines:
        line = lines.pop()
        is_usable = line.slice in poses and len(line.data) == coils and line.data.size > 0
        if is_usable and line.kind in (Kind.IMAGE, Kind.NAVIGATOR):
            line = placement.facing_one_way(line, poses[line.slice])
            data = readouts.regridded(line.data, line.positions, matrix.grid[0], matrix.image[0])
            regridded.append(replace(line, data=data, positions=positions))
    return regridded


def _averages_agree(lines: Sequence[Line]) -> bool:
    """Judged at the strongest sample of the scan, where noise counts least."""
    strongest = max(lines, key=lambda line: np.abs(line.data).max())
    sample = np.abs(strongest.data).max(0).argmax()
    twins = [line for line in lines if (line.offset, line.image) == (strongest.offset, strongest.image)]
    values = np.array([line.data[:, sample] for line in twins], complex)
    return not np.sum(np.abs(values.mean(0)) ** 2) < LEAST_AGREEMENT * np.sum(np.abs(values) ** 2) / len(values)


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
            kspace[(*place, y, z)] += line.data
            averages[(*place, y, z)] += 1
    kspace /= np.maximum(averages, 1)[..., None, None]
    return kspace, averages > 0


def _separate(reference: list[Line], slices: dict[int, int], matrix: Matrix, origin: tuple[int, int]) -> np.ndarray:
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
    if matrix.grid[2] > 1:
        return replace(scan, mask=masks.repeat(readout, 0), crop=(phase, partitions), is_3d=True)
    return replace(scan, mask=masks.swapaxes(2, 3), crop=(readout, phase))
