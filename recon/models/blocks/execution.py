"""Ways to run any model that leave its results as they are: in less memory, or compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from recon.models.blocks.batch_norm import batch_norms

# All networks of a class share one allowance of graphs, for their widths, modes and shapes. torch's own is 8.
GRAPHS = 64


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
    """Keeps batch normalisation from counting a recomputed batch twice: it updates copies, which are dropped."""
    statistics = [(norm, name, buffer) for norm in batch_norms(module) for name, buffer in norm.named_buffers()]
    for norm, name, buffer in statistics:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in statistics:
            setattr(norm, name, buffer)


def _recomputed(method: Callable[..., object], module: nn.Module, *args: object, **kwargs: object) -> object:
    forward = partial(method, module, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    if torch.compiler.is_compiling():  # The compiler takes no context, and here there are no statistics to hold.
        return checkpoint(forward, *args, use_reentrant=False)
    return checkpoint(forward, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_held(module)))


def save_memory(model: nn.Module) -> None:
    """Keeps only the inputs of each cell or cascade for the backward pass, which computes the rest again."""
    for part in _parts(model):
        part.forward = partial(_recomputed, type(part).forward, part)


def compile_networks(model: nn.Module) -> None:
    """Compiles the submodules that are marked `real_valued`. Inductor has no code for complex operators."""
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, GRAPHS)
    _compile(model)


def _compile(module: nn.Module) -> None:
    """Each shape gets a graph of its own.

    Inductor fails on a U-Net's graph for all shapes, and a recomputed block must run the very graph of its first pass.
    """
    is_recomputed = "forward" in vars(module)
    if not getattr(module, "real_valued", False):
        for child in module.children():
            _compile(child)
    elif is_recomputed and batch_norms(module):  # The compiler cannot recompute a layer that changes its buffers.
        module.forward = partial(_recomputed, torch.compile(type(module).forward, dynamic=False), module)
    else:
        module.compile(dynamic=False)
