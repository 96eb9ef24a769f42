"""A model's input, beside what a loss compares its output with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate, default_collate_fn_map

from recon.errors import ReconError, first_line
from recon.physics import Measurement, ifftc
from recon.physics.cropping import Window, cut
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.cartesian import CARTESIAN
from recon.structures.estimate import Estimate

MOVED = ("y", "finite", "target", "peak", "kspace", "held_out", "held_out_encoding", "mixing", "targets")


@dataclass(frozen=True, eq=False)
class Example:
    """A model's input, and what only a loss may see. `ExampleDataset` gives them, and a model's `objective` gets one.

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
    held_out_encoding: Encoding = CARTESIAN  # what takes coil images to those points
    mixing: Tensor | None = None  # the matrix that compressed the coils, if one did
    restore: Callable[[Measurement, Estimate], Estimate] | None = None  # undoes that, if nobody asked for it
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

    def scored_part(self, image: Tensor) -> Tensor:
        """The part of a model's [..., time, readout, phase] image that `target` covers, as a view."""
        return cut(self.y.crop(image), self.scored)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Example":
        """A copy with all its tensors on that device."""
        return self._mapped(lambda x: x.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Example":
        """A copy in pinned memory, as a `DataLoader` asks for it."""
        return self._mapped(Tensor.pin_memory)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Example":
        return replace(self, **pytree.tree_map_only(Tensor, function, {name: getattr(self, name) for name in MOVED}))


def _collated(batch: Sequence[Example], **_: Any) -> Example:
    y = default_collate([example.y for example in batch])
    others = ({name: getattr(example, name) for name in MOVED if name != "y"} for example in batch)
    try:
        joined = pytree.tree_map(lambda *parts: None if parts[0] is None else torch.cat(parts), *others)
    except (ValueError, RuntimeError, TypeError) as error:
        raise ReconError(f"only examples of one size and kind can be joined ({first_line(error)})") from None
    return replace(batch[0], y=y, **joined)


default_collate_fn_map[Example] = _collated
