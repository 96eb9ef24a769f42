"""The two denoisers that stay at full resolution: a plain stack and a ResNet (He et al., CVPR 2016)."""

from torch import Tensor, nn


def conv(inputs: int, outputs: int, dilation: int = 1, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=bias)


class Stack(nn.Sequential):
    """`layers` convolutions with ReLUs between them."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, layers: int, batch_norm: bool = False) -> None:
        super().__init__()
        widths = [inputs, *[channels] * (layers - 1), outputs]
        for layer in range(layers):
            self.append(conv(widths[layer], widths[layer + 1], bias=not batch_norm))
            if batch_norm:
                self.append(nn.BatchNorm2d(widths[layer + 1], eps=1e-4))
            if layer + 1 < layers:
                self.append(nn.ReLU(True))


class ResNet(nn.Module):
    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.stem = conv(inputs, channels)
        self.branches = nn.ModuleList(Stack(channels, channels, channels, 2) for _ in range(blocks))
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in range(blocks))
        self.head = nn.Sequential(conv(channels, inputs), nn.Conv2d(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        v = features = self.stem(x)
        for branch, norm in zip(self.branches, self.norms, strict=True):
            v = norm(v + 0.1 * branch(v))
        return self.head(features + v)
