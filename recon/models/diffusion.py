"""A prior that is learned from images alone, and serves under any mask or trajectory.

The denoiser is scaled as by Karras et al. (NeurIPS 2022, arXiv:2206.00364). The sampler is decomposed diffusion
sampling (Chung, Lee and Ye, ICLR 2024, arXiv:2303.05754). A level is the standard deviation of complex noise.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from recon.losses.terms import error_nll
from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.denoisers import Denoiser, network
from recon.physics import Measurement, conjugate_gradient, fftc, rss
from recon.physics.algebra import per_sample
from recon.physics.noise import Draws
from recon.structures import Estimate, Example, Needs
from recon.structures.names import ERROR

HIGHEST_LEVEL = 3.0  # It hides a scaled image, whose bright tissue is near 1.
LOWEST_LEVEL = 0.01
IMAGE_LEVEL = 0.5  # This is about the root mean square of such an image.
SPREAD_WEIGHT = 0.05  # of the loss on the denoiser's own error

# From a noisy image and its level to the mean and the standard deviation of each pixel of the clean one.
Prior = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@MODELS.register("diffusion")
class Diffusion(nn.Module):
    """The mean of several `samples` of the posterior, with their spread as `error`; or else plug-and-play."""

    needs = Needs(own_objective=True, frame_by_frame=True)

    def __init__(
        self,
        denoiser: Denoiser = "plain_unet",
        channels: int = 32,
        depth: int = 0,
        method: Literal["sampling", "plug_and_play"] = "sampling",
        samples: int = 8,
        steps: int = 30,
        cg_steps: int = 5,
        eta: float = 0.8,
    ) -> None:
        super().__init__()
        require_positive(samples=samples, steps=steps, cg_steps=cg_steps)
        if not 0 <= eta <= 1:
            raise ValueError(f"eta must be from 0 to 1, not {eta}")
        self.net = network(denoiser, 3, 3, channels, depth)
        self.method = method
        self.samples = samples
        self.levels = np.geomspace(HIGHEST_LEVEL, LOWEST_LEVEL, steps).tolist()
        self.cg_steps = cg_steps
        self.eta = eta

    def prior(self, noisy: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """The network corrects what a white Gaussian prior would give, so its input and output are near 1."""
        total = (level**2 + IMAGE_LEVEL**2).sqrt()
        spread = level * IMAGE_LEVEL / total
        outputs = self.net(to_channels(noisy / total, (level.log() / 4).expand(noisy.shape))).float()
        mean = noisy * (IMAGE_LEVEL / total) ** 2 + spread * to_complex(outputs[:, :2], noisy)
        return mean, spread * outputs[:, 2].reshape(noisy.shape).sigmoid()

    def objective(self, example: Example) -> Tensor:
        image = example.image
        draws = example.y.draws()
        level = LOWEST_LEVEL * (HIGHEST_LEVEL / LOWEST_LEVEL) ** draws.uniform(image[:, :1, :1, :1, :1])
        mean, spread = self.prior(image + level * draws.normal(image), level)
        unit = level * IMAGE_LEVEL / (level**2 + IMAGE_LEVEL**2).sqrt()
        error = rss((mean - image)[None], 0)
        return (error / unit).square().flatten(1).mean(1) + SPREAD_WEIGHT * error_nll(spread, error.detach()).mean(1)

    def forward(self, y: Measurement) -> Estimate:
        noise = y.noise_level
        if self.method == "plug_and_play":
            return _estimate(y, [plug_and_play(y, self.prior, noise, self.levels, self.cg_steps)])
        draws = y.draws()
        images = [
            sample_posterior(y, self.prior, noise, self.levels, self.cg_steps, self.eta, draws)
            for _ in range(self.samples)
        ]
        return _estimate(y, images)


def _estimate(y: Measurement, images: Sequence[Tensor]) -> Estimate:
    """The truth is one more sample, so it lies a little further from the mean of the others than they do."""
    coil_images = torch.stack([y.fill(y.expand(image)) for image in images])
    mean = coil_images.mean(0)
    count = len(images)
    extras = {ERROR: rss(coil_images, 2).std(0) * math.sqrt(1 + 1 / count)} if count > 1 else {}
    return Estimate((mean,), kspace=fftc(mean), extras=extras)


def _consistent(y: Measurement, guess: Tensor, spread: Tensor, noise: Tensor, pull: Tensor, steps: int) -> Tensor:
    """Moves a guess by CG towards the data, each pixel as far as its spread allows. `pull` is Aᴴ(y − A guess)."""
    power = per_sample(noise, guess).square()
    return guess + spread * conjugate_gradient(
        lambda u: spread * y.normal(spread * u) + power * u, spread * pull, steps
    )


def sample_posterior(
    y: Measurement, prior: Prior, noise: Tensor, levels: Sequence[float], cg_steps: int, eta: float, draws: Draws
) -> Tensor:
    """One image. Each step denoises, solves for the data, and adds the noise of the next level, `eta` of it fresh.

    The paper solves from the denoiser's mean, which narrows the posterior. Here that mean and the data are each
    disturbed by their own uncertainty first, which is exact under a Gaussian prior of independent pixels.
    """
    x = y.adjoint(y.kspace)
    x = x + levels[0] * draws.normal(x)
    for level, next_level in pairwise([levels[0], *levels, 0.0]):  # A first step in place forgets where it started.
        fresh = 1.0 if level == next_level else eta
        mean, spread = prior(x, torch.full((), level, device=x.device))
        guess = mean + spread * draws.normal(x)
        pull = y.adjoint(per_sample(noise, y.kspace) * draws.normal(y.kspace)) - y.gradient(guess)
        clean = _consistent(y, guess, spread, noise, pull, cg_steps)
        x = clean + next_level * (math.sqrt(1 - fresh**2) * (x - clean) / level + fresh * draws.normal(x))
    return x


def plug_and_play(y: Measurement, prior: Prior, noise: Tensor, levels: Sequence[float], cg_steps: int) -> Tensor:
    """Half-quadratic splitting at falling levels, with nothing random (Zhang et al., IEEE TPAMI 44, 2022)."""
    x = y.adjoint(y.kspace)
    for level in levels:
        mean, spread = prior(x, torch.full((), level, device=x.device))
        x = _consistent(y, mean, spread, noise, -y.gradient(mean), cg_steps)
    return x
