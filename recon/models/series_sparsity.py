"""Compressed sensing of frames or echoes, which needs no weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recon import priors
from recon.errors import ReconError, first_line
from recon.models.base import MODELS, require_positive
from recon.models.blocks.filters import local_mean
from recon.models.classical import Classical
from recon.physics import Measurement, conjugate_gradient
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import TIME
from recon.physics.measurement import brightness, is_complete
from recon.priors.solver import Prox
from recon.structures import Estimate

TYPICAL_NOISE = 0.007  # At this share of the image's brightness, the noise doubles the weight.
START_STEPS = 8
START_RIDGE = 0.003
DECAY = "decay"


class SeriesMethod(Classical):
    """Its weight grows with the noise, and it starts from one image for all frames."""

    needs = replace(Classical.needs, series=True)

    def forward(self, y: Measurement) -> Estimate:
        if y.kspace.shape[2] == 1 and not is_complete(y):
            raise ReconError(
                "this method needs several frames or echoes; for single slices there are tv and l1_wavelet"
            )
        return super().forward(y)

    def with_samples(self, y: Measurement, coil_images: Tensor) -> Tensor:
        """The samples bring their noise back, which the other frames have averaged out. So few count little."""
        return coil_images - y.acquired_share * y.residual(coil_images)

    def minimise(self, y: Measurement, prox: Prox, start: Tensor | None = None) -> Tensor:
        noise = y.noise_level / nonzero(brightness(y))
        weight = self.weight * (1 + noise / TYPICAL_NOISE)
        return priors.fista(y, prox, weight, self.steps, start=_still_image(y) if start is None else start)


def _still_image(y: Measurement) -> Tensor:
    """CG-SENSE of all samples, as if nothing had changed."""
    adjoint = y.adjoint(y.kspace)

    def normal(x: Tensor) -> Tensor:
        return y.normal(x.expand_as(adjoint)).mean(TIME, keepdim=True) + START_RIDGE * x

    return conjugate_gradient(normal, adjoint.mean(TIME, keepdim=True), START_STEPS).expand_as(adjoint)


@MODELS.register("temporal_tv")
class TemporalTV(SeriesMethod):
    """Total variation over time, and `space` times as much in the plane.

    On golden-angle spokes it is GRASP (Feng et al., Magnetic Resonance in Medicine 72:707, 2014).
    """

    def __init__(self, weight: float = 0.0007, space: float = 0.25, steps: int = 60, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)
        if space < 0:
            raise ValueError(f"space must not be negative, but is {space}")
        self.space = space

    def solve(self, y: Measurement) -> Tensor:
        return self.minimise(y, priors.TotalVariation(space=self.space, time=1, steps=1))


@MODELS.register("low_rank")
class LowRank(SeriesMethod):
    """Locally low rank. With `curves`, the series also lies within the `rank` principal ones of those.

    They are a (curves, frames) list or .npy file, or `decay` for exponential ones over the scan's echo times.
    """

    def __init__(
        self,
        weight: float = 0.001,
        block: int = 8,
        curves: str | Sequence[Sequence[float]] = "",
        rank: int = 4,
        steps: int = 70,
        sets: int = 2,
    ) -> None:
        super().__init__(weight, steps, sets)
        require_positive(block=block, rank=rank)
        self.block = block
        self.rank = rank
        self.follows_decay = curves == DECAY
        self.basis = priors.principal_curves(_read(curves), rank) if curves and not self.follows_decay else None

    def solve(self, y: Measurement) -> Tensor:
        prior = priors.LocallyLowRank(self.block)
        if self.basis is None and not self.follows_decay:
            return self.minimise(y, prior)
        if self.basis is not None:
            if len(self.basis) != y.kspace.shape[2]:
                raise ReconError(f"has {y.kspace.shape[2]} frames, but the signal curves have {len(self.basis)}")
            return self.minimise(y, priors.in_subspace(self.basis, prior))

        basis = priors.principal_curves(priors.decay_curves(_echo_times(y)), self.rank)
        first = self.minimise(y, prior)  # It tells how the phase turns off resonance, which no decay holds.
        return self.minimise(y, priors.in_subspace(basis, prior, nonzero(local_mean(first).sgn())), start=first)


def _read(curves: str | Sequence[Sequence[float]]) -> np.ndarray:
    try:
        return np.load(curves).astype(np.complex64) if isinstance(curves, str) else np.array(curves, np.complex64)
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise ReconError(f"curves is neither {DECAY} nor a .npy file of numbers ({first_line(error)})") from None


def _echo_times(y: Measurement) -> Tensor:
    if y.echo_times is None:
        raise ReconError(f"tells no echo times, which curves={DECAY} needs; give a file of signal curves instead")
    if not torch.equal(y.echo_times, y.echo_times[:1].expand_as(y.echo_times)):
        raise ReconError(f"curves={DECAY} needs the same echo times throughout a batch")
    return y.echo_times[0].flatten()
