"""MultiDomainNet, from the 2020 fastMRI challenge (Muckley et al., arXiv:2012.06318)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recon.models.base import MODELS
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.denoisers import denoise
from recon.models.blocks.unet import UNet
from recon.physics import Measurement, fftc, ifftc
from recon.structures import Estimate


def _on_pairs(transform: Callable[..., Tensor], x: Tensor) -> Tensor:
    """Takes consecutive channels as the parts of complex images. They stay last in memory, which spares two copies."""
    images = to_complex(x, x, dim=1).movedim(1, -1)
    return to_channels(transform(images, dim=(1, 2)), dim=-1)


class BothDomains(nn.Module):
    """Half of the outputs come from a layer on the image, and half from one on its k-space."""

    def __init__(self, layer: Callable[[int, int], nn.Module], inputs: int, outputs: int) -> None:
        super().__init__()
        self.image = layer(inputs, outputs // 2)
        self.kspace = layer(inputs, outputs // 2)

    def forward(self, x: Tensor) -> Tensor:
        direct = self.image(x)
        through_kspace = _on_pairs(ifftc, self.kspace(_on_pairs(fftc, x)))
        return torch.cat([direct, through_kspace.to(direct.dtype)], 1)


class MultiDomainUNet(UNet):
    real_valued = False

    def conv(self, inputs: int, outputs: int) -> nn.Module:
        return BothDomains(super().conv, inputs, outputs)

    def transposed_conv(self, inputs: int, outputs: int) -> nn.Module:
        return BothDomains(super().transposed_conv, inputs, outputs)


@MODELS.register("multi_domain_net")
class MultiDomainNet(nn.Module):
    """Each coil's network sees the combined image, and what that image leaves unexplained of the coil's own."""

    def __init__(self, channels: int = 16, pools: int = 4, dropout: float = 0.0) -> None:
        super().__init__()
        if channels % 4:
            raise ValueError(f"channels must be a multiple of 4, not {channels}")
        self.net = MultiDomainUNet(4, 2, channels, pools, dropout)

    def forward(self, y: Measurement) -> Estimate:
        coil_images = y.coil_images
        x = y.adjoint(y.kspace)
        v = denoise(self.net, x[:, :1].expand_as(coil_images), coil_images - y.expand(x))
        return Estimate((v,), kspace=fftc(v))
