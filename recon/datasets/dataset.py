"""Reads the slices of volumes, along with the masks and the other random choices that are drawn for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recon.coils.calibration import rescued_calibration
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError, about
from recon.masks.masking import Masking, evaluation_seed
from recon.masks.sampling import calgary_disc, own_sampling
from recon.runtime.digests import derive_seed
from recon.stages.augment import Augmentation
from recon.stages.learned_masks import with_learned_mask
from recon.structures import Needs, Sample, Slice, Volume

Size = tuple[int, int]
Sampled = tuple[Slice, np.ndarray, Size]  # a slice with its mask, its calibration region, and the size of its image


@dataclass(frozen=True)
class Dataset:
    """Volumes, and how to sample them. A sample depends on its volume's name, never on who reads it or from where."""

    volumes: Sequence[Volume]
    masking: Masking | None  # None if all the volumes are undersampled already
    needs: Needs = Needs()
    calibration: str = "widest"  # the rule for the calibration region of such volumes
    crop: Size | None = None  # the output size, where it is not the one that the file asks for
    seed: int = 0
    whole_image: bool = False  # whether training ignores the crop that a file asks for
    strip_rows: int = 0
    frames: int = 0
    augmentation: Augmentation | None = None
    hold_out: HoldOut = HoldOut()
    sampler: nn.Module | None = None  # on the CPU and in eval mode, to choose the learned masks of an evaluation

    @property
    def slices(self) -> int:
        return sum(volume.slices for volume in self.volumes)

    def evaluation_sample(self, volume: Volume, index: int) -> Sample:
        sample = self._sample(volume, index, evaluation_seed(volume.name), volume.plane, self.crop or volume.crop)
        if self.sampler:  # All slices of a volume get one mask.
            sample = with_learned_mask(replace(sample, seeds=(derive_seed(volume.name),)), self.sampler)
        return replace(sample, seeds=(derive_seed(self.seed, volume.name, index),), covariance=_as_batch(volume.noise))

    def loss_sample(self, volume: Volume, index: int) -> Sample:
        """For the validation loss. Under self-supervision, it always holds the same points out."""
        sample = self.evaluation_sample(volume, index)
        seed = derive_seed(volume.name, index)
        return self.hold_out.split(sample, seed, self.needs) if volume.self_supervised else sample

    def training_sample(self, volume: Volume, index: int, epoch: int, progress: float = 0.0) -> Sample:
        """For training, `crop` cuts the scan itself, before it is undersampled. `progress` goes from 0 to 1."""
        seed = derive_seed(self.seed, epoch, volume.name, index)
        # A new mask in every epoch would show a self-supervised model all of k-space in the end.
        mask_seed = evaluation_seed(volume.name) if volume.self_supervised else seed
        grid = _smaller(volume.plane, self.crop or volume.plane)
        crop = grid if self.whole_image else _smaller(volume.crop, grid)
        sample = self._sample(volume, index, mask_seed, grid=grid, crop=crop)

        moment = _uniform(seed, "time")
        if self.needs.adjacent > 1 and volume.frames > 1:
            sample = _around_frame(sample, int(moment * volume.frames), self.needs.adjacent)
        sample = replace(
            sample.frames(self.frames, moment),
            strip_position=torch.tensor([_uniform(seed, "strip")]),
            strip_rows=self.strip_rows,
            peak=torch.tensor([volume.peak]) if volume.peak else None,
            seeds=(derive_seed(seed, "model"),),
        )
        if volume.self_supervised:
            return self.hold_out.split(sample, seed, self.needs)
        return self.augmentation.draw(sample, seed, progress) if self.augmentation else sample

    def _sample(self, volume: Volume, index: int, seed: int | list[int], grid: Size, crop: Size) -> Sample:
        label = volume.label(index)
        neighbours = self.needs.adjacent > 1 and volume.frames == 1
        with about(label):
            data, maps = _read_around(volume, index, self.needs.adjacent if neighbours else 1)
            masking = None if volume.undersampled else self.masking
            if volume.off_grid or (masking and masking.is_off_grid):
                data, region, grid = self._off_grid(volume, data, masking, seed, grid)
            else:
                data, region, grid = self._on_grid(volume, data, masking, seed, grid, has_maps=maps is not None)
            budget = masking and masking.budget(seed, region, _padding(volume, grid))
            targets = {name: torch.from_numpy(read(index))[None] for name, read in volume.targets.items()}
        return Sample(
            labels=(label,),
            kspace=torch.as_tensor(data.kspace)[None],
            mask=torch.tensor(data.mask)[None, None],
            calibration_mask=torch.from_numpy(region)[None, None, None],
            grid=grid,
            crop=crop,
            fully_sampled=not volume.undersampled,
            target=_as_batch(data.target),
            maps=_as_batch(maps),
            calibration=_as_batch(data.calibration),
            trajectory=_as_batch(data.trajectory),
            padding=None if data.trajectory is not None else _as_batch(_padding(volume, grid), axes=4),
            is_on_grid=not volume.off_grid,
            neighbours=neighbours,
            budget=None if budget is None else torch.tensor([budget]),
            targets=targets,
        )

    def _on_grid(
        self, volume: Volume, data: Slice, masking: Masking | None, seed: int | list[int], grid: Size, has_maps: bool
    ) -> Sampled:
        if masking is None:
            mask, region = own_sampling(volume, data, self.calibration)
            # An axis that is already undersampled cannot be cropped.
            grid = (grid[0], volume.plane[1]) if mask.shape[1] == 1 else volume.plane
            if self.needs.input != "kspace" and not has_maps and (volume.peak_offset or not region.any()):
                data = _with_rescued_calibration(volume, data, mask)
        else:
            mask, region = masking.of_volume(volume, seed, grid)
            data = replace(data, calibration=None)

        if (padding := _padding(volume, grid)) is not None:
            mask = mask & ~padding
        if self.calibration == "calgary" and mask.shape[1] > 1:
            region = calgary_disc(grid)
        region = region & mask.all(0)
        can_calibrate = region.any() or data.calibration is not None or has_maps or volume.coils == 1
        if self.needs.input != "kspace" and not can_calibrate:
            raise ReconError(
                "has no calibration region to estimate coil maps from; "
                "it needs fully sampled lines at the centre of k-space, or stored maps"
            )
        return replace(data, mask=mask), region, grid

    def _off_grid(
        self, volume: Volume, data: Slice, masking: Masking | None, seed: int | list[int], grid: Size
    ) -> Sampled:
        """Such a scan has no calibration region, for all its shots cross the centre."""
        if self.needs.cartesian:
            raise ReconError("this model works on Cartesian k-space, so it cannot take spokes or spirals")
        if masking is None:
            grid = volume.plane
        else:
            trajectory = masking.draw_trajectory(seed, grid, volume.frames)
            data = replace(
                data, trajectory=trajectory, mask=np.ones((1, trajectory.shape[2], 1), bool), calibration=None
            )
        return data, own_sampling(volume, data)[1], grid


def _with_rescued_calibration(volume: Volume, data: Slice, mask: np.ndarray) -> Slice:
    """It stands apart from the samples, as a separate scan does. So self-supervision could hold none of it out."""
    if data.calibration is not None or volume.coils == 1 or volume.self_supervised:
        return data
    return replace(data, calibration=rescued_calibration(data.kspace, mask, volume.peak_offset))


def _padding(volume: Volume, grid: Size) -> np.ndarray | None:
    """The columns of zero padding, which a crop spreads over all others."""
    if not volume.columns or volume.columns == (0, grid[1]) or grid[1] != volume.plane[1]:
        return None
    padding = np.ones(grid[1], bool)
    padding[slice(*volume.columns)] = False
    return padding


def _as_batch(array: Any, axes: int = 1) -> Tensor | None:
    """With so many more axes in front."""
    return None if array is None else torch.as_tensor(array)[(None,) * axes]


def _uniform(seed: int, purpose: str) -> float:
    """A number in [0, 1) that float32 holds exactly."""
    return derive_seed(seed, purpose) % 2**16 / 2**16


def _smaller(a: Size, b: Size) -> Size:
    return a if a[0] <= b[0] and a[1] <= b[1] else (min(a[0], b[0]), min(a[1], b[1]))


def _read_around(volume: Volume, index: int, count: int) -> tuple[Slice, Any]:
    """A slice and its maps, with neighbours along the time axis to make `count`. The ends of a stack repeat."""
    length = volume.stack_slices
    first = index // length * length
    indices = np.clip(np.arange(count) + index - count // 2, first, first + length - 1).tolist()
    slices = [volume.read(each) for each in indices]
    data = Slice(
        kspace=_along_time([each.kspace for each in slices]),
        target=slices[count // 2].target,
        mask=_along_time([each.mask for each in slices]),
        calibration=_along_time([each.calibration for each in slices]),
        trajectory=_along_time([each.trajectory for each in slices]),
    )
    maps = _along_time([volume.read_maps(each) for each in indices]) if volume.read_maps else None
    return data, maps


def _along_time(arrays: Sequence[Any]) -> Any:
    """Joins arrays or tensors. If any is missing, the middle one stands for all."""
    if len(arrays) == 1 or any(array is None for array in arrays):
        return arrays[len(arrays) // 2]
    if isinstance(arrays[0], Tensor):
        return torch.cat(list(arrays), -3)
    return np.concatenate(np.broadcast_arrays(*arrays), -3)


def _around_frame(sample: Sample, frame: int, count: int) -> Sample:
    """One frame to learn from, between its neighbours. Time wraps around."""
    total = sample.kspace.shape[2]
    frames = (torch.arange(count) + frame - count // 2) % total
    target = None if sample.target is None else sample.target[:, frame : frame + 1]
    sample = replace(sample, target=None).in_time(lambda x: x.index_select(-3, frames))
    return replace(sample, target=target, neighbours=True)
