"""From a Sample to what a model sees: crop, mask, scale and maps. All of it runs batched on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.coils import calibration_maps, normalise
from recon.physics import (
    PLANE,
    READOUT,
    Measurement,
    Window,
    centre,
    cut,
    fftc,
    ifftc,
    nonzero,
    overlap,
    reference_image,
    rss,
)
from recon.structures import Sample


@dataclass(frozen=True)
class Preprocessing:
    """How a model's input is made. The fields are the config's INPUT keys, which describe them."""

    scaling: str = "image"
    scaling_quantile: float = 0.99
    calibration: str = "widest"
    remove_oversampling: bool = False


@dataclass(frozen=True, eq=False)
class Example:
    y: Measurement  # divided by the scale
    scale: Tensor  # [batch, 1, 1, 1]; zero for an empty slice, so that its output is empty too
    finite: Tensor  # bool [batch]: whether all that was read is a number
    target: Tensor | None  # [batch, time, rows, columns], at the original scale
    scored: Window  # where the target lies in y.crop(image)
    peak: Tensor | None  # [batch, 1, 1, 1]: the maximum of the target volume if the file states it, else of the slice


def image_scale(kspace: Tensor) -> Tensor:
    """The RMS brightness of the zero-filled image, with each pixel weighted by its energy.

    It ignores the empty part of the field of view, the matrix size and the number of coils.
    """
    parts = torch.view_as_real(kspace).flatten(1)
    peak = parts.amax(1).maximum(-parts.amin(1))  # keeps the fourth powers within float32
    unit = kspace * nonzero(peak).reciprocal()[:, None, None, None, None]
    energy = rss(torch.fft.ifft2(unit, norm="ortho")).flatten(1).square()
    return peak * (energy.square().sum(1) / nonzero(energy.sum(1))).sqrt()


def kspace_scale(kspace: Tensor, quantile: float) -> Tensor:
    """DIRECT's scale: a quantile of the moduli, counting unsampled zeros but not empty coils."""
    moduli = kspace.abs().flatten(2)
    counts = (moduli.amax(2) > 0).sum(1, keepdim=True) * moduli.shape[2]
    largest = moduli.flatten(1).topk(int((1 - quantile) * moduli[0].numel()) + 1).values
    scale = largest.gather(1, ((1 - quantile) * counts.double()).long())[:, 0]
    return torch.where(scale == 0, largest[:, 0], scale)


def _scale(kspace: Tensor, preprocessing: Preprocessing) -> Tensor:
    if preprocessing.scaling == "image":
        return image_scale(kspace)
    if preprocessing.scaling == "kspace":
        return kspace_scale(kspace, preprocessing.scaling_quantile)
    return torch.ones(len(kspace), device=kspace.device)


def _is_finite(x: Tensor) -> Tensor:
    return x.flatten(1).sum(1).isfinite()  # one pass: a sum keeps any NaN or infinity


def _take_rows(x: Tensor, rows: Tensor) -> Tensor:
    """The readout rows [batch, count] of each sample."""
    return x.movedim(READOUT, 1)[torch.arange(len(x), device=x.device)[:, None], rows].movedim(1, READOUT).contiguous()


def _kspace_of_rows(kspace: Tensor, rows: Tensor) -> Tensor:
    return fftc(_take_rows(ifftc(kspace, (READOUT,)), rows), (READOUT,))


def _crop_kspace(kspace: Tensor, window: Window) -> Tensor:
    """The k-space of a part of the image. An axis that stays whole is not transformed, so its zeros stay exact."""
    dim = tuple(axis for axis in PLANE if window[axis].stop - window[axis].start < kspace.shape[axis])
    return fftc(cut(ifftc(kspace, dim), window), dim)


def make_example(sample: Sample, preprocessing: Preprocessing, with_maps: bool, strip_rows: int = 0) -> Example:
    """`with_maps` estimates maps where the sample brings none. `strip_rows` keeps a strip of the readout only."""
    kspace, maps, target, calibration = sample.kspace, sample.maps, sample.target, sample.calibration
    finite = _is_finite(kspace if sample.fully_sampled else torch.where(sample.mask, kspace, 0))
    for stored in (maps, target, calibration):
        finite = finite if stored is None else finite & _is_finite(stored)

    full = tuple(kspace.shape[-2:])
    frame, output = centre(full, sample.grid), centre(full, sample.crop)
    reference = output if target is None else centre(full, target.shape)
    if target is not None:
        target = cut(target, overlap(output, reference))
    elif sample.fully_sampled:
        target = reference_image(kspace, output)
    peak = sample.peak if sample.peak is not None or target is None else target.flatten(1).amax(1)
    if sample.grid != full:
        kspace, maps = _crop_kspace(kspace, frame), None if maps is None else cut(maps, frame)
        calibration = None if calibration is None else _crop_kspace(calibration, frame)
    window, scored = overlap(output, frame), overlap(reference, output)

    kspace = torch.where(sample.mask, kspace, 0)
    scale = _scale(kspace, preprocessing)[:, None, None, None]

    # Under a line mask each readout row is a problem of its own, maps included, so dropping rows is exact.
    height = window[0].stop - window[0].start
    count = min(strip_rows or height, height)
    if sample.mask.shape[READOUT] == 1 and count < sample.grid[0] and (strip_rows or preprocessing.remove_oversampling):
        rows = torch.arange(count, device=kspace.device).expand(len(kspace), -1)
        if count < height and target is not None and sample.strip_position is not None:
            rows = rows + (sample.strip_position * (height - count + 1)).long()[:, None]
            target, scored = _take_rows(target, rows), (slice(0, count), scored[1])
        rows, window = rows + window[0].start, (slice(0, count), window[1])
        kspace, maps = _kspace_of_rows(kspace, rows), None if maps is None else _take_rows(maps, rows)
        calibration = None if calibration is None else _kspace_of_rows(calibration, rows)

    factor = nonzero(scale).reciprocal()[..., None]
    kspace = kspace * factor
    calibration = kspace * sample.calibration_mask if calibration is None else calibration * factor
    if maps is not None:
        maps = normalise(maps)
    elif with_maps:
        maps = calibration_maps(calibration)
    y = Measurement(kspace, sample.mask, calibration, maps, window)
    return Example(y, scale, finite, target, scored, None if peak is None else peak[:, None, None, None])
