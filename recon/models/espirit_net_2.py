"""`espirit_net` with a wider view, a knowledge of its scan, and an estimate of its own error: `pretrained_v2`.

What it adds starts without effect, so that training can go on from the weights of an `espirit_net`.
"""

from functools import partial, reduce

import torch
from torch import Tensor, nn

from recon.models.base import MODELS
from recon.models.blocks.channels import to_channels
from recon.models.blocks.error_net import ErrorNet, on_log_scale
from recon.models.blocks.filters import local_mean
from recon.models.blocks.resnet import Stack
from recon.models.espirit_net import (
    LEAST_ACQUIRED,
    MEMORY,
    SETS,
    EspiritNet,
    Unrolled,
    padded,
    strengths_of,
    with_acquired,
)
from recon.physics import Measurement, fftc, rss
from recon.physics.encoding.fourier import PHASE, PLANE, READOUT, SPACE
from recon.physics.measurement import is_complete, maps_of
from recon.physics.padding import with_padding_acquired
from recon.structures import Estimate, Needs
from recon.structures.names import ERROR

BLOB_WIDTHS = (1, 3)  # The acquired share is also measured for Gaussian details of these sizes, in pixels.
HINTS = 5 + len(BLOB_WIDTHS)
SIGNS = 10
FOLDS = ((PHASE, 1 / 8), (PHASE, 1 / 4), (PHASE, 3 / 8), (PHASE, 1 / 2), (READOUT, 1 / 2))  # in fields of view
ERROR_FEATURES = HINTS + MEMORY + 2 + 3 * SETS + len(FOLDS)
TISSUE = 0.3  # From this brightness on, a pixel counts as wholly inside the body.


def silence(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


class Bottom(nn.Module):
    """One more level of the proposer. So few pixels can afford many channels, and see the shape of a whole organ."""

    def __init__(self, channels: int, inner: int) -> None:
        super().__init__()
        self.first = Stack(channels, channels, channels, 2)
        self.down = nn.Conv2d(channels, inner, 2, 2)
        self.blocks = nn.ModuleList(Stack(inner, inner, inner, 2) for _ in range(2))
        self.up = nn.ConvTranspose2d(inner, channels, 2, 2)
        silence(self.first[-1])
        silence(self.up)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.first(x)
        coarse = self.down(padded(x, 2))
        for block in self.blocks:
            coarse = coarse + block(coarse)
        return x + self.up(coarse)[..., : x.shape[-2], : x.shape[-1]]


@MODELS.register("espirit_net_2")
class EspiritNet2(EspiritNet):
    # With its own term, the estimate of the error keeps up with any fine-tuning.
    needs = Needs(input="espirit", frame_by_frame=True, shortcuts=True, losses={"error_nll": 0.05})

    def __init__(self, stages: int = 7, channels: int = 24, cg_steps: int = 5) -> None:
        super().__init__(stages, channels, cg_steps)
        self.proposer.bottom = Bottom(3 * channels, 4 * channels)
        self.hints = nn.Sequential(nn.Conv2d(HINTS + 1, 32, 1), nn.ReLU(True), nn.Conv2d(32, channels, 1))
        self.absorbed = nn.Sequential(nn.Conv2d(HINTS + MEMORY + 2, 16, 1), nn.ReLU(True), nn.Conv2d(16, 1, 1))
        self.error = ErrorNet(signs=SIGNS, features=ERROR_FEATURES)
        silence(self.hints[-1])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, y: Measurement) -> Estimate:
        y, band = with_padding_acquired(y)
        if estimate := fully_sampled(y):
            return estimate
        missing = missing_share(y, band)
        acquired = 1 - missing
        with torch.no_grad():
            grain = grain_of(y, acquired)
            hints = hints_of(y, grain, acquired, band)

        unrolled = self.unroll(y, acquired, bias_for=partial(self.bias_of, hints))
        coil_images, misfit = with_acquired(unrolled, acquired)
        image, error = self.image_and_error(unrolled, coil_images, misfit, grain, hints, missing)
        return Estimate((image,), kspace=fftc(coil_images), maps=unrolled.y.maps, extras={ERROR: error[:, 0]})

    def bias_of(self, hints: Tensor, misfit: Tensor) -> Tensor:
        return self.hints(torch.cat([hints, to_channels(on_log_scale(misfit))], 1))

    def image_and_error(
        self, unrolled: Unrolled, coil_images: Tensor, misfit: Tensor, grain: Tensor, hints: Tensor, missing: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = torch.cat([hints, unrolled.features], 1)
        # The image itself takes up about one coil's worth of the noise, which so is not in the misfit.
        share = 2 * (self.absorbed(features).float() - 1).sigmoid().reshape(misfit.shape)
        absorbed = share * _typical(grain) / coil_images.shape[1] ** 0.5
        noise = rss(torch.cat([misfit, absorbed], 1))[:, None]
        image = self.with_noise_floor(coil_images, noise, missing, unrolled.features)
        error = self.error(*evidence(unrolled, coil_images, noise, features)).reshape(image.shape)
        return image, missing.sqrt() * error


def missing_share(y: Measurement, band: Tensor) -> Tensor:
    """Of the `band` of k-space that is no zero padding."""
    return ((1 - y.acquired_share) / band).clamp(0, 1 - LEAST_ACQUIRED)


def fully_sampled(y: Measurement) -> Estimate | None:
    """The result where nothing is missing, to which the stages would come too, slowly."""
    if torch.is_grad_enabled() or y.mask.is_meta or not is_complete(y):
        return None
    error = torch.zeros_like(y.kspace.real[:, 0])
    return Estimate((y.coil_images,), kspace=y.kspace, maps=y.maps, extras={ERROR: error})


@torch.no_grad()
def evidence(unrolled: Unrolled, coil_images: Tensor, noise: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """What the network of the error reads. It passes no gradient back, and so has no say in the image."""
    strengths = to_channels(strengths_of(unrolled.y), dim=1)
    features = torch.cat([features, unrolled.freedom, strengths, _likeness(unrolled)], 1)
    return _signs(unrolled, coil_images, noise), features


def grain_of(y: Measurement, acquired: Tensor) -> Tensor:
    """The size of the finest detail along the readout, which in most places is noise."""
    images = y.coil_images
    curvature = images.roll(1, READOUT) + images.roll(-1, READOUT) - 2 * images
    return local_mean(rss(curvature)[:, None]) / (6 * acquired).sqrt()


def _typical(grain: Tensor) -> Tensor:
    """The lower quartile of each row, where the readout's filter acts alike."""
    return grain.kthvalue(grain.shape[PHASE] // 4 + 1, PHASE, keepdim=True).values


def hints_of(y: Measurement, grain: Tensor, acquired: Tensor, band: Tensor) -> Tensor:
    """What the image does not show of its scan, as channels."""
    space = SPACE if y.encoding.couples_planes else PLANE
    axes = (torch.arange(grain.shape[dim], device=grain.device) - grain.shape[dim] // 2 for dim in space)
    squared_radius = reduce(lambda outer, axis: outer[..., None] + axis, (axis**2 for axis in axes))
    shares = []
    for width in BLOB_WIDTHS:
        blob = (-squared_radius / (2 * width**2)).clamp(min=-30).exp().expand_as(grain)
        seen = y.project(blob.to(y.kspace.dtype)).real
        shares.append((blob * seen).sum(space, keepdim=True) / blob.square().sum(space, keepdim=True))
    coils = torch.full_like(band, 2 / y.kspace.shape[1] ** 0.5)
    values = on_log_scale(grain), on_log_scale(_typical(grain)), acquired.log() + 1, coils, 2 - 2 * band
    return to_channels(*(x.expand_as(grain) for x in (*values, *(4 * share - 2 for share in shares))))


def _signs(unrolled: Unrolled, coil_images: Tensor, noise: Tensor) -> Tensor:
    """Where the stages disagreed with each other or with the data, and where there is much to get wrong."""
    y = unrolled.y
    images = unrolled.images
    x = images[-1]
    earlier = images[0], images[len(images) // 2], images[-2], unrolled.proposal
    differences = [rss(x - other) for other in earlier]
    filled_in = rss(coil_images - y.coil_images)
    magnitude = rss(x)
    detail = magnitude - local_mean(magnitude)
    return to_channels(
        *differences, filled_in, magnitude, detail, rss(x[:, 1:]), noise[:, 0], _noise_in_image(y, coil_images)
    )


def _noise_in_image(y: Measurement, coil_images: Tensor) -> Tensor:
    """Noise that the coils share adds up where they see alike. What the maps leave over tells how they share it."""
    unexplained = (coil_images - y.expand(y.combine(coil_images))).transpose(1, 2).flatten(3)
    covariance = unexplained @ unexplained.mH / unexplained.shape[-1]
    maps = maps_of(y)[:, 0].transpose(1, 2).flatten(3)
    power = (maps.conj() * (covariance @ maps)).real.sum(2)
    return power.clamp(min=0).sqrt().unflatten(-1, y.image_shape)


def _likeness(unrolled: Unrolled) -> Tensor:
    """For each of the FOLDS, how alike the coils see a pixel and the tissue that may fold onto it from so far."""
    maps = maps_of(unrolled.y)[:, 0]
    is_tissue = (local_mean(rss(unrolled.images[-1])) / TISSUE).clamp(max=1)
    channels = []
    for dim, share in FOLDS:
        shift = round(share * maps.shape[dim])
        likeness = (maps * maps.roll(shift, dim).conj()).sum(1).abs().square()
        channels.append(likeness * is_tissue.roll(shift, dim) + (likeness * is_tissue).roll(-shift, dim))
    return to_channels(*channels)
