"""Tuning for the CPU: work in pieces whose temporaries stay in cache. Other devices get a single piece."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILE_BYTES = 2**20
MIN_BAND_ROWS = 8  # No convolution may reach further than this.
LARGE = 2**24  # A tensor with more entries, such as the coil images of a volume, is not copied for the sake of speed.
Bands = Sequence[Tensor]  # [N, C, H, W] images, cut into runs of rows


def is_tuned_for(x: Tensor) -> bool:
    """Whether to take the ways that are tuned for a CPU. Other devices and the compiler prefer few large operations."""
    return x.is_cpu and not torch.compiler.is_compiling()


def is_large(x: Tensor) -> bool:
    return is_tuned_for(x) and x.numel() > LARGE


def split(x: Tensor, dim: int, growth: float = 1, least: int = 1) -> Sequence[Tensor]:
    """Pieces along `dim`, for work whose temporaries are `growth` times the size of its input."""
    size = x.numel() * x.element_size() * growth
    if not is_tuned_for(x) or size <= 2 * TILE_BYTES:
        return [x]
    return x.split(max(least, int(x.shape[dim] * TILE_BYTES / size)), dim)


def join(pieces: Iterable[Tensor], dim: int) -> Tensor:
    first, *rest = pieces
    return torch.cat([first, *rest], dim) if rest else first


def bands(x: Tensor, channels: int) -> Bands:
    """[N, C, H, W] images in bands of rows, for a network that is `channels` wide."""
    return split(x, 2, channels / x.shape[1], MIN_BAND_ROWS)


def replicate(x: Tensor, reach: int) -> Tensor:
    """[N, C, H, W] images with their edges repeated."""
    return padded(x, (reach,) * 4, "replicate")


def padded(x: Tensor, sides: Sequence[int], mode: str) -> Tensor:
    """`F.pad` that leaves the channels last. CUDA's forgets that layout, and so does Inductor's gradient of it."""
    if x.ndim != 4 or is_tuned_for(x):
        return F.pad(x, sides, mode)
    return F.pad(x.movedim(1, -1)[:, None], (0, 0, *sides), mode).squeeze(1).movedim(-1, 1)


def convolve(conv: nn.Module, x: Bands, relu: bool = False) -> Iterator[Tensor]:
    """The bands of `conv(image)` or `conv(relu(image))` in turn, for replicate padding that keeps the size."""
    assert isinstance(conv, nn.Conv2d)
    reach = int(conv.padding[0])
    for i, band in enumerate(x):
        if len(x) == 1:
            extended = replicate(band, reach)
        else:
            above = x[i - 1][:, :, -reach:] if i else band[:, :, :0]
            below = x[i + 1][:, :, :reach] if i + 1 < len(x) else band[:, :, :0]
            extended = _InContext.apply(above, band, below, reach)
        yield F.conv2d(extended.relu_() if relu else extended, conv.weight, conv.bias, dilation=conv.dilation)


class _InContext(torch.autograd.Function):
    """`replicate` of a band between rows of its neighbours. It copies once, and keeps nothing for the backward pass."""

    @staticmethod
    def forward(above: Tensor, band: Tensor, below: Tensor, reach: int) -> Tensor:
        count, channels, rows, columns = band.shape
        extended = band.new_empty(count, rows + 2 * reach, columns + 2 * reach, channels).permute(0, 3, 1, 2)
        inner = extended[..., reach:-reach]
        top = reach - above.shape[2]
        end = reach + rows + below.shape[2]
        inner[:, :, top:reach] = above
        inner[:, :, reach : reach + rows] = band
        inner[:, :, reach + rows : end] = below
        inner[:, :, :top] = inner[:, :, top : top + 1]
        inner[:, :, end:] = inner[:, :, end - 1 : end]
        extended[..., :reach] = inner[..., :1]
        extended[..., -reach:] = inner[..., -1:]
        return extended.detach()  # Autograd lets nobody change a view in place.

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *parts, context.reach = inputs
        context.rows = [part.shape[2] for part in parts]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        reach = context.reach
        top = reach - context.rows[0]
        end = top + sum(context.rows)
        inner = gradient[..., reach:-reach].clone()
        inner[..., :1] += gradient[..., :reach].sum(3, keepdim=True)
        inner[..., -1:] += gradient[..., -reach:].sum(3, keepdim=True)
        inner[:, :, top : top + 1] += inner[:, :, :top].sum(2, keepdim=True)
        inner[:, :, end - 1 : end] += inner[:, :, end:].sum(2, keepdim=True)
        return *inner[:, :, top:end].split(context.rows, 2), None
