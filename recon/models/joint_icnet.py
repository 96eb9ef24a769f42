"""Joint-ICNet, which refines the image and the coil maps in turn (Jun et al., CVPR 2021)."""

import torch
from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise, network
from recon.physics import Measurement
from recon.physics.algebra import nonzero
from recon.physics.measurement import maps_of
from recon.structures import Estimate, Needs


def _unit_peak(x: Tensor) -> Tensor:
    return x / nonzero(x.abs().amax((1, 2, 3, 4), keepdim=True))


@MODELS.register("joint_icnet")
class JointICNet(nn.Module):
    needs = Needs(refines_maps=True)

    def __init__(
        self,
        steps: int = 10,
        denoiser: Denoiser = "unet",
        channels: int = 8,
        kspace_channels: int = 8,
        map_channels: int = 8,
        depth: int = 0,
    ) -> None:
        super().__init__()
        require_positive(steps=steps)
        self.net = network(denoiser, 2, 2, channels, depth)
        self.kspace_net = network(denoiser, 2, 2, kspace_channels, depth)
        self.map_net = network(denoiser, 2, 2, map_channels, depth)
        self.map_rate = nn.Parameter(torch.ones(steps))
        self.rate = nn.Parameter(torch.ones(steps))
        self.map_weight = nn.Parameter(torch.ones(steps))
        self.weight = nn.Parameter(torch.ones(steps))
        self.kspace_weight = nn.Parameter(torch.ones(steps))
        self.head = nn.Conv2d(2, 2, 1)

    def forward(self, y: Measurement) -> Estimate:
        x = _unit_peak(y.adjoint(y.kspace))
        prior = denoise(self.map_net, y.coil_images)[:, None]
        for t in range(len(self.rate)):
            maps = maps_of(y)
            data_term = y.residual(y.expand(x))[:, None] * x.conj()[:, :, None]
            prior_term = self.map_weight[t] * (maps - prior)
            y = y.with_maps(normalise(maps - 2 * self.map_rate[t] * (data_term + prior_term)))
            image_term = self.weight[t] * (x - denoise(self.net, x))
            kspace_term = self.kspace_weight[t] * (x - y.ifft(denoise(self.kspace_net, y.fft(x))))
            x = _unit_peak(x - 2 * self.rate[t] * (y.gradient(x) + image_term + kspace_term))
        return Estimate((denoise(self.head, x),), maps=y.maps)
