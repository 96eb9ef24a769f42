"""The recurrent inference machine (Putzky and Welling, 2017; Lønning et al., Medical Image Analysis 53, 2019)."""

from typing import Literal

from torch import nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.conv_gru import ConvGRU, InitialStates
from recon.physics import Measurement
from recon.structures import Estimate


@MODELS.register("rim")
class RIM(nn.Module):
    """A recurrent cell turns the image and its data gradient into an update, `steps` times.

    `shared` uses one cell for all steps. `learned_state` predicts the first state instead of starting at zero.
    `start` is the first image: Aᴴy, or the plain sum of the coil images.
    """

    def __init__(
        self,
        steps: int = 8,
        hidden_channels: int = 64,
        layers: int = 2,
        shared: bool = True,
        learned_state: bool = False,
        start: Literal["adjoint", "coil_sum"] = "adjoint",
    ) -> None:
        super().__init__()
        require_positive(steps=steps)
        self.steps = steps
        self.start = start
        self.cells = nn.ModuleList(ConvGRU(4, 2, hidden_channels, layers) for _ in range(1 if shared else steps))
        self.initial_states = InitialStates(hidden_channels, layers) if learned_state else None

    def forward(self, y: Measurement) -> Estimate:
        x = y.adjoint(y.kspace) if self.start == "adjoint" else y.coil_images.sum(1, keepdim=True)
        state = self.initial_states(to_channels(x)) if self.initial_states else None
        iterates = []
        for step in range(self.steps):
            update, state = self.cells[step % len(self.cells)](to_channels(x, y.gradient(x)), state)
            x = x + to_complex(update, x)
            iterates.append(x)
        return Estimate(tuple(iterates))
