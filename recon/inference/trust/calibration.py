"""A model's own estimate of its error counts only once it has been compared with true errors."""

from dataclasses import replace

from torch import nn

from recon.models.wrapper import Wrapper
from recon.physics import Measurement
from recon.structures import Estimate
from recon.structures.names import ERROR, UNCALIBRATED_ERROR


class Calibrated(Wrapper):
    """Multiplies the model's `error` by the gain that validation found. Without one, it gets another name."""

    def __init__(self, wrapped: nn.Module, gain: float) -> None:
        super().__init__(wrapped)
        self.gain = gain

    def forward(self, y: Measurement) -> Estimate:
        estimate = self.wrapped(y)
        if not isinstance(estimate, Estimate) or ERROR not in estimate.extras:
            return estimate
        extras = dict(estimate.extras)
        own = extras.pop(ERROR)
        return replace(estimate, extras=extras | ({ERROR: self.gain * own} if self.gain else {UNCALIBRATED_ERROR: own}))
