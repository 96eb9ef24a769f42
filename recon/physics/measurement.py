"""A scan's samples with the operators of its forward model, and the functions that work on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from recon.errors import ReconError, first_line
from recon.physics.algebra import brightness_of_images, image_scale, per_sample
from recon.physics.cropping import Window, cut
from recon.physics.encoding.base import Encoding, mapped
from recon.physics.encoding.cartesian import CARTESIAN
from recon.physics.encoding.fourier import READOUT
from recon.physics.noise import Draws, noise_level
from recon.physics.tiling import is_large, is_tuned_for, split

Value = TypeVar("Value")
HOLD_TENSORS = ("kspace", "mask", "calibration", "maps", "scale", "encoding", "padding", "echo_times")


def _once(method: Callable[["Measurement"], Value]) -> Value:
    """A cached property that is still right if it is first used without gradients, or in a recomputed block."""
    key = f"{method.__name__}_value"

    def get(self: "Measurement") -> Value:
        if torch.compiler.is_compiling():  # A compiler traces each use, and merges them itself.
            return method(self)
        if key not in vars(self):
            with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
                # A recomputed block must save the same tensors both times, so these are kept out of its count.
                # torch.func refuses such hooks, and for that reason it has no recomputed blocks either.
                with suppress(RuntimeError):
                    stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
                vars(self)[key] = method(self)
        return vars(self)[key]

    return property(get)  # type: ignore[return-value]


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
    - `is_slab`: the time axis holds the neighbouring planes of a volume, which are all kept.
    - `scale`: [batch], what the k-space was divided by. It is zero for an empty slice.
    - `maps_are_estimated`: the maps come from the data itself, so their phase has no meaning of its own.
    - `encoding`: what takes coil images to samples: the centred FFT, unless it is another `recon.physics.Encoding`.
      That of a radial or spiral scan has a `trajectory` and `weights`. `kspace` and `mask` then end in [shot, sample],
      and `kspace` is multiplied by the root of the weights. `calibration` is always k-space on the image's grid.
    - `padding`: bool [batch, 1, 1, 1, phase], the columns that the file marks as zero padding, if there are any.
    - `echo_times`: [batch, 1, time, 1, 1] in seconds, if the frames are echoes and the file tells their times.
    - `seeds`: one for each sample, from the run's seed and the slice, and in training the epoch. See `draws`.

    An image `x` is [batch, set, time, readout, phase], and coil images have the coils in place of the sets. The
    encoding E takes them to `kspace`. Every operator returns a new tensor, which the caller may change in place. Under
    `Cartesian(dimensions=3)`, a third axis of space follows.

    A measurement is a pytree. torch's `default_collate` joins several along their batch.
    """

    kspace: Tensor
    mask: Tensor
    calibration: Tensor | None = None
    maps: Tensor | None = None
    window: Window | None = None
    neighbours: bool = False
    scale: Tensor | None = None
    maps_are_estimated: bool = False
    encoding: Encoding = CARTESIAN
    padding: Tensor | None = None
    seeds: tuple[int, ...] = ()
    echo_times: Tensor | None = None
    is_slab: bool = False

    def __post_init__(self) -> None:
        _check_axes("kspace", self.kspace, 3 + getattr(self.encoding, "dimensions", 2))
        _check_axes("mask", self.mask, self.kspace.ndim)
        _check_axes("calibration", self.calibration, 3 + len(self.image_shape))
        _check_axes("maps", self.maps, 4 + len(self.image_shape))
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
        _check_axes("maps", maps, 4 + len(self.image_shape))
        return derived(self, maps=maps, maps_are_estimated=False)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Measurement":
        """A copy with all its tensors on that device."""
        return pytree.tree_map_only(Tensor, lambda x: x.to(device, non_blocking=non_blocking), self)

    def pin_memory(self) -> "Measurement":
        """A copy in pinned memory, as a `DataLoader` asks for it."""
        return pytree.tree_map_only(Tensor, Tensor.pin_memory, self)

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
        return self.encoding.is_fft and self.mask.shape[READOUT] == 1

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The (readout, phase) size of an image."""
        return self.encoding.image_shape(self.kspace)

    @property
    def frames(self) -> int:
        """The length of an image's time axis. Under a 3-D trajectory, that of `kspace` is 1."""
        return self.encoding.frames(self.kspace)

    @property
    def non_cartesian(self) -> Encoding | None:
        """The encoding, if the scan is radial or spiral."""
        return self.encoding if self.encoding.has_shots else None

    @property
    def acquired_share(self) -> Tensor:
        """How much of k-space was acquired, from 0 to 1, as [1 or batch, 1, 1 or time, 1, 1]."""
        return self.encoding.acquired_share(self.mask)

    @property
    def noise_level(self) -> Tensor:
        """The standard deviation [batch] of the noise in a sample of `kspace`, as its outer samples show it.

        It is that of the quietest combination of the coils. With few coils and little noise, faint signal raises it.
        """
        return noise_level(self.kspace.detach(), self.encoding.radius(self.kspace))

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
        return self.encoding.fft(images)

    def ifft(self, kspace: Tensor) -> Tensor:
        """F⁻¹k: from whole k-space to images or coil images."""
        return self.encoding.ifft(kspace)

    def expand(self, x: Tensor) -> Tensor:
        """S x: from an image to coil images."""
        return _expand(maps_of(self), x)

    def combine(self, coil_images: Tensor) -> Tensor:
        """Sᴴv: from coil images to an image."""
        maps = split(self._conjugate_maps, 2)
        return _combine(maps, coil_images.split([each.shape[2] for each in maps], 1))

    def project(self, coil_images: Tensor) -> Tensor:
        """EᴴE v: what the acquired samples hold of coil images, as coil images."""
        return self._gram(coil_images)

    def residual(self, coil_images: Tensor) -> Tensor:
        """Eᴴ(E v − y): how coil images differ from the acquired samples, as coil images."""
        return self.project(coil_images).sub_(self._coil_images)

    def fill(self, coil_images: Tensor) -> Tensor:
        """Coil images with the acquired samples put back."""
        return coil_images - self.residual(coil_images)

    def forward(self, x: Tensor) -> Tensor:
        """A x: from an image to masked k-space."""
        return self.encoding.forward(self.expand(x)) * self.mask

    def adjoint(self, kspace: Tensor) -> Tensor:
        """Aᴴk: from k-space to an image. For the measurement's own k-space it is computed once."""
        if kspace is self.kspace:
            return self._adjoint.clone()
        return self.combine(self.encoding.adjoint(kspace * self.mask))

    def normal(self, x: Tensor) -> Tensor:
        """AᴴA x: from an image to an image."""
        growth = self.encoding.memory * x.shape[2] / maps_of(self).shape[3]  # The frames may share their maps.
        projected = (self.project(_expand(maps, x)) for maps in split(maps_of(self), 2, growth))
        return _combine(split(self._conjugate_maps, 2, growth), projected)

    def gradient(self, x: Tensor) -> Tensor:
        """Aᴴ(A x − y): the gradient of ½‖A x − y‖², shaped like the image `x`."""
        return self.normal(x) - self._adjoint

    @_once
    def _coil_images(self) -> Tensor:
        return self.encoding.adjoint(self.kspace)

    @_once
    def _conjugate_maps(self) -> Tensor:
        maps = maps_of(self).conj()
        return maps if is_large(maps) else maps.resolve_conj()

    @_once
    def _adjoint(self) -> Tensor:
        return self.combine(self._coil_images)

    @_once
    def _gram(self) -> Any:
        return self.encoding.gram(self.mask, self.kspace)


FIELDS = tuple(field.name for field in fields(Measurement))


def _unchecked(values: dict[str, Any]) -> Measurement:
    result = object.__new__(Measurement)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def derived(y: Measurement, **changes: Any) -> Measurement:
    """Like `dataclasses.replace`, for changes that keep k-space zero outside the mask. It spares masking it again."""
    kept = list(FIELDS)
    if "kspace" not in changes and hasattr(y, "_coil_images_value"):
        kept.append("_coil_images_value")
    return _unchecked({**{name: getattr(y, name) for name in kept}, **changes})


def _flatten(y: Measurement) -> tuple[list[Any], Any]:
    present = [name for name in HOLD_TENSORS if getattr(y, name) is not None]
    return [getattr(y, name) for name in present], (
        present,
        {name: getattr(y, name) for name in FIELDS if name not in present},
    )


def _collated(batch: Sequence[Measurement], **_: Any) -> Measurement:
    """Each may be a batch itself. A mask that all of its samples share is repeated."""

    def joined(*parts: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(*(part.shape[1:] for part in parts)) if parts[0].dtype == torch.bool else None
        return torch.cat([x.expand(len(y.kspace), *(shape or x.shape[1:])) for x, y in zip(parts, batch, strict=True)])

    try:
        result = pytree.tree_map(joined, *(derived(y, seeds=()) for y in batch))
    except (ValueError, RuntimeError) as error:
        raise ReconError(f"only measurements of one size and kind can be joined ({first_line(error)})") from None
    return derived(result, seeds=tuple(seed for y in batch for seed in y.seeds))


pytree.register_pytree_node(
    Measurement, _flatten, lambda parts, spec: _unchecked(dict(zip(spec[0], parts, strict=True)) | spec[1])
)
default_collate_fn_map[Measurement] = _collated


def in_frames(y: Measurement, take: Callable[[Tensor], Tensor]) -> Measurement:
    """The measurement of some frames. `take` picks them from the third axis from the end."""

    def in_time(x: Any) -> Any:
        return x if x is None or x.shape[-3] == 1 else take(x)

    changes = {name: in_time(getattr(y, name)) for name in ("mask", "calibration", "maps", "echo_times")}
    return derived(y, kspace=take(y.kspace), encoding=mapped(in_time, y.encoding), **changes)


def single_frames(y: Measurement) -> list[Measurement]:
    return [in_frames(y, partial(torch.narrow, dim=-3, start=frame, length=1)) for frame in range(y.frames)]


def gridded(y: Measurement) -> Tensor:
    """The k-space of the zero-filled coil images, which is on the image's grid whatever the encoding."""
    return y.kspace if y.encoding.is_fft else y.fft(y._coil_images)


def brightness(y: Measurement) -> Tensor:
    """[batch]: the `image_scale` of the zero-filled image."""
    return image_scale(y.kspace) if y.encoding.is_fft else brightness_of_images(y._coil_images)


def scaled(y: Measurement, factor: Tensor, **changes: Any) -> Measurement:
    """With its data times a factor. Coil images that took a NUFFT are not made again."""
    if "_coil_images_value" in vars(y) and not y.encoding.is_fft:
        changes["_coil_images_value"] = y._coil_images * factor
    calibration = None if y.calibration is None else y.calibration * factor
    return derived(y, kspace=y.kspace * factor, calibration=calibration, **changes)


def coil_images_of(y: Measurement) -> Tensor:
    """`y.coil_images` without a copy, for a caller that leaves them as they are."""
    return y._coil_images


def residuals(y: Measurement, x: Tensor) -> Iterator[Tensor]:
    """`y.residual(y.expand(x))`, a few coils at a time."""
    maps = split(maps_of(y), 2, y.encoding.memory)
    for own, acquired in zip(maps, y._coil_images.split([each.shape[2] for each in maps], 1), strict=True):
        yield y.project(_expand(own, x)) - acquired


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
    """Whole k-space with the acquired samples put back. A learned mask gets its gradient."""
    if not y.encoding.is_fft:
        return y.fft(y.fill(y.ifft(kspace)))
    return y.kspace + kspace * (1 - y.mask) if y.mask.requires_grad else torch.where(y.mask, y.kspace, kspace)


def is_complete(y: Measurement) -> bool:
    """Whether the coil images are the result already. It waits for the device."""
    return y.encoding.is_fft and bool(y.mask.all())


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
    if not is_tuned_for(x) or x.shape[1] != maps.shape[1]:
        return _sum(maps * x.unsqueeze(2), 1)
    first, *others = zip(maps.unbind(1), x.unsqueeze(2).unbind(1), strict=True)
    coil_images = torch.mul(*first)
    for own_maps, own in others:
        coil_images.addcmul_(own_maps, own)
    return coil_images


def _combine(conjugate_maps: Iterable[Tensor], coil_images: Iterable[Tensor]) -> Tensor:
    """Both come a few coils at a time. Only the last tile may have fewer than the first."""
    tiles = zip(conjugate_maps, (images.unsqueeze(1) for images in coil_images), strict=True)
    products = torch.mul(*next(tiles))
    for maps, images in tiles:
        products[:, :, : maps.shape[2]].addcmul_(maps, images)
    return _sum(products, 2)
