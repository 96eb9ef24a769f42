"""The FFT under a sampling mask."""

import torch
from torch import Tensor

from recon.physics.encoding.fourier import PHASE, PLANE, READOUT, fft, ifft


class Cartesian:
    def __init__(self, mask: Tensor, image_shape: tuple[int, int], dtype: torch.dtype, centred: bool = True) -> None:
        self.mask = mask
        self.centred = centred
        self.image_shape = image_shape
        has_lines = mask.shape[READOUT] == 1  # Then the transforms along the readout cancel in `gram`.
        self._dim = (PHASE,) if has_lines else PLANE
        points = image_shape[1] if has_lines else image_shape[0] * image_shape[1]
        # This is the mask in the FFT's own order. It carries the inverse transform's 1 / n, which saves a pass.
        self._shifted_mask = (torch.fft.ifftshift(mask, PLANE) if centred else mask).to(dtype) / points

    def forward(self, coil_images: Tensor) -> Tensor:
        return fft(coil_images, self.centred) * self.mask

    def adjoint(self, samples: Tensor) -> Tensor:
        return ifft(samples * self.mask, self.centred)

    def gram(self, coil_images: Tensor) -> Tensor:
        """This is a circular convolution, which commutes with the FFT shifts, so only the mask is shifted."""
        spectrum = torch.fft.fftn(coil_images, dim=self._dim).mul_(self._shifted_mask)
        return torch.fft.ifftn(spectrum, dim=self._dim, norm="forward")
