"""Self-supervision by holding acquired samples out of the input (SSDU; Yaman et al., Magn Reson Med 84(6), 2020)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import RandomState

from recon.masks.lines import pick
from recon.masks.points import offsets
from recon.structures import Sample, derive_seed

PROTECTED = 4  # the side of the central block that always stays in the input


@dataclass(frozen=True)
class HoldOut:
    """The fields are the config's SSDU keys, which describe them."""

    ratios: tuple[float, ...] = (0.4,)
    narrowness: float = 4.0
    whole_lines: bool = False

    def draw(self, seed: int, mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Points of each of the [frame, 1 or readout, phase] masks, as [frame, readout, phase], or else whole lines."""
        if self.whole_lines and mask.shape[1] == 1:
            shape = (1, shape[1])
        rng = RandomState(seed)
        u, v = offsets(shape)
        ratio = self.ratios[rng.randint(len(self.ratios))]
        log_density = -((u / max(shape[0] - 1, 1)) ** 2 + (v / max(shape[1] - 1, 1)) ** 2) * self.narrowness**2 / 2
        centre = (abs(u + 0.5) < PROTECTED / 2) & (abs(v + 0.5) < PROTECTED / 2)
        held = []
        for acquired in np.broadcast_to(mask, (len(mask), *shape)):
            barred = ~acquired | centre
            count = round(ratio * acquired.sum())
            held.append(pick(rng, log_density, taken=barred, total=barred.sum() + count) & ~barred)
        return np.stack(held)

    def split(self, sample: Sample, seed: int) -> Sample:
        """One sample, with no target and with points held out."""
        held = self.draw(derive_seed(seed, "hold out"), sample.mask[0, 0].numpy(), sample.grid)
        return replace(sample, held_out=torch.from_numpy(held)[None, None], target=None, peak=None)
