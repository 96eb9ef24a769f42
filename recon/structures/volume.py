"""A scan before its slices are read, and one slice as a reader returns it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.physics.cropping import centre
from recon.structures.geometry import Geometry

ALL_FRAMES = slice(None)
WINDOW_SAMPLES = 2**19  # A window of frames holds at most so many, or one frame.


@dataclass(frozen=True)
class Slice:
    """One slice as a reader returns it. Its k-space is a NumPy array, or a tensor that the user passed in."""

    kspace: Any  # complex64 [coil, time, readout, phase], centred
    target: np.ndarray | None = None  # float32 [time, rows, columns]: the centre of the reference image
    mask: np.ndarray | None = None  # bool [1 or time, 1 or readout, phase], if the file tells its sampling
    calibration: Any = None  # k-space of a separate calibration scan, [coil, 1, readout, phase]
    # Off the grid: float32 [2, 1 or time, shot, sample], in cycles across the volume's plane. K-space and the mask then
    # end in [shot, sample].
    trajectory: np.ndarray | None = None


@dataclass(frozen=True)
class FrameReader:
    """A reader of slices that can also read just some of their frames."""

    read: Callable[[int, slice], Slice]

    def __call__(self, index: int, frames: slice = ALL_FRAMES) -> Slice:
        return self.read(index, frames)


@dataclass(frozen=True)
class Preparation:
    """What has been done to the coils of a scan. The fields mean what those of a Pipeline do."""

    whiten: bool = False
    compress: int = 0
    compression: str = "svd"
    espirit: int = 0


@dataclass(frozen=True, eq=False)
class Volume:
    """What is known of a scan before its slices are read."""

    name: str  # its path relative to its source
    path: Path | None
    shape: tuple[int, ...]  # slices, coils, frames, readout, phase
    crop: tuple[int, int]  # the image size that the file asks for, which is also that of a stored target
    read: Callable[[int], Slice]
    read_maps: Callable[[int], Any] | None = None  # of the maps to use: complex64 [set, coil, time, readout, phase]
    targets: Mapping[str, Callable[[int], np.ndarray]] = field(default_factory=dict)  # read those of a Sample
    files: tuple[Path, ...] = ()  # all that those read from
    own_labels: Callable[[int], np.ndarray] | None = None  # a simulated slice's [time, rows, columns] tissues
    columns: tuple[int, int] | None = None  # the range outside which k-space is zero padding
    undersampled: bool = False
    calibration_region: np.ndarray | None = None  # bool [1 or readout, phase], as an undersampled file states it
    stores_target: bool = False
    stores_maps: bool = False
    own_maps: Callable[[int], Any] | None = None  # reads those, where they are not in fastMRI's layout
    masks: Mapping[float, Callable[[], np.ndarray]] = field(default_factory=dict)  # stored ones, by acceleration
    peak: float | None = None  # the maximum of the target volume
    geometry: Geometry | None = None  # of each stack, before the crop
    noise: np.ndarray | None = None  # the coils' covariance, from a noise scan
    series: int = 1  # the slices are so many stacks in a row: repetitions, contrasts or sets
    contrasts: tuple[int, ...] = ()  # the echo or set of each stack, where it is known; those of one are repetitions
    off_grid: str = ""  # for a radial or spiral scan, a description of its shots; the plane is then that of the image
    is_3d: bool = False  # the slices lie along the readout of a 3-D scan
    peak_offset: tuple[int, int] | None = None  # from the centre to the peak of k-space, where that is far
    format: str = ""
    preparation: Preparation = Preparation()
    warnings: tuple[str, ...] = ()  # what the user must be told, for the result is in doubt
    inferred_axes: str = ""  # of a plain array whose data showed them
    acquisition: str = ""  # fastMRI's name for the contrast
    person: str = ""  # a token of who was scanned, where that is known
    tokens: tuple[str, ...] = ()  # of the scans that it was prepared from, and in a run also of itself
    labels_stamp: str = ""  # a hash of what `targets` read
    self_supervised: bool = False  # training may use nothing but the samples of one fixed mask
    acceleration: float | None = None  # the nominal one, as an undersampled file states it

    @property
    def slices(self) -> int:
        return self.shape[0]

    @property
    def coils(self) -> int:
        return self.shape[1]

    @property
    def frames(self) -> int:
        return self.shape[2]

    @property
    def plane(self) -> tuple[int, int]:
        return self.shape[-2], self.shape[-1]

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        return self.geometry.spacing if self.geometry else None

    @property
    def image_geometry(self) -> Geometry | None:
        """That of the cropped image."""
        return self.geometry.cropped(centre(self.plane, self.crop)) if self.geometry else None

    @property
    def has_reference(self) -> bool:
        return self.stores_target or not self.undersampled

    @property
    def stack_slices(self) -> int:
        """The slices of one echo and repetition."""
        return self.slices // self.series

    @property
    def central_slice(self) -> int:
        """That of the first echo and repetition. The middle of all slices may be the edge of a stack."""
        return self.stack_slices // 2

    def in_first_stack(self, index: int) -> int:
        """The slice at the same place, in the first echo and repetition."""
        return index % self.stack_slices

    def in_windows(self) -> list[tuple[slice, "Volume"]]:
        """Runs of its frames that take little memory, each as a volume. There is one if it can only be read whole."""
        count = max(WINDOW_SAMPLES // (self.coils * self.plane[0] * self.plane[1]), 1)
        is_kspace_alone = not (self.off_grid or self.read_maps or self.targets)
        if count >= self.frames or not isinstance(self.read, FrameReader) or not is_kspace_alone:
            return [(ALL_FRAMES, self)]
        windows = []
        for start in range(0, self.frames, count):
            frames = slice(start, min(start + count, self.frames))
            shape = (*self.shape[:2], frames.stop - start, *self.plane)
            windows.append((frames, replace(self, shape=shape, read=partial(self.read, frames=frames))))
        return windows

    @property
    def place(self) -> Path:
        """Its path, or for a simulated volume its name."""
        return self.path or Path(self.name)

    def label(self, index: int) -> str:
        """How messages name a slice."""
        return f"{self.path or self.name}, slice {index}"

    def with_warning(self, *texts: str) -> "Volume":
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *texts))))

    def refuse_warnings(self) -> None:
        """For `--strict` and DATA.STRICT."""
        if self.warnings:
            raise ReconError("; also, ".join(self.warnings))
