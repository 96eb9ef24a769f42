"""What a model's `error` promises, and how well that holds against a target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError
from recon.metrics.quality import Scores, as_volume
from recon.structures import Reconstruction
from recon.structures.names import ERROR, contrast_names

POOR_PSNR = 30  # Below this, structures of a few pixels are often lost or made up.
BODY = 0.1  # The body is where the target has at least this share of its maximum.
NEIGHBOURHOOD = 5  # An error of one pixel is mostly chance, so the ranks are of means over squares of this side.
MOST_PIXELS = 2**20  # The statistics take an even choice of this many.
QUANTILES = 2000


def expected_psnr(image: Any, error: Any) -> float:
    """The PSNR in dB that a (slices, ..., rows, columns) `image` has if its `error` is right. It is no guarantee."""
    image = as_volume("the image", abs(image))
    error = as_volume("the error", error)
    if image.shape != error.shape:
        raise ReconError(f"the image is {tuple(image.shape)}, but the error is {tuple(error.shape)}")
    if not error.any():
        return float("inf")
    peak = image.max().double()
    return -10 * torch.stack([(each.double() / peak).square().mean() for each in error]).mean().log10().item()


def expected_psnr_of(result: Reconstruction) -> float | None:
    return expected_psnr(result.image, result.images[ERROR]) if ERROR in result.images else None


def in_body(result: Reconstruction, name: str) -> np.ndarray:
    """The values of one of its maps, where the result itself shows the body."""
    return _in_body(result.images[name], result.image)


def mean_contrasts(result: Reconstruction) -> Scores:
    """The share of its contrast that a lesion would keep, on average over the body, for each size that was mapped."""
    return {name: float(in_body(result, name).mean()) for name in contrast_names(result.images) if result.image.any()}


def of_poor_quality(result: Reconstruction) -> list[str]:
    """The warning, if one is due."""
    psnr = expected_psnr_of(result)
    if psnr is None or psnr >= POOR_PSNR:
        return []
    return [
        f"its expected PSNR is {psnr:.1f} dB, below {POOR_PSNR}: the scan has too few samples or too much noise, "
        "so detail may be lost or made up; the image `error` shows where"
    ]


def _in_body(x: Tensor, target: Tensor) -> np.ndarray:
    values = x[target > BODY * target.max()]
    return values[:: len(values) // MOST_PIXELS + 1].double().numpy()


def _local_means(x: Tensor) -> Tensor:
    planes = x.reshape(-1, 1, *x.shape[-2:])
    return F.avg_pool2d(planes, NEIGHBOURHOOD, 1, NEIGHBOURHOOD // 2, count_include_pad=False).reshape(x.shape)


def calibration_scores(image: Tensor, error: Tensor, target: Tensor, factor: float = 0.0) -> Scores:
    """Under a normal law, 68% of the pixels lie within one `error` of the target, and 95% within two."""
    from scipy import stats  # It is slow to import.

    actual = (image - target).abs()
    expected_means, actual_means = (_in_body(_local_means(x), target) for x in (error, actual))
    can_rank = np.ptp(expected_means) > 0 and np.ptp(actual_means) > 0
    ratios = _ratios(actual, error, target)
    scores = {
        "rank_correlation": float(stats.spearmanr(expected_means, actual_means).statistic) if can_rank else 0.0,
        "within_1": float((ratios <= 1).mean()),
        "within_2": float((ratios <= 2).mean()),
    }
    return scores | ({"within_bound": float((ratios <= factor).mean())} if factor else {})


def _ratios(actual: Tensor, error: Tensor, target: Tensor) -> np.ndarray:
    return _in_body(torch.where(actual == 0, 0, actual / error), target)


def ratio_quantiles(image: Tensor, error: Tensor, target: Tensor) -> np.ndarray:
    """How the true error of a volume is spread in units of the expected one, as equally likely values."""
    ratios = _ratios((image - target).abs(), error, target)
    return np.quantile(ratios, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="higher")


def factor_for(coverage: float, volumes: Sequence[np.ndarray]) -> float:
    """The least factor on `error` that covers this share of the body, on average over these `ratio_quantiles`."""
    return float(np.quantile(np.concatenate(volumes), coverage, method="higher"))
