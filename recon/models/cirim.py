"""Cascades of independently recurrent inference machines (Karkalousos et al., Phys Med Biol 67(12), 2022)."""

import torch
from torch import Tensor, nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.conv_gru import ReplicateConv, replicate_conv
from recon.physics import Measurement
from recon.structures import Estimate
from recon.structures.estimate import ramp


class IndRNN(nn.Module):
    """Two layers in which each channel remembers only itself, then a convolution to the update."""

    real_valued = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([replicate_conv(4, channels, 5), replicate_conv(channels, channels, 3, 2)])
        self.mixers = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(2))
        self.memory = nn.Parameter(torch.randn(2, channels, 1, 1) / (2 * channels))
        self.head = ReplicateConv(channels, 2, 3, bias=False)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif name.startswith("mixers"):
                nn.init.normal_(parameter, std=1 / (2 * channels))
            elif name.endswith("weight"):
                nn.init.kaiming_normal_(parameter)

    def forward(self, x: Tensor, states: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        new_states = []
        for layer, (conv, mixer) in enumerate(zip(self.convs, self.mixers, strict=True)):
            x = mixer(conv(x).relu_())
            x = (x + self.memory[layer] * states[layer] if states else x).relu_()
            new_states.append(x)
        return self.head(x), new_states


@MODELS.register("cirim")
class CIRIM(nn.Module):
    """In ATOMMIC's form: the image and the states carry over from cascade to cascade."""

    def __init__(self, cascades: int = 5, steps: int = 8, hidden_channels: int = 128) -> None:
        super().__init__()
        require_positive(cascades=cascades, steps=steps, hidden_channels=hidden_channels)
        self.steps = steps
        self.cells = nn.ModuleList(IndRNN(hidden_channels) for _ in range(cascades))
        self.weights = tuple(a * b / (cascades * steps) for a in ramp(cascades) for b in ramp(steps))

    def forward(self, y: Measurement) -> Estimate:
        x = y.adjoint(y.kspace)
        state = None
        iterates = []
        for cell in self.cells:
            for _ in range(self.steps):
                update, state = cell(to_channels(x, y.gradient(x)), state)
                x = x + to_complex(update, x)
                iterates.append(x)
        return Estimate(tuple(iterates), weights=self.weights)
