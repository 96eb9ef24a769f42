"""Coil maps, noise whitening and coil compression. K-space is [batch, coil, time, readout, phase].

`maps` and `espirit_maps` estimate sensitivities, and `calibration` finds the data for that where the centre has none.
`nlinv` estimates that data along with the image, where no block of k-space is full. `planes` gives a slab its maps.
`mixing` makes virtual coils, and `virtual` applies them to a volume.
"""

from recon.coils.espirit_maps import espirit, soft_espirit
from recon.coils.maps import calibration_maps, normalise
from recon.coils.mixing import compression_matrix, mix, mix_maps, whitening_matrix

__all__ = [
    "calibration_maps",
    "compression_matrix",
    "espirit",
    "mix",
    "mix_maps",
    "normalise",
    "soft_espirit",
    "whitening_matrix",
]
