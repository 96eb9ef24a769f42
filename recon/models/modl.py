"""MoDL (Aggarwal, Mani and Jacob, IEEE TMI 2018, arXiv:1712.02862)."""

from torch import nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.data_steps import Solve
from recon.models.blocks.denoisers import Denoiser, denoise, network
from recon.physics import Measurement
from recon.structures import Estimate


@MODELS.register("modl")
class MoDL(nn.Module):
    """One network serves all steps, so weights trained with one step can start a run with more."""

    def __init__(
        self, steps: int = 10, cg_steps: int = 10, denoiser: Denoiser = "bn_stack", channels: int = 64, depth: int = 0
    ) -> None:
        super().__init__()
        require_positive(steps=steps)
        self.steps = steps
        self.net = network(denoiser, 2, 2, channels, depth)
        self.solve = Solve(cg_steps, weight=0.05, from_zero=True)
        for layer in self.net.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, y: Measurement) -> Estimate:
        x = y.adjoint(y.kspace)
        for _ in range(self.steps):
            x = self.solve(x + denoise(self.net, x), y)
        return Estimate((x,))
