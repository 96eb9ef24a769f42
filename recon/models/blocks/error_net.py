"""A network that tells how wrong an image is likely to be, from the signs that a reconstruction leaves."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.resnet import Stack, conv

FAINTEST = 3e-4  # Smaller differences all look alike. The image's brightness is near 1.
TYPICAL = 0.02
LEVELS = 4


def on_log_scale(size: Tensor) -> Tensor:
    """Errors span decades. This is 0 for a typical one, and −1 for one that is twenty times smaller."""
    return ((size + FAINTEST) / TYPICAL).log() / 3


class ErrorNet(nn.Module):
    """A U-Net at half the resolution, since the size of an error varies more slowly than the error itself."""

    real_valued = True

    def __init__(self, signs: int, features: int, channels: int = 24) -> None:
        super().__init__()
        self.stem = conv(2 * signs + features, channels)
        self.down = nn.ModuleList(Stack(channels, channels, channels, 2) for _ in range(LEVELS))
        self.up = nn.ModuleList(Stack(channels, channels, channels, 2) for _ in range(LEVELS - 1))
        self.head = nn.Conv2d(channels, 1, 1)
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, signs: Tensor, features: Tensor) -> Tensor:
        """From [N, signs, H, W] sizes of differences and other [N, features, H, W] to the [N, 1, H, W] error."""
        power = _halved(signs.square())
        along_rows = power.mean(-1, keepdim=True).expand_as(power)  # A row folds over onto itself.
        x = torch.cat([on_log_scale(power.sqrt()), on_log_scale(along_rows.sqrt()), _halved(features)], 1)
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        logarithm = _resized(self.head(self._level(x, 0)).float(), like=signs)
        return TYPICAL * logarithm.clamp(max=6).exp()

    def _level(self, x: Tensor, level: int) -> Tensor:
        x = x + self.down[level](x)
        if level + 1 == LEVELS:
            return x
        x = (x + _resized(self._level(_halved(x), level + 1), like=x)) / 2
        return x + self.up[level](x)


def _halved(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2, ceil_mode=True)


def _resized(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear")
