"""A scan before its slices are read, and one slice as a reader returns it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.physics.cropping import centre
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.cartesian import CARTESIAN
from recon.structures.geometry import Geometry
from recon.structures.header import Header, Origin, Sampling

ALL_FRAMES = slice(None)
WINDOW_SAMPLES = 2**19  # A window of frames holds at most this many, or one frame.


@dataclass(frozen=True)
class Slice:
    """One slice as a reader returns it. Its k-space is a NumPy array, or a tensor that the user passed in."""

    kspace: Any  # complex64 [coil, time, readout, phase], centred
    target: np.ndarray | None = None  # float32 [time, rows, columns]: the centre of the reference image
    mask: np.ndarray | None = None  # bool [1 or time, 1 or readout, phase], if the file tells its sampling
    calibration: Any = None  # k-space of a separate calibration scan, [coil, 1, readout, phase]
    encoding: Encoding = CARTESIAN  # for a batch of one; with shots, k-space and the mask end in [shot, sample]
    echo_times: np.ndarray | None = None  # float32 [time, 1, 1] in seconds, if its frames are echoes


@dataclass(frozen=True)
class FrameReader:
    """A reader of slices that can also read just some of their frames."""

    read: Callable[[int, slice], Slice]

    def __call__(self, index: int, frames: slice = ALL_FRAMES) -> Slice:
        return self.read(index, frames)


@dataclass(frozen=True)
class Reader:
    """All that can be read of a scan. Each function takes the index of a slice, and can be sent to a loader worker."""

    slice: Callable[[int], Slice]
    maps: Callable[[int], Any] | None = None  # those to use: complex64 [set, coil, time, readout, phase]
    labels: Mapping[str, Callable[[int], np.ndarray]] = field(default_factory=dict)  # by task, as a Sample has them
    tissues: Callable[[int], np.ndarray] | None = None  # [time, rows, columns], of a simulated scan
    open_maps: Callable[[], Callable[[int], Any]] | None = None  # It checks the maps that the file stores.
    masks: Mapping[float, Callable[[], np.ndarray]] = field(default_factory=dict)  # stored ones, by acceleration

    def among(self, indices: Sequence[int]) -> "Reader":
        """That of these slices alone."""

        def of_those(read: Any) -> Any:
            return read and partial(_read_among, indices, read)

        labels = {task: of_those(read) for task, read in self.labels.items()}
        return Reader(of_those(self.slice), of_those(self.maps), labels, of_those(self.tissues), masks=self.masks)


def _read_among(indices: Sequence[int], read: Callable[[int], Any], index: int) -> Any:
    return read(indices[index])


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan whose slices are read on demand."""

    shape: tuple[int, ...]  # the slices of all stacks, coils, frames, and the rows and columns of the image
    reader: Reader
    origin: Origin
    header: Header = Header()
    sampling: Sampling = Sampling()

    def with_reader(self, **changes: Any) -> "Volume":
        return replace(self, reader=replace(self.reader, **changes))

    def with_origin(self, **changes: Any) -> "Volume":
        return replace(self, origin=replace(self.origin, **changes))

    def with_header(self, **changes: Any) -> "Volume":
        return replace(self, header=replace(self.header, **changes))

    def with_sampling(self, **changes: Any) -> "Volume":
        return replace(self, sampling=replace(self.sampling, **changes))

    def read(self, index: int) -> Slice:
        return self.reader.slice(index)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def path(self) -> Path | None:
        return self.origin.path

    @property
    def crop(self) -> tuple[int, int]:
        return self.header.crop or self.plane

    @property
    def stacks(self) -> int:
        return len(self.header.stacks)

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
        return self.header.geometry.spacing if self.header.geometry else None

    @property
    def image_geometry(self) -> Geometry | None:
        """That of the cropped image."""
        return self.header.geometry.cropped(centre(self.plane, self.crop)) if self.header.geometry else None

    @property
    def has_reference(self) -> bool:
        return self.header.stores_target or not self.sampling.undersampled

    @property
    def stack_slices(self) -> int:
        """The slices of one echo and repetition."""
        return self.slices // self.stacks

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
        is_kspace_alone = not (self.sampling.shots or self.reader.maps or self.reader.labels)
        if count >= self.frames or not isinstance(self.reader.slice, FrameReader) or not is_kspace_alone:
            return [(ALL_FRAMES, self)]
        runs = (slice(start, min(start + count, self.frames)) for start in range(0, self.frames, count))
        return [(frames, self.of_frames(frames)) for frames in runs]

    def of_frames(self, frames: slice) -> "Volume":
        """Of a volume that comes in several windows."""
        shape = (*self.shape[:2], frames.stop - frames.start, *self.plane)
        return replace(self, shape=shape, reader=Reader(partial(self.reader.slice, frames=frames)))  # type: ignore[call-arg]

    @property
    def place(self) -> Path:
        """Its path, or for a simulated volume its name."""
        return self.path or Path(self.name)

    def label(self, index: int) -> str:
        """How messages name a slice."""
        return f"{self.path or self.name}, slice {index}"

    def with_warning(self, *texts: str) -> "Volume":
        return self.with_origin(warnings=tuple(dict.fromkeys((*self.origin.warnings, *texts))))

    def with_mended(self, *texts: str) -> "Volume":
        return self.with_origin(mended=tuple(dict.fromkeys((*self.origin.mended, *texts))))

    def refuse_warnings(self) -> None:
        """For `--strict` and DATA.STRICT."""
        if self.origin.warnings:
            raise ReconError("; also, ".join(self.origin.warnings))
