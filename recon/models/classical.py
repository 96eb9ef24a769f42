"""What the methods without weights share."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from recon.coils.espirit_maps import espirit
from recon.models.base import require_positive
from recon.physics import Measurement, fftc, rss
from recon.physics.measurement import is_complete, maps_of
from recon.stages.basic import espirit_maps
from recon.structures import Estimate, Needs

GRID = 96  # The maps of a larger image are interpolated from this many points a side.
SLAB_GRID = 32


class Classical(nn.Module):
    """Solves for an image under ESPIRiT maps, unless the measurement brings some, then fills in k-space from it.

    The acquired samples stay as they are, so the result is the RSS image itself where all were acquired. A subclass
    gives `solve(y)`, which returns the image [batch, set, time, readout, phase].
    """

    needs = Needs(input="calibration", shortcuts=True)
    solve: Callable[[Measurement], Tensor]

    def __init__(self, weight: float = 0.004, steps: int = 100, sets: int = 2) -> None:
        super().__init__()
        require_positive(steps=steps, sets=sets)
        if weight < 0:
            raise ValueError(f"weight must not be negative, but is {weight}")
        self.weight = weight
        self.steps = steps
        self.sets = sets

    def forward(self, y: Measurement) -> Estimate:
        if is_complete(y):
            return Estimate((y.coil_images,), kspace=y.kspace, maps=y.maps)
        y = espirit_maps(y, partial(espirit, sets=self.sets, soft=True, grid=SLAB_GRID if y.is_slab else GRID))
        if y.encoding.couples_planes:  # The coil images of a whole volume would take much memory, and add only noise.
            return Estimate((self.solve(y) * rss(maps_of(y), 2),), maps=y.maps)
        coil_images = self.with_samples(y, y.expand(self.solve(y)))
        return Estimate((coil_images,), kspace=fftc(coil_images), maps=y.maps)

    def with_samples(self, y: Measurement, coil_images: Tensor) -> Tensor:
        """Those of the solution, with the acquired samples put back."""
        return y.fill(coil_images)
