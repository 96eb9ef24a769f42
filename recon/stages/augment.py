"""Augmentation that respects the physics (MRAugment; Fabian, Heckel and Soltanolkotabi, ICML 2021).

The coil images are warped before the mask is applied, so the noise and the coils stay realistic.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor
from torch.nn import functional as F

from recon.physics import fftc, ifftc
from recon.runtime.digests import derive_seed
from recon.stages.targets import moved
from recon.structures import Sample

# How often each fires, as a share of the scheduled probability.
TRANSFORMS = {"flip": 0.5, "quarter_turn": 0.5, "shift": 1.0, "rotate": 0.5, "shear": 1.0, "zoom": 1.0}

# The paper's ranges.
MAX_SHIFT = (0.08, 0.125)  # as shares of the columns and of the rows
MAX_SHEAR = 15  # degrees
ZOOMS = (0.75, 1.25)
RISE_RATE = 5  # of the exponential schedule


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
        if progress < self.delay:
            return 0.0
        t = min((progress - self.delay) / max(1 - self.delay, 1e-9), 1)
        rise = {"constant": 1.0, "linear": t, "exponential": math.expm1(-RISE_RATE * t) / math.expm1(-RISE_RATE)}
        return self.probability * rise[self.schedule]

    def _warp(self, rng: Generator, chance: float, shape: tuple[int, ...]) -> np.ndarray:
        """[2, 3]: from (column, row) in the new image to the old, with both running from −1 to 1."""

        def either(name: str, drawn: Any, otherwise: Any) -> Any:
            """Every value is drawn, used or not, so that one transform's choice does not move those of the others."""
            fires = rng.uniform() < chance * TRANSFORMS[name] and name in self.transforms
            return drawn if fires else otherwise

        half = np.array(shape[::-1]) / 2
        flips = np.diag([either("flip", -1.0, 1.0) for _ in range(2)])
        quarter_turns = either("quarter_turn", rng.integers(1, 4), 0)
        matrix = flips @ _rotation(quarter_turns * math.pi / 2).round()
        shift = either("shift", (rng.uniform(-2, 2, 2) * MAX_SHIFT * half).round(), 0)
        # Until here the pixels only change places. After an odd turn, half a pixel may be needed to keep it so.
        shift = shift + (half - matrix @ half) % 1

        angle = either("rotate", rng.uniform(-math.pi, math.pi), 0)
        across, down = either("shear", np.tan(np.radians(rng.uniform(-MAX_SHEAR, MAX_SHEAR, 2))), (0, 0))
        zoom = either("zoom", rng.uniform(*ZOOMS), 1)
        matrix = matrix @ _rotation(angle) @ [[1, across], [0, 1]] @ [[1, 0], [down, 1]] / zoom
        return np.column_stack([matrix * half, shift]) / half[:, None]

    def draw(self, sample: Sample, seed: int, progress: float) -> Sample:
        """One sample with its warp and its noise, which are applied later, on the device."""
        rng = default_rng(derive_seed(seed, "augment"))
        chance = self.chance(progress)
        if self.transforms and chance and sample.fully_sampled:
            warp = torch.tensor(self._warp(rng, chance, sample.kspace.shape[-2:]), dtype=torch.float32)
            sample = replace(sample, warp=warp[None])
        if self.noise:
            frames = sample.encoding.frames(sample.kspace)
            draws = torch.from_numpy(
                rng.standard_normal((*sample.kspace.shape[:2], frames, *sample.grid, 2), np.float32)
            )
            sample = replace(sample, noise=torch.view_as_complex(draws * rng.uniform(0, self.noise / 2**0.5)))
        return sample


def _interpolate(planes: Tensor, warp: Tensor, mode: str) -> Tensor:
    grid = F.affine_grid(warp, [len(warp), 1, *planes.shape[-2:]], align_corners=False)
    return F.grid_sample(planes.flatten(1, -3), grid, mode, "reflection", align_corners=False).reshape(planes.shape)


def _resample(images: Tensor, warp: Tensor) -> Tensor:
    parts = _interpolate(torch.view_as_real(images).movedim(-1, 1), warp, "bicubic")
    return torch.view_as_complex(parts.movedim(1, -1).contiguous())


def warped(sample: Sample) -> Sample:
    """The sample with its warp applied. Its target must then be made anew from its k-space."""
    if sample.warp is None:
        return sample
    warp = sample.warp
    return replace(
        sample,
        kspace=fftc(_resample(ifftc(sample.kspace), warp)),
        maps=None if sample.maps is None else _resample(sample.maps, warp),
        target=None,
        targets=moved(sample.targets, lambda labels: _interpolate(labels.float(), warp, "nearest").to(labels.dtype)),
    )
