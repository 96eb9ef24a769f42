"""Ways to run any model that leave its results as they are: in less memory, or compiled."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from recon.models.base import needs_of
from recon.models.blocks.batch_norm import batch_norms

# A model, or all networks of a class, may have this many graphs, for their modes and shapes. torch's own is 8.
GRAPHS = 64
COMPILED_WHOLE = "recon_compiled_whole"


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


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each shape gets a graph of its own.

    Inductor fails on a U-Net's graph for all shapes, and a recomputed block must run the very graph of its first pass.
    """
    return torch.compile(function, dynamic=False)


def compile_model(model: nn.Module) -> None:
    """The whole model, with its physics. Where that cannot be one graph, its `real_valued` networks alone."""
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, GRAPHS)
    # Inductor fuses the real parts of the graph, and runs torch's own kernels for the complex ones.
    warnings.filterwarnings("ignore", "Torchinductor does not support code generation for complex")
    if needs_of(model).own_objective or any(map(_recomputes_statistics, model.modules())):
        _compile_networks(model)
    else:
        model.compile(dynamic=False)
        setattr(model, COMPILED_WHOLE, True)


def is_compiled_whole(model: nn.Module) -> bool:
    return hasattr(model, COMPILED_WHOLE)


def _recomputes_statistics(module: nn.Module) -> bool:
    """The compiler cannot recompute a layer that changes its buffers."""
    return "forward" in vars(module) and bool(batch_norms(module))


def _compile_networks(module: nn.Module) -> None:
    if not getattr(module, "real_valued", False):
        for child in module.children():
            _compile_networks(child)
    elif _recomputes_statistics(module):
        module.forward = partial(_recomputed, compiled(type(module).forward), module)
    else:
        module.compile(dynamic=False)
