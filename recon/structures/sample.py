"""Slices as the loader hands them to the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor

from recon.physics.encoding.base import Encoding, joined, layout_of, mapped
from recon.physics.encoding.cartesian import CARTESIAN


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
    lacks_calibration: bool = False  # Its calibration data must be estimated along with the image.
    padding: Tensor | None = None  # as in Measurement
    echo_times: Tensor | None = None  # as in Measurement
    peak: Tensor | None = None  # [batch]
    covariance: Tensor | None = None  # of the coils' noise, [batch, coil, coil]
    encoding: Encoding = CARTESIAN  # It takes fully sampled k-space to samples. Other k-space is its samples already.
    strip_position: Tensor | None = None  # [batch], uniform in [0, 1)
    strip_rows: int = 0  # how many readout rows to train on; 0 is all
    neighbours: bool = False  # as in Measurement; the target is of the middle frame alone
    is_slab: bool = False  # as in Measurement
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
        return (
            self.grid,
            self.crop,
            self.fully_sampled,
            layout_of(self.encoding),
            self.strip_rows,
            self.neighbours,
            self.is_slab,
            self.lacks_calibration,
            shapes,
        )

    def map(self, function: Callable[[Tensor], Tensor]) -> "Sample":
        tensors = {name: function(x) for name, x in self.tensors().items()}
        return self._with_tensors({**tensors, "encoding": mapped(function, self.encoding)})

    def in_time(self, take: Callable[[Tensor], Tensor]) -> "Sample":
        """`take` picks frames from the third axis from the end, of each tensor that has them all."""
        total = self.kspace.shape[2]
        return self.map(lambda x: take(x) if x.ndim > 3 and x.shape[-3] == total else x)

    def frames(self, count: int, position: float) -> "Sample":
        """This many consecutive frames. `position` goes from 0, the first, towards 1, the last."""
        total = self.kspace.shape[2]
        if self.neighbours or self.is_slab or not 0 < count < total:
            return self
        start = int(position * (total - count + 1))
        return self.in_time(lambda x: x.narrow(-3, start, count))

    def to(self, device: torch.device) -> "Sample":
        return self.map(lambda x: x.to(device, non_blocking=x.is_cpu))

    def pin_memory(self) -> "Sample":
        return self.map(lambda x: x.pin_memory() if x.is_cpu else x)

    @staticmethod
    def join(samples: Sequence["Sample"]) -> "Sample":
        first = samples[0]
        if len(samples) == 1:
            return first
        parts = [sample.tensors() for sample in samples]
        tensors = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        whole = first._with_tensors({**tensors, "encoding": joined([sample.encoding for sample in samples], 0)})
        labels = tuple(label for sample in samples for label in sample.labels)
        return replace(whole, labels=labels, seeds=tuple(seed for sample in samples for seed in sample.seeds))
