"""The U-Net (Ronneberger et al., MICCAI 2015) in fastMRI's form, and their image-domain baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import MODELS, require_positive
from recon.physics import Measurement, nonzero, rss
from recon.structures import Estimate


def _activate(x: Tensor) -> Tensor:
    """Instance normalisation, then a leaky ReLU, with the channels staying last in memory.

    torch's instance_norm reorders them, and its group_norm loses digits in this layout.
    """
    count, channels, rows, columns = x.shape

    def mean(lines: Tensor) -> Tensor:
        return lines.mean(1).view(count, columns, channels).mean(1).repeat(1, columns)[:, None]

    lines = x.permute(0, 2, 3, 1).reshape(count, rows, -1)  # whole lines vectorise, where a few channels do not
    lines = lines.to(torch.promote_types(x.dtype, torch.float32))
    reusable = None if lines.requires_grad else lines  # without gradients, all of it happens in place
    lines = torch.sub(lines, mean(lines), out=reusable)
    lines = F.leaky_relu_(torch.mul(lines, (mean(lines * lines) + 1e-5).rsqrt(), out=reusable), 0.2)
    return lines.view(count, rows, columns, channels).permute(0, 3, 1, 2).to(x.dtype)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, x: Tensor) -> Tensor:
        for conv in (self.first, self.second):
            x = self.dropout(_activate(conv(x)))
        return x


class UNet(nn.Module):
    """Maps [N, inputs, H, W] to [N, outputs, H, W], at any size. The width doubles with each pooling."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, pools: int, dropout: float = 0.0) -> None:
        super().__init__()
        require_positive(channels=channels, pools=pools)
        widths = [channels * 2**level for level in range(pools)]
        self.down = nn.ModuleList(Block(i, o, dropout) for i, o in zip([inputs, *widths], widths, strict=False))
        self.bottom = Block(widths[-1], 2 * widths[-1], dropout)
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2, bias=False) for w in reversed(widths))
        self.up = nn.ModuleList(Block(2 * w, w, dropout) for w in reversed(widths))
        self.head = nn.Conv2d(channels, outputs, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        least = 2 ** len(self.down)
        if min(rows, columns) < least:
            x = F.pad(x, (0, max(least - columns, 0), 0, max(least - rows, 0)))
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for upsample, block in zip(self.upsample, self.up, strict=True):
            x, skip = _activate(upsample(x)), skips.pop()
            if x.shape != skip.shape:
                x = F.pad(x, (0, skip.shape[-1] % 2, 0, skip.shape[-2] % 2), "reflect")
            x = block(torch.cat([x, skip], 1))
        return self.head(x)[..., :rows, :columns]


class NormUNet(UNet):
    """A U-Net between a standardisation of each half of the channels and its inverse. It pads to multiples of 16."""

    def forward(self, x: Tensor) -> Tensor:
        halves = x.unflatten(1, (2, -1))
        std, mean = torch.std_mean(halves, (2, 3, 4), keepdim=True)
        x = ((halves - mean) / nonzero(std)).flatten(1, 2)
        rows, columns = x.shape[-2:]
        top, left = -rows % 16 // 2, -columns % 16 // 2
        x = super().forward(F.pad(x, (left, -columns % 16 - left, top, -rows % 16 - top)))
        x = x[..., top : top + rows, left : left + columns]
        return (x.unflatten(1, (2, -1)) * std + mean).flatten(1, 2)


@MODELS.register("unet")
class ImageUNet(nn.Module):
    """Cleans the cropped zero-filled magnitude (Zbontar et al., 2018, arXiv:1811.08839)."""

    needs = "kspace"

    def __init__(self, channels: int = 32, pools: int = 4, dropout: float = 0.0) -> None:
        super().__init__()
        self.unet = UNet(1, 1, channels, pools, dropout)

    def forward(self, y: Measurement) -> Estimate:
        image = rss(y.coil_images)
        planes = y.crop(image).flatten(0, 1)[:, None]
        std, mean = torch.std_mean(planes, (2, 3), keepdim=True)
        planes = self.unet(((planes - mean) / (std + 1e-11)).clamp(-6, 6)) * std + mean
        result = torch.zeros_like(image)
        y.crop(result).copy_(planes.reshape(y.crop(image).shape))
        return Estimate((result[:, None],))
