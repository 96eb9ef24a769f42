"""KIKI-Net (Eo et al., Magnetic Resonance in Medicine 80(5), 2018)."""

from torch import nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise, network
from recon.physics import Measurement, fftc, ifftc
from recon.physics.measurement import put_back
from recon.structures import Estimate, Needs


@MODELS.register("kikinet")
class KIKINet(nn.Module):
    """A k-space network and an image network take turns. After each, the acquired samples are put back."""

    needs = Needs(cartesian=True)

    def __init__(
        self,
        steps: int = 2,
        denoiser: Denoiser = "unet",
        channels: int = 16,
        depth: int = 0,
        kspace_denoiser: Denoiser = "unet",
        kspace_channels: int = 16,
        kspace_depth: int = 0,
    ) -> None:
        super().__init__()
        require_positive(steps=steps)
        self.steps = steps
        self.net = network(denoiser, 2, 2, channels, depth)
        self.kspace_net = network(kspace_denoiser, 2, 2, kspace_channels, kspace_depth)

    def forward(self, y: Measurement) -> Estimate:
        k = y.kspace
        for _ in range(self.steps):
            k = put_back(denoise(self.kspace_net, k), y)
            x = denoise(self.net, y.combine(ifftc(k)))
            k = put_back(fftc(y.expand(x)), y)
        return Estimate((ifftc(k),), kspace=k)
