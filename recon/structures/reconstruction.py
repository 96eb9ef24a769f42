"""The images of a whole volume."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from recon.physics.cropping import Window
from recon.structures.tasks import Classes
from recon.structures.volume import Volume


@dataclass
class Reconstruction:
    """What a model made of one volume, at the original scale."""

    volume: Volume
    images: dict[str, Tensor] = field(default_factory=dict)  # [slice, time, rows, columns]: "image", and any others
    pictures: dict[str, Tensor] = field(default_factory=dict)  # of the centre slice, to look at
    classes: Classes = field(default_factory=dict)
    # These three are for the scores, and start with [slice, time]. The last is what the heads make of the target.
    outputs: dict[str, Tensor] = field(default_factory=dict)
    targets: dict[str, Tensor] = field(default_factory=dict)
    fully_sampled_outputs: dict[str, Tensor] = field(default_factory=dict)
    window: Window = (slice(None), slice(None))  # where the image lies in the volume's plane
    scored: Window = (slice(None), slice(None))  # where the target lies in the image
    acceleration: float = 0.0  # as achieved in the centre slice, not counting zero padding
    adapted_steps: int = 0
    seconds: float = 0.0  # from the samples in memory to the images

    @property
    def image(self) -> Tensor:
        return self.images["image"]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Reconstruction":
        """With a function applied to each tensor that starts with [slice, time]."""
        kinds = ("images", "outputs", "targets", "fully_sampled_outputs")
        changes: Any = {kind: {name: function(x) for name, x in getattr(self, kind).items()} for kind in kinds}
        return replace(self, **changes)
