"""Coil maps from low-resolution coil images."""

import torch
from torch import Tensor

from recon.physics import ifftc, rss
from recon.physics.algebra import nonzero

TAPER_WIDTH = 0.7  # DIRECT's, as a share of half the phase axis. Its trained weights expect it.


def normalise(maps: Tensor) -> Tensor:
    """Scales [batch, set, coil, time, readout, phase] maps to unit norm over the coils. Zero stays zero."""
    return maps * nonzero(rss(maps, 2)).reciprocal().unsqueeze(2)


def calibration_maps(calibration: Tensor, taper_width: float = TAPER_WIDTH) -> Tensor:
    """One set of maps, [batch, 1, coil, time, readout, phase]: the low-resolution coil images over their RSS.

    `calibration` is [batch, coil, time, readout, phase] k-space that is zero outside the calibration region. A
    Gaussian tapers it along the phase axis, unless `taper_width`, which is a share of half that axis, is 0.
    """
    position = torch.linspace(-1, 1, calibration.shape[-1], device=calibration.device)
    taper = torch.exp(-(position / taper_width).square()) if taper_width else 1
    maps = normalise(ifftc(calibration * taper).unsqueeze(1))
    is_single_coil = calibration.shape[1] == 1  # One coil needs no calibration region.
    return nonzero(maps) if is_single_coil else maps
