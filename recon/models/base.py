"""What all models share."""

from collections.abc import Callable

import torch
from torch import nn

from recon.errors import ReconError
from recon.registry import Registry
from recon.structures import Needs, Pipeline

MODELS: Registry[Callable[..., nn.Module]] = Registry("model")
PIPELINE_ATTRIBUTE = "recon_pipeline"


def needs_of(model: nn.Module) -> Needs:
    """What a model declares as its attribute `needs`."""
    declared = getattr(model, "needs", None if hasattr(model, "adjacent") else Needs())
    if not isinstance(declared, Needs):
        raise ReconError(f"{type(model).__name__} must declare `needs = recon.models.Needs(input=..., adjacent=...)`")
    return declared


def pipeline_of(model: nn.Module) -> Pipeline:
    """The pipeline that a model was built or trained with. A bare module gets the defaults."""
    return getattr(model, PIPELINE_ATTRIBUTE, Pipeline())


def positive_normal(count: int, std: float) -> nn.Parameter:
    """Step sizes or penalties that start at random between 0 and 2."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(count), 0, std, 0, 2))


def require_positive(**options: float) -> None:
    for name, value in options.items():
        if value <= 0:
            raise ReconError(f"{name} must be positive, not {value}")
