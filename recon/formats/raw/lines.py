"""What the readers of raw data hand to the assembly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.structures import Stack

BATCH_LINES = 256  # This many lines are read at once,
BATCH_BYTES = 2**22  # or fewer if they are long.


class Kind(Enum):
    IMAGE = auto()  # or reference
    NAVIGATOR = auto()  # a line without phase encoding, for ghost correction
    NOISE = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Pose:
    """Where the centre of a slice or slab lies, in LPS millimetres."""

    position: np.ndarray
    axes: np.ndarray | None  # the unit vectors of the readout, the phase encoding and the normal, as rows

    @staticmethod
    def checked(position: Sequence[float], axes: np.ndarray) -> "Pose":
        """Writers that know no geometry leave zeros."""
        centre = np.array(position, float)
        is_known = np.isfinite(centre).all() and np.isfinite(axes).all()
        is_orthonormal = is_known and np.allclose(axes @ axes.T, np.eye(3), atol=1e-2)
        return Pose(position=np.nan_to_num(centre, posinf=0, neginf=0), axes=axes if is_orthonormal else None)


@dataclass(frozen=True, eq=False, slots=True)
class Line:
    data: np.ndarray  # complex64 [coil, sample], or `unread`
    positions: np.ndarray  # of the samples along the readout: rising, from the centre, in steps of the grid
    offset: tuple[int, int]  # from the centre of k-space, along the phase and the partition axis
    series: tuple[int, ...]  # any repetition counters, then the set and the echo: each is a stack of its own
    slice: int
    frame: int
    pose: Pose
    kind: Kind = Kind.IMAGE
    is_reference: bool = False  # It is flagged for calibration alone.
    trajectory: np.ndarray | None = None  # [sample, 2 or 3] of a non-Cartesian shot, in cycles across the image
    is_reversed: bool = False  # It was acquired from its last sample to its first.
    average: int = 0
    place: int = 0  # by which its reader finds its samples in the file

    @property
    def image(self) -> tuple[tuple[int, ...], int, int]:
        return self.series, self.slice, self.frame

    @property
    def as_acquired(self) -> np.ndarray:
        return self.data[:, ::-1] if self.is_reversed else self.data

    def with_samples(self, as_acquired: np.ndarray) -> "Line":
        return replace(self, data=as_acquired[:, ::-1] if self.is_reversed else as_acquired)

    def mirrored(self) -> "Line":
        """For a line whose readout ran the other way."""
        positions = -self.positions[::-1]
        return replace(self, data=self.data[:, ::-1], positions=positions, is_reversed=not self.is_reversed)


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


@lru_cache(maxsize=64)
def unread(coils: int, samples: int) -> np.ndarray:
    """Stands for samples that are still in their file. It has their shape, and takes no memory."""
    return np.broadcast_to(np.complex64(np.nan), (coils, samples))


ReadLines = Callable[[Sequence[Line]], list[Line]]  # gives lines their samples


def in_batches(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    largest = max((line.data.nbytes for line in lines), default=0)
    count = min(max(BATCH_BYTES // max(largest, 1), 1), BATCH_LINES)
    return (lines[start : start + count] for start in range(0, len(lines), count))


def no_times(series: tuple[int, ...]) -> Stack:
    return Stack()


@dataclass
class RawScan:
    lines: list[Line]  # in the order of their acquisition
    matrix: Matrix
    read: ReadLines = list
    is_separate: bool | None = None  # whether the reference lines are from a scan of their own, if the header says
    earlier_noise: list[np.ndarray] = field(default_factory=list)  # [coil, sample], of the measurements before it
    echoes: int = 1  # as its header states them
    warnings: tuple[str, ...] = ()
    mended: tuple[str, ...] = ()
    other_files: tuple[Path, ...] = ()
    person: str = ""  # as in Origin
    times_of: Callable[[tuple[int, ...]], Stack] = no_times  # from the `series` of a stack's lines

    @property
    def is_non_cartesian(self) -> bool:
        return any(line.trajectory is not None for line in self.lines)

    def noise(self) -> list[np.ndarray]:
        return [line.data for line in self.read(self.of_kind(Kind.NOISE))] or self.earlier_noise

    def in_memory(self) -> "RawScan":
        """The scan with the samples of all its lines."""
        return replace(self, lines=[line for batch in in_batches(self.lines) for line in self.read(batch)], read=list)

    def of_kind(self, kind: Kind) -> list[Line]:
        return [line for line in self.lines if line.kind == kind]


def signed(counter: int) -> int:
    """The counters of reference lines may start below zero, which a 16-bit field stores as 65535."""
    return counter - 2**16 if counter >= 2**15 else counter


def multi_slice_error(factor: float) -> ReconError:
    return ReconError(
        f"is a simultaneous multi-slice scan, with {factor:g} slices in each line; recon cannot tell them apart"
    )
