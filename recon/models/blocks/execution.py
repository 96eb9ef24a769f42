"""Ways to run any model that leave its results as they are: in less memory, or compiled."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def _parts(module: nn.Module) -> list[nn.Module]:
    """The outermost submodules that have weights and get called, looking through containers and wrappers."""
    parts = []
    for child in module.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict) or child is getattr(module, "wrapped", None):
            parts += _parts(child)
        elif any(True for _ in child.parameters()):
            parts.append(child)
    return parts


@contextmanager
def _statistics_held(module: nn.Module) -> Iterator[None]:
    """Keeps batch normalisation from counting a recomputed batch twice."""
    norms = [each for each in module.modules() if isinstance(each, _BatchNorm)]
    before = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
        norm.num_batches_tracked = None
    try:
        yield
    finally:
        for norm, (momentum, count) in zip(norms, before, strict=True):
            norm.momentum = momentum
            norm.num_batches_tracked = count


def _recomputed(module: nn.Module, *args: object, **kwargs: object) -> object:
    forward = partial(type(module).forward, module, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    return checkpoint(forward, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_held(module)))


def save_memory(model: nn.Module) -> None:
    """Keeps only the inputs of each cell or cascade for the backward pass, which computes the rest again."""
    for part in _parts(model):
        part.forward = partial(_recomputed, part)


def compile_networks(module: nn.Module) -> None:
    """Compiles the submodules that are marked `real_valued`. Inductor has no code for complex operators."""
    if getattr(module, "real_valued", False):
        module.compile()
    else:
        for child in module.children():
            compile_networks(child)
