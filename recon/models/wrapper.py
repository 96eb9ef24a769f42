"""The one way to put something around a model."""

from typing import Any

from torch import Tensor, nn

from recon.models.base import needs_of
from recon.structures import Example

INNER = "wrapped."


class Wrapper(nn.Module):
    """A model around the model `wrapped`, whose needs it has unless it changes them."""

    def __init__(self, wrapped: nn.Module) -> None:
        super().__init__()
        self.wrapped = wrapped
        self.needs = needs_of(wrapped)


class WeightlessWrapper(Wrapper):
    """It leaves the names of the weights as they are, so one checkpoint fits the model with it and without it."""

    def __init__(self, wrapped: nn.Module) -> None:
        super().__init__(wrapped)
        self.register_state_dict_post_hook(_as_unwrapped)
        self.register_load_state_dict_pre_hook(_as_wrapped)

    def objective(self, example: Example) -> Tensor:
        return self.wrapped.objective(example)  # type: ignore[operator]


def innermost(model: nn.Module) -> nn.Module:
    return innermost(model.wrapped) if isinstance(model, Wrapper) else model


def _as_unwrapped(module: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(weights, prefix + INNER, prefix)


def _as_wrapped(module: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(weights, prefix, prefix + INNER)


def _rename(weights: dict[str, Any], old: str, new: str) -> None:
    weights.update({new + name.removeprefix(old): weights.pop(name) for name in list(weights) if name.startswith(old)})
