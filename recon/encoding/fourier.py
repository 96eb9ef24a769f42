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
    fft: Any = torch.fft if isinstance(x, Tensor) else np.fft
    return fft.fftshift(fft.fftn(fft.ifftshift(x, dim), None, dim, norm="ortho"), dim)


def ifftc(x: Array, dim: tuple[int, ...] = PLANE) -> Array:
    """The inverse of `fftc`. The result has the shape of `x`."""
    fft: Any = torch.fft if isinstance(x, Tensor) else np.fft
    return fft.fftshift(fft.ifftn(fft.ifftshift(x, dim), None, dim, norm="ortho"), dim)
