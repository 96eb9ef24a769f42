"""The optimisers and the rate schedule.

Muon (Jordan et al., 2024) is for the kernels of convolutions, with Adam for all other weights.

torch's own takes matrices only, and works in bfloat16, which is slow on a CPU.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

NARROWEST = 8  # a kernel with fewer inputs or outputs is left to Adam


def orthogonalise(matrix: Tensor) -> Tensor:
    """Brings the singular values near 1, by five Newton–Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Its steps are scaled to the size of Adam's, so the same learning rates apply. The decay is AdamW's."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": 1e-3, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                state, beta = self.state[weight], group["momentum"]
                state["count"] = state.get("count", 0) + 1
                mean = state.setdefault("mean", torch.zeros_like(weight)).lerp_(weight.grad, 1 - beta)
                if weight.ndim > 2 and min(weight.shape[:2]) >= NARROWEST:
                    matrix = orthogonalise(weight.grad.lerp(mean, beta).flatten(1))
                    update = matrix.reshape(weight.shape) * (0.2 * max(matrix.shape) ** 0.5)
                else:
                    power = state.setdefault("power", torch.zeros_like(weight)).lerp_(weight.grad.square(), 0.01)
                    size = (power / (1 - 0.99 ** state["count"])).sqrt() + 1e-8
                    update = mean / (1 - beta ** state["count"]) / size
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


@dataclass(frozen=True)
class Schedule:
    """The learning rate as a function of the time alone, so it has no state to save."""

    base_lr: float
    policy: str
    length: int
    unit: int  # the batches in one unit of `step_size` and `milestones`
    warmup: float = 0.0  # in batches
    gamma: float = 0.1
    step_size: float = 1.0
    milestones: Sequence[float] = ()
    end_lr: float = 0.0

    def __call__(self, time: int) -> float:
        now, floor = time / self.unit, self.end_lr if self.policy == "cosine" else 0.0
        decay = {
            "cosine": (1 + math.cos(math.pi * time / self.length)) / 2,
            "step": self.gamma ** (now // self.step_size),
            "multistep": self.gamma ** sum(now >= milestone for milestone in self.milestones),
            "constant": 1.0,
        }[self.policy]
        return (floor + (self.base_lr - floor) * decay) * min(1.0, (time + 1) / max(self.warmup, 1))


def build_optimizer(model: nn.Module, name: str, weight_decay: float, momentum: float) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if name == "muon":
        return Muon(parameters, weight_decay, momentum)
    kind = next(getattr(torch.optim, known) for known in dir(torch.optim) if known.lower() == name and known != name)
    return kind(parameters, weight_decay=weight_decay, **({"momentum": momentum} if name == "sgd" else {}))
