"""The learned primal-dual network (Adler and Öktem, IEEE TMI 37(6), 2018)."""

from torch import nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise_all, networks
from recon.physics import Measurement
from recon.structures import Estimate, Needs


@MODELS.register("lpdnet")
class LPDNet(nn.Module):
    """Buffers of `primal` images and `dual` k-spaces. `shared` uses one pair of networks throughout, as DIRECT does."""

    needs = Needs(cartesian=True)

    def __init__(
        self,
        steps: int = 15,
        primal: int = 5,
        dual: int = 5,
        shared: bool = True,
        denoiser: Denoiser = "unet",
        channels: int = 8,
        depth: int = 0,
        kspace_denoiser: Denoiser = "norm_unet",
        kspace_channels: int = 8,
        kspace_depth: int = 0,
    ) -> None:
        super().__init__()
        require_positive(steps=steps, dual=dual)
        if primal < 2:
            raise ValueError(f"primal must be at least 2, not {primal}")
        self.steps = steps
        self.primal = primal
        self.dual = dual
        count = 1 if shared else steps
        self.nets = networks(count, denoiser, 2 * (primal + 1), 2 * primal, channels, depth)
        self.kspace_nets = networks(count, kspace_denoiser, 2 * (dual + 2), 2 * dual, kspace_channels, kspace_depth)

    def forward(self, y: Measurement) -> Estimate:
        images = (y.adjoint(y.kspace),) * self.primal
        kspaces = (y.kspace,) * self.dual
        for step in range(self.steps):
            t = step % len(self.nets)
            kspaces = denoise_all(self.kspace_nets[t], *kspaces, y.forward(images[1]), y.kspace)
            images = denoise_all(self.nets[t], *images, y.adjoint(kspaces[0]))
        return Estimate((images[0],))
