"""Compressed sensing (Lustig et al., Magnetic Resonance in Medicine 58:1182, 2007)."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from recon import priors
from recon.models.base import MODELS
from recon.models.classical import Classical
from recon.physics import Measurement
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import SPACE
from recon.physics.measurement import brightness
from recon.priors.solver import Prox

# A volume takes the weight times LEAST_SHARE + noise / TYPICAL_NOISE, with the noise as a share of its brightness.
LEAST_SHARE = 0.3
TYPICAL_NOISE = 0.04
VOLUME_LEVELS = 1  # of the wavelets. A second takes half as long again, and gains nothing.
VOLUME_TV = 0.4  # times the weight. Three differences in each pixel need less than two.


class Sparse(Classical):
    needs = replace(Classical.needs, depth="optional")

    def solve_volume(self, y: Measurement, prox: Prox, share: float = 1) -> Tensor:
        """Samples that are spread over two or three axes need only half the steps."""
        noise = y.noise_level / nonzero(brightness(y))
        weight = share * self.weight * (LEAST_SHARE + noise / TYPICAL_NOISE)
        return priors.fista(y, prox, weight, steps=self.steps if y.has_line_mask else -(-self.steps // 2))


@MODELS.register("l1_wavelet")
class L1Wavelet(Sparse):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        if y.is_slab:
            return self.solve_volume(y, partial(priors.shrink_wavelets, levels=VOLUME_LEVELS, dims=SPACE))
        return priors.fista(y, priors.shrink_wavelets, self.weight, self.steps)


@MODELS.register("tv")
class TotalVariation(Sparse):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        if y.is_slab:
            return self.solve_volume(y, priors.TotalVariation(steps=2, dims=SPACE), VOLUME_TV)
        return priors.fista(y, priors.TotalVariation(), self.weight, self.steps)
