"""The terms that a loss is made of.

In a config, a term's attribute `domain` says what it is called with. It returns [iterate, batch].

- `image`, the default: magnitudes [iterate, batch, time, rows, columns], the target, the data range [batch, 1, 1, 1].
- `kspace`: complex k-space [iterate, batch, coil, time, readout, phase], and its target.
- `consistency`: the same, but of the acquired samples, before they are put back.
- `error`: the model's `error` [1, batch, time, rows, columns], and the true one, which passes no gradient on.
- `regulariser`: the result's magnitude [1, batch, time, rows, columns], and the Measurement.
- `outputs`: `Estimate.outputs` and `Example.targets`. Such a term returns [batch].
"""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from recon.errors import ReconError, suggest
from recon.metrics.filters import laplacian_of_gaussian, sobel, ssim_map
from recon.physics import Measurement, rss
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PLANE
from recon.registry import Registry

LOSSES: Registry[Callable[..., Tensor]] = Registry("loss")
IMAGE = (-3, -2, -1)  # time, rows, columns
LOG_L2_FLOOR = 1e-6  # `log_l2` flattens out below this squared error, which is a PSNR of 60 dB.
ERROR_FLOOR = 0.02  # `error_nll` expects at least this share of the typical error, so that a zero stays finite.
HFEN_SIGMA = 2.5  # vSHARP's, in pixels.
ARGUMENTS = {
    "image": ("images", "target", "data_range"),
    "kspace": ("kspace", "target"),
    "consistency": ("kspace", "target"),
    "error": ("expected", "actual"),
    "regulariser": ("images", "y"),
    "outputs": ("outputs", "targets"),
}
Term = TypeVar("Term", bound=Callable[..., Tensor])


def register(domain: str = "image") -> Callable[[Term], Term]:
    def add(term: Term) -> Term:
        term.domain = domain  # type: ignore[attr-defined]
        LOSSES.register(term.__name__)(term)
        return term

    return add


def domain_of(name: str) -> str:
    domain = getattr(LOSSES.get(name), "domain", "image")
    if domain not in ARGUMENTS:
        raise ReconError(f"the loss {name} has the unknown domain {domain!r}; {suggest(str(domain), ARGUMENTS)}")
    return domain


@register()
def l1(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The mean absolute error, from [..., time, rows, columns] to [...]."""
    return (images - target).abs().mean(IMAGE)


@register()
def l2(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The mean squared error, from [..., time, rows, columns] to [...]."""
    return (images - target).square().mean(IMAGE)


@register()
def log_l2(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The logarithm of the squared error over the data range, from [..., time, rows, columns] to [...].

    It falls as the PSNR rises, so easy and hard samples count alike. It is zero for no error.
    """
    return (l2(*_in_unit_range(images, target, data_range)) / LOG_L2_FLOOR).log1p() / 2


@register()
def nmae(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The 1-norm of the error over that of the target, from [..., time, rows, columns] to [...]."""
    return l1(images, target) / nonzero(target.abs().mean(IMAGE))


@register()
def nmse(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The energy of the error over that of the target, from [..., time, rows, columns] to [...]."""
    return l2(images, target) / nonzero(target.square().mean(IMAGE))


@register()
def ssim(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """1 − SSIM with a uniform 7×7 window, from [..., time, rows, columns] to [...]."""
    return 1 - ssim_map(*_in_unit_range(images, target, data_range)).mean(IMAGE)


@register()
def ssim_3d(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """1 − SSIM with a window that also spans up to 7 frames, from [..., time, rows, columns] to [...]."""
    return 1 - ssim_map(*_in_unit_range(images, target, data_range), volumetric=True).mean(IMAGE)


@register()
def hfen_l1(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The 1-norm of the error's edges over that of the target, from [..., time, rows, columns] to [...].

    As vSHARP trains with it, the target is not filtered, so it differs from the metric.
    """
    edges = laplacian_of_gaussian(images - target, HFEN_SIGMA, zero_sum=False)
    return edges.abs().mean(IMAGE) / nonzero(target.abs().mean(IMAGE))


@register()
def hfen_l2(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """Like `hfen_l1` with energies, from [..., time, rows, columns] to [...]."""
    edges = laplacian_of_gaussian(images - target, HFEN_SIGMA, zero_sum=False)
    return edges.square().mean(IMAGE) / nonzero(target.square().mean(IMAGE))


@register()
def gradient_l1(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The mean absolute Sobel slopes of the error along both axes, from [..., time, rows, columns] to [...]."""
    return sobel(images - target).abs().mean(IMAGE).sum(0)


@register()
def gradient_l2(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    """The mean squared Sobel slopes of the error along both axes, from [..., time, rows, columns] to [...]."""
    return sobel(images - target).square().mean(IMAGE).sum(0)


@register("kspace")
def kspace_l1(kspace: Tensor, target: Tensor) -> Tensor:
    """`l1` of the real and imaginary parts, from [..., coil, time, readout, phase] to [...]."""
    return l1(_parts(kspace), _parts(target))


@register("kspace")
def kspace_l2(kspace: Tensor, target: Tensor) -> Tensor:
    """`l2` of the real and imaginary parts, from [..., coil, time, readout, phase] to [...]."""
    return l2(_parts(kspace), _parts(target))


@register("kspace")
def kspace_nmae(kspace: Tensor, target: Tensor) -> Tensor:
    """`nmae` of the real and imaginary parts, from [..., coil, time, readout, phase] to [...]."""
    return nmae(_parts(kspace), _parts(target))


@register("kspace")
def kspace_nmse(kspace: Tensor, target: Tensor) -> Tensor:
    """`nmse` of the real and imaginary parts, from [..., coil, time, readout, phase] to [...]."""
    return nmse(_parts(kspace), _parts(target))


@register("consistency")
def data_consistency(kspace: Tensor, target: Tensor) -> Tensor:
    return kspace_nmse(kspace, target)


@register("kspace")
def ssdu(kspace: Tensor, target: Tensor) -> Tensor:
    """The mean of the relative 1-norm and 2-norm of the error, from [..., coil, time, readout, phase] to [...].

    Yaman et al., Magn Reson Med 84(6), 2020.
    """
    error = _moduli(kspace - target)
    signal = _moduli(target)
    relative_1_norm = error.sum(-1) / nonzero(signal.sum(-1))
    relative_2_norm = rss(error, -1) / nonzero(rss(signal, -1))
    return (relative_1_norm + relative_2_norm) / 2


@register("regulariser")
def tv(images: Tensor, y: Measurement | None = None) -> Tensor:
    """The anisotropic total variation for each pixel, from [..., time, rows, columns] to [...]."""
    down, across = (images.diff(dim=dim).abs().sum(IMAGE) for dim in PLANE)
    return (down + across) / images.shape[-3:].numel()


@register("error")
def error_nll(expected: Tensor, actual: Tensor) -> Tensor:
    """How unlikely the `actual` errors are under normal laws of the `expected` size.

    It goes from [..., time, rows, columns] to [...], and is least where `expected` is their root mean square. Each
    pixel counts in proportion to its expected error, for the large errors make the PSNR, and would else drown in the
    background (Seitzer et al., ICLR 2022).
    """
    unit = nonzero(rss(actual.flatten(-3), -1) / actual.shape[-3:].numel() ** 0.5)[..., None, None, None]
    size = expected / unit + ERROR_FLOOR
    weights = size.detach() / size.detach().mean(IMAGE, keepdim=True)
    return (weights * (size.log() + (actual / unit / size).square() / 2)).mean(IMAGE)


def _in_unit_range(images: Tensor, target: Tensor, data_range: Tensor | None) -> tuple[Tensor, Tensor]:
    if data_range is None:
        data_range = nonzero(target.amax(IMAGE, keepdim=True))
    return images / data_range, target / data_range


def _parts(kspace: Tensor) -> Tensor:
    """The real and imaginary parts of each sample as the three axes of an image."""
    return torch.view_as_real(kspace).flatten(-5, -3)


def _moduli(kspace: Tensor) -> Tensor:
    """Those of each sample in a row, with a zero gradient at zero."""
    return rss(kspace.flatten(-4)[None], 0)
