"""The encoding of 3-D trajectories, such as spokes in all directions, or cones.

The planes of the volume lie on the time axis: its coil images are [batch, coil, D, H, W], and its samples
[batch, coil, 1, shot, sample]. Its `fft` is that of each plane, as for a 3-D Cartesian scan after its readout.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from recon.physics.algebra import conjugate_gradient
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.fourier import DEPTH, SPACE, fftc, ifftc
from recon.physics.encoding.non_cartesian import NonCartesian, Trajectory
from recon.physics.encoding.nufft import VolumeTransform
from recon.physics.tiling import join, split

COARSE = 32  # The centre of k-space is solved for on this many cells a side, which leaves a margin around its block.
STEPS = 2  # They mend the density weights. More would chase what the margin has cut off.


def along(trajectory: Tensor, shape: tuple[int, ...]) -> Trajectory:
    """The encoding of an image or a volume of that shape."""
    return (Trajectory3D if len(shape) == 3 else Trajectory)(shape, trajectory)


@dataclass(frozen=True, eq=False)
class Trajectory3D(Trajectory):
    """Its `shape` is (D, H, W), and its `trajectory` [batch, 3, 1, shot, sample]."""

    couples_planes: ClassVar[bool] = True

    def _transform(self) -> VolumeTransform:
        return VolumeTransform(self.trajectory.flatten(2).mT, self.shape)

    def forward(self, coil_images: Tensor) -> Tensor:
        return self._transform().forward(coil_images).unflatten(-1, self.trajectory.shape[2:])

    def adjoint(self, samples: Tensor) -> Tensor:
        return self._transform().adjoint(samples.flatten(2))

    def image_shape(self, samples: Tensor) -> tuple[int, ...]:
        return self.shape[1:]

    def frames(self, samples: Tensor) -> int:
        return self.shape[0]

    def under(self, mask: Tensor, samples: Tensor) -> tuple[Encoding, Tensor]:
        encoding = NonCartesian3D.of(self.trajectory, mask, self.shape)
        return encoding, torch.where(mask, samples, 0) * encoding.weights.sqrt()


@dataclass(frozen=True, eq=False)
class NonCartesian3D(NonCartesian, Trajectory3D):
    """With its density weights. Its `kernel` is [batch, 1, 2 D, 2 H, 2 W]."""

    @staticmethod
    def convolve(kernel: Tensor, coil_images: Tensor) -> Tensor:
        """After an FFT along the depth, each plane has a convolution of its own, which on a CPU stays in cache."""
        depth = coil_images.shape[DEPTH]
        kernels = split(kernel, DEPTH, growth=2)
        planes = torch.fft.fft(coil_images, 2 * depth, DEPTH).split([each.shape[DEPTH] for each in kernels], DEPTH)
        filtered = join(
            (NonCartesian.convolve(*pair).contiguous() for pair in zip(kernels, planes, strict=True)), DEPTH
        )
        return torch.fft.ifft(filtered, dim=DEPTH, norm="forward").narrow(DEPTH, 0, depth)

    def calibration(self, kspace: Tensor, region: Tensor) -> Tensor:
        return padded_kspace(self.central_planes(self.ifft(kspace)), self.shape[1:])

    def central_planes(self, coil_images: Tensor) -> Tensor:
        """From the gridded coil images to the centre alone of each plane's k-space, as far as the shots are dense."""
        coarse = tuple(min(size, COARSE) for size in self.shape)
        centre = join((_centre_of(fftc(some, SPACE), coarse).clone() for some in split(coil_images, 1)), 1)
        kernel = _centre_of(torch.fft.fftshift(self.kernel, SPACE), tuple(2 * size for size in coarse))
        kernel = torch.fft.ifftshift(kernel, SPACE) * (self.kernel.numel() / kernel.numel())
        images = conjugate_gradient(partial(self.convolve, kernel), ifftc(centre, SPACE), STEPS)
        block = fftc(images, SPACE) * self.dense_block(coarse)
        return ifftc(padded_kspace(block, (self.shape[0], *coarse[1:])), (DEPTH,))


def _centre_of(kspace: Tensor, shape: tuple[int, ...]) -> Tensor:
    for dim, kept in enumerate(shape, -len(shape)):
        kspace = kspace.narrow(dim, kspace.shape[dim] // 2 - kept // 2, kept)
    return kspace


def padded_kspace(centre: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With zeros around it, so that its last axes have this shape."""
    kspace = centre.new_zeros(*centre.shape[: -len(shape)], *shape)
    _centre_of(kspace, centre.shape[-len(shape) :]).copy_(centre)
    return kspace
