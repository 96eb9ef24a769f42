"""Lets a scan decide how far to trust the network, where its sampling is mild enough for GRAPPA.

A network fills in only what its coil maps explain, and smooths what looks like noise. On a clean scan GRAPPA can be
nearer to the truth. So the two are blended, pixel by pixel, by what the scan itself tells of each one's error.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from recon import coils
from recon.coils.espirit_maps import calibration_block
from recon.models.blocks.filters import local_mean
from recon.models.grappa import BLOCK, Grappa, count_patterns
from recon.physics import Measurement, fftc, ifftc, rss
from recon.physics.cropping import cut
from recon.physics.encoding.fourier import PLANE, TIME
from recon.physics.measurement import calibration_of, derived, put_back
from recon.physics.padding import with_padding_acquired
from recon.structures import Estimate
from recon.structures.names import ERROR

LEAST_SHARE = 0.25  # of k-space
FEWEST_COILS = 4
FEWEST_LINES = 12  # that calibrate
MOST_PATTERNS = 150  # of neighbours. A lattice has fewer, and each takes a fit.

# The odds of GRAPPA are a product of powers of local ratios. These were fitted to the PSNR of simulated scans.
EVEN_ODDS = 0.12  # under USUAL_COILS
ROUND_TRIP_POWER = -3.6  # of how badly GRAPPA's samples predict the acquired ones
ERROR_POWER = 2.6  # of the error that the network expects
MISFIT_POWER = 0.2  # of what the network's maps leave unexplained
NOISE_POWER = -0.35
COILS_POWER = 0.65
USUAL_COILS = 8
TINY = 1e-12  # a power that counts as none, where the image is near 1


def with_second_opinion(y: Measurement, estimate: Estimate) -> Estimate:
    """For the estimate of an `espirit_net_2`. In training, and under maps that were given, it stays as it is."""
    if torch.is_grad_enabled() or y.mask.is_meta or not y.encoding.is_fft or y.kspace.shape[1] < FEWEST_COILS:
        return estimate
    if y.calibration is None or not y.maps_are_estimated or estimate.maps is None or estimate.kspace is None:
        return estimate
    batch, _, frames = y.kspace.shape[:3]
    padded, _ = with_padding_acquired(y)
    image, kspace = estimate.iterates[-1].clone(), estimate.kspace.clone()
    for sample, frame in product(range(batch), range(frames)):
        take = partial(_plane, sample=sample, frame=frame)
        plane = Measurement(take(y.kspace), take(padded.mask), take(y.calibration), maps=take(estimate.maps))
        if _is_mild(plane):
            ours = ifftc(take(kspace))
            grappa = Grappa()(plane).iterates[-1]
            weight = _log_odds(grappa, plane, ours, take(estimate.extras[ERROR][:, None])).sigmoid()
            take(image).lerp_(rss(grappa)[:, None], weight)
            take(kspace).copy_(put_back(fftc(ours + weight * (grappa - ours)), plane))
    return replace(estimate, iterates=(image,), kspace=kspace)


def _plane(x: Tensor, sample: int, frame: int) -> Tensor:
    """A view. The batch and the time may be 1."""
    return x.narrow(0, sample % len(x), 1).narrow(TIME, frame % x.shape[TIME], 1)


def _is_mild(y: Measurement) -> bool:
    """Whether the mask is regular, and each missing sample lies beside an acquired one. It waits for the device."""
    mask = y.mask[0, 0, 0].cpu()
    rim = (1, 1, *[int(len(mask) > 1)] * 2)
    is_near = F.pad(mask, rim, value=True).unfold(1, 3, 1).any(-1).unfold(0, min(len(mask), 3), 1).any(-1)
    if mask.all() or not is_near.all() or mask.float().mean() < LEAST_SHARE:
        return False
    calibration = calibration_of(y)[0, :, 0]
    if not calibration.any() or not calibration.isfinite().all():
        return False
    has_lines = min(cut(calibration, calibration_block(calibration, BLOCK)).shape[1:]) >= FEWEST_LINES
    return has_lines and count_patterns(mask.numpy()) <= MOST_PATTERNS


def _log_odds(grappa: Tensor, y: Measurement, ours: Tensor, error: Tensor) -> Tensor:
    """Of GRAPPA's coil images against the network's, in each pixel."""
    count = y.kspace.shape[1]
    difference = grappa - ours
    size = _level(difference)
    size_in_image = _level((coils.normalise(ours[:, None])[:, 0].conj() * difference).real.sum(1, keepdim=True))
    noise = y.noise_level * ((1 - y.acquired_share) * count).sqrt()
    return (
        math.log(EVEN_ODDS)
        + ROUND_TRIP_POWER * (_level(_round_trip(y, grappa)) - size)
        + ERROR_POWER * (_level(error) - size_in_image)
        + MISFIT_POWER * (_level(ours - y.expand(y.combine(ours))) - size)
        + NOISE_POWER * (noise.clamp(min=TINY**0.5).log() - size)
        + COILS_POWER * math.log(count / USUAL_COILS)
    )


def _round_trip(y: Measurement, coil_images: Tensor) -> Tensor:
    """GRAPPA's error as it goes back from its own samples to the acquired ones, scaled to all that are missing."""
    shifts = (y.mask.roll((rows, 1), PLANE) for rows in (1, 0))  # A diagonal lattice is its own first shift.
    shifted = next(mask for mask in shifts if not torch.equal(mask, y.mask))
    back = Grappa()(derived(y, kspace=fftc(coil_images) * shifted, mask=shifted)).kspace
    is_checked = y.mask & ~shifted
    return ifftc((back - y.kspace) * is_checked) * ((~y.mask).sum() / is_checked.sum()).sqrt()


def _level(x: Tensor) -> Tensor:
    """The logarithm of the local root mean square of coil images."""
    return (local_mean(local_mean(rss(x).square()[:, None])) + TINY).log() / 2
