"""vSHARP, an unrolled ADMM (Yiasemis et al., 2023, arXiv:2309.09954)."""

from torch import nn

from recon.models.base import MODELS, positive_normal
from recon.models.blocks.conv_gru import INITIALISER, ReplicateConv
from recon.models.blocks.data_steps import Descent
from recon.models.blocks.denoisers import Denoiser, denoise, networks
from recon.models.blocks.unet_3d import Conv3d
from recon.physics import Measurement
from recon.structures import Estimate
from recon.structures.estimate import ramp


class Multiplier(nn.Sequential):
    """Predicts the first Lagrange multiplier from the image."""

    real_valued = True

    def __init__(self, axes: int) -> None:
        super().__init__()
        conv = nn.Conv2d if axes == 2 else Conv3d
        self.stride = (1,) * axes
        for inputs, outputs, dilation in INITIALISER:
            if axes == 2:
                self.append(ReplicateConv(inputs, outputs, 3, dilation))
            else:
                self.append(Conv3d(inputs, outputs, 3, padding=dilation, dilation=dilation, padding_mode="replicate"))
            self.append(nn.ReLU(True))
        self.extend([conv(outputs, 2, 1), nn.PReLU()])


@MODELS.register("vsharp")
class VSharp(nn.Module):
    """With the denoiser `unet_3d` it is the paper's 2D+t form."""

    def __init__(
        self, steps: int = 12, data_steps: int = 10, denoiser: Denoiser = "unet", channels: int = 32, depth: int = 0
    ) -> None:
        super().__init__()
        self.nets = networks(steps, denoiser, 6, 2, channels, depth)
        self.multiplier = Multiplier(3 if denoiser == "unet_3d" else 2)
        self.descent = Descent(data_steps)
        self.rho = positive_normal(steps, 0.1)

    def forward(self, y: Measurement) -> Estimate:
        x = z = y.adjoint(y.kspace)
        u = denoise(self.multiplier, x)
        iterates = []
        for net, rho in zip(self.nets, self.rho, strict=True):
            z = denoise(net, z, x, u / rho)
            x = self.descent(x, rho * z - u, rho, y)
            u = u + rho * (x - z)
            iterates.append(x)
        return Estimate(tuple(iterates), weights=ramp(len(iterates)))
