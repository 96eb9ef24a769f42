"""Runs a model under an FFT without shifts, as DIRECT's recipes for Calgary-Campinas do.

Its magnitudes are the same. But its k-space has another phase, and its images and maps carry a checkerboard, which
networks learn to expect.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recon.models.wrapper import WeightlessWrapper
from recon.physics import Measurement
from recon.physics.encoding.cartesian import Unshifted
from recon.physics.measurement import derived
from recon.structures import Estimate

# These use no FFT but the measurement's own.
SUITED = ("rim", "recurrent_varnet", "vsharp", "lpdnet", "iter_dual_net", "joint_icnet", "conj_grad_net", "modl")


class RunUnshifted(WeightlessWrapper):
    def __init__(self, wrapped: nn.Module) -> None:
        super().__init__(wrapped)
        self.needs = replace(self.needs, cartesian=True)

    def forward(self, y: Measurement) -> Estimate:
        """An image comes back as it is, for the maps take the checkerboard. Coil images lose it themselves."""
        ramp, checkerboard = _phases(y)
        maps = None if y.maps is None else y.maps * checkerboard
        estimate = self.wrapped(
            derived(y, kspace=y.kspace * ramp.conj(), calibration=None, maps=maps, encoding=Unshifted())
        )
        maps = maps if estimate.maps is None else estimate.maps
        estimate = replace(estimate, maps=None if maps is None else maps * checkerboard.conj())
        if estimate.kspace is None:
            return estimate
        coil_images = tuple(iterate * checkerboard.conj() for iterate in estimate.iterates)
        return replace(estimate, iterates=coil_images, kspace=estimate.kspace * ramp)


def _phases(y: Measurement) -> tuple[Tensor, Tensor]:
    """Our k-space is theirs times the first, and their images are ours times the second."""

    def turns(size: int, first: int) -> Tensor:
        steps = (torch.arange(size, device=y.kspace.device) - first) * (size // 2) % size
        return torch.exp(2j * torch.pi / size * steps).to(y.kspace.dtype)

    ramp = torch.outer(*(turns(size, first=size // 2) for size in y.image_shape))
    return ramp, torch.outer(*(turns(size, first=0) for size in y.image_shape))
