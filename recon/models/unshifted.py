"""Runs a model under an FFT without shifts, as DIRECT's recipes for Calgary-Campinas do.

Its magnitudes are the same. But its k-space has another phase, and its images and maps carry a checkerboard, which
networks learn to expect. Two hooks take a measurement there, and the estimate back.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from recon.errors import ReconError
from recon.physics import Measurement
from recon.physics.encoding.fourier import half_turn
from recon.physics.measurement import derived
from recon.structures import Estimate

# These use no FFT but the measurement's own.
SUITED = ("rim", "recurrent_varnet", "vsharp", "lpdnet", "iter_dual_net", "joint_icnet", "conj_grad_net", "modl")


def run_unshifted(model: nn.Module) -> None:
    model.register_forward_pre_hook(_there)
    model.register_forward_hook(_back)


def _phases(y: Measurement) -> tuple[Tensor, Tensor]:
    """Our k-space is theirs times the first, and their images are ours times the second."""
    ramp = np.outer(*map(half_turn, y.image_shape))
    checkerboard = np.outer(*(np.exp(2j * np.pi * np.arange(size) * (size // 2) / size) for size in y.image_shape))
    return torch.from_numpy(ramp).to(y.kspace), torch.from_numpy(checkerboard).to(y.kspace)


def _there(model: nn.Module, inputs: tuple[Measurement]) -> tuple[Measurement]:
    (y,) = inputs
    if y.non_cartesian:
        raise ReconError("this model runs under INPUT.FFT unshifted, so it cannot take spokes or spirals")
    ramp, checkerboard = _phases(y)
    maps = None if y.maps is None else y.maps * checkerboard
    return (derived(y, kspace=y.kspace * ramp.conj(), calibration=None, maps=maps, centred=False),)


def _back(model: nn.Module, inputs: tuple[Measurement], estimate: Estimate) -> Estimate:
    """An image stays as it is, for the maps take the checkerboard. Coil images lose it themselves."""
    (y,) = inputs
    ramp, checkerboard = _phases(y)
    maps = y.maps if estimate.maps is None else estimate.maps
    estimate = replace(estimate, maps=None if maps is None else maps * checkerboard.conj())
    if estimate.kspace is None:
        return estimate
    coil_images = tuple(iterate * checkerboard.conj() for iterate in estimate.iterates)
    return replace(estimate, iterates=coil_images, kspace=estimate.kspace * ramp)
