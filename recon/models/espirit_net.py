"""An unrolled network under two sets of ESPIRiT maps, which is the architecture of `pretrained_v1`.

Each stage proposes an image and says, for every pixel, how far the data may move it. A few CG steps then do so.

The constants hold for data whose brightness is near 1. The shipped weights were trained with them, so a change to any
of them needs new weights.
"""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.filters import local_mean
from recon.models.blocks.resnet import conv
from recon.physics import Measurement, conjugate_gradient, fftc, rss
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import TIME
from recon.physics.measurement import is_complete, maps_of
from recon.stages.basic import espirit_maps
from recon.structures import Estimate, Needs

SETS = 2  # The second set of maps explains a body that folds over.
MEMORY = 8  # This many feature maps pass from stage to stage.
START_RIDGE = 0.02  # The first image is that of CG-SENSE, with its default weight.
LEAST_ACQUIRED = 1e-3  # This keeps the division by the acquired share finite under an empty mask.

# The weight of a proposal against the data's 1. It goes from the first value where the network trusts its proposal to
# the second where it does not, and that floor keeps the operator positive.
STIFFNESS = 0.1
LEAST_STIFFNESS = 1e-3

# A non-Cartesian operator's eigenvalues spread between 0 and 2. The small ones hold data too, but take longer.
NON_CARTESIAN_STIFFNESS = 0.06
NON_CARTESIAN_STEPS = 3  # times as many

# The correction of the maps.
CORRECTED_STAGES = (0, 2, 4)  # The maps move little between stages, so every other one is enough.
MAP_STEP = 2  # The data sees only the acquired part of an error, so a unit step would fall short.
MAP_RIDGE = 0.01  # This stops the step from growing without bound where the image is dark.
KNOTS = 24  # The step is smoothed through this many Gaussians along each axis.
KNOT_WIDTH = 1.5  # Each falls to 1/e at this distance, in knots.
KNOT_REACH = 6  # Beyond this distance it is cut to zero, because denormal numbers are slow.
KNOT_GAIN = 7  # Going to the knots and back multiplies by π KNOT_WIDTH², which is about this.

# Differences and noise are small beside the image. These gains bring what the networks read and write to a size near 1.
UPDATE_GAIN = 4
NOISE_GAIN = 30
FINAL_GAIN = 10


class Proposer(nn.Module):
    """A light U-Net that all stages share. Each stage has its own gains on the channels."""

    real_valued = True

    def __init__(self, inputs: int, outputs: int, channels: int, stages: int) -> None:
        super().__init__()
        widths = [channels, 2 * channels, 3 * channels]
        self.stem = conv(inputs, channels)
        self.head = conv(channels, outputs)
        self.down = nn.ModuleList(nn.Conv2d(outer, inner, 2, 2) for outer, inner in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(inner, outer, 2, 2) for outer, inner in pairwise(widths))
        self.blocks = nn.ModuleList(nn.Sequential(conv(w, w), nn.ReLU(True), conv(w, w)) for w in widths)
        self.gains = nn.ParameterList(torch.ones(stages, w) for w in widths)
        self.bottom: nn.Module = nn.Identity()
        with torch.no_grad():  # With a small head, an untrained stage proposes nearly the image that it was given.
            for parameter in self.head.parameters():
                parameter.mul_(0.1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def gains_of(self, stage: int) -> list[Tensor]:
        return [gains[stage, :, None, None].clone() for gains in self.gains]

    def forward(self, x: Tensor, gains: list[Tensor], bias: Tensor | None = None) -> Tensor:
        """It takes a stage's gains and not its number, for which it would be compiled anew each time.

        `bias` is added to the first features.
        """
        rows, columns = x.shape[-2:]
        return self.head(self.features(x, gains, bias))[..., :rows, :columns]

    def features(self, x: Tensor, gains: list[Tensor], bias: Tensor | None) -> Tensor:
        """What the head reads. Its size is padded to a multiple of the poolings."""
        multiple = 2 ** len(self.down)
        features = self.stem(padded(x, multiple))
        if bias is not None:
            features = features + padded(bias, multiple)
        return self._level(features.relu_(), 0, gains)

    def _level(self, x: Tensor, level: int, gains: list[Tensor]) -> Tensor:
        if level < len(self.down):
            x = x + self.up[level](self._level(self.down[level](x), level + 1, gains))
        else:
            x = self.bottom(x)
        return x + self.blocks[level](x * gains[level])


def padded(x: Tensor, multiple: int) -> Tensor:
    rows, columns = x.shape[-2:]
    return F.pad(x, (0, -columns % multiple, 0, -rows % multiple)) if rows % multiple or columns % multiple else x


class Unrolled(NamedTuple):
    """What the stages leave."""

    y: Measurement  # with the corrected maps
    images: list[Tensor]  # the first, and that of each stage
    proposal: Tensor  # the last
    freedom: Tensor  # the last, as the network's channels
    features: Tensor  # the noise, the acquired share and the memory, as channels


@MODELS.register("espirit_net")
class EspiritNet(nn.Module):
    """The acquired samples stay as they are, so full sampling gives the RSS image itself."""

    needs = Needs(input="espirit")

    def __init__(self, stages: int = 7, channels: int = 24, cg_steps: int = 4) -> None:
        super().__init__()
        require_positive(stages=stages, channels=channels, cg_steps=cg_steps)
        self.stages = stages
        self.cg_steps = cg_steps
        image = 2 * SETS  # Each set has a real and an imaginary part.
        context = SETS + 2  # It holds the strength of each set of maps, the noise, and the acquired share.
        self.proposer = Proposer(2 * image + context + MEMORY, 2 * image + MEMORY, channels, stages)
        self.finish = nn.Sequential(conv(4 + MEMORY, channels), nn.ReLU(True), conv(channels, 2))
        for parameter in self.finish[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, y: Measurement) -> Estimate:
        if not torch.is_grad_enabled() and not y.mask.is_meta and is_complete(y):  # It would come to the same, slowly.
            return Estimate((y.coil_images,), kspace=y.kspace, maps=y.maps)
        acquired = y.acquired_share.clamp(min=LEAST_ACQUIRED)
        unrolled = self.unroll(y, acquired)
        coil_images, noise = with_acquired(unrolled, acquired)
        image = self.with_noise_floor(coil_images, noise, 1 - acquired, unrolled.features)
        return Estimate((image,), kspace=fftc(coil_images), maps=unrolled.y.maps)

    def unroll(self, y: Measurement, acquired: Tensor, bias_for: Callable[[Tensor], Tensor] | None = None) -> Unrolled:
        """`bias_for` takes the level of the misfit to a bias of the proposer."""
        y = with_two_sets(espirit_maps(y))
        cg_steps = NON_CARTESIAN_STEPS * self.cg_steps if y.encoding.has_shots else self.cg_steps
        x = proposal = cg_sense(y, steps=2 * self.cg_steps)
        memory = to_channels(x.real.new_zeros(len(x), *x.shape[2:], MEMORY), dim=-1)
        images = [x]

        for stage in range(self.stages):
            if stage in CORRECTED_STAGES:
                with torch.no_grad():
                    y = y.with_maps(corrected_maps(y, x))
                    misfit = misfit_level(y.residual(y.expand(x)), acquired)
                    context = context_of(strengths_of(y), misfit, acquired)
                bias = bias_for(misfit) if bias_for else None
            proposal, phase, freedom, memory = self.propose(stage, x, proposal, torch.cat([context, memory], 1), bias)
            x = fit(y, proposal, phase, freedom_of(freedom, x), cg_steps)
            images.append(x)
        return Unrolled(y, images, proposal, freedom, features=torch.cat([context[:, SETS:], memory], 1))

    def propose(
        self, stage: int, x: Tensor, proposal: Tensor, known: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From the last image and proposal to the next proposal, its local phase, and the freedom and the memory.

        `known` is the context and the memory, which like the last two results are channels.
        """
        phase = nonzero(local_mean(x.detach()).sgn())  # Without its local phase, an image is nearly real.
        moved = UPDATE_GAIN * (x - proposal)
        inputs = torch.cat([to_channels(x * phase.conj(), moved * phase.conj(), dim=1), known], 1)
        outputs = self.proposer(inputs, self.proposer.gains_of(stage), bias).float()
        update, freedom, memory = outputs.split([2 * SETS, 2 * SETS, MEMORY], 1)
        return x + to_complex(update, x, dim=1) * phase / UPDATE_GAIN, phase, freedom, memory

    def with_noise_floor(self, coil_images: Tensor, noise: Tensor, missing: Tensor, features: Tensor) -> Tensor:
        """The RSS image, with the floor that the missing samples would give it.

        Their noise cannot be known, but its power can.
        """
        image = rss(coil_images)[:, None]
        outputs = self.finish(torch.cat([to_channels(image, FINAL_GAIN * noise), features], 1)).float()
        gain, offset = (channel.reshape(image.shape) for channel in outputs.unbind(1))
        floor = missing.sqrt() * noise * (1 + gain)
        return (rss(torch.cat([image, floor], 1))[:, None] + missing * offset / FINAL_GAIN).relu()


def with_acquired(unrolled: Unrolled, acquired: Tensor) -> tuple[Tensor, Tensor]:
    """The last coil images with the acquired samples put back, and the level of the noise that those brought."""
    modelled = unrolled.y.expand(unrolled.images[-1])
    residual = unrolled.y.residual(modelled)
    return modelled - residual, misfit_level(residual.detach(), acquired)


def with_two_sets(y: Measurement) -> Measurement:
    maps = maps_of(y)
    return y.with_maps(F.pad(maps, (0, 0) * 4 + (0, SETS - maps.shape[1])))


def cg_sense(y: Measurement, steps: int) -> Tensor:
    return conjugate_gradient(lambda x: y.normal(x) + START_RIDGE * x, y.adjoint(y.kspace), steps)


def misfit_level(residual: Tensor, acquired: Tensor) -> Tensor:
    """What the image leaves unexplained of the data, as it would be under full sampling."""
    return local_mean(rss(residual)[:, None]) / acquired.sqrt()


def context_of(strengths: Tensor, noise: Tensor, acquired: Tensor) -> Tensor:
    return to_channels(strengths, (NOISE_GAIN * noise).log1p(), acquired.expand_as(noise), dim=1)


def strengths_of(y: Measurement) -> Tensor:
    """Of each set of maps, in each frame."""
    return rss(maps_of(y), 2).expand(-1, -1, y.frames, -1, -1)


def _gaussians(size: int, like: Tensor) -> Tensor:
    """[size, knot], scaled so that going to the knots and back keeps a constant."""
    pixels = torch.linspace(0, KNOTS, size, device=like.device)
    distance = pixels[:, None] - torch.linspace(0, KNOTS, KNOTS, device=like.device)
    gaussians = torch.exp(-distance.square() / KNOT_WIDTH**2) * (KNOTS / KNOT_GAIN / size) ** 0.5
    return torch.where(distance.abs() < KNOT_REACH, gaussians, 0).to(like.dtype)


def _smooth(x: Tensor) -> Tensor:
    """A Gaussian blur over a sixteenth of each axis."""
    down, across = (_gaussians(size, x) for size in x.shape[-2:])
    at_knots = down.T @ (x @ across)
    return down @ at_knots @ across.T


def corrected_maps(y: Measurement, x: Tensor, are_shared: bool = False) -> Tensor:
    """A smooth step of the maps towards the data (JSENSE; Ying and Sheng, 2007). It mends a small calibration.

    If the maps `are_shared`, all frames take one step.
    """
    residual = y.residual(y.expand(x))
    energy = rss(x).square()
    if are_shared:
        frames = zip(residual.split(1, TIME), x.split(1, TIME), strict=True)
        gradient = reduce(torch.add, (v[:, None] * own.conj()[:, :, None] for v, own in frames)) / x.shape[TIME]
        energy = energy.mean(TIME, keepdim=True)
    else:
        gradient = residual[:, None] * x.conj()[:, :, None]
    step = MAP_STEP / (_smooth(energy) + MAP_RIDGE)[:, None, None]
    maps = maps_of(y) - step * _smooth(gradient)
    return maps.mul_(1 / rss(maps, 2).clamp(min=1)[:, :, None])


def freedom_of(channels: Tensor, x: Tensor) -> Tensor:
    """How far the data may move each pixel along and across its phase, from 0 to 1, on a last axis of two.

    The bias makes an untrained network lean towards the data.
    """
    pairs = torch.view_as_real(to_complex(channels, x, dim=1).contiguous())
    return (2 * pairs + 1).sigmoid()


def stiffness_for(y: Measurement) -> float:
    return NON_CARTESIAN_STIFFNESS if y.encoding.has_shots else STIFFNESS


def fit(y: Measurement, z: Tensor, phase: Tensor, freedom: Tensor, steps: int) -> Tensor:
    """z + W u for the u that minimises ‖A(z + W u) − y‖² + STIFFNESS (1 − W²) u².

    W scales the parts of u along and across `phase` by `freedom`, which also preconditions the solve.
    """
    stiffness = stiffness_for(y) * (1 - freedom.square()) + LEAST_STIFFNESS
    conjugate_phase = phase.conj().resolve_conj()

    def apply_w(u: Tensor) -> Tensor:
        return torch.view_as_complex(freedom * u) * phase

    def apply_w_adjoint(x: Tensor) -> Tensor:
        return freedom * torch.view_as_real(x * conjugate_phase)

    def operator(u: Tensor) -> Tensor:
        return apply_w_adjoint(y.normal(apply_w(u))) + stiffness * u

    return z + apply_w(conjugate_gradient(operator, apply_w_adjoint(-y.gradient(z)), steps))
