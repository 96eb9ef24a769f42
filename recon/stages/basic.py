"""The stages that are public. Each works on a batch, on its device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from recon import coils
from recon.coils.planes import maps_by_plane
from recon.errors import ReconError, suggest
from recon.physics import Measurement
from recon.physics.algebra import nonzero, per_sample
from recon.physics.cropping import Rows, centre, crop_kspace, overlap, take_rows
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.fourier import DEPTH, PHASE
from recon.physics.encoding.non_cartesian import Trajectory
from recon.physics.measurement import brightness, calibration_of, derived, gridded, scaled, single_frames
from recon.physics.tiling import join


def crop(kspace: Tensor, size: Sequence[int]) -> Tensor:
    """The k-space [..., rows, columns] of the centre of the image, as if the scan had that `size`.

    An axis that is cropped must be fully sampled.
    """
    return crop_kspace(kspace, *centre(kspace.shape, size))


def mask(kspace: Tensor, pattern: Tensor, region: Tensor | None = None) -> Measurement:
    """What a scan with this sampling would have acquired. Nothing after this stage sees another sample.

    The sampling `pattern` and the calibration `region` are bool [1 or batch, 1, 1 or time, 1 or readout, phase].
    """
    y = Measurement(kspace, pattern)
    return y if region is None else calibrated(y, region)


def shots(samples: Tensor, trajectory: Tensor, size: Sequence[int], pattern: Tensor | None = None) -> Measurement:
    """In place of `mask`, for [batch, coil, time, shot, sample] data of an image of that `size`.

    The `trajectory` is [batch, 2, 1 or time, shot, sample], in cycles per field of view. The bool `pattern` is
    [batch, 1, 1 or time, shot, 1 or sample], and tells what was acquired.
    """
    pattern = torch.ones_like(trajectory[:, :1, :, :, :1], dtype=torch.bool) if pattern is None else pattern
    return acquired(samples, pattern, Trajectory((size[0], size[1]), trajectory))


def acquired(samples: Tensor, pattern: Tensor, encoding: Encoding) -> Measurement:
    """What `mask` and `shots` do, for the samples of any encoding."""
    encoding, samples = encoding.under(pattern, samples)
    return Measurement(samples, pattern, encoding=encoding)


def calibrated(y: Measurement, region: Tensor) -> Measurement:
    """The measurement with calibration data from its own samples, unless it has some already."""
    if y.calibration is not None:
        return y
    would_pool_planes = y.is_slab and y.encoding.has_shots and not y.encoding.couples_planes
    parts = single_frames(y) if would_pool_planes else [y]
    return derived(y, calibration=join((each.encoding.calibration(gridded(each), region) for each in parts), DEPTH))


def mix_coils(y: Measurement, matrix: Tensor) -> Measurement:
    """The measurement and its maps as seen by virtual coils, under a matrix of `recon.coils`."""
    mixed_maps = None if y.maps is None else coils.normalise(coils.mix_maps(y.maps, matrix))
    return _with_each_kspace(y, lambda kspace: coils.mix(kspace, matrix), maps=mixed_maps)


def scale(y: Measurement, method: str = "image", quantile: float = 0.99) -> Measurement:
    """The measurement divided by a scale for each sample, which `unscale` undoes.

    The `method` is `image` (the brightness of the zero-filled image), `kspace` (this `quantile` of the moduli, as in
    DIRECT) or `none`.
    """
    methods: dict[str, Callable[[], Tensor]] = {
        "image": lambda: brightness(y),
        "kspace": lambda: _quantile_of_moduli(gridded(y), quantile),
        "none": lambda: torch.ones(len(y.kspace), device=y.kspace.device),
    }
    if method not in methods:
        raise ReconError(f"unknown scaling {method!r}; {suggest(method, methods)}")
    divisor = methods[method]()
    return scaled(y, per_sample(nonzero(divisor).reciprocal(), y.kspace), scale=y.unscale(divisor))


def rows(y: Measurement, kept: Rows) -> Measurement:
    """The measurement of some readout rows of the image: a slice, or indices [batch, count] for each sample.

    Under a line mask each row is a problem of its own, so this is exact. Other masks are refused.
    """
    if not y.has_line_mask:
        raise ReconError("rows can only be dropped under a line mask, for only then are they independent")
    window = y.window
    if window and isinstance(kept, slice):
        span = slice(*kept.indices(y.kspace.shape[-2]))
        window = overlap(window, (span, slice(0, y.kspace.shape[PHASE])))
    elif window and isinstance(kept, Tensor):
        window = slice(0, kept.shape[1]), window[1]
    kept_maps = None if y.maps is None else take_rows(y.maps, kept)
    return _with_each_kspace(y, lambda kspace: crop_kspace(kspace, kept), maps=kept_maps, window=window)


def maps(y: Measurement, estimator: Callable[[Tensor], Tensor] = coils.calibration_maps) -> Measurement:
    """The measurement with coil maps from its calibration data, unless it has maps already.

    The `estimator` takes that k-space to [batch, set, coil, time, readout, phase] maps, as `recon.coils.espirit` does.
    """
    if y.maps is not None:
        return y
    y = calibrated(y, y.mask) if y.encoding.has_shots else y
    return derived(y, maps=estimator(calibration_of(y)), maps_are_estimated=True)


def espirit_maps(y: Measurement, estimator: Callable[[Tensor], Tensor] = coils.soft_espirit) -> Measurement:
    """`maps`, for an `estimator` that pools the frames. The planes of a slab each get their own."""
    return maps(y, partial(maps_by_plane, estimator, shape=y.image_shape) if y.is_slab else estimator)


def _with_each_kspace(y: Measurement, function: Callable[[Tensor], Tensor], **changes: Any) -> Measurement:
    calibration = None if y.calibration is None else function(y.calibration)
    return derived(y, kspace=function(y.kspace), calibration=calibration, **changes)


def _quantile_of_moduli(kspace: Tensor, quantile: float) -> Tensor:
    """As DIRECT takes it, it counts unsampled zeros but not empty coils."""
    moduli = kspace.abs().flatten(2)
    live_coils = (moduli.amax(2) > 0).sum(1, keepdim=True)
    counts = live_coils * moduli.shape[2]
    largest = moduli.flatten(1).topk(int((1 - quantile) * moduli[0].numel()) + 1).values
    value = largest.gather(1, ((1 - quantile) * counts.double()).long())[:, 0]
    return torch.where(value == 0, largest[:, 0], value)
