"""The multi-level wavelet CNN (Liu et al., 2018, arXiv:1805.07071)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.didn import cut_like, to_even
from recon.models.blocks.resnet import conv


def _butterfly(p: Tensor, q: Tensor, r: Tensor, s: Tensor) -> list[Tensor]:
    return [(p + q + r + s) / 2, (r + s - p - q) / 2, (q + s - p - r) / 2, (p + s - q - r) / 2]


def haar(x: Tensor) -> Tensor:
    return torch.cat(_butterfly(*(x[..., row::2, column::2] for column in (0, 1) for row in (0, 1))), 1)


def inverse_haar(x: Tensor) -> Tensor:
    a, b, c, d = x.chunk(4, 1)
    s, q, r, p = _butterfly(d, c, b, a)  # The transform is its own inverse, but for the order and two signs.
    return F.pixel_shuffle(torch.stack([p, q, r, s], 2).flatten(1, 2), 2)


def _chain(*convs: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(layer for each in convs for layer in (each, nn.ReLU(True))))


class MWCNN(nn.Module):
    """It ends in a ReLU, so a linear `head` follows."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, levels: int) -> None:
        super().__init__()
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        for level in range(levels):
            width = channels * 2**level
            dilations = (2, 3) if level + 1 == levels else (2, 1)
            outer = 2 * width if level else inputs
            self.down.append(_chain(conv(outer, width), *(conv(width, width, d) for d in dilations)))
            self.up.insert(0, _chain(*(conv(width, width, d) for d in sorted(dilations)[::-1]), conv(width, outer)))
        self.head = conv(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            v = down(haar(skips[-1]) if skips else to_even(x))
            skips.append(v if down is self.down[-1] else to_even(v))
        v = self.up[0](skips.pop())
        for up in self.up[1:]:
            v = up(cut_like(inverse_haar(v), skips[-1]) + skips.pop())
        return self.head(cut_like(v, x))
