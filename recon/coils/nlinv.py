"""Coil maps without a calibration region, estimated along with the image (Uecker et al., Magn Reson Med 60:674, 2008).

It solves y = M F (c ρ) for the image ρ and the maps c = F⁻¹(w ĉ), where the weights w allow only smooth ones.
"""

import numpy as np
import torch
from torch import Tensor

from recon.coils.calibration import time_average
from recon.physics import conjugate_gradient, fftc
from recon.physics.algebra import nonzero, per_sample
from recon.physics.cropping import centre_crop

GRID = (64, 96)  # So much of the centre of k-space is solved for.
BLOCK = (48, 24)  # So much of the result serves as calibration data.
NORM = 100  # of the data, against which the penalties are set
SMOOTHNESS = 220, 16  # The weights are (1 + a |k|²)⁻ᵇ, with k in cycles per pixel of an image of `SIDE`.
SIDE = 128
NEWTON_STEPS = 10
CG_STEPS = 20
NEAR = 12  # The samples within so many lines of the centre tell the maps.
LEAST_SHARE = 0.15  # So many of those must be acquired.


def can_calibrate_itself(mask: np.ndarray) -> bool:
    """Of a bool [1 or readout, phase] mask. On a lattice, a folded image explains the data as well as the true one."""
    near = centre_crop(mask, (2 * NEAR + 1, 2 * NEAR + 1))
    places = np.argwhere(near)
    if near.mean() < LEAST_SHARE:
        return False
    steps = places - places[0]
    if len(near) == 1:
        return bool(np.gcd.reduce(steps[:, 1]) == 1)
    areas = np.outer(steps[:, 0], steps[:, 1]) - np.outer(steps[:, 1], steps[:, 0])
    return bool(np.gcd.reduce(areas, None) == 1)


@torch.no_grad()
def estimated_calibration(kspace: Tensor, mask: Tensor) -> Tensor:
    """[batch, coil, 1, readout, phase] k-space with a full centre, and zeros around that. It pools the frames."""
    data = time_average(kspace, mask)
    acquired = centre_crop(mask.any(2, keepdim=True).expand(-1, -1, -1, *kspace.shape[-2:]), GRID)
    y = centre_crop(data, GRID)
    peak = per_sample(nonzero(y.abs().flatten(1).amax(1)), y)
    scale = peak * per_sample(nonzero((y / peak).flatten(1).norm(dim=1)), y) / NORM
    filled = torch.where(acquired, y, fftc(_coil_images(y / scale, acquired)) * scale)
    calibration = torch.zeros_like(data)
    centre_crop(calibration, BLOCK).copy_(centre_crop(filled, BLOCK))
    return calibration


def _coil_images(y: Tensor, acquired: Tensor) -> Tensor:
    """Gauss-Newton steps, each under half the last one's penalty. The unknowns are ρ, and then each coil's ĉ."""
    y, acquired = (torch.fft.ifftshift(x, (-2, -1)) for x in (y, acquired))  # Then no transform needs a shift.
    rows, columns = (torch.fft.fftfreq(size, SIDE / size, device=y.device) for size in y.shape[-2:])
    weights = (1 + SMOOTHNESS[0] * (rows[:, None] ** 2 + columns**2)) ** -SMOOTHNESS[1]
    weights = weights.where(weights > 1e-6, 0)  # Denormal numbers are slow.
    start = torch.cat([torch.ones_like(y[:, :1]), torch.zeros_like(y)], 1)
    x = start
    for step in range(NEWTON_STEPS):
        x = x + _newton_step(x, start, y, acquired, weights, penalty=0.5**step)
    return torch.fft.fftshift(x[:, :1] * _ifft(weights * x[:, 1:]), (-2, -1))


def _newton_step(x: Tensor, start: Tensor, y: Tensor, acquired: Tensor, weights: Tensor, penalty: float) -> Tensor:
    image, maps = x[:, :1], _ifft(weights * x[:, 1:])

    def derivative(change: Tensor) -> Tensor:
        return acquired * _fft(maps * change[:, :1] + image * _ifft(weights * change[:, 1:]))

    def adjoint(kspace: Tensor) -> Tensor:
        images = _ifft(kspace)
        return torch.cat([(maps.conj() * images).sum(1, keepdim=True), weights * _fft(image.conj() * images)], 1)

    misfit = y - acquired * _fft(maps * image)
    wanted = adjoint(misfit) + penalty * (start - x)
    return conjugate_gradient(lambda change: adjoint(derivative(change)) + penalty * change, wanted, CG_STEPS)


def _fft(x: Tensor) -> Tensor:
    return torch.fft.fft2(x, norm="ortho")


def _ifft(x: Tensor) -> Tensor:
    return torch.fft.ifft2(x, norm="ortho")
