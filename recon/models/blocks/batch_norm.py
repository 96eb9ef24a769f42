"""Batch normalisation over parts of a batch or over all ranks, and statistics that are exact.

Each variant keeps the tensors of a plain batch normalisation, so its checkpoints need no conversion.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from recon import distributed


def batch_norms(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def _sums(x: Tensor) -> Tensor:
    """The count, the sum and the sum of squares of each channel, in float64."""
    all_but_channels = (0, *range(2, x.ndim))
    variance, mean = torch.var_mean(x.float(), all_but_channels, correction=0)
    mean = mean.double()
    mean_square = variance.double() + mean * mean
    count = x.numel() / x.shape[1]
    return torch.stack([torch.ones_like(mean), mean, mean_square]) * count


def _moments(sums: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    count, total, total_of_squares = sums
    mean = total / count
    return mean.float(), (total_of_squares / count - mean * mean).float()


class _Variant(_BatchNorm):
    def __init__(self, plain: _BatchNorm, splits: int) -> None:
        """It takes the place of that layer, and takes over its tensors."""
        super().__init__(plain.num_features, plain.eps, plain.momentum, plain.affine, plain.track_running_stats)
        for name, tensor in plain.state_dict(keep_vars=True).items():
            setattr(self, name, tensor)
        self.splits = splits
        self.is_plain = False  # While this is set, it normalises what it is given as one batch, on its own.

    def _check_input_dim(self, x: Tensor) -> None:
        """The layer may have had any number of axes."""

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, count: Tensor | float) -> None:
        if self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
            self.running_mean.lerp_(mean, share)
            self.running_var.lerp_((variance * count / (count - 1)).float(), share)


class SplitNorm(_Variant):
    """Normalises each of `splits` parts of the batch on its own, and tracks the mean of their statistics."""

    def forward(self, x: Tensor) -> Tensor:
        if self.is_plain or not self.training:
            return super().forward(x)
        parts = x.tensor_split(min(self.splits, len(x)))
        means, variances = zip(*(_moments(_sums(part.detach())) for part in parts), strict=True)
        self._track(torch.stack(means).mean(0), torch.stack(variances).mean(0), count=x[:, 0].numel() / len(parts))
        return torch.cat([self._normalise(part) for part in parts])

    def _normalise(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, self.weight, self.bias, training=True, momentum=0.0, eps=self.eps)


class SyncNorm(_Variant):
    """Takes its statistics over all ranks, on any device. While `muted`, this rank adds nothing to them."""

    muted = False

    def forward(self, x: Tensor) -> Tensor:
        if self.is_plain or not self.training:
            return super().forward(x)
        sums = distributed.differentiable_total(_sums(x) * (not self.muted))
        mean, variance = _moments(sums)
        self._track(mean, variance, sums[0])
        shape = (-1, *[1] * (x.ndim - 2))
        result = (x - mean.view(shape)) * (variance + self.eps).rsqrt().view(shape)
        if self.affine:
            result = result * self.weight.view(shape) + self.bias.view(shape)
        return result.to(x.dtype)


def convert(model: nn.Module, kind: str, splits: int) -> None:
    """Makes every batch normalisation of a model a `sub_batchnorm` or a `sync_batchnorm`."""
    variant = {"sub_batchnorm": SplitNorm, "sync_batchnorm": SyncNorm}[kind]
    replacements = {norm: variant(norm, splits) for norm in batch_norms(model)}
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            model.set_submodule(name, replacements[module])


def set_training(model: nn.Module) -> None:
    """Training mode, except for the batch normalisations whose weights are frozen."""
    model.train()
    for norm in batch_norms(model):
        norm.train(not norm.affine or norm.weight.requires_grad)


@contextmanager
def measuring_statistics(model: nn.Module) -> Iterator[None]:
    """Precise BN: sets the running statistics to those of all that the layers see in this block, on all ranks.

    fvcore's version refuses a layer that is called twice in a pass, as those of unrolled models are.
    """
    set_training(model)
    norms = [norm for norm in batch_norms(model) if norm.training and norm.track_running_stats]
    before = {norm: (norm.momentum, norm.num_batches_tracked) for norm in norms}
    sums = {norm: norm.running_mean.new_zeros(3, norm.num_features, dtype=torch.float64) for norm in norms}

    def add(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sums[norm] += _sums(inputs[0])

    hooks = [norm.register_forward_pre_hook(add) for norm in norms]
    for norm in norms:  # The ranks may take different numbers of passes, so they must not wait for each other.
        norm.is_plain = True
        norm.momentum = 0.0
        norm.num_batches_tracked = None
    try:
        with torch.no_grad():
            yield
    finally:
        for norm, hook in zip(norms, hooks, strict=True):
            hook.remove()
            norm.is_plain = False
            norm.momentum, norm.num_batches_tracked = before[norm]
    for norm in norms:
        seen = distributed.total(sums[norm])
        for buffer, value in zip((norm.running_mean, norm.running_var), _moments(seen), strict=True):
            buffer.copy_(torch.where(seen[0] > 0, value, buffer))
