"""Checks data files, and reads their slices along with the masks drawn for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recon.datasets.augment import Augmentation
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError
from recon.formats import fastmri, opening
from recon.formats.arrays import ArrayOptions
from recon.masks.masking import Masking, evaluation_seed
from recon.masks.sampling import own_sampling
from recon.structures import Sample, Slice, Volume, derive_seed


def index_file(
    name: str, path: Path, maps_path: Path | None = None, options: ArrayOptions | None = None
) -> Volume | ReconError:
    """A file's description, or else its fault: returned, not raised, so that all faults can be listed together."""
    at_fault = path
    try:
        volume = opening.open_volume(path, name, options or ArrayOptions())
        if maps_path is None:
            return volume
        at_fault = maps_path
        if not maps_path.is_file():
            raise ReconError(f"no such file, but it should hold the coil maps of {name}")
        return replace(volume, read_maps=fastmri.open_maps(maps_path, volume.shape))
    except ReconError as error:
        return ReconError(f"{at_fault}: {error}")


@dataclass(frozen=True)
class Dataset:
    """Volumes, and how to sample them. A sample depends on its volume's name, never on who reads it or from where."""

    volumes: Sequence[Volume]
    masking: Masking | None  # None if all the volumes are undersampled already
    calibration: str = "widest"
    needs_calibration: bool = True
    crop: tuple[int, int] | None = None  # the output size, where it is not the one that the file asks for
    adjacent: int = 1  # how many neighbours the model sees at once
    seed: int = 0
    strip_rows: int = 0
    frames: int = 0
    augmentation: Augmentation | None = None
    hold_out: HoldOut = HoldOut()

    def evaluation_sample(self, volume: Volume, index: int) -> Sample:
        return self._sample(volume, index, evaluation_seed(volume.name), volume.plane, self.crop or volume.crop)

    def loss_sample(self, volume: Volume, index: int) -> Sample:
        """For the validation loss: under self-supervision, it always holds the same points out."""
        sample = self.evaluation_sample(volume, index)
        return self.hold_out.split(sample, derive_seed(volume.name, index)) if volume.self_supervised else sample

    def training_sample(self, volume: Volume, index: int, epoch: int, progress: float = 0.0) -> Sample:
        """For training, `crop` cuts the scan itself, before it is undersampled. `progress` goes from 0 to 1."""
        seed = derive_seed(self.seed, epoch, volume.name, index)
        grid = _smaller(volume.plane, self.crop or volume.plane)
        # A new mask in every epoch would show a self-supervised model all of k-space in the end.
        mask_seed = evaluation_seed(volume.name) if volume.self_supervised else seed
        sample = self._sample(volume, index, mask_seed, grid, _smaller(volume.crop, grid))
        strip, time = (derive_seed(seed, what) % 2**16 / 2**16 for what in ("strip", "time"))
        if self.adjacent > 1 and volume.shape[2] > 1:
            sample = _around_frame(sample, int(time * volume.shape[2]), self.adjacent)
        peak = torch.tensor([volume.peak]) if volume.peak else None
        sample = replace(sample, strip_position=torch.tensor([strip]), strip_rows=self.strip_rows, peak=peak)
        sample = sample.frames(self.frames, time)
        if volume.self_supervised:
            return self.hold_out.split(sample, seed)
        return self.augmentation.draw(sample, seed, progress) if self.augmentation else sample

    def _sample(
        self, volume: Volume, index: int, seed: int | list[int], grid: tuple[int, int], crop: tuple[int, int]
    ) -> Sample:
        label = f"{volume.path or volume.name}, slice {index}"
        neighbours = self.adjacent > 1 and volume.shape[2] == 1
        try:
            data, maps = _read_around(volume, index, self.adjacent if neighbours else 1)
            if volume.undersampled or self.masking is None:
                mask, calibration = own_sampling(volume, data, self.calibration)
                # An axis that is already undersampled cannot be cropped.
                grid = (grid[0] if mask.shape[1] == 1 else volume.shape[-2], volume.shape[-1])
            else:
                mask, calibration = self.masking.draw_frames(seed, grid, volume.shape[2])
                data = replace(data, calibration=None)
        except ReconError as error:
            raise ReconError(f"{label}: {error}") from None

        if volume.columns and grid[1] == volume.shape[-1]:
            columns = np.arange(grid[1])
            mask = mask & (volume.columns[0] <= columns) & (columns < volume.columns[1])
        calibration = calibration & mask.all(0)
        can_calibrate = calibration.any() or data.calibration is not None or maps is not None or volume.shape[1] == 1
        if self.needs_calibration and not can_calibrate:
            raise ReconError(
                f"{label}: has no calibration region to estimate coil maps from; "
                "it needs fully sampled lines at the centre of k-space, or stored maps"
            )
        stored = {"target": data.target, "maps": maps, "calibration": data.calibration}
        batched: dict[str, Any] = {name: torch.from_numpy(x)[None] for name, x in stored.items() if x is not None}
        return Sample(
            (label,),
            torch.from_numpy(data.kspace)[None],
            torch.from_numpy(mask)[None, None],
            torch.from_numpy(calibration)[None, None, None],
            grid,
            crop,
            fully_sampled=not volume.undersampled,
            neighbours=neighbours,
            **batched,
        )


def _read_around(volume: Volume, index: int, count: int) -> tuple[Slice, np.ndarray | None]:
    """A slice and its maps, with neighbours along the time axis to make `count`. The ends of a stack repeat."""
    length = volume.slices // volume.series
    first = index // length * length
    indices = [min(max(index + step - count // 2, first), first + length - 1) for step in range(count)]
    slices = [volume.read(each) for each in indices]

    def joined(arrays: Sequence[Any]) -> Any:
        if count == 1 or any(array is None for array in arrays):
            return arrays[count // 2]
        return np.concatenate(np.broadcast_arrays(*arrays), -3)

    kspace, mask, calibration = (
        joined([getattr(s, name) for s in slices]) for name in ("kspace", "mask", "calibration")
    )
    maps = joined([volume.read_maps(each) for each in indices]) if volume.read_maps else None
    return Slice(kspace, slices[count // 2].target, mask, calibration), maps


def _around_frame(sample: Sample, frame: int, count: int) -> Sample:
    """One frame to learn from, between its neighbours. Time wraps around."""
    total = sample.kspace.shape[2]
    frames = (torch.arange(count) + frame - count // 2) % total
    target = None if sample.target is None else sample.target[:, frame : frame + 1]
    sample = replace(sample, target=None).map(lambda x: x.index_select(-3, frames) if x.shape[-3] == total else x)
    return replace(sample, target=target, neighbours=True)


def _smaller(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    return min(a[0], b[0]), min(a[1], b[1])
