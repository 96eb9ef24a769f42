"""Augmentation that respects the physics (MRAugment; Fabian, Heckel and Soltanolkotabi, ICML 2021).

The coil images are warped before the mask is applied, so the noise and the coils stay realistic.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor
from torch.nn import functional as F

from recon.physics import fftc, ifftc
from recon.structures import Sample, derive_seed

# How often each fires, as a share of the scheduled probability.
TRANSFORMS = {"flip": 0.5, "quarter_turn": 0.5, "shift": 1.0, "rotate": 0.5, "shear": 1.0, "zoom": 1.0}


def _rotation(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


@dataclass(frozen=True)
class Augmentation:
    """The fields are the config's AUG keys, which describe them."""

    transforms: tuple[str, ...] = tuple(TRANSFORMS)
    probability: float = 0.55
    schedule: str = "exponential"
    delay: float = 0.0
    noise: float = 0.0

    def chance(self, progress: float) -> float:
        """The probability when this share of the run is done."""
        t = min((progress - self.delay) / max(1 - self.delay, 1e-9), 1)
        rise = {"constant": 1.0, "linear": t, "exponential": math.expm1(-5 * max(t, 0)) / math.expm1(-5)}
        return self.probability * rise[self.schedule] if t >= 0 else 0.0

    def _warp(self, rng: Generator, chance: float, shape: tuple[int, ...]) -> np.ndarray:
        """[2, 3]: from (column, row) in the new image to the old, with both running from −1 to 1."""

        def fires(name: str) -> bool:
            return rng.uniform() < chance * TRANSFORMS[name] and name in self.transforms

        half = np.array(shape[::-1]) / 2
        matrix = np.diag([-1.0 if fires("flip") else 1.0 for _ in range(2)])
        matrix = matrix @ _rotation(rng.integers(1, 4) * math.pi / 2 * fires("quarter_turn")).round()
        # Until here the pixels only change places. After an odd turn, half a pixel may be needed to keep it so.
        shift = (rng.uniform(-2, 2, 2) * (0.08, 0.125) * half).round() * fires("shift") + (half - matrix @ half) % 1
        matrix = matrix @ _rotation(rng.uniform(-math.pi, math.pi) * fires("rotate"))
        across, down = np.tan(np.radians(rng.uniform(-15, 15, 2))) * fires("shear")
        matrix = matrix @ [[1, across], [0, 1]] @ [[1, 0], [down, 1]] / rng.uniform(0.75, 1.25) ** fires("zoom")
        return np.column_stack([matrix * half, shift]) / half[:, None]

    def draw(self, sample: Sample, seed: int, progress: float) -> Sample:
        """One sample with its warp and its noise, which are applied later, on the device."""
        rng, chance = default_rng(derive_seed(seed, "augment")), self.chance(progress)
        if self.transforms and chance and sample.fully_sampled:
            warp = torch.tensor(self._warp(rng, chance, sample.kspace.shape[-2:]), dtype=torch.float32)
            sample = replace(sample, warp=warp[None])
        if self.noise:
            draws = torch.from_numpy(rng.standard_normal((*sample.kspace.shape[:3], *sample.grid, 2), np.float32))
            sample = replace(sample, noise=torch.view_as_complex(draws * rng.uniform(0, self.noise / 2**0.5)))
        return sample


def _resample(images: Tensor, warp: Tensor) -> Tensor:
    planes = torch.view_as_real(images).movedim(-1, 1)
    grid = F.affine_grid(warp, [len(warp), 1, *images.shape[-2:]], align_corners=False)
    moved = F.grid_sample(planes.flatten(1, -3), grid, "bicubic", "reflection", align_corners=False)
    return torch.view_as_complex(moved.reshape(planes.shape).movedim(1, -1).contiguous())


def warped(sample: Sample) -> Sample:
    """The sample with its warp applied. Its target must then be made anew from its k-space."""
    if sample.warp is None:
        return sample
    kspace, maps = fftc(_resample(ifftc(sample.kspace), sample.warp)), sample.maps
    return replace(sample, kspace=kspace, maps=None if maps is None else _resample(maps, sample.warp), target=None)
