"""The first stage: what the scanner would have acquired of a sample, beside what only a loss may see."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from recon import coils
from recon.physics.algebra import per_sample, reference_image
from recon.physics.cropping import align, centre, centre_crop, cut, overlap
from recon.physics.measurement import derived
from recon.stages import basic
from recon.stages.augment import warped
from recon.stages.targets import moved
from recon.structures import Example, Sample


def acquire(sample: Sample, with_kspace: bool, calibrates_on_held_out: bool) -> Example:
    """It warps, crops and masks. `with_kspace` keeps the full k-space, for a loss."""
    finite = _is_finite(sample)
    sample = warped(sample)
    encoding = sample.encoding
    full = sample.kspace.shape if sample.fully_sampled else encoding.image_shape(sample.kspace)
    kspace = sample.kspace if tuple(full[-2:]) == sample.grid else basic.crop(sample.kspace, sample.grid)
    samples = encoding.sampled(kspace) if sample.fully_sampled else kspace
    mask = sample.mask if sample.held_out is None else sample.mask & ~sample.held_out
    y = derived(
        basic.acquired(samples, mask, encoding),
        calibration=sample.pooled if sample.calibration is None else basic.crop(sample.calibration, sample.grid),
        maps=None if sample.maps is None else coils.normalise(centre_crop(sample.maps, sample.grid)),
        window=overlap(centre(full, sample.crop), centre(full, sample.grid)),
        neighbours=sample.neighbours,
        is_slab=sample.is_slab,
        padding=sample.padding,
        seeds=sample.seeds,
        echo_times=sample.echo_times,
    )

    target = _target(sample)
    scored, shared = align(full, sample.crop, sample.crop if sample.target is None else sample.target.shape)
    peak = None
    if target is not None:
        target = cut(target, shared)
        peak = per_sample(target.flatten(1).amax(1) if sample.peak is None else sample.peak, target)
    example = Example(
        y=y,
        finite=finite,
        target=target,
        scored=scored,
        peak=peak,
        kspace=kspace if with_kspace and sample.fully_sampled else None,
        targets=moved(sample.targets, partial(centre_crop, size=sample.grid)),
    )
    if sample.held_out is None:
        return example

    # The held-out samples may reach the maps, but neither the input nor the scale.
    if calibrates_on_held_out and y.calibration is None and encoding.is_fft:
        y = derived(y, calibration=torch.where(sample.calibration_mask, kspace, 0))
    held_out = basic.acquired(samples, sample.held_out, encoding)
    return replace(example, y=y, kspace=held_out.kspace, held_out=sample.held_out, held_out_encoding=held_out.encoding)


def _is_finite(sample: Sample) -> Tensor:
    """Whether all that was read of each slice is a number. A sum keeps any NaN or infinity, and takes one pass."""
    kspace = sample.kspace if sample.fully_sampled else torch.where(sample.mask, sample.kspace, 0)
    parts = [x for x in (kspace, sample.maps, sample.target, sample.calibration) if x is not None]
    return torch.stack([x.flatten(1).sum(1).isfinite() for x in parts]).all(0)


def _target(sample: Sample) -> Tensor | None:
    """The stored target, else the image of fully sampled k-space. Self-supervision has neither."""
    if sample.target is not None or not sample.fully_sampled or sample.held_out is not None:
        return sample.target
    kspace = sample.kspace
    if sample.neighbours:
        kspace = kspace.narrow(2, kspace.shape[2] // 2, 1)
    return reference_image(kspace, centre(kspace.shape, sample.crop))
