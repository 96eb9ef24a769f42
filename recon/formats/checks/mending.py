"""Applies mends to a volume: it removes spikes, moves the peak of k-space, and swaps the halves of the image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.formats.checks.spikes import find_spikes
from recon.formats.checks.survey import power_of
from recon.formats.scans import with_found_sampling
from recon.physics.encoding.fourier import PLANE, half_turn
from recon.structures import Slice, Volume
from recon.structures.geometry import Geometry
from recon.structures.header import Mends
from recon.structures.volume import FrameReader


def mended(volume: Volume, mends: Mends) -> Volume:
    read = partial(_read, volume, mends)
    result = volume.with_reader(slice=FrameReader(read) if isinstance(volume.reader.slice, FrameReader) else read)
    result = result.with_origin(mends=mends)
    if mends.drops_target:
        result = result.with_header(stores_target=False, peak=None)
    if mends.drops_places:
        result = result.with_reader(open_maps=None)
        result = result.with_header(geometry=volume.voxel_size and Geometry.of_size(volume.voxel_size))
    if any(mends.roll):
        result = with_found_sampling(result.with_sampling(columns=None, undersampled=False))
    return result


def _read(volume: Volume, mends: Mends, index: int, *window: slice, **frames: slice) -> Slice:
    if mends.swaps_slices:
        length = volume.stack_slices
        index = index // length * length + (index % length + length // 2) % length
    return mended_slice(volume.reader.slice(index, *window, **frames), mends)


def mended_slice(data: Slice, mends: Mends) -> Slice:
    if mends.spikes:
        data = _without_spikes(data)
    if any(mends.roll):  # K-space is periodic, so this changes the phase of the image, and not its magnitude.
        mask = None if data.mask is None else np.roll(data.mask, mends.roll, PLANE)
        data = replace(_with_each_kspace(data, lambda kspace: kspace.roll(mends.roll, PLANE)), mask=mask)
    if mends.swaps_rows or mends.swaps_columns:
        rows, columns = data.kspace.shape[-2:]
        phase = np.ones((rows, columns), np.complex64)
        phase *= half_turn(rows)[:, None] if mends.swaps_rows else 1
        phase *= half_turn(columns) if mends.swaps_columns else 1
        data = _with_each_kspace(data, lambda kspace: kspace * torch.from_numpy(phase).to(kspace.device))
    return replace(data, target=None) if mends.drops_target else data


def _without_spikes(data: Slice) -> Slice:
    is_spike = np.zeros(data.kspace.shape[1:], bool)
    for frame, power in enumerate(power_of(data)):
        is_spike[frame][tuple(find_spikes(power).T)] = True
    cleared = _changed(data.kspace, lambda kspace: kspace.masked_fill(torch.from_numpy(is_spike).to(kspace.device), 0))
    return replace(data, kspace=cleared)


def _with_each_kspace(data: Slice, change: Callable[[Tensor], Tensor]) -> Slice:
    calibration = None if data.calibration is None else _changed(data.calibration, change)
    return replace(data, kspace=_changed(data.kspace, change), calibration=calibration)


def _changed(kspace: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """An array stays an array, and a tensor stays on its device."""
    return change(kspace) if isinstance(kspace, Tensor) else change(torch.from_numpy(kspace)).numpy()
