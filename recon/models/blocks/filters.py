"""Filters without weights."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.physics.encoding.fourier import PLANE


def local_mean(x: Tensor) -> Tensor:
    """Two box filters, which together weigh 7×7 pixels. Sums of shifted views are far quicker than torch's pooling."""
    for width in (5, 3):
        x = F.pad(x, (width // 2,) * 4)
        for dim in PLANE:
            length = x.shape[dim] - width + 1
            x = reduce(torch.add, (x.narrow(dim, start, length) for start in range(width)))
    return x / (5 * 3) ** 2
