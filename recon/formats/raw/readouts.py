"""Where the samples of a line lie along the readout, and how they get onto the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from recon.errors import ReconError
from recon.formats.raw.lines import Kind, Line, RawScan
from recon.physics import fftc, ifftc
from recon.physics.cropping import centre_span, crop_kspace

ON_GRID = 0.01  # A sample that is so near to a point of the grid, in steps, lies on it.
LEAST_GAIN = 0.3  # What the samples see more faintly than this is left out, for it would only amplify noise.
MAX_UNEVEN_SAMPLES = 4096  # Regridding takes time by the cube of their number.
MOST_OVERSAMPLING = 4  # Anything further outside the image than this many fields of view is not modelled.


@lru_cache(maxsize=64)
def even_positions(samples: int, centre: int) -> np.ndarray:
    """`centre` is the sample of the echo, or 0 if it is not stated."""
    return np.arange(samples, dtype=float) - (centre if 0 < centre < samples else samples // 2)


def spread(course: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A trajectory in any unit, stretched from the first to the last of these even positions."""
    share = (course - course[0]) / (course[-1] - course[0])
    return positions[0] + share * (positions[-1] - positions[0])


@dataclass(frozen=True)
class Trapezoid:
    """The readout gradient of an EPI scan that samples on its ramps. The times share any unit."""

    ramp_up: float
    flat_top: float
    ramp_down: float
    delay: float  # from the start of the gradient to that of the sampling
    duration: float  # of the sampling
    is_sinusoidal: bool = False  # Each ramp is a quarter of a sine.

    def __post_init__(self) -> None:
        length = self.ramp_up + self.flat_top + self.ramp_down
        if not 0 < self.duration <= 1.05 * (length - self.delay):
            raise ReconError("its header's ramp sampling does not fit within its readout gradient")

    def area(self, samples: int) -> np.ndarray:
        """Under the gradient until the middle of each sample, for an amplitude of 1."""
        times = self.delay + (np.arange(samples) + 0.5) * self.duration / samples
        length = self.ramp_up + self.flat_top + self.ramp_down
        fine = np.linspace(0, length, 16 * samples + 1)
        amplitude = np.interp(fine, np.cumsum([0, self.ramp_up, self.flat_top, self.ramp_down]), [0, 1, 1, 0])
        if self.is_sinusoidal:
            amplitude = np.sin(amplitude * np.pi / 2)
        areas = np.cumsum([0, *(amplitude[1:] + amplitude[:-1]) / 2]) * fine[1]
        return np.interp(times, fine, areas)


def on_ramps(raw: RawScan, trapezoid: Trapezoid) -> RawScan:
    """The scan with its samples where this gradient puts them. A reference scan that is not EPI stays as it is."""
    is_epi_reference = any(line.is_reversed for line in raw.of_kind(Kind.IMAGE) if line.is_reference)
    field_of_view = raw.matrix.grid[0] * raw.matrix.voxel_size[0] if raw.matrix.voxel_size else np.inf
    read_stored = raw.read

    def is_on_ramps(line: Line) -> bool:
        is_epi = line.kind in (Kind.IMAGE, Kind.NAVIGATOR) and (is_epi_reference or not line.is_reference)
        return is_epi and len(line.positions) > 1

    @cache
    def placed(first: float, last: float, samples: int, is_reversed: bool) -> np.ndarray:
        course = trapezoid.area(samples)
        return spread(course[::-1] if is_reversed else course, np.array([first, last]))

    def with_positions(line: Line) -> Line:
        positions = placed(line.positions[0], line.positions[-1], len(line.positions), line.is_reversed)
        return replace(line, positions=positions)

    def recentred(line: Line) -> Line:
        shift = 0 if line.pose.axes is None else line.pose.position @ line.pose.axes[0] / field_of_view
        return replace(line, data=_recentred(line.data, line.positions, shift))

    def read(lines: Sequence[Line]) -> list[Line]:
        return [recentred(line) if is_on_ramps(line) else line for line in read_stored(lines)]

    return replace(raw, lines=[with_positions(line) if is_on_ramps(line) else line for line in raw.lines], read=read)


def _recentred(data: np.ndarray, positions: np.ndarray, shift: float) -> np.ndarray:
    """Samples from a ramp, as if the receiver had followed the gradient.

    A scanner moves the field of view by a fixed receiver frequency, which is right on the flat top alone. `shift` is
    how far it did so along the readout, in oversampled fields of view.
    """
    middle = len(positions) // 2
    on_flat_top = positions[middle] + (np.arange(len(positions)) - middle) * np.diff(positions).max()
    return data * np.exp(2j * np.pi * shift * (on_flat_top - positions)).astype(np.complex64)


def regridded(data: np.ndarray, positions: np.ndarray, length: int, rows: int) -> np.ndarray:
    """The [coil, rows] k-space of the middle rows of an image, from samples on or between `length` grid points."""
    kept = centre_span(length, rows)
    course = positions - positions[0]
    if np.abs(course - np.arange(len(course))).max() < ON_GRID:
        start = round(positions[0])
        placed = _placed(data, start, length)
        shift = positions[0] - start
        if abs(shift) < ON_GRID:  # Without a transform, the zeros of an asymmetric echo stay exact.
            return crop_kspace(placed[..., None], kept)[..., 0]
        profile = ifftc(placed, (-1,))[:, kept]
    else:
        shift = positions[0]
        profile = data @ _least_squares(course.round(2).tobytes(), length, rows)
    pixels = np.arange(length)[kept] - length // 2
    return fftc(profile * np.exp(2j * np.pi * shift * pixels / length).astype(np.complex64), (-1,))


def _placed(data: np.ndarray, start: int, length: int) -> np.ndarray:
    """K-space is periodic, so an echo that is off centre wraps around. A longer line keeps its middle."""
    if data.shape[1] > length:
        first = min(max(-start - length // 2, 0), data.shape[1] - length)
        data = data[:, first : first + length]
        start += first
    padded = np.zeros((len(data), length), np.complex64)
    padded[:, : data.shape[1]] = data
    return np.roll(padded, start + length // 2, 1)


@lru_cache(maxsize=64)
def _least_squares(course: bytes, length: int, rows: int) -> np.ndarray:
    """The [sample, rows] matrix that gives the image of samples at these positions."""
    positions = np.frombuffer(course)
    if max(len(positions), rows) > MAX_UNEVEN_SAMPLES:
        raise ReconError(f"its unevenly sampled readout is past the limit of {MAX_UNEVEN_SAMPLES:,} samples")
    steps = np.abs(np.gradient(positions))

    # All that the sparsest samples can resolve is modelled, or what lies outside the image would fold into it.
    resolved = min(length / max(steps.max(), ON_GRID), MOST_OVERSAMPLING * rows)
    margin = max(int((resolved - rows) / 2), 0)
    pixels = np.arange(-margin, rows + margin) + centre_span(length, rows).start - length // 2
    weights = np.sqrt(steps)
    encoding = weights[:, None] * np.exp(-2j * np.pi * np.outer(positions, pixels) / length) / length**0.5
    inverse = np.linalg.pinv(encoding, LEAST_GAIN) * weights
    return inverse[margin : margin + rows].T.astype(np.complex64)
