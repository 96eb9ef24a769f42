"""The records that pass between the layers, in the order in which data meets them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from recon.cropping import Window, centre
from recon.encoding.non_cartesian import NonCartesian
from recon.errors import ReconError
from recon.geometry import Geometry
from recon.physics import Measurement, coil_covariance, ifftc, nonzero, principal_components, rss

# These images are at the scale of a result, and are saved beside it.
UNCERTAINTY = "uncertainty"  # the spread of several views
ERROR = "error"  # the expected root-mean-square difference from the fully sampled image
ERROR_BOUND = "error_bound"  # that, times a calibrated factor
ERROR_GAIN = 5  # Pictures show them so much brighter than the image.

# The tasks, by whose names both a model's outputs and their labels go. The first class of each stands for none.
SEGMENTATION = "segmentation"
CLASSIFICATION = "classification"
UNKNOWN = -1  # the class of a pixel that nobody has labelled
Classes = Mapping[str, tuple[str, ...]]  # their names, for each task

ALL_FRAMES = slice(None)
WINDOW_SAMPLES = 2**19  # A window of frames holds at most so many, or one frame.
SHORTCUTS = ("remove_oversampling", "compress", "whiten")  # Each is named after the option that overrides it.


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
    person: str = ""  # a hash of who was scanned, where that is known; it must reach no output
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

    def in_first_stack(self, index: int) -> int:
        """The slice at the same place, in the first echo and repetition."""
        return index % (self.slices // self.series)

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

    def label(self, index: int) -> str:
        """How messages name a slice."""
        return f"{self.path or self.name}, slice {index}"

    def with_warning(self, *texts: str) -> "Volume":
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *texts))))

    def refuse_warnings(self) -> None:
        """For `--strict` and DATA.STRICT."""
        if self.warnings:
            raise ReconError("; also, ".join(self.warnings))


@dataclass(frozen=True)
class Needs:
    """What a model reads of a Measurement. A model declares it as its attribute `needs`.

    - `input`: `maps` for one set of coil maps, `espirit` for two soft sets of ESPIRiT maps, `calibration` for the
      calibration data alone, or `kspace` for none of these. Stored maps take the place of estimated ones.
    - `adjacent`: how many neighbouring slices it sees at once, along the time axis. The middle one is kept.
    - `refines_maps`: its weights act on the maps. Under self-supervision, no held-out sample then goes into them.
    - `cartesian`: it reads `kspace` or `mask` as a grid, and so refuses radial and spiral scans.
    - `frame_by_frame`: it treats each frame on its own. Outside training it then gets one at a time, which bounds the
      memory, with calibration data from all of them.
    - `losses`: terms of its own with their weights, which join LOSS.NAMES wherever there is a target.
    - `own_objective`: training calls its `objective(example)` for a loss [batch], and neither `forward` nor LOSS.NAMES.
    - `shortcuts`: it takes any number of coils and rows equally well, so outside training it may get fewer.
    - `classes`: for each task, the names of the classes in its outputs. The config sets this.
    """

    input: Literal["maps", "espirit", "calibration", "kspace"] = "maps"
    adjacent: int = 1
    refines_maps: bool = False
    cartesian: bool = False
    frame_by_frame: bool = False
    losses: Mapping[str, float] = field(default_factory=dict, hash=False)
    own_objective: bool = False
    classes: Classes = field(default_factory=dict, hash=False)
    shortcuts: bool = False


@dataclass(frozen=True)
class Pipeline:
    """All that surrounds a model, from a scan to its image. Tests, `recon reconstruct` and Python share it.

    `build.PIPELINE_KEYS` pairs each field with the config key that describes it.
    """

    whiten: bool = False
    compress: int = 0
    compression: str = "svd"
    maps: str = ""  # As DATA.MAPS. Where nobody has said, a file's own maps are used if it stores any.
    espirit: int = 0
    calibration: str = "widest"
    map_taper: float = 0.7
    scaling: str = "image"
    scaling_quantile: float = 0.99
    remove_oversampling: bool = False
    precision: str = "fp32"
    windows: int = 1
    overlap_frames: int = 2
    strips: int = 1
    overlap_rows: int = 32
    blend: str = "sum"
    augment: bool = False
    adapt_steps: int = 0
    estimate_error: bool = False
    error_factor: float = 0.0
    shortcuts: Sequence[str] = SHORTCUTS

    # What the user asks for must hold. What only a checkpoint asks for gives way where a scan does not allow it.
    inherited: frozenset[str] = frozenset()
    trained_on: str = ""  # the checkpoint's kind of device

    def for_training(self) -> "Pipeline":
        """Training and validation take one view and no shortcut, and adapt nothing."""
        return replace(self, windows=1, strips=1, augment=False, adapt_steps=0, estimate_error=False, shortcuts=())

    def precision_on(self, device: torch.device) -> str:
        """Half precision that paid on a GPU can be many times slower on a laptop, so it is not inherited there."""
        return "fp32" if "precision" in self.inherited and device.type != self.trained_on else self.precision


@dataclass(frozen=True)
class Sample:
    """Slices of one shape, with the masks drawn for them but not yet applied. Every tensor starts with the batch."""

    labels: tuple[str, ...]  # file and slice, for messages
    kspace: Tensor  # [batch, coil, time, readout, phase]
    mask: Tensor  # bool [batch, 1, 1 or time, 1 or readout, phase], on `grid`
    calibration_mask: Tensor  # likewise, and part of `mask`
    grid: tuple[int, int]  # the image size after the training crop
    crop: tuple[int, int]  # the size of the output
    fully_sampled: bool
    target: Tensor | None = None  # [batch, time, rows, columns]
    maps: Tensor | None = None  # [batch, set, coil, time, readout, phase]
    calibration: Tensor | None = None  # of a separate scan, [batch, coil, 1, readout, phase]
    pooled: Tensor | None = None  # likewise, of all the frames from which this one was taken
    padding: Tensor | None = None  # as in Measurement
    peak: Tensor | None = None  # [batch]
    covariance: Tensor | None = None  # of the coils' noise, [batch, coil, coil]
    trajectory: Tensor | None = None  # [batch, 2, 1 or time, shot, sample]; the masks then end in [shot, 1 or sample]
    is_on_grid: bool = True  # whether `kspace` is Cartesian; with a trajectory, it is then to be resampled
    strip_position: Tensor | None = None  # [batch], uniform in [0, 1)
    strip_rows: int = 0  # how many readout rows to train on; 0 is all
    neighbours: bool = False  # as in Measurement; the target is of the middle frame alone
    held_out: Tensor | None = None  # bool [batch, 1, 1 or time, *grid]: the part of `mask` that only the loss sees
    warp: Tensor | None = None  # [batch, 2, 3]: for each pixel of the augmented image, where it comes from
    noise: Tensor | None = None  # [batch, coil, time, *grid], to add to k-space in units of the scale
    budget: Tensor | None = None  # [batch]: how many lines or points a learned sampler is yet to add to `mask`
    seeds: tuple[int, ...] = ()  # as in Measurement
    # By the name of the task. Those that end in [1 or time, readout, phase] go wherever the image goes.
    targets: Mapping[str, Tensor] = field(default_factory=dict)

    def tensors(self) -> dict[str, Tensor]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {**{name: value for name, value in values.items() if isinstance(value, Tensor)}, **self.targets}

    def _with_tensors(self, tensors: dict[str, Any]) -> "Sample":
        targets = {name: tensors.pop(name) for name in self.targets}
        return replace(self, **tensors, targets=targets)

    def layout(self) -> tuple[object, ...]:
        """Samples can be joined if this is equal."""
        shapes = tuple((name, tensor.shape[1:]) for name, tensor in self.tensors().items())
        return self.grid, self.crop, self.fully_sampled, self.is_on_grid, self.strip_rows, self.neighbours, shapes

    def map(self, function: Callable[[Tensor], Tensor]) -> "Sample":
        return self._with_tensors({name: function(x) for name, x in self.tensors().items()})

    def in_time(self, take: Callable[[Tensor], Tensor]) -> "Sample":
        """`take` picks frames from the third axis from the end, of each tensor that has them all."""
        total = self.kspace.shape[2]
        return self.map(lambda x: take(x) if x.ndim > 3 and x.shape[-3] == total else x)

    def frames(self, count: int, position: float) -> "Sample":
        """So many consecutive frames. `position` goes from 0, the first, towards 1, the last."""
        total = self.kspace.shape[2]
        if self.neighbours or not 0 < count < total:
            return self
        start = int(position * (total - count + 1))
        return self.in_time(lambda x: x.narrow(-3, start, count))

    def to(self, device: torch.device) -> "Sample":
        return self.map(lambda x: x.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> "Sample":
        return self.map(lambda x: x.pin_memory() if x.is_cpu else x)

    @staticmethod
    def join(samples: Sequence["Sample"]) -> "Sample":
        first = samples[0]
        if len(samples) == 1:
            return first
        parts = [sample.tensors() for sample in samples]
        joined = first._with_tensors({name: torch.cat([part[name] for part in parts]) for name in parts[0]})
        labels = tuple(label for sample in samples for label in sample.labels)
        return replace(joined, labels=labels, seeds=tuple(seed for sample in samples for seed in sample.seeds))


@dataclass(frozen=True, eq=False)
class Example:
    """A model's input, and what only a loss may see. A model's own `objective` gets one.

    - `y`: the Measurement.
    - `target`: the magnitude [batch, time, rows, columns] to reach, at the original scale. `scale` is that of `y`.
    - `kspace`: all of it, at the scale of `y`, if the scan is fully sampled and a loss or an objective may need it.
    - `targets`: the labels by task, where there are any. `segmentation` is the int64 class [batch, time, rows, columns]
      of each pixel of `y.crop`, or −1 if that is unknown. `classification` is bool [batch, time, class].

    Its other fields are not public.
    """

    y: Measurement
    finite: Tensor  # bool [batch]: whether all that was read is a number
    target: Tensor | None  # [batch, time, rows, columns], at the original scale
    scored: Window  # where the target lies in y.crop(image)
    peak: Tensor | None  # [batch, 1, 1, 1]: the maximum of the target volume if the file states it, else of the slice
    kspace: Tensor | None = None  # what k-space losses compare with, at the scale of `y`
    held_out: Tensor | None = None  # under self-supervision, the only points of `kspace` that are not zero
    held_out_encoding: NonCartesian | None = None  # off the grid, what takes coil images to those points
    mixing: Tensor | None = None  # the matrix that compressed the coils, if one did
    restore: Callable[[Measurement, "Estimate"], "Estimate"] | None = None  # undoes that, if nobody asked for it
    targets: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def image(self) -> Tensor:
        """The fully sampled complex image [batch, set, time, readout, phase], under the maps and the scale of `y`."""
        if self.kspace is None:
            raise ReconError("this objective learns from whole images, so it needs fully sampled scans")
        return self.y.combine(ifftc(self.kspace))

    @property
    def scale(self) -> Tensor:
        """That of `y`, shaped [batch, 1, 1, 1] to go with the target."""
        assert self.y.scale is not None
        return self.y.scale[:, None, None, None]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a model returns, at the scale of its Measurement.

    - `iterates`: images on the measurement's grid, [batch, set or coil, time, readout, phase]. The last is the result.
      They may also be one real channel.
    - `kspace`, `maps`: shaped as in the Measurement, from methods that estimate them.
    - `weights`: of the iterates in the loss, where the method's paper does not take their mean.
    - `extras`: real [batch, time, readout, phase] images by name. One called `error` is the expected root-mean-square
      error of each pixel of the result, and is saved with it.
    - `outputs`: any other tensors by name, for losses and metrics. `segmentation` holds the logits of the pixels of
      `y.crop`, [batch, time, class, rows, columns], and `classification` the logits [batch, time, class].
    """

    iterates: tuple[Tensor, ...]
    kspace: Tensor | None = None
    maps: Tensor | None = None
    weights: tuple[float, ...] | None = None
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    outputs: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def has_phase(self) -> bool:
        """Whether the model predicts complex data, and not magnitudes alone."""
        return self.kspace is not None or self.iterates[-1].is_complex()

    def magnitude(self, index: int = -1) -> Tensor:
        """An iterate as a real [batch, time, readout, phase] image. One real channel is taken as it is."""
        x = self.iterates[index]
        return rss(x) if x.is_complex() or x.shape[1] > 1 else x[:, 0].float()

    def coil_images(self, y: Measurement, index: int = -1) -> Tensor:
        """An iterate as complex [batch, coil, time, readout, phase] images."""
        x = self.iterates[index]
        if self.kspace is not None and x is self.iterates[-1]:
            return ifftc(self.kspace)
        if not x.is_complex():
            raise ReconError("this model predicts magnitudes alone, but complex data is needed")
        y = with_maps_in_use(y, self)
        is_image = y.maps is not None and x.shape[1] == y.maps.shape[1]
        return y.expand(x) if is_image else x

    def image(self, y: Measurement) -> Tensor:
        """The result as a complex, coil-combined [batch, time, readout, phase] image. Its modulus is `magnitude()`.

        Under maps that were given, the phase is relative to them. Otherwise it is the phase that the strongest
        combination of the coils sees, which is the same for every model and for all frames.
        """
        coil_images = self.coil_images(y)
        if y.maps is not None and not y.maps_are_estimated:
            combined = y.combine(coil_images)[:, 0]
        else:
            in_use = with_maps_in_use(y, self)
            if in_use.maps is not None:  # What the maps do not explain is mostly noise.
                coil_images = in_use.expand(in_use.combine(coil_images))
            combined = torch.einsum("bc,bcthw->bthw", virtual_coil(coil_covariance(y.kspace.detach())), coil_images)
        return self.magnitude() * nonzero(combined.sgn())


def ramp(count: int) -> tuple[float, ...]:
    """Weights for so many iterates of an Estimate, which rise by a constant factor from 0.1 to 1."""
    return tuple(10 ** ((t + 1 - count) / max(count - 1, 1)) for t in range(count))


def with_maps_in_use(y: Measurement, estimate: Estimate) -> Measurement:
    """The measurement with the model's own maps, if it made any."""
    return y if estimate.maps is None or estimate.maps is y.maps else y.with_maps(estimate.maps)


def virtual_coil(covariance: Tensor) -> Tensor:
    """The weights [batch, coil] of the strongest combination of coils, with the largest of them made real."""
    weights = principal_components(covariance, 1)[:, 0]
    largest = weights.gather(1, weights.abs().argmax(1, keepdim=True))
    return (weights * largest.sgn().conj()).to(torch.complex64)


@dataclass
class Reconstruction:
    """What a model made of one volume, at the original scale."""

    volume: Volume
    images: dict[str, Tensor] = field(default_factory=dict)  # [slice, time, rows, columns]: "image", and any others
    pictures: dict[str, Tensor] = field(default_factory=dict)  # of the centre slice, to look at
    classes: Classes = field(default_factory=dict)
    # These three are for the scores, and start with [slice, time]. The last is what the heads make of the target.
    outputs: dict[str, Tensor] = field(default_factory=dict)
    targets: dict[str, Tensor] = field(default_factory=dict)
    fully_sampled_outputs: dict[str, Tensor] = field(default_factory=dict)
    window: Window = (slice(None), slice(None))  # where the image lies in the volume's plane
    scored: Window = (slice(None), slice(None))  # where the target lies in the image
    acceleration: float = 0.0  # as achieved in the centre slice, not counting zero padding
    adapted_steps: int = 0
    seconds: float = 0.0  # from the samples in memory to the images

    @property
    def image(self) -> Tensor:
        return self.images["image"]
