"""DIRECT's conjugate-gradient network (Yiasemis et al., JOSS 7(73), 2022)."""

import torch
from torch import nn

from recon.models.base import MODELS
from recon.models.blocks.data_steps import Solve
from recon.models.blocks.denoisers import Denoiser, denoise, networks
from recon.physics import Measurement
from recon.structures import Estimate


@MODELS.register("conj_grad_net")
class ConjGradNet(nn.Module):
    def __init__(
        self, steps: int = 12, cg_steps: int = 12, denoiser: Denoiser = "norm_unet", channels: int = 32, depth: int = 0
    ) -> None:
        super().__init__()
        self.nets = networks(steps, denoiser, 2, 2, channels, depth)
        self.alpha = nn.Parameter(torch.randn(steps))
        self.solve = Solve(cg_steps, weight=1.0, from_zero=False)

    def forward(self, y: Measurement) -> Estimate:
        x = self.solve(torch.zeros_like(y.adjoint(y.kspace)), y)
        for net, alpha in zip(self.nets, self.alpha, strict=True):
            x = self.solve(alpha * denoise(net, x), y)
        return Estimate((x,))
