"""The recurrent cell of the RIM, and its learned initial state."""

from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import require_positive
from recon.tiling import bands, convolve, join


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
        """The next state. Both are [N, channels, H, W], and None is a state of zero."""
        f = _pixels(features)
        if state is None:  # the same equations without their terms in s: a third of the work
            n = f.shape[1]
            update = F.linear(f, self.gates.weight[:n, :n], self.gates.bias[:n]).sigmoid_()
            s = update * F.linear(f, self.candidate.weight[:, :n], self.candidate.bias).tanh_()
        else:
            s = _pixels(state).to(f.dtype)
            update, reset = _on_both(self.gates, f, s).sigmoid_().chunk(2, 1)
            s = torch.lerp(s, _on_both(self.candidate, f, reset * s).tanh_(), update)
        return s.unflatten(0, (-1, *features.shape[2:])).permute(0, 3, 1, 2)


def _pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _on_both(linear: nn.Linear, a: Tensor, b: Tensor) -> Tensor:
    """`linear([a, b])`, without making the concatenation or keeping it for the backward pass."""
    for_a, for_b = linear.weight.T.chunk(2)
    return torch.addmm(linear.bias, a, for_a).addmm_(b, for_b.to(b.dtype))


class ConvGRU(nn.Module):
    """`layers` pairs of a convolution and a GRU, then a convolution to the output."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, layers: int) -> None:
        super().__init__()
        require_positive(hidden_channels=channels, layers=layers)
        self.channels = channels
        widths = [inputs, *[channels] * layers, outputs]
        self.convs = nn.ModuleList(
            _conv(widths[i], widths[i + 1], 5 if i == 0 else 3, 2 if i == 1 else 1) for i in range(layers + 1)
        )
        self.grus = nn.ModuleList(PixelGRU(channels) for _ in range(layers))

    def forward(self, image: Tensor, states: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        """The output and the next states. With None, they start at zero."""
        x, new_states = bands(image, self.channels), []
        for layer, gru in enumerate(self.grus):
            features = convolve(self.convs[layer], x, relu=layer > 0)
            before = bands(states[layer], self.channels) if states else ()
            new_states.append(join((gru(f.relu_(), s) for f, s in zip_longest(features, before)), 2))
            x = bands(new_states[-1], self.channels)
        return join(convolve(self.convs[-1], x, relu=True), 2), new_states


class InitialStates(nn.Module):
    """Predicts the first state of each layer from a two-channel image."""

    real_valued = True

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.channels = channels
        self.convs = nn.ModuleList([_conv(2, 32, 3), _conv(32, 32, 3), _conv(32, 64, 3, 2), _conv(64, 64, 3, 4)])
        self.heads = nn.ModuleList(nn.Conv2d(64, channels, 1) for _ in range(layers))

    def forward(self, image: Tensor) -> list[Tensor]:
        x = bands(image, self.channels)
        for conv in self.convs:
            x = [band.relu_() for band in convolve(conv, x)]
        return [join(map(head, x), 2).relu() for head in self.heads]
