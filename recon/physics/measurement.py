"""A scan's samples with the operators of its forward model, and the functions that work on them."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from functools import cached_property, reduce, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.physics import numerics
from recon.physics.cropping import Window, cut
from recon.physics.encoding import Encoding
from recon.physics.encoding.cartesian import Cartesian
from recon.physics.encoding.fourier import PLANE, READOUT, fft, fftc, ifft, ifftc
from recon.physics.encoding.non_cartesian import NonCartesian
from recon.physics.noise import Draws, grid_radius, noise_level
from recon.physics.tiling import split

Value = TypeVar("Value")


def nonzero(x: Tensor) -> Tensor:
    """`x` with 1 in place of 0: a divisor that makes 0 / 0 = 0, and keeps NaN."""
    return torch.where(x == 0, 1, x)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value for each sample of a batch, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def rss(x: Tensor, dim: int = 1) -> Tensor:
    """The root sum of squares over `dim`, as from [batch, coil, ...] to a real [batch, ...].

    Its gradient at zero is zero, where that of a plain square root is NaN.
    """
    # This is several times faster than linalg.vector_norm, which takes the modulus of every entry.
    if x.is_complex():
        parts = torch.view_as_real(x.resolve_conj()).square().sum(dim % x.ndim)
        power = parts[..., 0] + parts[..., 1]
    else:
        power = x.square().sum(dim)
    return torch.where(power == 0, 0, nonzero(power).sqrt())


def reference_image(kspace: Tensor, window: Window, dim: int = 1) -> Tensor:
    """The RSS image that fully sampled k-space is scored against. It is right at any scale of the data."""
    return rss(cut(ifftc(kspace), window).to(torch.complex128), dim).float()


def image_scale(kspace: Tensor) -> Tensor:
    """The RMS brightness [batch] of the zero-filled image, with each pixel weighted by its energy.

    It ignores the empty part of the field of view, the matrix size and the number of coils.
    """
    parts = torch.view_as_real(kspace).flatten(1)
    peak = parts.amax(1).maximum(-parts.amin(1))
    factor = per_sample(nonzero(peak).reciprocal(), kspace)  # This keeps the fourth powers within float32.
    images = (torch.fft.ifft2(some_coils * factor, norm="ortho") for some_coils in split(kspace, 1))
    energy = reduce(torch.add, (rss(each).flatten(1).square() for each in images))
    return peak * (energy.square().sum(1) / nonzero(energy.sum(1))).sqrt()


def principal_components(covariance: Tensor, count: int) -> Tensor:
    """The strongest combinations of coils, as the rows [..., count, coil], from their covariance [..., coil, coil]."""
    # The decomposition would fail on NaN. The caller reports such data, with the name of its slice.
    _, vectors = numerics.eigh(covariance.nan_to_num(0, 0, 0))
    return vectors.flip(-1)[..., :count].mH


def coil_covariance(kspace: Tensor) -> Tensor:
    """[batch, coil, coil] in double precision, over all samples of [batch, coil, ...] data."""
    samples = kspace.flatten(2).to(torch.complex128)
    return samples @ samples.mH


def conjugate_gradient(operator: Callable[[Tensor], Tensor], b: Tensor, steps: int) -> Tensor:
    """Solves `operator(x) = b` for each sample of a [batch, ...] tensor, starting from zero.

    The operator must be Hermitian and positive, as `lambda x: y.normal(x) + 0.01 * x` is. The number of steps is
    fixed, so the solver never waits for the device, and gradients flow through it.
    """

    def dot(u: Tensor, v: Tensor) -> Tensor:
        products = torch.view_as_real(u) * torch.view_as_real(v) if u.is_complex() else u * v
        return per_sample(products.flatten(1).sum(1), u)

    x = 0 * b
    residual = direction = b
    squared_norm = dot(residual, residual)
    # Past the rounding of b there is nothing to solve, and the gradients of the ratios would overflow.
    precision = torch.finfo(b.dtype)
    solved = (squared_norm.detach() * precision.eps**2).clamp(min=precision.tiny**0.75)

    def ratio(a: Tensor, b: Tensor, is_wanted: Tensor) -> Tensor:
        return torch.where(is_wanted, a, 0) / nonzero(torch.where(is_wanted, b, 1))

    for _ in range(steps):
        is_open = ~(squared_norm <= solved)
        product = operator(direction)
        alpha = ratio(squared_norm, dot(direction, product), is_open)
        x = x + alpha * direction
        residual = residual - alpha * product
        previous = squared_norm
        squared_norm = dot(residual, residual)
        beta = ratio(squared_norm, previous, is_open)
        direction = residual + beta * direction
    return x


def _once(method: Callable[["Measurement"], Value]) -> "cached_property[Value]":
    """A cached property that is still right if it is first used without gradients, or in a recomputed block."""

    @wraps(method)
    def compute(self: "Measurement") -> Value:
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
            # A recomputed block must save the same tensors both times, so these are kept out of its count.
            # torch.func refuses such hooks, and for that reason it has no recomputed blocks either.
            with suppress(RuntimeError):
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
            return method(self)

    return cached_property(compute)


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the scanner acquired, with the operators that go with it. `recon.measure` makes one from bare k-space.

    - `kspace`: centred, [batch, coil, time, readout, phase]. What lies outside the mask is set to zero.
    - `mask`: bool, or zeros and ones, [batch, 1, time, readout, phase]. Batch and time may be 1. A line mask has a
      readout of 1.
    - `calibration`: k-space that is zero outside the calibration region.
    - `maps`: [batch, set, coil, time, readout, phase], of unit norm over the coils. Time may be 1.
    - `window`: the rows and columns of the image that will be kept, as two slices. None keeps all.
    - `neighbours`: the time axis holds adjacent slices or frames, of which only the middle one will be kept.
    - `scale`: [batch], what the k-space was divided by. It is zero for an empty slice.
    - `maps_are_estimated`: the maps come from the data itself, so their phase has no meaning of its own.
    - `non_cartesian`: the encoding of a radial or spiral scan, with its `trajectory` and `weights`. `kspace` and `mask`
      then end in [shot, sample], and `kspace` is multiplied by the root of the weights. `calibration` stays on a grid.
    - `padding`: bool [batch, 1, 1, 1, phase], the columns that the file marks as zero padding, if there are any.
    - `centred`: False only inside a model under INPUT.FFT unshifted, where `fft` and the encoding have no shifts.
    - `seeds`: one for each sample, from the run's seed and the slice, and in training the epoch. See `draws`.

    An image `x` is [batch, set, time, readout, phase], and coil images have the coils in place of the sets. The
    encoding E takes them to `kspace`. Every operator returns a new tensor, which the caller may change in place.
    """

    kspace: Tensor
    mask: Tensor
    calibration: Tensor | None = None
    maps: Tensor | None = None
    window: Window | None = None
    neighbours: bool = False
    scale: Tensor | None = None
    maps_are_estimated: bool = False
    non_cartesian: NonCartesian | None = None
    padding: Tensor | None = None
    centred: bool = True
    seeds: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("kspace", "mask", "calibration"):
            _check_axes(name, getattr(self, name), 5)
        _check_axes("maps", self.maps, 6)
        sizes = zip(self.mask.shape, self.kspace.shape, strict=True)
        if any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ReconError(
                f"Measurement.mask has the shape {tuple(self.mask.shape)}, "
                f"which does not fit k-space of the shape {tuple(self.kspace.shape)}"
            )
        object.__setattr__(self, "mask", _binary(self.mask))
        # A mask learns which sample to add only through a product. What is not acquired is zero either way.
        acquired = self.kspace * self.mask if self.mask.requires_grad else torch.where(self.mask, self.kspace, 0)
        object.__setattr__(self, "kspace", acquired)

    def with_maps(self, maps: Tensor) -> "Measurement":
        """A copy with other [batch, set, coil, time, readout, phase] maps."""
        _check_axes("maps", maps, 6)
        return derived(self, maps=maps, maps_are_estimated=False)

    def crop(self, image: Tensor) -> Tensor:
        """The part of a [..., time, readout, phase] image that will be kept, as a view."""
        if self.neighbours:
            image = image.narrow(-3, image.shape[-3] // 2, 1)
        return image if self.window is None else cut(image, self.window)

    def unscale(self, x: Tensor) -> Tensor:
        """A [batch, ...] image or k-space at the scale of the original data."""
        return x * (1 if self.scale is None else per_sample(self.scale, x))

    @property
    def has_line_mask(self) -> bool:
        """Whether whole readout lines were acquired, which makes each row of the image a problem of its own."""
        return self.non_cartesian is None and self.mask.shape[READOUT] == 1

    @property
    def image_shape(self) -> tuple[int, int]:
        """The (readout, phase) size of an image."""
        return self.non_cartesian.image_shape if self.non_cartesian else (self.kspace.shape[-2], self.kspace.shape[-1])

    @property
    def acquired_share(self) -> Tensor:
        """How much of k-space was acquired, from 0 to 1, as [1 or batch, 1, 1 or time, 1, 1]."""
        return self.non_cartesian.acquired_share if self.non_cartesian else self.mask.float().mean(PLANE, keepdim=True)

    @property
    def noise_level(self) -> Tensor:
        """The standard deviation [batch] of the noise in a sample of `kspace`, as its outer samples show it.

        It is that of the quietest combination of the coils. With few coils and little noise, faint signal raises it.
        """
        if self.non_cartesian is None:
            return noise_level(self.kspace.detach(), grid_radius(self.image_shape, self.kspace.device))
        rows, columns = self.image_shape
        down, across = self.non_cartesian.trajectory.split(1, 1)
        return noise_level(self.kspace.detach(), radius=torch.hypot(2 * down / rows, 2 * across / columns))

    def draws(self) -> Draws:
        """A source of random [batch, ...] tensors, `normal(like)` and `uniform(like)`, which starts anew at each call.

        What a slice gets depends on its seed alone: not on its batch, the number of processes or the device.
        """
        return Draws(self.seeds or range(len(self.kspace)))

    @property
    def coil_images(self) -> Tensor:
        """Eᴴy: the zero-filled or gridded coil images."""
        return self._coil_images.clone()

    def fft(self, images: Tensor) -> Tensor:
        """F v: from images or coil images to their whole k-space."""
        return fft(images, self.centred)

    def ifft(self, kspace: Tensor) -> Tensor:
        """F⁻¹k: from whole k-space to images or coil images."""
        return ifft(kspace, self.centred)

    def expand(self, x: Tensor) -> Tensor:
        """S x: from an image to coil images."""
        return _expand(maps_of(self), x)

    def combine(self, coil_images: Tensor) -> Tensor:
        """Sᴴv: from coil images to an image."""
        maps = split(self._conjugate_maps, 2)
        return _combine(maps, coil_images.split([each.shape[2] for each in maps], 1))

    def project(self, coil_images: Tensor) -> Tensor:
        """EᴴE v: what the acquired samples hold of coil images, as coil images."""
        return self._encoding.gram(coil_images)

    def residual(self, coil_images: Tensor) -> Tensor:
        """Eᴴ(E v − y): how coil images differ from the acquired samples, as coil images."""
        return self.project(coil_images).sub_(self._coil_images)

    def fill(self, coil_images: Tensor) -> Tensor:
        """Coil images with the acquired samples put back."""
        return coil_images - self.residual(coil_images)

    def forward(self, x: Tensor) -> Tensor:
        """A x: from an image to masked k-space."""
        return self._encoding.forward(self.expand(x))

    def adjoint(self, kspace: Tensor) -> Tensor:
        """Aᴴk: from k-space to an image. For the measurement's own k-space it is computed once."""
        if kspace is self.kspace:
            return self._adjoint.clone()
        return self.combine(self._encoding.adjoint(kspace))

    def normal(self, x: Tensor) -> Tensor:
        """AᴴA x: from an image to an image."""
        growth = 4 if self.non_cartesian else 1  # Its FFTs have twice the size.
        projected = (self.project(_expand(maps, x)) for maps in split(maps_of(self), 2, growth))
        return _combine(split(self._conjugate_maps, 2, growth), projected)

    def gradient(self, x: Tensor) -> Tensor:
        """Aᴴ(A x − y): the gradient of ½‖A x − y‖², shaped like the image `x`."""
        return self.normal(x) - self._adjoint

    @_once
    def _coil_images(self) -> Tensor:
        return self.non_cartesian.adjoint(self.kspace) if self.non_cartesian else self.ifft(self.kspace)

    @_once
    def _conjugate_maps(self) -> Tensor:
        return maps_of(self).conj().resolve_conj()

    @_once
    def _adjoint(self) -> Tensor:
        return self.combine(self._coil_images)

    @_once
    def _encoding(self) -> Encoding:
        return self.non_cartesian or Cartesian(self.mask, self.image_shape, self.kspace.dtype, self.centred)


def derived(y: Measurement, **changes: Any) -> Measurement:
    """Like `dataclasses.replace`, for changes that keep k-space zero outside the mask. It spares masking it again."""
    kept = [field.name for field in fields(y)]
    if "kspace" not in changes and "_coil_images" in vars(y):
        kept.append("_coil_images")
    result = object.__new__(type(y))
    vars(result).update({name: getattr(y, name) for name in kept}, **changes)
    return result


def in_frames(y: Measurement, take: Callable[[Tensor], Tensor]) -> Measurement:
    """The measurement of some frames. `take` picks them from the third axis from the end."""

    def in_time(x: Any) -> Any:
        return x if x is None or x.shape[-3] == 1 else take(x)

    changes = {name: in_time(getattr(y, name)) for name in ("mask", "calibration", "maps")}
    return derived(y, kspace=take(y.kspace), non_cartesian=y.non_cartesian and y.non_cartesian.map(in_time), **changes)


def gridded(y: Measurement) -> Tensor:
    """The k-space of the zero-filled coil images, which is on the image's grid whatever the encoding."""
    return fftc(y._coil_images) if y.non_cartesian else y.kspace


def cascade_step(coil_images: Tensor, y: Measurement, rate: Tensor, update: Tensor) -> Tensor:
    """v − rate Eᴴ(E v − y) + S update. Without gradients it overwrites v, a few coils at a time."""
    if torch.is_grad_enabled():
        return torch.addcmul(coil_images, y.residual(coil_images), -rate).add_(y.expand(update))
    maps = split(maps_of(y), 2)
    counts = [each.shape[2] for each in maps]
    for v, acquired, own_maps in zip(coil_images.split(counts, 1), y._coil_images.split(counts, 1), maps, strict=True):
        v.addcmul_(y.project(v).sub_(acquired), -rate).add_(_expand(own_maps, update))
    return coil_images


def put_back(kspace: Tensor, y: Measurement) -> Tensor:
    """Cartesian k-space with the acquired samples put back. A learned mask gets its gradient."""
    return y.kspace + kspace * (1 - y.mask) if y.mask.requires_grad else torch.where(y.mask, y.kspace, kspace)


def is_complete(y: Measurement) -> bool:
    """Whether the coil images are the result already. It waits for the device."""
    return y.non_cartesian is None and bool(y.mask.all())


def maps_of(y: Measurement) -> Tensor:
    if y.maps is None:
        raise ReconError("this Measurement has no coil maps; make it with recon.measure, or give it some with_maps()")
    return y.maps


def calibration_of(y: Measurement) -> Tensor:
    if y.calibration is None:
        raise ReconError("this Measurement has no calibration data to find coil maps in; make it with recon.measure")
    return y.calibration


def _check_axes(name: str, x: Tensor | None, axes: int) -> None:
    if x is not None and x.ndim != axes:
        raise ReconError(f"Measurement.{name} needs {axes} axes, but has the shape {tuple(x.shape)}")


def _binary(mask: Tensor) -> Tensor:
    """The mask as bool, unless a gradient flows to it."""
    if mask.dtype == torch.bool:
        return mask
    is_one = (mask - 1).abs() <= 1e-6  # A straight-through estimate of 1 can be off by its rounding.
    may_wait = not mask.is_meta and (mask.is_cpu or not mask.requires_grad)  # A training step waits for no check.
    if may_wait and not (is_one | (mask == 0)).all():
        raise ReconError("Measurement.mask must hold only 0 and 1; with other weights its operators would disagree")
    return mask + (is_one.to(mask.dtype) - mask).detach() if mask.requires_grad else is_one


def _sum(x: Tensor, dim: int) -> Tensor:
    return x.squeeze(dim) if x.shape[dim] == 1 else x.sum(dim)


def _expand(maps: Tensor, x: Tensor) -> Tensor:
    return _sum(maps * x.unsqueeze(2), 1)


def _combine(conjugate_maps: Iterable[Tensor], coil_images: Iterable[Tensor]) -> Tensor:
    """Both come a few coils at a time. Only the last tile may have fewer than the first."""
    tiles = zip(conjugate_maps, (images.unsqueeze(1) for images in coil_images), strict=True)
    products = torch.mul(*next(tiles))
    for maps, images in tiles:
        products[:, :, : maps.shape[2]].addcmul_(maps, images)
    return _sum(products, 2)
