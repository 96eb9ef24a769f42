"""The neighbouring planes of a scan as its frames, so that a model sees across them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recon.datasets.series import Series, along_time
from recon.errors import ReconError
from recon.masks.masking import Masking
from recon.masks.sampling import own_masks
from recon.options import AUTO, SLICES
from recon.physics.cropping import centre_span
from recon.physics.encoding.base import joined
from recon.structures import Needs, Pipeline, Reconstruction, Slice, Volume

NETWORK_PLANES = 16
MOST_SAMPLES = 2**23  # in a slab that is only reconstructed, and not trained on,
FEWEST_PLANES = 24  # which has at least this many planes, of which a third overlap
OVERLAP = 8  # planes, or half of a thinner slab
NOT_BLENDED = ("phase", "maps")


def grouped(volume: Volume, pipeline: Pipeline, needs: Needs, masking: Masking | None) -> Series:
    """What a model sees together of a volume."""
    if volume.header.slab_planes:
        return WholeVolumes(volume, np.arange(volume.slices)[:, None])
    is_volumetric = masking is not None and masking.is_volumetric and not volume.sampling.undersampled
    series = Series.of(volume, pipeline.joint, needs)
    has_no_series = series.slices.shape[1] == 1
    is_wanted = needs.depth == "required" or (needs.depth == "optional" and volume.header.is_3d and has_no_series)
    if is_volumetric or pipeline.joint == SLICES or (pipeline.joint == AUTO and is_wanted):
        planes = min(pipeline.slab_planes or _usual_planes(volume, needs), volume.stack_slices)
        if planes > 1 and volume.frames == 1:
            return Slabs.of_planes(volume, planes)
    if is_volumetric:
        raise ReconError(f"{volume.place}: 3-D spokes need a slab of several slices, without frames")
    return series


def _usual_planes(volume: Volume, needs: Needs) -> int:
    if needs.depth != "optional":
        return NETWORK_PLANES
    return max(MOST_SAMPLES // int(np.prod(volume.shape[1:])), FEWEST_PLANES)


@dataclass(frozen=True)
class Slabs(Series):
    """They cover each stack evenly, and fade into each other where they overlap."""

    @staticmethod
    def of_planes(volume: Volume, planes: int) -> "Slabs":
        last = volume.stack_slices - planes
        step = planes - min(OVERLAP, planes // 2)
        starts = np.linspace(0, last, -(-last // step) + 1).round().astype(int)
        starts = volume.stack_slices * np.arange(volume.stacks)[:, None] + starts
        return Slabs(volume, starts.reshape(-1, 1) + np.arange(planes))

    @property
    def centre(self) -> tuple[int, int]:
        slab, plane = self._nearest()[:, self.source.central_slice].tolist()
        return slab, plane

    @property
    def volume(self) -> Volume:
        source = self.source
        count, planes = self.slices.shape
        return replace(
            source.with_header(slab_planes=planes),
            shape=(count, source.coils, planes, *source.plane),
            reader=self._reader(),
        )

    def _read(self, index: int) -> Slice:
        planes = self._read_each(self.source.read, list, index)
        if len({plane.kspace.shape for plane in planes}) > 1:
            raise ReconError("its slices differ in their shots, so they make no slab")
        return Slice(
            kspace=along_time([plane.kspace for plane in planes]),
            target=along_time([plane.target for plane in planes]),
            mask=_masks(planes) if self.source.sampling.undersampled else None,
            calibration=along_time([plane.calibration for plane in planes]),
            encoding=joined([plane.encoding for plane in planes], -3),
        )

    def _weights(self) -> np.ndarray:
        """[slab, plane]. They rise from each end, at which a model has seen least, and add up to 1 for each slice."""
        planes = self.slices.shape[1]
        from_the_ends = np.minimum(np.arange(planes), np.arange(planes)[::-1]) + 0.5
        weights = np.broadcast_to(np.minimum(from_the_ends, OVERLAP) ** 2, self.slices.shape)
        return weights / np.bincount(self.slices.ravel(), weights.ravel())[self.slices]

    def _nearest(self) -> np.ndarray:
        """[2, slice]: the slab that has the most say in each slice, and its plane there."""
        order = np.lexsort((-self._weights().ravel(), self.slices.ravel()))
        firsts = np.unique(self.slices.ravel()[order], return_index=True)[1]
        return np.stack(np.unravel_index(order[firsts], self.slices.shape))

    def taken_apart(self, result: Reconstruction) -> Reconstruction:
        def nearest(x: Tensor) -> Tensor:
            slabs, planes = self._nearest().tolist()
            return x.expand(*self.slices.shape, *x.shape[2:])[slabs, planes, None]

        def blended(name: str, x: Tensor) -> Tensor:
            if name in NOT_BLENDED or not (x.is_floating_point() or x.is_complex()):
                return nearest(x)
            whole = x.new_zeros(self.source.slices, *x.shape[2:])
            for slab, weights, start in zip(x, self._weights(), self.slices[:, 0].tolist(), strict=True):
                shares = torch.tensor(weights, dtype=torch.float32).to(x.device)
                whole[start : start + len(shares)] += slab * shares.reshape(-1, *[1] * (slab.ndim - 1))
            return whole[:, None]

        return replace(
            result.mapped(nearest),
            volume=replace(self.source, origin=result.volume.origin),
            images={name: blended(name, x) for name, x in result.images.items()},
        )


def _masks(planes: list[Slice]) -> np.ndarray:
    """One for all, if they share it. An empty plane tells nothing of its sampling, and takes that of another."""
    masks = [own_masks(plane) if plane.kspace.any() else None for plane in planes]
    known = next((mask for mask in masks if mask is not None), own_masks(planes[0]))
    every = along_time([known if mask is None else mask for mask in masks])
    return every[:1] if (every == every[:1]).all() else every


@dataclass(frozen=True)
class WholeVolumes(Series):
    """A scan with a 3-D trajectory is read as one slab for each moment, and its images become slices with frames."""

    @property
    def centre(self) -> tuple[int, int]:
        return 0, self.source.frames // 2

    def taken_apart(self, result: Reconstruction) -> Reconstruction:
        source = self.source
        kept = centre_span(source.frames, source.header.slab_planes)

        def as_slices(x: Tensor) -> Tensor:
            planes = x.expand(-1, source.frames, *x.shape[2:])[:, kept]
            return planes.unflatten(0, (source.stacks, -1)).transpose(1, 2).flatten(0, 1)

        shape = (source.stacks * source.header.slab_planes, source.coils, source.stack_slices, *source.plane)
        return replace(result.mapped(as_slices), volume=replace(result.volume.with_header(slab_planes=0), shape=shape))
