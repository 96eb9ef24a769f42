"""Runs a model over whole volumes: for validation, for tests, for `recon reconstruct` and from Python."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from statistics import fmean

import torch
from fvcore.common.timer import Timer
from torch import Tensor, nn

from recon.datasets.dataset import Dataset
from recon.datasets.series import Series
from recon.datasets.slabs import grouped
from recon.errors import about
from recon.hardware.devices import CPU
from recon.inference.adaptation import adapt
from recon.inference.frames import Part, is_streamed, parts_of, sample_to_take_apart
from recon.inference.named_images import Output
from recon.inference.phase import CoilWeights
from recon.inference.pipeline import autocast, non_finite, predict, random_state, seed_everything
from recon.inference.trust.probes import Repeatable, probed
from recon.inference.views import with_views
from recon.loader import Index, reading, to_device
from recon.metrics.expected import of_poor_quality
from recon.models.base import needs_of
from recon.models.extended import Extended, sampler_of
from recon.options import APART
from recon.physics import Measurement
from recon.physics.cropping import centre, cut
from recon.runtime.digests import derive_seed
from recon.runtime.progress import progress
from recon.runtime.stopping import Interrupted, StopRequest, waiting
from recon.runtime.team import Team
from recon.stages.shortcuts import may_compress
from recon.structures import Example, Needs, Pipeline, Reconstruction, Sample, Volume


@dataclass(frozen=True)
class Work:
    """A volume that is under way."""

    series: Series
    result: Reconstruction
    model: nn.Module  # with its views, and adapted to the volume
    bare: nn.Module  # the same, without any further reconstructions for its error
    weights: CoilWeights | None  # for its phase, if that is to be kept
    advance: Callable[[int], None]  # shows that this many more images are done


@dataclass(frozen=True)
class Reconstructor:
    model: nn.Module
    pipeline: Pipeline
    device: torch.device
    batch_size: int = 1
    workers: int = 0
    stop: StopRequest | None = None
    seed: int | None = None  # What a model draws then depends on this and the slice alone. None leaves it to chance.
    keep: Sequence[str] = ()  # The named images to keep of every slice, besides the image and its error.
    show: Sequence[str] = ()  # Those to keep of the centre slice, besides its mask and its maps.
    keeps_outputs: bool = False  # Whether to keep the model's outputs and the labels too, for their scores.
    home: torch.device = CPU  # Where the kept images go.
    team: Team = field(default_factory=Team)  # Its ranks share each volume's slices. Only its leader gets the images.

    def as_acquired(self, volume: Volume) -> Reconstruction:
        (result,) = self.volumes(acquired_dataset(volume, self.pipeline, needs_of(self.model)), [0])
        return result

    def volumes(self, dataset: Dataset, places: Sequence[int]) -> Generator[Reconstruction, None, None]:
        """Yields the volumes at these places of a data set. On a request to stop it ends early, between batches."""
        all_series = [grouped(dataset.volumes[place], self.pipeline, self._needs, dataset.masking) for place in places]
        needs = replace(dataset.needs, frame_by_frame=self._needs.frame_by_frame)
        dataset = replace(with_sampler(dataset, self.model), volumes=[each.volume for each in all_series], needs=needs)
        plans = [self._batches(place, volume) for place, volume in enumerate(dataset.volumes)]
        batches = [batch for plan in plans for batch in plan]
        read = partial(sample_to_take_apart, dataset)
        with _evaluating(self.model), reading(read, dataset.volumes, batches, self.workers, self.device) as loaded:
            for series, plan in zip(all_series, plans, strict=True):
                result = self._volume(dataset, series, islice(loaded, len(plan)))
                if result is None:
                    return
                yield series.taken_apart(result)

    @property
    def _needs(self) -> Needs:
        needs = needs_of(self.model)
        return replace(needs, frame_by_frame=True) if self.pipeline.joint == APART else needs

    @property
    def _asked(self) -> Pipeline:
        return self.pipeline.giving(self.keep)

    def _batches(self, place: int, volume: Volume) -> list[list[Index]]:
        slices = [(place, index) for index in self.team.share(volume.slices)]
        size = 1 if self._may_compress(volume) or is_streamed(volume, self._needs) else self.batch_size
        return [slices[start : start + size] for start in range(0, len(slices), size)]

    def _may_compress(self, volume: Volume) -> bool:
        return may_compress(self.pipeline, needs_of(self.model), volume.coils)

    def _volume(self, dataset: Dataset, series: Series, batches: Iterator[list[Sample]]) -> Reconstruction | None:
        volume = series.volume
        result = Reconstruction(volume, window=centre(volume.plane, dataset.crop or volume.crop))
        result.classes = dataset.needs.classes
        model = self.model
        if self.pipeline.adapt_steps:
            self._seed(volume, "adaptation")
            with suppress(Interrupted), waiting(), _timed(result):
                model, result.adapted_steps = adapt(model, dataset, volume, self.pipeline, self.device, self.stop)
        weights = CoilWeights(series.source) if {"complex", "phase"} & set(self.keep) else None
        with_phase = bool(weights or self._asked.diameters) or "kspace" in self.keep or self._may_compress(volume)
        bare = with_views(model, replace(self.pipeline, estimate_error=False), with_phase)
        model = with_views(model, self.pipeline, with_phase)
        with progress(volume.name, volume.slices * volume.frames, "image") as advance:
            add = partial(self._add_seeded, Work(series, result, model, bare, weights, advance))
            if not self._add_all(add, batches, self.team.share(volume.slices)):
                return None
        self._collect(result)
        if self.team.leads:
            result.volume = volume.with_warning(*of_poor_quality(result))
        return result

    def _add_all(self, add: Callable[..., bool], batches: Iterator[list[Sample]], slices: range) -> bool:
        """Returns whether it got to the end."""
        done = slices.start
        is_random = False
        for batch in batches:
            for _, alike in groupby(batch, Sample.layout):
                if self.stop:
                    return False
                samples = list(alike)
                if not is_random:
                    is_random = add(samples, first=done) and len(samples) > 1
                # In a batch, what one slice draws would depend on the others. So such a model takes one at a time.
                for offset, sample in enumerate(samples if is_random else ()):
                    add([sample], first=done + offset)
                done += len(samples)
        return done == slices.stop

    def _collect(self, result: Reconstruction) -> None:
        """Gives the leader the slices of the other ranks."""
        share = self.team.share(result.volume.slices)
        own = slice(share.start, share.stop)
        images = {} if self.team.leads else {name: x[own].clone() for name, x in result.images.items()}
        for slices, parts, acceleration in self.team.collect((own, images, result.acceleration)):
            result.acceleration = max(result.acceleration, acceleration)
            for name, part in parts.items():
                result.images[name][slices] = part

    def _seed(self, volume: Volume, purpose: int | str) -> None:
        if self.seed is not None:
            seed_everything(derive_seed(self.seed, volume.name, purpose))

    def _add_seeded(self, work: Work, samples: list[Sample], first: int) -> bool:
        """Returns whether the model drew seeded random numbers."""
        self._seed(work.result.volume, first)
        before = random_state(self.device)
        with _timed(work.result):  # It ends by looking at the images, and so waits for the device.
            self._add_slices(work, to_device(samples, self.device), first)
        return self.seed is not None and random_state(self.device) != before

    @torch.no_grad()
    def _add_slices(self, work: Work, sample: Sample, first: int) -> None:
        """Reconstructs consecutive slices of a volume."""
        result, model, weights = work.result, work.model, work.weights
        count = len(sample.labels)
        coil_weights = None
        if weights:
            groups = work.series.slices[first : first + count].tolist()
            coil_weights = torch.stack(list(map(weights.of_slices, groups))).to(self.device)
        central_slice, central_frame = work.series.centre
        middle = central_slice - first
        shares = []
        for part in parts_of(sample, self._needs, result.volume, first):
            output = self._output(work, part.sample, _of_frames(coil_weights, part))
            self._keep(result, model, output, slices=slice(first, first + count), part=part)
            if 0 <= middle < count:
                shares.append(_acquired_share(output.example.y, part.sample.mask, middle, result.volume))
                result.acceleration = 1 / fmean(shares)
                if not part.frames.start:
                    result.pictures = output.pictures(self.show, middle, central_frame)
            work.advance(self.team.size * count * len(range(result.volume.frames)[part.frames]))

    def _output(self, work: Work, sample: Sample, coil_weights: Tensor | None) -> Output:
        with about(sample.labels[0]):
            repeated = Repeatable(work.bare, self.device)
            example, estimate = predict(work.model, sample, self.pipeline)
            maps = probed(repeated, sample, example, estimate, self._asked)
        return Output(sample, example, estimate, self.pipeline, coil_weights, list(needs_of(work.model).classes), maps)

    def _keep(self, result: Reconstruction, model: nn.Module, output: Output, slices: slice, part: Part) -> None:
        labels = output.sample.labels
        volume = result.volume
        example = output.example
        outputs = output.estimate.outputs
        with about(labels[0]):
            images = output.images([*output.always_kept, *self.keep])
        for name in output.always_kept:
            _check_finite(outputs.get(name, images[name]), example, labels, self.pipeline.precision_on(self.device))
        result.scored = example.scored

        def add(whole: dict[str, Tensor], parts: Mapping[str, Tensor]) -> None:
            for name, x in parts.items():
                if name not in whole:
                    count = volume.frames if part.frames.stop else x.shape[1]
                    whole[name] = x.new_empty(volume.slices, count, *x.shape[2:], device=self.home)
                whole[name][slices, part.frames] = x if x.shape[1] == 1 else x[:, part.kept]

        add(result.images, images)
        if self.keeps_outputs:
            add(result.outputs, {name: x for name, x in outputs.items() if x.shape[:2] == images["image"].shape[:2]})
            add(result.targets, example.targets)
        if self.keeps_outputs and isinstance(model, Extended) and example.target is not None:
            with autocast(self.device, self.pipeline):
                add(result.fully_sampled_outputs, model.read(_with_target(images["image"], example)))


def _with_target(image: Tensor, example: Example) -> Tensor:
    """A stored target may be smaller than the image, which then stays around it."""
    image = image.clone()
    cut(image, example.scored)[:] = example.target  # type: ignore[assignment]
    return image


def with_sampler(dataset: Dataset, model: nn.Module) -> Dataset:
    """A data set that has the model's sampler choose its learned masks, as that is now."""
    sampler = sampler_of(model)
    if sampler is None or dataset.masking is None or not dataset.masking.is_learned:
        return dataset
    return replace(dataset, sampler=copy.deepcopy(sampler).cpu().eval().requires_grad_(False))


@contextmanager
def _timed(result: Reconstruction) -> Iterator[None]:
    timer = Timer()
    yield
    result.seconds += timer.seconds()


def _of_frames(x: Tensor | None, part: Part) -> Tensor | None:
    if x is None or x.shape[-3] == 1 or part.sample.is_slab:
        return x
    return x.narrow(-3, (part.frames.start or 0) - (part.kept.start or 0), part.sample.kspace.shape[2])


def acquired_dataset(volume: Volume, pipeline: Pipeline, needs: Needs) -> Dataset:
    """All that was acquired of a volume, with no mask of ours."""
    volumes = [volume.with_sampling(undersampled=True)]
    return Dataset(volumes, masking=None, needs=needs, calibration=pipeline.calibration)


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


def _acquired_share(y: Measurement, masks: Tensor, index: int, volume: Volume) -> float:
    """Zero padding does not count."""
    if y.encoding.has_shots:
        return y.acquired_share[index].mean().item()
    return masks[index, ..., slice(*volume.sampling.columns or (None,))].double().mean().item()
