"""A volume seen through whitened or fewer coils."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from recon.coils.mixing import geometric_matrices, mix, svd_matrix, whitening_matrix
from recon.errors import ReconError
from recon.masks.sampling import own_sampling
from recon.structures import Slice, Volume


@dataclass(frozen=True)
class CoilOptions:
    whiten: bool = False
    coils: int | None = None  # compress to so many
    compression: str = "svd"  # or geometric

    def apply(self, volume: Volume) -> Volume:
        if self.whiten and volume.noise is None:
            raise ReconError("holds no noise scan to whiten with; leave out --whiten")
        coils = min(self.coils or volume.shape[1], volume.shape[1])
        if not self.whiten and coils == volume.shape[1]:
            return volume
        shape = (volume.slices, coils, *volume.shape[2:])
        return replace(volume, shape=shape, read=partial(self._read, volume), read_maps=None, noise=None)

    def _read(self, volume: Volume, index: int) -> Slice:
        data = volume.read(index)
        mask = own_sampling(volume, data)[0]
        kspace = torch.where(torch.from_numpy(mask), torch.from_numpy(data.kspace), 0)
        if not kspace.isfinite().all():
            raise ReconError(f"slice {index} holds NaN or infinity")
        parts: list[Tensor] = [
            kspace[None],
            *([] if data.calibration is None else [torch.from_numpy(data.calibration)[None]]),
        ]
        if self.whiten:
            parts = [mix(part, whitening_matrix(torch.tensor(volume.noise))) for part in parts]
        if self.coils and self.coils < volume.shape[1]:
            if self.compression == "geometric" and mask.shape[1] > 1:
                raise ReconError("has no fully sampled readout for geometric compression; use svd")
            matrix = (geometric_matrices if self.compression == "geometric" else svd_matrix)(parts[0], self.coils)
            parts = [mix(part, matrix) for part in parts]
        return Slice(parts[0][0].numpy(), data.target, mask, parts[1][0].numpy() if parts[1:] else None)
