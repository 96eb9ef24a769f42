"""Joint-ICNet, which refines the image and the coil maps in turn (Jun et al., CVPR 2021)."""

import torch
from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise, network
from recon.physics import Measurement, fftc, ifftc, nonzero
from recon.structures import Estimate


def _unit_peak(x: Tensor) -> Tensor:
    return x / nonzero(x.abs().amax((1, 2, 3, 4), keepdim=True))


@MODELS.register("joint_icnet")
class JointICNet(nn.Module):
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
        self.net, self.kspace_net, self.map_net = (
            network(denoiser, 2, 2, width, depth) for width in (channels, kspace_channels, map_channels)
        )
        self.map_rate, self.rate, self.map_weight, self.weight, self.kspace_weight = (
            nn.Parameter(torch.ones(steps)) for _ in range(5)
        )
        self.head = nn.Conv2d(2, 2, 1)

    def forward(self, y: Measurement) -> Estimate:
        x, prior = _unit_peak(y.adjoint(y.kspace)), denoise(self.map_net, y.coil_images)[:, None]
        for t in range(len(self.rate)):
            assert y.maps is not None
            misfit = (y.project(y.expand(x)) - y.coil_images)[:, None] * x.conj()[:, :, None]
            y = y.with_maps(normalise(y.maps - 2 * self.map_rate[t] * (misfit + self.map_weight[t] * (y.maps - prior))))
            image_term = self.weight[t] * (x - denoise(self.net, x))
            kspace_term = self.kspace_weight[t] * (x - ifftc(denoise(self.kspace_net, fftc(x))))
            x = _unit_peak(x - 2 * self.rate[t] * (y.gradient(x) + image_term + kspace_term))
        return Estimate((denoise(self.head, x),), maps=y.maps)
