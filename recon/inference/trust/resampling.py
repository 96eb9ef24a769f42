"""An estimate of the error that needs no training: the result is taken for the truth, and scanned again."""

from dataclasses import replace

import torch
from torch import Tensor

from recon import coils
from recon.masks.sampling import find_calibration
from recon.models.blocks.filters import local_mean
from recon.models.wrapper import Wrapper
from recon.physics import Measurement, rss
from recon.physics.algebra import nonzero, per_sample
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.fourier import PHASE, PLANE, READOUT
from recon.physics.measurement import derived, is_complete
from recon.structures import Estimate
from recon.structures.names import ERROR

SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
TURNS = (0.7, 1.9)  # These angles, in radians, are no multiple of a usual spacing of spokes.


class WithError(Wrapper):
    """Gives a model's estimate an `error`, unless it has one. That takes two more reconstructions.

    They show where the error lies, but too little of it, for a result is smoother than the truth. So its size comes
    from how well they predict the samples that the scan itself acquired, and they did not.
    """

    def forward(self, y: Measurement) -> Estimate:
        estimate = self.wrapped(y)
        if ERROR in estimate.extras:
            return estimate
        if is_complete(y):
            error = (estimate.magnitude() - rss(y.coil_images)).abs()
        else:
            truth = y.fill(coil_images_for(estimate, y))
            powers = [self._squared_error(y, truth, other) for other in _scanned_again(y, truth)]
            error = local_mean(torch.stack(powers).mean(0)).sqrt()
        return replace(estimate, extras={**estimate.extras, ERROR: error})

    def _squared_error(self, y: Measurement, truth: Tensor, other: Measurement) -> Tensor:
        estimate = self.wrapped(other)
        difference = other.fill(coil_images_for(estimate, other)) - truth
        # White noise tells how much of k-space is missing, and how much of that the scan itself has acquired.
        shape = (y.frames, *y.image_shape) if y.encoding.couples_planes else y.image_shape
        white = torch.randn(shape, dtype=truth.dtype, generator=torch.Generator().manual_seed(0))
        white = white.to(truth.device).expand_as(truth[:, :1])
        unseen = white - other.project(white)
        checked_share = _energy(y.project(unseen)) / nonzero(_energy(unseen))
        gain = _energy(y.project(difference)) / nonzero(checked_share * _energy(difference))
        squares = (estimate.magnitude() - rss(truth)).square()
        return squares * per_sample(gain.clamp(min=1), squares)


def _energy(x: Tensor) -> Tensor:
    return rss(x.flatten(1)).square()


def coil_images_for(estimate: Estimate, y: Measurement) -> Tensor:
    """A model of magnitudes alone gets the phase and the coils of the zero-filled image."""
    if estimate.has_phase:
        return estimate.coil_images(y)
    return coils.normalise(y.coil_images[:, None])[:, 0] * estimate.magnitude()[:, None]


def _scanned_again(y: Measurement, truth: Tensor) -> list[Measurement]:
    """With the same calibration data, maps and scale."""
    scans: list[tuple[Encoding, Tensor]]
    if y.encoding.has_shots:
        scans = [(y.encoding.turned(y.mask, angle), y.mask) for angle in TURNS]
    else:
        scans = [(y.encoding, _shifted(y.mask, start)) for start in (y.mask, y.mask.flip(PLANE))]
    return [derived(y, kspace=encoding.forward(truth) * mask, mask=mask, encoding=encoding) for encoding, mask in scans]


def _shifted(masks: Tensor, starts: Tensor) -> Tensor:
    """For each sample, the shift of its start that shares least with its mask. The centre stays."""
    result = []
    for mask, start in zip(masks, starts, strict=True):
        centre = torch.from_numpy(find_calibration(mask[0].all(0).cpu().numpy())).to(mask.device)
        shifts = [start.roll((rows, columns), (READOUT, PHASE)) for rows in (0, 1) for columns in SHIFTS]
        overlaps = torch.stack([(shifted & mask).sum() for shifted in shifts])
        result.append(shifts[int(overlaps.argmin())] | centre)
    return torch.stack(result)
