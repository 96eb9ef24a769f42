"""U-Nets over [N, channels, time, H, W], for dynamic data."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.unet import NormUNet, UNet, normalise_and_activate


def _in_float32_on_cpu(convolve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Under the CPU's autocast, computes in float32 and only rounds the result.

    On processors with AVX-512 but no bf16 of their own, oneDNN emulates it, and 3-D networks then got gradients that
    were not finite.
    """
    if not x.is_cpu or not torch.is_autocast_enabled("cpu"):
        return convolve(x)
    with torch.autocast("cpu", enabled=False):
        result = convolve(x.float())
    return result.to(torch.get_autocast_dtype("cpu"))


class Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        return _in_float32_on_cpu(super().forward, x)


class ConvTranspose3d(nn.ConvTranspose3d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _in_float32_on_cpu(super().forward, x)


class UNet3D(UNet):
    """DIRECT's form: time is pooled and normalised like the other two axes."""

    stride: tuple[int, ...] = (2, 2, 2)

    @staticmethod
    def activate(x: Tensor) -> Tensor:
        return normalise_and_activate(x.flatten(2, 3)).unflatten(2, x.shape[2:4])

    def conv(self, inputs: int, outputs: int) -> nn.Module:
        return Conv3d(inputs, outputs, 3, padding=1, bias=False)

    def transposed_conv(self, inputs: int, outputs: int) -> nn.Module:
        return ConvTranspose3d(inputs, outputs, self.stride, self.stride, bias=False)  # type: ignore[arg-type]

    def pointwise_conv(self, inputs: int, outputs: int) -> nn.Module:
        return Conv3d(inputs, outputs, 1)

    def pool(self, x: Tensor) -> Tensor:
        return F.avg_pool3d(x.float(), self.stride).to(x.dtype)  # The CPU has none for half precision.


class TemporalUNet(UNet3D):
    """Frames meet in the convolutions alone, so the weights of a 2-D U-Net can be inflated into it."""

    stride = (1, 2, 2)

    @staticmethod
    def activate(x: Tensor) -> Tensor:
        frames = x.transpose(1, 2).flatten(0, 1)
        return normalise_and_activate(frames).unflatten(0, (len(x), -1)).transpose(1, 2)


class TemporalNormUNet(NormUNet, TemporalUNet):
    """Each frame is standardised on its own."""
