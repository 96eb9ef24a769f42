"""The end-to-end variational network (Sriram et al., MICCAI 2020, arXiv:2004.06688)."""

import torch
from torch import Tensor, nn

from recon import stages
from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise, networks
from recon.models.blocks.unet import NormUNet
from recon.models.learned_maps import predict_maps
from recon.physics import Measurement, fftc, ifftc
from recon.physics.measurement import cascade_step
from recon.structures import Estimate, Needs


class Cascade(nn.Module):
    """k ← k − η M (k − y) − F S N(Sᴴ F⁻¹ k), carried out on the coil images v = F⁻¹k, where it needs no 2-D FFT."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.eta = nn.Parameter(torch.ones(1))

    def forward(self, v: Tensor, y: Measurement) -> Tensor:
        return cascade_step(v, y, self.eta, update=-denoise(self.net, y.combine(v)))


@MODELS.register("varnet")
class VarNet(nn.Module):
    """It estimates its own coil maps, unless the measurement brings some."""

    needs = Needs(input="calibration")

    def __init__(
        self,
        cascades: int = 12,
        denoiser: Denoiser = "norm_unet",
        channels: int = 18,
        depth: int = 0,
        map_channels: int = 8,
        map_pools: int = 4,
    ) -> None:
        super().__init__()
        require_positive(cascades=cascades, map_channels=map_channels, map_pools=map_pools)
        self.map_net = NormUNet(2, 2, map_channels, map_pools)
        self.cascades = nn.ModuleList(map(Cascade, networks(cascades, denoiser, 2, 2, channels, depth)))

    def forward(self, y: Measurement) -> Estimate:
        y = stages.maps(y, lambda calibration: predict_maps(self.map_net, ifftc(calibration)[:, None]))
        v = y.coil_images
        for cascade in self.cascades:
            v = cascade(v, y)
        return Estimate((v,), kspace=fftc(v), maps=y.maps)
