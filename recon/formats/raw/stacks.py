"""K-space that is put together from its lines whenever a slice is asked for, so that no scan is in memory whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recon.formats.raw.lines import Line, ReadLines, in_batches
from recon.physics import ifftc

BLOCK = 256  # This many lines are transformed at once.


@dataclass(frozen=True)
class Grid:
    coils: int
    rows: int  # along the readout
    columns: int
    partitions: int
    origin: tuple[int, int]  # the index of the centre of k-space, along the columns and the partitions

    def place_of(self, line: Line) -> tuple[int, int] | None:
        """A separate calibration scan may reach beyond the image's grid, and has no place there."""
        column = line.offset[0] + self.origin[0]
        partition = line.offset[1] + self.origin[1]
        return (column, partition) if 0 <= column < self.columns and 0 <= partition < self.partitions else None


class Stacks:
    """Stands for a [slice, coil, time, rows, columns] array.

    `lines` holds those of each frame of each stack. A stack of a 2-D scan is one slice. That of a 3-D scan has a slice
    for each position along the readout, and stays in memory until another is asked for, without its gaps.
    """

    def __init__(self, lines: Sequence[Sequence[Sequence[Line]]], read: ReadLines, grid: Grid) -> None:
        self.lines = lines
        self.read = read
        self.grid = grid
        self.is_3d = grid.partitions > 1
        self.slices_per_stack = grid.rows if self.is_3d else 1
        plane = (grid.columns, grid.partitions) if self.is_3d else (grid.rows, grid.columns)
        self.shape = (len(lines) * self.slices_per_stack, grid.coils, len(lines[0]), *plane)
        self._last: dict[tuple[int, range], tuple[np.ndarray, np.ndarray]] = {}

    def read_slice(self, index: int, frames: slice) -> np.ndarray:
        stack, position = divmod(index, self.slices_per_stack)
        everything = range(self.shape[2])
        if self.is_3d:
            (frame, column, partition), samples = self._stack(stack, everything)
            kspace = np.zeros(self.shape[1:], np.complex64)
            kspace[:, frame, column, partition] = samples[:, :, position].T
            return np.ascontiguousarray(kspace[:, frames])
        (frame, column, _), samples = self._stack(stack, everything[frames])
        kspace = np.zeros((self.shape[1], len(everything[frames]), *self.shape[3:]), np.complex64)
        kspace[:, frame, :, column] = samples
        return kspace

    def _stack(self, stack: int, frames: range) -> tuple[np.ndarray, np.ndarray]:
        if (stack, frames) not in self._last:
            self._last.clear()
            self._last[stack, frames] = self._averaged([self.lines[stack][frame] for frame in frames])
        return self._last[stack, frames]

    def _averaged(self, frames: Sequence[Sequence[Line]]) -> tuple[np.ndarray, np.ndarray]:
        """The [3, count] frames, columns and partitions that have lines, and the [count, coil, row] mean of each."""
        counts = Counter(
            (frame, *place) for frame, lines in enumerate(frames) for place in map(self.grid.place_of, lines) if place
        )
        numbers = {place: number for number, place in enumerate(counts)}

        samples = np.zeros((len(numbers), self.grid.coils, self.grid.rows), np.complex64)
        for frame, lines in enumerate(frames):
            for batch in in_batches(lines):
                for line in self.read(batch):
                    if place := self.grid.place_of(line):
                        samples[numbers[(frame, *place)]] += line.data
        samples /= np.array(list(counts.values()), np.float32)[:, None, None]
        for start in range(0, len(samples), BLOCK) if self.is_3d else ():
            samples[start : start + BLOCK] = ifftc(samples[start : start + BLOCK], (-1,))
        return np.array(list(numbers), int).reshape(-1, 3).T, samples
