"""Training losses, and their weighted sum over a model's iterates."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from recon.metrics import ssim_map
from recon.physics import cut, nonzero
from recon.registry import Registry
from recon.structures import Estimate
from recon.transforms import Example

# (images [iterate, batch, time, rows, columns], target [batch, time, rows, columns], data range [batch, 1, 1, 1])
# -> the loss of each iterate and sample, [iterate, batch].
LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
LOSSES: Registry[LossFunction] = Registry("loss")
IMAGE = (-3, -2, -1)


@LOSSES.register("l1")
def l1(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return (images - target).abs().mean(IMAGE)


@LOSSES.register("l2")
def l2(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return (images - target).square().mean(IMAGE)


@LOSSES.register("ssim")
def ssim(images: Tensor, target: Tensor, data_range: Tensor) -> Tensor:
    return 1 - ssim_map(images / data_range, target / data_range).mean(IMAGE)


@dataclass(frozen=True)
class Criterion:
    weights: dict[str, float]  # by the name of the loss
    iterates: str = "all"  # all: their mean; last: the result alone

    def __call__(self, estimate: Estimate, example: Example) -> Tensor:
        """The weighted terms, [term, batch], at the model's working scale."""
        assert example.target is not None and example.peak is not None
        indices = range(len(estimate.iterates)) if self.iterates == "all" else [-1]
        images = torch.stack([cut(example.y.crop(estimate.magnitude(index)), example.scored) for index in indices])
        target = example.target / nonzero(example.scale)
        data_range = nonzero(example.peak * example.scale.sign() / nonzero(example.scale))  # 1 for an empty slice
        return torch.stack(
            [weight * LOSSES.get(name)(images, target, data_range).mean(0) for name, weight in self.weights.items()]
        )
