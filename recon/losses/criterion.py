"""A model's loss: weighted terms over its iterates, against the target or against held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.losses.terms import LOSSES, domain_of
from recon.models.base import ramp
from recon.physics import Measurement, centre, cut, fftc, ifftc, nonzero, rss
from recon.structures import Estimate, Example


def _with_maps(y: Measurement, estimate: Estimate) -> Measurement:
    return y if estimate.maps is None or estimate.maps is y.maps else y.with_maps(estimate.maps)


def predicted_kspace(estimate: Estimate, y: Measurement, index: int) -> Tensor:
    """The model's own k-space if it has one, else F S x."""
    if estimate.kspace is not None and index == len(estimate.iterates) - 1:
        return estimate.kspace
    if not estimate.iterates[index].is_complex():
        raise ReconError("k-space losses and self-supervision need a model that predicts complex data")
    return fftc(_with_maps(y, estimate).expand(estimate.iterates[index]))


@dataclass(frozen=True)
class Criterion:
    """The fields are the config's LOSS keys, which describe them."""

    weights: dict[str, float]  # by the name of the term
    held_out_weights: dict[str, float] = field(default_factory=dict)  # likewise, for self-supervised samples
    iterates: str = "model"
    iterate_weights: Sequence[float] = ()
    kspace_iterates: bool = False
    crop: tuple[int, int] | None = None

    @property
    def names(self) -> list[str]:
        return list({**self.weights, **self.held_out_weights})

    @property
    def needs_kspace(self) -> bool:
        return any(domain_of(name) == "kspace" for name in self.weights)

    def _shares(self, estimate: Estimate) -> dict[int, float]:
        """The weight of each iterate that counts."""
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
        return {index: share for index, share in enumerate(shares) if share}

    def _kspaces(self, estimate: Estimate, example: Example, indices: Sequence[int]) -> Tensor:
        y = example.y
        kspaces = torch.stack([predicted_kspace(estimate, y, index) for index in indices])
        return torch.where(y.mask, y.kspace, kspaces) if example.held_out is None else kspaces * example.held_out

    def _images(self, estimate: Estimate, example: Example, indices: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        y = example.y
        if example.held_out is not None and example.kspace is not None:  # JSSL: the images of the held-out samples
            coil_images = map(ifftc, self._kspaces(estimate, example, indices))
            images = torch.stack([y.crop(rss(_with_maps(y, estimate).combine(v))) for v in coil_images])
            target = y.crop(rss(ifftc(example.kspace)))
            data_range = target.amax((1, 2, 3), keepdim=True)
        else:
            assert example.target is not None and example.peak is not None
            images = torch.stack([cut(y.crop(estimate.magnitude(index)), example.scored) for index in indices])
            target = example.target / nonzero(example.scale)
            data_range = example.peak * example.scale.sign() / nonzero(example.scale)
        window = centre(target.shape, self.crop or target.shape)
        return cut(images, window), cut(target, window), nonzero(data_range)  # 1 for an empty slice

    def __call__(self, estimate: Estimate, example: Example) -> Tensor:
        """The weighted terms, [name, batch], at the model's working scale."""
        y, shares, result = example.y, self._shares(estimate), {len(estimate.iterates) - 1: 1.0}

        @cache
        def inputs(domain: str) -> tuple[dict[int, float], tuple[object, ...]]:
            if domain == "image":
                return shares, self._images(estimate, example, list(shares))
            if domain == "regulariser":
                return result, (y.crop(estimate.magnitude())[None], y)
            if domain == "consistency":
                return result, (predicted_kspace(estimate, y, max(result))[None] * y.mask, y.kspace)
            if example.kspace is None:
                raise ReconError("k-space losses need fully sampled k-space, or SSDU.ENABLE True")
            counted = shares if self.kspace_iterates else result
            return counted, (self._kspaces(estimate, example, list(counted)), example.kspace)

        terms = dict.fromkeys(self.names, example.scale.new_zeros(len(example.scale)))
        for name, weight in (self.weights if example.held_out is None else self.held_out_weights).items():
            counted, arguments = inputs(domain_of(name))
            for share, values in zip(counted.values(), LOSSES.get(name)(*arguments), strict=True):
                terms[name] = terms[name] + weight * share * values
        return torch.stack(list(terms.values()))
