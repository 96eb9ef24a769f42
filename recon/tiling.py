"""The one CPU-only trick: work in pieces whose temporaries stay in cache. Other devices take it all at once."""

from collections.abc import Callable

import torch
from torch import Tensor

TILE_BYTES = 2**20


def tiles(*tensors: Tensor, dim: int = 0) -> list[tuple[Tensor, ...]]:
    """Splits the tensors alike along `dim`, so that a piece of the first holds about TILE_BYTES."""
    first = tensors[0]
    if first.device.type != "cpu" or torch.compiler.is_compiling() or first.nbytes <= 2 * TILE_BYTES:
        return [tensors]
    size = max(1, first.shape[dim] * TILE_BYTES // first.nbytes)
    return list(zip(*(tensor.split(size, dim) for tensor in tensors), strict=True))


def tiled(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function(*tensors)`, for a function that treats each index of the first axis on its own."""
    results = [function(*tile) for tile in tiles(*tensors)]
    return results[0] if len(results) == 1 else torch.cat(results)
