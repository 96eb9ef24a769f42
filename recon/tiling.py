"""Tuning for the CPU: work in pieces whose temporaries stay in cache. Other devices get a single piece."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILE_BYTES = 2**20
MIN_BAND_ROWS = 8  # No convolution may reach further than this.


def is_tuned_for(x: Tensor) -> bool:
    """Whether to take the ways that are tuned for a CPU. Elsewhere, torch's own few large operations are better."""
    return x.is_cpu


def split(x: Tensor, dim: int, growth: float = 1, least: int = 1) -> Sequence[Tensor]:
    """Pieces along `dim`, for work whose temporaries are `growth` times the size of its input."""
    size = x.numel() * x.element_size() * growth
    if not is_tuned_for(x) or torch.compiler.is_compiling() or size <= 2 * TILE_BYTES:
        return [x]
    return x.split(max(least, int(x.shape[dim] * TILE_BYTES / size)), dim)


def join(pieces: Iterable[Tensor], dim: int) -> Tensor:
    first, *rest = pieces
    return torch.cat([first, *rest], dim) if rest else first


def bands(x: Tensor, channels: int) -> Sequence[Tensor]:
    """[N, C, H, W] images in bands of rows, for a network that is `channels` wide."""
    return split(x, 2, channels / x.shape[1], MIN_BAND_ROWS)


def replicate(x: Tensor, sides: int, top: int, bottom: int) -> Tensor:
    """[N, C, H, W] images with their edges repeated."""
    if not torch.compiler.is_compiling():
        return F.pad(x, (sides, sides, top, bottom), "replicate")
    # Inductor expects the wrong strides from the gradient of that padding, where the channels are last.
    rows = torch.arange(-top, x.shape[2] + bottom, device=x.device).clamp(0, x.shape[2] - 1)
    columns = torch.arange(-sides, x.shape[3] + sides, device=x.device).clamp(0, x.shape[3] - 1)
    return x.index_select(2, rows).index_select(3, columns)


def convolve(conv: nn.Module, x: Sequence[Tensor], relu: bool = False) -> Iterator[Tensor]:
    """The bands of `conv(image)` or `conv(relu(image))` in turn, for replicate padding that keeps the size."""
    assert isinstance(conv, nn.Conv2d)
    reach = int(conv.padding[0])
    for i, band in enumerate(x):
        above = [x[i - 1][:, :, -reach:]] if i else []
        below = [x[i + 1][:, :, :reach]] if i + 1 < len(x) else []
        top, bottom = (reach - sum(rows.shape[2] for rows in side) for side in (above, below))
        context = join([*above, band, *below], 2)
        padded = replicate(context.relu() if relu else context, reach, top, bottom)
        yield F.conv2d(padded, conv.weight, conv.bias, dilation=conv.dilation)
