"""Coil maps from a network that sees one coil at a time."""

from dataclasses import replace

from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.blocks.denoisers import denoise
from recon.models.blocks.unet import UNet
from recon.physics import Measurement
from recon.structures import Estimate


def predict_maps(network: nn.Module, coils: Tensor) -> Tensor:
    """Normalised maps from [batch, set, coil, time, readout, phase] images. An empty coil gets an empty map."""
    live = (coils != 0).flatten(-2).any(-1)[..., None, None]
    return normalise(denoise(network, coils.flatten(1, 2)).reshape(coils.shape) * live)


class LearnedMaps(nn.Module):
    """Refines the maps before any model sees them, as DIRECT does (Yiasemis et al., JOSS 7(73), 2022)."""

    def __init__(self, wrapped: nn.Module, channels: int = 8, pools: int = 4) -> None:
        super().__init__()
        self.wrapped = wrapped
        self.map_net = UNet(2, 2, channels, pools)

    def forward(self, y: Measurement) -> Estimate:
        assert y.maps is not None
        if y.kspace.shape[1] > 1:
            y = y.with_maps(predict_maps(self.map_net, y.maps))
        estimate = self.wrapped(y)
        return estimate if estimate.maps is not None else replace(estimate, maps=y.maps)
