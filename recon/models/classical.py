"""What the methods without weights share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recon.coils.espirit_maps import espirit
from recon.models.base import require_positive
from recon.physics import Measurement, nonzero
from recon.structures import Estimate


def conjugate_gradient(operator: Callable[[Tensor], Tensor], b: Tensor, steps: int) -> Tensor:
    """Solves `operator(x) = b` for each sample, from zero. A fixed number of steps needs no host sync."""

    def dot(u: Tensor, v: Tensor) -> Tensor:
        products = torch.view_as_real(u) * torch.view_as_real(v) if u.is_complex() else u * v
        return products.flatten(1).sum(1).reshape(-1, *[1] * (u.ndim - 1))

    x, residual, direction, size = 0 * b, b, b, dot(b, b)
    for _ in range(steps):
        image = operator(direction)
        alpha = size / nonzero(dot(direction, image))
        x, residual = x + alpha * direction, residual - alpha * image
        previous, size = size, dot(residual, residual)
        direction = residual + size / nonzero(previous) * direction
    return x


class Classical(nn.Module):
    """Solves for an image under ESPIRiT maps, unless the measurement brings some, then fills in k-space from it.

    The acquired samples stay as they are, so the result is the RSS image itself where all were acquired.
    """

    needs = "calibration"
    solve: Callable[[Measurement], Tensor]

    def __init__(self, weight: float, steps: int, sets: int) -> None:
        super().__init__()
        require_positive(steps=steps, sets=sets)
        if weight < 0:
            raise ValueError(f"weight must not be negative, but is {weight}")
        self.weight, self.steps, self.sets = weight, steps, sets

    def forward(self, y: Measurement) -> Estimate:
        if y.mask.all():
            return Estimate((y.coil_images,), kspace=y.kspace, maps=y.maps)
        if y.maps is None and y.calibration is not None:
            y = y.with_maps(espirit(y.calibration, self.sets, soft=True))
        return Estimate((y.fill(y.expand(self.solve(y))),), maps=y.maps)
