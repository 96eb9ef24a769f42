"""The MRI forward model A = E S: coil maps S, and an encoding E, which is usually the FFT under a sampling mask.

Everything is complex64. K-space and coil images are [batch, coil, time, readout, phase]. An image has the
sets of coil maps where they have the coils: [batch, set, time, readout, phase], usually with one set.
"""

from recon.physics.algebra import conjugate_gradient, rss
from recon.physics.cropping import centre_crop
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.cartesian import Cartesian
from recon.physics.encoding.fourier import fftc, ifftc
from recon.physics.encoding.non_cartesian import density_weights
from recon.physics.encoding.nufft import nufft, nufft_adjoint
from recon.physics.measurement import Measurement as Measurement

__all__ = [
    "Cartesian",
    "Encoding",
    "centre_crop",
    "conjugate_gradient",
    "density_weights",
    "fftc",
    "ifftc",
    "nufft",
    "nufft_adjoint",
    "rss",
]
