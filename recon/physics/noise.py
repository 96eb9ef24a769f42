"""The noise of a scan, and the random numbers that a model draws for it."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from recon.physics import numerics

OUTER_RADIUS = 0.7  # Beyond this share of the way to the edge of k-space, little signal is left.
DEAD_COIL = 1e-10  # An eigenvalue below this share of the largest belongs to a coil that holds nothing.
MOST_COILS_PER_SAMPLE = 0.25


def outer_covariance(kspace: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """The [batch, coil, coil] covariance of the outer samples of [batch, coil, ...] data, and their count [batch].

    `radius` is that of each sample, with 1 at the edge of k-space.
    """
    outer = torch.where(radius > OUTER_RADIUS, kspace, 0).flatten(2).to(torch.complex128)
    count = (outer != 0).any(1).sum(1).clamp(min=1)
    return (outer @ outer.mH).nan_to_num(0, 0, 0) / count[:, None, None], count


def grid_radius(shape: Sequence[int], device: torch.device) -> Tensor:
    axes = (2 * (torch.arange(size, device=device) - size // 2) / size for size in shape)
    return reduce(lambda radius, axis: torch.hypot(radius[..., None], axis), axes)


def noise_level(kspace: Tensor, radius: Tensor) -> Tensor:
    """The standard deviation [batch] of the noise in a complex sample of [batch, coil, ...] data.

    Coils see the same body but have noise of their own, so the weakest combination of their outer samples holds little
    else.
    """
    covariance, count = outer_covariance(kspace, radius)
    powers, _ = numerics.eigh(covariance)
    is_live = powers > DEAD_COIL * powers[:, -1:]
    weakest = torch.where(is_live, powers, powers[:, -1:]).amin(1)
    # Among few samples, the weakest combination is weak by chance too (Marchenko and Pastur, 1967).
    coils_per_sample = ((is_live.sum(1) - 1).clamp(min=0) / count).clamp(max=MOST_COILS_PER_SAMPLE)
    return (weakest.sqrt() / (1 - coils_per_sample.sqrt())).float()


class Draws:
    """Random tensors in which each sample of a batch has a generator of its own, on the CPU.

    So what a slice gets depends on neither its batch, nor the process, nor the device.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def normal(self, like: Tensor) -> Tensor:
        """Of a mean square of 1, be it real or complex."""
        values = [torch.randn(like.shape[1:], dtype=like.dtype, generator=each) for each in self.generators]
        return torch.stack(values).to(like.device, non_blocking=True)

    def uniform(self, like: Tensor) -> Tensor:
        """Float32, from 0 to below 1."""
        values = [torch.rand(like.shape[1:], generator=each) for each in self.generators]
        return torch.stack(values).to(like.device, non_blocking=True)
