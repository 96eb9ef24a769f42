"""The ways in which the field scores a [slices, ..., rows, columns] volume against its target."""

from collections.abc import Callable

from torch import Tensor

from recon.errors import ReconError
from recon.metrics.quality import Scores, mean_scores, score_volume, ssim_map, vif
from recon.physics import centre, cut

CALGARY_MARGIN = 50
VIF_LEAST = 41  # pixels on a side, for all four of its scales


def fastmri(image: Tensor, target: Tensor) -> Scores:
    """The leaderboard's: on the centre square of the target's width."""
    window = centre(target.shape, (target.shape[-1],) * 2)
    return score_volume(cut(image, window), cut(target, window))


def calgary(image: Tensor, target: Tensor) -> Scores:
    """The Calgary-Campinas challenge's: without the outer slices, and each slice on a range of its own."""
    if len(target) <= 2 * CALGARY_MARGIN or min(target.shape[-2:]) < VIF_LEAST:
        least = f"over {2 * CALGARY_MARGIN} slices of {VIF_LEAST}×{VIF_LEAST} or more"
        raise ReconError(f"the calgary protocol needs {least}, but the target is {tuple(target.shape)}")
    slices = []
    for x, reference in zip(*(v[CALGARY_MARGIN:-CALGARY_MARGIN].flatten(0, -3) for v in (image, target)), strict=True):
        if reference.max() <= reference.min():
            raise ReconError("the calgary protocol cannot score a target slice that is empty")
        x, reference = x.double() / reference.max(), reference.double() / reference.max()
        span = x.max().maximum(reference.max()) - x.min().minimum(reference.min())
        ssim, psnr = ssim_map(x / span, reference / span).mean(), -10 * ((x - reference) / span).square().mean().log10()
        slices.append({"ssim": ssim.item(), "psnr": psnr.item(), "vif": vif(x, reference)})
    return mean_scores(slices)


PROTOCOLS: dict[str, Callable[[Tensor, Tensor], Scores]] = {
    "default": score_volume,
    "fastmri": fastmri,
    "calgary": calgary,
}
