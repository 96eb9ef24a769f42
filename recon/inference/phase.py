"""Combines coil images so that their phase can be compared between echoes, repetitions and frames.

Any weights that are the same for all of them keep the differences in phase. The best are the coils' sensitivities,
which the first echo shows at low resolution. Their own phase is free, and is tied to one virtual coil for the whole
volume, so that it is smooth within and across slices (Inati et al., Proc ISMRM 2014, p. 4407).
"""

from functools import cached_property

import torch
from torch import Tensor

from recon.formats.checks.survey import spread_slices
from recon.masks.sampling import own_sampling
from recon.physics import ifftc
from recon.physics.algebra import coil_covariance, nonzero
from recon.physics.cropping import centre_span
from recon.physics.encoding.base import mapped
from recon.physics.encoding.fourier import PLANE
from recon.physics.measurement import gridded
from recon.stages.basic import acquired
from recon.structures import Volume
from recon.structures.estimate import virtual_coil

LOW_RESOLUTION = 32  # samples a side
FAINT = 1e-3  # Where the low-resolution image is below this share of its maximum, the virtual coil takes over.


class CoilWeights:
    def __init__(self, volume: Volume) -> None:
        self.volume = volume

    def of_slices(self, indices: list[int]) -> Tensor:
        """For slices that a model sees as its frames. Echoes share their weights, and the planes of a slab do not."""
        return torch.cat(
            [self._of_slice(index) for index in dict.fromkeys(map(self.volume.in_first_stack, indices))], 1
        )

    def _of_slice(self, index: int) -> Tensor:
        """[coil, 1 or time, readout, phase]. Given maps are the weights, so the phase is relative to them."""
        if self.volume.reader.maps:
            return torch.as_tensor(self.volume.reader.maps(index))[0]
        images = ifftc(self._centre(index))
        images = images / nonzero(images.abs().max())
        coil = self._virtual_coil[:, None, None, None]
        return images * (coil * images).sum(0).sgn().conj() + FAINT * coil.conj()

    @cached_property
    def _virtual_coil(self) -> Tensor:
        indices = set(map(self.volume.in_first_stack, spread_slices(self.volume)))
        covariances = [coil_covariance(self._centre(index)[None]) for index in sorted(indices)]
        return virtual_coil(torch.stack(covariances).sum(0))[0]

    def _centre(self, index: int) -> Tensor:
        """The first frame's k-space under a Hann window around its peak."""
        _, first_frames = self.volume.in_windows()[0]
        data = first_frames.read(index)
        if data.calibration is None:
            masks, region = own_sampling(self.volume, data)
            samples = torch.as_tensor(data.kspace)[None, :, :1].detach()
            mask = torch.tensor(region if region.any() else masks[0]).to(samples.device)[None, None, None]
            encoding = mapped(lambda x: x[:, :, :1].to(samples.device), data.encoding)
            kspace = gridded(acquired(samples, mask, encoding))[0]
        else:
            kspace = torch.as_tensor(data.calibration)
        rows, columns = map(_hann, self.volume.plane)
        window = (rows[:, None] * columns).roll(self.volume.sampling.peak_offset or (0, 0), PLANE)
        return kspace * window.to(kspace.device)


def _hann(size: int) -> Tensor:
    window = torch.zeros(size)
    width = min(size, LOW_RESOLUTION)
    window[centre_span(size, width)] = torch.hann_window(width + 2, periodic=False)[1:-1]
    return window
