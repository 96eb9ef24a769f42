"""The deep iterative down-up network (Yu et al., CVPR Workshops 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.resnet import conv

RECONSTRUCTION_LAYERS = 9


def to_even(x: Tensor) -> Tensor:
    rows, columns = x.shape[-2:]
    mode = "reflect" if min(rows, columns) > 1 else "replicate"
    return F.pad(x, (0, columns % 2, 0, rows % 2), mode) if rows % 2 or columns % 2 else x


def cut_like(x: Tensor, like: Tensor) -> Tensor:
    return x[..., : like.shape[-2], : like.shape[-1]]


def _layers(channels: int, count: int = 1) -> nn.Sequential:
    return nn.Sequential(*(layer for _ in range(count) for layer in (conv(channels, channels), nn.PReLU())))


def _up(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, 4 * outputs, 1), nn.PixelShuffle(2))


class DownUp(nn.Module):
    """A residual V over `levels` halvings."""

    def __init__(self, channels: int, levels: int, layers: int = 1) -> None:
        super().__init__()
        self.before = _layers(channels, layers)
        self.levels = levels
        if levels:
            self.down = conv(channels, 2 * channels, stride=2)
            self.inner = DownUp(2 * channels, levels - 1)
            self.up = _up(2 * channels, channels)
            self.merge = nn.Conv2d(2 * channels, channels, 1)
            self.after = _layers(channels, layers)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.before(x)
        if not self.levels:
            return x
        x = self.merge(torch.cat([x, cut_like(self.up(self.inner(self.down(x))), x)], 1))
        return x + self.after(x)


class DIDN(nn.Module):
    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(inputs, channels), nn.PReLU(), conv(channels, channels, stride=2))
        self.blocks = nn.ModuleList(nn.Sequential(DownUp(channels, 2, 2), _layers(channels)) for _ in range(blocks))
        self.shared = nn.Sequential(_layers(channels, RECONSTRUCTION_LAYERS - 1), conv(channels, channels))
        self.head = nn.Sequential(
            nn.Conv2d(blocks * channels, channels, 1),
            _layers(channels),
            _up(channels, channels),
            conv(channels, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        v = self.stem(x)
        results = []
        for block in self.blocks:
            v = v + cut_like(block(to_even(v)), v)
            results.append(v + self.shared(v))
        return cut_like(self.head(torch.cat(results, 1)), x)
