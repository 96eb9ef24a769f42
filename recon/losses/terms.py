"""The terms that a loss is made of. Each returns one value for every sample."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, view_as_real

from recon.metrics.quality import laplacian_of_gaussian, sobel, ssim_map
from recon.physics import PLANE, Measurement, nonzero, rss
from recon.registry import Registry

# A term's `domain` attribute says what it is called with. It returns [iterate, batch].
# image (the default): magnitudes [iterate, batch, time, rows, columns], the target, the data range [batch, 1, 1, 1]
# kspace: complex k-space [iterate, batch, coil, time, readout, phase], and its target
# regulariser: the result's magnitude [1, batch, time, rows, columns], and the Measurement
# consistency: like kspace, but of the acquired samples, before they are put back
LOSSES: Registry[Callable[..., Tensor]] = Registry("loss")
IMAGE = (-3, -2, -1)
Term = TypeVar("Term", bound=Callable[..., Tensor])


def _register(name: str, domain: str = "image") -> Callable[[Term], Term]:
    def add(term: Term) -> Term:
        term.domain = domain  # type: ignore[attr-defined]
        LOSSES.register(name)(term)
        return term

    return add


def domain_of(name: str) -> str:
    return getattr(LOSSES.get(name), "domain", "image")


@_register("l1")
def l1(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    return (images - target).abs().mean(IMAGE)


@_register("l2")
def l2(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    return (images - target).square().mean(IMAGE)


@_register("log_l2")
def log_l2(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    """Falls as the PSNR rises, so easy and hard samples count alike. It is zero for no error."""
    return (l2(images / data_range, target / data_range) * 1e6).log1p() / 2


@_register("nmae")
def nmae(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    return l1(images, target) / nonzero(target.abs().mean(IMAGE))


@_register("nmse")
def nmse(images: Tensor, target: Tensor, data_range: Tensor | None = None) -> Tensor:
    return l2(images, target) / nonzero(target.square().mean(IMAGE))


@_register("ssim")
def ssim(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return 1 - ssim_map(images / data_range, target / data_range).mean(IMAGE)


@_register("ssim_3d")
def ssim_3d(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return 1 - ssim_map(images / data_range, target / data_range, volumetric=True).mean(IMAGE)


@_register("hfen_l1")
def hfen_l1(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    """As vSHARP trains with it: the denominator is not filtered, so it differs from the metric."""
    edges = laplacian_of_gaussian(images - target, 2.5, zero_sum=False)
    return edges.abs().mean(IMAGE) / nonzero(target.abs().mean(IMAGE))


@_register("hfen_l2")
def hfen_l2(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    edges = laplacian_of_gaussian(images - target, 2.5, zero_sum=False)
    return edges.square().mean(IMAGE) / nonzero(target.square().mean(IMAGE))


@_register("gradient_l1")
def gradient_l1(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return sobel(images - target).abs().mean(IMAGE).sum(0)


@_register("gradient_l2")
def gradient_l2(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return sobel(images - target).square().mean(IMAGE).sum(0)


def _on_parts(term: Callable[..., Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """An image term on k-space, where real and imaginary parts count as separate entries."""
    return lambda kspace, target: term(*(view_as_real(k).flatten(-5, -3) for k in (kspace, target)))


for _term in (l1, l2, nmae, nmse):
    _register(f"kspace_{_term.__name__}", "kspace")(_on_parts(_term))
_register("data_consistency", "consistency")(_on_parts(nmse))


@_register("ssdu", "kspace")
def ssdu(kspace: Tensor, target: Tensor) -> Tensor:
    """The mean of the relative 1-norm and 2-norm of the error."""
    error, size = (rss(k.flatten(-4)[None], 0) for k in (kspace - target, target))
    return (error.sum(-1) / nonzero(size.sum(-1)) + rss(error, -1) / nonzero(rss(size, -1))) / 2


@_register("tv", "regulariser")
def tv(images: Tensor, y: Measurement) -> Tensor:
    return sum(images.diff(dim=dim).abs().sum(IMAGE) for dim in PLANE) / images[0, 0].numel()  # type: ignore[return-value]
