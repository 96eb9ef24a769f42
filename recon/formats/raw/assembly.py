"""Assembles a scanner's readout lines, in any order, into k-space. Every raw format ends up here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from recon.errors import ReconError, summarise
from recon.formats.raw import beats, epi, placement, readouts, repeats
from recon.formats.raw.lines import Kind, Line, Matrix, Pose, RawScan, ReadLines, multi_slice_error
from recon.formats.raw.stacks import Grid, Stacks
from recon.formats.scans import LoadedScan, Source, check_allocation
from recon.masks.sampling import find_calibration, simplify
from recon.options import AUTO
from recon.structures import Header, Origin

ASYMMETRY = 1 / 16  # An echo is asymmetric if one side of the readout lacks so much more of it than the other.


def assemble(source: Source, raw: RawScan, choice_for_repeats: str = AUTO) -> LoadedScan:
    """It plans by the lines' counters. Their samples are read with their slice."""
    coils = count_coils(raw.of_kind(Kind.IMAGE))
    is_separate = _repeats(raw.of_kind(Kind.IMAGE)) if raw.is_separate is None else raw.is_separate
    own = [line for line in raw.of_kind(Kind.IMAGE) if not (is_separate and line.is_reference)]
    if not own:
        raise ReconError("holds no image data, but only a reference scan")
    raw, own = repeats.told_apart(raw, own, choice_for_repeats)
    poses = placement.slice_poses(sorted(own, key=lambda line: (line.is_reference, line.is_reversed)))
    _refuse_overlaid_slices(raw.of_kind(Kind.IMAGE), len(poses))
    matrix, origin = _fitted(raw.matrix, own)
    grid = Grid(coils, rows=matrix.image[0], columns=matrix.grid[1], partitions=matrix.grid[2], origin=origin)
    series = sorted({line.series for line in own})
    frames = sorted({line.frame for line in own})
    check_allocation((len(series), len(poses), len(frames), *matrix.grid[1:], coils, matrix.grid[0]), source)
    check_allocation((len(raw.lines), coils, matrix.image[0]), source)

    by_image = defaultdict(list)
    for line in own:
        by_image[line.image].append(line)
    if len(by_image) < len(series) * len(poses) * len(frames):
        raise ReconError("is incomplete: some of its slices, frames or repetitions have no lines")
    as_acquired = [[by_image[each, counter, frame] for frame in frames] for each in series for counter in poses]
    stacks = list(map(beats.filled, as_acquired))
    acquired = _acquired(stacks, grid)

    read, warnings = _corrected_reader(raw, poses, coils, matrix)
    reference = [line for line in raw.of_kind(Kind.IMAGE) if is_separate and line.is_reference and line.slice in poses]
    pooled = own if _needs_time_average(acquired[:: len(poses)]) else []
    calibrating = _separate(reference) if reference else pooled
    scan = LoadedScan(
        Stacks(stacks, read, grid),
        read_calibration=_calibration(calibrating, list(poses), read, grid) if calibrating else None,
        header=Header(geometry=placement.geometry_of(list(poses.values()), matrix)),
        origin=Origin(warnings=warnings, mended=_of_short_beats(as_acquired, stacks)),
    )
    rows = np.array([_acquired_rows(stack[0], poses[stack[0][0].slice], matrix) for stack in stacks])
    if matrix.grid[2] == 1 and not rows.all():
        scan = replace(scan, rows=rows)
    return described(_with_sampling(scan, acquired, matrix), raw, series, coils)


def described(scan: LoadedScan, raw: RawScan, series: Sequence[tuple[int, ...]], coils: int) -> LoadedScan:
    """The scan with what every raw file tells: its stacks, its noise, its person and its warnings."""
    contrasts = _indices(counters[-2:] for counters in series)
    echoes = _indices(counters[-1] for counters in series)
    stacks = [replace(raw.times_of(each), contrast=contrasts[each[-2:]], echo=echoes[each[-1]]) for each in series]
    warnings, mended = raw.warnings + scan.origin.warnings, raw.mended + scan.origin.mended
    origin = Origin(files=raw.other_files, person=raw.person, warnings=warnings, mended=mended)
    return replace(scan, origin=origin).with_header(stacks=tuple(stacks), noise=_covariance(raw.noise(), coils))


def _of_short_beats(as_acquired: list[list[list[Line]]], filled: list[list[list[Line]]]) -> tuple[str, ...]:
    pairs = (enumerate(zip(*stack, strict=True)) for stack in zip(as_acquired, filled, strict=True))
    frames = sorted({frame for stack in pairs for frame, (before, after) in stack if len(after) > len(before)})
    told = (
        f"short heartbeats left frames {summarise(map(str, frames))} without lines, which come from the nearest frames"
    )
    return (told,) if frames else ()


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


def _corrected_reader(
    raw: RawScan, poses: dict[int, Pose], coils: int, matrix: Matrix
) -> tuple[ReadLines, tuple[str, ...]]:
    """What reads image lines centred, and without their oversampling and their ghost. It also returns any warning."""
    positions = readouts.even_positions(matrix.image[0], 0)
    read = raw.read

    def facing(line: Line) -> Line:
        return placement.facing_one_way(line, poses[line.slice])

    def regridded(line: Line) -> Line:
        data = readouts.regridded(line.data, line.positions, matrix.grid[0], matrix.image[0])
        return replace(line, data=data, positions=positions)

    def on_grid(lines: Sequence[Line]) -> list[Line]:
        return [regridded(line) for line in read(list(map(facing, lines)))]

    usable = [line for line in raw.lines if line.slice in poses and len(line.data) == coils and line.data.size > 0]
    phases, warnings = epi.find_phases(list(map(facing, usable)), on_grid)
    return lambda lines: epi.without_ghosts(on_grid(lines), phases), warnings


def _acquired_rows(lines: Sequence[Line], pose: Pose, matrix: Matrix) -> np.ndarray:
    """bool [row]. An asymmetric echo lacks those at one end."""
    length, rows = matrix.grid[0], matrix.image[0]
    ends = np.array([placement.facing_one_way(line, pose).positions[[0, -1]] for line in lines])
    first, last = ends[:, 0].min() - 0.5, ends[:, 1].max() + 0.5
    places = (np.arange(rows) - rows // 2) * length / rows
    acquired = (places - first) % length <= last - first  # An echo that is only off centre wraps around.
    before, after = (np.count_nonzero(~half) for half in np.array_split(acquired, 2))
    return acquired if abs(before - after) > max(ASYMMETRY * rows, 2) else np.ones(rows, bool)


def _acquired(stacks: list[list[list[Line]]], grid: Grid) -> np.ndarray:
    """bool [stack, frame, column, partition]"""
    acquired = np.zeros((len(stacks), len(stacks[0]), grid.columns, grid.partitions), bool)
    for stack, frame in np.ndindex(acquired.shape[:2]):
        columns, partitions = (np.array([line.offset for line in stacks[stack][frame]]) + grid.origin).T
        acquired[stack, frame, columns, partitions] = True
    return acquired


def _separate(reference: list[Line]) -> list[Line]:
    """The first series of a separate calibration scan. Later contrasts would only cancel its phase."""
    first = min(line.series for line in reference)
    return [line for line in reference if line.series == first]


def _needs_time_average(acquired: np.ndarray) -> bool:
    """Whether only all series and frames of a slice together have a calibration region, as with interleaved lines."""

    def calibrates(mask: Any) -> bool:
        return bool(find_calibration(simplify(mask.T)).any())

    return not calibrates(acquired.all((0, 1))) and calibrates(acquired.any((0, 1)))


def _calibration(lines: list[Line], slices: list[int], read: ReadLines, grid: Grid) -> Callable[[int], np.ndarray]:
    """Reads the mean of a slice's lines. One that takes the lines of several series is kept."""
    by_slice = defaultdict(list)
    for line in lines:
        by_slice[line.slice].append(line)
    stacks = Stacks([[by_slice[counter]] for counter in slices], read, grid)
    of_slice = partial(stacks.read_slice, frames=slice(None))
    is_costly = len({line.series for line in lines}) > 1
    kept = cache(of_slice) if is_costly else of_slice
    return lambda index: kept(index % stacks.shape[0]).copy()


def _covariance(noise: Sequence[np.ndarray], coils: int) -> np.ndarray | None:
    usable = [data for data in noise if len(data) == coils]
    if not usable:
        return None
    samples = np.concatenate(usable, 1).astype(complex)
    count = samples.shape[1]
    return samples @ samples.conj().T / (count - 1) if count > coils and samples.any() else None


def _with_sampling(scan: LoadedScan, acquired: np.ndarray, matrix: Matrix) -> LoadedScan:
    """A 2-D scan's rows run along the readout. A 3-D scan has a slice for each position along it."""
    readout, phase, partitions = matrix.image
    if matrix.grid[2] > 1:
        return replace(scan, mask=acquired.repeat(readout, 0)).with_header(crop=(phase, partitions), is_3d=True)
    return replace(scan, mask=acquired.swapaxes(2, 3)).with_header(crop=(readout, phase))
