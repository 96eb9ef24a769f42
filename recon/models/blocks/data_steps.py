"""Two ways to find the image that is near both the data and a proposal z: min ½‖Ax − y‖² + ½ weight ‖x − z‖²."""

import torch
from torch import Tensor, nn

from recon.models.base import positive_normal, require_positive
from recon.physics import Measurement, conjugate_gradient


class Descent(nn.Module):
    """Gradient steps of learned sizes, from x. `pull` is weight × z."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        require_positive(data_steps=steps)
        self.sizes = positive_normal(steps, 1.0)

    def forward(self, x: Tensor, pull: Tensor, weight: Tensor, y: Measurement) -> Tensor:
        for size in self.sizes:
            x = x - size * (y.gradient(x) + weight * x - pull)
        return x


class Solve(nn.Module):
    """CG steps with a learned weight, from z or from zero."""

    def __init__(self, steps: int, weight: float, from_zero: bool) -> None:
        super().__init__()
        require_positive(cg_steps=steps)
        self.steps = steps
        self.from_zero = from_zero
        self.weight = nn.Parameter(torch.full((1,), weight))

    def forward(self, z: Tensor, y: Measurement) -> Tensor:
        weight = self.weight.abs()  # CG needs a positive operator.

        def operator(x: Tensor) -> Tensor:
            return y.normal(x) + weight * x

        if self.from_zero:
            return conjugate_gradient(operator, y.adjoint(y.kspace) + weight * z, self.steps)
        return z + conjugate_gradient(operator, -y.gradient(z), self.steps)
