"""The records that pass between the layers, in the order in which data meets them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recon.physics import Measurement, Window, rss


def derive_seed(*identity: int | str) -> int:
    """A 32-bit seed that depends on its arguments alone, in any process and on any machine."""
    return int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:4], "little")


@dataclass(frozen=True)
class Slice:
    """One slice as a reader returns it."""

    kspace: np.ndarray  # complex64 [coil, time, readout, phase], centred
    target: np.ndarray | None = None  # float32 [time, rows, columns]: the centre of the reference image
    mask: np.ndarray | None = None  # bool [1 or time, 1 or readout, phase], if the file tells its sampling
    calibration: np.ndarray | None = None  # k-space of a separate calibration scan, [coil, 1, readout, phase]


@dataclass(frozen=True, eq=False)
class Volume:
    """What is known of a scan before its slices are read."""

    name: str  # its path relative to its source
    path: Path | None
    shape: tuple[int, ...]  # slices, coils, frames, readout, phase
    crop: tuple[int, int]  # the image size that the file asks for, which is also that of a stored target
    read: Callable[[int], Slice]
    read_maps: Callable[[int], np.ndarray] | None = None  # complex64 [set, coil, time, readout, phase]
    columns: tuple[int, int] | None = None  # the range outside which k-space is zero padding
    undersampled: bool = False
    calibration_region: np.ndarray | None = None  # bool [1 or readout, phase], as an undersampled file states it
    stores_target: bool = False
    peak: float | None = None  # the maximum of the target volume
    voxel_size: tuple[float, ...] | None = None  # millimetres between slices, rows and columns
    noise: np.ndarray | None = None  # the coils' covariance, from a noise scan
    series: int = 1  # the slices are so many stacks in a row: repetitions, contrasts or sets
    format: str = ""
    assumption: str = ""  # what the reader took for granted, which the user must be told
    acquisition: str = ""  # fastMRI's name for the contrast
    self_supervised: bool = False  # training may use nothing but the samples of one fixed mask
    acceleration: float | None = None  # the nominal one, as an undersampled file states it

    @property
    def slices(self) -> int:
        return self.shape[0]

    @property
    def plane(self) -> tuple[int, int]:
        return self.shape[-2], self.shape[-1]

    @property
    def has_reference(self) -> bool:
        return self.stores_target or not self.undersampled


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
    peak: Tensor | None = None  # [batch]
    strip_position: Tensor | None = None  # [batch], uniform in [0, 1)
    strip_rows: int = 0  # how many readout rows to train on; 0 is all
    neighbours: bool = False  # as in Measurement; the target is of the middle frame alone
    held_out: Tensor | None = None  # bool [batch, 1, 1 or time, *grid]: the part of `mask` that only the loss sees
    warp: Tensor | None = None  # [batch, 2, 3]: for each pixel of the augmented image, where it comes from
    noise: Tensor | None = None  # [batch, coil, time, *grid], to add to k-space in units of the scale

    def tensors(self) -> dict[str, Tensor]:
        return {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}

    def layout(self) -> tuple[object, ...]:
        """Samples can be joined if this is equal."""
        shapes = tuple((name, tensor.shape[1:]) for name, tensor in self.tensors().items())
        return self.grid, self.crop, self.fully_sampled, self.strip_rows, self.neighbours, shapes

    def map(self, function: Callable[[Tensor], Tensor]) -> "Sample":
        return replace(self, **{name: function(x) for name, x in self.tensors().items()})  # type: ignore[arg-type]

    def frames(self, count: int, position: float) -> "Sample":
        """So many consecutive frames. `position` goes from 0, the first, towards 1, the last."""
        total = self.kspace.shape[2]
        if self.neighbours or not 0 < count < total:
            return self
        start = int(position * (total - count + 1))
        return self.map(lambda x: x.narrow(-3, start, count) if x.ndim > 3 and x.shape[-3] == total else x)

    def to(self, device: torch.device) -> "Sample":
        return self.map(lambda x: x.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> "Sample":
        return self.map(Tensor.pin_memory)

    @staticmethod
    def join(samples: Sequence["Sample"]) -> "Sample":
        first = samples[0]
        if len(samples) == 1:
            return first
        joined = {name: torch.cat([getattr(sample, name) for sample in samples]) for name in first.tensors()}
        labels = tuple(label for sample in samples for label in sample.labels)
        return replace(first, labels=labels, **joined)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a model returns.

    iterates: images on the measurement's grid, [batch, set or coil, time, readout, phase]. The last is the result.
    kspace, maps: shaped as in the Measurement, from methods that estimate them.
    weights: of the iterates in the loss, where the method's paper does not take their mean.
    extras: real [batch, time, readout, phase] images by name, which VAL.IMAGES can show.
    """

    iterates: tuple[Tensor, ...]
    kspace: Tensor | None = None
    maps: Tensor | None = None
    weights: tuple[float, ...] | None = None
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    def magnitude(self, index: int = -1) -> Tensor:
        """An iterate as a real [batch, time, readout, phase] image. One real channel is taken as it is."""
        x = self.iterates[index]
        return rss(x) if x.is_complex() or x.shape[1] > 1 else x[:, 0].float()


@dataclass(frozen=True)
class Preprocessing:
    """How a model's input is made. The fields are the config's INPUT keys, which describe them."""

    scaling: str = "image"
    scaling_quantile: float = 0.99
    calibration: str = "widest"
    remove_oversampling: bool = False


@dataclass(frozen=True, eq=False)
class Example:
    y: Measurement  # divided by the scale
    scale: Tensor  # [batch, 1, 1, 1]; zero for an empty slice, so that its output is empty too
    finite: Tensor  # bool [batch]: whether all that was read is a number
    target: Tensor | None  # [batch, time, rows, columns], at the original scale
    scored: Window  # where the target lies in y.crop(image)
    peak: Tensor | None  # [batch, 1, 1, 1]: the maximum of the target volume if the file states it, else of the slice
    kspace: Tensor | None = None  # what k-space losses compare with, divided by the scale
    held_out: Tensor | None = None  # under self-supervision, the only points of `kspace` that are not zero


@dataclass
class Reconstruction:
    """One volume on the CPU, at the original scale. Images are [slice, time, rows, columns]."""

    volume: Volume
    image: Tensor
    zero_filled: Tensor
    target: Tensor | None
    scored: Window  # where the target lies in the image
    acceleration: float = 0.0  # as achieved in the centre slice, not counting zero padding
    mask: Tensor = field(default_factory=torch.Tensor)  # of the centre slice, [readout, phase]
    maps: Tensor | None = None  # magnitudes in the centre slice, [coil, rows, columns]
    uncertainty: Tensor | None = None  # like the image, from augmented testing
    extras: dict[str, Tensor] = field(default_factory=dict)  # [rows, columns] of the centre slice, by name


UNCERTAINTY = "uncertainty"
