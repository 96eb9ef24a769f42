"""How coil images become samples: on a Cartesian grid, or along any trajectory.

`fourier` has the centred FFT and `nufft` its non-uniform kin. `cartesian` and `non_cartesian` make encodings of them.
"""

from typing import Protocol

from torch import Tensor


class Encoding(Protocol):
    """A linear map E from [batch, coil, time, *image_shape] coil images to the samples of a Measurement."""

    @property
    def image_shape(self) -> tuple[int, int]: ...

    def forward(self, coil_images: Tensor) -> Tensor:
        """E v."""

    def adjoint(self, samples: Tensor) -> Tensor:
        """Eᴴk."""

    def gram(self, coil_images: Tensor) -> Tensor:
        """EᴴE v, by a faster way. It is a projection, or nearly one."""
