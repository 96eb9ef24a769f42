"""The encoding of radial and spiral scans: E = √W F, with the NUFFT F and density weights W.

With the weights inside, EᴴE is nearly a projection, as it is under a mask. So models need not know the difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recon.physics.encoding.fourier import PLANE
from recon.physics.encoding.nufft import Transform

WEIGHT_STEPS = 8
POWER_STEPS = 15
NORM_MARGIN = 1.15  # The power method approaches the norm from below.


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


def resampled(coil_images: Tensor, trajectory: Tensor) -> Tensor:
    """What a scanner would record of [batch, coil, time, H, W] images along a [batch, 2, time, shot, sample] path."""
    height, width = coil_images.shape[-2:]
    transform = Transform(_points(trajectory), (height, width))
    return _per_frame(transform.forward, coil_images, trajectory).unflatten(-1, trajectory.shape[-2:])


@dataclass(frozen=True, eq=False)
class NonCartesian:
    """Its samples are [batch, coil, time, shot, sample]. The time of its own tensors may be 1."""

    image_shape: tuple[int, int]
    trajectory: Tensor  # [batch, 2, time, shot, sample], in cycles per field of view
    weights: Tensor  # [batch, 1, time, shot, sample]; zero for what was not acquired
    kernel: Tensor  # real [batch, 1, time, 2 H, 2 W]: the spectrum of `gram`, in the FFT's order and with its scale

    @staticmethod
    def of(trajectory: Tensor, mask: Tensor, image_shape: tuple[int, int]) -> "NonCartesian":
        """`mask` tells the acquired shots or samples, and broadcasts to [batch, 1, time, shot, sample]."""
        trajectory, acquired = torch.broadcast_tensors(trajectory, mask)
        batch, _, frames, shots, samples = trajectory.shape
        points = _points(trajectory)
        weights = _weights(points, _points(acquired)[..., 0], image_shape)

        # EᴴE convolves with the image of the weights, which an FFT of twice the size does without wrapping around.
        spread = Transform(2 * points, _doubled(image_shape)).adjoint(weights[:, None] + 0j)
        pixels = math.prod(image_shape)
        kernel = torch.fft.fft2(torch.fft.ifftshift(spread, PLANE)).real / (2 * pixels**1.5)
        return NonCartesian(
            image_shape=image_shape,
            trajectory=trajectory,
            weights=weights.reshape(batch, 1, frames, shots, samples),
            kernel=kernel.reshape(batch, 1, frames, *kernel.shape[-2:]),
        )

    def forward(self, coil_images: Tensor) -> Tensor:
        return self.weighted(resampled(coil_images, self.trajectory))

    def adjoint(self, samples: Tensor) -> Tensor:
        transform = Transform(_points(self.trajectory), self.image_shape)
        return _per_frame(transform.adjoint, self.weighted(samples).flatten(-2), self.trajectory)

    def gram(self, coil_images: Tensor) -> Tensor:
        """As a Toeplitz operator (Wajer and Pruessmann, Proc ISMRM 2001, p. 767)."""
        height, width = self.image_shape
        spectrum = torch.fft.fft2(coil_images, s=_doubled(self.image_shape))
        filtered = torch.view_as_complex(torch.view_as_real(spectrum) * self.kernel[..., None])
        return torch.fft.ifft2(filtered, norm="forward")[..., :height, :width]

    def weighted(self, samples: Tensor) -> Tensor:
        """From samples as a scanner gives them to those of this encoding."""
        return samples * self.weights.sqrt()

    @property
    def acquired_share(self) -> Tensor:
        """[batch, 1, time, 1, 1]: how much of k-space the samples stand for."""
        return (self.weights.sum(PLANE, keepdim=True) / math.prod(self.image_shape)).clamp(max=1)

    def visited_cells(self) -> Tensor:
        """bool [batch, time, H, W]: the cells of k-space that hold a sample."""
        height, width = self.image_shape
        rows, columns = ((self.trajectory[:, d].round().long() + n // 2) % n for d, n in enumerate(self.image_shape))
        weights = self.weights[:, 0].flatten(2)
        cells = weights.new_zeros(*weights.shape[:2], height * width)
        return cells.scatter_add_(2, (rows * width + columns).flatten(2), weights).unflatten(2, self.image_shape) > 0

    @torch.no_grad()
    def norm(self) -> Tensor:
        """[batch, 1, time, 1, 1]: a bound on the largest eigenvalue of `gram`, by the power method."""
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(self.image_shape, dtype=torch.complex64, generator=generator).to(self.kernel.device)
        for _ in range(POWER_STEPS):
            x = self.gram(x)
            length = torch.linalg.vector_norm(x, dim=PLANE, keepdim=True)
            x = x / length.clamp(min=1e-30)
        return (NORM_MARGIN * length).clamp(min=1)

    def map(self, function: Callable[[Tensor], Tensor]) -> "NonCartesian":
        """With some of its frames, for example."""
        return NonCartesian(self.image_shape, function(self.trajectory), function(self.weights), function(self.kernel))

    def flipped(self, dim: int) -> tuple["NonCartesian", Tensor]:
        """That of an image that is flipped along an axis, and the phase that the samples get by it."""
        size = self.image_shape[dim]
        signs = torch.ones(2, device=self.kernel.device)
        signs[dim] = -1
        trajectory = self.trajectory * signs[:, None, None, None]
        shift = 1 - size % 2  # At an even size, a flip is a mirroring and a shift by one pixel.
        phase = torch.exp(2j * math.pi * shift / size * trajectory[:, dim, None])
        return replace(self, trajectory=trajectory, kernel=self.kernel.flip(dim).roll(1, dim)), phase
