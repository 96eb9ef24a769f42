"""PromptMR (Xin et al., 2023, arXiv:2309.13839), with the options of PromptMR+ (Xin et al., ECCV 2024)."""

import torch
from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.base import MODELS, require_positive
from recon.models.blocks.prompt_unet import History, PromptUNet
from recon.physics import Measurement, fftc, ifftc
from recon.structures import Estimate
from recon.tiling import join, split


def _stacked(*images: Tensor) -> Tensor:
    """[batch, set or coil, time, H, W] images as [N, channels, H, W], with the frames among the channels."""
    return torch.view_as_real(torch.cat(images, 2).flatten(0, 1).movedim(1, -1)).flatten(3).movedim(-1, 1)


def _unstacked(channels: Tensor, like: Tensor) -> tuple[Tensor, ...]:
    images = torch.view_as_complex(channels.movedim(1, -1).unflatten(3, (-1, 2)).contiguous())
    return images.movedim(-1, 1).unflatten(0, like.shape[:2]).split(like.shape[2], 2)


class Cascade(nn.Module):
    """VarNet's step. A `wide` one also reads Aᴴk, a latent image from the last cascade, and the start."""

    def __init__(self, net: PromptUNet, wide: bool) -> None:
        super().__init__()
        self.net, self.wide, self.eta = net, wide, nn.Parameter(torch.ones(1))

    def forward(
        self, v: Tensor, latent: Tensor | None, past: History, y: Measurement
    ) -> tuple[Tensor, Tensor, History]:
        x, start, seen = y.combine(v), y.adjoint(y.kspace), y.project(v)
        inputs = [x] * (5 if self.wide else 1)
        if self.wide and latent is not None:
            inputs = [x, q := y.combine(seen), latent, start, q - start]
        channels, past = self.net(_stacked(*inputs), past)
        outputs = _unstacked(channels, x)
        return v - self.eta * (seen - y.coil_images) - y.expand(outputs[0]), outputs[len(outputs) // 2], past


@MODELS.register("promptmr")
class PromptMR(nn.Module):
    """Reconstructs each slice or frame along with its neighbours, `adjacent` in all.

    PromptMR+ is `wide_input`, `joint_maps`, and a `history` of 11 cascades.
    """

    needs = "calibration"

    def __init__(
        self,
        cascades: int = 12,
        adjacent: int = 5,
        channels: int = 48,
        map_channels: int = 24,
        attention: bool = True,
        wide_input: bool = False,
        history: int = 0,
        joint_maps: bool = False,
    ) -> None:
        super().__init__()
        require_positive(cascades=cascades, adjacent=adjacent, history=history or 1)
        if adjacent % 2 == 0 or min(channels, map_channels) < 2:
            raise ValueError("adjacent must be odd, and channels and map_channels at least 2")
        self.adjacent, self.joint_maps, slope = adjacent, joint_maps, nn.PReLU()
        self.map_net = PromptUNet(2 * adjacent if joint_maps else 2, map_channels, slope, attention)
        inputs = 2 * adjacent * (5 if wide_input else 1)
        self.cascades = nn.ModuleList(
            Cascade(PromptUNet(inputs, channels, slope, attention, history), wide_input) for _ in range(cascades)
        )

    def _maps(self, calibration: Tensor) -> Tensor:
        coils = ifftc(calibration)
        images = coils if self.joint_maps else coils.flatten(1, 2)[:, :, None]
        channels = join((self.map_net(piece)[0] for piece in split(_stacked(images), 0, growth=12)), 0)
        return normalise(_unstacked(channels, images)[0].reshape(coils.shape)[:, None])

    def _around(self, y: Measurement, frame: int) -> tuple[Tensor, Tensor]:
        """The coil images and the maps of a frame and its neighbours. Time wraps around."""
        frames = torch.arange(self.adjacent, device=y.kspace.device) + frame - self.adjacent // 2

        def take(x: Tensor) -> Tensor:
            return x.index_select(-3, frames % x.shape[-3])

        assert y.calibration is not None
        maps = self._maps(take(y.calibration)) if y.maps is None else take(y.maps)
        y = Measurement(take(y.kspace), take(y.mask), None, maps)
        v, latent, past = y.coil_images, None, [[], [], []]  # type: ignore[var-annotated]
        for cascade in self.cascades:
            v, latent, past = cascade(v, latent, past, y)
        return v, maps

    def forward(self, y: Measurement) -> Estimate:
        middle = self.adjacent // 2
        if y.neighbours:
            v, maps = self._around(y, middle)
        else:
            results = ([x[..., middle, :, :].clone() for x in self._around(y, t)] for t in range(y.kspace.shape[2]))
            v, maps = (torch.stack(parts, -3) for parts in zip(*results, strict=True))
        return Estimate((v,), kspace=fftc(v), maps=maps)
