"""Compressed sensing (Lustig et al., Magnetic Resonance in Medicine 58:1182, 2007)."""

from torch import Tensor

from recon import priors
from recon.models.base import MODELS
from recon.models.classical import Classical
from recon.physics import Measurement


@MODELS.register("l1_wavelet")
class L1Wavelet(Classical):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        return priors.fista(y, priors.shrink_wavelets, self.weight, self.steps)


@MODELS.register("tv")
class TotalVariation(Classical):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        return priors.fista(y, priors.TotalVariation(), self.weight, self.steps)
