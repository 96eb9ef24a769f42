"""MODEL.KEEP_ACQUIRED: what self-supervision never teaches a model that predicts k-space."""

from dataclasses import replace

from recon.models.wrapper import WeightlessWrapper
from recon.physics import Measurement
from recon.structures import Estimate


class KeepingAcquired(WeightlessWrapper):
    """Outside training, it puts the acquired samples back into a result that is predicted k-space."""

    def forward(self, y: Measurement) -> Estimate:
        estimate = self.wrapped(y)
        if self.training or getattr(estimate, "kspace", None) is None or not estimate.iterates[-1].is_complex():
            return estimate
        coil_images = y.fill(estimate.coil_images(y))
        return replace(estimate, iterates=(*estimate.iterates[:-1], coil_images), kspace=y.fft(coil_images))
