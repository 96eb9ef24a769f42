"""Tells the zero padding that sets an image's resolution from samples that are missing."""

import torch
from torch import Tensor

from recon.physics import Measurement
from recon.physics.encoding.fourier import PHASE, PLANE, READOUT
from recon.physics.measurement import derived

UNEVEN_PADDING = 2  # Scanners pad one side by up to this many lines more than the other.


def with_padding_acquired(y: Measurement) -> tuple[Measurement, Tensor]:
    """Counts zero padding as acquired, so that it stays zero. Also returns the share of k-space that is no padding.

    Padding lies on both sides of an axis. What only one side lacks, as under partial Fourier, is missing.
    """
    if not y.encoding.is_fft:
        return y, torch.ones_like(y.acquired_share)
    acquired = y.mask.bool().any(2, keepdim=True)
    rows = _within_reach(acquired.any(PHASE))[..., None]
    columns = _within_reach(acquired.any(READOUT))[..., None, :]
    band = rows & columns
    return derived(y, mask=y.mask.maximum(~band)), band.float().mean(PLANE, keepdim=True)


def _within_reach(acquired: Tensor) -> Tensor:
    """For [..., size] flags along an axis, all but its ends, if both are wider than any gap that sampling has left."""
    size = acquired.shape[-1]
    places = torch.arange(size, device=acquired.device)
    latest = torch.where(acquired, places, -1).cummax(-1).values
    before = (latest < 0).sum(-1, keepdim=True)
    after = size - 1 - latest[..., -1:]
    is_between = (places >= before) & (places < size - after)
    widest_gap = ((places - latest) * is_between).amax(-1, keepdim=True)

    padding = before.minimum(after)
    is_within_mirror = (places >= padding) & (places < size - padding)
    band = torch.where((before - after).abs() <= UNEVEN_PADDING, is_between, is_within_mirror)
    return band | (padding <= widest_gap)
