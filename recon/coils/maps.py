"""Coil sensitivity maps."""

import torch
from torch import Tensor

from recon.physics import ifftc, nonzero, rss


def normalise(maps: Tensor) -> Tensor:
    """Scales [batch, set, coil, time, readout, phase] maps to unit norm over the coils. Zero stays zero."""
    return maps * nonzero(rss(maps, 2)).reciprocal().unsqueeze(2)


def calibration_maps(calibration: Tensor) -> Tensor:
    """One set of maps: the low-resolution coil images over their RSS, with DIRECT's taper along the phase axis."""
    taper = torch.exp(-(torch.linspace(-1, 1, calibration.shape[-1], device=calibration.device) / 0.7).square())
    maps = normalise(ifftc(calibration * taper).unsqueeze(1))
    return maps + (maps == 0) if maps.shape[2] == 1 else maps  # one coil needs no calibration
