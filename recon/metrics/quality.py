"""The metrics of image quality, for volumes and for their slices."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError, suggest
from recon.metrics.filters import laplacian_of_gaussian, sobel, ssim_map, vif
from recon.metrics.own import OwnMetric
from recon.registry import canonical, definition_of, imported, is_import_path, last_name, path_of
from recon.structures.tasks import TASK_METRICS

Scores = dict[str, float]
Metric = Callable[[Tensor, Tensor], Tensor | float]  # It takes whole volumes whose data range is 1.
Metrics = Mapping[str, Metric]

HFEN_SIGMA = 1.5


def _hfen(image: Tensor, target: Tensor) -> Tensor:
    """Ravishankar and Bresler, IEEE TMI 30, 2011."""

    def norm_of_edges(volume: Tensor) -> Tensor:
        return torch.stack([laplacian_of_gaussian(x, HFEN_SIGMA, zero_sum=True).norm() for x in volume]).norm()

    return norm_of_edges(image - target) / norm_of_edges(target)


def _ssim_3d(image: Tensor, target: Tensor) -> Tensor:
    """The third axis is time for dynamic data, and else the slices."""
    if target.ndim == 3 or target.shape[1] == 1:
        image = image.reshape(1, -1, *image.shape[-2:])
        target = target.reshape(image.shape)
    return torch.stack([ssim_map(a, b, volumetric=True).mean() for a, b in zip(image, target, strict=True)]).mean()


def _vif(image: Tensor, target: Tensor) -> float:
    """The mean over the images, each divided by its target's maximum as in Calgary-Campinas. Empty ones have none."""
    pairs = zip(image.flatten(0, -3), target.flatten(0, -3), strict=True)
    values = [vif(x / t.max(), t / t.max()) for x, t in pairs if t.max() > max(t.min(), 0)]
    return fmean(values) if values else math.nan


USUAL_METRICS = ("ssim", "psnr", "nmse")
EXTRA_METRICS: Metrics = {
    "nmae": lambda image, target: (image - target).abs().sum() / target.abs().sum(),
    "hfen": _hfen,
    "gradient": lambda image, target: 2 * sobel(image - target).abs().mean(),
    "ssim_3d": _ssim_3d,
    "vif": _vif,
}
HIGHER_IS_BETTER = ("ssim", "psnr", "ssim_3d", "vif")
TAKEN_NAMES = (
    *USUAL_METRICS,
    *EXTRA_METRICS,
    *TASK_METRICS,
    "loss",
    "split",
    "set",
    "step",
    "epoch",
    "volume",
    "slice",
)


def name_of(metric: str) -> str:
    """Its name among the scores. An import path gives its last part, unless that means something else there."""
    return metric if last_name(metric).lower() in TAKEN_NAMES else last_name(metric)


def check_metric_names(names: Iterable[str], also: Iterable[str] = ()) -> None:
    known = [*also, *USUAL_METRICS, *EXTRA_METRICS]
    for name in names:
        if not is_import_path(name) and name not in known:
            raise ReconError(f"unknown metric {name[:60]!r}; {suggest(name, known)}")


def further_metrics(given: Iterable[Any], device: torch.device) -> Metrics:
    """From names, import paths, functions and modules. The usual three are always scored, and so are left out."""
    metrics: dict[str, Metric] = {}
    for entry in dict.fromkeys(given):
        if isinstance(entry, str) and not is_import_path(entry):
            check_metric_names([name := canonical(entry)])
            metrics |= {name: EXTRA_METRICS[name]} if name in EXTRA_METRICS else {}
            continue
        target = imported(entry, "metric") if isinstance(entry, str) else entry
        path = entry if isinstance(entry, str) else path_of(definition_of(entry))
        if name_of(path) in metrics:
            raise ReconError(f"two metrics are called {name_of(path)}; rename one")
        metrics[name_of(path)] = OwnMetric.of(target, path, device)
    return metrics


def by_domain(further: Metrics) -> tuple[Metrics, dict[str, OwnMetric]]:
    """Those that compare images, and those that compare a model's outputs with the labels."""
    on_outputs = {name: x for name, x in further.items() if isinstance(x, OwnMetric) and x.takes_outputs}
    return {name: x for name, x in further.items() if name not in on_outputs}, on_outputs


def directions(further: Metrics) -> dict[str, bool | None]:
    """Whether higher is better, for each metric that is scored. None stands for one that does not say."""
    own = {name: metric.higher_is_better for name, metric in further.items() if isinstance(metric, OwnMetric)}
    return {name: own.get(name, name in HIGHER_IS_BETTER) for name in (*USUAL_METRICS, *further)}


def slice_moments(image: Tensor, target: Tensor) -> Tensor:
    """The SSIM, the mean squared error and the target's mean square of each slice, [slices, 3], for a range of 1."""
    peak = target.max().double()
    moments = []
    for image_slice, target_slice in zip(image, target, strict=True):  # A slice at a time bounds the memory of float64.
        x = image_slice.double() / peak
        reference = target_slice.double() / peak
        moments.append([ssim_map(x, reference).mean(), (x - reference).square().mean(), reference.square().mean()])
    return torch.stack([torch.stack(each) for each in moments])


def usual_scores(moments: Tensor) -> Scores:
    """From the three of `slice_moments`, or from their means."""
    similarity, error, energy = moments.cpu()
    return {"ssim": similarity.item(), "psnr": -10 * error.log10().item(), "nmse": (error / energy).item()}


def further_scores(image: Tensor, target: Tensor, further: Metrics, peak: Tensor) -> Scores:
    return {name: float(metric(image.double() / peak, target.double() / peak)) for name, metric in further.items()}


def score_volume(image: Tensor, target: Tensor, further: Metrics | None = None) -> Scores:
    """`score`, for [slices, ..., rows, columns] tensors that are known to be sound."""
    usual = usual_scores(slice_moments(image, target).mean(0))
    return usual | further_scores(image, target, further or {}, peak=target.max().double())


def score_slices(image: Tensor, target: Tensor, further: Metrics) -> list[Scores]:
    """Each slice on the data range of its volume. What an empty one does not define is NaN or infinite."""
    peak = target.max().double()
    slices = zip(slice_moments(image, target).cpu(), image.split(1), target.split(1), strict=True)
    return [usual_scores(moments) | further_scores(x, t, further, peak) for moments, x, t in slices]


def score_regions(
    images: Sequence[Tensor], target: Tensor, regions: Iterable[tuple[str, Tensor]]
) -> dict[str, list[Scores]]:
    """The usual scores of each image over the pixels of each bool region, on the data range of the whole volume."""
    peak = target.max().double()

    def within(region: Tensor, image: Tensor) -> Scores:
        sums = peak.new_zeros(3)
        for index in region.flatten(1).any(1).nonzero()[:, 0].tolist():
            x = image[index].double() / peak
            reference = target[index].double() / peak
            maps = _ssim_at_each_pixel(x, reference), (x - reference).square(), reference.square()
            sums += torch.stack([each[region[index]].sum() for each in maps])
        return usual_scores(sums / region.sum())

    return {name: [within(region, image) for image in images] for name, region in regions}


def _ssim_at_each_pixel(image: Tensor, target: Tensor) -> Tensor:
    """A window that would cross the border is moved inside."""
    interior = ssim_map(image, target)
    rows, columns = (full - inner for full, inner in zip(image.shape[-2:], interior.shape[-2:], strict=True))
    return F.pad(interior, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), "replicate")


def as_volume(name: str, x: Any) -> Tensor:
    volume = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
    if volume.ndim < 2 or volume.numel() == 0 or volume.is_complex():
        raise ReconError(
            f"{name} must be real and shaped (..., rows, columns), not {volume.dtype} {tuple(volume.shape)}"
        )
    if not volume.isfinite().all():
        raise ReconError(f"{name} holds NaN or infinity")
    return volume[None] if volume.ndim == 2 else volume


def score(image: Any, target: Any, extra: Sequence[Any] = ()) -> Scores:
    """The `ssim`, `psnr` and `nmse` of a (slices, ..., rows, columns) volume by name, as a test reports them.

    `extra` adds any of `nmae`, `hfen`, `gradient`, `ssim_3d` and `vif`, or functions and modules of your own. Those get
    the image and the target as (images, 1, rows, columns), divided by the target's maximum.
    """
    image = as_volume("the image", image)
    target = as_volume("the target", target).to(image.device)
    if image.shape != target.shape:
        raise ReconError(f"the image is {tuple(image.shape)}, but the target is {tuple(target.shape)}")
    if target.max() <= 0:
        raise ReconError("the target is empty, so it has no data range")
    extra = [extra] if isinstance(extra, str) or callable(extra) else extra
    return score_volume(image, target, further_metrics(extra, image.device))


def ssim(image: Any, target: Any) -> float:
    """The SSIM of a (slices, ..., rows, columns) volume: the mean over its slices, with a uniform 7×7 window."""
    return score(image, target)["ssim"]


def psnr(image: Any, target: Any) -> float:
    """The PSNR of a (slices, ..., rows, columns) volume, in dB."""
    return score(image, target)["psnr"]


def nmse(image: Any, target: Any) -> float:
    """The energy of the error of a (slices, ..., rows, columns) volume, over that of its target."""
    return score(image, target)["nmse"]


def mean_scores(volumes: Iterable[Scores]) -> Scores:
    """The mean with an equal weight for each volume. It does not depend on their order."""
    volumes = list(volumes)
    names = dict.fromkeys(name for scores in volumes for name in scores)
    return {name: fmean(scores[name] for scores in volumes if name in scores) for name in names}
