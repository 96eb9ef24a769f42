"""Takes a dynamic scan apart for a model that gets one frame at a time, or a window of them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from recon.coils.calibration import pooled_calibration
from recon.coils.nlinv import estimated_calibration
from recon.datasets.dataset import Dataset
from recon.formats.checks.survey import condensed
from recon.masks.sampling import own_masks
from recon.physics.measurement import calibration_of
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline, Sample, Volume
from recon.structures.volume import ALL_FRAMES

MOST_POOLED_FRAMES = 16  # This many frames of spokes fill the centre, and more would only take memory.
MARGIN = 1 / 8  # This share of a window, at each inner end, only informs the other frames.


class Part(NamedTuple):
    """What a model runs on at once."""

    sample: Sample
    frames: slice = ALL_FRAMES  # of the volume, that it gives
    kept: slice = ALL_FRAMES  # which of its own frames those are


def is_streamed(volume: Volume, needs: Needs) -> bool:
    """Whether only a few of its frames are in memory at a time. A mask of ours is drawn for all of them at once."""
    is_taken_apart = needs.frame_by_frame or 0 < needs.window < volume.frames
    return is_taken_apart and volume.sampling.undersampled and len(volume.in_windows()) > 1


def sample_to_take_apart(dataset: Dataset, volume: Volume, index: int) -> Sample:
    """Of a slice that is streamed, it holds only what the frames share."""
    if is_streamed(volume, dataset.needs):
        volume = volume.with_reader(slice=partial(condensed, volume))
    return dataset.evaluation_sample(volume, index)


def parts_of(sample: Sample, needs: Needs, volume: Volume, index: int) -> Iterator[Part]:
    if sample.is_slab:
        return iter([Part(sample)])
    if volume.frames > 1 and needs.frame_by_frame:
        return _single_frames(sample, needs, volume, index)
    if 0 < needs.window < volume.frames:
        return _windows(sample, needs, volume, index)
    return iter([Part(sample)])


def _single_frames(sample: Sample, needs: Needs, volume: Volume, index: int) -> Iterator[Part]:
    """All frames help to find the coil maps."""
    needs_calibration = needs.input != "kspace" and sample.calibration is None
    pooled = _pooled(sample) if needs_calibration else None
    runs = (_read(sample, run, index) for _, run in volume.in_windows()) if is_streamed(volume, needs) else [sample]
    for number, frame in enumerate(chain.from_iterable(map(_frames_of, runs))):
        yield Part(replace(frame, pooled=pooled), frames=slice(number, number + 1))


def _windows(sample: Sample, needs: Needs, volume: Volume, index: int) -> Iterator[Part]:
    margin = int(MARGIN * needs.window)
    count = -(-volume.frames // (needs.window - 2 * margin))
    for first, stop in pairwise(volume.frames * number // count for number in range(count + 1)):
        seen = slice(max(first - margin, 0), min(stop + margin, volume.frames))
        if is_streamed(volume, needs):
            window = _read(sample, volume.of_frames(seen), index)
        else:
            window = sample.in_time(partial(torch.narrow, dim=-3, start=seen.start, length=seen.stop - seen.start))
        yield Part(window, frames=slice(first, stop), kept=slice(first - seen.start, stop - seen.start))


def _read(shared: Sample, run: Volume, index: int) -> Sample:
    data = run.read(index)
    mask = torch.tensor(own_masks(data)).to(shared.mask) & shared.mask[:, :, :1]
    return replace(shared, kspace=torch.from_numpy(data.kspace)[None].to(shared.kspace), mask=mask)


def _frames_of(sample: Sample) -> Iterator[Sample]:
    count = sample.kspace.shape[2]
    return (sample.frames(1, (frame + 0.5) / count) for frame in range(count))


def _pooled(sample: Sample) -> Tensor:
    """[batch, coil, 1, readout, phase] calibration data."""
    if not sample.encoding.is_fft:
        middle = sample.frames(MOST_POOLED_FRAMES, 0.5)
        return calibration_of(make_example(middle, Pipeline(scaling="none"), Needs(input="calibration")).y)
    if sample.lacks_calibration:
        return estimated_calibration(sample.kspace, sample.mask)
    return pooled_calibration(sample.kspace, sample.mask, sample.calibration_mask)
