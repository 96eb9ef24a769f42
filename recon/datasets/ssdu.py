"""Self-supervision by holding acquired samples out of the input (SSDU; Yaman et al., Magn Reson Med 84(6), 2020)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import RandomState
from torch import Tensor

from recon.errors import ReconError
from recon.masks.lines import pick
from recon.masks.points import offsets
from recon.runtime.digests import derive_seed
from recon.structures import Needs, Sample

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

    def split(self, sample: Sample, seed: int, needs: Needs = Needs()) -> Sample:  # noqa: B008
        """One sample, with no target and with points held out."""
        if sample.encoding.has_shots:
            return replace(
                sample, held_out=self._shots(derive_seed(seed, "hold out"), sample.mask), target=None, peak=None
            )
        candidates = sample.mask
        if self._spares_calibration(sample, needs):
            candidates = candidates & ~sample.calibration_mask
        held = self.draw(derive_seed(seed, "hold out"), candidates[0, 0].numpy(), sample.grid)
        return replace(sample, held_out=torch.from_numpy(held)[None, None], target=None, peak=None)

    def _shots(self, seed: int, mask: Tensor) -> Tensor:
        """Whole shots, for a sample on a shot follows from its neighbours there. Each frame keeps one and gives one."""
        rng = RandomState(seed)
        ratio = self.ratios[rng.randint(len(self.ratios))]
        held = torch.zeros_like(mask)
        for frame, acquired in enumerate(mask[0, 0].any(-1)):
            shots = np.flatnonzero(acquired.numpy())
            if len(shots) < 2:
                raise ReconError("self-supervision holds out whole shots, so it needs several in each frame")
            count = min(max(round(ratio * len(shots)), 1), len(shots) - 1)
            held[0, 0, frame, rng.choice(shots, count, replace=False)] = True
        return held & mask

    def _spares_calibration(self, sample: Sample, needs: Needs) -> bool:
        """A network that makes coil maps sees no held-out sample, and would learn poor maps from a riddled region.

        Whole lines are held out there all the same, for without them too few would be left to learn from.
        """
        learns_maps = needs.input == "calibration" or needs.refines_maps
        calibrates_itself = sample.maps is None and sample.calibration is None
        holds_out_lines = self.whole_lines and sample.mask.shape[-2] == 1
        return learns_maps and calibrates_itself and not holds_out_lines
