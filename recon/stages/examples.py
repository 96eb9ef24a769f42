"""From a Sample to an Example: the stages that make a model's input, and beside them what the loss compares with."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from recon import coils, stages
from recon.coils.calibration import series_calibration
from recon.coils.nlinv import calibration_by_nlinv
from recon.errors import ReconError
from recon.physics import Measurement
from recon.physics.algebra import nonzero, per_sample
from recon.physics.cropping import crop_kspace, take_rows
from recon.physics.encoding.fourier import DEPTH
from recon.physics.measurement import brightness, derived, single_frames
from recon.physics.tiling import join
from recon.stages import shortcuts
from recon.stages.acquisition import acquire
from recon.stages.basic import calibrated, espirit_maps
from recon.stages.centre import with_filled_centre
from recon.stages.targets import as_seen, moved
from recon.structures import Example, Needs, Pipeline, Sample


def make_example(sample: Sample, pipeline: Pipeline, needs: Needs, with_kspace: bool = False) -> Example:
    """All of it runs batched on the sample's device. `with_kspace` keeps the full k-space, for a loss."""
    # Maps that a network refines are nearly the calibration data itself, and would give held-out samples away.
    example = acquire(sample, with_kspace, calibrates_on_held_out=bool(pipeline.espirit) or not needs.refines_maps)
    _check_depth(example.y, pipeline, needs)
    example = _compressed(example, pipeline)
    example = _scaled(example, pipeline, sample.noise)
    example = shortcuts.with_fewer_coils(example, sample, pipeline, needs)
    example = _with_estimated_calibration(example, sample)
    example = _with_series_calibration(example, sample, needs)
    example = shortcuts.with_maps_of_volume(example, needs)
    example = _with_espirit_maps(example, sample, pipeline, needs)  # They need the whole readout.
    example = _with_filled_centre(example, sample, needs)
    example = _on_fewer_rows(example, sample, pipeline, needs)
    example = _with_calibration_and_maps(example, sample, pipeline, needs)
    example = _without_held_out(example, sample)
    return replace(example, targets=as_seen(example.targets, example.y))


def _check_depth(y: Measurement, pipeline: Pipeline, needs: Needs) -> None:
    was_trained_so = pipeline.slab_planes == 1 and "slab_planes" in pipeline.inherited
    if needs.depth == "required" and y.frames == 1 and not was_trained_so:
        raise ReconError(
            "the model's 3-D denoiser would see one plane of it; it needs several frames, slices or echoes, as "
            "INPUT.JOINT and INPUT.SLAB_PLANES choose them, or else take a 2-D denoiser"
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
        strength = per_sample(brightness(y), y.kspace)
        noise = noise[:, : y.kspace.shape[1]]  # Compression may have left fewer coils.
        y = derived(y, kspace=y.kspace + y.encoding.sampled(noise) * y.mask * strength)
    if y.neighbours:  # An empty slice stays empty, whatever lies beside it.
        middle = y.kspace[:, :, y.kspace.shape[2] // 2]
        y = derived(y, scale=torch.where((middle != 0).flatten(1).any(1), scale, 0))
    can_be_scaled = scale.isfinite() & nonzero(scale).reciprocal().isfinite()
    return replace(example, y=y, kspace=known, finite=example.finite & can_be_scaled)


def _on_fewer_rows(example: Example, sample: Sample, pipeline: Pipeline, needs: Needs) -> Example:
    """Keeps the rows of the output, or for training a strip of them, where that is asked for and exact."""
    y = example.y
    assert y.window is not None
    height = y.window[0].stop - y.window[0].start
    count = min(sample.strip_rows or height, height)
    is_asked = sample.strip_rows or pipeline.remove_oversampling
    if not is_asked:
        return shortcuts.with_fewer_rows(example, pipeline, needs)
    if not y.has_line_mask or count == sample.grid[0]:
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


def _with_estimated_calibration(example: Example, sample: Sample) -> Example:
    y = example.y
    if not sample.lacks_calibration or sample.pooled is not None:
        return example
    parts = single_frames(y) if y.is_slab else [y]
    calibration = join(map(calibration_by_nlinv, parts), DEPTH)
    return replace(example, y=derived(y, calibration=calibration))


def _with_series_calibration(example: Example, sample: Sample, needs: Needs) -> Example:
    y = example.y
    is_given = y.calibration is not None and not sample.lacks_calibration
    if not needs.series or y.frames == 1 or y.is_slab or is_given or not y.encoding.is_fft:
        return example
    calibration = series_calibration(y.kspace, y.mask.bool(), sample.calibration_mask, pooled=y.calibration)
    return replace(example, y=derived(y, calibration=calibration))


def _with_espirit_maps(example: Example, sample: Sample, pipeline: Pipeline, needs: Needs) -> Example:
    is_wanted = needs.input == "espirit" or (pipeline.espirit and needs.input != "kspace")
    if not is_wanted or shortcuts.lacks_nothing(example.y, pipeline, needs):
        return example
    estimator = partial(coils.espirit, sets=pipeline.espirit) if pipeline.espirit else coils.soft_espirit
    return replace(example, y=espirit_maps(calibrated(example.y, sample.calibration_mask), estimator))


def _with_filled_centre(example: Example, sample: Sample, needs: Needs) -> Example:
    """A model that couples the frames needs no help with a centre that they acquire between them."""
    y = example.y
    has_separate_reference = sample.calibration is not None and needs.input != "kspace"
    if not has_separate_reference or (needs.series and (y.mask != y.mask[:, :, :1]).any()):
        return example
    return replace(example, y=with_filled_centre(y))


def _with_calibration_and_maps(example: Example, sample: Sample, pipeline: Pipeline, needs: Needs) -> Example:
    """The calibration data is cut out as late as this, which spares the earlier stages a second k-space."""
    y = example.y if needs.input == "kspace" else calibrated(example.y, sample.calibration_mask)
    low_resolution = partial(coils.calibration_maps, taper_width=pipeline.map_taper)
    return replace(example, y=stages.maps(y, low_resolution) if needs.input == "maps" else y)


def _without_held_out(example: Example, sample: Sample) -> Example:
    """Takes the held-out samples out of the calibration data too, where a network could read them."""
    y = example.y
    if sample.held_out is None or sample.calibration is not None or sample.lacks_calibration or not y.encoding.is_fft:
        return example
    return replace(example, y=derived(y, calibration=y.kspace * sample.calibration_mask))
