"""DIRECT's variable-splitting network (Yiasemis et al., JOSS 7(73), 2022)."""

from torch import nn

from recon.models.base import MODELS, positive_normal
from recon.models.blocks.data_steps import Descent
from recon.models.blocks.denoisers import Denoiser, denoise, networks
from recon.physics import Measurement, fftc, ifftc
from recon.structures import Estimate, Needs


@MODELS.register("var_split_net")
class VarSplitNet(nn.Module):
    """`kspace_channels` above 0 adds a network on the k-space of each coil."""

    def __init__(
        self,
        steps: int = 8,
        data_steps: int = 8,
        denoiser: Denoiser = "unet",
        channels: int = 32,
        depth: int = 0,
        kspace_denoiser: Denoiser = "unet",
        kspace_channels: int = 0,
        kspace_depth: int = 0,
    ) -> None:
        super().__init__()
        self.nets = networks(steps, denoiser, 4, 2, channels, depth)
        self.alpha = positive_normal(steps, 1.0)
        self.descent = Descent(data_steps)
        self.mu = positive_normal(1, 0.1)
        self.kspace_nets = None
        if kspace_channels:
            self.kspace_nets = networks(steps, kspace_denoiser, 5, 2, kspace_channels, kspace_depth)
            self.gamma = positive_normal(steps, 1.0)
        self.needs = Needs(cartesian=self.kspace_nets is not None)

    def forward(self, y: Measurement) -> Estimate:
        x = z = y.adjoint(y.kspace)
        for t, net in enumerate(self.nets):
            z = self.alpha[t] * denoise(net, z, self.mu * (z - x))
            if self.kspace_nets:
                kspace = denoise(self.kspace_nets[t], fftc(y.expand(z)), y.kspace, y.mask.float().expand_as(y.kspace))
                z = z + self.gamma[t] * y.combine(ifftc(kspace))
            x = self.descent(x, self.mu * z, self.mu, y)
        return Estimate((x,))
