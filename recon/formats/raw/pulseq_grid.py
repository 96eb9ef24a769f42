"""Cuts the trajectory of a Pulseq sequence into straight lines, and finds the Cartesian grid that they lie on."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from recon.errors import ReconError
from recon.formats.raw.lines import Matrix
from recon.formats.raw.pulseq_file import Played
from recon.formats.raw.readouts import ON_GRID

OFF_LINE = 0.15  # in steps of the grid: a sample or a line that strays further is on another
FEWEST_SAMPLES = 4
LEAST_ENCODING = 0.45  # in cycles across the field of view. Less is what a rephasing gradient has left over.
MOST_OVERSAMPLING = 2.5  # Past this, the defined field of view is not meant for the image.
NO_IMAGE = "is a Pulseq scan without {}, such as an FID, a spectrum or a projection; it has no image"


class NotCartesianError(Exception):
    """The trajectory is radial, spiral, or turned off the gradients' axes."""


@dataclass(frozen=True)
class Segment:
    """One pass along the readout."""

    samples: slice  # among those of the whole sequence
    adc: int
    positions: np.ndarray  # as in Line, but in the order of acquisition
    offset: tuple[int, int]
    trajectory: np.ndarray | None = None  # as in Line


@dataclass(frozen=True)
class Grid:
    segments: list[Segment]
    matrix: Matrix
    axes: tuple[int, int, int]  # the gradients of the readout, the phase and the partitions or slices


def grid_of(played: Played, adcs: list[int]) -> Grid:
    """Of the ADCs that hold image data."""
    starts = np.cumsum([0, *played.lengths])
    spans = {adc: slice(starts[adc], starts[adc + 1]) for adc in adcs}
    travel = sum((np.abs(np.diff(played.k[:, span])).sum(1) for span in spans.values()), np.zeros(3))
    if not travel.max() > len(spans):  # Less than one cycle a metre is no encoding.
        raise ReconError(NO_IMAGE.format("a readout gradient"))
    readout = int(travel.argmax())
    others = [axis for axis in range(3) if axis != readout]
    step = max(np.abs(np.diff(played.k[readout, span])).max(initial=0) for span in spans.values())
    defined = played.field_of_view
    lengths = np.where(defined > 0, defined, 1 / step)
    # Some 3-D sequences define the thickness of one partition, so a short length is no measure of the steps.
    tolerances = OFF_LINE / np.maximum(lengths, defined[readout] / 8)

    passes = [(adc, part) for adc, span in spans.items() for part in _passes(played.k, span, readout, tolerances)]
    if not passes:
        raise NotCartesianError
    across = np.array([np.median(played.k[:, part], 1) for _, part in passes])
    encoded = [axis for axis in others if np.ptp(across[:, axis]) * lengths[axis] > LEAST_ENCODING]
    if not encoded:
        raise ReconError(NO_IMAGE.format("phase encoding"))
    phase = encoded[0]
    (normal,) = set(others) - {phase}

    along = _readout_axis([played.k[readout, part] for _, part in passes], defined[readout], step)
    columns = phase_axis(across[:, phase], defined[phase], tolerances[phase], pixel=along.voxel)
    partitions = _Axis(grid=1, image=1, length=played.thickness or defined[normal], offsets=0 * columns.offsets)
    if normal in encoded:
        partitions = phase_axis(across[:, normal], defined[normal], tolerances[normal], pixel=np.inf)

    segments = [
        Segment(samples=part, adc=adc, positions=played.k[readout, part] * along.length, offset=(y, z))
        for (adc, part), y, z in zip(passes, columns.offsets.tolist(), partitions.offsets.tolist(), strict=True)
    ]
    sizes = (along, columns, partitions)
    voxel_size = [round(1000 * float(axis.voxel), 5) for axis in sizes]
    matrix = Matrix(
        grid=tuple(axis.grid for axis in sizes),
        image=tuple(axis.image for axis in sizes),
        voxel_size=(voxel_size[0], voxel_size[1], voxel_size[2] or 1),
    )
    return Grid(segments, matrix, axes=(readout, phase, normal))


def _passes(k: np.ndarray, span: slice, readout: int, tolerances: np.ndarray) -> list[slice]:
    """The straight parts of an ADC. It may hold a whole EPI train, or sample on through the blips between lines."""
    steps = np.diff(k[:, span])
    if np.ptp(k[:, span], axis=1).max() < tolerances.min():
        return []
    moving = np.flatnonzero(np.abs(steps[readout]) > 1e-3 * np.abs(steps).max())
    turns = moving[1:][np.diff(np.sign(steps[readout, moving])) != 0] + 1
    parts = []
    for start, stop in pairwise(span.start + np.array([0, *turns, span.stop - span.start])):
        part = k[:, start:stop]
        is_on_line = np.abs(part - np.median(part, 1, keepdims=True)) < tolerances[:, None]
        on_line = np.flatnonzero(np.delete(is_on_line, readout, 0).all(0))
        if len(on_line) >= max(FEWEST_SAMPLES, part.shape[1] // 2):
            parts.append(slice(start + on_line[0], start + on_line[-1] + 1))

    longest = max((part.stop - part.start for part in parts), default=0)
    parts = [part for part in parts if part.stop - part.start > longest / 2]  # The rest are rewinders.
    if sum(part.stop - part.start for part in parts) < (span.stop - span.start) / 4:
        raise NotCartesianError
    return parts


@dataclass(frozen=True)
class _Axis:
    grid: int
    image: int
    length: float  # the field of view of the whole grid, in metres
    offsets: np.ndarray  # of each pass, in steps of the grid

    @property
    def voxel(self) -> float:
        return self.length / self.grid


def _readout_axis(courses: list[np.ndarray], defined: float, step: float) -> _Axis:
    """`step` is the largest between two samples. The image has as many pixels as the widest pass resolves."""
    widest = max(courses, key=np.ptp)
    steps = np.abs(np.diff(widest))
    is_even = np.ptp(steps) < ON_GRID * step
    length = defined or 1 / step
    if is_even:
        length = min(length, (1 + 1e-4) / steps.mean())
    low, high = widest.min() * length, widest.max() * length
    last_step = steps[-1] * length
    size = round(high - low + last_step)
    if not is_even:  # Samples on the ramps run a little past the grid, whose size is even.
        size = 2 * int((high - low + 0.5) / 2)
    if abs(high + low) > max(2, size / 16):  # The echo is asymmetric.
        size = 2 * math.ceil(max(-low, high + last_step / 2) - ON_GRID)

    # Where the oversampled samples lie on a grid of their own, an FFT takes them to the image.
    oversampled = size / (steps.mean() * length)
    grid = round(oversampled) if is_even and abs(oversampled - round(oversampled)) < ON_GRID else size
    return _Axis(grid=grid, image=size, length=length * grid / size, offsets=np.zeros(0))


def phase_axis(values: np.ndarray, defined: float, tolerance: float, pixel: float) -> _Axis:
    """Lines that are closer than the defined field of view needs oversample it. Those further apart undersample it."""
    ordered = np.sort(values)
    groups = np.split(ordered, np.flatnonzero(np.diff(ordered) > tolerance) + 1)
    levels = np.array([group.mean() for group in groups])
    if len(levels) < 2:
        raise NotCartesianError
    gaps = np.diff(levels)
    # A single gap carries the rounding of the file, so all that are about the smallest tell the step.
    closest = gaps[gaps < 1.25 * gaps.min()].mean()
    is_multiple = defined > 0 and np.abs(gaps * defined - np.maximum((gaps * defined).round(), 1)).max() < OFF_LINE / 4
    counts = (gaps * defined if is_multiple else gaps / closest).round()
    length = defined if is_multiple else counts.sum() / (levels[-1] - levels[0])

    # Many sequences put the centre of k-space between two lines. The one above it then counts as the centre.
    steps = values * length
    between = np.angle(np.exp(2j * np.pi * steps).mean()) / (2 * np.pi)
    offsets = (steps - (between if between > -0.4 else between + 1)).round().astype(int)
    if np.ptp(steps - offsets) > 4 * OFF_LINE:
        raise NotCartesianError

    # Under partial Fourier the longer side tells the size, though undersampling may have left out its last lines.
    low, high = int(offsets.min()), int(offsets.max())
    size = max(high - low + 1, 2 * max(-low, high))
    square = round(length / pixel)
    is_complete = high - low + 1 == size and counts.max() == 1
    if not is_complete and size < square <= size + 2 * counts.max():
        size = square
    is_oversampled = defined < length < MOST_OVERSAMPLING * defined
    return _Axis(
        grid=size, image=round(size * defined / length) if is_oversampled else size, length=length, offsets=offsets
    )
