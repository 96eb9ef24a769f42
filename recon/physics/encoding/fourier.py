"""The centred FFT, and the names of the axes that it works on."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

TIME = -3
READOUT = -2
PHASE = -1
PLANE = (READOUT, PHASE)
DEPTH = TIME  # The planes of a slab lie where frames do.
SPACE = (DEPTH, *PLANE)

Array = TypeVar("Array", Tensor, np.ndarray)


def fftc(x: Array, dim: tuple[int, ...] = PLANE) -> Array:
    """The centred orthonormal DFT of a tensor or a NumPy array, over the axes `dim`.

    The result has the shape of `x`. The origin of both domains is at the index size // 2.
    """
    library: Any = torch.fft if isinstance(x, Tensor) else np.fft
    return library.fftshift(library.fftn(library.ifftshift(x, dim), None, dim, norm="ortho"), dim)


def ifftc(x: Array, dim: tuple[int, ...] = PLANE) -> Array:
    """The inverse of `fftc`. The result has the shape of `x`."""
    library: Any = torch.fft if isinstance(x, Tensor) else np.fft
    return library.fftshift(library.ifftn(library.ifftshift(x, dim), None, dim, norm="ortho"), dim)


def mirrored(x: Tensor, dim: int) -> Tensor:
    """About the zero frequency."""
    return x.flip(dim).roll(1 - x.shape[dim] % 2, dim)


def flipped_kspace(kspace: Tensor, dim: int) -> Tensor:
    """The k-space of the flipped image. At an even size a flip is a mirroring and a shift by one pixel."""
    size = kspace.shape[dim]
    if size % 2:
        return mirrored(kspace, dim)
    angle = (torch.arange(size, device=kspace.device) - size // 2) * (2 * np.pi / size)
    return mirrored(kspace, dim) * torch.exp(1j * angle).reshape(-1, *[1] * (-1 - dim))


def half_turn(size: int) -> np.ndarray:
    """The phase along k-space under which our centred FFT gives the image that one without shifts did."""
    return np.exp(2j * np.pi * (np.arange(size) - size // 2) * (size // 2) / size).astype(np.complex64)
