"""The optimisers, and the moving average of the weights."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from recon.errors import ReconError

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's authors tuned these to raise small singular values quickly.
NEWTON_SCHULZ_STEPS = 5
NARROWEST = 8  # A kernel with fewer inputs or outputs is left to Adam.
ADAM_STEP_SIZE = 0.2  # This is about the RMS of Adam's updates, which Muon's are scaled to.
ADAM_DECAY = 0.99  # The mean of the squared gradients keeps this share at each step.
ADAM_EPSILON = 1e-8
GROUP_OPTIONS = ("lr_factor", "weight_decay")
AVERAGE_WARMUP = 9  # The moving average keeps at most step / (step + this), so the starting weights do not linger.


def orthogonalise(matrix: Tensor) -> Tensor:
    """Brings the singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.mH).mH
    a, b, c = NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mH
        x = a * x + (c * gram @ gram + b * gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for the kernels of convolutions, with Adam for all other weights.

    Its steps have the size of Adam's, so the same rates apply, and its decay is AdamW's. torch's own Muon takes
    matrices only, and works in bfloat16, which is slow on a CPU.
    """

    def __init__(self, parameters: Iterable[Any], weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": 1e-3, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                update = self._update(weight, weight.grad, group["momentum"])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"])

    def _update(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        state = self.state[weight]
        state["count"] = state.get("count", 0) + 1
        mean = state.setdefault("mean", torch.zeros_like(weight)).lerp_(gradient, 1 - momentum)
        if weight.ndim > 2 and min(weight.shape[:2]) >= NARROWEST:
            matrix = orthogonalise(gradient.lerp(mean, momentum).flatten(1))
            return matrix.reshape(weight.shape) * (ADAM_STEP_SIZE * max(matrix.shape) ** 0.5)
        squares = gradient * gradient.conj()
        power = state.setdefault("power", torch.zeros_like(weight)).lerp_(squares, 1 - ADAM_DECAY)
        unbiased_mean = mean / (1 - momentum ** state["count"])
        unbiased_power = power / (1 - ADAM_DECAY ** state["count"])
        return unbiased_mean / (unbiased_power.sqrt() + ADAM_EPSILON)


OPTIMIZERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "radam": torch.optim.RAdam,
    "nadam": torch.optim.NAdam,
    "adamax": torch.optim.Adamax,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "sgd": torch.optim.SGD,
    "muon": Muon,
}


def build_optimizer(model: nn.Module, name: str, weight_decay: float, momentum: float) -> torch.optim.Optimizer:
    options = {"momentum": momentum} if name in ("sgd", "muon") else {}
    return OPTIMIZERS[name](_groups(model), weight_decay=weight_decay, **options)


def keep_on_device(optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    """With its count of steps and its learning rate there, a CUDA graph can hold it. SGD, Adagrad and Muon cannot."""
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    for group in optimizer.param_groups:
        if "capturable" in group:
            group.update(capturable=True, lr=torch.zeros((), device=device))


def set_learning_rate(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        own = lr * group.get("lr_factor", 1)
        group["lr"] = group["lr"].fill_(own) if isinstance(group["lr"], Tensor) else own


def _groups(model: nn.Module) -> list[dict[str, Any]]:
    """A module with the attribute `optimiser_group` has its weights in a group of their own. The innermost counts."""
    owners: dict[Tensor, nn.Module] = {}
    for module in model.modules():
        if options := getattr(module, "optimiser_group", None):
            if unknown := set(options) - set(GROUP_OPTIONS):
                known = " and ".join(GROUP_OPTIONS)
                raise ReconError(f"{type(module).__name__}.optimiser_group has {min(unknown)}, but takes {known}")
            owners |= dict.fromkeys(module.parameters(), module)
    groups: dict[nn.Module | None, list[Tensor]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            groups.setdefault(owners.get(parameter), []).append(parameter)
    return [{"params": weights, **getattr(owner, "optimiser_group", {})} for owner, weights in groups.items()]


@torch.no_grad()
def update_average(average: nn.Module, model: nn.Module, decay: float, step: int) -> None:
    """Moves an exponential moving average towards the model. Counters and flags have no mean, and are copied."""
    means, values = [], []
    for mean, value in zip(_tensors(average), _tensors(model), strict=True):
        if value.is_floating_point() or value.is_complex():
            means.append(_as_real(mean))
            values.append(_as_real(value))
        else:
            mean.copy_(value)
    decay = min(decay, step / (step + AVERAGE_WARMUP))
    torch._foreach_lerp_(means, values, 1 - decay)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _as_real(x: Tensor) -> Tensor:
    """A view, with the parts of a complex tensor on a last axis."""
    return torch.view_as_real(x) if x.is_complex() else x
