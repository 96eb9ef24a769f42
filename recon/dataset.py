"""Checks data files, and reads their slices along with the masks drawn for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from recon import format_fastmri, formats
from recon.errors import ReconError
from recon.format_arrays import ArrayOptions
from recon.masks import Masking, evaluation_seed
from recon.sampling import find_calibration, find_fastmri_calibration, find_masks
from recon.structures import Sample, Slice, Volume, derive_seed


def index_file(
    name: str, path: Path, maps_path: Path | None = None, options: ArrayOptions | None = None
) -> Volume | ReconError:
    """A file's description, or else its fault: returned, not raised, so that all faults can be listed together."""
    at_fault = path
    try:
        volume = formats.open_volume(path, name, options or ArrayOptions())
        if maps_path is None:
            return volume
        at_fault = maps_path
        if not maps_path.is_file():
            raise ReconError(f"no such file, but it should hold the coil maps of {name}")
        return replace(volume, read_maps=format_fastmri.open_maps(maps_path, volume.shape))
    except ReconError as error:
        return ReconError(f"{at_fault}: {error}")


def own_sampling(volume: Volume, data: Slice, rule: str = "widest") -> tuple[np.ndarray, np.ndarray]:
    """The mask of each frame as it was acquired, and the calibration region that all frames share."""
    mask = find_masks(data.kspace) if data.mask is None else data.mask
    always, stated = mask.min(0), volume.calibration_region
    if rule == "fastmri":
        return mask, find_fastmri_calibration(always)
    if stated is not None and len(stated) == len(always) and always[stated].all():
        return mask, stated
    return mask, find_calibration(always)


@dataclass(frozen=True)
class Dataset:
    """Volumes, and how to sample them. A sample depends on its volume's name, never on who reads it or from where."""

    volumes: Sequence[Volume]
    masking: Masking | None  # None if all the volumes are undersampled already
    calibration: str = "widest"
    needs_calibration: bool = True
    crop: tuple[int, int] | None = None  # the output size, where it is not the one that the file asks for
    seed: int = 0

    def evaluation_sample(self, volume: Volume, index: int) -> Sample:
        return self._sample(volume, index, evaluation_seed(volume.name), volume.plane, self.crop or volume.crop)

    def training_sample(self, volume: Volume, index: int, epoch: int) -> Sample:
        """For training, `crop` cuts the scan itself, before it is undersampled."""
        seed = derive_seed(self.seed, epoch, volume.name, index)
        grid = _smaller(volume.plane, self.crop or volume.plane)
        sample = self._sample(volume, index, seed, grid, _smaller(volume.crop, grid))
        position = torch.tensor([derive_seed(seed, "strip") % 2**16 / 2**16])
        return replace(sample, strip_position=position, peak=torch.tensor([volume.peak]) if volume.peak else None)

    def _sample(
        self, volume: Volume, index: int, seed: int | list[int], grid: tuple[int, int], crop: tuple[int, int]
    ) -> Sample:
        label = f"{volume.path or volume.name}, slice {index}"
        try:
            data = volume.read(index)
            maps = volume.read_maps(index) if volume.read_maps else None
        except ReconError as error:
            raise ReconError(f"{label}: {error}") from None

        if volume.undersampled or self.masking is None:
            mask, calibration = own_sampling(volume, data, self.calibration)
            # An axis that is already undersampled cannot be cropped.
            grid = (grid[0] if mask.shape[1] == 1 else volume.shape[-2], volume.shape[-1])
        else:
            mask, calibration = self.masking.draw(seed, grid)
            mask, data = mask[None], replace(data, calibration=None)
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
        return Sample(
            (label,),
            torch.from_numpy(data.kspace)[None],
            torch.from_numpy(mask)[None, None],
            torch.from_numpy(calibration)[None, None, None],
            grid,
            crop,
            not volume.undersampled,
            *(None if x is None else torch.from_numpy(x)[None] for x in (data.target, maps, data.calibration)),
        )


def _smaller(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    return min(a[0], b[0]), min(a[1], b[1])
