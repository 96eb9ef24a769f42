"""Coil maps without a calibration region, estimated along with the image (Uecker et al., Magn Reson Med 60:674, 2008).

It solves y = E (c ρ) for the image ρ and the maps c = F⁻¹(w ĉ), where the weights w allow only smooth ones.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from recon.coils.calibration import time_average
from recon.physics import Measurement, conjugate_gradient, fftc, ifftc
from recon.physics.algebra import nonzero, peak_of, per_sample
from recon.physics.cropping import centre_crop
from recon.physics.encoding.base import Operator
from recon.physics.encoding.fourier import PLANE
from recon.physics.encoding.non_cartesian import DENSE, NonCartesian, Trajectory

GRID = (64, 96)  # the rows and columns of k-space that are solved for
BLOCK = (48, 24)  # those that serve as calibration data
NORM = 100  # of the data, against which the penalties are set
SMOOTHNESS = 220, 16  # The weights are (1 + a |k|²)⁻ᵇ, with k in cycles per pixel of an image of `SIDE`.
SIDE = 128
NEWTON_STEPS = 10
CG_STEPS = 20
NEAR = 12  # The samples within this many lines of the centre tell the maps.
LEAST_SHARE = 0.15  # This many of those must be acquired.
GOOD_SHARE = 0.5  # With a smaller share acquired, NLINV gives worse maps than a narrow calibration region.
FEW_LINES = 3  # the narrowest such region
DENSE_RADIUS = 4  # Shots calibrate by themselves if they cover the cells up to so far from the centre.
SHOTS_GRID = 48  # Otherwise a centre of this side is solved for.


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


def few_lines_do_better(region: np.ndarray, mask: np.ndarray) -> bool:
    """Whether a narrow calibration region gives better maps than NLINV would. Both are bool [1 or readout, phase]."""
    is_sparse = centre_crop(mask, (1, 2 * NEAR + 1)).mean() < GOOD_SHARE
    return bool(len(mask) == 1 and region.sum() >= FEW_LINES and is_sparse)


@torch.no_grad()
def estimated_calibration(kspace: Tensor, mask: Tensor) -> Tensor:
    """[batch, coil, 1, readout, phase] k-space with a full centre, and zeros around that. It pools the frames."""
    data = time_average(kspace, mask)
    acquired = centre_crop(mask.any(2, keepdim=True).expand(-1, -1, -1, *kspace.shape[-2:]), GRID)
    y = centre_crop(data, GRID)
    scale = _scale_of(y)
    in_fft_order = torch.fft.ifftshift(acquired, PLANE)
    coil_images = _coil_images(ifftc(y / scale), lambda images: _ifft(in_fft_order * _fft(images)))
    return _as_calibration(torch.where(acquired, y, fftc(coil_images) * scale), data.shape[-2:])


def has_dense_centre(encoding: Trajectory, mask: np.ndarray) -> bool:
    """Whether the acquired shots of a slice cross nearly every cell around the centre. A uniform spiral may not."""
    down, across = encoding.trajectory[0].cpu().numpy()
    points, acquired = np.broadcast_arrays(down + 1j * across, mask)
    cells = np.unique(points[acquired & (np.abs(points) < DENSE_RADIUS + 1)].round())
    offsets = np.arange(-DENSE_RADIUS, DENSE_RADIUS + 1)
    return (np.abs(cells) <= DENSE_RADIUS).sum() >= DENSE * (np.hypot(offsets[:, None], offsets) <= DENSE_RADIUS).sum()


def calibration_by_nlinv(y: Measurement) -> Tensor:
    return _estimated_from_shots(y) if y.encoding.has_shots else estimated_calibration(y.kspace, y.mask.bool())


@torch.no_grad()
def _estimated_from_shots(y: Measurement) -> Tensor:
    """`estimated_calibration` for spokes or spirals. The frames count as further shots."""
    encoding = y.encoding
    assert isinstance(encoding, NonCartesian)
    shape = tuple(min(side, SHOTS_GRID) for side in y.image_shape)

    def pooled(x: Tensor) -> Tensor:
        return x.expand(-1, -1, *y.kspace.shape[2:]).flatten(2, 3)[:, :, None]

    trajectory = pooled(encoding.trajectory)
    is_central = (2 * trajectory.abs() < trajectory.new_tensor(shape)[:, None, None, None]).all(1, keepdim=True)
    mask = is_central & pooled(encoding.weights > 0)
    central, samples = Trajectory(shape, trajectory).under(mask, pooled(y.kspace / nonzero(encoding.weights.sqrt())))
    scale = _scale_of(samples)
    coil_images = _coil_images(central.adjoint(samples / scale), central.gram(mask, samples))
    return _as_calibration(fftc(coil_images) * scale, y.image_shape)


def _scale_of(samples: Tensor) -> Tensor:
    peak = peak_of(samples.abs())
    return peak * per_sample(nonzero((samples / peak).flatten(1).norm(dim=1)), samples) / NORM


def _as_calibration(kspace: Tensor, shape: Sequence[int]) -> Tensor:
    calibration = kspace.new_zeros(*kspace.shape[:3], *shape)
    centre_crop(calibration, BLOCK).copy_(centre_crop(kspace, BLOCK))
    return calibration


def _coil_images(zero_filled: Tensor, gram: Operator) -> Tensor:
    """Gauss-Newton steps, each under half the last one's penalty. The unknowns are ρ, and then each coil's ĉ."""
    rows, columns = (torch.fft.fftfreq(size, SIDE / size, device=zero_filled.device) for size in zero_filled.shape[-2:])
    weights = (1 + SMOOTHNESS[0] * (rows[:, None] ** 2 + columns**2)) ** -SMOOTHNESS[1]
    weights = weights.where(weights > 1e-6, 0)  # Denormal numbers are slow.
    start = torch.cat([torch.ones_like(zero_filled[:, :1]), torch.zeros_like(zero_filled)], 1)
    x = start
    for step in range(NEWTON_STEPS):
        x = x + _newton_step(x, start, zero_filled, gram, weights, penalty=0.5**step)
    return x[:, :1] * _ifft(weights * x[:, 1:])


def _newton_step(
    x: Tensor, start: Tensor, zero_filled: Tensor, gram: Operator, weights: Tensor, penalty: float
) -> Tensor:
    image, maps = x[:, :1], _ifft(weights * x[:, 1:])

    def derivative(change: Tensor) -> Tensor:
        return maps * change[:, :1] + image * _ifft(weights * change[:, 1:])

    def adjoint(images: Tensor) -> Tensor:
        return torch.cat([(maps.conj() * images).sum(1, keepdim=True), weights * _fft(image.conj() * images)], 1)

    wanted = adjoint(zero_filled - gram(maps * image)) + penalty * (start - x)
    return conjugate_gradient(lambda change: adjoint(gram(derivative(change))) + penalty * change, wanted, CG_STEPS)


def _fft(x: Tensor) -> Tensor:
    return torch.fft.fft2(x, norm="ortho")


def _ifft(x: Tensor) -> Tensor:
    return torch.fft.ifft2(x, norm="ortho")
