"""The baseline that every method must beat."""

from torch import nn

from recon.models.base import MODELS
from recon.physics import Measurement
from recon.physics.measurement import coil_images_of, gridded
from recon.structures import Estimate, Needs


@MODELS.register("zero_filled")
class ZeroFilled(nn.Module):
    """The root sum of squares of the coil images, with zeros for what was not acquired, or after gridding."""

    needs = Needs(input="kspace", frame_by_frame=True)

    def forward(self, y: Measurement) -> Estimate:
        if y.encoding.couples_planes:  # This spares two copies of a whole volume's coil images.
            return Estimate((coil_images_of(y),))
        return Estimate((y.coil_images,), kspace=gridded(y))
