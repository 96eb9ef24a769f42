"""Coil maps from a network that sees one coil at a time."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.blocks.denoisers import denoise
from recon.models.blocks.unet import UNet
from recon.models.wrapper import Wrapper
from recon.physics import Measurement
from recon.physics.measurement import maps_of
from recon.structures import Estimate


def predict_maps(network: nn.Module, coils: Tensor) -> Tensor:
    """Normalised maps from [batch, set, coil, time, readout, phase] images. An empty coil gets an empty map."""
    is_live = (coils != 0).flatten(-2).any(-1)[..., None, None]
    maps = denoise(network, coils.flatten(1, 2)).reshape(coils.shape)
    return normalise(torch.where(is_live, maps, 0))


class LearnedMaps(Wrapper):
    """Refines the maps before any model sees them, as DIRECT does (Yiasemis et al., JOSS 7(73), 2022)."""

    def __init__(self, wrapped: nn.Module, channels: int = 8, pools: int = 4) -> None:
        super().__init__(wrapped)
        self.needs = replace(self.needs, refines_maps=True)
        self.map_net = UNet(2, 2, channels, pools)

    def forward(self, y: Measurement) -> Estimate:
        if y.kspace.shape[1] > 1:
            y = y.with_maps(predict_maps(self.map_net, maps_of(y)))
        estimate = self.wrapped(y)
        return estimate if estimate.maps is not None else replace(estimate, maps=y.maps)
