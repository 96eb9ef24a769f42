"""LOUPE: a sampling mask that is learned along with its model (Bahadir et al., IEEE TCI 6, 2020, arXiv:1907.11374)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.masks.points import GOLDEN
from recon.models.extended import SAMPLERS

SOFTNESS = 2.0  # A place gets a gradient if its key is within about this much of being chosen, or of being dropped.
PLASTIC = 1.3247179572  # The plastic ratio spreads points evenly over a plane, as the golden ratio does along a line.


@SAMPLERS.register("loupe")
class Loupe(nn.Module):
    """Each line or point has its odds. Training draws from them anew for each slice, and a test takes one fixed draw.

    Unlike the paper's, every mask is binary and spends its budget exactly, so that the model trains on what it will
    meet. The gradient is that of the paper's sigmoid, passed straight through.
    """

    # Odds must move by several units within a run, where a network's weights move by tenths at most.
    optimiser_group: ClassVar = {"lr_factor": 10.0, "weight_decay": 0.0}

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.log_odds = nn.Parameter(torch.zeros(size[0] if len(size) == 2 else 1, size[-1]))

    def forward(self, free: Tensor, budget: Tensor, chances: Tensor) -> Tensor:
        """Chooses `budget` [batch] of the `free` places [batch, 1 or rows, columns]. `chances` are uniform draws."""
        log_odds = F.interpolate(self.log_odds[None, None], free.shape[1:], mode="bilinear")[0]
        shift = chances[:, :1, :1] if self.training else 0.5  # One draw for each slice shifts its whole lattice.
        even_chances = (shift + _lattice(free)) % 1
        keys = torch.where(free, log_odds + even_chances.logit(eps=1e-6), -1e4).flatten(1)
        ranked, order = keys.detach().sort(descending=True, stable=True)
        is_chosen = order.argsort() < budget[:, None]
        if not self.training:
            return is_chosen.reshape(free.shape)

        threshold = ranked.gather(1, (budget[:, None] - 1).clamp(min=0))
        soft = torch.sigmoid((keys - threshold) / SOFTNESS)
        # Any sample would help. But the budget is fixed, so what one place gains, those near the threshold lose.
        slope = (soft * (1 - soft)).detach()
        soft = soft - soft.sum(1, keepdim=True) * slope / slope.sum(1, keepdim=True)
        return (is_chosen + (soft - soft.detach())).reshape(free.shape)


def _lattice(places: Tensor) -> Tensor:
    """Values [rows, columns] that differ widely between neighbours, modulo 1.

    Independent draws would leave clumps and holes, and the coils can fill only small holes.
    """
    rows, columns = (torch.arange(size, device=places.device) for size in places.shape[1:])
    if len(rows) == 1:
        return columns[None] / GOLDEN
    return rows[:, None] / PLASTIC**2 + columns / PLASTIC
