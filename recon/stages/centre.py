"""Fills in the centre of k-space for a scan that calibrates on a separate reference, and so did not acquire it.

Every model's prior counts on an acquired centre, which holds most of the energy. Without it, the slightest bias of a
regulariser leaves fold-over. But there the signal is strong enough for SENSE alone, with the reference scan's image to
say where there is none (Pruessmann et al., Magn Reson Med 42:952, 1999; Lin et al., Magn Reson Med 51:559, 2004).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.physics import Measurement, conjugate_gradient, fftc, ifftc
from recon.physics.algebra import peak_of, per_sample
from recon.physics.measurement import calibration_of, derived
from recon.stages.basic import espirit_maps

REACH = 8  # This many lines on each side of the peak are filled.
MOST_ACCELERATION = 4.5  # Beyond this, or without more coils than that, SENSE would make the centre up.
RIDGE = 1e-4  # relative to the brightest part of the reference image
STEPS = 40
EDGE_ENERGY = 0.3  # A calibration block whose outermost line has this share of its strongest has missed the peak.


def with_filled_centre(y: Measurement) -> Measurement:
    """The filled samples count as acquired. It waits for the device."""
    block = _around_the_peak(y)
    acquired = (block & y.mask).sum((-2, -1)).float().mean((1, 2)) / block.flatten(1).sum(1)
    can_be_filled = (acquired < 1) & (acquired > 1 / min(MOST_ACCELERATION, y.kspace.shape[1] - 0.5))
    if not can_be_filled.any():
        return y

    sense = espirit_maps(y)
    prior = _prior(sense)
    x = prior * conjugate_gradient(
        lambda u: prior * sense.normal(prior * u) + RIDGE * u, prior * sense.adjoint(y.kspace), STEPS
    )
    filled = block & ~y.mask & per_sample(can_be_filled, y.mask)
    return derived(y, kspace=torch.where(filled, fftc(sense.expand(x)), y.kspace), mask=y.mask | filled)


def _around_the_peak(y: Measurement) -> Tensor:
    """A mask for each sample: whole lines under a line mask, and else a square."""
    energy = y.kspace.abs().square().sum((1, 2))

    def near(profile: Tensor) -> Tensor:
        distance = torch.arange(profile.shape[1], device=profile.device) - profile.argmax(1, keepdim=True)
        return distance.abs() <= REACH

    columns = near(energy.sum(1))[:, None, None, None]
    return columns if y.has_line_mask else columns & near(energy.sum(2))[:, None, None, :, None]


def _prior(y: Measurement) -> Tensor:
    """How bright each pixel is expected to be, from 0 to 1."""
    calibration = calibration_of(y)
    reference = y.combine(ifftc(calibration)).abs()
    prior = F.max_pool2d(reference.flatten(1, 2), 3, 1, 1).reshape(reference.shape)  # The body may have moved a little.
    prior = prior / peak_of(prior)

    # A block beside the peak shows the edges of the body, and not its brightness.
    lines = calibration.abs().square().sum((1, 2, 3))
    is_outermost = (lines.roll(1, 1) == 0) | (lines.roll(-1, 1) == 0)
    has_missed_the_peak = (lines * is_outermost).amax(1) > EDGE_ENERGY * lines.amax(1)
    return torch.where(per_sample(has_missed_the_peak, prior), 1, prior)
