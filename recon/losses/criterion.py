"""A model's loss: weighted terms over its iterates, against the target or against held-out samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from recon.errors import ReconError, about
from recon.losses.terms import ARGUMENTS, LOSSES, domain_of
from recon.physics import fftc, rss
from recon.physics.algebra import nonzero
from recon.physics.cropping import centre_crop, cut
from recon.physics.measurement import put_back
from recon.registry import as_function
from recon.structures import Estimate, Example
from recon.structures.estimate import ramp, with_maps_in_use
from recon.structures.names import ERROR

Shares = dict[int, float]  # The weight of each iterate that counts, by its index.


@dataclass(frozen=True)
class Criterion:
    """The fields are the config's LOSS keys, which describe them."""

    weights: dict[str, float]  # by the name of the term
    held_out_weights: dict[str, float] = field(default_factory=dict)  # likewise, for self-supervised samples
    iterates: str = "model"
    iterate_weights: Sequence[float] = ()
    kspace_iterates: bool = False
    crop: tuple[int, int] | None = None
    is_the_models_own: bool = False  # Then its `objective` is the one term.
    _functions: dict[tuple[str, torch.device], Callable[..., Any]] = field(default_factory=dict, init=False)

    @property
    def names(self) -> list[str]:
        return ["objective"] if self.is_the_models_own else list(self.weights | self.held_out_weights)

    @property
    def needs_kspace(self) -> bool:
        return any(domain_of(name) == "kspace" for name in self.weights)

    def prepare(self, device: torch.device) -> None:
        """Builds the terms for a device. A compiler could not trace that."""
        for name in self.weights | self.held_out_weights:
            if (name, device) not in self._functions:
                with about(f"the loss {name}"):
                    self._functions[name, device] = as_function(LOSSES.get(name), ARGUMENTS[domain_of(name)], device)

    def __call__(self, estimate: Estimate, example: Example) -> Tensor:
        """The weighted terms, [name, batch], at the model's working scale."""
        weights = self.weights if example.held_out is None else self.held_out_weights
        domains = dict.fromkeys(map(domain_of, weights))
        shares = {domain: self._shares(domain, estimate) for domain in domains}
        arguments = {domain: self._arguments(domain, estimate, example, list(shares[domain])) for domain in domains}

        terms = dict.fromkeys(self.names, example.scale.new_zeros(len(example.scale)))
        for name, weight in weights.items():
            domain = domain_of(name)
            by_iterate = self._term(name, arguments[domain], len(shares[domain]), like=terms[name])
            for share, values in zip(shares[domain].values(), by_iterate, strict=True):
                terms[name] = terms[name] + weight * share * values
        return torch.stack(list(terms.values()))

    def _term(self, name: str, arguments: tuple[Any, ...], iterates: int, like: Tensor) -> Tensor:
        """[iterate, batch], where `like` is [batch]."""
        self.prepare(like.device)
        domain = domain_of(name)
        with about(f"the loss {name}"):
            values = self._functions[name, like.device](*arguments)
            if domain == "outputs":
                return checked(values, "batch", like.shape)[None]
            values = torch.stack(list(values)) if isinstance(values, list | tuple) else values
            return checked(values, "iterate, batch", (iterates, len(like)))

    def _shares(self, domain: str, estimate: Estimate) -> Shares:
        count = len(estimate.iterates)
        mean = [1 / count] * count
        rules = {
            "model": estimate.weights or mean,
            "all": mean,
            "last": [0.0] * (count - 1) + [1.0],
            "ramp": ramp(count),
        }
        shares = self.iterate_weights or rules[self.iterates]
        if len(shares) != count or not any(shares):
            raise ReconError(f"LOSS.ITERATE_WEIGHTS needs {count} values, one for each iterate and not all zero")
        if domain == "image" or (domain == "kspace" and self.kspace_iterates):
            return {index: share for index, share in enumerate(shares) if share}
        return {count - 1: 1.0}

    def _arguments(self, domain: str, estimate: Estimate, example: Example, indices: list[int]) -> tuple[object, ...]:
        """What the terms of a domain are called with, for these iterates."""
        y = example.y
        if domain == "image":
            images, target, data_range = _images(estimate, example, indices)
            size = self.crop or target.shape
            return centre_crop(images, size), centre_crop(target, size), nonzero(data_range)
        if domain == "outputs":
            return estimate.outputs, example.targets
        if domain == "regulariser":
            return y.crop(estimate.magnitude())[None], y
        if domain == "error":
            if ERROR not in estimate.extras:
                raise ReconError(f"a loss on the error needs a model that gives Estimate.extras[{ERROR!r}]")
            images, target, _ = _images(estimate, example, indices)
            return cut(y.crop(estimate.extras[ERROR]), example.scored)[None], (images - target).detach()
        if domain == "consistency":
            predicted = _predicted_kspace(estimate, example, indices)
            return torch.stack([y.encoding.sampled(kspace) * y.mask for kspace in predicted]), y.kspace
        if example.kspace is None:
            raise ReconError("k-space losses need fully sampled k-space, or SSDU.ENABLE True")
        return _compared_kspace(estimate, example, indices), example.kspace


def checked(values: object, axes: str, shape: Sequence[int]) -> Tensor:
    """A loss of any other shape would be broadcast, and mix up the samples without a word."""
    if not isinstance(values, Tensor) or values.shape != tuple(shape):
        found = f"the shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        raise ReconError(
            f"returned {found}, but must return a tensor [{axes}], here {tuple(shape)}; "
            "take the mean over the other axes alone"
        )
    return values


def _predicted_kspace(estimate: Estimate, example: Example, indices: list[int]) -> list[Tensor]:
    """For each of these iterates, the model's own k-space if it has one, and else F S x."""

    def kspace_of(index: int) -> Tensor:
        if estimate.kspace is not None and index == len(estimate.iterates) - 1:
            return estimate.kspace
        if not estimate.iterates[index].is_complex():
            raise ReconError("k-space losses and self-supervision need a model that predicts complex data")
        return fftc(estimate.coil_images(example.y, index))

    return [kspace_of(index) for index in indices]


def _compared_kspace(estimate: Estimate, example: Example, indices: list[int]) -> Tensor:
    """The prediction at the held-out points, or without any, the whole with the acquired samples put back."""
    predicted = _predicted_kspace(estimate, example, indices)
    if example.held_out is None:
        return torch.stack([put_back(kspace, example.y) for kspace in predicted])
    return torch.stack([example.held_out_encoding.sampled(kspace) * example.held_out for kspace in predicted])


def _images(estimate: Estimate, example: Example, indices: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The magnitudes of these iterates, their target, and its data range, which is zero for an empty slice."""
    y = example.y
    if example.held_out is not None and example.kspace is not None:  # JSSL compares images of the held-out samples.
        y = with_maps_in_use(y, estimate)
        to_images = example.held_out_encoding.adjoint
        images = [y.crop(rss(y.combine(to_images(kspace)))) for kspace in _compared_kspace(estimate, example, indices)]
        target = y.crop(rss(to_images(example.kspace)))
        return torch.stack(images), target, target.amax((1, 2, 3), keepdim=True)

    assert example.target is not None
    assert example.peak is not None
    images = [cut(y.crop(estimate.magnitude(index)), example.scored) for index in indices]
    scale = nonzero(example.scale)
    data_range = torch.where(example.scale == 0, 0, example.peak / scale)
    return torch.stack(images), example.target / scale, data_range
