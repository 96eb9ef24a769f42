"""The covariance of the noise in a scan's samples."""

import torch
from torch import Tensor

from recon import coils
from recon.models.blocks.filters import local_mean
from recon.physics import ifftc, numerics, rss
from recon.physics.algebra import coil_covariance, nonzero, per_sample
from recon.physics.cropping import centre_crop
from recon.physics.noise import Draws, grid_radius
from recon.structures import Sample

# These bands are in shares of the way to the edge of k-space.
MIDDLE = (0.1, 0.55)
OUTER = (0.45, 1.0)
RISE = 2  # The body is at least so much stronger in the middle band.
QUIET = 0.15  # The noise is measured in this share of the image.


def receiver_noise(sample: Sample) -> Tensor:
    """[batch, coil, coil], in the samples as they were read.

    A noise scan tells how the coils share their noise. Its level always comes from the scan itself, for it depends on
    the bandwidth, the averages and the gain, which a noise scan need not share.
    """
    found = _where_it_is_quiet(sample)
    if sample.covariance is None:
        return found
    return torch.stack([_at_level_of(*pair) for pair in zip(found, sample.covariance.to(found), strict=True)])


def white_noise(sample: Sample, draws: Draws) -> Tensor:
    """Like its k-space, of unit variance. Zero padding stays zero."""
    return draws.normal(sample.kspace) * (sample.kspace != 0).any(1, keepdim=True)


def _where_it_is_quiet(sample: Sample) -> Tensor:
    """The outer samples hold the edges of the body, beside noise that is the same all over the image.

    The middle samples tell where there are no edges. Their noise is another, so that choice has no bias. Streaks would
    fill an image of shots, so there each shot's own spectrum takes its place.
    """
    kspace = sample.kspace if sample.fully_sampled else torch.where(sample.mask, sample.kspace, 0)
    peak = nonzero(kspace.abs().flatten(1).amax(1))
    kspace = kspace / per_sample(peak, kspace)
    has_shots = sample.encoding.has_shots and not sample.fully_sampled
    is_acquired = (kspace != 0).any(1, keepdim=True)
    radius = sample.encoding.radius(kspace) if has_shots else grid_radius(kspace.shape[-2:], kspace.device)
    radius = radius * is_acquired
    radius = radius / per_sample(nonzero(radius.flatten(1).amax(1).clamp(max=1)), radius)
    middle, outer = (_taper(radius, *band) for band in (MIDDLE, OUTER))

    if has_shots:
        inner, noise = (ifftc(kspace * taper, (-1,)) for taper in (middle, outer))
        edges = rss(inner).square().mean((1, 2), keepdim=True).expand_as(noise[:, 0])
    else:
        inner, noise = (centre_crop(ifftc(kspace * taper), sample.crop) for taper in (middle, outer))
        edges = local_mean(rss(inner).square()) / local_mean(torch.ones_like(inner.real[:, 0]))
    is_quiet = edges <= per_sample(edges.flatten(1).kthvalue(1 + int(QUIET * edges[0].numel())).values, edges)
    count = is_quiet.flatten(1).sum(1)
    found, beside = (
        coil_covariance(x * is_quiet[:, None]) / nonzero(taper.square().flatten(1).mean(1) * count)[:, None, None]
        for x, taper in ((noise, outer), (inner, middle))
    )
    return _without_the_body(found, beside) * peak.double().square()[:, None, None]


def _without_the_body(outer: Tensor, middle: Tensor) -> Tensor:
    """In a very clean scan, aliased edges outweigh the noise in a few combinations of the coils.

    Those stand out, and are stronger still in the middle samples, as noise is not. They get the level of the next.
    """
    powers, combinations = numerics.eigh(outer)
    in_middle = (combinations.mH @ middle @ combinations).diagonal(0, 1, 2).real
    is_body = in_middle > RISE * powers
    is_body[:, 0] = False
    level = torch.where(is_body, 0, powers).amax(1, keepdim=True)
    powers = torch.where(is_body, powers.minimum(level), powers)
    return (combinations * powers[:, None]) @ combinations.mH


def _taper(radius: Tensor, low: float, high: float) -> Tensor:
    """With a sharp border, a band would ring all over the image."""
    return (torch.pi * ((radius - low) / (high - low)).clamp(0, 1)).sin().square()


def _at_level_of(found: Tensor, of_noise_scan: Tensor) -> Tensor:
    """What is left of the body lies in a few combinations of the coils, so the median one holds noise alone."""
    if not of_noise_scan.isfinite().all():
        return found
    whitening = coils.whitening_matrix(of_noise_scan).to(found) / 2**0.5
    return of_noise_scan * numerics.eigh(whitening @ found @ whitening.mH)[0].median()
