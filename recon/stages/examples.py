"""From a Sample to an Example: the stages that make a model's input, and beside them what the loss compares with."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from recon import coils, stages
from recon.coils.calibration import gridded_centre
from recon.errors import ReconError
from recon.physics import ifftc
from recon.physics.cropping import align, centre, centre_crop, crop_kspace, cut, overlap, take_rows
from recon.physics.encoding.non_cartesian import resampled
from recon.physics.measurement import derived, gridded, image_scale, nonzero, per_sample, reference_image
from recon.stages import shortcuts
from recon.stages.augment import warped
from recon.stages.centre import with_filled_centre
from recon.stages.targets import as_seen, moved
from recon.structures import Example, Needs, Pipeline, Sample


def make_example(sample: Sample, pipeline: Pipeline, needs: Needs, with_kspace: bool = False) -> Example:
    """All of it runs batched on the sample's device. `with_kspace` keeps the full k-space, for a loss."""
    example = _cropped_and_masked(sample, with_kspace)
    if needs.refines_maps and not pipeline.espirit:  # Such maps are nearly the calibration data itself.
        example = _without_held_out(example, sample)
    example = _compressed(example, pipeline)
    example = _scaled(example, pipeline, sample.noise)
    example = shortcuts.with_fewer_coils(example, sample, pipeline, needs)
    if example.y.non_cartesian and needs.input != "kspace" and sample.pooled is None:
        example = replace(example, y=derived(example.y, calibration=gridded_centre(example.y)))
    espirit = _espirit_for(pipeline, needs)  # It needs the whole readout, so it comes before the rows.
    if espirit and not shortcuts.lacks_nothing(example.y, pipeline, needs):
        example = _with_maps(example, sample.calibration_mask, espirit)
    if sample.calibration is not None and needs.input != "kspace":
        example = replace(example, y=with_filled_centre(example.y))
    example = shortcuts.with_fewer_rows(_on_fewer_rows(example, sample, pipeline), pipeline, needs)
    plain_maps = partial(coils.calibration_maps, taper_width=pipeline.map_taper)
    example = _with_maps(example, sample.calibration_mask, plain_maps if needs.input == "maps" else None)
    example = replace(example, targets=as_seen(example.targets, example.y))
    return _without_held_out(example, sample)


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


def _cropped_and_masked(sample: Sample, with_kspace: bool) -> Example:
    finite = _is_finite(sample)
    sample = warped(sample)
    full = sample.kspace.shape if sample.is_on_grid else sample.grid
    kspace = stages.crop(sample.kspace, sample.grid) if sample.is_on_grid else sample.kspace
    calibration = sample.pooled if sample.calibration is None else stages.crop(sample.calibration, sample.grid)
    maps = None if sample.maps is None else coils.normalise(centre_crop(sample.maps, sample.grid))

    known = kspace if with_kspace and sample.fully_sampled else None
    held_out_encoding = None
    if sample.trajectory is not None:
        samples = resampled(ifftc(kspace), sample.trajectory) if sample.is_on_grid else kspace
        kept = sample.mask if sample.held_out is None else sample.mask & ~sample.held_out
        y = stages.shots(samples, sample.trajectory, sample.grid, kept)
        if sample.held_out is not None:
            held_out = stages.shots(samples, sample.trajectory, sample.grid, sample.held_out)
            known = held_out.kspace
            held_out_encoding = held_out.non_cartesian
    elif sample.held_out is None:
        y = stages.mask(kspace, sample.mask)
    else:  # The held-out samples reach the maps, but neither the input nor the scale.
        y = stages.mask(kspace, sample.mask & ~sample.held_out)
        known = torch.where(sample.held_out, kspace, 0)
        if calibration is None:
            calibration = torch.where(sample.calibration_mask, kspace, 0)
    window = overlap(centre(full, sample.crop), centre(full, sample.grid))
    y = derived(
        y,
        calibration=calibration,
        maps=maps,
        window=window,
        neighbours=sample.neighbours,
        padding=sample.padding,
        seeds=sample.seeds,
    )

    target = _target(sample)
    scored, shared = align(full, sample.crop, sample.crop if sample.target is None else sample.target.shape)
    peak = None
    if target is not None:
        target = cut(target, shared)
        peak = per_sample(target.flatten(1).amax(1) if sample.peak is None else sample.peak, target)
    return Example(
        y=y,
        finite=finite,
        target=target,
        scored=scored,
        peak=peak,
        kspace=known,
        held_out=sample.held_out,
        held_out_encoding=held_out_encoding,
        targets=moved(sample.targets, partial(centre_crop, size=sample.grid)),
    )


def _compressed(example: Example, pipeline: Pipeline) -> Example:
    """The virtual coils come from the acquired samples alone. The target keeps all the real ones."""
    y = example.y
    if not 0 < pipeline.compress < y.kspace.shape[1]:
        return example
    method = pipeline.compression
    if method == "geometric" and not y.has_line_mask:
        if "compression" not in pipeline.inherited:
            raise ReconError("has no fully sampled readout for geometric compression; use svd")
        method = "svd"
    matrix = coils.compression_matrix(y.kspace.detach(), pipeline.compress, method)
    known = None if example.kspace is None else coils.mix(example.kspace, matrix)
    return replace(example, y=stages.mix_coils(y, matrix), kspace=known, mixing=matrix)


def _scaled(example: Example, pipeline: Pipeline, noise: Tensor | None) -> Example:
    """The noise of augmentation comes last, so that it changes neither the scale nor the target."""
    y = stages.scale(example.y, pipeline.scaling, pipeline.scaling_quantile)
    scale = y.scale
    assert scale is not None
    known = example.kspace
    if known is not None:
        known = known * per_sample(nonzero(scale).reciprocal(), known)
    if noise is not None:
        strength = per_sample(image_scale(gridded(y)), y.kspace)
        noise = noise[:, : y.kspace.shape[1]]  # Compression may have left fewer coils.
        acquired = y.non_cartesian.forward(ifftc(noise)) if y.non_cartesian else noise * y.mask
        y = derived(y, kspace=y.kspace + acquired * strength)
    if y.neighbours:  # An empty slice stays empty, whatever lies beside it.
        middle = y.kspace[:, :, y.kspace.shape[2] // 2]
        y = derived(y, scale=torch.where((middle != 0).flatten(1).any(1), scale, 0))
    can_be_scaled = scale.isfinite() & nonzero(scale).reciprocal().isfinite()
    return replace(example, y=y, kspace=known, finite=example.finite & can_be_scaled)


def _on_fewer_rows(example: Example, sample: Sample, pipeline: Pipeline) -> Example:
    """Keeps the rows of the output, or for training a strip of them, where that is asked for and exact."""
    y = example.y
    assert y.window is not None
    height = y.window[0].stop - y.window[0].start
    count = min(sample.strip_rows or height, height)
    is_asked = sample.strip_rows or pipeline.remove_oversampling
    if not is_asked or not y.has_line_mask or count == sample.grid[0]:
        return example

    rows = torch.arange(count, device=y.kspace.device).expand(len(y.kspace), -1)
    if count < height and sample.strip_position is not None:
        rows = rows + (sample.strip_position * (height - count + 1)).long()[:, None]
        target = None if example.target is None else take_rows(example.target, rows)
        example = replace(example, target=target, scored=(slice(0, count), example.scored[1]))
    rows = rows + y.window[0].start
    known = None if example.kspace is None else crop_kspace(example.kspace, rows)
    targets = moved(example.targets, partial(take_rows, rows=rows))
    return replace(example, y=stages.rows(y, rows), kspace=known, targets=targets)


def _espirit_for(pipeline: Pipeline, needs: Needs) -> Callable[[Tensor], Tensor] | None:
    if pipeline.espirit and needs.input != "kspace":
        return partial(coils.espirit, sets=pipeline.espirit)
    return coils.soft_espirit if needs.input == "espirit" else None


def _with_maps(example: Example, region: Tensor, estimator: Callable[[Tensor], Tensor] | None) -> Example:
    """The calibration data is cut out as late as this, which spares the earlier stages a second k-space."""
    y = example.y
    if y.calibration is None and y.non_cartesian is None:
        y = derived(y, calibration=y.kspace * region)
    return replace(example, y=stages.maps(y, estimator) if estimator else y)


def _without_held_out(example: Example, sample: Sample) -> Example:
    """Takes the held-out samples out of the calibration data too, where a network could read them."""
    if sample.held_out is None or sample.calibration is not None or sample.trajectory is not None:
        return example
    y = example.y
    return replace(example, y=derived(y, calibration=y.kspace * sample.calibration_mask))
