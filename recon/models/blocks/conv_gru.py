"""The recurrent cell of the RIM, and its learned initial state."""

from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import require_positive
from recon.physics import tiling
from recon.physics.tiling import Bands, bands, convolve, join

INITIALISER = ((2, 32, 1), (32, 32, 1), (32, 64, 2), (64, 64, 4))  # inputs, outputs and dilation of each layer
States = list[Bands]  # one for each layer


class ReplicateConv(nn.Conv2d):
    """It keeps the size by repeating the edges, in a way that also compiles."""

    def __init__(self, inputs: int, outputs: int, size: int, dilation: int = 1, bias: bool = True) -> None:
        reach = dilation * (size // 2)
        super().__init__(inputs, outputs, size, padding=reach, dilation=dilation, bias=bias, padding_mode="replicate")

    def forward(self, x: Tensor) -> Tensor:
        reach = int(self.padding[0])
        return F.conv2d(tiling.replicate(x, reach), self.weight, self.bias, dilation=self.dilation)


def replicate_conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Conv2d:
    conv = ReplicateConv(inputs, outputs, size, dilation)
    return conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class PixelGRU(nn.Module):
    """A GRU at every pixel."""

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
        if tiling.is_tuned_for(features):
            return self._by_matrix_products(features, state)
        return self._by_convolutions(features, state)

    def _by_convolutions(self, features: Tensor, state: Tensor | None) -> Tensor:
        """torch lets a GPU's convolutions use TF32, where matrix products may not unless they are told."""
        state = torch.zeros_like(features) if state is None else state.to(features.dtype)
        update, reset = _pointwise(self.gates, features, state).sigmoid_().chunk(2, 1)
        candidate = _pointwise(self.candidate, features, reset * state).tanh_()
        return torch.lerp(state, candidate, update)

    def _by_matrix_products(self, features: Tensor, state: Tensor | None) -> Tensor:
        """The 1×1 convolutions become products with [pixel, channel] rows."""
        f = _pixels(features)
        if state is None:  # Without their terms in s, the same equations are a third of the work.
            n = f.shape[1]
            update = F.linear(f, self.gates.weight[:n, :n], self.gates.bias[:n]).sigmoid_()
            s = update * F.linear(f, self.candidate.weight[:, :n], self.candidate.bias).tanh_()
        else:
            s = _pixels(state).to(f.dtype)
            update, reset = _on_both(self.gates, f, s).sigmoid_().chunk(2, 1)
            s = torch.lerp(s, _tanh_(_on_both(self.candidate, f, reset * s)), update)
        return s.unflatten(0, (-1, *features.shape[2:])).permute(0, 3, 1, 2)


def _pointwise(linear: nn.Linear, a: Tensor, b: Tensor) -> Tensor:
    return F.conv2d(torch.cat([a, b], 1), linear.weight[:, :, None, None], linear.bias)


def _tanh_(x: Tensor) -> Tensor:
    """By way of the sigmoid, which on a CPU can be four times as fast. Half precision would lose the small values."""
    return x.tanh_() if x.requires_grad or x.dtype != torch.float32 else x.mul_(2).sigmoid_().mul_(2).sub_(1)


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
            replicate_conv(widths[i], widths[i + 1], 5 if i == 0 else 3, 2 if i == 1 else 1) for i in range(layers + 1)
        )
        self.grus = nn.ModuleList(PixelGRU(channels) for _ in range(layers))

    def forward(self, image: Tensor, states: States | None) -> tuple[Tensor, States]:
        """The output and the next states. With None, they start at zero."""
        x = bands(image, self.channels)
        new_states: States = []
        for layer, gru in enumerate(self.grus):
            features = convolve(self.convs[layer], x, relu=layer > 0)
            x = [gru(f.relu_(), s) for f, s in zip_longest(features, states[layer] if states else ())]
            new_states.append(x)
        return join(convolve(self.convs[-1], x, relu=True), 2), new_states


class InitialStates(nn.Module):
    """Predicts the first state of each layer from a two-channel image, through its last `scales` feature maps."""

    real_valued = True

    def __init__(self, channels: int, layers: int, scales: int = 1) -> None:
        super().__init__()
        self.channels = channels
        self.scales = scales
        self.convs = nn.ModuleList(replicate_conv(i, o, 3, dilation) for i, o, dilation in INITIALISER)
        width = sum(outputs for _, outputs, _ in INITIALISER[-scales:])
        self.heads = nn.ModuleList(nn.Conv2d(width, channels, 1) for _ in range(layers))

    def forward(self, image: Tensor) -> States:
        features = [bands(image, self.channels)]
        for conv in self.convs:
            features = [*features, [band.relu_() for band in convolve(conv, features[-1])]][-self.scales :]
        x = [join(band, 1) for band in zip(*features, strict=True)]
        return [[head(band).relu() for band in x] for head in self.heads]
