"""Runs a model over whole volumes: for validation, for tests, and for plain reconstruction."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor, nn

from recon.datasets.dataset import Dataset
from recon.datasets.examples import make_example
from recon.errors import ReconError, suggest
from recon.loader import reading, to_device
from recon.models.base import adjacent, needs, preprocessing_of
from recon.physics import Measurement, fftc, rss
from recon.stopping import StopRequest
from recon.structures import UNCERTAINTY, Estimate, Example, Reconstruction, Sample, Volume

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    return torch.autocast(device.type, HALF_TYPES[precision]) if precision in HALF_TYPES else nullcontext()


def predict(model: nn.Module, sample: Sample, precision: str, with_kspace: bool = False) -> tuple[Example, Estimate]:
    example = make_example(sample, preprocessing_of(model), needs(model), with_kspace)
    with autocast(sample.kspace.device, precision):
        estimate = model(example.y)
    shape = example.y.kspace.shape
    if not isinstance(estimate, Estimate) or not isinstance(estimate.iterates, tuple | list) or not estimate.iterates:
        raise ReconError(f"{type(model).__name__}.forward must return Estimate((image, ...))")
    if (found := estimate.iterates[-1].shape)[2:] != shape[2:] or found[0] != shape[0]:
        wanted = (shape[0], 1, *shape[2:])
        raise ReconError(f"{type(model).__name__} returned an image of shape {tuple(found)}; expected {wanted}")
    return example, estimate


def non_finite(label: str, data_is_finite: bool, what: str) -> ReconError:
    if data_is_finite:
        return ReconError(f"{label}: {what} is not finite, though the data is")
    return ReconError(f"{label}: the data holds NaN or infinity; repair the file or leave it out")


def _extra(name: str, estimate: Estimate, y: Measurement) -> dict[str, Tensor]:
    """Real [batch, time, rows, columns] images of what a model made."""
    result = estimate.iterates[-1]
    if name in estimate.extras:
        return {name: y.crop(estimate.extras[name])}
    if name == "iterates":
        return {f"iterate_{t + 1}": y.crop(estimate.magnitude(t)) for t in range(len(estimate.iterates))}
    if name == "phase":
        return {name: y.crop(result[:, 0].angle())}
    if name == "kspace":
        return {name: (rss(fftc(result) if estimate.kspace is None else estimate.kspace) + 1e-4).log()}
    raise ReconError(
        f"VAL.IMAGES: the model has no {name!r}; {suggest(name, ['iterates', 'phase', 'kspace', *estimate.extras])}"
    )


@dataclass(frozen=True)
class Reconstructor:
    model: nn.Module
    device: torch.device
    precision: str = "fp32"
    batch_size: int = 1
    workers: int = 0
    stop: StopRequest | None = None
    extras: Sequence[str] = ()  # the names of further images to keep

    def volumes(self, dataset: Dataset, places: Sequence[int]) -> Generator[Reconstruction, None, None]:
        """Yields each of these volumes as it ends. On a request to stop it ends early, between batches."""
        batches = [
            [(place, index) for index in range(start, min(start + self.batch_size, dataset.volumes[place].slices))]
            for place in places
            for start in range(0, dataset.volumes[place].slices, self.batch_size)
        ]
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with reading(dataset.evaluation_sample, dataset.volumes, batches, self.workers, self.device) as loaded:
                result = None
                for batch, samples in zip(batches, loaded, strict=True):
                    volume, start = dataset.volumes[batch[0][0]], batch[0][1]
                    for _, alike in groupby(samples, Sample.layout):
                        if self.stop:
                            return
                        group = list(alike)
                        result = self._add(result, volume, group, list(range(start, start + len(group))))
                        start += len(group)
                    if result and batch[-1][1] == volume.slices - 1:
                        yield result
                        result = None
        finally:
            for module, mode in modes:
                module.training = mode

    def acquired(self, volume: Volume) -> Dataset:
        """All that was acquired, with no mask of ours and no target."""
        rule, needs_calibration = preprocessing_of(self.model).calibration, needs(self.model) != "kspace"
        return Dataset([replace(volume, undersampled=True)], None, rule, needs_calibration, None, adjacent(self.model))

    def as_acquired(self, volume: Volume) -> Reconstruction:
        (result,) = self.volumes(self.acquired(volume), [0])
        return result

    @torch.no_grad()
    def _add(
        self, result: Reconstruction | None, volume: Volume, group: list[Sample], slices: list[int]
    ) -> Reconstruction:
        sample = to_device(group, self.device)
        try:
            example, estimate = predict(self.model, sample, self.precision)
        except ReconError as error:
            raise ReconError(f"{sample.labels[0]}: {error}") from None
        y = example.y
        image, zero_filled = ((y.crop(x) * example.scale).cpu() for x in (estimate.magnitude(), rss(y.coil_images)))
        for label, is_finite, plane in zip(sample.labels, example.finite.tolist(), image, strict=True):
            if not is_finite or not plane.isfinite().all():
                raise non_finite(label, is_finite, "the model's output")

        def whole(part: Tensor) -> Tensor:
            return torch.empty(volume.slices, *part.shape[1:])

        if result is None:
            target = None if example.target is None else whole(example.target)
            result = Reconstruction(volume, whole(image), whole(image), target, example.scored)
        result.image[slices], result.zero_filled[slices] = image, zero_filled
        if result.target is not None and example.target is not None:
            result.target[slices] = example.target.cpu()
        if UNCERTAINTY in estimate.extras:
            result.uncertainty = whole(image) if result.uncertainty is None else result.uncertainty
            result.uncertainty[slices] = (y.crop(estimate.extras[UNCERTAINTY]) * example.scale).cpu()
        if volume.slices // 2 in slices:
            middle = slices.index(volume.slices // 2)
            result.mask = sample.mask[middle, 0, 0].expand(sample.grid).to("cpu", copy=True)
            result.acceleration = 1 / sample.mask[middle, ..., slice(*volume.columns or (None,))].double().mean().item()
            maps = y.maps if estimate.maps is None else estimate.maps
            result.maps = None if maps is None else y.crop(maps[middle, 0, :4])[:, 0].abs().cpu()
            for name in self.extras:
                result.extras |= {key: x[middle, 0].float().cpu() for key, x in _extra(name, estimate, y).items()}
        return result
