"""Image quality as fastMRI defines it, and as scikit-image computes it."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional as F

Scores = dict[str, float]
WINDOW = 7


def _window_means(x: Tensor, frames: int, rows: int, columns: int) -> Tensor:
    # With the images as channels, and the channels last, the pooling vectorises over them.
    planes = x.reshape(1, -1, *x.shape[-2:]).contiguous(memory_format=torch.channels_last)
    means = F.avg_pool2d(F.avg_pool2d(planes, (rows, 1), 1), (1, columns), 1).contiguous()
    means = means.reshape(*x.shape[:-2], *means.shape[-2:])
    return means.unfold(-3, frames, 1).mean(-1) if frames > 1 else means


def ssim_map(image: Tensor, target: Tensor, volumetric: bool = False) -> Tensor:
    """SSIM at every interior position of [..., rows, columns] images whose data range is 1.

    Wang et al., IEEE TIP 13(4), 2004, with a uniform 7×7 window that shrinks to fit a smaller image. A `volumetric`
    window also spans the axis before the rows.
    """
    window = [min(WINDOW, n) for n in (target.shape[-3] if volumetric else 1, *target.shape[-2:])]
    unbiased = math.prod(window) / max(math.prod(window) - 1, 1)
    a, aa, ab = _window_means(torch.stack([image, image * image, image * target]), *window)
    b, bb = _window_means(torch.stack([target, target * target]), *window)
    product, squares = a * b, a * a + b * b
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return luminance * (2 * unbiased * (ab - product) + 0.03**2) / (unbiased * (aa + bb - squares) + 0.03**2)


def laplacian_of_gaussian(x: Tensor, sigma: float, zero_sum: bool) -> Tensor:
    """A zero-padded 15×15 filter of [..., rows, columns] images. Unless `zero_sum`, it is scaled to sum to −1."""
    squares = (torch.arange(15, device=x.device, dtype=x.dtype) - 7).square()
    squares = squares[:, None] + squares
    kernel = (squares - 2 * sigma**2) * torch.exp(-squares / (2 * sigma**2))
    kernel = kernel - kernel.mean() if zero_sum else kernel / -kernel.sum()
    return F.conv2d(x.reshape(-1, 1, *x.shape[-2:]), kernel[None, None], padding=7).reshape(x.shape)


def sobel(x: Tensor) -> Tensor:
    """The slopes of [..., rows, columns] images along both axes, stacked in front."""
    padded = F.pad(x.reshape(-1, *x.shape[-2:]), (1, 1, 1, 1), "replicate")
    across, down = ((p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]) / 8 for p in (padded, padded.mT))
    return torch.stack([across[..., 2:] - across[..., :-2], (down[..., 2:] - down[..., :-2]).mT]).reshape(2, *x.shape)


def _hfen(image: Tensor, target: Tensor) -> Tensor:
    """Ravishankar and Bresler, IEEE TMI 30, 2011."""
    error, reference = (
        torch.stack([laplacian_of_gaussian(plane, 1.5, zero_sum=True).norm() for plane in x]).norm()
        for x in (image - target, target)
    )
    return error / reference


def _ssim_3d(image: Tensor, target: Tensor) -> Tensor:
    """The third axis is time for dynamic data, and else the slices."""
    if target.ndim == 3 or target.shape[1] == 1:
        image, target = (x.reshape(1, -1, *x.shape[-2:]) for x in (image, target))
    return torch.stack([ssim_map(a, b, volumetric=True).mean() for a, b in zip(image, target, strict=True)]).mean()


# Of whole volumes whose data range is 1.
EXTRA_METRICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "nmae": lambda image, target: (image - target).abs().sum() / target.abs().sum(),
    "hfen": _hfen,
    "gradient": lambda image, target: 2 * sobel(image - target).abs().mean(),
    "ssim_3d": _ssim_3d,
}
HIGHER_IS_BETTER = ("ssim", "psnr", "ssim_3d")


def score_volume(image: Tensor, target: Tensor, extra: Sequence[str] = ()) -> Scores:
    """SSIM, PSNR (dB) and NMSE of a whole [slices, ..., rows, columns] volume, with the target's maximum as range."""
    peak = target.max().double()
    sums = torch.zeros(3, dtype=torch.float64, device=target.device)
    for x, reference in zip(image, target, strict=True):  # a slice at a time bounds the memory of float64
        x, reference = x.double() / peak, reference.double() / peak
        sums += torch.stack([ssim_map(x, reference).mean(), (x - reference).square().mean(), reference.square().mean()])
    ssim, error, energy = sums / len(target)
    others = {name: EXTRA_METRICS[name](image.double() / peak, target.double() / peak).item() for name in extra}
    return {"ssim": ssim.item(), "psnr": -10 * error.log10().item(), "nmse": (error / energy).item(), **others}


def mean_scores(volumes: Iterable[Scores]) -> Scores:
    """The mean with an equal weight for each volume. It does not depend on their order."""
    volumes = list(volumes)
    return {name: fmean(scores[name] for scores in volumes) for name in volumes[0]} if volumes else {}


def vif(image: Tensor, target: Tensor, noise: float = 0.4) -> float:
    """Visual information fidelity of one [rows, columns] image, in the pixel domain (Sheikh and Bovik, 2006)."""
    pair, kept, available, tiny = torch.stack([image, target]).double(), 0.0, 0.0, 1e-10
    for size in (17, 9, 5, 3):
        taps = torch.exp(-((torch.arange(size).to(pair) - size // 2) ** 2) / (2 * (size / 5) ** 2))

        def blur(x: Tensor, taps: Tensor = taps / taps.sum()) -> Tensor:  # noqa: B008
            return (x.unfold(-1, len(taps), 1) @ taps).unfold(-2, len(taps), 1) @ taps

        if size < 17 and min(pair.shape[1:]) >= size:
            pair = blur(pair)[:, ::2, ::2]
        if min(pair.shape[1:]) < size:
            break
        means = blur(pair)
        own, reference = (blur(pair * pair) - means * means).clamp(min=0)
        shared = blur(pair[0] * pair[1]) - means[0] * means[1]
        reference = torch.where(reference < tiny, 0, reference)
        gain = torch.where((reference == 0) | (own < tiny), 0, shared / (reference + tiny)).clamp(min=0)
        distortion = (own - gain * shared).clamp(min=tiny)
        kept += torch.log1p(gain * gain * reference / (distortion + noise)).sum().item()
        available += torch.log1p(reference / noise).sum().item()
    return kept / available if available else float("nan")
