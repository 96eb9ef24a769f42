"""From a Sample to what a model sees: crop, mask, scale and maps. All of it runs batched on the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from recon.coils.espirit_maps import espirit
from recon.coils.maps import calibration_maps, normalise
from recon.datasets.augment import warped
from recon.physics import (
    PLANE,
    READOUT,
    Measurement,
    Window,
    centre,
    cut,
    fftc,
    ifftc,
    image_scale,
    nonzero,
    overlap,
    reference_image,
)
from recon.structures import Example, Preprocessing, Sample

ESPIRIT_GRID = 40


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


def _each(function: Callable[[Tensor, Any], Tensor], argument: Any, *tensors: Tensor | None) -> list[Any]:
    return [None if x is None else function(x, argument) for x in tensors]


def _finite(sample: Sample) -> Tensor:
    finite = _is_finite(sample.kspace if sample.fully_sampled else torch.where(sample.mask, sample.kspace, 0))
    for stored in (sample.maps, sample.target, sample.calibration):
        finite = finite if stored is None else finite & _is_finite(stored)
    return finite


def _target(sample: Sample, output: Window) -> tuple[Tensor | None, Window]:
    """The target, and where it lies in the output."""
    reference = output if sample.target is None else centre(sample.kspace.shape, sample.target.shape)
    target = None if sample.target is None else cut(sample.target, overlap(output, reference))
    if target is None and sample.fully_sampled and sample.held_out is None:
        frames = sample.kspace.shape[2]
        target = reference_image(
            sample.kspace.narrow(2, frames // 2, 1) if sample.neighbours else sample.kspace, output
        )
    return target, overlap(reference, output)


def make_example(sample: Sample, preprocessing: Preprocessing, needs: str, with_kspace: bool = False) -> Example:
    """`needs` is the model's word for the maps it wants. `with_kspace` keeps the full k-space, for a loss."""
    finite, sample = _finite(sample), warped(sample)
    kspace, mask, maps, calibration = sample.kspace, sample.mask, sample.maps, sample.calibration
    frame, output = centre(kspace.shape, sample.grid), centre(kspace.shape, sample.crop)
    (target, scored), window = _target(sample, output), overlap(output, frame)
    peak = sample.peak if sample.peak is not None or target is None else target.flatten(1).amax(1)
    if sample.grid != kspace.shape[-2:]:
        (kspace, calibration), (maps,) = _each(_crop_kspace, frame, kspace, calibration), _each(cut, frame, maps)

    known = kspace if with_kspace and sample.fully_sampled else None
    if sample.held_out is not None:  # these reach the maps, but neither the input nor the scale
        calibration = torch.where(sample.calibration_mask, kspace, 0) if calibration is None else calibration
        known, mask = torch.where(sample.held_out, kspace, 0), mask & ~sample.held_out
    kspace = torch.where(mask, kspace, 0)
    scale = _scale(kspace, preprocessing)[:, None, None, None]
    if sample.noise is not None:
        kspace = kspace + sample.noise * mask * image_scale(kspace)[:, None, None, None, None]
    maps = None if maps is None else normalise(maps)
    if maps is None and needs == "espirit":
        region = kspace * sample.calibration_mask if calibration is None else calibration
        maps = espirit(region, sets=2, soft=True, grid=ESPIRIT_GRID)

    # Under a line mask each readout row is a problem of its own, maps included, so dropping rows is exact.
    height = window[0].stop - window[0].start
    count = min(sample.strip_rows or height, height)
    if mask.shape[READOUT] == 1 and count < sample.grid[0] and (sample.strip_rows or preprocessing.remove_oversampling):
        rows = torch.arange(count, device=kspace.device).expand(len(kspace), -1)
        if count < height and sample.strip_position is not None:
            rows = rows + (sample.strip_position * (height - count + 1)).long()[:, None]
            (target,), scored = _each(_take_rows, rows, target), (slice(0, count), scored[1])
        rows, window = rows + window[0].start, (slice(0, count), window[1])
        kspace, calibration, known = _each(_kspace_of_rows, rows, kspace, calibration, known)
        (maps,) = _each(_take_rows, rows, maps)

    factor = nonzero(scale).reciprocal()[..., None]
    kspace, calibration, known = _each(torch.mul, factor, kspace, calibration, known)
    calibration = kspace * sample.calibration_mask if calibration is None else calibration
    if maps is None and needs == "maps":
        maps = calibration_maps(calibration)
    if sample.neighbours:  # an empty slice stays empty, whatever lies beside it
        scale = scale * (kspace[:, :, kspace.shape[2] // 2] != 0).flatten(1).any(1)[:, None, None, None]
    y = Measurement(kspace, mask, calibration, maps, window, sample.neighbours)
    peak = None if peak is None else peak[:, None, None, None]
    return Example(y, scale, finite, target, scored, peak, known, sample.held_out)
