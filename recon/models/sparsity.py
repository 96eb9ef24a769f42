"""Compressed sensing (Lustig et al., Magnetic Resonance in Medicine 58:1182, 2007), solved by FISTA."""

from collections.abc import Callable

import torch
from torch import Tensor

from recon.models.base import MODELS
from recon.models.classical import Classical
from recon.physics import Measurement
from recon.physics.algebra import image_scale, per_sample
from recon.physics.encoding.fourier import PLANE
from recon.physics.measurement import gridded

LEVELS = 3
TINY = 1e-30  # This keeps the reciprocal root of a zero finite.
DUAL_STEP = 1 / 5  # The steps on the dual converge below a quarter.


def fista(y: Measurement, prox: Callable[[Tensor, Tensor], Tensor], weight: float, steps: int) -> Tensor:
    """Minimises ½‖Ax − y‖² + λ R(x), where `prox(v, λ)` is that of λR and λ is `weight` of the image's brightness.

    Beck and Teboulle, SIAM Journal on Imaging Sciences 2(1), 2009. Under a mask, ‖A‖ ≤ 1 allows a unit step.
    """
    step = 1 / y.encoding.norm()
    strength = step * weight * per_sample(image_scale(gridded(y)), y.kspace)
    x = v = y.adjoint(y.kspace)
    t = 1.0
    for _ in range(steps):
        previous = x
        x = prox(v - step * y.gradient(v), strength)
        next_t = (1 + (1 + 4 * t * t) ** 0.5) / 2
        v = x + (t - 1) / next_t * (x - previous)
        t = next_t
    return x


def _power(x: Tensor) -> Tensor:
    return x.real.square() + x.imag.square()


def _low_and_high(x: Tensor, step: int, dim: int) -> tuple[Tensor, Tensor]:
    shifted = x.roll(-step, dim)
    return x + shifted, x - shifted


def shrink_wavelets(x: Tensor, threshold: Tensor, level: int = 0) -> Tensor:
    """Soft thresholding of orthonormal Haar coefficients, averaged over every shift of the image.

    That is the undecimated transform. It leaves no blocks, and takes any size.
    """
    if level == LEVELS:
        return x
    step = 2**level
    bands = [x]
    for dim in PLANE:
        bands = [half for band in bands for half in _low_and_high(band, step, dim)]
    limit = 2 * threshold  # The sums above are twice the orthonormal coefficients.
    bands[1:] = [band * (1 - limit * (_power(band) + TINY).rsqrt()).relu() for band in bands[1:]]
    bands[0] = shrink_wavelets(bands[0], limit, level + 1)
    for dim in reversed(PLANE):
        bands = [low + high + (low - high).roll(step, dim) for low, high in zip(bands[::2], bands[1::2], strict=True)]
    return bands[0] / 16  # Each of the four passes, there and back along both axes, doubled it.


@MODELS.register("l1_wavelet")
class L1Wavelet(Classical):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        return fista(y, shrink_wavelets, self.weight, self.steps)


class TVProx:
    """The proximal map of isotropic total variation, by a few steps on its dual that go on from the last call's."""

    def __init__(self, steps: int = 4) -> None:
        self.steps = steps
        self.dual: Tensor | None = None

    def __call__(self, v: Tensor, strength: Tensor) -> Tensor:
        def image(dual: Tensor) -> Tensor:
            return v - sum(part.roll(1, dim) - part for part, dim in zip(dual, PLANE, strict=True))

        dual = v.new_zeros(2, *v.shape) if self.dual is None else self.dual
        for _ in range(self.steps):
            x = image(dual)
            dual = dual + torch.stack([x.roll(-1, dim) - x for dim in PLANE]) * DUAL_STEP
            dual = dual * (strength * (_power(dual).sum(0) + TINY).rsqrt()).clamp(max=1)
        self.dual = dual
        return image(dual)


@MODELS.register("tv")
class TotalVariation(Classical):
    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        return fista(y, TVProx(), self.weight, self.steps)
