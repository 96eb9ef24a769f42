"""The interchangeable networks inside the unrolled models, and how complex images pass through them."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from recon.errors import ReconError
from recon.models.base import require_positive
from recon.models.blocks.didn import DIDN
from recon.models.blocks.mwcnn import MWCNN
from recon.models.blocks.resnet import ResNet, Stack
from recon.models.blocks.unet import NormUNet, UNet
from recon.models.blocks.unet_3d import TemporalNormUNet, TemporalUNet, UNet3D
from recon.tiling import join, split

Denoiser = Literal[
    "unet",
    "norm_unet",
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
    "resnet": (ResNet, 15),
    "didn": (DIDN, 6),
    "mwcnn": (MWCNN, 4),
    "stack": (Stack, 15),
    "bn_stack": (partial(Stack, batch_norm=True), 5),
    "unet_3d": (UNet3D, 4),
    "temporal_unet": (TemporalUNet, 4),
    "temporal_norm_unet": (TemporalNormUNet, 4),
}


def network(name: Denoiser, inputs: int, outputs: int, channels: int, depth: int = 0) -> nn.Module:
    """From `inputs` to `outputs` real channels. A depth of 0 is the usual one."""
    build, usual = DENOISERS[name]
    require_positive(channels=channels, depth=depth or usual)
    if "norm_unet" in name and inputs % 2:
        raise ReconError(f"{name} needs an even number of input channels, but here there are {inputs}")
    net = build(inputs, outputs, channels, depth or usual)
    return net if isinstance(net, UNet) else net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def networks(count: int, name: Denoiser, inputs: int, outputs: int, channels: int, depth: int = 0) -> nn.ModuleList:
    require_positive(steps=count)
    return nn.ModuleList(network(name, inputs, outputs, channels, depth) for _ in range(count))


def denoise_all(net: nn.Module, *images: Tensor) -> tuple[Tensor, ...]:
    """Runs a network on [batch, set or coil, time, H, W] images, each set or coil on its own.

    A complex image is two channels, and a real one is one. The results are complex64 in any precision.
    """
    parts = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x[..., None] for x in images]
    x = join(parts, -1).flatten(0, 1 if len(getattr(net, "stride", ())) == 3 else 2).movedim(-1, 1)
    pieces = split(x, 0, growth=4) if isinstance(net, UNet) else [x]  # batch normalisation must see them together
    channels = join(map(net, pieces), 0).movedim(1, -1).float()
    return tuple(torch.view_as_complex(pair.contiguous()).reshape(images[0].shape) for pair in channels.split(2, -1))


def denoise(net: nn.Module, *images: Tensor) -> Tensor:
    return denoise_all(net, *images)[0]
