"""Takes a dynamic scan apart for a model that treats each frame on its own. All frames help to find the coil maps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from recon.coils.calibration import time_average
from recon.coils.nlinv import estimated_calibration
from recon.datasets.dataset import Dataset
from recon.formats.checks.survey import condensed
from recon.masks.sampling import own_masks
from recon.physics.measurement import calibration_of
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline, Sample, Volume
from recon.structures.volume import ALL_FRAMES

ENOUGH_LINES = 12  # A centre that every frame acquires needs no help from this width on.
MOST_OFF_GRID = 16  # So many frames of spokes fill the centre, and more would only take memory.
Parts = Iterator[tuple[slice, Sample]]  # what a model runs on at once, with its place among the frames


def is_streamed(volume: Volume, needs: Needs) -> bool:
    """Whether only a few of its frames are in memory at a time. A mask of ours is drawn for all of them at once."""
    return needs.frame_by_frame and volume.sampling.undersampled and len(volume.in_windows()) > 1


def sample_to_take_apart(dataset: Dataset, volume: Volume, index: int) -> Sample:
    """Of a slice that is streamed, it holds only what the frames share."""
    if is_streamed(volume, dataset.needs):
        volume = volume.with_reader(slice=partial(condensed, volume))
    return dataset.evaluation_sample(volume, index)


def parts_of(sample: Sample, needs: Needs, volume: Volume, index: int) -> Parts:
    if not needs.frame_by_frame or sample.kspace.shape[2] == 1 or sample.neighbours:
        yield ALL_FRAMES, sample
        return
    needs_calibration = needs.input != "kspace" and sample.calibration is None
    pooled = _pooled(sample) if needs_calibration else None
    windows = _read_windows(sample, volume, index) if is_streamed(volume, needs) else [sample]
    for number, frame in enumerate(chain.from_iterable(map(_frames_of, windows))):
        yield slice(number, number + 1), replace(frame, pooled=pooled)


def _read_windows(shared: Sample, volume: Volume, index: int) -> Iterator[Sample]:
    for _, window in volume.in_windows():
        data = window.read(index)
        mask = torch.tensor(own_masks(data)).to(shared.mask) & shared.mask[:, :, :1]
        yield replace(shared, kspace=torch.from_numpy(data.kspace)[None].to(shared.kspace), mask=mask)


def _frames_of(sample: Sample) -> Iterator[Sample]:
    count = sample.kspace.shape[2]
    return (sample.frames(1, (frame + 0.5) / count) for frame in range(count))


def _pooled(sample: Sample) -> Tensor:
    """[batch, coil, 1, readout, phase] calibration data."""
    if not sample.encoding.is_fft:
        middle = sample.frames(MOST_OFF_GRID, 0.5)
        return calibration_of(make_example(middle, Pipeline(scaling="none"), Needs(input="calibration")).y)
    if sample.lacks_calibration:
        return estimated_calibration(sample.kspace, sample.mask)
    # Lines from different frames disagree where the body moves or changes its contrast.
    region = sample.calibration_mask
    has_enough = region.any(-2, keepdim=True).sum(-1, keepdim=True) >= ENOUGH_LINES
    return time_average(sample.kspace, torch.where(has_enough, sample.mask & region, sample.mask))
