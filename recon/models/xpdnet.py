"""XPDNet (Ramzi et al., 2020, arXiv:2010.07290)."""

from torch import nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.denoisers import Denoiser, denoise_all, networks
from recon.physics import Measurement
from recon.structures import Estimate, Needs


@MODELS.register("xpdnet")
class XPDNet(nn.Module):
    """A buffer of `primal` images sees the residual A X¹ − y. With `dual` above 0, it sees learned k-spaces instead."""

    def __init__(
        self,
        steps: int = 20,
        primal: int = 5,
        dual: int = 0,
        denoiser: Denoiser = "mwcnn",
        channels: int = 32,
        depth: int = 0,
        kspace_denoiser: Denoiser = "stack",
        kspace_channels: int = 16,
        kspace_depth: int = 4,
    ) -> None:
        super().__init__()
        require_positive(primal=primal, dual=dual or 1)
        self.primal = primal
        self.dual = dual
        self.needs = Needs(cartesian=dual > 0)
        self.nets = networks(steps, denoiser, 2 * (primal + max(dual, 1)), 2 * primal, channels, depth)
        if dual:
            inputs = 2 * (dual + primal + 1)
            self.kspace_nets = networks(steps, kspace_denoiser, inputs, 2 * dual, kspace_channels, kspace_depth)

    def forward(self, y: Measurement) -> Estimate:
        images = (y.adjoint(y.kspace),) * self.primal
        kspaces = (y.kspace,) * self.dual
        for t, net in enumerate(self.nets):
            if self.dual:
                kspaces = denoise_all(self.kspace_nets[t], *kspaces, *map(y.forward, images), y.kspace)
            residuals = map(y.adjoint, kspaces) if self.dual else [y.gradient(images[0])]
            images = denoise_all(net, *images, *residuals)
        return Estimate((images[0],))
