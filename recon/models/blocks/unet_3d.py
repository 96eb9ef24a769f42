"""U-Nets over [N, channels, time, H, W], for dynamic data."""

from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.unet import NormUNet, UNet, normalise_and_activate


class UNet3D(UNet):
    """DIRECT's form: time is pooled and normalised like the other two axes."""

    stride: tuple[int, ...] = (2, 2, 2)

    @staticmethod
    def activate(x: Tensor) -> Tensor:
        return normalise_and_activate(x.flatten(2, 3)).unflatten(2, x.shape[2:4])

    def conv(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Conv3d(inputs, outputs, 3, padding=1, bias=False)

    def transposed_conv(self, inputs: int, outputs: int) -> nn.Module:
        return nn.ConvTranspose3d(inputs, outputs, self.stride, self.stride, bias=False)  # type: ignore[arg-type]

    def pool(self, x: Tensor) -> Tensor:
        return F.avg_pool3d(x.float(), self.stride).to(x.dtype)  # the CPU has none for half precision


class TemporalUNet(UNet3D):
    """Frames meet in the convolutions alone, so the weights of a 2-D U-Net can be inflated into it."""

    stride = (1, 2, 2)

    @staticmethod
    def activate(x: Tensor) -> Tensor:
        return normalise_and_activate(x.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(x), -1)).transpose(1, 2)


class TemporalNormUNet(NormUNet, TemporalUNet):
    """Each frame is standardised on its own."""
