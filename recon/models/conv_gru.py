"""The recurrent cell of the RIM, and its learned initial state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import require_positive
from recon.tiling import tiled


def _conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, padding_mode="replicate")
    return conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class PixelGRU(nn.Module):
    """A GRU at every pixel. Its 1×1 convolutions are matrix products on [pixel, channel] rows."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * channels, 2 * channels)  # update, then reset
        self.candidate = nn.Linear(2 * channels, channels)
        with torch.no_grad():
            for weight in (*self.gates.weight.chunk(2), self.candidate.weight):
                nn.init.orthogonal_(weight)
            self.gates.bias.zero_()[channels:] = -1
            self.candidate.bias.zero_()

    def forward(self, features: Tensor, state: Tensor | None) -> Tensor:
        """The next state, from features before their ReLU. Both are [N, channels, H, W]; None is a zero state."""
        pixels = [x.permute(0, 2, 3, 1).flatten(0, 2) for x in (features, state) if x is not None]
        state = tiled(self._step, *pixels)
        return state.unflatten(0, (-1, *features.shape[2:])).permute(0, 3, 1, 2)

    def _step(self, features: Tensor, state: Tensor | None = None) -> Tensor:
        f = features.relu()
        s = torch.zeros_like(f) if state is None else state.to(f.dtype)
        update, reset = self.gates(torch.cat([f, s], 1)).sigmoid_().chunk(2, 1)
        return torch.lerp(s, self.candidate(torch.cat([f, reset * s], 1)).tanh_(), update)


class ConvGRU(nn.Module):
    """`layers` pairs of a convolution and a GRU, then a convolution to the output."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, layers: int) -> None:
        super().__init__()
        require_positive(hidden_channels=channels, layers=layers)
        widths = [inputs, *[channels] * layers, outputs]
        self.convs = nn.ModuleList(
            _conv(widths[i], widths[i + 1], 5 if i == 0 else 3, 2 if i == 1 else 1) for i in range(layers + 1)
        )
        self.grus = nn.ModuleList(PixelGRU(channels) for _ in range(layers))

    def forward(self, x: Tensor, states: Sequence[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        new_states = []
        for layer, gru in enumerate(self.grus):
            new_states.append(gru(self.convs[layer](x), states[layer] if states else None))
            x = new_states[-1].relu()
        return self.convs[-1](x), new_states


class InitialStates(nn.Module):
    """Predicts the first state of each layer from a two-channel image."""

    real_valued = True

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([_conv(2, 32, 3), _conv(32, 32, 3), _conv(32, 64, 3, 2), _conv(64, 64, 3, 4)])
        self.heads = nn.ModuleList(nn.Conv2d(64, channels, 1) for _ in range(layers))

    def forward(self, x: Tensor) -> list[Tensor]:
        for conv in self.convs:
            x = F.relu(conv(x))
        return [F.relu(head(x)) for head in self.heads]
