"""Spares a model the coils and the rows that its image does not need. The result keeps its scale."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from recon import coils, stages
from recon.physics import Measurement, ifftc, rss
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PHASE, READOUT
from recon.physics.encoding.volumetric import NonCartesian3D
from recon.physics.measurement import coil_images_of, derived, is_complete
from recon.physics.noise import grid_radius, outer_covariance
from recon.physics.padding import with_padding_acquired
from recon.stages.basic import espirit_maps
from recon.structures import Estimate, Example, Needs, Pipeline, Sample
from recon.structures.names import DOUBTS

MANY_COILS = 16  # Up to this many are all kept.
COUNTS = (12, 16, 24, 32)  # of virtual coils, of which the first that is enough counts
# They are enough if they leave only noise, which is about as strong in every region of the image.
REGION = 8  # pixels a side, or as many more as leave MOST_REGIONS along an axis
MOST_REGIONS = 24
UNEVEN = 2.5  # No region may hold more than this many times the rest of a quiet one,
QUIET = 0.1  # which is at this quantile,
ROUNDING = 1e-8  # beside this share of the image's mean power.
OUTER_SHARE = 0.25  # The noise is estimated on this outermost share of the acquired samples.
MODEL_ERROR = 0.1  # What no coil map explains acts like white noise of this share of the image.
VOLUME_GRID = 32  # The maps of a volume's planes are interpolated from this many points a side.
MARGIN = 8  # This many rows on each side of the output stay, for the networks to see.


def may_compress(pipeline: Pipeline, needs: Needs, coil_count: int) -> bool:
    return needs.shortcuts and "compress" in pipeline.shortcuts and not pipeline.compress and coil_count > MANY_COILS


def lacks_nothing(y: Measurement, pipeline: Pipeline, needs: Needs) -> bool:
    """Whether the coil images are the result, so that no maps are needed. It waits for the device."""
    return needs.shortcuts and bool(pipeline.shortcuts) and not y.mask.is_meta and is_complete(y)


@dataclass(frozen=True)
class Remainder:
    """What it takes to go from the virtual coils of one slice back to its real ones."""

    unmixing: Tensor  # [1, readout, coil, virtual coil]
    lines: Tensor  # what the virtual coils leave of the acquired columns, transformed along the readout
    columns: Tensor  # bool, which those are
    noise_power: Tensor  # of the samples that were not acquired, beside the virtual coils' share
    first_row: int  # of the output

    def restore(self, y: Measurement, estimate: Estimate) -> Estimate:
        """The estimate with the magnitude of all the real coils. `y` may have lost rows since."""
        assert y.window is not None
        top = self.first_row - y.window[0].start
        rows = slice(top, top + y.image_shape[0])
        unmixing = self.unmixing[:, rows]
        virtual = estimate.coil_images(y)
        real = coils.mix_maps(virtual[:, None], unmixing)[:, 0]

        rest = ifftc(_zero_filled(self.lines[..., rows, :], self.columns), (PHASE,))
        power = rss(real + rest).square()
        if not estimate.iterates[-1].is_complex():  # A magnitude has the noise of the missing samples as its floor.
            floor = estimate.magnitude().square() - rss(virtual).square()
            noise_gain = rss(unmixing, 2).square().mean(-1)[:, None, :, None]
            power = power + noise_gain * floor + self.noise_power
        gain = rss(real) / nonzero(rss(virtual))
        extras = {name: x * gain if name in DOUBTS else x for name, x in estimate.extras.items()}
        return replace(estimate, iterates=(*estimate.iterates[:-1], power.clamp(min=0).sqrt()[:, None]), extras=extras)


def with_fewer_coils(example: Example, sample: Sample, pipeline: Pipeline, needs: Needs) -> Example:
    """For a batch of one slice, since each may need another number. It waits for the device."""
    y = example.y
    count = y.kspace.shape[1]
    if (
        not may_compress(pipeline, needs, count)
        or not y.encoding.is_fft
        or not example.finite.all()
        or not y.kspace.any()
    ):
        return example
    missing = 1 - with_padding_acquired(y)[0].acquired_share[:, 0]
    if not missing.any():
        return example

    columns = y.mask.flatten(0, -2).any(0)
    samples = y.kspace[..., columns]
    is_acquired = rss(samples) > 0
    radius = grid_radius(y.image_shape, samples.device)[:, columns]
    radii = radius.expand_as(is_acquired)[is_acquired]
    outer = radii.topk(math.ceil(OUTER_SHARE * len(radii)), sorted=False).indices
    whitening = torch.eye(count).to(samples)
    if "whiten" in pipeline.shortcuts:
        whitening = _whitening(y, samples, _noise_covariance(y, samples, radius, sample.covariance))
    white = coils.mix(samples, whitening)
    mean_power = rss(samples.flatten(), 0).square() / y.kspace[0, 0].numel()
    for kept in (kept for kept in COUNTS if kept < count):
        matrix = coils.compression_matrix(white, kept, "geometric" if y.has_line_mask else "svd")
        mixing = matrix @ whitening
        unmixing = torch.linalg.solve(whitening, matrix.mH)
        rest = samples - coils.mix(samples, unmixing @ mixing)
        if _is_noise(_zero_filled(rest, columns), mean_power):
            break
    else:
        return example

    assert y.window is not None
    remainder = Remainder(
        unmixing=unmixing.expand(1, y.image_shape[0], -1, -1),
        lines=ifftc(rest, (READOUT,)),
        columns=columns,
        noise_power=missing * rss(rest)[is_acquired].square()[outer].mean(),
        first_row=y.window[0].start,
    )
    virtual = stages.mix_coils(derived(y, kspace=samples), mixing)
    y = derived(virtual, kspace=_zero_filled(virtual.kspace, columns))
    return replace(example, y=y, mixing=mixing, restore=remainder.restore)


def _is_noise(rest: Tensor, mean_power: Tensor) -> bool:
    """Whether this k-space shows nothing in any region. In a total, what a small region has lost would not count."""
    power = rss(ifftc(rest)).square().mean(1)
    counts = [min(max(size // REGION, 1), MOST_REGIONS) for size in power.shape[-2:]]
    regions = F.adaptive_avg_pool2d(power, (counts[0], counts[1])).flatten()
    return bool(regions.max() <= UNEVEN * regions.quantile(QUIET) + ROUNDING * mean_power)


def _zero_filled(lines: Tensor, columns: Tensor) -> Tensor:
    filled = lines.new_zeros(*lines.shape[:-1], len(columns))
    filled[..., columns] = lines
    return filled


def _noise_covariance(y: Measurement, samples: Tensor, radius: Tensor, of_noise_scan: Tensor | None) -> Tensor:
    """Without a noise scan, a coil's noise is that part of its outer samples which the other coils do not predict.

    Unwhitened, the noise of a few bad coils would crowd the faint signals out of the virtual ones.
    """
    if of_noise_scan is None or not of_noise_scan.isfinite().all():
        precision = torch.linalg.pinv(outer_covariance(samples, radius)[0][0], hermitian=True).diagonal()
        return torch.where(precision.real > 0, 1 / precision, 0).diag()
    assert y.scale is not None
    return of_noise_scan[0] / y.scale.double().square()


def _whitening(y: Measurement, samples: Tensor, covariance: Tensor) -> Tensor:
    """It whitens in part, and keeps the energy of the data.

    Full whitening would raise the faintest combinations of coils, in which a clean scan holds what no map explains.
    """
    count = len(covariance)
    norm = rss(samples.flatten(), 0)
    image_power = norm.square() / y.kspace[0, 0].numel()
    ridge = (covariance.diagonal().real.sum() + MODEL_ERROR**2 * image_power) / count
    matrix = coils.whitening_matrix(covariance + ridge * torch.eye(count).to(covariance))
    return matrix * norm / rss(coils.mix(samples, matrix).flatten(), 0)


def with_maps_of_volume(example: Example, needs: Needs) -> Example:
    """Under a 3-D trajectory nothing folds over, so one set will do. Its calibration data is the centre alone."""
    y = example.y
    if not needs.shortcuts or not isinstance(y.encoding, NonCartesian3D):
        return example
    y = derived(y, calibration=y.encoding.central_planes(coil_images_of(y)))
    return replace(example, y=espirit_maps(y, partial(coils.espirit, soft=True, grid=VOLUME_GRID)))


def with_fewer_rows(example: Example, pipeline: Pipeline, needs: Needs) -> Example:
    """Only once the maps are known, since those from a part of the rows are wrong at its ends."""
    y = example.y
    if not needs.shortcuts or "remove_oversampling" not in pipeline.shortcuts or y.maps is None or not y.has_line_mask:
        return example
    assert y.window is not None
    rows = slice(max(y.window[0].start - MARGIN, 0), min(y.window[0].stop + MARGIN, y.image_shape[0]))
    return example if rows == slice(0, y.image_shape[0]) else replace(example, y=stages.rows(y, rows))
