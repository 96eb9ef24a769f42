"""The encoding of radial and spiral scans: E = √W F, with the NUFFT F and density weights W.

With the weights inside, EᴴE is nearly a projection, as it is under a mask. So models need not know the difference.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import ClassVar

import torch
from torch import Tensor

from recon.physics.algebra import conjugate_gradient, per_sample
from recon.physics.encoding.base import Encoding, Operator
from recon.physics.encoding.fourier import PLANE
from recon.physics.encoding.nufft import TRANSFORMS, Transform
from recon.physics.tiling import is_tuned_for

WEIGHT_STEPS = {2: 8, 3: 4}  # by the axes of space. Each step takes seconds on a volume.
POWER_STEPS = 15
NORM_MARGIN = 1.15  # The power method approaches the norm from below.
GRIDDED_REACH = (5, 12)  # The least and the most cells that the calibration block reaches from the centre.
DENSE = 0.85  # It ends where the samples cover less than this share of the cells.
GRIDDING_STEPS = 10
UNIT_BALL = {2: math.pi, 3: 4 / 3 * math.pi}  # its volume


def _doubled(shape: Sequence[int]) -> tuple[int, ...]:
    """The size of the image that holds every distance between two pixels."""
    return tuple(2 * size for size in shape)


def _space(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(range(-len(shape), 0))


@torch.no_grad()
def _weights(points: Tensor, acquired: Tensor, shape: Sequence[int]) -> Tensor:
    """For [group, point, component] points, of which the [group, point] `acquired` count.

    Pipe and Menon's iteration (Magn Reson Med 41:179, 1999), under the kernel |FFᴴ|² of the field of view. So a sample
    that stands alone weighs 1, and those that crowd share that.
    """
    transform = TRANSFORMS[len(shape)](2 * points, _doubled(shape), width=4, oversampling=1.25)
    triangles = (2 - 2 * (torch.arange(2 * size, device=points.device) - size).abs() / size for size in shape)
    overlap = reduce(lambda outer, triangle: outer[..., None] * triangle, triangles)
    weights = acquired.to(points.dtype)[:, None]
    for _ in range(WEIGHT_STEPS[len(shape)]):
        density = transform.forward(overlap * transform.adjoint(weights + 0j)).real
        weights = torch.where(weights > 0, weights / density.maximum(weights), 0)
    return weights[:, 0]


def density_weights(trajectory: Tensor, shape: Sequence[int]) -> Tensor:
    """The share (shots, samples) of a cell of k-space that each sample of a 2-D or 3-D trajectory stands for.

    `nufft_adjoint(weights * samples, trajectory, shape)` is then the gridded image. No weight exceeds 1.
    """
    points = trajectory.reshape(1, -1, len(shape))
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

    shape: tuple[int, ...]  # of the image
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

    def radius(self, samples: Tensor) -> Tensor:
        components = zip(self.trajectory.split(1, 1), self.shape, strict=True)
        return reduce(torch.hypot, (2 * k / size for k, size in components))

    def under(self, mask: Tensor, samples: Tensor) -> tuple[Encoding, Tensor]:
        encoding = NonCartesian.of(self.trajectory, mask, self.shape)
        return encoding, torch.where(mask, samples, 0) * encoding.weights.sqrt()


@dataclass(frozen=True, eq=False)
class NonCartesian(Trajectory):
    """A trajectory with the density weights of the samples that were acquired along it."""

    weights: Tensor  # [batch, 1, time, shot, sample]; zero for what was not acquired
    kernel: Tensor  # real [batch, 1, time, 2 H, 2 W]: the spectrum of `gram`, in the FFT's order and with its scale
    memory: ClassVar[int] = 4  # Its FFTs have twice the size.

    @classmethod
    def of(cls, trajectory: Tensor, mask: Tensor, shape: tuple[int, ...]) -> "NonCartesian":
        """`mask` tells the acquired shots or samples, and broadcasts to [batch, 1, time, shot, sample]."""
        trajectory, acquired = torch.broadcast_tensors(trajectory, mask)
        batch, axes, frames, shots, samples = trajectory.shape
        points = _points(trajectory)
        weights = _weights(points, _points(acquired[:, :1])[..., 0], shape)

        # EᴴE convolves with the image of the weights, which an FFT of twice the size does without wrapping around.
        spread = TRANSFORMS[axes](2 * points, _doubled(shape)).adjoint(weights[:, None] + 0j)
        spectrum = torch.fft.fftn(torch.fft.ifftshift(spread, _space(shape)), dim=_space(shape))
        kernel = spectrum.real / (2 ** (axes / 2) * math.prod(shape) ** 1.5)
        return cls(
            shape=shape,
            trajectory=trajectory,
            weights=weights.reshape(batch, 1, frames, shots, samples),
            kernel=kernel.reshape(batch, 1, -1, *kernel.shape[-2:]),
        )

    def forward(self, coil_images: Tensor) -> Tensor:
        return super().forward(coil_images) * self.weights.sqrt()

    def adjoint(self, samples: Tensor) -> Tensor:
        return super().adjoint(samples * self.weights.sqrt())

    def gram(self, mask: Tensor, samples: Tensor) -> Operator:
        return partial(self.convolve, self.kernel)

    @torch.no_grad()
    def norm(self) -> Tensor:
        """[batch, 1, time, 1, 1], by the power method."""
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(self.shape, dtype=torch.complex64, generator=generator).to(self.kernel.device)
        for _ in range(POWER_STEPS):
            x = self.convolve(self.kernel, x)
            length = torch.linalg.vector_norm(x, dim=_space(self.shape), keepdim=True)
            x = x / length.clamp(min=1e-30)
        return (NORM_MARGIN * length).clamp(min=1)

    def calibration(self, kspace: Tensor, region: Tensor) -> Tensor:
        """Every shot crosses the centre. So the centre of all frames together is gridded, as far as they are dense."""
        pooled = partial(self.convolve, self.kernel.mean(2, keepdim=True))
        images = conjugate_gradient(pooled, self.ifft(kspace.mean(2, keepdim=True)), GRIDDING_STEPS)
        return self.fft(images) * self.dense_block(self.shape)

    def dense_block(self, shape: Sequence[int]) -> Tensor:
        """A mask for each sample, on k-space of that shape: the central block that the shots cover densely."""
        least, most = GRIDDED_REACH
        device = self.weights.device
        radii = torch.arange(least + 1, most + 1, device=device)
        is_within = self.trajectory.square().sum(1).flatten(1)[..., None] < radii**2
        covered = (self.weights.flatten(1)[..., None] * is_within).sum(1) / (
            UNIT_BALL[len(shape)] * radii ** len(shape)
        )
        reach = least + (covered > DENSE).sum(1)
        axes = ((torch.arange(size, device=device) - size // 2 + 0.5).abs() for size in shape)
        return reduce(lambda outer, axis: outer[..., None].maximum(axis), axes) < per_sample(reach, self.weights)

    def acquired_share(self, mask: Tensor) -> Tensor:
        """Samples that crowd count as the one cell of k-space that they stand for."""
        return (self.weights.sum(PLANE, keepdim=True) / math.prod(self.shape)).clamp(max=1)

    def visited_cells(self, mask: Tensor) -> Tensor:
        weights = self.weights[:, 0].flatten(2)
        places = torch.zeros_like(weights, dtype=torch.long)
        for k, size in zip(self.trajectory.flatten(3).unbind(1), self.shape, strict=True):
            places = places * size + (k.round().long() + size // 2) % size
        cells = weights.new_zeros(*weights.shape[:2], math.prod(self.shape)).scatter_add_(2, places, weights)
        return cells.reshape(len(cells), -1, *self.shape[-2:]) > 0

    def turned(self, mask: Tensor, angle: float) -> "NonCartesian":
        *_, rows, columns = self.shape
        *others, down, across = self.trajectory.unbind(1)
        points = torch.complex(down / rows, across / columns) * cmath.exp(1j * angle)
        return self.of(torch.stack([*others, points.real * rows, points.imag * columns], 1), mask, self.shape)

    def flipped(self, samples: Tensor, mask: Tensor, dim: int) -> tuple[Encoding, Tensor, Tensor]:
        size = self.shape[dim]
        signs = torch.ones(len(self.shape), device=self.kernel.device)
        signs[dim] = -1
        trajectory = self.trajectory * signs[:, None, None, None]
        shift = 1 - size % 2  # At an even size, a flip is a mirroring and a shift by one pixel.
        phase = torch.exp(2j * math.pi * shift / size * trajectory[:, dim, None])
        return replace(self, trajectory=trajectory, kernel=self.kernel.flip(dim).roll(1, dim)), samples * phase, mask

    @staticmethod
    def convolve(kernel: Tensor, coil_images: Tensor) -> Tensor:
        """The Toeplitz operator (Wajer and Pruessmann, Proc ISMRM 2001, p. 767)."""
        height, width = coil_images.shape[-2:]
        spectrum = torch.fft.fft2(coil_images, s=(2 * height, 2 * width))
        if is_tuned_for(spectrum):
            filtered = spectrum * kernel
        else:
            filtered = torch.view_as_complex(torch.view_as_real(spectrum) * kernel[..., None])
        return torch.fft.ifft2(filtered, norm="forward")[..., :height, :width]
