"""Coil maps for the planes of a slab."""

from collections.abc import Callable

import torch
from torch import Tensor

from recon.physics import ifftc
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import DEPTH
from recon.physics.encoding.volumetric import padded_kspace

PHASE_REACH = 6  # in cycles per field of view: the width of the Gaussian under which the image's phase is taken


def maps_by_plane(estimator: Callable[[Tensor], Tensor], calibration: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[batch, set, coil, plane, *shape], from an `estimator` that would pool the planes as frames, as ESPIRiT does.

    The phase of each plane's maps is free. Tied to that of the image at low resolution, it is smooth across them.
    `calibration` may be the centre alone of each plane's k-space.
    """
    rows, columns = (torch.arange(size, device=calibration.device) - size // 2 for size in shape)
    taper = (-(rows[:, None] ** 2 + columns**2) / (2 * PHASE_REACH**2)).clamp(min=-30).exp()
    maps = None
    for index, centre in enumerate(calibration.detach().split(1, DEPTH)):
        kspace = padded_kspace(centre, shape)
        own = estimator(kspace)
        image = (own.conj() * ifftc(kspace * taper)[:, None]).sum(2, keepdim=True)
        if maps is None:
            maps = own.new_empty(*own.shape[:3], calibration.shape[DEPTH], *shape)
        maps[:, :, :, index : index + 1] = own * nonzero(image.sgn())
    assert maps is not None
    return maps
