"""Removes the spikes from k-space."""

from dataclasses import replace
from functools import partial

from recon.formats.options import ReadOptions
from recon.formats.survey import find_spikes, power_of
from recon.structures import Slice, Volume


def removed(volume: Volume, options: ReadOptions) -> Volume:
    return volume.with_reader(slice=partial(_without_spikes, volume))


def _without_spikes(volume: Volume, index: int) -> Slice:
    data = volume.read(index)
    kspace = data.kspace.copy()
    for frame, power in enumerate(power_of(data)):
        rows, columns = find_spikes(power).T
        kspace[:, frame, rows, columns] = 0
    return replace(data, kspace=kspace)
