"""The U-Net (Ronneberger et al., MICCAI 2015) in fastMRI's form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import require_positive
from recon.physics import tiling
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PLANE

NORM_EPSILON = 1e-5  # This is torch's default, which the peers' weights were trained with.
LEAK = 0.2


def normalise_and_activate(x: Tensor) -> Tensor:
    """Instance normalisation, then a leaky ReLU."""
    if tiling.is_tuned_for(x):
        return _in_lines(x)
    return F.leaky_relu_(_normalised(x), LEAK)


def _normalised(x: Tensor) -> Tensor:
    """In few kernels, and in the layout that it has. torch's instance_norm returns the channels first."""
    has_pixels = x.shape[2:].numel() > 1  # torch's own layers refuse a single one.
    if has_pixels and len(x) == 1:
        return F.batch_norm(x, None, None, training=True, eps=NORM_EPSILON)
    if has_pixels and x.is_contiguous():
        return F.instance_norm(x, eps=NORM_EPSILON)
    variance, mean = torch.var_mean(x.float(), PLANE, correction=0, keepdim=True)
    return ((x - mean) * (variance + NORM_EPSILON).rsqrt()).to(x.dtype)


def _in_lines(x: Tensor) -> Tensor:
    """The same in more operations, which on a CPU cost less than the two reorderings of torch's instance_norm.

    Its group_norm loses digits in this layout.
    """
    lines = _lines(x)
    reusable = None if lines.requires_grad else lines  # Without gradients, all of it happens in place.
    lines = torch.sub(lines, _along(lines, _means(lines, x.shape[1])), out=reusable)
    gains = (_mean_squares(lines, x.shape[1]) + NORM_EPSILON).rsqrt()
    lines = torch.mul(lines, _along(lines, gains), out=reusable)
    return _images(F.leaky_relu_(lines, LEAK), x.shape[1]).to(x.dtype)


def _lines(x: Tensor) -> Tensor:
    """[N, C, H, W] as [N, H, W × C], in at least float32. Whole lines vectorise, where a few channels do not."""
    return x.permute(0, 2, 3, 1).flatten(2).to(torch.promote_types(x.dtype, torch.float32))


def _images(lines: Tensor, channels: int) -> Tensor:
    return lines.unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


def _means(lines: Tensor, channels: int) -> Tensor:
    """[N, C]"""
    return lines.sum(1).view(len(lines), -1, channels).sum(1) * (channels / lines[0].numel())


def _mean_squares(lines: Tensor, channels: int) -> Tensor:
    first, *others = tiling.split(lines, 1)
    sums = first * first
    for piece in others:  # The sums stay in cache.
        sums[:, : piece.shape[1]].addcmul_(piece, piece)
    return _means(sums, channels) * (sums.shape[1] / lines.shape[1])


def _along(lines: Tensor, values: Tensor) -> Tensor:
    """[N, C] values, to broadcast against the lines."""
    return values[:, None].expand(-1, lines.shape[2] // values.shape[1], -1).reshape(len(lines), 1, -1)


def pad_around(x: Tensor, extra: Sequence[int]) -> tuple[Tensor, tuple[Any, ...]]:
    """Adds this many zeros to the last axes, the smaller half in front. Also returns the index that removes them."""
    sizes = x.shape[-len(extra) :]
    inside = (..., *(slice(n // 2, n // 2 + size) for n, size in zip(extra, sizes, strict=True)))
    if any(extra):
        x = F.pad(x, [side for n in reversed(extra) for side in (n // 2, n - n // 2)])
    return x, inside


def _grown_like(x: Tensor, skip: Tensor) -> Tensor:
    """Gives back the last row or column that pooling drops from an odd size."""
    if x.shape == skip.shape:
        return x
    missing = [wanted - size for wanted, size in zip(skip.shape[2:], x.shape[2:], strict=True)]
    return tiling.padded(x, [side for n in reversed(missing) for side in (0, n)], "reflect")


def _on_all(conv: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
    """`conv` of the inputs' channels together. On a CPU, fresh memory for two large ones costs more than the layer."""
    if len(inputs) == 1 or type(conv) is not nn.Conv2d or len(tiling.split(inputs[0], 2, growth=1 / 4)) == 1:
        return conv(tiling.join(inputs, 1))
    first, second = conv.weight.chunk(2, 1)
    return F.conv2d(inputs[0], first, conv.bias, padding=1).add_(F.conv2d(inputs[1], second, padding=1))


class UNet(nn.Module):
    """Maps [N, inputs, H, W] to [N, outputs, H, W], at any size. The width doubles with each pooling.

    Its variants override `stride`, the layers and the activation.
    """

    real_valued = True
    stride: tuple[int, ...] = (2, 2)
    activate = staticmethod(normalise_and_activate)

    def __init__(self, inputs: int, outputs: int, channels: int, pools: int, dropout: float = 0.0) -> None:
        super().__init__()
        require_positive(channels=channels, pools=pools)
        self.width = channels
        widths = [channels * 2**level for level in range(pools)]

        def block(inputs: int, outputs: int) -> nn.ModuleDict:
            return nn.ModuleDict({"first": self.conv(inputs, outputs), "second": self.conv(outputs, outputs)})

        self.down = nn.ModuleList(block(i, o) for i, o in zip([inputs, *widths], widths, strict=False))
        self.bottom = block(widths[-1], 2 * widths[-1])
        self.upsample = nn.ModuleList(self.transposed_conv(2 * w, w) for w in reversed(widths))
        self.up = nn.ModuleList(block(2 * w, w) for w in reversed(widths))
        is_flat = len(self.stride) == 2
        self.head = self.pointwise_conv(channels, outputs)
        self.dropout = (nn.Dropout2d if is_flat else nn.Dropout3d)(dropout)
        self.to(memory_format=torch.channels_last if is_flat else torch.channels_last_3d)  # type: ignore[call-overload]

    def conv(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

    def transposed_conv(self, inputs: int, outputs: int) -> nn.Module:
        return nn.ConvTranspose2d(inputs, outputs, 2, 2, bias=False)

    def pointwise_conv(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 1)

    def pool(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 2)

    def _block(self, block: Any, *inputs: Tensor) -> Tensor:
        x = self.dropout(self.activate(_on_all(block["first"], inputs)))
        return self.dropout(self.activate(block["second"](x)))

    def forward(self, x: Tensor) -> Tensor:
        least = [stride ** len(self.down) for stride in self.stride]
        x, inside = pad_around(x, [max(size - n, 0) for size, n in zip(least, x.shape[2:], strict=True)])
        skips = []
        for block in self.down:
            skips.append(self._block(block, x))
            x = self.pool(skips[-1])
        x = self._block(self.bottom, x)
        for upsample, block in zip(self.upsample, self.up, strict=True):
            skip = skips.pop()
            x = _grown_like(self.activate(upsample(x)), skip)
            x = self._block(block, x, skip)
        return self.head(x)[inside]


class NormUNet(UNet):
    """A U-Net between a standardisation of each half of the channels and its inverse. It pads to multiples of 16."""

    def forward(self, x: Tensor) -> Tensor:
        leading = x.movedim(1, -3).shape[:-3]  # Any frames count as further images.

        def as_planes(x: Tensor) -> Tensor:
            return x.movedim(1, -3).flatten(0, -4)

        def as_given(planes: Tensor) -> Tensor:
            return planes.unflatten(0, leading).movedim(-3, 1)

        standardised, mean, std = _standardised(as_planes(x))
        padded, inside = pad_around(as_given(standardised), [-n % 16 for n in x.shape[-2:]])
        result = as_planes(super().forward(padded)[inside])
        lines = _lines(result)
        mean, std = (_along(lines, each.repeat_interleave(result.shape[1] // 2, 1)) for each in (mean, std))
        return as_given(_images(torch.addcmul(mean, lines, std), result.shape[1]))


def _standardised(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns the [N, 2] mean and standard deviation of each half of the channels. torch's std_mean is slow."""
    channels = x.shape[1]
    count = x[0].numel() // 2
    lines = _lines(x)
    mean = _means(lines, channels).unflatten(1, (2, -1)).mean(2)
    lines = lines - _along(lines, mean.repeat_interleave(channels // 2, 1))
    variance = _mean_squares(lines, channels).unflatten(1, (2, -1)).mean(2) * (count / max(count - 1, 1))
    divisor = nonzero(variance).sqrt()
    lines = lines * _along(lines, divisor.reciprocal().repeat_interleave(channels // 2, 1))
    return _images(lines, channels), mean, torch.where(variance == 0, 0, divisor)


class PlainUNet(UNet):
    """A U-Net without normalisation, which so can tell how bright and how noisy its input is."""

    @staticmethod
    def activate(x: Tensor) -> Tensor:
        return F.silu(x)

    def conv(self, inputs: int, outputs: int) -> nn.Module:
        layer = nn.Conv2d(inputs, outputs, 3, padding=1)
        nn.init.kaiming_normal_(layer.weight)  # Under torch's default, the signal would fade from layer to layer.
        return layer
