"""The centred FFT, and the names of the axes that it works on."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

READOUT = -2
PHASE = -1
PLANE = (READOUT, PHASE)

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


def fft(x: Tensor, centred: bool) -> Tensor:
    return fftc(x) if centred else torch.fft.fft2(x, norm="ortho")


def ifft(x: Tensor, centred: bool) -> Tensor:
    return ifftc(x) if centred else torch.fft.ifft2(x, norm="ortho")


def half_turn(size: int) -> np.ndarray:
    """The phase along k-space under which our centred FFT gives the image that one without shifts did."""
    return np.exp(2j * np.pi * (np.arange(size) - size // 2) * (size // 2) / size).astype(np.complex64)
