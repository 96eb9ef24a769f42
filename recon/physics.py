"""The MRI forward model A = M F S.

Everything is complex64. K-space and coil images are [batch, coil, time, readout, phase]. An image has the
sets of coil maps where they have the coils: [batch, set, time, readout, phase], usually with one set.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce, wraps
from typing import TypeVar

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.tiling import split

READOUT, PHASE = -2, -1
PLANE = (READOUT, PHASE)
Window = tuple[slice, slice]
T = TypeVar("T")


def fftc(x: Tensor, dim: tuple[int, ...] = PLANE) -> Tensor:
    """The centred orthonormal DFT: the zero frequency is at index size // 2."""
    return torch.fft.fftshift(torch.fft.fftn(torch.fft.ifftshift(x, dim), dim=dim, norm="ortho"), dim)


def ifftc(x: Tensor, dim: tuple[int, ...] = PLANE) -> Tensor:
    return torch.fft.fftshift(torch.fft.ifftn(torch.fft.ifftshift(x, dim), dim=dim, norm="ortho"), dim)


def nonzero(x: Tensor) -> Tensor:
    """`x` with 1 in place of 0: a divisor that makes 0 / 0 = 0, and keeps NaN."""
    return torch.where(x == 0, 1, x)


def rss(x: Tensor, dim: int = 1) -> Tensor:
    """Root sum of squares over `dim`, with a zero gradient at zero."""
    # Several times faster than linalg.vector_norm, which takes a modulus of every entry.
    if x.is_complex():
        parts = torch.view_as_real(x.resolve_conj()).square().sum(dim % x.ndim)
        power = parts[..., 0] + parts[..., 1]
    else:
        power = x.square().sum(dim)
    return torch.where(power == 0, 0, nonzero(power).sqrt())


def centre(full: tuple[int, ...], size: tuple[int, ...]) -> Window:
    """The window of a centre crop. An axis that is shorter than `size` is kept whole."""
    rows, columns = (
        slice(max(n - s, 0) // 2, max(n - s, 0) // 2 + min(n, s)) for n, s in zip(full[-2:], size[-2:], strict=True)
    )
    return rows, columns


def overlap(window: Window, frame: Window) -> Window:
    """The part of `window` that lies in `frame`, counted from the corner of `frame`.

    A centre crop of a centre crop can be a pixel off, so windows are related by their coordinates instead.
    """
    rows, columns = (
        slice(max(w.start, f.start) - f.start, min(w.stop, f.stop) - f.start)
        for w, f in zip(window, frame, strict=True)
    )
    return rows, columns


def cut(x: Tensor, window: Window) -> Tensor:
    return x[..., window[0], window[1]]


def reference_image(kspace: Tensor, window: Window, dim: int = 1) -> Tensor:
    """The RSS image that fully sampled k-space is scored against. It is right at any scale of the data."""
    return rss(cut(ifftc(kspace), window).to(torch.complex128), dim).float()


def image_scale(kspace: Tensor) -> Tensor:
    """The RMS brightness of the zero-filled image, with each pixel weighted by its energy.

    It ignores the empty part of the field of view, the matrix size and the number of coils.
    """
    parts = torch.view_as_real(kspace).flatten(1)
    peak = parts.amax(1).maximum(-parts.amin(1))  # keeps the fourth powers within float32
    unit = kspace * nonzero(peak).reciprocal()[:, None, None, None, None]
    energy = rss(torch.fft.ifft2(unit, norm="ortho")).flatten(1).square()
    return peak * (energy.square().sum(1) / nonzero(energy.sum(1))).sqrt()


def _once(method: Callable[["Measurement"], T]) -> "cached_property[T]":
    """A cached property that is still right if it is first used under no_grad or in a recomputed block."""

    @wraps(method)
    def compute(self: "Measurement") -> T:
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            return method(self)

    return cached_property(compute)


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the scanner acquired, with the operators that go with it.

    kspace: centred, and zero where nothing was acquired.
    mask: bool, [batch, 1, time, readout, phase]. Batch and time may be 1. A line mask has a readout of 1.
    calibration: k-space that is zero outside the calibration region.
    maps: [batch, set, coil, time, readout, phase], of unit norm over the coils. Time may be 1.
    window: the rows and columns of the image that will be kept. None keeps all.
    neighbours: the time axis holds adjacent slices or frames, of which only the middle one will be kept.
    """

    kspace: Tensor
    mask: Tensor
    calibration: Tensor | None = None
    maps: Tensor | None = None
    window: Window | None = None
    neighbours: bool = False

    def __post_init__(self) -> None:
        for name, axes in (("kspace", 5), ("mask", 5), ("calibration", 5), ("maps", 6)):
            tensor = getattr(self, name)
            if tensor is not None and tensor.ndim != axes:
                raise ReconError(f"Measurement.{name} needs {axes} axes, but has the shape {tuple(tensor.shape)}")

    def with_maps(self, maps: Tensor) -> "Measurement":
        return replace(self, maps=maps)

    def crop(self, image: Tensor) -> Tensor:
        """The part of a [..., time, readout, phase] image that will be kept."""
        image = image.narrow(-3, image.shape[-3] // 2, 1) if self.neighbours else image
        return image if self.window is None else cut(image, self.window)

    @property
    def has_line_mask(self) -> bool:
        return self.mask.shape[READOUT] == 1

    @_once
    def coil_images(self) -> Tensor:
        """F⁻¹y, the zero-filled coil images."""
        return ifftc(self.kspace)

    def expand(self, x: Tensor) -> Tensor:
        """S x: from an image to coil images."""
        return _expand(self._maps, x)

    def combine(self, coil_images: Tensor) -> Tensor:
        """Sᴴ v: from coil images to an image."""
        return _combine(self._conjugate_maps, coil_images)

    def project(self, coil_images: Tensor) -> Tensor:
        """F⁻¹ M F v: what the acquired samples hold of the coil images.

        It is a circular convolution, which commutes with the FFT shifts, so only the mask is shifted. Under a
        line mask the readout transforms cancel.
        """
        dim = (PHASE,) if self.has_line_mask else PLANE
        spectrum = torch.fft.fftn(coil_images, dim=dim).mul_(self._shifted_mask)
        return torch.fft.ifftn(spectrum, dim=dim, norm="forward")

    def fill(self, coil_images: Tensor) -> Tensor:
        """The coil images with the acquired samples put back."""
        return self.coil_images + coil_images - self.project(coil_images)

    def forward(self, x: Tensor) -> Tensor:
        """A x."""
        return fftc(self.expand(x)) * self.mask

    def adjoint(self, kspace: Tensor) -> Tensor:
        """Aᴴ k. For the measurement's own k-space it is computed once."""
        return self._adjoint if kspace is self.kspace else self.combine(ifftc(kspace * self.mask))

    def normal(self, x: Tensor) -> Tensor:
        """AᴴA x."""
        coils = zip(split(self._maps, 2), split(self._conjugate_maps, 2), strict=True)
        return reduce(torch.add, (_combine(conjugate, self.project(_expand(maps, x))) for maps, conjugate in coils))

    def gradient(self, x: Tensor) -> Tensor:
        """Aᴴ(A x − y), the gradient of ½‖A x − y‖²."""
        return self.normal(x) - self._adjoint

    @property
    def _maps(self) -> Tensor:
        if self.maps is None:
            raise ReconError("this Measurement has no coil maps; give it some with with_maps()")
        return self.maps

    @_once
    def _conjugate_maps(self) -> Tensor:
        return self._maps.conj().resolve_conj()

    @_once
    def _adjoint(self) -> Tensor:
        return self.combine(self.coil_images)

    @_once
    def _shifted_mask(self) -> Tensor:
        """The mask in the FFT's own order. It carries the inverse transform's 1 / n, which saves a pass."""
        rows, columns = self.kspace.shape[-2:]
        points = columns if self.has_line_mask else rows * columns
        return torch.fft.ifftshift(self.mask, PLANE).to(self.kspace.dtype) / points


def _sum(x: Tensor, dim: int) -> Tensor:
    return x.squeeze(dim) if x.shape[dim] == 1 else x.sum(dim)


def _expand(maps: Tensor, x: Tensor) -> Tensor:
    return _sum(maps * x.unsqueeze(2), 1)


def _combine(conjugate_maps: Tensor, coil_images: Tensor) -> Tensor:
    return _sum(conjugate_maps * coil_images.unsqueeze(1), 2)
