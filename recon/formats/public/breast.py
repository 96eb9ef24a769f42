"""Reads fastMRI's breast release, a golden-angle stack of stars (Solomon et al., Radiology: AI 7, 2025).

Its files hold no trajectory. That and the slices are as its authors' own script makes them.
"""

from pathlib import Path

import numpy as np

from recon.formats import hdf5
from recon.formats.non_cartesian.shots import Shots, to_scan
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, check_allocation, open_loaded
from recon.masks.trajectories import GOLDEN_SHARE
from recon.physics.encoding.fourier import fftc
from recon.structures import Volume

# This many partitions are acquired, with this one at the centre of k-space, for this many slices.
PARTITIONS = 83
CENTRE_PARTITION = 31
SLICES = 192


def _trajectory(spokes: int, samples: int) -> np.ndarray:
    """[spoke, sample, 2]. The readout is oversampled twice."""
    angles = np.pi * GOLDEN_SHARE * np.arange(spokes)
    directions = np.stack([np.cos(angles), np.sin(angles)], -1)
    return directions[:, None] * (np.arange(samples)[:, None] - samples // 2) / 2


def _load(path: Path, options: ReadOptions) -> LoadedScan:
    with hdf5.opened(path) as file:
        stored = hdf5.dataset(file, "kspace", "real")
        _, spokes, samples, coils, partitions = stored.shape
        slices = round(partitions * SLICES / PARTITIONS)
        first = slices // 2 - round(partitions * CENTRE_PARTITION / PARTITIONS)
        check_allocation((slices, coils, spokes, samples), path)
        kspace = np.zeros((slices, coils, 1, spokes, samples), np.complex64)
        for spoke in range(spokes):  # A spoke at a time bounds the temporaries.
            real, imaginary = stored[:, spoke]
            kspace[first : first + partitions, :, 0, spoke] = (real + 1j * imaginary).T
            kspace[:, :, 0, spoke] = fftc(kspace[:, :, 0, spoke], (0,))
    acquired = np.ones((1, 1, spokes, samples), bool)
    return to_scan(Shots(kspace, _trajectory(spokes, samples)[None, None], acquired, (samples // 2,) * 2), options)


def open_volume(path: Path, options: ReadOptions) -> Volume:
    return open_loaded(_load, path, options)
