"""Least squares for signals [pixel, contrast] that are an amplitude times a curve with one parameter.

The amplitude is solved in closed form (Golub and Pereyra, 1973). The parameter is searched on a grid, and polished by
Gauss-Newton steps. All is in double precision.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.physics.algebra import nonzero

GRID = 64
STEPS = 6
NUDGE = 1e-5  # of the parameter's logarithm, for its derivative
MOST_FREQUENCIES = 2048
FREQUENCY_STEPS = 3
Curve = Callable[[Tensor], Tensor]  # from parameters [..., 1] to real curves [..., contrast]


class Fit(NamedTuple):
    """Each is [pixel]."""

    value: Tensor  # NaN where the best one lies outside the range
    amplitude: Tensor
    misfit: Tensor  # the sum of the squared residuals
    gain: Tensor  # the standard error of the value, for noise of deviation 1

    def where(self, is_chosen: Tensor, other: "Fit") -> "Fit":
        return Fit(*(torch.where(is_chosen, own, theirs) for own, theirs in zip(self, other, strict=True)))


def energy(x: Tensor) -> Tensor:
    return x.abs().square().sum(-1)


def fit_curve(signals: Tensor, curve: Curve, least: float, most: float) -> Fit:
    """For a positive parameter in that range. Complex signals get a complex amplitude."""

    def unit_curve(logarithm: Tensor) -> Tensor:
        return F.normalize(curve(logarithm.exp()[:, None]), dim=-1, eps=1e-300)

    grid = torch.linspace(math.log(least), math.log(most), GRID, dtype=torch.float64, device=signals.device)
    spacing = grid[1] - grid[0]
    logarithm = grid[(signals @ unit_curve(grid).T.to(signals.dtype)).abs().argmax(1)]
    for _ in range(STEPS):
        shape = unit_curve(logarithm)
        slope = (unit_curve(logarithm + NUDGE) - shape) / NUDGE
        size = (shape * signals).sum(-1)
        curvature = size.abs().square() * energy(slope)
        descent = (size.conj() * (slope * (signals - size[:, None] * shape)).sum(-1)).real
        logarithm = logarithm + (descent / nonzero(curvature)).clamp(-spacing, spacing)

    value = logarithm.exp()
    shape = curve(value[:, None])
    amplitude = (shape * signals).sum(-1) / nonzero(energy(shape))
    return Fit(
        value=torch.where((value > least) & (value < most), value, torch.nan),
        amplitude=amplitude,
        misfit=energy(signals - amplitude[:, None] * shape),
        gain=value * curvature.rsqrt(),
    )


def fit_frequency(signals: Tensor, times: Tensor) -> Fit:
    """The f of exp(2πi f t) in complex signals, within ±1 / (2 Δt) for the closest times. Strong echoes count more."""
    span = (times.max() - times.min()).item()
    gap = times.unique().diff().min().item()
    count = min(round(8 * span / gap), MOST_FREQUENCIES)
    band = count / (8 * span) if count == MOST_FREQUENCIES else 1 / gap
    grid = band * (torch.arange(count).to(times) / count - 0.5)
    moduli = signals.abs()
    frequency = grid[((signals * moduli) @ turning(-grid, times).T).abs().argmax(1)]

    weights = moduli.square()
    offsets = times - (weights * times).sum(-1, keepdim=True) / nonzero(weights.sum(-1, keepdim=True))
    curvature = (2 * torch.pi) ** 2 * (weights * offsets.square()).sum(-1)
    for _ in range(FREQUENCY_STEPS):
        still = signals * turning(-frequency, times)
        angles = (still * (still * moduli).sum(-1, keepdim=True).conj()).angle()
        frequency = frequency + 2 * torch.pi * (weights * offsets * angles).sum(-1) / nonzero(curvature)
    return Fit(
        value=frequency, amplitude=moduli.amax(-1), misfit=(weights * angles.square()).sum(-1), gain=curvature.rsqrt()
    )


def turning(frequencies: Tensor, times: Tensor) -> Tensor:
    return torch.exp(2j * torch.pi * frequencies[:, None] * times)
