"""The ways in which the field scores a [slices, ..., rows, columns] volume against its target."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.formats.public.cmrxrecon import ranked_part
from recon.metrics.filters import SSIM_C1, SSIM_C2, ssim_map, vif
from recon.metrics.quality import Scores, mean_scores, score_volume
from recon.physics.cropping import centre_crop

CALGARY_MARGIN = 50
VIF_LEAST = 41  # pixels on a side, for all four of its scales
WANG_WINDOW = 11
WANG_SIGMA = 1.5
SKM_TEA_ECHOES = 2
SLAB = 32  # SSIM takes this many slices at a time, which bounds its memory.


def centre_square(volume: Tensor) -> Tensor:
    return centre_crop(volume, (volume.shape[-1], volume.shape[-1]))


def fastmri(image: Tensor, target: Tensor) -> Scores:
    """The leaderboard's: on the centre square of the target's width."""
    return score_volume(centre_square(image), centre_square(target))


def calgary(image: Tensor, target: Tensor) -> Scores:
    """The Calgary-Campinas challenge's: without the outer slices, and each slice on a range of its own."""
    if len(target) <= 2 * CALGARY_MARGIN or min(target.shape[-2:]) < VIF_LEAST:
        least = f"over {2 * CALGARY_MARGIN} slices of {VIF_LEAST}×{VIF_LEAST} or more"
        raise ReconError(f"the calgary protocol needs {least}, but the target is {tuple(target.shape)}")
    inner = slice(CALGARY_MARGIN, -CALGARY_MARGIN)
    return mean_scores(map(_calgary_slice, image[inner].flatten(0, -3), target[inner].flatten(0, -3)))


def _calgary_slice(image: Tensor, target: Tensor) -> Scores:
    peak = target.max()
    if peak <= target.min():
        raise ReconError("the calgary protocol cannot score a target slice that is empty")
    image = image.double() / peak
    target = target.double() / peak
    data_range = image.max().maximum(target.max()) - image.min().minimum(target.min())
    return {
        "ssim": ssim_map(image / data_range, target / data_range).mean().item(),
        "psnr": -10 * ((image - target) / data_range).square().mean().log10().item(),
        "vif": vif(image, target),
    }


def cmrxrecon(image: Tensor, target: Tensor, name: str, quantile: float = 1.0) -> Scores:
    """Each frame of both images is divided by its own maximum, or by this quantile of it, and scored on its own."""

    def normalised(frame: Tensor) -> Tensor:
        level = frame.double().quantile(quantile)
        if level <= 0:
            raise ReconError("the cmrxrecon protocols cannot score a frame that is empty")
        return frame[None] / level

    frames = zip(*(ranked_part(volume, name).flatten(0, 1) for volume in (image, target)), strict=True)
    return mean_scores(score_volume(normalised(ours), normalised(theirs)) for ours, theirs in frames)


def skm_tea(image: Tensor, target: Tensor) -> Scores:
    """Each echo as one 3-D image on a range of its own, with Wang's Gaussian window for SSIM."""
    if len(target) % SKM_TEA_ECHOES or min(len(target) // SKM_TEA_ECHOES, *target.shape[-2:]) < WANG_WINDOW:
        least = f"two echoes of {WANG_WINDOW} voxels or more on each side"
        raise ReconError(f"the skm_tea protocol needs {least}, but the target is {tuple(target.shape)}")
    echoes = []
    for echo, reference in zip(image.chunk(SKM_TEA_ECHOES), target.chunk(SKM_TEA_ECHOES), strict=True):
        scores = score_volume(echo, reference)
        ssim = _wang_ssim(echo[:, 0], reference[:, 0])
        echoes.append({"ssim": ssim, "psnr": scores["psnr"], "nrmse": scores["nmse"] ** 0.5})
    by_echo = {f"{name}_echo_{number}": x for number, echo in enumerate(echoes, 1) for name, x in echo.items()}
    return mean_scores(echoes) | by_echo


def _wang_ssim(image: Tensor, target: Tensor) -> float:
    """The mean over all places of a volume at which the window fits."""
    taps = torch.exp(-((torch.arange(WANG_WINDOW).double() - WANG_WINDOW // 2) ** 2) / (2 * WANG_SIGMA**2))

    def local_mean(x: Tensor) -> Tensor:
        for dim in range(3):
            x = x.unfold(dim, WANG_WINDOW, 1) @ (taps / taps.sum())
        return x

    peak = target.max()
    by_slice = []
    for start in range(0, len(target) - WANG_WINDOW + 1, SLAB):
        x, t = (volume[start : start + SLAB + WANG_WINDOW - 1].double() / peak for volume in (image, target))
        mean_x, mean_t = local_mean(x), local_mean(t)
        squares = mean_x * mean_x + mean_t * mean_t
        luminance = (2 * mean_x * mean_t + SSIM_C1) / (squares + SSIM_C1)
        covariance = local_mean(x * t) - mean_x * mean_t
        structure = (2 * covariance + SSIM_C2) / (local_mean(x * x + t * t) - squares + SSIM_C2)
        by_slice.append((luminance * structure).mean((1, 2)))
    return torch.cat(by_slice).mean().item()


# Each takes the image, the target, and the name of the target's file.
PROTOCOLS: dict[str, Callable[[Tensor, Tensor, str], Scores]] = {
    "default": lambda image, target, name: score_volume(image, target),
    "fastmri": lambda image, target, name: fastmri(image, target),
    "calgary": lambda image, target, name: calgary(image, target),
    "cmrxrecon": cmrxrecon,
    "cmrxrecon_percentile": partial(cmrxrecon, quantile=0.995),
    "skm_tea": lambda image, target, name: skm_tea(image, target),
}
