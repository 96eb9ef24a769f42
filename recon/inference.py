"""Runs a model over whole volumes: for validation, for tests, for `recon reconstruct` and from Python."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice

import torch
from torch import Tensor, nn

from recon.adaptation import adapt
from recon.coils import mix_maps
from recon.cropping import centre_crop
from recon.datasets.dataset import Dataset
from recon.datasets.examples import make_example
from recon.errors import ReconError, about, suggest
from recon.loader import Index, reading, to_device
from recon.models.base import needs_of
from recon.models.views import with_views
from recon.phase import CoilWeights
from recon.physics import Measurement, fftc, nonzero, rss
from recon.pipeline import non_finite, predict, random_state, seed_everything
from recon.stopping import Interrupted, StopRequest, waiting
from recon.structures import (
    UNCERTAINTY,
    Estimate,
    Example,
    Needs,
    Pipeline,
    Reconstruction,
    Sample,
    Volume,
    derive_seed,
)

CPU = torch.device("cpu")
NAMED_IMAGES = ("image", "complex", "phase", "zero_filled", "target", "mask", "iterates", "kspace")
SHOWN_COILS = 4
LOG_FLOOR = 1e-4  # This keeps the logarithm of k-space finite where it is zero.


@dataclass(frozen=True)
class Reconstructor:
    model: nn.Module
    pipeline: Pipeline
    device: torch.device
    batch_size: int = 1
    workers: int = 0
    stop: StopRequest | None = None
    seed: int | None = None  # What a model draws then depends on this and the slice alone. None leaves it to chance.
    keep: Sequence[str] = ()  # The named images to keep of every slice, besides the image and any uncertainty.
    show: Sequence[str] = ()  # Those to keep of the centre slice, besides its mask and its maps.
    home: torch.device = CPU  # Where the kept images go.

    def as_acquired(self, volume: Volume) -> Reconstruction:
        (result,) = self.volumes(acquired_dataset(volume, self.pipeline, needs_of(self.model)), [0])
        return result

    def volumes(self, dataset: Dataset, places: Sequence[int]) -> Generator[Reconstruction, None, None]:
        """Yields the volumes at these places of a data set. On a request to stop it ends early, between batches."""
        plans = [self._batches(place, dataset.volumes[place]) for place in places]
        batches = [batch for plan in plans for batch in plan]
        with (
            _evaluating(self.model),
            reading(dataset.evaluation_sample, dataset.volumes, batches, self.workers, self.device) as loaded,
        ):
            for place, plan in zip(places, plans, strict=True):
                result = self._volume(dataset, dataset.volumes[place], islice(loaded, len(plan)))
                if result is None:
                    return
                yield result

    def _batches(self, place: int, volume: Volume) -> list[list[Index]]:
        slices = [(place, index) for index in range(volume.slices)]
        return [slices[start : start + self.batch_size] for start in range(0, volume.slices, self.batch_size)]

    def _volume(self, dataset: Dataset, volume: Volume, batches: Iterator[list[Sample]]) -> Reconstruction | None:
        result = Reconstruction(volume)
        model = self.model
        if self.pipeline.adapt_steps:
            self._seed(volume, "adaptation")
            with suppress(Interrupted), waiting():
                model, result.adapted_steps = adapt(model, dataset, volume, self.pipeline, self.device, self.stop)
        weights = CoilWeights(volume) if {"complex", "phase"} & set(self.keep) else None
        model = with_views(model, self.pipeline, with_phase=bool(weights) or "kspace" in self.keep)
        add = partial(self._add_seeded, result, model, weights)

        done = 0
        is_random = False
        for batch in batches:
            for _, alike in groupby(batch, Sample.layout):
                if self.stop:
                    return None
                samples = list(alike)
                if not is_random:
                    is_random = add(samples, first=done) and len(samples) > 1
                # In a batch, what one slice draws would depend on the others. So such a model takes one at a time.
                for offset, sample in enumerate(samples if is_random else ()):
                    add([sample], first=done + offset)
                done += len(samples)
        return result if done == volume.slices else None

    def _seed(self, volume: Volume, purpose: int | str) -> None:
        if self.seed is not None:
            seed_everything(derive_seed(self.seed, volume.name, purpose))

    def _add_seeded(
        self, result: Reconstruction, model: nn.Module, weights: CoilWeights | None, samples: list[Sample], first: int
    ) -> bool:
        """Returns whether the model drew seeded random numbers."""
        self._seed(result.volume, first)
        before = random_state(self.device)
        self._add_slices(result, model, weights, to_device(samples, self.device), first)
        return self.seed is not None and random_state(self.device) != before

    @torch.no_grad()
    def _add_slices(
        self, result: Reconstruction, model: nn.Module, weights: CoilWeights | None, sample: Sample, first: int
    ) -> None:
        """Reconstructs consecutive slices of a volume."""
        with about(sample.labels[0]):
            example, estimate = predict(model, sample, self.pipeline)
            output = _Output(sample=sample, example=example, estimate=estimate, pipeline=self.pipeline)
            if weights:
                own = [weights.of_slice(first + offset) for offset in range(len(sample.labels))]
                output = replace(output, coil_weights=torch.stack(own).to(self.device))
            uncertainty = [UNCERTAINTY] if UNCERTAINTY in estimate.extras else []
            images = output.images(["image", *uncertainty, *self.keep])
        _check_finite(images["image"], example, sample.labels, self.pipeline.precision_on(self.device))

        result.scored = example.scored
        for name, part in images.items():
            if name not in result.images:
                result.images[name] = part.new_empty(result.volume.slices, *part.shape[1:], device=self.home)
            result.images[name][first : first + len(part)] = part

        middle = result.volume.slices // 2 - first
        if 0 <= middle < len(sample.labels):
            result.pictures = output.pictures(self.show, middle)
            result.acceleration = _acceleration(example.y, sample.mask, middle, result.volume)


def acquired_dataset(volume: Volume, pipeline: Pipeline, needs: Needs) -> Dataset:
    """All that was acquired of a volume, with no mask of ours."""
    volumes = [replace(volume, undersampled=True)]
    return Dataset(volumes, masking=None, needs=needs, calibration=pipeline.calibration)


@dataclass(frozen=True)
class _Output:
    """What a model made of a batch, from which the named images come."""

    sample: Sample
    example: Example
    estimate: Estimate
    pipeline: Pipeline
    coil_weights: Tensor | None = None  # [batch, coil, 1 or time, readout, phase], which the whole volume shares

    def images(self, names: Sequence[str]) -> dict[str, Tensor]:
        """[batch, time, rows, columns] by name. `iterates` gives several, and `target` none where there is none."""
        return {key: x for name in dict.fromkeys(names) for key, x in self._named(name).items()}

    def pictures(self, names: Sequence[str], index: int) -> dict[str, Tensor]:
        """The first frame of one sample on the CPU, with its mask and a few of its maps."""
        y = self.example.y
        estimate = self.estimate
        images = self.images(["mask"])
        for name in names:
            if name in estimate.extras:
                images[name] = y.crop(estimate.extras[name])
            elif name != "phase" or estimate.has_phase:
                with about("VAL.IMAGES"):
                    images |= self._named(name)
        pictures = {name: x[index, 0].abs() if x.is_complex() else x[index, 0] for name, x in images.items()}
        maps = y.maps if estimate.maps is None else estimate.maps
        if maps is not None:
            pictures["maps"] = y.crop(maps[index, 0, :SHOWN_COILS])[:, 0].abs()
        return {name: x.to(CPU, torch.float32, copy=True) for name, x in pictures.items()}

    def _named(self, name: str) -> dict[str, Tensor]:
        y = self.example.y
        estimate = self.estimate

        def as_image(x: Tensor) -> Tensor:
            return y.unscale(y.crop(x))

        match name:
            case "image":
                return {name: as_image(estimate.magnitude())}
            case "zero_filled":
                return {name: self._zero_filled()}
            case "target":
                return {} if self.example.target is None else {name: self.example.target}
            case "mask":
                return {name: self._mask()}
            case _ if name in estimate.extras:
                extra = estimate.extras[name]
                return {name: as_image(extra) if name == UNCERTAINTY else y.crop(extra).float()}
            case "complex":
                return {name: y.unscale(self._complex())}
            case "phase":
                return {name: self._complex().angle()}
            case "iterates":
                return {f"iterate_{t + 1}": as_image(estimate.magnitude(t)) for t in range(len(estimate.iterates))}
            case "kspace":
                kspace = fftc(estimate.iterates[-1]) if estimate.kspace is None else estimate.kspace
                return {name: (rss(kspace) + LOG_FLOOR).log()}
        raise ReconError(f"the model has no {name!r}; {suggest(name, [*NAMED_IMAGES, *estimate.extras])}")

    def _complex(self) -> Tensor:
        """The cropped, coil-combined image."""
        y = self.example.y
        if self.coil_weights is None:
            return y.crop(self.estimate.image(y))
        weights = self.coil_weights
        if self.example.mixing is not None:
            weights = mix_maps(weights[:, None], self.example.mixing)[:, 0]
        combined = (centre_crop(weights, self.sample.crop).conj() * y.crop(self.estimate.coil_images(y))).sum(1)
        return y.crop(self.estimate.magnitude()) * nonzero(combined.sgn())

    def _mask(self) -> Tensor:
        """It has the size of k-space, not of the image."""
        sample = self.sample
        frames = sample.kspace.shape[2]
        encoding = self.example.y.non_cartesian
        mask = (encoding.visited_cells() if encoding else sample.mask[:, 0]).expand(-1, frames, *sample.grid)
        return mask.narrow(1, frames // 2, 1) if sample.neighbours else mask

    def _zero_filled(self) -> Tensor:
        """The baseline has all the coils and no filled centre, so that it is the same beside every model."""
        y = self.example.y
        if y.kspace.shape[1] < self.sample.kspace.shape[1] or self.sample.calibration is not None:
            y = make_example(self.sample, replace(self.pipeline, compress=0), Needs(input="kspace")).y
        return y.unscale(y.crop(rss(y.coil_images)))


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each module has the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _check_finite(images: Tensor, example: Example, labels: Sequence[str], precision: str) -> None:
    flags = torch.stack([example.finite, images.isfinite().flatten(1).all(1)], 1).tolist()
    for label, (data_is_finite, image_is_finite) in zip(labels, flags, strict=True):
        if not data_is_finite or not image_is_finite:
            raise non_finite(label, data_is_finite, "the model's output", precision)


def _acceleration(y: Measurement, masks: Tensor, index: int, volume: Volume) -> float:
    """Off the grid, samples that crowd count as the one cell of k-space that they stand for."""
    if y.non_cartesian:
        return 1 / y.acquired_share[index].mean().item()
    mask = masks[index]
    if volume.columns:  # Zero padding does not count.
        mask = mask[..., slice(*volume.columns)]
    return 1 / mask.double().mean().item()
