"""A few frames of a series at a time, which on a CPU stay in cache and bound the memory."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from recon.physics.tiling import is_tuned_for

MOST_PIXELS = 2**15


class Run(NamedTuple):
    """Consecutive frames. Shifted ones wrap around."""

    start: int
    length: int
    frames: int  # of the whole series

    def of(self, x: Tensor, shift: int = 0, dim: int = 2) -> Tensor:
        """Of [batch, ..., time, ...] images."""
        start = (self.start + shift) % self.frames
        inside = min(self.length, self.frames - start)
        first = x.narrow(dim, start, inside)
        return first if inside == self.length else torch.cat([first, x.narrow(dim, 0, self.length - inside)], dim)

    def of_channels(self, x: Tensor, shift: int = 0) -> Tensor:
        """Of a network's [batch × time, channels, H, W], which keep their channels last."""
        by_frame = x.movedim(1, -1).unflatten(0, (-1, self.frames))
        return self.of(by_frame, shift, dim=1).flatten(0, 1).movedim(-1, 1)


def runs_of(x: Tensor) -> Iterator[Run]:
    """For [batch, ..., time, readout, phase, ...] images. Other devices take all frames at once."""
    batch, _, frames, rows, columns = x.shape[:5]
    length = max(MOST_PIXELS // (batch * rows * columns), 1) if is_tuned_for(x) else frames
    return (Run(start, min(length, frames - start), frames) for start in range(0, frames, length))
