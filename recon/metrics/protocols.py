"""The ways in which the field scores a [slices, ..., rows, columns] volume against its target."""

from collections.abc import Callable

from torch import Tensor

from recon.cropping import centre_crop
from recon.errors import ReconError
from recon.metrics.quality import Scores, mean_scores, score_volume, ssim_map, vif

CALGARY_MARGIN = 50
VIF_LEAST = 41  # pixels on a side, for all four of its scales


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


PROTOCOLS: dict[str, Callable[[Tensor, Tensor], Scores]] = {
    "default": score_volume,
    "fastmri": fastmri,
    "calgary": calgary,
}
