"""PromptMR (Xin et al., 2023, arXiv:2309.13839), with the options of PromptMR+ (Xin et al., ECCV 2024)."""

import torch
from torch import Tensor, nn

from recon.coils.maps import normalise
from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.prompt_unet import History, PromptUNet
from recon.physics import Measurement, fftc, ifftc
from recon.physics.measurement import calibration_of, in_frames
from recon.physics.tiling import join, split
from recon.structures import Estimate, Needs

TIME = 2  # The frames along this axis become channels of the networks.
WIDE_INPUTS = 5


class Cascade(nn.Module):
    """VarNet's step. A `wide` one also reads Aᴴk, a latent image from the last cascade, and the start."""

    def __init__(self, net: PromptUNet, wide: bool) -> None:
        super().__init__()
        self.net = net
        self.wide = wide
        self.eta = nn.Parameter(torch.ones(1))

    def forward(
        self, v: Tensor, latent: Tensor | None, past: History, y: Measurement
    ) -> tuple[Tensor, Tensor, History]:
        x = y.combine(v)
        residual = y.residual(v)
        inputs = [x] * (WIDE_INPUTS if self.wide else 1)
        if self.wide and latent is not None:
            start = y.adjoint(y.kspace)
            gradient = y.combine(residual)
            inputs = [x, start + gradient, latent, start, gradient]
        channels, past = self.net(to_channels(*inputs, dim=TIME), past)
        outputs = to_complex(channels, x, dim=TIME).chunk(len(inputs), TIME)
        return v - self.eta * residual - y.expand(outputs[0]), outputs[len(outputs) // 2], past


@MODELS.register("promptmr")
class PromptMR(nn.Module):
    """Reconstructs each slice or frame along with its neighbours, `adjacent` in all.

    PromptMR+ is `wide_input`, `joint_maps`, and a `history` of 11 cascades.
    """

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
        self.needs = Needs(input="calibration", adjacent=adjacent)
        self.adjacent = adjacent
        self.joint_maps = joint_maps
        slope = nn.PReLU()  # Nearly all blocks share it.
        self.map_net = PromptUNet(2 * adjacent if joint_maps else 2, map_channels, slope, attention)
        inputs = 2 * adjacent * (WIDE_INPUTS if wide_input else 1)
        self.cascades = nn.ModuleList(
            Cascade(PromptUNet(inputs, channels, slope, attention, history), wide_input) for _ in range(cascades)
        )

    def _maps(self, calibration: Tensor) -> Tensor:
        coils = ifftc(calibration)
        images = coils if self.joint_maps else coils.flatten(1, 2)[:, :, None]
        pieces = split(to_channels(images, dim=TIME), 0, growth=12)
        channels = join((self.map_net(piece)[0] for piece in pieces), 0)
        return normalise(to_complex(channels, images, dim=TIME).reshape(coils.shape)[:, None])

    def _around(self, y: Measurement, frame: int) -> tuple[Tensor, Tensor]:
        """The coil images and the maps of a frame and its neighbours. Time wraps around."""
        frames = torch.arange(self.adjacent, device=y.kspace.device) + frame - self.adjacent // 2

        def take(x: Tensor) -> Tensor:
            return x.index_select(-3, frames % x.shape[-3])

        maps = self._maps(take(calibration_of(y))) if y.maps is None else take(y.maps)
        y = in_frames(y, take).with_maps(maps)
        v = y.coil_images
        latent = None
        past: History = [[], [], []]
        for cascade in self.cascades:
            v, latent, past = cascade(v, latent, past, y)
        return v, maps

    def forward(self, y: Measurement) -> Estimate:
        middle = self.adjacent // 2
        if y.neighbours:
            v, maps = self._around(y, middle)
            return Estimate((v,), kspace=fftc(v), maps=maps)
        images_of_frames, maps_of_frames = [], []
        for frame in range(y.kspace.shape[TIME]):
            v, maps = self._around(y, frame)
            # A view would keep the neighbours in memory too.
            images_of_frames.append(v.select(-3, middle).clone())
            maps_of_frames.append(maps.select(-3, middle).clone())
        v = torch.stack(images_of_frames, -3)
        return Estimate((v,), kspace=fftc(v), maps=torch.stack(maps_of_frames, -3))
