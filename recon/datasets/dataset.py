"""Reads the slices of volumes, along with the masks and the other random choices that are drawn for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recon.coils.calibration import FEWEST_LINES, rescued_calibration
from recon.coils.nlinv import can_calibrate_itself, few_lines_do_better, has_dense_centre
from recon.datasets.series import acquisition_of, along_time
from recon.datasets.slabs import grouped
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError, about
from recon.masks.masking import Masking, evaluation_seed
from recon.masks.sampling import find_calibration, own_sampling, under_rule
from recon.physics.encoding.base import joined
from recon.physics.encoding.non_cartesian import Trajectory
from recon.runtime.digests import derive_seed
from recon.stages.augment import Augmentation
from recon.stages.learned_masks import with_learned_mask
from recon.structures import Needs, Origin, Pipeline, Sample, Slice, Volume

Size = tuple[int, int]
FEWEST_COLUMNS = 48  # In a smaller image, a few central lines are a calibration region all the same.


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
    hold_out: HoldOut | None = None  # for self-supervision, which may use nothing but the samples of one fixed mask
    supervised: frozenset[Origin] = frozenset()  # These volumes keep their targets all the same.
    sampler: nn.Module | None = None  # on the CPU and in eval mode, to choose the learned masks of an evaluation

    @property
    def slices(self) -> int:
        return sum(volume.slices for volume in self.volumes)

    def in_groups(self, pipeline: Pipeline) -> "Dataset":
        """For a loss: with the echoes, the repetitions or the slabs of each volume as its frames, as in INPUT.JOINT.

        A model that can do without slabs gets none unasked, since their gradients take far more memory.
        """
        needs = replace(self.needs, depth="none") if self.needs.depth == "optional" else self.needs
        return replace(self, volumes=[grouped(each, pipeline, needs, self.masking).volume for each in self.volumes])

    def _hold_out_for(self, volume: Volume) -> HoldOut | None:
        return None if volume.origin in self.supervised else self.hold_out

    def evaluation_sample(self, volume: Volume, index: int) -> Sample:
        sample = self._sample(volume, index, evaluation_seed(volume.name), volume.plane, self.crop or volume.crop)
        if self.sampler:  # All slices of a volume get one mask.
            sample = with_learned_mask(replace(sample, seeds=(derive_seed(volume.name),)), self.sampler)
        return replace(
            sample, seeds=(derive_seed(self.seed, volume.name, index),), covariance=_as_batch(volume.header.noise)
        )

    def loss_sample(self, volume: Volume, index: int) -> Sample:
        """For the validation loss. Under self-supervision, it always holds the same points out."""
        sample = self.evaluation_sample(volume, index)
        seed = derive_seed(volume.name, index)
        return self.hold_out.split(sample, seed, self.needs) if self.hold_out else sample

    def training_sample(self, volume: Volume, index: int, epoch: int, progress: float = 0.0) -> Sample:
        """For training, `crop` cuts the scan itself, before it is undersampled. `progress` goes from 0 to 1."""
        seed = derive_seed(self.seed, epoch, volume.name, index)
        # A new mask in every epoch would show a self-supervised model all of k-space in the end.
        hold_out = self._hold_out_for(volume)
        mask_seed = evaluation_seed(volume.name) if hold_out else seed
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
            peak=torch.tensor([volume.header.peak]) if volume.header.peak else None,
            seeds=(derive_seed(seed, "model"),),
        )
        if hold_out:
            return hold_out.split(sample, seed, self.needs)
        return self.augmentation.draw(sample, seed, progress) if self.augmentation else sample

    def _sample(self, volume: Volume, index: int, seed: int | list[int], grid: Size, crop: Size) -> Sample:
        label = volume.label(index)
        neighbours = self.needs.adjacent > 1 and volume.frames == 1
        with about(label):
            data, maps = _read_around(volume, index, self.needs.adjacent if neighbours else 1)
            masking = None if volume.sampling.undersampled else self.masking
            data, region = self._sampled(volume, index, data, masking, seed, grid, has_maps=maps is not None)
            grid = grid if masking else _acquired_grid(volume, data, grid)
            region = self._calibration_region(data, region, grid)
            is_served = maps is not None or self.needs.input == "kspace" or volume.coils == 1
            lacks_calibration = not is_served and self._lacks_calibration(volume, data, region, is_drawn=bool(masking))
            budget = masking and masking.budget(seed, region, _padding(volume, data, grid))
            targets = {name: torch.from_numpy(read(index))[None] for name, read in volume.reader.labels.items()}
        return Sample(
            labels=(label,),
            kspace=torch.as_tensor(data.kspace)[None],
            mask=torch.tensor(data.mask)[None, None],
            calibration_mask=torch.from_numpy(region)[None, None, None],
            grid=grid,
            crop=crop,
            fully_sampled=not volume.sampling.undersampled,
            target=_as_batch(data.target),
            maps=_as_batch(maps),
            calibration=_as_batch(data.calibration),
            encoding=data.encoding,
            lacks_calibration=lacks_calibration,
            padding=_as_batch(_padding(volume, data, grid), axes=4),
            echo_times=_as_batch(data.echo_times, axes=2),
            neighbours=neighbours,
            is_slab=bool(volume.header.slab_planes),
            budget=None if budget is None else torch.tensor([budget]),
            targets=targets,
        )

    def _sampled(
        self, volume: Volume, index: int, data: Slice, masking: Masking | None, seed: Any, grid: Size, has_maps: bool
    ) -> tuple[Slice, np.ndarray]:
        """The slice with its encoding and its mask, which are its own or drawn, and where that is fully sampled."""
        if masking is None:
            mask, region = own_sampling(volume, data, self.calibration)
            grid = _acquired_grid(volume, replace(data, mask=mask), grid)
            if self.needs.input != "kspace" and not has_maps and (volume.sampling.peak_offset or not region.any()):
                data = self._with_rescued_calibration(volume, data, mask)
        else:
            encoding, mask, region = acquisition_of(masking, volume, index, seed, grid)
            data = replace(data, calibration=None, encoding=encoding)
        if self.needs.cartesian and not data.encoding.is_fft:
            raise ReconError("this model works on Cartesian k-space, so it cannot take spokes or spirals")
        if self.needs.adjacent > 1 and volume.header.slab_planes:
            raise ReconError("this model picks its own neighbouring slices, so it takes no slab and no 3-D trajectory")
        padding = _padding(volume, data, grid)
        return replace(data, mask=mask if padding is None else mask & ~padding), region

    def _calibration_region(self, data: Slice, region: np.ndarray, grid: Size) -> np.ndarray:
        """A scan with shots needs none, for they all cross the centre."""
        assert data.mask is not None
        if data.encoding.has_shots:
            return region
        return under_rule(self.calibration, region, data.mask, grid) & data.mask.all(0)

    def _lacks_calibration(self, volume: Volume, data: Slice, region: np.ndarray, is_drawn: bool) -> bool:
        """Whether NLINV must estimate it. A region that the file, the mask or the rule names always counts."""
        assert data.mask is not None
        if data.calibration is not None or data.encoding.couples_planes:
            return False
        if data.encoding.has_shots:
            return isinstance(data.encoding, Trajectory) and not has_dense_centre(data.encoding, data.mask)
        is_named = is_drawn or self.calibration != "widest" or volume.sampling.calibration_region is not None
        if region.any() and (is_named or region.shape[1] < FEWEST_COLUMNS or region.any(0).sum() >= FEWEST_LINES):
            return False
        ever = data.mask.max(0)
        if few_lines_do_better(region, ever) and not self.needs.fits_kernels:
            return False
        can_estimate = data.encoding.is_fft and can_calibrate_itself(ever)
        if not region.any() and not can_estimate:
            raise ReconError(
                "has no calibration region to estimate coil maps from, and samples the centre of k-space too evenly or "
                "too thinly to do without; it needs fully sampled lines there, or stored maps"
            )
        return can_estimate and not (region.any() and find_calibration(ever).any(0).sum() >= FEWEST_LINES)

    def _with_rescued_calibration(self, volume: Volume, data: Slice, mask: np.ndarray) -> Slice:
        """It stands apart from the samples, as a separate scan does. So self-supervision could hold none of it out."""
        if data.calibration is not None or volume.coils == 1 or self._hold_out_for(volume) or not data.encoding.is_fft:
            return data
        offset = volume.sampling.peak_offset
        if not volume.header.slab_planes:
            return replace(data, calibration=rescued_calibration(data.kspace, mask, offset))
        planes = [rescued_calibration(data.kspace[:, [n]], mask[[n % len(mask)]], offset) for n in range(volume.frames)]
        return replace(data, calibration=None if any(each is None for each in planes) else along_time(planes))


def _acquired_grid(volume: Volume, data: Slice, grid: Size) -> Size:
    """An axis that is undersampled already cannot be cropped."""
    has_lines = data.encoding.is_fft and data.mask is not None and data.mask.shape[1] == 1
    return (grid[0], volume.plane[1]) if has_lines else volume.plane


def _padding(volume: Volume, data: Slice, grid: Size) -> np.ndarray | None:
    """The columns of zero padding, which a crop spreads over all others."""
    if data.encoding.has_shots:
        return None
    if not volume.sampling.columns or volume.sampling.columns == (0, grid[1]) or grid[1] != volume.plane[1]:
        return None
    padding = np.ones(grid[1], bool)
    padding[slice(*volume.sampling.columns)] = False
    return padding


def _as_batch(array: Any, axes: int = 1) -> Tensor | None:
    """With this many more axes in front."""
    return None if array is None else torch.as_tensor(array)[(None,) * axes]


def _uniform(seed: int, purpose: str) -> float:
    """A number in [0, 1) that float32 holds exactly."""
    return derive_seed(seed, purpose) % 2**16 / 2**16


def _smaller(a: Size, b: Size) -> Size:
    """A size that fits is returned itself, because it may bring its own `span`; see `cropping.centre`."""
    return a if a[0] <= b[0] and a[1] <= b[1] else (min(a[0], b[0]), min(a[1], b[1]))


def _read_around(volume: Volume, index: int, count: int) -> tuple[Slice, Any]:
    """A slice and its maps, with neighbours along the time axis to make `count`. The ends of a stack repeat."""
    length = volume.stack_slices
    first = index // length * length
    indices = np.clip(np.arange(count) + index - count // 2, first, first + length - 1).tolist()
    slices = [volume.read(each) for each in indices]
    data = Slice(
        kspace=along_time([each.kspace for each in slices]),
        target=slices[count // 2].target,
        mask=along_time([each.mask for each in slices]),
        calibration=along_time([each.calibration for each in slices]),
        encoding=joined([each.encoding for each in slices], -3) if count > 1 else slices[0].encoding,
        echo_times=slices[0].echo_times,
    )
    maps = along_time([volume.reader.maps(each) for each in indices]) if volume.reader.maps else None
    return data, maps


def _around_frame(sample: Sample, frame: int, count: int) -> Sample:
    """One frame to learn from, between its neighbours. Time wraps around."""
    total = sample.kspace.shape[2]
    frames = (torch.arange(count) + frame - count // 2) % total
    target = None if sample.target is None else sample.target[:, frame : frame + 1]
    sample = replace(sample, target=None).in_time(lambda x: x.index_select(-3, frames))
    return replace(sample, target=target, neighbours=True)
