"""The interchangeable networks inside the unrolled models, and how complex images pass through them."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from recon.errors import ReconError, suggest
from recon.models.base import require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.didn import DIDN
from recon.models.blocks.mwcnn import MWCNN
from recon.models.blocks.resnet import ResNet, Stack
from recon.models.blocks.transformer import Transformer
from recon.models.blocks.unet import NormUNet, PlainUNet, UNet
from recon.models.blocks.unet_3d import TemporalNormUNet, TemporalUNet, UNet3D
from recon.physics.tiling import join, split

TILES_AT_ONCE = 4  # of a U-Net's first level. With fewer, its deeper levels would be mostly overhead.
Denoiser = Literal[
    "unet",
    "norm_unet",
    "plain_unet",
    "transformer",
    "resnet",
    "didn",
    "mwcnn",
    "stack",
    "bn_stack",
    "unet_3d",
    "temporal_unet",
    "temporal_norm_unet",
]
# Each with its usual depth: poolings, blocks, levels or layers.
DENOISERS: dict[str, tuple[Callable[[int, int, int, int], nn.Module], int]] = {
    "unet": (UNet, 4),
    "norm_unet": (NormUNet, 4),
    "plain_unet": (PlainUNet, 3),
    "transformer": (Transformer, 4),
    "resnet": (ResNet, 15),
    "didn": (DIDN, 6),
    "mwcnn": (MWCNN, 4),
    "stack": (Stack, 15),
    "bn_stack": (partial(Stack, batch_norm=True), 5),
    "unet_3d": (UNet3D, 4),
    "temporal_unet": (TemporalUNet, 4),
    "temporal_norm_unet": (TemporalNormUNet, 4),
}


def denoiser(name: Denoiser, inputs: int = 2, outputs: int = 2, channels: int = 32, depth: int = 0) -> nn.Module:
    """A network from [N, inputs, H, W] to [N, outputs, H, W], for images of any size. `denoise` runs it on images.

    `name` is unet, norm_unet, plain_unet, transformer, resnet, didn, mwcnn, stack or bn_stack; or, with an axis of time
    before H, unet_3d, temporal_unet or temporal_norm_unet; or a class that takes the other four arguments. `channels`
    is the width of its first level. `depth` counts its poolings, blocks or layers, and 0 is the usual number.
    """
    if callable(name):
        return name(inputs, outputs, channels, depth)
    if name not in DENOISERS:
        raise ReconError(f"unknown denoiser {name!r}; {suggest(name, DENOISERS)}")
    build, usual_depth = DENOISERS[name]
    depth = depth or usual_depth
    require_positive(channels=channels, depth=depth)
    if "norm_unet" in name and inputs % 2:
        raise ReconError(f"{name} needs an even number of input channels, but here there are {inputs}")
    net = build(inputs, outputs, channels, depth)
    return net if isinstance(net, UNet) else net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


network = denoiser  # The models use this name, for their option `denoiser` hides the other.


def networks(count: int, name: Denoiser, inputs: int, outputs: int, channels: int, depth: int = 0) -> nn.ModuleList:
    require_positive(steps=count)
    return nn.ModuleList(network(name, inputs, outputs, channels, depth) for _ in range(count))


def has_three_axes(net: nn.Module) -> bool:
    """Whether it takes [N, channels, time, H, W], which it tells by a `stride` of three numbers."""
    stride = getattr(net, "stride", ())
    return isinstance(stride, tuple) and len(stride) == 3


def denoise_all(net: nn.Module, *images: Tensor) -> tuple[Tensor, ...]:
    """Like `denoise`, for a network that returns several images."""
    channels = to_channels(*images, axes=3 if has_three_axes(net) else 2)
    # Only the U-Nets can be tiled, for batch normalisation must see all the images together.
    pieces = (
        split(channels, 0, growth=net.width / channels.shape[1] / TILES_AT_ONCE)
        if isinstance(net, UNet)
        else [channels]
    )
    outputs = join(map(net, pieces), 0)
    return tuple(to_complex(pair, images[0]) for pair in outputs.split(2, 1))


def denoise(net: nn.Module, *images: Tensor) -> Tensor:
    """Runs a network on [batch, set or coil, time, H, W] images of one shape, each set or coil on its own.

    A complex image is two of its input channels, and a real image one. Its two output channels come back as a complex64
    image of the same shape, in any precision.
    """
    return denoise_all(net, *images)[0]
