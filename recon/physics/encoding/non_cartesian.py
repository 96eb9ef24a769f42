"""The encoding of radial and spiral scans: E = √W F, with the NUFFT F and density weights W.

With the weights inside, EᴴE is nearly a projection, as it is under a mask. So models need not know the difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from recon.physics.algebra import conjugate_gradient, per_sample
from recon.physics.encoding.base import Encoding, Operator
from recon.physics.encoding.fourier import PLANE
from recon.physics.encoding.nufft import Transform
from recon.physics.tiling import is_tuned_for

WEIGHT_STEPS = 8
POWER_STEPS = 15
NORM_MARGIN = 1.15  # The power method approaches the norm from below.
GRIDDED_REACH = (5, 12)  # The least and the most cells that the calibration block reaches from the centre.
DENSE = 0.85  # It ends where the samples cover less than this share of the cells.
GRIDDING_STEPS = 10


def _doubled(shape: tuple[int, int]) -> tuple[int, int]:
    """The size of the image that holds every distance between two pixels."""
    return 2 * shape[0], 2 * shape[1]


@torch.no_grad()
def _weights(points: Tensor, acquired: Tensor, shape: tuple[int, int]) -> Tensor:
    """For [group, point, 2] points, of which the [group, point] `acquired` count.

    Pipe and Menon's iteration (Magn Reson Med 41:179, 1999), under the kernel |FFᴴ|² of the field of view. So a sample
    that stands alone weighs 1, and those that crowd share that.
    """
    transform = Transform(2 * points, _doubled(shape), width=4, oversampling=1.25)
    rows, columns = (1 - (torch.arange(2 * size, device=points.device) - size).abs() / size for size in shape)
    overlap = 4 * torch.outer(rows, columns)
    weights = acquired.to(points.dtype)[:, None]
    for _ in range(WEIGHT_STEPS):
        density = transform.forward(overlap * transform.adjoint(weights + 0j)).real
        weights = torch.where(weights > 0, weights / density.maximum(weights), 0)
    return weights[:, 0]


def density_weights(trajectory: Tensor, shape: tuple[int, int]) -> Tensor:
    """The share (shots, samples) of a cell of k-space that each sample of a trajectory (shots, samples, 2) stands for.

    `nufft_adjoint(weights * samples, trajectory, shape)` is then the gridded image. No weight exceeds 1.
    """
    points = trajectory.reshape(1, -1, 2)
    return _weights(points, torch.ones_like(points[..., 0]), shape).reshape(trajectory.shape[:-1])


def _points(trajectory: Tensor) -> Tensor:
    return trajectory.movedim(1, -1).flatten(2, 3).flatten(0, 1)


def _per_frame(apply: Callable[[Tensor], Tensor], x: Tensor, trajectory: Tensor) -> Tensor:
    """Runs a Transform on [batch, coil, time, ...] data. Frames that share a trajectory go as further channels."""
    if trajectory.shape[2] == 1:
        return apply(x.flatten(1, 2)).unflatten(1, x.shape[1:3])
    return apply(x.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(x), -1)).transpose(1, 2).contiguous()


@dataclass(frozen=True, eq=False)
class Trajectory(Encoding):
    """The NUFFT: what a scanner records along a path. Its samples are [batch, coil, time, shot, sample]."""

    shape: tuple[int, int]  # of the image
    trajectory: Tensor  # [batch, 2, 1 or time, shot, sample], in cycles per field of view
    has_shots: ClassVar[bool] = True

    def forward(self, coil_images: Tensor) -> Tensor:
        transform = Transform(_points(self.trajectory), self.shape)
        return _per_frame(transform.forward, coil_images, self.trajectory).unflatten(-1, self.trajectory.shape[-2:])

    def adjoint(self, samples: Tensor) -> Tensor:
        transform = Transform(_points(self.trajectory), self.shape)
        return _per_frame(transform.adjoint, samples.flatten(-2), self.trajectory)

    def image_shape(self, samples: Tensor) -> tuple[int, ...]:
        return self.shape

    def under(self, mask: Tensor, samples: Tensor) -> tuple[Encoding, Tensor]:
        encoding = NonCartesian.of(self.trajectory, mask, self.shape)
        return encoding, torch.where(mask, samples, 0) * encoding.weights.sqrt()


@dataclass(frozen=True, eq=False)
class NonCartesian(Trajectory):
    """A trajectory with the density weights of the samples that were acquired along it."""

    weights: Tensor  # [batch, 1, time, shot, sample]; zero for what was not acquired
    kernel: Tensor  # real [batch, 1, time, 2 H, 2 W]: the spectrum of `gram`, in the FFT's order and with its scale
    memory: ClassVar[int] = 4  # Its FFTs have twice the size.

    @staticmethod
    def of(trajectory: Tensor, mask: Tensor, shape: tuple[int, int]) -> "NonCartesian":
        """`mask` tells the acquired shots or samples, and broadcasts to [batch, 1, time, shot, sample]."""
        trajectory, acquired = torch.broadcast_tensors(trajectory, mask)
        batch, _, frames, shots, samples = trajectory.shape
        points = _points(trajectory)
        weights = _weights(points, _points(acquired)[..., 0], shape)

        # EᴴE convolves with the image of the weights, which an FFT of twice the size does without wrapping around.
        spread = Transform(2 * points, _doubled(shape)).adjoint(weights[:, None] + 0j)
        kernel = torch.fft.fft2(torch.fft.ifftshift(spread, PLANE)).real / (2 * math.prod(shape) ** 1.5)
        return NonCartesian(
            shape=shape,
            trajectory=trajectory,
            weights=weights.reshape(batch, 1, frames, shots, samples),
            kernel=kernel.reshape(batch, 1, frames, *kernel.shape[-2:]),
        )

    def forward(self, coil_images: Tensor) -> Tensor:
        return super().forward(coil_images) * self.weights.sqrt()

    def adjoint(self, samples: Tensor) -> Tensor:
        return super().adjoint(samples * self.weights.sqrt())

    def gram(self, mask: Tensor, samples: Tensor) -> Operator:
        return partial(_toeplitz, self.kernel)

    @torch.no_grad()
    def norm(self) -> Tensor:
        """[batch, 1, time, 1, 1], by the power method."""
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(self.shape, dtype=torch.complex64, generator=generator).to(self.kernel.device)
        for _ in range(POWER_STEPS):
            x = _toeplitz(self.kernel, x)
            length = torch.linalg.vector_norm(x, dim=PLANE, keepdim=True)
            x = x / length.clamp(min=1e-30)
        return (NORM_MARGIN * length).clamp(min=1)

    def calibration(self, kspace: Tensor, region: Tensor) -> Tensor:
        """Every shot crosses the centre. So the centre of all frames together is gridded, as far as they are dense."""
        pooled = partial(_toeplitz, self.kernel.mean(2, keepdim=True))
        images = conjugate_gradient(pooled, self.ifft(kspace.mean(2, keepdim=True)), GRIDDING_STEPS)

        least, most = GRIDDED_REACH
        radii = torch.arange(least + 1, most + 1, device=images.device)
        is_within = self.trajectory.square().sum(1).flatten(1)[..., None] < radii**2
        covered = (self.weights.flatten(1)[..., None] * is_within).sum(1) / (torch.pi * radii**2)
        reach = per_sample(least + (covered > DENSE).sum(1), images)
        rows, columns = ((torch.arange(size, device=images.device) - size // 2 + 0.5).abs() for size in self.shape)
        return self.fft(images) * (rows[:, None].maximum(columns) < reach)

    def acquired_share(self, mask: Tensor) -> Tensor:
        """Samples that crowd count as the one cell of k-space that they stand for."""
        return (self.weights.sum(PLANE, keepdim=True) / math.prod(self.shape)).clamp(max=1)

    def radius(self, samples: Tensor) -> Tensor:
        down, across = self.trajectory.split(1, 1)
        return torch.hypot(2 * down / self.shape[0], 2 * across / self.shape[1])

    def visited_cells(self, mask: Tensor) -> Tensor:
        height, width = self.shape
        rows, columns = ((self.trajectory[:, d].round().long() + n // 2) % n for d, n in enumerate(self.shape))
        weights = self.weights[:, 0].flatten(2)
        cells = weights.new_zeros(*weights.shape[:2], height * width)
        return cells.scatter_add_(2, (rows * width + columns).flatten(2), weights).unflatten(2, self.shape) > 0

    def flipped(self, samples: Tensor, mask: Tensor, dim: int) -> tuple[Encoding, Tensor, Tensor]:
        size = self.shape[dim]
        signs = torch.ones(2, device=self.kernel.device)
        signs[dim] = -1
        trajectory = self.trajectory * signs[:, None, None, None]
        shift = 1 - size % 2  # At an even size, a flip is a mirroring and a shift by one pixel.
        phase = torch.exp(2j * math.pi * shift / size * trajectory[:, dim, None])
        return replace(self, trajectory=trajectory, kernel=self.kernel.flip(dim).roll(1, dim)), samples * phase, mask


def _toeplitz(kernel: Tensor, coil_images: Tensor) -> Tensor:
    """Wajer and Pruessmann, Proc ISMRM 2001, p. 767."""
    height, width = coil_images.shape[-2:]
    spectrum = torch.fft.fft2(coil_images, s=(2 * height, 2 * width))
    if is_tuned_for(spectrum):
        filtered = spectrum * kernel
    else:
        filtered = torch.view_as_complex(torch.view_as_real(spectrum) * kernel[..., None])
    return torch.fft.ifft2(filtered, norm="forward")[..., :height, :width]
