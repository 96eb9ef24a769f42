"""A model's output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.physics import Measurement, ifftc, rss
from recon.physics.algebra import coil_covariance, nonzero, principal_components


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a model returns, at the scale of its Measurement.

    - `iterates`: images on the measurement's grid, [batch, set or coil, time, readout, phase]. The last is the result.
      They may also be one real channel.
    - `kspace`, `maps`: shaped as in the Measurement, from methods that estimate them.
    - `weights`: of the iterates in the loss, where the method's paper does not take their mean.
    - `extras`: real [batch, time, readout, phase] images by name. One called `error` is the expected root-mean-square
      error of each pixel of the result, and is saved with it.
    - `outputs`: any other tensors by name, for losses and metrics. `segmentation` holds the logits of the pixels of
      `y.crop`, [batch, time, class, rows, columns], and `classification` the logits [batch, time, class].
    """

    iterates: tuple[Tensor, ...]
    kspace: Tensor | None = None
    maps: Tensor | None = None
    weights: tuple[float, ...] | None = None
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    outputs: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def has_phase(self) -> bool:
        """Whether the model predicts complex data, and not magnitudes alone."""
        return self.kspace is not None or self.iterates[-1].is_complex()

    def magnitude(self, index: int = -1) -> Tensor:
        """An iterate as a real [batch, time, readout, phase] image. One real channel is taken as it is."""
        x = self.iterates[index]
        return rss(x) if x.is_complex() or x.shape[1] > 1 else x[:, 0].float()

    def coil_images(self, y: Measurement, index: int = -1) -> Tensor:
        """An iterate as complex [batch, coil, time, readout, phase] images."""
        x = self.iterates[index]
        if self.kspace is not None and x is self.iterates[-1]:
            return ifftc(self.kspace)
        if not x.is_complex():
            raise ReconError("this model predicts magnitudes alone, but complex data is needed")
        y = with_maps_in_use(y, self)
        is_image = y.maps is not None and x.shape[1] == y.maps.shape[1]
        return y.expand(x) if is_image else x

    def image(self, y: Measurement) -> Tensor:
        """The result as a complex, coil-combined [batch, time, readout, phase] image. Its modulus is `magnitude()`.

        Under maps that were given, the phase is relative to them. Otherwise it is the phase that the strongest
        combination of the coils sees, which is the same for every model and for all frames.
        """
        coil_images = self.coil_images(y)
        if y.maps is not None and not y.maps_are_estimated:
            combined = y.combine(coil_images)[:, 0]
        else:
            in_use = with_maps_in_use(y, self)
            if in_use.maps is not None:  # What the maps do not explain is mostly noise.
                coil_images = in_use.expand(in_use.combine(coil_images))
            combined = torch.einsum("bc,bcthw->bthw", virtual_coil(coil_covariance(y.kspace.detach())), coil_images)
        return self.magnitude() * nonzero(combined.sgn())


def ramp(count: int) -> tuple[float, ...]:
    """Weights for this many iterates of an Estimate, which rise by a constant factor from 0.1 to 1."""
    return tuple(10 ** ((t + 1 - count) / max(count - 1, 1)) for t in range(count))


def with_maps_in_use(y: Measurement, estimate: Estimate) -> Measurement:
    """The measurement with the model's own maps, if it made any."""
    return y if estimate.maps is None or estimate.maps is y.maps else y.with_maps(estimate.maps)


def virtual_coil(covariance: Tensor) -> Tensor:
    """The weights [batch, coil] of the strongest combination of coils, with the largest of them made real."""
    weights = principal_components(covariance, 1)[:, 0]
    largest = weights.gather(1, weights.abs().argmax(1, keepdim=True))
    return (weights * largest.sgn().conj()).to(torch.complex64)
