"""Coil sensitivity maps."""

import torch
from torch import Tensor

from recon.physics import READOUT, ifftc, nonzero, rss


def normalise(maps: Tensor) -> Tensor:
    """Scales [batch, set, coil, time, readout, phase] maps to unit norm over the coils. Zero stays zero."""
    return maps * nonzero(rss(maps, 2)).reciprocal().unsqueeze(2)


def calibration_maps(calibration: Tensor, region: Tensor, window: str) -> Tensor:
    """One set of maps: the low-resolution coil images over their RSS.

    The window tapers k-space along the phase axis: `hann` across the region, or DIRECT's `gaussian` across the grid.
    """
    if window == "hann":
        lines = region.any(READOUT, keepdim=True)
        taper = torch.sin(torch.pi * lines.cumsum(-1) / (lines.sum(-1, keepdim=True) + 1)).square()
    else:
        taper = torch.exp(-(torch.linspace(-1, 1, region.shape[-1], device=region.device) / 0.7).square())
    maps = normalise(ifftc(calibration * taper).unsqueeze(1))
    return maps + (maps == 0) if maps.shape[2] == 1 else maps  # one coil needs no calibration
