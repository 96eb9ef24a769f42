"""What all models share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from recon.errors import ReconError
from recon.registry import Registry
from recon.structures import Preprocessing

MODELS: Registry[Callable[..., nn.Module]] = Registry("model")


def needs(model: nn.Module) -> str:
    """What a model reads of a Measurement: `maps`, unless its `needs` says `espirit`, `calibration` or `kspace`."""
    return getattr(model, "needs", "maps")


def adjacent(model: nn.Module) -> int:
    """How many neighbouring slices a model sees at once, along the time axis."""
    return adjacent(model.wrapped) if hasattr(model, "wrapped") else getattr(model, "adjacent", 1)  # type: ignore[arg-type]


def preprocessing_of(model: nn.Module) -> Preprocessing:
    """What `build_model` attached to the model. A bare module gets the defaults."""
    return getattr(model, "preprocessing", Preprocessing())


def ramp(count: int) -> tuple[float, ...]:
    """Weights for so many iterates, which rise by a constant factor from 0.1 to 1."""
    return tuple(10 ** ((t + 1 - count) / max(count - 1, 1)) for t in range(count))


def positive_normal(count: int, std: float) -> nn.Parameter:
    """Step sizes or penalties that start at random between 0 and 2."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(count), 0, std, 0, 2))


def require_positive(**options: float) -> None:
    for name, value in options.items():
        if value <= 0:
            raise ReconError(f"{name} must be positive, not {value}")


def to_channels(*images: Tensor) -> Tensor:
    """Complex [..., H, W] images as one real [N, 2 × images, H, W] tensor, with the channels last in memory."""
    parts = [torch.view_as_real(image.resolve_conj()) for image in images]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, -1)).flatten(0, -4).permute(0, 3, 1, 2)


def to_complex(channels: Tensor, like: Tensor) -> Tensor:
    """The inverse of `to_channels` for one image. It is complex64, whatever precision the network ran in."""
    return torch.view_as_complex(channels.permute(0, 2, 3, 1).to(like.real.dtype).contiguous()).reshape(like.shape)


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
    """Or batch normalisation would count a recomputed batch twice."""
    norms = [(m, m.momentum, m.num_batches_tracked) for m in module.modules() if isinstance(m, _BatchNorm)]
    for norm, _, _ in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, momentum, count in norms:
            norm.momentum, norm.num_batches_tracked = momentum, count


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
