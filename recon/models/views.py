"""Tests a model on several views of a scan, and blends the results. Every view keeps the scan's own samples."""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from recon.errors import ReconError
from recon.models.base import needs, preprocessing_of
from recon.physics import PHASE, PLANE, READOUT, Measurement, fftc, ifftc, overlap
from recon.structures import UNCERTAINTY, Estimate

TURNS = ((), (PHASE,), (READOUT,), PLANE)  # the flips; each also has a global phase of its own


def _mirror(x: Tensor, dim: int) -> Tensor:
    """About the zero frequency."""
    return x.flip(dim).roll(1 - x.shape[dim] % 2, dim)


def _flip_kspace(kspace: Tensor, dim: int) -> Tensor:
    """The k-space of the flipped image. At an even size a flip is a mirroring and a shift by one pixel."""
    n = kspace.shape[dim]
    angle = (torch.arange(n, device=kspace.device) - n // 2) * (2 * math.pi / n * (1 - n % 2))
    return _mirror(kspace, dim) * torch.exp(1j * angle).reshape(-1, *[1] * (-1 - dim))


def turned(y: Measurement, dims: tuple[int, ...], angle: float) -> Measurement:
    """What the scanner would have measured with the body and the coils flipped, and with another global phase."""
    factor = complex(math.cos(angle), math.sin(angle))
    data, mask, window = [y.kspace, y.calibration], y.mask, list(y.window or ())
    for dim in dims:
        data, mask, n = (
            [None if k is None else _flip_kspace(k, dim) for k in data],
            _mirror(mask, dim),
            y.kspace.shape[dim],
        )
        if window:
            window[dim] = slice(n - window[dim].stop, n - window[dim].start)
    kspace, calibration, maps = (
        None if x is None else x * factor for x in (*data, None if y.maps is None else y.maps.flip(dims))
    )
    assert kspace is not None
    return Measurement(kspace, mask, calibration, maps, (window[0], window[1]) if window else None, y.neighbours)


def spans(wanted: slice, size: int, count: int, margin: int) -> list[tuple[slice, Tensor]]:
    """`count` equal parts of `wanted`, each grown by `margin`, with weights that fade in across each inner border.

    The outer half of a margin has no weight, so a model that reaches no further gives the result of the whole.
    """
    length = wanted.stop - wanted.start
    if min(count, length) == 1:
        return [(slice(0, size), torch.ones(size))]
    borders = [wanted.start + length * part // min(count, length) for part in range(min(count, length) + 1)]
    parts = []
    for low, high in itertools.pairwise(borders):
        span = slice(max(low - margin, 0), min(high + margin, size))
        place = torch.arange(span.start, span.stop) + 0.5
        inside = torch.minimum(
            place - low if low > wanted.start else place + size, (high if high < wanted.stop else 2 * size) - place
        )
        parts.append((span, (inside / max(margin, 1) + 0.5).clamp(0, 1)))
    return parts


def _part(y: Measurement, frames: slice, rows: slice) -> Measurement:
    def in_time(x: Tensor) -> Tensor:
        return x[..., frames, :, :] if x.shape[-3] > 1 else x

    def strip(kspace: Tensor) -> Tensor:
        is_whole = rows.stop - rows.start == kspace.shape[READOUT]
        return in_time(kspace) if is_whole else fftc(ifftc(in_time(kspace), (READOUT,))[..., rows, :], (READOUT,))

    return replace(
        y,
        kspace=strip(y.kspace),
        mask=in_time(y.mask),
        calibration=None if y.calibration is None else strip(y.calibration),
        maps=None if y.maps is None else in_time(y.maps)[..., rows, :],
        window=y.window and overlap(y.window, (rows, slice(0, y.kspace.shape[PHASE]))),
    )


class Ensemble(nn.Module):
    """A model run on windows of time and strips of the readout, and with `augment` on four turns of each."""

    def __init__(
        self,
        wrapped: nn.Module,
        windows: int = 1,
        strips: int = 1,
        margins: tuple[int, int] = (2, 32),  # frames, rows
        rule: str = "sum",
        augment: bool = False,
    ) -> None:
        super().__init__()
        self.wrapped, self.needs, self.preprocessing = wrapped, needs(wrapped), preprocessing_of(wrapped)
        self.windows, self.strips, self.margins, self.rule, self.augment = windows, strips, margins, rule, augment

    def _blend(self, y: Measurement) -> Tensor:
        batch, _, frames, rows, columns = y.kspace.shape
        if self.strips > 1 and not y.has_line_mask:
            raise ReconError("TEST.NUM_SPATIAL_CROPS needs a line mask, for only then are the rows independent")
        image, total = (y.kspace.real.new_zeros(batch, frames, rows, columns) for _ in range(2))
        for (window, in_time), (strip, in_space) in itertools.product(
            spans(slice(0, frames), frames, 1 if y.neighbours else self.windows, self.margins[0]),
            spans(y.window[0] if y.window else slice(0, rows), rows, self.strips, self.margins[1]),
        ):
            view = self.wrapped(_part(y, window, strip)).magnitude()
            weight = torch.outer(in_time, in_space)[..., None].to(view.device)
            if self.rule == "max":
                image[:, window, strip] = image[:, window, strip].maximum(view * (weight > 0))
            else:
                image[:, window, strip] += view * weight
                total[:, window, strip] += weight
        return image / torch.where(total > 0, total, 1)

    def forward(self, y: Measurement) -> Estimate:
        if not self.augment:
            return Estimate((self._blend(y)[:, None],))
        views = torch.stack([self._blend(turned(y, dims, n * math.pi / 2)).flip(dims) for n, dims in enumerate(TURNS)])
        return Estimate((views.mean(0)[:, None],), extras={UNCERTAINTY: views.std(0)})
