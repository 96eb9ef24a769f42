"""The echoes or the repetitions of a scan as its frames, so that a model sees them together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.masks.masking import Masking
from recon.masks.sampling import own_masks
from recon.options import AUTO, ECHOES, REPETITIONS
from recon.physics.encoding.base import Encoding, joined, mapped
from recon.structures import Needs, Reader, Reconstruction, Slice, Volume


def along_time(arrays: Sequence[Any]) -> Any:
    """Joins arrays or tensors. If any is missing, the middle one stands for all."""
    if len(arrays) == 1 or any(array is None for array in arrays):
        return arrays[len(arrays) // 2]
    if isinstance(arrays[0], Tensor):
        return torch.cat(list(arrays), -3)
    return np.concatenate(np.broadcast_arrays(*arrays), -3)


def _groups(volume: Volume, axis: str) -> list[list[int]]:
    """The stacks that differ along this axis alone. Without such groups of one size, each stack is on its own."""
    groups: dict[int, list[int]] = {}
    echoes = len({stack.echo for stack in volume.header.stacks})
    for number, stack in enumerate(volume.header.stacks):
        groups.setdefault({ECHOES: number // echoes, REPETITIONS: stack.contrast}.get(axis, number), []).append(number)
    can_join = volume.frames == 1 and len(set(map(len, groups.values()))) == 1
    return list(groups.values()) if can_join else [[number] for number in range(volume.stacks)]


@dataclass(frozen=True)
class Series:
    """A volume, and for each slice of its series the slices that are the frames."""

    source: Volume
    slices: np.ndarray  # [slice, frame]

    @staticmethod
    def of(volume: Volume, joint: str, needs: Needs) -> "Series":
        """`joint` is as in INPUT.JOINT."""
        axis = ECHOES if joint == AUTO and needs.series else joint
        first_slices = np.array(_groups(volume, axis)) * volume.stack_slices
        slices = (first_slices[:, None] + np.arange(volume.stack_slices)[:, None]).reshape(-1, first_slices.shape[1])
        if slices.shape[1] > 1 and volume.sampling.shots and _has_unlike_shots(volume, slices[0]):
            slices = np.arange(volume.slices)[:, None]
        return Series(volume, slices)

    @property
    def centre(self) -> tuple[int, int]:
        """The slice and the frame of `volume` that a picture shows."""
        return self.volume.central_slice, 0

    @property
    def volume(self) -> Volume:
        source = self.source
        if self.slices.shape[1] == 1:
            return source
        stacks = [
            source.header.stacks[first // source.stack_slices] for first in self.slices[:: source.stack_slices, 0]
        ]
        return replace(
            source.with_header(stacks=tuple(replace(stack, echo=0) for stack in stacks)),
            shape=(len(self.slices), source.coils, self.slices.shape[1], *source.plane),
            reader=self._reader(),
        )

    def _reader(self) -> Reader:
        reader = self.source.reader
        return replace(
            reader,
            slice=self._read,
            maps=reader.maps and partial(self._read_each, reader.maps, along_time),
            labels={task: partial(self._read_each, read, np.concatenate) for task, read in reader.labels.items()},
        )

    def _read_each(self, read: Callable[[int], Any], join: Callable[[list[Any]], Any], index: int) -> Any:
        return join([read(each) for each in self.slices[index].tolist()])

    def _read(self, index: int) -> Slice:
        frames = self._read_each(self.source.read, list, index)
        times = [self.source.header.stacks[each // self.source.stack_slices].echo_time for each in self.slices[index]]
        are_echoes = None not in times and len(set(times)) > 1
        has_masks = any(frame.mask is not None for frame in frames)
        return Slice(
            kspace=along_time([frame.kspace for frame in frames]),
            target=along_time([frame.target for frame in frames]),
            mask=along_time(list(map(own_masks, frames))) if has_masks else None,
            calibration=frames[0].calibration,
            encoding=joined([frame.encoding for frame in frames], -3),
            echo_times=np.array(times, np.float32)[:, None, None] if are_echoes else None,
        )

    def taken_apart(self, result: Reconstruction) -> Reconstruction:
        """The result of the series, as one of the source."""
        if self.slices.shape[1] == 1:
            return result
        order = np.argsort(self.slices.ravel()).tolist()

        def apart(x: Tensor) -> Tensor:
            return x.expand(*self.slices.shape, *x.shape[2:]).flatten(0, 1)[order, None]

        return replace(result.mapped(apart), volume=replace(self.source, origin=result.volume.origin))


def _has_unlike_shots(volume: Volume, indices: np.ndarray) -> bool:
    return len({volume.read(index).kspace.shape for index in indices.tolist()}) > 1


def acquisition_of(
    masking: Masking, volume: Volume, index: int, seed: Any, grid: tuple[int, int]
) -> tuple[Encoding, np.ndarray, np.ndarray]:
    """`Masking.acquisition` for a slice. An echo is sampled as it would be as a frame, so all models get the same."""
    if volume.header.slab_planes and not masking.is_volumetric:  # Each plane is sampled as it would be alone.
        volume = replace(volume, shape=(*volume.shape[:2], 1, *volume.plane))
    echoes = len(_groups(volume, ECHOES)[0])
    if echoes == 1:
        return masking.acquisition(volume, seed, grid)
    echo = index // volume.stack_slices % echoes

    def own(x: Any) -> Any:
        return x if x.shape[-3] == 1 else x[..., echo : echo + 1, :, :]

    as_frames = replace(volume, shape=(*volume.shape[:2], echoes, *volume.plane))
    encoding, masks, region = masking.acquisition(as_frames, seed, grid)
    return mapped(own, encoding), own(masks), region
