"""Runs a model under an FFT without shifts, as DIRECT's recipes for Calgary-Campinas do.

Its magnitudes are the same. But its k-space has another phase, and its images and maps carry a checkerboard, which
networks learn to expect.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from recon.models.wrapper import WeightlessWrapper
from recon.physics import Measurement
from recon.physics.encoding.cartesian import Unshifted
from recon.physics.encoding.fourier import half_turn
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
    ramp = np.outer(*map(half_turn, y.image_shape))
    checkerboard = np.outer(*(np.exp(2j * np.pi * np.arange(size) * (size // 2) / size) for size in y.image_shape))
    return torch.from_numpy(ramp).to(y.kspace), torch.from_numpy(checkerboard).to(y.kspace)
