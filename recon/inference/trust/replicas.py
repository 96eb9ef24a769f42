"""The noise of an image, by pseudo-replicas (Robson et al., Magn Reson Med 60:895, 2008).

The scan gets fresh noise like its own, and goes through the whole pipeline again, several times.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from recon import coils
from recon.inference.trust.receiver_noise import receiver_noise, white_noise
from recon.physics import Measurement, numerics, rss
from recon.physics.algebra import nonzero
from recon.physics.noise import Draws
from recon.physics.padding import with_padding_acquired
from recon.runtime.digests import derive_seed
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline, Sample
from recon.structures.names import G_FACTOR, NOISE, SNR


def noise_maps(run: Callable[[Sample], Tensor], sample: Sample, image: Tensor, replicas: int) -> dict[str, Tensor]:
    """`run` takes a sample to its [batch, time, rows, columns] `image`, at the scale of the data."""
    covariance = receiver_noise(sample)
    powers, combinations = numerics.eigh(covariance)
    colouring = (combinations * powers.clamp(min=0).sqrt()[:, None]).to(sample.kspace.dtype)
    draws = Draws([derive_seed(seed, NOISE) for seed in sample.seeds])
    total = torch.zeros_like(image, dtype=torch.float64)
    squares = torch.zeros_like(total)
    for _ in range(replicas):
        added = coils.mix(white_noise(sample, draws), colouring)
        change = (run(replace(sample, kspace=sample.kspace + added)) - image).double()
        total += change
        squares += change.square()
    variance = (squares - total.square() / replicas).clamp(min=0) / (replicas - 1)
    noise = _among_neighbours(variance).sqrt().float()
    return {
        NOISE: noise,
        G_FACTOR: noise / nonzero(_noise_without_penalty(sample, covariance)),
        SNR: torch.where(noise > 0, image / noise, 0),
    }


def _among_neighbours(variance: Tensor) -> Tensor:
    """A mean over 3×3 pixels is worth several times the replicas."""
    return F.avg_pool2d(variance, 3, 1, 1, count_include_pad=False)


def _noise_without_penalty(sample: Sample, covariance: Tensor) -> Tensor:
    """That of the fully sampled RSS image, times the root of the acceleration.

    A magnitude takes up the noise along the coils' sensitivities, and of that only the half that is in phase.
    """
    y = make_example(sample, Pipeline(scaling="none", shortcuts=()), Needs(input="maps")).y
    assert y.maps is not None
    maps = coils.normalise(y.maps[:, :1])[:, 0]
    level = nonzero(covariance.diagonal(0, 1, 2).real.mean(1))[:, None, None]
    along_maps = (maps.conj() * coils.mix(maps, (covariance / level).to(maps.dtype))).real.sum(1)
    along_maps = torch.where(rss(maps) > 0, along_maps, 1).expand(-1, y.frames, -1, -1)
    band = with_padding_acquired(y)[1]
    deviation = (along_maps / 2 / nonzero(_samples_per_pixel(sample, y))[:, 0]).sqrt() * band[:, 0]
    return y.crop(deviation) * level.sqrt().float()[..., None]


def _samples_per_pixel(sample: Sample, y: Measurement) -> Tensor:
    """Samples along a trajectory each have noise of their own, unless they were simulated from a grid."""
    if sample.fully_sampled or not y.encoding.has_shots:
        return y.acquired_share
    count = y.mask.expand_as(y.kspace[:, :1]).sum((-2, -1), keepdim=True)
    return count * y.kspace.shape[2] / (y.frames * math.prod(y.image_shape))
