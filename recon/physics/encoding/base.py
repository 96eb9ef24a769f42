"""The interface of an encoding. Its defaults follow from `forward` and `adjoint`, so a new one needs only those two."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from recon.errors import ReconError
from recon.physics.encoding.fourier import fftc, ifftc
from recon.physics.noise import grid_radius

Self = TypeVar("Self", bound="Encoding")
Operator = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A linear map from [batch, coil, time, *space] coil images to all the samples that a scan could acquire.

    A `Measurement` puts its mask after it. To add one, write a frozen dataclass with `forward` and `adjoint`, whose
    norm is at most 1. Its tensors start with the batch and have the time third from the end; either may be 1. They
    then move, join and split along with the data.
    """

    is_fft: ClassVar[bool] = False  # whether the samples are k-space itself
    has_shots: ClassVar[bool] = False  # whether they end in [shot, sample], and not in the axes of the image
    couples_planes: ClassVar[bool] = False  # whether each sample sees all the planes of a slab, as under 3-D spokes
    memory: ClassVar[int] = 1  # that `gram` takes, in coil images

    def __init_subclass__(cls) -> None:
        pytree.register_pytree_node(cls, _flatten, lambda tensors, context: _unflatten(cls, tensors, context))

    def forward(self, coil_images: Tensor) -> Tensor:
        """From coil images to samples."""
        raise NotImplementedError

    def adjoint(self, samples: Tensor) -> Tensor:
        """From samples to coil images."""
        raise NotImplementedError

    def image_shape(self, samples: Tensor) -> tuple[int, ...]:
        """The size of the image of these samples, on its two or three axes of space."""
        return tuple(samples.shape[3:])

    def frames(self, samples: Tensor) -> int:
        """The length of the image's time axis."""
        return samples.shape[2]

    def under(self, mask: Tensor, samples: Tensor) -> tuple["Encoding", Tensor]:
        """The encoding for what a mask acquires, and a scanner's samples as it needs them. Either may be weighted."""
        return self, samples

    def gram(self, mask: Tensor, samples: Tensor) -> Operator:
        """EᴴE under a mask, for coil images that go with these samples. An encoding may know a faster way."""
        return lambda coil_images: self.adjoint(self.forward(coil_images) * mask)

    def norm(self) -> Tensor | float:
        """A bound on the largest eigenvalue of `gram`."""
        return 1

    def fft(self, images: Tensor) -> Tensor:
        """From images to their whole k-space."""
        return fftc(images)

    def ifft(self, kspace: Tensor) -> Tensor:
        """The inverse of `fft`."""
        return ifftc(kspace)

    def sampled(self, kspace: Tensor) -> Tensor:
        """The samples of an object whose whole k-space this is."""
        return self.forward(self.ifft(kspace))

    def calibration(self, kspace: Tensor, region: Tensor) -> Tensor:
        """The part of the zero-filled image's k-space that can calibrate, given the `region` of the samples that do."""
        return kspace * region

    def acquired_share(self, mask: Tensor) -> Tensor:
        """How much of k-space a mask acquires, as [1 or batch, 1, 1 or time, 1, 1]."""
        return mask.float().mean(tuple(range(3, mask.ndim)), keepdim=True)

    def radius(self, samples: Tensor) -> Tensor:
        """How far each sample is from the centre of k-space, with 1 at the edge."""
        return grid_radius(self.image_shape(samples), samples.device)

    def visited_cells(self, mask: Tensor) -> Tensor:
        """Bool [batch, 1 or time, 1 or rows, columns]: the cells of k-space that hold a sample."""
        return mask[:, 0]

    def turned(self, mask: Tensor, angle: float) -> "Encoding":
        """The encoding with its shots turned in the plane, by an angle in radians."""
        raise ReconError(f"the encoding {type(self).__name__} cannot be turned, so its error cannot be estimated")

    def flipped(self, samples: Tensor, mask: Tensor, dim: int) -> tuple["Encoding", Tensor, Tensor]:
        """The encoding, the samples and the mask of a scan of the object flipped along an axis."""
        raise ReconError(f"the encoding {type(self).__name__} cannot be flipped, so it allows no augmented test")


def _flatten(encoding: Encoding) -> tuple[list[Tensor], Any]:
    values = {each.name: getattr(encoding, each.name) for each in fields(encoding)}
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    return list(tensors.values()), (tuple(tensors), tuple(item for item in values.items() if item[0] not in tensors))


def _unflatten(kind: type[Self], tensors: Any, context: Any) -> Self:
    names, others = context
    return kind(**dict(zip(names, tensors, strict=True)), **dict(others))


def mapped(function: Operator, encoding: Self) -> Self:
    """With a function applied to each of its tensors."""
    return pytree.tree_map(function, encoding)


def joined(encodings: Sequence[Self], dim: int) -> Self:
    return pytree.tree_map(lambda *parts: torch.cat(torch.broadcast_tensors(*parts), dim), *encodings)


def layout_of(encoding: Encoding) -> tuple[object, ...]:
    """Encodings can be joined if this is equal."""
    tensors, context = _flatten(encoding)
    return type(encoding), context, *(tensor.shape[1:] for tensor in tensors)
