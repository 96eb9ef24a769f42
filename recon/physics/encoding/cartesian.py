"""The FFT, over two or three axes of space."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from recon.physics.encoding.base import Encoding, Operator
from recon.physics.encoding.fourier import fftc, flipped_kspace, ifftc, mirrored


@dataclass(frozen=True, eq=False)
class Cartesian(Encoding):
    """The centred FFT over the last `dimensions` axes. It is the encoding of a `Measurement` by default."""

    dimensions: int = 2
    is_fft: ClassVar[bool] = True

    @property
    def _space(self) -> tuple[int, ...]:
        return tuple(range(-self.dimensions, 0))

    def fft(self, images: Tensor) -> Tensor:
        return fftc(images, self._space)

    def ifft(self, kspace: Tensor) -> Tensor:
        return ifftc(kspace, self._space)

    def forward(self, coil_images: Tensor) -> Tensor:
        return self.fft(coil_images)

    def adjoint(self, samples: Tensor) -> Tensor:
        return self.ifft(samples)

    def sampled(self, kspace: Tensor) -> Tensor:
        return kspace

    def gram(self, mask: Tensor, samples: Tensor) -> Operator:
        """This is a circular convolution, which commutes with the FFT shifts, so only the mask is shifted."""
        # Along an axis on which the mask is the same throughout, the transforms cancel.
        dims = [dim for dim in self._space[:-1] if mask.shape[dim] > 1] + [-1]
        # The mask carries the inverse transform's 1 / n, which saves a pass.
        kernel = self._in_fft_order(mask).to(samples.dtype) / math.prod([samples.shape[dim] for dim in dims])
        return lambda images: torch.fft.ifftn(torch.fft.fftn(images, dim=dims).mul_(kernel), dim=dims, norm="forward")

    def _in_fft_order(self, mask: Tensor) -> Tensor:
        return torch.fft.ifftshift(mask, self._space)

    def flipped(self, samples: Tensor, mask: Tensor, dim: int) -> tuple[Encoding, Tensor, Tensor]:
        return self, flipped_kspace(samples, dim), mirrored(mask, dim)


@dataclass(frozen=True, eq=False)
class Unshifted(Cartesian):
    """The FFT without shifts, as DIRECT's recipes for Calgary-Campinas have it."""

    def fft(self, images: Tensor) -> Tensor:
        return torch.fft.fftn(images, dim=self._space, norm="ortho")

    def ifft(self, kspace: Tensor) -> Tensor:
        return torch.fft.ifftn(kspace, dim=self._space, norm="ortho")

    def _in_fft_order(self, mask: Tensor) -> Tensor:
        return mask


CARTESIAN = Cartesian()
