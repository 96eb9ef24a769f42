"""Sparsity of the pixels themselves, and of their wavelet coefficients."""

from torch import Tensor

from recon.physics.encoding.fourier import PLANE

LEVELS = 3
TINY = 1e-30  # This keeps the reciprocal root of a zero finite.


def power(x: Tensor) -> Tensor:
    return x.real.square() + x.imag.square()


def soft_threshold(x: Tensor, threshold: Tensor | float) -> Tensor:
    """The proximal operator of the 1-norm: it takes `threshold` off the modulus of each complex entry."""
    return x * (1 - threshold * (power(x) + TINY).rsqrt()).relu()


def _low_and_high(x: Tensor, step: int, dim: int) -> tuple[Tensor, Tensor]:
    shifted = x.roll(-step, dim)
    return x + shifted, x - shifted


def shrink_wavelets(x: Tensor, threshold: Tensor, levels: int = LEVELS, dims: tuple[int, ...] = PLANE) -> Tensor:
    """Soft thresholding of orthonormal Haar coefficients along the axes `dims`, averaged over every shift of the image.

    That is the undecimated transform. It leaves no blocks, and takes any size.
    """
    return _shrink_from(x, threshold, dims, step=1, levels=levels)


def _shrink_from(x: Tensor, threshold: Tensor, dims: tuple[int, ...], step: int, levels: int) -> Tensor:
    if not levels:
        return x
    bands = [x]
    for dim in dims:
        bands = [half for band in bands for half in _low_and_high(band, step, dim)]
    limit = 2 ** (len(dims) / 2) * threshold  # Each axis has left its sums √2 times the orthonormal coefficients.
    bands[1:] = [soft_threshold(band, limit) for band in bands[1:]]
    bands[0] = _shrink_from(bands[0], limit, dims, 2 * step, levels - 1)
    for dim in reversed(dims):
        bands = [low + high + (low - high).roll(step, dim) for low, high in zip(bands[::2], bands[1::2], strict=True)]
    return bands[0] / 4 ** len(dims)  # Each pass, there and back along each axis, doubled it.
