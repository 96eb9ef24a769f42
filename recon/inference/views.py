"""Runs a model on several views of a scan, and blends the results. Every view keeps the scan's own samples."""

import cmath
import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from recon import stages
from recon.errors import ReconError
from recon.inference.trust.calibration import Calibrated
from recon.inference.trust.resampling import WithError
from recon.models.extended import Extended
from recon.models.wrapper import Wrapper
from recon.physics import Measurement, fftc
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PHASE, PLANE, READOUT, flipped_kspace, mirrored
from recon.physics.measurement import derived, in_frames
from recon.structures import Estimate, Pipeline
from recon.structures.names import ERROR, UNCALIBRATED_ERROR, UNCERTAINTY

FLIPS = ((), (PHASE,), (READOUT,), PLANE)  # The axes that each augmented view flips. The first is the scan as it is.


def with_views(model: nn.Module, pipeline: Pipeline, with_phase: bool = False) -> nn.Module:
    if isinstance(model, Extended):  # Its heads read the blended image.
        return model.around(with_views(model.wrapped, pipeline, with_phase))
    model = Calibrated(model, pipeline.error_gain)
    model = WithError(model) if pipeline.estimate_error else model
    has_one_view = pipeline.windows == pipeline.strips == 1 and not pipeline.augment
    return model if has_one_view else Ensemble(model, pipeline, with_phase)


class Ensemble(Wrapper):
    """A model run on the windows of time, the strips of rows and the flips that a pipeline asks for.

    Magnitudes and their errors are blended. `with_phase` also blends the coil images of the unflipped scan, which give
    the phase.
    """

    def __init__(self, wrapped: nn.Module, pipeline: Pipeline, with_phase: bool = False) -> None:
        super().__init__(wrapped)
        self.pipeline = pipeline
        self.with_phase = with_phase

    def forward(self, y: Measurement) -> Estimate:
        plain = self._blend(y, self.with_phase)
        if not self.pipeline.augment:
            return plain
        images = [plain.magnitude()]
        for number, dims in enumerate(FLIPS[1:], 1):
            view = self._blend(flipped(y, dims, angle=number * math.pi / 2), with_phase=False)
            images.append(view.magnitude().flip(dims))
        views = torch.stack(images)
        return replace(plain, iterates=(views.mean(0)[:, None],), extras={**plain.extras, UNCERTAINTY: views.std(0)})

    def _blend(self, y: Measurement, with_phase: bool) -> Estimate:
        """The magnitude from all windows and strips, with any error, and if asked the k-space."""
        shape = (*y.kspace.shape[:2], y.frames, *y.image_shape)
        image = y.kspace.real.new_zeros(shape[0], *shape[2:])
        total_weight = torch.zeros_like(image)
        extras: dict[str, Tensor] = {}
        coil_images = y.kspace.new_zeros(shape) if with_phase else None
        for (frames, in_time), (rows, in_space) in itertools.product(self._windows(y), self._strips(y)):
            part = _part(y, frames, rows)
            estimate = self.wrapped(part)
            weight = torch.outer(in_time, in_space)[..., None].to(image.device)
            if self.pipeline.blend == "max":
                view = torch.where(weight > 0, estimate.magnitude(), 0)
                image[:, frames, rows] = image[:, frames, rows].maximum(view)
            else:
                image[:, frames, rows] += estimate.magnitude() * weight
            total_weight[:, frames, rows] += weight
            for name in estimate.extras.keys() & {ERROR, UNCALIBRATED_ERROR}:
                extras.setdefault(name, torch.zeros_like(image))[:, frames, rows] += estimate.extras[name] * weight
            if coil_images is not None:
                coil_images[:, :, frames, rows] += estimate.coil_images(part) * weight

        total_weight = nonzero(total_weight)
        image = image if self.pipeline.blend == "max" else image / total_weight
        kspace = None if coil_images is None else fftc(coil_images / total_weight[:, None])
        return Estimate((image[:, None],), kspace, extras={name: x / total_weight for name, x in extras.items()})

    def _windows(self, y: Measurement) -> list[tuple[slice, Tensor]]:
        frames = y.frames
        count = 1 if y.neighbours or y.is_slab else self.pipeline.windows
        return spans(slice(0, frames), frames, count, self.pipeline.overlap_frames)

    def _strips(self, y: Measurement) -> list[tuple[slice, Tensor]]:
        rows = y.image_shape[READOUT]
        count = self.pipeline.strips
        if count > 1 and not y.has_line_mask:
            if "strips" not in self.pipeline.inherited:
                raise ReconError("strips (TEST.NUM_SPATIAL_CROPS) need a line mask, for only then are rows independent")
            count = 1
        return spans(y.window[0] if y.window else slice(0, rows), rows, count, self.pipeline.overlap_rows)


def spans(wanted: slice, size: int, count: int, margin: int) -> list[tuple[slice, Tensor]]:
    """`count` equal parts of `wanted`, each grown by `margin`, with weights that fade in across each inner border.

    The outer half of a margin has no weight, so a model that reaches no further gives the result of the whole.
    """
    length = wanted.stop - wanted.start
    count = min(count, length)
    if count == 1:
        return [(slice(0, size), torch.ones(size))]
    borders = [wanted.start + length * part // count for part in range(count + 1)]
    parts = []
    for low, high in itertools.pairwise(borders):
        span = slice(max(low - margin, 0), min(high + margin, size))
        centres = torch.arange(span.start, span.stop) + 0.5
        fade_in_at = low if low > wanted.start else -math.inf
        fade_out_at = high if high < wanted.stop else math.inf
        depth = torch.minimum(centres - fade_in_at, fade_out_at - centres)
        parts.append((span, (depth / max(margin, 1) + 0.5).clamp(0, 1)))
    return parts


def _part(y: Measurement, frames: slice, rows: slice) -> Measurement:
    if frames != slice(0, y.frames):
        y = in_frames(y, lambda x: x[..., frames, :, :])
    return y if rows == slice(0, y.image_shape[READOUT]) else stages.rows(y, rows)


def flipped(y: Measurement, dims: tuple[int, ...], angle: float) -> Measurement:
    """What the scanner would have measured with the body and the coils flipped, and with another global phase."""
    phase = cmath.exp(1j * angle)
    encoding, kspace, mask = y.encoding, y.kspace, y.mask
    calibration = y.calibration
    window = list(y.window or ())
    for dim in dims:
        encoding, kspace, mask = encoding.flipped(kspace, mask, dim)
        calibration = None if calibration is None else flipped_kspace(calibration, dim)
        if window:
            size = y.image_shape[dim]
            window[dim] = slice(size - window[dim].stop, size - window[dim].start)
    return derived(
        y,
        kspace=kspace * phase,
        encoding=encoding,
        mask=mask,
        calibration=None if calibration is None else calibration * phase,
        maps=None if y.maps is None else y.maps.flip(dims) * phase,
        window=tuple(window) or None,
        padding=mirrored(y.padding, PHASE) if y.padding is not None and PHASE in dims else y.padding,
    )
