"""An unrolled network under two sets of ESPIRiT maps, which is the architecture of `pretrained`.

Each stage proposes an image and says, for every pixel, how far the data may move it. A few CG steps then do so.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import MODELS, require_positive
from recon.models.classical import conjugate_gradient
from recon.physics import Measurement, fftc, nonzero, rss
from recon.structures import Estimate

SETS = 2
MEMORY = 8  # feature maps that pass from stage to stage
KNOTS = 24  # along each axis, for the correction of the maps
STIFFNESS = 0.1  # the weight of a proposal that is half trusted, against the data's 1


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Proposer(nn.Module):
    """A light U-Net that all stages share. Each stage has its own gains on the channels."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, stages: int) -> None:
        super().__init__()
        widths = [channels, 2 * channels, 3 * channels]
        self.stem, self.head = _conv(inputs, channels), _conv(channels, outputs)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in zip(widths, widths[1:], strict=False))
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in zip(widths, widths[1:], strict=False))
        self.blocks = nn.ModuleList(nn.Sequential(_conv(w, w), nn.ReLU(True), _conv(w, w)) for w in widths)
        self.gains = nn.ParameterList(torch.ones(stages, w) for w in widths)
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _level(self, x: Tensor, level: int, stage: int) -> Tensor:
        if level < len(self.down):
            x = x + self.up[level](self._level(self.down[level](x), level + 1, stage))
        return x + self.blocks[level](x * self.gains[level][stage, :, None, None])

    def forward(self, x: Tensor, stage: int) -> Tensor:
        rows, columns = x.shape[-2:]
        x = F.pad(x, (0, -columns % 4, 0, -rows % 4)) if rows % 4 or columns % 4 else x
        return self.head(self._level(self.stem(x).relu_(), 0, stage))[..., :rows, :columns]


def _planes(x: Tensor) -> Tensor:
    """[batch, channel, time, H, W] as real [batch × time, H, W, channel]."""
    x = x.permute(0, 2, 3, 4, 1).flatten(0, 1)
    return torch.view_as_real(x).flatten(3) if x.is_complex() else x


def _pairs(planes: Tensor, like: Tensor) -> Tensor:
    """The inverse of `_planes` for complex images, but with the real and imaginary parts on a last axis."""
    return planes.unflatten(0, (len(like), -1)).unflatten(-1, (-1, 2)).permute(0, 4, 1, 2, 3, 5).contiguous()


def _local_mean(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.complex(_local_mean(x.real), _local_mean(x.imag))
    planes = x.flatten(0, 2)[None].contiguous(memory_format=torch.channels_last)
    return F.avg_pool2d(F.avg_pool2d(planes, 5, 1, 2), 3, 1, 1).reshape(x.shape)


def _smooth(x: Tensor) -> Tensor:
    """A Gaussian blur over a sixteenth of each axis."""
    for _ in range(2):
        pixels, knots = (torch.linspace(0, KNOTS, n, device=x.device) for n in (x.shape[-1], KNOTS))
        distance = pixels[:, None] - knots
        basis = (torch.exp(-distance.square() / 2.25) * (distance.abs() < 6)).to(x.dtype)
        x = (x @ basis @ basis.T * (KNOTS / 7 / len(pixels))).mT
    return x


def _misfit(y: Measurement, coil_images: Tensor) -> Tensor:
    return y.coil_images - y.project(coil_images)


@torch.no_grad()
def _corrected_maps(y: Measurement, x: Tensor) -> Tensor:
    """A smooth step of the maps towards the data (JSENSE; Ying and Sheng, 2007). It mends a small calibration."""
    assert y.maps is not None
    step = _smooth(_misfit(y, y.expand(x))[:, None] * x.conj()[:, :, None])
    maps = y.maps + 2 * step / (_smooth(rss(x).square()) + 0.01)[:, None, None]
    return maps / rss(maps, 2).clamp(min=1)[:, :, None]


def _fit(y: Measurement, z: Tensor, phase: Tensor, freedom: Tensor, steps: int) -> Tensor:
    """z + W u for the u that minimises ‖A(z + W u) − y‖² + STIFFNESS (1 − W²) u².

    W scales the parts of u along and across `phase` by `freedom`, which also preconditions the solve.
    """
    stiffness, back = STIFFNESS * (1 - freedom.square()) + 1e-3, phase.conj().resolve_conj()

    def spread(u: Tensor) -> Tensor:
        return torch.view_as_complex(freedom * u) * phase

    def gather(x: Tensor) -> Tensor:
        return freedom * torch.view_as_real(x * back)

    u = conjugate_gradient(lambda u: gather(y.normal(spread(u))) + stiffness * u, gather(-y.gradient(z)), steps)
    return z + spread(u)


@MODELS.register("espirit_net")
class EspiritNet(nn.Module):
    """The acquired samples stay as they are, so full sampling gives the RSS image itself."""

    needs = "espirit"

    def __init__(self, stages: int = 7, channels: int = 24, cg_steps: int = 4) -> None:
        super().__init__()
        require_positive(stages=stages, channels=channels, cg_steps=cg_steps)
        self.stages, self.cg_steps = stages, cg_steps
        self.proposer = Proposer(5 * SETS + 2 + MEMORY, 4 * SETS + MEMORY, channels, stages)
        self.finish = nn.Sequential(_conv(4 + MEMORY, channels), nn.ReLU(True), _conv(channels, 2))
        nn.init.zeros_(self.finish[-1].weight)  # type: ignore[arg-type]
        nn.init.zeros_(self.finish[-1].bias)  # type: ignore[arg-type]

    def forward(self, y: Measurement) -> Estimate:
        assert y.maps is not None
        if not torch.is_grad_enabled() and not y.mask.is_meta and y.mask.all():  # it would come to the same, slowly
            return Estimate((y.coil_images,), kspace=y.kspace, maps=y.maps)
        y = y.with_maps(F.pad(y.maps, (0, 0) * 4 + (0, SETS - y.maps.shape[1])))
        acquired = y.mask.float().mean((-2, -1), keepdim=True).clamp(min=1e-3)
        x = z = conjugate_gradient(lambda x: y.normal(x) + 0.02 * x, y.adjoint(y.kspace), 2 * self.cg_steps)
        memory = x.real.new_zeros(*_planes(x).shape[:-1], MEMORY)
        for stage in range(self.stages):
            with torch.no_grad():
                if stage in (0, 2, 4):
                    y = y.with_maps(maps := _corrected_maps(y, x))
                    noise = _local_mean(rss(_misfit(y, y.expand(x)))[:, None]) / acquired.sqrt()
                    context = _planes(torch.cat([rss(maps, 2), (30 * noise).log1p(), acquired.expand_as(noise)], 1))
                phase = nonzero(_local_mean(x).sgn())  # without its local phase, an image is nearly real
            inputs = torch.cat([_planes(x * phase.conj()), _planes(4 * (x - z) * phase.conj()), context, memory], -1)
            outputs = self.proposer(inputs.permute(0, 3, 1, 2), stage).permute(0, 2, 3, 1).float()
            update, freedom, memory = outputs.split([2 * SETS, 2 * SETS, MEMORY], -1)
            z = x + torch.view_as_complex(_pairs(update, x)) * phase / 4
            x = _fit(y, z, phase, (2 * _pairs(freedom, x) + 1).sigmoid(), self.cg_steps)

        # The noise of the missing samples cannot be known, but its power, which an RSS image holds, can.
        modelled = y.expand(x)
        misfit = _misfit(y, modelled)
        coil_images = modelled + misfit
        image, noise = rss(coil_images)[:, None], _local_mean(rss(misfit)[:, None]).detach() / acquired.sqrt()
        inputs = torch.cat([_planes(torch.cat([image, 10 * noise], 1)), context[..., SETS:], memory], -1)
        gain, offset = _pairs(self.finish(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float(), x).unbind(-1)
        floor = (1 - acquired).sqrt() * noise * (1 + gain)
        image = rss(torch.cat([image, floor], 1))[:, None] + (1 - acquired) * offset / 10
        return Estimate((image.relu(),), kspace=fftc(coil_images), maps=y.maps)
