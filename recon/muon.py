"""Muon (Jordan et al., 2024) for the kernels of convolutions, with Adam for all other weights.

torch's own takes matrices only, and works in bfloat16, which is slow on a CPU.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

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
