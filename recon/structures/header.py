"""What is known of a scan before any of its slices is read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.structures.geometry import Geometry


@dataclass(frozen=True)
class Stack:
    """The slices of one contrast in one repetition. Times are in seconds, and None where the file does not tell."""

    contrast: int = 0  # It counts the echoes of all sets. Stacks with the same one are repetitions.
    echo: int = 0
    echo_time: float | None = None
    inversion_time: float | None = None
    flip_angle: float | None = None  # in degrees
    repetition_time: float | None = None


def unnamed_stacks(count: int) -> tuple[Stack, ...]:
    """Where a file does not say how its stacks differ, each counts as a contrast."""
    return tuple(Stack(contrast=number) for number in range(count))


@dataclass(frozen=True)
class Preparation:
    """What has been done to the coils of a scan. The fields mean what those of a Pipeline do."""

    whiten: bool = False
    compress: int = 0
    compression: str = "svd"
    espirit: int = 0


@dataclass(frozen=True, eq=False)
class Header:
    """What a scan shows, and where."""

    stacks: tuple[Stack, ...] = (Stack(),)  # Its slices are these in a row. The echo changes fastest.
    crop: tuple[int, int] | None = None  # the image size that the file asks for, which a stored target has too
    geometry: Geometry | None = None  # of each stack, before the crop
    is_3d: bool = False  # whether the slices are the planes of a 3-D scan. On a grid, they lie along its readout.
    # If not 0, its frames are the planes of a slab, of which this many central ones are kept. Under a 3-D trajectory
    # that is the whole volume, and the slices of a stack are its moments in time.
    slab_planes: int = 0
    acquisition: str = ""  # fastMRI's name for the contrast
    stores_target: bool = False
    peak: float | None = None  # the maximum of the target volume
    noise: np.ndarray | None = None  # the coils' covariance, from a noise scan
    preparation: Preparation = Preparation()

    def of_each_stack(self, name: str) -> tuple[float, ...]:
        """A time or the flip angle, by the name of its field. It is empty unless all stacks tell it."""
        values = tuple(getattr(stack, name) for stack in self.stacks)
        return () if None in values else values

    @property
    def echo_times(self) -> tuple[float, ...]:
        """One for each echo."""
        times = self.of_each_stack("echo_time")
        return tuple({stack.echo: time for stack, time in zip(self.stacks, times, strict=False)}.values())


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a scan covers k-space."""

    undersampled: bool = False
    acceleration: float | None = None  # the nominal one, as an undersampled file states it
    columns: tuple[int, int] | None = None  # the range outside which k-space is zero padding
    calibration_region: np.ndarray | None = None  # bool [1 or readout, phase], as an undersampled file states it
    peak_offset: tuple[int, int] | None = None  # from the centre to the peak of k-space, where that is far
    shots: str = ""  # of a radial or spiral scan, in words


@dataclass(frozen=True)
class Mends:
    """What is done to Cartesian k-space as it is read, in this order."""

    spikes: bool = False  # They are set to zero.
    roll: tuple[int, int] = (0, 0)  # It brings the peak to the centre.
    swaps_rows: bool = False  # The halves of the image change places along this axis.
    swaps_columns: bool = False
    swaps_slices: bool = False
    drops_target: bool = False  # The stored one has the same fault.
    drops_places: bool = False  # Its stored maps and its position in the patient may have it.


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a scan comes from, and what was noticed on the way."""

    name: str = ""  # its path relative to its source
    path: Path | None = None  # A simulated scan and an array have none.
    files: tuple[Path, ...] = ()  # all that it is read from
    format: str = ""
    person: str = ""  # a token of who was scanned, where that is known
    tokens: tuple[str, ...] = ()  # of the scans that it was prepared from, and in a run also of itself
    labels_stamp: str = ""  # a hash of its labels
    warnings: tuple[str, ...] = ()  # what the user must be told, for the result may be poor
    mended: tuple[str, ...] = ()  # what was wrong with it, and has been put right unasked
    mends: Mends = Mends()
    inferred_axes: str = ""  # of a plain array whose data showed them
