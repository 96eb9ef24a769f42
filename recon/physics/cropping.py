"""Parts of an image: centre crops, how two of them relate, and their k-space."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recon.physics.encoding.fourier import PHASE, READOUT, Array, fftc, ifftc

ALL = slice(None)

Window = tuple[slice, slice]  # rows and columns
Rows = slice | Tensor  # the same rows of every sample, or the indices [batch, count] of each one's own


def centre_span(length: int, size: int) -> slice:
    """The middle `size` of `length` points, or all of them if there are fewer."""
    start = max(length - size, 0) // 2
    return slice(start, start + min(length, size))


def centre(full: Sequence[int], size: Sequence[int]) -> Window:
    """The window of a centre crop, from the last two entries of each shape. A size may bring a `span` of its own."""
    span = getattr(size, "span", centre_span)
    return span(full[-2], size[-2]), span(full[-1], size[-1])


def overlap(window: Window, frame: Window) -> Window:
    """The part of `window` that lies in `frame`, counted from the corner of `frame`.

    A centre crop of a centre crop can be a pixel off, so windows are related by their coordinates instead.
    """

    def within(span: slice, bounds: slice) -> slice:
        start = max(span.start, bounds.start)
        stop = min(span.stop, bounds.stop)
        return slice(start - bounds.start, stop - bounds.start)

    return within(window[0], frame[0]), within(window[1], frame[1])


def align(full: Sequence[int], image: Sequence[int], target: Sequence[int]) -> tuple[Window, Window]:
    """Where two centre crops of a `full` image share their pixels: in the image, and in the target."""
    image_window = centre(full, image)
    target_window = centre(full, target)
    return overlap(target_window, image_window), overlap(image_window, target_window)


def cut(x: Array, window: Window) -> Array:
    return x[..., window[0], window[1]]


def centre_crop(image: Array, size: Sequence[int]) -> Array:
    """The centre (rows, columns) of [..., rows, columns] images, as fastMRI crops. A shorter axis is kept whole."""
    return cut(image, centre(image.shape, size))


def take_rows(x: Array, rows: Rows) -> Array:
    """Some readout rows of [..., readout, phase] images."""
    if isinstance(rows, slice) or not isinstance(x, Tensor):
        return x[..., rows, :]
    samples = torch.arange(len(x), device=x.device)[:, None]
    return x.movedim(READOUT, 1)[samples, rows].movedim(1, READOUT).contiguous()


def crop_kspace(kspace: Array, rows: Rows, columns: slice = ALL) -> Array:
    """The k-space of a part of the image. An axis that stays whole is not transformed, so its zeros stay exact."""

    def is_whole(part: Rows, size: int) -> bool:
        return isinstance(part, slice) and part.indices(size) == (0, size, 1)

    parts = {READOUT: rows, PHASE: columns}
    dim = tuple(axis for axis, part in parts.items() if not is_whole(part, kspace.shape[axis]))
    if not dim:
        return kspace
    return fftc(take_rows(ifftc(kspace, dim), rows)[..., columns], dim)
