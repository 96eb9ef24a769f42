"""The stage between the crop and the mask, at which a learned sampler chooses what to acquire."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recon.errors import ReconError
from recon.physics.noise import Draws
from recon.runtime.digests import derive_seed
from recon.structures import Sample


def with_learned_mask(sample: Sample, sampler: nn.Module | None) -> Sample:
    """Has the sampler spend the budget of a sample, whose mask so far holds its centre alone."""
    if sample.budget is None:
        return sample
    if sampler is None:
        raise ReconError("MASK.TYPE learned needs a model with a sampler; see MODEL.SAMPLER")
    taken = sample.mask if sample.padding is None else sample.mask | sample.padding
    free = ~taken[:, 0, 0]
    chances = Draws([derive_seed(seed, "sampler") for seed in sample.seeds]).uniform(free)
    chosen = sampler(free, sample.budget, chances)
    if not isinstance(chosen, Tensor) or chosen.shape != free.shape:
        raise ReconError(f"{type(sampler).__name__}.forward must return a mask of the shape {tuple(free.shape)}")
    added = (chosen * free)[:, None, None]
    mask = sample.mask + added if added.requires_grad else sample.mask | _as_bool(added)
    return replace(sample, mask=mask, budget=None)


def _as_bool(mask: Tensor) -> Tensor:
    if mask.is_cpu and not torch.isin(mask.float(), torch.tensor([0.0, 1.0])).all():
        raise ReconError("a sampler must give only 0 and 1, for no scanner acquires a part of a sample")
    return mask.bool()
