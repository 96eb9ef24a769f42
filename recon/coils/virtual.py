"""A whole volume as seen through whitened or fewer coils."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recon.coils.mixing import compression_matrix, mix, mix_maps, whitening_matrix
from recon.errors import ReconError
from recon.masks.sampling import own_sampling
from recon.structures import Slice, Volume

MatrixOfSlice = Callable[[Slice], Tensor]


def whitened(volume: Volume) -> Volume:
    if volume.header.preparation.whiten:
        return volume
    if volume.header.noise is None:
        raise ReconError("holds no noise scan to whiten with; leave out --whiten or INPUT.WHITEN")
    mixed = _mixed(volume, partial(_whitening, volume.header.noise), volume.coils)
    return mixed.with_header(preparation=replace(volume.header.preparation, whiten=True))


def compressed(volume: Volume, coils: int, method: str) -> Volume:
    """Each slice gets a matrix of its own, from all that it acquired. With 0 coils, or too few, it keeps them all.

    Later echoes and repetitions share the matrix of the first, or their phases could not be compared.
    """
    if not 0 < coils < volume.coils:
        return volume
    mixed = _mixed(volume, partial(_compression, coils, method), coils)
    return mixed.with_header(preparation=replace(volume.header.preparation, compress=coils, compression=method))


def _whitening(covariance: np.ndarray, data: Slice) -> Tensor:
    return whitening_matrix(torch.tensor(covariance))


def _compression(coils: int, method: str, data: Slice) -> Tensor:
    if method == "geometric" and (not data.encoding.is_fft or (data.mask is not None and data.mask.shape[1] > 1)):
        raise ReconError("has no fully sampled readout for geometric compression; use svd")
    return compression_matrix(torch.from_numpy(data.kspace)[None], coils, method)


def _mixed(volume: Volume, matrix_of: MatrixOfSlice, coils: int) -> Volume:
    mixed = volume.with_reader(
        slice=partial(_read, volume, matrix_of),
        maps=volume.reader.maps and partial(_read_maps, volume, matrix_of),
        open_maps=None,  # Those in the file belong to the coils of the file.
    )
    return replace(mixed, shape=(volume.slices, coils, *volume.shape[2:])).with_header(noise=None)


def _acquired(volume: Volume, index: int) -> Slice:
    data = volume.read(index)
    mask, _ = own_sampling(volume, data)
    kspace = np.where(mask, data.kspace, 0)
    if not np.isfinite(kspace).all():
        raise ReconError(f"slice {index} holds NaN or infinity")
    return replace(data, kspace=kspace, mask=mask)


def _read(volume: Volume, matrix_of: MatrixOfSlice, index: int) -> Slice:
    data = _acquired(volume, index)
    first = volume.in_first_stack(index)
    matrix = matrix_of(data if first == index else _acquired(volume, first))

    def mixed(kspace: np.ndarray) -> np.ndarray:
        return mix(torch.from_numpy(kspace)[None], matrix)[0].numpy()

    calibration = None if data.calibration is None else mixed(data.calibration)
    return replace(data, kspace=mixed(data.kspace), calibration=calibration)


def _read_maps(volume: Volume, matrix_of: MatrixOfSlice, index: int) -> np.ndarray:
    assert volume.reader.maps is not None
    maps = torch.as_tensor(volume.reader.maps(index))
    matrix = matrix_of(_acquired(volume, volume.in_first_stack(index)))
    return mix_maps(maps.cpu()[None], matrix)[0].numpy()
